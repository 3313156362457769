"""Divide a density's range into panels and tails."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from autolik._quadrature import mesh, roots, tails
from autolik._quadrature.bulk import Bulk, find_bulk, highest_peak
from autolik._quadrature.integrand import Integrand, Outline, detach
from autolik._quadrature.panel import Nodes, Panel
from autolik._quadrature.roots import Roots
from autolik._quadrature.tails import Tails

_COMPONENT_REACH = 6.0  # in widths, at which a normal has fallen by e^36
_MOST_SCANS, _SCANS_WITH_ROOTS = 256, 8  # for a support, before it is taken to be empty
_MOST_CUT = 12  # components that get panels of their own. The narrowest do
_SEEN = 64  # a panel of up to so many widths has a node close enough to a peak to show it


class Partition(NamedTuple):
    density: Integrand  # whose range stops where the tails begin
    roots: Roots
    tails: Tails
    panels: Panel
    samples: Nodes
    log_errors: Array  # absolute, for each integrand
    diverges: Array
    empty: Array  # no point of the range has any density


def partition(density: Integrand, outline: Outline) -> Partition:
    switches = roots.locate(density, outline)
    cuts = jnp.append(switches.at, switches.at + 1) if density.discrete else switches.at
    # A support that is narrow and far away lies between two roots.
    ordered = jnp.sort(switches.at)
    hints = jnp.append(ordered, (ordered[1:] + ordered[:-1]) / 2)
    modes, widths = _components(density, outline, hints)
    narrowest = jnp.argsort(widths.sum(axis=1))[:_MOST_CUT] if len(modes) > _MOST_CUT else slice(None)
    flanks = modes[:, None] + _COMPONENT_REACH * widths * jnp.array([-1, 1])
    cuts, hints = jnp.concatenate([cuts, modes[narrowest], flanks[narrowest].ravel()]), jnp.append(hints, modes)

    beyond = tails.fit(density, hints)
    ends = jnp.stack([density.low, density.high])
    low, high = jnp.where(beyond.used, beyond.horizons, ends)
    density = density._replace(low=low, high=high)
    found = find_bulk(density, hints, _SCANS_WITH_ROOTS if outline.switches else _MOST_SCANS)
    found = found._replace(outside=jnp.where(beyond.used & ~density.endless, ends, found.outside))  # pivot on the pole

    panels, samples, log_errors = mesh.build(density, found, cuts)
    log_cut_off = jax.vmap(partial(_log_cut_off, density, found))(panels, samples)
    log_errors = logsumexp(jnp.vstack([log_errors, log_cut_off]), axis=0)
    log_unseen = _log_unseen(density, panels, modes, widths.mean(axis=1)) if len(modes) > _MOST_CUT else jnp.zeros(0)
    log_errors = log_errors.at[0].set(logsumexp(jnp.concatenate([beyond.log_error, log_unseen, log_errors[:1]])))
    diverges = beyond.diverges.any() | (found.peak == jnp.inf)
    return Partition(density, switches, beyond, panels, samples, log_errors, diverges, found.peak == -jnp.inf)


def _components(density: Integrand, outline: Outline, hints: Array) -> tuple[Array, Array]:
    """The mode of each component and its two widths, or NaN if it has none."""
    if outline.components is None:
        return jnp.zeros(0), jnp.zeros((0, 2))
    components = detach(outline.components)

    def peak(index: Array) -> tuple[Array, Array]:
        found = highest_peak(density._replace(logpdf=lambda y: components(y)[:, index]), hints, scans=1)
        mode, widths = (jnp.where(jnp.isfinite(found.peak), part, jnp.nan) for part in (found.mode, found.widths))
        return mode, widths

    return jax.vmap(peak)(jnp.arange(jax.eval_shape(components, density.low[None]).shape[1]))


def _log_unseen(density: Integrand, panels: Panel, modes: Array, widths: Array) -> Array:
    """The log of the mass around each mode that may lie between the nodes of a long panel."""
    holds = (panels.start <= modes[:, None]) & (modes[:, None] < panels.stop)
    unseen = (holds & (panels.stop - panels.start > _SEEN * widths[:, None])).any(axis=1)
    return jnp.where(unseen, density.log_values(modes) + jnp.log(2 * widths), -jnp.inf)


def _log_cut_off(density: Integrand, found: Bulk, panel: Panel, sampled: Nodes) -> Array:
    """The log of what each integrand may hold past the last float of the support, where no tail stands for it.

    Each is continued as the power law through the panel's two ends.
    """
    ends = jnp.stack([panel.start, panel.stop - density.discrete])
    limits = jnp.stack([density.low, density.high])
    at_horizon = jnp.abs(ends) == density.horizon
    cut_short = (ends == limits) & at_horizon
    if not density.discrete:
        cut_short |= (ends == found.inside) & (ends != limits)
    cut_short &= panel.stop > panel.start

    log_distance = jnp.where(at_horizon.any(), jnp.log(jnp.abs(ends)), panel.log_distance(ends))
    log_mass = sampled.log_density[jnp.array([0, -1])] + log_distance
    log_heights = log_mass[:, None] + jnp.log(jnp.abs(sampled.factors[jnp.array([0, -1])]))
    decay = jnp.fmax((log_heights[::-1] - log_heights) / jnp.abs(log_distance[1] - log_distance[0]), 1e-6)
    return logsumexp(log_heights - jnp.log(decay), axis=0, where=cut_short[:, None] & jnp.isfinite(log_heights))
