"""Percentile intervals: of B sorted refits, the (B + 1) α / 2-th from each end (Davison and Hinkley, 1997)."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from autolik._arrays import in_groups, join
from autolik._fitting.estimates import Estimates, Status
from autolik._inference import bootstrap
from autolik._inference.bootstrap import Bootstrap
from autolik._inference.premises import AT_EDGE, at_edge
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._quantities.quantity import VALUES_AT_ONCE
from autolik._types import Floats, Ints, Mask
from autolik._warning import Reasons, warn, warn_of_nan

_REFITTED_VALUES = 2**21  # datasets times replicates times entries, at once
_MOST_FAILED = 0.1
_NO_WIDTH = 1e-9  # in standard errors
_FEW_UNITS = "there are so few rows or clusters that the most extreme resample is not as rare as this level needs"
_NO_SPREAD = "nearly all the refits give the same value, which shows nothing of its spread. Use method='profile'"


@dataclass(frozen=True)
class ParameterOutputs:
    """Every entry of some parameters, end to end."""

    layout: Layout
    names: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(math.prod(domain.shape) for name, domain, _ in self.layout if name in self.names)

    def values(self, flat: Floats, datasets: Ints, entries: Ints) -> Floats:
        whole = self.layout.unflatten(flat)
        return np.concatenate([whole[name].reshape(len(flat), -1) for name in self.names], 1)[:, entries]

    def by_name(self, array: Floats) -> dict[str, Floats]:
        shapes = {name: domain.shape for name, domain, _ in self.layout if name in self.names}
        parts = np.split(array, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], -1)
        return {name: part.reshape(*array.shape[:-1], *shapes[name]) for name, part in zip(shapes, parts, strict=True)}


class Outputs(Protocol):
    @property
    def size(self) -> int: ...

    def values(self, flat: Floats, datasets: Ints, entries: Ints) -> Floats:
        """(points, entries), at points that each belong to a dataset."""


def percentile_limits(plan: Bootstrap, outputs: Outputs, level: float) -> Floats:
    """(2, datasets, outputs)."""
    replicates, count = plan.replicates, len(plan.problem)
    if _rank(replicates, level) < 0:
        least = math.ceil(2 / (1 - level) - 1 - 1e-6)
        raise ValueError(
            f"the extremes of {replicates} replicates cover less than a level of {level}. "
            f"That takes at least replicates={least}, and ten times as many for steady ends"
        )
    groups = in_groups(np.arange(count), _REFITTED_VALUES // (replicates * plan.problem.layout.size))
    ends, failed, reasons = join(*(_limits(plan[at] if len(groups) > 1 else plan, at, outputs, level) for at in groups))
    if failed.any():
        share = f"{failed.sum():,} of {replicates * count:,}"
        warn(f"{share} bootstrap refits failed and are left out. Over a tenth gives NaN")
    warn_of_nan("a bootstrap interval", reasons)
    return ends.swapaxes(0, 1)


def _without_matrices(problem: Problem, found: Estimates) -> Estimates:
    return found._replace(covariance=(empty := np.empty((len(problem), 0, 0))), information=empty)


def _rank(count: int | Ints, level: float) -> Ints:
    """Where the lower end lies among so many sorted values."""
    return np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int) - 1


@np.errstate(all="ignore")
def _limits(plan: Bootstrap, datasets: Ints, outputs: Outputs, level: float) -> tuple[Floats, Ints, Reasons]:
    """The ends, (datasets, 2, outputs), and how many refits failed."""
    fits = plan.estimates
    layout = plan.problem.layout
    count = len(datasets)
    edge = at_edge(plan.problem, plan.estimates)
    refits, units = bootstrap.refits(plan, _without_matrices)
    each = np.repeat(np.arange(count), len(refits.status) // count)
    # A refit that runs away is not missing: it lies beyond all the others, on that side.
    runaway = refits.no_estimate & ((refits.status == Status.NO_MAXIMUM) & ~refits.unbounded)[:, None]
    drift = np.where(fits.no_estimate[each], np.nan, refits.last - fits.last[each])  # with no estimate, no side
    far = np.select([drift > 0, drift <= 0], [layout.bounds.high, layout.bounds.low], np.nan)
    points, away = np.where(runaway, far, refits.shown), np.flatnonzero(runaway.any(1) & ~np.isnan(drift).any(1))
    further = np.clip(refits.last + runaway * drift, layout.bounds.low, layout.bounds.high)[away]
    step = np.where(fits.errors > 0, fits.errors, 0.01) * np.sqrt(np.arange(2, layout.size + 2))  # none can cancel

    def of_some(entries: Ints) -> tuple[Floats, Mask, Mask]:
        values = outputs.values(points, datasets[each], entries)
        nearby = (fits.last + step * moved for moved in (False, fits.free, edge))
        centre, nudged, off_edge = (outputs.values(point, datasets, entries) for point in nearby)
        if np.isnan(values[away]).any():  # infinities have met, as in inf - inf. Look along the search's own path
            last, onward = (outputs.values(at, datasets[each[away]], entries) for at in (refits.last[away], further))
            regular = np.where(runaway.any(1)[:, None], np.nan, values).reshape(count, -1, len(entries))
            low, high = (extreme.reduce(regular, 1)[each[away]] for extreme in (np.fmin, np.fmax))
            moving = abs(onward - last) > abs(last - centre[each[away]]) / 2
            last = np.select([moving & (last < low), moving & (last > high)], [-np.inf, np.inf], last)
            values[away] = np.where(np.isnan(values[away]), last, values[away])
        ends = _percentiles(values.reshape(count, -1, len(entries)), level)
        no_spread = ends[:, 1] - ends[:, 0] < _NO_WIDTH * abs(nudged - centre)
        return ends, edge.any(1)[:, None] & (off_edge != centre), no_spread

    parts = map(of_some, in_groups(np.arange(outputs.size), VALUES_AT_ONCE // len(each)))
    ends, on_edge, no_spread = (np.concatenate(part, -1) for part in zip(*parts, strict=True))
    few_units = (units**-units > (1 - level) / 2) & np.isfinite(ends).any((1, 2))
    failed = np.bincount(each[np.isnan(refits.shown).any(1) & ~runaway.any(1)], minlength=count)
    ends = np.where((on_edge | no_spread | few_units[:, None])[:, None], np.nan, ends)
    only_no_spread = (no_spread & ~on_edge).any(1) & ~few_units
    return ends, failed, {AT_EDGE: on_edge.any(1), _FEW_UNITS: few_units, _NO_SPREAD: only_no_spread}


def _percentiles(values: Floats, level: float) -> Floats:
    """(datasets, 2, outputs) from (datasets, replicates, outputs). NaN where too few replicates have a value."""
    ordered, known = np.sort(values, 1), (~np.isnan(values)).sum(1, keepdims=True)
    rank = _rank(known, level)
    ends = np.take_along_axis(ordered, np.concatenate([rank, known - 1 - np.maximum(rank, 0)], 1), 1)
    return np.where((known >= (1 - _MOST_FAILED) * values.shape[1]) & (rank >= 0), ends, np.nan)
