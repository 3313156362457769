"""Recognises a likelihood that no other start can improve on: one that is concave in a single linear predictor."""

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._core.tile import Tile
from autolik._problem.problem import Problem
from autolik._types import Mask, Row

_PREDICTORS = np.sinh(np.linspace(-4, 4, 32))  # to ±27, in the units of a link function
_ROUNDING = 1e-9  # of the strongest bend


def is_concave(problem: Problem) -> Mask:
    """As far as each row's second derivative on a grid shows."""
    if problem.wrappers or not problem.likelihood.bend_in_predictor:
        return np.zeros(len(problem), bool)
    return problem.run(_is_concave, costly=True)


def _is_concave(tile: Tile) -> jax.Array:
    assert tile.likelihood.bend_in_predictor
    (predictor, bend), data = tile.likelihood.bend_in_predictor, tile.likelihood.density.data

    def of_row(row: Row) -> jax.Array:
        given = {node: row[name] for name, node in data.items()}
        bends = jax.vmap(lambda at: graph.evaluate([bend], given | {predictor: at})[0])(jnp.asarray(_PREDICTORS.copy()))
        return (bends <= _ROUNDING * abs(bends).max()).all()

    return (tile.rows.each(of_row) | (tile.rows.weights() == 0)).all(1)
