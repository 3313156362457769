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
from autolik._types import Row

STATE = "<state>"  # as one vector. It is a last parameter of what takes it

_MOST_CARRIED = 64  # numbers. Beyond these, writing each one out takes too long to compile


class Jets(NamedTuple):
    """One step of a recursion, in scalars. Each list runs through all values, then all first slopes, and so on."""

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

    def map(self, change: Callable[[Density], Density]) -> "Recursion":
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
        too_many = (length + 1) * (size + 1) * (size + 2) // 2 > _MOST_CARRIED
        if too_many or self.is_reverse_only or any(map(graph.has_open_loop, outputs)):
            return None
        point, shifts = ([graph.variable() for _ in range(size)] for _ in range(2))
        terms = _taylor_terms(shifts)
        state = [graph.variable() for _ in range(len(terms) * length)]
        shifted = [at + shift for at, shift in zip(point, shifts, strict=True)]
        entries = {node: shifted[span] for node, span in spans.items()}
        entries[self._state] = [reduce(add, map(Node.__mul__, terms, state[i::length])) for i in range(length)]
        first, density, following = _in_scalars(outputs, entries, shifts)
        opening, moving = _jets(first, shifts), _jets([*density, *following], shifts)
        fast = speed_up(moving, [*point, *state])
        return Jets(point, state, opening, fast[:: length + 1], [x for i, x in enumerate(fast) if i % (length + 1)])

    @property
    def _state(self) -> Node:
        return self.density.params[STATE]

    @cached_property
    def _outputs(self) -> list[Node]:
        outputs = [self.density.output, self.next.output]
        return guard_branches(outputs, self.density.params.values()) if self.is_reverse_only else outputs


def _taylor_terms(shifts: Sequence[Node]) -> list[Node]:
    """What multiplies each member of a jet, in its series to second order."""
    half, one = graph.constant(0.5), graph.constant(1)
    pairs = [a * b * (half if a is b else one) for i, a in enumerate(shifts) for b in shifts[: i + 1]]
    return [one, *shifts, *pairs]


def _in_scalars(outputs: Sequence[Node], entries: Mapping[Node, list[Node]], live: Sequence[Node]) -> list[list[Node]]:
    """The entries of each output, with these in place of the inputs'."""
    given = {node: graph.call(jnp.stack, parts) if node.shape else parts[0] for node, parts in entries.items()}
    return [write_out(list(split(output).ravel()), live) for output in graph.substitute(outputs, given)]


def _jets(outputs: Sequence[Node], shifts: Sequence[Node]) -> list[Node]:
    slopes = [graph.differentiate(outputs, shift) for shift in shifts]
    bends = [graph.differentiate(list(chain(*slopes[: i + 1])), shift) for i, shift in enumerate(shifts)]
    return graph.substitute(list(chain(outputs, *slopes, *bends)), dict.fromkeys(shifts, graph.constant(0)))
