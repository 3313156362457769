"""Evaluates expressions of one observation over a tile, and sums them over its rows.

In the subscripts, n is the row, t the dataset of the tile, and p and q the columns of a design.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.graph import Node


class Sheet(NamedTuple):
    """The rows and datasets of a chunk. Arithmetic is vectorised along whichever comes last.

    That is the datasets, unless they are few or each has a design of its own, for a matrix product.
    """

    order: Literal["nt", "tn"]
    rows: int
    width: int

    def arrange(self, array: jax.Array) -> jax.Array:
        """From (datasets, rows, ...)."""
        return array if self.order == "tn" else array.swapaxes(0, 1)

    def evaluate(
        self,
        outputs: Sequence[Node],
        by_row: Mapping[Node, jax.Array],
        by_dataset: Mapping[Node, jax.Array],
        varying: Collection[Node],
    ) -> dict[Node, jax.Array]:
        """Inputs and outputs have a dataset axis only if they depend on the `varying` inputs."""
        inputs = [*by_row, *by_dataset]

        def function(values: list[jax.Array]) -> list[jax.Array]:
            return graph.evaluate(outputs, dict(zip(inputs, values, strict=True)))

        def along_datasets(nodes: Sequence[Node]) -> list[int | None]:
            return [0 if node.depends_on(varying) else None for node in nodes]

        for axis in reversed(self.order) if outputs else ():
            if axis == "t":
                function = jax.vmap(function, (along_datasets(inputs),), along_datasets(outputs), axis_size=self.width)
            else:
                function = jax.vmap(
                    function, ([0 if node in by_row else None for node in inputs],), axis_size=self.rows
                )
        return dict(zip(outputs, function([*by_row.values(), *by_dataset.values()]), strict=True))

    def predict(self, design: jax.Array, coefficients: jax.Array) -> jax.Array:
        return jnp.einsum(f"{_subscripts(design, 'p')},pt->{self.order}", design, coefficients)

    def sum(
        self, values: jax.Array, weight: jax.Array | None, left: jax.Array | None, right: jax.Array | None
    ) -> jax.Array:
        """The weighted sum over rows of left * values * right, where None is a column of ones: (p, q, t)."""
        values = values if values.ndim == 2 else self.arrange(jnp.broadcast_to(values, (self.width, self.rows)))
        values = weighted(values, weight)
        sides = {axis: side for side, axis in [(left, "p"), (right, "q")] if side is not None}
        if sides:
            subscripts = ",".join(_subscripts(side, axis) for axis, side in sides.items())
            total = jnp.einsum(f"{subscripts},{self.order}->{''.join(sides)}t", *sides.values(), values)
        else:  # down the rows, XLA's product with ones is several times faster than its sum
            total = jnp.ones(self.rows) @ values if self.order == "nt" else values.sum(1)
        return total.reshape(columns(left), columns(right), self.width)


def weighted(values: jax.Array, weight: jax.Array | None) -> jax.Array:
    return values if weight is None else jnp.where(weight > 0, weight * values, 0.0)


def columns(design: jax.Array | None) -> int:
    return 1 if design is None else design.shape[-1]


def _subscripts(design: jax.Array, column: str) -> str:
    """A design is (n, p), or (t, n, p) where each dataset has its own."""
    return f"tn{column}"[3 - design.ndim :]
