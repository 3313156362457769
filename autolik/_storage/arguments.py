"""What a fit remembers of its call, so that a model and columns that are given again can be checked."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from autolik._declaration.declaration import Declaration
from autolik._parameters.domains import Domain


class Arguments(NamedTuple):
    names: list[str]  # of the density's data arguments
    columns: dict[str, str]  # as text, which is compared and never evaluated
    # As they were given, for new rows. Neither is stored.
    declaration: Declaration | None = None
    sources: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, declaration: Declaration, columns: Mapping[str, Any] | None) -> Arguments:
        names = sorted(name for names in declaration.wanted for name in names)
        return cls(names, _as_text(columns), declaration, deepcopy(columns and dict(columns)))

    def require_same_names(self, declaration: Declaration) -> None:
        if (names := self.of(declaration, None).names) != self.names:
            raise ValueError(f"the model has the data arguments {names}, but the saved fit had {self.names}")

    def require_same_columns(self, columns: Mapping[str, Any] | None) -> None:
        given = _as_text(columns)
        for name in self.columns | given:
            if given.get(name) != self.columns.get(name):
                now, then = (texts.get(name, "not given") for texts in (given, self.columns))
                raise ValueError(f"columns[{name!r}] is {now}, but for the saved fit it was {then}")


def require_same_parameters(domains: Mapping[str, Domain], declaration: Declaration) -> None:
    if (names := sorted(declaration.params, key=lambda name: bool(declaration.params[name].per))) != list(domains):
        raise ValueError(f"the model has the parameters {names}, but the saved fit had {list(domains)}")
    for name, saved in domains.items():
        saved = saved.with_shape(()) if saved.like else saved  # the data gave it its length
        if (given := declaration.params[name]) != saved:
            raise ValueError(f"the model's {name!r} is {_described(given)}, but the saved one was {_described(saved)}")


def _described(domain: Domain) -> str:
    kind = domain.describe()
    if kind.startswith("between"):  # with every digit, since they may differ only in the last
        kind = f"between {domain.low} and {domain.high}"
    kind += f", per {' and '.join(domain.per)}" * bool(domain.per)
    return f"{kind}, like {domain.like!r}" if domain.like else f"{kind}, of shape {domain.shape}"


def _as_text(columns: Mapping[str, Any] | None) -> dict[str, str]:
    """Names read the same in any container, and a column of the argument's own name goes without saying."""
    texts = {str(name): repr(_plain(source)) for name, source in (columns or {}).items()}
    return {name: text for name, text in texts.items() if text != repr(name)}


def _plain(source: Any) -> Any:
    if np.iterable(source) and not isinstance(source, str):
        return list(map(_plain, source))
    return source.item() if isinstance(source, np.generic) else source
