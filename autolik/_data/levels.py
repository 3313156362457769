"""The levels of groupings within each dataset: numbering them, placing their rows, and making datasets of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autolik._arrays import starts_of
from autolik._data.arrangement import LEVEL_START, NODES, PLACE, Arrangement, Grouping, key_column, level_column
from autolik._data.axes import Axes
from autolik._data.batch import Batch, Ragged
from autolik._data.keys import in_order, without_gaps
from autolik._types import Ints, Keys, Mask

_DEPTHS = (1, 2, 4, 8, 16, 32)
_SLOT_COST = 1  # in rows: that of adding a slot to its level
_PAIR_COST = 200  # in terms of a dense matrix product: that of the term of one pair of rows
_MOST_PAIRS = 2**25
# One short dataset takes far longer to compile than to fit, so most share a few generous shapes.
_SHORT, _SHORT_DEPTH, _LEAST_ROOM = 2048, 4, 32


class Numbering(NamedTuple):
    """The levels of all datasets, one dataset after another, and in the order of their labels within each."""

    of_rows: Ints  # for the rows that have all their labels
    datasets: Ints  # of each level
    counts: Ints  # for each dataset

    @classmethod
    def of(cls, datasets: Ints, count: int, columns: Sequence[Ints]) -> Numbering:
        levels, *others = [datasets, *columns] if count > 1 else [without_gaps(columns[0]), *columns[1:]]
        for codes in others:
            levels = without_gaps(levels * (codes.max(initial=0) + 1) + codes)
        homes = _per_level(levels, datasets) if count > 1 else np.zeros(levels.max(initial=-1) + 1, int)
        return cls(levels, homes, np.bincount(homes, minlength=count))

    @property
    def local(self) -> Ints:
        """Each row's level, counted within its dataset."""
        return self.of_rows if len(self.counts) == 1 else self.within(np.arange(len(self.datasets)))[self.of_rows]

    def within(self, positions: Ints) -> Ints:
        """Those of the levels, counted from the first of their dataset."""
        return positions - positions[starts_of(self.counts)[self.datasets]]

    def lies_within(self, other: Numbering) -> bool:
        return bool((_per_level(self.of_rows, other.of_rows)[self.of_rows] == other.of_rows).all())


class Labels(NamedTuple):
    """The columns of labels of a batch, with its datasets end to end."""

    codes: Mapping[str, Ints]
    labelled: Mask | slice  # the rows that have them all, of which alone are the codes
    datasets: Ints
    batch_size: int

    @classmethod
    def of(cls, batch: Batch) -> Labels:
        columns = {name: batch.rows(name) for name in batch.key_labels}
        gaps = [np.isnan(column) for column in columns.values() if column.dtype.kind == "f"]
        labelled = ~np.any(gaps, 0) if gaps else slice(None)
        codes = {name: column[labelled].astype(np.int64, copy=False) for name, column in columns.items()}
        one = len(batch) == 1
        datasets = np.broadcast_to(0, batch.lengths) if one else np.repeat(np.arange(len(batch)), batch.lengths)
        return cls(codes, labelled, datasets[labelled], len(batch))

    def numbering(self, keys: Keys) -> Numbering:
        return Numbering.of(self.datasets, self.batch_size, [self.codes[key_column(key)] for key in keys])


def shares_levels(batch: Batch) -> bool:
    return batch.shared.keys() >= batch.key_labels.keys()


def arranged(batch: Batch, groupings: Sequence[Keys]) -> Batch:
    """With the columns and the shapes that kernels need for these groupings."""
    some = batch[np.zeros(1, int)] if shares_levels(batch) else batch
    labels = Labels.of(some)
    levels = {keys: labels.numbering(keys) for keys in groupings}
    order = sorted(levels, key=lambda keys: -levels[keys].counts.max())
    first = levels[order[0]]
    short = batch.single and batch.lengths[0] <= _SHORT
    depth, slots, places = _placed(first, short)
    columns = {}
    for name, values in {PLACE: places, **{level_column(keys): found.local for keys, found in levels.items()}}.items():
        columns[name] = np.zeros(some.lengths.sum(), np.int32)
        columns[name][labels.labelled] = values
    if some is batch:
        batch = batch.with_rows({name: column[None] for name, column in columns.items()})
    else:
        batch = replace(batch, shared={**batch.shared, **columns})
    rooms = [(_generous if short else rounded)(levels[keys].counts.max()) for keys in order]
    nested = [levels[keys] is first or first.lies_within(levels[keys]) for keys in order]
    found = list(map(Grouping, order, rooms, nested, strict=True))
    crossed = sum(grouping.room for grouping in found if not grouping.nested)
    pairs = _pairs(first) if crossed and not short else 0
    sparse = pairs <= _MOST_PAIRS and pairs * _PAIR_COST < rooms[0] * crossed**2
    return replace(batch, arrangement=Arrangement(tuple(found), depth, slots, pairs * sparse))


def unarranged(batch: Batch) -> Batch:
    """With no columns but the user's."""
    added = [PLACE, NODES, LEVEL_START, *(level_column(grouping.keys) for grouping in batch.arrangement.groupings)]
    return replace(batch.without(added), arrangement=Arrangement())


def _placed(levels: Numbering, short: bool) -> tuple[int, int | None, Ints]:
    """The depth and the number of slots that cost least, and each row's place: its slot times the depth, and on."""
    sizes = np.bincount(levels.of_rows)

    def places(firsts: Ints) -> Ints:
        found, order = np.empty(len(levels.of_rows), int), in_order(levels.of_rows.astype(np.int64, copy=False))[1]
        found[order] = np.arange(len(found)) + np.repeat(firsts - starts_of(sizes), sizes)
        return found

    def slots(depth: int) -> int:
        return int(np.bincount(levels.datasets, -(-sizes // depth)).max(initial=1))

    if short:
        depth = _SHORT_DEPTH
        count = max(_generous(slots(depth)), 2 * _generous(levels.counts.max()))
    else:
        depth = min(_DEPTHS, key=lambda depth: slots(depth) * (depth + _SLOT_COST))
        count, whole = rounded(slots(depth)), rounded(sizes.max(initial=1))
        if whole * rounded(levels.counts.max()) <= count * (depth + _SLOT_COST):
            return whole, None, places(levels.within(np.arange(len(sizes))) * whole)
    return depth, count, places(levels.within(starts_of(-(-sizes // depth))) * depth)


def _pairs(levels: Numbering) -> int:
    sizes = np.bincount(levels.of_rows)
    return rounded(np.bincount(levels.datasets, sizes * (sizes - 1) // 2).max())


def rounded(count: Any) -> int:
    """Up, by a quarter at most, so that data of about one size share compiled code."""
    step = 1 << max(int(count).bit_length() - 3, 0)
    return max(-(-int(count) // step) * step, 1)


def _generous(count: Any) -> int:
    return max(1 << (int(count) - 1).bit_length(), _LEAST_ROOM)


def level_labels(batch: Batch, keys: Keys) -> tuple[NDArray[Any], Ints]:
    """Those of all datasets, end to end, and how many each has. Several keys make records."""
    copies = len(batch) if shares_levels(batch) else 1
    labels = Labels.of(batch[np.arange(len(batch) // copies)])
    levels, named = labels.numbering(keys), {key: key_column(key) for key in keys}
    found = {key: batch.key_labels[c][_per_level(levels.of_rows, labels.codes[c])] for key, c in named.items()}
    (joined,) = Axes.of_groups(found).labels.values()
    return np.tile(joined, copies), np.tile(levels.counts, copies)


def gathered(batch: Batch, rows: Ints | slice, lengths: Ints) -> Batch:
    """Datasets of these lengths, from these of all the rows, end to end. They are yet to be `arranged`."""
    plain = batch.without([PLACE, *(level_column(grouping.keys) for grouping in batch.arrangement.groupings)])
    own = {name: Ragged(plain.rows(name)[rows], starts_of(lengths)) for name in plain.row_shapes}
    return replace(plain, own=own, shared={}, lengths=lengths, single=False, origin=None, read_clusters=None)


def split(batch: Batch, parts: Ints, labelled: Mask | slice = slice(None)) -> Batch:
    """A dataset for each of the numbers, from 0 up, that are given for the labelled rows."""
    order = in_order(parts.astype(np.int64, copy=False))[1]
    rows = order if isinstance(labelled, slice) else np.flatnonzero(labelled)[order]
    return gathered(batch, rows, np.bincount(parts))


def _per_level(levels: Ints, values: Ints) -> Ints:
    """The value in some row of each level."""
    found = np.empty(levels.max(initial=-1) + 1, values.dtype)
    found[levels] = values
    return found
