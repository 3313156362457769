"""The general path: JAX's gradient and Hessian of the summed log-likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.density import Density, Row
from autolik._compiler.rows import Rows

Chart = Callable[..., jax.Array]  # (coordinates, *args) -> box coordinates, for one dataset

_MOST_FORWARD_PARAMETERS = 16


def summed(density: Density, point: jax.Array, columns: Row, weight: jax.Array) -> jax.Array:
    return weight @ jax.vmap(density, (None, 0), axis_size=len(weight))(point, columns)


def gradient(density: Density, size: int) -> Callable[..., Any]:
    """Reverse mode, but forward where that is affordable and safer.

    Reverse mode lets a NaN out of the unused side of a `where`, and cannot pass through a `while_loop`.
    """
    branches = "select_n" in graph.operations([density.output]) and size <= _MOST_FORWARD_PARAMETERS
    forward = (branches or graph.has_open_loop(density.output)) and not is_reverse_only(density)
    return jax.jacfwd if forward else jax.jacrev


def is_reverse_only(density: Density) -> bool:
    return "custom_vjp_call" in graph.operations([density.output])


def row_scores(density: Density, point: jax.Array, columns: Row) -> jax.Array:
    """(rows, coordinates)."""
    return jax.vmap(gradient(density, len(point))(density), (None, 0))(point, columns)


def derivatives(
    density: Density, rows: Rows, at: jax.Array, chart: Chart = lambda point: point, *args: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Value, gradient and Hessian in the coordinates `at`, each with a leading dataset axis."""
    differentiate = gradient(density, at.shape[1])
    differentiate_again = jax.jacrev if is_reverse_only(density) else jax.jacfwd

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
