"""Logs of the regularised incomplete beta functions."""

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


def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """``log I(a, b, x)``, the log of the probability that a beta variable is below `x`.

    ``I(a, b, x) = ∫₀ˣ t^(a-1) (1 - t)^(b-1) dt / B(a, b)``. The result is NaN unless `a` and `b` are
    positive and finite, and ``0 <= x <= 1``.
    """
    return _log_tail(*as_floats(a, b, x), upper=False)


def log_betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """``log(1 - I(a, b, x))``, the beta log-survival function; see `log_betainc`."""
    return _log_tail(*as_floats(a, b, x), upper=True)


@jit_per_tail
def _log_tail(a: Array, b: Array, x: Array, *, upper: bool) -> Array:
    valid = positive_and_finite(a) & positive_and_finite(b) & (x >= 0) & (x <= 1)
    # I(a, b, x) = 1 - I(b, a, 1 - x) brings x below ½, and 1 - x is exact above it.
    mirrored = x > 0.5
    a, b = swap_if(mirrored, a, b)
    x = jnp.where(mirrored, 1 - x, x)
    wants_upper = mirrored != upper
    at_end = x == 0
    near_end = from_zero(x, a, b)
    a, b, x = (jnp.where(valid & ~at_end, argument, 0.5) for argument in (a, b, x))

    lower = integrate_lower(a, (a + b) * x)
    a, share = raise_tiny(a, lower & wants_upper, jnp.minimum(b, 1))
    log_integrated = _log_leading_term(a, b, x, lower) + _log_tail_over_leading_term(a, b, x, lower)
    log_tail = nan_if_unresolved(complement_if(lower == wants_upper, log_integrated, share), a, (a + b) * x)
    return with_limits(log_tail, near_end, empty=at_end & ~wants_upper, full=at_end & wants_upper, valid=valid)


def _log_leading_term(a: Array, b: Array, x: Array, lower: Array) -> Array:
    """``log(x^a (1 - x)^b / B(a, b))``, less ``log a`` for the lower tail or ``log b`` for the upper.

    It goes through ``B(a + 1, b + 1)``, in terms that stay small near the mean of large shapes.
    """
    next_a, next_b = a + 1, b + 1
    total = next_a + next_b
    mean = next_a / total
    powers = a * log_quotient(x, mean) + b * jnp.log1p((mean - x) * (total / next_b))
    algebraic = jnp.where(lower, b, a) / (a + b) * (total / (total - 1)) * jnp.sqrt(1 / next_a + 1 / next_b)
    errors = stirling_error(total) - stirling_error(next_a) - stirling_error(next_b)
    return powers + jnp.log(algebraic) - HALF_LOG_TWO_PI + errors


def _log_tail_over_leading_term(a: Array, b: Array, x: Array, lower: Array) -> Array:
    direction = jnp.where(lower, -1, 1)
    shifted_a = jnp.where(lower, a + SHAPE_SHIFT, a)
    shifted_total = a + b + SHAPE_SHIFT

    def fall(distance: Array) -> Array:
        step = direction * distance
        return shifted_total * jnp.log1p(x * jnp.expm1(step)) - shifted_a * step

    scaled_x = shifted_total * x
    integral = tail_integral(fall, slope=jnp.abs(scaled_x - shifted_a), curvature=scaled_x * (1 - x))

    # A tail is its leading term plus the tail at the next shape, which undoes the shift one step at a time.
    shape, width = jnp.where(lower, a, b), jnp.where(lower, x, 1 - x)
    ratio = 1 + (shifted_total - 1) * width * integral
    for k in range(SHAPE_SHIFT - 1, 0, -1):
        ratio = 1 + (a + b + (k - 1)) * width / (shape + k) * ratio
    return jnp.log(ratio)
