"""Puts a labelled value in the order of a parameter's own entries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from autolik._data.alignment import is_default
from autolik._data.given import Given, rank
from autolik._data.tables import is_a, listed
from autolik._parameters.fitted import Origin, origin_of
from autolik._parameters.layout import Layout
from autolik._types import Shape

Labels = list[str] | None  # along one axis


def by_entry(key: str, value: Any, shape: Shape, layout: Layout, role: str) -> dict[str, Given]:
    """The whole value under its name, or what it has of the entries under their flat labels."""
    name, origin = f"{role}[{key!r}]", origin_of(value)
    if isinstance(value, Given) and shape:
        value = _for_an_array(key, value, shape, layout, name)
    if isinstance(value, Mapping):
        return {_flat_label(key, label, shape, layout, name): Given.of(part, name) for label, part in value.items()}
    given = Given.of(value, name)
    hint = origin is not None and role == "start"  # one from other data or another formula is of some use still
    if origin and not hint:
        _require_same_encoding(origin, layout, name)
    labels = [_spelled(index, key) for index in given.labels]
    if origin and labels:
        labels[-1] = _unless_numbered(origin.labels)
    if not shape or given.ndim < len(shape) or not any(labels):
        return {key: given}
    if entries := _unless_numbered(layout.column_labels.get(key)):
        return _along_columns(key, given, labels, entries, name, hint)
    return _along_axes(key, given, labels[-len(shape) :], shape, layout, name)


def has_labels(value: Any) -> bool:
    """Whether to read it by position would be to ignore them."""
    if is_a(value, "pandas", "Series", "DataFrame") or is_a(value, "xarray", "DataArray"):
        return any(_spelled(index, "") for index in Given.of(value, "a value").labels)
    origin = origin_of(value)
    return isinstance(value, Mapping) or bool(origin and _unless_numbered(origin.labels))


def _for_an_array(key: str, given: Given, shape: Shape, layout: Layout, name: str) -> Any:
    """A value with no more axes than the parameter has none for the datasets, whatever it has in common with them."""
    original = given.original
    if given.ndim > len(shape):
        return original if rank(original) == len(shape) else given
    if rank(original) == len(shape):
        first = original if isinstance(original, Mapping) else Given.of(original, name).labels[0]
        known = {*map(str, range(shape[0])), *chain(*layout.encoding.labels.values())}
        if not given.per_dataset or first is None or set(map(str, first)) <= known:
            return original
    elif rank(original) < len(shape):
        return given
    raise ValueError(f"{name} has the axes of the batch, but lacks those of {key}, which has shape {shape}")


def _along_columns(
    key: str, given: Given, labels: Sequence[Labels], entries: Sequence[str], name: str, hint: bool
) -> dict[str, Given]:
    """For a parameter whose entries have the labels of a matrix's columns."""
    fits = [own is not None and set(own) <= set(entries) for own in labels]
    if fits == [True, False]:
        given, labels = replace(given, values=given.values.T, labels=given.labels[::-1]), labels[::-1]
    if (own := labels[-1]) is None:
        return {key: given}
    if (unknown := [label for label in own if label not in entries]) and not hint:
        raise ValueError(
            f"{name} has the label {unknown[0]!r}, but {key} has {listed(entries)}. "
            "Relabel it, or use np.array(...) to give its values by position"
        )
    if sorted(own) == sorted(entries):
        return {key: _reordered(given, own, entries, -1, name)}
    return _some_entries(key, given, own, entries, name)


def _along_axes(
    key: str, given: Given, labels: Sequence[Labels], shape: Shape, layout: Layout, name: str
) -> dict[str, Given]:
    """For any other, labels may be numbers, or those of an argument's entries. A matrix's columns follow its rows."""
    for axis, (own, length) in enumerate(zip(labels, shape, strict=True), -len(shape)):
        numbers = list(map(str, range(length)))
        orders = [*layout.encoding.labels.values(), numbers, labels[0] or ()]
        if own and len(shape) == 1 and set(own) < set(numbers):
            return _some_entries(key, given, own, numbers, name)
        if own and (order := next((order for order in orders if sorted(order) == sorted(own)), None)):
            given = _reordered(given, own, order, axis, name)
    return {key: given}


def _reordered(given: Given, labels: Sequence[str], wanted: Sequence[str], axis: int, name: str) -> Given:
    if list(labels) == list(wanted):
        return given
    position = _positions(labels, name)
    return replace(given, values=given.values.take([position[label] for label in wanted], axis))


def _some_entries(key: str, given: Given, labels: Sequence[str], entries: Sequence[str], name: str) -> dict[str, Given]:
    return {
        f"{key}[{label}]": replace(given, values=given.values[..., at], labels=given.labels[:-1])
        for label, at in _positions(labels, name).items()
        if label in entries
    }


def _flat_label(key: str, label: Any, shape: Shape, layout: Layout, name: str) -> str:
    if not shape:
        raise ValueError(f"{name} is a dict, so its keys must be the labels of all the datasets, as in fits.index")
    text = ",".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return text if text.startswith(f"{key}[") and text in layout.labels else f"{key}[{text}]"


def _spelled(index: Any, key: str) -> Labels:
    """Flat labels, such as those of `fit.names`, stand for the entries' own."""
    if index is None or is_default(index):
        return None
    labels = list(map(str, index))
    flat = all(label.startswith(f"{key}[") and label.endswith("]") for label in labels)
    return [label[len(key) + 1 : -1] for label in labels] if flat else labels


def _unless_numbered(labels: Sequence[str] | None) -> Labels:
    """A dataframe whose columns have no names has numbers in their place."""
    return None if labels is None or list(labels) == list(map(str, range(len(labels)))) else list(labels)


def _positions(labels: Sequence[str], name: str) -> dict[str, int]:
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} has a label twice. Use np.array(...) to give its values by position")
    return {label: at for at, label in enumerate(labels)}


def _require_same_encoding(origin: Origin, layout: Layout, name: str) -> None:
    cure = "Use np.array(...) to take its numbers as they are"
    if factor := origin.encoding.conflict(layout.encoding):
        raise ValueError(f"{name} is from a fit that coded {factor} differently, from other rows. {cure}")
    for argument, codings in layout.encoding.codings.items():
        for factor in codings.keys() - origin.encoding.codings.get(argument, {}).keys():
            learnt = codings[factor].statistics or codings[factor].rows
            if learnt and any(factor in label for label in origin.labels or ()):
                raise ValueError(
                    f"{name} is from a fit that does not know how {factor} was coded, and these rows may code it "
                    f"otherwise. {cure}, or fit again with the formula in columns="
                )
    like = {domain.like for domain in layout.domains}  # their coefficients go by label
    for argument, labels in layout.encoding.labels.items():
        then, now = map(_unless_numbered, (origin.encoding.labels.get(argument), labels))
        if argument not in like and then and now and then != now:
            raise ValueError(f"{name} is from a fit whose {argument!r} had {listed(then)}, not {listed(now)}. {cure}")
