"""Covariances other than the inverse of the observed information."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import general
from autolik._compiler.likelihood import Objective
from autolik._data.batch import CLUSTER
from autolik._inference.estimates import Estimates
from autolik._inference.information import Information, expectation, information
from autolik._inference.moments import Observed, Scheme
from autolik._inference.response import Response
from autolik._inference.sample import Sample
from autolik._search.outcome import Status


def expected(sample: Sample, estimates: Estimates) -> tuple[Estimates, Any]:
    """Also returns the objection to each dataset's expected information."""
    found = _information(sample, estimates, expectation(Response.of(sample.specification, "expected information")))
    objection = np.where(estimates.status < Status.NOT_CONVERGED, found.objection, "")
    refused = (objection != "")[:, None]
    return estimates._replace(
        covariance=found.inverse,
        inverse_information=found.inverse,
        information=np.where(refused[..., None], np.nan, found.matrix),
        no_error=estimates.no_error | refused,
    ), objection


def outer_product(sample: Sample, estimates: Estimates) -> Estimates:
    sample.require_rows("the outer-product covariance")
    return estimates._replace(covariance=_information(sample, estimates, Observed()).inverse)


def _information(sample: Sample, estimates: Estimates, scheme: Scheme) -> Information:
    if not sample.is_plain:
        raise ValueError("with weights or a log_prior, the covariance can only be 'observed' or 'sandwich'")
    held = estimates.no_error & ~estimates.no_estimate
    found = information(sample, estimates.evaluable, estimates.free & ~held, scheme)
    lacking = found.singular & ~estimates.no_estimate.any(1)
    return found._replace(root=np.where(lacking[:, None, None], np.nan, found.root))


def sandwich(sample: Sample, estimates: Estimates, cluster: Any = None) -> Estimates:
    sample.require_rows("the sandwich covariance")
    if cluster is not None:
        sample = replace(sample, batch=sample.batch.with_clusters(cluster))
    bread = np.nan_to_num(estimates.inverse_information)
    return estimates._replace(covariance=sample.run(_spread_of_influence, estimates.evaluable, bread))


def _spread_of_influence(objective: Objective, point: jax.Array, bread: jax.Array) -> jax.Array:
    """Each row's influence is formed before it is squared, which keeps the digits that bread @ meat @ bread loses."""
    rows, density = objective.rows, objective.likelihood.density

    def of_dataset(
        columns: dict[str, jax.Array], weight: jax.Array, frequency: jax.Array, point: jax.Array, bread: jax.Array
    ) -> jax.Array:
        scores = general.row_scores(density, point, columns)
        counts = weight > 0
        influence = jnp.where(counts[:, None] & (jnp.diag(bread) > 0), scores * weight[:, None], 0.0) @ bread
        if CLUSTER not in columns:
            return (influence.T / jnp.where(counts, frequency, 1.0)) @ influence
        _, cluster = jnp.unique(columns[CLUSTER], return_inverse=True, size=len(weight))
        totals, weights = (jax.ops.segment_sum(part, cluster, len(weight)) for part in (influence, weight))
        clusters = (weights > 0).sum()
        return totals.T @ totals * jnp.where(clusters > 1, clusters / (clusters - 1), np.nan)

    frequency = rows.weights() if rows.frequency is None else rows.frequency
    return jax.vmap(of_dataset)(rows.each(dict), rows.weights() * objective.unit[:, None], frequency, point, bread)
