"""Chi-squared statistics: Wald's, the likelihood ratio, the score's, and White's for the information equality."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import eigh
from autolik._inference.estimates import Estimates
from autolik._inference.evaluation import evaluate
from autolik._inference.information import average, expectation, information
from autolik._inference.moments import Local, Observed, Quadrature
from autolik._inference.response import Response
from autolik._inference.sample import Sample
from autolik._parameters.values import Values
from autolik._search.outcome import Status
from autolik._types import Floats, Ints

_MOST_CHECKED = 20  # parameters; the check has a term for each pair


def wald(estimates: Estimates, null: Values) -> Floats:
    at = np.flatnonzero(null.given)
    covariance = estimates.masked(estimates.covariance)[:, at[:, None], at]
    return _quadratic_form((estimates.shown - null.flat)[:, at], covariance)


def restricted(sample: Sample, estimates: Estimates, null: Values) -> Estimates:
    """The fits with the null's entries held."""
    start, held = np.where(null.given, null.flat, estimates.last), null.given | ~estimates.free[0]
    inside, completed = sample.layout.contains(start, strictly=True), sample.layout.complete(start, held)
    for _, _, span in sample.layout:
        start[:, span] = np.where(inside[:, span].all(1, keepdims=True), start[:, span], completed[:, span])
    start[np.isnan(estimates.objective)] = np.nan
    return sample.maximise(sample.layout.holding(held), start, estimates.free & ~held)


def likelihood_ratio(sample: Sample, estimates: Estimates, null: Values) -> Floats:
    held = restricted(sample, estimates, null)
    statistic = 2 * (estimates.objective - np.where(held.reached == -np.inf, -np.inf, held.objective))
    unidentified = (estimates.status == Status.SINGULAR) & (estimates.no_estimate & null.given).any(1)
    # A null that fits clearly better shows that the fit was only a local maximum.
    return np.where((statistic > -1e-4) & ~unidentified, np.maximum(statistic, 0), np.nan)


def score(sample: Sample, estimates: Estimates, null: Values) -> Floats:
    if sample.specification.log_prior:
        raise ValueError("the score test is for a model with no log_prior: use method='lr' or 'wald'")
    under_null = restricted(sample, estimates, null)
    point = np.where((under_null.status <= Status.BOUNDARY)[:, None], under_null.estimate, np.nan)
    free = estimates.free & ~under_null.no_error
    slope = np.where(free, evaluate(sample, point, 1)[0], 0.0)
    if sample.specification.response:
        found = information(sample, point, free, expectation(Response.of(sample.specification, "the score test")))
        statistic = (np.einsum("di,dij->dj", slope, found.root) ** 2).sum(1)
        return np.where((found.objection == "") & ~found.singular, statistic, np.nan)
    both = free[:, None] & free[..., None]
    observed = np.where(both, evaluate(sample, point, 2)[0], np.eye(sample.layout.size))
    return np.where(np.isnan(point).any(1), np.nan, _quadratic_form(slope, observed))


@np.errstate(all="ignore")
def _quadratic_form(vector: Floats, matrix: Floats) -> Floats:
    """vector' inverse(matrix) vector, or NaN if the matrix is not clearly positive definite."""
    scale = np.sqrt(np.diagonal(matrix, axis1=1, axis2=2))
    eigenvalues, vectors = eigh(matrix / scale[:, None] / scale[..., None])
    form = (np.einsum("di,dij->dj", vector / scale, vectors) ** 2 / eigenvalues).sum(1)
    return np.where(eigenvalues[:, 0] > 1e-13, form, np.nan)


def _with_discrepancy(local: Local) -> jax.Array:
    pairs = np.tril_indices(len(local.score))
    return jnp.concatenate([local.score, (jnp.outer(local.score, local.score) + local.hessian())[pairs]])


def _fourth_power(y: jax.Array, score: jax.Array) -> jax.Array:
    return score**4


@np.errstate(all="ignore")
def information_equality(sample: Sample, estimates: Estimates) -> tuple[Floats, Ints]:
    """White's statistic and its degrees of freedom. The variance is the model's own, if it has a scalar response."""
    sample.require_rows("the check of the information equality")
    size, specification = sample.layout.size, sample.specification
    if size > _MOST_CHECKED or not sample.is_plain:
        raise ValueError(
            f"the check is for plain fits of up to {_MOST_CHECKED} parameters, with no weights or log_prior"
        )
    point = np.where((estimates.status == Status.CONVERGED)[:, None], estimates.estimate, np.nan)
    root = information(sample, point, estimates.free, Observed()).root * np.sqrt(estimates.n)[:, None, None]
    observed, _ = average(sample, point, root, Observed(), _with_discrepancy)
    square: Any = observed.square
    if specification.has_scalar_response:
        response = Response(specification, (*specification.response,))
        expected, _ = average(sample, point, root, Quadrature(response, _fourth_power), _with_discrepancy)
        exact = np.maximum(expected.error, expected.lost_mass) < 1e-4 * expected.n
        square = np.where(exact[:, None, None], expected.square, np.nan)

    def inverse(matrix: Floats) -> tuple[Floats, Ints]:
        eigenvalues, vectors = eigh(matrix)
        kept = eigenvalues > 1e-8 * estimates.n[:, None]
        return vectors / np.where(kept, eigenvalues, np.inf)[:, None] @ vectors.mT, kept.sum(1)

    # Estimating the parameters takes away the part of the discrepancy that goes with the score.
    cross = square[:, size:, :size]
    precision, df = inverse(square[:, size:, size:] - cross @ inverse(square[:, :size, :size])[0] @ cross.mT)
    discrepancy = observed.mean[:, size:]
    return np.where(df > 0, np.einsum("di,dij,dj->d", discrepancy, precision, discrepancy), np.nan), df
