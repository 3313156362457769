"""Many datasets, left where the user keeps them until a block of them is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._types import Floats, Ints, Mask, Shape

# Row weights travel as columns, under names that no argument can have.
FREQUENCY, WEIGHTS = "<frequency>", "<weights>"


@dataclass(frozen=True)
class Stacked:
    """A column whose datasets are equally long: (datasets, rows, ...)."""

    values: NDArray[Any]
    origin: Ints | None = None  # each dataset's position in `values`, if not its own

    @property
    def row_shape(self) -> Shape:
        return self.values.shape[2:]

    def take(self, datasets: Ints) -> "Stacked":
        return Stacked(self.values, datasets if self.origin is None else self.origin[datasets])

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        at = datasets if self.origin is None else self.origin[datasets]
        return self.values[at[0] : at[-1] + 1] if (np.diff(at) == 1).all() else self.values[at]


@dataclass(frozen=True)
class Ragged:
    """A column whose datasets lie end to end: (all rows, ...)."""

    values: NDArray[Any]
    origin: Ints  # each dataset's first row

    @property
    def row_shape(self) -> Shape:
        return self.values.shape[1:]

    def take(self, datasets: Ints) -> "Ragged":
        return Ragged(self.values, self.origin[datasets])

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        """Shorter datasets are padded with their own last row."""
        rows = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        return self.values.take(self.origin[datasets, None] + rows, axis=0, mode="clip")


@dataclass(frozen=True)
class Batch:
    own: Mapping[str, Stacked | Ragged]
    shared: Mapping[str, NDArray[Any]]  # (rows, ...)
    lengths: Ints
    given: Mapping[str, Floats] = field(default_factory=dict)  # (datasets, ...)
    single: bool = False  # it stems from one dataset, so that latency matters more than throughput
    scalars: frozenset[str] = frozenset()  # columns that were given as one number
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the entries of a row, where they have any

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def ragged(self) -> bool:
        return any(isinstance(column, Ragged) for column in self.own.values())

    @property
    def row_shapes(self) -> dict[str, Shape]:
        own = {name: column.row_shape for name, column in self.own.items()}
        return own | {name: column.shape[1:] for name, column in self.shared.items()}

    def dtype(self, name: str) -> np.dtype[Any]:
        return self.own[name].values.dtype if name in self.own else self.shared[name].dtype

    def __getitem__(self, datasets: Ints | Mask) -> "Batch":
        """These datasets, in this order and with repeats. No data are copied."""
        at = np.flatnonzero(datasets) if datasets.dtype == bool else np.asarray(datasets, np.intp)
        own = {name: column.take(at) for name, column in self.own.items()}
        return replace(self, own=own, lengths=self.lengths[at], given={k: v[at] for k, v in self.given.items()})
