"""Estimates with no bias of order 1/n: the root of the score plus an adjustment (Firth, 1993)."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import put, take
from autolik._core.fisher import Scheme, fisher, schemes
from autolik._core.moments import free_axes
from autolik._core.objective import Term
from autolik._core.row_sums import log_likelihood
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._fitting.equations import find_root
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import eigh, pairs
from autolik._problem.information import Information, information
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask


def response_for(problem: Problem, feature: str) -> Response:
    problem.declaration.require_fixed_rows(feature)
    if not problem.is_plain:
        raise ValueError(f"{feature} is for plain maximum likelihood, with no weights and no log_prior")
    return Response.of(problem.declaration, feature)


@dataclass(frozen=True)
class _AdjustedScore:
    scheme: Scheme

    def __call__(self, tile: Tile, point: jax.Array, free: jax.Array) -> jax.Array:
        along = partial(fisher, tile, point, scheme=self.scheme, fast=False)
        factor = jnp.linalg.cholesky(along(free_axes(free)).moments.square + free_axes(~free))
        root = jnp.linalg.inv(factor).mT * free[:, None]
        score = jnp.where(free, log_likelihood(tile).total(Term.value_and_score, point)[1], 0.0)
        return jnp.einsum("di,dij->dj", score, root) + along(root, adjusted=True).adjustment


def _root(
    problem: Problem, response: Response, starts: list[Floats], free: Mask, level: int = 0
) -> tuple[Floats, Mask, Ints, Information]:
    """By the scheme at this level, and again by the next for the datasets whose information needed a slower one."""
    tried = schemes(response, problem.flat.likelihood)
    point, solved, steps = find_root(problem, _AdjustedScore(tried[level]), starts, free)
    expected = information(problem, point, free, response)
    found = point, solved, steps, expected._replace(objection=expected.objection.astype(object))
    if (again := expected.scheme > level).any():
        found = jax.tree.map(np.array, found)
        put(found, again, _root(problem[again], response, take(starts, again), free[again], level + 1))
    return found


def firth(problem: Problem, plain: Estimates, start: Floats) -> Estimates:
    """Solve the adjusted score equation, from the plain estimates where those exist."""
    response = response_for(problem, "firth=True")
    regular = (plain.status == Status.CONVERGED)[:, None]
    starts = [np.where(regular, plain.estimate, start), start]
    point, solved, steps, expected = _root(problem, response, starts, plain.free)
    if len(point) == 1 and expected.objection[0] and plain.status[0] in (Status.CONVERGED, Status.NONREGULAR):
        raise ValueError(f"firth=True does not apply: {expected.objection[0]}")
    solved &= (expected.objection == "") & ~expected.singular

    # The observed information at a point that is not the maximum may be indefinite. The expected one then serves.
    observed, both = problem.evaluate(point, 2), pairs(plain.free)
    root = np.nan_to_num(expected.root)
    eigenvalues, vectors = eigh(root.mT @ np.where(both, observed, 0.0) @ root)
    definite = (eigenvalues > 1e-6).sum(1) == plain.free.sum(1)
    turned = root @ vectors / np.sqrt(np.where(eigenvalues > 1e-6, eigenvalues, np.inf))[:, None]
    covariance = np.where(definite[:, None, None], turned @ turned.mT, expected.inverse)

    keeps_status = np.isin(plain.status, [Status.SINGULAR, Status.BAD_START, Status.INVALID_DATA])
    status = np.where(solved, Status.CONVERGED, np.where(keeps_status, plain.status, Status.NOT_CONVERGED))
    failed = np.repeat(~solved[:, None], point.shape[1], 1)
    loglik = np.where(solved, problem.evaluate(point, 0), np.nan)
    adjusted = plain._replace(
        status=status.astype(np.int8),
        estimate=point,
        last=point,
        covariance=covariance,
        information=np.where(
            solved[:, None, None], np.where(definite[:, None, None], observed, expected.matrix), np.nan
        ),
        no_estimate=failed,
        no_error=failed,
        loglik=loglik,
        value=loglik,
        unbounded=np.zeros_like(solved),
        steps=plain.steps + steps,
    )
    # With no root, a fit that is wholly on its bounds stays there.
    stays = ~solved & (plain.status == Status.BOUNDARY) & (plain.no_error | ~plain.free).all(1)
    return jax.tree.map(lambda old, new: np.where(stays, old.T, new.T).T, plain, adjusted)
