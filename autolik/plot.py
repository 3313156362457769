"""Pictures of a fit, a study or a design.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. It raises `ValueError` where
it does not apply. matplotlib is imported only when a new figure is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtri, erf, ndtri

from autolik._design import Design
from autolik._design.region import Ranges
from autolik._fit import Fit
from autolik._inference.fitted_rows import FittedRows
from autolik._inference.hypotheses import inflation_toward
from autolik._inference.intervals import normal_quantile
from autolik._inference.nulls import Held
from autolik._inference.premises import AT_EDGE
from autolik._inference.profile import entry_limits, limits_by_name
from autolik._seeds import generator
from autolik._study import Study
from autolik._types import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "contours",
    "design",
    "effects",
    "fit_over_data",
    "profile",
    "qq",
    "sampling_distribution",
    "variance_against_bound",
]

_CURVE_POINTS = 400
_GRID_POINTS = 71
_MARGIN = 1.25  # how far a grid reaches past the widest interval, in the root of the fall
_MOST_BARS = 60


# The data beside the fitted distribution


def fit_over_data(fit: Fit, *, ax: "Axes | None" = None) -> "Axes":
    """A histogram of the response, under the fitted density or probabilities.

    With covariates, the fitted distribution is averaged over the rows. The model needs a scalar ``response``.
    """
    fitted = _fitted_rows(fit, "fit_over_data")
    typical, support = fitted.typical_rows(), fitted.response.support
    typical.require_normalised()
    bars = _Histogram.of(fitted.observed, fitted.weights, step=1.0 if support.discrete else None)
    low, high = bars.edges[[0, -1]] + np.ptp(bars.edges) * np.array([-0.1, 0.1])
    grid = np.linspace(max(low, support.low), min(high, support.high), _CURVE_POINTS)
    at = np.round(grid) if support.discrete else grid
    heights = np.average(typical.density(at[None]), 0, typical.weights)
    at, first = np.unique(at, return_index=True)

    ax = _axes(ax)
    bars.draw(ax, "data")
    style = "o" if support.discrete and len(at) <= _MOST_BARS else "-"
    ax.plot(at, heights[first], style, color="C1", label="fit, averaged over rows" if fitted.has_covariates else "fit")
    if heights.max(where=np.isfinite(heights), initial=0) > 3 * bars.heights.max():  # a pole would flatten the rest
        ax.set_ylim(0, 3 * bars.heights.max())
    if support.discrete:
        ax.locator_params("x", integer=True)
    return _labelled(ax, fitted.name, "probability" if support.discrete else "density")


def qq(fit: Fit, *, ax: "Axes | None" = None, seed: Any = 0) -> "Axes":
    """The quantiles of the data against those of the fit. Tied values make one point, at their middle rank.

    With covariates every row has its own distribution, so its quantile residual ``Φ⁻¹(F(y))`` is set against the
    normal. For a discrete response, `seed` places each residual within its step of F, as Dunn and Smyth do.
    """
    fitted = _fitted_rows(fit, "qq")
    if fitted.has_covariates:
        fitted.require_normalised()
        observed, shares = _ranked(*fitted.residuals(generator(seed)))
        expected, labels = ndtri(shares), ("normal quantile", f"quantile residual of {fitted.name}")
    else:
        typical = fitted.typical_rows()
        typical.require_normalised()
        observed, shares = _ranked(fitted.observed, fitted.weights)
        expected, labels = typical.quantiles(shares[None])[0], ("fitted quantile", fitted.name)

    ax = _axes(ax)
    ax.plot(expected, observed, "o", markersize=4, label="data")
    ax.plot(expected[[0, -1]], expected[[0, -1]], color="C1", zorder=1, label="perfect fit")
    return _labelled(ax, *labels)


# Groups


def effects(
    fit: Fit, name: str | None = None, entry: int = 0, *, level: float = 0.95, ax: "Axes | None" = None
) -> "Axes":
    """A caterpillar plot: each level's value with its interval, from the least to the greatest.

    `name` is a parameter with ``per=``, and `entry` chooses among those of a vector.
    """
    _require_one(fit, "effects")
    if not fit._levels:
        raise ValueError("effects draws the levels of a model with per=, and this has none")
    name = _choose(name, list(fit._levels), "name")
    found, domain = fit.effects[name], fit._levels[name].domain
    entry = _choose(entry, range(len(domain.entries())), "entry")
    value, low, high = (part.reshape(len(part), -1)[:, entry] for part in (found.value, *found.ci(level)))
    order = np.argsort(value)[: np.count_nonzero(~np.isnan(value))]
    ranks, few, ax = np.arange(len(order)), len(order) <= _MOST_BARS, _axes(ax)
    ax.hlines(
        ranks, low[order], high[order], linewidth=1 if few else 0.3, alpha=0.6, label=f"{_percent(level)} interval"
    )
    ax.plot(value[order], ranks, "o", markersize=4 if few else 1, color="C0", label="value")
    if fit._levels[name].random and domain.low < 0:
        ax.axvline(0, color="0.5", linestyle=":")
    if few:
        ax.set_yticks(ranks, list(map(str, found.levels[order].tolist())), parse_math=False)
    return _labelled(
        ax, f"{name}[{entry}]" if domain.shape else name, " and ".join(domain.per) + ", by rank" * (not few)
    )


# A design


def design(design: Design, *, ax: "Axes | None" = None) -> "Axes":
    """The sensitivity function, scaled so that an optimal design has 1 at its points and nowhere more.

    It is a curve over one range, a map over two, and a dot for each row of a table of candidates.
    """
    region, chosen = design._space.region, design._plan.rows.places
    if not isinstance(region, Ranges):
        columns = region.columns(region.grid)
        name, at = next(iter(columns.items())) if len(columns) == 1 else ("candidate", region.grid[:, 0])
        name, at = (name, at) if at.ndim == 1 else ("candidate", region.grid[:, 0])
        heights, rows = design._sensitivity(), chosen[:, 0].astype(int)
        return _sensitivity_curve(_axes(ax), (at, heights), (at[rows], heights[rows]), ".", str(name))
    varying, names = region.varying, [region.labels[at] for at in region.varying]
    if len(varying) > 2:
        raise ValueError(f"design can draw one range or two, but this design has {len(varying)}")
    if len(varying) == 1:
        places = np.unique(np.vstack([region.grid, chosen]), axis=0)
        curve, points = ((some[:, varying[0]], design._sensitivity(some)) for some in (places, chosen))
        return _sensitivity_curve(_axes(ax), curve, points, "-", names[0])
    x, y = np.meshgrid(*np.linspace(region.low, region.high, _GRID_POINTS).T[varying])
    places = np.tile(region.low, (x.size, 1))
    places[:, varying] = np.column_stack([x.ravel(), y.ravel()])
    ax = _axes(ax)
    ax.figure.colorbar(ax.contourf(x, y, design._sensitivity(places).reshape(x.shape), 12), ax=ax, label="sensitivity")
    ax.plot(*chosen.T[varying], "o", color="C1", clip_on=False, label="design")
    return _labelled(ax, *names)


def _sensitivity_curve(ax: "Axes", curve: Sequence[Any], points: Sequence[Any], style: str, name: str) -> "Axes":
    ax.plot(*curve, style, label="sensitivity")
    ax.plot(*points, "o", color="C1", label="design")
    ax.axhline(1, color="0.5", linestyle=":", label="bound of an optimal design")
    return _labelled(ax, name, "sensitivity")


# The likelihood around its maximum


def profile(
    fit: Fit, name: str | None = None, *, level: float = 0.95, values: Any = None, ax: "Axes | None" = None
) -> "Axes":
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
    _require_one(fit, "profile")
    name, z = _choose(name, _free(fit), "name"), normal_quantile(level)
    _require_chi_squared(fit, name)
    values = _Span.of(fit, name, z).points() if values is None else np.sort(np.asarray(values, float), axis=None)
    fall, at = _fall(fit, {name: values}), fit.names.index(name)
    estimate, error = fit._estimates.shown[0, at], fit._estimates.errors[0, at]

    ax = _axes(ax)
    ax.plot(values, -fall, label="profile")
    if error > 0:
        ax.plot(values, -(((values - estimate) / error) ** 2) / 2, "--", scaley=False, label="Wald")
    ax.axhline(-(z**2) / 2, color="grey", linestyle=":", label=f"{_percent(level)} interval")
    depth = 1.05 * max(z**2 / 2, fall.max(where=np.isfinite(fall), initial=0))
    ax.set_ylim(-depth, 0.05 * depth)
    scaled = fit._maximum("a profile").sandwich is not None
    return _labelled(ax, name, "log-likelihood less its maximum" + ", scaled by the sandwich" * scaled)


def contours(
    fit: Fit,
    x: str | None = None,
    y: str | None = None,
    *,
    levels: float | Sequence[float] = (0.68, 0.95),
    ax: "Axes | None" = None,
) -> "Axes":
    """Joint confidence regions for two parameters, with the rest maximised.

    `x` and `y` are scalar parameters or flat labels, and may be left out if only two are free. Each region holds the
    values that the likelihood-ratio test, on two degrees of freedom, does not reject.
    """
    _require_one(fit, "contours")
    free, chances = _free(fit), np.unique(levels)
    if len(free) < 2:
        raise ValueError("contours needs a fit with two free parameters or more. For one, use profile")
    if not len(chances) or not ((chances > 0) & (chances < 1)).all():
        raise ValueError(f"levels must be between 0 and 1, such as (0.68, 0.95), not {levels!r}")
    if x is None and y is None and len(free) == 2:
        x = free[0]
    x = _choose(x, [name for name in free if name != y], "x")
    y = _choose(y, [name for name in free if name != x], "y")
    _require_chi_squared(fit, x, y)
    radii = np.sqrt(chdtri(2, 1 - chances))
    across, up = _grid(fit, x, y, radii[-1])
    # The root of the fall is nearly linear along each ray, so that it interpolates well between the grid's points.
    distance = np.sqrt(2 * np.maximum(_fall(fit, {x: across, y: up}), 0))

    ax = _axes(ax)
    lines = ax.contour(across, up, distance, radii, colors="C0")
    ax.clabel(lines, fmt=dict(zip(radii, map(_percent, chances), strict=True)))
    ax.plot(*(fit._estimates.shown[0, fit.names.index(name)] for name in (x, y)), "+", color="C1", label="estimate")
    return _labelled(ax, x, y)


# Studies


def sampling_distribution(
    study: Study,
    parameter: str | None = None,
    *,
    n: int | None = None,
    estimator: str = "mle",
    ax: "Axes | None" = None,
) -> "Axes":
    """A histogram of a study's estimates, under the normal limit: mean the truth, variance the Cramér-Rao bound.

    `parameter` may be left out if only one is free, and `n` is by default the largest. Failed fits are counted in the
    legend. Where the bound does not apply there is no curve.
    """
    by_estimator = _rows(study, parameter, "sampling_distribution")
    by_size = {row["n"]: row for row in by_estimator[_choose(estimator, list(by_estimator), "estimator")]}
    row = by_size[_choose(max(by_size) if n is None else n, list(by_size), "n")]
    estimates = study.estimates[estimator, row["n"]][row["parameter"]]
    estimates = estimates[np.isfinite(estimates)]
    if not len(estimates):
        raise ValueError(f"{estimator} failed in every replicate at n = {row['n']}, so there is nothing to draw")
    bars = _Histogram.of(estimates, np.ones(len(estimates)))

    ax = _axes(ax)
    bars.draw(ax, f"n = {row['n']:,}" + (f", {row['failed']:,} failed" if row["failed"] else ""))
    if (error := np.sqrt(row["crlb"])) > 0:
        z = np.linspace(-4, 4, _CURVE_POINTS)
        density = np.exp(-(z**2) / 2) / (error * np.sqrt(2 * np.pi))
        ax.plot(row["truth"] + error * z, density, color="C1", label="normal limit")
    ax.axvline(row["truth"], color="grey", linestyle=":", label="truth")
    return _labelled(ax, f"{row['parameter']}, by {estimator}", "density")


def variance_against_bound(study: Study, parameter: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Each estimator's variance over the sample sizes of a study, and the Cramér-Rao bound, on logarithmic axes.

    The bars reach two Monte Carlo errors each way. A biased estimator may lie below the bound.
    """
    by_estimator = _rows(study, parameter, "variance_against_bound")

    ax = _axes(ax)
    for estimator, rows in by_estimator.items():
        columns = ("n", "variance", "variance_se", "crlb")
        n, variance, error, bound = (np.array([row[column] for row in rows]) for column in columns)
        ax.errorbar(n, variance, 2 * error, fmt="o", markersize=4, label=f"by {estimator}")
    if np.isfinite(bound).any():
        ax.plot(n, bound, "_-", color="grey", zorder=1, label="Cramér-Rao bound")
    ax.set(xscale="log", yscale="log")
    ax.set_xticks(n, [f"{size:,}" for size in n])
    ax.set_xticks([], minor=True)
    return _labelled(ax, "n", f"variance of {rows[0]['parameter']}")


# What was asked for


def _choose(given: Any, choices: Sequence[Any], role: str) -> Any:
    if given is None and len(choices) == 1:
        return choices[0]
    if given not in choices:
        raise ValueError(f"{role} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def _require_one(fit: Fit, plot: str) -> None:
    if not isinstance(fit, Fit):
        raise ValueError(f"{plot} draws the result of model.fit, not a {type(fit).__name__}")
    if not fit._single:
        raise ValueError(f"{plot} draws one fit, but this is a batch. Choose one by position, as in fits[0]")
    if fit._estimates.no_estimate.all() and np.isnan(fit.loglik):
        raise ValueError(f"{plot} has nothing to draw, since the fit failed. {fit.explain()}")


def _fitted_rows(fit: Fit, plot: str) -> FittedRows:
    _require_one(fit, plot)
    rows = FittedRows.of(fit._problem, fit._estimates.evaluable, plot)
    if fit._estimates.no_estimate.any():
        raise ValueError(f"{plot} needs an estimate of every parameter. {fit.explain()}")
    return rows


def _free(fit: Fit) -> list[str]:
    return [name for name, free in zip(fit.names, fit._estimates.free[0], strict=True) if free]


def _rows(study: Study, parameter: str | None, plot: str) -> dict[str, list[dict[str, Any]]]:
    """Each estimator's rows for one parameter, by increasing n."""
    if not isinstance(study, Study):
        raise ValueError(f"{plot} draws the result of al.study, not a {type(study).__name__}")
    parameter = _choose(parameter, list(dict.fromkeys(row["parameter"] for row in study.rows)), "parameter")
    found: dict[str, list[dict[str, Any]]] = {}
    for row in sorted(study.rows, key=lambda row: row["n"]):
        if row["parameter"] == parameter:
            found.setdefault(row["estimator"], []).append(row)
    return found


# Profiles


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
    def of(cls, fit: Fit, label: str, z: float) -> "_Span":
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
        return np.clip(self.centre + self.unit * np.sinh(np.linspace(first, last, _GRID_POINTS)), self.low, self.high)


def _grid(fit: Fit, x: str, y: str, z: float) -> list[Floats]:
    """Each column's points crowd around the ridge, which a square grid would miss for correlated parameters."""
    across, up = _Span.of(fit, x, z), _Span.of(fit, y, z)
    at = [fit.names.index(x), fit.names.index(y)]
    (xx, xy), (_, yy) = fit.cov[np.ix_(at, at)]
    slope, narrowing = (xy / xx, np.sqrt(1 - xy**2 / (xx * yy))) if xy**2 < xx * yy else (0.0, 1.0)
    ridge = up.centre + slope * (across.points() - across.centre)
    return list(np.broadcast_arrays(across.points(), up._replace(centre=ridge, unit=narrowing * up.unit).points()))


# Drawing


def _ranked(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct values, and the share of the weight that lies below the middle of each."""
    distinct, which = np.unique(values, return_inverse=True)
    totals = np.bincount(which, weights)
    return distinct, (np.cumsum(totals) - totals / 2) / totals.sum()


@dataclass(frozen=True)
class _Histogram:
    """Heights are on the scale of a density. Far outliers are left out, or the rest would share one bar."""

    edges: Floats
    heights: Floats
    beyond: float  # the share that is left out

    @classmethod
    def of(cls, values: Floats, weights: Floats, step: float | None = None) -> "_Histogram":
        """Values on a lattice, whose `step` is guessed if not given, get bars that each span as many of its points."""
        first, third = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
        near = values[abs(values - (first + third) / 2) <= (8 * (third - first) or np.inf)]
        low, span = near.min(), np.ptp(near)
        gaps = np.diff(np.sort(near))
        gaps = gaps[gaps > 1e-6 * span]
        if step is None and len(gaps) < len(near) / 2:
            step = float(np.median(gaps)) if len(gaps) else 1.0
        count = min(np.ceil(np.sqrt(max(len(values), weights.sum()))), _MOST_BARS)
        if step:
            width = step * (1 if span <= 2 * step * min(count + 5, _MOST_BARS / 2) else np.ceil(span / step / count))
            edges = low - step / 2 + width * np.arange((span + step / 2) // width + 2)
        else:
            edges = np.histogram_bin_edges(near, int(count))
        shares = np.histogram(values, edges, weights=weights)[0] / weights.sum()
        return cls(edges, shares / np.diff(edges), 1 - shares.sum())

    def draw(self, ax: "Axes", label: str) -> None:
        note = f" ({100 * self.beyond:.2g}% out of view)" if self.beyond > 1e-9 else ""
        widths = np.diff(self.edges)
        ax.bar(
            self.edges[:-1], self.heights, widths, align="edge", color="C0", ec="white", alpha=0.5, label=label + note
        )


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("autolik.plot needs matplotlib: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1]


def _labelled(ax: "Axes", x: str, y: str) -> "Axes":
    """Users' names are plain text, whatever dollar signs they hold."""
    for text in (ax.set_xlabel(x), ax.set_ylabel(y), *ax.legend().get_texts()):
        text.set(parse_math=False, usetex=False)
    return ax


def _percent(level: float) -> str:
    return f"{100 * level:g}%"
