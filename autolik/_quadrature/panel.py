"""One stretch of the support, and the integrands sampled on it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from autolik._quadrature import polynomial
from autolik._quadrature.integrand import Integrand
from autolik._quadrature.polynomial import NODES, POINTS

CROWDED = 35  # a panel of fewer integers may have negative weights, unless it lists them all
_INSET = 1e-12  # keeps the end nodes off a kink or a jump that lies between two panels
_MAX_DISPLACEMENT = 2e-3  # of a node by rounding, beyond which correcting for it could turn a weight negative


class Panel(NamedTuple):
    """The reals from `start` to `stop`, or the integers from `start` up to but not including `stop`.

    Positions in [-1, 1] are linear in the log distance from `pivot`, a point outside the panel. That turns
    a power law about the pivot, whether a pole or a heavy tail, into an exponential.
    """

    start: Array
    stop: Array
    pivot: Array

    def log_distance(self, y: Array) -> Array:
        return jnp.log(jnp.abs(y - self.pivot))

    def stretch(self, y: Array) -> Array:
        """The log distance of `y` less that of `start`, without cancellation."""
        growth = (y - self.start) / (self.start - self.pivot)
        return jnp.where(jnp.abs(growth) < 0.5, jnp.log1p(growth), self.log_distance(y) - self.log_distance(self.start))

    def point(self, position: Array) -> Array:
        stretch = self.stretch(self.stop) * (position + 1) / 2
        near = self.start + (self.start - self.pivot) * jnp.expm1(stretch)
        far = self.pivot + jnp.sign(self.start - self.pivot) * jnp.exp(self.log_distance(self.start) + stretch)
        return jnp.clip(jnp.where(jnp.abs(stretch) < 1, near, far), self.start, self.stop)

    def cells(self) -> Array:
        """How many integers a discrete panel's polynomial spans: a short panel is padded with zeros."""
        return jnp.maximum(self.stop - self.start, NODES)


class Nodes(NamedTuple):
    """Integrands are the density times each factor, per unit of position, in units of exp(log_unit)."""

    nodes: Array  # (NODES,)
    log_weights: Array  # (NODES,)
    log_density: Array  # (NODES,)
    factors: Array  # (NODES, integrands)
    log_unit: Array  # (integrands,)
    integrands: Array  # (NODES, integrands), moved from the nodes to the Lobatto points
    resampling: Array  # the matrix that moved them
    log_terms: Array  # (NODES, integrands): what each node adds to the integral of each absolute value
    cell: Array  # the width of one integer in positions; zero if continuous


def sample(density: Integrand, panel: Panel) -> Nodes:
    nodes, positions, log_jacobian, cell = (_place_integers if density.discrete else _place_reals)(panel)
    # Rounding moves nodes, to integers or to floats that are coarse beside the scale. Weigh them where they fell.
    resampling = polynomial.resampling(positions)
    weights = jnp.where(cell == 2 / NODES, cell, polynomial.quadrature_weights(cell) @ resampling)
    log_weights = jnp.log(jnp.abs(weights)) + log_jacobian

    log_density, factors = density.log_values(nodes), density.factors(nodes)
    usable = jnp.where(jnp.isfinite(factors), factors, 0)
    log_sizes = log_density[:, None] + jnp.log(jnp.abs(usable))
    log_integrands = log_sizes + log_jacobian[:, None]
    log_unit = log_integrands.max(axis=0)
    scaled = jnp.where(log_integrands > -jnp.inf, jnp.sign(usable) * jnp.exp(log_integrands - log_unit), 0)
    log_terms = log_sizes + log_weights[:, None]
    return Nodes(nodes, log_weights, log_density, factors, log_unit, resampling @ scaled, resampling, log_terms, cell)


def _place_reals(panel: Panel) -> tuple[Array, Array, Array, Array]:
    ideal = polynomial.constant(POINTS)
    nodes, span = panel.point(ideal * (1 - _INSET)), panel.stretch(panel.stop)
    inset = jnp.clip(nodes, jnp.nextafter(panel.start, jnp.inf), jnp.nextafter(panel.stop, -jnp.inf))
    positions = 2 * panel.stretch(inset) / span - 1
    resolved = (jnp.abs(positions - ideal) < _MAX_DISPLACEMENT).all()  # a maximum might leave out a NaN
    nodes, positions = jnp.where(inset > panel.start, inset, nodes), jnp.where(resolved, positions, ideal)
    log_jacobian = jnp.where(panel.stop > panel.start, panel.log_distance(nodes) + jnp.log(jnp.abs(span) / 2), -jnp.inf)
    return nodes, positions, log_jacobian, jnp.zeros(())


def _place_integers(panel: Panel) -> tuple[Array, Array, Array, Array]:
    """Distinct integers, from all of them in a short panel to the Lobatto points in a long one."""
    cells = panel.cells()
    rank = jnp.arange(NODES)
    offsets = jnp.clip(jnp.round((cells - 1) * polynomial.constant((POINTS + 1) / 2)), rank, cells - NODES + rank)
    log_jacobian = jnp.where(panel.start + offsets < panel.stop, jnp.log(cells / 2), -jnp.inf)
    return jnp.minimum(panel.start + offsets, panel.stop - 1), (2 * offsets + 1) / cells - 1, log_jacobian, 2 / cells
