"""What the undocumented parts of a jaxpr hold."""

from collections.abc import Iterator, Mapping
from typing import Any


def bodies(params: Mapping[str, Any]) -> Iterator[Any]:
    """The jaxprs among a primitive's parameters, and those nested in them at any depth."""
    for param in params.values():
        for body in param if isinstance(param, tuple) else [param]:
            if hasattr(body, "eqns"):
                yield body
                for eqn in body.eqns:
                    yield from bodies(eqn.params)


def source(body: Any) -> tuple[str, str]:
    """The name and the place of the function that a jaxpr was traced from."""
    name, _, place = (getattr(body, "jaxpr", body).debug_info.func_src_info or "").partition(" at ")
    return name, place
