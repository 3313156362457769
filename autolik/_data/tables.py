"""Dataframes, series and labelled arrays of any library. None of those libraries is imported to recognise them."""

import sys
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from autolik._data.alignment import index_along
from autolik._data.encoding import Coding
from autolik._data.numbers import as_numbers


@dataclass(frozen=True)
class Labelled:
    """A column, with a label for each entry of its rows if they have any."""

    values: Any
    labels: Sequence[str] | None
    codings: Mapping[str, Coding] = field(default_factory=dict)  # of its factors, if a formula made it
    levels: NDArray[Any] | None = None  # the labels of groups, if the values are positions among them


def is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` for an optional library: if it is not imported, nothing is of its types."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in names))


def is_dask(value: Any) -> bool:
    return (dask := sys.modules.get("dask")) is not None and dask.is_dask_collection(value)


def in_memory(table: Any) -> Any:
    """A lazy dataframe or an iterator, collected. Anything else stays as it is."""
    if isinstance(table, np.ndarray | dict | list | float | int) or is_a(table, "pandas", "DataFrame", "Series"):
        return table
    if is_a(table, "pyarrow", "Table"):
        return table
    if is_a(table, "pyarrow", "RecordBatch", "RecordBatchReader"):
        return sys.modules["pyarrow"].table(table)
    if isinstance(table, Iterator | ValuesView):
        return list(table)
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
    if isinstance(data, list | tuple):
        return None
    # Narwhals leaves Dask to a plugin, and refuses a name that comes twice even if nothing uses it.
    if is_a(data, "pandas", "DataFrame") or is_a(data, "dask.dataframe", "DataFrame"):
        return list(data.columns)
    if is_a(data, "pyarrow", "Table", "RecordBatch"):
        return data.column_names
    frame = nw.from_native(data, pass_through=True)
    return frame.columns if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def entry_labels(column: Any) -> Sequence[str] | None:
    if isinstance(column, Labelled):
        return column.labels
    if is_a(column, "xarray", "DataArray"):
        column = index_along(column, column.dims[-1]) if column.ndim > 1 else None
        return None if column is None else list(map(str, column))
    if isinstance(column, list | tuple) and column and not isinstance(column[0], list | tuple):
        return entry_labels(column[0])  # of its datasets
    names = column_names(column)
    return None if names is None else list(map(str, names))


def as_series(column: Any) -> nw.Series[Any] | None:
    if isinstance(column, np.ndarray | list):  # the common case, which comes once for each dataset of a ragged batch
        return None
    if is_a(column, "pandas", "DataFrame"):
        return None
    if is_a(getattr(column, "dtype", None), "pandas", "ArrowDtype") and is_a(column, "pandas", "Series"):
        column = sys.modules["pyarrow"].array(column.array)
    if is_a(column, "pyarrow", "Array", "ChunkedArray"):
        column = _decoded(column)
    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def _decoded(array: Any) -> Any:
    """Arrow can neither sort nor filter its dictionaries and views, and turns a dictionary's nulls into values."""
    pa = sys.modules["pyarrow"]
    array = pa.chunked_array([array]) if isinstance(array, pa.Array) else array
    coded = pa.types.is_dictionary(array.type)
    kind = array.type.value_type if coded else array.type
    kind = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)
    chunks = [part.dictionary.cast(kind).take(part.indices) if coded else part.cast(kind) for part in array.chunks]
    return pa.chunked_array(chunks, kind)


def is_dictionary(column: Any) -> bool:
    kind = getattr(getattr(column, "dtype", None), "pyarrow_dtype", None) or getattr(column, "type", None)
    return is_a(kind, "pyarrow", "DictionaryType")


def categories(column: Any) -> Sequence[Any] | None:
    """Those of a column that is categorical and has them in an order of its own."""
    if is_a(getattr(column, "dtype", None), "pandas", "CategoricalDtype"):
        return list(column.dtype.categories)
    series = as_series(column)
    return series.dtype.categories if series is not None and isinstance(series.dtype, nw.Enum) else None


def plain(column: Any) -> Any:
    """A series or a Dask collection as a NumPy array, with NaN for what is missing."""
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, Labelled):
        return plain(column.values)
    if is_dask(column):
        return plain(column.compute())
    if is_a(column, "scipy.sparse", "sparray", "spmatrix"):
        return column.toarray()
    if isinstance(column, ValuesView):
        return list(column)
    if (series := as_series(column)) is None:
        return column
    series = series.cast(nw.Float64) if series.dtype in (nw.Decimal, nw.Int128, nw.UInt128) else series
    if not series.null_count():
        return series.to_numpy()
    present = series.drop_nulls().to_numpy()
    if present.dtype.kind in "mM":
        return series.to_numpy()
    array = np.full((len(series), *present.shape[1:]), np.nan, float if present.dtype.kind in "biuf" else object)
    array[~series.is_null().to_numpy()] = present
    return array


def read_numbers(column: Any, name: str) -> NDArray[Any]:
    """`as_numbers`, also for a series, a series of vectors, and a table that stands for a matrix."""
    if isinstance(column, float | int):  # as most values of parameters are
        return as_numbers(column, name)
    values = in_memory(plain(column))
    if not isinstance(values, Mapping) and (names := column_names(values)):
        parts = [read_numbers(_at(values, at), f"column {part!r} of {name}") for at, part in enumerate(names)]
        return np.stack(parts, 1)
    if isinstance(values, np.ndarray) and is_listed(values):
        values = list(values)
    return as_numbers(values, name)


def _at(frame: Any, position: int) -> Any:
    if is_a(frame, "pandas", "DataFrame"):
        return frame.iloc[:, position]
    return frame[position] if is_a(frame, "pyarrow", "Table") else frame[(column_names(frame) or [])[position]]


def pick(table: Any, name: Any) -> Any:
    """The one column of that name."""
    if not isinstance(table, dict) and (column_names(table) or []).count(name) > 1:
        raise ValueError(f"the data have several columns named {called(name)}: keep one, or rename the others")
    return table[name]


def unmasked(values: Any) -> Any:
    return np.where(values.mask, None, values.data) if np.ma.is_masked(values) else values


def is_listed(column: Any) -> bool:
    """Whether it is a list of arrays, which may differ in length."""
    listed = isinstance(column, list | tuple) or (isinstance(column, np.ndarray) and column.dtype == object)
    return listed and np.iterable(column) and all(np.iterable(part) and not isinstance(part, str) for part in column)


def is_option(name: Any) -> bool:
    """Names in angle brackets stand for an option, such as `frequency`."""
    return isinstance(name, str) and name[:1] + name[-1:] == "<>"


def called(name: Any) -> str:
    """A column's name in a message."""
    return name[1:-1] if is_option(name) else repr(name)


def listed(names: Sequence[Any]) -> str:
    return ", ".join(map(called, names[:12])) + (", ..." if len(names) > 12 else "") or "nothing"
