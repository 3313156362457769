"""Rewrites that come after differentiation, and trade slow primitives for fast ones."""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.fences import rounding_of_sum
from autolik._compiler import graph
from autolik._compiler.entries import write_out
from autolik._compiler.graph import Node, call
from autolik.special import _stirling
from autolik.special._elementwise import polynomial

# Pi / 2 in pieces. All but the last have 26 bits, so that their products with whole numbers of 27 bits are exact.
_QUARTER_TURN = (1.5707963407039642, -1.3909067675399456e-08, 6.123233932053594e-17, 6.36831716351095e-25)


def speed_up(outputs: Sequence[Node], params: Sequence[Node]) -> list[Node]:
    outputs = write_out(graph.rewrite(outputs, graph.open_custom_rule), params)
    exact = {node.args[0] for node in graph.walk(outputs) if node.op == "as_written" and len(node.args) == 1}

    def faster(old: Node, node: Node) -> Node:
        if old in exact:
            return node
        node = _faster_function(node)
        varies = node.dtype == np.float64 and node.depends_on(params)
        return _share_reciprocals(_faster_elementary(node)) if varies else node

    return graph.revise(outputs, faster)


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
    size = jnp.where((exponent == 0) | (abs(base) == 1), 1.0, jnp.exp(exponent * jnp.log(abs(base))))
    odd = jnp.floor(exponent / 2) * 2 != exponent
    whole = jnp.floor(exponent) == exponent
    sign = jnp.where(whole, jnp.where(odd, -1.0, 1.0), jnp.where(base == -np.inf, 1.0, np.nan))
    return jnp.where(base < 0, sign * size, size)


def _log1p(x: jax.Array) -> jax.Array:
    """A log, corrected for the rounding of 1 + x (Goldberg, 1991). The derivatives need the same reciprocal."""
    total = 1 + x
    correction = rounding_of_sum(x, total) * jnp.reciprocal(total)
    return jnp.log(total) + jnp.where(jnp.isnan(correction), 0.0, correction)


def _logistic(x: jax.Array, magnitude: jax.Array) -> jax.Array:
    """From the same exponential as softplus, whose slope it is."""
    small = jnp.exp(-magnitude)
    return jnp.where(x > 0, 1.0, small) * jnp.reciprocal(1 + small)


def _wave(angle: jax.Array, odd: bool) -> jax.Array:
    """The sine or cosine, by the reduction of Cody and Waite (1980) and two series. XLA's own is not vectorised."""
    many = jnp.round(angle * (2 / np.pi / 2**26)) * 2**26
    first, second, *others = _QUARTER_TURN
    rest = angle - many * first - many * second
    few = jnp.round((rest - many * others[0]) * (2 / np.pi))
    rest = rest - few * first - many * others[0] - few * second - many * others[1] - few * others[0] - few * others[1]
    rest = jnp.clip(rest, -1, 1)  # past 2**53 the quarters cannot be counted
    series = ([(-1) ** k / math.factorial(2 * k + power) for k in range(9)] for power in (1, 0))
    sine, cosine = (polynomial(terms, rest * rest) for terms in series)
    quarter = few + (not odd)
    quarter -= 4 * jnp.floor(quarter / 4)
    return jnp.where(quarter < 2, 1, -1) * jnp.where((quarter == 0) | (quarter == 2), rest * sine, cosine)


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
