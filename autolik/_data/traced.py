"""Columns that may be values of the caller's own trace."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._data.batch import Batch
from autolik._data.reading import common_length
from autolik._data.tables import read_numbers


def read_traced(given: Mapping[str, Any]) -> tuple[dict[str, jax.Array], Batch]:
    """The columns as floats, and a batch that has only their shapes and types."""
    arrays = {name: c if isinstance(c, jax.Array) else read_numbers(c, repr(name)) for name, c in given.items()}
    rows = common_length({name: len(array) for name, array in arrays.items() if array.ndim})
    kinds = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
    scalars = frozenset(name for name, array in arrays.items() if not array.ndim)
    columns = {name: jnp.broadcast_to(jnp.array(a, float), (rows, *a.shape[1:])) for name, a in arrays.items()}
    return columns, Batch({}, kinds, np.array([rows]), scalars=scalars)
