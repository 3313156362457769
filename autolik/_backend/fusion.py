"""Steers how XLA cuts a computation into loops on a CPU, where it makes a loop for each array that is stored."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolik._backend.devices import on_cpu


def once[T](tree: T) -> T:
    """Have XLA compute these float arrays once and store them. It would copy cheap arithmetic into every use."""
    return jax.tree.map(lax.optimization_barrier, tree) if on_cpu() else tree


def together(arrays: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Have XLA compute these arrays of one shape in one loop, in which they share their arithmetic.

    Only a reduction can have several results. This one picks the last of two equal copies.
    """
    if not on_cpu():
        return arrays
    copies = [lax.broadcast(array, (2,)) for array in arrays]
    return lax.reduce(copies, [jnp.zeros((), array.dtype) for array in arrays], lambda _, last: last, (0,))


def sum_down(array: jax.Array) -> jax.Array:
    """Over the first of two axes. On a CPU, XLA's product with ones is several times faster than its sum."""
    return jnp.ones(len(array), array.dtype) @ array if on_cpu() else array.sum(0)


def sum_fused(array: jax.Array, axis: int) -> jax.Array:
    """In one loop with the arithmetic before it. XLA would store that, to hand a plain sum to a library."""
    return lax.reduce(array, 0.0, lambda total, term: total - (-term), (axis % array.ndim,))
