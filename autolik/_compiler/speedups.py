"""Rewrites that come after differentiation, and trade slow primitives for fast ones."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.entries import write_out
from autolik._compiler.graph import Node, call
from autolik.special import _stirling

_PI_REMAINDER = math.sin(math.pi)  # what the float lacks of pi
_STEPS = ("floor", "ceil", "round", "rem", "eq", "ne")


def speed_up(outputs: Sequence[Node], params: Sequence[Node]) -> list[Node]:
    outputs = write_out(graph.rewrite(outputs, graph.open_custom_rule), params)
    # Quotients and powers of data alone, and those that feed a step, keep their last digit: 49 * (1 / 49) is below 1.
    steps = [node for node in graph.walk(outputs) if node.op in _STEPS or node.dtype == np.int64]
    exact = {node: node for node in graph.walk(steps) if node.op in ("div", "pow")}

    def faster(node: Node) -> Node:
        if node.dtype != np.float64:
            return node
        node = _faster_function(node)
        return _share_reciprocals(_faster_elementary(node)) if node.depends_on(params) else node

    return graph.rewrite(outputs, faster, exact)


def with_fast_gamma(outputs: Sequence[Node]) -> list[Node]:
    """Only the rewrites that matter most, for code that runs seldom."""
    return graph.rewrite(outputs, _faster_function)


def _faster_function(node: Node) -> Node:
    match node.op, node.args:
        case _ if node.dtype != np.float64:
            pass
        case "lgamma", [x]:
            return call(_stirling.lgamma, x)
        case "digamma", [x]:
            return call(_stirling.digamma, x)
        case "polygamma", [order, x] if order.equals(1) and x.shape == node.shape:
            return call(_stirling.trigamma, x)
    return node


def _faster_elementary(node: Node) -> Node:
    match node.op, node.args:
        case "pow", [base, Node(op="constant", shape=(), value=exponent)] if abs(exponent) < 64 and exponent % 1 == 0:
            return call(partial(jax.lax.integer_pow, y=int(exponent)), base)
        case "pow", [base, exponent] if exponent.dtype == np.float64:
            return call(_power, base, exponent)
        case "log1p", [x]:
            return call(_log1p, x)
        case "logistic", [x]:
            return call(_logistic, x, _magnitude(x))
        case "abs", [x]:
            return _magnitude(x)
        case "sin" | "cos", [angle]:
            return call(partial(_wave, odd=node.op == "sin"), angle)
    return node


def _magnitude(x: Node) -> Node:
    """The same node for x and for -x."""
    negated = x.op == "neg" or (x.op == "sub" and x.args[0].equals(0) and x.args[1].shape == x.shape)
    return call(jnp.abs, x.args[-1] if negated else x)


def _power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    size = jnp.where((exponent == 0) | (base == 1), 1.0, jnp.exp(exponent * jnp.log(abs(base))))
    odd = jnp.floor(exponent / 2) * 2 != exponent
    sign = jnp.where(jnp.floor(exponent) == exponent, jnp.where(odd, -1.0, 1.0), np.nan)
    return jnp.where(base < 0, sign * size, size)


def _log1p(x: jax.Array) -> jax.Array:
    """A log, corrected for the rounding of 1 + x. The derivatives need the same reciprocal."""
    total = 1 + x
    correction = (x - (abs(total) - 1)) * jnp.reciprocal(total)  # without abs, XLA would cancel the ones
    return jnp.log(total) + jnp.where(jnp.isnan(correction), 0.0, correction)


def _logistic(x: jax.Array, magnitude: jax.Array) -> jax.Array:
    """From the same exponential as softplus, whose slope it is."""
    small = jnp.exp(-magnitude)
    return jnp.where(x > 0, 1.0, small) * jnp.reciprocal(1 + small)


def _wave(angle: jax.Array, odd: bool) -> jax.Array:
    """The sine or cosine, as good as the angle's own last digit. XLA calls the C library for each element."""
    turns = jnp.floor(angle * (1 / np.pi) + 0.5)
    rest = jnp.clip(angle - turns * np.pi - turns * _PI_REMAINDER, -2, 2)
    terms = [(-1) ** k / math.factorial(2 * k + odd) for k in range(11, -1, -1)]
    series = reduce(lambda total, term: total * (rest * rest) + term, terms)
    return (1 - 2 * (turns - 2 * jnp.floor(turns / 2))) * (rest * series if odd else series)


def _share_reciprocals(node: Node) -> Node:
    """Derivatives divide by the same few values again and again."""
    match node.op, node.args:
        case "div", [top, bottom] if bottom.inputs and not top.equals(1):
            return top * call(jnp.reciprocal, bottom)
        case "div", [_, bottom] if bottom.inputs and bottom.shape == node.shape:
            return call(jnp.reciprocal, bottom)
        case "integer_pow", [base] if node.params["y"] < -1:
            return call(lambda x: jnp.reciprocal(x) ** -node.params["y"], base)
    return node
