"""Values that the user gives with labels, and the axes of a batch that those labels belong to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autolik._data.alignment import find, index_along, is_default, positions
from autolik._data.tables import is_a, read_numbers
from autolik._types import Ints, Shape


@dataclass(frozen=True)
class Given:
    """An array, with a pandas index or None for each axis."""

    values: NDArray[Any]
    labels: tuple[Any, ...]
    original: Any
    per_dataset: bool | None = None  # whether its labels show that the first axis is that of the batch, or is not

    @classmethod
    def of(cls, value: Any, name: str) -> Given:
        if isinstance(value, Given):
            return value
        array = read_numbers(value, name)
        if is_a(value, "xarray", "DataArray"):
            return cls(array, tuple(index_along(value, dim) for dim in value.dims), value)
        axes = value.axes if is_a(value, "pandas", "Series", "DataFrame") else []
        return cls(array, (*axes, *[None] * (array.ndim - len(axes))), value)

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.values, dtype, copy=copy)


class Target(NamedTuple):
    """Labels that an axis of a batch goes by."""

    axis: int
    name: Any
    labels: Any  # a pandas index
    numbers: bool  # they only count the datasets, and so other labels may well be meant for them


def on_batch(given: Given, targets: Sequence[Target], shape: Shape, name: str) -> Given:
    """With one leading axis for the batch, if some of its labels are the batch's."""
    matched: dict[int, tuple[int, Ints]] = {}
    for at, index in enumerate(given.labels):
        free = [target for target in targets if target.axis not in matched]
        if index is not None and (found := _match(index, free, name, at, len(shape) == given.ndim)):
            matched[found[0]] = at, found[1]
    if not matched:
        foreign = given.labels[0] is not None and not is_default(given.labels[0])
        return replace(given, per_dataset=False if foreign and not all(t.numbers for t in targets) else None)
    values, leading = given.values, [matched[axis][0] for axis in sorted(matched)]
    for at, order in matched.values():
        values = values.take(order, at)
    values = np.moveaxis(values, leading, range(len(leading)))
    values = np.expand_dims(values, tuple(axis for axis in range(len(shape)) if axis not in matched))
    rest = [index for at, index in enumerate(given.labels) if at not in leading]
    return per_dataset(values, shape, rest, given.original)


def per_dataset(values: NDArray[Any], shape: Shape, rest: Sequence[Any], original: Any) -> Given:
    """From values whose first axes broadcast to the batch's shape. `rest` has the labels of the others."""
    each = values.shape[len(shape) :]
    flat = np.broadcast_to(values, shape + each).reshape(int(np.prod(shape)), *each)
    return Given(flat, (None, *rest), original, per_dataset=True)


def _match(index: Any, targets: Sequence[Target], name: str, at: int, square: bool) -> tuple[int, Ints] | None:
    """The axis that an index belongs to, by its name or else by its labels, and where each dataset is in it."""
    for axis, along, labels, _ in targets:
        if index.name is not None and index.name == along and index.nlevels == labels.nlevels:
            return axis, positions(index, labels, name, along)
        if None not in index.names and set(index.names) <= set(labels.names):
            others = [level for level in labels.names if level not in index.names]
            return axis, positions(index, labels.droplevel(others) if others else labels, name, along)

    found = [(target, find(index.unique(), target.labels)) for target in targets]
    found = [(target, order) for target, order in found if len(index) == len(order) or not target.numbers]
    whole = [(target, order) for target, order in found if (order >= 0).all()]
    if is_default(index):
        for target, order in whole:
            if target.axis == at and len(order) == len(index) and (order != np.arange(len(order))).any():
                raise ValueError(
                    f"{name} has pandas' default index, whose numbers are those of {target.name!r} in another order. "
                    f"Use .rename_axis({target.name!r}) to match by label, or .to_numpy() to match by position"
                )
        return None
    if len({target.axis for target, _ in whole}) > 1:
        whole = [(target, order) for target, order in whole if square and target.axis == at]
        if not whole:
            raise ValueError(f"the labels of {name} fit several axes of the batch: name one with .rename_axis()")
    partly = [(target, order) for target, order in found if not (at or target.numbers) and (order >= 0).any()]
    for target, _ in whole or partly:
        return target.axis, positions(index, target.labels, name, target.name)
    return None


def rank(value: Any) -> int:
    """The number of its axes. The keys of a dict are one."""
    if isinstance(value, Mapping):
        return 1 + max(map(rank, value.values()), default=0)
    return np.ndim(value)
