"""Estimates that remember what they are coefficients of, so that they mean the same when given back with new rows.

It is the values that remember, not their dict: `dict(fit.params)` and `fit.params | {...}` keep only those.
How they are pickled is in `_storage/state.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autolik._data.encoding import Encoding

# Like arithmetic, these leave each entry the coefficient that it was, if they leave the entries' shape.
_BY_ENTRY = {
    "astype", "average", "broadcast_to", "copy", "median", "nan_to_num", "nanmean", "nanmedian", "round", "stack",
    "tile", "vstack", "where",
}  # fmt: skip


class Origin(NamedTuple):
    encoding: Encoding  # of the data that were fitted
    labels: Sequence[str] | None  # along the last axis
    rank: int  # how many of the axes are the parameter's own
    aside: bool = False  # a number beside arrays, such as a regression's sigma: on its own, it implies no coding


class FittedArray(np.ndarray[Any, Any]):
    """Its origin passes to copies, to elementwise results, and to a selection or a mean of datasets."""

    origin: Origin | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        by_entry = not context[0].signature if context else bool(self.origin and self.origin.rank)  # else a reduction
        kept = by_entry and array.dtype == float and self._has_entries(array)
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else remembering(plain, self.origin if kept else None)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        found = super().__array_function__(func, types, args, kwargs)
        if func.__name__ not in _BY_ENTRY or not (origin := self.origin):
            return found
        others = filter(None, map(origin_of, jax.tree.leaves(args)))
        alike = all(one.labels == origin.labels and not one.encoding.conflict(origin.encoding) for one in others)
        return self._passed_to(found) if alike else found

    def round(self, *args: Any, **options: Any) -> Any:
        return self._passed_to(self.view(np.ndarray).round(*args, **options))

    def astype(self, *args: Any, **options: Any) -> Any:
        return self._passed_to(self.view(np.ndarray).astype(*args, **options))

    def _passed_to(self, found: Any) -> Any:
        kept = isinstance(found, np.ndarray) and found.dtype.kind == "f" and self._has_entries(found)
        return remembering(found, self.origin) if kept else found

    def __getitem__(self, key: Any) -> Any:
        found, parts = self.view(np.ndarray)[key], key if isinstance(key, tuple) else (key,)
        used = sum(np.ndim(part) if np.asarray(part).dtype == bool else part is not None for part in parts)
        of_datasets = self.origin and used <= self.ndim - self.origin.rank and not any(part is ... for part in parts)
        whole = all(part is ... or (isinstance(part, slice) and part == slice(None)) for part in parts)
        return remembering(found, self.origin if of_datasets or whole else None)

    def copy(self, *args: Any, **options: Any) -> Any:
        return remembering(self.view(np.ndarray).copy(*args, **options), self.origin)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))

    def _has_entries(self, array: Any) -> bool:
        rank = self.origin.rank if self.origin else 0
        return array.shape[array.ndim - rank :] == self.shape[self.ndim - rank :]


class FittedNumber(np.float64):
    origin: Origin | None = None

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __repr__(self) -> str:
        return repr(np.float64(self))


def remembering(value: Any, origin: Origin | None) -> Any:
    if origin is None:
        return value
    fitted: Any = value.view(FittedArray) if isinstance(value, np.ndarray) else FittedNumber(value)
    fitted.origin = origin
    return fitted


def origin_of(value: Any, aside: bool = False) -> Origin | None:
    origin = value.origin if isinstance(value, FittedArray | FittedNumber) else None
    return origin if origin and (aside or not origin.aside) else None


def encoding_of(params: Any, fixed: Any) -> Encoding:
    """That of the first fitted value. In `fit.params | {"beta": ...}`, only one that stands aside may be left."""
    whole, held = (list(values.values()) if isinstance(values, Mapping) else [] for values in (params, fixed))
    origins = [*map(origin_of, held + whole), *(origin_of(value, aside=True) for value in whole)]
    return next((origin.encoding for origin in origins if origin), Encoding())
