"""Densities, tails and samplers that several models share."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from autolik.special import (
    expm1_ratio,
    log1p_ratio,
    log_betainc,
    log_betaincc,
    log_gammainc,
    log_gammaincc,
    log_rising,
    xlogy,
)

Guess = dict[str, Array | float]

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2
GUMBEL_SD = math.pi / math.sqrt(6)


def normal_logpdf(x: Array, mu: Array, sigma: Array) -> Array:
    return -(((x - mu) / sigma) ** 2) / 2 - jnp.log(sigma) - HALF_LOG_TWO_PI


def log_failure(log_cumulative_hazard: Array) -> Array:
    """``log(1 - exp(-H))`` from ``log H``, for a cumulative hazard `H` of any size."""
    small = log_cumulative_hazard < 0
    hazard = jnp.exp(jnp.minimum(log_cumulative_hazard, 7))  # by which exp(-H) has underflowed
    near_zero = log_cumulative_hazard + jnp.log(expm1_ratio(-hazard))
    return jnp.where(small, near_zero, jnp.log1p(-jnp.exp(-jnp.where(small, 1, hazard))))


def poisson_logpdf(x: Array, rate: Array) -> Array:
    return jnp.where(x == 0, 0, x * jnp.log(rate)) - rate - gammaln(x + 1)


def poisson_logcdf(x: Array, rate: Array) -> Array:
    return log_gammaincc(x + 1, rate)


def poisson_logsf(x: Array, rate: Array) -> Array:
    return log_gammainc(x + 1, rate)


def poisson_sample(key: Array, rate: Array) -> Array:
    """Count the arrivals before `rate`, given the time of one that is all but sure to come later.

    JAX's own sampler works in float32, which distorts large counts.
    """
    first, second = jax.random.split(key)
    later = jnp.ceil(rate + 10 * jnp.sqrt(rate) + 20)
    return jax.random.binomial(second, later - 1, jnp.minimum(rate / jax.random.gamma(first, later), 1))


def negative_binomial_logpdf(x: Array, mean: Array, dispersion: Array) -> Array:
    minus_log_zero = mean * log1p_ratio(dispersion * mean)
    return log_rising(x, dispersion) + xlogy(x, mean) - (1 + x * dispersion) * minus_log_zero - gammaln(x + 1)


def negative_binomial_logcdf(x: Array, mean: Array, dispersion: Array) -> Array:
    return _negative_binomial_tail(x, mean, dispersion, upper=False)


def negative_binomial_logsf(x: Array, mean: Array, dispersion: Array) -> Array:
    return _negative_binomial_tail(x, mean, dispersion, upper=True)


def _negative_binomial_tail(x: Array, mean: Array, dispersion: Array, upper: bool) -> Array:
    """Near zero dispersion the beta function's derivatives are noise, so a straight line leads to the Poisson."""
    least = 1e-5 / (1 + x + mean)
    near_poisson = dispersion < least
    d = jnp.where(near_poisson, least, dispersion)
    tail = (log_betainc if upper else log_betaincc)(x + 1, 1 / d, d * mean / (1 + d * mean))
    limit = (poisson_logsf if upper else poisson_logcdf)(x, mean)
    return jnp.where(near_poisson & (mean > 0), limit + (tail - limit) * dispersion / d, tail)


def negative_binomial_sample(key: Array, mean: Array, dispersion: Array) -> Array:
    first, second = jax.random.split(key)
    size = 1 / jnp.maximum(dispersion, 1e-12)
    return poisson_sample(second, mean * jax.random.gamma(first, size) / size)


def dispersion_by_moments(x: Array, mean: Array) -> Array:
    """Kept above zero, since a search must start inside the domain."""
    return jnp.maximum(((x - mean) ** 2 - mean).mean(), mean.mean() / 10) / (mean**2).mean()
