"""The result of fitting one dataset or many."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from autolik._arrays import take
from autolik._data.axes import Axes
from autolik._fit.predicting import Predicting
from autolik._fit.testing import Testing
from autolik._fitting.estimates import Estimates
from autolik._fitting.groups.levels import levels_of
from autolik._inference import bias, covariance, hypotheses, intervals
from autolik._inference.delta import delta_method
from autolik._inference.method import Method
from autolik._inference.percentiles import ParameterOutputs, percentile_limits
from autolik._inference.profile import limits_by_name, quantity_limits
from autolik._problem.problem import Problem
from autolik._quantities.given import read_quantity
from autolik._report import explanation, export, summary
from autolik._report.table import Summarised, Table
from autolik._results import Derived
from autolik._storage import archive
from autolik._storage.state import State, from_state, to_state
from autolik._types import Floats
from autolik._warning import refuse_or_warn


class Fit(Testing, Predicting, Summarised):
    """Estimates with their bounds. From `Model.fit_many`, every field has a leading dataset axis.

    Values are read-only NumPy float64, on the parameters' own scale. What a status does not vouch for is NaN.
    """

    __module__ = "autolik"  # what pickles name

    @classmethod
    def _of(cls, problem: Problem, estimates: Estimates, axes: Axes, firth: bool = False) -> Fit:
        estimates, levels = covariance.by_default(problem, estimates), levels_of(problem, estimates)
        method, source = Method.of(problem, firth), problem.sealed()
        return cls(estimates.without_levels, problem.layout, method, axes, source, _levels=levels)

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

    def with_covariance(self, kind: str, cluster: Any = None) -> Fit:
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
        quantity = read_quantity(function, self._layout, self._axes, given)
        axes = self._axes.with_entries(quantity.shape)

        def limits(level: float, method: str, **options: Any) -> Floats:
            if method == "profile":
                return quantity_limits(self._maximum("a profile"), quantity, level)
            return percentile_limits(self._bootstrap(**options), quantity, level)

        value, error = delta_method(quantity, self._layout, self._estimates)
        return Derived("Derived by the delta method", axes, {"value": value, "se": error}, limits)

    def bootstrap(
        self, replicates: int = 2000, kind: str | None = None, *, cluster: Any = None, seed: Any = None
    ) -> Fit:
        """Refits, along a new last batch axis: to resampled ``"rows"`` or ``"clusters"``, or ``"parametric"``."""
        found, digests = self._bootstrap(replicates, kind, cluster, seed).fits()
        method = self._method._replace(covariance="sandwich" if self._method.weighted else "observed")
        axes = self._axes.extended("replicate", replicates)
        return Fit(found, self._layout, method, axes, _stored_digest=digests, _arguments=self._arguments)

    def bias_corrected(self) -> Fit:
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

    def to_frame(self, level: float | None = None, method: str = "wald", **options: Any) -> pd.DataFrame:
        """A pandas table with a row for each dataset and flat parameter. A `level` adds the ends of `ci`."""
        ends = self._ends(level, method, options)
        return export.fit_frame(self._estimates, self._layout, self._method, self._axes, ends)

    def to_xarray(self, level: float | None = None, method: str = "wald", **options: Any) -> xr.Dataset:
        """Every number, on the batch's own coordinates and a ``parameter`` dimension, as in `to_frame`."""
        ends = self._ends(level, method, options)
        return export.fit_dataset(self._estimates, self._layout, self._method, self._axes, ends)

    def _ends(self, level: float | None, method: str, options: Mapping[str, Any]) -> dict[str, Floats]:
        """Of the flat entries."""
        if level is None:
            return {}
        found, ends = self.ci(level, method, **options), np.full((2, *self._estimates.estimate.shape), np.nan)
        for name, domain, span in self._layout:
            if name in found:
                ends[..., span] = domain.flatten(np.reshape(found[name], (2, self._axes.size, *domain.shape)))
        return {"low": ends[0], "high": ends[1]}

    # A batch

    @property
    def index(self) -> Any:
        """The label of each dataset of a batch: a record for several keys, and along the first of several axes."""
        return next(iter(self._axes.shown_labels.values()), None)

    def __len__(self) -> int:
        if self._single:
            raise TypeError("a single fit has no length: use fit_many for a batch")
        return self._axes.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> Fit:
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

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    # Storage

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every number and label, but not the model or the data, to a file that `al.load` opens.

        If this fails, a file that was there is left as it was.
        """
        archive.write(self.__getstate__(), path)

    def __copy__(self) -> Fit:
        return self  # it never changes, and a copy by way of its state would lose the data

    def __getstate__(self) -> State:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        with suppress(ValueError):  # the data have changed
            fields["_stored_digest"] = self._digest()
        return to_state(fields)

    def __setstate__(self, state: State) -> None:
        vars(self).update(from_state(state))
