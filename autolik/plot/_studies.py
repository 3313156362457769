"""The estimates of a simulation study."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from autolik._study import Study
from autolik.plot._drawing import CURVE_POINTS, Histogram, choose, labelled, new_axes


def sampling_distribution(
    study: Study,
    parameter: str | None = None,
    *,
    n: int | None = None,
    estimator: str = "mle",
    ax: Axes | None = None,
) -> Axes:
    """A histogram of a study's estimates, under the normal limit: mean the truth, variance the Cramér-Rao bound.

    `parameter` may be left out if only one is free, and `n` is by default the largest. Failed fits are counted in the
    legend. Where the bound does not apply there is no curve.
    """
    by_estimator = _rows(study, parameter, "sampling_distribution")
    by_size = {row["n"]: row for row in by_estimator[choose(estimator, list(by_estimator), "estimator")]}
    row = by_size[choose(max(by_size) if n is None else n, list(by_size), "n")]
    estimates = study.estimates[estimator, row["n"]][row["parameter"]]
    estimates = estimates[np.isfinite(estimates)]
    if not len(estimates):
        raise ValueError(f"{estimator} failed in every replicate at n = {row['n']}, so there is nothing to draw")
    bars = Histogram.of(estimates, np.ones(len(estimates)))

    ax = new_axes(ax)
    bars.draw(ax, f"n = {row['n']:,}" + (f", {row['failed']:,} failed" if row["failed"] else ""))
    if (error := np.sqrt(row["crlb"])) > 0:
        z = np.linspace(-4, 4, CURVE_POINTS)
        density = np.exp(-(z**2) / 2) / (error * np.sqrt(2 * np.pi))
        ax.plot(row["truth"] + error * z, density, color="C1", label="normal limit")
    ax.axvline(row["truth"], color="grey", linestyle=":", label="truth")
    return labelled(ax, f"{row['parameter']}, by {estimator}", "density")


def variance_against_bound(study: Study, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each estimator's variance over the sample sizes of a study, and the Cramér-Rao bound, on logarithmic axes.

    The bars reach two Monte Carlo errors each way. A biased estimator may lie below the bound.
    """
    by_estimator = _rows(study, parameter, "variance_against_bound")

    ax = new_axes(ax)
    for estimator, rows in by_estimator.items():
        columns = ("n", "variance", "variance_se", "crlb")
        n, variance, error, bound = (np.array([row[column] for row in rows]) for column in columns)
        ax.errorbar(n, variance, 2 * error, fmt="o", markersize=4, label=f"by {estimator}")
    if np.isfinite(bound).any():
        ax.plot(n, bound, "_-", color="grey", zorder=1, label="Cramér-Rao bound")
    ax.set(xscale="log", yscale="log")
    ax.set_xticks(n, [f"{size:,}" for size in n])
    ax.set_xticks([], minor=True)
    return labelled(ax, "n", f"variance of {rows[0]['parameter']}")


def _rows(study: Study, parameter: str | None, plot: str) -> dict[str, list[dict[str, Any]]]:
    """Each estimator's rows for one parameter, by increasing n."""
    if not isinstance(study, Study):
        raise ValueError(f"{plot} draws the result of al.study, not a {type(study).__name__}")
    parameter = choose(parameter, list(dict.fromkeys(row["parameter"] for row in study.rows)), "parameter")
    found: dict[str, list[dict[str, Any]]] = {}
    for row in sorted(study.rows, key=lambda row: row["n"]):
        if row["parameter"] == parameter:
            found.setdefault(row["estimator"], []).append(row)
    return found
