"""The result of fitting one dataset or many."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autolik._arrays import take
from autolik._data.axes import Axes
from autolik._fitting.estimates import Estimates
from autolik._inference import hypotheses, intervals, naming
from autolik._inference.analysis import Analysis
from autolik._inference.percentiles import ParameterOutputs
from autolik._parameters.layout import Layout
from autolik._problem.evaluation import Trace, score_by_name
from autolik._quantities.given import read_quantity
from autolik._report import explanation, export, summary
from autolik._report.table import Table
from autolik._results import Derived, Test
from autolik._search.outcome import Status
from autolik._types import Floats

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_TESTS = {"wald": "Wald", "lr": "Likelihood-ratio", "score": "Score"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Estimates with their bounds. From `Model.fit_many`, every field has a leading dataset axis.

    Values are read-only NumPy float64, on the parameters' own scale. What a status does not vouch for is NaN.
    """

    _analysis: Analysis
    _axes: Axes
    _trace: Trace | None = None

    # Estimates and their errors

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        return self._layout.labelled(self._by_name(self._layout.unflatten(self._estimates.shown)))

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors, by name. A fixed parameter has zero."""
        return self._by_name({name: np.sqrt(v) for name, v in self._variances(self._estimates.covariance).items()})

    @property
    def crlb(self) -> dict[str, Any]:
        """Cramér-Rao bounds on variance at the estimate, by name: the diagonal of the inverse information.

        Like `loglik`, they leave out any ``log_prior``.
        """
        return self._by_name(self._variances(self._analysis.unless_weighted(self._estimates.inverse_information)))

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

    # The fit as a whole

    @property
    def loglik(self) -> Any:
        """The maximised log-likelihood, or its supremum where that is finite but not attained."""
        return self._shown(self._estimates.loglik)

    @property
    def aic(self) -> Any:
        return self._shown(self._analysis.aic)

    @property
    def bic(self) -> Any:
        return self._shown(self._analysis.bic)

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
        by_name = (self._layout.unflatten(params), score_by_name(score, self._layout))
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
        layout = self._layout
        chosen = naming.select(layout, [names] if isinstance(names, str) else names or layout.names, "names")
        domains = {name: domain for name, domain, span in layout if chosen[span].any()}
        if method == "wald":
            params, errors = self.params, self.se
            return {name: intervals.wald(params[name], errors[name], level, *d.limits()) for name, d in domains.items()}
        if method == "profile":
            limits = self._analysis.profile_limits(list(domains), level)
        else:
            outputs = ParameterOutputs(layout, tuple(domains))
            limits = outputs.by_name(self._analysis.bootstrap_limits(outputs, level, **options))
        return {name: (self._shown(limits[name][0]), self._shown(limits[name][1])) for name in domains}

    def profile(self, values: Mapping[str, Any]) -> Any:
        """The log-likelihood with these scalars held and the rest maximised.

        The values, by name or flat label, are arrays that broadcast to a grid. Its axes follow the datasets'.
        """
        grid = np.broadcast_arrays(*map(np.asarray, values.values()))
        held = {name: np.tile(part.ravel(), self._axes.size) for name, part in zip(values, grid, strict=True)}
        found = self._analysis.profile(self._analysis.read_null(held, "values", batch=True, each=grid[0].size))
        return self._shown(found.reshape(-1, *grid[0].shape))

    def with_covariance(self, kind: str, cluster: Any = None) -> "Fit":
        """The same estimates with the ``"observed"``, ``"expected"``, ``"opg"`` or ``"sandwich"`` covariance.

        `cluster`, an array of labels or a column name, makes the sandwich clustered, with the factor G / (G - 1).
        Profile intervals and all tests follow a sandwich, and the bootstrap resamples its clusters.
        """
        return replace(self, _analysis=self._analysis.with_covariance(kind, cluster, self._single))

    def derive(self, function: Callable[..., Any], **given: Any) -> Derived:
        """A JAX function of parameters and given values, by name, with its error by the delta method.

        In a batch, a given value is one for all datasets, or one for each. One that could be either is refused.
        """
        return Derived.of(self._analysis, self._axes, read_quantity(function, self._layout, self._axes, given))

    def test(self, null: Mapping[str, Any], method: str = "wald") -> Test:
        """Test values given by name or flat label, by the ``"wald"``, ``"lr"`` or ``"score"`` statistic."""
        values = self._analysis.read_null(self._axes.flatten(null, "null"), "null", batch=not self._single)
        (statistic, pvalue), df = self._analysis.test(values, method), int(values.given.sum())
        return Test.of(f"{_TESTS[method]} test of {', '.join(null.keys())}", self._axes, statistic, df, pvalue)

    def check_information(self) -> Test:
        """White's test that the score's variance equals its expected curvature. A small p-value means a wrong model."""
        self._analysis.require_independent_rows("the check of the information")
        maximum = self._analysis.at_maximum("the check of the information")
        statistic, df = hypotheses.information_equality(maximum.sample, maximum.estimates)
        return Test.of("Test of the information equality", self._axes, statistic, df, hypotheses.pvalue(statistic, df))

    def bootstrap(
        self, replicates: int = 2000, kind: str | None = None, *, cluster: Any = None, seed: Any = None
    ) -> "Fit":
        """Refits, along a new last batch axis: to resampled ``"rows"`` or ``"clusters"``, or ``"parametric"``."""
        return Fit(
            self._analysis.bootstrap(replicates, kind, cluster, seed), self._axes.extended("replicate", replicates)
        )

    def bias_corrected(self) -> "Fit":
        """The estimates less their first-order bias, by Cox and Snell. The covariance stays as it is."""
        return Fit(self._analysis.bias_corrected(self._single), self._axes)

    # Words and tables

    def explain(self) -> str:
        """What the status means here: what went wrong, for which parameters, and what to try."""
        if self._single:
            return explanation.explain(self._estimates, 0, self._layout, self._analysis.source)
        return explanation.explain_batch(self._estimates, self._layout, self._analysis.source, self._axes)

    def summary(self) -> Table:
        """A table, as text that a notebook shows as HTML. A large batch is summarised by quantiles."""
        notes = summary.notes(self._analysis)
        if not self._single:
            return summary.summarise_batch(self._estimates, self._layout, self._axes, notes)
        return summary.summarise_one(
            self._estimates, self._layout, notes if self.converged else [*notes, self.explain()]
        )

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with a row for each dataset and flat parameter."""
        return export.fit_frame(self._analysis, self._axes)

    def to_xarray(self) -> "xr.Dataset":
        """Every number of the fit, on the batch's own coordinates and a ``parameter`` dimension."""
        return export.fit_dataset(self._analysis, self._axes)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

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
        return Fit(self._analysis[at], axes, take(self._trace, at))

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def _estimates(self) -> Estimates:
        return self._analysis.estimates

    @property
    def _layout(self) -> Layout:
        return self._analysis.layout

    @property
    def _single(self) -> bool:
        return not self._axes.labels

    def _shown(self, array: Any) -> Any:
        return self._axes.show(array)

    def _by_name(self, arrays: Mapping[str, Floats]) -> dict[str, Any]:
        return {name: self._shown(array) for name, array in arrays.items()}

    def _variances(self, covariance: Floats) -> dict[str, Floats]:
        return naming.variances(self._layout, self._estimates.masked(covariance))
