"""JAX keeps to the precision in which it first saw a NumPy array, for as long as a cached trace holds that array."""

import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from autolik._backend.library import bodies


@contextmanager
def returning_arrays() -> Iterator[Callable[[Any], None]]:
    """Leaves the arrays that a user's function closes over fit for 32-bit use. Show its jaxpr to what this gives."""
    borrowed: list[weakref.ref[Any]] = []

    def note_arrays(jaxpr: Any) -> None:
        constants = (value for body in bodies({"jaxpr": jaxpr}) for value in getattr(body, "consts", ()))
        borrowed.extend(weakref.ref(value) for value in constants if _is_borrowed(value))

    yield note_arrays
    if any(array() is not None for array in borrowed):
        forget_precisions()


def forget_precisions() -> None:
    jax.clear_caches()


def _is_borrowed(constant: Any) -> bool:
    """Whether JAX's view of an array has an owner elsewhere, unlike one that was made during the trace."""
    # The view holds one reference, and this call another.
    return isinstance(constant, np.ndarray) and constant.base is not None and sys.getrefcount(constant.base) > 2
