"""The best step of a limited length on a quadratic model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from autolik._core.linalg import dot, identity, invert, times

_MOST_PASSES = 6


class _Damping(NamedTuple):
    passes: jax.Array
    wanted: jax.Array
    ridge: jax.Array
    low: jax.Array
    high: jax.Array
    step: jax.Array


def damped_step(score: jax.Array, curvature: jax.Array, radius: jax.Array, wanted: jax.Array) -> jax.Array:
    """Maximise g's - s'Hs / 2 within |s| ≤ radius: solve (H + λI) s = g for the ridge λ that makes s about that long.

    λ is bracketed, and refined by Newton's method on 1 / |s| (Moré and Sorensen, 1983), for the `wanted` datasets.
    """
    steepness = jnp.sqrt(dot(score, score))

    def refine(state: _Damping) -> _Damping:
        inverse, pivots = invert(curvature + state.ridge * identity(len(score)))
        step = times(inverse, score)
        length = jnp.sqrt(dot(step, step))
        definite = (pivots > 0).all(0)
        short = definite & (length < radius)
        low, high = jnp.where(short, state.low, state.ridge), jnp.where(short, state.ridge, state.high)
        guess = state.ridge + length**2 / dot(step, times(inverse, step)) * (length / radius - 1)
        ridge = jnp.where(definite & (low < guess) & (guess < high), guess, _between(low, high))
        close = definite & (length > 0.6 * radius) & (length < 1.5 * radius)
        step = jnp.where(state.wanted & definite, step, state.step)
        return _Damping(state.passes + 1, state.wanted & ~close, ridge, low, high, step)

    high = steepness / radius + abs(curvature).sum(0).max(0)
    steepest = score * (radius / steepness)
    first = _Damping(jnp.array(0), wanted, 0.1 * high, jnp.zeros_like(high), high, steepest)
    return lax.while_loop(lambda state: state.wanted.any() & (state.passes < _MOST_PASSES), refine, first).step


def _between(low: jax.Array, high: jax.Array) -> jax.Array:
    return jnp.where(low > 0, jnp.sqrt(low * high), 1e-3 * high)
