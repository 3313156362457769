"""Settles a plain drift in two leaps, as that to an ordinary maximum on a bound is. Any other is left to `pursuit`.

A few coordinates are held far along their way while the solver fits the others. What slope is left then falls as
exp(-k u) in a step u, where k is the power of the distance from the bound. The first leap reads k off the curvature.
The second goes to where next to nothing is left to gain, and must find the slope that k foretells.
"""

from typing import NamedTuple

import numpy as np

from autolik._arrays import put, take
from autolik._core.newton import Solution, Stop, begin
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.diagnosis.classification import Evidence, judged
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import diagonal
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask

_FIRST_LEAP = 8  # of Newton's steps
_LEAST_LOG_LEAP = 6
_MOST_STEPS = 10


class _Landing(NamedTuple):
    rest: Estimates  # with the drifting coordinates held
    slope: Floats  # of each of those, along its way
    rate: Floats  # k
    is_sound: Mask


def leap(problem: Problem, stopped: Solution) -> Estimates:
    """`boundary` or `no_maximum` where that is established. The others stay where they stopped."""
    estimates, step = Estimates.of(problem, stopped), _drift(problem, stopped)
    estimates = take(estimates._replace(steps=0 * estimates.steps), np.arange(len(problem)))
    if not len(at := np.flatnonzero(step.any(1))):
        return estimates
    way, length = np.sign(step[at]), np.maximum(_FIRST_LEAP * abs(step[at]), _LEAST_LOG_LEAP * problem.box.bounded)
    first = _land(problem[at], estimates.last[at], way * length)
    folds = np.log(first.slope / first.rate / limit.NO_GAIN)
    going = first.is_sound & (first.rest.value > estimates.value[at]) & ((way == 0) | (folds > limit.FOLDS)).all(1)
    if not going.any():
        return estimates

    at, way, first, folds = take((at, way, first, folds), going)
    some, drifts = problem[at], way != 0
    second = _land(some, first.rest.last, np.where(drifts, way * folds / first.rate, 0.0))
    foretold = abs(np.log(first.slope / second.slope) - folds) < limit.FORETOLD
    steady = abs(np.log(diagonal(second.rest.covariance) / diagonal(first.rest.covariance))) < limit.SAME_VARIANCE
    gained = (second.rest.value - first.rest.value) / np.where(drifts, first.slope / first.rate, 0.0).sum(1)
    settled = second.is_sound & np.where(drifts, foretold, steady | ~some.free).all(1)
    settled &= abs(np.log(gained)) < limit.FORETOLD

    to_bound = drifts & np.isfinite(end := some.bound_towards(way))
    evidence = Evidence.none(some.free)._replace(settled=settled, to_bound=to_bound, to_infinity=drifts & ~to_bound)
    found = second.rest._replace(
        estimate=np.where(to_bound, end, second.rest.estimate),
        free=some.free,
        steps=first.rest.steps + second.rest.steps,
    )
    put(estimates, at[settled], take(judged(found, evidence, some.free), settled))
    return estimates


def _drift(problem: Problem, stopped: Solution) -> Floats:
    """Newton's step in the coordinates that carry a drift, and zeros in the others."""
    change = np.einsum("dij,dj->di", stopped.covariance, np.where(problem.free, stopped.derivatives.score, 0.0))
    step = change / problem.slope(stopped.search.point)
    striding = problem.box.bounded & (abs(step) > limit.STRIDING)
    carrying = ~problem.box.bounded & (change**2 > limit.CARRIED * stopped.gain[:, None] * diagonal(stopped.covariance))
    drifts = np.where(striding.any(1, keepdims=True), striding, carrying)
    return np.where(drifts & problem.free & (stopped.stop == Stop.DRIFTING)[:, None], step, 0.0)


def _land(problem: Problem, point: Floats, step: Floats) -> _Landing:
    held = problem.holding(step != 0)
    solution = held.solve(begin(problem.move(point, step)), _MOST_STEPS)
    rest, (_, score, curvature) = Estimates.of(held, solution), solution.derivatives
    score = score - np.einsum("dij,dj->di", curvature, rest.last - solution.search.point)
    curvature = curvature - curvature @ np.nan_to_num(rest.covariance) @ curvature  # with the others following
    score, curvature = (part.T for part in problem.box.to_steps(rest.last.T, score.T, curvature.T))
    slope, bend = score * np.sign(step), diagonal(curvature)
    onward = (step == 0) | ((slope > 0) & (bend > 0))
    return _Landing(rest, slope, bend / slope, (rest.status == Status.CONVERGED) & onward.all(1))
