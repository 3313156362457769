"""The entries of the parameters that a name stands for: a parameter's, a flat label, or a term of a formula."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from autolik._data.tables import listed
from autolik._parameters.layout import Layout
from autolik._types import Mask

Factors = frozenset[str]  # of one term


def entries_named(name: str, layout: Layout) -> Mask:
    """A term is written as in the formula, as in `C(site)` or `age:sex`, or with its parameter, as in `beta[age]`."""
    if name in layout.names or name in layout.labels:
        return layout.select([name], "null")
    qualified = re.fullmatch(r"(\w+)\[(.*)\]", name)
    owner, text = qualified.groups() if qualified and qualified[1] in layout.names else (None, name)
    terms = {parameter: _terms(parameter, layout) for parameter in layout.column_labels if owner in (None, parameter)}
    found = {(parameter, term): by[term] for parameter, by in terms.items() for term in _spelled(text, by)}
    found = found or {
        (parameter, term): by[term] for parameter, by in terms.items() for term in _of_column(text, by.keys())
    }
    if len(found) > 1:
        choices = [f"{parameter}[{':'.join(sorted(term))}]" for parameter, term in found]
        raise ValueError(f"{name!r} could be any of {listed(choices)}: name one, or list those to be tested together")
    if not found:
        known = dict.fromkeys(":".join(sorted(term)) for by in terms.values() for term in by)
        raise ValueError(
            f"null names {name!r}, which is neither a parameter nor a term of a formula. "
            f"The model has {listed([*layout.names, *known])}"
        )
    return next(iter(found.values()))


def _terms(parameter: str, layout: Layout) -> dict[Factors, Mask]:
    """A column's label joins its factors by colons, each with any level in brackets."""
    factors = layout.encoding.codings.get(layout[parameter].like or "", {})
    terms: dict[Factors, Mask] = {}
    for at, label in zip(
        np.flatnonzero(layout.select([parameter], "null")), layout.column_labels[parameter], strict=True
    ):
        own = frozenset(one for one in factors if re.search(rf"(^|:){re.escape(one)}($|:|\[)", label))
        terms.setdefault(own or frozenset([label]), np.zeros(layout.size, bool))[at] = True
    return terms


def _spelled(text: str, terms: Collection[Factors]) -> Iterator[Factors]:
    """Whatever the spacing, the quotes, and the order of the factors."""

    def pieces(text: str) -> list[str]:
        return sorted(re.sub(r"[\s`]", "", text).replace('"', "'").split(":"))

    return (term for term in terms if pieces(":".join(term)) == pieces(text))


def _of_column(text: str, terms: Collection[Factors]) -> Iterator[Factors]:
    """The main effects that are made from a column, as `C(site)` is from `site`."""
    return (term for term in terms if len(term) == 1 and re.search(rf"\({re.escape(text)}\s*[,)]", min(term)))
