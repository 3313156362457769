"""Objectives that a search puts in the place of a fit's own. Each is made from that one and from the tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.density import Density
from autolik._core.fisher import Scheme, fisher
from autolik._core.moments import free_axes
from autolik._core.objective import Derivatives, Objective, Term, add, transposed, with_curvature
from autolik._core.row_sums import penalised, penalty
from autolik._core.tile import Tile
from autolik._types import Function, Row

# (objective, tile) -> objective. Its arrays have a leading dataset axis, and its function is compiled in.
Wrapper = jax.tree_util.Partial
# (tile, point, free) -> residuals in standard errors, all with a leading dataset axis
Residuals = Callable[[Tile, jax.Array, jax.Array], jax.Array]


def objective_of(tile: Tile, wrappers: Sequence[Wrapper]) -> Objective:
    return reduce(lambda objective, wrap: wrap(objective, tile), wrappers, penalised(tile))


def in_single_precision(objective: Objective, tile: Tile) -> Objective:
    return objective._replace(shortcut=lambda dtype: objective.evaluator(np.float32))


def in_log_likelihood(objective: Objective, tile: Tile) -> Objective:
    """With a unit of one."""

    def total(function: Function, *args: Any) -> Any:
        return jax.tree.map(lambda part: (part.T * objective.unit).T, objective.total(function, *args))

    return Objective(objective.box, total)


def rotated(objective: Objective, tile: Tile, basis: jax.Array) -> Objective:
    """Derivatives of u ↦ f(θ + B u) at zero. Summed in that basis, they keep the Hessian's small eigenvalues.

    The score is by forward mode if it can be. Reverse mode would turn the sums, and magnify how each was rounded.
    """

    def along(term: Term, point: jax.Array, basis: jax.Array) -> Derivatives:
        turned = term.on(lambda step: objective.box.move(point, basis @ step))
        found = turned.derivatives(origin := jnp.zeros_like(point))
        if term.reverse_only or term.gradient is jax.jacfwd:
            return found
        forward = jax.jacfwd(turned.value)(origin)
        return found._replace(score=jnp.where(jnp.isnan(forward), found.score, forward))

    def evaluate(point: jax.Array) -> Derivatives:
        return transposed(objective.total(along, point.T, basis))

    return objective._replace(shortcut=lambda dtype: evaluate, basis=basis)


def outer_product(objective: Objective, tile: Tile) -> Objective:
    """The curvature Σ wᵢ sᵢ sᵢ' of the rows' scores (Berndt, Hall, Hall and Hausman, 1974)."""

    def of_chunk(columns: Row, weight: jax.Array, point: jax.Array) -> jax.Array:
        scores = tile.likelihood.density.row_scores(point, columns)
        return (scores.T * weight) @ scores

    return with_curvature(objective, partial(tile.in_plain_units().rows.sum_datasets, of_chunk))


@dataclass(frozen=True)
class Scoring:
    """The curvature Σ wᵢ E[sᵢ sᵢ'], which is the expected information (Fisher, 1925)."""

    scheme: Scheme

    def __call__(self, objective: Objective, tile: Tile) -> Objective:
        def information(point: jax.Array) -> jax.Array:
            found = fisher(tile, point, free_axes(jnp.ones(point.shape, bool)), scheme=self.scheme)
            return found.moments.square / objective.unit[:, None, None]

        return with_curvature(objective, information)


@dataclass(frozen=True)
class Pull:
    """Adds a penalty, such as the one that holds a derived quantity near a value on its profile."""

    density: Density

    def __call__(self, objective: Objective, tile: Tile, given: Row) -> Objective:
        return add(objective, penalty(tile, self.density, given))


@dataclass(frozen=True)
class LeastSquares:
    """-r'r / 2 for the residuals r of estimating equations, with Gauss and Newton's curvature J'J."""

    residuals: Residuals

    def __call__(self, objective: Objective, tile: Tile, free: jax.Array) -> Objective:
        def term(alone: Tile, free: jax.Array) -> Term:
            residuals = partial(self.residuals, alone)
            return Term(lambda point: -(residuals(point[None], free[None]) ** 2).sum() / 2, gradient=jax.jacfwd)

        def total(function: Callable[..., Any], *args: Any) -> Any:
            return tile.each_dataset(lambda alone, free, *args: function(term(alone, free), *args), free, *args)

        def evaluate(point: jax.Array) -> Derivatives:
            def along(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
                return jax.jvp(lambda at: self.residuals(tile, at, free), (point.T,), (direction * free,))

            values, slopes = jax.vmap(along, out_axes=(None, 0))(jnp.eye(len(point)))
            gram = jnp.einsum("idk,jdk->ijd", slopes, slopes)
            return Derivatives(-(values**2).sum(1) / 2, -(slopes * values).sum(2), gram)

        return Objective(objective.box, total, tile.unit, shortcut=lambda dtype: evaluate)
