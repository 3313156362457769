"""Users' functions are called by keyword, with the arguments that they name."""

import inspect
from annotationlib import Format
from collections.abc import Mapping, Sequence
from typing import Any

from autolik._types import Function

REQUIRED = inspect.Parameter.empty


def signature(function: Function) -> inspect.Signature:
    """Its annotations are left as text, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def by_name(function: Function, role: str, offered: Sequence[str]) -> Function:
    """A function that takes all that is offered, by keyword, and passes on what this one asks for."""
    named, takes_any = arguments(function, role)
    if unknown := [name for name, required in named.items() if required and name not in offered]:
        raise ValueError(
            f"{role} takes {unknown[0]!r}, but its arguments must be among {', '.join(map(repr, offered))}"
        )
    return lambda **values: function(**{name: value for name, value in values.items() if takes_any or name in named})


def call_by_name(function: Function, role: str, /, **offered: Any) -> Any:
    return by_name(function, role, list(offered))(**offered)


def arguments(function: Function, role: str) -> tuple[dict[str, bool], bool]:
    """Whether each named argument is required, and whether any keyword is accepted."""
    if not callable(function):
        raise ValueError(f"{role} must be a function, not a {type(function).__name__}")
    found = signature(function).parameters.values()
    if by_position := [arg.name for arg in found if arg.kind is arg.POSITIONAL_ONLY and arg.default is arg.empty]:
        raise ValueError(f"{role} is called by keyword, but its argument {by_position[0]!r} is positional only")
    keywords = [arg for arg in found if arg.kind in (arg.POSITIONAL_OR_KEYWORD, arg.KEYWORD_ONLY)]
    named = {arg.name: arg.default is arg.empty for arg in keywords}
    return named, any(arg.kind is arg.VAR_KEYWORD for arg in found)


def with_signature(function: Any, defaults: Mapping[str, Any], name: str) -> Function:
    """Give a function of keywords these arguments, each with a default or else `REQUIRED`."""
    keyword = inspect.Parameter.KEYWORD_ONLY
    function.__name__ = name
    function.__signature__ = inspect.Signature([inspect.Parameter(n, keyword, default=x) for n, x in defaults.items()])
    return function
