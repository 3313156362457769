"""Estimating equations, solved by the one solver as a sum of squares."""

from collections.abc import Sequence

import numpy as np

from autolik._core.newton import Stop, begin
from autolik._core.wrappers import LeastSquares, Residuals
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_MOST_STEPS = 100


@np.errstate(all="ignore")
def find_root(
    problem: Problem, residuals: Residuals, starts: Sequence[Floats], free: Mask
) -> tuple[Floats, Mask, Ints]:
    """Each dataset's root from the first start that leads to one, whether any did, and the steps taken."""
    problem = problem.flat.holding(~free).wrapped(LeastSquares(residuals), costly=True, free=free)
    point, solved, steps = starts[0].copy(), np.zeros(len(free), bool), np.zeros(len(free), int)
    for start in starts:
        if len(left := np.flatnonzero(~solved)):
            found = problem[left].solve(begin(start[left]), _MOST_STEPS, patient=True)
            # Residuals in standard errors also vanish on the way to a bound, where the steps do not.
            still = abs(found.estimate - found.search.point) <= 0.01 * problem.slope(found.search.point)
            inside = (still | ~problem.box.bounded | ~free[left]).all(1)
            solved[left] = (found.stop <= Stop.STALLED) & (found.derivatives.value > -1e-11) & inside
            point[left] = np.where((found.stop == Stop.CONVERGED)[:, None], found.estimate, found.search.point)
            steps[left] += found.search.steps
    return point, solved, steps
