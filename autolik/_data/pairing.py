"""Pairs the rows of columns by their labels, where they have any: a pandas index, or an xarray coordinate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autolik._data.alignment import find, index_along, is_default, is_unique
from autolik._data.keys import Groups
from autolik._data.tables import called, column_names, is_a, is_option, listed
from autolik._types import Ints

Columns = dict[Any, Any]


def paired(columns: Mapping[Any, Any], axes: Mapping[Any, int] = {}) -> Columns:
    """In the order of the first that has labels. `axes` has the axis of the rows, where that is not the first."""
    if len(columns) < 2 or all(isinstance(column, np.ndarray) for column in columns.values()):
        return dict(columns)
    found = _observations_first(columns)
    labels = {name: row_labels(column, axes.get(name, 0)) for name, column in found.items()}
    first, *others = [name for name in labels if labels[name] is not None] or [None]
    bare = [name for name in labels if labels[name] is None and getattr(found[name], "ndim", np.iterable(found[name]))]
    for name in others:
        if (order := reordering(labels[name], labels[first], name, first)) is None:
            continue
        if bare and (is_option(first) or not is_option(name)):
            raise ValueError(
                f"{called(first)} and {called(name)} have their rows in different orders, and {called(bare[0])} has no "
                "labels to say which it follows. Give it an index too, or use .to_numpy() to pair all by position"
            )
        found[name] = _take(found[name], order, axes.get(name, 0))
    return found


def reordering(index: Any, wanted: Any, name: Any, other: Any) -> Ints | None:
    """Where each wanted label is. None if rows pair by position, or cannot pair since they differ in number."""
    if index.equals(wanted) or len(index) < len(wanted) or (len(index) > len(wanted) and is_default(wanted)):
        return None
    found = find(index.unique(), wanted)
    if index.is_unique and wanted.is_unique and (found >= 0).all():
        return found
    if len(index) > len(wanted) or ((found < 0).all() and (is_default(index) or is_default(wanted))):
        return None
    absent, twice = wanted[found < 0], "a label comes twice, so the order cannot be restored"
    cause = f"{called(name)} has none labelled {absent[0]}" if len(absent) else twice
    raise ValueError(
        f"the rows of {called(other)} and {called(name)} have different labels: {cause}. "
        "Use .reindex() to pair them by label, or .to_numpy() to pair them by position"
    )


def paired_datasets(own: Mapping[Any, Any], shared: Mapping[Any, Any]) -> tuple[Columns, Columns]:
    """For columns with a dataset axis. A dataframe's index labels the datasets, and its columns the observations."""
    wide = {name: column for name, column in own.items() if is_a(column, "pandas", "DataFrame")}
    common = {name: column for name, column in own.items() if is_option(name) and is_a(column, "pandas", "Series")}
    rest = {name: column for name, column in own.items() if name not in common}
    rest = paired(rest) if wide else rest
    columns = paired({name: rest[name] for name in wide} | dict(shared) | common, dict.fromkeys(wide, 1))
    lists = {name: column for name, column in rest.items() if isinstance(column, list | tuple) and column}
    if any(row_labels(parts[0]) is not None for parts in lists.values()) and len(set(map(len, lists.values()))) == 1:
        lead = next(({name: column} for name, column in columns.items() if row_labels(column) is not None), {})
        each = (dict(zip(lists, parts, strict=True)) for parts in zip(*lists.values(), strict=True))
        datasets = [_paired_with(columns, lead) for columns in each]
        rest |= {name: [dataset[name] for dataset in datasets] for name in lists}
    columns = rest | columns
    return {name: columns[name] for name in own}, {name: columns[name] for name in shared}


def _paired_with(dataset: Columns, lead: Columns) -> Columns:
    """A dataset follows a shared column that has its labels. Others, as from a longer table, have no bearing."""
    index = next((labels for labels in map(row_labels, dataset.values()) if labels is not None), None)
    follows = index is not None and any((find(row_labels(one).unique(), index) >= 0).all() for one in lead.values())
    return paired(lead | dataset if follows else dataset)


def spread_by_label(shared: Mapping[Any, Any], own: Mapping[Any, Any], groups: Groups) -> Columns:
    """The shared columns whose labels the rows of a long table have in another order, with a value for each row."""
    index = next((labels for labels in map(row_labels, own.values()) if labels is not None), None)
    spread = {}
    for name, column in shared.items():
        if index is None or (labels := row_labels(column)) is None or not is_unique(labels):
            continue
        found = find(labels, index)
        in_order = (groups.lengths == len(labels)).all() and (np.diff(found[groups.order]) % len(labels) == 1).all()
        if (found >= 0).all() and not (in_order and not found[groups.first[0]]):
            spread[name] = _take(column, found, 0)
    return spread


def in_one_order(frames: Sequence[Any], name: Any) -> Sequence[Any]:
    """The datasets of a column. If they are dataframes, each gets its columns in the order of the first."""
    if not len(frames) or isinstance(frames[0], Mapping) or not (names := column_names(frames[0])):
        return frames
    others = [column_names(frame) or names for frame in frames]
    for at, found in enumerate(others):
        if set(found) != set(names):
            raise ValueError(
                f"{called(name)} has the columns {listed(names)} in dataset 0, but {listed(found)} in dataset {at}. "
                "Give them the same names, or use .to_numpy() to pair them by position"
            )
    return [
        frame if found == names else frame.select(names) if is_a(frame, "pyarrow", "Table") else frame[names]
        for frame, found in zip(frames, others, strict=True)
    ]


def row_labels(column: Any, axis: int = 0) -> Any:
    if is_a(column, "xarray", "DataArray"):
        return index_along(column, column.dims[0]) if column.ndim else None
    return column.axes[axis] if is_a(column, "pandas", "Series", "DataFrame") else None


def _observations_first(columns: Mapping[Any, Any]) -> Columns:
    """The one dimension of a DataArray is that of the observations, wherever other DataArrays have it."""
    arrays = {name: column for name, column in columns.items() if is_a(column, "xarray", "DataArray")}
    dims = [array.dims[0] for array in arrays.values() if array.ndim == 1][:1]
    moved = {name: array.transpose(*dims, ...) for name, array in arrays.items() if set(dims) & set(array.dims[1:])}
    return dict(columns) | moved


def _take(column: Any, order: Ints, axis: int) -> Any:
    return column[order] if is_a(column, "xarray", "DataArray") else column.take(order, axis=axis)
