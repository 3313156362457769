"""Computes one row of a long result from that row of what goes into it, as in (X @ b)[i] = X[i] @ b."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from jax import lax

from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._types import Shape

_SHAPE_PARAMS = ("shape", "new_sizes", "limit_indices")  # those that hold the lengths of the result's axes


def one_row(whole: Node, axis: int, row: Node) -> Node:
    """`whole` at an integer position along an axis, which keeps a length of one.

    An operation that mixes the rows, or that has no rule here, is computed whole and then cut.
    """
    nodes, wanted = list(graph.walk([whole])), defaultdict(set, {whole: {axis}})
    for node in reversed(nodes):
        for along in wanted[node]:
            for arg, at in zip(node.args, _sources(node, along) or (), strict=False):
                wanted[arg] |= {at} - {None}  # type: ignore[arg-type]

    rows: dict[tuple[Node, int], Node] = {}
    for node in nodes:
        for along in wanted[node]:
            if node.primitive and (sources := _sources(node, along)):
                args = [arg if at is None else rows[arg, at] for arg, at in zip(node.args, sources, strict=True)]
                params = {k: _shortened(v, along) if k in _SHAPE_PARAMS else v for k, v in node.params.items()}
                rows[node, along] = graph.apply(node.primitive, args, params, _shortened(node.shape, along), node.dtype)
            else:
                rows[node, along] = graph.call(partial(lax.dynamic_slice_in_dim, slice_size=1, axis=along), node, row)
    return rows[whole, axis]


def _shortened(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def _sources(node: Node, axis: int) -> Sequence[int | None] | None:
    """For each argument, the axis that becomes this axis of the result, if it has one."""
    params, shapes = node.params, [arg.shape for arg in node.args]

    def kept(shape: Shape, removed: Sequence[int]) -> list[int]:
        return [i for i in range(len(shape)) if i not in removed]

    match node.op:
        case op if op in graph.ELEMENTWISE:
            return [axis if shape and shape[axis] > 1 else None for shape in shapes]
        case "broadcast_in_dim":
            at = [i for i, to in enumerate(params["broadcast_dimensions"]) if to == axis and shapes[0][i] > 1]
            return at or [None]
        case "reduce_sum" | "reduce_prod" | "reduce_max" | "reduce_min":
            return [kept(shapes[0], params["axes"])[axis]]
        case "squeeze":
            return [kept(shapes[0], params["dimensions"])[axis]]
        case "transpose":
            return [params["permutation"][axis]]
        case "concatenate" if params["dimension"] != axis:
            return [axis] * len(shapes)
        case "slice" if shapes[0][axis] == node.shape[axis]:
            return [axis]
        case "reshape" if axis == 0 and shapes[0][:1] == node.shape[:1] and params["dimensions"] is None:
            return [0]
        case "gather" if axis == 0 and 0 not in params["dimension_numbers"].offset_dims:
            return None if params["dimension_numbers"].operand_batching_dims else [None, 0]
        case "dot_general":
            summed, batched = params["dimension_numbers"]
            left, right = (kept(shapes[i], [*summed[i], *batched[i]]) for i in (0, 1))
            return [*zip(*batched, strict=True), *((i, None) for i in left), *((None, i) for i in right)][axis]
    return None
