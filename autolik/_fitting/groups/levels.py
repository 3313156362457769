"""What a fit keeps of the parameters that each level has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._data.axes import Axes
from autolik._data.levels import level_labels, shares_levels
from autolik._fitting.estimates import Estimates, Status
from autolik._parameters.domains import Domain
from autolik._problem.groups import with_levels
from autolik._problem.ladder import using
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_BY_LEVEL = ("labels", "value", "error", "status", "kept")


@dataclass(frozen=True)
class Levels:
    """Of one parameter. Arrays have the levels of all datasets end to end."""

    domain: Domain
    random: bool
    counts: Ints  # for each dataset
    labels: NDArray[Any]
    value: Floats
    error: Floats
    status: Ints
    kept: Mask  # one with no row that counts is not shown, unless all datasets have the same levels

    def __getitem__(self, datasets: Ints) -> Levels:
        counts, ends = self.counts[datasets], np.cumsum(self.counts)[datasets]
        at = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
        return replace(self, counts=counts, **{name: getattr(self, name)[at] for name in _BY_LEVEL})

    @classmethod
    def joined(cls, parts: Sequence[Levels]) -> Levels:
        filled = [part for part in parts if len(part.labels)] or parts
        arrays: Any = {name: np.concatenate([getattr(part, name) for part in filled]) for name in _BY_LEVEL}
        return replace(parts[0], counts=np.concatenate([part.counts for part in parts]), **arrays)

    @property
    def datasets(self) -> Ints:
        """Of each level that is shown."""
        return np.repeat(np.arange(len(self.counts)), self.counts)[self.kept]

    @property
    def common_labels(self) -> NDArray[Any] | None:
        """If all datasets have the same."""
        counts, labels = np.bincount(self.datasets, minlength=len(self.counts)), self.labels[self.kept]
        if not len(counts) or np.ptp(counts):
            return None
        table = labels.reshape(len(counts), counts[0])
        return table[0] if (table == table[0]).all() else None

    def show(self, array: NDArray[Any], axes: Axes) -> Any:
        """With an axis of levels after the datasets', or else as a list for each axis of those."""
        array = array[self.kept]
        if (common := self.common_labels) is not None:
            return axes.show(array.reshape(len(self.counts), len(common), *array.shape[1:]))
        array.flags.writeable = False
        ends = np.searchsorted(self.datasets, np.arange(1, len(self.counts)))
        return np.fromiter(np.split(array, ends), object, len(self.counts)).reshape(axes.shape).tolist()


def levels_of(problem: Problem, estimates: Estimates) -> dict[str, Levels]:
    found, labelled = {}, cache(partial(level_labels, problem.batch))
    for name, one in (estimates.groups.levels or {} if estimates.groups else {}).items():
        domain = problem.pooled.layout[name]
        labels, counts = labelled(domain.per)
        used = np.arange(one.present.shape[1]) < counts[:, None]
        flags: Mapping[Status, Mask] = {
            Status.NOT_CONVERGED: one.lost,
            Status.NO_MAXIMUM: one.endless,
            Status.SINGULAR: one.unidentified,
            Status.BOUNDARY: one.on_bound,
        }
        status = np.select([flag & one.present for flag in flags.values()], list(flags))[used].astype(np.int8)
        present = one.present[used]
        value, error = (np.where(present, part[used].T, np.nan).T.reshape(-1, *domain.shape) for part in one[:2])
        kept = present | (shares_levels(problem.batch) and not problem.batch.single)
        found[name] = Levels(
            domain, name in problem.declaration.groups.random, counts, labels, value, error, status, kept
        )
    return {name: found[name] for name in problem.declaration.params if name in found}


def as_fitted(problem: Problem, estimates: Estimates, levels: Mapping[str, Levels]) -> Problem:
    """With the rule that gave these estimates, and with the levels' own as their start."""
    if not (estimates.groups and len(problem)):
        return problem
    batch, normal = problem.batch.with_own({}), problem.declaration.groups.spreads  # which fetches it from a cluster
    problem = replace(problem, batch=batch if batch.arrangement.groupings else with_levels(problem.declaration, batch))
    if levels.keys() - normal.keys():
        values = {name: one.value.reshape(len(one.value), -1) * (name not in normal) for name, one in levels.items()}
        problem = problem.with_level_values(values)
    return using(problem, np.maximum(estimates.groups.nodes, 1))
