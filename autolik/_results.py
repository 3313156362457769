"""Derived quantities, tests and comparisons."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from autolik._data.axes import Axes
from autolik._inference import intervals
from autolik._report import export
from autolik._report.table import Measured, Summarised, Table
from autolik._types import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_MOST_ROWS = 20
_SAME = 1e-8  # a difference of log-likelihoods that is the search's own


@dataclass(frozen=True, repr=False, eq=False)
class _Result(Summarised):
    """A few numbers for each dataset."""

    _title: str
    _axes: Axes
    _columns: Mapping[str, Any]

    def to_frame(self) -> "pd.DataFrame":
        return export.to_frame(self._axes, self._columns)

    def to_xarray(self) -> "xr.Dataset":
        return export.to_xarray(self._axes, {name: ((), column) for name, column in self._columns.items()})

    def summary(self) -> Table:
        columns = {name: list(map(str, key[:_MOST_ROWS])) for name, key in self._axes.keys().items()}
        columns |= {name: self._cells(name) for name in self._columns}
        more = [f"{self._axes.size - _MOST_ROWS:,} more rows are in to_frame()."] * (self._axes.size > _MOST_ROWS)
        return Table.of(self._title, list(columns), list(zip(*columns.values(), strict=True)), more)

    def _cells(self, name: str) -> list[Any]:
        return self._columns[name][:_MOST_ROWS].tolist()

    def _get(self, name: str) -> Any:
        return self._axes.show(self._columns[name])


@dataclass(frozen=True, repr=False, eq=False)
class Derived(_Result):
    """A function of the estimates. If it returns an array, that array's axes follow the datasets'."""

    _limits: Callable[..., Floats] | None  # by the methods that need the data

    @property
    def value(self) -> Any:
        return self._get("value")

    @property
    def se(self) -> Any:
        return self._get("se")

    def ci(self, level: float = 0.95, method: str = "wald", **options: Any) -> tuple[Any, Any]:
        """``(low, high)``, by the methods and with the options of `Fit.ci`."""
        intervals.check(level, method, options)
        if method == "wald":
            limits = np.array(intervals.wald(self._columns["value"], self._columns["se"], level))
        elif self._limits is None:
            raise ValueError("a pickled result keeps neither the function nor the data, and gives only Wald intervals")
        else:
            limits = self._limits(level, method, **options).reshape(2, -1)
        return self._axes.show(limits[0]), self._axes.show(limits[1])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_limits": None}


class Test(_Result):
    """A chi-squared test, for each dataset."""

    __test__ = False  # pytest would collect it by its name

    @classmethod
    def of(cls, title: str, axes: Axes, statistic: Floats, df: int | Ints, pvalue: Floats) -> "Test":
        return cls(title, axes, {"statistic": statistic, "df": np.full(len(statistic), df), "pvalue": pvalue})

    @property
    def statistic(self) -> Any:
        return self._get("statistic")

    @property
    def df(self) -> Any:
        """The degrees of freedom: one number if all datasets have the same."""
        distinct = np.unique(self._columns["df"])
        return int(distinct[0]) if len(distinct) == 1 else self._get("df")

    @property
    def pvalue(self) -> Any:
        return self._get("pvalue")

    def adjusted(self) -> Any:
        """Adjusted p-values over the batch (Benjamini and Hochberg, 1995). NaN stays NaN, and counts as no test."""
        from scipy.stats import false_discovery_control  # scipy.stats is slow to import

        adjusted = self._columns["pvalue"].copy()
        known = ~np.isnan(adjusted)
        adjusted[known] = false_discovery_control(adjusted[known])
        return self._axes.show(adjusted)


class Comparison(_Result):
    """Log-likelihood, AIC and BIC, with a last axis over the models."""

    def _cells(self, name: str) -> list[Any]:
        """To two decimals, or to more where two models are closer than that."""
        if self._columns[name].dtype.kind != "f":
            return super()._cells(name)
        gaps = np.diff(np.sort(self._columns[name].reshape(-1, self._axes.shape[-1])[:_MOST_ROWS]))
        least = gaps.min(where=gaps > _SAME, initial=1.0)
        return [Measured(value, least) for value in super()._cells(name)]

    @property
    def loglik(self) -> Any:
        return self._get("loglik")

    @property
    def aic(self) -> Any:
        return self._get("aic")

    @property
    def bic(self) -> Any:
        return self._get("bic")
