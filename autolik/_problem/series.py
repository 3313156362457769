"""The rows of a series, each with the state that the rows before it lead to."""

from dataclasses import replace

import jax
import numpy as np

from autolik._core.series import each_series, with_height
from autolik._core.tile import Tile
from autolik._data.batch import Batch
from autolik._declaration.series import FILTERED
from autolik._problem.problem import Problem
from autolik._types import Floats


def filtered(problem: Problem, point: Floats) -> Problem:
    """The ordinary model whose rows have the law that they have in the series, given the past, at these flat points.

    Its states are columns, so it says nothing about other points. Any other problem is returned as it is.
    """
    if not problem.declaration.state:
        return problem
    problem.declaration.require_present("this")
    states = of_rows(problem.flat.run(_states, point, rows=room_for(problem.batch)), problem.batch)
    batch = problem.batch.with_rows({FILTERED: states[None]})
    declaration = problem.declaration.given_state
    return replace(problem, declaration=declaration, batch=batch.without(batch.given), traces={}, checksums=None)


def room_for(batch: Batch) -> int:
    """Rows for a result of each row, in which series of about one length share compiled code."""
    return 1 << (max(int(batch.lengths.max()), 64) - 1).bit_length()


def of_rows(padded: Floats, batch: Batch) -> Floats:
    """From (datasets, room, ...) to all rows, end to end."""
    return padded[np.arange(padded.shape[1]) < batch.lengths[:, None]]


def _states(tile: Tile, point: jax.Array, *, rows: int) -> jax.Array:
    return each_series(tile, lambda series, point: with_height(series.each(point, "state"), rows), point)
