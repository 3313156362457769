"""Ready models. Each function returns an ordinary `Model`, and the same one every time, so it compiles once."""

from autolik.models._continuous import beta, exponential, gamma, lognormal, normal, student_t, weibull
from autolik.models._counts import (
    binomial,
    negative_binomial,
    poisson,
    zero_inflated_negative_binomial,
    zero_inflated_poisson,
)
from autolik.models._directions import von_mises
from autolik.models._extremes import gev, gpd
from autolik.models._normals import multivariate_normal, normal_mixture
from autolik.models._regressions import (
    linear_regression,
    logistic_regression,
    negative_binomial_regression,
    poisson_regression,
    probit_regression,
    weibull_regression,
)
from autolik.models._spot import gaussian_spot

__all__ = [
    "beta",
    "binomial",
    "exponential",
    "gamma",
    "gaussian_spot",
    "gev",
    "gpd",
    "linear_regression",
    "logistic_regression",
    "lognormal",
    "multivariate_normal",
    "negative_binomial",
    "negative_binomial_regression",
    "normal",
    "normal_mixture",
    "poisson",
    "poisson_regression",
    "probit_regression",
    "student_t",
    "von_mises",
    "weibull",
    "weibull_regression",
    "zero_inflated_negative_binomial",
    "zero_inflated_poisson",
]
