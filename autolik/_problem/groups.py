"""A model's groups in a batch: their limits, the parts that are independent, and values given for each level."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from autolik._data.alignment import as_index, positions
from autolik._data.arrangement import level_column
from autolik._data.batch import CLUSTER, Batch
from autolik._data.levels import Labels, Numbering, arranged, level_labels
from autolik._data.tables import is_a, is_listed, read_numbers
from autolik._declaration.declaration import Declaration
from autolik._parameters.domains import Domain
from autolik._types import Floats

MOST_IN_BORDER = 4096  # values of the levels outside the largest grouping
MOST_CROSSED = 2**25  # those of them that are crossed with it, times its own


def with_levels(declaration: Declaration, batch: Batch) -> Batch:
    if not (declaration.groupings and len(batch)):
        return batch
    batch, layout = arranged(batch, declaration.groupings), declaration.pooled.layout(batch)
    if len(groupings := batch.arrangement.groupings) == 1:
        return batch
    counts = [int(batch.column(level_column(grouping.keys)).max()) + 1 for grouping in groupings]
    entries = [sum(math.prod(d.shape) for d in layout.domains if d.per == grouping.keys) for grouping in groupings]
    first, *others = map(int, np.multiply(counts, entries))
    largest, cure = " and ".join(map(repr, groupings[0].keys)), "Leave a grouping out, or fit its levels apart with by="
    if sum(others) > MOST_IN_BORDER:
        raise ValueError(
            f"outside the largest grouping, which is by {largest}, the levels have {sum(others):,} values, and the "
            f"limit is {MOST_IN_BORDER:,}. {cure}"
        )
    crossed = sum(size for size, grouping in zip(others, groupings[1:], strict=True) if not grouping.nested)
    if first * crossed > MOST_CROSSED and not batch.arrangement.pairs:
        raise ValueError(
            f"the {first:,} values for {largest} are crossed with {crossed:,} others, and the limit on their product "
            f"is {MOST_CROSSED:,} where its levels have so many rows. {cure}"
        )
    return batch


def independent_parts(batch: Batch, feature: str) -> tuple[Labels, Numbering]:
    """The clusters, or else the levels of the grouping within which all others lie."""
    labels = Labels.of(batch)
    candidates = levels = [labels.numbering(grouping.keys) for grouping in batch.arrangement.groupings]
    if CLUSTER in batch.row_shapes:
        candidates = [Numbering.of(labels.datasets, len(batch), [batch.rows(CLUSTER)[labels.labelled].astype(int)])]
    for parts in candidates:
        if all(one.lies_within(parts) for one in levels):
            return labels, parts
    cause = "some level has rows in several clusters" if CLUSTER in batch.row_shapes else "the groupings are crossed"
    raise ValueError(
        f"{feature} needs parts of the data that are independent, but {cause}. Use the parametric bootstrap"
    )


def is_by_level(value: Any, domain: Domain, batch: Batch) -> bool:
    """Whether a value has an axis for the levels, as the estimates do."""
    if isinstance(value, list | tuple) and is_listed(value) and len({len(part) for part in value}) > 1:
        return True
    return isinstance(value, Mapping) or np.ndim(value) > len(domain.shape) + (not batch.single)


def read_by_level(value: Any, domain: Domain, batch: Batch, role: str) -> Floats:
    """(the levels of all datasets, entries), from one value for all, or one for each in the order of their labels."""
    labels, counts = level_labels(batch, domain.per)
    if isinstance(value, Mapping):
        if absent := [label for label in labels.tolist() if label not in value]:
            raise ValueError(f"{role} has no value for the level {absent[0]!r}")
        value = [value[label] for label in labels.tolist()]
    elif is_a(value, "pandas", "Series", "DataFrame") and batch.single:
        value = value.iloc[positions(value.index, as_index(labels), role, "the levels")]
    elif is_by_level(value, domain, batch) and not batch.single:
        value = np.concatenate([read_numbers(part, role) for part in value])
    array = read_numbers(value, role).astype(float)
    if array.shape not in ((), domain.shape, (len(labels), *domain.shape)):
        raise ValueError(
            f"{role} has shape {array.shape}, but there are {counts.sum():,} levels of shape {domain.shape}"
        )
    return np.broadcast_to(array, (len(labels), *domain.shape)).reshape(len(labels), -1)
