"""The data of a tile of datasets on the device: which rows count, and sums over them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolik._types import Row

Take = Callable[[jax.Array, int], jax.Array]  # cuts one chunk of rows from an array, along the given axis


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The columns of a few datasets, and what each row counts for."""

    own: dict[str, jax.Array]  # (datasets, rows, ...)
    shared: dict[str, jax.Array]  # (rows, ...)
    width: int = field(metadata={"static": True})  # datasets
    height: int = field(metadata={"static": True})  # rows, padding included
    chunk: int = field(metadata={"static": True})  # how many rows are worked on at once; it divides the height
    length: jax.Array | None = None  # (datasets,): the rows before the padding, if there is any
    weight: jax.Array | None = None  # (datasets, rows); None where every row counts once
    frequency: jax.Array | None = None  # the part of the weight that stands for repeated rows
    gaps: bool = field(default=False, metadata={"static": True})  # a row of weight zero may not be finite

    def total(self, weight: jax.Array | None) -> jax.Array:
        return jnp.full(self.width, float(self.height)) if weight is None else weight.sum(1)

    def weights(self) -> jax.Array:
        return jnp.ones((self.width, self.height)) if self.weight is None else self.weight

    def sum_chunks[T](self, function: Callable[[Take], T]) -> T:
        """Add up a function of each chunk of rows. Chunks stay in the cache, and those of mere padding are skipped."""
        chunk, length = self.chunk, self.length
        if chunk == self.height:
            return function(lambda array, axis: array)

        @jax.jit  # so that it is traced once for its shapes and its use
        def of_chunk(i: jax.Array) -> T:
            return function(lambda array, axis: lax.dynamic_slice_in_dim(array, i * chunk, chunk, axis % array.ndim))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, jnp.int64(0)))
        count = self.height // chunk if length is None else -(-length.max() // chunk)
        return lax.fori_loop(jnp.int64(0), count, lambda i, sums: jax.tree.map(jnp.add, sums, of_chunk(i)), zeros)

    def sum_datasets[T](self, function: Callable[..., T], *args: Any) -> T:
        """Add up `function(columns, weight, *args)` over the chunks of each dataset. `args` have a dataset axis.

        A row that does not count is replaced by one that does, since masking a NaN would leave it in the gradient.
        """
        first = jnp.zeros(self.width, int) if self.weight is None else jnp.argmax(self.weight > 0, 1)
        stand_in = {name: column[jnp.arange(self.width), first] for name, column in self.own.items()}
        stand_in |= {name: column[first] for name, column in self.shared.items()}

        def of_dataset(own: Row, shared: Row, weight: jax.Array, spare: Row, *args: Any) -> T:
            columns = {**own, **shared}
            if self.weight is not None:
                columns = {name: jnp.where(weight > 0, c.T, spare[name].T[..., None]).T for name, c in columns.items()}
            return function(columns, weight, *args)

        def of_chunk(take: Take) -> T:
            own = {name: take(column, 1) for name, column in self.own.items()}
            shared = {name: take(column, 0) for name, column in self.shared.items()}
            axes = (0, None, *[0] * (2 + len(args)))
            return jax.vmap(of_dataset, axes)(own, shared, take(self.weights(), 1), stand_in, *args)

        return self.sum_chunks(of_chunk)

    def each[T](self, function: Callable[[Row], T]) -> T:
        """A function of every row, padding included: (datasets, rows, ...)."""
        of_dataset: Callable[..., T] = jax.vmap(lambda own, shared: function(own | shared), axis_size=self.height)
        return jax.vmap(of_dataset, (0, None), axis_size=self.width)(self.own, self.shared)

    def first(self) -> Row:
        """The first row of each dataset."""
        return {name: column[:, 0] for name, column in self.each(dict).items()}

    def each_counted[T](self, function: Callable[[Row], T]) -> T:
        """As `each`, but a row that does not count is replaced by one that does. On padding, a loop might never end."""
        if self.weight is None:
            return self.each(function)

        def of_dataset(columns: Row, counts: jax.Array) -> T:
            rows = jnp.where(counts, jnp.arange(len(counts)), jnp.argmax(counts))
            return jax.vmap(function)({name: column[rows] for name, column in columns.items()})

        return jax.vmap(of_dataset)(self.each(dict), self.weight > 0)

    def as_one_row(self) -> Rows:
        """Whole columns as a single row, for a joint likelihood."""
        return replace(self.with_one_row(self.own), shared={name: column[None] for name, column in self.shared.items()})

    def with_one_row(self, row: Row) -> Rows:
        """From values with a dataset axis."""
        return Rows({name: value[:, None] for name, value in row.items()}, {}, self.width, height=1, chunk=1)
