"""Maximum-likelihood estimates with Cramér-Rao bounds, for any JAX log-density and millions of datasets."""

from autolik import special
from autolik._fit import Fit, FitWarning
from autolik._model import Model
from autolik._parameters.domains import counts, covariance, integers, interval, ordered, positive, real, simplex, unit

__all__ = [
    "Fit",
    "FitWarning",
    "Model",
    "counts",
    "covariance",
    "integers",
    "interval",
    "ordered",
    "positive",
    "real",
    "simplex",
    "special",
    "unit",
]
