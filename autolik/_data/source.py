"""The data of `fit_many`, together with the options that say how to read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from autolik._data.axes import Axes
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch
from autolik._data.designs import with_matrices
from autolik._data.dimensions import name_arrays
from autolik._data.grids import Grid
from autolik._data.inputs import NO_CONVENTIONS, Conventions, Inputs, Wanted
from autolik._data.keys import Groups
from autolik._data.later import watched
from autolik._data.pairing import paired
from autolik._data.reading import arrange_groups, read_keys, read_many
from autolik._data.tables import called, in_memory, is_a, is_dask


@dataclass(frozen=True)
class Source:
    data: Any
    wanted: Wanted
    ranks: Mapping[str, int]  # how many axes each argument's row is known to have, the response's first
    by: Any = None
    dim: Any = None
    shared: Any = None
    columns: Any = None
    frequency: Any = None
    weights: Any = None
    conventions: Conventions = NO_CONVENTIONS

    def __post_init__(self) -> None:
        if self.by is not None and self.dim is not None:
            raise ValueError("give by= for a long table or dim= for xarray, but not both")
        parts = self.data.values() if isinstance(self.data, Mapping) else [self.data]
        named = next((part.dims for part in parts if is_a(part, "xarray", "DataArray")), None)
        if named and self.by is None and self.dim is None:
            raise ValueError(f"say with dim= which of the dimensions {named} runs over the observations")

    @property
    def is_partitioned(self) -> bool:
        return is_a(self.data, "dask.dataframe", "DataFrame")

    @property
    def is_chunked(self) -> bool:
        """Whether some datasets are in a Dask array."""
        parts = self.data.values() if isinstance(self.data, Mapping) else [self.data]
        if self.by is not None or not any(map(is_dask, [*parts, self.frequency, self.weights])):
            return False
        return any(is_dask(column.values) for column in self.grid.inputs.own.values())

    def read(self) -> tuple[Batch, Axes]:
        """All of the data, in this process."""
        source = replace(self, data=in_memory(self.data))
        batch, axes = source._read()
        tables = [source.data, self.shared]
        return watched(batch, lambda: replace(source)._read()[0], tables, self.wanted.required), axes

    def _read(self) -> tuple[Batch, Axes]:
        if self.dim is not None:
            return self.grid.read(), self.grid.axes
        inputs = self.inputs()
        if self.by is None:
            batch = read_many(inputs)
            wide = [column.index for column in inputs.own.values() if is_a(column, "pandas", "DataFrame")]
            return batch, Axes.numbered(len(batch), *wide[:1])
        keys = read_keys(self.data, self.by)
        places = {name: f"<the key {called(name)}>" for name in keys}
        columns = paired({**inputs.own, **{places[name]: key for name, key in keys.items()}})
        groups = Groups.of({name: columns[place] for name, place in places.items()})
        inputs = replace(inputs, own={name: columns[name] for name in inputs.own})
        return with_matrices(*arrange_groups(inputs, groups)), groups.axes

    def inputs(self) -> Inputs:
        factors = {FREQUENCY: self.frequency, WEIGHTS: self.weights}
        if self.dim is None:
            return Inputs.of(self.data, self.wanted, self.shared, self.columns, factors, self.conventions)
        return name_arrays(self.data, self.wanted, self.shared, self.columns, self._dims, factors, self.conventions)

    @cached_property
    def grid(self) -> Grid:
        if self.dim is None:
            return Grid.of_arrays(self.inputs())
        return Grid.of_xarray(self.inputs(), self._dims, self.ranks)

    @property
    def _dims(self) -> list[Any]:
        return list(self.dim) if isinstance(self.dim, list | tuple) else [self.dim]
