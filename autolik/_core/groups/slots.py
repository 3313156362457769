"""One dataset's rows, laid out so that each slot holds rows of one level of the first grouping."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.fusion import once
from autolik._data.arrangement import PLACE, Arrangement, level_column
from autolik._types import Function, Row


class Slots(NamedTuple):
    """Rows lie as (depth, slots), flattened. An empty place repeats a row of its level, with no weight."""

    columns: Row
    weight: jax.Array
    depth: int
    levels: int
    owners: jax.Array | None  # the level of each slot, unless that is its position

    @classmethod
    def of(cls, arrangement: Arrangement, columns: Row, weight: jax.Array | None) -> Slots:
        height = len(next(iter(columns.values())))
        weight = jnp.ones(height) if weight is None else weight
        numbers, counts = jnp.arange(height), weight > 0
        if not arrangement.groupings:
            rows = jnp.where(counts, numbers, jnp.argmax(counts))
            return cls({name: column[rows] for name, column in columns.items()}, weight, height, 1, None)

        first, depth = arrangement.groupings[0], arrangement.depth
        levels, level = min(first.room, height), columns[level_column(first.keys)].astype(int)
        if arrangement.in_slots:
            return cls(columns, weight, depth, levels, level[: arrangement.slots] if arrangement.slots else None)
        slots = levels if arrangement.slots is None else min(arrangement.slots, height, levels + height // depth)
        slot, rank = jnp.divmod(columns[PLACE].astype(int), depth)
        slot, depth = jnp.where(counts, slot, slots), min(depth, height)
        rows = jnp.full((depth, slots), -1).at[rank, slot].set(numbers, mode="drop")
        spare = jnp.full(levels, -1).at[level].max(jnp.where(counts, numbers, -1))
        spare = jnp.where(spare < 0, jnp.argmax(counts), spare)
        owners = None if arrangement.slots is None else jnp.zeros(slots, int).at[slot].set(level, mode="drop")
        filled = jnp.where(rows < 0, spare if owners is None else spare[owners], rows).ravel()
        weight = jnp.where(rows.ravel() < 0, 0.0, weight[filled])
        # Or each use would read across the datasets, as the gather stores them.
        return cls(once({name: column[filled] for name, column in columns.items()}), weight, depth, levels, owners)

    def spread(self, of_levels: jax.Array) -> jax.Array:
        """To each row."""
        of_slots = of_levels if self.owners is None else of_levels[..., self.owners]
        *others, slots = of_slots.shape
        return jnp.broadcast_to(of_slots[..., None, :], (*others, self.depth, slots)).reshape(
            *others, self.depth * slots
        )

    def add(self, of_rows: jax.Array, summed: Function = jnp.sum) -> jax.Array:
        """Within each level."""
        of_slots = summed(of_rows.reshape(*of_rows.shape[:-1], self.depth, of_rows.shape[-1] // self.depth), -2)
        return of_slots if self.owners is None else add_by(of_slots, self.owners, self.levels)

    def first(self, of_rows: jax.Array) -> jax.Array:
        """The value in some row of each level."""
        of_slots = of_rows[..., : of_rows.shape[-1] // self.depth]
        if self.owners is None:
            return of_slots
        return of_slots[..., jnp.zeros(self.levels, int).at[self.owners].max(jnp.arange(len(self.owners)))]

    def pairs(self, room: int) -> jax.Array:
        """(2, room): each row that counts, with each before it in its level. Spare room has a row past the end."""
        count = len(self.weight)
        rows = jnp.arange(count).reshape(self.depth, -1).T.ravel()  # level by level
        places, level, counts = jnp.arange(count), self.spread(jnp.arange(self.levels))[rows], self.weight[rows] > 0
        firsts = jnp.full(self.levels, count).at[level].min(jnp.where(counts, places, count))[level]
        ends = jnp.cumsum(jnp.where(counts, places - firsts, 0))
        later = jnp.cumsum(jnp.zeros(room, np.int32).at[ends].add(1, mode="drop"))
        earlier = jnp.maximum(later - (ends[later] - jnp.arange(room)), 0)
        return jnp.stack([jnp.where(later < count, rows[later], count), rows[earlier]]).astype(np.int32)


def add_by(values: jax.Array, codes: jax.Array, count: int) -> jax.Array:
    """Along the last axis."""
    return jnp.zeros((*values.shape[:-1], count)).at[..., codes].add(values, mode="promise_in_bounds")
