"""A regression with an intercept for each group, which is added to its `offset`."""

from dataclasses import replace
from functools import partial
from typing import Any

from autolik._declaration.declaration import Declaration
from autolik._parameters.domains import Per, positive, real
from autolik._signatures import REQUIRED, arguments, call_by_name, signature, with_signature
from autolik._types import Function


def with_intercepts(declaration: Declaration, per: Per, name: str, sd: str | None) -> Declaration:
    taken = [*declaration.params, *(one for names in declaration.wanted for one in names)]
    if "offset" not in taken or per is None:
        raise ValueError("with_intercepts needs a column of labels, and a density that takes an offset to add them to")
    if declaration.censoring:
        raise ValueError("with_intercepts must come before censored(at=...)")
    if clashes := {name, sd}.intersection(taken):
        raise ValueError(f"the model already has {clashes.pop()!r}: give these intercepts another name= and sd=")

    def shifted(function: Function | None) -> Function | None:
        """One that cannot take the offset is dropped, and quadrature does its job."""
        if function is None or "offset" not in (named := arguments(function, "logpdf")[0]):
            return None
        declared = signature(function).parameters
        defaults = {
            one: declared[one].default if one in named else REQUIRED for one in (*named, *declaration.params, name)
        }
        called = partial(_shifted, function, name, 0 if named["offset"] else defaults["offset"])
        return with_signature(called, defaults, getattr(function, "__name__", "logpdf"))

    functions: Any = {role: shifted(getattr(declaration, role)) for role in ("logpdf", "sample", "logcdf", "logsf")}
    params = {**declaration.params, **({sd: positive()} if sd else {}), name: real(per=per)}
    groups = replace(declaration.groups, random={**declaration.groups.random, **({name: sd} if sd else {})})
    return replace(declaration, params=params, groups=groups, **functions)


def _shifted(function: Function, name: str, default: Any, /, **values: Any) -> Any:
    return call_by_name(function, "logpdf", **values | {"offset": values.get("offset", default) + values[name]})
