"""Matches the user's columns to the density's arguments, and checks that they fit together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autolik._data.batch import CLUSTER, FREQUENCY, WEIGHTS, Batch, Ragged, Stacked
from autolik._data.clusters import cluster_codes
from autolik._data.numbers import as_numbers
from autolik._types import Ints


class Wanted(NamedTuple):
    """The data arguments of a density."""

    required: Sequence[str]
    optional: Sequence[str] = ()


def read_one(data: Any, wanted: Wanted, frequency: Any = None, weights: Any = None) -> Batch:
    columns, _ = _match(data, {}, wanted, {FREQUENCY: frequency, WEIGHTS: weights})
    arrays = {name: _numbers(values, name) for name, values in columns.items()}
    length = _common_length({name: len(array) for name, array in arrays.items() if array.ndim})
    own = {name: Stacked(_down_rows(array, length)[None]) for name, array in arrays.items()}
    scalars = frozenset(name for name, array in arrays.items() if not array.ndim)
    batch = Batch(own, {}, np.array([length]), single=True, scalars=scalars, labels=_labels(columns))
    return _checked(replace(batch, read_clusters=partial(_read_clusters, [data], batch)))


def read_many(data: Any, wanted: Wanted, shared: Any = None, frequency: Any = None, weights: Any = None) -> Batch:
    if shared is not None and column_names(shared) is None:
        raise ValueError("shared must map argument names to columns, as in shared={'x': x}")
    if isinstance(data, list | tuple) and data and (names := column_names(data[0])) is not None:
        data = _by_column(data, names)
    columns, common = _match(data, {} if shared is None else shared, wanted, {FREQUENCY: frequency, WEIGHTS: weights})
    own, lengths = {}, {}
    for name, values in columns.items():
        read = _read_datasets(values, name)
        if read is None:
            common[name] = values
        else:
            own[name], lengths[name] = read
    if not own:
        raise ValueError("fit_many needs a column with a dataset axis in data; for one dataset, use fit")

    arrays = {name: _numbers(values, name) for name, values in common.items()}
    length = _common_lengths(lengths, {name: len(array) for name, array in arrays.items() if array.ndim})
    scalars = frozenset(name for name, array in arrays.items() if not array.ndim)
    arrays = {name: _down_rows(array, int(length.max())) for name, array in arrays.items()}
    batch = Batch(own, arrays, length, scalars=scalars, labels=_labels(common))
    return _checked(replace(batch, read_clusters=partial(_read_clusters, [data, shared], batch)))


def _read_clusters(tables: Sequence[Any], like: Batch, cluster: Any) -> Batch:
    if isinstance(cluster, str):
        table = next((table for table in tables if cluster in (column_names(table) or ())), None)
        if table is None:
            raise ValueError(f"cluster={cluster!r} is not among the columns of the data")
        cluster = table[cluster]
    codes = cluster_codes(cluster)
    if isinstance(codes, np.ndarray) and codes.ndim == 1:
        return Batch({}, {CLUSTER: codes}, np.full(len(like), len(codes)))
    read = _read_datasets(codes, CLUSTER)
    if read is None or len(read[1]) != len(like) or read[0].row_shape:
        raise ValueError("cluster must have one label for each row of the data")
    return Batch({CLUSTER: read[0]}, {}, read[1])


def match_columns(data: Any, wanted: Wanted) -> dict[str, Any]:
    return _match(data, {}, wanted, {})[0]


def column_names(data: Any) -> list[Any] | None:
    """The names in a mapping, dataframe or record array; None for a bare array."""
    if isinstance(data, Mapping):
        return list(data)
    if isinstance(data, np.ndarray):
        return list(data.dtype.names) if data.dtype.names else None
    return list(data.columns) if hasattr(data, "columns") else None


def _labels(columns: Mapping[str, Any]) -> dict[str, list[str]]:
    return {name: list(map(str, table.columns)) for name, table in columns.items() if hasattr(table, "columns")}


def _match(data: Any, shared: Any, wanted: Wanted, factors: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns needed from `data`, and those from `shared`."""
    in_shared, in_data = column_names(shared) or [], column_names(data)
    arguments = [*wanted.required, *wanted.optional]
    if in_data is None:
        left = [name for name in wanted.required or wanted.optional[:1] if name not in in_shared]
        if len(left) != 1:
            raise ValueError(
                f"a bare array can fill one data argument, but the density has {len(left)} to fill ({_listed(left)}). "
                "Pass the columns by name, and check that every parameter is in params"
            )
        data, in_data = {left[0]: data}, left
    if absent := [name for name in wanted.required if name not in in_data and name not in in_shared]:
        raise ValueError(
            f"the density takes {_listed(absent)}, but data has only {_listed(in_data + in_shared)}. "
            "Add it to data, or to the model's params if it is a parameter"
        )
    if twice := [name for name in arguments if name in in_data and name in in_shared]:
        raise ValueError(f"{_listed(twice)} is in both data and shared: keep one")
    own = {name: data[name] for name in arguments if name in in_data}
    common = {name: shared[name] for name in arguments if name in in_shared}
    for key, factor in factors.items():
        if not isinstance(factor, str):
            own |= {} if factor is None else {key: factor}
        elif factor in in_data:
            own[key] = data[factor]
        elif factor in in_shared:
            common[key] = shared[factor]
        else:
            raise ValueError(f"{_called(key)}={factor!r} is not among the columns: {_listed(in_data + in_shared)}")
    return own, common


def _by_column(datasets: Sequence[Any], names: list[Any]) -> dict[Any, list[Any]]:
    everywhere = set(names).intersection(*(column_names(dataset) or () for dataset in datasets))
    return {name: [dataset[name] for dataset in datasets] for name in names if name in everywhere}


def _read_datasets(values: Any, name: str) -> tuple[Stacked | Ragged, Ints] | None:
    """A column of a batch and its datasets' lengths, or None if it is the same for all of them."""
    listed = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.dtype(object)
    if listed and np.iterable(values) and all(np.iterable(part) and not isinstance(part, str) for part in values):
        parts = [_numbers(part, name) for part in values]
        if not parts:
            raise ValueError(f"{_called(name)} holds no datasets")
        lengths, filled = np.array([len(part) for part in parts]), [part for part in parts if len(part)]
        if len(shapes := {part.shape[1:] for part in filled}) > 1:
            raise ValueError(f"the rows of {_called(name)} must have one shape in all datasets, but have {shapes}")
        rows = np.concatenate(filled or parts)
        if (lengths == lengths[0]).all():
            return Stacked(rows.reshape(len(parts), *parts[0].shape)), lengths
        return Ragged(rows, np.cumsum(lengths) - lengths), lengths
    array = _numbers(values, name)
    if array.ndim >= 2:
        return Stacked(array), np.full(len(array), array.shape[1])
    if array.ndim == 1 and name not in (FREQUENCY, WEIGHTS):
        raise ValueError(
            f"{_called(name)} has shape {array.shape}, but fit_many needs (datasets, observations). "
            "Pass a column that all datasets have in common in shared=, and use fit for a single dataset"
        )
    return None


def _common_length(lengths: Mapping[str, int]) -> int:
    if not lengths:
        raise ValueError("data must hold at least one column of observations, not only single numbers")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{_called(name)} has {length}" for name, length in lengths.items())
        raise ValueError(f"the columns must have equal lengths, but {found}")
    return next(iter(lengths.values()))


def _common_lengths(own: Mapping[str, Ints], shared: Mapping[str, int]) -> Ints:
    first, *others = own.values()
    if any(len(other) != len(first) for other in others):
        found = ", ".join(f"{_called(name)} has {len(lengths)}" for name, lengths in own.items())
        raise ValueError(f"the columns must hold equally many datasets, but {found}. Pass common columns in shared=")
    if not len(first):
        raise ValueError("data holds no datasets")
    for other in (*others, *shared.values()):
        if len(differing := np.flatnonzero(other != first)):
            try:
                _common_length({name: int(lengths[differing[0]]) for name, lengths in own.items()} | dict(shared))
            except ValueError as error:
                raise ValueError(f"in dataset {differing[0]}, {error}") from None
    return first


def _checked(batch: Batch) -> Batch:
    if not batch.lengths.any():
        raise ValueError("data has no rows")
    for name in (FREQUENCY, WEIGHTS):
        if batch.row_shapes.get(name):
            raise ValueError(f"{_called(name)} must have one number for each row")
    return batch


def _numbers(values: Any, name: str) -> NDArray[Any]:
    array = as_numbers(values, _called(name))
    thin = name in (FREQUENCY, WEIGHTS) and array.ndim > 1 and array.shape[-1] == 1 < array.shape[-2]
    return array[..., 0] if thin else array


def _down_rows(array: NDArray[Any], length: int) -> NDArray[Any]:
    return array if array.ndim else np.broadcast_to(array, length)


def _called(name: str) -> str:
    return name.strip("<>") if name in (FREQUENCY, WEIGHTS) else repr(name)


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "") or "nothing"
