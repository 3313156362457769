"""What all plots share: checks of what was asked for, histograms, axes and labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from autolik._fit import Fit
from autolik._types import Floats

CURVE_POINTS = 400
GRID_POINTS = 71
MOST_BARS = 60


def choose(given: Any, choices: Sequence[Any], role: str) -> Any:
    if given is None and len(choices) == 1:
        return choices[0]
    if given not in choices:
        raise ValueError(f"{role} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return given


def require_one(fit: Fit, plot: str) -> None:
    if not isinstance(fit, Fit):
        raise ValueError(f"{plot} draws the result of model.fit, not a {type(fit).__name__}")
    if not fit._single:
        raise ValueError(f"{plot} draws one fit, but this is a batch. Choose one by position, as in fits[0]")
    if fit._estimates.no_estimate.all() and np.isnan(fit.loglik):
        raise ValueError(f"{plot} has nothing to draw, since the fit failed. {fit.explain()}")


@dataclass(frozen=True)
class Histogram:
    """Heights are on the scale of a density. Far outliers are left out, or the rest would share one bar."""

    edges: Floats
    heights: Floats
    beyond: float  # the share that is left out

    @classmethod
    def of(cls, values: Floats, weights: Floats, step: float | None = None) -> Histogram:
        """Values on a lattice, whose `step` is guessed if not given, get bars that each span as many of its points."""
        first, third = np.quantile(values, [0.25, 0.75], weights=weights, method="inverted_cdf")
        near = values[abs(values - (first + third) / 2) <= (8 * (third - first) or np.inf)]
        low, span = near.min(), np.ptp(near)
        gaps = np.diff(np.sort(near))
        gaps = gaps[gaps > 1e-6 * span]
        if step is None and len(gaps) < len(near) / 2:
            step = float(np.median(gaps)) if len(gaps) else 1.0
        count = min(np.ceil(np.sqrt(max(len(values), weights.sum()))), MOST_BARS)
        if step:
            width = step * (1 if span <= 2 * step * min(count + 5, MOST_BARS / 2) else np.ceil(span / step / count))
            edges = low - step / 2 + width * np.arange((span + step / 2) // width + 2)
        else:
            edges = np.histogram_bin_edges(near, int(count))
        shares = np.histogram(values, edges, weights=weights)[0] / weights.sum()
        return cls(edges, shares / np.diff(edges), 1 - shares.sum())

    def draw(self, ax: Axes, label: str) -> None:
        note = f" ({100 * self.beyond:.2g}% out of view)" if self.beyond > 1e-9 else ""
        widths = np.diff(self.edges)
        ax.bar(
            self.edges[:-1], self.heights, widths, align="edge", color="C0", ec="white", alpha=0.5, label=label + note
        )


def new_axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def labelled(ax: Axes, x: str, y: str) -> Axes:
    """Users' names are plain text, whatever dollar signs they hold."""
    for text in (ax.set_xlabel(x), ax.set_ylabel(y), *ax.legend().get_texts()):
        text.set(parse_math=False, usetex=False)
    return ax


def percent(level: float) -> str:
    return f"{100 * level:g}%"
