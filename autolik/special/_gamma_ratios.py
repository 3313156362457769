"""Logs of ratios of gamma functions, with the large terms of Stirling's formula cancelled by hand."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from autolik.special._elementwise import as_floats, swap_if
from autolik.special._ratios import log1p_ratio, log1p_ratio_minus_one
from autolik.special._stirling import HALF_LOG_TWO_PI, STIRLING_FROM, stirling_remainder


def log_beta(a: ArrayLike, b: ArrayLike) -> Array:
    """``log(Γ(a) Γ(b) / Γ(a + b))`` for positive `a` and `b`, however unequal; NaN otherwise."""
    a, b = as_floats(a, b)
    return jnp.where((a > 0) & (b > 0), log_abs_beta(a, b), jnp.nan)


def log_abs_beta(a: Array, b: Array) -> Array:
    """`log_beta` for arguments of either sign."""
    small, large = swap_if(a > b, a, b)
    far = (large >= STIRLING_FROM) & (small + large >= STIRLING_FROM)
    by_definition = lax.lgamma(jnp.where(far, 1, large)) - lax.lgamma(jnp.where(far, 1, small + large))
    step, z = jnp.where(far, small, 0), jnp.where(far, large, STIRLING_FROM)
    # No term grows faster than log(z), which is what keeps a huge argument accurate.
    leading = step - step * jnp.log(z + step) - (z - 0.5) * jnp.log1p(step / z)
    by_series = leading + (stirling_remainder(1 / z) - stirling_remainder(1 / (z + step)))
    value = lax.lgamma(small) + jnp.where(far, by_series, by_definition)
    return jnp.where((large == jnp.inf) & (small > 0), -jnp.inf, jnp.where(small == 0, jnp.inf, value))


def log_rising(y: ArrayLike, dispersion: ArrayLike) -> Array:
    """``log Γ(y + 1/d) - log Γ(1/d) + y log d``, for real ``y >= 0`` and a dispersion ``d >= 0``.

    For whole `y` this is the sum of ``log(1 + k d)`` over ``k < y``. It is smooth down to ``d = 0``,
    where the negative binomial becomes the Poisson. That log-density is::

        log_rising(y, d) + xlogy(y, mean) - (1 + y * d) * mean * log1p_ratio(d * mean) - gammaln(y + 1)
    """
    y, dispersion = as_floats(y, dispersion)
    near_poisson = dispersion < 1 / STIRLING_FROM
    value = jnp.where(
        near_poisson,
        _log_rising_by_series(y, jnp.where(near_poisson, dispersion, 0)),
        _log_rising_by_definition(y, jnp.where(near_poisson, 1, dispersion)),
    )
    return jnp.where((y >= 0) & (dispersion >= 0), value, jnp.nan)


def _log_rising_by_series(y: Array, dispersion: Array) -> Array:
    growth = y * dispersion
    leading = y * log1p_ratio_minus_one(growth) + (y - 0.5) * growth * log1p_ratio(growth)
    return leading + stirling_remainder(dispersion / (1 + growth)) - stirling_remainder(dispersion)


def _log_rising_by_definition(y: Array, dispersion: Array) -> Array:
    size = 1 / dispersion
    return lax.lgamma(y + size) - lax.lgamma(size) + y * jnp.log(dispersion)


def stirling_error(z: Array) -> Array:
    """``log Γ(z) - (z - ½) log z + z - ½ log 2π``, for every positive `z`."""
    large = z >= STIRLING_FROM
    small_z, large_z = jnp.where(large, 1, z), jnp.where(large, z, STIRLING_FROM)
    by_definition = lax.lgamma(small_z) - (small_z - 0.5) * jnp.log(small_z) + small_z - HALF_LOG_TWO_PI
    return jnp.where(large, stirling_remainder(1 / large_z), by_definition)
