"""Keeps the derivatives finite in rows whose data hold a 0 or an infinity.

At an entry time of 0, (entry / scale) ** shape is 0 whatever the parameters are. Its derivatives are 0, but the chain
rule makes them 0 times infinity. Such an expression is called *held* here, and `guard_extremes` stops its derivatives.
That costs time, so `meets_extremes` tells from the data alone whether a row needs it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from autolik._backend.library import bodies
from autolik._compiler import graph
from autolik._compiler.branches import stop_where
from autolik._compiler.graph import Node, call

_NEVER, _ALWAYS = graph.constant(False, bool), graph.constant(True, bool)
_EXTREMA = {"max", "min", "reduce_max", "reduce_min"}
_LINEAR = graph.MOVES | graph.LOOKUPS | graph.SUMS | _EXTREMA | {"select_n", "as_written"}
_ROOTS = {"pow", "sqrt", "cbrt"}
# Where a derivative is infinite though the operands are not: which operand, and at what value.
_POLES: dict[str, tuple[int, Callable[[jax.Array], jax.Array]]] = {
    **dict.fromkeys([*_ROOTS, "rsqrt", "log", "lgamma", "digamma", "integer_pow"], (0, lambda x: x == 0)),
    **dict.fromkeys(["div", "atan2"], (1, lambda x: x == 0)),
    **dict.fromkeys(["asin", "acos", "atanh", "acosh", "erf_inv"], (0, lambda x: abs(x) == 1)),
    "log1p": (0, lambda x: x == -1),
}
_FAIL_AT_INFINITY = {"erf", "erfc", "square", "integer_pow", "pow", "sqrt", "atan", "exp"}
_KEEP_INFINITY = _LINEAR - _EXTREMA | {"mul", "div", "abs"}


def guard_extremes(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
    """The same values, except that data of 0 times an infinity is 0."""
    live, held, stopped = graph.differentiable(outputs, params), dict[Node, Node](), dict[Node, Node]()

    def rule(old: Node, node: Node) -> Node:
        if node.op in graph.CONTROL_FLOW and old in live:
            node = graph.rewrite_bodies(node, partial(_in_body, guard_extremes, node, params))
        if old not in live or node.op == "input" or _is_made_safe(node, params):
            return node
        flags = [held.get(arg, _NEVER if arg.depends_on(params) else _ALWAYS) for arg in node.args]
        if (flag := _is_held(node, flags, node.args, _absorbs)) is _NEVER:
            return node
        if node.op == "result":
            node = stop_where(stopped[node.args[0]], node)
        elif node.op not in _LINEAR:
            infinite = [call(jnp.isinf, arg) for arg in node.args if graph.is_float(arg.dtype)]
            trouble = _any([*infinite, _at_pole(node, node.args)], whole=not _is_elementwise(node))
            node = _without_derivatives(node, stop := call(jnp.logical_and, flag, trouble), params)
            stopped[node] = stop
        held[node] = flag
        return node

    return graph.revise(outputs, rule)


def _is_made_safe(node: Node, params: Collection[Node]) -> bool:
    """As by where(x > 0, x, 1), with which the special functions begin. What follows needs no more guards."""
    if node.op != "select_n" or not node.args[0].depends_on(params):
        return False
    return any(side.op == "constant" and np.all(np.isfinite(side.value) & (side.value != 0)) for side in node.args[1:])


def _without_derivatives(node: Node, where: Node, params: Collection[Node]) -> Node:
    """Forward mode would let a NaN out through the result, and reverse mode through the operands."""
    if node.op == "dot_general":  # each entry is a sum of its own, so the infinite covariates are taken out
        finite = [a if a.depends_on(params) else call(lambda x: jnp.where(jnp.isinf(x), 0, x), a) for a in node.args]
        return call(lambda w, a, b: jnp.where(w, jax.lax.stop_gradient(a), b), where, node, graph.rebuild(node, finite))
    varying = [arg.depends_on(params) and graph.is_float(arg.dtype) for arg in node.args]
    node = graph.rebuild(node, [stop_where(where, a) if v else a for a, v in zip(node.args, varying, strict=True)])
    return node if node.dtype is None else stop_where(where, zero_times_infinity(node, params))


def zero_times_infinity(node: Node, params: Collection[Node]) -> Node:
    """A count or an indicator of 0 switches its term off, as in y * log(exposure). But x * (1 / x) is not 0."""
    for factor, term in (node.args, node.args[::-1]) if node.op == "mul" and graph.is_float(node.dtype) else ():
        is_switch = factor.inputs and not factor.depends_on(params) and factor is not term
        if is_switch and term.inputs and not _divides(term, factor):
            product = call(lambda y, x, yx: jnp.where((y == 0) & jnp.isinf(x), 0, yx), factor, term, node)
            return product if term.depends_on(params) else call(_or_reversed, factor, term, product)
    return node


def _or_reversed(factor: jax.Array, term: jax.Array, product: jax.Array) -> jax.Array:
    return jnp.where((term == 0) & jnp.isinf(factor), 0, product)


def _divides(left: Node, right: Node) -> bool:
    """Whether either has a denominator with a column of the other."""

    def denominators(node: Node) -> list[Node]:
        parts = graph.reach([node], _LINEAR | {"mul", "div"})
        powers = [p for p in parts if p.op in ("pow", "rsqrt") or (p.op == "integer_pow" and p.params["y"] < 0)]
        return [part.args[1] for part in parts if part.op == "div"] + [power.args[0] for power in powers]

    both_ways = [(left, right), (right, left)]
    return any(part.depends_on(other.inputs) for one, other in both_ways for part in denominators(one))


def meets_extremes(outputs: Sequence[Node], params: Collection[Node]) -> Node:
    """A function of the data that is true, at least, in every row in which `guard_extremes` matters."""
    live, terms = graph.differentiable(outputs, params), graph.terms(outputs)
    # What zeros alone hold, and its value there, in which the parameters no longer show.
    held, values, tests = dict[Node, Node](), dict[Node, Node](), list[Node]()
    for node in graph.walk(outputs):
        if not node.depends_on(params) or node.op == "input":
            continue
        flags = [held.get(arg, _NEVER) if arg.depends_on(params) else _ALWAYS for arg in node.args]
        operands = [values.get(arg) or _ones(arg) if arg.depends_on(params) else arg for arg in node.args]
        if node in live:
            if node not in terms and node.op not in graph.CONTROL_FLOW:
                tests += [_may_be_infinite(arg) for arg in node.args if _is_data(arg, params)]
            if (pole := _at_pole(node, operands)) is not _NEVER and node.args[_POLES[node.op][0]].inputs:
                tests.append(_both(flags[_POLES[node.op][0]], pole))
            tests += [_in_control_flow(node, params), _ALWAYS if _is_built_in(node, live) else _NEVER]
        if node.op == "select_n" and flags[0] is _NEVER:  # either side may be taken
            if side := next((arg for arg in node.args[1:] if arg in held), None):
                held[node], values[node] = held[side], values[side]
        elif node.dtype is not None and (flag := _is_held(node, flags, operands, _is_zero)) is not _NEVER:
            held[node], values[node] = flag, graph.rebuild(node, operands)
    return _any(list(dict.fromkeys(tests)), whole=True)


def _may_be_infinite(data: Node) -> Node:
    return call(_absorbs, data.args[0]) if data.op == "log" else call(jnp.isinf, data)  # which spares the logarithm


def _is_built_in(node: Node, live: Collection[Node]) -> bool:
    """Whether the extreme is a constant of the density: an outermost cut point, or the 0 in max(t - t0, 0) ** k."""
    if node.op in _ROOTS and any(
        part.op in ("max", "min", "select_n") and any(side.equals(0) for side in part.args)
        for part in graph.reach(node.args[:1], graph.MOVES | {"mul", "div", "neg", "as_written"})
    ):
        return True
    if node.op not in _FAIL_AT_INFINITY and not (node.op in ("mul", "div") and node.args[1] in live):
        return False
    # In an exponential, minus infinity is just the log of no density.
    return any(np.isposinf(x).any() if node.op == "exp" else np.isinf(x).any() for x in _constants_in(node, live))


def _constants_in(node: Node, live: Collection[Node]) -> Iterator[NDArray[Any]]:
    """Those whose infinities would reach the node. A choice between a value and a plain number is a guard."""
    seen, stack = set[Node](), list(node.args)
    while stack:
        part = stack.pop()
        guard = part.op == "select_n" and any(s.op == "constant" and np.isfinite(s.value).all() for s in part.args)
        if part.op == "constant" and graph.is_float(part.dtype):
            yield part.value
        elif part not in seen and part in live and part.op in _KEEP_INFINITY and not guard:
            seen.add(part)
            stack += part.args


def _in_control_flow(node: Node, params: Collection[Node]) -> Node:
    """Any zero or infinity that goes into a body that could mind one."""
    if node.op not in graph.CONTROL_FLOW:
        return _NEVER
    found = {_in_body(meets_extremes, node, params, *graph.open_body(body)) for body in graph.direct_bodies(node)}
    if found == {_NEVER} or _ALWAYS in found:
        return _any(list(found))
    return _any([call(_absorbs, arg) for arg in node.args if _is_data(arg, params)], whole=True)


def _in_body(
    function: Callable[..., Any], flow: Node, params: Collection[Node], outputs: list[Node], inputs: list[Node]
) -> Any:
    """The state of a loop may come to depend on the parameters, whatever it starts from."""
    passed = zip(inputs, flow.args[len(flow.args) - len(inputs) :], strict=True)
    return function(outputs, [inner for inner, outer in passed if not _is_data(outer, params)])


def _is_held(node: Node, flags: Sequence[Node], operands: Sequence[Node], absorbs: Callable[..., jax.Array]) -> Node:
    """Whether each entry is held, from whether the operands are. `absorbs` tells the values that hold a product."""
    if node.op in ("result", "as_written"):
        return flags[0]
    if node.op in graph.MOVES | graph.LOOKUPS:
        moved = len(node.args) if node.op in graph.MOVES else 1
        if set(flags[:moved]) == {_NEVER}:
            return _NEVER
        flagged = zip(flags, operands, strict=True)
        marks = [call(lambda f, x: jnp.broadcast_to(f, x.shape).astype(x.dtype), *pair) for pair in flagged]
        return call(lambda x: x != 0, graph.rebuild(node, [*marks[:moved], *operands[moved:]]))
    if node.op == "select_n":
        if set(flags[1:]) == {_NEVER}:
            return _NEVER
        sides = [call(lambda f: jnp.broadcast_to(f, node.shape), flag) for flag in flags[1:]]
        return call(jax.lax.select_n, operands[0], *sides)

    def holds(test: Callable[..., jax.Array]) -> list[Node]:
        """Where each operand is held at a value that decides the result."""
        flagged = zip(flags, operands, strict=True)
        possible = [f is not _NEVER and (x.op != "constant" or test(x.value).any()) for f, x in flagged]
        return [_both(f, call(test, x)) if can else _NEVER for f, x, can in zip(flags, operands, possible, strict=True)]

    every = reduce(_both, flags if _is_elementwise(node) else [_all(flag) for flag in flags])
    infinities = holds(_is_infinite) if absorbs is _absorbs and node.op in graph.SUMS | {"dot_general"} else []
    match node.op:
        case "mul" | "div":
            return _any([every, *holds(absorbs)])
        case "pow":
            return _any([every, *holds(absorbs), holds(lambda x: x == 1)[0]])
        case "add" | "sub":
            return _any([every, *infinities])
        case "max" | "min" if absorbs is _absorbs:
            return _any([_both(f, call(jnp.equal, x, node)) for f, x in zip(flags, operands, strict=True)])
        case "reduce_sum" if flags[0] is not _NEVER:
            spread = [call(lambda f, x: jnp.broadcast_to(f, x.shape), f, *operands) for f in (*flags, *infinities)]
            axes = node.params["axes"]
            return _any([call(lambda f: f.all(axes), spread[0]), *(call(lambda f: f.any(axes), f) for f in spread[1:])])
        case "dot_general" if set(flags) != {_NEVER}:
            return _any([every, _held_product(node, holds(_is_zero), infinities or [_NEVER] * 2)])
    return every


def _held_product(node: Node, zeros: Sequence[Node], infinities: Sequence[Node]) -> Node:
    """An entry of a matrix product is held if all its terms are held at 0, or one is held at infinity."""

    def count(left: Node, right: Node) -> Node:
        marks = [call(lambda f, x: f * x, f, _ones(arg)) for f, arg in zip((left, right), node.args, strict=True)]
        return call(lambda terms: terms > 0, graph.rebuild(node, marks))

    some_term = count(*(call(jnp.logical_not, zero) for zero in zeros))
    pairs = [(infinities[0], _ALWAYS), (_ALWAYS, infinities[1])]
    return _any([call(jnp.logical_not, some_term), *(count(*pair) for pair in pairs if _NEVER not in pair)])


def _is_elementwise(node: Node) -> bool:
    """So is a function with a derivative of its own, such as `logaddexp`, if all its steps are."""
    if node.op != "custom_jvp_call":
        return node.op in graph.ELEMENTWISE
    steps = [eqn for body in bodies(node.params) for eqn in body.eqns if any(v.aval.shape for v in eqn.invars)]
    alike = len({arg.shape for arg in node.args if arg.inputs}) == 1
    return alike and {eqn.primitive.name for eqn in steps} <= graph.ELEMENTWISE | {"jit", "custom_jvp_call"}


def _at_pole(node: Node, operands: Sequence[Node]) -> Node:
    if node.op not in _POLES or (node.op == "integer_pow" and node.params["y"] >= 0):
        return _NEVER
    position, test = _POLES[node.op]
    return call(test, operands[position])


def _is_data(node: Node, params: Collection[Node]) -> bool:
    return bool(node.inputs) and graph.is_float(node.dtype) and not node.depends_on(params)


def _ones(like: Node) -> Node:
    return graph.constant(np.ones(like.shape), like.dtype) if isinstance(like.dtype, np.dtype) else like


def _is_zero(x: jax.Array) -> jax.Array:
    return x == 0


def _is_infinite(x: jax.Array) -> jax.Array:
    return abs(x) == np.inf


def _absorbs(x: jax.Array) -> jax.Array:
    return _is_zero(x) | _is_infinite(x)


def _both(left: Node, right: Node) -> Node:
    if _NEVER in (left, right):
        return _NEVER
    return left if right is _ALWAYS else right if left is _ALWAYS else call(jnp.logical_and, left, right)


def _all(flag: Node) -> Node:
    return call(jnp.all, flag) if flag.shape else flag


def _any(flags: Sequence[Node], whole: bool = False) -> Node:
    """Entry by entry, or with `whole`, as one boolean."""
    flags = [call(jnp.any, flag) if whole and flag.shape else flag for flag in flags if flag is not _NEVER]
    return _ALWAYS if _ALWAYS in flags else reduce(partial(call, jnp.logical_or), flags) if flags else _NEVER
