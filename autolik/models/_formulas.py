"""Densities, tails and samplers that several models share."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from autolik import special

Guess = dict[str, Array | float]
Family = dict[str, Any]

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
GUMBEL_SD = math.pi / math.sqrt(6)


def normal_logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    return -(((x - mu) / sigma) ** 2) / 2 - jnp.log(sigma) - HALF_LOG_TWO_PI


def log_failure(log_cumulative_hazard: Array) -> Array:
    """``log(1 - exp(-H))`` from ``log H``, for a cumulative hazard `H` of any size."""
    small = log_cumulative_hazard < 0
    hazard = jnp.exp(jnp.minimum(log_cumulative_hazard, 7))  # by which exp(-H) has underflowed
    near_zero = log_cumulative_hazard + jnp.log(special.expm1_ratio(-hazard))
    return jnp.where(small, near_zero, jnp.log1p(-jnp.exp(-jnp.where(small, 1, hazard))))


def poisson_logpdf(x: Array, rate: Array) -> Array:
    return jnp.where(x == 0, 0, x * jnp.log(rate)) - rate - gammaln(x + 1)


def _poisson_logcdf(x: Array, rate: Array) -> Array:
    return special.log_gammaincc(x + 1, rate)


def _poisson_logsf(x: Array, rate: Array) -> Array:
    return special.log_gammainc(x + 1, rate)


def _poisson_sample(key: Array, rate: Array) -> Array:
    """Count the arrivals before `rate`, given the time of one that is all but sure to come later.

    JAX's own sampler works in float32, which distorts large counts.
    """
    first, second = jax.random.split(key)
    later = jnp.ceil(rate + 10 * jnp.sqrt(rate) + 20)
    return jax.random.binomial(second, later - 1, jnp.minimum(rate / jax.random.gamma(first, later), 1))


def negative_binomial_logpdf(x: Array, mean: Array, dispersion: Array) -> Array:
    minus_log_zero = mean * special.log1p_ratio(dispersion * mean)
    return (
        special.log_rising(x, dispersion)
        + special.xlogy(x, mean)
        - (1 + x * dispersion) * minus_log_zero
        - gammaln(x + 1)
    )


def _negative_binomial_tail(upper: bool, x: Array, mean: Array, dispersion: Array) -> Array:
    """Near zero dispersion the beta function's derivatives are noise, so a straight line leads to the Poisson."""
    least = 1e-5 / (1 + x + mean)
    near_poisson = dispersion < least
    d = jnp.where(near_poisson, least, dispersion)
    tail = (special.log_betainc if upper else special.log_betaincc)(x + 1, 1 / d, d * mean / (1 + d * mean))
    limit = (_poisson_logsf if upper else _poisson_logcdf)(x, mean)
    return jnp.where(near_poisson & (mean > 0), limit + (tail - limit) * dispersion / d, tail)


def _negative_binomial_sample(key: Array, mean: Array, dispersion: Array) -> Array:
    first, second = jax.random.split(key)
    size = 1 / jnp.maximum(dispersion, 1e-12)
    return _poisson_sample(second, mean * jax.random.gamma(first, size) / size)


# What `Model` takes besides the density. Regressions and zero inflation are made from these.
POISSON: Family = {"sample": _poisson_sample, "logcdf": _poisson_logcdf, "logsf": _poisson_logsf}
NEGATIVE_BINOMIAL: Family = {
    "sample": _negative_binomial_sample,
    "logcdf": partial(_negative_binomial_tail, False),
    "logsf": partial(_negative_binomial_tail, True),
}


def dispersion_by_moments(x: Array, mean: Array) -> Array:
    """Kept above zero, since a search must start inside the domain."""
    return jnp.maximum(((x - mean) ** 2 - mean).mean(), mean.mean() / 10) / (mean**2).mean()
