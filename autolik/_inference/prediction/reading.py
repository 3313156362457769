"""Finds the rows that are asked about, with the dataset of each, and the axes on which the answers are shown."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autolik._data.alignment import is_default
from autolik._data.axes import Axes, UnevenAxes
from autolik._data.batch import CLUSTER, Batch, Ragged
from autolik._data.designs import with_matrices
from autolik._data.inputs import Conventions, Inputs, Wanted
from autolik._data.keys import Groups
from autolik._data.reading import arrange_groups, read_keys, read_one
from autolik._data.source import Source
from autolik._data.tables import column_names, in_memory, is_a, is_listed, listed, pick
from autolik._inference.prediction.effects import level_positions
from autolik._inference.prediction.rows import Predictor, Rows
from autolik._planning.covariates import blanks
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints

_ROW = "row"


class Asked(NamedTuple):
    """A batch whose rows, end to end, are taken in some order."""

    batch: Batch
    homes: Ints  # the fit's dataset for each of the batch's
    axes: Axes
    order: Ints | slice = slice(None)

    @classmethod
    def of(cls, batch: Batch, axes: Axes, index: Any = None) -> Asked:
        """With a dataset for each of the fit's."""
        homes = np.arange(len(batch))
        if np.ptp(batch.lengths):
            return cls(batch, homes, UnevenAxes.of(axes, batch.lengths))
        shown = axes.extended(_ROW + "_" * (_ROW in axes.labels), int(batch.lengths[0]))
        if index is not None and not is_default(index):
            labels = {**axes.labels, index.name if index.name not in (None, *axes.labels) else _ROW: index.to_numpy()}
            shown = replace(shown, labels=labels)
        return cls(batch, homes, shown)

    @classmethod
    def of_table(cls, batch: Batch, homes: Ints, axes: Axes, order: Ints) -> Asked:
        """The rows of a long table, each with the keys of its dataset."""
        keys = {name: key[np.repeat(homes, batch.lengths)[order]] for name, key in axes.keys().items()}
        return cls(batch, homes, Axes.of_groups(keys | {_ROW + "_" * (_ROW in keys): np.arange(len(order))}), order)

    def column(self, name: str) -> Floats:
        return self.batch.rows(name)[self.order].astype(float).ravel()

    def rows(self, predictor: Predictor, extra: Sequence[str] = ()) -> Rows:
        """With the covariates, and with a blank for a scalar response unless it is among the `extra` columns."""
        declaration, batch = predictor.declaration.pooled, self.batch
        taken = {name for names in declaration.wanted for name in names} - declaration.response.keys() | {*extra}
        cells = batch.without(batch.row_shapes.keys() - taken).cells()
        if declaration.has_scalar_response and not declaration.response.keys() & taken:
            cells = replace(cells, shared=blanks(predictor.response("this"), predictor.layout, cells))
        datasets = np.repeat(self.homes, batch.lengths)
        positions = {
            name: level_positions(name, levels, batch, batch.key_labels, datasets)
            for name, levels in predictor.levels.items()
        }
        layout = predictor.layout
        domains = (*layout.domains, *(levels.domain for levels in predictor.levels.values()))
        layout = replace(layout, names=(*layout.names, *predictor.levels), domains=domains)
        rows = Rows(predictor, Problem(declaration, layout, cells), datasets, positions)
        return rows if isinstance(self.order, slice) else rows[self.order]


def fitted_rows(batch: Batch, axes: Axes) -> Asked:
    if not axes.keyed:
        return Asked.of(batch, axes)
    # The table's own order comes back as the labels of clusters would.
    count = max(np.prod(c.values.shape[: 1 if isinstance(c, Ragged) else 2]) for c in batch.own.values())
    places = batch.with_clusters(np.arange(count)).rows(CLUSTER)
    return Asked.of_table(batch, np.arange(len(batch)), axes, np.argsort(places, kind="stable"))


def new_rows(
    predictor: Predictor, axes: Axes, data: Any, wanted: Wanted, columns: Mapping[str, Any], ranks: Mapping[str, int]
) -> Asked:
    """Rows for all the datasets, or for each its own: by its keys, its coordinates or a leading axis."""
    data = _as_rows(in_memory(data))
    tables = isinstance(data, list | tuple) and bool(data) and column_names(data[0]) is not None
    names = column_names(data[0] if tables else data) or []
    keys = [key for key in predictor.declaration.keys if columns.get(key, key) in names]
    asked = [*wanted.required, *keys]
    columns = {name: source for name, source in columns.items() if name in asked or name in wanted.optional}
    # An unlabelled matrix stays as it is, and a labelled one takes the order of the fitted columns.
    conventions, index = Conventions(predictor.layout.encoding, (), keys), None

    if axes.keyed and len(axes.labels) == 1 and _has_keys(data, list(axes.keys())):
        groups = Groups.of(read_keys(data, list(axes.keys())))
        batch = with_matrices(*arrange_groups(Inputs.of(data, wanted, None, columns, {}, conventions), groups))
        order = np.argsort(np.arange(groups.lengths.sum())[groups.order])
        found = Asked.of_table(batch, _homes(groups.axes, axes), axes, order)
    elif is_a(data, "xarray", "DataArray", "Dataset"):
        along = [dim for dim in data.dims if dim not in axes.labels]
        ordered = data.transpose(*(dim for dim in axes.labels if dim in data.dims), ...)
        batch, own = Source(ordered, wanted, ranks, dim=along[:1], columns=columns, conventions=conventions).read()
        batch = batch[_homes(axes, own)] if own.labels else _for_all(batch, axes)
        found = Asked.of(batch, axes, data.indexes.get(along[0]))
    elif (
        axes.labels and (each := data if tables else _with_dataset_axes(data, axes, wanted, columns, ranks)) is not None
    ):
        shared = {name: pick(data, name) for name in names if name not in each} if isinstance(each, dict) else None
        batch, own = Source(each, wanted, ranks, shared=shared or None, columns=columns, conventions=conventions).read()
        if len(batch) != axes.size:
            raise ValueError(f"data has rows for {len(batch):,} datasets, but there are {axes.size:,} fits")
        found = Asked.of(batch if own.aliases is None or axes.aliases is None else batch[_homes(axes, own)], axes)
    else:
        index = data.index if is_a(data, "pandas", "DataFrame", "Series") else None
        found = Asked.of(_for_all(read_one(data, wanted, None, None, columns, conventions), axes), axes, index)
    _require_fitted_columns(predictor, found.batch)
    return found


def _as_rows(data: Any) -> Any:
    """Single values make one row."""
    if isinstance(data, Mapping) and all(map(np.isscalar, data.values())):
        return {name: np.array([value]) for name, value in data.items()}
    return np.array([data]) if np.isscalar(data) else data


def _for_all(batch: Batch, axes: Axes) -> Batch:
    return batch.copies(axes.size) if axes.labels else batch


def _has_keys(data: Any, keys: Sequence[str]) -> bool:
    available = [*(column_names(data) or ()), *(data.index.names if is_a(data, "pandas", "DataFrame") else ())]
    if (absent := [key for key in keys if key not in available]) and len(absent) < len(keys):
        raise ValueError(f"data has some keys of by=, but not {listed(absent)}. Give all of them, or none")
    return not absent


def _homes(wanted: Axes, known: Axes) -> Ints:
    """Where each wanted dataset is among the known ones, by the labels that those have."""
    theirs, ours = known.keys(), wanted.keys()
    ours = {name: ours[name] for name in theirs} if theirs.keys() <= ours.keys() else ours
    places = {label: at for at, label in enumerate(zip(*map(_comparable, theirs.values()), strict=True))}
    labels = list(zip(*map(_comparable, ours.values()), strict=True))
    if absent := [at for at, label in enumerate(labels) if label not in places]:
        label = ", ".join(f"{name} is {key[absent[0]]}" for name, key in ours.items())
        raise ValueError(f"the data and the fits must have the same datasets, but only one has that where {label}")
    return np.array([places[label] for label in labels])


def _comparable(labels: Any) -> list[Any]:
    return (labels.astype("M8[ns]") if labels.dtype.kind == "M" else labels).tolist()


def _with_dataset_axes(
    data: Any, axes: Axes, wanted: Wanted, columns: Mapping[str, Any], ranks: Mapping[str, int]
) -> Any:
    """The columns that have the batch's axes before their rows, with those axes flat. None if there are none."""

    def flat(column: Any, rank: int) -> Any:
        if isinstance(column, list | tuple) and is_listed(column) and len(column) == axes.size:
            return column if np.ndim(column[0]) == 1 + rank else None
        shape = np.shape(column)
        if len(shape) != len(axes.shape) + 1 + rank or (shape[1:] == (1,) and shape[0] != axes.size):
            return None
        return column if len(axes.shape) == 1 else np.reshape(column, (-1, *shape[len(axes.shape) :]))

    if column_names(data) is None:
        return flat(data, ranks.get(next(iter([*wanted.required, *wanted.optional])), 0))
    if not isinstance(data, Mapping):
        return None
    own_ranks = {source: ranks.get(name, 0) for name, source in columns.items() if isinstance(source, str)}
    own_ranks |= {name: rank for name, rank in ranks.items() if name not in columns}
    found = {name: flat(column, own_ranks.get(name, 0)) for name, column in data.items()}
    return {name: column for name, column in found.items() if column is not None} or None


def _require_fitted_columns(predictor: Predictor, batch: Batch) -> None:
    for name, domain, _ in predictor.layout:
        if domain.like in batch.row_shapes and batch.row_shapes[domain.like] != domain.shape:
            raise ValueError(
                f"{name} has {domain.shape[0]} entries, but the rows of {domain.like!r} have shape "
                f"{batch.row_shapes[domain.like]}. Give new rows the columns that were fitted"
            )
    for name, labels in batch.labels.items():
        if list(labels) != list(fitted := predictor.layout.encoding.labels.get(name, labels)):
            raise ValueError(
                f"{name!r} has the columns {listed(list(labels))}, but was fitted with {listed(list(fitted))}"
            )
