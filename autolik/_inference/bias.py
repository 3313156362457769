"""The first-order bias of the estimates: removed afterwards (Cox and Snell), or prevented (Firth).

Both rest on one adjustment to the score. Along directions in which the information is the identity, it is half the
sum over rows of E[(|score|² + trace Hessian) score].
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import eigh
from autolik._compiler import general
from autolik._compiler.density import Density
from autolik._compiler.likelihood import Objective
from autolik._compiler.tracing import Row
from autolik._core.moments import Local
from autolik._fitting.equations import solve
from autolik._fitting.estimates import Estimates
from autolik._inference.sample import Sample
from autolik._law.response import Response
from autolik._problem.evaluation import evaluate
from autolik._problem.information import average, expectation, in_search, information
from autolik._search.outcome import Status
from autolik._types import Floats

CORRECTED = ("estimate", "no_estimate", "no_error", "loglik", "reached")  # the fields that `cox_snell` changes


def response_for(sample: Sample, feature: str) -> Response:
    if not sample.is_plain:
        raise ValueError(f"{feature} is for plain maximum likelihood, with no weights and no log_prior")
    return Response.of(sample.specification, feature)


def _with_trace(local: Local) -> jax.Array:
    return jnp.append(local.score, local.score @ local.score + jnp.trace(local.hessian()))


def cox_snell(sample: Sample, estimates: Estimates) -> tuple[Estimates, Floats]:
    """The corrected estimates, NaN where there is no correction, and the objection to each."""
    scheme = expectation(response_for(sample, "bias correction"))
    regular = estimates.status == Status.CONVERGED
    point = np.where(regular[:, None], estimates.estimate, np.nan)
    found = information(sample, point, estimates.free, scheme)
    adjustment = average(sample, point, found.root, scheme, _with_trace)[0].square[:, -1, :-1] / 2
    point = point + np.einsum("dij,dj->di", found.root, adjustment)
    inside = sample.layout.contains(point).all(1)
    objection = np.select(
        [~regular, found.objection != "", ~inside],
        ["the fit has not converged", found.objection, "the correction leaves a domain"],
        "",
    )
    lost = (objection != "")[:, None] & estimates.free
    point = np.where(lost, estimates.estimate, point)
    loglik = np.where(objection == "", evaluate(sample, point, 0)[0], np.nan)
    corrected = estimates._replace(
        estimate=point, no_estimate=estimates.no_estimate | lost, no_error=estimates.no_error | lost
    )
    return corrected._replace(loglik=loglik, reached=loglik), objection


def _score(density: Density, columns: Row, weight: jax.Array, point: jax.Array) -> jax.Array:
    return weight @ general.row_scores(density, point, columns)


@dataclass(frozen=True)
class _AdjustedScore:
    response: Response

    def __call__(self, objective: Objective, point: jax.Array, free: jax.Array) -> jax.Array:
        along, identity = in_search(objective, point, free, expectation(self.response)), jnp.eye(point.shape[1])
        factor = jnp.linalg.cholesky(along().square + identity * ~free[:, None])
        root = jnp.linalg.inv(factor).mT * free[:, None]
        score = jnp.where(free, objective.total(_score, point), 0.0)
        return jnp.einsum("di,dij->dj", score, root) + along(root, _with_trace).square[:, -1, :-1] / 2


def firth(sample: Sample, plain: Estimates, start: Floats) -> Estimates:
    """Solve the adjusted score equation, from the plain estimates where those exist."""
    response = response_for(sample, "firth=True")
    regular = (plain.status == Status.CONVERGED)[:, None]
    point, solved, steps = solve(
        sample, _AdjustedScore(response), [np.where(regular, plain.estimate, start), start], plain.free
    )
    expected = information(sample, point, plain.free, expectation(response))
    if len(point) == 1 and expected.objection[0] and plain.status[0] in (Status.CONVERGED, Status.NONREGULAR):
        raise ValueError(f"firth=True does not apply: {expected.objection[0]}")
    solved &= (expected.objection == "") & ~expected.singular

    # The observed information at a point that is not the maximum may be indefinite. The expected one then serves.
    observed, both = evaluate(sample, point, 2)[0], plain.free[:, None] & plain.free[..., None]
    root = np.nan_to_num(expected.root)
    eigenvalues, vectors = eigh(root.mT @ np.where(both, observed, 0.0) @ root)
    definite = (eigenvalues > 1e-6).sum(1) == plain.free.sum(1)
    turned = root @ vectors / np.sqrt(np.where(eigenvalues > 1e-6, eigenvalues, np.inf))[:, None]
    covariance = np.where(definite[:, None, None], turned @ turned.mT, expected.inverse)

    keeps_status = np.isin(plain.status, [Status.SINGULAR, Status.BAD_START, Status.INVALID_DATA])
    status = np.where(solved, Status.CONVERGED, np.where(keeps_status, plain.status, Status.NOT_CONVERGED))
    failed, loglik = (
        np.repeat(~solved[:, None], point.shape[1], 1),
        np.where(solved, evaluate(sample, point, 0)[0], np.nan),
    )
    adjusted = plain._replace(
        status=status.astype(np.int8),
        estimate=point,
        last=point,
        covariance=covariance,
        inverse_information=covariance,
        information=np.where(
            solved[:, None, None], np.where(definite[:, None, None], observed, expected.matrix), np.nan
        ),
        no_estimate=failed,
        no_error=failed,
        loglik=loglik,
        reached=loglik,
        unbounded=np.zeros_like(solved),
        steps=plain.steps + steps,
    )
    # With no root, a fit that is wholly on its bounds stays there.
    stays = ~solved & (plain.status == Status.BOUNDARY) & (plain.no_error | ~plain.free).all(1)
    return jax.tree.map(lambda old, new: np.where(stays, old.T, new.T).T, plain, adjusted)
