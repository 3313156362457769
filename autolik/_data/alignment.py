"""Puts labelled values in the order of a batch's own labels."""

from collections.abc import Mapping
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import xarray as xr
lazy from xarray.indexes import PandasIndex

from autolik._types import Ints

# An index builds its hash table at first use. Before pandas 3, a thread that came meanwhile saw only a part of it.
_HASHING = Lock()


def as_index(labels: NDArray[Any]) -> pd.Index[Any]:
    keys, labels = labels.dtype.names, labels.astype(float) if labels.dtype == np.float16 else labels
    return pd.MultiIndex.from_arrays([labels[key] for key in keys], names=keys) if keys else pd.Index(labels)


def is_default(index: pd.Index[Any]) -> bool:
    """Whether it is what pandas gives to values that have no labels."""
    return isinstance(index, pd.RangeIndex) and index.name is None and index.equals(pd.RangeIndex(len(index)))


def find(index: pd.Index[Any], wanted: pd.Index[Any]) -> Ints:
    """Where each wanted label is among labels that are unique, or -1."""
    if index.nlevels > 1 and set(index.names) == set(wanted.names) and None not in index.names:
        index = index.reorder_levels(wanted.names)  # type: ignore[attr-defined]
    if index.nlevels != wanted.nlevels:
        index, wanted = index.to_flat_index(), wanted.to_flat_index()
    with _HASHING:
        return index.get_indexer(wanted)


def is_unique(index: pd.Index[Any]) -> bool:
    with _HASHING:
        return index.is_unique


def positions(index: pd.Index[Any], wanted: pd.Index[Any], name: str, along: str) -> Ints:
    """Where each wanted label is."""
    if not is_unique(index):
        raise ValueError(f"{name} cannot be aligned along {along!r}, since it has a label twice")
    if ((found := find(index, wanted)) < 0).any():
        raise ValueError(f"{name} has no value where {along!r} is {wanted[found < 0][0]}")
    return found


def index_along(array: xr.DataArray, dim: Any) -> pd.Index[Any] | None:
    """`array.indexes` fails if any of them is not pandas', such as one that finds points on a curved grid."""
    index = array.xindexes.get(dim)
    return index.to_pandas_index() if isinstance(index, PandasIndex) else None


def aligned(array: xr.DataArray, sizes: Mapping[Any, int], indexes: Mapping[Any, Any], name: str) -> Any:
    """Its values, in these orders, and with these dimensions first, of length one where it lacks them."""
    variable: Any = array.variable
    for dim in filter(array.dims.__contains__, sizes):
        index, wanted = index_along(array, dim), indexes.get(dim)
        if index is not None and wanted is not None and not index.equals(wanted):
            variable = variable.isel({dim: positions(index, wanted, name, dim)})
        elif array.sizes[dim] != sizes[dim]:
            raise ValueError(f"{name} has length {array.sizes[dim]} along {dim!r}, where the data have {sizes[dim]}")
    return variable.set_dims([*sizes, *(dim for dim in array.dims if dim not in sizes)]).data
