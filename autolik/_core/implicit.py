"""A maximum that can be differentiated in whatever the objective depends on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Likelihood
from autolik._core import newton
from autolik._core.newton import Rules, Stop, begin, off_zero
from autolik._core.objective import Objective, Term
from autolik._core.row_sums import log_likelihood, penalised
from autolik._core.rows import Rows
from autolik._core.tile import Tile

_MOST_STEPS = 200


def maximum(likelihood: Likelihood, rows: Rows, start: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The flat estimate for one dataset, its covariance, the log-likelihood, and whether the maximum is regular.

    Where the score g(θ, x) is zero, dθ = H⁻¹ (∂g/∂x) dx by the implicit function theorem, so the iterations are not
    differentiated (Blondel and others, 2022).
    """
    layout, guarded = likelihood.layout, partial(replace, likelihood, guard=True, tune=False)
    in_box, flat = Tile(guarded(), rows), Tile(guarded(layout=layout.flat), rows)

    def at(objective: Objective, function: Callable[..., Any], point: jax.Array) -> Any:
        return jax.tree.map(lambda part: part[0], objective.total(function, point[None]))

    def score(point: jax.Array) -> jax.Array:
        return at(penalised(flat), Term.value_and_score, point)[1]

    def solve(score: Callable[[jax.Array], jax.Array], start: jax.Array) -> tuple[jax.Array, jax.Array]:
        point, tolerance = off_zero(layout.to_box(start))[None], newton.TOLERANCE if start.dtype == np.float64 else 1e-2
        rules = Rules(np.ones(point.shape, bool), in_box.valid * _MOST_STEPS, np.full(1, tolerance), np.ones(1, bool))
        found = newton.solve(penalised(in_box), begin(point), rules)
        # A flag as a float, since custom_root gives it a tangent.
        return lax.stop_gradient((layout.from_box(found.estimate[0]), (found.stop[0] == Stop.CONVERGED).astype(float)))

    def solve_linear(linear: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros(right.shape)), right)

    point, converged = lax.custom_root(score, start, solve, solve_linear, has_aux=True)
    point *= jnp.where(converged > 0, 1.0, np.nan)
    covariance = jnp.linalg.inv(at(penalised(flat), Term.derivatives, point).curvature)
    return point, covariance, at(log_likelihood(flat), lambda term, x: term.value(x), point), converged > 0
