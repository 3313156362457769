"""What a fit holds: its numbers by name, and the model and data from which inference starts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.groups.levels import Levels, as_fitted
from autolik._fitting.path import Trace
from autolik._inference.bootstrap import Bootstrap
from autolik._inference.digest import Digest, digest
from autolik._inference.maximum import Maximum
from autolik._inference.method import Method
from autolik._inference.nulls import read_null
from autolik._inference.premises import require_as_fitted
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values
from autolik._problem.problem import Problem
from autolik._report import explanation
from autolik._results import Effects
from autolik._seeds import generator
from autolik._snapshot import Opaque
from autolik._storage.arguments import Arguments
from autolik._types import Floats


@dataclass(frozen=True, repr=False, eq=False)
class Fitted(Opaque):
    _estimates: Estimates
    _layout: Layout
    _method: Method
    _axes: Axes
    _source: Problem | None = None  # see `_problem`
    _trace: Trace | None = None
    _observed: Estimates | None = None  # as they were fitted, while the estimates hold another covariance
    _clustered: Problem | None = None  # with the clusters of a sandwich
    _stored_digest: Digest | None = None  # of data that are not at hand
    _arguments: Arguments | None = None
    _levels: Mapping[str, Levels] = field(default_factory=dict)

    # Estimates and their errors

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        common = self._layout.labelled(self._by_name(self._layout.unflatten(self._estimates.shown)))
        return common | {name: own.value for name, own in self._own_values.items()}

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors, by name. A fixed parameter has zero."""
        common = self._by_name({name: np.sqrt(v) for name, v in self._variances(self._estimates.covariance).items()})
        return common | {name: own.se for name, own in self._own_values.items()}

    @property
    def crlb(self) -> dict[str, Any]:
        """Cramér-Rao bounds on variance at the estimate, by name: the diagonal of the inverse information.

        Like `loglik`, they leave out any ``log_prior``.
        """
        common = self._by_name(self._variances(self._method.unless_weighted(self._estimates.bound)))
        own = {name: one for name, one in self._levels.items() if not one.random}
        return common | {name: one.show(one.error**2, self._axes) for name, one in own.items()}

    @property
    def last(self) -> dict[str, Any]:
        """Where the search stopped, whatever the status."""
        return self._layout.labelled(self._by_name(self._layout.unflatten(self._estimates.last)))

    @property
    def names(self) -> list[str]:
        """The flat labels of the rows and columns of `cov` and `information`."""
        return list(self._layout.labels)

    @cached_property
    def cov(self) -> Any:
        """The covariance matrix of the estimates."""
        return self._shown(self._estimates.masked(self._estimates.covariance))

    @property
    def information(self) -> Any:
        """The Fisher information at the estimate."""
        return self._shown(self._estimates.information)

    # Groups

    @property
    def effects(self) -> dict[str, Effects]:
        """For each parameter with ``per=``, its levels' values: the conditional modes, if it is random."""
        plain = self._method.covariance == "observed"  # no other covariance is known for a level's own estimate
        errors = {name: one.error * (1 if plain or one.random else np.nan) for name, one in self._levels.items()}
        return {name: Effects(name, replace(one, error=errors[name]), self._axes) for name, one in self._levels.items()}

    @property
    def levels(self) -> dict[str, Any]:
        """For each parameter with ``per=``, the sorted labels of its levels. Several columns give records."""
        return {name: one.levels for name, one in self.effects.items()}

    @property
    def _own_values(self) -> dict[str, Effects]:
        return {name: one for name, one in self.effects.items() if not self._levels[name].random}

    # The fit as a whole

    @property
    def loglik(self) -> Any:
        """The maximised log-likelihood, or its supremum where that is finite but not attained."""
        return self._shown(self._estimates.loglik)

    @property
    def aic(self) -> Any:
        return self._shown(self._method.criteria(self._estimates)["aic"])

    @property
    def bic(self) -> Any:
        return self._shown(self._method.criteria(self._estimates)["bic"])

    @cached_property
    def n(self) -> Any:
        """The number of observations, each counted as often as its frequency says."""
        return self._shown(self._estimates.observations)

    @property
    def iterations(self) -> Any:
        return self._shown(self._estimates.steps)

    @cached_property
    def status(self) -> Any:
        """The name of the status, such as ``"converged"``; an array of names for a batch."""
        names = self._shown(explanation.STATUS_NAMES[self._estimates.status])
        return str(names) if self._single else names

    @property
    def converged(self) -> Any:
        converged = self._shown(self._estimates.status == Status.CONVERGED)
        return bool(converged) if self._single else converged

    @property
    def trace(self) -> Trace | None:
        """With ``trace=True``: ``params``, ``loglik`` and ``score`` at the start and after each iteration."""
        if self._trace is None:
            return None
        params, loglik, score = self._trace
        by_name = (self._layout.unflatten(params), self._layout.scores(score))
        return Trace(self._by_name(by_name[0]), self._shown(loglik), self._by_name(by_name[1]))

    # What inference starts from

    @property
    def _problem(self) -> Problem:
        """The model and the data, checked to be as they were fitted."""
        self._require_fits()
        if self._source is None:
            raise ValueError(
                "this needs the model and the data, which a loaded, pickled, bootstrap or lazy fit does not keep. "
                "Use Wald's method, or fit again with start=fit.params"
            )
        problem = as_fitted(self._source.reopened(), self._estimates, self._levels)
        if not problem.checksums:  # they were fitted on a cluster, and have been read again
            require_as_fitted(problem, self._estimates)
        return problem

    @property
    def _has_data(self) -> bool:
        """Whether they are at hand, unlike those of a stored fit or on a cluster."""
        return self._source is not None and isinstance(self._source.batch, Batch) and self._axes.size > 0

    def _digest(self) -> Digest | None:
        return digest(self._problem) if self._has_data else self._stored_digest

    @property
    def _plain(self) -> Estimates:
        """With the inverse of the curvature as their covariance."""
        if self._observed or self._method.covariance == "observed":
            return self._observed or self._estimates
        return self._estimates._replace(covariance=self._estimates.bound)

    def _maximum(self, feature: str) -> Maximum:
        self._method.require_maximum(feature)
        sandwich = self._estimates.masked(self._estimates.covariance) if self._method.is_robust else None
        return Maximum(self._problem, self._plain, sandwich)

    def _bootstrap(
        self, replicates: int = 2000, kind: str | None = None, cluster: Any = None, seed: Any = None
    ) -> Bootstrap:
        """A clustered sandwich brings its clusters."""
        problem = self._problem
        clustered = self._clustered if cluster is None else problem.with_clusters(cluster)
        kind = kind or ("clusters" if clustered or self._levels else "rows")
        if self._levels and kind == "rows":
            raise ValueError("the rows of a level are not independent: use kind='clusters' or 'parametric'")
        lost = any(np.isnan(one.value[one.kept]).any() for one in self._levels.values() if not one.random)
        if kind == "parametric" and lost:
            raise ValueError("the parametric bootstrap needs an estimate for every level: use kind='clusters'")
        if kind in ("rows", "parametric") and cluster is None:
            self._method.require_independent_rows(f"kind={kind!r}")
        elif kind != "clusters" or not (clustered or self._levels):
            raise ValueError(f"kind must be 'rows', 'parametric', or 'clusters' together with cluster=, not {kind!r}")
        return Bootstrap(clustered or problem, self._plain, self._method, replicates, kind, generator(seed))

    def _simulation(self, replicates: int, seed: Any, feature: str) -> Bootstrap:
        """The parametric bootstrap, from which a p-value is to come."""
        if self._method.weighted:
            raise ValueError(f"{feature} simulates from the model, which says nothing of sampling weights")
        self._method.require_independent_rows(feature)
        return self._bootstrap(replicates, "parametric", seed=seed)

    def _read_null(self, null: Any, role: str, batch: bool, each: int = 1) -> Values:
        self._require_fits()
        return read_null(null, role, self._estimates, self._layout, batch, each)

    def _require_fits(self) -> None:
        if not self._axes.size:
            raise ValueError("this selection holds no fits")

    @property
    def _single(self) -> bool:
        return not self._axes.labels

    def _shown(self, array: Any) -> Any:
        return self._axes.show(array)

    def _by_name(self, arrays: Mapping[str, Floats]) -> dict[str, Any]:
        return {name: self._shown(array) for name, array in arrays.items()}

    def _variances(self, covariance: Floats) -> dict[str, Floats]:
        return self._layout.variances(self._estimates.masked(covariance))
