"""Tail probabilities by quadrature, for the incomplete gamma and beta functions.

The gamma density in ``log x`` and the beta density in ``logit x`` are smooth and log-concave. So a
tail is the density at x times the integral of a function that only falls, and one fixed Gauss rule
fits it once the range is known. Unlike a continued fraction, this costs the same for every argument,
and JAX differentiates it to any order in either mode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autolik.special._elementwise import UNCOMPUTED

SHAPE_SHIFT = 4
"""A small shape makes a tail too long for the rule, so integrals are taken at a shape this much larger."""

_NODES, _WEIGHTS = (rule.tolist() for rule in np.polynomial.legendre.leggauss(32))
_NEGLIGIBLE_FALL = 40.0  # in the log-density; leaves under 1e-14 of a second derivative
_NEWTON_STEPS = 4


def jit_per_tail[**Arguments](log_tail: Callable[Arguments, Array]) -> Callable[Arguments, Array]:
    """``jax.jit`` with a static `upper`, keeping the signature. Nested derivatives then reuse one trace."""
    return jax.jit(log_tail, static_argnames="upper")


def integrate_lower(shape: Array, scaled_x: Array) -> Array:
    """Whether to integrate the lower tail, leaving the upper as its complement, and not the reverse.

    That is so below the mean, and close to 0, from where the upper tail is too long for the rule.
    """
    return scaled_x < jnp.maximum(shape, 0.5)


def tail_integral(fall: Callable[[Array], Array], slope: Array, curvature: Array) -> Array:
    """Integrate ``exp(-fall(t))`` over ``t > 0``.

    `fall` is convex and rises from ``fall(0) = 0``, where it has the given `slope` and `curvature`.
    """
    # The integral does not depend on where it is cut off, so neither do its derivatives.
    half_range = lax.stop_gradient(_cutoff(fall, slope, curvature)) / 2
    nodes, weights = (jnp.asarray(rule, slope.dtype).reshape(-1, *[1] * slope.ndim) for rule in (_NODES, _WEIGHTS))
    return half_range * jnp.sum(weights * jnp.exp(-fall(half_range * (1 + nodes))), axis=0)


def _cutoff(fall: Callable[[Array], Array], slope: Array, curvature: Array) -> Array:
    """Roughly solve ``fall(t) = _NEGLIGIBLE_FALL``.

    The fall grows no faster than its quadratic in ``exp(t) - 1``, so the root of that is too small.
    The log of the fall is concave, so Newton's method on it climbs from there without overshooting.
    """
    half_slope = slope / 2
    root_term = jnp.hypot(half_slope, jnp.sqrt(curvature) * (_NEGLIGIBLE_FALL / 2) ** 0.5)
    t = jnp.log1p(_NEGLIGIBLE_FALL / (half_slope + root_term))
    for _ in range(_NEWTON_STEPS):
        height, steepness = jax.jvp(fall, (t,), (jnp.ones_like(t),))
        t += height / steepness * jnp.log(_NEGLIGIBLE_FALL / height)
    return t


def log_quotient(x: Array, y: Array) -> Array:
    """``log(x / y)``, without cancellation where they are close or overflow where they are not."""
    close = jnp.abs(x - y) < y / 2
    return jnp.where(close, jnp.log1p(jnp.where(close, x - y, 0) / y), jnp.log(x) - jnp.log(y))


def raise_tiny(shape: Array, where: Array, unit: Array | float = 1.0) -> tuple[Array, Array]:
    """A shape at which the complement of the lower tail still has half its digits, and the given one's share of it."""
    least = lax.stop_gradient(unit) * 2 * float(np.finfo(shape.dtype).eps) ** 0.5
    raised = jnp.where(where & (shape < least), least, shape)
    return raised, jnp.where(raised > shape, shape / lax.stop_gradient(raised), 1)


def complement_if(condition: Array, log_probability: Array, share: Array) -> Array:
    """Turn ``log p`` into ``log(1 - p)`` where `condition` holds. Below `raise_tiny`, ``log p`` goes as the shape."""
    log_p = jnp.where(condition, log_probability, -1)
    lowered = jnp.log(share) + (share - 1) * jnp.where(share < 1, log_p, 0) / 2
    return jnp.where(condition, jnp.log1p(-jnp.exp(log_p)) + lowered, log_probability)


def nan_if_unresolved(log_tail: Array, shape: Array, scaled_x: Array) -> Array:
    """Near the mean of a huge shape, the spacing of floats leaves a tail under two fifths of its digits."""
    blur = shape * float(np.finfo(shape.dtype).eps) ** 0.6
    return jnp.where((blur * blur > shape) & (jnp.abs(scaled_x - shape) < blur), UNCOMPUTED, log_tail)


def from_zero(x: Array, a: Array, b: Array | None = None) -> Array:
    """The log of the gamma's upper tail at ``x = 0``, or with `b` the beta's: 0, with its derivatives from the right.

    An infinite one is given as a huge number, which unlike infinity drops out of the chain rule in ``rate * 0``.
    """
    largest = float(np.finfo(x.dtype).max)
    steep, x = largest**0.25, jnp.where(x == 0, x, 0)
    slope_at_1, bend_at_1, bend_at_2 = (1, 0, 1) if b is None else (b, b, b * (b + 1))
    slope = jnp.where(a > 1, 0, jnp.where(a == 1, slope_at_1, steep) - steep * (a - lax.stop_gradient(a)))
    bend = jnp.where(a > 1, jnp.where(a == 2, bend_at_2, steep * (a < 2)), jnp.where(a == 1, bend_at_1, -steep))
    return 0 - x * (slope + x * jnp.minimum(lax.stop_gradient(bend), largest) / 2)


def with_limits(log_tail: Array, at_end: Array, *, empty: Array, full: Array, valid: Array) -> Array:
    """Fill in the ends of the support, where a tail holds nothing or everything, and invalid arguments."""
    return jnp.where(valid, jnp.where(empty, -jnp.inf, jnp.where(full, at_end, log_tail)), jnp.nan)
