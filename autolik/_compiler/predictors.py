"""Finds linear predictors: scalars such as x @ beta, through which many parameters meet the data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.entries import join
from autolik._compiler.graph import Node

_LINEAR = {
    "add", "sub", "neg", "reduce_sum", "concatenate", "stack", "convert_element_type",
    "broadcast_in_dim", "reshape", "slice", "squeeze", "transpose",
}  # fmt: skip
_LOOKUPS = {"dynamic_slice", "gather"}
_MOST_LOOKUP_ENTRIES = 64  # a lookup's design is a dense row of zeros and a one


class Predictor(NamedTuple):
    """node = offset + design @ point[positions], where the offset and the design depend on the data alone."""

    node: Node
    positions: list[int]
    design: Node
    offset: Node


def find_predictors(density: Density) -> list[Predictor]:
    params, data = list(density.params.values()), list(density.data.values())
    nodes = [node for node in graph.walk([density.output]) if node.depends_on(params)]
    affine = set(params)
    for node in nodes:
        varying = [arg for arg in node.args if arg.depends_on(params)]
        if varying and affine.issuperset(varying) and _keeps_affine(node, varying):
            affine.add(node)

    def source(node: Node) -> Node:
        """Step back over what only scales or shifts a scalar, as in y * eta."""
        varying = [arg for arg in node.args if arg.depends_on(params)]
        return source(varying[0]) if len(varying) == 1 and not varying[0].shape else node

    ends = [arg for node in nodes if node not in affine for arg in node.args if arg in affine and not arg.shape]
    return [_describe(node, density) for node in dict.fromkeys(map(source, ends)) if node.depends_on(data)]


def _keeps_affine(node: Node, varying: list[Node]) -> bool:
    if node.dtype != np.float64:
        return False
    if node.op in ("mul", "dot_general"):
        return len(varying) == 1
    if node.op == "polynomial":
        return node.args[0] not in varying
    if node.op == "div" or (node.op in _LOOKUPS and np.prod(node.args[0].shape) <= _MOST_LOOKUP_ENTRIES):
        return varying == [node.args[0]] and node.args[0] not in node.args[1:]
    if node.op == "select_n":  # the side not taken must not multiply by data, which need not be finite there
        return graph.operations(varying).isdisjoint(("mul", "div", "dot_general"))
    return node.op in _LINEAR


def _describe(node: Node, density: Density) -> Predictor:
    spans = {param: span for param, span in density.spans().items() if param in node.inputs}
    zeros = [graph.constant(np.zeros(param.shape)) for param in spans]
    data = graph.frontier([node], spans)

    def gradient(at: list[jax.Array], row: list[jax.Array]) -> list[jax.Array]:
        def predict(values: list[jax.Array]) -> jax.Array:
            return graph.evaluate([node], dict(zip([*spans, *data], values + row, strict=True)))[0]

        return jax.grad(predict)(at)

    positions = [position for span in spans.values() for position in range(span.start, span.stop)]
    (offset,) = graph.substitute([node], dict(zip(spans, zeros, strict=True)))
    slopes = graph.call(gradient, zeros, data)
    if not any(slope.shape for slope in slopes):
        return Predictor(node, positions, join(slopes, (len(slopes),)), offset)
    return Predictor(node, positions, graph.call(jnp.hstack, slopes) if len(slopes) > 1 else slopes[0], offset)
