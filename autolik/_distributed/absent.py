"""Data that stay on the cluster until some later inference needs them on the client."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from autolik._data.batch import Batch
from autolik._fitting.given import GivenValues
from autolik._types import Ints, Mask


@dataclass(frozen=True)
class Remote:
    blocks: Sequence[Any]  # delayed batches
    places: Sequence[Ints]  # the positions of each one's datasets
    read_whole: Callable[[], Batch]
    given: GivenValues

    @cached_property
    def whole(self) -> Batch:
        return self.given.columns_for(self.read_whole())

    def fetch(self, datasets: Ints) -> Batch:
        """Only one block comes if it holds all these datasets, as it does for `fits[i]`."""
        for block, place in zip(self.blocks, self.places, strict=True):
            if "whole" not in vars(self) and np.isin(datasets, place).all():
                batch = replace(
                    self.given.columns_for(block.compute(), place), origin=place, read_clusters=self._read_clusters
                )
                return batch[np.argsort(place)[np.searchsorted(np.sort(place), datasets)]]
        return self.whole[datasets]

    def _read_clusters(self, cluster: Any) -> Batch:
        assert self.whole.read_clusters
        return self.whole.read_clusters(cluster)


@dataclass(frozen=True)
class Absent:
    """Stands in for a `Batch`, and fetches it when more is asked of it than a selection."""

    remote: Remote
    datasets: Ints

    def __len__(self) -> int:
        return len(self.datasets)

    def __getitem__(self, datasets: Ints | Mask) -> Any:
        return self._batch[datasets] if "_batch" in vars(self) else Absent(self.remote, self.datasets[datasets])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batch, name)

    @cached_property
    def _batch(self) -> Batch:
        return self.remote.fetch(self.datasets)
