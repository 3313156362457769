"""xarray data: which variables the density gets, and which dimensions are cells, observations and entries."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import xarray as xr

from autolik._data.alignment import aligned, index_along, is_default
from autolik._data.axes import Axes
from autolik._data.inputs import Conventions, Inputs, Picked, Wanted, left_to_fill
from autolik._data.pairing import reordering
from autolik._data.tables import Labelled, called, column_names, is_a, listed

_BARE = "<data>"


def name_arrays(
    data: Any, wanted: Wanted, shared: Any, columns: Any, dims: Sequence[Any], factors: Any, conventions: Conventions
) -> Inputs:
    """The inputs among the variables and coordinates of xarray data.

    Only a coordinate along the observations is taken for its name alone: a raster's `x` is not the density's.
    """
    if not is_a(data, "xarray", "DataArray", "Dataset"):
        return Inputs.of(data, wanted, shared, columns, factors, conventions)
    in_shared, columns = column_names(shared) or [], dict(columns or {})
    along = [name for name, coord in data.coords.items() if set(coord.dims) & set(dims)]
    if is_a(data, "xarray", "DataArray"):
        if data.name in data.coords or data.name not in (*wanted.required, *columns.values()):
            given = [*in_shared, *columns]
            covered = set(wanted.required) <= {*given, *along}
            columns[left_to_fill(wanted, given if covered else given + along)] = _BARE
            data = data.rename(_BARE)
        data = data.to_dataset()
    for name in (*wanted.required, *wanted.optional):
        if name in data.coords and name not in (*along, *in_shared, *columns):
            raise ValueError(
                f"the density takes {name!r}, and the data have only a coordinate of that name. "
                f"Say which variable it is with columns=, as in columns={{{name!r}: {next(iter(data), name)!r}}}"
            )
    table = {name: data[name] for name in data.variables if name in data.data_vars or name not in in_shared}
    return Inputs.of(table, wanted, shared, columns, factors, conventions)


@dataclass(frozen=True)
class Dimensions:
    """The dimensions and coordinates that all columns are aligned to: those of the cells, then the observations'."""

    sizes: Mapping[Any, int]
    indexes: Mapping[Any, Any]
    axes: Axes
    dims: Sequence[Any]  # of the variable that gave the cells, for a NumPy array of its shape

    @classmethod
    def of(cls, inputs: Inputs, dims: Sequence[Any], ranks: Mapping[str, int]) -> Dimensions:
        """The cells are the other dimensions of the first variable that has any."""
        columns = {**inputs.shared, **inputs.own}
        found = [
            (column, ranks.get(argument, 0) if isinstance(recipe, Picked) and not recipe.side_by_side else 0)
            for argument in dict.fromkeys([*ranks, *inputs.recipes])
            if (recipe := inputs.recipes.get(argument))
            for name in recipe.names
            if is_a(column := columns[name], "xarray", "DataArray") and set(dims) <= set(column.dims)
        ]
        if not found:
            raise ValueError(f"dim= needs xarray data with the dimension {listed(dims)}")
        main, rank = next(((array, rank) for array, rank in found if array.ndim > len(dims) + rank), found[0])
        if not main.size:
            raise ValueError(f"data has no rows: its sizes are {dict(main.sizes)}")
        others = [dim for dim in main.dims if dim not in dims]
        cells = others[: len(others) - rank]
        sizes = {dim: main.sizes[dim] for dim in (*cells, *dims)}
        indexes: dict[Any, Any] = {}
        for array in (main, *(column for column in columns.values() if is_a(column, "xarray", "DataArray"))):
            labelled = {dim: index_along(array, dim) for dim in sizes if array.sizes.get(dim) == sizes[dim]}
            indexes = {dim: index for dim, index in labelled.items() if index is not None} | indexes
        return cls(sizes, indexes, Axes.of_cells(main, cells), main.dims)

    @property
    def rows(self) -> int:
        return math.prod(list(self.sizes.values())[len(self.axes.shape) :])

    def arrange(self, column: Any, name: Any, shared: bool = False) -> Any:
        """`Labelled` values (*cells, rows, ...). A column with no named dimensions and no cells stays as it is."""
        if not isinstance(column, xr.DataArray):
            if shared or np.ndim(column) < 2:
                return self._along_observations(column, name)
            if np.shape(column) != tuple(map(self.sizes.get, self.dims)):
                raise ValueError(f"{called(name)} must be a DataArray, have the shape of the data, or be in shared=")
            labels = zip(self.dims, column.axes if is_a(column, "pandas", "DataFrame") else (), strict=False)
            coords = {dim: index.rename(dim) for dim, index in labels if not is_default(index)}
            column = xr.DataArray(np.asanyarray(column), coords, self.dims)
        if not column.ndim:
            return column.to_numpy()
        values, cells = aligned(column, self.sizes, self.indexes, called(name)), len(self.axes.shape)
        row_shape, observed = values.shape[len(self.sizes) :], tuple(self.sizes.values())[cells:]
        if math.prod(values.shape[cells : len(self.sizes)]) > 1:
            values = np.broadcast_to(values, (*values.shape[:cells], *observed, *row_shape))
        entries = [dim for dim in column.dims if dim not in self.sizes]
        index = index_along(column, entries[-1]) if entries else None
        values = values.reshape(*values.shape[:cells], -1, *row_shape)
        return Labelled(values, None if index is None else list(map(str, index)))

    def _along_observations(self, column: Any, name: Any) -> Any:
        observed = list(self.sizes)[len(self.axes.shape) :]
        if len(observed) > 1 or observed[0] not in self.indexes or not is_a(column, "pandas", "Series", "DataFrame"):
            return column
        order = reordering(column.index, wanted := self.indexes[observed[0]], name, observed[0])
        column = column if order is None else column.iloc[order]
        return column.set_axis(wanted) if len(column) == len(wanted) else column
