"""The densities of a combined model's parts as one, which chooses among them by a column."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._data.parts import PART, part_column


def by_part(parts: Mapping[str, Density]) -> Density:
    """They must have the same parameters."""
    data, terms, faults, arguments = {PART: _codes(next(iter(parts.values())))}, [], dict[str, Node](), []
    for code, (part, density) in enumerate(parts.items()):
        data |= {part_column(part, name): _renamed(part, name, node) for name, node in density.data.items()}
        output, *found = in_rows_of(part, code, density, [density.output, *density.faults.values()])
        terms.append(output)
        faults |= {f"in {part}, {message}": bad for message, bad in zip(density.faults, found, strict=True)}
        arguments += [argument._replace(name=part_column(part, argument.name)) for argument in density.arguments]
    return Density(reduce(add, terms), density.params, data, faults, arguments)


def in_rows_of(part: str, code: int, density: Density, nodes: Sequence[Node]) -> list[Node]:
    """Nodes of a part's density, as functions of the combined columns. They are zero in the others' rows."""
    renamed = graph.substitute(nodes, {node: _renamed(part, name, node) for name, node in density.data.items()})
    return [graph.call(lambda at, x: jnp.where(at == code, x, jnp.zeros_like(x)), _codes(density), x) for x in renamed]


def _codes(density: Density) -> Node:
    return graph.named(PART, (), density.output.dtype)


def _renamed(part: str, name: str, node: Node) -> Node:
    return graph.named(part_column(part, name), node.shape, node.dtype)
