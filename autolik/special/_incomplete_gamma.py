"""Logs of the regularised incomplete gamma functions."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from autolik.special._elementwise import as_floats, positive_and_finite, swap_if
from autolik.special._gamma_ratios import stirling_error
from autolik.special._stirling import HALF_LOG_TWO_PI
from autolik.special._tails import (
    SHAPE_SHIFT,
    complement_if,
    from_zero,
    integrate_lower,
    jit_per_tail,
    log_quotient,
    nan_if_unresolved,
    raise_tiny,
    tail_integral,
    with_limits,
)


def log_gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """``log P(a, x)``, the log of the probability that a gamma variable of shape `a` is below `x`.

    ``P(a, x) = ∫₀ˣ t^(a-1) exp(-t) dt / Γ(a)``. The result is NaN unless ``0 < a < inf`` and ``x >= 0``.
    """
    return _log_tail(*as_floats(a, x), upper=False)


def log_gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """``log(1 - P(a, x))``, the gamma log-survival function; see `log_gammainc`.

    It stays finite where the probability underflows: ``log_gammaincc(2.5, 800)`` is -790.26.
    """
    return _log_tail(*as_floats(a, x), upper=True)


@jit_per_tail
def _log_tail(a: Array, x: Array, *, upper: bool) -> Array:
    valid = positive_and_finite(a) & (x >= 0)
    interior = valid & positive_and_finite(x)
    empty, full = swap_if(jnp.asarray(upper), x == 0, x == jnp.inf)
    at_end = from_zero(x, a) if upper else jnp.zeros_like(x)
    a, x = jnp.where(interior, a, 1), jnp.where(interior, x, 1)

    lower = integrate_lower(a, x)
    a, share = raise_tiny(a, lower & upper)
    log_integrated = _log_leading_term(a, x) + _log_tail_over_leading_term(a, x, lower)
    log_tail = nan_if_unresolved(complement_if(lower == upper, log_integrated, share), a, x)
    return with_limits(log_tail, at_end, empty=empty, full=full, valid=valid)


def _log_leading_term(a: Array, x: Array) -> Array:
    """``log(x^a exp(-x) / Γ(a + 1))``, in terms that stay small near the mean of a large shape."""
    z = a + 1
    return a * log_quotient(x, z) + (z - x) - 0.5 * jnp.log(z) - HALF_LOG_TWO_PI - stirling_error(z)


def _log_tail_over_leading_term(a: Array, x: Array, lower: Array) -> Array:
    direction = jnp.where(lower, -1, 1)
    shape = jnp.where(lower, a + SHAPE_SHIFT, a)

    def fall(distance: Array) -> Array:
        step = direction * distance
        return x * jnp.expm1(step) - shape * step

    integral = tail_integral(fall, slope=jnp.abs(x - shape), curvature=x)

    # P(a, x) is the leading term plus P(a + 1, x), which undoes the shift one step at a time.
    lower_x = jnp.where(lower, x, 0)
    lower_ratio = 1 + lower_x * integral
    for k in range(SHAPE_SHIFT - 1, 0, -1):
        lower_ratio = 1 + lower_x / (a + k) * lower_ratio
    return jnp.log(jnp.where(lower, lower_ratio, a * integral))
