"""The tuned path for one grouping, first half: differentiate one row in its few scalars and in its level's z."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.entries import by_entries
from autolik._compiler.graph import Node
from autolik._compiler.latent import LOG_ROOT_TWO_PI, Latent
from autolik._compiler.speedups import speed_up
from autolik._compiler.tuned import Scalar, in_scalars, second_order

PRESENT = "present"  # the one column of a law: whether the level has a row that counts

_MOST_SCALARS = 8  # compile time grows with the square
_MOST_ENTRIES = 3


@dataclass(frozen=True, eq=False)
class LevelForm:
    """Each property is a pytree of nodes. Matrices in z are whole, and those with scalars are lower triangles."""

    data: Mapping[str, Node]
    scalars: list[Scalar]  # of the common parameters
    entries: list[Node]  # of z
    output: Node

    @classmethod
    def of(cls, density: Density, common: int) -> LevelForm | None:
        """The density's first coordinates are the common ones."""
        density = by_entries(density)
        own = [node for node, span in density.spans().items() if span.start >= common]
        if any(node.shape for node in own) or len(own) > _MOST_ENTRIES or not (found := in_scalars(density, own)):
            return None
        scalars = [one for one in found[0] if one.positions[0] < common]
        used = {one.positions[0]: one for one in found[0]}
        entries = [used[at].input if at in used else graph.variable() for at in range(common, common + len(own))]
        return cls(density.data, scalars, entries, found[1]) if len(scalars) + len(own) <= _MOST_SCALARS else None

    @cached_property
    def value(self) -> Any:
        return self._fast(self.output)

    @cached_property
    def in_z(self) -> Any:
        """The value, the gradient and the Hessian."""
        return self._fast(self._in_z)

    @cached_property
    def third_order(self) -> Any:
        """For each scalar, the derivative of all that is `in_z`. For each entry of z, that of the Hessian."""
        along = [_differentiated(self._in_z, scalar.input) for scalar in self.scalars]
        return self._fast((along, [_differentiated(self._in_z[2], entry) for entry in self.entries]))

    @cached_property
    def second_order(self) -> Any:
        """The gradient and the Hessian in the scalars and then z."""
        return self._fast(second_order(self.output, self._inputs))

    @cached_property
    def factors(self) -> Any:
        """Inputs for each level, with one for each node that is `in_z`."""
        return jax.tree.map(lambda _: graph.variable(), self._in_z)

    @cached_property
    def combined(self) -> Any:
        """The Hessian of the sum of all that is `in_z`, times the `factors`."""
        total = reduce(add, jax.tree.leaves(jax.tree.map(Node.__mul__, self.factors, self._in_z)))
        return self._fast(second_order(total, self._inputs)[1])

    @cached_property
    def _in_z(self) -> tuple[Node, list[Node], list[list[Node]]]:
        (slopes, bends), size = second_order(self.output, self.entries), range(len(self.entries))
        return self.output, slopes, [[bends[max(i, j)][min(i, j)] for j in size] for i in size]

    @property
    def _inputs(self) -> list[Node]:
        return [*(scalar.input for scalar in self.scalars), *self.entries]

    def _fast(self, tree: Any) -> Any:
        nodes, structure = jax.tree.flatten(tree)
        return jax.tree.unflatten(structure, speed_up(nodes, self._inputs))


def _differentiated(tree: Any, scalar: Node) -> Any:
    nodes, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, graph.differentiate(nodes, scalar))


def level_forms(density: Density, laws: Sequence[Density], latent: Latent, common: int) -> list[LevelForm] | None:
    """That of the rows, and that of the levels' own terms. A level with no rows is a standard normal."""
    present, own = graph.variable(), [density.params[name] for name in latent.per_level]

    def of_level(present: jax.Array, laws: list[jax.Array], own: list[jax.Array]) -> jax.Array:
        idle = sum((z * z / 2 + LOG_ROOT_TWO_PI * latent.integrated).sum() for z in own)
        return jnp.where(present > 0, sum(laws), -idle)

    output = graph.call(of_level, present, [law.output for law in laws], own)
    forms = [LevelForm.of(one, common) for one in (density, replace(density, output=output, data={PRESENT: present}))]
    return list(filter(None, forms)) if all(forms) else None
