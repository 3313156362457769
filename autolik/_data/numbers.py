"""Arrays as people have them, into plain numeric arrays."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

_LEAST_SPREAD = 1e7  # in steps of float64, so that rounding stays below the digits of a result
_NOT_NUMBERS = {"U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations", "c": "complex numbers"}


def as_numbers(values: Any, name: str) -> NDArray[Any]:
    """A boolean, integer or floating array, copied only if it must be. What is missing becomes NaN."""
    if isinstance(values, np.ma.MaskedArray):
        numbers = as_numbers(values.data, name)
        return np.where(values.mask, np.nan, numbers) if values.mask.any() else numbers
    if isinstance(values, list | tuple) and any(isinstance(item, np.ma.MaskedArray) for item in values):
        values = [as_numbers(item, name) for item in values]
    try:
        array = np.asarray(values)
    except jax.errors.TracerArrayConversionError as error:
        raise ValueError(f"{name} is being traced: under jit, vmap or grad, fit with al.estimate") from error
    except ValueError as error:
        raise ValueError(f"{name} has rows of different sizes; datasets of different lengths need fit_many") from error
    if array.dtype.kind in "iu" and array.ndim and array.size:
        _require_room(array, name)
    if array.dtype.kind in "biuf":
        return array
    if np.can_cast(array.dtype, float):  # such as bfloat16
        return array.astype(float)
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    raise ValueError(f"{name} holds {_NOT_NUMBERS.get(array.dtype.kind, 'records')}: convert it to numbers first")


def _require_room(integers: NDArray[Any], name: str) -> None:
    """Refuse whole numbers, such as times in nanoseconds, whose differences would not survive rounding to float64."""
    if (size := abs(float(integers.flat[0]))) > 2**53:
        spread = int(integers.max()) - int(integers.min())
        if 0 < spread < _LEAST_SPREAD * np.spacing(size):
            raise ValueError(
                f"{name} holds whole numbers near {size:.3g}, whose differences float64 cannot keep: subtract an origin"
            )


def _from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    def number(item: Any) -> float:
        if item is None or type(item).__name__ == "NAType":
            return np.nan
        if isinstance(item, str | bytes):
            raise ValueError(f"{name} holds text, such as {item!r}: convert it to numbers first")
        try:
            return float(item)
        except TypeError:
            raise ValueError(f"{name} holds a {type(item).__name__} where a number is needed") from None

    return np.array([number(item) for item in array.flat]).reshape(array.shape)
