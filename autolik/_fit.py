"""The result of fitting one dataset or many."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autolik._inference import intervals
from autolik._inference.estimates import Estimates
from autolik._inference.evaluation import Trace, score_by_name
from autolik._inference.sample import Sample
from autolik._parameters.layout import Layout
from autolik._report import explanation, summary
from autolik._report.table import Table
from autolik._search.outcome import Status, take
from autolik._types import Floats

if TYPE_CHECKING:
    import pandas as pd


class FitWarning(UserWarning):
    """Some fit has a status other than ``converged``."""


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Estimates with their bounds. From `Model.fit_many`, every field has a leading dataset axis.

    Values are read-only NumPy float64, on the parameters' own scale. What a status does not vouch for is NaN.
    """

    _estimates: Estimates
    _layout: Layout
    _sample: Sample | None
    _index: Any = None  # None for a single fit
    _trace: Trace | None = None
    _weighted: bool = False
    _notes: tuple[str, ...] = ()

    # Estimates and their errors

    @property
    def params(self) -> dict[str, Any]:
        """The estimates, by name."""
        return self._by_name(self._layout.unflatten(self._estimates.shown))

    @property
    def se(self) -> dict[str, Any]:
        """Standard errors, by name. A fixed parameter has zero."""
        return self._by_name({name: np.sqrt(v) for name, v in self._variances(self._estimates.covariance).items()})

    @property
    def crlb(self) -> dict[str, Any]:
        """Cramér-Rao bounds on variance at the estimate, by name: the diagonal of the inverse information."""
        return self._by_name(self._variances(self._unless_weighted(self._estimates.inverse_information)))

    @property
    def last(self) -> dict[str, Any]:
        """Where the search stopped, whatever the status."""
        return self._by_name(self._layout.unflatten(self._estimates.last))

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
        return self._criterion(2.0)

    @property
    def bic(self) -> Any:
        return self._criterion(np.log(np.maximum(self._estimates.n, 1e-300)))

    @cached_property
    def n(self) -> Any:
        """The number of observations, each counted as often as its frequency says."""
        count = self._estimates.n
        return self._shown(count.astype(int) if (abs(count) < 2**53).all() and (count % 1 == 0).all() else count)

    @property
    def iterations(self) -> Any:
        return self._shown(self._estimates.steps)

    @cached_property
    def status(self) -> Any:
        """The name of the status, such as ``"converged"``; an array of names for a batch."""
        names = self._shown(explanation.STATUS_NAMES[self._estimates.status])
        return str(names) if self._index is None else names

    @property
    def converged(self) -> Any:
        converged = self._shown(self._estimates.status == Status.CONVERGED)
        return bool(converged) if self._index is None else converged

    @property
    def trace(self) -> Trace | None:
        """With ``trace=True``: ``params``, ``loglik`` and ``score`` at the start and after each iteration."""
        if self._trace is None:
            return None
        params, loglik, score = self._trace
        by_name = (self._layout.unflatten(params), score_by_name(score, self._layout))
        return Trace(self._by_name(by_name[0]), self._shown(loglik), self._by_name(by_name[1]))

    # Inference

    def ci(self, level: float = 0.95, method: str = "wald") -> dict[str, tuple[Any, Any]]:
        """Confidence intervals, as ``{name: (low, high)}``: estimate ± z·se, cut to the domain."""
        if method != "wald":
            raise ValueError(f"method must be 'wald', not {method!r}")
        params, errors = self.params, self.se
        return {name: intervals.wald(params[name], errors[name], level, *d.limits()) for name, d, _ in self._layout}

    # Words and tables

    def explain(self) -> str:
        """What the status means here: what went wrong, for which parameters, and what to try."""
        if self._index is None:
            return explanation.explain(self._estimates, 0, self._layout, self._sample)
        return explanation.explain_batch(self._estimates, self._layout, self._sample)

    def summary(self) -> Table:
        """A table, as text that a notebook shows as HTML. A large batch is summarised by quantiles."""
        if self._index is not None:
            return summary.summarise_batch(self._estimates, self._layout, self._index, self._notes)
        notes = self._notes if self.converged else (*self._notes, self.explain())
        return summary.summarise_one(self._estimates, self._layout, notes)

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with a row for each dataset and flat parameter."""
        import pandas as pd

        estimates = self._estimates
        count, size = estimates.estimate.shape
        bounds = self._unless_weighted(estimates.masked(estimates.inverse_information))
        columns = {} if self._index is None else {"dataset": np.repeat(self._index, size)}
        return pd.DataFrame(
            columns
            | {
                "parameter": pd.Categorical.from_codes(np.tile(np.arange(size), count), pd.Index(self.names)),
                "estimate": estimates.shown.ravel(),
                "se": estimates.errors.ravel(),
                "crlb": np.diagonal(bounds, axis1=1, axis2=2).flatten(),
                "status": pd.Categorical.from_codes(
                    np.repeat(estimates.status, size), pd.Index(explanation.STATUS_NAMES)
                ),
            }
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    # A batch

    @property
    def index(self) -> Any:
        """The label of each dataset of a batch."""
        return self._index

    def __len__(self) -> int:
        if self._index is None:
            raise TypeError("a single fit has no length and no items: use fit.params, or fit_many for a batch")
        return len(self._index)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, which: Any) -> "Fit":
        """One fit by position, or a batch by a slice, a mask or positions."""
        count = len(self)
        one = not isinstance(which, slice) and not np.ndim(which)
        at = np.array([range(count)[operator.index(which)]]) if one else np.arange(count)[which]
        estimates, trace = take((self._estimates, self._trace), at)
        sample = self._sample and self._sample[at]
        return replace(
            self, _estimates=estimates, _trace=trace, _sample=sample, _index=None if one else self._index[at]
        )

    def __iter__(self) -> Iterator["Fit"]:
        return (self[i] for i in range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle keeps every number, but not the model or the data."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__} | {"_sample": None}

    def _shown(self, array: Any) -> Any:
        view = array.view()
        view.flags.writeable = False
        return view[0] if self._index is None else view

    def _by_name(self, arrays: Mapping[str, Floats]) -> dict[str, Any]:
        return {name: self._shown(array) for name, array in arrays.items()}

    def _variances(self, covariance: Floats) -> dict[str, Floats]:
        covariance = self._estimates.masked(covariance)
        return {name: domain.variances(covariance[:, span, span]) for name, domain, span in self._layout}

    def _unless_weighted(self, array: Floats) -> Floats:
        return np.full_like(array, np.nan) if self._weighted else array

    def _criterion(self, penalty: float | Floats) -> Any:
        return self._shown(self._unless_weighted(penalty * self._estimates.free.sum(1) - 2 * self._estimates.loglik))
