"""Tail probabilities by quadrature, for the incomplete gamma and beta functions.

The gamma density in ``log x`` and the beta density in ``logit x`` are smooth and log-concave. So a
tail is the density at x times the integral of a function that only falls, and one fixed Gauss rule
fits it once the range is known. Unlike a continued fraction, this costs the same for every argument,
and JAX differentiates it to any order in either mode.
"""

from collections.abc import Callable
from typing import ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SHAPE_SHIFT = 4
"""A small shape makes a tail too long for the rule, so integrals are taken at a shape this much larger."""

_NODES, _WEIGHTS = (rule.tolist() for rule in np.polynomial.legendre.leggauss(32))
_NEGLIGIBLE_FALL = 40.0  # in the log-density; leaves under 1e-14 of a second derivative
_NEWTON_STEPS = 4

_Arguments = ParamSpec("_Arguments")


def jit_per_tail(log_tail: Callable[_Arguments, Array]) -> Callable[_Arguments, Array]:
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


def complement_if(condition: Array, log_probability: Array) -> Array:
    """Turn ``log p`` into ``log(1 - p)`` where `condition` holds."""
    probability = jnp.exp(jnp.where(condition, log_probability, -1))
    # Rounding can take the probability past 1 when a shape is below about 1e-15.
    return jnp.where(condition, jnp.log1p(-jnp.minimum(probability, 1)), log_probability)


def with_limits(log_tail: Array, *, empty: Array, full: Array, valid: Array) -> Array:
    """Fill in the ends of the support, where a tail holds nothing or everything, and invalid arguments."""
    return jnp.where(valid, jnp.where(empty, -jnp.inf, jnp.where(full, 0, log_tail)), jnp.nan)
