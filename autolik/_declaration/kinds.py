"""Models made by adding to a log-likelihood: a prior, the chance of the number of rows, or another model's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from autolik._data.parts import part_column
from autolik._declaration import conditioning
from autolik._declaration.declaration import Declaration
from autolik._declaration.uncensored import uncensored
from autolik._parameters.domains import Domain
from autolik._signatures import REQUIRED, arguments, call_by_name, signature, with_signature
from autolik._types import Function


def with_prior(declaration: Declaration, log_prior: Function) -> Declaration:
    arguments(log_prior, "log_prior")  # which refuses what is not a function
    alone = replace(declaration, log_prior=log_prior)
    return replace(declaration, log_prior=_summed([*_priors(declaration), *_priors(alone)]))


def extended(declaration: Declaration, expected: Function, params: Mapping[str, Domain] | None) -> Declaration:
    declaration.require_fixed_rows("extended()")
    declaration.require_no_latent("extended()")
    if not isinstance(params := {} if params is None else params, Mapping):
        raise ValueError("params must map names to domains, as in {'events': al.positive()}")
    if taken := [name for name in params if name in declaration.params or name in declaration.data_names]:
        raise ValueError(f"the model already has {taken[0]!r}: params= is for those that only the mean uses")
    named, takes_any = arguments(expected, "expected")
    if not takes_any and (unused := [name for name in params if name not in named]):
        raise ValueError(f"params names {unused[0]!r}, but expected takes only {', '.join(map(repr, named))}")
    if (plain := uncensored(declaration)) is declaration:
        return replace(declaration, params={**declaration.params, **params}, expected=expected)
    # The model before censoring must have the new parameters too.
    plain, scheme = extended(replace(plain, log_prior=declaration.log_prior), expected, params), declaration.censoring
    return conditioning.censored_at(plain, scheme.below, scheme.at) if scheme else conditioning.censored(plain)


def combined(parts: Mapping[str, Declaration]) -> Declaration:
    """A parameter that is `like` a column takes its length from the first part that has it."""
    params: dict[str, Domain] = {}
    for name, part in parts.items():
        if not name.isidentifier():
            raise ValueError(f"the name of a part must be a Python identifier, not {name!r}")
        if part.parts:
            raise ValueError(f"{name} is itself combined: give all the parts in one call")
        if part.joint:
            raise ValueError(f"{name} has joint=True, and cannot be a part. Write it with state=, or as one long row")
        part.require_no_latent(f"the part {name}")
        for param, domain in part.params.items():
            known = params.setdefault(param, replace(domain, like=domain.like and part_column(name, domain.like)))
            if replace(known, like=known.like and domain.like) != domain or (known.like and not domain.like):
                raise ValueError(f"{param!r} is one parameter, but {name} gives it another domain than an earlier part")
    for name, part in parts.items():
        if clashes := params.keys() & part.data_names:
            raise ValueError(
                f"{min(clashes)!r} is a parameter of one part, but data in {name}. Add it to that part's params, or "
                "rename it"
            )
    prior = _summed([one for part in parts.values() for one in _priors(part)])
    response = {part_column(name, x): domain for name, part in parts.items() for x, domain in part.response.items()}
    response = response if all(part.response for part in parts.values()) else {}
    return Declaration(_no_density, params, response=response, log_prior=prior, parts=tuple(parts.items()))


def _no_density(**values: Any) -> Any:
    raise ValueError("a combined model has no density of one row: each of its parts has its own")


def _priors(declaration: Declaration) -> Sequence[Function]:
    prior = declaration.log_prior
    return prior.args[0] if isinstance(prior, partial) and prior.func is _sum_of else [prior] if prior else []


def _summed(priors: Sequence[Function]) -> Function | None:
    """One function that comes twice counts once."""
    if len(priors := tuple(dict.fromkeys(priors))) < 2:
        return priors[0] if priors else None
    defaults: dict[str, Any] = {}
    for prior in priors:
        named, takes_any = arguments(prior, "log_prior")
        if takes_any:
            raise ValueError("a log_prior that is added to another must name its arguments, with no **")
        declared = signature(prior).parameters
        defaults |= {name: declared[name].default for name in named if defaults.get(name) is not REQUIRED}
    return with_signature(partial(_sum_of, priors), defaults, "log_prior")


def _sum_of(priors: Sequence[Function], /, **values: Any) -> Any:
    return sum(call_by_name(prior, "log_prior", **values) for prior in priors)
