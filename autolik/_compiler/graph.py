"""Traced computations as graphs of expressions, in which equal expressions are one node."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax.extend import core
from jax.extend.core import primitives

from autolik._compiler.library import replacement
from autolik._types import Shape


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An input, a constant, a JAX primitive applied to other nodes, or one result of a primitive with several."""

    op: str
    shape: Shape
    dtype: Any
    args: tuple["Node", ...] = ()
    primitive: core.Primitive | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    value: Any = None  # a constant's array, or a result's position
    inputs: frozenset["Node"] = frozenset()  # all that this node depends on

    def depends_on(self, inputs: Iterable["Node"]) -> bool:
        return not self.inputs.isdisjoint(inputs)

    def equals(self, number: float) -> bool:
        return self.op == "constant" and bool(np.all(self.value == number))

    def __add__(self, other: "Node") -> "Node":
        return self._with(other, primitives.add_p, {})

    def __sub__(self, other: "Node") -> "Node":
        return self._with(other, primitives.sub_p, {})

    def __mul__(self, other: "Node") -> "Node":
        return self._with(other, primitives.mul_p, _MUL_PARAMS)

    def __truediv__(self, other: "Node") -> "Node":
        return self._with(other, primitives.div_p, {})

    def _with(self, other: "Node", primitive: core.Primitive, params: Mapping[str, Any]) -> "Node":
        return apply(primitive, (self, other), params, np.broadcast_shapes(self.shape, other.shape), self.dtype)

    def __neg__(self) -> "Node":
        return apply(primitives.neg_p, (self,), {}, self.shape, self.dtype)


CONTROL_FLOW = ("cond", "scan", "while")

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


def variable(shape: Shape = (), dtype: Any = np.float64) -> Node:
    node = Node("input", shape, dtype if is_key(dtype) else np.dtype(dtype))
    object.__setattr__(node, "inputs", frozenset([node]))
    return node


def named(name: str, shape: Shape) -> Node:
    """The same input each time, so that tracing a function again gives the same nodes."""
    return _KNOWN.setdefault((name, shape), variable(shape))


def constant(value: Any, dtype: Any = np.float64) -> Node:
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


def apply(primitive: core.Primitive, args: Sequence[Node], params: Mapping[str, Any], shape: Shape, dtype: Any) -> Node:
    if primitive.name == "add_any":
        primitive = primitives.add_p
    inputs = frozenset().union(*(arg.inputs for arg in args))
    node = Node(primitive.name, shape, dtype, tuple(args), primitive, params, inputs=inputs)
    operands = frozenset(args) if node.op in ("add", "mul") else node.args
    return _simplify(node) or _KNOWN.setdefault((primitive, operands, tuple(params.items())), node)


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
        operands, kinds = [read(var) for var in eqn.invars], [(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
        if eqn.primitive.name in calls and not (eqn.primitive.name == "jit" and replacement(eqn.params)):
            outputs = splice(eqn.params[calls[eqn.primitive.name]], operands, calls)
        elif eqn.primitive.multiple_results:
            several = apply(eqn.primitive, operands, eqn.params, (), None)
            outputs = [result(several, position, *kind) for position, kind in enumerate(kinds)]
        else:
            outputs = [apply(eqn.primitive, operands, eqn.params, *kinds[0])]
        nodes.update(zip(eqn.outvars, outputs, strict=True))
    return [read(var) for var in jaxpr.outvars]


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


def rewrite(outputs: Sequence[Node], rule: Callable[[Node], Node], given: Mapping[Node, Node] = {}) -> list[Node]:
    """Rebuild from the inputs up, with the given nodes replaced and the rule applied to each of the others."""
    new = dict(given)
    for node in walk(outputs, given):
        args = tuple(new[arg] for arg in node.args)
        if args == node.args:
            rebuilt = node
        elif node.primitive:
            rebuilt = apply(node.primitive, args, node.params, node.shape, node.dtype)
        else:
            rebuilt = result(args[0], node.value, node.shape, node.dtype)
        new[node] = rule(rebuilt)
    return [new[node] for node in outputs]


def substitute(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    return rewrite(outputs, lambda node: node, given)


def bind(node: Node, args: Sequence[Any]) -> Any:
    if node.primitive:
        return node.primitive.bind(*args, **node.primitive.get_bind_params(node.params))
    return node.value if node.op == "constant" else args[0][node.value]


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


def bodies(params: Mapping[str, Any]) -> Iterator[Any]:
    """The jaxprs among a primitive's parameters, and those nested in them at any depth."""
    for param in params.values():
        for body in param if isinstance(param, tuple) else [param]:
            if hasattr(body, "eqns"):
                yield body
                for eqn in body.eqns:
                    yield from bodies(eqn.params)


def operations(outputs: Sequence[Node]) -> set[str]:
    """The names of all primitives used, nested ones too."""
    nodes = list(walk(outputs))
    nested = {eqn.primitive.name for node in nodes for body in bodies(node.params) for eqn in body.eqns}
    return nested | {node.op for node in nodes}


def has_open_loop(output: Node) -> bool:
    """Whether there is a `while_loop`, other than in a function that brings its own derivative."""
    flows = [node for node in walk([output]) if node.op in CONTROL_FLOW]
    nested = {eqn.primitive.name for node in flows for body in bodies(node.params) for eqn in body.eqns}
    return "while" in nested | {node.op for node in flows}
