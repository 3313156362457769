"""The score of each row. These are uncorrelated, so their squares add up to the variance of the whole score."""

import jax
import jax.numpy as jnp

from autolik._core.series import Series, each_series
from autolik._core.tile import Tile


def row_scores(tile: Tile, point: jax.Array) -> jax.Array:
    """(datasets, rows, coordinates). It may be anything in a row that does not count.

    In a series it is that of a row given the past. Where the number of rows is Poisson, each brings the slope of the
    log of its mean as well.
    """
    likelihood, rows = tile.likelihood, tile.rows
    if likelihood.parts:
        found = jnp.zeros((rows.width, rows.height, point.shape[1]))
        for first, part in tile.parts():
            at = (jnp.arange(rows.height) - first[:, None])[..., None]
            found = jnp.where(at >= 0, jnp.take_along_axis(row_scores(part, point), at, 1, mode="clip"), found)
        return found
    if likelihood.recursion:
        return each_series(tile, Series.row_scores, point)
    found = jax.vmap(likelihood.density.row_scores)(point, rows.each(dict))
    if likelihood.expected:
        mean, slope = expected_rows(tile, point)
        found += (slope / mean[:, None])[:, None]
    return found


def score_moments(tile: Tile, point: jax.Array, free: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Σ wᵢ sᵢ and Σ wᵢ sᵢ sᵢ', in the free coordinates."""
    weight = (tile.rows.weights() * jnp.where(tile.valid, tile.unit, jnp.nan)[:, None])[..., None]
    scores = jnp.where((weight > 0) & free[:, None], row_scores(tile, point), 0.0)
    return (scores * weight).sum(1), (scores * weight).mT @ scores


def expected_rows(tile: Tile, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean number of rows of an extended model, and its gradient."""
    expected = tile.likelihood.expected
    assert expected
    return jax.vmap(expected)(point, {}), jax.vmap(expected.gradient(expected))(point, {})
