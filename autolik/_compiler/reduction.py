"""Finds the few scalars u(θ, x) through which the parameters and the covariates reach the response.

If log f(y; θ, x) = g(y; u), a row's information is G' i(u) G, where G = ∂u/∂θ and i is the information of g. So a
spot of light with five parameters needs only the expectations of a Poisson count.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from autolik._compiler import graph
from autolik._compiler.branches import guard_branches
from autolik._compiler.density import Density
from autolik._compiler.extremes import guard_extremes
from autolik._compiler.graph import Node
from autolik._types import Row

_MOST_SCALARS = 8  # compile time grows with the square
_UNCUTTABLE = 2**20


@dataclass(frozen=True, eq=False)
class Reduction:
    """`inner` is g. Its inputs are the response, the scalars, and conditions, in which it is not differentiated."""

    density: Density
    outer: list[Node]  # the value of each scalar, and then of each condition
    inner: Node
    response: Node
    scalars: list[Node]
    conditions: list[Node]
    located: bool  # the first scalar only shifts the response, so no expectation depends on it

    def at(self, point: jax.Array, row: Row) -> tuple[list[jax.Array], list[jax.Array]]:
        """The scalars and the conditions."""
        found = graph.evaluate(self.outer, self.density.inputs(point, row))
        return found[: len(self.scalars)], found[len(self.scalars) :]

    def jacobian(self, point: jax.Array, row: Row) -> jax.Array:
        forward = any(map(graph.has_open_loop, self.outer)) and not self.density.is_reverse_only
        return (jax.jacfwd if forward else jax.jacrev)(lambda at: jnp.stack(self.at(at, row)[0]))(point)

    def inputs(self, scalars: Sequence[jax.Array], conditions: Sequence[jax.Array]) -> dict[Node, jax.Array]:
        return dict(zip([*self.scalars, *self.conditions], [*scalars, *conditions], strict=True))

    @cached_property
    def scores(self) -> list[Node]:
        return [graph.differentiate([self.inner], scalar)[0] for scalar in self.scalars]

    @cached_property
    def hessian(self) -> list[list[Node]]:
        return [graph.differentiate(self.scores, scalar) for scalar in self.scalars]


def reduce_density(density: Density, guard: bool) -> Reduction | None:
    """Of an unguarded density, if it has one scalar response and few enough scalars."""
    declared = [(density.data[argument.name], argument.support) for argument in density.arguments if argument.support]
    if len(declared) != 1 or declared[0][0].shape:
        return None
    (response, support), params, output = declared[0], list(density.params.values()), density.output
    outer, scalars = list[Node](), list[Node]()
    unbounded = (support.low, support.high, support.discrete) == (-math.inf, math.inf, False)
    shifted = _shifted(output, response) if unbounded else response
    if located := shifted.depends_on(params):
        outer, scalars = graph.substitute([shifted], {response: graph.constant(0)}), [graph.variable()]
        turned = graph.differentiate([shifted], response)[0] * response
        (output,) = graph.substitute([output], {shifted: turned + scalars[0]})

    live = graph.differentiable([output], params)
    cut = _narrowest_cut(output, live, [response, *scalars])
    if not 0 < len(scalars) + sum(math.prod(node.shape) for node in cut) <= _MOST_SCALARS:
        return None
    given = {}
    for node in cut:
        entries = [graph.variable() for _ in range(math.prod(node.shape))]
        given[node] = graph.call(lambda *parts, shape=node.shape: jnp.stack(parts).reshape(shape), *entries)
        given[node] = given[node] if node.shape else entries[0]
        outer += graph.call(lambda whole: list(whole.ravel()), node) if node.shape else [node]
        scalars += entries
    (output,) = graph.substitute([output], given)

    fixed = _conditions(output, [response, *scalars])
    conditions = [graph.variable(node.shape, node.dtype) for node in fixed]
    (inner,) = graph.substitute([output], dict(zip(fixed, conditions, strict=True)))
    # A loop is mostly a quadrature of the density's own, which would be compiled again for each use of g.
    if "custom_vjp_call" in graph.operations([inner]) or graph.has_open_loop(inner):
        return None
    outer = guard_branches(guard_extremes(outer + fixed, params) if guard else outer + fixed, params)
    return Reduction(density, outer, inner, response, scalars, conditions, located)


def _shifted(output: Node, response: Node) -> Node:
    """The last node, such as y - a - b x, that is the response plus something else, and is its only use."""
    nodes, node = list(graph.walk([output])), response
    while len(users := [user for user in nodes if node in user.args]) == 1:
        (user,) = users
        once = sum(response in arg.inputs for arg in user.args) == 1
        if not (once and user.op in ("add", "sub", "neg", "as_written") and not user.shape):
            break
        node = user
    return node


def _narrowest_cut(output: Node, live: Collection[Node], inputs: Sequence[Node]) -> list[Node]:
    """The fewest numbers that carry all derivatives to what depends on these inputs, and of those the last.

    It is a minimum cut (Ford and Fulkerson, 1956), from the output back to the parameters. Each node is an edge, from
    vertex 2i to 2i + 1, whose capacity is its size.
    """
    nodes = [node for node in graph.walk([output]) if node in live]
    if not nodes:
        return []
    place = {node: 2 * i for i, node in enumerate(nodes)}
    source, sink = place[output], 2 * len(nodes)
    edges = []
    for node, at in place.items():
        cuttable = node.dtype == np.float64 and not node.depends_on(inputs)
        edges += [(at, at + 1, math.prod(node.shape) if cuttable else _UNCUTTABLE)]
        onward = [place[arg] for arg in set(node.args) if arg in place] if node.args else [sink]
        edges += [(at + 1, end, _UNCUTTABLE) for end in onward]
    starts, ends, sizes = np.array(edges, np.int32).T
    capacity = sparse.coo_array((sizes, (starts, ends)), (sink + 1, sink + 1)).tocsr()
    spare = capacity - sparse.csgraph.maximum_flow(capacity, source, sink).flow
    reached = set(sparse.csgraph.breadth_first_order(spare > 0, source)[0])
    return [node for node, at in place.items() if at in reached and at + 1 not in reached]


def _conditions(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The last nodes that depend on none of these inputs, and are not constants."""
    used = [arg for node in graph.walk([output]) if node.depends_on(inputs) for arg in node.args]
    return [node for node in dict.fromkeys(used) if node.op != "constant" and not node.depends_on(inputs)]
