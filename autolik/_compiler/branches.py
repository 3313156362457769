"""Keeps the side of a `where` that is not taken out of a gradient in reverse mode.

Its share of the gradient is 0, but 0 times a slope that is infinite or NaN is NaN.
"""

from collections.abc import Collection, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.graph import Node, call

_HARMLESS = graph.MOVES | graph.LOOKUPS | graph.SUMS | {"select_n", "input", "result"}  # their slopes are constants


def guard_branches(outputs: Sequence[Node], params: Collection[Node]) -> list[Node]:
    live = graph.differentiable(outputs, params)
    unused = _unused(outputs, live)

    def rule(old: Node, node: Node) -> Node:
        if node.op in ("scan", "cond") and old in live:
            node = graph.rewrite_bodies(node, guard_branches)
        if old not in unused or node.op in _HARMLESS:
            return node
        where = unused[old] if node.op in graph.ELEMENTWISE else call(jnp.all, unused[old])
        pairs = zip(old.args, node.args, strict=True)
        return graph.rebuild(node, [stop_where(where, new) if arg in live else new for arg, new in pairs])

    return graph.revise(outputs, rule)


def stop_where(where: Node, node: Node) -> Node:
    """The same value, with no derivatives in these entries."""
    return call(lambda where, x: jnp.where(where, jax.lax.stop_gradient(x), x), where, node)


def _unused(outputs: Sequence[Node], live: Collection[Node]) -> dict[Node, Node]:
    """For each node that only the sides of selects need, the entries in which none of them is taken."""
    unused: dict[Node, Node] = {}
    uses: dict[Node, list[Node | None]] = {node: [None] for node in outputs}  # None for one that always counts
    for node in reversed([node for node in graph.walk(outputs) if node in live]):
        if all(flags := uses.get(node, [None])):
            unused[node] = reduce(partial(call, jnp.logical_and), filter(None, flags))
        for position, arg in enumerate(node.args):
            flag = unused.get(node)
            if node.op == "select_n" and position:
                passed_over = call(lambda test, side=position - 1: test != side, node.args[0])
                flag = call(jnp.logical_or, flag, passed_over) if flag else passed_over
            if flag and flag.shape and not (node.op in graph.ELEMENTWISE and arg.shape == node.shape):
                flag = call(jnp.all, flag)
            uses.setdefault(arg, []).append(flag)
    return unused
