"""A likelihood on the few datasets that are worked on together. Every kernel is given one."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.likelihood import Likelihood
from autolik._core.rows import Rows
from autolik._data.batch import FREQUENCY, WEIGHTS
from autolik._data.parts import PART, of_part
from autolik._types import NumpyOrJax

MISSING = "has a missing value (NaN)"

_ORDINARY_FREQUENCY = 100.0  # up to this, and down to its inverse, the search's thresholds have room to spare


class Tile:
    """Sampling weights are scaled to a mean of one, so that a unit of log-likelihood keeps its meaning for the solver.

    Multiply by `unit` to undo that.
    """

    def __init__(self, likelihood: Likelihood, given: Rows) -> None:
        self.likelihood, self._given = likelihood, given
        shape, columns = (given.width, given.height), given.own | given.shared
        factors = {name: jnp.broadcast_to(columns[name], shape) for name in (FREQUENCY, WEIGHTS) if name in columns}
        own = {name: column for name, column in given.own.items() if name not in factors}
        shared = {name: column for name, column in given.shared.items() if name not in factors}
        rows, self._has_frequency = replace(given, own=own, shared=shared), FREQUENCY in factors

        missing = rows.each(lambda row: {name: jnp.isnan(value).any() for name, value in row.items()})
        missing |= {name: jnp.isnan(factor) for name, factor in factors.items()}
        present = None if rows.length is None else jnp.arange(rows.height) < rows.length[:, None]
        if likelihood.drop_missing:
            complete = ~reduce(jnp.logical_or, missing.values())
            present = complete if present is None else present & complete
        if factors or present is not None:
            weight = reduce(jnp.multiply, factors.values(), jnp.ones(shape))
            weight = weight if present is None else jnp.where(present, weight, 0.0)
            frequency = jnp.where(weight > 0, factors.get(FREQUENCY, 1.0), 0.0)
            rows = replace(rows, weight=weight, frequency=frequency, gaps=likelihood.drop_missing or bool(factors))

        self.n = rows.total(rows.frequency)
        self.unit = jnp.ones(rows.width)
        if WEIGHTS in factors:
            self.unit = jnp.where(self.n > 0, rows.total(rows.weight) / self.n, 1.0)
            rows = replace(rows, weight=rows.weights() / self.unit[:, None])
        self.table = rows  # a row for each observation, even in a joint likelihood
        self.rows = rows.as_one_row() if likelihood.joint else rows

        faults = {f"{name.strip('<>')!r} {MISSING}": gap for name, gap in missing.items()}
        faults |= {f"{name.strip('<>')} is negative or infinite": (f < 0) | jnp.isinf(f) for name, f in factors.items()}
        faults |= _each(likelihood.density.faults.values(), self.rows)(likelihood.density.find_faults)
        # For each way in which data can be unusable, the rows that are: (datasets, rows).
        self.faults = {message: bad if present is None else bad & present for message, bad in faults.items()}
        # One pass over the rows serves both tests, since unusable data need no guards.
        faulty = reduce(jnp.logical_or, self.faults.values())
        worst = jnp.where(faulty, np.int8(2), _extremes(likelihood, self.rows).astype(np.int8)).max(1)
        self.faulty, self.meets_extremes = worst == 2, worst == 1
        self.valid = ~self.faulty if likelihood.may_be_empty else ~self.faulty & (self.n > 0)

    def in_plain_units(self) -> Tile:
        """Without the common factor of frequencies that are all huge or all tiny, which moves no maximum."""
        if not self._has_frequency or self.likelihood.latent:
            return self
        unit, scaled = frequency_unit(self.rows.frequency), copy(self)
        scaled.rows, scaled.unit = replace(self.rows, weight=self.rows.weights() / unit[:, None]), self.unit * unit
        return scaled

    def parts(self) -> Iterator[tuple[jax.Array, Tile]]:
        """For each part of a combined model, where its rows begin, and a tile in which they come first."""
        rows, positions = self.rows, jnp.arange(self.rows.height)
        columns, first = rows.each(dict), jnp.zeros(rows.width, int)
        present = True if rows.length is None else positions < rows.length[:, None]
        for code, (name, likelihood) in enumerate(self.likelihood.parts.items()):
            length, part = ((columns[PART] == code) & present).sum(1), copy(self)
            moved = of_part(name, columns), rows.weights(), rows.weights() if rows.frequency is None else rows.frequency
            own, *factors = jax.tree.map(partial(_from_row, first), moved) if code else moved
            weight, frequency = (jnp.where(positions < length[:, None], factor, 0.0) for factor in factors)
            part.rows = part.table = replace(
                rows, own=own, shared={}, length=length, weight=weight, frequency=frequency
            )
            part.likelihood, part.n = likelihood, frequency.sum(1)
            yield first, part
            first = first + length

    def each_dataset(self, function: Callable[..., Any], *args: Any) -> Any:
        """Vectorise `function(tile, *args)`, written for a tile of one dataset and arguments without that axis."""

        def of_one(parts: Any, *args: Any) -> Any:
            own, length = jax.tree.map(lambda array: array[None], parts)
            return function(Tile(self.likelihood, replace(self._given, own=own, length=length, width=1)), *args)

        return jax.vmap(of_one)((self._given.own, self._given.length), *args)


def frequency_unit(frequency: NumpyOrJax) -> NumpyOrJax:
    xp, counts = frequency.__array_namespace__(), frequency > 0
    least, most = xp.where(counts, frequency, np.inf).min(1), xp.where(counts, frequency, 0.0).max(1)
    unit = xp.where(least > _ORDINARY_FREQUENCY, least, xp.where(most < 1 / _ORDINARY_FREQUENCY, most, 1.0))
    return xp.where(most > 0, unit, 1.0)


def _from_row(first: jax.Array, column: jax.Array) -> jax.Array:
    """Each dataset's rows from this one on, and then its last one again."""
    at = first[:, None] + jnp.arange(column.shape[1])
    return jnp.take_along_axis(column, jnp.expand_dims(at, range(2, column.ndim)), 1, mode="clip")


def _extremes(likelihood: Likelihood, rows: Rows) -> jax.Array:
    """The rows that need the guarded likelihood."""
    (extreme,) = _each([likelihood.extreme], rows)(partial(likelihood.density.of_data, [likelihood.extreme]))
    return extreme if rows.weight is None else extreme & (rows.weight > 0)


def _each(nodes: Iterable[graph.Node], rows: Rows) -> Callable[..., Any]:
    """The quickest safe way to evaluate these nodes on the rows."""
    return rows.each_counted if any(map(graph.has_open_loop, nodes)) else rows.each
