"""The data beside the fitted distribution."""

from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from matplotlib.axes import Axes

from autolik._fit import Fit
from autolik._inference.fitted_rows import FittedRows
from autolik._seeds import generator
from autolik._types import Floats
from autolik.plot._drawing import CURVE_POINTS, MOST_BARS, Histogram, labelled, new_axes, require_one


def fit_over_data(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """A histogram of the response, under the fitted density or probabilities.

    With covariates, the fitted distribution is averaged over the rows. The model needs a scalar ``response``.
    """
    fitted = _fitted_rows(fit, "fit_over_data")
    typical, support = fitted.typical_rows(), fitted.response.support
    typical.require_normalised()
    bars = Histogram.of(fitted.observed, fitted.weights, step=1.0 if support.discrete else None)
    low, high = bars.edges[[0, -1]] + np.ptp(bars.edges) * np.array([-0.1, 0.1])
    grid = np.linspace(max(low, support.low), min(high, support.high), CURVE_POINTS)
    at = np.round(grid) if support.discrete else grid
    heights = np.average(typical.density(at[None]), 0, typical.weights)
    at, first = np.unique(at, return_index=True)

    ax = new_axes(ax)
    bars.draw(ax, "data")
    style = "o" if support.discrete and len(at) <= MOST_BARS else "-"
    ax.plot(at, heights[first], style, color="C1", label="fit, averaged over rows" if fitted.has_covariates else "fit")
    if heights.max(where=np.isfinite(heights), initial=0) > 3 * bars.heights.max():  # a pole would flatten the rest
        ax.set_ylim(0, 3 * bars.heights.max())
    if support.discrete:
        ax.locator_params("x", integer=True)
    return labelled(ax, fitted.name, "probability" if support.discrete else "density")


def qq(fit: Fit, *, ax: Axes | None = None, seed: Any = 0) -> Axes:
    """The quantiles of the data against those of the fit. Tied values make one point, at their middle rank.

    With covariates every row has its own distribution, so its quantile residual ``Φ⁻¹(F(y))`` is set against the
    normal. For a discrete response, `seed` places each residual within its step of F, as Dunn and Smyth do.
    """
    fitted = _fitted_rows(fit, "qq")
    if fitted.has_covariates:
        fitted.require_normalised()
        observed, shares = _ranked(*fitted.residuals(fit._steps(), generator(seed)))
        expected, labels = ndtri(shares), ("normal quantile", f"quantile residual of {fitted.name}")
    else:
        typical = fitted.typical_rows()
        typical.require_normalised()
        observed, shares = _ranked(fitted.observed, fitted.weights)
        expected, labels = typical.quantiles(shares[None])[0], ("fitted quantile", fitted.name)

    ax = new_axes(ax)
    ax.plot(expected, observed, "o", markersize=4, label="data")
    ax.plot(expected[[0, -1]], expected[[0, -1]], color="C1", zorder=1, label="perfect fit")
    return labelled(ax, *labels)


def _fitted_rows(fit: Fit, plot: str) -> FittedRows:
    require_one(fit, plot)
    rows = FittedRows.of(fit._problem, fit._estimates.evaluable, plot)
    if fit._estimates.no_estimate.any():
        raise ValueError(f"{plot} needs an estimate of every parameter. {fit.explain()}")
    return rows


def _ranked(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct values, and the share of the weight that lies below the middle of each."""
    distinct, which = np.unique(values, return_inverse=True)
    totals = np.bincount(which, weights)
    return distinct, (np.cumsum(totals) - totals / 2) / totals.sum()
