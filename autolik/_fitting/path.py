"""The iterations of a search, for `trace=True`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autolik._core.newton import off_zero
from autolik._fitting.estimates import Estimates
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints


class Trace(NamedTuple):
    """The start and the state after each iteration, along an axis that follows the dataset axis."""

    params: Any
    loglik: Floats
    score: Any


def evaluate_path(problem: Problem, path: Sequence[tuple[Floats, Ints]], estimates: Estimates) -> Trace:
    """A dataset that is done stays at its last point. A rescue shows as one last step."""
    points = np.stack([point for point, _ in path], 1)
    steps = np.stack([steps for _, steps in path], 1)
    points = points[:, np.r_[True, (np.diff(steps) > 0).any(0)]]
    done = np.arange(points.shape[1]) >= steps[:, -1:]
    if (estimates.steps > steps[:, -1]).any():
        points, done = np.concatenate([points, points[:, -1:]], 1), np.pad(done, [(0, 0), (0, 1)], constant_values=True)
        done[:, :-1] &= (estimates.steps == steps[:, -1])[:, None]
    points = np.where(done[..., None], estimates.last[:, None], points)
    points[abs(points) == off_zero(np.zeros(1))] = 0
    count, length, size = points.shape
    repeated = problem[np.repeat(np.arange(count), length)]
    loglik, score = (repeated.evaluate(points.reshape(-1, size), order) for order in (0, 1))
    return Trace(points, loglik.reshape(count, length), score.reshape(points.shape))
