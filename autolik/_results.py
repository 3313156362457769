"""Derived quantities, the effects of levels, tests and comparisons."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr
lazy from scipy.stats import false_discovery_control  # scipy.stats is slow to import

from autolik._data.axes import Axes
from autolik._fitting.groups.levels import Levels
from autolik._inference import intervals
from autolik._report import export
from autolik._report.table import Measured, Summarised, Table
from autolik._types import Floats, Ints

_MOST_ROWS = 20
_SAME = 1e-8  # a difference of log-likelihoods that is the search's own


@dataclass(frozen=True, repr=False, eq=False)
class _Result(Summarised):
    """A few numbers for each dataset."""

    _title: str
    _axes: Axes
    _columns: Mapping[str, Any]

    def to_frame(self) -> pd.DataFrame:
        return export.to_frame(self._axes, self._columns)

    def to_xarray(self) -> xr.Dataset:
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
    _range: tuple[float, float] = (-np.inf, np.inf)

    @property
    def value(self) -> Any:
        return self._get("value")

    @property
    def se(self) -> Any:
        return self._get("se")

    def ci(self, level: float = 0.95, method: str = "wald", **options: Any) -> tuple[Any, Any]:
        """``(low, high)``, by the methods and with the options of `Fit.ci`."""
        ends = self._ends(level, method, options)
        return self._axes.show(ends["low"]), self._axes.show(ends["high"])

    def to_frame(self, level: float | None = None, method: str = "wald", **options: Any) -> pd.DataFrame:
        """With a `level`, the ends of that interval are the columns ``low`` and ``high``."""
        return self._with_ends(level, method, options).to_frame()

    def to_xarray(self, level: float | None = None, method: str = "wald", **options: Any) -> xr.Dataset:
        """With a `level`, the ends of that interval are the variables ``low`` and ``high``."""
        return self._with_ends(level, method, options).to_xarray()

    def _with_ends(self, level: float | None, method: str, options: Mapping[str, Any]) -> _Result:
        ends = {} if level is None else self._ends(level, method, options)
        return _Result(self._title, self._axes, {**self._columns, **ends})

    def _ends(self, level: float, method: str, options: Mapping[str, Any]) -> dict[str, Floats]:
        intervals.check(level, method, options)
        if method == "wald":
            low, high = intervals.wald(self._columns["value"], self._columns["se"], level, *self._range)
        elif self._limits is None:
            raise ValueError("a pickled result keeps neither the function nor the data, and gives only Wald intervals")
        else:
            low, high = self._limits(level, method, **options).reshape(2, -1)
        return {"low": low, "high": high}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_limits": None}


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Summarised):
    """The value of a parameter at each level. Where the datasets' levels differ, results are lists."""

    _name: str
    _levels: Levels
    _axes: Axes

    @property
    def levels(self) -> Any:
        common = self._levels.common_labels
        return self._levels.show(self._levels.labels, self._axes) if common is None else common

    @property
    def value(self) -> Any:
        return self._levels.show(self._levels.value, self._axes)

    @property
    def se(self) -> Any:
        """For a random effect, its conditional standard deviation, which takes the parameters as known."""
        return self._levels.show(self._levels.error, self._axes)

    def ci(self, level: float = 0.95) -> tuple[Any, Any]:
        """``(low, high)``: the value ± z·se, cut to the domain."""
        low, high = intervals.wald(self._levels.value, self._levels.error, level, *self._levels.domain.limits())
        return self._levels.show(low, self._axes), self._levels.show(high, self._axes)

    def to_frame(self) -> pd.DataFrame:
        """A row for each dataset and level, and for each entry of a vector."""
        return export.to_frame(Axes(), self._columns())

    def summary(self) -> Table:
        columns = self._columns()
        cells = [
            part[:_MOST_ROWS].tolist() if name in ("value", "se") else map(str, part[:_MOST_ROWS])
            for name, part in columns.items()
        ]
        count = len(columns["value"])
        more = [f"{count - _MOST_ROWS:,} more rows are in to_frame()."] * (count > _MOST_ROWS)
        return Table.of(f"{self._name} at each level", list(columns), list(zip(*cells, strict=True)), more)

    def _columns(self) -> dict[str, Any]:
        levels, size = self._levels, len(self._levels.domain.entries())
        labels, keys = levels.labels[levels.kept], levels.domain.per
        own = {key: labels[key] for key in keys} if len(keys) > 1 else {keys[0]: labels}
        found: dict[str, Any] = {"entry": np.tile(np.arange(size), len(labels))} if levels.domain.shape else {}
        found |= {"value": levels.value[levels.kept].ravel(), "se": levels.error[levels.kept].ravel()}
        leading = [*((name, key[levels.datasets]) for name, key in self._axes.keys().items()), *own.items()]
        return {f"{name}_" if name in found else name: np.repeat(key, size) for name, key in leading} | found


class Test(_Result):
    """A test, for each dataset."""

    __test__ = False  # pytest would collect it by its name

    @classmethod
    def of(cls, title: str, axes: Axes, statistic: Floats, df: int | Ints | None, pvalue: Floats) -> Test:
        counted = {} if df is None else {"df": np.full(len(statistic), df)}
        return cls(title, axes, {"statistic": statistic, **counted, "pvalue": pvalue})

    @property
    def statistic(self) -> Any:
        return self._get("statistic")

    @property
    def df(self) -> Any:
        """The degrees of freedom: one number if all datasets have the same, and None for a goodness of fit."""
        if "df" not in self._columns:
            return None
        distinct = np.unique(self._columns["df"])
        return int(distinct[0]) if len(distinct) == 1 else self._get("df")

    @property
    def pvalue(self) -> Any:
        return self._get("pvalue")

    def adjusted(self) -> Any:
        """Adjusted p-values over the batch (Benjamini and Hochberg, 1995). NaN stays NaN, and counts as no test."""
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
