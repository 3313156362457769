"""Names for the kinds of array that pass between the layers."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Shape: TypeAlias = tuple[int, ...]
Keys: TypeAlias = tuple[str, ...]  # the columns of labels that make one grouping
Row: TypeAlias = Mapping[str, jax.Array]  # values by name, within a kernel
Function: TypeAlias = Callable[..., Any]

# Code that serves both the host and the device asks such an array for its `__array_namespace__`.
NumpyOrJax: TypeAlias = Any
