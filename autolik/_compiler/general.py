"""The general path: JAX's gradient and Hessian of the summed log-likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autolik._compiler.density import Density
from autolik._compiler.tracing import Row
from autolik._core.rows import Rows

Chart = Callable[..., jax.Array]  # (coordinates, *args) -> box coordinates, for one dataset


def summed(density: Density, point: jax.Array, columns: Row, weight: jax.Array) -> jax.Array:
    return weight @ jax.vmap(density, (None, 0), axis_size=len(weight))(point, columns)


def gradient(density: Density) -> Callable[..., Any]:
    return jax.jacfwd if density.is_forward else jax.jacrev


def row_scores(density: Density, point: jax.Array, columns: Row) -> jax.Array:
    """(rows, coordinates)."""
    return jax.vmap(gradient(density)(density), (None, 0))(point, columns)


def derivatives(
    density: Density, rows: Rows, at: jax.Array, chart: Chart = lambda point: point, *args: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Value, gradient and Hessian in the coordinates `at`, each with a leading dataset axis."""
    differentiate = gradient(density)
    differentiate_again = jax.jacrev if density.is_reverse_only else jax.jacfwd

    def of_chunk(columns: Row, weight: jax.Array, at: jax.Array, *args: jax.Array) -> Any:
        def value(x: jax.Array) -> Any:
            total = summed(density, chart(x, *args), columns, weight)
            return total, total

        def slope(x: jax.Array) -> Any:
            score, total = differentiate(value, has_aux=True)(x)
            return score, (total, score)

        hessian, (total, score) = differentiate_again(slope, has_aux=True)(at)
        return total, score, hessian

    total, score, hessian = rows.sum_datasets(of_chunk, at, *args)
    return total, score, (hessian + jnp.swapaxes(hessian, 1, 2)) / 2
