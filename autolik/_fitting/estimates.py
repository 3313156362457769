"""What is known about each dataset's maximum."""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from autolik._core.groups.summary import ByLevel
from autolik._core.newton import Solution, Stop
from autolik._core.row_sums import given_to_prior
from autolik._core.tile import Tile
from autolik._matrices import blanked, diagonal
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask


class Status(IntEnum):
    CONVERGED = 0
    BOUNDARY = 1
    NONREGULAR = 2
    NO_MAXIMUM = 3
    SINGULAR = 4
    NOT_CONVERGED = 5
    BAD_START = 6
    INVALID_DATA = 7


class Grouped(NamedTuple):
    """How latent parameters were dealt with."""

    nodes: Ints  # of the quadrature, for each dimension. It is 0 where nothing was approximated
    shift: Floats  # of an estimate under a finer rule, in standard errors, where that is a cause for doubt. Or else 0
    profiled: Ints  # how many values of levels were maximised out
    levels: dict[str, ByLevel] | None = None  # until a fit takes them over


class Estimates(NamedTuple):
    """In box coordinates during a search, and flat once it is `finished`. Arrays have a leading dataset axis."""

    status: Ints
    estimate: Floats
    last: Floats  # where the search stopped
    covariance: Floats  # given the coordinates that have no error, or a generalised inverse
    information: Floats
    free: Mask
    no_estimate: Mask  # these two say which entries the user sees as NaN
    no_error: Mask
    value: Floats  # of the objective: its supremum, or else its value at `last`
    noise: Floats  # its rounding error, where that was measured
    unbounded: Mask
    loglik: Floats  # NaN until the search is finished
    n: Floats
    steps: Ints
    inverse_information: Floats | None = None  # of the likelihood, where the covariance is something else
    groups: Grouped | None = None

    @classmethod
    def of(cls, problem: Problem, solution: Solution) -> Estimates:
        """Converged, or not."""
        converged, point = solution.stop == Stop.CONVERGED, solution.search.point
        last = np.where(converged[:, None], solution.estimate, point)
        return cls(
            status=np.where(converged, Status.CONVERGED, Status.NOT_CONVERGED).astype(np.int8),
            estimate=last.copy(),
            last=last,
            covariance=solution.covariance,
            information=solution.derivatives.curvature,
            free=problem.free.copy(),
            no_estimate=np.zeros(point.shape, bool),
            no_error=np.zeros(point.shape, bool),
            value=solution.derivatives.value + np.where(converged, solution.gain, 0.0),
            noise=np.zeros(len(point)),
            unbounded=np.zeros(len(point), bool),
            loglik=np.full(len(point), np.nan),
            n=solution.n,
            steps=solution.search.steps,
        )

    @classmethod
    def unfitted(cls, count: int, free: Mask) -> Estimates:
        """Of datasets that have no usable row."""
        number, vector, matrix = (partial(np.full, (count, *[len(free)] * rank)) for rank in range(3))
        return cls(
            status=number(Status.INVALID_DATA, np.int8),
            estimate=vector(np.nan),
            last=vector(np.nan),
            covariance=matrix(np.nan),
            information=matrix(np.nan),
            free=vector(free),
            no_estimate=vector(True),
            no_error=vector(True),
            value=number(np.nan),
            noise=number(0.0),
            unbounded=number(False),
            loglik=number(np.nan),
            n=number(0.0),
            steps=number(0),
        )

    @property
    def is_maximum(self) -> Mask:
        return self.status <= Status.NONREGULAR

    @property
    def parameters(self) -> Ints:
        return self.free.sum(1) + (self.groups.profiled if self.groups else 0)

    @property
    def without_levels(self) -> Estimates:
        return self._replace(groups=self.groups and self.groups._replace(levels=None))

    @property
    def merit(self) -> Floats:
        """What has been reached for certain."""
        return np.nan_to_num(self.value - self.noise, nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    @property
    def bound(self) -> Floats:
        """Cramér and Rao's."""
        return self.covariance if self.inverse_information is None else self.inverse_information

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
        return np.where(np.isnan(self.loglik), np.nan, self.value)

    @property
    def evaluable(self) -> Floats:
        """The estimates, but just inside any bound, where derivatives are finite."""
        return np.where(self.no_error.any(1, keepdims=True), self.last, self.estimate)

    @property
    def errors(self) -> Floats:
        return np.sqrt(np.where(self.no_error, np.nan, diagonal(self.covariance)))

    def masked(self, matrix: Floats) -> Floats:
        return blanked(matrix, self.no_error)


def finished(problem: Problem, found: Estimates, unit: Floats) -> Estimates:
    """From the box coordinates of a search and the units of its objective, to flat entries and log-likelihood."""
    layout, status, no_estimate, no_error = problem.likelihood.layout, found.status, found.no_estimate, found.no_error
    covariance, information, value = found.covariance, found.information, found.value * unit
    if (unit != 1).any():
        covariance, information = covariance / unit[:, None, None], information * unit[:, None, None]
    if layout.tied:
        jacobian = layout.jacobian(np.nan_to_num(found.estimate))
        covariance = jacobian @ np.nan_to_num(covariance) @ jacobian.mT
        regular = (status == Status.CONVERGED)[:, None, None]
        inverse = np.linalg.inv(np.where(regular, jacobian, np.eye(layout.size)))
        information = np.where(regular, inverse.mT @ information @ inverse, np.nan)
        on_bound = (found.estimate == layout.box.low) | (found.estimate == layout.box.high)
        masks = (no_estimate, no_error & ~on_bound)
        no_estimate, no_error = (((jacobian != 0) & mask[:, None]).any(2) for mask in masks)
        no_error |= problem.free & (diagonal(covariance) == 0)
        # A share of nothing, in a simplex, is unidentified but concerns no weight.
        status = np.where((status == Status.SINGULAR) & ~no_estimate.any(1), np.int8(Status.BOUNDARY), status)

    failed = status >= Status.NOT_CONVERGED
    if failed.any():
        no_estimate, no_error = no_estimate | failed[:, None], no_error | failed[:, None]
        information[failed] = np.nan
    prior = problem.run(_log_prior, found.last) if problem.likelihood.prior else 0
    return found._replace(
        status=status,
        estimate=layout.from_box(found.estimate),
        last=layout.from_box(found.last),
        covariance=covariance,
        information=information,
        free=problem.free,
        no_estimate=no_estimate,
        no_error=no_error,
        value=value,
        loglik=np.where(failed | found.unbounded, np.nan, value - prior),
    )


def _log_prior(tile: Tile, point: jax.Array) -> jax.Array:
    assert tile.likelihood.prior
    return jax.vmap(tile.likelihood.prior)(point, given_to_prior(tile))
