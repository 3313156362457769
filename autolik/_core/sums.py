"""Evaluates expressions of one observation over a tile, and sums them over its rows.

In the subscripts, n is the row, t the dataset of the tile, and p and q the columns of a design. A design is (p, n),
or (t, p, n) where each dataset has its own.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._backend.devices import on_cpu
from autolik._backend.fusion import once, sum_down, together
from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.precision import bind_in
from autolik._core.rows import Take
from autolik._core.sparse import DenseOrSparse, Sparse

Summer = Callable[[jax.Array, Take], jax.Array]  # of the values for one chunk of rows

_MOST_PAIRED = 2**21  # entries of a Hessian times the rows of a chunk
_LEAST_SPARSE = 32  # columns; with fewer, a dense product is as quick
_MOST_ENTRIES = 8  # in a row of a sparse design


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
                along_rows = [0 if node in by_row else None for node in inputs]
                function = jax.vmap(function, (along_rows,), axis_size=self.rows)
        return dict(zip(outputs, function([*by_row.values(), *by_dataset.values()]), strict=True))

    def weigh(self, values: Sequence[jax.Array], weight: jax.Array | None) -> Sequence[jax.Array]:
        """What `evaluate` gave, for each row of each dataset, times the row's weight."""
        shape = (self.width, self.rows)
        whole = [value if value.ndim == 2 else self.arrange(jnp.broadcast_to(value, shape)) for value in values]
        return together([weighted(value, weight) for value in whole])

    def predict(self, design: DenseOrSparse, coefficients: jax.Array, take: Take) -> jax.Array:
        if isinstance(design, Sparse):
            return self.arrange(design.chunk(take).times(coefficients))
        return jnp.einsum(f"{_datasets(design)}pn,pt->{self.order}", take(design, -1), coefficients)

    def summer(self, left: DenseOrSparse | None, right: DenseOrSparse | None) -> Summer:
        """Prepare the sum over rows of left * values * right. It has an axis for each design, and then t."""
        designs = [design for design in (left, right) if design is not None]
        dense = [design for design in designs if not isinstance(design, Sparse)]
        if len(dense) < len(designs):
            return self._scatter(*map(Sparse.of, designs))
        if len(dense) == 2:
            wide = left is right and dense[0].shape[-2] >= _LEAST_SPARSE and on_cpu()
            return self._gram_of_indicators(dense[0]) if wide else self._gram(*dense)
        if dense:
            subscripts = f"{_datasets(dense[0])}pn,{self.order}->pt"
            return lambda values, take: jnp.einsum(subscripts, take(dense[0], -1), values)
        return lambda values, _: sum_down(values) if self.order == "nt" else values.sum(1)

    def _scatter(self, *designs: Sparse) -> Summer:
        def of_chunk(values: jax.Array, take: Take) -> jax.Array:
            products = reduce(Sparse.pairs, (design.chunk(take) for design in designs))
            return products.summed(self.arrange(values)).reshape(*(design.size for design in designs), -1)

        return of_chunk

    def _gram_of_indicators(self, design: jax.Array) -> Summer:
        """Only the data show whether the design is mostly zeros."""
        few, sparse = Sparse.if_few(design, min(design.shape[-2] // 8, _MOST_ENTRIES))
        ways = self._scatter(sparse, sparse), self._gram(design, design)
        return lambda values, take: lax.cond(few, *(partial(way, values, take) for way in ways))

    def _gram(self, left: jax.Array, right: jax.Array) -> Summer:
        p, q = left.shape[-2], right.shape[-2]
        if self.order == "tn" or self.width == 1 or p * q * self.rows > _MOST_PAIRED:
            by_row = right.mT  # stored both ways round, so that the product need transpose neither

            def of_each(values: jax.Array, take: Take) -> jax.Array:
                scaled = take(left, -1) * self.arrange(values)[:, None]
                return jnp.moveaxis(once(scaled @ take(by_row, -2)), 0, -1)

            return of_each
        # The datasets share each distinct product of two columns.
        entries = np.indices((p, q)).reshape(2, -1)
        (i, j), pair = np.unique(np.sort(entries, 0) if left is right else entries, axis=1, return_inverse=True)

        def of_all(values: jax.Array, take: Take) -> jax.Array:
            columns = once((take(left, -1), take(right, -1)))
            return ((columns[0][i] * columns[1][j]) @ values)[pair.reshape(p, q)]

        return of_all


def weighted(values: jax.Array, weight: jax.Array | None) -> jax.Array:
    return values if weight is None else jnp.where(weight > 0, weight * values, 0.0)


def _datasets(design: jax.Array) -> str:
    return "t" * (design.ndim - 2)
