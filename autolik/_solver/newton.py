"""Safeguarded Newton-Raphson: one evaluation per iteration, inside a trust region.

Every tolerance is in units of log-likelihood or of standard errors, never in those of a parameter. The solver only
certifies regular maxima. Wherever else it stops, the caller finds out why.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Derivatives
from autolik._parameters.box import Box
from autolik._solver.linalg import diagonal, dot, identity, invert, times, total
from autolik._solver.trust_region import damped_step
from autolik._types import NumpyOrJax

TOLERANCE = 1e-6  # the distance to the maximum, in standard errors
_LEAST_PIVOT = 1e-8  # of the scaled curvature; below it, rounding would reach the standard errors
_STEADY = 0.01  # how much the curvature may change over the last step
_JITTER = 3e-8  # in standard errors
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


class Climb(NamedTuple):
    search: Search
    stop: NumpyOrJax
    derivatives: Derivatives  # at the point, as evaluated
    estimate: NumpyOrJax  # one more Newton step on
    gain: NumpyOrJax  # what that step adds to the value
    covariance: NumpyOrJax  # of box coordinates


class _Proposal(NamedTuple):
    step: jax.Array
    slope: jax.Array  # score @ step
    gain: jax.Array  # as the quadratic model predicts it
    full: jax.Array  # it is Newton's step, unshortened


class _State(NamedTuple):
    search: Search
    stop: jax.Array
    derivatives: Derivatives
    pivots: jax.Array
    distance: jax.Array  # the Newton decrement: to the maximum, in standard errors
    proposal: _Proposal
    begun: jax.Array
    inverse: jax.Array
    newton: jax.Array


def climb(
    evaluate: Callable[[jax.Array], Derivatives],
    box: Box,
    search: Search,
    rules: Rules,
    stragglers: jax.Array | int = 0,
    basis: jax.Array | None = None,
) -> Climb:
    """Iterate until no more than `stragglers` datasets are still under way.

    With a `basis`, steps are taken along its columns, and `evaluate` gives derivatives in those.
    """
    size, width = search.point.shape
    free, both_free = rules.free, rules.free & rules.free[:, None]
    bounded = box.bounded[:, None]

    def in_box(step: jax.Array) -> jax.Array:
        return step if basis is None else times(basis, step)

    def in_logs(step: jax.Array) -> jax.Array:
        return jnp.where(bounded, abs(in_box(step)), 0.0).max(0)

    def move(point: jax.Array, step: jax.Array) -> jax.Array:
        stride = in_box(step)
        return jnp.where(stride == 0, point, box.move(point, stride))

    def localise(point: jax.Array, found: Derivatives) -> tuple[jax.Array, jax.Array]:
        score, curvature = found[1:] if basis is not None else box.to_steps(point, found.score, found.curvature)
        return jnp.where(free, score, 0.0), jnp.where(both_free, curvature, identity(size))

    def under_way(state: _State) -> jax.Array:
        return (state.stop == Stop.NOT_YET) & (state.search.steps < rules.last_step)

    def iterate(state: _State) -> _State:
        old, proposal, first = state.search, state.proposal, ~state.begun
        stepping = under_way(state) & state.begun
        trial = move(old.point, proposal.step)
        found = evaluate(trial)
        score, curvature = localise(trial, found)
        finite = jnp.isfinite(found.value + total(score + total(curvature)))
        ratio = _merit(
            proposal, found.value - state.derivatives.value, dot(score, proposal.step), state.distance, rules
        )
        ratio = jnp.where(finite, ratio, -np.inf)
        accepted = stepping & (ratio > 1e-4)
        point, derivatives = jax.tree.map(
            lambda new, kept: jnp.where(accepted | first, new, kept), (trial, found), (old.point, state.derivatives)
        )

        score, curvature = localise(point, derivatives)
        natural = _natural_scale(score, curvature)
        inverse, pivots = invert(curvature / (natural * natural[:, None]))
        inverse, definite, regular = (
            inverse / (natural * natural[:, None]),
            (pivots > 0).all(0),
            (pivots > _LEAST_PIVOT).all(0),
        )
        newton, pivots = times(inverse, score), pivots * natural**2
        distance = jnp.where(definite, jnp.sqrt(abs(dot(score, newton))), np.inf)

        # A metric that remembers stronger curvature keeps the search off plateaus.
        scale = jnp.maximum(natural, old.scale * jnp.where(accepted, 0.5, 1.0))
        radius = _next_radius(old.radius, _length(proposal.step * scale), ratio, stepping)
        radius = jnp.where(radius > 0, radius, jnp.maximum(_length(score / scale), 1.0))
        steps = old.steps + stepping

        fits = definite & (_length(newton * scale) <= radius)
        damp = ~fits & (rules.patient | ~definite) & (state.stop == Stop.NOT_YET) & (finite | ~first)
        damped = damped_step(score / scale, curvature / (scale * scale[:, None]), radius, damp) / scale
        step = jnp.where(damp, damped, newton)
        shrink = jnp.minimum(
            1.0,
            jnp.minimum(jnp.where(damp, 1.5, 1.0) * radius / _length(step * scale), _LONGEST_LOG_STEP / in_logs(step)),
        )
        step, full = step * shrink, fits & (shrink == 1)
        slope = dot(score, step)
        gain = slope - dot(step, times(curvature, step)) / 2
        # Too small to matter at a regular maximum, but it moves far on a plateau, where the score has rounded to zero.
        jitter = jnp.where(full & free, jnp.where(steps % 2, -2 * _JITTER, _JITTER) / natural, 0.0)

        change = abs(pivots / state.pivots - 1).max(0)
        close = distance <= rules.tolerance
        # The curvature is steady over a real step. Equal distances could hide a ridge, by the jitter alone.
        moved = (abs(distance - state.distance) >= 0.2 * distance) | (distance > TOLERANCE)
        converged = accepted & proposal.full & close & regular & (change < _STEADY) & moved & (in_logs(newton) < 0.1)
        drifting = (
            accepted & ~rules.patient & (state.distance < 0.15) & (distance > 0.3 * state.distance) & (change > 0.4)
        )
        stalled = (~full & ~(gain > 1e-13)) | (close & ~regular)
        stop = jnp.select(
            [state.stop != Stop.NOT_YET, first & ~finite, converged, drifting, stalled],
            [state.stop, Stop.NOT_FINITE, Stop.CONVERGED, Stop.DRIFTING, Stop.STALLED],
            Stop.NOT_YET,
        ).astype(np.int8)
        search = Search(point, scale, radius, steps)
        proposal = _Proposal(step + jitter, slope, gain, full)
        return _State(search, stop, derivatives, pivots, distance, proposal, jnp.array(True), inverse, newton)

    number, vector, matrix = (jnp.zeros((*[size] * rank, width)) for rank in range(3))
    standing = _Proposal(vector, number, number, number > 0)
    start = _State(
        search,
        number.astype(np.int8),
        Derivatives(number, vector, matrix),
        vector,
        number,
        standing,
        jnp.array(False),
        matrix,
        vector,
    )
    end = lax.while_loop(lambda state: ~state.begun | (under_way(state).sum() > stragglers), iterate, start)

    point, covariance = end.search.point, jnp.where(both_free, end.inverse, 0.0)
    if basis is not None:
        covariance = jnp.einsum("iat,abt,jbt->ijt", basis, covariance, basis)
    slope = box.slope(point)
    covariance = covariance * slope * slope[:, None]
    return Climb(end.search, end.stop, end.derivatives, move(point, end.newton), end.distance**2 / 2, covariance)


def _length(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(dot(vector, vector))


def _natural_scale(score: jax.Array, curvature: jax.Array) -> jax.Array:
    """For each coordinate, the inverse of a step that changes the objective by about one."""
    bend = abs(diagonal(curvature))
    return jnp.where(bend > 0, jnp.sqrt(bend), jnp.where(score == 0, 1.0, abs(score)))


def _merit(proposal: _Proposal, gain: jax.Array, slope: jax.Array, distance: jax.Array, rules: Rules) -> jax.Array:
    """The gain of a step over the gain predicted.

    Close to the maximum, rounding can swamp the gain. The slopes at both ends then measure it better.
    """
    by_slopes = (proposal.slope + slope) / 2 / proposal.gain
    near = proposal.full & (proposal.gain < 0.05) & (gain > -0.05)
    trusted = near & ((abs(by_slopes - 1) < 0.3) | (distance < 10 * rules.tolerance))
    return jnp.where(trusted, 1.0, gain / proposal.gain)


def _next_radius(radius: jax.Array, length: jax.Array, ratio: jax.Array, stepped: jax.Array) -> jax.Array:
    # After a loss, the peak of the parabola through the two values.
    factor = jnp.where(ratio > 0.75, 3.0, jnp.where(ratio > 0.25, 1.0, jnp.clip(1 / (2 - ratio), 0.1, 0.5)))
    new = jnp.where(
        ratio > 0.25, jnp.maximum(factor * length, jnp.minimum(radius, 1.0)), jnp.nan_to_num(factor, nan=0.1) * length
    )
    return jnp.where(stepped, new, radius)
