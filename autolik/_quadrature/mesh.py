"""Divide the support into a fixed number of panels, splitting the worst until all are resolved.

This is globally adaptive quadrature (Piessens and others, 1983). A panel's error is taken to be the size of the last
two terms of its integrand's Chebyshev series.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp

from autolik._quadrature import polynomial
from autolik._quadrature.bulk import Bulk
from autolik._quadrature.integrand import EPSILON, Integrand
from autolik._quadrature.panel import CROWDED, Nodes, Panel, sample
from autolik._quadrature.polynomial import NODES

_LEAST_PANELS = 48
_FREE_CUTS = 4  # that fit among those
_PANELS_PER_CUT = 3
_SPLITS_PER_PANEL = 4
_TOLERANCE = 3e-11  # for one panel, relative to the whole integral
_FIRST_CUTS = (4.0, 1e5, 1e12)  # in widths from the mode
_LISTED_COUNTS = (0, 2 * NODES, 4 * NODES)  # small counts are often inflated or heaped, so visit each
_SLIVER = 1e-3  # of the mode's width
_DENT = 1e-4
_DENT_PRIORITY = 1e-7  # the largest error that a dent outranks


class Mesh(NamedTuple):
    """Fields have one row per panel, and one column per integrand where they need it."""

    panels: Panel
    log_sizes: Array
    log_errors: Array
    cuts: Array  # where to split for each integrand, and lastly for a dent
    hidden: Array  # the share of the mass that a dent might hide
    divisible: Array


class _Refinement(NamedTuple):
    mesh: Mesh
    unseen: Array  # panels that have yet to be sampled
    log_discarded: Array
    splits: Array
    finished: Array


def build(density: Integrand, found: Bulk, cuts: Array) -> tuple[Panel, Nodes, Array]:
    """The panels, their samples, and each integrand's log absolute error, infinite if the search failed.

    No panel spans any of the `cuts`, of which some may be NaN.
    """
    count = _LEAST_PANELS + _PANELS_PER_CUT * max(len(cuts) - _FREE_CUTS, 0)
    panels = _first_panels(density, found, cuts, count)
    nothing = jnp.full((count, jax.eval_shape(density.factors, panels.start).shape[1]), -jnp.inf)
    occupied = panels.stop > panels.start
    middles = jnp.zeros((count, nothing.shape[1] + 1))
    mesh = Mesh(panels, nothing, nothing, middles, jnp.zeros(count), occupied)
    start = _Refinement(mesh, occupied, nothing[0], jnp.array(0), ~jnp.isfinite(found.peak))
    most = _SPLITS_PER_PANEL * count
    search = lax.while_loop(lambda s: ~s.finished & (s.splits < most), partial(_split, density, found, cuts), start)

    mesh = search.mesh
    log_hidden = jnp.log(mesh.hidden.sum()) + logsumexp(mesh.log_sizes, axis=0)
    log_error = logsumexp(jnp.vstack([mesh.log_errors, search.log_discarded, log_hidden]), axis=0)
    failed = ~jnp.isfinite(found.peak) | ~(density.low <= density.high)
    # Sampling again is cheaper than carrying every sample through a batched loop.
    return mesh.panels, jax.vmap(partial(sample, density))(mesh.panels), jnp.where(failed, jnp.inf, log_error)


def share(log_part: Array, log_whole: Array) -> Array:
    """A ratio in which nothing out of nothing is zero."""
    return jnp.where(log_part == -jnp.inf, 0, jnp.exp(log_part - log_whole))


def _first_panels(density: Integrand, found: Bulk, given: Array, count: int) -> Panel:
    """Panels that widen away from the mode, and narrow again toward each finite end of the support."""
    mode, (left, right) = found.mode, found.widths
    reach = jnp.sort(jnp.column_stack([found.rises, jnp.array([_FIRST_CUTS] * 2)]))
    cuts = jnp.concatenate([mode - left * reach[0, ::-1], mode[None], mode + right * reach[1]])
    if density.discrete:
        small = jnp.clip(0.0, density.low, density.high) + jnp.array(_LISTED_COUNTS)
        ends = jnp.stack([density.low, density.high + 1])
        cuts = jnp.sort(jnp.clip(jnp.concatenate([ends, small, jnp.round(cuts)]), ends[0], ends[1]))
        pivots = jnp.where(cuts[:-1] < mode, mode + left + 1, mode - right - 1)
    else:
        rises = mode + jnp.stack([-left, right]) * found.rises
        outermost = jnp.where((rises > found.inside[0]) & (rises < found.inside[1]), rises, mode)
        halfway = jnp.where(jnp.abs(found.inside) < density.horizon, (found.inside + outermost) / 2, found.inside)
        cuts = jnp.clip(cuts, halfway[0], halfway[1])
        cuts = jnp.concatenate([found.inside[:1], halfway[:1], cuts, halfway[1:], found.inside[1:]])
        behind = jnp.clip(jnp.stack([mode + left, mode - right]), found.outside[0], found.outside[1])
        ends = _end_pivots(density, found, given)
        pivots = jnp.concatenate([ends[:1], jnp.repeat(behind, reach.shape[1] + 1), ends[1:]])
    if len(given):
        given = jnp.round(given) if density.discrete else given
        merged = jnp.sort(jnp.append(cuts, jnp.where((given > cuts[0]) & (given < cuts[-1]), given, cuts[0])))
        cuts, pivots = merged, pivots[(cuts[1:-1] <= merged[:-1, None]).sum(axis=1)]
    cuts = jnp.pad(cuts, (0, count + 1 - len(cuts)), mode="edge")
    return Panel(cuts[:-1], cuts[1:], jnp.pad(pivots, (0, count - len(pivots)), mode="edge"))


def _end_pivots(density: Integrand, found: Bulk, cuts: Array) -> Array:
    """Just outside the support, but far off where a cut leaves a sliver that would be too light to be refined."""
    if not len(cuts):
        return found.outside
    width = found.widths.sum()
    depths = (cuts[:, None] - found.inside) * jnp.array([1, -1])
    sliver = ((depths > 0) & (depths < _SLIVER * width)).any(axis=0)
    regular = found.inside == jnp.stack([density.low, density.high])
    return jnp.where(sliver & regular, found.inside + width * jnp.array([-1, 1]), found.outside)


def _split(density: Integrand, found: Bulk, cuts: Array, search: _Refinement) -> _Refinement:
    """Split the worst panel. Its second half takes the slot of whichever panel matters least."""
    mesh, unseen, slots = search.mesh, search.unseen, jnp.arange(len(search.unseen))
    log_totals = logsumexp(mesh.log_sizes, axis=0)
    needs = jnp.column_stack([share(mesh.log_errors, log_totals), jnp.minimum(mesh.hidden, _DENT_PRIORITY)])
    urgency = jnp.where(unseen, jnp.inf, jnp.where(mesh.divisible, needs.max(axis=1), 0))
    worst = jnp.argmax(urgency)

    log_worth = jnp.where(mesh.log_sizes > -jnp.inf, mesh.log_sizes - log_totals, -jnp.inf).max(axis=1)
    # However little it holds, a panel that ends at a root may grow with the parameters.
    at_cut = (jnp.stack([mesh.panels.start, mesh.panels.stop])[..., None] == cuts).any(axis=(0, 2))
    at_cut &= mesh.panels.stop > mesh.panels.start
    log_worth = jnp.where(unseen | at_cut | (mesh.hidden > 0) | (slots == worst), jnp.inf, log_worth)
    spare = jnp.argmin(jnp.where(mesh.panels.stop > mesh.panels.start, jnp.maximum(log_worth, -1e300), -jnp.inf))
    finished = (urgency[worst] < _TOLERANCE) | ~(log_worth[spare] < jnp.log(urgency[worst] / 100))

    panel = Panel(*(field[worst] for field in mesh.panels))
    cut = _cut(density, panel, mesh.cuts[worst, jnp.argmax(needs[worst])])
    halves = Panel(jnp.stack([panel.start, cut]), jnp.stack([cut, panel.stop]), jnp.stack([panel.pivot] * 2))
    assessed = jax.vmap(partial(_assess, density, found))(halves)

    first, second = (~finished & (slots == slot) for slot in (worst, spare))
    mesh = jax.tree.map(
        lambda old, new: jnp.where(first, new[0, ..., None], jnp.where(second, new[1, ..., None], old.T)).T,
        mesh,
        assessed,
    )
    log_discarded = jnp.logaddexp(search.log_discarded, jnp.where(finished, -jnp.inf, search.mesh.log_sizes[spare]))
    return _Refinement(mesh, unseen & ~first, log_discarded, search.splits + 1, finished)


def _cut(density: Integrand, panel: Panel, position: Array) -> Array:
    if not density.discrete:
        return panel.point(position)
    # Whole multiples of NODES, so that a stretch that must be listed in full wastes no slots.
    length = panel.stop - panel.start
    by_distance = panel.point(jnp.zeros(())) - panel.start
    offset = jnp.where(jnp.abs(panel.stretch(panel.stop)) > 3, by_distance, length * (position + 1) / 2)
    blocks = jnp.maximum(jnp.minimum(jnp.round(offset / NODES), jnp.ceil(length / NODES) - 1), 1)
    return jnp.minimum(panel.start + NODES * blocks, panel.stop)


def _assess(density: Integrand, found: Bulk, panel: Panel) -> Mesh:
    sampled = sample(density, panel)
    length = panel.stop - panel.start
    log_sizes = logsumexp(sampled.log_terms, axis=0)
    log_errors = sampled.log_unit + jnp.log(polynomial.unresolved(sampled.integrands))
    if density.discrete:
        divisible = length > NODES
        log_errors = jnp.where(divisible, jnp.where(length < CROWDED, log_sizes, log_errors), -jnp.inf)
    else:
        divisible = length > NODES * EPSILON * jnp.abs(panel.start)

    depths, hidden = _dent(density, found, panel, sampled)
    cuts = polynomial.best_cut(jnp.column_stack([sampled.integrands, depths]))
    return Mesh(panel, log_sizes, log_errors, cuts, jnp.where(divisible, hidden, 0), divisible)


def _dent(density: Integrand, found: Bulk, panel: Panel, sampled: Nodes) -> tuple[Array, Array]:
    """The depths of the log-density, and the share of the mass that a peak between the nodes might hold.

    A far component of a mixture may add no mass at any node, but it dents the log-density from a long way off.
    """
    values, valid = sampled.log_density, sampled.log_density > -jnp.inf
    highest, lowest = values.max(), values.min(where=valid, initial=jnp.inf)
    depths = jnp.arcsinh((found.peak - jnp.maximum(values, lowest)) / 10) + ~valid
    depths = sampled.resampling @ depths[:, None]
    rough = polynomial.unresolved(depths)[0] > _DENT

    # Unlike a peak, noise and jumps vary too little to reach a height that matters.
    ceiling = jnp.where(valid.sum() > 1, highest + 10 * jnp.maximum(highest - lowest - 3, 0), found.peak)
    hidden = jnp.minimum(jnp.exp(ceiling - found.peak + jnp.log((panel.stop - panel.start) / found.widths.sum())), 1)
    # Rounding roughens the very end of the support, and counts may skip values.
    clear_of_end = jnp.abs(sampled.nodes - panel.pivot).max() > 1e-6 * jnp.abs(found.mode - panel.pivot)
    meaningful = valid.all() if density.discrete else valid.any() & clear_of_end
    return depths, jnp.where(rough & meaningful & (hidden > _TOLERANCE), hidden, 0)
