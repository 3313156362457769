"""Compares models that were fitted to the same data."""

from dataclasses import replace

import numpy as np

from autolik._fit import Fit
from autolik._results import Comparison


def compare(*fits: Fit, **named: Fit) -> Comparison:
    """Tabulate log-likelihood, AIC and BIC, and each one's distance from the best. Keywords name the models."""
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
        pairs = zip(first._axes.labels.values(), fit._axes.labels.values(), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            raise ValueError(
                f"fits can be compared only on the same data, but {name} has other labels or another order"
            )
    columns = {"parameters": np.stack([fit._estimates.free.sum(1) for fit in models.values()], 1)}
    for field in ("loglik", "aic", "bic"):
        columns[field] = np.stack([np.ravel(getattr(fit, field)) for fit in models.values()], 1)
    columns |= {
        f"delta_{name}": columns[name] - np.fmin.reduce(columns[name], 1, keepdims=True) for name in ("aic", "bic")
    }
    axes = replace(first._axes, labels={**first._axes.labels, "model": np.array(list(models))})
    return Comparison("Lower AIC and BIC are better", axes, {name: column.ravel() for name, column in columns.items()})
