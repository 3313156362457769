"""Newton's method inside a trust region, with one evaluation for each iteration (Nocedal and Wright, 2006, chapter 4).

The step is H⁻¹ g for the score g and the curvature H. It stops when the Newton decrement √(g' H⁻¹ g), the distance to
the maximum in standard errors, is small and H is steady and positive definite. No tolerance is in a parameter's units.
The solver only certifies regular maxima. Wherever else it stops, the caller finds out why.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._backend.fusion import once
from autolik._core.linalg import diagonal, dot, identity, invert, times, total
from autolik._core.objective import Derivatives, Objective, Remembering, transposed
from autolik._core.trust_region import damped_step
from autolik._parameters.box import Box
from autolik._types import NumpyOrJax

TOLERANCE = 1e-6  # the distance to the maximum, in standard errors
_LEAST_PIVOT = 1e-8  # of the scaled curvature; below it, rounding would reach the standard errors
_STEADY = 0.01  # how much the curvature may change over the last step
_JITTER = 3e-8  # in standard errors, for each coordinate
_LONGEST_JITTER = 1e-7  # and for all together: the search must end within the tolerance in spite of it
_LONGEST_LOG_STEP = 3.0


class Stop(IntEnum):
    NOT_YET = 0
    CONVERGED = 1
    DRIFTING = 2  # gains dwindle while the curvature keeps changing, as on the way to a bound or to infinity
    STALLED = 3
    NOT_FINITE = 4


class Search(NamedTuple):
    """All that is needed to go on from where the solver stopped."""

    point: NumpyOrJax
    scale: NumpyOrJax  # the metric of the trust region; zero to begin
    radius: NumpyOrJax  # zero to begin
    steps: NumpyOrJax


class Rules(NamedTuple):
    """What is asked for each dataset."""

    free: NumpyOrJax  # which coordinates, or directions of the basis, may move
    last_step: NumpyOrJax
    tolerance: NumpyOrJax
    patient: NumpyOrJax  # go on while drifting, and spend more on each step


class Solution(NamedTuple):
    search: Search
    stop: NumpyOrJax
    derivatives: Derivatives  # at the point, as evaluated
    estimate: NumpyOrJax  # one more Newton step on
    gain: NumpyOrJax  # what that step adds to the value
    covariance: NumpyOrJax  # of box coordinates
    unit: NumpyOrJax = None  # of the objective
    n: NumpyOrJax = None  # for the caller to add: the number of observations, and whether they are usable
    valid: NumpyOrJax = None


class _Proposal(NamedTuple):
    step: NumpyOrJax
    slope: NumpyOrJax  # score @ step
    gain: NumpyOrJax  # as the quadratic model predicts it
    full: NumpyOrJax  # it is Newton's step, unshortened


class _State(NamedTuple):
    search: Search
    stop: NumpyOrJax
    derivatives: Derivatives
    newton: _Newton
    proposal: _Proposal
    begun: NumpyOrJax  # the start has been evaluated


class _Newton(NamedTuple):
    """What the quadratic model at a point says."""

    step: NumpyOrJax
    inverse: NumpyOrJax
    pivots: NumpyOrJax
    distance: NumpyOrJax  # the Newton decrement: to the maximum, in standard errors. Infinite if there is none
    regular: NumpyOrJax


def begin(point: NumpyOrJax) -> Search:
    zeros = partial(np.zeros, dtype=point.dtype)
    return Search(point, zeros(point.shape), zeros(len(point)), np.zeros(len(point), int))


def off_zero(point: NumpyOrJax) -> NumpyOrJax:
    """Autodiff takes a wrong slope at exactly zero in formulas built from abs and max, as NumPyro's logits are."""
    return point.__array_namespace__().where(point == 0, float(np.finfo(point.dtype).tiny) ** 0.65, point)


def solve(objective: Objective, search: Search, rules: Rules, stragglers: jax.Array | int = 0) -> Solution:
    """Iterate until no more than `stragglers` datasets are still under way. Arrays have a leading dataset axis."""
    search, rules, basis = jax.tree.map(lambda x: x.transpose(*range(1, x.ndim), 0), (search, rules, objective.basis))
    solver, evaluate = _Solver(objective.box, rules, basis), Remembering.of(objective.evaluator())

    def step(carried: tuple[_State, Any]) -> tuple[_State, Any]:
        found, memory = evaluate.follow(solver.trial(carried[0]), carried[1])
        return solver.advance(carried[0], found), memory

    loop = _python_loop if objective.on_host else lax.while_loop
    begun = solver.begin(search), evaluate.blank(search.point)
    end, _ = loop(lambda carried: solver.goes_on(carried[0], stragglers), step, begun)
    return solver.finish(end)._replace(unit=objective.unit)


def _python_loop[T](goes_on: Callable[[T], jax.Array], step: Callable[[T], T], state: T) -> T:
    while goes_on(state):
        state = step(state)
    return state


_traced_once = partial(jax.jit, inline=True)  # for all models with the same bounds


class _Solver(NamedTuple):
    """Arrays have the dataset axis last. With a `basis`, steps and derivatives are along its columns."""

    box: Box
    rules: Rules
    basis: jax.Array | None = None

    def begin(self, search: Search) -> _State:
        size, width = search.point.shape
        number, vector, matrix = (np.zeros((*[size] * rank, width), search.point.dtype) for rank in range(3))
        newton = _Newton(vector, matrix, vector, number, number > 0)
        standing = _Proposal(vector, number, number, number > 0)
        return _State(search, number.astype(np.int8), Derivatives(number, vector, matrix), newton, standing, np.False_)

    @_traced_once
    def goes_on(self, state: _State, stragglers: jax.Array) -> jax.Array:
        return ~state.begun | (self._under_way(state).sum() > stragglers)

    def _under_way(self, state: _State) -> jax.Array:
        return (state.stop == Stop.NOT_YET) & (state.search.steps < self.rules.last_step)

    @_traced_once
    def trial(self, state: _State) -> jax.Array:
        """The point to evaluate next."""
        return once(self._move(state.search.point, state.proposal.step))

    @_traced_once
    def advance(self, state: _State, found: Derivatives) -> _State:
        """Accept or reject the trial point, decide whether to stop, and propose the next step."""
        old, first, stepping = state.search, ~state.begun, self._under_way(state) & state.begun
        trial, found = self.trial(state), once(found)
        score, curvature = self._in_steps(trial, found)
        finite = jnp.isfinite(once(found.value + total(score + total(curvature))))
        ratio = once(jnp.where(finite, self._merit(state, found.value, score), -np.inf))
        accepted = stepping & (ratio > 1e-4)
        keep = partial(jnp.where, accepted | first)
        point, derivatives = jax.tree.map(keep, (trial, found), (old.point, state.derivatives))

        score, curvature = once(self._in_steps(point, derivatives))
        natural = once(_natural_scale(score, curvature))
        newton = _newton(score, curvature, natural)
        # A metric that remembers stronger curvature keeps the search off plateaus.
        scale = once(jnp.maximum(natural, old.scale * jnp.where(accepted, 0.5, 1.0)))
        radius = jnp.where(stepping, _next_radius(old.radius, _length(state.proposal.step * scale), ratio), old.radius)
        radius = once(jnp.where(radius > 0, radius, jnp.maximum(_length(score / scale), 1.0)))
        search = Search(point, scale, radius, old.steps + stepping)

        going = (state.stop == Stop.NOT_YET) & (finite | ~first)
        proposal = self._propose(search, score, curvature, newton, going)
        # Too small to matter at a regular maximum, but it moves far on a plateau, where the score has rounded to zero.
        jitter = jnp.where(search.steps % 2, -2 * _jitter(len(point)), _jitter(len(point))) / natural
        proposal = proposal._replace(step=proposal.step + jnp.where(proposal.full & self.rules.free, jitter, 0.0))
        stop = jnp.where(first & ~finite, Stop.NOT_FINITE, self._verdict(state, accepted, newton, proposal))
        stop = jnp.where(state.stop == Stop.NOT_YET, stop, state.stop).astype(np.int8)
        return _State(search, stop, derivatives, newton, proposal, jnp.array(True))

    @_traced_once
    def finish(self, state: _State) -> Solution:
        point, newton, free = state.search.point, state.newton, self.rules.free
        covariance = jnp.where(free & free[:, None], newton.inverse, 0.0)
        if self.basis is not None:
            covariance = jnp.einsum("iat,abt,jbt->ijt", self.basis, covariance, self.basis)
            free = (self.basis != 0).any(1)
        slope = jnp.where(free, self.box.slope(point), 0.0)
        covariance = covariance * slope * slope[:, None]
        estimate = self._move(point, newton.step)
        gain = newton.distance**2 / 2
        return transposed(Solution(state.search, state.stop, state.derivatives, estimate, gain, covariance))

    def _merit(self, state: _State, value: jax.Array, score: jax.Array) -> jax.Array:
        """The gain of the proposed step over the gain predicted.

        Close to the maximum, rounding can swamp the gain. The slopes at both ends then measure it better.
        """
        proposal, gain = state.proposal, value - state.derivatives.value
        by_slopes = (proposal.slope + dot(score, proposal.step)) / 2 / proposal.gain
        near = proposal.full & (proposal.gain < 0.05) & (gain > -0.05)
        trusted = near & ((abs(by_slopes - 1) < 0.3) | (state.newton.distance < 10 * self.rules.tolerance))
        return jnp.where(trusted, 1.0, gain / proposal.gain)

    def _propose(
        self, search: Search, score: jax.Array, curvature: jax.Array, newton: _Newton, going: jax.Array
    ) -> _Proposal:
        """Newton's step, shortened to the radius. It is damped instead where it leads to no maximum."""
        scale, radius, definite = search.scale, search.radius, newton.distance < np.inf
        fits = definite & (_length(newton.step * scale) <= radius)
        damp = going & ~fits & (self.rules.patient | ~definite)
        damped = damped_step(score / scale, curvature / (scale * scale[:, None]), radius, damp) / scale
        step = jnp.where(damp, damped, newton.step)
        room = jnp.where(damp, 1.5, 1.0) * radius / _length(step * scale)
        shrink = once(jnp.minimum(1.0, jnp.minimum(room, _LONGEST_LOG_STEP / self._in_logs(step))))
        step = once(step * shrink)
        slope = dot(score, step)
        return _Proposal(step, slope, slope - dot(step, times(curvature, step)) / 2, fits & (shrink == 1))

    def _verdict(self, state: _State, accepted: jax.Array, newton: _Newton, proposal: _Proposal) -> jax.Array:
        before, distance = state.newton.distance, newton.distance
        change, close = abs(newton.pivots / state.newton.pivots - 1).max(0), distance <= self.rules.tolerance
        # On a ridge the jitter alone makes a curvature, which looks steady if the distance has not changed.
        moved = (abs(distance - before) >= 0.2 * distance) | (distance > TOLERANCE)
        steady = accepted & state.proposal.full & moved & (change < _STEADY)
        converged = steady & close & newton.regular & (self._in_logs(newton.step) < 0.1)
        drifting = accepted & ~self.rules.patient & (before < 0.15) & (distance > 0.3 * before) & (change > 0.4)
        stalled = (~proposal.full & ~(proposal.gain > 1e-13)) | (close & ~newton.regular)
        return jnp.where(converged, Stop.CONVERGED, jnp.where(drifting, Stop.DRIFTING, stalled * int(Stop.STALLED)))

    def _in_box(self, step: jax.Array) -> jax.Array:
        return step if self.basis is None else times(self.basis, step)

    def _in_logs(self, step: jax.Array) -> jax.Array:
        """The longest part of a step in a bounded coordinate, which has no units."""
        return jnp.where(self.box.bounded[:, None], abs(self._in_box(step)), 0.0).max(0)

    def _move(self, point: jax.Array, step: jax.Array) -> jax.Array:
        stride = self._in_box(step)
        return jnp.where(stride == 0, point, self.box.move(point, stride))

    def _in_steps(self, point: jax.Array, found: Derivatives) -> tuple[jax.Array, jax.Array]:
        """Score and curvature in the coordinates of a step, with those that are held made inert."""
        score, curvature = self.box.to_steps(point, *found[1:]) if self.basis is None else found[1:]
        free = self.rules.free
        return jnp.where(free, score, 0.0), jnp.where(free & free[:, None], curvature, identity(len(point)))


def _newton(score: jax.Array, curvature: jax.Array, scale: jax.Array) -> _Newton:
    unscale = (1 / scale) * (1 / scale)[:, None]
    inverse, pivots = invert(curvature * unscale)
    inverse = once(inverse * unscale)
    step, least = once(times(inverse, score)), pivots.min(0)
    distance = once(jnp.where(least > 0, jnp.sqrt(abs(dot(score, step))), np.inf))
    return _Newton(step, inverse, pivots * scale**2, distance, least > _LEAST_PIVOT)


def _jitter(size: int) -> NumpyOrJax:
    """Its signs follow no pattern, so that correlated coordinates do not add up to a longer step."""
    return np.sign(np.cos(np.arange(size) ** 2))[:, None] * min(_JITTER, _LONGEST_JITTER / size**0.5)


def _length(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(dot(vector, vector))


def _natural_scale(score: jax.Array, curvature: jax.Array) -> jax.Array:
    """For each coordinate, the inverse of a step that changes the objective by about one."""
    bend = abs(diagonal(curvature))
    return jnp.where(bend > 0, jnp.sqrt(bend), jnp.where(score == 0, 1.0, abs(score)))


def _next_radius(radius: jax.Array, length: jax.Array, ratio: jax.Array) -> jax.Array:
    grown = jnp.maximum(jnp.where(ratio > 0.75, 3.0, 1.0) * length, jnp.minimum(radius, 1.0))
    peak = jnp.where(ratio > -8, jnp.minimum(1 / (2 - ratio), 0.5), 0.1)  # of the parabola through the two values
    return jnp.where(ratio > 0.25, grown, peak * length)
