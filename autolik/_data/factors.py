"""The value of one factor of a formula in every row. The transforms are Formulaic's, and pandas holds the columns."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS

from autolik._data.encoding import Coding
from autolik._data.expressions import Expression
from autolik._data.tables import listed, read_numbers
from autolik._types import Ints, Mask

TEXT = ("string", "bytes", "mixed-integer")  # as pandas infers them


class _Categories(NamedTuple):
    """A call of `C`, put off until the levels are known."""

    data: Any
    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


@dataclass(frozen=True)
class Factor:
    text: str
    values: Any  # a Series if it is categorical; otherwise an array, or a dict of them
    missing: Mask
    coding: Coding  # with no levels until they are settled
    categories: _Categories | None = None  # without its data

    @classmethod
    def of(
        cls, text: str, expression: Expression, table: pd.DataFrame, datasets: Ints | None, known: Coding | None
    ) -> Factor:
        """`datasets` says which dataset each row belongs to, if there are several."""
        table = table[list(expression.names)]
        if known and known.rows and known.rows != _digest(table):
            raise ValueError(
                f"{text} depends on the other rows of the table, so the fit's coding of it does not extend to new "
                "rows. Compute it as a column first"
            )
        run = _Run(expression, table, datasets, deepcopy(dict(known.statistics)) if known else {})
        values, categories = run.evaluate(), None
        if isinstance(values, _Categories):
            values, categories = values.data, values._replace(data=None)
        elif (known.levels is not None) if known else _is_categorical(values):
            categories = _Categories(None)
        if categories:
            values = pd.Series(values).reset_index(drop=True)
        else:
            values = _each_part(partial(read_numbers, name=repr(text)), values)
        if any(np.shape(part)[:1] != (len(table),) for part in _parts(values)):
            raise ValueError(f"{text} must have one value for each row")
        if categories and categories.levels is not None:
            known = replace(known or Coding(), levels=tuple(categories.levels))
        rows = _digest(table) if expression.opaque and _sees_other_rows(text, run, values) else None
        missing = _gaps(values) | table[list(expression.needed)].isna().to_numpy().any(1)
        return cls(text, values, missing, Coding(run.statistics, known.levels if known else None, rows), categories)

    @property
    def lacks_levels(self) -> bool:
        return self.categories is not None and self.coding.levels is None

    def __getitem__(self, rows: Ints | Mask) -> Factor:
        return replace(self, values=_each_part(lambda part: _take(part, rows), self.values), missing=self.missing[rows])

    def with_levels_of(self, values: pd.Series[Any]) -> Factor:
        """Those that occur, sorted or in the order of the categories."""
        levels = pd.Categorical(values).remove_unused_categories().categories
        return replace(self, coding=replace(self.coding, levels=tuple(levels)))

    def codes(self, counted: Mask) -> Ints:
        """Each row's level, or -1 in a row that does not count and has none."""
        assert self.coding.levels is not None
        found, distinct = pd.factorize(self.values)
        position = {level: code for code, level in enumerate(self.coding.levels)}
        codes = np.array([*(position.get(value, -1) for value in distinct), -1])[found]
        if len(unseen := distinct[np.unique(found[counted & (codes < 0)])]):
            raise ValueError(
                f"{self.text} has {listed(unseen.tolist())}, which is not among its levels: "
                f"{listed(pd.Index(self.coding.levels).tolist())}"
            )
        return codes

    def for_formulaic(self, codes: Ints | None) -> Any:
        if self.categories is None:
            return self.values
        levels, (_, contrasts, _, spans_intercept) = list(self.coding.levels or ()), self.categories
        values = pd.Series(pd.Categorical.from_codes(np.asarray(codes), pd.Index(levels)))
        return TRANSFORMS["C"](values, contrasts, levels=levels, spans_intercept=spans_intercept)


@dataclass
class _Run:
    """One evaluation of an expression. It adds to `statistics` whatever that does not have yet."""

    expression: Expression
    table: pd.DataFrame
    datasets: Ints | None
    statistics: dict[str, Any]
    columns: Mapping[str, Any] = field(init=False)

    def evaluate(self) -> Any:
        self.columns = {name: self._operand(name) for name in self.expression.names}
        scope = {**TRANSFORMS, "_run": self, "C": _Categories, "lag": self._lag}
        try:
            with np.errstate(all="ignore"):
                return eval(self.expression.code, scope)
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}") from error

    def on(self, rows: Ints) -> Any:
        datasets = None if self.datasets is None else self.datasets[rows]
        values = _Run(self.expression, _take(self.table, rows), datasets, dict(self.statistics)).evaluate()
        return values.data if isinstance(values, _Categories) else values

    def transform(self, function: Callable[..., Any], source: str) -> Callable[..., Any]:
        """A transform such as center(), of the values that are there: a single NaN would spoil it."""

        def transformed(data: Any, *args: Any, **options: Any) -> Any:
            state, present = self.statistics.pop(source, {}), ~_gaps(data)
            data = data if present.all() else _each_part(lambda part: _take(part, present), data)
            values = function(data, *args, _state=state, **options)
            self.statistics |= {source: state} if state else {}
            return values if present.all() else _each_part(lambda part: _spread(part, present), values)

        return transformed

    def watch(self, evaluate: Callable[[], Any], source: str) -> Any:
        """Keeps a summary of the rows, such as their mean, for new rows."""
        if source in self.statistics:
            return self.statistics[source]
        earlier, value = dict(self.statistics), evaluate()
        several = isinstance(value, np.ndarray | pd.Series | list) and np.shape(value)[:1] != (len(self.table),)
        if several or pd.api.types.is_scalar(value):
            self.statistics = earlier | {source: value}
        return value

    def _lag(self, data: Any, offset: int = 1) -> Any:
        sources = pd.Series(np.arange(len(self.table)))
        sources = (sources if self.datasets is None else sources.groupby(self.datasets)).shift(offset)
        present, rows = sources.notna().to_numpy(), sources.dropna().to_numpy(int)
        return _each_part(lambda part: _spread(_take(part, rows), present), data)

    def _operand(self, name: str) -> pd.Series[Any]:
        """Whole numbers stay so only for C(). Elsewhere they are float64, whose products cannot wrap around."""
        column = self.table[name]
        if self.expression.is_rowwise and name in self.expression.needed and column.hasnans and column.count():
            column = column.fillna(column.dropna().iloc[0])  # those rows are lost, and must not turn 2 into 2.0
        if column.dtype.kind not in "bi" or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        if column.hasnans or (column.dtype.kind == "i" and not self.expression.code.startswith("C(")):
            return pd.Series(column.to_numpy(float, na_value=np.nan))
        return column.astype(bool if column.dtype.kind == "b" else np.int64)


def _sees_other_rows(text: str, run: _Run, values: Any) -> bool:
    """Whether rows get other values among other rows. What runs on from one dataset into the next is refused."""

    def changes_on(rows: Ints) -> bool:
        with suppress(ValueError):
            return not all(
                map(_alike, _parts(run.on(rows)), (_take(part, rows) for part in _parts(values)), strict=False)
            )
        return True

    if (datasets := run.datasets) is not None and any(
        changes_on(np.argsort(order, kind="stable")) for order in (datasets, -datasets)
    ):
        raise ValueError(
            f"{text} would run on from one dataset into the next. Compute it as a column first, or use lag(), "
            "which keeps within each dataset"
        )
    shuffled = np.random.default_rng(0).permutation(len(run.table))
    return any(changes_on(rows) for rows in (shuffled[::2], shuffled[1::2], shuffled[:1]) if len(rows))


def _alike(one: Any, other: Any) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or (pd.isna(one) != pd.isna(other)).any():
        return False
    one, other = one[pd.notna(one)], other[pd.notna(other)]
    return np.allclose(one, other, 1e-9, 0) if one.dtype.kind == "f" else bool((one == other).all())


def _is_categorical(values: Any) -> bool:
    if not isinstance(values, pd.Series | np.ndarray) or values.ndim != 1:
        return False
    return isinstance(values.dtype, pd.CategoricalDtype) or pd.api.types.infer_dtype(values) in TEXT


def _digest(table: pd.DataFrame) -> bytes:
    return hashlib.sha256(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()).digest()


# A transform gives a Series, an array or a dict of arrays, perhaps wrapped with notes on how to name its columns.


def _parts(values: Any) -> list[Any]:
    values = values.__wrapped__ if isinstance(values, FactorValues) else values
    return list(values.values()) if isinstance(values, dict) else [values]


def _each_part(function: Callable[[Any], Any], values: Any) -> Any:
    if isinstance(values, FactorValues):
        return FactorValues(_each_part(function, values.__wrapped__), metadata=values.__formulaic_metadata__)
    return {key: function(part) for key, part in values.items()} if isinstance(values, dict) else function(values)


def _gaps(values: Any) -> Mask:
    gaps = [np.asarray(pd.isna(part)) for part in _parts(values)]
    return np.any([gap.any(tuple(range(1, gap.ndim))) for gap in gaps], 0)


def _take(part: Any, rows: Ints | Mask) -> Any:
    return part.iloc[rows].reset_index(drop=True) if isinstance(part, pd.Series | pd.DataFrame) else part[rows]


def _spread(part: Any, present: Mask) -> Any:
    """With NaN in the rows that are not present."""
    if isinstance(part, pd.Series):
        part = part.astype(float) if part.dtype == bool else part
        return part.set_axis(np.flatnonzero(present)).reindex(pd.RangeIndex(len(present)))
    spread = np.full((len(present), *part.shape[1:]), np.nan, float if part.dtype.kind in "biuf" else object)
    spread[present] = part
    return spread
