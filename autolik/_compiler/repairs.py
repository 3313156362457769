"""Rewrites that come before differentiation, where JAX would give no answer or a wrong one."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import GatherScatterMode
from jax.scipy import special as jax_special

from autolik import special
from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.library import replacement
from autolik.special._gamma_ratios import log_abs_beta

# The logarithms of primitives that JAX cannot differentiate twice.
_LOGS: dict[str, Callable[..., jax.Array]] = {
    "igamma": special.log_gammainc,
    "igammac": special.log_gammaincc,
    "regularized_incomplete_beta": special.log_betainc,
}
_COMPLEMENTS: dict[str, Callable[..., jax.Array]] = {
    "igamma": special.log_gammaincc,
    "igammac": special.log_gammainc,
    "regularized_incomplete_beta": special.log_betaincc,
}
_NUDGES = {"log": 1e-100, "log1p": 2.0**-53}


def mend_functions(outputs: list[Node]) -> list[Node]:
    for rule in (_take_logs_directly, _replace_function):
        outputs = graph.rewrite(outputs, rule)
    return outputs if jax.__version_info__ >= (0, 12) else _replace_betaln(outputs)


def guard_logs(output: Node, params: Collection[Node]) -> Node:
    """Keep y * log(p) at zero where y is, even if p has rounded to zero, as fitted probabilities do.

    The NaN would otherwise pass for an edge of the support. Moving p by the least amount costs less than a `where`.
    """

    def rule(node: Node) -> Node:
        for factor, log in (node.args, node.args[::-1]) if node.op == "mul" and not as_xlogy(node) else ():
            mixed = log.op in _NUDGES and log.depends_on(params) and not log.inputs.issubset(params)
            if mixed and factor.inputs and not factor.depends_on(params) and factor.shape == log.shape:
                nudge = graph.call(lambda y, least=_NUDGES[log.op]: jnp.where(y == 0, least, 0.0), factor)
                return factor * graph.substitute([log], {log.args[0]: log.args[0] + nudge})[0]
        return node

    return graph.rewrite([output], rule)[0]


def as_xlogy(node: Node) -> tuple[Node, Node] | None:
    """If the node is `xlogy` or `xlog1py`, its factor and its logarithm without the guard."""
    for factor, log in (node.args, node.args[::-1]) if node.op == "mul" else ():
        if log.op in _NUDGES and (guard := log.args[0]).op == "select_n":
            product = special.xlogy if log.op == "log" else special.xlog1py
            if graph.call(product, factor, guard.args[1]) is node:
                return factor, graph.substitute([log], {guard: guard.args[1]})[0]
    return None


def _take_logs_directly(node: Node) -> Node:
    """log(p), log(1 - p) and log1p(-p) of an incomplete function, which would underflow in the tails."""
    match node.op, node.args:
        case "log", [p]:
            return _log_of_tail(p, complement=False) or node
        case "log1p", [Node(op="neg", args=[p])]:
            return _log_of_tail(p, complement=True) or node
    return node


def _log_of_tail(p: Node, complement: bool) -> Node | None:
    match p.op, p.args:
        case op, _ if op in _LOGS:
            return _call((_COMPLEMENTS if complement else _LOGS)[op], p)
        case "sub", [one, q] if one.equals(1) and q.shape == p.shape:
            return _log_of_tail(q, not complement)
        case "select_n", [test, *sides] if any(logs := [_log_of_tail(side, complement) for side in sides]):
            plain = (lambda q: jnp.log1p(-q)) if complement else jnp.log
            chosen = [log or graph.call(plain, side) for log, side in zip(logs, sides, strict=True)]
            return graph.call(jax.lax.select_n, test, *chosen)
    return None


def _replace_function(node: Node) -> Node:
    if node.op in _LOGS:
        return _call(lambda *args: jnp.exp(_LOGS[node.op](*args)), node)
    if node.op == "result" and (better := replacement(node.args[0].params)):
        return _call(better, node.args[0])
    return _rewrite_bodies(node, lambda outputs, _: mend_functions(outputs)) if node.op in graph.CONTROL_FLOW else node


def _rewrite_bodies(node: Node, change: Callable[[list[Node], list[Node]], list[Node]]) -> Node:
    """Control flow in which each body computes `change(outputs, inputs)`."""

    def rewrite(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(rewrite, param))
        if not hasattr(param, "in_avals"):
            return param
        inputs = [graph.variable(aval.shape, aval.dtype) for aval in param.in_avals]
        outputs = change(graph.splice(param, inputs), inputs)
        # A body may hold no constants, but a jitted function inside it may.
        body = jax.jit(lambda *args: graph.evaluate(outputs, dict(zip(inputs, args, strict=True))))
        return jax.make_jaxpr(lambda *args: body(*args))(*param.in_avals)

    assert node.primitive
    params = {key: rewrite(value) for key, value in node.params.items()}
    return graph.apply(node.primitive, node.args, params, node.shape, node.dtype)


def _replace_betaln(outputs: list[Node]) -> list[Node]:
    """Before JAX 0.12, betaln has only six digits, and is inlined. It begins by ordering its arguments."""
    for node in list(graph.walk(outputs)):
        if node.op == "min" and node.dtype == np.float64 and "lgamma" in graph.operations(outputs):
            outputs = graph.substitute(outputs, {_call(jax_special.betaln, node): _call(log_abs_beta, node)})
    return outputs


def _call(function: Callable[..., jax.Array], like: Node) -> Node:
    return graph.call(function, *like.args)


class Overrun(NamedTuple):
    happens: Node
    shows: bool  # what is looked up becomes NaN, which an integer or a boolean cannot


def check_indices(outputs: list[Node], data: Collection[Node]) -> tuple[list[Node], list[Overrun]]:
    """Make an index from the data give NaN when out of range, where JAX would take the nearest entry.

    The overruns that are returned are those outside control flow.
    """
    overruns = []

    def from_data(nodes: Sequence[Node]) -> bool:
        inputs = frozenset().union(*(node.inputs for node in nodes))
        return bool(inputs) and inputs.issubset(data)

    def check_body(args: Sequence[Node], outputs: list[Node], inputs: list[Node]) -> list[Node]:
        passed = zip(inputs, args[len(args) - len(inputs) :], strict=True)  # a cond's first argument is its test
        return check_indices(outputs, [inner for inner, outer in passed if from_data([outer])])[0]

    def rule(node: Node) -> Node:
        if node.op in ("scan", "cond"):
            return _rewrite_bodies(node, partial(check_body, node.args))
        if not node.primitive or node.op not in ("dynamic_slice", "gather") or not from_data(node.args[1:]):
            return node
        array, *indices = node.args
        last = np.subtract(array.shape, node.params["slice_sizes"])
        if node.op == "gather":
            if node.params["mode"] == GatherScatterMode.CLIP or _fills_on_purpose(node):
                return node
            last = last[list(node.params["dimension_numbers"].start_index_map)]

        def out_of_range(*given: jax.Array) -> jax.Array:
            index = given[0] if node.op == "gather" else jnp.stack(given)
            return jnp.any((index < 0) | (index > last))

        overrun = Overrun(graph.call(out_of_range, *indices), node.dtype == np.float64)
        overruns.append(overrun)
        if not overrun.shows:
            return node
        if node.op == "gather":
            filling = {**node.params, "mode": GatherScatterMode.FILL_OR_DROP, "fill_value": np.nan}
            return graph.apply(node.primitive, node.args, filling, node.shape, node.dtype)
        return graph.call(lambda bad, found: jnp.where(bad, np.nan, found), overrun.happens, node)

    return graph.rewrite(outputs, rule), overruns


def _fills_on_purpose(gather: Node) -> bool:
    fill = gather.params["fill_value"]
    return gather.dtype == np.float64 and fill is not None and not np.isnan(fill)
