"""Cuts one arranged dataset with one grouping into pieces of whole levels, whose rows lie in their slots already."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autolik._arrays import starts_of
from autolik._data.arrangement import PLACE, Arrangement, level_column
from autolik._data.batch import FREQUENCY, Batch, Constant, Stacked
from autolik._data.levels import Numbering, rounded
from autolik._types import Ints, Mask

_STAGGER = 2  # slots, so that a piece's arrays fall into different sets of the cache


class _Cut(NamedTuple):
    slots: int  # of a piece
    levels: Numbering  # with the pieces as its datasets
    needs: Ints  # how many slots each level takes
    taken: Ints  # for each slot of the whole dataset, its position among those of all the pieces

    @classmethod
    def of(cls, levels: Ints, depth: int, rows: int) -> _Cut:
        needs = -(-np.bincount(levels) // depth)
        slots, starts = rounded(max(rows // depth, 2 * int(needs.max()) - 1)) + _STAGGER, starts_of(needs)
        pieces = starts // (slots - needs.max() + 1)  # which leaves room for a level that starts at the very end
        numbering = Numbering(levels, pieces, np.bincount(pieces))
        moves = pieces * slots + numbering.within(starts) - starts
        return cls(slots, numbering, needs, np.repeat(moves, needs) + np.arange(needs.sum()))

    def by_piece(self, of_slots: Ints, spare: int) -> Ints:
        """From (slots of the whole dataset, depth) to (pieces, depth, slots)."""
        found = np.full((len(self.levels.counts) * self.slots, of_slots.shape[1]), spare)
        found[self.taken] = of_slots
        return found.reshape(-1, self.slots, of_slots.shape[1]).mT

    def owners(self) -> Ints:
        """(pieces, slots): the level of each, counted within its piece."""
        local = self.levels.within(np.arange(len(self.needs)))
        return self.by_piece(np.repeat(local, self.needs)[:, None], 0)[:, 0].astype(np.int32)


def in_pieces(batch: Batch, labelled: Mask | slice, rows: int, gaps: bool) -> Batch:
    """Of about so many rows each. `gaps` says that some rows of the data may not count."""
    (grouping,), depth = batch.arrangement.groupings, batch.arrangement.depth
    cut = _Cut.of(batch.rows(level := level_column(grouping.keys))[labelled], depth, rows)
    table, filled = _table(cut, depth, batch.rows(PLACE)[labelled], np.arange(batch.lengths[0])[labelled])

    plain, (count, height) = batch.without([PLACE, level, *batch.key_labels]), table.shape
    shared = {name: c.values[0].repeat(height, 0) for name, c in plain.own.items() if isinstance(c, Constant)}
    own = {name: plain.rows(name).take(table, 0) for name in plain.row_shapes if name not in shared}
    own |= {level: np.tile(cut.owners(), depth), FREQUENCY: np.where(filled, own.get(FREQUENCY, True), False)}
    shared[PLACE] = np.arange(height).reshape(cut.slots, depth).T.ravel()

    slots = batch.arrangement.slots and cut.slots
    grouping = grouping._replace(room=rounded(cut.levels.counts.max()) if slots else cut.slots)
    batch = replace(batch, single=False, pieces=True, origin=None, read_clusters=None, key_labels={})
    return replace(
        batch,
        own={name: Stacked(column) for name, column in own.items()},
        shared=shared,
        lengths=np.full(count, height),
        arrangement=Arrangement((grouping,), depth, slots, in_slots=not gaps),
    )


def _table(cut: _Cut, depth: int, places: Ints, rows: Ints) -> tuple[Ints, Mask]:
    """The row in each place of each piece, and whether it belongs there.

    An empty place repeats the first row of its slot, and an empty slot that of its piece.
    """
    whole = np.full(len(cut.taken) * depth, -1)
    whole[places] = rows
    table = cut.by_piece(whole.reshape(-1, depth), -1)
    filled, firsts = table >= 0, np.where(table[:, :1] < 0, table[:, :1, :1], table[:, :1])
    return np.where(filled, table, firsts).reshape(len(table), -1), filled.reshape(len(table), -1)
