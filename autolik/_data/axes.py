"""How the datasets of a batch are arranged and labelled for the user. Inside, they are one flat sequence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._data.alignment import aligned, as_index, positions
from autolik._data.tables import is_a
from autolik._types import Ints, Shape


@dataclass(frozen=True)
class Axes:
    """No axis for a single fit, one for a batch, and more for a grid or for the bootstrap of a batch."""

    # The labels along each axis. An axis of several keys has a record array.
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    grid: Any = None  # a DataArray with all the coordinates of the cells, if the data came with any
    keyed: bool = False  # whether the first axis has the keys of groups

    @classmethod
    def numbered(cls, count: int) -> "Axes":
        return cls({"dataset": np.arange(count)})

    @classmethod
    def of_groups(cls, keys: Mapping[str, NDArray[Any]]) -> "Axes":
        if len(keys) == 1:
            return cls(keys, keyed=True)
        records = np.empty(len(next(iter(keys.values()))), [(name, key.dtype) for name, key in keys.items()])
        for name, key in keys.items():
            records[name] = key
        return cls({"group_" if "group" in keys else "group": records}, keyed=True)

    @classmethod
    def of_cells(cls, array: Any, dims: Sequence[Any]) -> "Axes":
        """These dimensions of a DataArray."""
        coords = array.coords.to_dataset().drop_dims(set(array.dims) - set(dims), errors="ignore").compute().coords
        grid = type(array)(np.zeros([array.sizes[dim] for dim in dims], bool), coords, dims)
        return cls({dim: grid[dim].to_numpy() for dim in dims}, grid)

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.labels.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def extended(self, name: str, length: int) -> "Axes":
        return replace(self, labels={**self.labels, name: np.arange(length)})

    def show(self, array: NDArray[Any]) -> Any:
        """A read-only view of an array with a leading dataset axis, with these axes in its place."""
        view = array.reshape(self.shape + array.shape[1:]).view()
        view.flags.writeable = False
        return view[()]

    def flatten(self, values: Any, role: str) -> Any:
        """The reverse of `show` for each value in a mapping, which may or may not have an entry for each dataset."""
        if not isinstance(values, Mapping):
            return values
        return {name: self._flat(value, f"{role}[{name!r}]") for name, value in values.items()}

    def _flat(self, value: Any, name: str) -> Any:
        if is_a(value, "xarray", "DataArray") and value.ndim and self.labels:
            value = self._by_dimension(value, name)
        elif is_a(value, "pandas", "Series", "DataFrame") and self.keyed:
            value = self._by_key(value, name)
        if len(self.shape) < 2 or np.shape(value)[: len(self.shape)] != self.shape:
            return value
        return np.reshape(np.asanyarray(value), (self.size, *np.shape(value)[len(self.shape) :]))

    def _by_dimension(self, value: Any, name: str) -> NDArray[Any]:
        if self.grid is None and not set(value.dims) & set(self.labels):
            return value.to_numpy()
        indexes = {dim: as_index(labels) for dim, labels in self.labels.items()}
        if self.grid is not None:
            indexes = {dim: index for dim, index in indexes.items() if dim not in self.grid.dims} | {
                **self.grid.indexes
            }
        array = np.asarray(aligned(value, dict(zip(self.labels, self.shape, strict=True)), indexes, name))
        return np.broadcast_to(array, self.shape + array.shape[len(self.shape) :])

    def _by_key(self, value: Any, name: str) -> Any:
        """By position only if its index is pandas' default, or has nothing to do with the keys."""
        along, labels = next(iter(self.labels.items()))
        index, wanted = value.index, as_index(labels)
        unnamed = index.names == [None]
        if unnamed and (is_a(index, "pandas", "RangeIndex") or not set(index) & set(wanted)):
            return value
        return value.iloc[positions(index, wanted, name, along)]

    def select(self, which: Any) -> tuple["Axes", Ints]:
        """Index each axis by a position, a slice, a mask or positions. Also returns the flat positions."""
        choices = which if isinstance(which, tuple) else (which,)
        if len(choices) > len(self.shape):
            raise IndexError(f"{len(choices)} indices for a batch of shape {self.shape}")
        choices += (slice(None),) * (len(self.shape) - len(choices))
        picked = [
            np.arange(length)[choice] if isinstance(choice, slice) or np.ndim(choice) else range(length)[choice]
            for length, choice in zip(self.shape, choices, strict=True)
        ]
        kept = {name: labels[at] for (name, labels), at in zip(self.labels.items(), picked, strict=True) if np.ndim(at)}
        grid = self.grid
        if grid is not None:
            grid = grid.isel(dict(zip(self.labels, picked, strict=True)), missing_dims="ignore")
        axes = Axes(kept, grid, self.keyed and bool(np.ndim(picked[0])))
        return axes, np.ravel_multi_index(np.ix_(*map(np.atleast_1d, picked)), self.shape).ravel()

    def keys(self) -> dict[str, NDArray[Any]]:
        """Each dataset's labels, as columns."""
        columns: dict[str, NDArray[Any]] = {}
        for (name, labels), at in zip(self.labels.items(), np.indices(self.shape), strict=True):
            parts = {key: labels[key] for key in labels.dtype.names} if labels.dtype.names else {name: labels}
            if self.grid is not None and is_a(index := self.grid.indexes.get(name), "pandas", "MultiIndex"):
                parts = {level: index.get_level_values(level).to_numpy() for level in index.names}
            columns |= {key: part[at.ravel()] for key, part in parts.items()}
        return columns
