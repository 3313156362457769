"""Keeps XLA from merging constants, fusing a product into a sum, or dividing by multiplying."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir


def _identity(lowered: Callable[..., jax.Array], define_batching: Callable[[core.Primitive], None]) -> core.Primitive:
    """A primitive that stands for its first operand, until it is compiled."""
    primitive = core.Primitive("as_written")
    primitive.def_impl(lambda x, *_: x)
    primitive.def_abstract_eval(lambda x, *_: x)
    ad.primitive_jvps[primitive] = lambda values, tangents: (primitive.bind(*values), tangents[0])
    define_batching(primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(lowered, multiple_results=False))
    return primitive


def _fenced(x: jax.Array) -> jax.Array:
    """No compiler sees through the select."""
    return jnp.where(x != x, np.nan, x)


def _divided(quotient: jax.Array, top: jax.Array, bottom: jax.Array) -> jax.Array:
    """XLA would multiply by the reciprocal of a divisor that the rows share."""
    return _fenced(jnp.broadcast_to(top / jnp.where(top != top, np.nan, bottom), quotient.shape))


AS_WRITTEN = _identity(_fenced, batching.defvectorized)
AS_DIVIDED = _identity(_divided, batching.defbroadcasting)


def rounding_of_sum(x: jax.Array, total: jax.Array) -> jax.Array:
    """What a positive total of 1 + x has lost. Without the `abs`, XLA would cancel the ones."""
    return x - (abs(total) - 1)
