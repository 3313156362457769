"""Designs with few entries in a row: lookups such as `beta[group]`, and columns of indicators."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._core.rows import Take


class Sparse(NamedTuple):
    """Arrays are (datasets, entries, rows), where one design may stand for all the datasets."""

    columns: jax.Array
    values: jax.Array
    size: int

    @classmethod
    def of_lookup(cls, places: jax.Array, size: int) -> Sparse:
        """From the column that each row picks, counted from 1, or else 0."""
        places = places.reshape(-1, 1, places.shape[-1])
        return cls(jnp.clip(places.astype(np.int32) - 1, 0, size - 1), (places > 0).astype(places.dtype), size)

    @classmethod
    def of(cls, design: DenseOrSparse) -> Sparse:
        if isinstance(design, Sparse):
            return design
        design = design.reshape(-1, *design.shape[-2:])
        return cls(lax.broadcasted_iota(np.int32, (1, *design.shape[1:]), 1), design, design.shape[1])

    @classmethod
    def if_few(cls, design: jax.Array, most: int) -> tuple[jax.Array, Sparse]:
        """Whether no row has more entries than this other than zeros, and then those."""
        positions, design, size = cls.of(design)
        few = (design != 0).sum(1, np.int32).max() <= most

        def previous(k: jax.Array, found: jax.Array) -> jax.Array:
            last = found[:, k - 1, None]
            return found.at[:, k].set(jnp.where((design != 0) & (positions < last), positions, -1).max(1))

        columns = lax.fori_loop(0, most * few, previous, jnp.full_like(design[:, :most], size, np.int32))
        inside = jnp.clip(columns, 0, size - 1)
        return few, cls(inside, jnp.where(columns < 0, 0.0, jnp.take_along_axis(design, inside, 1)), size)

    def chunk(self, take: Take) -> Sparse:
        return Sparse(take(self.columns, -1), take(self.values, -1), self.size)

    def times(self, coefficients: jax.Array) -> jax.Array:
        """From (columns, datasets) to (datasets, rows)."""
        return (coefficients[self._places(coefficients.shape[1])].transpose(2, 0, 1) * self.values).sum(1)

    def pairs(self, other: Sparse) -> Sparse:
        """The product of each column with each of the other's."""
        columns = self.columns[:, :, None] * other.size + other.columns[:, None]
        values = self.values[:, :, None] * other.values[:, None]
        return Sparse(lax.collapse(columns, 1, 3), lax.collapse(values, 1, 3), self.size * other.size)

    def summed(self, weights: jax.Array) -> jax.Array:
        """From (datasets, rows) to (columns, datasets)."""
        terms, width = (self.values * weights[:, None]).transpose(1, 2, 0), len(weights)
        return jnp.zeros((self.size, width), terms.dtype).at[self._places(width)].add(terms, mode="promise_in_bounds")

    def _places(self, width: int) -> tuple[jax.Array, ...]:
        if len(self.columns) == 1:
            return (self.columns[0],)
        return self.columns.transpose(1, 2, 0), jnp.arange(width)


type DenseOrSparse = jax.Array | Sparse
