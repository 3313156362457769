"""Compiles kernels, and bounds how many all models together keep.

Each executable holds memory mappings, about 70 of them. Linux allows a process 65,530, and XLA crashes when they run
out.
"""

from collections.abc import Callable
from itertools import count
from threading import Lock
from typing import Any
from weakref import WeakSet

import jax

from autolik._backend.devices import on_cpu

MOST_EXECUTABLES = 320

# The blocks keep the cores busy already, so XLA is not to split its loops among threads as well.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}

_KEPT: WeakSet[Retained] = WeakSet()
_CHANGING, _CLOCK = Lock(), count()


class Retained:
    """A jitted function, which forgets its code if it is the least recently used of too many."""

    def __init__(self, function: Callable[..., Any], threaded: bool = False) -> None:
        """`threaded` leaves XLA to share out its loops, for arrays that are far too large for the cache."""
        options = CPU_OPTIONS if on_cpu() and not threaded else None
        self._jit: Callable[[], Any] = lambda: jax.jit(lambda *args: function(*args), compiler_options=options)
        self._function, self._compiling, self._last_use = self._jit(), Lock(), 0
        self._shapes: set[Any] = set()

    def __call__(self, shape: Any, *args: Any) -> Any:
        """`shape` tells apart the calls that need code of their own."""
        self._last_use = next(_CLOCK)
        if shape in self._shapes:
            return self._function(*args)
        with self._compiling:  # other threads wait for this compilation, and do not repeat it
            _make_room(self)
            output = self._function(*args)
            self._shapes.add(shape)
        return output


def _make_room(wanted: Retained) -> None:
    with _CHANGING:
        _KEPT.add(wanted)
        kept = 0
        for retained in sorted(_KEPT, key=lambda retained: -retained._last_use):
            kept += len(retained._shapes)
            if kept >= MOST_EXECUTABLES and retained._shapes:
                retained._function, retained._shapes = retained._jit(), set()
