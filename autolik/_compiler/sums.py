"""Evaluates expressions of one observation over a tile, and sums them over its rows.

In the subscripts, n is the row, t the dataset of the tile, and p and q the columns of a design.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.fusion import once, together
from autolik._compiler.graph import Node
from autolik._compiler.precision import bind_in
from autolik._compiler.rows import Take


class Sheet(NamedTuple):
    """The rows and datasets of a chunk. Arithmetic is vectorised along whichever comes last.

    That is the datasets, unless they are few or each has a design of its own, for a matrix product.
    """

    order: Literal["nt", "tn"]
    rows: int
    width: int
    dtype: Any = np.float64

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
        bind = graph.bind if self.dtype == np.float64 else partial(bind_in, self.dtype)

        def function(values: list[jax.Array]) -> list[jax.Array]:
            return graph.evaluate(outputs, dict(zip(inputs, values, strict=True)), bind)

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

    def weigh(self, values: Sequence[jax.Array], weight: jax.Array | None) -> Sequence[jax.Array]:
        """What `evaluate` gave, for each row of each dataset, times the row's weight."""
        shape = (self.width, self.rows)
        return together(
            [weighted(v if v.ndim == 2 else self.arrange(jnp.broadcast_to(v, shape)), weight) for v in values]
        )

    def predict(self, design: "Design", coefficients: jax.Array) -> jax.Array:
        return jnp.einsum(f"{design.datasets}pn,pt->{self.order}", design.by_column, coefficients)

    def sum(self, values: jax.Array, left: "Design | None", right: "Design | None") -> jax.Array:
        """The sum over rows of left * values * right, with an axis for each design and then t."""
        if left and right and (left.datasets or right.datasets):
            return jnp.moveaxis(once((left.by_column * values[:, None]) @ right.by_row), 0, -1)
        if left and right:
            return jnp.einsum(f"pn,qn,{self.order}->pqt", left.by_column, right.by_column, values)
        if side := left or right:
            return jnp.einsum(f"{side.datasets}pn,{self.order}->pt", side.by_column, values)
        # Down the rows, XLA's product with ones is several times faster than its sum.
        return jnp.ones(self.rows, self.dtype) @ values if self.order == "nt" else values.sum(1)


class Design(NamedTuple):
    """The covariates of a predictor, stored both ways round so that no product has to transpose them."""

    by_row: jax.Array  # (n, p), or (t, n, p) where each dataset has its own
    by_column: jax.Array

    @classmethod
    def of(cls, matrix: jax.Array) -> "Design":
        return cls(matrix, matrix.mT)

    @property
    def datasets(self) -> str:
        return "t" * (self.by_row.ndim - 2)

    def chunk(self, take: Take) -> "Design":
        return Design(take(self.by_row, -2), take(self.by_column, -1))

    def finite(self) -> "Design":
        return Design(*(jnp.where(jnp.isfinite(matrix), matrix, 0.0) for matrix in self))


def weighted(values: jax.Array, weight: jax.Array | None) -> jax.Array:
    return values if weight is None else jnp.where(weight > 0, weight * values, 0.0)
