"""Calls a user's function on abstract values, and repairs and checks the result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.borrowing import returning_arrays
from autolik._compiler import graph, precision, repairs
from autolik._compiler.columns import Argument, NotScalarError, Typing, find_typing
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._compiler.indices import check_indices, overrun_faults
from autolik._parameters.layout import Layout
from autolik._snapshot import snapshot
from autolik._types import Function


def trace(
    function: Callable[..., Any], role: str, layout: Layout, arguments: Sequence[Argument] = (), vector: bool = False
) -> Density:
    """Trace `function(**parameters, **data)`, with the present values of all that it reads. `role` is its name.

    It must return one number, unless it is a function of ours that gives a `vector`.
    """
    dtype = jnp.result_type(float)
    params = {name: graph.named(name, domain.shape, dtype) for name, domain, _ in layout}
    data = {argument.name: graph.named(argument.name, argument.shape, dtype) for argument in arguments}
    attempt = partial(_attempt, function if vector else partial(_scalar, function), params, data)
    with snapshot(function).tracing():
        typed = partial(find_typing, attempt, role, arguments, layout.designs)
        output, typing = precision.without_narrowing(typed, role)
    (checked,), overruns = check_indices([output], params.values())
    centre = {params[name]: graph.constant(x, dtype) for name, x in layout.unflatten(layout.centre).items()}

    whole = {name: graph.call(lambda x: x % 1 != 0, data[name]) for name, kind in typing.casts.items() if kind is int}
    faults = {f"{name!r} is used as an index, but is not a whole number": bad for name, bad in whole.items()}
    for name, support in ((argument.name, argument.support) for argument in arguments if argument.support):
        message = f"{name!r} is not {support.describe()}, as the model's response says"
        faults[message] = graph.call(support.excludes, data[name])
    for bad, culprits in overrun_faults(overruns, output, checked, centre):
        names = " or ".join(repr(name) for name, node in data.items() if node in culprits.inputs) or "a loop"
        message = (
            f"{names} indexes past the end of an array, or before its start. Indices count from 0, and pandas codes a "
            "missing category as -1: make that NaN. To count from the end, write i % n; to skip an update, mode='drop'"
        )
        faults[message] = graph.call(jnp.logical_or, faults.get(message, bad), bad)
    (repaired,) = repairs.repair([repairs.unless_given_up(checked)], params.values())
    return Density(repaired, params, data, faults, arguments)


def _scalar(function: Function, /, **values: jax.Array) -> jax.Array:
    returned = function(**values)
    if not isinstance(returned, jax.Array | np.ndarray | np.number | float | int):
        raise NotScalarError(f"a {type(returned).__name__}")
    if np.size(returned) != 1:
        raise NotScalarError(f"an array of shape {np.shape(returned)}")
    return jnp.asarray(returned, float).reshape(())


def _attempt(function: Function, params: Mapping[str, Node], data: Mapping[str, Node], typing: Typing) -> Node:
    with returning_arrays() as note:
        return graph.call(lambda values, row: typing.call(partial(function, **values), row), params, data, inspect=note)
