"""The data of a combined model as one batch. In each dataset, the rows of one part follow those of another.

A part's columns are also filled in the rows of the others, with copies of one of its own that counts.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._data.batch import FREQUENCY, WEIGHTS, Batch, end_to_end, has_nan
from autolik._data.tables import is_option
from autolik._types import Ints, Mask

PART = "<part>"  # each row's, by position

_FACTORS = (FREQUENCY, WEIGHTS)


def part_column(part: str, name: str) -> str:
    return f"{part}.{name}"


def of_part[T](part: str, by_column: Mapping[str, T]) -> dict[str, T]:
    """Those that are this part's, under its own names."""
    prefix = part_column(part, "")
    return {name.removeprefix(prefix): value for name, value in by_column.items() if name.startswith(prefix)}


def stacked(parts: Mapping[str, Batch]) -> Batch:
    """From batches of the same datasets."""
    counts = np.stack([batch.lengths for batch in parts.values()], 1)
    lengths, codes = counts.sum(1), np.repeat(np.resize(np.arange(len(parts)), counts.size), counts.ravel())
    factors = [name for name in _FACTORS if any(name in batch.row_shapes for batch in parts.values())]
    columns: dict[str, NDArray[Any]] = {PART: codes, **{name: np.ones(len(codes)) for name in factors}}
    for code, (part, batch) in enumerate(parts.items()):
        rows = {name: batch.rows(name) for name in batch.row_shapes if name in factors or not is_option(name)}
        mine, stand_in = codes == code, _first_that_counts(rows, batch.lengths)
        for name, values in rows.items():
            if name not in factors:
                spare = np.concatenate([values, np.ones((1, *values.shape[1:]), values.dtype)])[stand_in]
                columns[name := part_column(part, name)] = np.repeat(spare, lengths, 0)
            columns[name][mine] = values

    def renamed(field: str) -> dict[str, Any]:
        return {part_column(part, n): x for part, batch in parts.items() for n, x in getattr(batch, field).items()}

    return Batch(
        {name: end_to_end(values, lengths) for name, values in columns.items()},
        {},
        lengths,
        single=all(batch.single for batch in parts.values()),
        scalars=frozenset(part_column(part, name) for part, batch in parts.items() for name in batch.scalars),
        labels=renamed("labels"),
        read_clusters=_no_clusters,
        codings=renamed("codings"),
    )


def unstacked(batch: Batch, part: str, code: int) -> Batch:
    mine = batch.rows(PART) == code
    lengths = np.bincount(np.repeat(np.arange(len(batch)), batch.lengths)[mine], minlength=len(batch))
    names = of_part(part, {name: name for name in batch.row_shapes})
    names |= {name: name for name in _FACTORS if name in batch.row_shapes}
    own = {name: end_to_end(batch.rows(column)[mine], lengths) for name, column in names.items()}
    scalars = frozenset(of_part(part, dict.fromkeys(batch.scalars)))
    labels, codings = of_part(part, batch.labels), of_part(part, batch.codings)
    return Batch(own, {}, lengths, batch.single, scalars=scalars, labels=labels, codings=codings)


def part_lengths(batch: Batch, parts: int) -> Ints:
    """(datasets, parts)."""
    cells = np.repeat(parts * np.arange(len(batch)), batch.lengths) + batch.rows(PART)
    return np.bincount(cells, minlength=parts * len(batch)).reshape(-1, parts)


def counted(rows: Mapping[str, NDArray[Any]]) -> Mask:
    """The rows with no missing value and with some weight."""
    return np.all([values > 0 if name in _FACTORS else ~has_nan(values, 1) for name, values in rows.items()], 0)


def _first_that_counts(rows: Mapping[str, NDArray[Any]], lengths: Ints) -> Ints:
    """Of each dataset, or -1."""
    usable, ends = np.append(np.flatnonzero(counted(rows)), lengths.sum()), np.cumsum(lengths)
    first = usable[np.searchsorted(usable, ends - lengths)]
    return np.where(first < ends, first, -1)


def _no_clusters(cluster: Any) -> Batch:
    raise ValueError("cluster= needs one table, and a combined model has one for each part")
