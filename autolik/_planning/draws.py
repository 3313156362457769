"""Responses for single rows, by the model's sampler or by inverting its distribution function."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from autolik._arrays import spread_over, take
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._quadrature import Quantiles
from autolik._seeds import as_key, random_keys
from autolik._types import Floats, Ints, Mask, Row
from autolik._warning import refuse_or_warn

_DRAWS_AT_ONCE = (1, 16, 64, 256)
_NUDGE = 0.03
_FIRST_NUDGED = 64  # cells
MOST_DRIFT = 3e-5  # of the log mass under that nudge: a little more than two quadratures may be off by


def draw(
    cells: Problem, response: Response, point: Floats, count: int, rng: np.random.Generator, free: Mask | bool = True
) -> dict[str, Floats]:
    """`count` responses for each of a batch of one-row datasets: (datasets, count, ...).

    What cannot be drawn is an error, or NaN with a warning if there are several points. The density's mass may depend
    on parameters that are not `free`.
    """
    at_once = next((size for size in _DRAWS_AT_ONCE if size >= count), _DRAWS_AT_ONCE[-1])
    repeats = -(-count // at_once)
    at = np.repeat(np.arange(len(point)), repeats)
    keys, drift = random_keys(rng, len(at)), np.zeros(len(point))
    if response.declaration.sample:
        drawn = cells[at].flat.run(_by_sampler, point[at], keys, response=response, count=at_once)
        if response.is_scalar and not response.samples_from(cells.batch.row_shapes):
            drift = _invert(cells, response, point, free, np.arange(len(point)), keys[::repeats], 1)[1]
    else:
        drawn, drift = _invert(cells, response, point, free, at, keys, at_once)
    expected = drawn.expected[::repeats] & ~np.isnan(point).any(1)
    found = {name: part.reshape(len(point), -1, *part.shape[2:])[:, :count] for name, part in drawn.responses.items()}
    lost = ~np.all([np.isfinite(values).reshape(len(point), -1).all(1) for values in found.values()], 0)
    improper, lost = expected & (drift > MOST_DRIFT), expected & lost
    return withhold(found, response, point, improper, lost) if (improper | lost).any() else found


class _Draws(NamedTuple):
    responses: dict[str, Any]
    expected: Any  # whether the row counts
    log_mass: Any = None


def _by_sampler(tile: Tile, point: jax.Array, key_data: jax.Array, *, response: Response, count: int) -> Any:
    def of_cell(row: Row, point: jax.Array, key_data: jax.Array) -> dict[str, jax.Array]:
        params = tile.likelihood.layout.unflatten(point)
        draw = partial(response.draw, params=params, row=row, columns=tile.likelihood.density.arguments)
        return jax.vmap(draw)(jax.random.split(as_key(key_data), count))

    return _Draws(jax.vmap(of_cell)(tile.rows.first(), point, key_data), tile.n > 0)


def _by_inversion(tile: Tile, point: jax.Array, key_data: jax.Array, *, response: Response, count: int) -> Any:
    def of_cell(row: Row, point: jax.Array, key_data: jax.Array) -> Quantiles:
        found = response.law(tile.likelihood, point, row).sample(as_key(key_data), count)
        return found._replace(values=response.as_recorded(found.values, row))

    found = jax.vmap(of_cell)(tile.rows.first(), point, key_data)
    return _Draws({response.names[0]: found.values}, tile.n > 0, found.log_mass)


def _invert(
    cells: Problem, response: Response, point: Floats, free: Mask | bool, at: Ints, keys: Any, count: int
) -> tuple[_Draws, Floats]:
    """Draws for the cells `at`, and how far a nudge to the parameters moves the log of each cell's mass.

    A mass of 1 proves nothing: exp(-rate * y) has it at a rate of 1. But where every cell has it, and a spread of them
    keep it, the others are not nudged.
    """
    first, nearby = np.searchsorted(at, np.arange(len(point))), nudged(cells.layout, point, free)

    def run(drawn: Ints, moved: Ints) -> _Draws:
        points, chosen = np.vstack([point[at[drawn]], nearby[moved]]), keys[np.append(drawn, first[moved])]
        some = cells[np.append(at[drawn], moved)].flat
        return some.run(_by_inversion, points, chosen, costly=True, response=response, count=count)

    tried = spread_over(len(point), _FIRST_NUDGED)
    found = run(np.arange(len(at)), tried)
    before, after = found.log_mass[first], found.log_mass[first]
    after[tried] = found.log_mass[len(at) :]
    if len(tried) < len(point) and (np.fmax(abs(before), abs(after)) > MOST_DRIFT / 2).any():
        after = run(np.arange(0), np.arange(len(point))).log_mass
    return take(found, np.arange(len(at))), abs(after - before)


def nudged(layout: Layout, point: Floats, free: Mask | bool) -> Floats:
    """Nearby points in the domains. The steps are unequal, so that no two cancel."""
    size = abs(point) + np.where(layout.bounds.bounded & (point != 0), 0, _NUDGE)
    step = _NUDGE * np.random.default_rng(0).uniform(0.5, 1, layout.size) * size * free
    up, down = point + step, point - step
    moved = np.where(layout.contains(up), up, np.where(layout.contains(down), down, point))
    return np.where(layout.contains(moved), moved, point)


def withhold(
    draws: Mapping[str, Floats], response: Response, point: Floats, improper: Mask, lost: Mask
) -> dict[str, Floats]:
    """Refuse all draws from each point that has a cell whose mass drifts, or whose draws are not finite."""
    names = ", ".join(response.names)
    censoring = "Rows that are censored cannot be simulated, since the model does not know how they came to be"
    no_density = (
        f"the mass of logpdf over {names} depends on the parameters, so it is not the density of {names}. Add the "
        f"missing term, use normalize=True, or correct the range in response=. {censoring}: resample the rows"
    )
    no_draw = (
        f"sample returned a value that is not finite. {censoring}"
        if response.declaration.sample
        else "the density has no finite integral, or is too narrow, rough or wide for float64. Give the model a sample"
    )
    group = np.unique(np.nan_to_num(point, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    objections = np.select([np.bincount(group, bad) > 0 for bad in (improper, lost)], [no_density, no_draw], "")
    refuse_or_warn(objections, "cannot simulate", alone=len(objections) == 1)
    return {name: np.where(objections[group] == "", values.T, np.nan).T for name, values in draws.items()}
