"""Names for the kinds of array that pass between the layers."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type Shape = tuple[int, ...]
type Keys = tuple[str, ...]  # the columns of labels that make one grouping
type Row = Mapping[str, jax.Array]  # values by name, within a kernel
type Function = Callable[..., Any]

# Code that serves both the host and the device asks such an array for its `__array_namespace__`.
type NumpyOrJax = Any
