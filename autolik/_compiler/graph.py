"""Traced computations as graphs of expressions, in which equal expressions are one node."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.extend import core
from jax.extend.core import primitives

from autolik._backend.library import asks_to_clip, bodies, drops_unasked, replacement
from autolik._types import Shape


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An input, a constant, a JAX primitive applied to other nodes, or one result of a primitive with several."""

    op: str
    shape: Shape
    dtype: Any
    args: tuple[Node, ...] = ()
    primitive: core.Primitive | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    value: Any = None  # a constant's array, or a result's position
    inputs: frozenset[Node] = frozenset()  # all that this node depends on

    def depends_on(self, inputs: Iterable[Node]) -> bool:
        return not self.inputs.isdisjoint(inputs)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and bool(np.all(self.value == number))

    def __add__(self, other: Node) -> Node:
        return self._with(other, primitives.add_p, {})

    def __sub__(self, other: Node) -> Node:
        return self._with(other, primitives.sub_p, {})

    def __mul__(self, other: Node) -> Node:
        return self._with(other, primitives.mul_p, _MUL_PARAMS)

    def __truediv__(self, other: Node) -> Node:
        return self._with(other, primitives.div_p, {})

    def _with(self, other: Node, primitive: core.Primitive, params: Mapping[str, Any]) -> Node:
        return apply(primitive, (self, other), params, np.broadcast_shapes(self.shape, other.shape), self.dtype)

    def __neg__(self) -> Node:
        return apply(primitives.neg_p, (self,), {}, self.shape, self.dtype)


CONTROL_FLOW = ("cond", "scan", "while")
LOOKUPS = {"dynamic_slice", "gather"}
SUMS = {"add", "sub", "neg", "reduce_sum"}
# Each entry of the result is some entry of an operand.
MOVES = {
    "broadcast_in_dim", "concatenate", "convert_element_type", "copy", "reshape", "rev", "slice", "squeeze", "stack",
    "transpose",
}  # fmt: skip
ELEMENTWISE = {
    "add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow", "integer_pow", "square", "sqrt", "rsqrt",
    "cbrt", "exp", "exp2", "expm1", "log", "log1p", "logistic", "sin", "cos", "tan", "asin", "acos", "atan", "atan2",
    "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "erf_inv", "lgamma", "digamma", "polygamma",
    "bessel_i0e", "bessel_i1e", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "not", "is_finite", "select_n",
    "convert_element_type", "stop_gradient", "copy", "as_written",
}  # fmt: skip

_MUL_PARAMS = jax.make_jaxpr(jax.lax.mul)(1.0, 1.0).eqns[0].params  # they differ between versions of JAX
_KNOWN: WeakValueDictionary[object, Node] = WeakValueDictionary()
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr"}
# With these parameters, a primitive that keeps the shape and type does nothing.
_IDLE: dict[str, dict[str, Any]] = {
    "convert_element_type": {}, "copy": {}, "integer_pow": {"y": 1}, "reshape": {"dimensions": None},
}  # fmt: skip
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "log": np.log, "sqrt": np.sqrt,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "convert_element_type": np.asarray, "stop_gradient": np.asarray,
}  # fmt: skip


class EffectError(ValueError):
    """A graph has values only. It would drop a write to a mutable array, a callback or a check."""


def variable(shape: Shape = (), dtype: Any = np.float64) -> Node:
    node = Node("input", shape, dtype if is_key(dtype) else np.dtype(dtype))
    object.__setattr__(node, "inputs", frozenset([node]))
    return node


def named(name: str, shape: Shape, dtype: Any = np.float64) -> Node:
    """The same input each time, so that tracing a function again gives the same nodes."""
    return _KNOWN.setdefault((name, shape, np.dtype(dtype)), variable(shape, dtype))


def constant(value: Any, dtype: Any = np.float64) -> Node:
    if isinstance(value, jax.core.Tracer):  # what a function closes over, under the caller's own jit or grad
        return Node("captured", value.shape, value.dtype, value=value)
    if is_key(dtype):
        wrap = partial(jax.random.wrap_key_data, impl=jax.random.key_impl(value))
        with jax.ensure_compile_time_eval():
            bits = jax.random.key_data(value)
        return call(wrap, constant(bits, bits.dtype))
    array = np.array(value, dtype)  # a copy: JAX remembers the precision in which it first saw an array
    key = (array.shape, array.dtype, array.tobytes())
    return _KNOWN.setdefault(key, Node("constant", array.shape, array.dtype, value=array))


def is_key(dtype: Any) -> bool:
    return jax.numpy.issubdtype(dtype, jax.dtypes.prng_key)


def is_float(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and jax.numpy.issubdtype(dtype, jax.numpy.floating)


def apply(primitive: core.Primitive, args: Sequence[Node], params: Mapping[str, Any], shape: Shape, dtype: Any) -> Node:
    if primitive.name == "add_any":
        primitive = primitives.add_p
    inputs = frozenset().union(*(arg.inputs for arg in args))
    node = Node(primitive.name, shape, dtype, tuple(args), primitive, params, inputs=inputs)
    operands = frozenset(args) if node.op in ("add", "mul") else node.args
    return _simplify(node) or _KNOWN.setdefault((primitive, operands, *map(_hashable, params.items())), node)


def _hashable(param: tuple[str, Any]) -> Any:
    try:
        hash(param)
    except TypeError:
        return param[0], id(param[1])
    return param


def result(of: Node, position: int, shape: Shape, dtype: Any) -> Node:
    return _KNOWN.setdefault((of, position), Node("result", shape, dtype, (of,), value=position, inputs=of.inputs))


def _simplify(node: Node) -> Node | None:
    """Drop the ones and zeros that differentiation leaves behind."""
    op, args = node.op, node.args
    if op in _FOLDS and node.dtype != np.float32 and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(_FOLDS[op](*(arg.value for arg in args)), node.dtype)
    if op == "broadcast_in_dim" and args[0].op == "constant" and not args[0].shape:
        return constant(np.full(node.shape, args[0].value), node.dtype)
    if (op in ("mul", "dot_general") and any(arg.equals(0) for arg in args)) or (op == "div" and args[0].equals(0)):
        return constant(np.zeros(node.shape), node.dtype)
    same = None
    if op in _IDLE and all(node.params[name] == value for name, value in _IDLE[op].items()):
        same = args[0]
    elif op in ("add", "sub", "mul", "div"):
        neutral = op in ("mul", "div")
        same = args[0] if args[1].equals(neutral) else None
        same = args[1] if op in ("add", "mul") and args[0].equals(neutral) else same
    elif op == "dot_general":
        same = next((other for one, other in (args, args[::-1]) if not one.shape and one.equals(1)), None)
    elif op == "neg" and args[0].op == "neg":
        same = args[0].args[0]
    elif op == "select_n" and len(set(args[1:])) == 1:
        same = args[1]
    elif op == "select_n" and args[0].op == "constant" and not args[0].shape:
        same = args[1 + int(args[0].value)]
    return same if same and (same.shape, same.dtype) == (node.shape, node.dtype) else None


def call(function: Callable[..., Any], *args: Any, inspect: Callable[[Any], None] = lambda jaxpr: None) -> Any:
    """Trace a JAX function on pytrees of nodes, into a pytree of nodes. `inspect` is shown the jaxpr."""
    shapes = jax.tree.map(lambda node: jax.ShapeDtypeStruct(node.shape, node.dtype), args)
    # A new wrapper each time, so that JAX's caches neither answer for the function nor keep it alive.
    jaxpr, returned = jax.make_jaxpr(lambda *values: function(*values), return_shape=True)(*shapes)
    inspect(jaxpr)
    return jax.tree.unflatten(jax.tree.structure(returned), splice(jaxpr, jax.tree.leaves(args)))


def splice(closed: Any, args: Sequence[Node], calls: Mapping[str, str] = _CALLS) -> list[Node]:
    """The outputs of a jaxpr on these nodes. `calls` names the primitives to inline, and where each keeps its body.

    A call that is to be replaced stays whole.
    """
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    nodes = {var: constant(value, var.aval.dtype) for var, value in zip(jaxpr.constvars, consts, strict=True)}
    nodes.update(zip(jaxpr.invars, args, strict=True))

    def read(var: Any) -> Node:
        return constant(var.val, var.aval.dtype) if hasattr(var, "val") else nodes[var]

    for eqn in jaxpr.eqns:
        if effects := [effect for effect in eqn.effects if "Debug" not in type(effect).__name__]:
            raise EffectError(f"{eqn.primitive.name} ({type(effects[0]).__name__})")
        operands, kinds = [read(var) for var in eqn.invars], [(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        if (asked := asks_to_clip(eqn)) is not None:
            eqn, operands = _with_mode_as_asked(eqn, operands, asked)
        elif drops_unasked(eqn):
            eqn = eqn.replace(params={**eqn.params, "mode": jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS})
        if eqn.primitive.name in calls and not (eqn.primitive.name == "jit" and replacement(eqn.params)):
            outputs = splice(eqn.params[calls[eqn.primitive.name]], operands, calls)
        elif eqn.primitive.multiple_results:
            several = apply(eqn.primitive, operands, eqn.params, (), None)
            outputs = [result(several, position, *kind) for position, kind in enumerate(kinds)]
        else:
            outputs = [apply(eqn.primitive, operands, eqn.params, *kinds[0])]
        nodes.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


def _with_mode_as_asked(eqn: Any, operands: list[Node], clip: bool) -> tuple[Any, list[Node]]:
    """So that the graph shows whether an index is to be clipped."""
    if eqn.primitive.name == "gather":
        mode = jax.lax.GatherScatterMode.CLIP if clip else jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
        return eqn.replace(params={**eqn.params, "mode": mode}), operands
    array, *indices = operands
    last = np.subtract(array.shape, eqn.params["slice_sizes"]).tolist()
    return eqn, [array, *call(lambda at: [*map(jax.numpy.clip, at, repeat(0), last)], indices)] if clip else operands


def open_custom_rule(node: Node) -> Node:
    """A rule for `rewrite` that inlines functions with derivatives of their own, once those have been taken."""
    if node.op != "result" or node.args[0].op != "custom_jvp_call":
        return node
    calls = _CALLS | {"custom_jvp_call": "call_jaxpr"}
    return splice(node.args[0].params["call_jaxpr"], node.args[0].args, calls)[node.value]


def walk(outputs: Iterable[Node], known: Container[Node] = ()) -> Iterator[Node]:
    """Each node that the outputs need, after its arguments, stopping short of known nodes."""
    seen, stack = set(), [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen and node not in known:
            seen.add(node)
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]


def frontier(outputs: Sequence[Node], varying: Iterable[Node]) -> list[Node]:
    """The last nodes on the way to the outputs that do not depend on the varying inputs, constants aside."""
    varying = frozenset(varying)
    used = [arg for node in walk(outputs) if node.depends_on(varying) for arg in node.args]
    ends = dict.fromkeys([*used, *outputs])
    return [node for node in ends if node.inputs and node.dtype is not None and not node.depends_on(varying)]


def reach(starts: Iterable[Node], through: Container[str]) -> list[Node]:
    """These nodes, and those that are reached from them by way of such operations only."""
    found, stack = {}, list(starts)
    while stack:
        if (node := stack.pop()) not in found:
            found[node] = True
            stack += node.args if node.op in through else ()
    return list(found)


def terms(outputs: Sequence[Node]) -> set[Node]:
    """The sums and choices that the outputs use only by adding them up, perhaps times a constant."""
    nodes, used_otherwise, found = list(walk(outputs)), set[Node](), set()
    for node in reversed(nodes):
        scales = node.op in ("mul", "div") and any(not arg.inputs for arg in node.args[node.op == "div" :])
        if node not in used_otherwise and (node.op in SUMS | MOVES | {"select_n", "as_written"} or scales):
            found.add(node)
        elif node.dtype is None or is_float(node.dtype):
            used_otherwise.update(node.args)
    return found


def differentiable(outputs: Sequence[Node], inputs: Iterable[Node]) -> set[Node]:
    """The nodes that carry derivatives in these inputs."""
    live = set(inputs)
    for node in walk(outputs):
        smooth = node.dtype is None or (not is_key(node.dtype) and jax.numpy.issubdtype(node.dtype, jax.numpy.inexact))
        if smooth and node.op != "stop_gradient" and not live.isdisjoint(node.args):
            live.add(node)
    return live


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The same operation on other nodes."""
    if tuple(args) == node.args:
        return node
    if node.primitive:
        return apply(node.primitive, args, node.params, node.shape, node.dtype)
    return result(args[0], node.value, node.shape, node.dtype)


def revise(outputs: Sequence[Node], rule: Callable[[Node, Node], Node], given: Mapping[Node, Node] = {}) -> list[Node]:
    """Rebuild from the inputs up. The given nodes are replaced, and each other by `rule(as it was, as rebuilt)`."""
    new = dict(given)
    for node in walk(outputs, given):
        new[node] = rule(node, rebuild(node, [new[arg] for arg in node.args]))
    return [new[node] for node in outputs]


def rewrite(outputs: Sequence[Node], rule: Callable[[Node], Node], given: Mapping[Node, Node] = {}) -> list[Node]:
    """`revise`, for a rule that looks at the rebuilt node alone."""
    return revise(outputs, lambda _, node: rule(node), given)


def substitute(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    return rewrite(outputs, lambda node: node, given)


def bind(node: Node, args: Sequence[Any]) -> Any:
    if node.primitive:
        return node.primitive.bind(*args, **node.primitive.get_bind_params(node.params))
    return args[0][node.value] if node.op == "result" else node.value


def evaluate(
    outputs: Sequence[Node], given: Mapping[Node, Any], bind: Callable[[Node, Sequence[Any]], Any] = bind
) -> list[jax.Array]:
    values = dict(given)
    for node in walk(outputs, given):
        values[node] = bind(node, [values[arg] for arg in node.args])
    return [jax.numpy.asarray(values[node]) for node in outputs]


def differentiate(outputs: Sequence[Node], scalar: Node) -> list[Node]:
    """The derivatives of the outputs in one scalar input, by `jax.jvp`."""
    fixed = frontier(outputs, [scalar])

    def tangents(at: jax.Array, rest: list[jax.Array]) -> Any:
        given = dict(zip(fixed, rest, strict=True))
        return jax.jvp(lambda x: evaluate(outputs, given | {scalar: x}), (at,), (1.0,))[1]

    return call(tangents, scalar, fixed)


def direct_bodies(flow: Node) -> list[Any]:
    """The branches of a `cond`, or the step of a loop. Their inputs are the last operands, or slices of those."""
    return list(flow.params.get("branches") or [flow.params.get("body_jaxpr") or flow.params["jaxpr"]])


def open_body(body: Any) -> tuple[list[Node], list[Node]]:
    """Its outputs and its inputs."""
    inputs = [variable(aval.shape, aval.dtype) for aval in body.in_avals]
    return splice(body, inputs), inputs


def rewrite_bodies(flow: Node, change: Callable[[list[Node], list[Node]], list[Node]]) -> Node:
    """Control flow in which each of `direct_bodies` computes `change(outputs, inputs)`."""

    def changed(body: Any) -> Any:
        outputs, inputs = open_body(body)
        outputs = change(outputs, inputs)
        # A body may hold no constants, but a jitted function inside it may.
        inner = jax.jit(lambda *args: evaluate(outputs, dict(zip(inputs, args, strict=True))))
        return jax.make_jaxpr(lambda *args: inner(*args))(*body.in_avals)

    assert flow.primitive
    new = tuple(map(changed, direct_bodies(flow)))
    params = {"branches": new} if flow.op == "cond" else {"body_jaxpr" if flow.op == "while" else "jaxpr": new[0]}
    return apply(flow.primitive, flow.args, {**flow.params, **params}, flow.shape, flow.dtype)


def inner_operations(node: Node) -> set[str]:
    return {eqn.primitive.name for body in bodies(node.params) for eqn in body.eqns}


def operations(outputs: Sequence[Node]) -> set[str]:
    """The names of all primitives used, nested ones too."""
    return {op for node in walk(outputs) for op in (node.op, *inner_operations(node))}


def has_open_loop(output: Node) -> bool:
    """Whether there is a `while_loop`, other than in a function that brings its own derivative."""
    return any("while" in (node.op, *inner_operations(node)) for node in walk([output]) if node.op in CONTROL_FLOW)
