"""A function of parameters and one row of data, as a graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp

from autolik._arrays import spans_of
from autolik._compiler import graph
from autolik._compiler.branches import guard_branches
from autolik._compiler.columns import Argument
from autolik._compiler.equivalence import structure
from autolik._compiler.extremes import guard_extremes, meets_extremes
from autolik._compiler.graph import Node
from autolik._parameters.layout import Layout
from autolik._types import Row

_MOST_FORWARD_PARAMETERS = 16


@dataclass(frozen=True, eq=False)
class Density:
    """A scalar function of parameters and one row of data."""

    output: Node
    params: Mapping[str, Node]  # each parameter's value; after `in_box`, its coordinates: a scalar or a vector
    data: Mapping[str, Node]
    faults: Mapping[str, Node] = field(default_factory=dict)  # by message: whether this row is unusable
    arguments: Sequence[Argument] = ()  # as the user gave the data
    guarded: bool = False  # against zeros and infinities in the data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self.output)

    def _parts(self) -> list[Any]:
        return [self.output, self.guarded, *(list(nodes.items()) for nodes in (self.params, self.data, self.faults))]

    def computes_as(self, other: Density) -> bool:
        mine, theirs = (structure([density.output, *density.faults.values()]) for density in (self, other))
        return mine == theirs

    def in_box(self, layout: Layout) -> Density:
        """As a function of the box coordinates of a layout, and then of any other parameters."""
        dtype = self.output.dtype
        params = {name: graph.named(name, (at.stop - at.start,) if d.shape else (), dtype) for name, d, at in layout}
        values = graph.call(lambda given: {name: layout.value(name, jnp.ravel(x)) for name, x in given.items()}, params)
        (output,) = graph.substitute([self.output], {self.params[name]: value for name, value in values.items()})
        others = {name: node for name, node in self.params.items() if name not in params}
        return replace(self, output=output, params=params | others)

    def guarding_extremes(self) -> Density:
        if self.extreme.equals(False):
            return self
        (output,) = guard_extremes([self.output], self.params.values())
        return replace(self, output=output, guarded=True)

    @cached_property
    def extreme(self) -> Node:
        """Whether a row needs `guarding_extremes`."""
        return graph.constant(False, bool) if self.guarded else meets_extremes([self.output], self.params.values())

    def refusing(self, message: str, is_bad: Callable[[Row], jax.Array]) -> Density:
        return replace(self, faults={**self.faults, message: graph.call(is_bad, dict(self.data))})

    def find_faults(self, row: Row) -> dict[str, jax.Array]:
        found = self.of_data(list(self.faults.values()), row)
        return {message: bad.any() for message, bad in zip(self.faults, found, strict=True)}

    def of_data(self, nodes: Sequence[Node], row: Row) -> list[jax.Array]:
        return graph.evaluate(nodes, {node: row[name] for name, node in self.data.items()})

    def inputs(self, point: jax.Array, row: Row) -> dict[Node, jax.Array]:
        given = {node: row[name] for name, node in self.data.items()}
        for node, span in self.spans().items():
            given[node] = point[span].reshape(node.shape)
        return given

    def spans(self) -> dict[Node, slice]:
        nodes = self.params.values()
        return dict(zip(nodes, spans_of(math.prod(node.shape) for node in nodes), strict=True))

    @cached_property
    def is_reverse_only(self) -> bool:
        return "custom_vjp_call" in graph.operations([self.output])

    @cached_property
    def is_forward(self) -> bool:
        """Whether its gradient is by forward mode, which needs no guard at a `where`, and passes a `while_loop`."""
        size = max(span.stop for span in self.spans().values())
        branches = "select_n" in graph.operations([self.output]) and size <= _MOST_FORWARD_PARAMETERS
        return (branches or graph.has_open_loop(self.output)) and not self.is_reverse_only

    @property
    def gradient(self) -> Callable[..., Any]:
        return jax.jacfwd if self.is_forward else jax.jacrev

    def row_scores(self, point: jax.Array, columns: Row) -> jax.Array:
        """(rows, coordinates)."""
        return jax.vmap(self.gradient(self), (None, 0))(point, columns)

    @cached_property
    def _differentiable(self) -> list[Node]:
        return [self.output] if self.is_forward else guard_branches([self.output], self.params.values())

    def __call__(self, point: jax.Array, row: Row) -> jax.Array:
        return graph.evaluate(self._differentiable, self.inputs(point, row))[0]
