"""Small symmetric matrices, one for each dataset of a tile: (p, p, datasets)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from autolik._backend.fusion import once

_MOST_UNROLLED = 12
_MOST_SWEPT = 32


def invert(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The inverse and the pivots, by the sweep operator (Goodnight, 1979). Positive pivots show it to be definite."""
    size = len(matrix)
    if size > _MOST_SWEPT:
        return jax.vmap(_by_cholesky, -1, -1)(matrix)

    # Gauss-Jordan sweeps work across the tile, where LAPACK would be called once for each dataset.
    def sweep(matrix: jax.Array, k: jax.Array) -> tuple[jax.Array, jax.Array]:
        column, is_k = matrix[k], (np.arange(size) == k)[:, None]
        line = jnp.where(is_k, -1.0, column)
        rest = jnp.where(is_k | is_k[:, None], 0.0, matrix)
        return once(rest - line * (line * (1 / column[k]))[:, None]), column[k]

    matrix, pivots = jax.lax.scan(sweep, matrix, jnp.arange(size, dtype=np.uint32))
    return -matrix, pivots


def _by_cholesky(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor = jnp.linalg.cholesky(matrix)
    root = solve_triangular(factor, jnp.eye(len(matrix)), lower=True)
    return root.T @ root, jnp.diag(factor) ** 2


def times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return total(matrix.swapaxes(0, 1) * vector[:, None])


def dot(left: jax.Array, right: jax.Array) -> jax.Array:
    return total(left * right)


def total(array: jax.Array) -> jax.Array:
    """The sum over the first axis. Written out, it fuses with its neighbours."""
    return array.sum(0) if len(array) > _MOST_UNROLLED else sum(array[1:], array[0])


def diagonal(matrix: jax.Array) -> jax.Array:
    size = len(matrix)
    return matrix.reshape(size * size, -1)[:: size + 1]


def identity(size: int) -> jax.Array:
    return jnp.eye(size)[..., None]
