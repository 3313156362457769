"""Reads from a scalar density's trace where a quadrature must look: its switches and its components."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from itertools import chain, combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.library import bodies, is_special, name_in_jax
from autolik._compiler import graph
from autolik._compiler.exactness import unmarked
from autolik._compiler.graph import Node
from autolik._quadrature import OfResponse, Outline

_MOST_ROOTS = 48  # each takes panels of its own
_MOST_UNROLLED = 64  # turns of a loop
_MOST_RIVALS = 8  # entries under one maximum, of which each pair is a switch
_PERIODIC_ROOTS = 8

_SHAPING = {"broadcast_in_dim", "reshape", "squeeze", "copy"}
_SCALING = _SHAPING | {"convert_element_type", "neg", "mul", "div"}
_POWERS = {"abs", "sign", "sqrt", "rsqrt", "cbrt", "square", "integer_pow", "pow"}
_MONOTONE = _SCALING | {"add", "sub", "log", "log1p", "exp", "expm1", "sqrt", "pow", "logistic", "tanh", "erf"}
_POSITIVE = {"exp", "exp2", "logistic", "cosh", "erfc", "abs", "square", "sqrt", "rsqrt"}
_SINGULAR_AT_ZERO = {"abs", "sign", "log", "sqrt", "rsqrt", "cbrt", "pow"}
_COMPARISONS = {"lt", "le", "gt", "ge", "max", "min"}
_SMOOTH_CALLS = {"logaddexp", "log_ndtr"}  # their branches are only there for accuracy


class _Sign(IntEnum):
    POSITIVE = 0
    CONSTANT = 1
    VARYING = 2


def outline(logpdf: OfResponse, jumps: Sequence[Any] = (), *, discrete: bool, positive: bool) -> Outline:
    """The outline of a function that may close over traced values. `positive` says that its argument is.

    `jumps` are values at which to cut, though the function itself is smooth there.
    """
    y = graph.variable()
    (output, *cuts), captured = _trace(lambda at: [logpdf(at), *(at - jump for jump in jumps)], y)
    reader = _Formula(y, graph.rewrite(unmarked([output]), lambda node: _open(node, y))[0], discrete, positive)
    switches = sorted(dict.fromkeys([*reader.switches(), *cuts]), key=lambda node: not node.depends_on(captured))
    components = reader.components()

    def function(nodes: Sequence[Node]) -> OfResponse:
        """All that does not depend on the argument is evaluated once, outside the loops of the quadrature."""
        fixed = graph.frontier(nodes, [y])
        given = dict(zip(fixed, graph.evaluate(fixed, captured), strict=True))
        return lambda at: jnp.concatenate([jnp.ravel(part) for part in graph.evaluate(nodes, given | {y: at})])

    hoisted = function([output])
    return Outline(
        lambda at: hoisted(at)[0],
        function(switches) if switches else None,
        0 if discrete else sum(math.prod(node.shape) for node in switches if node.depends_on(captured)),
        min(sum(map(reader.likely_roots, switches)), _MOST_ROOTS),
        function(components) if components else None,
        jax.jacrev if "custom_vjp_call" in graph.operations(switches) else jax.jacfwd,
        not discrete and reader.hides_switches(captured),
    )


def _trace(function: Callable[[jax.Array], list[Any]], y: Node) -> tuple[list[Node], dict[Node, jax.Array]]:
    """The function's outputs, and an input for each traced value that it closes over."""
    closed = jax.make_jaxpr(lambda at: [jnp.asarray(x, float) for x in function(at)])(jax.ShapeDtypeStruct((), float))
    traced = {i: value for i, value in enumerate(closed.consts) if isinstance(value, jax.core.Tracer)}
    inputs = {i: graph.variable(value.shape, value.dtype) for i, value in traced.items()}

    def reopened(at: jax.Array, given: dict[int, jax.Array]) -> Any:
        consts = [given.get(i, value) for i, value in enumerate(closed.consts)]
        return jax.core.eval_jaxpr(closed.jaxpr, consts, at)

    return graph.call(reopened, y, inputs), {inputs[i]: value for i, value in traced.items()}


def _open(node: Node, y: Node) -> Node:
    """A rule for `rewrite` that inlines the branches of a `cond`, a short loop, and each call that may hide a kink."""
    if node.op != "result" or not node.depends_on([y]):
        return node
    call = node.args[0]
    if call.op == "cond":
        cases = [graph.splice(branch, call.args[1:])[node.value] for branch in call.params["branches"]]
        opened = graph.call(jax.lax.select_n, call.args[0], *cases)
    elif call.op == "scan" and node.dtype == np.float64 and 0 < call.params["length"] <= _MOST_UNROLLED:
        opened = _unroll(call, node)
    elif call.op in ("custom_jvp_call", "custom_vjp_call") and not _is_smooth(call):
        opened = graph.splice(call.params["call_jaxpr"], call.args)[node.value]
    else:
        return node
    return graph.rewrite([opened], lambda inner: _open(inner, y), {arg: arg for arg in call.args})[0]


def _unroll(loop: Node, result: Node) -> Node:
    """One result of a `scan`. Its operands are told apart by shape, since its parameters differ between versions."""
    body, length = loop.params["jaxpr"], loop.params["length"]
    whole = [arg for arg, aval in zip(loop.args, body.in_avals, strict=True) if arg.shape == aval.shape]
    results = graph.call(lambda *args: graph.bind(loop, args), *loop.args)
    carried = sum(node.shape == aval.shape for node, aval in zip(results, body.out_avals, strict=True))
    fixed, carry, turns = whole[: len(whole) - carried], whole[len(whole) - carried :], {}
    for turn in range(length)[:: -1 if loop.params["reverse"] else 1]:
        slices = graph.call(lambda *arrays, turn=turn: [array[turn] for array in arrays], *loop.args[len(whole) :])
        turns[turn] = graph.splice(body, [*fixed, *carry, *slices])
        carry = turns[turn][:carried]
    if result.value < carried:
        return carry[result.value]
    stacked: Node = graph.call(jnp.stack, [turns[turn][result.value] for turn in range(length)])
    return stacked


def _is_smooth(call: Node) -> bool:
    return is_special(call.params) or name_in_jax(call.params) in _SMOOTH_CALLS


class _Formula:
    def __init__(self, y: Node, output: Node, discrete: bool, positive: bool) -> None:
        self._y, self._discrete = y, discrete
        self._signs = {y: _Sign.POSITIVE if positive else _Sign.VARYING}
        detached = {node for node in graph.walk([output]) if node.op == "stop_gradient"}  # as in logsumexp
        self._nodes = list(filter(self._varies, graph.walk([output], detached)))

    def switches(self) -> list[Node]:
        """Functions at whose roots the density may have a kink, a jump or an edge."""
        found = self._changing_sign(chain.from_iterable(map(self._triggers, self._nodes)))
        if found == [self._y]:  # it stays at zero, and nothing moves that could drag it along
            return []
        # The two roots of z² - k may lie between two points of any grid, but the root of z lies between them.
        return self._changing_sign([*found, *(node for node in graph.walk(found) if _is_square(node))])

    def hides_switches(self, captured: Collection[Node]) -> bool:
        """Whether a loop that could not be opened may have some that move."""
        loops = [node for node in self._nodes if node.op in ("scan", "while") and node.depends_on(captured)]
        rough = _COMPARISONS | {"abs", "sign"}
        return any(
            eqn.primitive.name in rough and graph.is_float(eqn.invars[0].aval.dtype)
            for loop in loops
            for body in bodies({"step": tuple(graph.direct_bodies(loop))})
            for eqn in body.eqns
        )

    def components(self) -> list[Node]:
        """The logs of what may be the terms of a mixture. Each has a peak that shows from afar."""
        terms = chain.from_iterable(map(self._terms, self._nodes))
        return [node for node in dict.fromkeys(terms) if self._varies(node) and not self._is_monotone(node)]

    def likely_roots(self, switch: Node) -> int:
        each = 1 if self._is_monotone(switch) else _PERIODIC_ROOTS if switch.op in ("sin", "cos") else 2
        return each * math.prod(switch.shape)

    def _triggers(self, node: Node) -> list[Node]:
        """What is zero where this operation is not smooth."""
        op, args = node.op, node.args
        if op in _COMPARISONS or (self._discrete and op in ("eq", "ne")):
            return self._difference(*args)
        if op == "clamp":
            return self._difference(args[1], args[0]) + self._difference(args[1], args[2])
        if self._discrete or not any(arg.dtype == np.float64 and self._varies(arg) for arg in args):
            return []
        if op in _SINGULAR_AT_ZERO:
            return [args[0]]
        if op == "log1p":
            return [graph.call(lambda x: 1 + x, args[0])]
        if op in ("reduce_max", "reduce_min", "argmax", "argmin") and 1 < math.prod(args[0].shape) <= _MOST_RIVALS:
            return graph.call(lambda x: [a - b for a, b in combinations(x.ravel(), 2)], args[0])
        if op in ("floor", "ceil", "round", "rem") or (op == "convert_element_type" and node.dtype.kind == "i"):
            wave = jnp.cos if op == "round" else jnp.sin
            return [graph.call(lambda x, period=1.0: wave(np.pi * x / period), *args)]
        return self._lookup(node)

    def _lookup(self, node: Node) -> list[Node]:
        """For `searchsorted`, which is a loop or a primitive by the version of JAX: the distance from each knot."""
        floats = sorted((arg for arg in node.args if arg.dtype == np.float64), key=self._varies)
        counts = node.op == "scan" or (node.dtype is not None and node.dtype.kind == "i")
        opaque = counts or "searchsorted" in str(node.params).lower()
        if opaque and len(floats) == 2 and len(floats[0].shape) == 1 and not self._varies(floats[0]):
            return [graph.call(lambda knots, x: x[..., None] - knots, *floats)]
        return []

    def _difference(self, left: Node, right: Node) -> list[Node]:
        endless = any(side.op == "constant" and not np.isfinite(side.value).any() for side in (left, right))
        if left is right or endless or not (left.dtype == np.float64 or self._discrete):
            return []
        return [graph.call(lambda a, b: a.astype(float) - b, *((right, left) if left.equals(0) else (left, right)))]

    def _changing_sign(self, nodes: Any) -> list[Node]:
        factors = dict.fromkeys(chain.from_iterable(map(self._factors, nodes)))
        return [node for node in factors if node.dtype == np.float64 and self._sign(node) is _Sign.VARYING]

    def _factors(self, node: Node) -> Iterator[Node]:
        """Simpler functions that have all the roots of this one between them."""
        if not self._varies(node):
            return
        if node.op == "select_n":
            parts = node.args[1:]
        elif node.op in _POWERS:
            parts = node.args[:1]
        else:
            parts = node.args if node.op in _SCALING | {"max", "min"} else ()
        if parts and all(part.dtype == np.float64 for part in parts):
            yield from chain.from_iterable(map(self._factors, parts))
        else:
            yield node

    def _sign(self, of: Node) -> _Sign:
        for node in graph.walk([of], self._signs):
            self._signs[node] = self._sign_given(node, [self._signs[arg] for arg in node.args])
        return self._signs[of]

    def _sign_given(self, node: Node, signs: Sequence[_Sign]) -> _Sign:
        if node.op in _POSITIVE or _is_square(node) or (node.op == "constant" and np.all(node.value >= 0)):
            return _Sign.POSITIVE
        if node.op == "pow" and node.args[1].op != "constant":  # or else it is NaN
            return _Sign.POSITIVE
        if node.op in _SCALING | _POWERS | {"concatenate", "stack"}:
            return max(*signs, _Sign(node.op == "neg"))
        if node.op in ("add", "reduce_sum", "dot_general") and (max(signs) is _Sign.POSITIVE or self._mixes(node)):
            return max(signs)
        return _Sign.VARYING if self._varies(node) else _Sign.CONSTANT

    def _mixes(self, total: Node) -> bool:
        """Whether a sum is one of weighted exponentials, whose weights are then taken to have one sign."""
        terms = total.args if total.op == "add" else [total]
        return all(any(node.op == "exp" and self._varies(node) for node in graph.walk([term])) for term in terms)

    def _terms(self, node: Node) -> Sequence[Node]:
        match node.op, node.args:
            case "custom_jvp_call", terms if name_in_jax(node.params) == "logaddexp":
                return terms
            case "exp", [Node(op="sub", args=[term, top])] if _is_maximum_over(top, term):
                return [term]
            case "exp", terms:
                return terms
            case ("div", [_, Node(op="add") as base]) | ("pow", [Node(op="add") as base, _]):  # as in a Lorentzian
                peaked = any(map(_is_square, graph.walk([base])))
                return [graph.call(lambda x: -jnp.log(abs(x)), base)] if peaked else []
        return []

    def _varies(self, node: Node) -> bool:
        return self._y in node.inputs

    def _is_monotone(self, node: Node) -> bool:
        while node.op in _MONOTONE and len(varying := list(filter(self._varies, node.args))) == 1:
            (node,) = varying
        return node is self._y


def _is_square(node: Node) -> bool:
    even = node.op == "integer_pow" and node.params["y"] % 2 == 0
    even |= node.op == "pow" and node.args[1].equals(2)
    return even or node.op == "square" or (node.op == "mul" and node.args[0] is node.args[1])


def _is_maximum_over(top: Node, term: Node) -> bool:
    return any(node.op in ("max", "reduce_max") and term in graph.walk(node.args) for node in graph.walk([top]))
