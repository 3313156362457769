"""The maximum of a likelihood, from which profiles and tests measure falls."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from autolik._arrays import take
from autolik._fitting.estimates import Estimates
from autolik._inference.premises import at_edge
from autolik._matrices import delta_variance
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_MATRIX_ENTRIES = 2**22  # refits times the entries of a matrix, at once
_ONE_BY_ONE = 8192  # refits of a single dataset, beyond which tiles repay their own compilation


@dataclass(frozen=True)
class Maximum:
    """With a sandwich covariance, twice a fall is not chi-squared. It is once divided by the *inflation*: the Wald
    statistic by the curvature, over that by the sandwich (the vertical scaling of Chandler and Bate, 2007).
    """

    problem: Problem
    estimates: Estimates  # whose covariance is the inverse of the curvature
    sandwich: Floats | None = None  # NaN where it does not hold

    def __getitem__(self, datasets: Ints) -> Maximum:
        batch = self.problem.batch
        batch = batch.copies(len(datasets)) if len(batch) == 1 and len(datasets) > _ONE_BY_ONE else batch[datasets]
        return Maximum(replace(self.problem, batch=batch), *take((self.estimates, self.sandwich), datasets))

    @cached_property
    def edge(self) -> Mask:
        return at_edge(self.problem, self.estimates)

    @property
    def refits_at_once(self) -> int:
        return _MATRIX_ENTRIES // (self.problem.layout.size + 3) ** 2

    @np.errstate(all="ignore")
    def inflation_along(self, gradient: Floats) -> Floats:
        """For a scalar function of the parameters, in each dataset."""
        if self.sandwich is None:
            return np.ones(len(gradient))
        return delta_variance(gradient, self.sandwich) / delta_variance(gradient, self.estimates.covariance)
