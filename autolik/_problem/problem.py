"""A likelihood on a batch, as the host sees it: something to climb, and to evaluate."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler import general
from autolik._compiler.density import Density
from autolik._compiler.likelihood import Derivatives, Likelihood, Objective
from autolik._compiler.tracing import Row
from autolik._core import newton
from autolik._core.newton import Climb, Rules, Search, Solver, Stop
from autolik._data.batch import FREQUENCY, Batch
from autolik._parameters.box import Box
from autolik._problem import tall
from autolik._runner.run import run
from autolik._search.outcome import Outcome, Status
from autolik._types import Floats, Ints, Mask, NumpyOrJax

Curvature = Callable[[Objective, jax.Array], jax.Array]  # a stand-in for minus the Hessian, datasets first
Surrogate = Callable[[Objective, jax.Array, jax.Array], Derivatives]  # another objective: (objective, point, free)

POINTS_PER_CALL = 32
_ORDINARY_FREQUENCY = 100.0  # up to this, and down to its inverse, the search's thresholds have room to spare


class Totals(NamedTuple):
    """What the data amount to."""

    valid: NumpyOrJax
    n: NumpyOrJax
    unit: NumpyOrJax


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    batch: Batch
    free: Mask  # (datasets, coordinates)

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, datasets: Ints | Mask) -> "Problem":
        return Problem(self.likelihood, self.batch[datasets], self.free[datasets])

    def repeated(self, times: int) -> "Problem":
        return self[np.tile(np.arange(len(self)), times)]

    def holding(self, coordinates: Mask) -> "Problem":
        return replace(self, free=self.free & ~coordinates)

    @property
    def box(self) -> Box:
        return self.likelihood.layout.box

    def bound_towards(self, step: Floats) -> Floats:
        """The bound at which each coordinate would end, going on in the direction of this step."""
        return np.where(step < 0, self.box.low, self.box.high)

    def run(self, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return run(kernel, self.likelihood, self.batch, *args, **options)

    def rules(
        self,
        search: Search,
        steps: int | Ints,
        tolerance: float | Floats = newton.TOLERANCE,
        patient: bool | Mask = False,
    ) -> Rules:
        return Rules(self.free, search.steps + steps, np.full(len(self), tolerance), np.full(len(self), patient))

    def climb(
        self,
        search: Search,
        steps: int | Ints,
        *,
        tolerance: float | Floats = newton.TOLERANCE,
        patient: bool | Mask = False,
        leave_stragglers: bool = False,
        basis: Floats | None = None,
        curvature: Curvature | None = None,
        surrogate: Surrogate | None = None,
        dtype: Any = np.float64,
    ) -> tuple[Climb, Totals]:
        """Take up to `steps` more steps. With none, this evaluates."""
        rules = self.rules(search, steps, tolerance, patient)
        plain = basis is None and not (curvature or surrogate)
        if plain and tall.applies(self.likelihood, self.batch) and not self._is_rescaled():
            climb, totals = tall.climb(self.likelihood, self.batch, search, rules, dtype)
            return climb, Totals(*totals)
        options = {"curvature": curvature, "surrogate": surrogate, "dtype": dtype, "counted": self._counted}
        return self.run(_climb, search, rules, np.full(len(self), leave_stragglers), basis, narrow=not plain, **options)

    def values(self, points: Floats) -> tuple[Floats, Floats]:
        """The objective and its rounding error at (datasets, k, coordinates). Minus infinity where it is not finite.

        The error is then zero outside the support, and infinite where the value could not be computed.
        """
        value, noise = self.raw_values(points)
        finite, failed = np.isfinite(value) & np.isfinite(points).all(-1), np.isnan(value) & np.isposinf(noise)
        return np.where(finite, value, -np.inf), np.where(finite | failed, noise, 0.0)

    def raw_values(self, points: Floats) -> tuple[Floats, Floats]:
        parts = []
        for first in range(0, points.shape[1], POINTS_PER_CALL):
            some = points[:, first : first + POINTS_PER_CALL]
            padded = np.pad(some, [(0, 0), (0, POINTS_PER_CALL - some.shape[1]), (0, 0)])
            found = self.run(_values, padded, np.full(len(self), some.shape[1]), narrow=True, counted=self._counted)
            parts.append(found[..., : some.shape[1]])
        value, noise = np.concatenate(parts, -1).swapaxes(0, 1)
        return value, noise

    def move(self, points: Floats, steps: Floats) -> Floats:
        """Step from points, along any leading axes. Held coordinates stay."""
        points, steps = np.broadcast_arrays(points, steps)
        free = self.free.reshape(len(self), *[1] * (points.ndim - 2), -1)
        return np.where(free & (steps != 0), self.box.move(points.T, steps.T).T, points)

    @property
    def _counted(self) -> bool:
        return FREQUENCY in self.batch.row_shapes

    def _is_rescaled(self) -> bool:
        return self._counted and bool((_frequency_unit(self.batch.column(FREQUENCY).astype(float)) != 1).any())


def begin(point: Floats) -> Search:
    return Search(point, np.zeros(point.shape), np.zeros(len(point)), np.zeros(len(point), int))


def conclude(climb: Climb) -> Outcome:
    """The outcome of a climb: converged, or not."""
    converged, point = climb.stop == Stop.CONVERGED, climb.search.point
    last = np.where(converged[:, None], climb.estimate, point)
    return Outcome(
        status=np.where(converged, Status.CONVERGED, Status.NOT_CONVERGED).astype(np.int8),
        last=last,
        estimate=last.copy(),
        value=climb.derivatives.value + np.where(converged, climb.gain, 0.0),
        noise=np.zeros(len(point)),
        unbounded=np.zeros(len(point), bool),
        curvature=climb.derivatives.curvature,
        covariance=climb.covariance,
        no_estimate=np.zeros(point.shape, bool),
        no_error=np.zeros(point.shape, bool),
        steps=climb.search.steps,
    )


def _climb(
    objective: Objective,
    search: Search,
    rules: Rules,
    leave_stragglers: jax.Array,
    basis: jax.Array | None,
    *,
    curvature: Curvature | None,
    surrogate: Surrogate | None,
    dtype: Any,
    counted: bool,
) -> tuple[Climb, Totals]:
    scaled = _in_plain_units(objective) if counted else objective
    rules = rules._replace(last_step=jnp.where(objective.valid, rules.last_step, 0))
    search, rules, basis = jax.tree.map(lambda array: jnp.moveaxis(array, 0, -1), (search, rules, basis))
    exact = scaled.evaluator(dtype) if basis is None else partial(_along, scaled.summarised(), basis)

    def evaluate(point: jax.Array) -> Derivatives:
        found = surrogate(objective, point.T, rules.free.T) if surrogate else exact(point)
        if curvature:
            return found._replace(curvature=curvature(objective, point.T).T * (objective.unit / scaled.unit))
        return found

    stragglers = jnp.where(leave_stragglers[0], len(leave_stragglers) // 8, 0)
    climb = newton.climb(evaluate, Solver(objective.likelihood.layout.box, rules, basis), search, stragglers)
    return jax.tree.map(jnp.transpose, climb), Totals(objective.valid, objective.count, scaled.unit)


def _along(objective: Objective, basis: jax.Array, point: jax.Array) -> Derivatives:
    """With the score in forward mode, which turns each row's slopes before it sums them.

    Reverse mode turns the sums, and the basis then magnifies the ways in which each of them was rounded.
    """
    found, box = objective.along(basis, point), objective.likelihood.layout.box
    if any(part and part.is_reverse_only for part in (objective.likelihood.density, objective.likelihood.prior)):
        return found

    def score(density: Density, columns: Row, weight: jax.Array, point: jax.Array, basis: jax.Array) -> jax.Array:
        return jax.jacfwd(lambda step: general.summed(density, box.move(point, basis @ step), columns, weight))(
            jnp.zeros_like(point)
        )

    forward = objective.total(score, point.T, jnp.moveaxis(basis, -1, 0)).T
    return found._replace(score=jnp.where(jnp.isnan(forward), found.score, forward))


def _in_plain_units(objective: Objective) -> Objective:
    """Without the common factor of frequencies that are all huge or all tiny, which moves no maximum."""
    rows, scaled = objective.rows, copy(objective)
    assert rows.frequency is not None
    unit = _frequency_unit(rows.frequency)
    scaled.rows, scaled.unit = replace(rows, weight=rows.weights() / unit[:, None]), objective.unit * unit
    return scaled


def _frequency_unit(frequency: NumpyOrJax) -> NumpyOrJax:
    xp, counts = frequency.__array_namespace__(), frequency > 0
    least, most = xp.where(counts, frequency, np.inf).min(1), xp.where(counts, frequency, 0.0).max(1)
    unit = xp.where(least > _ORDINARY_FREQUENCY, least, xp.where(most < 1 / _ORDINARY_FREQUENCY, most, 1.0))
    return xp.where(most > 0, unit, 1.0)


def _values(objective: Objective, points: jax.Array, count: jax.Array, *, counted: bool) -> jax.Array:
    objective = (_in_plain_units(objective) if counted else objective).summarised()

    def fill(k: jax.Array, found: jax.Array) -> jax.Array:
        return found.at[..., k].set(jnp.stack(objective.value_and_noise(points[:, k]), 1))

    return lax.fori_loop(0, count[0], fill, jnp.zeros((len(points), 2, POINTS_PER_CALL)))
