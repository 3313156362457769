"""Notices any edit to the data after a fit, which keeps the user's arrays and not a copy of them."""

from collections.abc import Callable, Iterable, Mapping
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from autolik._arrays import in_groups
from autolik._data.batch import Batch
from autolik._data.resident import Resident
from autolik._runner import workers
from autolik._types import Ints

_VALUES_AT_ONCE = 2**19


class Checksums:
    """Those of each block of a batch. The runner takes most as it first reads the block, which is then in the cache."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self._shared: list[int] | None = None
        self._columns = {name: column for name, column in batch.own.items() if not isinstance(column, Resident)}
        self._blocks: list[tuple[Ints, list[int]]] = []
        self._block_of = np.full(len(batch), -1)
        self._adding = Lock()

    def note(self, part: Batch, datasets: Ints, read: Mapping[str, NDArray[Any]]) -> None:
        """`read` has the columns of these datasets of some part of the batch."""
        wanted = self._shared is None and len(self.batch) > 1
        ours = (name in read and part.own[name].values is column.values for name, column in self._columns.items())
        if wanted and all(ours):
            datasets = datasets if part.origin is None else part.origin[datasets]
            if (self._block_of[datasets] < 0).any():
                self._add(datasets, _digests(read[name] for name in self._columns))

    def complete(self) -> None:
        """Take those that the runner has not."""
        self._shared = _digests(self.batch.shared.values())
        if len(left := np.flatnonzero(self._block_of < 0)):
            size = int(self.batch.lengths.max()) * self.batch.row_size
            for datasets in in_groups(left, _VALUES_AT_ONCE // max(size, 1)):
                self._add(datasets, self._read(datasets))
        self.batch.release()

    def hold_for(self, part: Batch) -> bool:
        held = range(len(self._blocks)) if part.origin is None else np.unique(self._block_of[part.origin]).tolist()
        blocks = [self._blocks[i] for i in held]
        same = all(self._read(datasets) == digests for datasets, digests in blocks)
        return same and _digests(self.batch.shared.values()) == self._shared

    def _add(self, datasets: Ints, digests: list[int]) -> None:
        with self._adding:
            self._block_of[datasets] = len(self._blocks)
            self._blocks.append((datasets, digests))

    def _read(self, datasets: Ints) -> list[int]:
        lengths = self.batch.lengths[datasets]
        read = [column.read(datasets, lengths) for column in self._columns.values()]
        digests = _digests(read, workers.spread if sum(array.size for array in read) > _VALUES_AT_ONCE else map)
        self.batch.release()
        return digests


def _digests(arrays: Iterable[NDArray[Any]], apply: Callable[..., Iterable[int]] = map) -> list[int]:
    return list(apply(_digest, [piece for array in arrays for piece in _pieces(array)]))


def _pieces(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Small enough to copy, where their values are not side by side."""
    if array.size <= _VALUES_AT_ONCE:
        return [array]
    count = min(len(array), -(-array.size // _VALUES_AT_ONCE))
    return _pieces(array[0]) if len(array) == 1 else np.array_split(array, count)


def _digest(array: NDArray[Any]) -> int:
    return xxh3_64_intdigest(np.ascontiguousarray(array))
