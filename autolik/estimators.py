"""Estimators to set beside maximum likelihood, in `autolik.study` or on a fit of your own.

Each function here returns an `Estimator`. Call that on a `Fit`, of one dataset or a batch, to get estimates by name.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from autolik._fit import Fit
from autolik._inference.moment_matching import match_moments
from autolik._parameters.values import read_values
from autolik._types import Floats, Ints

__all__ = ["Estimator", "james_stein", "moments", "shrinkage"]


@dataclass(frozen=True)
class Estimator:
    """A rule that turns a fit into other estimates. Parameters that it does not concern keep the fit's."""

    _flat: Callable[[Fit], Floats]
    _pools: Callable[[Fit], bool] = lambda fit: False  # whether it borrows from the other datasets

    def __call__(self, fit: Fit) -> dict[str, Any]:
        layout = fit._layout
        return layout.labelled(fit._by_name(layout.unflatten(self._flat(fit))))


def moments() -> Estimator:
    """The method of moments: as many moments of the response match the data's as there are free parameters.

    The model's moments come from quadrature, so it needs only a scalar ``response``. With no solution it gives NaN.
    """
    return Estimator(lambda fit: match_moments(fit._problem, fit._estimates))


def shrinkage(guess: Mapping[str, Any], weight: float) -> Estimator:
    """``weight * guess + (1 - weight) * estimate``, for the parameters named in `guess`."""
    if not 0 <= weight <= 1:
        raise ValueError(f"weight must be between 0 and 1, not {weight!r}")

    def shrink(fit: Fit) -> Floats:
        target = read_values(fit._axes.flatten(guess, "guess"), fit._layout, "guess", fit._axes.size)
        estimate = fit._estimates.shown
        return np.where(target.given, weight * target.flat + (1 - weight) * estimate, estimate)

    return Estimator(shrink)


def james_stein(name: str, toward: Any = 0.0) -> Estimator:
    """The positive-part James-Stein estimator: ``toward + max(0, 1 - (k - 2) / chi2) * (estimate - toward)``.

    ``chi2`` is the squared distance of the k estimates from `toward`, in standard errors. An array parameter is shrunk
    within each dataset, and a scalar one across a batch. With ``toward="mean"`` the target is the estimates'
    precision-weighted mean, and k - 3 replaces k - 2.
    """

    def entries(fit: Fit) -> Ints:
        return np.flatnonzero(fit._layout.select([name], "james_stein") & fit._estimates.free[0])

    def shrink(fit: Fit) -> Floats:
        estimates, flat = fit._estimates, fit._estimates.shown
        at = entries(fit)
        known = ~estimates.no_error[:, at].any(1)
        values, covariance = flat[known][:, at], estimates.covariance[known][:, at[:, None], at]
        precision = np.linalg.inv(covariance)
        pooled = (1,) if len(at) > 1 else (0, 1)

        def weighted(vectors: Floats) -> Floats:
            return np.einsum("dij,dj->di", precision, vectors)

        ones, to_mean = np.ones_like(values), isinstance(toward, str) and toward == "mean"
        if to_mean:
            target = weighted(values).sum(pooled, keepdims=True) / weighted(ones).sum(pooled, keepdims=True)
        elif np.isscalar(toward):
            target = np.asarray(toward, float)
        else:
            given = read_values(fit._axes.flatten({name: toward}, "toward"), fit._layout, "toward", fit._axes.size)
            target = np.broadcast_to(given.flat, flat.shape)[known][:, at]
        chi2 = ((values - target) * weighted(values - target)).sum(pooled, keepdims=True)
        excess = np.maximum(ones.sum(pooled, keepdims=True) - 2 - to_mean, 0)
        kept = 1 - excess / np.maximum(chi2, np.maximum(excess, 1e-300))
        flat[np.flatnonzero(known)[:, None], at] = target + kept * (values - target)
        return flat

    return Estimator(shrink, lambda fit: len(entries(fit)) == 1)
