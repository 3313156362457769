"""Writes small arrays out entry by entry.

A mixture's components or a few coefficients are then scalars like any other: most of their derivatives vanish, and
the arithmetic is vectorised across datasets, not along a short axis.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import primitives
from numpy.typing import NDArray

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node

Entries = NDArray[np.object_]  # of scalar nodes

_MOST_COORDINATES = 16
_MOST_ENTRIES = 36
_REDUCTIONS = {"reduce_sum": primitives.add_p, "reduce_max": primitives.max_p, "reduce_min": primitives.min_p}


def by_entries(density: Density) -> Density:
    """The same density, in which each coordinate of a small array parameter is an input of its own."""
    params: dict[str, Node] = {}
    stacked = {}
    for name, param in density.params.items():
        if param.shape and param.shape[0] <= _MOST_COORDINATES:
            scalars = [graph.variable() for _ in range(param.shape[0])]
            params |= {f"{name}[{i}]": scalar for i, scalar in enumerate(scalars)}
            stacked[param] = graph.call(jnp.stack, scalars)
        else:
            params[name] = param
    (output,) = write_out(graph.substitute([density.output], stacked), params.values())
    return replace(density, output=output, params=params)


def write_out(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
    """Rewrite what depends on the parameters. An operation with no rule here still gets whole arrays."""
    written: dict[Node, Entries] = {}
    vectors = [param for param in params if param.shape]  # too long to write out

    def entries(node: Node) -> Entries:
        if node not in written:
            written[node] = split(node)
        return written[node]

    def rule(node: Node) -> Node:
        arrays = [part for part in (node, *node.args) if part.shape]
        small = all(0 < math.prod(part.shape) <= _MOST_ENTRIES for part in arrays) and not node.depends_on(vectors)
        if not (node.primitive and node.dtype is not None and arrays and small and node.depends_on(params)):
            return node
        found = _apply(node, lambda: [entries(arg) for arg in node.args])
        if found is None:
            return node
        found = np.asarray(found, object).reshape(node.shape)
        whole = from_entries(list(found.ravel()), node.shape) if node.shape else found.item()
        written[whole] = found
        return whole

    return graph.rewrite(outputs, rule)


def from_entries(scalars: list[Node], shape: tuple[int, ...]) -> Node:
    """The array with these entries. If they were all taken from one, it is that array itself, and needs no copy."""
    first = scalars[0]
    source = first.args[0].args[0] if first.op == "squeeze" and first.args[0].op == "slice" else None
    if source and source.shape == shape and list(split(source).ravel()) == scalars:
        return source
    return graph.call(lambda parts: jnp.stack(parts).reshape(shape), scalars)


def split(node: Node) -> Entries:
    def pick(array: jax.Array, index: tuple[int, ...]) -> jax.Array:
        return jax.lax.slice(array, index, [i + 1 for i in index]).squeeze()

    indices = list(np.ndindex(node.shape))
    if node.op == "constant":
        scalars = [graph.constant(node.value[index], node.dtype) for index in indices]
    else:
        scalars = graph.call(lambda array: [pick(array, index) for index in indices], node) if node.shape else [node]
    return np.array(scalars, object).reshape(node.shape)


def _apply(node: Node, operands: Callable[[], list[Entries]]) -> Any:
    params, primitive = node.params, node.primitive
    assert primitive
    match node.op:
        case op if op in graph.ELEMENTWISE:
            each = np.frompyfunc(lambda *args: graph.apply(primitive, args, params, (), node.dtype), len(node.args), 1)
            return each(*operands())
        case op if op in _REDUCTIONS:
            fold = np.frompyfunc(lambda *args: graph.apply(_REDUCTIONS[op], args, {}, (), node.dtype), 2, 1)
            return reduce(fold.reduce, sorted(params["axes"], reverse=True), operands()[0])
        case "squeeze" | "reshape" if node.op == "squeeze" or params["dimensions"] is None:
            return operands()[0]
        case "broadcast_in_dim":
            lengths = dict(zip(params["broadcast_dimensions"], node.args[0].shape, strict=True))
            thin = [lengths.get(i, 1) for i in range(len(node.shape))]
            return np.broadcast_to(operands()[0].reshape(thin), node.shape)
        case "slice":
            steps = params["strides"] or [1] * len(node.shape)
            return operands()[0][
                tuple(map(slice, params["start_indices"], params["limit_indices"], steps, strict=True))
            ]
        case "transpose":
            return operands()[0].transpose(params["permutation"])
        case "concatenate":
            return np.concatenate(operands(), params["dimension"])
        case "stack":
            return np.stack(operands(), params["axis"])
        case "dot_general" if not params["dimension_numbers"][1][0] and {a.dtype for a in node.args} == {node.dtype}:
            left, right = operands()
            return np.tensordot(left, right, params["dimension_numbers"][0])
        case "rev":
            return np.flip(operands()[0], params["dimensions"])
        case "cumsum" if not params["reverse"]:
            return np.cumsum(operands()[0], params["axis"])
        case "dynamic_slice" | "gather" if _is_plain_lookup(node):
            return _look_up(node, operands()[0])
        case "cholesky" if len(node.shape) == 2:
            return _cholesky(operands()[0])
        case "triangular_solve" if len(node.shape) == 2 and not params["unit_diagonal"]:
            matrix, right = operands()
            return _solve_triangular(matrix, right, params["left_side"], params["lower"], params["transpose_a"])
    return None


def _is_plain_lookup(node: Node) -> bool:
    fill = node.params.get("fill_value")
    few = math.prod(node.shape) * math.prod(node.args[0].shape) <= _MOST_ENTRIES
    return few and node.dtype == np.float64 and (fill is None or math.isnan(fill))


def _look_up(node: Node, table: Entries) -> list[Node]:
    """Choices among the entries, which vectorise as a gather does not. The lookup itself says which to choose."""
    numbered = graph.constant(np.arange(table.size).reshape(table.shape))
    assert node.primitive
    positions = graph.apply(node.primitive, (numbered, *node.args[1:]), node.params, node.shape, node.dtype)

    def choose(position: jax.Array, *cases: jax.Array) -> jax.Array:
        return jax.lax.select_n(jnp.nan_to_num(position, nan=len(cases)).astype(np.int32), *cases, jnp.array(np.nan))

    return [graph.call(choose, position, *table.ravel()) for position in split(positions).ravel()]


def _cholesky(matrix: Entries) -> Entries:
    factor = np.full(matrix.shape, graph.constant(0), object)
    for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
        rest = reduce(Node.__sub__, factor[i, :j] * factor[j, :j], matrix[i, j])
        factor[i, j] = graph.call(jnp.sqrt, rest) if i == j else rest / factor[j, j]
    return factor


def _solve_triangular(matrix: Entries, right: Entries, left_side: bool, lower: bool, transposed: bool) -> Entries:
    if transposed == left_side:
        matrix, lower = matrix.T, not lower
    solution = (right if left_side else right.T).copy()
    done: list[int] = []
    for i in range(len(matrix)) if lower else reversed(range(len(matrix))):
        for j in done:
            solution[i] = solution[i] - solution[j] * matrix[i, j : j + 1]
        solution[i] = solution[i] / matrix[i, i : i + 1]
        done.append(i)
    return solution if left_side else solution.T
