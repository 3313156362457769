"""A model's functions and domains, checked, and the layout that they take for some data."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.likelihood import Likelihood
from autolik._data.batch import Batch
from autolik._data.encoding import Encoding
from autolik._data.inputs import Conventions, Wanted
from autolik._data.parts import of_part, part_column
from autolik._declaration.groups import Groups
from autolik._declaration.series import Stateful
from autolik._law.law import Law
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._recent import recall
from autolik._signatures import REQUIRED, arguments, by_name, with_signature
from autolik._snapshot import Snapshot
from autolik._types import Function, Keys, Row, Shape

Limit = float | str  # a number, or the name of a column

_MOST_PARAMETERS = 4096


class Censoring(NamedTuple):
    """A response at or beyond a limit is known only to be so."""

    uncensored: Declaration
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
    state: Function | None = None  # gives the first state of a series
    expected: Function | None = None  # gives the mean number of rows, which is then Poisson
    parts: tuple[tuple[str, Declaration], ...] = ()  # by name. Their log-likelihoods are added

    def __post_init__(self) -> None:
        _check_domains(self.params, "params")
        if discrete := [name for name, domain in self.params.items() if domain.discrete]:
            raise ValueError(f"params[{discrete[0]!r}] is discrete, but parameters must be continuous")
        _check_size(sum(math.prod(domain.shape) for domain in self.params.values()))
        self.groups.check(self.params)
        for part in self.leaves if self.has_latent else ():
            part.require_fixed_rows("per= or restricted=")
        if self.state:
            self._check_state()
        if self.expected:
            by_name(self.expected, "expected", list(self.params))
        if not (data := self.data_names):
            raise ValueError("logpdf takes no data: every one of its arguments is named in params")
        if self.response:
            _check_domains(self.response, "response")
        for name in (*self.response, *(domain.like for domain in self.params.values() if domain.like)):
            if name not in data:
                raise ValueError(f"{name!r} is not a data argument of logpdf, which has {', '.join(map(repr, data))}")
        if self.log_prior:
            by_name(self.log_prior, "log_prior", [*self._searched, *self.given])
        if callable(self.start):
            by_name(self.start, "start", data)

    def _check_state(self) -> None:
        assert self.state
        if self.joint:
            raise ValueError("with state= the density is of one row, so it cannot be joint=True")
        if "state" in self.params or "state" in arguments(self.state, "state")[0]:
            raise ValueError("with state=, neither a parameter nor a column can be called 'state'")
        if "state" not in arguments(self.logpdf, "logpdf")[0]:
            raise ValueError("with state=, logpdf must take 'state', and return the log-density and the next state")

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def wanted(self) -> Wanted:
        if self.parts:
            named_by_part = [[[part_column(name, x) for x in xs] for xs in part.wanted] for name, part in self.parts]
            return Wanted(*(list(chain(*names)) for names in zip(*named_by_part, strict=True)))
        named, takes_any = arguments(self.logpdf, "logpdf")
        if self.state:
            first = arguments(self.state, "state")[0]
            named = {n: bool(named.get(n) or first.get(n)) for n in named | first if n != "state"}
        taken = named.keys() | self.groups.law_params - self.groups.random.keys()
        if self.expected:
            of_mean, mean_takes_any = arguments(self.expected, "expected")
            taken, takes_any = taken | of_mean.keys(), takes_any or mean_takes_any
        if not takes_any and (unknown := [name for name in self.params if name not in taken]):
            raise ValueError(f"params names {unknown[0]!r}, but logpdf takes only {', '.join(map(repr, named))}")
        data = {name: required for name, required in named.items() if name not in self.params}
        return Wanted([name for name in data if data[name]], [name for name in data if not data[name]])

    @property
    def data_names(self) -> list[str]:
        return [*self.wanted.required, *self.wanted.optional]

    @cached_property
    def given(self) -> dict[str, bool]:
        """The prior's arguments that are not parameters, and whether each is required."""
        named, takes_any = arguments(self.log_prior, "log_prior") if self.log_prior else ({}, False)
        is_of_parameters = takes_any or not named.keys().isdisjoint(self.params)
        return {name: required for name, required in named.items() if name not in self.params and is_of_parameters}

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

    # Kinds of likelihood

    @property
    def leaves(self) -> list[Declaration]:
        """Its parts, or else itself."""
        return [part for _, part in self.parts] or [self]

    @property
    def is_composite(self) -> bool:
        """Whether it is a series, extended or combined."""
        return bool(self.state or self.expected or self.parts)

    @property
    def may_be_empty(self) -> bool:
        return any(part.expected for part in self.leaves)

    @property
    def has_independent_rows(self) -> bool:
        return not any(part.joint or part.state for part in self.leaves)

    def require_row_scores(self, feature: str) -> None:
        if self.joint:
            raise ValueError(f"{feature} needs independent rows, which a model with joint=True does not have")

    def require_independent_rows(self, feature: str, instead: str = "") -> None:
        self.require_row_scores(feature)
        if not self.has_independent_rows:
            raise ValueError(f"{feature} needs independent rows, but with state= each depends on those before{instead}")

    def require_rows(self, feature: str) -> None:
        """That the rows are independent, and have one density."""
        self.require_independent_rows(feature)
        if self.parts:
            raise ValueError(f"{feature} needs one density for all rows, but a combined model has one for each part")

    def require_fixed_rows(self, feature: str) -> None:
        self.require_rows(feature)
        if self.expected:
            raise ValueError(f"{feature} needs a fixed number of rows, but that of an extended model is random")

    @cached_property
    def without_prior(self) -> Declaration:
        return replace(self, log_prior=None) if self.log_prior else self

    @cached_property
    def given_state(self) -> Declaration:
        """The rows of a series as those of an ordinary model, with the state as a column."""
        assert self.state
        stateful, roles = Stateful(self.logpdf, self.state, self.response), ("logpdf", "sample", "logcdf", "logsf")
        functions: Any = {r: stateful.given_column(f, r, list(self.params)) for r in roles if (f := getattr(self, r))}
        return replace(self, state=None, start=None, log_prior=None, **functions)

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
    def pooled(self) -> Declaration:
        """The density of a row, given its level's values. Those follow the common parameters in the layout."""
        return replace(self, groups=Groups(self.groups.random), is_pooled=True) if self.has_latent else self

    def integrating(self, restricted: Any, nodes: Any) -> Declaration:
        """With these options of a fit. It shares its traces, and so its compiled code."""
        if restricted is None and nodes is None and not self.groupings:
            return self
        groups = self.groups.with_options(self.params, restricted, nodes)

        def make() -> Declaration:
            made = replace(self, groups=groups)
            vars(made).update(traces=self.traces, pooled=self.pooled)
            return made

        return recall(self._variants, (groups.restricted, groups.nodes), make)

    def law_of(self, effect: str, layout: Layout) -> Declaration:
        """A model of the common parameters, whose response is a random effect."""

        def make() -> Declaration:
            called = by_name(self.groups.laws[effect], "a law", [effect, *layout.names])
            domains = zip(layout.names, layout.domains, strict=True)
            logpdf = with_signature(partial(called), dict.fromkeys([effect, *layout.names], REQUIRED), "law")
            params = {name: replace(domain, like=None) for name, domain in domains}
            return Declaration(logpdf, params, response={effect: replace(self.params[effect], per=())})

        return recall(self._variants, (effect, layout), make)

    @cached_property
    def _variants(self) -> dict[Any, Declaration]:
        return {}

    @property
    def _searched(self) -> list[str]:
        return [name for name, domain in self.params.items() if not (domain.per or name in self.groups.restricted)]

    # Binding to data

    def conventions(self, encoding: Encoding) -> Conventions:
        like = [domain.like for domain in self.params.values() if domain.like]
        return Conventions(encoding, like, self.keys, self.may_be_empty)

    @property
    def row_ranks(self) -> dict[str, int]:
        """How many axes each argument's row is known to have, the response's first."""
        ranks = {name: len(domain.shape) for name, domain in self.response.items()}
        ranks |= {name: 0 for name in self.data_names if name not in ranks}
        return ranks | {domain.like: 1 for domain in self.params.values() if domain.like}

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
        domains = with_shapes(self._laid_out, batch.row_shapes)
        labels = {name: batch.labels[d.like] for name, d in domains.items() if d.like and d.like in batch.labels}
        _check_size(sum(math.prod(domain.shape) for domain in domains.values()))
        for part, declared in self.parts:
            _check_designs(part, declared.params, domains, labels, batch)
        return Layout(tuple(domains), tuple(domains.values()), column_labels=labels, encoding=batch.encoding)

    @property
    def functions(self) -> list[Function | None]:
        """Those that make the likelihood."""
        of_parts = [function for _, part in self.parts for function in part.functions]
        return [self.logpdf, self.log_prior, self.state, self.expected, *self.groups.laws.values(), *of_parts]

    @cached_property
    def traces(self) -> dict[Any, dict[Snapshot, Likelihood]]:
        return {}

    def require_present(self, feature: str) -> None:
        """For what calls the model's functions again."""
        if self.outdated:
            raise ValueError(
                f"{feature} needs the model as it was, but values that its functions read have changed since the fit. "
                "Fit again, or put them back"
            )


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Says which part of a combined model an error concerns."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {part}: {error}") from error


def _check_designs(
    part: str, own: Mapping[str, Domain], whole: Mapping[str, Domain], labels: Mapping[str, Any], batch: Batch
) -> None:
    """Parts that share coefficients must have the same columns for them."""
    with naming(part):
        for name, domain in with_shapes(own, of_part(part, batch.row_shapes)).items():
            mine = domain.like and of_part(part, batch.labels).get(domain.like)
            if domain.shape != whole[name].shape or (mine and list(mine) != list(labels.get(name, mine))):
                raise ValueError(f"{domain.like!r} must have the same columns as {whole[name].like!r}, to share {name}")


def with_shapes(domains: Mapping[str, Domain], rows: Mapping[str, Shape]) -> dict[str, Domain]:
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
