"""Reads the user's columns into a batch, and checks that they fit together."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._data.batch import CLUSTER, FREQUENCY, WEIGHTS, Batch, Ragged, Stacked, end_to_end
from autolik._data.designs import with_matrices
from autolik._data.inputs import NO_CONVENTIONS, Conventions, Inputs, Wanted
from autolik._data.keys import Groups, label_codes
from autolik._data.later import watched
from autolik._data.pairing import spread_by_label
from autolik._data.resident import Resident, is_resident
from autolik._data.tables import (
    Labelled,
    as_series,
    called,
    column_names,
    entry_labels,
    in_memory,
    is_a,
    is_listed,
    listed,
    pick,
    plain,
    read_numbers,
)
from autolik._types import Ints

Datasets = tuple[Stacked | Ragged, Ints]  # a column of a batch, and its datasets' lengths


def match_columns(
    data: Any, wanted: Wanted, columns: Any = None, conventions: Conventions = NO_CONVENTIONS
) -> dict[str, Any]:
    """Each argument's column of one dataset, all of whose rows count."""
    inputs = Inputs.of(in_memory(data), wanted, columns=columns, conventions=conventions).in_one_order()
    made = inputs.build()[0]
    for name, formula in inputs.formulas.items():
        design = formula.evaluate(*inputs.rows(formula)[:2])
        matrix = design.matrix(~design.missing)
        made[name] = replace(matrix, values=matrix.values[made[name]])
    return made


def read_one(
    data: Any,
    wanted: Wanted,
    frequency: Any = None,
    weights: Any = None,
    columns: Any = None,
    conventions: Conventions = NO_CONVENTIONS,
) -> Batch:
    table, factors = in_memory(data), {FREQUENCY: frequency, WEIGHTS: weights}

    def read() -> Batch:
        return with_matrices(*arrange_rows(Inputs.of(table, wanted, None, columns, factors, conventions)))

    return watched(read(), read, [table], wanted.required)


def read_many(inputs: Inputs) -> Batch:
    return with_matrices(*arrange_many(inputs))


# Each of these gives a batch that still lacks the matrices of its formulas, and the inputs that go with it.


def arrange_rows(inputs: Inputs) -> tuple[Batch, Inputs]:
    """One dataset."""
    inputs = inputs.in_one_order()
    columns = {name: column for group in inputs.build() for name, column in group.items()}
    arrays = {name: _numbers(values, name) for name, values in columns.items()}
    length = common_length({name: len(array) for name, array in arrays.items() if array.ndim})
    own = {name: Stacked(_down_rows(array, length)[None]) for name, array in arrays.items()}
    scalars = frozenset(name for name, array in arrays.items() if not array.ndim)
    batch = _labelled(Batch(own, {}, np.array([length]), single=True, scalars=scalars), columns)
    return _finished(batch, inputs, _stacked_clusters), inputs


def arrange_many(inputs: Inputs) -> tuple[Batch, Inputs]:
    """Columns with a leading dataset axis, or lists of datasets."""
    inputs = inputs.in_one_order(stacked=True)
    return _finished(_read_batch(inputs, _read_datasets), inputs, _stacked_clusters), inputs


def arrange_groups(inputs: Inputs, groups: Groups) -> tuple[Batch, Inputs]:
    """The columns of a long table."""

    def gather(values: Any, name: str) -> Datasets | None:
        rows = _numbers(values, name)
        return (groups.gather(rows, name), groups.lengths) if rows.ndim else None

    inputs = inputs.in_one_order()
    spread = spread_by_label(inputs.shared, inputs.own, groups)
    shared = {name: column for name, column in inputs.shared.items() if name not in spread}
    inputs = replace(inputs, own={**inputs.own, **spread}, shared=shared)
    batch = _read_batch(inputs, gather)
    return _finished(batch, inputs, lambda labels: gather(label_codes(labels, "cluster"), CLUSTER)), inputs


def read_keys(data: Any, by: Any) -> dict[Any, Any]:
    """`by` is the name of a column or of an index's level, the labels themselves, or a list of such keys."""
    available = column_names(data) or []
    levels = data.index.names if is_a(data, "pandas", "DataFrame", "Series") else ()
    if (names := column_names(by)) and not isinstance(by, np.ndarray):
        return {name: pick(by, name) for name in names}
    keys = list(by) if isinstance(by, list | tuple) or _are_names(by, available) else [by]
    if not keys or any(callable(key) for key in keys):
        raise ValueError("by must be the name of a column, an array of labels, or a list of those")
    if all(map(np.isscalar, keys)) and len(keys) > max(len(set(keys)), len(available)):  # a list of labels
        keys = [np.array(keys, object if len(set(map(type, keys))) > 1 else None)]
    found = {}
    for at, key in enumerate(keys):
        if getattr(key, "ndim", 0) or as_series(key) is not None or not isinstance(key, Hashable):
            name = getattr(key, "name", None)
            found[name if name and name not in found else f"<group_{at}>" if len(keys) > 1 else "<group>"] = key
        elif key in available:
            found[key] = pick(data, key)
        elif key in levels:
            found[key] = data.index.get_level_values(key).to_series(data.index)
        else:
            raise ValueError(f"by names {called(key)}, which is not among the columns: {listed(available)}")
    return found


def _are_names(by: Any, available: Sequence[Any]) -> bool:
    """As in `frame.columns[:2]`."""
    return is_a(by, "pandas", "Index") and len(by) < len(available) and by.is_unique and by.isin(available).all()


def outline(inputs: Inputs) -> Batch:
    """A batch with no data, but with the shapes and labels of rows. Its formulas must be settled."""
    own, common = inputs.in_one_order(inputs.stacked).build()
    shapes = {name: _numbers(values, name).shape[1 + inputs.stacked :] for name, values in own.items()}
    shapes |= {name: _numbers(values, name).shape[1:] for name, values in common.items()}
    matrices = {name: Labelled(None, formula.labels, formula.codings) for name, formula in inputs.formulas.items()}
    shapes |= {name: (len(matrix.labels or ()),) for name, matrix in matrices.items()}
    empty = {name: np.empty((0, *shape)) for name, shape in shapes.items()}
    return _labelled(Batch({}, empty, np.zeros(0, int)), own | common | matrices)


def _read_batch(inputs: Inputs, read: Callable[[Any, str], Datasets | None]) -> Batch:
    columns, common = inputs.build()
    own, lengths = {}, {}
    for name, values in columns.items():
        if datasets := read(values, name):
            own[name], lengths[name] = datasets
        else:
            common[name] = values
    if not own:
        raise ValueError("fit_many needs a column with a dataset axis in data; for one dataset, use fit")

    shared = {name: _numbers(values, name) for name, values in common.items()}
    length = _common_lengths(lengths, {name: len(array) for name, array in shared.items() if array.ndim})
    scalars = frozenset(name for name, array in shared.items() if not array.ndim)
    shared = {name: _down_rows(array, int(length.max())) for name, array in shared.items()}
    for name, column in list(own.items()):
        if len(own) > 1 and len(length) > 1 and type(column) is Stacked and not column.values.strides[0]:
            shared[name] = own.pop(name).values[0]  # a broadcast
    return _labelled(Batch(own, shared, length, scalars=scalars), columns | common)


def _read_datasets(values: Any, name: str) -> Datasets | None:
    """None if the column is the same for all datasets."""
    if is_resident(values) and (values.ndim == 2 or name not in (FREQUENCY, WEIGHTS)):
        return Resident(values), np.full(len(values), values.shape[1])
    if is_listed(values := plain(values)):
        parts = [_numbers(part, name) for part in values]
        if not parts:
            raise ValueError(f"{called(name)} holds no datasets")
        lengths, filled = np.array([len(part) for part in parts]), [part for part in parts if len(part)]
        if len(shapes := {part.shape[1:] for part in filled}) > 1:
            raise ValueError(f"the rows of {called(name)} must have one shape in all datasets, but have {shapes}")
        return end_to_end(np.concatenate(filled or parts), lengths), lengths
    array = _numbers(values, name)
    if array.ndim >= 2:
        return Stacked(array), np.full(len(array), array.shape[1])
    if array.ndim == 1 and name not in (FREQUENCY, WEIGHTS):
        raise ValueError(
            f"{called(name)} has shape {array.shape}, but fit_many needs (datasets, observations). Name the groups of "
            "a long table with by=, pass a column that is common to all in shared=, or use fit for one dataset"
        )
    return None


def _stacked_clusters(labels: Any) -> Datasets | NDArray[Any] | None:
    if isinstance(labels, list | tuple) and is_listed(labels):
        return _read_datasets([label_codes(part, "cluster") for part in labels], CLUSTER)
    codes = label_codes(labels, "cluster")
    return codes if codes.ndim == 1 else _read_datasets(codes, CLUSTER)


def _read_clusters(inputs: Inputs, arrange: Callable[[Any], Any], count: int, cluster: Any) -> Batch:
    read = arrange(inputs.clusters(cluster))
    if isinstance(read, np.ndarray):
        return Batch({}, {CLUSTER: read}, np.full(count, len(read)))
    if read is None or len(read[1]) != count or read[0].row_shape:
        raise ValueError("cluster must have one label for each row of the data")
    return Batch({CLUSTER: read[0]}, {}, read[1])


def _finished(batch: Batch, inputs: Inputs, arrange_clusters: Callable[[Any], Any]) -> Batch:
    if not batch.lengths.any():
        if not inputs.conventions.may_be_empty:
            raise ValueError("data has no rows")
        batch = batch.with_own({name: end_to_end(batch.rows(name), batch.lengths) for name in batch.row_shapes})
    for name in (FREQUENCY, WEIGHTS):
        if batch.row_shapes.get(name):
            raise ValueError(f"{called(name)} must have one number for each row")
    return replace(batch, read_clusters=partial(_read_clusters, inputs, arrange_clusters, len(batch)))


def _labelled(batch: Batch, columns: Mapping[str, Any]) -> Batch:
    if keys := {name: c.levels for name, c in columns.items() if isinstance(c, Labelled) and c.levels is not None}:
        batch = replace(batch, key_labels=keys)
    found = {name: entry_labels(column) for name, column in columns.items() if batch.row_shapes[name]}
    if not (labels := {name: labels for name, labels in found.items() if labels}):
        return batch
    codings = {name: column.codings for name, column in columns.items() if isinstance(column, Labelled)}
    return replace(batch, labels=labels, codings=codings)


def common_length(lengths: Mapping[str, int]) -> int:
    if not lengths:
        raise ValueError("data must hold at least one column of observations, not only single numbers")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{called(name)} has {length}" for name, length in lengths.items())
        raise ValueError(f"the columns must have equal lengths, but {found}")
    return next(iter(lengths.values()))


def _common_lengths(own: Mapping[str, Ints], shared: Mapping[str, int]) -> Ints:
    first, *others = own.values()
    if any(len(other) != len(first) for other in others):
        found = ", ".join(f"{called(name)} has {len(lengths)}" for name, lengths in own.items())
        raise ValueError(f"the columns must hold equally many datasets, but {found}. Pass common columns in shared=")
    if not len(first):
        raise ValueError("data holds no datasets")
    for other in (*others, *shared.values()):
        if len(differing := np.flatnonzero(other != first)):
            try:
                common_length({name: int(lengths[differing[0]]) for name, lengths in own.items()} | dict(shared))
            except ValueError as error:
                raise ValueError(f"in dataset {differing[0]}, {error}") from None
    return first


def _numbers(values: Any, name: str) -> NDArray[Any]:
    array = read_numbers(values, called(name))
    thin = name in (FREQUENCY, WEIGHTS) and array.ndim > 1 and array.shape[-1] == 1 < array.shape[-2]
    return array[..., 0] if thin else array


def _down_rows(array: NDArray[Any], length: int) -> NDArray[Any]:
    return array if array.ndim else np.broadcast_to(array, length)
