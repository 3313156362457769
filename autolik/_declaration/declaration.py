"""A model's functions, checked, and bound to the shapes of some data."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from autolik._backend.settings import own_settings
from autolik._compiler.density import trace_values
from autolik._compiler.likelihood import Traced
from autolik._compiler.tracing import Argument
from autolik._data.batch import CLUSTER, FREQUENCY, WEIGHTS, Batch
from autolik._data.inputs import Wanted
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._snapshot import Snapshot, snapshot

Function = Callable[..., Any]
Columns = tuple[Argument, ...]

_MOST_PARAMETERS = 4096
_KEPT = 32  # traces, and what is compiled from them, for each model


@dataclass(frozen=True, eq=False)
class Specification:
    logpdf: Function
    params: Mapping[str, Domain]
    start: Mapping[str, Any] | Function | None = None
    response: Mapping[str, Domain] = field(default_factory=dict)
    sample: Function | None = None
    log_prior: Function | None = None
    joint: bool = False
    logcdf: Function | None = None
    logsf: Function | None = None
    censored: bool = False
    outdated: bool = False  # it is that of an earlier fit, and its functions would now give other values

    def __post_init__(self) -> None:
        _check_domains(self.params, "params")
        if discrete := [name for name, domain in self.params.items() if domain.discrete]:
            raise ValueError(f"params[{discrete[0]!r}] is discrete, but parameters must be continuous")
        _check_size(sum(math.prod(domain.shape) for domain in self.params.values()))
        data = [*self.wanted.required, *self.wanted.optional]
        if not data:
            raise ValueError("logpdf takes no data: every one of its arguments is named in params")
        if self.response:
            _check_domains(self.response, "response")
        for name in (*self.response, *(domain.like for domain in self.params.values() if domain.like)):
            if name not in data:
                raise ValueError(f"{name!r} is not a data argument of logpdf, which has {', '.join(map(repr, data))}")
        if self.log_prior:
            by_name(self.log_prior, "log_prior", list(self.params))
        if callable(self.start):
            by_name(self.start, "start", data)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def wanted(self) -> Wanted:
        named, takes_any = arguments(self.logpdf, "logpdf")
        if not takes_any and (unknown := [name for name in self.params if name not in named]):
            raise ValueError(f"params names {unknown[0]!r}, but logpdf takes only {', '.join(map(repr, named))}")
        data = {name: required for name, required in named.items() if name not in self.params}
        return Wanted([name for name in data if data[name]], [name for name in data if not data[name]])

    @property
    def has_scalar_response(self) -> bool:
        return len(self.response) == 1 and not any(domain.shape or domain.like for domain in self.response.values())

    def require_rows(self, feature: str) -> None:
        if self.joint:
            raise ValueError(f"{feature} needs independent rows, which a model with joint=True does not have")

    @cached_property
    def _plain_layout(self) -> Layout:
        return Layout(tuple(self.params), tuple(self.params.values()))

    def layout(self, batch: Batch) -> Layout:
        if not batch.labels and not any(domain.like for domain in self.params.values()):
            return self._plain_layout
        domains = dict(self.params)
        labels: dict[str, Sequence[str]] = {}
        for name, domain in self.params.items():
            if domain.like:
                shape = batch.row_shapes.get(domain.like)
                if shape is None or len(shape) != 1:
                    found = "is not given" if shape is None else f"has rows of shape {shape}"
                    found += ". For one covariate, pass x[:, None] or a formula in columns=" * (shape == ())
                    raise ValueError(f"{name} takes its length from the columns of {domain.like!r}, which {found}")
                domains[name] = domain.with_shape(shape)
                labels |= {name: batch.labels[domain.like]} if domain.like in batch.labels else {}
        _check_size(sum(math.prod(domain.shape) for domain in domains.values()))
        return Layout(tuple(domains), tuple(domains.values()), column_labels=labels, encoding=batch.encoding)

    def columns(self, batch: Batch) -> Columns:
        """What the density is traced for."""
        whole = (int(batch.lengths[0]),) if self.joint else ()
        return tuple(
            Argument(name, whole + shape, batch.dtype(name).kind == "b", name in batch.scalars, self.response.get(name))
            for name, shape in sorted(batch.row_shapes.items())
            if name not in (FREQUENCY, WEIGHTS, CLUSTER)
        )

    def traced(self, layout: Layout, columns: Columns) -> Traced:
        """With the present values of all that the functions read."""
        key, state = (layout.domains, columns), snapshot(self.logpdf, self.log_prior)
        known = self._traces.get(key, {})
        if found := known.get(state):
            return found
        with own_settings():
            new = self.trace(layout, columns)
        # Much of what changes has no bearing on the trace, and then its compiled code still serves.
        found = next((old for old in known.values() if old.computes_as(new)), new)
        _keep(known, state, found)
        _keep(self._traces, key, known)
        return found

    @cached_property
    def _traces(self) -> dict[Any, dict[Snapshot, Traced]]:
        return {}

    def trace(self, layout: Layout, columns: Columns) -> Traced:
        """In JAX's present precision."""
        density = trace_values(self.logpdf, "logpdf", layout, columns)
        if self.censored:
            density = density.refusing("'low' is above 'high'", lambda row: row["low"] > row["high"])
        prior = self.log_prior and trace_values(by_name(self.log_prior, "log_prior", layout.names), "log_prior", layout)
        return Traced(density, prior, self.joint)

    def is_still(self, traced: Traced, layout: Layout, columns: Columns) -> bool:
        try:
            present = self.traced(layout, columns)
        except Exception:  # what the functions read may be gone
            return False
        return present is traced or present.computes_as(traced)

    def require_present(self, feature: str) -> None:
        """For what calls the model's functions again."""
        if self.outdated:
            raise ValueError(
                f"{feature} needs the model as it was, but values that its functions read have changed since the fit. "
                "Fit again, or put them back"
            )


def _keep(cache: dict[Any, Any], key: Any, value: Any) -> None:
    cache[key] = value
    for oldest in list(cache)[:-_KEPT]:
        cache.pop(oldest, None)


def by_name(function: Function, role: str, offered: Sequence[str]) -> Function:
    """A function that takes all that is offered, by keyword, and passes on what this one asks for."""
    named, takes_any = arguments(function, role)
    if unknown := [name for name, required in named.items() if required and name not in offered]:
        raise ValueError(
            f"{role} takes {unknown[0]!r}, but its arguments must be among {', '.join(map(repr, offered))}"
        )
    return lambda **values: function(**{name: value for name, value in values.items() if takes_any or name in named})


def arguments(function: Function, role: str) -> tuple[dict[str, bool], bool]:
    """Whether each named argument is required, and whether any keyword is accepted."""
    if not callable(function):
        raise ValueError(f"{role} must be a function, not a {type(function).__name__}")
    found = inspect.signature(function).parameters.values()
    if by_position := [arg.name for arg in found if arg.kind is arg.POSITIONAL_ONLY and arg.default is arg.empty]:
        raise ValueError(f"{role} is called by keyword, but its argument {by_position[0]!r} is positional only")
    named = {
        arg.name: arg.default is arg.empty for arg in found if arg.kind in (arg.POSITIONAL_OR_KEYWORD, arg.KEYWORD_ONLY)
    }
    return named, any(arg.kind is arg.VAR_KEYWORD for arg in found)


def _check_domains(domains: Any, role: str) -> None:
    if not isinstance(domains, Mapping) or not domains:
        raise ValueError(f"{role} must map names to domains, as in {{'rate': al.positive()}}")
    for name, domain in domains.items():
        if not isinstance(domain, Domain):
            raise ValueError(f"{role}[{name!r}] must be a domain such as al.real() or al.positive(), not {domain!r}")


def _check_size(size: int) -> None:
    if size > _MOST_PARAMETERS:
        raise ValueError(
            f"the model has {size:,} parameters, and the limit is {_MOST_PARAMETERS:,}: its Hessian alone would take "
            f"{size**2 * 8e-9:.1f} GB of memory. If groups of the data have parameters of their own, use fit_many"
        )
