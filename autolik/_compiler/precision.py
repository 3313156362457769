"""Keeps single precision out of a trace, or says that it got in."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.graph import Node

T = TypeVar("T")

CURE = "Outside autolik, JAX makes float32 arrays: make constants with NumPy, or inside the function."


def in_float64(trace: Callable[[], tuple[Node, T]], role: str) -> tuple[Node, T]:
    """Run a trace, and redo whatever it did in a narrower type in float64."""
    output, extra = trace()
    if not _has_narrow_values(output):
        return output, extra
    # JAX rounds a float64 NumPy array that one of its 32-bit traces has seen, for as long as that trace is cached.
    jax.clear_caches()
    output, extra = trace()
    if any(map(_loses_digits, graph.walk([output]))):
        warnings.warn(f"{role} uses values rounded to float32, which limits the accuracy. {CURE}", stacklevel=2)
    return graph.call(lambda inputs: _widened(output, inputs), list(output.inputs)), extra


def _narrow(dtype: Any) -> bool:
    return dtype is not None and jnp.issubdtype(dtype, jnp.floating) and dtype != np.float64


def _narrow_inside(node: Node) -> bool:
    variables = (var for body in graph.bodies(node) for eqn in body.eqns for var in (*eqn.invars, *eqn.outvars))
    return any(_narrow(getattr(var.aval, "dtype", None)) for var in variables)


def _has_narrow_values(output: Node) -> bool:
    return any(_narrow(node.dtype) or _narrow_inside(node) for node in graph.walk([output]))


def _loses_digits(node: Node) -> bool:
    if node.op == "constant" and _narrow(node.dtype):
        # Numbers such as 3 and 0.25, which leave the last bits empty, were not rounded.
        return bool(np.any(np.frexp(np.nan_to_num(node.value.astype(float), posinf=0, neginf=0))[0] * 2**16 % 1))
    return _narrow_inside(node)


def _widened(output: Node, inputs: list[jax.Array]) -> jax.Array:
    def widen(value: Any) -> Any:
        return value.astype(np.float64) if _narrow(value.dtype) else value

    def bind(node: Node, args: Any) -> Any:
        if next(graph.bodies(node), None):  # its body was traced for the narrow types
            args = [value.astype(arg.dtype) for value, arg in zip(args, node.args, strict=True)]
        elif node.primitive:
            params = {key: np.dtype(float) if _is_narrow_type(value) else value for key, value in node.params.items()}
            node = Node(node.op, node.shape, node.dtype, node.args, node.primitive, params)
        return jax.tree.map(widen, graph.bind(node, args))

    return graph.evaluate([output], dict(zip(output.inputs, inputs, strict=True)), bind)[0]


def _is_narrow_type(value: Any) -> bool:
    return isinstance(value, np.dtype) and _narrow(value)
