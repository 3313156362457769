"""Quantiles, by bisection on the running integral of each panel's polynomial (compare Olver and Townsend, 2013)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp, softmax
from jax.typing import ArrayLike

from autolik._quadrature import polynomial
from autolik._quadrature.integrand import SMALLEST, Integrand, Outline, prepare
from autolik._quadrature.mesh import share
from autolik._quadrature.panel import Panel
from autolik._quadrature.partition import Partition, partition
from autolik._quadrature.weights import few_integers

_MAX_ERROR = 1e-5
_REAL_CELLS = 2.0**16  # within one of these, the distribution function is as good as linear
_BLOCK = 2048  # draws whose polynomials fit in the cache


class Quantiles(NamedTuple):
    """Both are NaN if the density could not be normalised."""

    values: Array
    log_mass: Array  # by which it was


def quantile(outline: Outline, low: ArrayLike, high: ArrayLike, u: ArrayLike, *, discrete: bool) -> Quantiles:
    """The inverse distribution function at `u`, in float64.

    The other arguments are those of `rule`. The result carries no derivatives.
    """
    density = prepare(outline.logpdf, low, high, discrete)
    u = lax.stop_gradient(jnp.asarray(u, float))
    listed = few_integers(low, high) if discrete else None
    if listed is None:
        y, log_mass = _from_partition(partition(density, outline), u.ravel())
    else:
        log_masses = density.log_values(listed)
        y, log_mass = listed[_choose(softmax(log_masses), u.ravel())[0]], logsumexp(log_masses)
    found = jnp.isfinite(log_mass)
    values = jnp.where(found & (u >= 0) & (u <= 1), y.reshape(u.shape), jnp.nan)
    return Quantiles(values, jnp.where(found, log_mass, jnp.nan))


def _from_partition(parts: Partition, u: Array) -> tuple[Array, Array]:
    density, panels, samples = parts.density, parts.panels, parts.samples
    log_masses, log_tails = logsumexp(samples.log_terms[..., 0], axis=1), logsumexp(parts.tails.log_masses, axis=1)
    log_total = logsumexp(jnp.append(log_masses, log_tails))
    units = share(samples.log_unit, log_total)
    series = jax.vmap(polynomial.cumulative_series)(samples.integrands[..., 0] * units, samples.cell)
    masses, tails = share(log_masses, log_total), share(log_tails, log_total)
    order = jnp.argsort(panels.start)

    def draw(u: Array) -> Array:
        rank, remainder = _choose(masses[order], (u - tails[0]) / (1 - tails.sum()))
        index = order[rank]
        y = _invert(density, Panel(*(field[index] for field in panels)), series.T[:, index], remainder)
        upper = 1 - u < tails[1]
        tail = jax.tree.map(lambda field: field[upper.astype(int)], parts.tails)
        far = tail.quantile(jnp.where(upper, (1 - u) / tails[1], u / tails[0]))
        return jnp.where(upper | (u < tails[0]), jnp.round(far) if density.discrete else far, y)

    size = max(min(u.size, _BLOCK), 1)
    y = lax.map(draw, jnp.pad(u, (0, -u.size % size)).reshape(-1, size)).ravel()[: u.size]
    return y, jnp.where(share(parts.log_errors[0], log_total) < _MAX_ERROR, log_total, jnp.nan)


def _choose(masses: Array, u: Array) -> tuple[Array, Array]:
    """Which of the masses each `u` falls in, and how far into it. An empty one is never chosen."""
    cumulative = jnp.cumsum(masses)
    target = jnp.maximum(u * cumulative[-1], SMALLEST)
    reached = lax.cummax(jnp.where(masses > 0, cumulative, 0))
    index = jnp.searchsorted(reached, jnp.minimum(target, reached[-1]))
    return index, target - (cumulative - masses)[index]


def _invert(density: Integrand, panel: Panel, series: Array, target: Array) -> Array:
    """Bisect for the cell in which each running sum reaches its target."""
    cells = panel.cells() if density.discrete else _REAL_CELLS
    count = panel.stop - panel.start if density.discrete else jnp.full_like(target, _REAL_CELLS)

    def mass_before(cell: Array) -> Array:
        return polynomial.evaluate_series(series, 2 * cell / cells - 1)

    def halve(state: tuple[Array, Array]) -> tuple[Array, Array]:
        cell, step = state
        trial = cell + step
        return jnp.where((trial < count) & (mass_before(trial) < target), trial, cell), step / 2

    first_step = jnp.ldexp(0.5, jnp.frexp(count.max() - 1)[1])
    cell, _ = lax.while_loop(lambda state: state[1] >= 1, halve, (jnp.zeros_like(target), first_step))
    if density.discrete:
        return panel.start + cell
    before, after = mass_before(cell), mass_before(cell + 1)
    fraction = jnp.where(after > before, jnp.clip((target - before) / (after - before), 0, 1), 0.5)
    return panel.point(2 * (cell + fraction) / cells - 1)
