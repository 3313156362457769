"""How the datasets of a batch are arranged and labelled for the user. Inside, they are one flat sequence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._arrays import places_within
from autolik._data.alignment import aligned, as_index, index_along, is_default
from autolik._data.given import Given, Target, on_batch, per_dataset
from autolik._data.tables import is_a, read_numbers
from autolik._types import Ints, Shape


@dataclass(frozen=True)
class Axes:
    """No axis for a single fit, one for a batch, and more for a grid or for the bootstrap of a batch."""

    # The labels along each axis. An axis of several keys has a record array.
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    grid: Any = None  # a DataArray with all the coordinates of the cells, if the data came with any
    keyed: bool = False  # whether the first axis has the keys of groups
    aliases: Any = None  # the index of a dataframe that had a row for each dataset

    @classmethod
    def numbered(cls, count: int, aliases: Any = None) -> Axes:
        return cls({"dataset": np.arange(count)}, aliases=None if aliases is None or is_default(aliases) else aliases)

    @classmethod
    def of_groups(cls, keys: Mapping[str, NDArray[Any]]) -> Axes:
        if len(keys) == 1:
            return cls(keys, keyed=True)
        records = np.empty(len(next(iter(keys.values()))), [(name, key.dtype) for name, key in keys.items()])
        for name, key in keys.items():
            records[name] = key
        return cls({"group_" if "group" in keys else "group": records}, keyed=True)

    @classmethod
    def of_cells(cls, array: Any, dims: Sequence[Any]) -> Axes:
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

    def extended(self, name: str, length: int) -> Axes:
        return replace(self, labels={**self.labels, name: np.arange(length)})

    def with_entries(self, shape: Shape) -> Axes:
        """For results that are arrays of this shape."""
        axes = self
        for axis, length in enumerate(shape):
            axes = axes.extended(f"entry_{axis}" if len(shape) > 1 else "entry", length)
        return axes

    def show(self, array: NDArray[Any]) -> Any:
        """A read-only view of an array with a leading dataset axis, with these axes in its place."""
        view = array.reshape(self.shape + array.shape[1:]).view()
        view.flags.writeable = False
        return view[()]

    def flatten(self, values: Any, role: str) -> Any:
        """The reverse of `show` for each value in a mapping, which may or may not have an entry for each dataset.

        A value that has labels, or the batch's several axes, becomes a `Given`.
        """
        if not self.labels or not (isinstance(values, Mapping) or is_a(values, "pandas", "DataFrame")):
            return values
        return {name: self._flat(value, f"{role}[{name!r}]") for name, value in values.items()}

    def _flat(self, value: Any, name: str) -> Any:
        if isinstance(value, Mapping):
            return self._by_key(value, name)
        if is_a(value, "xarray", "DataArray") or is_a(value, "pandas", "Series", "DataFrame"):
            given = self._by_label(value, name)
        elif self._spans(value):
            given = Given.of(value, name)
        else:
            return value
        if given.per_dataset is not None or not self._spans(given):
            return given
        values = given.values.reshape(self.size, *given.shape[len(self.shape) :])
        return Given(values, (None, *given.labels[len(self.shape) :]), value)

    def _spans(self, value: Any) -> bool:
        """Whether it has the several axes of this batch."""
        return len(self.shape) > 1 and np.shape(value)[: len(self.shape)] == self.shape

    def _by_key(self, value: Mapping[Any, Any], name: str) -> Any:
        """A dict has the datasets' labels, or else those of a parameter's entries."""
        keys = (next(iter(self.labels.values())) if self.aliases is None else self.aliases).tolist()
        if not all(key in value for key in keys):
            return self.flatten(value, name)
        given = [Given.of(value[key], name) for key in keys]
        if any(index is not None for one in given for index in one.labels):
            raise ValueError(f"{name} has labelled values for each dataset: join them in one DataFrame")
        values = np.expand_dims(read_numbers([one.values for one in given], name), tuple(range(1, len(self.shape))))
        return per_dataset(values, self.shape, [None] * (values.ndim - len(self.shape)), value)

    def _by_label(self, value: Any, name: str) -> Given:
        original, targets = value, self._targets()
        if is_a(value, "xarray", "DataArray"):
            for target in targets:
                value = _with_keys_joined(value, target)
        elif self.grid is not None and value.index.nlevels > 1 and set(value.index.names) <= set(self.labels):
            value = type(self.grid)(value).unstack()
        if not is_a(value, "xarray", "DataArray") or (self.grid is None and not set(value.dims) & set(self.labels)):
            given = Given.of(value, name)
            return on_batch(given, targets, self.shape, name) if given.ndim else given
        sizes, indexes = dict(zip(self.labels, self.shape, strict=True)), {t.name: t.labels for t in targets}
        values = read_numbers(aligned(value, sizes, indexes, name), name)
        rest = [index_along(value, dim) for dim in value.dims if dim not in sizes]
        return per_dataset(values, self.shape, rest, original) if value.ndim else Given.of(value, name)

    def _targets(self) -> list[Target]:
        targets = [] if self.aliases is None else [Target(0, self.aliases.name, self.aliases, numbers=False)]
        for axis, (name, labels) in enumerate(self.labels.items()):
            if self.grid is None or name not in self.grid.dims:
                targets.append(Target(axis, name, as_index(labels), numbers=bool(axis) or not self.keyed))
            elif (index := index_along(self.grid, name)) is not None:
                targets.append(Target(axis, name, index, numbers=False))
        return targets

    def select(self, which: Any) -> tuple[Axes, Ints]:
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
        aliases = self.aliases[picked[0]] if self.aliases is not None and np.ndim(picked[0]) else None
        axes = Axes(kept, grid, self.keyed and bool(np.ndim(picked[0])), aliases)
        return axes, np.ravel_multi_index(np.ix_(*map(np.atleast_1d, picked)), self.shape).ravel()

    @property
    def shown_labels(self) -> Mapping[str, NDArray[Any]]:
        """With the index of a dataframe in the place of its rows' numbers."""
        if self.aliases is None:
            return self.labels
        (first, _), *others = self.labels.items()
        names = [f"level_{at}" if name is None else str(name) for at, name in enumerate(self.aliases.names)]
        if len(names) > 1:
            keys = {name: self.aliases.get_level_values(at).to_numpy() for at, name in enumerate(names)}
            return {first: next(iter(Axes.of_groups(keys).labels.values())), **dict(others)}
        name = first if self.aliases.name is None or names[0] in self.labels else names[0]
        return {name: self.aliases.to_numpy(), **dict(others)}

    def keys(self) -> dict[str, NDArray[Any]]:
        """Each dataset's labels, as columns."""
        columns: dict[str, NDArray[Any]] = {}
        for (name, labels), at in zip(self.shown_labels.items(), np.indices(self.shape), strict=True):
            parts = {key: labels[key] for key in labels.dtype.names} if labels.dtype.names else {name: labels}
            index: Any = None if self.grid is None else index_along(self.grid, name)
            if is_a(index, "pandas", "MultiIndex"):
                parts = {level: index.get_level_values(level).to_numpy() for level in index.names}
            columns |= {key: part[at.ravel()] for key, part in parts.items()}
        return columns


@dataclass(frozen=True)
class UnevenAxes(Axes):
    """The rows of datasets of several lengths. They are shown as lists, and in tables along one axis."""

    datasets: Shape = ()
    lengths: Any = None

    @classmethod
    def of(cls, axes: Axes, lengths: Ints) -> UnevenAxes:
        keys = {name: np.repeat(key, lengths) for name, key in axes.keys().items()}
        rows = places_within(lengths)
        labels = Axes.of_groups(keys | {"row_" if "row" in keys else "row": rows}).labels
        return cls(labels, datasets=axes.shape, lengths=lengths)

    def show(self, array: NDArray[Any]) -> Any:
        parts = np.split(super().show(array), np.cumsum(self.lengths)[:-1])
        return np.fromiter(parts, object, len(parts)).reshape(self.datasets).tolist()


def _with_keys_joined(array: Any, target: Target) -> Any:
    """Several keys of an axis as one index, whether they come as dimensions or as coordinates along one."""
    keys = list(target.labels.names)
    if len(keys) > 1 and set(keys) <= set(array.dims):
        return array.stack({target.name: keys})
    if len(keys) > 1 and set(keys) <= set(array.coords) and target.name in set(array.dims) - set(array.xindexes):
        return array.set_index({target.name: keys})
    return array
