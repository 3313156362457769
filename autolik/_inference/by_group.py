"""The sandwich and the bootstrap of a model with groups, whose independent units are whole levels or clusters."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autolik._arrays import in_groups, starts_of
from autolik._data.arrangement import NODES, key_column
from autolik._data.batch import CLUSTER, Batch
from autolik._data.levels import arranged, gathered, split
from autolik._fitting.estimates import Estimates
from autolik._matrices import ROUNDING, blanked, diagonal
from autolik._problem.groups import independent_parts
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_VALUES_AT_ONCE = 2**23


def sandwich(problem: Problem, estimates: Estimates, bread: Floats) -> Floats:
    """Each unit's score is that of a dataset of its own."""
    if problem.declaration.groups.restricted:
        raise ValueError("a restricted likelihood is no sum over groups, so it has no sandwich. Use the bootstrap")
    found, size = np.zeros(bread.shape), problem.batch.lengths.max() * problem.layout.size
    for at in in_groups(np.arange(len(problem)), _VALUES_AT_ONCE // int(size)):
        labels, units = independent_parts(batch := problem.batch[at], "the sandwich covariance")
        apart = split(batch.without([CLUSTER]), units.of_rows, labels.labelled)
        alone = replace(problem, batch=arranged(apart, problem.declaration.groupings), checksums=None)
        homes = at[units.datasets]
        scores = np.where(bread.any(2)[homes], alone.evaluate(estimates.evaluable[homes], 1), 0.0)
        counts = ~np.isnan(scores).all(1, where=bread.any(2)[homes])  # as a unit with no rows that count has none
        influence = np.einsum("ui,uij->uj", np.where(counts[:, None], scores, 0.0), bread[homes])
        np.add.at(found, homes, influence[:, None] * influence[..., None])
        count = np.bincount(units.datasets, counts, len(at))
        found[at] *= np.where(count > 1, count / np.maximum(count - 1, 1), np.nan)[:, None, None]
    return blanked(found, diagonal(found) < ROUNDING * diagonal(bread))


class Units(NamedTuple):
    """The rows that count, in the order of their units."""

    batch: Batch  # with a dataset for each unit
    counts: Ints  # of units, in each dataset

    @classmethod
    def of(cls, batch: Batch, counted: Mask) -> Units:
        lengths = np.bincount(np.repeat(np.arange(len(batch)), batch.lengths), counted, len(batch)).astype(int)
        batch = gathered(batch.without([NODES]), np.flatnonzero(counted), lengths)
        labels, units = independent_parts(batch, "the bootstrap of groups")
        return cls(split(batch.without([CLUSTER]), units.of_rows, labels.labelled), units.counts)

    def drawn(self, size: int, rng: np.random.Generator) -> Batch:
        """One resample of every dataset after another. A unit that comes twice has two sets of levels."""
        batch, counts = self.batch, self.counts
        homes = np.repeat(np.arange(len(counts)), counts)
        firsts = starts_of(counts)[homes]
        chosen = (firsts + rng.integers(counts[homes], size=(size, len(homes)))).ravel()
        sizes, ends = batch.lengths[chosen], np.cumsum(batch.lengths)[chosen]
        rows = np.repeat(ends - np.cumsum(sizes), sizes) + np.arange(sizes.sum())
        resample = (len(counts) * np.arange(size)[:, None] + homes).ravel()
        found = gathered(batch, rows, np.bincount(resample, sizes, size * len(counts)).astype(int))
        turn, groupings = np.repeat(np.tile(np.arange(len(homes)) - firsts, size), sizes), batch.arrangement.groupings
        keys = {key_column(grouping.keys[0]) for grouping in groupings}
        found = found.with_rows({key: (turn * len(batch.key_labels[key]) + found.rows(key))[None] for key in keys})
        return arranged(found, [grouping.keys for grouping in groupings])
