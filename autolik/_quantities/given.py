"""Whether each given value of a derived quantity is one for all datasets, or one for each."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np

from autolik._data.axes import Axes
from autolik._data.given import Given
from autolik._data.tables import is_a
from autolik._parameters.layout import Layout
from autolik._quantities.quantity import Quantity, traced
from autolik._types import Floats, Shape

_MOST_OPEN = 6  # values whose readings are tried in every combination


def read_quantity(function: Callable[..., Any], layout: Layout, axes: Axes, given: Mapping[str, Any]) -> Quantity:
    whole, each = {}, {}
    for name, value in given.items():
        value, by_entry = _by_entry(value, layout, name)
        # On a grid, a DataArray with none of its dimensions is one for all, and needs no copy for each cell.
        apart = is_a(value, "xarray", "DataArray") and axes.grid is not None and not set(value.dims) & set(axes.labels)
        flat = value if apart else axes.flatten({name: value}, "given")[name]
        labelled = flat.per_dataset if isinstance(flat, Given) else None
        per_dataset = labelled or (False if apart or by_entry else None)
        if not per_dataset:
            whole[name] = Given.of(value, repr(name)).values.astype(float)
        fits_batch = per_dataset is None and bool(axes.labels) and np.shape(flat)[:1] == (axes.size,)
        if fits_batch and labelled is False:
            raise ValueError(
                f"{name!r} is as long as the batch, but its labels are not those of fits.index. For one value for each "
                "dataset, label it so or use .to_numpy(). For one for all, close over it in the function"
            )
        if per_dataset or fits_batch:
            each[name] = Given.of(flat, repr(name)).values.astype(float)
    if whole.keys() & each.keys():
        each = _choose(function, layout, axes, whole, each)
    return Quantity.of(function, layout, axes.size, {name: whole[name] for name in whole if name not in each}, each)


def _by_entry(value: Any, layout: Layout, name: str) -> tuple[Any, bool]:
    """In the order of a parameter's entries, along each axis that has their labels, and whether the first has."""
    is_pandas = is_a(value, "pandas", "Series", "DataFrame")
    if not (is_pandas or is_a(value, "xarray", "DataArray")):
        return value, False
    found = False
    indexes = value.axes if is_pandas else [value[dim].to_numpy() for dim in value.dims]
    orders = [*layout.column_labels.values(), *(layout.labels[at] for _, d, at in layout if d.shape), layout.labels]
    for axis, index in enumerate(indexes):
        places = {label: at for at, label in enumerate(index) if isinstance(label, str)}
        alike = [order for order in orders if len(order) == len(index) and not places.keys().isdisjoint(order)]
        if order := next((order for order in alike if places.keys() == set(order)), None):
            at = [places[label] for label in order]
            value = value.take(at, axis=axis) if is_pandas else value.isel({value.dims[axis]: at})
            found = found or not axis
        elif alike:
            absent = next(label for label in alike[0] if label not in places)
            raise ValueError(
                f"{name!r} has some labels of a parameter's entries, but not {absent!r}. Give it all of them, or use "
                ".to_numpy() to match by position"
            )
    return value, found


def _choose(
    function: Callable[..., Any], layout: Layout, axes: Axes, whole: Mapping[str, Floats], each: Mapping[str, Floats]
) -> dict[str, Floats]:
    """The values that are one for each dataset, by the only sensible reading that the function can take.

    A number for each dataset is also a vector for all. If the function would merely map over that vector, it would
    pair every dataset with every other's number, which nobody means.
    """
    unsure, sizes, failures = [name for name in each if name in whole], {}, []
    choices = product((True, False), repeat=len(unsure))
    for choice in choices if len(unsure) <= _MOST_OPEN else [(own,) * len(unsure) for own in (True, False)]:
        own = frozenset(each) - {name for name, is_own in zip(unsure, choice, strict=True) if not is_own}
        shapes = {name: value.shape for name, value in whole.items()} | {name: each[name].shape[1:] for name in own}
        try:
            sizes[own] = math.prod(traced(function, layout, shapes).output.shape)
        except ValueError as error:
            failures.append(error)
    if not sizes:
        raise failures[0]
    chosen = max(sizes, key=len)
    for other, size in sizes.items():
        differing = sorted(chosen ^ other)
        mapped = other < chosen and size >= axes.size * sizes[chosen] and all(each[n].ndim == 1 for n in differing)
        if differing and not mapped and axes.size > 1:
            raise ValueError(_two_spellings(differing[0], whole[differing[0]].shape, axes))
    return {name: each[name] for name in each if name in chosen}


def _two_spellings(name: str, shape: Shape, axes: Axes) -> str:
    dims = ", ".join(map(repr, axes.labels)) + ", ..." * (len(shape) > len(axes.shape))
    labelled = f"xr.DataArray({name}, dims=[{dims}])"
    if len(axes.shape) == 1 and len(shape) < 3 and not next(iter(axes.labels.values())).dtype.names:
        labelled = f"pd.{'Series' if len(shape) == 1 else 'DataFrame'}({name}, index=fits.index)"
    return (
        f"{name!r} has shape {shape}, so it could be one value for all {axes.size} datasets or one for each. "
        f"For all, close over it in the function. For each, label it: {labelled}"
    )
