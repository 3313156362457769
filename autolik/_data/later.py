"""Cluster labels are read long after the fit. By then the user may have sorted, edited or replaced their table."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from autolik._data.batch import Batch
from autolik._data.tables import column_names, is_a

_MOST_COPIED = 2**20  # a pandas table up to this size is quicker to copy than to take apart


class _Held(NamedTuple):
    """A column that is not copied, since it may be large."""

    column: Any
    checksum: int


def watched(batch: Batch, read: Callable[[], Batch], tables: Sequence[Any], fitted: Collection[Any]) -> Batch:
    """A batch that `read` gave, whose clusters are refused if they may no longer belong to its rows."""
    earlier = [_snapshot(table, fitted) for table in tables]
    return replace(batch, read_clusters=partial(_read_clusters, batch, read, earlier))


def _read_clusters(batch: Batch, read: Callable[[], Batch], earlier: Sequence[Any], cluster: Any) -> Batch:
    assert batch.read_clusters
    clusters, named, now = batch.read_clusters(cluster), isinstance(cluster, str), None
    with suppress(ValueError):
        now = read()
    changes = [] if now is None else _changes(batch, now)
    # New values in a column have no bearing on labels that are given as they are, but rows that have moved do.
    moved = any(np.array_equal(np.sort(old, None), np.sort(new, None), equal_nan=True) for old, new in changes)
    if now and not changes and now.read_clusters:
        moved = bool(_changes(clusters, now.read_clusters(cluster)))
    if named:
        kept = [table[cluster] for table in earlier if cluster in (column_names(table) or ())]
        moved = moved or not now or bool(changes) or any(_differs(clusters, batch, old) for old in kept)
    if moved:
        raise ValueError(
            "the table that was fitted has since been changed or sorted, so the cluster labels may not be those of "
            "its rows: fit it again, or fit a copy if you go on to edit it"
        )
    return clusters


def _differs(clusters: Batch, batch: Batch, labels: Any) -> bool:
    assert batch.read_clusters
    if isinstance(labels, _Held):
        return _checksum(labels.column) != labels.checksum or _differs(clusters, batch, labels.column)
    with suppress(ValueError):
        return bool(_changes(clusters, batch.read_clusters(labels)))
    return True


def _changes(old: Batch, new: Batch) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The columns that differ, as they were and as they are."""
    before, after = ({name: column.values for name, column in b.own.items()} | dict(b.shared) for b in (old, new))
    pairs = [(old.lengths, new.lengths), *((values, after.get(name, np.empty(0))) for name, values in before.items())]
    return [pair for pair in pairs if not (_same_memory(*pair) or np.array_equal(*pair, equal_nan=True))]


def _same_memory(one: Any, other: Any) -> bool:
    places = [getattr(array, "__array_interface__", id(array)) for array in (one, other)]
    return places[0] == places[1]


def _snapshot(table: Any, fitted: Collection[Any]) -> Any:
    """Of the columns that might hold cluster labels."""
    if is_a(table, "pandas", "DataFrame") and table.size <= _MOST_COPIED:
        return table.copy()
    if is_a(table, "polars", "DataFrame"):
        return table.clone()
    if isinstance(table, dict | np.ndarray) or is_a(table, "pandas", "DataFrame") or is_a(table, "xarray", "Dataset"):
        return {name: _kept(table[name]) for name in column_names(table) or () if name not in fitted}
    return None  # another mapping may read files


def _kept(column: Any) -> Any:
    if isinstance(column, list):
        return deepcopy(column) if column and not np.isscalar(column[0]) else column.copy()
    if is_a(column, "polars", "Series"):
        return column.clone()
    loaded = is_a(column, "xarray", "DataArray") and getattr(column.variable, "_in_memory", False)
    editable = isinstance(column, np.ndarray) and getattr(column, "mode", None) != "r"  # unlike such a memory map
    if not (loaded or editable or is_a(column, "pandas", "Series")):
        return column
    flat = isinstance(column.dtype, np.dtype) and not column.dtype.hasobject
    return _Held(column, _checksum(column)) if flat else column.copy()


def _checksum(column: Any) -> int:
    found = xxh3_64()
    for piece in np.nditer(np.asarray(column), ["external_loop", "buffered", "zerosize_ok"], buffersize=2**14):
        found.update(np.ascontiguousarray(piece).view(np.uint8).data)
    return found.intdigest()
