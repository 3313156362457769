"""Quantiles, by inverting the running integral of each panel's polynomial."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp, softmax
from jax.typing import ArrayLike

from autolik._quadrature import mesh, polynomial
from autolik._quadrature.density import SMALLEST, Density, Function, prepare
from autolik._quadrature.panel import Panel
from autolik._quadrature.survey import survey
from autolik._quadrature.weights import extend_ends, few_integers

_MAX_ERROR = 1e-5
_REAL_CELLS = 2.0**16  # within one of these, the distribution function is as good as linear
_BLOCK = 2048  # draws whose polynomials fit in the cache


def quantile(logpdf: Function, low: ArrayLike, high: ArrayLike, u: ArrayLike, *, discrete: bool) -> Array:
    """The inverse distribution function at `u`, in float64; NaN if the density could not be normalised.

    The other arguments are those of `rule`. The result carries no derivatives.
    """
    density = prepare(logpdf, low, high, discrete)
    u = lax.stop_gradient(jnp.asarray(u, float))
    listed = few_integers(low, high) if discrete else None
    if listed is None:
        y, succeeded = _from_mesh(density, u.ravel())
    else:
        masses = softmax(density.log_values(listed))
        y, succeeded = listed[_choose(masses, u.ravel())[0]], jnp.isfinite(masses).all()
    return jnp.where(succeeded & (u >= 0) & (u <= 1), y.reshape(u.shape), jnp.nan)


def _from_mesh(density: Density, u: Array) -> tuple[Array, Array]:
    found = survey(density)
    panels, samples, log_error = mesh.build(density, found)
    log_weights, log_beyond = jax.vmap(partial(extend_ends, density, found))(panels, samples)
    log_masses = logsumexp(log_weights + samples.log_density, axis=1)
    log_total = logsumexp(log_masses)
    units = mesh.share(samples.log_unit, log_total)
    series = jax.vmap(polynomial.cumulative_series)(samples.integrands[..., 0] * units, samples.cell)
    masses = mesh.share(log_masses, log_total)
    # Mass beyond the first float of the support comes before the polynomial's.
    skipped = jnp.where(panels.start == found.inside[0], masses - series.sum(axis=1), 0)
    order = jnp.argsort(panels.start)

    def draw(u: Array) -> Array:
        rank, remainder = _choose(masses[order], u)
        index = order[rank]
        panel = Panel(*(field[index] for field in panels))
        return _invert(density, panel, series.T[:, index], remainder - skipped[index])

    size = max(min(u.size, _BLOCK), 1)
    y = lax.map(draw, jnp.pad(u, (0, -u.size % size)).reshape(-1, size)).ravel()[: u.size]
    return y, mesh.share(logsumexp(jnp.append(log_beyond, log_error)), log_total) < _MAX_ERROR


def _choose(masses: Array, u: Array) -> tuple[Array, Array]:
    """Which of the masses each `u` falls in, and how far into it. An empty one is never chosen."""
    cumulative = jnp.cumsum(masses)
    target = jnp.maximum(u * cumulative[-1], SMALLEST)
    reached = lax.cummax(jnp.where(masses > 0, cumulative, 0))
    index = jnp.searchsorted(reached, jnp.minimum(target, reached[-1]))
    return index, target - (cumulative - masses)[index]


def _invert(density: Density, panel: Panel, series: Array, target: Array) -> Array:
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
