"""Models made from a model: normalised, censored or truncated.

Their densities are f / ∫ f; P(low ≤ X ≤ high), or f where the two are equal; and f / P(a ≤ X ≤ b).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import jax.numpy as jnp
from jax import Array

from autolik._declaration.declaration import Censoring, Declaration, Limit
from autolik._law.law import Law, interior, within
from autolik._parameters.domains import Domain
from autolik._signatures import REQUIRED, call_by_name, signature, with_signature
from autolik._types import Function


def normalized(declaration: Declaration) -> Declaration:
    """Divide the density by its integral over the response."""
    _scalar_response(declaration, "normalize=True")
    return replace(declaration, logpdf=_signed(partial(_normalized_logpdf, declaration), declaration, "normalized"))


def censored(declaration: Declaration) -> Declaration:
    """Replace the response by `low` and `high`, between which it is known to lie."""
    name, _ = _scalar_response(declaration, "censored()")
    if taken := sorted({"low", "high"} & (_arguments(declaration).keys() - {name})):
        raise ValueError(f"censored() gives the response as 'low' and 'high', but the model already uses {taken[0]!r}")
    logpdf = _signed(partial(_censored_logpdf, declaration), declaration, "censored", add=("low", "high"), drop=name)
    start = partial(_censored_start, declaration) if callable(declaration.start) else declaration.start
    kept: Any = {"log_prior": declaration.log_prior, "groups": declaration.groups, "expected": declaration.expected}
    return Declaration(logpdf, declaration.params, start, censored=True, **kept)


def censored_at(declaration: Declaration, below: Limit, at: Limit) -> Declaration:
    """A response of `at` or more is known only to be so, and likewise one of `below` or less."""
    _scalar_response(declaration, "censored()")
    censoring = Censoring(declaration, _limit(declaration, "below", below), _limit(declaration, "at", at))
    if not isinstance(below, str) and not isinstance(at, str) and below >= at:
        raise ValueError(f"below={below} must be less than at={at}")
    columns = [limit for limit in (below, at) if isinstance(limit, str)]
    logpdf = _signed(partial(_limited_logpdf, censoring), declaration, "censored", add=columns)
    return replace(declaration, logpdf=logpdf, logcdf=None, logsf=None, censoring=censoring)


def truncated(declaration: Declaration, low: Limit = -math.inf, high: Limit = math.inf) -> Declaration:
    """Condition on the response lying from `low` to `high`, ends included."""
    name, support = _scalar_response(declaration, "truncated()")
    if declaration.expected:
        raise ValueError("truncated() must come before extended(), whose mean is that of the rows that are seen")
    limits = (_limit(declaration, "low", low), _limit(declaration, "high", high))
    known = (-math.inf if isinstance(low, str) else low, math.inf if isinstance(high, str) else high)
    first, last = within(support, *known)
    if not (first <= last if support.discrete else first < last):
        raise ValueError(f"no value of {name!r}, which is {support.describe()}, lies between low={low} and high={high}")

    def signed(function: Function) -> Function:
        columns = [limit for limit in limits if isinstance(limit, str)]
        return _signed(partial(function, declaration, limits), declaration, "truncated", add=columns)

    has_tails = declaration.logcdf or declaration.logsf
    return replace(
        declaration,
        logpdf=signed(_truncated_logpdf),
        response={name: replace(support, low=first, high=last)},
        sample=None,
        logcdf=signed(_truncated_logcdf) if has_tails else None,
        logsf=signed(_truncated_logsf) if has_tails else None,
    )


def _normalized_logpdf(declaration: Declaration, /, **values: Any) -> Array:
    y, law = _split(declaration, values)
    return law.logpdf(y) - law.integrate(law.support.low, law.support.high)


def _censored_logpdf(declaration: Declaration, /, *, low: Array, high: Array, **values: Any) -> Array:
    law = _law(declaration, values)
    low, high = jnp.asarray(low, float), jnp.asarray(high, float)
    exact = low == high
    # Each kind of row gives the other kind's formula something harmless, to keep NaN out of the derivatives.
    y = jnp.where(exact, low, jnp.nan_to_num(_typical(law.support, low, high), nan=interior(law.support)))
    log_density = jnp.where(law.support.excludes(y), math.nan, law.logpdf(y))
    return jnp.where(exact, log_density, law.log_mass(low, jnp.where(exact, math.inf, high)))


def _limited_logpdf(censoring: Censoring, /, **values: Any) -> Array:
    (y, law), (below, at) = _split(censoring.uncensored, values), censoring.limits(values)
    low, high = y <= below, y >= at
    found = law.logpdf(y)
    if censoring.at != math.inf:
        found = jnp.where(high, law.log_mass(at, math.inf), found)
    if censoring.below != -math.inf:
        found = jnp.where(low, law.log_mass(-math.inf, below), found)
    return found


def _censored_start(declaration: Declaration, /, *, low: Array, high: Array, **columns: Array) -> Any:
    assert callable(declaration.start)
    ((name, support),) = declaration.response.items()
    y = _typical(support, low, high)
    columns[name] = jnp.where(jnp.isnan(y), jnp.nanmean(y), y)
    return call_by_name(declaration.start, "start", **columns)


def _typical(support: Domain, low: Array, high: Array) -> Array:
    """The middle of a range, or its one finite end, or NaN if it has none."""
    low, high = within(support, low, high)
    middle = jnp.where(jnp.isinf(low), high, jnp.where(jnp.isinf(high), low, (low + high) / 2))
    return jnp.where(jnp.isinf(middle), math.nan, jnp.floor(middle) if support.discrete else middle)


def _truncated_logpdf(declaration: Declaration, limits: Sequence[Limit], /, **values: Any) -> Array:
    y, law = _split(declaration, values)
    low, high = _read(limits, values)
    return jnp.where((y < low) | (y > high), -math.inf, law.logpdf(y)) - law.log_mass(low, high)


def _truncated_logcdf(declaration: Declaration, limits: Sequence[Limit], /, **values: Any) -> Array:
    y, law = _split(declaration, values)
    low, high = _read(limits, values)
    return jnp.where(y < low, -math.inf, law.log_mass(low, jnp.clip(y, low, high))) - law.log_mass(low, high)


def _truncated_logsf(declaration: Declaration, limits: Sequence[Limit], /, **values: Any) -> Array:
    y, law = _split(declaration, values)
    low, high = _read(limits, values)
    above = jnp.floor(y) + 1 if law.support.discrete else y
    return jnp.where(above > high, -math.inf, law.log_mass(jnp.clip(above, low, high), high)) - law.log_mass(low, high)


def _split(declaration: Declaration, values: Mapping[str, Any]) -> tuple[Array, Law]:
    """The response, and its distribution given all else that the original model takes."""
    (name,) = declaration.response
    others = _arguments(declaration).keys() - {name}
    return values[name], _law(declaration, {key: value for key, value in values.items() if key in others})


def _law(declaration: Declaration, values: Mapping[str, Any]) -> Law:
    return declaration.law(lambda function, role, response: call_by_name(function, role, **values, **response))


def _read(limits: Sequence[Limit], values: Mapping[str, Any]) -> list[Any]:
    return [jnp.asarray(values[limit], float) if isinstance(limit, str) else limit for limit in limits]


def _limit(declaration: Declaration, role: str, limit: object) -> Limit:
    if isinstance(limit, Real) and not math.isnan(limit):
        return float(limit)
    if not isinstance(limit, str) or not limit.isidentifier():
        raise ValueError(f"{role} must be a number, or a column name that is a Python identifier, not {limit!r}")
    if limit in declaration.params or limit in declaration.response:
        raise ValueError(f"{role}={limit!r} must name a column of limits, not a parameter or the response")
    return limit


def _scalar_response(declaration: Declaration, feature: str) -> tuple[str, Domain]:
    if declaration.parts:
        raise ValueError(f"{feature} must come before combine()")
    declaration.require_rows(feature)
    if declaration.censoring:
        raise ValueError(f"{feature} must come before censoring. For two limits, write censored(below=..., at=...)")
    if not declaration.has_scalar_response:
        raise ValueError(f"{feature} needs a model with one scalar response, as in response={{'x': al.positive()}}")
    return next(iter(declaration.response.items()))


def _arguments(declaration: Declaration) -> dict[str, Any]:
    """The default of each data argument and parameter."""
    declared = signature(declaration.logpdf).parameters
    defaults = {name: declared[name].default for name in declaration.wanted.optional}
    return dict.fromkeys([*declaration.wanted.required, *declaration.params], REQUIRED) | defaults


def _signed(function: Any, declaration: Declaration, kind: str, add: Sequence[str] = (), drop: str = "") -> Function:
    """Give a function of keywords the arguments of the model's logpdf, with some changes."""
    arguments = {name: default for name, default in _arguments(declaration).items() if name != drop}
    name = f"{kind} {getattr(declaration.logpdf, '__name__', 'logpdf')}"
    return with_signature(function, arguments | dict.fromkeys(add, REQUIRED), name)
