"""Memory in which a block is laid out for the device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._backend.devices import on_cpu
from autolik._types import Floats, Shape

_ALIGNMENT = 8  # in values. On a CPU, XLA takes a buffer that is aligned like this without copying it
_ROOM, _MOST_ROOM = 2**21, 2**24
_SPARE: list[Floats] = []  # used again and again, because fresh pages cost more than the copy into them


class Stage:
    def __init__(self, room: Floats) -> None:
        self._room, self.wanted = room, 0

    def place(self, array: NDArray[Any], count: int, rows: int | None = None) -> Floats:
        """The array in float64, at the top of one with `count` datasets. It is padded with zeros to so many rows."""
        shape = (count, *array.shape[1:]) if rows is None else (count, rows, *array.shape[2:])
        if array.shape == shape and array.dtype == np.float64 and not on_cpu():
            return array.view()  # it will be copied on its way in any case
        placed = self._take(shape)
        if rows is None:
            placed[: len(array)] = array
        else:
            placed[: len(array), : array.shape[1]], placed[: len(array), array.shape[1] :] = array, 0
        return placed

    def _take(self, shape: Shape) -> Floats:
        size = math.prod(shape)
        self.wanted += size + _ALIGNMENT
        if size > len(self._room):
            return _aligned(size).reshape(shape)
        taken, self._room = self._room[:size], self._room[size + -size % _ALIGNMENT :]
        return taken.reshape(shape)


@contextmanager
def stage() -> Iterator[Stage]:
    """The device must be done with what is placed before this ends."""
    try:
        room = _SPARE.pop()
    except IndexError:
        room = _aligned(_ROOM)
    yield (used := Stage(room))
    _SPARE.append(_aligned(used.wanted) if len(room) < used.wanted <= _MOST_ROOM else room)


def _aligned(size: int) -> Floats:
    memory = np.zeros(size + _ALIGNMENT)
    return memory[-(memory.ctypes.data // 8) % _ALIGNMENT :][:size]
