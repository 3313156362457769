"""How -½ log det A, and the root R of its blocks' inverses, move with the curvature A."""

from typing import Any

import jax
import jax.numpy as jnp

from autolik._backend.fusion import once
from autolik._core.groups.arrow import Entries, Factored
from autolik._types import Function


class Volume:
    """`changes` are those of A along some axes, which come first.

    No factorisation is differentiated: log det S moves by tr(S⁻¹ dS), and bends by -tr(S⁻¹ dS S⁻¹ dS).
    """

    def __init__(self, factored: Factored, changes: Entries) -> None:
        self._arrow, self._inverse, self._changes = factored.reduced.arrow, factored.inverse_corner(), changes

    def slopes(self) -> tuple[jax.Array, jax.Array]:
        """Of R and of the value, along each axis."""
        return self._moved(self._of)[1][:2]

    def pulled(self, pull_on_root: jax.Array | None) -> tuple[Entries, jax.Array]:
        """For the value plus R times its pull: the gradient in A, and the Hessian while A moves in straight lines."""

        def with_pull(entries: Entries) -> tuple[jax.Array, jax.Array]:
            root, value, schur = self._of(entries)
            return value + (0.0 if pull_on_root is None else (pull_on_root * root).sum()), schur

        (weights, _), (turned, of_schur) = once(self._moved(jax.grad(with_pull, has_aux=True)))
        pairs = [(turned[part], self._changes[part]) for part in range(3)]  # the value is linear in the corner
        relative = of_schur @ self._inverse
        return weights, sum(_products(*pair) for pair in pairs) + _products(relative, relative.mT) / 2

    def _of(self, entries: Entries) -> tuple[jax.Array, jax.Array, jax.Array]:
        reduced = self._arrow._replace(entries=entries).reduced()
        value = -(jnp.log(reduced.pivots).sum() + (self._inverse * reduced.schur).sum()) / 2
        return reduced.root, value, reduced.schur

    def _moved(self, function: Function) -> Any:
        def along(change: Entries) -> Any:
            return jax.jvp(function, (self._arrow.entries,), (change,))

        return jax.vmap(along, out_axes=(None, 0))(self._changes)


def _products(left: jax.Array, right: jax.Array) -> jax.Array:
    """Of each with each."""
    return jnp.tensordot(left, right, [list(range(1, left.ndim))] * 2)
