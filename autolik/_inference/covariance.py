"""Covariances that do not rest on the model being right."""

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import general
from autolik._compiler.likelihood import Objective
from autolik._inference.estimates import Estimates
from autolik._inference.sample import Sample


def sandwich(sample: Sample, estimates: Estimates) -> Estimates:
    bread = np.nan_to_num(estimates.inverse_information)
    return estimates._replace(covariance=sample.run(_spread_of_influence, estimates.last, bread))


def _spread_of_influence(objective: Objective, point: jax.Array, bread: jax.Array) -> jax.Array:
    """Each row's influence is formed before it is squared, which keeps the digits that bread @ meat @ bread loses."""
    rows, density = objective.rows, objective.likelihood.density

    def of_dataset(columns: dict[str, jax.Array], point: jax.Array, bread: jax.Array) -> jax.Array:
        return jnp.where(jnp.diag(bread) > 0, general.row_scores(density, point, columns), 0.0) @ bread

    influence = jax.vmap(of_dataset)(rows.each(dict), point, bread)
    weight, frequency = rows.weights() * objective.unit[:, None], 1.0 if rows.frequency is None else rows.frequency
    influence = jnp.where((weight > 0)[..., None], influence * (weight / jnp.sqrt(frequency))[..., None], 0.0)
    return influence.mT @ influence
