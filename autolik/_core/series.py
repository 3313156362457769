"""The log-likelihood of series, Σ log f(rowₜ | stateₜ), by one loop over the rows for all the datasets of a tile."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._backend.fusion import once, together
from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.recursion import Jets, Recursion
from autolik._compiler.rounding import value_and_noise
from autolik._core.objective import Derivatives, Evaluator, Objective, Term
from autolik._core.tile import Tile
from autolik._types import Row


class Step(NamedTuple):
    position: jax.Array
    counts: jax.Array  # it is not padding
    state: jax.Array  # before the row
    row: Row
    value: jax.Array


class Series(NamedTuple):
    """One dataset."""

    recursion: Recursion
    columns: Row
    length: jax.Array | int
    steps: jax.Array | int  # the same for a whole tile

    def fold[T](self, point: jax.Array, gather: Callable[[T, Step], T], initial: T) -> T:
        """On padding, the first row is worked on again."""
        first, step = self.recursion.at(point, self.row(0))

        def advance(position: jax.Array, carried: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            counts = position < self.length
            state = jnp.where(counts, carried[0], first)
            value, following = step(state, row := self.row(position))
            return following, gather(carried[1], Step(position, counts, state, row, jnp.where(counts, value, 0.0)))

        found: T = lax.fori_loop(0, self.steps, advance, (first, initial))[1]
        return found

    def row(self, position: jax.Array | int) -> Row:
        return {name: jnp.where(position < self.length, c[position], c[0]) for name, c in self.columns.items()}

    def value(self, point: jax.Array) -> jax.Array:
        return self.fold(point, lambda total, step: total + step.value, jnp.zeros(()))

    def with_noise(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        def gather(sums: tuple[jax.Array, jax.Array], step: Step) -> tuple[jax.Array, jax.Array]:
            noise = value_and_noise(self.recursion.density, jnp.append(point, step.state), step.row)[1]
            return sums[0] + step.value, sums[1] + jnp.where(step.counts, noise, 0.0)

        value, noise = self.fold(point, gather, (jnp.zeros(()), jnp.zeros(())))
        # A running total is rounded at every row.
        summing = np.finfo(float).eps * jnp.sqrt(self.length) * abs(value) / 4
        return value, noise + jnp.where(jnp.isfinite(value), summing, 0.0)

    def each(self, point: jax.Array, field: str) -> jax.Array:
        """A field of every row's `Step`."""
        shape = len(next(iter(self.columns.values()))), *(self.recursion.first.output.shape if field == "state" else ())
        return self.fold(point, lambda found, step: found.at[step.position].set(getattr(step, field)), jnp.zeros(shape))

    @property
    def gradient(self) -> Callable[..., Any]:
        return jax.jacrev if self.recursion.is_reverse_only else jax.jacfwd

    def row_scores(self, point: jax.Array) -> jax.Array:
        found: jax.Array = self.gradient(self.each)(point, "value")
        return found


def each_series[T](tile: Tile, function: Callable[..., T], *args: Any) -> T:
    """`function(series, *args)` for each dataset. Padding is skipped, except in reverse mode, which cannot do so."""
    rows, recursion = tile.rows, tile.likelihood.recursion
    assert recursion
    steps = rows.height if rows.length is None or recursion.is_reverse_only else rows.length.max()

    def of_dataset(own: Row, length: jax.Array | None, *args: Any) -> T:
        columns = {name: column for name, column in {**own, **rows.shared}.items() if name in recursion.density.data}
        return function(Series(recursion, columns, rows.height if length is None else length, steps), *args)

    return jax.vmap(of_dataset, axis_size=rows.width)(rows.own, rows.length, *args)


def with_height(values: jax.Array, rows: int) -> jax.Array:
    """Cut or padded to so many rows, since a kernel's results have one shape whatever the tile's."""
    return jnp.pad(values[:rows], [(0, max(rows - len(values), 0))] + [(0, 0)] * (values.ndim - 1))


def series_sum(tile: Tile) -> Objective:
    recursion = tile.likelihood.recursion
    assert recursion

    def total(function: Callable[..., Any], *args: Any) -> Any:
        def of_series(series: Series, *args: Any) -> Any:
            return function(Term(series.value, series.with_noise, series.gradient, recursion.is_reverse_only), *args)

        return each_series(tile, of_series, *args)

    def shortcut(dtype: Any) -> Evaluator | None:
        return _by_jets(tile, recursion, recursion.jets) if tile.likelihood.tune and recursion.jets else None

    return Objective(tile.likelihood.layout.box, total, tile.unit, shortcut)


def _by_jets(tile: Tile, recursion: Recursion, jets: Jets) -> Evaluator:
    """What is carried are vectors over the datasets. A row takes one loop for the sums and one for the state."""
    rows, data = tile.rows, recursion.density.data
    columns = {data[name]: once(column.swapaxes(0, 1)) for name, column in rows.each(dict).items() if name in data}
    length = jnp.full(rows.width, rows.height) if rows.length is None else rows.length
    moving = [*jets.density, *jets.next]
    steady = graph.frontier(moving, [*jets.state, *data.values()])

    def across(outputs: list[Node], given: dict[Node, jax.Array]) -> list[jax.Array]:
        found: list[jax.Array] = jax.vmap(lambda x: graph.evaluate(outputs, dict(zip(given, x, strict=True))))(
            list(given.values())
        )
        return found

    def advance(known: dict[Node, jax.Array], position: jax.Array, carried: Any) -> Any:
        sums, state = carried
        row = {node: column[position] for node, column in columns.items()}
        found = across(moving, known | row | dict(zip(jets.state, state, strict=True)))
        sums = [total + jnp.where(position < length, term, 0.0) for total, term in zip(sums, found, strict=False)]
        return list(together(sums)), list(together(found[len(sums) :]))

    def advance_twice(known: dict[Node, jax.Array], turn: jax.Array, carried: Any) -> Any:
        """The second step writes where the first has read. After only one, XLA would copy all that is carried."""
        return advance(known, 2 * turn + 1, advance(known, 2 * turn, carried))

    def evaluate(point: jax.Array) -> Derivatives:
        given = dict(zip(jets.point, point, strict=True)) | {node: column[0] for node, column in columns.items()}
        known = dict(zip(steady, once(across(steady, given)), strict=True))
        begun = [jnp.zeros(rows.width)] * len(jets.density), across(jets.first, given)
        sums, size = (
            jnp.stack(lax.fori_loop(0, (length.max() + 1) // 2, partial(advance_twice, known), begun)[0]),
            len(point),
        )
        high, low = np.sort(np.indices((size, size)), 0)[::-1]
        return Derivatives(sums[0], sums[1 : size + 1], -sums[size + 1 + high * (high + 1) // 2 + low])

    return evaluate
