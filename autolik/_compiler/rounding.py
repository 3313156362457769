"""Estimates how much of a log-density's value is rounding error."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density, Row
from autolik._compiler.general import is_reverse_only
from autolik._compiler.graph import Node
from autolik._compiler.speedups import with_fast_gamma

_ROUNDED = {"add", "sub", "mul", "div", "pow", "exp", "log", "log1p", "lgamma", "dot_general", "reduce_sum"}
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def value_and_noise(density: Density, point: jax.Array, row: Row) -> tuple[jax.Array, jax.Array]:
    """The value, and how far it moves if the result of each operation is off by a few units in the last place.

    A formula such as gammaln(y + size) - gammaln(size) is smooth but meaningless at a huge size; this says so.
    """
    eps = np.finfo(float).eps
    if is_reverse_only(density):
        value = density(point, row)
        return value, eps * abs(value)

    given = density.inputs(point, row)

    def perturbed(inputs: list[jax.Array], error: jax.Array) -> jax.Array:
        turns = count(1)

        def bind(node: Node, args: Sequence[Any]) -> Any:
            exact = graph.bind(node, args)
            if node.op not in _ROUNDED or node.dtype != np.float64 or not node.depends_on(density.params.values()):
                return exact
            return _off_by(exact, error * (1 + 4 * (next(turns) * _GOLDEN_RATIO % 1)))  # unequal, so as not to cancel

        return graph.evaluate([density.output], dict(zip(given, inputs, strict=True)), bind)[0]

    def with_change(inputs: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
        return jax.jvp(partial(perturbed, inputs), (0.0,), (1.0,))

    value, change = graph.evaluate(with_fast_gamma(graph.call(with_change, list(given))), given)
    return value, eps * (abs(value) + jnp.where(jnp.isnan(change), 0.0, abs(change)))


@jax.custom_jvp
def _off_by(exact: jax.Array, error: jax.Array) -> jax.Array:
    return exact


@_off_by.defjvp
def _off_by_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[0] + primals[0] * tangents[1]
