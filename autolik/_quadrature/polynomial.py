"""Polynomials on [-1, 1], given by their values at the Gauss-Lobatto points.

The points include both ends, so a jump cannot hide between one panel and the next. Sums over integers follow from
integrals by the Euler-Maclaurin formula.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev
from scipy.special import bernoulli, factorial, roots_jacobi

NODES = 16
POINTS = np.concatenate([[-1.0], roots_jacobi(NODES - 2, 1, 1)[0], [1.0]])

_TO_SERIES = np.linalg.inv(chebyshev.chebvander(POINTS, NODES - 1))
_ORDERS = np.arange(0, NODES + 1, 2)
_WINDOW = 4


def _euler_maclaurin() -> np.ndarray:
    """For each even power of the cell width, the matrix from values to that term's Chebyshev series."""
    antiderivative = chebyshev.chebint(_TO_SERIES)
    factors = (2.0 ** (1 - _ORDERS) - 1) * bernoulli(NODES)[_ORDERS] / factorial(_ORDERS)
    terms = np.zeros((len(_ORDERS), NODES + 1, NODES))
    for term, order, factor in zip(terms, _ORDERS, factors, strict=True):
        term[: NODES + 1 - order] = factor * chebyshev.chebder(antiderivative, order)
        term[0] -= chebyshev.chebval(-1.0, term)
    return terms


def _differences() -> np.ndarray:
    """The divided difference over each window of neighbouring points, scaled to respond equally to a jump."""
    rows = np.zeros((NODES - _WINDOW + 1, NODES))
    for first, row in enumerate(rows):
        window = slice(first, first + _WINDOW)
        row[window] = 1 / np.prod(POINTS[window, None] - POINTS[window] + np.eye(_WINDOW), axis=1)
    rows /= np.abs(rows).sum(axis=1, keepdims=True)
    return rows


_EULER_MACLAURIN = _euler_maclaurin()
_DIFFERENCES = _differences()
_CUTS = np.minimum(POINTS[_WINDOW - 1 :], 0) + np.maximum(POINTS[: 1 - _WINDOW], 0)


def constant(table: np.ndarray) -> Array:
    """A private copy, since JAX remembers the precision in which it first saw a NumPy array."""
    return jnp.asarray(table.copy())


def resampling(positions: Array) -> Array:
    """The matrix from values at distinct `positions` to values at the Lobatto points."""
    offsets = constant(POINTS)[:, None] - positions
    offsets = jnp.where(offsets == 0, 1e-100, offsets)
    spreads = jnp.prod(positions[:, None] - positions + jnp.eye(NODES), axis=1)
    return jnp.prod(offsets, axis=1, keepdims=True) / (offsets * spreads)


def quadrature_weights(cell: Array) -> Array:
    """Weights for the midpoint sum over cells of the given width, which is the integral at width zero."""
    return cell ** constant(_ORDERS) @ constant(_EULER_MACLAURIN.sum(axis=1))


def cumulative_series(values: Array, cell: Array) -> Array:
    """The Chebyshev series of the running midpoint sum, exact at the boundaries of the cells."""
    return cell ** constant(_ORDERS) @ (constant(_EULER_MACLAURIN) @ values)


def evaluate_series(series: Array, x: Array) -> Array:
    """Clenshaw's recurrence, with the coefficients along the first axis."""
    current = previous = jnp.zeros_like(x)
    for degree in range(NODES, 0, -1):
        current, previous = series[degree] + 2 * x * current - previous, current
    return series[0] + x * current - previous


def unresolved(values: Array) -> Array:
    """For each column, the size of the last terms of its series."""
    return jnp.abs(constant(_TO_SERIES[-2:]) @ values).sum(axis=0)


def best_cut(values: Array) -> Array:
    """For each column, the point that shuts its roughest stretch into the smaller piece."""
    return constant(_CUTS)[jnp.argmax(jnp.abs(constant(_DIFFERENCES) @ values), axis=0)]
