"""The threads that a job may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from threading import Semaphore
from typing import Any

import jax

from autolik._backend.devices import devices

# Set in a scheduler's task, whose neighbours keep the other cores busy, and which has no terminal of its own.
IN_TASK = ContextVar("in_task", default=False)

_CORES = os.process_cpu_count() or 1
_AT_ONCE_ON_A_CARD = 2  # each needs working memory, and the second fills the gaps in which the first waits for the host


@cache
def pool(size: int) -> ThreadPoolExecutor:
    """Kept, since starting threads takes as long as a small job."""
    return ThreadPoolExecutor(size, "autolik")


def spread(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map`, on the pool if there are several items. On Ctrl-C, those that have not begun are cancelled."""
    if len(items) <= 1:
        return map(function, items)
    chosen = jax.config.jax_default_device

    def on_chosen(item: Any) -> Any:
        with jax.default_device(chosen):
            return function(item)

    return pool(threads()).map(on_chosen, items)


def threads() -> int:
    return max(1 if IN_TASK.get() else _CORES, len(devices()))


@cache
def turn(device: Any) -> Semaphore:
    """To be held while a kernel runs. The other threads meanwhile read, send and fetch their blocks."""
    return Semaphore(_AT_ONCE_ON_A_CARD)
