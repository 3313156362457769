"""Looks along each axis at every scale, by values alone: for a way off a plateau, and for kinks and walls."""

from typing import NamedTuple

import numpy as np

from autolik._fitting.diagnosis import thresholds as limit
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

# Lengths of step. A real coordinate has two ladders, since its own size says nothing if it is near zero.
_BY_SIZE = 4.0 ** np.arange(-26, 14)
_BY_REACH = 4.0 ** np.arange(-4, 20)
_BLIND = 16.0 ** np.arange(-12, 12)  # in place of that, where the value gives no hint of a scale
_LOGARITHMIC = np.concatenate([4.0 ** np.arange(-26, 0), np.linspace(0.75, 35, 38)])
_SIDES = np.array([-1.0, 1.0])
_HALVINGS = 10  # of float64's range of exponents, which leaves a factor of 4


class Scan(NamedTuple):
    noise: Floats
    near: Floats  # (datasets, coordinates): a value that is not finite within this step is a wall, not an overflow
    rungs: Floats  # (datasets, coordinates, rungs): lengths of step, rising
    rise: Floats  # (datasets, coordinates, sides, rungs): the change in value
    doubt: Floats  # its rounding error; infinite where the value could not be computed

    def best_step(self) -> tuple[Floats, Floats]:
        """The shortest step that gains nearly as much as any, and its gain."""
        count, size, _, rungs = self.rise.shape
        sure = np.nan_to_num(self.rise - self.doubt, nan=-np.inf).transpose(0, 3, 1, 2).reshape(count, -1)
        gain = sure.max(1)
        rung, axis, side = np.unravel_index(np.argmax(sure >= 0.9 * gain[:, None], 1), (rungs, size, 2))
        step, datasets = np.zeros((count, size)), np.arange(count)
        step[datasets, axis] = _SIDES[side] * self.rungs[datasets, axis, rung]
        return step, gain

    def falls(self, by: float) -> Mask:
        return -self.rise > by + limit.DOUBT * self.doubt

    def level_sides(self) -> Mask:
        """(datasets, coordinates, sides): whether the value holds until it overflows."""
        visible, near = np.isfinite(self.rise), (self.rungs <= self.near[..., None])[:, :, None]
        return ~(self.falls(limit.SAME) & (visible | near)).any(-1) & ~self.blind_sides()

    def blind_sides(self) -> Mask:
        """(datasets, coordinates, sides): whether a value that could not be computed comes before any clear fall."""
        fallen = np.logical_or.accumulate(self.falls(limit.CLEAR_FALL), -1)
        return (np.isinf(self.doubt) & ~fallen).any(-1)

    def rough(self, bend: Floats) -> Mask:
        """Whether the value first falls neither as its second derivative, `bend`, says, nor as any other parabola.

        So a derivative that is NaN or wrong does not make a smooth function rough.
        """
        fall, smooth = -self.rise.mean(2), np.zeros(bend.shape, bool)
        for least in (limit.FAINT_FALL, limit.CLEAR_FALL):  # some tops are parabolas only very close in
            falls = self.falls(least).any(2)
            first = np.argmax(falls, -1)[..., None]
            length, depth = (np.take_along_axis(array, first, -1) for array in (self.rungs, fall))
            smooth |= abs(depth / (bend[..., None] * length**2 / 2) - 1)[..., 0] < limit.PARABOLA
        parabola = depth * (self.rungs / length) ** 2
        slack = limit.PARABOLA * parabola + limit.DOUBT * self.doubt.mean(2) + limit.FAINT_FALL
        smooth |= ((abs(fall - parabola) < slack) | (self.rungs > length)).all(-1)
        return falls.any(-1) & ~smooth

    def walls(self) -> Mask:
        """Whether the first fall on some side is out of the support."""
        first = np.argmax(self.falls(limit.CLEAR_FALL), -1)[..., None]
        return np.isinf(np.take_along_axis(self.rise, first, -1)).any((2, 3))

    def widths(self, fall: float) -> Floats:
        """The first rung at which the value has fallen so far on both sides, or zero."""
        falls = self.falls(fall).all(2)
        return np.take_along_axis(self.rungs, np.argmax(falls, -1)[..., None], -1)[..., 0] * falls.any(-1)

    def standard_steps(self) -> Floats:
        """(datasets, coordinates, sides): the step that costs a half, as a standard error does. NaN if none does."""
        root, rungs = np.sqrt(np.maximum(-2 * self.rise, 0)), np.broadcast_to(self.rungs[:, :, None], self.rise.shape)
        around: Ints = np.argmax(root > 1, -1)[..., None] + np.array([-1, 0])
        (low, high), (short, long) = (np.moveaxis(np.take_along_axis(a, around, -1), -1, 0) for a in (root, rungs))
        return np.where(around[..., 0] >= 0, _SIDES * (short + (long - short) * (1 - low) / (high - low)), np.nan)


def scan(problem: Problem, point: Floats) -> Scan:
    count, size = point.shape
    value, noise = problem.values(point[:, None])
    reach, bounded = _reach(problem, point, value, noise), problem.box.bounded
    by_reach = np.where(reach[..., None] > 0, reach[..., None] * _BY_REACH, _BLIND)
    linear = np.concatenate([abs(point)[..., None] * _BY_SIZE, by_reach], -1)
    rungs = np.where(bounded[:, None], _LOGARITHMIC, np.sort(linear))
    found = []
    for axis in range(size):
        steps = (_SIDES[:, None] * rungs[:, axis, None]).reshape(count, -1, 1) * np.eye(size)[axis]
        found.append(problem.values(problem.move(point[:, None], steps)))
    values, noises = np.array(found).transpose(1, 2, 0, 3).reshape(2, count, size, 2, -1)
    near = np.where(bounded, 1.0, np.maximum(abs(point), reach))
    return Scan(noise[:, 0], near, rungs, values - value[..., None, None], noises + noise[..., None, None])


def _reach(problem: Problem, point: Floats, value: Floats, noise: Floats) -> Floats:
    """For each real coordinate, the shortest step that changes the value, or that passes a wall on both sides.

    It is found by bisection of the exponent, and is zero if there is none.
    """
    reach, real = np.zeros(point.shape), np.flatnonzero(~problem.box.bounded & problem.free.any(0))
    if not len(real):
        return reach
    directions = np.concatenate([side * np.eye(point.shape[1])[real] for side in _SIDES])
    exponent = np.zeros((len(point), len(directions)))
    length, finite = np.full(exponent.shape, np.inf), np.zeros(exponent.shape, bool)
    for halving in range(1, _HALVINGS + 1):
        values, noises = problem.values(problem.move(point[:, None], 2.0 ** exponent[..., None] * directions))
        changed = np.isinf(values) | (abs(values - value) > limit.SAME + limit.DOUBT * (noises + noise))
        length, finite = np.where(changed, 2.0**exponent, length), np.where(changed, np.isfinite(values), finite)
        exponent += np.where(changed, -1, 1) * 2.0 ** (_HALVINGS - halving)
    by_side, inside = (array.reshape(len(point), 2, -1) for array in (length, finite))
    found = np.where(inside.any(1), np.where(inside, by_side, np.inf).min(1), by_side.max(1))
    reach[:, real] = np.where(np.isfinite(found), found, 0.0)
    return reach
