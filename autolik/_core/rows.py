"""The data of a tile of datasets on the device: which rows count, and sums over them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from autolik._compiler.tracing import Row

T = TypeVar("T")
Take = Callable[[jax.Array, int], jax.Array]  # cuts one chunk of rows from an array, along the given axis


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tile:
    """A few datasets that are worked on together."""

    own: dict[str, jax.Array]  # (datasets, rows, ...)
    shared: dict[str, jax.Array]  # (rows, ...)
    given: dict[str, jax.Array]  # (datasets, ...): values for a whole dataset
    length: jax.Array | None  # (datasets,): the rows before the padding, if there is any
    width: int = field(metadata={"static": True})
    rows: int = field(metadata={"static": True})
    chunk: int = field(metadata={"static": True})  # how many rows are worked on at once; it divides `rows`


@dataclass(frozen=True)
class Rows:
    """A tile's data columns, and what each row counts for."""

    tile: Tile
    weight: jax.Array | None = None  # (datasets, rows); None where every row counts once
    frequency: jax.Array | None = None  # the part of the weight that stands for repeated rows
    gaps: bool = False  # whether a row of weight zero may hold values that are not finite

    def total(self, weight: jax.Array | None) -> jax.Array:
        return jnp.full(self.tile.width, float(self.tile.rows)) if weight is None else weight.sum(1)

    def weights(self) -> jax.Array:
        return jnp.ones((self.tile.width, self.tile.rows)) if self.weight is None else self.weight

    def sum_chunks(self, function: Callable[[Take], T]) -> T:
        """Add up a function of each chunk of rows. Chunks stay in the cache, and those of mere padding are skipped."""
        chunk, length = self.tile.chunk, self.tile.length
        if chunk == self.tile.rows:
            return function(lambda array, axis: array)

        @jax.jit  # so that it is traced once for its shapes and its use
        def of_chunk(i: jax.Array) -> T:
            return function(lambda array, axis: lax.dynamic_slice_in_dim(array, i * chunk, chunk, axis % array.ndim))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, jnp.int64(0)))
        count = self.tile.rows // chunk if length is None else -(-length.max() // chunk)
        return lax.fori_loop(jnp.int64(0), count, lambda i, sums: jax.tree.map(jnp.add, sums, of_chunk(i)), zeros)

    def sum_datasets(self, function: Callable[..., T], *args: Any) -> T:
        """Add up `function(columns, weight, *args)` over the chunks of each dataset. `args` have a dataset axis.

        A row that does not count is replaced by one that does, since masking a NaN would leave it in the gradient.
        """
        tile = self.tile
        first = jnp.zeros(tile.width, int) if self.weight is None else jnp.argmax(self.weight > 0, 1)
        stand_in = {name: column[jnp.arange(tile.width), first] for name, column in tile.own.items()}
        stand_in |= {name: column[first] for name, column in tile.shared.items()}

        def of_dataset(own: Row, shared: Row, weight: jax.Array, spare: Row, *args: Any) -> T:
            columns = {**own, **shared}
            if self.weight is not None:
                columns = {name: jnp.where(weight > 0, c.T, spare[name].T[..., None]).T for name, c in columns.items()}
            return function(columns, weight, *args)

        def of_chunk(take: Take) -> T:
            own = {name: take(column, 1) for name, column in tile.own.items()}
            shared = {name: take(column, 0) for name, column in tile.shared.items()}
            axes = (0, None, *[0] * (2 + len(args)))
            return jax.vmap(of_dataset, axes)(own, shared, take(self.weights(), 1), stand_in, *args)

        return self.sum_chunks(of_chunk)

    def each(self, function: Callable[[Row], T]) -> T:
        """A function of every row, padding included: (datasets, rows, ...)."""
        tile = self.tile
        of_dataset: Callable[..., T] = jax.vmap(lambda own, shared: function(own | shared), axis_size=tile.rows)
        return jax.vmap(of_dataset, (0, None), axis_size=tile.width)(tile.own, tile.shared)

    def each_counted(self, function: Callable[[Row], T]) -> T:
        """As `each`, but a row that does not count is replaced by one that does. On padding, a loop might never end."""
        if self.weight is None:
            return self.each(function)

        def of_dataset(columns: Row, counts: jax.Array) -> T:
            rows = jnp.where(counts, jnp.arange(len(counts)), jnp.argmax(counts))
            return jax.vmap(function)({name: column[rows] for name, column in columns.items()})

        return jax.vmap(of_dataset)(self.each(dict), self.weight > 0)

    def as_one_row(self) -> "Rows":
        """Whole columns as a single row, for a joint likelihood."""
        own = {name: column[:, None] for name, column in self.tile.own.items()}
        shared = {name: column[None] for name, column in self.tile.shared.items()}
        return self.with_one_row(own, shared)

    def with_one_row(self, own: Mapping[str, jax.Array], shared: Mapping[str, jax.Array]) -> "Rows":
        return Rows(replace(self.tile, own=dict(own), shared=dict(shared), length=None, rows=1, chunk=1))
