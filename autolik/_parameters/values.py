"""Reads parameter values that the user gives by name or by flat label."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autolik._data.alignment import is_default
from autolik._data.given import Given
from autolik._data.pairing import paired
from autolik._data.tables import is_a
from autolik._parameters.domains import Domain, Simplex
from autolik._parameters.entries import by_entry
from autolik._parameters.layout import Layout
from autolik._types import Floats, Ints, Mask, Shape


class Values(NamedTuple):
    flat: Floats  # (1, entries), or a row for each member of the batch
    given: Mask  # (entries,); the others are zero in `flat`
    batched: bool


def read_values(values: Any, layout: Layout, role: str, count: int | None = None, batch: bool = True) -> Values:
    """A value may have a leading axis if `batch` is true. Its length must be `count`, where that is known."""
    values = {} if values is None else values
    if is_a(values, "pandas", "Series", "DataFrame"):
        values = dict(values.items())
    if not isinstance(values, Mapping):
        raise ValueError(f"{role} must map parameter names to values, as in {{{layout.names[0]!r}: ...}}")
    found = [
        (key, given, _read_one(key, given, layout, role, batch))
        for name, value in values.items()
        for key, given in by_entry(name, value, _place(name, layout, role)[2], layout, role).items()
    ]
    lengths = {len(flat) for _, _, (_, flat) in found if flat.ndim == 2}
    if len(lengths | ({count} - {None})) > 1:
        wanted = f"{count} datasets" if count else "batch"
        raise ValueError(f"{role} needs one value for the whole {wanted} or one for each, but has {sorted(lengths)}")
    whole, given = np.zeros((max(lengths, default=1), layout.size)), np.zeros(layout.size, bool)
    orders = _one_order({key: value for key, value, (_, flat) in found if flat.ndim == 2}, role, count)
    for key, _, (span, flat) in found:
        if given[span].any():
            raise ValueError(f"{role} gives {layout.labels[span.start + np.argmax(given[span])]} twice")
        whole[:, span], given[span] = flat[orders[key]] if key in orders else flat, True
    return Values(whole, given, bool(lengths))


def read_params(params: Any, layout: Layout, fixed: Values | None = None) -> Values:
    """A value for every parameter. In a batch, one outside its domain becomes NaN."""
    values = read_values(params, layout, "params")
    if fixed:
        flat = np.where(fixed.given, fixed.flat, values.flat)
        values = Values(flat, values.given | fixed.given, values.batched or fixed.batched)
    if not values.given.all():
        raise ValueError(f"params has no value for {layout.labels[np.argmin(values.given)]}")
    values.flat[~require_inside(values.flat, values.given, layout, "params", strictly=False)] = np.nan
    return values


def _one_order(batched: Mapping[str, Given], role: str, count: int | None) -> dict[str, Ints]:
    """Labels that the batch itself does not have must at least agree with one another."""
    for key, given in batched.items():
        if given.per_dataset is False:
            raise ValueError(
                f"{role}[{key!r}] has the label {given.labels[0][0]!r}, which no dataset has. "
                "Label it as fits.index is, or use .to_numpy() to match by position"
            )
    indexes = {key: one.labels[0] for key, one in batched.items() if one.labels[0] is not None}
    if len(indexes) < 2 or all(map(is_default, indexes.values())):
        return {}
    rows = {key: np.arange(len(one.values)) for key, one in batched.items()} | ({"<data>": [0]} if count else {})
    rows = paired(rows | {key: index.to_frame().assign(row=rows[key])["row"] for key, index in indexes.items()})
    return {key: np.asarray(rows[key]) for key in indexes}


def _place(key: str, layout: Layout, role: str) -> tuple[Domain | None, slice, Shape]:
    """Of a parameter, or of one flat entry, which has no domain of its own."""
    if key in layout.names:
        _, domain, span = list(layout)[layout.names.index(key)]
        return domain, span, domain.shape
    if key in layout.labels:
        return None, slice(at := layout.labels.index(key), at + 1), ()
    raise ValueError(f"{role} names {key!r}, which {_why_unknown(key, layout)}")


def _read_one(key: str, given: Given, layout: Layout, role: str, batch: bool) -> tuple[slice, Floats]:
    array, (domain, span, shape) = given.values.astype(float, copy=False), _place(key, layout, role)
    array = array if array.ndim else np.full(shape, array)
    if array.shape != shape and not (batch and array.shape[1:] == shape):
        each = ", or that with a leading batch axis" if batch else ""
        raise ValueError(f"{role}[{key!r}] has shape {array.shape}, but needs shape {shape}{each}")
    if domain is None:
        return span, array[..., None]
    flat = domain.flatten(array)
    if key in layout.tied | layout.untied and (abs(domain.unflatten(flat) - array) > 1e-6 * abs(array).max()).any():
        raise ValueError(f"{role}[{key!r}] must be {domain.describe()}")
    return span, flat


def _why_unknown(label: str, layout: Layout) -> str:
    for name, domain, span in layout:
        if isinstance(domain, Simplex) and label == layout.label(name, (span.stop - span.start,)):
            return "is what the other weights leave. Put another category last"
    known = ", ".join(layout.labels[:12]) + (", ..." if layout.size > 12 else "")
    return f"is not a parameter. The model has {known}"


def require_inside(flat: Floats, given: Mask, layout: Layout, role: str, *, strictly: bool) -> Mask:
    """Which rows keep to their domains, or can once their other entries are chosen. A lone row must."""
    if not given.any():
        return np.ones(len(flat), bool)
    flat = layout.complete(flat, given)
    inside = layout.contains(flat, strictly=strictly)
    if inside.all():
        return np.ones(len(flat), bool)
    for name, domain, span in layout:
        tied = type(domain) is not Domain
        if not (tied and given[span].any()):
            inside[:, span] |= ~given[span]
        if len(flat) == 1 and not inside[:, span].all():
            edge = " and off its bounds" if layout.contains(flat)[0, span].all() else ""
            shown = np.flatnonzero(given[span] & (~inside[0, span] | tied))[:6] + span.start
            found = ", ".join(f"{layout.labels[at]} is {flat[0, at]:g}" for at in shown)
            raise ValueError(f"{role} is outside its domain: {name} must be {domain.describe()}{edge}, but {found}")
    return inside.all(1)
