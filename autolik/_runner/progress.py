"""A progress bar for long jobs, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy from tqdm import tqdm

from autolik._runner.workers import IN_TASK

DELAY = 3.0  # seconds: longer than most compilations

_BAR: ContextVar[Any] = ContextVar("bar", default=None)


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each number of datasets done. A job within another keeps that one's bar ticking."""
    if (outer := _BAR.get()) is not None:
        yield lambda done: outer.update(0)
    elif IN_TASK.get() or not _is_watched():
        yield lambda done: None
    else:
        with tqdm(total=total, unit=" datasets", unit_scale=True, delay=DELAY, miniters=0, leave=False) as bar:
            token = _BAR.set(bar)
            try:
                yield bar.update
            finally:
                _BAR.reset(token)


def _is_watched() -> bool:
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())
