"""Marks the operations that must round just as they were written.

Our own rewrites, XLA's and the processor's fused multiply-add each move a result by a unit in the last place. That is
harmless, unless the result is compared or cancels: 49 * (1 / 49) is below 1.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from autolik._backend.fences import AS_DIVIDED, AS_WRITTEN
from autolik._compiler import graph
from autolik._compiler.graph import Node

_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to", "sign"}
_STEPS = _COMPARISONS | {"floor", "ceil", "round", "rem", "argmax", "argmin", "sort"}
_APPROXIMATED = {"div", "pow", "sin", "cos", "log1p", "lgamma"}  # see `speedups`
_KEEP_SIGN = graph.MOVES | {"mul", "div", "neg", "abs", "square", "integer_pow", "sqrt", "sign", "pow"}
_KEEP_ONE = graph.MOVES | {"neg", "abs", "square", "integer_pow", "sqrt", "pow"}  # or minus one
_EDGE_AT_ONE = {"log1p", "asin", "acos", "atanh", "acosh", "erf_inv"}


def keep_exact(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
    """Mark what feeds a step, quotients that may cancel, and shifts that XLA would merge."""
    nodes, live = list(graph.walk(outputs)), graph.differentiable(outputs, params)
    stepped = [operand for node in nodes for operand in _compared(node)]
    marked = {node for node in graph.walk(stepped) if node.op in _APPROXIMATED}
    arithmetic = graph.reach(stepped, graph.MOVES | graph.SUMS | {"mul", "div"})
    marked |= {arg for node in arithmetic if node.op in graph.SUMS | {"mul"} for arg in node.args if arg.op == "mul"}

    terms = graph.terms(outputs)
    cancelling = [node for node in live if node.op in _EDGE_AT_ONE or (node.op in ("add", "sub") and node not in terms)]
    parts = graph.reach((arg for node in cancelling for arg in node.args), _KEEP_ONE)
    marked |= {node for node in parts if node.op == "div" and node.args[1] in live}
    marked |= {arg for node in nodes if _is_shift(node) for arg in node.args if _is_shift(arg)}
    # What lies behind stop_gradient, as the nodes of a quadrature do, has no part in the shape of the likelihood.
    marked = {node for node in marked if node.inputs and (node in live or not node.depends_on(params))}

    def mark(old: Node, node: Node) -> Node:
        if old not in marked or not graph.is_float(node.dtype):
            return node
        primitive, operands = (AS_DIVIDED, node.args) if node.op == "div" else (AS_WRITTEN, ())
        return graph.apply(primitive, [node, *operands], {}, node.shape, node.dtype)

    return graph.revise(outputs, mark)


def unmarked(outputs: Sequence[Node]) -> list[Node]:
    """For what only reads the form of a graph."""
    return graph.rewrite(outputs, lambda node: node.args[0] if node.op == "as_written" else node)


def is_exact_difference(node: Node, params: Collection[Node]) -> bool:
    """Whether it is like `time - t0`, which loses nothing however large both are. Summed apart, the two would."""
    data = [arg for arg in node.args if arg.inputs and not arg.depends_on(params)]
    if node.op not in ("add", "sub") or len(data) != 1 or not node.depends_on(params):
        return False
    leaves = _leaves(node.args, graph.MOVES | graph.LOOKUPS | graph.SUMS | {"mul", "div", "select_n", "as_written"})
    return all(part.op == "input" or not part.inputs or not graph.is_float(part.dtype) for part in leaves)


def _compared(node: Node) -> Iterator[Node]:
    """The floats whose last digit may decide a step."""
    step = node.args[0] if node.op == "result" else node
    operands = [arg for arg in step.args if graph.is_float(arg.dtype) and arg.inputs]
    if node.op in graph.CONTROL_FLOW and not _STEPS.isdisjoint(graph.inner_operations(node)):
        yield from operands
    discrete = isinstance(node.dtype, np.dtype) and node.dtype.kind in "biu" and node.op != "is_finite"
    if not (node.op in _STEPS or discrete) or len(set(node.args)) < len(node.args):
        return
    limits = [arg.value for arg in node.args if arg.op == "constant"]
    if any(np.isinf(limit).all() for limit in limits):
        return
    if node.op == "sign" or (node.op in _COMPARISONS and any(not limit.any() for limit in limits)):
        operands = [part for part in _leaves(operands, _KEEP_SIGN) if not _is_positive(part)]
    yield from operands


def _is_positive(node: Node) -> bool:
    return all(part.op in ("exp", "logistic") for part in _leaves([node], graph.MOVES | {"add", "reduce_sum"}))


def _leaves(nodes: Sequence[Node], through: Collection[str]) -> list[Node]:
    return [part for part in graph.reach(nodes, through) if part.op not in through]


def _is_shift(node: Node) -> bool:
    return node.op in ("add", "sub") and any(arg.op == "constant" for arg in node.args)
