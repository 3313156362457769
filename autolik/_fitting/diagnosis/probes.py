"""Small experiments around the end of a search, each of which answers one question."""

import numpy as np

from autolik._core.newton import begin
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.diagnosis.quadratic import Quadratic
from autolik._fitting.estimates import Estimates
from autolik._problem.problem import POINTS_PER_CALL, Problem
from autolik._types import Floats, Mask

_MOST_STEPS = 30
_MOST_REFITTED = 8  # coordinates that are taken back one at a time; each takes a matrix
_LOG_STRIDE = 24.0  # so that one call's points reach the end of float64, and each step is still exact to 1e-5
_REAL_STRIDE = 2 ** (1 / 8) - 1  # of a real coordinate's size: it may be such a log itself
_MOST_RAYS = 2


def falls_behind(problem: Problem, at: Quadratic, drifting: Mask) -> Mask:
    """Those of these coordinates for which the value is lower some way back along their drift.

    It is not on a level ridge that ends on a bound. Where there are several, each is also taken back alone, since one
    bound can make another parameter irrelevant.
    """
    count, axes = drifting.sum(1, keepdims=True), np.eye(drifting.shape[1], dtype=bool)
    several, axis = np.nonzero(drifting & (count > 1) & (count <= _MOST_REFITTED))
    datasets, leaving = np.r_[np.arange(len(problem)), several], np.r_[drifting, axes[axis]]
    gain, some, falls = np.r_[at.gain, at.own_gain[several, axis]], problem[datasets], drifting.copy()
    # Far enough to leave no doubt, and only just beyond the noise, since a ridge may end in between.
    for aim, least in ((limit.CLEAR_FALL, np.maximum(gain, limit.SAME)), (limit.DOUBT * at.noise[datasets], gain)):
        start = some.move(at.point[datasets], -at.newton[datasets] * leaving * _steps_back(aim, gain)[:, None])
        refitted = Estimates.of(some, some.holding(drifting[datasets]).solve(begin(start), _MOST_STEPS)).value
        np.logical_and.at(falls, datasets, (refitted < at.value[datasets] - least)[:, None] | ~leaving)

    if (many := count[:, 0] > _MOST_REFITTED).any():
        back = np.where(drifting, -at.newton * _steps_back(limit.CLEAR_FALL, at.own_gain), 0.0)[many]
        values = problem[many].values(problem[many].move(at.point[many, None], back[:, None] * axes))[0]
        falls[many] &= values < at.value[many, None] - limit.SAME
    return falls


def _steps_back(fall: float | Floats, gain: Floats) -> Floats:
    """Each Newton step of a drift that is taken back multiplies what is left to gain by e."""
    return np.maximum(np.log(fall / gain), 2)


def rises_for_ever(problem: Problem, at: Quadratic) -> Mask:
    """Whether, along one of the steepest axes, the value keeps rising until float64 ends.

    This finds a pole at zero, where float64 is fine enough to follow until the derivatives overflow. Data in tiny units
    look just the same until then, but their value turns further on.
    """
    box, distance = problem.box, problem.slope(at.point)
    slope = np.nan_to_num(at.score * np.where(box.bounded, distance, abs(at.point)))
    # Where the slope itself has overflowed, the way on is towards the end of the range.
    extreme = at.overflowing & box.bounded
    way = np.sign(np.where(extreme, np.log(distance) * np.where(np.isinf(box.low), -1, 1), slope))
    order = np.argsort(np.where(problem.free, np.where(extreme, -np.inf, -abs(slope)), np.inf), 1)
    found = np.zeros(len(problem), bool)
    for axis in order.T[:_MOST_RAYS]:
        ways = way * (np.arange(way.shape[1]) == axis[:, None])
        # A location has only come near the zero on which a scale is shrinking.
        near_zero = problem.free & ~box.bounded & (ways == 0) & ~(abs(at.point) * at.scale > limit.SWAMPED)
        for origin in (at.point, np.where(near_zero, 0.0, at.point))[: 1 + near_zero.any()]:
            found |= _rises_along(problem, origin, ways, at.overflowing.any(1))
    return found


def _rises_along(problem: Problem, origin: Floats, ways: Floats, overflowing: Mask) -> Mask:
    box, datasets = problem.box, np.arange(len(problem))

    def onward(point: Floats, ways: Floats) -> Floats:
        return problem.move(point, ways * np.where(box.bounded, _LOG_STRIDE, _REAL_STRIDE * abs(point)))

    ray = [onward(origin, -ways), origin]
    while len(ray) < POINTS_PER_CALL:
        ray.append(onward(ray[-1], ways))
    points = np.stack(ray, 1)
    values, noise = problem.raw_values(points)
    room = np.minimum(points - box.low, box.high - points)
    inside = ((room > np.finfo(float).tiny) & np.isfinite(points) | (ways == 0)[:, None]).all(-1)
    end = np.argmin(inside & np.isfinite(values), 1)
    rising = np.diff(values) > limit.SMALL_GAIN + noise[:, 1:]
    steady = (end > 1) & (rising | (np.arange(1, POINTS_PER_CALL) >= end[:, None])).all(1)
    # Minus infinity is the edge of the support. So is a NaN close by, unless float64 is used up already.
    overflowed = ~np.isneginf(values[datasets, end]) & ~np.isposinf(noise[datasets, end]) & (overflowing | (end > 3))
    return steady & (overflowed | ~inside[datasets, end])
