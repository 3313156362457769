"""The likelihood around its maximum."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, erf
lazy from matplotlib.axes import Axes

from autolik._fit import Fit
from autolik._inference.hypotheses import inflation_toward
from autolik._inference.intervals import normal_quantile
from autolik._inference.nulls import Held
from autolik._inference.premises import AT_EDGE
from autolik._inference.profile import entry_limits, limits_by_name
from autolik._types import Floats
from autolik.plot._drawing import (
    GRID_POINTS,
    choose,
    labelled,
    new_axes,
    percent,
    require_one,
)

_MARGIN = 1.25  # how far a grid reaches past the widest interval, in the root of the fall


def profile(
    fit: Fit, name: str | None = None, *, level: float = 0.95, values: Any = None, ax: Axes | None = None
) -> Axes:
    """The profile log-likelihood less its maximum, beside the parabola that Wald's method takes it for.

    Parameters
    ----------
    name
        A scalar parameter or a flat label, such as ``"beta[1]"``. It may be left out if only one is free.
    level
        A level line crosses the curve at the ends of this profile interval.
    values
        Where to evaluate the curve. By default, a little past that interval.
    """
    require_one(fit, "profile")
    name, z = choose(name, _free(fit), "name"), normal_quantile(level)
    _require_chi_squared(fit, name)
    values = _Span.of(fit, name, z).points() if values is None else np.sort(np.asarray(values, float), axis=None)
    fall, at = _fall(fit, {name: values}), fit.names.index(name)
    estimate, error = fit._estimates.shown[0, at], fit._estimates.errors[0, at]

    ax = new_axes(ax)
    ax.plot(values, -fall, label="profile")
    if error > 0:
        ax.plot(values, -(((values - estimate) / error) ** 2) / 2, "--", scaley=False, label="Wald")
    ax.axhline(-(z**2) / 2, color="grey", linestyle=":", label=f"{percent(level)} interval")
    depth = 1.05 * max(z**2 / 2, fall.max(where=np.isfinite(fall), initial=0))
    ax.set_ylim(-depth, 0.05 * depth)
    scaled = fit._maximum("a profile").sandwich is not None
    return labelled(ax, name, "log-likelihood less its maximum" + ", scaled by the sandwich" * scaled)


def contours(
    fit: Fit,
    x: str | None = None,
    y: str | None = None,
    *,
    levels: float | Sequence[float] = (0.68, 0.95),
    ax: Axes | None = None,
) -> Axes:
    """Joint confidence regions for two parameters, with the rest maximised.

    `x` and `y` are scalar parameters or flat labels, and may be left out if only two are free. Each region holds the
    values that the likelihood-ratio test, on two degrees of freedom, does not reject.
    """
    require_one(fit, "contours")
    free, chances = _free(fit), np.unique(levels)
    if len(free) < 2:
        raise ValueError("contours needs a fit with two free parameters or more. For one, use profile")
    if not len(chances) or not ((chances > 0) & (chances < 1)).all():
        raise ValueError(f"levels must be between 0 and 1, such as (0.68, 0.95), not {levels!r}")
    if x is None and y is None and len(free) == 2:
        x = free[0]
    x = choose(x, [name for name in free if name != y], "x")
    y = choose(y, [name for name in free if name != x], "y")
    _require_chi_squared(fit, x, y)
    radii = np.sqrt(chdtri(2, 1 - chances))
    across, up = _grid(fit, x, y, radii[-1])
    # The root of the fall is nearly linear along each ray, so that it interpolates well between the grid's points.
    distance = np.sqrt(2 * np.maximum(_fall(fit, {x: across, y: up}), 0))

    ax = new_axes(ax)
    lines = ax.contour(across, up, distance, radii, colors="C0")
    ax.clabel(lines, fmt=dict(zip(radii, map(percent, chances), strict=True)))
    ax.plot(*(fit._estimates.shown[0, fit.names.index(name)] for name in (x, y)), "+", color="C1", label="estimate")
    return labelled(ax, x, y)


def _free(fit: Fit) -> list[str]:
    return [name for name, free in zip(fit.names, fit._estimates.free[0], strict=True) if free]


def _fall(fit: Fit, held: dict[str, Floats]) -> Floats:
    """On the scale of half a chi-squared statistic, also with a sandwich."""
    maximum, count = fit._maximum("a profile"), np.broadcast(*held.values()).size
    fall = maximum.estimates.objective[0] - fit.profile(held)
    null = fit._read_null({name: np.ravel(part) for name, part in held.items()}, "values", True, count)
    return fall / inflation_toward(maximum, Held(null)).reshape(-1 if maximum.sandwich is None else fall.shape)


def _require_chi_squared(fit: Fit, *labels: str) -> None:
    maximum = fit._maximum("a profile")
    sandwich, edge = maximum.sandwich, maximum.edge[0]
    for label, at in zip(labels, map(fit.names.index, labels), strict=True):
        if edge[at]:
            raise ValueError(f"no level can be drawn for {label}: {AT_EDGE}. fit.profile gives the curve itself")
        if sandwich is not None and np.isnan(sandwich[0, at, at]):
            raise ValueError(f"no level can be drawn for {label}, since the sandwich does not hold for it")


class _Span(NamedTuple):
    """A range whose points are dense within a unit of its centre, and thin out along the long side of a profile."""

    low: float
    centre: Any
    high: float
    unit: float

    @classmethod
    def of(cls, fit: Fit, label: str, z: float) -> _Span:
        """That of a flat parameter, to a little past where the root of twice the fall is z."""
        at, bounds = fit.names.index(label), fit._layout.bounds
        if np.isnan(estimate := fit._estimates.shown[0, at]):
            raise ValueError(f"{label} has no estimate to draw around, but profile takes values=. {fit.explain()}")
        name, domain, entries = next(entry for entry in fit._layout if at < entry[2].stop)
        maximum, level = fit._maximum("a profile"), erf(_MARGIN * z / np.sqrt(2))
        if name in fit._layout.tied:
            limits = domain.flatten(limits_by_name(maximum, [name], level)[name])[:, 0, at - entries.start]
        else:
            limits = entry_limits(maximum, np.arange(fit._layout.size) == at, level)[:, 0, at]
        reach = abs(limits - estimate)
        closed = np.isfinite(reach)
        reach = np.where(closed, reach, 3 * reach.max(where=closed, initial=0) or max(abs(estimate), 1))
        low, high = np.clip(estimate + reach * [-1, 1], bounds.low[at], bounds.high[at])
        return cls(low, estimate, high, reach.min() or reach.max())

    def points(self) -> Floats:
        """Along a first axis, before any of the centre's."""
        first, last = (np.arcsinh((end - self.centre) / self.unit) for end in (self.low, self.high))
        return np.clip(self.centre + self.unit * np.sinh(np.linspace(first, last, GRID_POINTS)), self.low, self.high)


def _grid(fit: Fit, x: str, y: str, z: float) -> list[Floats]:
    """Each column's points crowd around the ridge, which a square grid would miss for correlated parameters."""
    across, up = _Span.of(fit, x, z), _Span.of(fit, y, z)
    at = [fit.names.index(x), fit.names.index(y)]
    (xx, xy), (_, yy) = fit.cov[np.ix_(at, at)]
    slope, narrowing = (xy / xx, np.sqrt(1 - xy**2 / (xx * yy))) if xy**2 < xx * yy else (0.0, 1.0)
    ridge = up.centre + slope * (across.points() - across.centre)
    return list(np.broadcast_arrays(across.points(), up._replace(centre=ridge, unit=narrowing * up.unit).points()))
