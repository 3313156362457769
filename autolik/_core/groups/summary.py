"""The latent parameters at the estimate of the common ones, with their errors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.groups.arrow import RIDGE, Factored, Vector
from autolik._core.groups.joint import Joint, Part
from autolik._core.groups.marginal import each_joint
from autolik._core.groups.peak import Peak
from autolik._core.tile import Tile
from autolik._types import NumpyOrJax, Row

_GROWTH = 1.2  # of a variance over one more Newton step. On the way to a bound or to infinity it is e
_TO_BOUND = 0.1  # the least log step of a drift
_INFLATED = 1e-2 / RIDGE  # a variance, over the inverse of its own curvature, that only the ridge keeps finite
_INVOLVED = 1e-8  # of the most that any level moves with a common parameter


class ByLevel(NamedTuple):
    """Of one parameter: (levels, entries), and flags for each level."""

    value: NumpyOrJax  # NaN where there is no estimate
    error: NumpyOrJax
    on_bound: NumpyOrJax
    endless: NumpyOrJax  # it has no maximum
    unidentified: NumpyOrJax
    lost: NumpyOrJax  # its mode was not found
    present: NumpyOrJax


class Summary(NamedTuple):
    levels: dict[str, ByLevel]
    restricted: NumpyOrJax  # their flat entries
    covariance: NumpyOrJax  # of those, given the other parameters
    unbounded: NumpyOrJax
    finite: NumpyOrJax  # h is, wherever the search for its mode stopped


def summarise(tile: Tile, point: jax.Array, covariance: jax.Array, unknown: jax.Array) -> Summary:
    """A kernel. `unknown` marks the common parameters that have no estimate."""
    found: Summary = each_joint(tile, _of_dataset, point, covariance, unknown)
    return found


def _of_dataset(joint: Joint, point: jax.Array, covariance: jax.Array, unknown: jax.Array) -> Summary:
    peak, latent, span = Peak.at(joint, point), joint.latent, joint.restricted_span
    z, factored, params = peak.modes.z, peak.factored, joint.likelihood.layout.unflatten(point)
    parts, restricted = joint.split(z)

    def of_restricted(z: jax.Array) -> jax.Array:
        values = [latent.value(name, x, params) for name, x in joint.restricted.by_name(z).items()]
        return jnp.concatenate(values) if values else z

    values, slopes = jax.jvp(of_restricted, (restricted,), (jnp.ones_like(restricted),))
    given_others = factored.inverse_corner()[span, span] * slopes * slopes[:, None]
    params |= {name: x.reshape(params[name].shape) for name, x in joint.restricted.by_name(values).items()}
    if latent.laws and latent.restricted:  # the spread of a random effect takes all the parameters as known
        factored = factored.reduced.factored(held=jnp.zeros(len(z.border), bool).at[span].set(True))
    blocks = _blocks(joint, factored)
    doubts = _no_doubts(joint) if latent.integrated else _doubts(peak, blocks, covariance, unknown)
    levels = {
        name: _by_level(peak, part, name, params, at[own], block[own, own], _Doubts(*(one[own] for one in doubt)))
        for part, at, block, doubt in zip(joint.groupings, parts, blocks, doubts, strict=True)
        for name, own in part.spans.items()
    }
    return Summary(levels, values, given_others, peak.modes.pole.any(), jnp.isfinite(peak.heights.sum() + peak.rest))


def _by_level(
    peak: Peak, part: Part, name: str, params: Row, z: jax.Array, covariance: jax.Array, doubts: _Doubts
) -> ByLevel:
    joint, domain, (added, step, running, flat) = peak.joint, part.domains[name], doubts

    def value_at(z: jax.Array) -> jax.Array:
        return joint.latent.value(name, z.reshape(domain.shape), params).ravel()

    value, jacobian = (jax.vmap(function, 1, -1)(z) for function in (value_at, jax.jacfwd(value_at)))
    variance = (jacobian[:, :, None] * covariance * jacobian[:, None]).sum((1, 2))
    variance += added * jnp.diagonal(jacobian).T ** 2
    end = jnp.where(step < 0, domain.low, domain.high)
    on_bound = running & (abs(step) > _TO_BOUND) & jnp.isfinite(end)
    endless = (running & ~on_bound) | peak.modes.pole
    lost = jnp.broadcast_to(~peak.modes.found & ~peak.modes.pole, part.levels)
    value = jnp.where(endless | flat | lost, np.nan, jnp.where(on_bound, end, value))
    error = jnp.where(on_bound | jnp.isnan(value), np.nan, jnp.sqrt(variance))
    found = value.T, error.T, on_bound.any(0), endless.any(0), flat.any(0), lost, joint.present(part)
    room = next(one.room for one in joint.likelihood.arrangement.groupings if one.keys == domain.per)
    return ByLevel(*(jnp.pad(x, [(0, room - part.levels)] + [(0, 0)] * (x.ndim - 1)) for x in found))


def _blocks(joint: Joint, factored: Factored) -> list[jax.Array]:
    """For each grouping, the covariance of each level's z: (entries, entries, levels)."""
    first = factored.inverse_blocks(corner := factored.inverse_corner())
    places = joint.split(Vector(first, jnp.arange(len(corner))))[0][1:]
    return [first, *(corner[at[:, None], at] for at in places)]


class _Doubts(NamedTuple):
    """About parameters that were maximised out: (entries, levels)."""

    added: jax.Array  # to the variance of z, by that of the common parameters
    step: jax.Array  # Newton's next
    running: jax.Array
    flat: jax.Array


def _no_doubts(joint: Joint) -> list[_Doubts]:
    def of_part(part: Part) -> _Doubts:
        zeros = jnp.zeros((part.size, part.levels))
        return _Doubts(zeros, zeros, zeros > 0, zeros > 0)

    return list(map(of_part, joint.groupings))


def _doubts(peak: Peak, blocks: list[jax.Array], covariance: jax.Array, unknown: jax.Array) -> list[_Doubts]:
    joint, z, arrow = peak.joint, peak.modes.z, peak.factored.reduced.arrow.entries
    step, motion = peak.factored.solve(peak.conditional.score(z)), peak.motion(lambda at: at, peak.point)[0]
    further = _blocks(joint, peak.conditional.expanded(z + step).curvature.reduced(mended=True).factored(RIDGE))
    bends = joint.split(Vector(jnp.diagonal(arrow.blocks).T, jnp.diag(arrow.corner)))[0]
    moves, found = jax.vmap(joint.split)(motion)[0], []
    for before, after, bend, stride, move in zip(blocks, further, bends, joint.split(step)[0], moves, strict=True):
        variance, later = jnp.diagonal(before).T, jnp.diagonal(after).T
        follows = abs(move) > _INVOLVED * abs(move).max(2, keepdims=True)
        flat = ~(bend > 0) | (variance * bend > _INFLATED) | (follows & unknown[:, None, None]).any(0)
        running = (later > _GROWTH * variance) & (bend > 0) & (variance * bend <= _INFLATED)
        found.append(_Doubts(jnp.einsum("iel,ij,jel->el", move, covariance, move), stride, running, flat & ~running))
    return found
