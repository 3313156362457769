"""Model matrices from Formulaic, with a row for every row of the data. Formulaic is imported when it is used."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np

from autolik._data.tables import Labelled, as_series, plain, read_numbers

if TYPE_CHECKING:
    import pandas as pd

_QUOTED = re.compile("`([^`]*)`")
_SAMPLED_ROWS = 8


@dataclass(frozen=True)
class Formula:
    text: str
    names: tuple[str, ...]  # of the columns that it reads
    coded: tuple[str, ...]  # those inside C(...)
    spec: Any = None  # Formulaic's record of the coding, where that must not depend on the rows at hand

    @classmethod
    def parse(cls, text: str, available: Sequence[Any]) -> "Formula":
        import formulaic

        with _explained(text):
            terms = formulaic.Formula(text)
        if not isinstance(terms, formulaic.SimpleFormula):
            raise ValueError(f"the formula {text!r} must have only a right-hand side, as in '~ age + C(race)'")
        read = {factor.expr: _names(factor, available) for term in terms for factor in term.factors}
        coded = {name for code, names in read.items() if re.search(r"\bC\(", code) for name in names}
        return cls(text, tuple(sorted(set().union(*read.values()))), tuple(sorted(coded)))

    def matrix(self, columns: Mapping[str, Any], rows: int) -> Labelled:
        """A row with a missing value is all NaN, so that `missing=` decides what becomes of it."""
        table = self._complete_rows(columns, rows)
        if self.spec and not len(table):
            return Labelled(np.full((rows, len(self.spec.column_names)), np.nan), self.spec.column_names)
        found = self._evaluate(table)
        matrix = np.full((rows, found.shape[1]), np.nan)
        matrix[found.index] = read_numbers(found.__wrapped__, f"the formula {self.text!r}")
        return Labelled(matrix, found.model_spec.column_names)

    def sample(self, columns: Mapping[str, Any], rows: int) -> "pd.DataFrame":
        """A few rows of one part of the data, with all of its categories."""
        table = self._complete_rows(columns, rows)
        coded = [name for name in table if name in self.coded or table[name].dtype == "category"]
        keep = np.arange(len(table)) < _SAMPLED_ROWS
        return table[keep | ~table.duplicated(coded)] if coded else table[keep]

    def settled(self, samples: Sequence["pd.DataFrame"]) -> "Formula":
        """With one coding for all the parts that these samples came from."""
        import pandas as pd

        joined = pd.concat([sample for sample in samples if len(sample)] or samples)
        table = self._complete_rows({name: joined[name] for name in self.names}, len(joined))
        whole = self._evaluate(table)
        settled = replace(self, spec=whole.model_spec)
        alone = settled._evaluate(table.loc[whole.index[-1:]]).to_numpy(float)
        if any(settled.spec.transform_state.values()) or not np.array_equal(alone, whole.to_numpy(float)[-1:]):
            raise ValueError(
                f"the formula {self.text!r} has a term that depends on all rows, as center() and bs() do, "
                "but Dask shows it one part at a time. Compute that term as a column first"
            )
        return settled

    def _complete_rows(self, columns: Mapping[str, Any], rows: int) -> "pd.DataFrame":
        """Indexed by position. Left in, a missing value would spoil center(), or be coded as the first category."""
        import pandas as pd

        variables = {name: _variable(column, name, name in self.coded) for name, column in columns.items()}
        table = pd.DataFrame(variables, pd.RangeIndex(rows)).dropna()
        return table.astype(dict.fromkeys(table.select_dtypes("Int64"), int))

    def _evaluate(self, table: "pd.DataFrame") -> Any:
        import formulaic

        if not len(table):
            raise ValueError(f"the formula {self.text!r} finds no row without a missing value")
        used = {
            name: table[name].cat.remove_unused_categories() for name in self.names if table[name].dtype == "category"
        }
        with _explained(self.text), np.errstate(all="ignore"):
            return formulaic.model_matrix(self.spec or self.text, table.assign(**used), context={})


def _names(factor: Any, available: Sequence[Any]) -> set[str]:
    """Formulaic's own list leaves out the arguments of stateful transforms, such as center()."""
    names = set(map(str, factor.required_variables))
    if factor.eval_method.name == "PYTHON":
        nodes = list(ast.walk(ast.parse(_QUOTED.sub("None", factor.expr))))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        mentioned = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
        names |= {name for name in (*mentioned, *_QUOTED.findall(factor.expr)) if name in available}
    return names


def _variable(column: Any, name: str, coded: bool) -> Any:
    """Text and categories as a categorical. Numbers as float64, whose products cannot wrap around as int8's do."""
    import pandas as pd

    series, values = as_series(column), plain(column)
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return column.array
    if series is not None and isinstance(series.dtype, nw.Enum | nw.Categorical):
        return pd.Categorical(values, getattr(series.dtype, "categories", None))
    kind = pd.api.types.infer_dtype(values)
    if kind in ("string", "mixed-integer"):
        return pd.Categorical(values)
    if coded and (kind == "integer" or (series is not None and series.dtype.is_integer())):
        return pd.array(values, "Int64")  # so that a null does not turn the level 2 into 2.0
    if coded and kind.startswith(("date", "time", "period")):
        return values
    numbers = read_numbers(values, repr(name))
    return numbers if numbers.dtype == bool else numbers.astype(float)


@contextmanager
def _explained(text: str) -> Iterator[None]:
    from formulaic.errors import FormulaicError

    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot use the formula {text!r}: {error}") from error
