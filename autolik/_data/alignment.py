"""Puts labelled values in the order of a batch's own labels."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from autolik._types import Ints

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


def as_index(labels: NDArray[Any]) -> "pd.Index[Any]":
    import pandas as pd

    keys = labels.dtype.names
    return pd.MultiIndex.from_arrays([labels[key] for key in keys], names=keys) if keys else pd.Index(labels)


def positions(index: "pd.Index[Any]", wanted: "pd.Index[Any]", name: str, along: str) -> Ints:
    """Where each wanted label is."""
    if not index.is_unique:
        raise ValueError(f"{name} cannot be aligned along {along!r}, since it has a label twice")
    if index.nlevels > 1 and set(index.names) == set(wanted.names):
        index = index.reorder_levels(wanted.names)  # type: ignore[attr-defined]
    if ((found := index.get_indexer(wanted)) < 0).any():
        raise ValueError(f"{name} has no value where {along!r} is {wanted[found < 0][0]}")
    return found


def aligned(array: "xr.DataArray", sizes: Mapping[Any, int], indexes: Mapping[Any, Any], name: str) -> Any:
    """Its values, in these orders, and with these dimensions first, of length one where it lacks them."""
    variable: Any = array.variable
    for dim in filter(array.dims.__contains__, sizes):
        if dim in indexes and dim in array.indexes and not array.indexes[dim].equals(indexes[dim]):
            variable = variable.isel({dim: positions(array.indexes[dim], indexes[dim], name, dim)})
        elif array.sizes[dim] != sizes[dim]:
            raise ValueError(f"{name} has length {array.sizes[dim]} along {dim!r}, where the data have {sizes[dim]}")
    return variable.set_dims([*sizes, *(dim for dim in array.dims if dim not in sizes)]).data
