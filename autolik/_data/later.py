"""Cluster labels are read long after the fit. By then the user may have sorted, edited or replaced their table."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._data.batch import Batch
from autolik._data.tables import column_names, is_a

# A table up to this size is copied, which takes about a millisecond. Of a larger one, the columns are only held.
_MOST_COPIED = 2**20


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
    if is_a(table, "pandas", "DataFrame"):
        return table.copy(deep=table.size <= _MOST_COPIED)
    if is_a(table, "polars", "DataFrame"):
        return table.clone()
    if isinstance(table, np.ndarray):
        return table.copy() if table.dtype.names and table.size <= _MOST_COPIED else None
    if not (isinstance(table, dict) or is_a(table, "xarray", "Dataset")):  # another mapping may read files
        return None
    columns = {name: table[name] for name in table if name not in fitted}
    editable = {name: column for name, column in columns.items() if isinstance(column, np.ndarray | list)}
    editable |= {name: column for name, column in columns.items() if is_a(column, "pandas", "Series")}
    if sum(len(column) if isinstance(column, list) else column.size for column in editable.values()) > _MOST_COPIED:
        return columns
    return columns | {name: column.copy() for name, column in editable.items()}
