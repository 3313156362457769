"""Compares models that were fitted to the same data."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from autolik._fit import Fit
from autolik._inference.premises import SWAMPED, is_swamped, rounding_error
from autolik._results import Comparison
from autolik._types import Floats, Mask
from autolik._warning import warn_of_nan

_RESTRICTED = (
    "{} and {} are restricted in different ways, so their likelihoods are of different things. "
    "To compare models whose restricted parts differ, fit them without restricted="
)


def compare(*fits: Fit, **named: Fit) -> Comparison:
    """Tabulate log-likelihood, AIC and BIC, and each one's distance from the best. Keywords name the models.

    The fits must be to the same values of the response, in any order and under any name.
    """
    models = {f"fit {i}": fit for i, fit in enumerate(fits)} | named
    if not models or not all(isinstance(fit, Fit) for fit in models.values()):
        raise ValueError("compare takes one or more fits, as in compare(small, large)")
    first = next(iter(models.values()))
    for name, fit in models.items():
        both = np.isfinite(first.loglik + fit.loglik) if np.shape(fit.n) == np.shape(first.n) else None
        if both is None or np.any((fit.n != first.n) & both):
            raise ValueError(
                f"fits can be compared only on the same data, but {name} has other numbers of observations"
            )
        if len(fit._method.restricted) != len(first._method.restricted):
            raise ValueError(_RESTRICTED.format(next(iter(models)), name))
        pairs = zip(first._axes.labels.values(), fit._axes.labels.values(), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            raise ValueError(
                f"fits can be compared only on the same data, but {name} has other labels or another order"
            )
    unchecked = _require_same_response(models)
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


def _require_same_response(models: Mapping[str, Fit]) -> list[str]:
    """Returns the fits that could not be checked, since they keep nothing of their data here."""
    digests = {name: digest for name, fit in models.items() if (digest := fit._digest())}
    for one, other in combinations(digests, 2):
        fitted = np.isfinite(np.ravel(models[one].loglik + models[other].loglik))
        if (fitted & digests[one].left_out_other_rows(digests[other])).any():
            raise ValueError(
                f"fits can be compared only on the same data, but {one} and {other} left out different rows. "
                "Drop the rows that either lacks before fitting, and give bootstraps one seed"
            )
        if (fitted & ~digests[one].same_response(digests[other])).any():
            raise ValueError(
                f"fits can be compared only on the same data, but {one} and {other} have different responses. "
                "Write a transformation of the response into the density, with its Jacobian. "
                "If only covariates differ, name the response in the model's response="
            )
        if (fitted & np.logical_not(digests[one].same_design(digests[other]))).any():
            raise ValueError(_RESTRICTED.format(one, other))
    return [name for name in models if name not in digests and len(models) > 1]


def _rounding_error(fit: Fit) -> Floats:
    return rounding_error(fit._problem, fit._estimates.last) if fit._has_data else np.zeros(fit._axes.size)


def _swamped(delta: Floats, noise: Floats) -> Mask:
    """For each dataset, whether some model's distance from the best is lost in their rounding errors."""
    best = np.arange(delta.shape[1]) == np.argmin(np.nan_to_num(delta, nan=np.inf), 1)[:, None]
    return (is_swamped(delta, np.maximum(noise, noise[best][:, None])) & np.isfinite(delta) & ~best).any(1)
