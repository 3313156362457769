"""The test that Σ (s s' + H) is near zero, for the rows' scores s and Hessians H (White, 1982)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.moments import Local, Observed, Quadrature
from autolik._declaration.response import Response
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import eigh
from autolik._problem.expectation import average
from autolik._problem.information import information
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints

_MOST_CHECKED = 20  # parameters; the check has a term for each pair


def _with_discrepancy(local: Local) -> jax.Array:
    pairs = np.tril_indices(len(local.score))
    return jnp.concatenate([local.score, (jnp.outer(local.score, local.score) + local.hessian())[pairs]])


def _fourth_power(y: jax.Array, score: jax.Array) -> jax.Array:
    return score**4


@np.errstate(all="ignore")
def information_equality(problem: Problem, estimates: Estimates) -> tuple[Floats, Ints]:
    """White's statistic and its degrees of freedom. The variance is the model's own, if it has a scalar response."""
    problem.declaration.require_rows("the check of the information equality")
    problem.declaration.require_no_latent("the check of the information equality")
    size, declaration = problem.layout.size, problem.declaration
    if size > _MOST_CHECKED or not problem.is_plain:
        raise ValueError(
            f"the check is for plain fits of up to {_MOST_CHECKED} parameters, with no weights or log_prior"
        )
    point = np.where((estimates.status == Status.CONVERGED)[:, None], estimates.estimate, np.nan)
    root = information(problem, point, estimates.free, None).root * np.sqrt(estimates.n)[:, None, None]
    observed = average(problem, point, root, Observed(), _with_discrepancy)
    square: Any = observed.square
    if declaration.has_scalar_response:
        response = Response.of(declaration, "the check of the information")
        expected = average(problem, point, root, Quadrature(response, _fourth_power), _with_discrepancy)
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
