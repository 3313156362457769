"""The method of moments (Pearson, 1894): E[yᵏ] equals the data's mean of yᵏ, for k up to the number of parameters."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.moments import Local, Quadrature, moments
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._fitting.equations import find_root
from autolik._fitting.estimates import Estimates, Status
from autolik._problem.problem import Problem
from autolik._types import Floats


@dataclass(frozen=True)
class _MomentGaps:
    response: Response
    orders: int

    def __call__(self, tile: Tile, point: jax.Array, free: jax.Array) -> jax.Array:
        return tile.each_dataset(self._of_dataset, point)

    def _of_dataset(self, alone: Tile, point: jax.Array) -> jax.Array:
        (name,) = self.response.names
        share = alone.rows.weights()[0] / alone.rows.weights().sum()
        observed = jnp.where(share > 0, alone.rows.each(dict)[name][0], 0.0)
        mean = share @ observed
        spread = jnp.sqrt(share @ (observed - mean) ** 2)

        def powers(y: jax.Array) -> jax.Array:  # of the standardised response: the same equations, with no cancellation
            standard = (y - mean) / jnp.where(spread > 0, spread, 1.0)
            return jnp.stack([standard ** (k + 1) for k in range(self.orders)], -1)

        def features(local: Local) -> jax.Array:
            return powers(local.row[name])

        scheme = Quadrature(self.response, lambda y, score: jax.lax.stop_gradient(powers(y)))
        model = moments(alone, point[None], jnp.zeros((1, len(point), 1)), scheme=scheme, features=features)
        gaps = (model.mean[0] / model.n[0] - share @ powers(observed)) * jnp.sqrt(alone.n[0])
        return gaps + jnp.where(jnp.maximum(model.error, model.lost_mass)[0] < 1e-5 * model.n[0], 0.0, np.nan)


def match_moments(problem: Problem, estimates: Estimates) -> Floats:
    response = Response.of(problem.declaration, "the method of moments")
    response.require_uncensored("the method of moments")
    if not response.is_scalar or len(problem.declaration.wanted.required) > 1:
        raise ValueError("the method of moments needs a model with a scalar response and no covariates")
    start = np.where((estimates.status < Status.BAD_START)[:, None], estimates.last, np.nan)
    other = np.where(estimates.free & ~np.isnan(start), problem.layout.centre, start)
    gaps = _MomentGaps(response, int(estimates.free[0].sum()))
    point, solved, _ = find_root(problem, gaps, [start, other], estimates.free)
    return np.where(solved[:, None], point, np.nan)
