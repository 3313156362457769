"""Model matrices from Formulaic, with a row for every row of the data. Formulaic is imported when it is used."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
lazy import formulaic
lazy import pandas as pd
lazy from formulaic.errors import FormulaicError

from autolik._data.encoding import Coding
from autolik._data.expressions import Expression
from autolik._data.tables import Labelled, as_series, categories, is_a, is_dictionary, plain, read_numbers, unmasked
from autolik._types import Ints, Mask
lazy from autolik._data.factors import TEXT, Factor


@dataclass(frozen=True)
class Formula:
    text: str
    expressions: Mapping[str, Expression]  # of its factors
    codings: Mapping[str, Coding] = field(default_factory=dict)  # of those that must not depend on the rows at hand
    labels: Sequence[str] | None = None  # of the matrix, once all of its factors have a coding

    @classmethod
    def parse(cls, text: str, available: Sequence[Any], codings: Mapping[str, Coding] = {}) -> Formula:
        with _explained(text):
            terms = formulaic.Formula(text)
            if not isinstance(terms, formulaic.SimpleFormula):
                raise ValueError("it must have only a right-hand side, as in '~ age + C(race)'")
            expressions = {
                factor.expr: Expression.parse(factor.expr, available)
                if factor.eval_method.name == "PYTHON"
                else Expression.of_column(factor.expr)
                for factor in _factors(terms)
            }
        return cls(text, expressions, codings)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the columns that it reads."""
        return tuple(sorted({name for expression in self.expressions.values() for name in expression.names}))

    @property
    def is_lagged(self) -> bool:
        return any(expression.lagged for expression in self.expressions.values())

    def evaluate(self, columns: Mapping[str, Any], rows: int, datasets: Ints | None = None) -> Design:
        """`datasets` says which dataset each row belongs to, if there are several."""
        table = pd.DataFrame({name: _variable(column, name) for name, column in columns.items()}, pd.RangeIndex(rows))
        needed = {name for expression in self.expressions.values() for name in expression.needed}
        if not table[list(needed)].notna().all(axis=1).any():  # and then nothing shows the types of the columns
            return Design(self, [], np.ones(rows, bool))
        with _explained(self.text):
            factors = [
                Factor.of(text, expression, table, datasets, self.codings.get(text))
                for text, expression in self.expressions.items()
            ]
        return Design(self, factors, np.any([np.zeros(rows, bool), *(factor.missing for factor in factors)], 0))

    def require_parts_suffice(self, design: Design | None = None) -> None:
        """For a table that is seen one part at a time. `design` is that of one part."""
        learnt = [factor.text for factor in design.factors if factor.coding.statistics] if design else []
        for text, expression in self.expressions.items():
            known = self.codings.get(text)
            if known.rows if known else expression.opaque or text in learnt:
                raise ValueError(
                    f"in the formula {self.text!r}, {text} depends on all rows, as center() and max() do, or may do. "
                    "Dask shows it one part at a time, so compute that term as a column first"
                )

    def settled(self, samples: Sequence[Design]) -> Formula:
        """With one coding for all the parts that these samples came from."""
        filled = [sample for sample in samples if len(sample.missing)]
        first = filled[0] if filled else samples[0]
        factors = [
            factor.with_levels_of(pd.concat([sample.factors[at].values for sample in filled or [first]]))
            if factor.lacks_levels
            else factor
            for at, factor in enumerate(first.factors)
        ]
        matrix = replace(first, factors=factors).matrix(~first.missing)
        return replace(self, codings=matrix.codings, labels=matrix.labels)


@dataclass(frozen=True)
class Design:
    """A formula's factors in every row. Which levels it has is open until it is known which rows count."""

    formula: Formula
    factors: Sequence["Factor"]  # noqa: UP037 (a dataclass would evaluate it, and so import pandas)
    missing: Mask

    @property
    def has_levels(self) -> bool:
        return any(factor.categories for factor in self.factors)

    def __getitem__(self, rows: Ints) -> Design:
        return Design(self.formula, [factor[rows] for factor in self.factors], self.missing[rows])

    def sample(self, counted: Mask) -> Design:
        """A few of the rows that count, among which is every level."""
        rows = np.flatnonzero(counted & ~self.missing)
        firsts = [rows[~factor[rows].values.duplicated()] for factor in self.factors if factor.lacks_levels]
        return self[np.unique(np.concatenate([rows[:1], *firsts]))]

    def matrix(self, counted: Mask) -> Labelled:
        """A row with a missing value is all NaN, so that `missing=` decides what becomes of it.

        A level that only rows which do not count have is left out, and those rows are zero.
        """
        formula, present = self.formula, ~self.missing
        if not present.any():
            if formula.labels is None:
                raise ValueError(f"the formula {formula.text!r} finds no row without a missing value")
            return Labelled(np.full((len(present), len(formula.labels)), np.nan), formula.labels, formula.codings)
        counted = counted & present
        source = counted if counted.any() else present
        factors = [one.with_levels_of(one[source].values) if one.lacks_levels else one for one in self.factors]
        with _explained(formula.text):
            codes = {factor.text: factor.codes(counted) for factor in factors if factor.categories}
            coded = np.all([present, *(part >= 0 for part in codes.values())], 0)
            values = {
                factor.text: factor[coded].for_formulaic(codes[factor.text][coded] if factor.categories else None)
                for factor in factors
            }
            found, labels = _materialize(formula.text, values, int(coded.sum()))
        matrix = found if coded.all() else np.where(self.missing[:, None], np.nan, np.zeros(len(labels)))
        if matrix is not found:
            matrix[coded] = found
        return Labelled(matrix, labels, {factor.text: factor.coding for factor in factors})


def _materialize(text: str, values: Mapping[str, Any], rows: int) -> tuple[Any, Sequence[str]]:
    """Formulaic looks each factor's values up, and does the rest: contrasts, interactions, full rank and names."""
    terms = formulaic.Formula(text)
    for factor in _factors(terms):
        factor.eval_method = "lookup"
    table = pd.DataFrame(index=pd.RangeIndex(rows))
    found = formulaic.model_matrix(terms, table, context=dict(values), output="numpy", na_action="ignore")
    return np.asarray(found.__wrapped__, float), found.model_spec.column_names


def _factors(terms: Any) -> list[Any]:
    return [factor for term in terms for factor in term.factors if factor.eval_method.name != "LITERAL"]


def _variable(column: Any, name: str) -> Any:
    """A column of any library, for pandas. Integers and booleans keep their type even where some are null."""
    if isinstance(column, pd.Categorical):
        return column
    if is_a(column, "pandas", "Series") and (column.dtype.kind in "mM" or column.dtype == "category"):
        return column.array
    series, values = as_series(column), unmasked(plain(column))
    if isinstance(getattr(series, "dtype", None), nw.Enum | nw.Categorical) or is_dictionary(column):
        return pd.Categorical(values, categories(column))
    if series is not None and (zone := getattr(series.dtype, "time_zone", None)):
        return pd.to_datetime(values, utc=True).tz_convert(zone).array
    kind = pd.api.types.infer_dtype(values)
    if kind in TEXT or kind.startswith(("date", "time", "period")):
        return pd.Series(values).array
    if kind == "boolean" or (series is not None and series.dtype == nw.Boolean):
        return pd.array(values, "boolean")
    whole = kind == "integer" or (series is not None and series.dtype.is_integer())
    numbers = read_numbers(values, repr(name))
    return pd.array(numbers, "Int64") if whole and not (numbers >= 2**63).any() else numbers.astype(float)


@contextmanager
def _explained(text: str) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError, ValueError) as error:
        raise ValueError(f"cannot use the formula {text!r}: {error}") from error
