"""Estimates how much of a log-density's value is rounding error, by a first-order analysis (Higham, 2002, chapter 3).

Each result v becomes v (1 + cε), with c between 1 and 5. The error is the value's derivative in ε, times float64's ε.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._compiler.speedups import with_fast_gamma
from autolik._types import Row
from autolik.special._elementwise import UNCOMPUTED

_ROUNDED = {"add", "sub", "mul", "div", "pow", "exp", "log", "log1p", "lgamma", "dot_general", "reduce_sum"}
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def value_and_noise(density: Density, point: jax.Array, row: Row) -> tuple[jax.Array, jax.Array]:
    """The value, and how far it moves if the result of each operation is off by a few units in the last place.

    A formula such as gammaln(y + size) - gammaln(size) is smooth but meaningless at a huge size; this says so.
    A value that is `UNCOMPUTED` has infinite noise, unlike one outside the support.
    """
    eps = np.finfo(float).eps
    given, failures = density.inputs(point, row), _failures(density.output)
    if density.is_reverse_only:
        value, *failed = graph.evaluate([density.output, *failures], given)
        return value, _unless_failed(eps * abs(value), value, failed)

    live = graph.differentiable([density.output], density.params.values())

    def perturbed(inputs: list[jax.Array], error: jax.Array) -> list[jax.Array]:
        turns = count(1)

        def bind(node: Node, args: Sequence[Any]) -> Any:
            exact = graph.bind(node, args)
            if node.op not in _ROUNDED or node.dtype != np.float64 or node not in live:
                return exact
            return _off_by(exact, error * (1 + 4 * (next(turns) * _GOLDEN_RATIO % 1)))  # unequal, so as not to cancel

        return graph.evaluate([density.output, *failures], dict(zip(given, inputs, strict=True)), bind)

    def with_change(inputs: list[jax.Array]) -> list[jax.Array]:
        (value, *failed), (change, *_) = jax.jvp(partial(perturbed, inputs), (0.0,), (1.0,))
        return [value, change, *failed]

    value, change, *failed = graph.evaluate(with_fast_gamma(graph.call(with_change, list(given))), given)
    return value, _unless_failed(eps * (abs(value) + jnp.where(jnp.isnan(change), 0.0, abs(change))), value, failed)


def _failures(output: Node) -> list[Node]:
    bits = np.float64(UNCOMPUTED).tobytes()
    return [
        graph.call(lambda test, taken=taken: (test == taken).any(), node.args[0])
        for node in graph.walk([output])
        if node.op == "select_n"
        for taken, side in enumerate(node.args[1:])
        if side.op == "constant" and side.value.ravel()[:1].tobytes() == bits
    ]


def _unless_failed(noise: jax.Array, value: jax.Array, failed: Sequence[jax.Array]) -> jax.Array:
    """Only a value that is lost has no bound on its error."""
    noise = jnp.where(jnp.isfinite(value), noise, 0.0)
    return jnp.where(jnp.isnan(value) & jnp.array(failed).any(), np.inf, noise) if failed else noise


@jax.custom_jvp
def _off_by(exact: jax.Array, error: jax.Array) -> jax.Array:
    return exact


@_off_by.defjvp
def _off_by_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return primals[0], tangents[0] + primals[0] * tangents[1]
