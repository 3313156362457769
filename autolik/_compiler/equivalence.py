"""Tells whether two traces compute the same, though each has objects of its own for the bodies of its loops."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autolik._compiler import graph
from autolik._compiler.graph import Node


def structure(outputs: Iterable[Node]) -> list[Any]:
    places: dict[Node, int] = {}
    steps = []
    for node in graph.walk(outputs):
        places[node] = len(places)
        leaf = node if node.op in ("input", "constant") else node.value  # equal ones are one node
        steps.append((node.op, node.shape, leaf, [places[arg] for arg in node.args], _of_param(dict(node.params))))
    return steps


def _of_param(param: Any) -> Any:
    if hasattr(param, "eqns"):
        return _of_body(param)
    if isinstance(param, dict):
        return {name: _of_param(part) for name, part in param.items()}
    if isinstance(param, tuple):
        return [*map(_of_param, param)]
    # A rule for derivatives is made anew each time. It is taken to go with the function that it is for.
    return type(param) if callable(param) or hasattr(param, "call_wrapped") else param


def _of_body(closed: Any) -> list[Any]:
    jaxpr = getattr(closed, "jaxpr", closed)
    made = [*jaxpr.constvars, *jaxpr.invars, *(var for eqn in jaxpr.eqns for var in eqn.outvars)]
    places = {var: place for place, var in enumerate(made)}

    def read(variables: Iterable[Any]) -> list[Any]:
        return [np.asarray(var.val).tobytes() if hasattr(var, "val") else places[var] for var in variables]

    steps = [(eqn.primitive, read(eqn.invars), _of_param(eqn.params)) for eqn in jaxpr.eqns]
    constants = [graph.constant(value, value.dtype) for value in getattr(closed, "consts", ())]
    return [[var.aval for var in made], constants, steps, read(jaxpr.outvars)]
