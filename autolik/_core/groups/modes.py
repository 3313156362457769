"""Maximises h over z, by Newton's method with shortened steps. With no border, each level goes at its own pace."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._backend.fusion import once
from autolik._core.groups.arrow import RIDGE, Factored, Vector
from autolik._core.groups.joint import Conditional, Expansion
from autolik._core.groups.level_sums import LevelSums
from autolik._types import Function

_TOLERANCE = 1e-12  # of the squared distance in standard errors. The last step squares it again
_BLURRED = 1e-6  # a squared distance that rounding may keep from shrinking
_NEAR = 1e-4  # and one within which it may swamp the gain
_FLAT = -1e-4  # a pivot that is only what is left of the way onto a curved ridge
_MOST_STEPS = 150
_LONGEST_LOG_STEP = 3.0
_LEAST_SHARE = 1e-30  # of a step
_POLE = 20.0  # a rise, and a way in the log of a parameter, after which a search that goes on will never end


class Modes(NamedTuple):
    """The flags are for each level of the first grouping, or for all at once if there is a border."""

    z: Vector
    found: jax.Array
    pole: jax.Array  # h has no limit there, and z is left at its start


class _State(NamedTuple):
    z: Vector
    height: jax.Array
    step: Vector
    distance: jax.Array  # squared
    share: jax.Array  # of the step, to be tried next
    found: jax.Array
    going: jax.Array
    turns: jax.Array


class Parabola(NamedTuple):
    """All of an h that is one."""

    start: Expansion
    factored: Factored


def find_modes(conditional: Conditional | LevelSums, start: Vector, known: Parabola | None = None) -> Modes:
    joint, apart = conditional.joint, not start.border.size
    integrated, bounded = joint.latent.integrated, joint.bounded

    def by_search(reduce: Function, vector: Vector) -> jax.Array:
        return reduce(vector.first, 0) if apart else reduce(jnp.append(vector.first, vector.border), 0)[None]

    def moved(z: Vector, step: Vector, share: jax.Array) -> Vector:
        return z + Vector(jnp.where(share > 0, share * step.first, 0.0), share[0] * step.border)

    def in_logs(step: Vector) -> jax.Array:
        return by_search(jnp.max, jax.tree.map(lambda logs, x: jnp.where(logs, abs(x), 0.0), bounded, step))

    def advance(state: _State, there: Expansion | None = None) -> _State:
        trial = moved(state.z, state.step, state.share)
        heights, rest, score, curvature = there or conditional.expanded(trial)
        factored = known.factored if known else joint.factored(curvature, mended=True)
        step, height = factored.solve(score), heights if apart else (heights.sum() + rest)[None]
        distance, gain = by_search(jnp.sum, jax.tree.map(jnp.multiply, score, step)), height - state.height
        enough = (gain >= 0.05 * state.share * state.distance) | ((state.distance < _NEAR) & (gain > -10 * _NEAR))
        accepted = state.going & jnp.isfinite(height + distance) & enough
        definite = by_search(jnp.min, factored.shares) > (RIDGE if integrated else _FLAT)
        ratio = jnp.where(state.turns > 0, distance / state.distance, 0.0)
        ended = accepted & ((distance < _TOLERANCE) | ((distance < _BLURRED) & (ratio > 0.8)))
        # On the way to a bound, each step gains a factor of only e. A maximum there has no integral around it.
        drifted = (ratio > 0.1) & (ratio < 0.8) & (distance > _TOLERANCE / 10) & (state.share == 1)
        found = ended & definite & ~(integrated & drifted)
        share = jnp.where(accepted, jnp.minimum(1.0, _LONGEST_LOG_STEP / in_logs(step)), state.share / 4)
        going = state.going & ~ended & (share > _LEAST_SHARE)

        def kept(new: Vector, old: Vector) -> Vector:
            return Vector(jnp.where(accepted, new.first, old.first), jnp.where(accepted[0], new.border, old.border))

        height, distance = jax.tree.map(
            partial(jnp.where, accepted), (height, distance), (state.height, state.distance)
        )
        z, step = kept(trial, state.z), kept(step, state.step)
        return _State(z, height, step, distance, share * going, state.found | found, going, state.turns + 1)

    zeros, nothing = jnp.zeros(start.first.shape[1] if apart else 1), jax.tree.map(jnp.zeros_like, start)
    begun = _State(start, zeros - np.inf, nothing, zeros, zeros, zeros > 0, zeros == 0, jnp.array(0))
    begun = advance(begun, known.start) if known else begun
    end = lax.while_loop(lambda state: state.going.any() & (state.turns < _MOST_STEPS), advance, begun)
    z = once(moved(end.z, end.step, 1.0 * end.found))
    if integrated or known or not apart:
        return Modes(z, end.found, zeros > 0)
    far = in_logs(Vector(z.first - start.first, z.border)) > _POLE
    pole = ~end.found & far & (end.height > conditional.heights(start)[0] + _POLE) & (end.distance > 0.1)
    return Modes(z._replace(first=once(jnp.where(pole, start.first, z.first))), end.found, pole)
