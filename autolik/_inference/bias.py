"""Estimates less their bias of order 1/n, which is minus the inverse information times Firth's adjustment.

It is the formula of Cox and Snell (1968), with the expectations taken at the estimate.
"""

import numpy as np

from autolik._core.fisher import schemes
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.firth import response_for
from autolik._problem.expectation import expect
from autolik._problem.information import information
from autolik._problem.problem import Problem
from autolik._types import Floats

CORRECTED = ("estimate", "no_estimate", "no_error", "loglik", "value")  # the fields that `cox_snell` changes


def cox_snell(problem: Problem, estimates: Estimates) -> tuple[Estimates, Floats]:
    """The corrected estimates, NaN where there is no correction, and the objection to each."""
    response = response_for(problem, "bias correction")
    regular = estimates.status == Status.CONVERGED
    point = np.where(regular[:, None], estimates.estimate, np.nan)
    found = information(problem, point, estimates.free, response)
    tried = schemes(response, problem.flat.likelihood)[min(found.scheme[regular], default=0) :]
    step = expect(problem, point, found.root, tried, adjusted=True).fisher.adjustment
    point = point + np.einsum("dij,dj->di", found.root, step)
    inside = problem.layout.contains(point).all(1)
    objection = np.where((found.objection == "") & ~inside, "the correction leaves a domain", found.objection)
    objection = np.where(regular, objection, "the fit has not converged")
    lost = (objection != "")[:, None] & estimates.free
    point = np.where(lost, estimates.estimate, point)
    loglik = np.where(objection == "", problem.evaluate(point, 0), np.nan)
    corrected = estimates._replace(
        estimate=point, no_estimate=estimates.no_estimate | lost, no_error=estimates.no_error | lost
    )
    return corrected._replace(loglik=loglik, value=loglik), objection
