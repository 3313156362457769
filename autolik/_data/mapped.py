"""Memory-mapped arrays, whose pages count as the process's memory for as long as they stay mapped."""

import mmap
from typing import Any

import numpy as np


def mapping_of(array: Any) -> mmap.mmap | None:
    """The file mapping behind an array, unless it is copy-on-write: releasing that would undo the user's changes."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return None if array.mode == "c" else array.base
        array = array.base
    return None


def release(array: Any) -> None:
    """Leave its pages to the system's cache, from which they come back when they are next read."""
    if (mapping := mapping_of(array)) is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
