"""The form of a density: which of its nodes hold parameters or data, and how those meet."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._fitting.starts.roles import Inverse
from autolik._types import NumpyOrJax

MOST_ENTRIES = 16  # of a parameter whose entries are read one by one
RESHAPES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "convert_element_type", "copy", "stop_gradient"}
JOINS = {"stack", "concatenate"}
_LOOKUPS = {"slice", "dynamic_slice", "gather", "select_n", "result"}
LINEAR = {"add", "sub", "neg", "reduce_sum", "cumsum", *_LOOKUPS, *RESHAPES, *JOINS}
PRODUCTS = {"mul", "dot_general"}
POWERS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "abs": 1, "neg": 1}
OPAQUE = {"custom_jvp_call", "custom_vjp_call", "jit", *graph.CONTROL_FLOW}


class Form:
    def __init__(self, density: Density, nodes: list[Node], with_data: set[Node]) -> None:
        self.density, self.nodes, self.with_data = density, nodes, with_data
        self.params = frozenset(self.density.params.values())
        self.positions = {node: span.start for node, span in self.density.spans().items() if not node.shape}
        self.varying = [node for node in self.nodes if node.depends_on(self.params)]
        self.mixed = [node for node in self.varying if node in self.with_data]
        # What lies under a function that is not linear, unlike the terms that add up to the log-density itself.
        self.inner = set(graph.walk([arg for node in self.mixed if self.bends(node) for arg in node.args]))

    def varies(self, node: Node) -> bool:
        return node.depends_on(self.params)

    def is_column(self, node: Node) -> bool:
        """Data alone, and neither a term of the normalising constant nor a guard."""
        is_data = node in self.with_data and not self.varies(node) and node.dtype.kind in "fi"
        return is_data and not _is_guard(node) and "lgamma" not in graph.operations([node])

    def bends(self, node: Node) -> bool:
        """Whether it is other than linear in those of its arguments that have both parameters and data."""
        mixed = [arg for arg in node.args if self.varies(arg) and arg in self.with_data]
        if node.op in PRODUCTS:
            return len(mixed) == 2
        if node.op == "polynomial":
            return node.args[0] in mixed
        return node.args[1] in mixed if node.op == "div" else node.op not in LINEAR and node.dtype != bool

    def coordinates(self, node: Node) -> set[int]:
        return {self.positions[param] for param in node.inputs if param in self.positions}

    def core(self, node: Node) -> Node:
        """Without the reshaping and the guards around it."""
        sides = [arg for arg in node.args[1:] if arg.op != "constant"] if node.op == "select_n" else node.args
        kept = [arg for arg in sides if not _is_guard(arg)]
        guarded = node.op in ("select_n", "max", "add") and self.varies(node) and len(kept) == 1
        return self.core(kept[0]) if guarded or (node.op in RESHAPES and kept) else node

    def inverses(self, node: Node) -> list[tuple[int, Inverse]]:
        """If each entry of the node is a monotone function of one coordinate: which, and the way back to it."""
        node = self.core(node)
        if node in self.positions:
            return [(self.positions[node], lambda value: value)]
        if node in self.with_data:
            return []
        if node.op in JOINS:
            return [pair for arg in node.args for pair in self.inverses(arg)]
        varying = [arg for arg in node.args if self.varies(arg)]
        undo = _undo(node, node.args.index(varying[0])) if len(varying) == 1 else None
        return [(at, partial(compose, back, undo)) for at, back in self.inverses(varying[0])] if undo else []

    def differences(self) -> Iterator[tuple[Node, Node, Node]]:
        """Each sum or difference of a column and something with parameters, and those two."""
        for node in self.mixed:
            for column, other in (node.args, node.args[::-1]) if node.op in ("add", "sub") else ():
                if node in self.inner and self.is_column(column) and self.varies(other):
                    yield node, self.core(column), self.core(other)

    def is_symbol(self, node: Node) -> bool:
        """Whether sizes are stated in it: a coordinate, the exponential of one, or an array of those."""
        named = node in self.positions or node.op in ("exp", "pow", *JOINS)
        return named and bool(self.inverses(node))

    def affine(self, inputs: Any, symbols: Any) -> set[Node]:
        """The nodes that are affine functions of these symbols, which stand for all uses of these inputs."""
        affine = set(symbols)
        for node in self.varying:
            args = [arg for arg in node.args if arg.depends_on(inputs)]
            once = (node.op in PRODUCTS and len(args) == 1) or (node.op == "polynomial" and node.args[0] not in args)
            linear = node.op in LINEAR or once or (node.op == "div" and args == [node.args[0]])
            if args and affine.issuperset(args) and (linear or self.core(node) is not node):
                affine.add(node)
        return affine

    def mixed_under(self, node: Node) -> list[Node]:
        return [part for part in graph.walk([node]) if self.varies(part) and part in self.with_data]


def nodes_with_data(output: Node, params: Collection[Node], lengths: Collection[int]) -> set[Node]:
    """The nodes that depend on data. A constant that is long, or as long as the data, is a closed-over column."""
    found: set[Node] = set()
    for node in graph.walk([output]):
        long = math.prod(node.shape) > MOST_ENTRIES or math.prod(node.shape) in lengths
        column = long and (node.op == "iota" or (node.op == "constant" and as_number(node) is None))
        if column or (node.op == "input" and node not in params) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def as_number(node: Node) -> float | None:
    return float(node.value.flat[0].real) if node.op == "constant" and len(np.unique(node.value)) == 1 else None


def _is_guard(node: Node) -> bool:
    """Whether it is there to keep a value from zero or from NaN, and says nothing of its size."""
    if node.op == "select_n":
        return all(arg.op == "constant" for arg in node.args[1:])
    return (number := as_number(node)) is not None and not 1e-4 < abs(number) < math.inf


def _undo(node: Node, varying: int) -> Inverse | None:
    """The inverse of a node as a function of one of its arguments, if any other is a number."""
    other = as_number(node.args[1 - varying]) if len(node.args) == 2 else 1.0
    if other is None:
        return None
    match node.op, varying:
        case "neg", _:
            return lambda value: -value
        case "exp", _:
            return lambda value: value.__array_namespace__().log(value)
        case "log", _:
            return lambda value: value.__array_namespace__().exp(value)
        case "mul", _:
            return lambda value: value / other
        case "div", 0:
            return lambda value: value * other
        case "add", _:
            return lambda value: value - other
        case "pow", 1 if other > 0:
            return lambda value: value.__array_namespace__().log(value) / math.log(other)
    return None


def compose(outer: Inverse, inner: Inverse, value: NumpyOrJax) -> NumpyOrJax:
    return outer(inner(value))
