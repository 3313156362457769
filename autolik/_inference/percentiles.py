"""Percentile intervals, from the bootstrap's refits."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from autolik._arrays import in_groups
from autolik._fitting.estimates import Estimates
from autolik._inference.bootstrap import Resamples
from autolik._inference.premises import AT_EDGE
from autolik._parameters.layout import Layout
from autolik._quantities.quantity import VALUES_AT_ONCE
from autolik._search.outcome import Status
from autolik._types import Floats, Ints, Mask
from autolik._warning import warn, warn_of_nan

_MOST_FAILED = 0.1
_NO_WIDTH = 1e-9  # in standard errors
_FEW_UNITS = "there are so few rows or clusters that the most extreme resample is not as rare as this level needs"
_NO_SPREAD = "nearly all the refits give the same value, which shows nothing of its spread. Use method='profile'"


class Outputs(Protocol):
    """Some scalar functions of the parameters."""

    @property
    def size(self) -> int: ...

    def values(self, flat: Floats, datasets: Ints, entries: Ints) -> Floats:
        """(points, entries), at points that each belong to a dataset."""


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


class Limits(NamedTuple):
    """With a leading dataset axis."""

    ends: Floats  # (datasets, 2, outputs)
    failed: Ints  # refits
    at_edge: Mask
    few_units: Mask
    no_spread: Mask

    def announced(self, replicates: int) -> Floats:
        """The ends, along a first axis, after a warning of what is missing."""
        if self.failed.any():
            count = f"{self.failed.sum():,} of {replicates * len(self.failed):,}"
            warn(f"{count} bootstrap refits failed and are left out. Over a tenth gives NaN")
        reasons = {AT_EDGE: self.at_edge, _FEW_UNITS: self.few_units, _NO_SPREAD: self.no_spread}
        warn_of_nan("a bootstrap interval", reasons)
        return self.ends.swapaxes(0, 1)


def require_enough(replicates: int, level: float) -> None:
    if _rank(replicates, level) < 0:
        least = math.ceil(2 / (1 - level) - 1 - 1e-6)
        raise ValueError(
            f"the extremes of {replicates} replicates cover less than a level of {level}. "
            f"That takes at least replicates={least}, and ten times as many for steady ends"
        )


def _rank(count: int | Ints, level: float) -> Ints:
    """Where the lower end lies among so many sorted values."""
    return np.floor((count + 1) * (1 - level) / 2 + 1e-9).astype(int) - 1


@np.errstate(all="ignore")
def limits(
    outputs: Outputs, datasets: Ints, fits: Estimates, found: Resamples, edge: Mask, layout: Layout, level: float
) -> Limits:
    """`fits` are the original estimates of these datasets, and `edge` marks their entries at an edge of the support."""
    refits, count = found.estimates, len(datasets)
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
        centre, nudged, off_edge = (
            outputs.values(fits.last + step * moved, datasets, entries) for moved in (False, fits.free, edge)
        )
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
    ends, at_edge, no_spread = (np.concatenate(part, -1) for part in zip(*parts, strict=True))
    few_units = (found.units**-found.units > (1 - level) / 2) & np.isfinite(ends).any((1, 2))
    failed = np.bincount(each[np.isnan(refits.shown).any(1) & ~runaway.any(1)], minlength=count)
    ends = np.where((at_edge | no_spread | few_units[:, None])[:, None], np.nan, ends)
    return Limits(ends, failed, at_edge.any(1), few_units, (no_spread & ~at_edge).any(1) & ~few_units)


def _percentiles(values: Floats, level: float) -> Floats:
    """(datasets, 2, outputs) from (datasets, replicates, outputs). NaN where too few replicates have a value."""
    ordered, known = np.sort(values, 1), (~np.isnan(values)).sum(1, keepdims=True)
    rank = _rank(known, level)
    ends = np.take_along_axis(ordered, np.concatenate([rank, known - 1 - np.maximum(rank, 0)], 1), 1)
    return np.where((known >= (1 - _MOST_FAILED) * values.shape[1]) & (rank >= 0), ends, np.nan)
