"""Runs a function in float64 inside a caller's float32 trace.

Entering `jax.enable_x64` is not enough there: JAX differentiates and lowers later, when it would narrow the types
again. So the function hides in a primitive, whose every rule enters the setting.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import batching, mlir

from autolik._types import Function

_CALL = core.Primitive("in_float64")
_CALL.multiple_results = True


def in_float64(function: Callable[[], jax.Array]) -> jax.Array:
    """Its result as float32, with gradients in the traced values that it closes over, by reverse mode only."""
    with jax.enable_x64(True):
        closed = jax.make_jaxpr(lambda: function().astype(np.float32))()
        traced = {i: value for i, value in enumerate(closed.consts) if isinstance(value, jax.core.Tracer)}
        if not traced:
            with jax.core.eval_context():
                return function().astype(np.float32)
    jaxpr, consts = closed.jaxpr, [None if i in traced else value for i, value in enumerate(closed.consts)]

    def opened(*values: jax.Array) -> list[jax.Array]:
        given = iter(values)
        return jax.core.eval_jaxpr(jaxpr, [next(given) if value is None else value for value in consts])

    def pulled(cotangent: jax.Array, *values: jax.Array) -> list[jax.Array]:
        return [slope for slope in jax.vjp(opened, *values)[1]([cotangent]) if slope.dtype != jax.dtypes.float0]

    def backward(values: Sequence[jax.Array], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
        slopes = iter(_CALL.bind(cotangent, *values, function=pulled))
        return tuple(next(slopes) if jax.numpy.issubdtype(value.dtype, np.inexact) else None for value in values)

    call = jax.custom_vjp(lambda *values: _CALL.bind(*values, function=opened)[0])
    call.defvjp(lambda *values: (call(*values), values), backward)
    return call(*traced.values())


def _run(*args: Any, function: Function) -> Any:
    with jax.enable_x64(True):
        return jax.jit(function)(*args)


def _types(*avals: Any, function: Function) -> Any:
    with jax.enable_x64(True):
        return jax.make_jaxpr(function)(*avals).out_avals


def _lower(context: Any, *args: Any, function: Function) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *args)


def _batch(args: Sequence[Any], axes: Sequence[int | None], *, function: Function) -> Any:
    found = _CALL.bind(*args, function=jax.vmap(function, tuple(axes)))
    return found, [0] * len(found)


_CALL.def_impl(_run)
_CALL.def_abstract_eval(_types)
mlir.register_lowering(_CALL, _lower)
batching.primitive_batchers[_CALL] = _batch
