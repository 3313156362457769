"""The objectives that are weighted sums of a density over rows: a log-likelihood, a prior and a penalty."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.rounding import value_and_noise
from autolik._core import binding
from autolik._core.groups.marginal import marginal
from autolik._core.objective import Evaluator, Objective, Term, add, only_where
from autolik._core.rows import Rows
from autolik._core.series import series_sum
from autolik._core.sums import weighted
from autolik._core.tile import Tile
from autolik._types import Row

_COUNT = "<count>"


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
    likelihood = tile.likelihood
    if likelihood.latent:
        return marginal(tile)
    if likelihood.parts:
        return reduce(add, (_perhaps_empty(part) for _, part in tile.parts()))
    return _perhaps_empty(tile) if likelihood.expected else _of_rows(tile)


def _perhaps_empty(tile: Tile) -> Objective:
    """With the chance of the number of rows, if that is Poisson."""
    objective, mean = only_where(tile.n > 0, _of_rows(tile)), tile.likelihood.expected
    if not mean:
        return objective
    count = graph.named(_COUNT, (), mean.output.dtype)
    chance = replace(mean, output=graph.call(_log_poisson, count, mean.output), data={_COUNT: count})
    return add(objective, penalty(tile, chance, {_COUNT: tile.rows.total(tile.rows.weight) * tile.unit}))


def _log_poisson(count: jax.Array, mean: jax.Array) -> jax.Array:
    return count * jnp.log(jnp.where(count > 0, mean, 1.0)) - mean - gammaln(count + 1) + jnp.where(mean < 0, np.nan, 0)


def _of_rows(tile: Tile) -> Objective:
    """By sufficient statistics where there are any, and with the tuned derivatives where those exist."""
    likelihood, density, rows = tile.likelihood, tile.likelihood.density, tile.rows
    if likelihood.recursion:
        return series_sum(tile)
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
    if lacking := tile.likelihood.lacking:
        raise ValueError(
            f"log_prior takes {lacking[0]!r}, which is not a parameter. Only fit and fit_many can supply it, by "
            "given=. Here, close over its value in the function"
        )
    objective, prior = log_likelihood(tile.in_plain_units()), tile.likelihood.prior
    return add(objective, penalty(tile, prior, given_to_prior(tile))) if prior else objective


def given_to_prior(tile: Tile) -> Row:
    assert tile.likelihood.prior
    return {name: value for name, value in tile.table.first().items() if name in tile.likelihood.prior.data}
