"""Finds sufficient statistics: sums over the data that stand in for all the rows."""

from functools import reduce
from operator import add

import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node

Terms = list[tuple[Node, Node]]  # each a function of the parameters, times a function of the data

_ONE = graph.constant(1)
_MOST_TERMS = 32


def summarise(density: Density) -> tuple[Density, dict[str, Node]] | None:
    """A density of the statistics that equals the sum of this one, and what each row adds to each statistic."""
    terms = _separate(density)
    if terms is None:
        return None
    factors: dict[Node, list[Node]] = {}
    for of_params, of_data in terms:
        factors.setdefault(of_data, []).append(of_params)
    addends = {str(i): of_data for i, of_data in enumerate(factors)}
    sums = {name: graph.variable() for name in addends}
    # A statistic of zero may belong to a branch that no row takes, whose factor need not be finite.
    products = [
        graph.call(lambda total, factor: jnp.where(total == 0, 0.0, total * factor), total, reduce(add, of_params))
        for total, of_params in zip(sums.values(), factors.values(), strict=True)
    ]
    return Density(reduce(add, products), density.params, sums), addends


def _separate(density: Density) -> Terms | None:
    params, data = list(density.params.values()), list(density.data.values())
    found: dict[Node, Terms | None] = {}
    for node in graph.walk([density.output]):
        terms: Terms | None = None
        if node.shape or node.dtype != float:
            pass
        elif not node.depends_on(params):
            terms = [(_ONE, node)] if node.inputs else [(node, _ONE)]
        elif not node.depends_on(data):
            terms = [(node, _ONE)]
        else:
            terms = _combine(node, [found[arg] for arg in node.args], params)
        found[node] = terms if terms and len(terms) <= _MOST_TERMS else None
    return found[density.output]


def _combine(node: Node, parts: list[Terms | None], params: list[Node]) -> Terms | None:
    match node.op, parts:
        case "add", [list(left), list(right)]:
            return left + right
        case "sub", [list(left), list(right)]:
            return left + [(-p, d) for p, d in right]
        case "neg", [list(terms)]:
            return [(-p, d) for p, d in terms]
        # A product of two sums stays whole: expanding (x - mu)**2 would cancel.
        case "mul", ([list(terms), [(p, d)]] | [[(p, d)], list(terms)]):
            return [(q * p, e * d) for q, e in terms]
        case "div", [list(terms), [(p, d)]]:
            return [(q / p, e / d) for q, e in terms]
        case "select_n", [_, list(otherwise), list(chosen)] if not node.args[0].depends_on(params):
            return [
                (p, graph.call(lambda test, d, taken=taken: jnp.where(test == taken, d, 0.0), node.args[0], d))
                for taken, terms in enumerate([otherwise, chosen])
                for p, d in terms
            ]
    return None
