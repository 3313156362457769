"""Starts for a series.

Coordinates between two bounds mostly say how long the state remembers. At the middle of their ranges it may well be
unstable, and until the others have the units of the data, a climb drives them to a bound. So a few settings of them
are each held, while the others climb on the first rows.
"""

from dataclasses import replace

import numpy as np

from autolik._core.newton import Solution, Stop, begin
from autolik._fitting.optimizers import iterate
from autolik._matrices import diagonal
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_FIRST_ROWS = 200
_MOST_SETTINGS = 4
_STRONG, _WEAK = 0.85, 0.1  # shares of the way from a coordinate's neutral value to its upper bound
_SHRINKINGS = 3
_ROUGH = 0.5  # standard errors
_ROUGH_STEPS = 20
_VAGUE = 0.7  # the standard error of a step, beyond which a maximum may have rivals
_GAIN = 1e-3


def starts(problem: Problem, base: Floats, guessed: Mask) -> tuple[Floats, Floats]:
    """The best for each dataset, and the others: (settings, datasets, coordinates)."""
    box, count = problem.box, len(problem)
    settings = _settings(problem, base, guessed)
    points = settings.reshape(-1, base.shape[1])
    lengths = np.minimum(problem.batch.lengths, _FIRST_ROWS) if problem.batch.ragged else problem.batch.lengths
    short = replace(problem, batch=replace(problem.batch, lengths=lengths), checksums=None).repeated(len(settings))
    ours = np.tile(guessed, (len(settings), 1))
    short = short.holding(~ours | np.isfinite(box.high - box.low))
    steps = _ROUGH_STEPS if short.free.any() else 0
    found = iterate(short, begin(points), steps, tolerance=_ROUGH)
    points, values = found.search.point, np.nan_to_num(found.derivatives.value, nan=-np.inf, neginf=-np.inf)
    for _ in range(_SHRINKINGS):  # as for coefficients that are only known to be positive
        if not (lost := np.isneginf(values) & found.valid & ours.any(1)).any():
            break
        anchor = _neutral(problem, np.tile(base, (len(settings), 1))[lost])
        points[lost] = np.where(ours[lost], anchor + (points[lost] - anchor) / 3, points[lost])
        again = iterate(short[lost], begin(points[lost]), steps, tolerance=_ROUGH)
        points[lost], values[lost] = (
            again.search.point,
            np.nan_to_num(again.derivatives.value, nan=-np.inf, neginf=-np.inf),
        )
    order = np.argsort(-values.reshape(-1, count), 0, kind="stable")
    ranked = np.take_along_axis(points.reshape(settings.shape), order[..., None], 0)
    return ranked[0], ranked[1:]


def higher_starts(problem: Problem, solution: Solution, others: Floats) -> tuple[Ints, Floats] | None:
    """The datasets whose first climb is in doubt and ends lower than another, and where that one ended."""
    errors = np.sqrt(diagonal(solution.covariance)) / problem.slope(solution.search.point)
    clear = (solution.stop == Stop.CONVERGED) & (errors[:, problem.box.bounded] < _VAGUE).all(1)
    if not len(doubtful := np.flatnonzero(solution.valid & ~clear)) or not len(others):
        return None
    found = iterate(problem[doubtful].repeated(len(others)), begin(np.concatenate(others[:, doubtful])))
    values = np.nan_to_num(found.derivatives.value, nan=-np.inf, neginf=-np.inf).reshape(len(others), -1)
    best = values.argmax(0) * len(doubtful) + np.arange(len(doubtful))
    higher = np.isfinite(values.max(0)) & ~(values.max(0) < solution.derivatives.value[doubtful] + _GAIN)
    return (doubtful[higher], found.search.point[best[higher]]) if higher.any() else None


def _settings(problem: Problem, base: Floats, guessed: Mask) -> Floats:
    """Each of the last few such coordinates is strong in turn, and then none is."""
    box = problem.box
    between = np.flatnonzero(np.isfinite(box.high - box.low) & guessed.any(0))
    strong = between[::-1][: _MOST_SETTINGS - 1]
    shares = np.where(np.append(strong, -1)[:, None] == between, _STRONG, _WEAK / max(len(between) - 1, 1))
    settings, neutral = np.repeat(base[None], len(shares), 0), _neutral(problem, base)[:, between]
    settings[..., between] = neutral + shares[:, None] * (box.high[between] - neutral)
    return np.where(guessed, settings, base)


def _neutral(problem: Problem, base: Floats) -> Floats:
    """Zero, or as near to it as the bounds allow."""
    box = problem.box
    return np.where(box.bounded, np.clip(0, box.low, np.where(box.high > 0, box.high, base)), base)
