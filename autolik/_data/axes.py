"""How the datasets of a batch are arranged and labelled for the user. Inside, they are one flat sequence."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._types import Ints, Shape


@dataclass(frozen=True)
class Axes:
    """No axis for a single fit, one for a batch, and more for a grid or for the bootstrap of a batch."""

    # The labels along each axis. An axis of several keys has a record array.
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def numbered(cls, count: int) -> "Axes":
        return cls({"dataset": np.arange(count)})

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

    def flatten(self, values: Any) -> Any:
        """The reverse of `show`, for values that may or may not have one entry for each dataset."""
        if len(self.shape) < 2 or np.shape(values)[: len(self.shape)] != self.shape:
            return values
        return np.reshape(np.asarray(values), (self.size, *np.shape(values)[len(self.shape) :]))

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
        return replace(self, labels=kept), np.ravel_multi_index(np.ix_(*map(np.atleast_1d, picked)), self.shape).ravel()

    def keys(self) -> dict[str, NDArray[Any]]:
        """Each dataset's labels, as columns."""
        columns: dict[str, NDArray[Any]] = {}
        for (name, labels), at in zip(self.labels.items(), np.indices(self.shape), strict=True):
            parts = {key: labels[key] for key in labels.dtype.names} if labels.dtype.names else {name: labels}
            columns |= {key: part[at.ravel()] for key, part in parts.items()}
        return columns
