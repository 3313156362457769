"""Steps that cannot leave the bounds."""

from dataclasses import dataclass

import jax
import numpy as np

from autolik._types import Floats, Mask, NumpyOrJax


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class Box:
    """Bounds on each coordinate. Arrays have the coordinate axis first.

    A step adds to a real coordinate, to the log of the distance from a single bound, or to the log-odds between two.
    Points themselves are never transformed, so they keep every digit.
    """

    low: Floats
    high: Floats

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and np.array_equal([self.low, self.high], [other.low, other.high])

    def __hash__(self) -> int:
        return hash(self.low.tobytes())

    @property
    def bounded(self) -> Mask:
        return np.isfinite(self.low) | np.isfinite(self.high)

    def move(self, point: NumpyOrJax, step: NumpyOrJax) -> NumpyOrJax:
        if not self.bounded.any():
            return point + step
        xp, bounded = step.__array_namespace__(), _column(self.bounded, point)
        below, above = self._nearness(point)
        log_step = xp.where(bounded, step, 0.0)
        pull = below + xp.exp(log_step) * above if np.isfinite(self.high).any() else below
        return point + xp.where(bounded, xp.expm1(log_step) / xp.where(bounded, pull, 1.0), step)

    def slope(self, point: NumpyOrJax) -> NumpyOrJax:
        """The derivative of `move` in the step."""
        below, above = self._nearness(point)
        return 1 / (below + above + _column(~self.bounded, point))

    def to_steps(self, point: NumpyOrJax, score: NumpyOrJax, curvature: NumpyOrJax) -> tuple[NumpyOrJax, NumpyOrJax]:
        """Turn a score and minus a Hessian in the point into those in the step."""
        if not self.bounded.any():
            return score, curvature
        xp, (below, above), slope = point.__array_namespace__(), self._nearness(point), self.slope(point)
        bend = score * slope * ((below - above) * slope)
        diagonal = np.eye(len(point), dtype=bool)[..., None]
        return score * slope, curvature * slope * slope[:, None] - xp.where(diagonal, bend, 0.0)

    def _nearness(self, point: NumpyOrJax) -> tuple[NumpyOrJax, NumpyOrJax]:
        return 1 / (point - _column(self.low, point)), 1 / (_column(self.high, point) - point)


def _column(values: NumpyOrJax, point: NumpyOrJax) -> NumpyOrJax:
    return values.reshape(-1, *[1] * (point.ndim - 1))
