"""The objectives that are weighted sums of a density over rows: a log-likelihood, a prior and a penalty."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from autolik._compiler.density import Density
from autolik._compiler.rounding import value_and_noise
from autolik._core import binding
from autolik._core.groups.marginal import marginal
from autolik._core.objective import Evaluator, Objective, Term, add
from autolik._core.rows import Rows
from autolik._core.sums import weighted
from autolik._core.tile import Tile
from autolik._types import Row


def row_sum(tile: Tile, density: Density, rows: Rows) -> Objective:
    """Σ wᵢ log f(rowᵢ; θ), with a term for each chunk of rows."""

    def term(columns: Row, weight: jax.Array) -> Term:
        def each(function: Callable[..., Any], point: jax.Array) -> Any:
            return jax.vmap(partial(function, point), axis_size=len(weight))(columns)

        def with_noise(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            values, noise = each(partial(value_and_noise, density), point)
            return (weight * values).sum(), weighted(noise, weight).sum()

        return Term(lambda point: weight @ each(density, point), with_noise, density.gradient, density.is_reverse_only)

    def total(function: Callable[..., Any], *args: Any) -> Any:
        return rows.sum_datasets(lambda columns, weight, *args: function(term(columns, weight), *args), *args)

    return Objective(tile.likelihood.layout.box, total)


def log_likelihood(tile: Tile) -> Objective:
    """By sufficient statistics where there are any, and with the tuned derivatives where those exist."""
    likelihood, density, rows = tile.likelihood, tile.likelihood.density, tile.rows
    if likelihood.latent:
        return marginal(tile)
    if likelihood.summary:
        density, addends = likelihood.summary
        rows = rows.with_one_row(binding.sum_rows(addends, likelihood.density.data, rows))

    def shortcut(dtype: Any) -> Evaluator | None:
        return binding.bind(likelihood.tuned, rows, dtype) if likelihood.tuned else None

    return row_sum(tile, density, rows)._replace(unit=tile.unit, shortcut=shortcut)


def penalty(tile: Tile, density: Density, given: Row) -> Objective:
    """A density that counts once, of values that are given for each dataset."""
    return row_sum(tile, density, tile.rows.with_one_row(given))


def penalised(tile: Tile) -> Objective:
    """What a fit maximises: the log-likelihood plus any prior."""
    objective, prior = log_likelihood(tile.in_plain_units()), tile.likelihood.prior
    return add(objective, penalty(tile, prior, {})) if prior else objective
