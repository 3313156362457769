"""Compares models that were fitted to the same data."""

from dataclasses import replace
from typing import Any

import numpy as np

from autolik._fit import Fit
from autolik._fit.comparable import require_comparable
from autolik._inference.premises import SWAMPED, is_swamped, rounding_error
from autolik._results import Comparison
from autolik._types import Floats, Mask
from autolik._warning import warn_of_nan


def compare(*fits: Fit, **named: Fit) -> Comparison:
    """Tabulate log-likelihood, AIC and BIC, and each one's distance from the best. Keywords name the models.

    The fits must be to the same values of the response, in any order and under any name.
    """
    models = {f"fit {i}": fit for i, fit in enumerate(fits)} | named
    if not models or not all(isinstance(fit, Fit) for fit in models.values()):
        raise ValueError("compare takes one or more fits, as in compare(small, large)")
    first, unchecked = next(iter(models.values())), require_comparable(models)
    columns: dict[str, Any] = {"parameters": np.stack([fit._estimates.parameters for fit in models.values()], 1)}
    for field in ("loglik", "aic", "bic"):
        columns[field] = np.stack([np.ravel(getattr(fit, field)) for fit in models.values()], 1)
    deltas = {name: columns[name] - np.fmin.reduce(columns[name], 1, keepdims=True) for name in ("aic", "bic")}
    noise = np.stack([_rounding_error(fit) for fit in models.values()], 1)
    swamped = np.any([_swamped(delta, noise) for delta in deltas.values()], 0)
    warn_of_nan("the distance from the best model", {SWAMPED: swamped})
    columns |= {f"delta_{name}": np.where(swamped[:, None], np.nan, delta) for name, delta in deltas.items()}
    axes = replace(first._axes, labels={**first._axes.labels, "model": np.array(list(models))})
    title = "Lower AIC and BIC are better" + (f", if {unchecked[0]} is of the same response" if unchecked else "")
    return Comparison(title, axes, {name: column.ravel() for name, column in columns.items()})


def _rounding_error(fit: Fit) -> Floats:
    return rounding_error(fit._problem, fit._estimates.last) if fit._has_data else np.zeros(fit._axes.size)


def _swamped(delta: Floats, noise: Floats) -> Mask:
    """For each dataset, whether some model's distance from the best is lost in their rounding errors."""
    best = np.arange(delta.shape[1]) == np.argmin(np.nan_to_num(delta, nan=np.inf), 1)[:, None]
    return (is_swamped(delta, np.maximum(noise, noise[best][:, None])) & np.isfinite(delta) & ~best).any(1)
