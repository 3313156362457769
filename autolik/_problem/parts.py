"""Reads the data of a combined model, of which each part has its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._data.encoding import Encoding
from autolik._data.inputs import Conventions
from autolik._data.parts import of_part, stacked
from autolik._data.reading import read_one
from autolik._data.source import Source
from autolik._data.tables import listed
from autolik._declaration.declaration import Declaration, naming


def by_part(declaration: Declaration, option: Any, role: str) -> dict[str, Any]:
    """With None for the parts that it leaves out."""
    names = [name for name, _ in declaration.parts]
    if not isinstance(option := {} if option is None else option, Mapping) or not option.keys() <= set(names):
        raise ValueError(f"with a combined model, {role} must map the names of parts ({listed(names)}) to their own")
    return {name: option.get(name) for name in names}


def conventions_of(name: str, part: Declaration, whole: Conventions) -> Conventions:
    return part.conventions(Encoding(of_part(name, whole.encoding.labels), of_part(name, whole.encoding.codings)))


def read_parts(
    declaration: Declaration, data: Any, frequency: Any, weights: Any, columns: Any, conventions: Conventions
) -> Batch:
    """One dataset."""
    options = _options(declaration, data=data, frequency=frequency, weights=weights, columns=columns)
    parts = {}
    for name, part in declaration.parts:
        with naming(name):
            parts[name] = _read_one(part, conventions_of(name, part, conventions), **options[name])
    return stacked(parts)


def read_many_parts(
    declaration: Declaration, by: Any, dim: Any, conventions: Conventions, **given: Any
) -> tuple[Batch, Axes]:
    """A part that is only in `shared` is the same in all datasets. `by` and `dim` may be one for all parts."""
    for role, value in [("by", by), ("dim", dim)]:
        given[role] = value if isinstance(value, Mapping) else dict.fromkeys(dict(declaration.parts), value)
    options, parts, axes = _options(declaration, **given), {}, dict[str, Axes]()
    for name, part in declaration.parts:
        own, rules = options[name], conventions_of(name, part, conventions)
        with naming(name):
            if own["data"] is None:
                parts[name] = _read_one(part, rules, own["shared"], own["frequency"], own["weights"], own["columns"])
                continue
            source = Source(wanted=part.wanted, ranks=part.row_ranks, conventions=rules, **own)
            if source.is_partitioned or source.is_chunked:
                raise ValueError("a combined model does not run on Dask: compute the data, or fit them block by block")
            parts[name], axes[name] = source.read()
    if not axes:
        raise ValueError("fit_many needs a part with a dataset axis in data; for one dataset, use fit")
    lead = _lead(axes)
    copies = {name: batch[np.zeros(lead.size, int)] for name, batch in parts.items() if name not in axes}
    return stacked(parts | copies), lead


def _options(declaration: Declaration, **given: Any) -> dict[str, dict[str, Any]]:
    found = {role: by_part(declaration, option, role) for role, option in given.items()}
    return {name: {role: option[name] for role, option in found.items()} for name, _ in declaration.parts}


def _read_one(
    part: Declaration, conventions: Conventions, data: Any, frequency: Any, weights: Any, columns: Any
) -> Batch:
    """Single numbers make one row, as for a constraint."""
    if data is None:
        raise ValueError("this part has no data")
    if all(map(_is_number, data.values() if isinstance(data, Mapping) else [data])):
        data = (
            {name: np.reshape(x, 1) for name, x in data.items()} if isinstance(data, Mapping) else np.reshape(data, 1)
        )
    return replace(read_one(data, part.wanted, frequency, weights, columns, conventions), read_clusters=None)


def _is_number(value: Any) -> bool:
    return np.isscalar(value) or getattr(value, "ndim", None) == 0


def _lead(axes: Mapping[str, Axes]) -> Axes:
    """Those that have labels. Datasets that have none are matched by position."""
    labels = {name: _labels(one) for name, one in axes.items()}
    first = next((name for name in axes if labels[name]), next(iter(axes)))
    for name, own in axes.items():
        if own.size != axes[first].size:
            raise ValueError(f"{first} has {axes[first].size:,} datasets, but {name} has {own.size:,}")
        if labels[name] and labels[name] != labels[first]:
            raise ValueError(f"the datasets of {first} and {name} must have the same labels, in the same order")
    return axes[first]


def _labels(axes: Axes) -> list[Any]:
    if axes.aliases is not None:
        return [axes.aliases.tolist()]
    named = axes.grid is not None and len(axes.shape) > 1
    found = [(name if named else None, labels.tolist()) for name, labels in axes.labels.items()]
    return [one if named else one[1] for one in found] if axes.keyed or axes.grid is not None else []
