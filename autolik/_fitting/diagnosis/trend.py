"""What one round of a search shows, from the quadratic models before and after it. Nothing is evaluated here.

On the way to a bound or to infinity, the objective is like c - exp(-u) in a step u. Newton's step is then always 1,
while the variance grows by e and the gain falls by as much (compare Albert and Anderson, 1984, on separation).
"""

from typing import NamedTuple

import numpy as np

from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.diagnosis.quadratic import Quadratic
from autolik._types import Floats, Ints, Mask

MOST_WATCHED_STEPS = 8


class Trend(NamedTuple):
    before: Quadratic
    after: Quadratic

    def running(self, steps: Ints) -> Mask:
        """The coordinates whose variance keeps growing while their steps keep their length and direction."""
        before, after, steps = *self, np.minimum(steps, MOST_WATCHED_STEPS)[:, None]
        growing = after.variance > limit.GROWTH ** (steps + 1) * before.variance
        return growing & (after.newton / before.newton > limit.STRIDE**steps)

    def restless(self, bounded: Mask) -> Mask:
        """The coordinates that have not come to rest."""
        growth = self.after.variance / self.before.variance
        changing = (growth > limit.RESTLESS) | (growth < 1 / limit.RESTLESS)
        fading = self.after.variance * self.after.gain[:, None] > 1  # it matters less than the little that is left
        return changing | (bounded & (fading | (abs(self.after.newton) > limit.RESTLESS_STEP)))

    def drifted(self, running: Mask) -> Mask:
        """Whether these coordinates run on though there is next to nothing left to gain."""
        before, after = self
        carried = 2 * np.where(running, after.own_gain, 0.0).sum(1) > limit.CARRIED * after.gain
        dwindling = (after.gain > limit.JITTER_GAIN) & (after.gain < np.minimum(before.gain, limit.SMALL_GAIN))
        return carried & dwindling & (after.gain < limit.SPENT * after.least_gain) & after.concave

    def worth_going_on(self, interrupted: Mask) -> Mask:
        """`interrupted` says that the solver ran out of steps, and did not stop by itself."""
        before, after = self
        risen = after.value - before.value > np.maximum(after.rounding, limit.NO_GAIN / 10)
        nearer = (after.gain < before.gain / 2) & (after.gain > limit.JITTER_GAIN / 10)
        waiting = interrupted & (after.point == before.point).all(1) & (after.gain > after.least_gain)
        swamped = _outgrows(after.resolution, before.resolution) | _outgrows(after.noise, before.noise)
        return (risen | nearer | waiting) & ~swamped


def _outgrows(after: Floats, before: Floats) -> Mask:
    return after > np.maximum(2 * before, limit.SWAMPED)


def too_sharp(at: Quadratic, rows: Ints) -> Mask:
    """Whether the search has climbed to where float64 cannot follow, with no peak in sight: the sign of a pole.

    Many rows can also sharpen a true peak beyond float64, but each of them alone is then still resolved.
    """
    blurred = (at.resolution > limit.BLUR) | (at.rounding > limit.BLUR)
    resolved = at.resolution < limit.BLUR * np.maximum(np.sqrt(rows), limit.DOUBT)
    peaked = at.concave & resolved & (at.gain < limit.SMALL_GAIN + at.resolution**2)
    return blurred & at.computed & ~peaked & (at.value > -limit.FAR_BELOW * rows)
