"""A user's function of parameters and data, traced, repaired and checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph, precision, repairs
from autolik._compiler.branches import guard_branches
from autolik._compiler.equivalence import structure
from autolik._compiler.extremes import guard_extremes, meets_extremes
from autolik._compiler.graph import Node
from autolik._compiler.hangs import unless_given_up
from autolik._compiler.indices import check_indices, overrun_faults
from autolik._compiler.tracing import Argument, Reader, Row
from autolik._parameters.layout import Layout
from autolik._reach import snapshot

_MOST_FORWARD_PARAMETERS = 16


@dataclass(frozen=True, eq=False)
class Density:
    """A scalar function of parameters and one row of data."""

    output: Node
    params: Mapping[str, Node]  # each parameter's value; after `in_box`, its coordinates: a scalar or a vector
    data: Mapping[str, Node]
    faults: Mapping[str, Node] = field(default_factory=dict)  # by message: whether this row is unusable
    guarded: bool = False  # against zeros and infinities in the data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self.output)

    def _parts(self) -> list[Any]:
        return [self.output, self.guarded, *(list(nodes.items()) for nodes in (self.params, self.data, self.faults))]

    def computes_as(self, other: "Density") -> bool:
        mine, theirs = (structure([density.output, *density.faults.values()]) for density in (self, other))
        return mine == theirs

    def in_box(self, layout: Layout) -> "Density":
        """As a function of the box coordinates of a layout."""
        params = {
            name: graph.named(name, (at.stop - at.start,) if d.shape else (), self.output.dtype)
            for name, d, at in layout
        }
        values = graph.call(lambda given: {name: layout.value(name, jnp.ravel(x)) for name, x in given.items()}, params)
        (output,) = graph.substitute([self.output], {node: values[name] for name, node in self.params.items()})
        return replace(self, output=output, params=params)

    def guarding_extremes(self) -> "Density":
        (output,) = guard_extremes([self.output], self.params.values())
        return replace(self, output=output, guarded=True)

    @cached_property
    def extreme(self) -> Node:
        """Whether a row needs `guarding_extremes`."""
        return graph.constant(False, bool) if self.guarded else meets_extremes([self.output], self.params.values())

    def refusing(self, message: str, is_bad: Callable[[Row], jax.Array]) -> "Density":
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
        ends = np.cumsum([0, *(np.prod(node.shape, dtype=int) for node in self.params.values())]).tolist()
        return {node: slice(ends[i], ends[i + 1]) for i, node in enumerate(self.params.values())}

    @cached_property
    def is_reverse_only(self) -> bool:
        return "custom_vjp_call" in graph.operations([self.output])

    @cached_property
    def is_forward(self) -> bool:
        """Whether its gradient is by forward mode, which needs no guard at a `where`, and passes a `while_loop`."""
        size = max(span.stop for span in self.spans().values())
        branches = "select_n" in graph.operations([self.output]) and size <= _MOST_FORWARD_PARAMETERS
        return (branches or graph.has_open_loop(self.output)) and not self.is_reverse_only

    @cached_property
    def _differentiable(self) -> list[Node]:
        return [self.output] if self.is_forward else guard_branches([self.output], self.params.values())

    def __call__(self, point: jax.Array, row: Row) -> jax.Array:
        return graph.evaluate(self._differentiable, self.inputs(point, row))[0]


def trace(function: Callable[..., Any], role: str, layout: Layout, arguments: Sequence[Argument] = ()) -> Density:
    """`trace_values`, in the box of the layout."""
    return trace_values(function, role, layout, arguments).in_box(layout)


def trace_values(
    function: Callable[..., Any], role: str, layout: Layout, arguments: Sequence[Argument] = ()
) -> Density:
    """Trace `function(**parameters, **data)`, with the present values of all that it reads. `role` is its name."""
    dtype = jnp.result_type(float)
    params = {name: graph.named(name, domain.shape, dtype) for name, domain, _ in layout}
    data = {argument.name: graph.named(argument.name, argument.shape, dtype) for argument in arguments}
    designs = {domain.like for domain in layout.domains}
    thin = [argument.name for argument in arguments if argument.shape[-1:] == (1,) and argument.name not in designs]
    with snapshot(function).tracing():
        output, whole = precision.without_narrowing(Reader(function, role, params, data, arguments, thin).trace, role)
    (checked,), overruns = check_indices([output], params.values())
    centre = {params[name]: graph.constant(x, dtype) for name, x in layout.unflatten(layout.centre).items()}

    faults = {
        f"{name!r} is used as an index, but is not a whole number": graph.call(lambda x: x % 1 != 0, data[name])
        for name in whole
    }
    for name, support in ((argument.name, argument.support) for argument in arguments if argument.support):
        faults[f"{name!r} is not {support.describe()}, as the model's response says"] = graph.call(
            support.excludes, data[name]
        )
    for bad, culprits in overrun_faults(overruns, output, checked, centre):
        names = " or ".join(repr(name) for name, node in data.items() if node in culprits.inputs) or "a loop"
        message = (
            f"{names} indexes past the end of an array, or before its start. Indices count from 0, and pandas codes a "
            "missing category as -1: make that NaN. To count from the end, write i % n; to skip an update, mode='drop'"
        )
        faults[message] = graph.call(jnp.logical_or, faults.get(message, bad), bad)
    return Density(repairs.repair([unless_given_up(checked)], params.values())[0], params, data, faults)
