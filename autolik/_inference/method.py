"""How a fit's estimates and errors were made."""

from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from autolik._fitting.estimates import Estimates
from autolik._problem.problem import Problem
from autolik._types import Floats


class Method(NamedTuple):
    estimator: Literal["maximum likelihood", "Firth", "Cox-Snell"]
    covariance: str  # a kind that `with_covariance` takes, or "clustered"
    weighted: bool
    penalised: bool
    restricted: tuple[str, ...] = ()  # the flat labels of what was integrated out with a flat prior

    @classmethod
    def of(cls, problem: Problem, firth: bool) -> Method:
        covariance, penalised = "sandwich" if problem.weighted else "observed", bool(problem.declaration.log_prior)
        restricted: tuple[str, ...] = ()
        if names := problem.declaration.groups.restricted:
            layout = problem.declaration.pooled.layout(problem.batch)
            restricted = tuple(compress(layout.labels, layout.select(names, "restricted")))
        return cls("Firth" if firth else "maximum likelihood", covariance, problem.weighted, penalised, restricted)

    @property
    def is_robust(self) -> bool:
        return self.covariance in ("sandwich", "clustered")

    def unless_weighted(self, array: Floats) -> Floats:
        return np.full_like(array, np.nan) if self.weighted else array

    def criteria(self, estimates: Estimates) -> dict[str, Floats]:
        """-2 loglik + c k for k free parameters, where c is 2 (Akaike, 1974) or log n (Schwarz, 1978)."""
        costs = {"aic": np.array(2.0), "bic": np.log(np.maximum(estimates.n, 1e-300))}
        deviance, count = self.unless_weighted(-2 * estimates.loglik), estimates.parameters
        return {name: cost * count + deviance for name, cost in costs.items()}

    def require_independent_rows(self, feature: str) -> None:
        if self.covariance == "clustered":
            raise ValueError(
                f"{feature} takes the rows to be independent, but this fit has clusters. "
                "If they are, go back by with_covariance('observed')"
            )

    def require_maximum(self, feature: str) -> None:
        """For what compares values of the likelihood with its maximum."""
        cure = "use Wald's method or the bootstrap"
        if self.weighted:
            raise ValueError(f"{feature} does not hold with sampling weights: {cure}")
        if self.estimator != "maximum likelihood":
            raise ValueError(f"{feature} needs the maximum, not {self.estimator} estimates: {cure}")
