"""Looks along each axis at every scale, by values alone: for a way off a plateau, and for kinks and walls."""

from typing import NamedTuple

import numpy as np

from autolik._search.problem import Problem
from autolik._types import Floats, Mask

_RELATIVE = 4.0 ** np.arange(-26, 14)  # to the coordinate's own size
_ABSOLUTE = 16.0 ** np.arange(-12, 12)  # for a coordinate near zero
_LOGARITHMIC = np.concatenate([4.0 ** np.arange(-26, 0), np.linspace(0.75, 35, 38)])
_SIDES = np.array([-1.0, 1.0])


class Scan(NamedTuple):
    point: Floats
    noise: Floats
    rungs: Floats  # (datasets, coordinates, rungs): lengths of step, rising
    rise: Floats  # (datasets, coordinates, sides, rungs): the change in value
    doubt: Floats  # its rounding error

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
        return -self.rise > by + 10 * self.doubt

    def level_sides(self) -> Mask:
        """(datasets, coordinates, sides): whether the value holds as far as it can be computed."""
        visible = np.isfinite(self.rise)
        near = self.rungs[:, :, None] <= np.maximum(abs(self.point), 1)[..., None, None]
        return ~(self.falls(1e-7) & (visible | near)).any(-1)

    def rough(self, bend: Floats) -> Mask:
        """Whether the value first falls in some other way than its second derivative, `bend`, says."""
        falls = self.falls(1e-5).any(2)
        first = np.argmax(falls, -1)[..., None]
        fall = -np.take_along_axis(self.rise.mean(2), first, -1)[..., 0]
        expected = bend * np.take_along_axis(self.rungs, first, -1)[..., 0] ** 2 / 2
        return falls.any(-1) & ~(abs(fall - expected) < 0.2 * expected)

    def widths(self, fall: float) -> Floats:
        """The step at which the value has fallen so far on both sides, or zero."""
        falls = self.falls(fall).all(2)
        return np.take_along_axis(self.rungs, np.argmax(falls, -1)[..., None], -1)[..., 0] * falls.any(-1)


def scan(problem: Problem, point: Floats) -> Scan:
    count, size = point.shape
    linear = np.concatenate([abs(point)[..., None] * _RELATIVE, np.broadcast_to(_ABSOLUTE, (count, size, 24))], -1)
    rungs = np.where(problem.box.bounded[:, None], _LOGARITHMIC, np.sort(linear))
    value, noise = problem.values(point[:, None])
    found = []
    for axis in range(size):
        steps = (_SIDES[:, None] * rungs[:, axis, None]).reshape(count, -1, 1) * np.eye(size)[axis]
        found.append(problem.values(problem.move(point[:, None], steps)))
    values, noises = np.array(found).transpose(1, 2, 0, 3).reshape(2, count, size, 2, -1)
    return Scan(point, noise[:, 0], rungs, values - value[..., None, None], noises + noise[..., None, None])
