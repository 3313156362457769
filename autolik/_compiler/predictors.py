"""Finds linear predictors: scalars η = x'β, through which many parameters meet the data.

The score is then X'l′ and the Hessian X' diag(l″) X, for derivatives l′ and l″ in η (Nelder and Wedderburn, 1972).
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.entries import from_entries
from autolik._compiler.exactness import is_exact_difference
from autolik._compiler.graph import Node

_LINEAR = graph.MOVES | graph.SUMS
_CHOICES = graph.MOVES | graph.LOOKUPS | {"neg", "select_n"}
_LEAST_LOOKED_UP = 17  # entries; with fewer, a dense design is as quick
_MOST_LOOKUP_ENTRIES = 64  # for one that is part of a predictor, whose design is then a dense row


class Predictor(NamedTuple):
    """node = offset + design @ point[positions], where the design depends on the data alone."""

    node: Node
    positions: list[int]
    design: Node
    offset: Node


class Lookup(NamedTuple):
    """node = offset + point[positions][place - 1], or just the offset where the place is 0."""

    node: Node
    positions: list[int]
    place: Node
    offset: Node


def find_lookups(density: Density) -> list[Lookup]:
    """The entries that the data pick from long arrays of parameters, as they stand."""
    found, nodes = [], list(graph.walk([density.output]))
    for param, span in density.spans().items():
        arrays = {param} if span.stop - span.start >= _LEAST_LOOKED_UP else set()
        for node in nodes if arrays else ():
            varying = [arg for arg in node.args if arg.depends_on(density.params.values())]
            if varying and arrays.issuperset(varying) and node.op in _CHOICES - {"neg"} and node.dtype == np.float64:
                if node.shape:
                    arrays.add(node)
                elif node.depends_on(density.data.values()):
                    found.append(_as_lookup(node, param, list(range(span.start, span.stop))))
    return found


def _as_lookup(node: Node, param: Node, positions: list[int]) -> Lookup:
    numbers = np.arange(1.0, len(positions) + 1).reshape(param.shape)
    offset, numbered = (graph.substitute([node], {param: graph.constant(x)})[0] for x in (0 * numbers, numbers))
    return Lookup(node, positions, numbered - offset, offset)


def find_predictors(density: Density, apart: Collection[Node] = ()) -> list[Predictor]:
    """Each comes after those that its offset holds. The parameters that stand `apart` are in none."""
    params, data = list(density.params.values()), list(density.data.values())
    nodes = [node for node in graph.walk([density.output]) if node.depends_on(params)]
    affine = set(params) - set(apart)
    for node in nodes:
        varying = [arg for arg in node.args if arg.depends_on(params)]
        if varying and affine.issuperset(varying) and _keeps_affine(node, varying):
            affine.add(node)

    def source(node: Node) -> Node:
        """Step back over what only scales or shifts a scalar, as in y * eta."""
        varying = [arg for arg in node.args if arg.depends_on(params)]
        return source(varying[0]) if len(varying) == 1 and not varying[0].shape else node

    ends = [arg for node in nodes if node not in affine for arg in node.args if arg in affine and not arg.shape]
    # Such a difference stays in the offset, so that it is still taken before anything is added to it.
    differences = [node for node in nodes if node in affine and not node.shape and _is_from_origin(node, params)]
    sources = {source(node) for node in [*ends, *differences]}
    found = [_describe(node, density, differences) for node in nodes if node in sources and node.depends_on(data)]
    return [predictor for predictor in found if predictor]


def _is_from_origin(node: Node, params: Collection[Node]) -> bool:
    """Whether it is an exact difference between data and a parameter as it stands."""
    moved = graph.reach([arg for arg in node.args if arg.depends_on(params)], _CHOICES)
    as_it_stands = all(part.op in _CHOICES or part in params or not part.depends_on(params) for part in moved)
    return is_exact_difference(node, params) and as_it_stands


def _keeps_affine(node: Node, varying: list[Node]) -> bool:
    if node.dtype != np.float64:
        return False
    if node.op in ("mul", "dot_general"):
        return len(varying) == 1
    if node.op == "polynomial":
        return node.args[0] not in varying
    if node.op == "div" or (node.op in graph.LOOKUPS and np.prod(node.args[0].shape) <= _MOST_LOOKUP_ENTRIES):
        return varying == [node.args[0]] and node.args[0] not in node.args[1:]
    if node.op == "select_n":  # the side not taken must not multiply by data, which need not be finite there
        return graph.operations(varying).isdisjoint(("mul", "div", "dot_general"))
    return node.op in _LINEAR


def _describe(whole: Node, density: Density, differences: Sequence[Node]) -> Predictor | None:
    stand_ins = {difference: graph.variable() for difference in differences}
    (node,) = graph.substitute([whole], stand_ins)
    if not (spans := {param: span for param, span in density.spans().items() if param in node.inputs}):
        return None
    zeros = [graph.constant(np.zeros(param.shape)) for param in spans]
    data = graph.frontier([node], spans)

    def gradient(at: list[jax.Array], row: list[jax.Array]) -> list[jax.Array]:
        def predict(values: list[jax.Array]) -> jax.Array:
            return graph.evaluate([node], dict(zip([*spans, *data], values + row, strict=True)))[0]

        return jax.grad(predict)(at)

    positions = [position for span in spans.values() for position in range(span.start, span.stop)]
    given = dict(zip(spans, zeros, strict=True)) | {stand_in: part for part, stand_in in stand_ins.items()}
    (offset,) = graph.substitute([node], given)
    slopes = graph.call(gradient, zeros, data)
    if not any(slope.shape for slope in slopes):
        return Predictor(whole, positions, from_entries(slopes, (len(slopes),)), offset)
    return Predictor(whole, positions, graph.call(jnp.hstack, slopes) if len(slopes) > 1 else slopes[0], offset)
