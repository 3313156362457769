"""Keeps single precision out of a trace, or says that it got in. Evaluates a trace in another precision."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.borrowing import forget_precisions
from autolik._backend.library import bodies
from autolik._compiler import graph
from autolik._compiler.graph import Node

CURE = "Outside autolik, JAX makes float32 arrays: make constants with NumPy, or inside the function."


def without_narrowing[T](trace: Callable[[], tuple[Node, T]], role: str) -> tuple[Node, T]:
    """Run a trace, and redo whatever it did in a narrower type in float64, unless the caller works in 32 bits."""
    output, extra = trace()
    narrowed = any(_narrow(node.dtype) or _loses_digits(node) for node in graph.walk([output]))
    if output.dtype != np.float64 or not narrowed:
        return output, extra
    forget_precisions()  # a 32-bit trace may be holding on to a float64 array
    output, extra = trace()
    if any(map(_loses_digits, graph.walk([output]))):
        warnings.warn(f"{role} uses values rounded to float32, which limits the accuracy. {CURE}", stacklevel=2)
    return graph.call(lambda inputs: _widened(output, inputs), list(output.inputs)), extra


def _narrow(dtype: Any) -> bool:
    return graph.is_float(dtype) and dtype != np.float64


def _loses_digits(node: Node) -> bool:
    if node.op == "constant":
        return _was_rounded(node.value)
    inner = [var for body in bodies(node.params) for eqn in body.eqns for var in (*eqn.invars, *eqn.outvars)]
    return any(_narrow(getattr(var.aval, "dtype", None)) or _was_rounded(getattr(var, "val", 0)) for var in inner)


def _was_rounded(constant: Any) -> bool:
    """Whether the digits stop where those of a float32 do. Its type says nothing, since tracing promotes it.

    Whole numbers, and those such as 0.25 that stop much sooner, are exact.
    """
    if not jnp.issubdtype(jnp.result_type(constant), jnp.floating):
        return False
    values = np.nan_to_num(np.asarray(constant, float), posinf=0, neginf=0)
    fractions = np.frexp(values[values % 1 != 0])[0]
    return bool((fractions * 2**24 % 1 == 0).all() and (fractions * 2**16 % 1).any())


def _widened(output: Node, inputs: list[jax.Array]) -> jax.Array:
    return graph.evaluate([output], dict(zip(output.inputs, inputs, strict=True)), partial(bind_in, np.float64))[0]


def bind_in(dtype: Any, node: Node, args: Any) -> Any:
    """`graph.bind`, with this type for all floats."""
    if _needs_own_types(node):
        args = [value.astype(arg.dtype) for value, arg in zip(args, node.args, strict=True)]
    elif node.primitive:
        params = {key: np.dtype(dtype) if graph.is_float(value) else value for key, value in node.params.items()}
        node = Node(node.op, node.shape, node.dtype, node.args, node.primitive, params)
    return cast(dtype, graph.bind(node, args))


def _needs_own_types(node: Node) -> bool:
    """A body was traced for its types, a bit pattern has its width, and complex numbers are left as they are."""
    has_complex = any(isinstance(part.dtype, np.dtype) and part.dtype.kind == "c" for part in (node, *node.args))
    has_body = next(bodies(node.params), None) is not None
    return bool(node.primitive) and (has_complex or has_body or node.op == "bitcast_convert_type")


def cast[T](dtype: Any, tree: T) -> T:
    """The floats of a pytree, in this type."""
    return jax.tree.map(lambda array: array.astype(dtype) if graph.is_float(array.dtype) else array, tree)
