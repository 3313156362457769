"""Let the nodes follow the kinks, jumps and edges that the parameters move.

Derivatives at fixed nodes miss what crosses such a point. After a change of variable that holds each of them still,
the integrand is smooth in the parameters. At the given parameters that change is the identity, so it alters no value.
This is Leibniz's rule, d/dθ ∫ f dy = ∫ ∂f/∂θ dy + (jump of f) dr/dθ at a root r, to every order at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autolik._quadrature.integrand import EPSILON, Outline, detach
from autolik._quadrature.partition import Partition
from autolik._quadrature.roots import Roots

_ORDER = 3  # of the derivatives that are exact. The gradient of a covariance needs the third
_NEGLIGIBLE_PULL = 1e-14
_BLURRED = 1e-12  # the relative distance from a root within which rounding may decide a switch's sign


class Motion(NamedTuple):
    """The first two are zeros that carry derivatives."""

    moves: Array  # of each node
    stretches: Array  # of each node's weight, relative
    used: Array


def follow(outline: Outline, parts: Partition, shares: Array) -> Motion:
    """Each panel moves as its two ends do. `shares` are those of the mass, zero for nodes that add too little."""
    panels, nodes, log_density = parts.panels, parts.samples.nodes, parts.samples.log_density
    pulls = _pull(parts, shares, jnp.stack([panels.start, panels.stop]))
    # A sliver between a root and an end holds no mass to speak of, but it grows at full speed.
    typical = jnp.sum(shares * log_density, where=shares > 0) / shares.sum()
    grows = (abs(pulls[1] - pulls[0]) > _NEGLIGIBLE_PULL).any(axis=1)
    used = (shares > 0) | (grows[:, None] & (log_density > typical + np.log(EPSILON)))

    shifts, widths = _shifts(outline, parts.roots), panels.stop - panels.start
    rates = jnp.where((grows & used.any(axis=1))[:, None], (pulls[1] - pulls[0]) / widths[:, None], 0)
    (start, stop), stretch = (pulls @ shifts)[..., None], (rates @ shifts)[:, None]
    # Measured from the nearer end, a node keeps its distance from a root to the last digit.
    after, before = nodes - panels.start[:, None], panels.stop[:, None] - nodes
    moves = jnp.where(after < before, start + stretch * after, stop - stretch * before)
    return Motion(moves, jnp.broadcast_to(stretch, nodes.shape), used)


def misses_a_root(outline: Outline, parts: Partition, shares: Array) -> Array:
    """Whether a switch changes sign within a panel, and either it or the nodes move."""
    assert outline.switches
    nodes, roots = parts.samples.nodes, parts.roots
    values = jax.vmap(detach(outline.switches))(nodes)
    clear = (shares > 0) & ~(abs(nodes[..., None] - roots.at) <= _BLURRED * abs(roots.at)).any(axis=-1)
    negative, positive = ((sign * values > 0).any(axis=1, where=clear[..., None]) for sign in (-1, 1))
    missed = (negative & positive).any(axis=0)
    nodes_move = (~jnp.isnan(roots.at) & (roots.switch < outline.moving)).any()
    return missed[: outline.moving].any() | (nodes_move & missed.any())


def _shifts(outline: Outline, roots: Roots) -> Array:
    """By the implicit function theorem: each step of the chord method makes one more derivative exact."""
    switches, found = outline.switches, ~jnp.isnan(roots.at)
    assert switches
    at, slope = jnp.where(found, roots.at, 1.0), jnp.where(found, roots.slope, 1.0)
    shifts = jnp.zeros_like(at)
    for _ in range(_ORDER):
        values = jax.vmap(switches)(at + shifts)[jnp.arange(len(at)), roots.switch]
        shifts -= jnp.where(found, values - lax.stop_gradient(values), 0) / slope
    return shifts


def _pull(parts: Partition, shares: Array, points: Array) -> Array:
    """The part of each root's shift that each point takes: one at the root, and none at the next root or end.

    It reaches only halfway to the bulk of the mass, since a distant root may move far faster than the mass does.
    """
    at, density = parts.roots.at, parts.density
    distance = jnp.einsum("pn,pnr->r", shares, jnp.sqrt(abs(parts.samples.nodes[..., None] - at))) ** 2
    gaps = jnp.append(at, jnp.stack([density.low, density.high]))[:, None] - at
    left, right = (jnp.min(side * gaps, axis=0, where=side * gaps > 0, initial=jnp.inf) for side in (-1, 1))
    offsets = points[..., None] - at
    pull = 1 - abs(offsets) / jnp.minimum(jnp.where(offsets < 0, left, right), distance / 2)
    return jnp.where(pull > 0, pull, 0)
