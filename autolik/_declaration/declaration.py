"""A model's functions, checked, and bound to the shapes of some data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler import tracing
from autolik._compiler.columns import Argument
from autolik._compiler.likelihood import Likelihood
from autolik._data.batch import Batch
from autolik._data.inputs import Wanted
from autolik._data.tables import is_option
from autolik._declaration.groups import Groups
from autolik._law.law import Law
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._recent import recall
from autolik._signatures import REQUIRED, arguments, by_name, with_signature
from autolik._snapshot import Snapshot, snapshot
from autolik._types import Function, Keys, Row, Shape

Columns = tuple[Argument, ...]
Limit = float | str  # a number, or the name of a column

_MOST_PARAMETERS = 4096


class Censoring(NamedTuple):
    """A response at or beyond a limit is known only to be so."""

    uncensored: "Declaration"
    below: Limit
    at: Limit

    @property
    def columns(self) -> set[str]:
        """Those that only the limits need."""
        taken = {name for names in self.uncensored.wanted for name in names}
        return {limit for limit in (self.below, self.at) if isinstance(limit, str)} - taken

    def limits(self, row: Row) -> tuple[Any, Any]:
        below, at = (jnp.reshape(row[x], ()).astype(float) if isinstance(x, str) else x for x in (self.below, self.at))
        xp = jnp if isinstance(self.below, str) or isinstance(self.at, str) else np
        discrete = all(domain.discrete for domain in self.uncensored.response.values())
        return (xp.floor(below), xp.ceil(at)) if discrete else (below, at)


@dataclass(frozen=True, eq=False)
class Declaration:
    logpdf: Function
    params: Mapping[str, Domain]
    start: Mapping[str, Any] | Function | None = None
    response: Mapping[str, Domain] = field(default_factory=dict)
    sample: Function | None = None
    log_prior: Function | None = None
    joint: bool = False
    logcdf: Function | None = None
    logsf: Function | None = None
    censored: bool = False  # in any way: the response is given as `low` and `high`
    censoring: Censoring | None = None  # by a known scheme
    groups: Groups = field(default_factory=Groups)
    is_pooled: bool = False  # its levels' parameters are taken for common ones
    outdated: bool = False  # it is that of an earlier fit, and its functions would now give other values

    def __post_init__(self) -> None:
        _check_domains(self.params, "params")
        if discrete := [name for name, domain in self.params.items() if domain.discrete]:
            raise ValueError(f"params[{discrete[0]!r}] is discrete, but parameters must be continuous")
        _check_size(sum(math.prod(domain.shape) for domain in self.params.values()))
        self.groups.check(self.params)
        if self.has_latent:
            self.require_rows("per= or restricted=")
        data = [*self.wanted.required, *self.wanted.optional]
        if not data:
            raise ValueError("logpdf takes no data: every one of its arguments is named in params")
        if self.response:
            _check_domains(self.response, "response")
        for name in (*self.response, *(domain.like for domain in self.params.values() if domain.like)):
            if name not in data:
                raise ValueError(f"{name!r} is not a data argument of logpdf, which has {', '.join(map(repr, data))}")
        if self.log_prior:
            by_name(self.log_prior, "log_prior", self._searched)
        if callable(self.start):
            by_name(self.start, "start", data)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def wanted(self) -> Wanted:
        named, takes_any = arguments(self.logpdf, "logpdf")
        taken = named.keys() | self.groups.law_params - self.groups.random.keys()
        if not takes_any and (unknown := [name for name in self.params if name not in taken]):
            raise ValueError(f"params names {unknown[0]!r}, but logpdf takes only {', '.join(map(repr, named))}")
        data = {name: required for name, required in named.items() if name not in self.params}
        return Wanted([name for name in data if data[name]], [name for name in data if not data[name]])

    @property
    def has_scalar_response(self) -> bool:
        return len(self.response) == 1 and not any(domain.shape or domain.like for domain in self.response.values())

    def law(self, call: Callable[[Function, str, Row], Any]) -> Law:
        """Of a scalar response. `call(function, role, response)` gives a function the parameters and the covariates."""
        ((name, support),) = self.response.items()

        def at(function: Function, role: str, y: Any) -> jax.Array:
            return jnp.asarray(call(function, role, {name: jnp.asarray(y, float)}), float).reshape(())

        tails = {role: partial(at, function, role) for role in ("logcdf", "logsf") if (function := getattr(self, role))}
        return Law(support, partial(at, self.logpdf, "logpdf"), **tails)

    def require_rows(self, feature: str) -> None:
        if self.joint:
            raise ValueError(f"{feature} needs independent rows, which a model with joint=True does not have")

    # Groups

    @cached_property
    def groupings(self) -> list[Keys]:
        return [] if self.is_pooled else list(dict.fromkeys(d.per for d in self.params.values() if d.per))

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self.groupings for key in keys))

    @property
    def has_latent(self) -> bool:
        return bool(self.groupings or self.groups.restricted)

    def require_no_latent(self, feature: str, instead: str = "") -> None:
        if self.has_latent:
            cause = "per=" if self.groupings else "restricted="
            raise ValueError(
                f"{feature} needs a likelihood that is a sum over rows, and with {cause} it is not{instead}"
            )

    @cached_property
    def pooled(self) -> "Declaration":
        """The density of a row, given its level's values. Those follow the common parameters in the layout."""
        return replace(self, groups=Groups(self.groups.random), is_pooled=True) if self.has_latent else self

    def integrating(self, restricted: Any, nodes: Any) -> "Declaration":
        """With these options of a fit. It shares its traces, and so its compiled code."""
        if restricted is None and nodes is None and not self.groupings:
            return self
        groups = self.groups.with_options(self.params, restricted, nodes)

        def make() -> Declaration:
            made = replace(self, groups=groups)
            vars(made).update(_traces=self._traces, pooled=self.pooled)
            return made

        return recall(self._variants, (groups.restricted, groups.nodes), make)

    def law_of(self, effect: str, layout: Layout) -> "Declaration":
        """A model of the common parameters, whose response is a random effect."""

        def make() -> Declaration:
            called = by_name(self.groups.laws[effect], "a law", [effect, *layout.names])
            domains = zip(layout.names, layout.domains, strict=True)
            logpdf = with_signature(partial(called), dict.fromkeys([effect, *layout.names], REQUIRED), "law")
            params = {name: replace(domain, like=None) for name, domain in domains}
            return Declaration(logpdf, params, response={effect: replace(self.params[effect], per=())})

        return recall(self._variants, (effect, layout), make)

    @cached_property
    def _variants(self) -> dict[Any, "Declaration"]:
        return {}

    @property
    def _searched(self) -> list[str]:
        return [name for name, domain in self.params.items() if not (domain.per or name in self.groups.restricted)]

    # Binding to data

    @cached_property
    def _laid_out(self) -> dict[str, Domain]:
        common = {name: domain for name, domain in self.params.items() if not domain.per}
        return {**common, **self.params} if self.is_pooled else common

    @cached_property
    def _plain_layout(self) -> Layout:
        return Layout(tuple(self._laid_out), tuple(self._laid_out.values()))

    def layout(self, batch: Batch) -> Layout:
        if not batch.labels and not any(domain.like for domain in self.params.values()):
            return self._plain_layout
        domains = _with_shapes(self._laid_out, batch.row_shapes)
        labels = {name: batch.labels[d.like] for name, d in domains.items() if d.like and d.like in batch.labels}
        _check_size(sum(math.prod(domain.shape) for domain in domains.values()))
        return Layout(tuple(domains), tuple(domains.values()), column_labels=labels, encoding=batch.encoding)

    def columns(self, batch: Batch) -> Columns:
        """What the density is traced for."""
        whole = (int(batch.lengths[0]),) if self.joint else ()
        return tuple(
            Argument(name, whole + shape, batch.dtype(name).kind == "b", name in batch.scalars, self.response.get(name))
            for name, shape in sorted(batch.row_shapes.items())
            if not is_option(name)
        )

    def likelihood(self, layout: Layout, columns: Columns) -> Likelihood:
        """With the present values of all that the functions read."""
        known = recall(self._traces, (layout.domains, columns, self.groups.restricted), dict)

        def trace_again() -> Likelihood:
            with own_settings():
                new = self.trace(layout, columns)
            # Much of what changes has no bearing on the trace, and then its compiled code still serves.
            return next((old for old in list(known.values()) if old.computes_as(new)), new)

        return recall(known, snapshot(*self.functions), trace_again)

    @property
    def functions(self) -> list[Function | None]:
        """Those that make the likelihood."""
        return [self.logpdf, self.log_prior, *self.groups.laws.values()]

    @cached_property
    def _traces(self) -> dict[Any, dict[Snapshot, Likelihood]]:
        return {}

    def trace(self, layout: Layout, columns: Columns) -> Likelihood:
        """In JAX's present precision."""
        logpdf, shapes = self.logpdf, {column.name: column.shape for column in columns}
        if self.groups.random:
            logpdf = by_name(logpdf, "logpdf", [*self.params, *shapes])
        per_level = _with_shapes({name: d for name, d in self.params.items() if name not in layout.names}, shapes)
        whole = replace(layout, names=(*layout.names, *per_level), domains=(*layout.domains, *per_level.values()))
        density = tracing.trace(logpdf, "logpdf", whole, columns)
        if self.censored:
            density = density.refusing("'low' is above 'high'", lambda row: row["low"] > row["high"])
        if censoring := self.censoring:
            crossed = "the limit below= is not under the limit at="
            density = density.refusing(crossed, lambda row: jnp.greater_equal(*censoring.limits(row)))
        log_prior = self.log_prior and by_name(self.log_prior, "log_prior", layout.names)
        prior = tracing.trace(log_prior, "log_prior", layout) if log_prior else None
        latent = self.groups.latent(whole, density) if self.has_latent else None
        return Likelihood(layout, latent.of_z(density) if latent else density, prior, self.joint, latent=latent)

    def is_still(self, traced: Likelihood, columns: Columns) -> bool:
        try:
            present = self.likelihood(traced.layout, columns)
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


def _with_shapes(domains: Mapping[str, Domain], rows: Mapping[str, Shape]) -> dict[str, Domain]:
    """Those that are `like` a column take its length."""
    shaped = dict(domains)
    for name, domain in domains.items():
        if domain.like:
            shape = rows.get(domain.like)
            if shape is None or len(shape) != 1:
                found = "is not given" if shape is None else f"has rows of shape {shape}"
                found += ". For one covariate, pass x[:, None] or a formula in columns=" * (shape == ())
                raise ValueError(f"{name} takes its length from the columns of {domain.like!r}, which {found}")
            shaped[name] = domain.with_shape(shape)
    return shaped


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
            f"{size**2 * 8e-9:.1f} GB of memory. If groups of the data have parameters of their own, use per="
        )
