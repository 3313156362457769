"""Notices an index that is out of range, where JAX would count from the end, take the nearest entry or drop it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import GatherScatterMode

from autolik._compiler import graph
from autolik._compiler.graph import Node

_SCATTERS = {"scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"}
_INDEXED = graph.LOOKUPS | _SCATTERS | {"dynamic_update_slice"}


class Overrun(NamedTuple):
    happens: Node | None  # None inside control flow, where only its NaN tells
    shows: bool  # what is looked up becomes NaN, which an integer or a boolean cannot
    place: Node


def check_indices(outputs: Sequence[Node], params: Collection[Node]) -> tuple[list[Node], list[Overrun]]:
    """Make a lookup or an update out of range give NaN."""
    overruns: list[Overrun] = []
    spoilt: set[Node] = set()  # what such a NaN may reach
    live = graph.differentiable(outputs, params)

    def rule(old: Node, node: Node) -> Node:
        looks_up = node.op in graph.CONTROL_FLOW and _INDEXED & graph.inner_operations(node)
        if looks_up and (old in live or not node.depends_on(params)):
            overruns.append(Overrun(None, True, node))
            return graph.rewrite_bodies(node, lambda body, inputs: check_indices(body, inputs)[0])
        if (bad := _out_of_range(node)) is not None:
            shows = node.op in graph.LOOKUPS and graph.is_float(node.dtype)
            overruns.append(Overrun(graph.call(jnp.any, bad), shows, bad))
            # An update that the data put out of range is refused, and needs no NaN.
            node = _spoil(node, bad) if node.op in graph.LOOKUPS or bad.depends_on(params) else node
        elif spoilt.isdisjoint(node.args):
            return node
        spoilt.add(node := _mask_first(node))
        return node

    return graph.revise(outputs, rule), overruns


def overrun_faults(
    overruns: Sequence[Overrun], plain: Node, checked: Node, point: Mapping[Node, Node]
) -> Iterator[tuple[Node, Node]]:
    """Tests for the overruns that the data cause at any point, each with a node that depends on the columns concerned.

    One is harmless where the function goes on to discard what it found.
    """
    before, after = graph.substitute([plain, checked], point) if overruns else (plain, checked)
    for happens, shows, place in overruns:
        if happens is None:
            yield graph.call(lambda x, y: ~jnp.isnan(x) & jnp.isnan(y), before, after), place
        elif not happens.depends_on(point):
            yield (graph.call(lambda bad, y: bad & jnp.isnan(y), happens, after) if shows else happens), place


def _out_of_range(node: Node) -> Node | None:
    """For each slice that the node takes. None if it takes none, or its indices are constant or to be clipped."""
    if node.params.get("mode") == GatherScatterMode.CLIP:
        return None
    if node.op in _SCATTERS:
        index = _unwrapped(node.args[1])
        if node.params["mode"] != GatherScatterMode.PROMISE_IN_BOUNDS:  # JAX wraps even where it is asked to drop
            return graph.call(lambda at: at < 0, index) if index is not node.args[1] else None
        sizes = np.array(node.args[0].shape, int)[list(node.params["dimension_numbers"].scatter_dims_to_operand_dims)]
        return graph.call(lambda at: (at < 0) | (at >= sizes), index) if index.inputs else None
    indices = node.args[1 + (node.op not in graph.LOOKUPS) :]
    if node.op not in _INDEXED or not any(index.inputs for index in indices):
        return None
    last = np.subtract(node.args[0].shape, node.params.get("slice_sizes", node.args[1].shape))
    if node.op != "gather":
        return graph.call(lambda at: ((jnp.stack(at) < 0) | (jnp.stack(at) > last)).any(), [*map(_unwrapped, indices)])
    last = last[list(node.params["dimension_numbers"].start_index_map)]
    fill = node.params["fill_value"]
    filled = graph.is_float(node.dtype) and fill is not None and not np.isnan(fill)  # on purpose
    return graph.call(lambda at: ((at < 0) | ((at > last) & (not filled))).any(-1), _unwrapped(indices[0]))


def _unwrapped(index: Node) -> Node:
    """The index as it was before JAX added the array's length to the negative ones."""
    match index.op, index.args:
        case "select_n", [Node(op="lt", args=[tested, zero]), given, Node(op="add", args=added)] if (
            tested is given and zero.equals(0) and given in added and given.inputs
        ):
            return given
        case op, args if op in graph.MOVES:
            return graph.rebuild(index, [_unwrapped(arg) for arg in args])
    return index


def _spoil(node: Node, bad: Node) -> Node:
    """An integer becomes the least of its type, which is out of range as an index in turn."""
    if node.dtype == bool or graph.is_key(node.dtype):
        return node
    spoilt = np.nan if jnp.issubdtype(node.dtype, jnp.inexact) else np.iinfo(node.dtype).min
    whole = node.params["dimension_numbers"].offset_dims if node.op == "gather" else ()
    bad = bad if node.op == "gather" else graph.call(jnp.any, bad)
    return graph.call(lambda bad, found: jnp.where(jnp.expand_dims(bad, whole), spoilt, found), bad, node)


def _mask_first(node: Node) -> Node:
    """`(group > 0) * beta[group - 1]` discards its lookup as surely as a `where` does."""
    for mask, rest in (node.args, node.args[::-1]) if node.op == "mul" else ():
        if mask.op == "convert_element_type" and mask.args[0].dtype == bool:
            return graph.call(lambda kept, x: jnp.where(kept, x, jnp.zeros_like(x)), mask.args[0], rest)
    return node
