"""The density of a row given a state, and the rule by which the state moves on.

A *jet* is a value with its slopes in the parameters and the lower triangle of its Hessian. Carrying the state's jet
from row to row is forward-mode differentiation, which needs no memory of the rows that have gone by.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.branches import guard_branches
from autolik._compiler.density import Density
from autolik._compiler.entries import split, write_out
from autolik._compiler.graph import Node
from autolik._compiler.speedups import speed_up
from autolik._compiler.tuned import second_order
from autolik._types import Row

STATE = "<state>"  # as one vector. It is a last parameter of what takes it

_MOST_CARRIED = 64  # numbers. Beyond these, writing each one out takes too long to compile


class Jets(NamedTuple):
    """One step of a recursion, in scalars. The jets of a state's entries lie end to end."""

    point: list[Node]
    state: list[Node]
    first: list[Node]
    density: list[Node]
    next: list[Node]


@dataclass(frozen=True, eq=False)
class Recursion:
    first: Density  # the state before the first row, as a function of that row
    density: Density
    next: Density

    @property
    def functions(self) -> tuple[Density, Density, Density]:
        return self.first, self.density, self.next

    def map(self, change: Callable[[Density], Density]) -> Recursion:
        return Recursion(*map(change, self.functions))

    @property
    def opening(self) -> Density:
        """The density of the first row."""
        (output,) = graph.substitute([self.density.output], {self._state: self.first.output})
        faults = {**self.next.faults, **self.density.faults}
        return replace(self.density, output=output, params=self.first.params, faults=faults)

    @property
    def is_reverse_only(self) -> bool:
        return any(one.is_reverse_only for one in self.functions)

    def at(self, point: jax.Array, first_row: Row) -> tuple[jax.Array, Callable[[jax.Array, Row], list[jax.Array]]]:
        """The first state, and the function from a state and a row to its log-density and the next state."""
        outputs, data = self._outputs, self.density.data
        steady = graph.frontier(outputs, [self._state, *data.values()])
        known = dict(zip(steady, graph.evaluate(steady, self.first.inputs(point, first_row)), strict=True))

        def step(state: jax.Array, row: Row) -> list[jax.Array]:
            return graph.evaluate(outputs, known | {self._state: state} | {data[name]: row[name] for name in data})

        return self.first(point, first_row), step

    @cached_property
    def jets(self) -> Jets | None:
        """If the parameters and the state are few."""
        spans, length = self.first.spans(), self._state.shape[0]
        size = max(span.stop for span in spans.values())
        outputs = [one.output for one in self.functions]
        entries = (size + 1) * (size + 2) // 2
        too_many = (length + 1) * entries > _MOST_CARRIED
        if too_many or self.is_reverse_only or any(map(graph.has_open_loop, outputs)):
            return None
        point = [graph.variable() for _ in range(size)]
        state = [[graph.variable() for _ in range(entries)] for _ in range(length)]
        values = [jet[0] for jet in state]
        scalars = {node: point[span] for node, span in spans.items()} | {self._state: values}
        first, density, following = _in_scalars(outputs, scalars, [*point, *values])
        opening = [node for output in first for node in _jet(output, point, [])]
        moving = [node for output in (*density, *following) for node in _jet(output, point, state)]
        fast = speed_up(moving, [*point, *chain(*state)])
        return Jets(point, list(chain(*state)), opening, fast[:entries], fast[entries:])

    @property
    def _state(self) -> Node:
        return self.density.params[STATE]

    @cached_property
    def _outputs(self) -> list[Node]:
        outputs = [self.density.output, self.next.output]
        return guard_branches(outputs, self.density.params.values()) if self.is_reverse_only else outputs


def _in_scalars(outputs: Sequence[Node], entries: Mapping[Node, list[Node]], live: Sequence[Node]) -> list[list[Node]]:
    """The entries of each output, with these in place of the inputs'."""
    given = {node: graph.call(jnp.stack, parts) if node.shape else parts[0] for node, parts in entries.items()}
    return [write_out(list(split(output).ravel()), live) for output in graph.substitute(outputs, given)]


def _jet(output: Node, point: Sequence[Node], state: Sequence[Sequence[Node]]) -> list[Node]:
    """By the chain rule, from its derivatives in the point and in the state, whose entries have these jets."""
    size, count = len(point), len(point) + len(state)
    slopes, lower = second_order(output, [*point, *(jet[0] for jet in state)])
    bends = [[lower[max(a, b)][min(a, b)] for b in range(count)] for a in range(count)]
    moves = [[*(graph.constant(a == i) for a in range(size)), *(jet[1 + i] for jet in state)] for i in range(size)]
    turns = [[_dot(line, move) for line in bends] for move in moves]
    pairs = enumerate(((i, j) for i in range(size) for j in range(i + 1)), 1 + size)
    hessian = [_dot(turns[i], moves[j]) + _dot(slopes[size:], [jet[at] for jet in state]) for at, (i, j) in pairs]
    return [output, *(_dot(slopes, move) for move in moves), *hessian]


def _dot(left: Sequence[Node], right: Sequence[Node]) -> Node:
    return reduce(add, map(Node.__mul__, left, right, strict=True), graph.constant(0))
