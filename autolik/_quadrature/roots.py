"""Find the kinks, jumps and edges of a density, as the roots of its switches."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from autolik._quadrature.bulk import between, grid
from autolik._quadrature.integrand import EPSILON, Integrand, Outline, detach

_SAME = 16 * EPSILON  # the relative distance within which roots differ only by rounding
_BISECTIONS = 68  # from any two magnitudes to neighbouring floats
_MOST_ROUNDS = 3  # the roots of one round bracket those of the next, as that of z does for |z| - k
_SPARE_SLOTS = 2
_ROOM = 64  # in margins of rounding: enough floats to place the nodes of a panel
_TINY = 1e-200  # stands for rounding at zero


class Roots(NamedTuple):
    """One slot for each root that there may be."""

    at: Array  # NaN in an empty slot
    switch: Array  # whose root it is
    slope: Array  # of that switch


def make_room(outline: Outline, low: Array) -> Array:
    """The start of a range, moved by a hair so that a root which sits on it lies inside.

    A root on the other end lies outside. So where ranges meet at a kink, all derivatives are taken from one side.
    """
    if not (outline.switches and outline.moving):
        return low
    margin = 2 * _SAME * abs(low) + _TINY
    before, after = detach(outline.switches)(low + margin * jnp.array([-1, 1]))[:, : outline.moving]
    return jnp.where((jnp.sign(before) * jnp.sign(after) < 0).any(), low - _ROOM * margin, low)


def locate(density: Integrand, outline: Outline) -> Roots:
    if outline.switches is None:
        return Roots(jnp.zeros(0), jnp.zeros(0, int), jnp.zeros(0))
    switches, coarse = detach(outline.switches), grid(density, 0)
    count, slots = jax.eval_shape(switches, coarse).shape[1], outline.roots + _SPARE_SLOTS

    def own(at: Array, switch: Array) -> Array:
        return switches(at)[jnp.arange(len(at)), switch]

    def search(state: tuple[Array, Array, Array], _: None) -> tuple[tuple[Array, Array, Array], None]:
        points = jnp.sort(jnp.append(coarse, state[0]))
        values = switches(points).T
        known, negative = ~jnp.isnan(values), values < 0
        changes = (negative[:, 1:] != negative[:, :-1]) & known[:, 1:] & known[:, :-1]
        passed = jnp.cumsum(changes.ravel())
        switch, left = jnp.divmod((passed <= jnp.arange(slots)[:, None]).sum(axis=1) % changes.size, changes.shape[1])
        rising = negative[switch, left]

        def halve(_: int, ends: Array) -> Array:
            middle = between(density, *ends)
            before = (own(middle, switch) < 0) == rising
            return jnp.where(jnp.stack([before, ~before]), middle, ends)

        ends = lax.fori_loop(0, _BISECTIONS, halve, points[jnp.stack([left, left + 1])])
        return (ends, switch, jnp.arange(slots) < passed[-1]), None

    nothing = (jnp.full((2, slots), density.low), jnp.zeros(slots, int), jnp.zeros(slots, bool))
    (ends, switch, found), _ = lax.scan(search, nothing, length=min(count, _MOST_ROUNDS))
    gaps = abs(jax.vmap(own, (0, None))(ends, switch))
    at = jnp.where(gaps[0] < gaps[1], ends[0], ends[1])
    if density.discrete:
        return Roots(jnp.where(found, at, jnp.nan), switch, jnp.ones(slots))

    slope = outline.differentiate(lambda step: own(at + step, switch))(0.0)
    # A switch may also jump across zero, at a root of another.
    found &= (slope != 0) & jnp.isfinite(slope) & (gaps.min(axis=0) <= 1e-9 * (1 + abs(slope * at)))
    found &= (at - density.low > _SAME * abs(at)) & (density.high - at > _SAME * abs(at))
    repeated = jnp.tril(found & (abs(at - at[:, None]) <= _SAME * abs(at)), -1).any(axis=1)
    return Roots(jnp.where(found & ~repeated, at, jnp.nan), switch, slope)
