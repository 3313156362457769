"""Rewrites that come before differentiation, where JAX would give no answer or a wrong one."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from autolik import special
from autolik._backend.library import is_weighted_logsumexp, replacement
from autolik._backend.odeint import has_given_up, integrates
from autolik._compiler import graph
from autolik._compiler.exactness import keep_exact
from autolik._compiler.extremes import zero_times_infinity
from autolik._compiler.graph import Node
from autolik.special._elementwise import UNCOMPUTED
from autolik.special._tails import from_zero

_INCOMPLETE = ("igamma", "igammac", "regularized_incomplete_beta")  # JAX cannot differentiate these twice
_NUDGES = {"log": 1e-100, "log1p": 2.0**-53}


def repair(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
    def in_bodies(node: Node) -> Node:
        return graph.rewrite_bodies(node, repair) if node.op in graph.CONTROL_FLOW else node

    outputs = graph.rewrite(outputs, in_bodies)
    outputs = _agree_at_ties(keep_exact(graph.rewrite(outputs, _open_weighted_sum), params))
    for rule in (_keep_slope_at_zero_weight, _take_logs_directly, _replace_function):
        outputs = graph.rewrite(outputs, rule)
    outputs = graph.rewrite(outputs, lambda n: n if n.depends_on(params) else zero_times_infinity(n, params))
    return _guard_logs(outputs, params)


def unless_given_up(output: Node) -> Node:
    """`UNCOMPUTED` wherever `odeint` gave up, even if the density goes on to hide its NaN."""
    for node in list(graph.walk([output])):
        if node.op == "result" and node.dtype == np.float64 and integrates(node.args[0].params):
            output = graph.call(lambda value, part: jnp.where(has_given_up(part), UNCOMPUTED, value), output, node)
    return output


def _guard_logs(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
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

    return graph.rewrite(outputs, rule)


def without_log_guards(node: Node) -> Node:
    """A rule for `rewrite`, for what only reads the form of y * log(p)."""
    if product := as_xlogy(node):
        return product[0] * product[1]
    if node.op in _NUDGES and node.args[0].op == "add":
        for kept, nudge in (node.args[0].args, node.args[0].args[::-1]):
            if nudge.op == "select_n" and nudge.args[1].equals(0) and nudge.args[2].equals(_NUDGES[node.op]):
                return graph.rebuild(node, [kept])
    return node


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
        case op, _ if op in _INCOMPLETE:
            return _call(partial(_log_incomplete, upper=complement != (op == "igammac")), p)
        case "sub", [one, q] if one.equals(1) and q.shape == p.shape:
            return _log_of_tail(q, not complement)
        case "select_n", [test, *sides] if any(logs := [_log_of_tail(side, complement) for side in sides]):
            plain = (lambda q: jnp.log1p(-q)) if complement else jnp.log
            chosen = [log or graph.call(plain, side) for log, side in zip(logs, sides, strict=True)]
            return graph.call(jax.lax.select_n, test, *chosen)
    return None


def _replace_function(node: Node) -> Node:
    if node.op in _INCOMPLETE:
        return _call(partial(_incomplete, upper=node.op == "igammac"), node)
    if node.op == "result" and (better := replacement(node.args[0].params)):
        return _call(better, node.args[0])
    return node


def _incomplete(*args: jax.Array, upper: bool) -> jax.Array:
    """The log of an empty tail has no slope to give, so at 0 that comes from the other tail."""
    *shapes, x = args
    tail = jnp.exp(_log_incomplete(*args, upper=upper))
    at_zero = (x == 0) & (tail == 0) & (shapes[-1] < np.inf)
    return tail if upper else jnp.where(at_zero, 1 - jnp.exp(from_zero(x, *shapes)), tail)


def _log_incomplete(*args: jax.Array, upper: bool) -> jax.Array:
    """The log of a tail of the gamma or the beta distribution, also at a shape of 0 or infinity, as JAX allows."""
    if len(args) == 2:
        a, x = args
        log_tail = (special.log_gammaincc if upper else special.log_gammainc)(a, x)
        full, empty = (a == 0) & (x > 0), (a == np.inf) & (x >= 0) & (x < np.inf)
    else:
        a, b, x = args
        log_tail = (special.log_betaincc if upper else special.log_betainc)(a, b, x)
        valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & (a != b)
        at_zero, at_one = valid & ((a == 0) | (b == np.inf)), valid & ((b == 0) | (a == np.inf))  # where the mass lies
        full, empty = (at_zero & (x > 0)) | (at_one & (x == 1)), (at_zero & (x == 0)) | (at_one & (x < 1))
    return jnp.where(empty if upper else full, 0, jnp.where(full | empty, -np.inf, log_tail))


def _open_weighted_sum(node: Node) -> Node:
    return graph.open_custom_rule(node) if node.op == "result" and is_weighted_logsumexp(node.args[0].params) else node


def _keep_slope_at_zero_weight(node: Node) -> Node:
    """`logsumexp` hides the terms whose weight is 0, and with them its slope in that weight."""
    for term, weight in (node.args, node.args[::-1]) if node.op == "mul" else ():
        match term:
            case Node(op="exp", args=[Node(op="sub", args=[Node(op="select_n", args=[test, hidden, log]), largest])]):
                if test.op == "ne" and test.args[0] is weight and weight.inputs and hidden.equals(-np.inf):
                    return graph.call(_with_hidden_terms, test, term, log, largest) * weight
    return node


def _with_hidden_terms(shown: jax.Array, term: jax.Array, log: jax.Array, largest: jax.Array) -> jax.Array:
    gap = log - largest
    return jnp.where(shown, term, jnp.exp(jnp.where(gap < np.log(np.finfo(gap.dtype).max) / 2, gap, -np.inf)))


def _agree_at_ties(outputs: Sequence[Node]) -> list[Node]:
    """Smooth functions are made from max(x, 0) and abs(x), as NumPyro's logits are. At 0, JAX takes the slope on the
    right for one, and the mean of both slopes for the other."""
    folded = {node.args[0] for node in graph.walk(outputs) if node.op == "abs"}

    def rule(old: Node, node: Node) -> Node:
        for i in (0, 1) if node.op in ("max", "min") else ():
            x = old.args[i]
            mirrored = (x.op == "neg" and x.args[0] in folded) or (x.dtype == node.dtype and -x in folded)
            if old.args[1 - i].equals(0) and x.shape == node.shape and (x in folded or mirrored):
                kept_at_tie = (node.op == "max") == (x in folded)
                tests = (jnp.less_equal, jnp.less) if node.op == "max" else (jnp.greater_equal, jnp.greater)
                beyond = tests[kept_at_tie]
                return graph.call(lambda x, beyond=beyond: jnp.where(beyond(x, 0), 0, x), node.args[i])
        return node

    return graph.revise(outputs, rule)


def _call(function: Callable[..., jax.Array], like: Node) -> Node:
    return graph.call(function, *like.args)
