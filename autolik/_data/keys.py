"""Labels of any type as numbers, and the rows of a long table sorted by them into groups."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from autolik._data.axes import Axes
from autolik._data.batch import Ragged, Stacked, end_to_end
from autolik._data.tables import as_series, called, is_a, plain, unmasked
from autolik._types import Ints, Mask

_TEXT = (nw.String, nw.Categorical, nw.Enum)
_CODES = 2**31  # codes stay below this, so that two fit in one integer


@dataclass(frozen=True)
class Groups:
    """They come in the order of their keys, and each keeps its rows in the order in which they came."""

    order: Ints | slice
    lengths: Ints
    first: Ints  # the first row of each
    axes: Axes

    @classmethod
    def of(cls, keys: Mapping[Any, Any]) -> Groups:
        codes, *others = (label_codes(key, f"the key {called(name)}") for name, key in keys.items())
        if any(part.shape != (codes.size,) for part in (codes, *others)):
            raise ValueError("each key of by= must have one label for each row of the data")
        if not len(codes):
            raise ValueError("data has no rows")
        for other in others:
            codes = _compact(codes * (other.max() + 1) + other)
        codes, order = in_order(codes)
        starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]])
        first = starts if isinstance(order, slice) else order[starts]
        axes = Axes.of_groups({str(name).strip("<>"): _labels(key, first) for name, key in keys.items()})
        return cls(order, np.diff(starts, append=len(codes)), first, axes)

    def gather(self, rows: NDArray[Any], name: str) -> Stacked | Ragged:
        if len(rows) != self.lengths.sum():
            raise ValueError(f"{called(name)} has {len(rows):,} rows, but the keys of by= have {self.lengths.sum():,}")
        return end_to_end(rows if isinstance(self.order, slice) else rows.take(self.order, 0), self.lengths)


def in_order(codes: NDArray[np.int64]) -> tuple[NDArray[np.int64], Ints | slice]:
    """Small whole numbers, sorted, and the stable order that sorts them."""
    if not (codes[1:] < codes[:-1]).any():
        return codes, slice(None)
    # With the row's number in the low bits, a plain sort is stable, and several times as fast as argsort.
    packed = codes << 32
    packed |= np.arange(len(codes))
    packed.sort()
    return packed >> 32, packed & 2**32 - 1


def without_gaps(codes: Ints) -> NDArray[np.int64]:
    """Whole numbers from 0 up, renumbered so that none is unused."""
    if (most := int(codes.max(initial=0))) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    seen = np.zeros(most + 1, bool)
    seen[codes] = True
    return (np.cumsum(seen) - 1)[codes]


def numbered(column: Any, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each row's position among the sorted labels, NaN where it has none, and those labels."""
    if (series := as_series(column)) is None:
        column = unmasked(column) if isinstance(column, np.ndarray) else plain(column)
        if isinstance(column, list | tuple):  # NumPy would turn the numbers and gaps among text into text
            column = np.fromiter(column, object) if len(set(map(type, column))) > 1 else np.array(column)
        missing = _missing(np.asarray(column))
    else:
        missing = series.is_null().to_numpy()
        missing = missing | (series.dtype.is_float() and np.isnan(plain(column)))
    if missing.ndim != 1:
        raise ValueError(f"{name} must have one label for each row")
    if missing.any():
        column = column[~missing] if series is None else series[np.flatnonzero(~missing)].to_native()
    if missing.all():
        return np.full(len(missing), np.nan), np.zeros(0)
    codes = without_gaps(label_codes(column, name))
    rows = np.empty(codes.max() + 1, int)
    rows[codes] = np.arange(len(codes))
    if not missing.any():
        return codes, _labels(column, rows)
    whole = np.full(len(missing), np.nan)
    whole[~missing] = codes
    return whole, _labels(column, rows)


def label_codes(labels: Any, name: str) -> NDArray[np.int64]:
    """Small whole numbers that are equal where the labels are, and sort as they do."""
    if is_a(getattr(labels, "dtype", None), "pandas", "CategoricalDtype"):
        codes = getattr(labels, "array", labels).codes
        labels = np.ma.masked_less(codes, 0)
    series = as_series(labels)
    if series is not None and isinstance(series.dtype, _TEXT) and not series.null_count():
        with suppress(TypeError):  # pandas calls a column text for its first rows, and then others do not sort
            if is_a(labels, "pandas", "Series") and series.implementation.is_pandas():
                return labels.factorize(sort=True)[0]
            distinct = series.unique().sort().to_list()  # by hashing, which spares a sort of all the rows
            return series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int64).to_numpy()
    exact = series is not None and series.dtype == nw.Decimal  # as floats, long ones would run together
    array = np.array(series.to_list(), object) if series is not None and exact else np.asarray(plain(labels))
    if np.ma.is_masked(labels) or _missing(array).any():
        raise ValueError(f"{name} has a missing label: give those rows a label of their own, or remove them")
    if array.dtype.kind in "iu" and array.size and np.can_cast(array.dtype, np.int64):
        return _compact(array.astype(np.int64, copy=False))
    return _ranks(array)


def _compact(codes: NDArray[np.int64]) -> NDArray[np.int64]:
    least = int(codes.min())
    return codes - least if int(codes.max()) - least < _CODES else _ranks(codes)


def _ranks(array: NDArray[Any]) -> NDArray[np.int64]:
    if array.dtype != object:
        return np.unique(array, return_inverse=True)[1].reshape(array.shape)
    distinct = set(array.flat)
    try:
        ordered = sorted(distinct)
    except TypeError:  # labels of several types
        ordered = sorted(distinct, key=repr)
    rank = {label: code for code, label in enumerate(ordered)}
    return np.fromiter(map(rank.get, array.flat), np.int64, array.size).reshape(array.shape)


def _missing(array: NDArray[Any]) -> Mask:
    if array.dtype != object:
        return array != array
    gaps = {label for label in set(array.flat) if label is None or type(label).__name__ == "NAType" or label != label}
    return np.vectorize(gaps.__contains__, [bool])(array) if gaps else np.zeros(array.shape, bool)


def _labels(key: Any, rows: Ints) -> NDArray[Any]:
    if (series := as_series(key)) is None:
        return np.asarray(plain(key))[rows]
    labels = series[rows].to_numpy()
    if getattr(series.dtype, "time_zone", None):  # NumPy's dates have no time zone, and Python's no nanoseconds
        exact = np.array(series[rows].to_list(), object)
        return exact if len(set(exact)) == len(set(labels)) else labels
    return labels + 0.0 if labels.dtype.kind == "f" else labels  # the group of -0.0 is that of 0.0
