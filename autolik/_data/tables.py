"""Dataframes, series and labelled arrays of any library. None of those libraries is imported to recognise them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from autolik._data.numbers import as_numbers


@dataclass(frozen=True)
class Labelled:
    """A column, with a label for each entry of its rows if they have any."""

    values: Any
    labels: Sequence[str] | None


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` for an optional library: if it is not imported, nothing is of its types."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in names))


def is_dask(value: Any) -> bool:
    return (dask := sys.modules.get("dask")) is not None and dask.is_dask_collection(value)


def in_memory(table: Any) -> Any:
    """A lazy dataframe, collected. Anything else stays as it is."""
    if isinstance(table, np.ndarray | dict | list):
        return table
    if is_a(table, "pyarrow", "RecordBatch"):
        return sys.modules["pyarrow"].table(table)
    if is_a(table, "dask.dataframe", "DataFrame"):
        return table.compute()
    frame = nw.from_native(table, pass_through=True)
    return frame.collect().to_native() if isinstance(frame, nw.LazyFrame) else table


def column_names(data: Any) -> list[Any] | None:
    """The names in a mapping, dataframe or record array; None for a bare array."""
    if is_a(data, "xarray", "Dataset"):
        return list(data.variables)
    if isinstance(data, Mapping):
        return list(data)
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    if is_a(data, "dask.dataframe", "DataFrame"):  # Narwhals leaves Dask to a plugin
        return list(data.columns)
    frame = nw.from_native(data, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def entry_labels(column: Any) -> Sequence[str] | None:
    if isinstance(column, Labelled):
        return column.labels
    if is_a(column, "xarray", "DataArray"):
        column = column.indexes.get(column.dims[-1]) if column.ndim > 1 else None
        return None if column is None else list(map(str, column))
    names = column_names(column)
    return None if names is None else list(map(str, names))


def as_series(column: Any) -> nw.Series[Any] | None:
    if isinstance(column, np.ndarray | list):  # the common case, which comes once for each dataset of a ragged batch
        return None
    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def plain(column: Any) -> Any:
    """A series or a Dask collection as a NumPy array, with NaN for what is missing."""
    if isinstance(column, Labelled):
        return plain(column.values)
    if is_dask(column):
        return plain(column.compute())
    if (series := as_series(column)) is None:
        return column
    series = series.cast(nw.Float64) if series.dtype == nw.Decimal else series
    if not series.null_count():
        return series.to_numpy()
    # Left to itself, Arrow turns the nulls of a dictionary column into values.
    present = series.drop_nulls().to_numpy()
    if present.dtype.kind in "mM":
        return series.to_numpy()
    array = np.full((len(series), *present.shape[1:]), np.nan, float if present.dtype.kind in "biuf" else object)
    array[~series.is_null().to_numpy()] = present
    return array


def read_numbers(column: Any, name: str) -> NDArray[Any]:
    """`as_numbers`, also for a series, a series of vectors, and a dataframe that stands for a matrix."""
    values = plain(column)
    if not isinstance(values, np.ndarray | list | Mapping) and (names := column_names(values)):
        return np.stack([read_numbers(values[part], f"column {part!r} of {name}") for part in names], 1)
    if isinstance(values, np.ndarray) and is_listed(values):
        values = list(values)
    return as_numbers(values, name)


def is_listed(column: Any) -> bool:
    """Whether it is a list of arrays, which may differ in length."""
    listed = isinstance(column, list | tuple) or (isinstance(column, np.ndarray) and column.dtype == object)
    return listed and np.iterable(column) and all(np.iterable(part) and not isinstance(part, str) for part in column)


def require_one_order(columns: Mapping[Any, Any]) -> None:
    """Rows are paired by position, which is a mistake where two columns have the same row labels in other orders."""
    indexes = [(name, index) for name, column in columns.items() if (index := _row_labels(column)) is not None]
    for name, index in indexes[1:]:
        other, first = indexes[0]
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise ValueError(
                f"{listed([other])} and {listed([name])} have their rows in different orders. "
                "Align them, or use .to_numpy() to pair them by position"
            )


def _row_labels(column: Any) -> Any:
    if is_a(column, "xarray", "DataArray"):
        return column.indexes.get(column.dims[0]) if column.ndim == 1 else None
    return column.index if is_a(column, "pandas", "Series", "DataFrame") else None


def called(name: Any) -> str:
    """A column's name in a message. Those in angle brackets stand for an option, such as `frequency`."""
    return name[1:-1] if isinstance(name, str) and name[:1] + name[-1:] == "<>" else repr(name)


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(called, names[:12])) + (", ..." if len(names) > 12 else "") or "nothing"
