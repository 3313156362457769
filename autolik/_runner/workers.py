"""The threads and devices that a job may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any

import jax

# Set in a scheduler's task, whose neighbours keep the other cores busy, and which has no terminal of its own.
IN_TASK = ContextVar("in_task", default=False)

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def devices() -> list[Any]:
    """All local devices, unless the caller has chosen one with `jax.default_device`."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


@cache
def pool(size: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes as long as a small job."""
    return ThreadPoolExecutor(size, "autolik")


def spread(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, on the pool if there are several items. On Ctrl-C, those that have not begun are cancelled."""
    return pool(threads()).map(function, items) if len(items) > 1 else map(function, items)


def threads() -> int:
    return max(1 if IN_TASK.get() else _CORES, len(devices()))
