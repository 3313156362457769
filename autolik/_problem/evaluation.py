"""The log-likelihood and its derivatives at values that the user gives, for a model of any kind."""

from dataclasses import replace

import numpy as np

from autolik._data.arrangement import LEVEL_START
from autolik._problem import ladder
from autolik._problem.problem import Problem
from autolik._types import Floats


def evaluate(problem: Problem, flat: Floats, order: int) -> Floats:
    """Random effects are integrated out. Other parameters of levels are at their `LEVEL_START`."""
    declaration, batch = problem.declaration, problem.batch
    if not declaration.groupings:
        return problem.evaluate(flat, order)
    if declaration.groups.random:
        return ladder.using(problem, ladder.for_values(problem.flat, flat)).evaluate(flat, order)
    if order:
        raise ValueError("with a parameter for each level, the score and the information are too large to be given")
    cells = replace(problem.pooled, batch=problem.pooled.batch.cells())
    points = np.hstack([np.repeat(flat, batch.lengths, 0), batch.rows(LEVEL_START)])
    return np.where(cells.is_empty(), 0.0, cells.evaluate(points, 0)).reshape(len(flat), -1).sum(1)
