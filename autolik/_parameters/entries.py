"""Puts a labelled value in the order of a parameter's own entries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autolik._data.alignment import is_default
from autolik._data.given import Given, rank
from autolik._data.tables import listed
from autolik._parameters.fitted import Origin, origin_of
from autolik._parameters.layout import Layout
from autolik._types import Shape


def by_entry(key: str, value: Any, shape: Shape, layout: Layout, role: str) -> Iterator[tuple[str, Given]]:
    """The whole value under its name, or what it has of the entries under their flat labels."""
    name, origin = f"{role}[{key!r}]", origin_of(value)
    keyed = isinstance(value, Given) and value.per_dataset
    if isinstance(value, Given) and rank(value.original) == len(shape):  # it has no axis left for the datasets
        value = value.original
    if isinstance(value, Mapping):
        for label, part in value.items():
            yield _flat_label(key, label, shape, layout, name), Given.of(part, name)
        return
    given = Given.of(value, name)
    # A start is only a hint, so one from other data or another formula is taken for what it is worth.
    lenient = bool(origin) and role == "start"
    if origin and not lenient:
        _require_same_encoding(origin, layout, name)
    if not shape or given.ndim < len(shape) or (not origin and all(index is None for index in given.labels)):
        yield key, given
        return

    entries = _unless_numbered(layout.column_labels.get(key))
    labels = [_spelled(index, key) for index in given.labels]
    labels[-1] = _unless_numbered(origin.labels) if origin else labels[-1]
    if (
        entries
        and given.ndim == 2
        and set(labels[0] or [None]) <= set(entries)
        and set(labels[1] or [None]) - {*entries}
    ):
        given, labels = replace(given, values=given.values.T, labels=given.labels[::-1]), labels[::-1]
    for axis, length in enumerate(shape, given.ndim - len(shape)):
        if (own := labels[axis]) is None:
            continue
        numbers = list(map(str, range(length)))
        orders = [entries] if entries else [*layout.encoding.labels.values(), numbers]
        orders += [first] if axis > given.ndim - len(shape) and (first := labels[-len(shape)]) else []
        if order := next((order for order in orders if sorted(order) == sorted(own)), None):
            if list(order) != own:
                given = replace(given, values=given.values.take(_positions(own, order, name), axis))
        elif len(shape) == 1 and (set(own) <= set(entries or numbers) or (lenient and set(own) & set(entries or ()))):
            for label, at in zip(own, _positions(own, own, name), strict=True):
                if label in (entries or numbers):
                    yield f"{key}[{label}]", replace(given, values=given.values[..., at], labels=given.labels[:-1])
            return
        elif lenient and len(own) != length:
            return
        elif entries and not lenient:
            raise ValueError(
                f"{name} has the label {next(label for label in own if label not in entries)!r}, but {key} has "
                f"{listed(entries)}. Relabel it, or use np.array(...) to give its values by position"
            )
        elif keyed and given.per_dataset is None:
            raise ValueError(f"{name} has one number for each dataset, but {key} has shape {shape}")
    yield key, given


def _flat_label(key: str, label: Any, shape: Shape, layout: Layout, name: str) -> str:
    if not shape:
        raise ValueError(f"{name} is a dict, so its keys must be the labels of all the datasets, as in fits.index")
    text = ",".join(map(str, label)) if isinstance(label, tuple) else str(label)
    return text if text.startswith(f"{key}[") and text in layout.labels else f"{key}[{text}]"


def _spelled(index: Any, key: str) -> list[str] | None:
    """Flat labels, such as those of `fit.names`, stand for the entries' own."""
    if index is None or is_default(index):
        return None
    labels = list(map(str, index))
    flat = all(label.startswith(f"{key}[") and label.endswith("]") for label in labels)
    return [label[len(key) + 1 : -1] for label in labels] if flat else labels


def _unless_numbered(labels: Sequence[str] | None) -> list[str] | None:
    """A dataframe whose columns have no names has numbers in their place."""
    return None if labels is None or list(labels) == list(map(str, range(len(labels)))) else list(labels)


def _positions(labels: Sequence[str], wanted: Sequence[str], name: str) -> list[int]:
    position = {label: at for at, label in enumerate(labels)}
    if len(position) < len(labels):
        raise ValueError(f"{name} has a label twice. Use np.array(...) to give its values by position")
    return [position[label] for label in wanted]


def _require_same_encoding(origin: Origin, layout: Layout, name: str) -> None:
    cure = "Use np.array(...) to take its numbers as they are"
    if factor := origin.encoding.conflict(layout.encoding):
        raise ValueError(f"{name} is from a fit that coded {factor} differently, from other rows. {cure}")
    like = {domain.like for domain in layout.domains}  # their coefficients go by label
    for argument, labels in layout.encoding.labels.items():
        then, now = map(_unless_numbered, (origin.encoding.labels.get(argument), labels))
        if argument not in like and then and now and then != now:
            raise ValueError(f"{name} is from a fit whose {argument!r} had {listed(then)}, not {listed(now)}. {cure}")
