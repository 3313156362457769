"""Notices an index that is out of range, where JAX would count from the end or take the nearest entry."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import GatherScatterMode

from autolik._compiler import graph
from autolik._compiler.graph import Node


class Overrun(NamedTuple):
    happens: Node | None  # None inside control flow, where only its NaN tells
    shows: bool  # what is looked up becomes NaN, which an integer or a boolean cannot
    place: Node


def check_indices(outputs: Sequence[Node], params: Collection[Node]) -> tuple[list[Node], list[Overrun]]:
    """Make a lookup out of range give NaN."""
    overruns: list[Overrun] = []
    spoilt: set[Node] = set()  # what such a NaN may reach
    live = graph.differentiable(outputs, params)

    def rule(old: Node, node: Node) -> Node:
        looks_up = node.op in graph.CONTROL_FLOW and graph.LOOKUPS & graph.inner_operations(node)
        if looks_up and (old in live or not node.depends_on(params)):
            overruns.append(Overrun(None, True, node))
            return graph.rewrite_bodies(node, lambda body, inputs: check_indices(body, inputs)[0])
        if (bad := _out_of_range(node)) is not None:
            overruns.append(
                Overrun(graph.call(jnp.any, bad), node.op in graph.LOOKUPS and graph.is_float(node.dtype), bad)
            )
            node = _spoil(node, bad)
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
    if node.op.startswith("scatter"):  # dropping what lies past the end is how JAX pads
        index = _unwrapped(node.args[1])
        return graph.call(lambda at: at < 0, index) if index is not node.args[1] else None
    if node.op not in graph.LOOKUPS or not any(index.inputs for index in node.args[1:]):
        return None
    array, *indices = node.args
    last = np.subtract(array.shape, node.params["slice_sizes"])
    if node.op == "dynamic_slice":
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
    if node.op not in graph.LOOKUPS or node.dtype == bool or graph.is_key(node.dtype):
        return node
    spoilt = np.nan if jnp.issubdtype(node.dtype, jnp.inexact) else np.iinfo(node.dtype).min
    whole = node.params["dimension_numbers"].offset_dims if node.op == "gather" else ()
    return graph.call(lambda bad, found: jnp.where(jnp.expand_dims(bad, whole), spoilt, found), bad, node)


def _mask_first(node: Node) -> Node:
    """`(group > 0) * beta[group - 1]` discards its lookup as surely as a `where` does."""
    for mask, rest in (node.args, node.args[::-1]) if node.op == "mul" else ():
        if mask.op == "convert_element_type" and mask.args[0].dtype == bool:
            return graph.call(lambda kept, x: jnp.where(kept, x, jnp.zeros_like(x)), mask.args[0], rest)
    return node
