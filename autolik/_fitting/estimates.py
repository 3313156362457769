"""The numbers of a batch of fits, on the user's scale."""

from typing import NamedTuple

import numpy as np

from autolik._compiler.likelihood import Objective
from autolik._problem.problem import Problem, Totals
from autolik._search.outcome import Outcome, Status
from autolik._types import Floats, Ints, Mask


class Estimates(NamedTuple):
    """Arrays have a leading dataset axis. The masks say which entries the user sees as NaN."""

    status: Ints
    estimate: Floats
    last: Floats
    covariance: Floats
    inverse_information: Floats
    information: Floats
    free: Mask
    no_estimate: Mask
    no_error: Mask
    loglik: Floats
    reached: Floats  # the objective, with its prior, whatever the status
    unbounded: Mask
    n: Floats
    steps: Ints

    @property
    def shown(self) -> Floats:
        return np.where(self.no_estimate, np.nan, self.estimate)

    @property
    def observations(self) -> Floats | Ints:
        """`n`, as integers if all are whole."""
        return self.n.astype(int) if (abs(self.n) < 2**53).all() and (self.n % 1 == 0).all() else self.n

    @property
    def objective(self) -> Floats:
        """Its supremum, or NaN where that is infinite or unknown."""
        return np.where(np.isnan(self.loglik), np.nan, self.reached)

    @property
    def evaluable(self) -> Floats:
        """The estimates, but just inside any bound, where derivatives are finite."""
        return np.where(self.no_error.any(1, keepdims=True), self.last, self.estimate)

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.where(self.no_error, np.nan, np.diagonal(self.covariance, axis1=1, axis2=2)))

    def masked(self, matrix: Floats) -> Floats:
        if not self.no_error.any():
            return matrix
        return np.where(self.no_error[:, None] | self.no_error[..., None], np.nan, matrix)


def collect(problem: Problem, outcome: Outcome, totals: Totals) -> Estimates:
    layout, status = problem.likelihood.layout, outcome.status
    covariance, information = outcome.covariance, outcome.curvature
    no_estimate, no_error = outcome.no_estimate, outcome.no_error
    if (totals.unit != 1).any():
        covariance, information = covariance / totals.unit[:, None, None], information * totals.unit[:, None, None]
    if layout.tied:
        jacobian = layout.jacobian(np.nan_to_num(outcome.estimate))
        covariance = jacobian @ np.nan_to_num(covariance) @ jacobian.mT
        regular = (status == Status.CONVERGED)[:, None, None]
        inverse = np.linalg.inv(np.where(regular, jacobian, np.eye(layout.size)))
        information = np.where(regular, inverse.mT @ information @ inverse, np.nan)
        on_bound = (outcome.estimate == layout.box.low) | (outcome.estimate == layout.box.high)
        no_estimate, no_error = (
            ((jacobian != 0) & mask[:, None]).any(2) for mask in (no_estimate, no_error & ~on_bound)
        )
        no_error |= problem.free & (np.diagonal(covariance, axis1=1, axis2=2) == 0)
        # A share of nothing, in a simplex, is unidentified but concerns no weight.
        status = np.where((status == Status.SINGULAR) & ~no_estimate.any(1), np.int8(Status.BOUNDARY), status)

    failed = status >= Status.NOT_CONVERGED
    reached = outcome.value * totals.unit
    if failed.any():
        no_estimate, no_error = no_estimate | failed[:, None], no_error | failed[:, None]
        information[failed] = np.nan
    prior = problem.run(Objective.log_prior, outcome.last) if problem.likelihood.prior else 0
    return Estimates(
        status=status,
        estimate=layout.from_box(outcome.estimate),
        last=layout.from_box(outcome.last),
        covariance=covariance,
        inverse_information=covariance,
        information=information,
        free=problem.free,
        no_estimate=no_estimate,
        no_error=no_error,
        loglik=np.where(failed | outcome.unbounded, np.nan, reached - prior),
        reached=reached,
        unbounded=outcome.unbounded,
        n=totals.n,
        steps=outcome.steps,
    )
