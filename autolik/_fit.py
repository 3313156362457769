"""The result of fitting one dataset or many."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autolik._arrays import take
from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.groups.levels import Levels, as_fitted, levels_of
from autolik._fitting.path import Trace
from autolik._inference import bias, covariance, hypotheses, intervals
from autolik._inference.bootstrap import Bootstrap
from autolik._inference.delta import delta_method
from autolik._inference.digest import Digest, digest
from autolik._inference.equality import information_equality
from autolik._inference.maximum import Maximum
from autolik._inference.method import Method
from autolik._inference.percentiles import ParameterOutputs, percentile_limits
from autolik._inference.premises import require_as_fitted
from autolik._inference.profile import limits_by_name, quantity_limits
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values
from autolik._problem.problem import Problem
from autolik._quantities.given import read_quantity
from autolik._report import explanation, export, summary
from autolik._report.table import Summarised, Table
from autolik._results import Derived, Effects, Test
from autolik._seeds import generator
from autolik._snapshot import Opaque
from autolik._storage import archive
from autolik._storage.arguments import Arguments
from autolik._storage.state import State, from_state, to_state
from autolik._types import Floats
from autolik._warning import refuse_or_warn

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_TESTS = {"wald": "Wald", "lr": "Likelihood-ratio", "score": "Score"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Opaque, Summarised):
    """Estimates with their bounds. From `Model.fit_many`, every field has a leading dataset axis.

    Values are read-only NumPy float64, on the parameters' own scale. What a status does not vouch for is NaN.
    """

    __module__ = "autolik"  # what pickles name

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

    @classmethod
    def _of(cls, problem: Problem, estimates: Estimates, axes: Axes, firth: bool = False) -> "Fit":
        estimates, levels = covariance.by_default(problem, estimates), levels_of(problem, estimates)
        method, source = Method.of(problem, firth), problem.sealed()
        return cls(estimates.without_levels, problem.layout, method, axes, source, _levels=levels)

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

    # Inference

    def ci(
        self, level: float = 0.95, method: str = "wald", *, names: Sequence[str] | None = None, **options: Any
    ) -> dict[str, tuple[Any, Any]]:
        """Confidence intervals, as ``{name: (low, high)}``, for all parameters or for those in `names`.

        ``"wald"`` is estimate ± z·se, cut to the domain. ``"profile"`` inverts the likelihood-ratio test; an end that
        the data do not close is the domain's bound, or infinite. ``"bootstrap"`` gives percentiles of refits, and
        takes the options of `bootstrap`.
        """
        intervals.check(level, method, options)
        layout, own = self._layout, self._own_values
        unrestricted = [name for name, _, span in layout if layout.labels[span.start] not in self._method.restricted]
        every = {"wald": [*layout.names, *own], "profile": unrestricted}.get(method, layout.names)
        names = [names] if isinstance(names, str) else names or every
        if method != "wald" and (named := own.keys() & names):
            raise ValueError(f"{named.pop()!r} has a value for each level, and those have only Wald intervals")
        chosen = layout.select([name for name in names if name not in own], "names")
        domains = {name: domain for name, domain, span in layout if chosen[span].any()}
        if method == "wald":
            params, errors = self.params, self.se
            found = {n: intervals.wald(params[n], errors[n], level, *d.limits()) for n, d in domains.items()}
            return found | {name: own[name].ci(level) for name in own if name in names}
        if method == "profile":
            limits = limits_by_name(self._maximum("a profile"), list(domains), level)
        else:
            outputs = ParameterOutputs(layout, tuple(domains))
            limits = outputs.by_name(percentile_limits(self._bootstrap(**options), outputs, level))
        return {name: (self._shown(limits[name][0]), self._shown(limits[name][1])) for name in domains}

    def profile(self, values: Mapping[str, Any]) -> Any:
        """The log-likelihood with these scalars held and the rest maximised.

        The values, by name or flat label, are arrays that broadcast to a grid. Its axes follow the datasets'.
        """
        grid = np.broadcast_arrays(*map(np.asarray, values.values()))
        held = {name: np.tile(part.ravel(), self._axes.size) for name, part in zip(values, grid, strict=True)}
        null = self._read_null(held, "values", batch=True, each=grid[0].size)
        return self._shown(hypotheses.profile_values(self._maximum("a profile"), null).reshape(-1, *grid[0].shape))

    def with_covariance(self, kind: str, cluster: Any = None) -> "Fit":
        """The same estimates with the ``"observed"``, ``"expected"``, ``"opg"`` or ``"sandwich"`` covariance.

        `cluster`, an array of labels or a column name, makes the sandwich clustered, with the factor G / (G - 1).
        With groups, the clusters are by default the levels of the outermost grouping.
        Profile intervals and all tests follow a sandwich, and the bootstrap resamples its clusters.
        """
        if cluster is not None and kind != "sandwich":
            raise ValueError("cluster= goes with the 'sandwich' covariance")
        by_cluster = cluster is not None or (kind == "sandwich" and self._levels)
        method = self._method._replace(covariance="clustered" if by_cluster else kind)
        if kind == "observed":
            if method.weighted:
                raise ValueError("with sampling weights, only the 'sandwich' covariance holds")
            return replace(self, _estimates=self._plain, _method=method, _observed=None, _clustered=None)
        clustered = None if cluster is None else self._problem.with_clusters(cluster)
        found = covariance.of_kind(clustered or self._problem, self._plain, kind, self._single)
        return replace(self, _estimates=found, _method=method, _observed=self._plain, _clustered=clustered)

    def derive(self, function: Callable[..., Any], **given: Any) -> Derived:
        """A JAX function of parameters and given values, by name, with its error by the delta method.

        In a batch, a given value is one for all datasets, or one for each. One that could be either is refused.
        """
        self._require_fits()
        axes, quantity = self._axes, read_quantity(function, self._layout, self._axes, given)
        for axis, length in enumerate(quantity.shape):
            axes = axes.extended(f"entry_{axis}" if len(quantity.shape) > 1 else "entry", length)

        def limits(level: float, method: str, **options: Any) -> Floats:
            if method == "profile":
                return quantity_limits(self._maximum("a profile"), quantity, level)
            return percentile_limits(self._bootstrap(**options), quantity, level)

        value, error = delta_method(quantity, self._layout, self._estimates)
        return Derived("Derived by the delta method", axes, {"value": value, "se": error}, limits)

    def test(self, null: Mapping[str, Any], method: str = "wald") -> Test:
        """Test values given by name or flat label, by the ``"wald"``, ``"lr"`` or ``"score"`` statistic."""
        values = self._read_null(self._axes.flatten(null, "null"), "null", batch=not self._single)
        if method == "wald":
            found = hypotheses.wald(self._estimates, values)
        elif method == "lr":
            found = hypotheses.likelihood_ratio(self._maximum("the likelihood-ratio test"), values)
        elif method == "score":
            found = hypotheses.score(self._maximum("the score test"), values)
        else:
            raise ValueError(f"method must be 'wald', 'lr' or 'score', not {method!r}")
        # The score's law holds on a bound too, since it does not involve the estimate.
        df, bounds = int(values.given.sum()), hypotheses.bounds_met(self._layout, values) * (method != "score")
        statistic, pvalue = hypotheses.concluded(*found, df, bounds)
        return Test.of(f"{_TESTS[method]} test of {', '.join(null.keys())}", self._axes, statistic, df, pvalue)

    def check_information(self) -> Test:
        """White's test that the score's variance equals its expected curvature. A small p-value means a wrong model."""
        self._method.require_independent_rows("the check of the information")
        maximum = self._maximum("the check of the information")
        statistic, df = information_equality(maximum.problem, maximum.estimates)
        return Test.of("Test of the information equality", self._axes, statistic, df, hypotheses.pvalue(statistic, df))

    def bootstrap(
        self, replicates: int = 2000, kind: str | None = None, *, cluster: Any = None, seed: Any = None
    ) -> "Fit":
        """Refits, along a new last batch axis: to resampled ``"rows"`` or ``"clusters"``, or ``"parametric"``."""
        found, digests = self._bootstrap(replicates, kind, cluster, seed).fits()
        method = self._method._replace(covariance="sandwich" if self._method.weighted else "observed")
        axes = self._axes.extended("replicate", replicates)
        return Fit(found, self._layout, method, axes, _stored_digest=digests, _arguments=self._arguments)

    def bias_corrected(self) -> "Fit":
        """The estimates less their first-order bias, by Cox and Snell. The covariance stays as it is."""
        if self._method.estimator != "maximum likelihood":
            raise ValueError(f"{self._method.estimator} estimates have no first-order bias left to correct")
        self._method.require_independent_rows("bias correction")
        found, objections = bias.cox_snell(self._problem, self._estimates)
        refuse_or_warn(objections, "there is no bias correction", self._single)
        observed = self._observed and self._observed._replace(**{name: getattr(found, name) for name in bias.CORRECTED})
        method = self._method._replace(estimator="Cox-Snell")
        return replace(self, _estimates=found, _method=method, _observed=observed, _trace=None)

    # Words and tables

    def explain(self) -> str:
        """What the status means here: what went wrong, for which parameters, and what to try."""
        if self._single:
            return explanation.explain(self._estimates, 0, self._layout, self._source, self._levels)
        return explanation.explain_batch(self._estimates, self._layout, self._source, self._axes, self._levels)

    def summary(self) -> Table:
        """A table, as text that a notebook shows as HTML. A large batch is summarised by quantiles."""
        notes = summary.notes(self._estimates, self._method, self._levels)
        if not self._single:
            return summary.summarise_batch(self._estimates, self._layout, self._axes, notes)
        return summary.summarise_one(
            self._estimates, self._layout, notes if self.converged else [*notes, self.explain()]
        )

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with a row for each dataset and flat parameter."""
        return export.fit_frame(self._estimates, self._layout, self._method, self._axes)

    def to_xarray(self) -> "xr.Dataset":
        """Every number of the fit, on the batch's own coordinates and a ``parameter`` dimension."""
        return export.fit_dataset(self._estimates, self._layout, self._method, self._axes)

    # A batch

    @property
    def index(self) -> Any:
        """The label of each dataset of a batch: a record for several keys, and along the first of several axes."""
        return next(iter(self._axes.labels.values()), None)

    def __len__(self) -> int:
        if self._single:
            raise TypeError("a single fit has no length: use fit_many for a batch")
        return self._axes.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> "Fit":
        """One fit by position, or a batch by a slice, a mask or positions."""
        if self._single or isinstance(which, str):
            raise TypeError("only a batch can be indexed, and by position. For a parameter, use fit.params[name]")
        axes, at = self._axes.select(which)
        estimates, trace, observed, stored = take(
            (self._estimates, self._trace, self._observed, self._stored_digest), at
        )
        source, clustered = (None if problem is None else problem[at] for problem in (self._source, self._clustered))
        levels = {name: one[at] for name, one in self._levels.items()}
        described = self._layout, self._method, axes
        return Fit(estimates, *described, source, trace, observed, clustered, stored, self._arguments, levels)

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    # Storage

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every number and label, but not the model or the data, to a file that `al.load` opens.

        If this fails, a file that was there is left as it was.
        """
        archive.write(self.__getstate__(), path)

    def __copy__(self) -> "Fit":
        return self  # it never changes, and a copy by way of its state would lose the data

    def __getstate__(self) -> State:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        with suppress(ValueError):  # the data have changed
            fields["_stored_digest"] = self._digest()
        return to_state(fields)

    def __setstate__(self, state: State) -> None:
        vars(self).update(from_state(state))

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

    def _read_null(self, null: Any, role: str, batch: bool, each: int = 1) -> Values:
        self._require_fits()
        return hypotheses.read_null(null, role, self._estimates, self._layout, batch, each)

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
