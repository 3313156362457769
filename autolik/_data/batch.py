"""Many datasets, left where the user keeps them until a block of them is needed."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._arrays import places_within, starts_of
from autolik._data import mapped
from autolik._data.arrangement import Arrangement
from autolik._data.encoding import Coding, Encoding
from autolik._types import Ints, Mask, Shape

# Row weights and cluster codes travel as columns, under names that no argument can have.
FREQUENCY, WEIGHTS, CLUSTER = "<frequency>", "<weights>", "<cluster>"
_GIVEN = "<given "
_GOLDEN = (5**0.5 - 1) / 2
_MOST_PADDING = 8  # times the mean length


def given_column(name: str) -> str:
    """For an argument of the prior. It is the same in all the rows of a dataset."""
    return f"{_GIVEN}{name}>"


def given_name(column: str) -> str | None:
    return column[len(_GIVEN) : -1] if column.startswith(_GIVEN) else None


@dataclass(frozen=True)
class Stacked:
    """A column whose datasets are equally long: (datasets, rows, ...)."""

    values: NDArray[Any]
    origin: Ints | None = None  # each dataset's position in `values`, if not its own

    @property
    def row_shape(self) -> Shape:
        return self.values.shape[2:]

    def positions(self, datasets: Ints) -> Ints:
        return datasets if self.origin is None else self.origin[datasets]

    def take(self, datasets: Ints) -> Stacked:
        return type(self)(self.values, self.positions(datasets))

    def as_ragged(self, count: int) -> Ragged:
        return Ragged(self.values.reshape(-1, *self.row_shape), self.positions(np.arange(count)) * self.values.shape[1])

    def cells(self, datasets: Ints, rows: Ints) -> Stacked:
        return Stacked(self.values[self.positions(datasets), rows][:, None])

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        return self.values[as_slice(self.positions(datasets))]

    def blank(self, lengths: Ints) -> Mask:
        every = np.arange(len(lengths))
        blank = has_nan(self.values[self.positions(every), 0], 1)
        if blank.any():  # only those whose first row is missing are read in full
            blank[blank] = has_nan(self.read(every[blank], lengths), 2).all(1)
        return blank


class Constant(Stacked):
    """A column with one value for each dataset: (datasets, 1, ...)."""

    def cells(self, datasets: Ints, rows: Ints) -> Stacked:
        return super().cells(datasets, np.zeros_like(rows))

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        shape = len(datasets), int(lengths.max(initial=1)), *self.row_shape  # even an empty dataset has its value
        return np.broadcast_to(super().read(datasets, lengths), shape)


@dataclass(frozen=True)
class Ragged:
    """A column whose datasets lie end to end: (all rows, ...)."""

    values: NDArray[Any]
    origin: Ints  # each dataset's first row

    @property
    def row_shape(self) -> Shape:
        return self.values.shape[1:]

    def take(self, datasets: Ints) -> Ragged:
        return Ragged(self.values, self.origin[datasets])

    def cells(self, datasets: Ints, rows: Ints) -> Stacked:
        return Stacked(self.values[:, None], self.origin[datasets] + rows)

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        """Shorter datasets are padded with their own last row."""
        first, length = self.origin[datasets], lengths[0]
        if length and (lengths == length).all() and (np.diff(first) == length).all():
            return self.values[first[0] : first[-1] + length].reshape(len(first), length, *self.row_shape)
        rows = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return self.values.take(first[:, None] + rows, axis=0, mode="clip")

    def blank(self, lengths: Ints) -> Mask:
        if not has_nan(self.values.take(self.origin, axis=0, mode="clip"), 1).any():
            return lengths == 0
        gaps = np.r_[0, np.cumsum(has_nan(self.values, 1))]
        return gaps[self.origin + lengths] - gaps[self.origin] == lengths


def end_to_end(rows: NDArray[Any], lengths: Ints) -> Stacked | Ragged:
    """The column of datasets of these lengths, whose rows follow one another."""
    if lengths[0] and (lengths == lengths[0]).all():
        return Stacked(rows.reshape(len(lengths), lengths[0], *rows.shape[1:]))
    return Ragged(rows, starts_of(lengths))


def as_slice(positions: Ints) -> slice | Ints:
    """A slice, which copies nothing, if they are consecutive."""
    consecutive = len(positions) == 1 or (positions[1:] - positions[:-1] == 1).all()
    return slice(positions[0], positions[-1] + 1) if consecutive else positions


def has_nan(values: NDArray[Any], leading: int) -> Mask:
    return np.isnan(values).any(tuple(range(leading, values.ndim)))


@dataclass(frozen=True)
class Batch:
    own: Mapping[str, Stacked | Ragged]
    shared: Mapping[str, NDArray[Any]]  # (rows, ...)
    lengths: Ints
    single: bool = False  # it stems from one dataset, so that latency matters more than throughput
    pieces: bool = False  # the datasets are the parts of one, equally long but for the last
    scalars: frozenset[str] = frozenset()  # columns that were given as one number
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the entries of a row, where they have any
    # Reads cluster labels, or the column of that name, from where the data came: a batch with that one column.
    read_clusters: Callable[[Any], Batch] | None = None
    origin: Ints | None = None  # each dataset's position in that batch, if not its own
    codings: Mapping[str, Mapping[str, Coding]] = field(default_factory=dict)  # of the columns that formulas made
    key_labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # in order, for each column of group labels
    arrangement: Arrangement = field(default_factory=Arrangement)
    least_rows: int = 64  # to which ragged datasets are padded, so that they and any selection share compiled code

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def ragged(self) -> bool:
        return any(isinstance(column, Ragged) for column in self.own.values())

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.labels, self.codings)

    @cached_property
    def row_shapes(self) -> dict[str, Shape]:
        own = {name: column.row_shape for name, column in self.own.items()}
        return own | {name: column.shape[1:] for name, column in self.shared.items()}

    def dtype(self, name: str) -> np.dtype[Any]:
        return self.own[name].values.dtype if name in self.own else self.shared[name].dtype

    def __getitem__(self, datasets: Ints | Mask) -> Batch:
        """These datasets, in this order and with repeats. No data are copied."""
        at = np.flatnonzero(datasets) if datasets.dtype == bool else np.asarray(datasets, np.intp)
        own = {name: column.take(at) for name, column in self.own.items()}
        origin = at if self.origin is None else self.origin[at]
        return replace(self, own=own, lengths=self.lengths[at], origin=origin)

    def rearranged(self, order: Ints) -> Batch:
        """As if the datasets had been read in this order."""
        read = self.read_clusters
        assert read and self.origin is None
        return replace(self[order], origin=None, read_clusters=lambda cluster: read(cluster)[order])

    @property
    def row_size(self) -> int:
        """How many values a row has that are not shared."""
        return sum(math.prod(column.row_shape) for column in self.own.values())

    def blank(self) -> Mask:
        """The datasets in which some column is missing throughout, such as the sea in a grid of the land."""
        found = [column.blank(self.lengths) for column in self.own.values() if column.values.dtype.kind == "f"]
        return np.any([self.lengths == 0, *found], 0)

    def release(self) -> None:
        """Let go of what has been read from memory-mapped files."""
        for column in self.own.values():
            mapped.release(column.values)

    def column(self, name: str) -> NDArray[Any]:
        """All of a column: (datasets, rows, ...), padded to the longest dataset."""
        if name in self.shared:
            return np.broadcast_to(self.shared[name], (len(self), *self.shared[name].shape))
        return self.own[name].read(np.arange(len(self)), self.lengths)

    def rows(self, name: str) -> NDArray[Any]:
        """All of a column, with the datasets end to end."""
        if np.ptp(self.lengths):
            return replace(self, own={name: self.own[name]} if name in self.own else {}).cells().column(name)[:, 0]
        return self.column(name)[:, : self.lengths[0]].reshape(-1, *self.row_shapes[name])

    def copies(self, count: int) -> Batch:
        """A batch of one dataset, repeated, with its columns shared."""
        repeated = replace(self[np.zeros(count, int)], single=self.single and count == 1)
        if not self.lengths[0]:
            return repeated
        given = repeated.given
        shared = {name: self.column(name)[0, : self.lengths[0]] for name in self.row_shapes if name not in given}
        return replace(repeated, own=given, shared=shared)

    @property
    def given(self) -> dict[str, Stacked | Ragged]:
        return {name: column for name, column in self.own.items() if given_name(name)}

    def in_one_shape(self) -> Batch:
        """All datasets are padded alike, even if they are equally long, but for any that are far longer than most."""
        usual = self.lengths[self.lengths <= _MOST_PADDING * self.lengths.sum() / max(len(self), 1)]
        batch = replace(self, least_rows=1 << (int(usual.max(initial=self.least_rows)) - 1).bit_length())
        if self.single or not {type(column) for column in self.own.values()} <= {Stacked, Constant}:
            return batch
        stacked = {name: column for name, column in self.own.items() if type(column) is Stacked}
        return batch.with_own({name: column.as_ragged(len(self)) for name, column in stacked.items()})

    def thinned(self, stride: int) -> Batch:
        """Every so many rows of one dataset."""
        own = {name: Stacked(self.column(name)[:, : self.lengths[0] : stride].copy()) for name in self.row_shapes}
        return replace(self, own=own, shared={}, lengths=-(-self.lengths // stride), origin=None)

    def sampled(self, count: int) -> Batch:
        """So many rows of each dataset. They follow the golden ratio, so as not to fall in step with any design."""
        rows = (np.sort(np.arange(count) * _GOLDEN % 1) * self.lengths[:, None]).astype(int)
        at, lengths = (np.repeat(np.arange(len(self)), count), rows.ravel()), np.full(len(self), count)
        cells = {name: column.cells(*at) for name, column in self.own.items()}
        own = {name: end_to_end(one.read(np.arange(rows.size), lengths)[:, 0], lengths) for name, one in cells.items()}
        if np.ptp(self.lengths):
            own |= {name: Stacked(column[rows]) for name, column in self.shared.items()}
        shared = {name: column[rows[0]] for name, column in self.shared.items() if name not in own}
        return replace(self, own=own, shared=shared, lengths=lengths, origin=None)

    def cells(self) -> Batch:
        """Every row as a dataset of its own."""
        datasets = np.repeat(np.arange(len(self)), self.lengths)
        rows = places_within(self.lengths)
        own = {name: column.cells(datasets, rows) for name, column in self.own.items()}
        own |= {name: Stacked(column[:, None], rows) for name, column in self.shared.items()}
        return Batch(own, {}, np.ones(len(rows), int), scalars=self.scalars)

    def with_rows(self, columns: Mapping[str, NDArray[Any]]) -> Batch:
        """With new columns, whose first two axes run through the rows of all the datasets, end to end."""
        own: dict[str, Stacked | Ragged] = {}
        for name, values in columns.items():
            rows = values.reshape(-1, *values.shape[2:])
            if len(rows) != self.lengths.sum():
                raise ValueError(
                    "this needs simulated datasets to keep their rows, but an extended model draws its own"
                )
            ends = np.cumsum(self.lengths)
            shape = (len(self), -1, *rows.shape[1:])
            own[name] = Ragged(rows, ends - self.lengths) if self.ragged else Stacked(rows.reshape(shape))
        return self.with_own(own)

    def with_own(self, columns: Mapping[str, Stacked | Ragged]) -> Batch:
        shared = {name: column for name, column in self.shared.items() if name not in columns}
        return replace(self, own={**self.own, **columns}, shared=shared)

    def without(self, names: Container[str]) -> Batch:
        own = {name: column for name, column in self.own.items() if name not in names}
        return replace(self, own=own, shared={name: c for name, c in self.shared.items() if name not in names})

    def with_clusters(self, cluster: Any) -> Batch:
        assert self.read_clusters
        codes = self.read_clusters(cluster)
        codes = codes if self.origin is None else codes[self.origin]
        if (codes.lengths != self.lengths).any():
            raise ValueError("cluster must have a label for each row of the data")
        return replace(self, own={**self.own, **codes.own}, shared={**self.shared, **codes.shared})
