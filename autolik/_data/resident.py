"""Columns that the user holds on an accelerator. Their blocks are cut there."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from autolik._backend.devices import indexable
from autolik._backend.settings import own_settings
from autolik._data.batch import Stacked
from autolik._types import Ints, Mask

HOST = "cpu"  # NumPy reads this platform's arrays where they are


def is_resident(column: Any) -> bool:
    concrete = isinstance(column, jax.Array) and not isinstance(column, jax.core.Tracer)
    stacked = concrete and column.ndim > 1 and not jnp.iscomplexobj(column)
    return stacked and all(device.platform != HOST for device in column.devices())


@dataclass(frozen=True)
class Resident(Stacked):
    values: Any  # a JAX array

    def block(self, datasets: Ints, count: int, rows: int) -> jax.Array:
        """These datasets in float64, at the top of an array with `count` of them, padded to so many rows."""
        with own_settings():
            return _cut(indexable(self.values), np.resize(self.positions(datasets), count), rows)

    def read(self, datasets: Ints, lengths: Ints) -> NDArray[Any]:
        with own_settings():
            return np.asarray(indexable(self.values)[self.positions(datasets)])

    def cells(self, datasets: Ints, rows: Ints) -> Stacked:
        return Stacked(np.asarray(self.values), self.origin).cells(datasets, rows)

    def blank(self, lengths: Ints) -> Mask:
        return lengths == 0  # the solver finds the others


@partial(jax.jit, static_argnums=2)
def _cut(values: jax.Array, datasets: jax.Array, rows: int) -> jax.Array:
    padding = [(0, rows - length if axis == 1 else 0) for axis, length in enumerate(values.shape)]
    return jnp.pad(values[datasets].astype(np.float64), padding)
