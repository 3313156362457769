"""Estimating equations, solved by the one solver as a sum of squares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.likelihood import Derivatives, Objective
from autolik._core.newton import Stop
from autolik._inference.sample import Sample
from autolik._problem.problem import Problem, begin
from autolik._types import Floats, Ints, Mask

# (objective, point, free) -> residuals in standard errors, all with a leading dataset axis
Residuals = Callable[[Objective, jax.Array, jax.Array], jax.Array]

_MOST_STEPS = 100


@dataclass(frozen=True)
class _GaussNewton:
    residuals: Residuals

    def __call__(self, objective: Objective, point: jax.Array, free: jax.Array) -> Derivatives:
        def along(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
            return jax.jvp(lambda at: self.residuals(objective, at, free), (point,), (direction * free,))

        values, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(point.shape[1]))
        return Derivatives(
            -(values**2).sum(1) / 2, -(slopes * values).sum(2), jnp.einsum("idk,jdk->ijd", slopes, slopes)
        )


@np.errstate(all="ignore")
def solve(sample: Sample, residuals: Residuals, starts: Sequence[Floats], free: Mask) -> tuple[Floats, Mask, Ints]:
    """Each dataset's root from the first start that leads to one, whether any did, and the steps taken."""
    problem = Problem(sample.likelihood(sample.layout.flat), sample.batch, free)
    point, solved, steps = starts[0].copy(), np.zeros(len(free), bool), np.zeros(len(free), int)
    for start in starts:
        if len(left := np.flatnonzero(~solved)):
            climb, _ = problem[left].climb(
                begin(start[left]), _MOST_STEPS, patient=True, surrogate=_GaussNewton(residuals)
            )
            # Residuals in standard errors also vanish on the way to a bound, where the steps do not.
            still = abs(climb.estimate - climb.search.point) <= 0.01 * problem.box.slope(climb.search.point.T).T
            inside = (still | ~problem.box.bounded | ~free[left]).all(1)
            solved[left] = (climb.stop <= Stop.STALLED) & (climb.derivatives.value > -1e-11) & inside
            point[left] = np.where((climb.stop == Stop.CONVERGED)[:, None], climb.estimate, climb.search.point)
            steps[left] += climb.search.steps
    return point, solved, steps
