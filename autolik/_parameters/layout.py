"""All of a model's parameters as one vector."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from autolik._arrays import spans_of
from autolik._data.encoding import Encoding
from autolik._parameters.box import Box
from autolik._parameters.domains import Domain
from autolik._parameters.fitted import Origin, remembering
from autolik._types import Floats, Mask, NumpyOrJax, Shape


@dataclass(frozen=True)
class Layout:
    """Names, domains and positions in the flat vector. Arrays have the coordinate axis last."""

    names: tuple[str, ...]
    domains: tuple[Domain, ...]
    # Parameters with tied entries that are searched entry by entry, because any of them may be held.
    untied: frozenset[str] = frozenset()
    column_labels: Mapping[str, Sequence[str]] = field(default_factory=dict, compare=False)
    encoding: Encoding = field(default=Encoding(), compare=False)  # of the data that the values belong to

    def __iter__(self) -> Iterator[tuple[str, Domain, slice]]:
        return zip(self.names, self.domains, self._spans, strict=True)

    @cached_property
    def _spans(self) -> list[slice]:
        return spans_of(len(domain.entries()) for domain in self.domains)

    @property
    def size(self) -> int:
        return self._spans[-1].stop

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.label(name, index) for name, domain, _ in self for index in domain.entries())

    def label(self, name: str, index: Shape) -> str:
        if name in self.column_labels:
            return f"{name}[{self.column_labels[name][index[0]]}]"
        return f"{name}[{','.join(map(str, index))}]" if index else name

    @property
    def designs(self) -> set[str | None]:
        """The data arguments that some parameter is `like`."""
        return {domain.like for domain in self.domains}

    def __getitem__(self, name: str) -> Domain:
        return self.domains[self.names.index(name)]

    def select(self, keys: Iterable[str], role: str) -> Mask:
        """The flat entries that these names and flat labels cover."""
        spans = {label: slice(i, i + 1) for i, label in enumerate(self.labels)} | {name: at for name, _, at in self}
        chosen = np.zeros(self.size, bool)
        for key in keys:
            if key not in spans:
                raise ValueError(
                    f"{role} names {key!r}, which is not a parameter. The model has {', '.join(self.names)}"
                )
            chosen[spans[key]] = True
        return chosen

    def variances(self, covariance: Floats) -> dict[str, Floats]:
        return {name: domain.variances(covariance[:, span, span]) for name, domain, span in self}

    def scores(self, flat: Floats) -> dict[str, Floats]:
        """In the parameters' own shapes. A simplex's last weight is not a coordinate, and gets zero."""
        zero = self.unflatten(np.zeros(self.size))
        return {name: np.where(zero[name], 0.0, value)[()] for name, value in self.unflatten(flat).items()}

    def unflatten(self, flat: NumpyOrJax) -> dict[str, NumpyOrJax]:
        return {name: domain.unflatten(flat[..., span]) for name, domain, span in self}

    def labelled(self, values: dict[str, NumpyOrJax]) -> dict[str, NumpyOrJax]:
        """Values by name, as a fit hands them to the user: they remember any labels and coding of its data."""
        if not (self.encoding or self.column_labels):
            return values
        values, arrays = dict(values), any(domain.shape for domain in self.domains)
        for name, domain, _ in self:
            aside = arrays and not domain.shape
            if not aside or any(self.encoding.codings.values()):
                origin = Origin(self.encoding, self.column_labels.get(name), len(domain.shape), aside)
                values[name] = remembering(values[name], origin)
        return values

    def flatten(self, values: Mapping[str, NumpyOrJax]) -> NumpyOrJax:
        return _join([domain.flatten(values[name]) for name, domain, _ in self])

    @cached_property
    def centre(self) -> Floats:
        return np.concatenate([domain.centre() for domain in self.domains])

    @cached_property
    def bounds(self) -> Box:
        """The bounds of the flat entries."""
        return Box(*np.concatenate([domain.bounds() for domain in self.domains], 1))

    def contains(self, flat: Floats, *, strictly: bool = False) -> Mask:
        """For each flat entry, whether it keeps to its domain."""
        if not self.tied | self.untied:
            return _between(flat, self.bounds.low, self.bounds.high, strictly)
        return _join([_contains(domain, flat[..., span], strictly) for name, domain, span in self])

    def complete(self, flat: Floats, known: Mask) -> Floats:
        """Rows of flat values whose tied entries that are not known have made room for those that are."""
        for name, domain, span in self:
            if name in self.tied | self.untied and known[span].any() and not known[span].all():
                flat = flat.copy()
                with np.errstate(all="ignore"):
                    flat[:, span] = domain.complete(flat[:, span], known[span])
        return flat

    # Box coordinates

    @cached_property
    def tied(self) -> frozenset[str]:
        """The parameters whose box coordinates are not their flat entries."""
        return frozenset(name for name, domain, _ in self if type(domain) is not Domain) - self.untied

    def holding(self, fixed: Mask) -> Layout:
        """A layout in whose box these flat entries can be held still."""
        touched = {name: fixed[span] for name, _, span in self if name in self.tied and fixed[span].any()}
        whole = {name for name, entries in touched.items() if entries.all()}
        domains = tuple(d.holding(touched[name]) if name in touched.keys() - whole else d for name, d, _ in self)
        return replace(self, domains=domains, untied=self.untied | whole) if touched else self

    @cached_property
    def flat(self) -> Layout:
        """The layout whose box coordinates are the flat entries."""
        return self.holding(np.ones(self.size, bool))

    @cached_property
    def box(self) -> Box:
        return Box(*np.concatenate([d.box() if name in self.tied else d.bounds() for name, d, _ in self], 1))

    def to_box(self, flat: NumpyOrJax) -> NumpyOrJax:
        if not self.tied:
            return flat
        return _join([d.to_box(flat[..., span]) if name in self.tied else flat[..., span] for name, d, span in self])

    def from_box(self, point: NumpyOrJax) -> NumpyOrJax:
        if not self.tied:
            return point
        parts = [(name in self.tied, domain, point[..., span]) for name, domain, span in self]
        return _join([domain.flatten(domain.from_box(part)) if tied else part for tied, domain, part in parts])

    def value(self, name: str, coordinates: NumpyOrJax) -> NumpyOrJax:
        """One parameter's value at its own box coordinates. NaN where an untied parameter has left its domain."""
        domain = self[name]
        if name not in self.untied:
            return domain.from_box(coordinates)
        inside = _contains(domain, coordinates, strictly=False).all(-1, keepdims=True)
        return domain.unflatten(coordinates + coordinates.__array_namespace__().where(inside, 0.0, np.nan))

    def jacobian(self, point: Floats) -> Floats:
        """The derivative of `from_box`, by a complex step, which is exact for these polynomials."""
        return np.swapaxes(self.from_box(point[..., None, :] + 1e-100j * np.eye(self.size)).imag * 1e100, -1, -2)


def _join(parts: list[NumpyOrJax]) -> NumpyOrJax:
    return parts[0].__array_namespace__().concatenate(parts, -1)


def _contains(domain: Domain, flat: NumpyOrJax, strictly: bool) -> NumpyOrJax:
    with np.errstate(all="ignore"):
        return _between(domain.to_box(flat), *domain.box(), strictly)


def _between(point: NumpyOrJax, low: Floats, high: Floats, strictly: bool) -> NumpyOrJax:
    return (low < point) & (point < high) if strictly else (low <= point) & (point <= high) & (abs(point) < np.inf)
