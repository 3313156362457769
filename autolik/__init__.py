"""Maximum-likelihood estimates with Cramér-Rao bounds, for any JAX log-density and millions of datasets."""

from autolik import estimators, models, plot, special
from autolik._compare import compare
from autolik._compilation_cache import keep_compiled
from autolik._estimate import estimate
from autolik._expected_information import expected_information
from autolik._fit import Fit
from autolik._load import load
from autolik._model import Model, combine
from autolik._parameters.domains import counts, covariance, integers, interval, ordered, positive, real, simplex, unit
from autolik._storage.state import fitted_value as fitted_value  # pickles name it
from autolik._study import study
from autolik._warning import FitWarning

__all__ = [
    "Fit",
    "FitWarning",
    "Model",
    "combine",
    "compare",
    "counts",
    "covariance",
    "estimate",
    "estimators",
    "expected_information",
    "integers",
    "interval",
    "keep_compiled",
    "load",
    "models",
    "ordered",
    "plot",
    "positive",
    "real",
    "simplex",
    "special",
    "study",
    "unit",
]
