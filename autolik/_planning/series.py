"""Simulated series: each response is drawn given the state, which then moves on with it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler import graph
from autolik._compiler.likelihood import Likelihood
from autolik._core.series import Series, each_series, with_height
from autolik._core.tile import Tile
from autolik._data.batch import Batch
from autolik._declaration.response import Response
from autolik._declaration.series import FILTERED
from autolik._planning.draws import MOST_DRIFT, nudged, withhold
from autolik._problem.problem import Problem
from autolik._problem.series import of_rows, room_for
from autolik._seeds import as_key, random_keys
from autolik._types import Floats, Mask, Row


def draw_series(problem: Problem, point: Floats, rng: np.random.Generator, free: Mask) -> Batch:
    """New responses for each dataset, at its flat point. A first row on which the first state depends is kept."""
    declaration, batch, count = problem.declaration, problem.batch, len(problem)
    response = Response.of(declaration.given_state, "simulation")
    assert problem.likelihood.recursion
    first = problem.likelihood.recursion.first
    outline = replace(batch, shared={**batch.shared, FILTERED: np.zeros((1, *first.output.shape))}).without(batch.given)
    options = {
        "response": response,
        "given_state": Problem(declaration.given_state, problem.layout.flat, outline).likelihood,
        "kept": int(first.output.depends_on(first.data[name] for name in response.names)),
        "rows": room_for(batch),
    }
    # One more series is drawn at a nearby point, where the density must have the same mass.
    at = np.append(np.arange(count), np.argmin(np.isnan(point).any(1)))
    points = np.vstack([point, nudged(problem.layout, point[at[-1:]], free)])
    drawn, least, most = problem[at].flat.run(_draw, points, random_keys(rng, len(at)), costly=True, **options)
    drawn = {name: values[:count] for name, values in drawn.items()}
    known = ~np.isnan(point).any(1) & (batch.lengths > 0) & problem.flat.run(_is_valid)
    drift = most[:count] - least[:count]
    if np.isfinite(least[-1]) and abs(least[-1] - least[at[-1]]) > MOST_DRIFT:
        drift += np.inf
    lost = ~np.all([np.isfinite(values).reshape(count, -1).all(1) for values in drawn.values()], 0)
    improper, lost = known & (drift > MOST_DRIFT), known & lost
    if (improper | lost).any():
        drawn = withhold(drawn, response, point, improper, lost)
    return batch.with_rows({name: of_rows(np.where(known, x.T, np.nan).T, batch)[None] for name, x in drawn.items()})


def _is_valid(tile: Tile) -> jax.Array:
    return tile.valid


def _draw(
    tile: Tile, point: jax.Array, keys: jax.Array, *, response: Response, given_state: Likelihood, kept: int, rows: int
) -> Any:
    """The responses, and the least and greatest log of the density's mass along the way."""

    def of_series(series: Series, point: jax.Array, key_data: jax.Array) -> Any:
        first, step = series.recursion.at(point, series.row(0))

        def advance(position: jax.Array, carried: Any) -> Any:
            state, drawn, masses = carried
            row, counts = series.row(position), position < series.length
            state, key = jnp.where(counts, state, first), jax.random.fold_in(as_key(key_data), position)
            new, log_mass = _draw_row(response, given_state, point, {**row, FILTERED: state}, key)
            new = {name: jnp.where(position < kept, row[name], value) for name, value in new.items()}
            drawn = {name: drawn[name].at[position].set(jnp.where(counts, value, 0.0)) for name, value in new.items()}
            return step(state, {**row, **new})[1], drawn, jnp.fmax(masses, jnp.stack([-log_mass, log_mass]))

        blank = {name: jnp.zeros_like(series.columns[name]) for name in response.names}
        _, drawn, masses = lax.fori_loop(0, series.steps, advance, (first, blank, jnp.full(2, np.nan)))
        return {name: with_height(values, rows) for name, values in drawn.items()}, -masses[0], masses[1]

    return each_series(tile, of_series, point, keys)


def _draw_row(response: Response, likelihood: Likelihood, point: jax.Array, row: Row, key: jax.Array) -> Any:
    if response.declaration.sample:
        params = likelihood.layout.unflatten(point)
        return response.draw(key, params, row, likelihood.density.arguments), jnp.zeros(())
    (name,), law = response.names, response.law(likelihood, point, row)
    if not _is_normal(likelihood, response):
        found = law.sample(key, 1)
        return {name: found.values[0]}, found.log_mass

    def slope(y: jax.Array) -> jax.Array:
        found: jax.Array = jax.jacfwd(law.logpdf)(y)
        return found

    at_zero, bend = jax.jvp(slope, (jnp.zeros(()),), (jnp.ones(()),))
    mean, spread = -at_zero / bend, lax.rsqrt(-bend)
    return {name: mean + spread * jax.random.normal(key)}, law.logpdf(mean) + jnp.log(spread * np.sqrt(2 * np.pi))


def _is_normal(likelihood: Likelihood, response: Response) -> bool:
    """Whether the log-density is a parabola in a real response. Each draw is then spared a quadrature."""
    support, y = response.support, likelihood.density.data[response.names[0]]
    if support.discrete or np.isfinite([support.low, support.high]).any():
        return False
    nodes = [node for node in graph.walk([likelihood.density.output]) if node.depends_on([y]) and node is not y]
    if not {node.op for node in nodes} <= graph.SUMS | graph.MOVES | {
        "mul",
        "div",
        "square",
        "integer_pow",
        "as_written",
    }:
        return False
    (bend,) = graph.differentiate(graph.differentiate([likelihood.density.output], y), y)
    return not bend.depends_on([y])
