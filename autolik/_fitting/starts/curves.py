"""Finds the curve in a density: a prediction that is compared with a response, and that is not linear."""

import math
from collections.abc import Iterator
from itertools import islice

import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._fitting.starts.forms import MOST_ENTRIES, POWERS, PRODUCTS, Form
from autolik._fitting.starts.roles import Curve, Inverse


def curved_nodes(form: Form) -> set[Node]:
    """The nodes that level off or turn as a parameter moves along a column, other than in a linear predictor."""
    affine, shaped, curved = form.affine(form.params, form.params), set[Node](), set[Node]()
    residuals = {node for node, _, _ in form.differences() if node.op == "sub"}
    for node in form.mixed:
        mixed = [arg for arg in node.args if form.varies(arg) and arg in form.with_data]
        params = node.inputs & form.params
        predictor = node in affine and (len(params) > 1 or any(param.shape for param in params))
        if node in residuals or node.op in ("sin", "cos") or not (predictor or (mixed and not shaped & set(mixed))):
            shaped.add(node)
            power = node.op in POWERS or node.op in PRODUCTS or node.params.get("y", 0) > 0
            if curved & set(mixed) or (form.bends(node) and not power):
                curved.add(node)
    return curved


def find_curve(form: Form, curved: set[Node]) -> Curve | None:
    return next(_fitted_curves(form, curved), None) or next(_counted_curves(form, curved), None)


def _fitted_curves(form: Form, curved: set[Node]) -> Iterator[Curve]:
    """y - m, perhaps term by term, or log y - log m."""
    observed = [difference for difference in form.differences() if difference[1].inputs]
    for node, column, other in islice(reversed(observed), MOST_ENTRIES):
        for outer in form.mixed:
            if outer.op in ("add", "sub") and node in outer.args and outer in form.inner:
                node = outer
        if column.op == other.op == "log":
            curve = _curve(form, column.args[0], form.core(other.args[0]), subtracted=False)
            yield from [curve] if curve.amplitudes and other.args[0] in curved else []
        if any(map(form.bends, form.mixed_under(node))):
            curve = _curve(form, column, node, subtracted=True)
            yield from [curve] if curve.amplitudes or node in curved else []


def _counted_curves(form: Form, curved: set[Node]) -> Iterator[Curve]:
    """The y log(m) of a count, or the y / m of an intensity, whose mean is m."""
    sums = [node for node in form.mixed if node.op in ("add", "sub", "neg")]
    complements = [node for node in sums if node.op == "sub" and node.args[0].equals(1)]
    complements += [form.core(node.args[0]) for node in form.mixed if node.op == "log1p"]
    means, chances = ({form.core(arg) for node in nodes for arg in node.args} for nodes in (sums, complements))
    for node in form.mixed:
        for column, other in {"mul": (node.args, node.args[::-1]), "div": (node.args,)}.get(node.op, ()):
            mean = form.core(other)
            if node.op == "mul":
                mean = form.core(mean.args[0]) if mean.op == "log" else node
            if form.is_column(column) and mean in curved - chances and (node.op == "div" or mean in means - {node}):
                curve = _curve(form, form.core(column), mean, subtracted=False)
                yield from [curve] if curve.amplitudes else []


def _curve(form: Form, response: Node, prediction: Node, *, subtracted: bool) -> Curve:
    """`subtracted` says that the prediction is already a residual."""
    amplitudes: dict[Node, list[tuple[int, Inverse]]] = {}
    symbols = [node for node in graph.walk([prediction]) if form.varies(node) and form.is_symbol(node)]
    for symbol in reversed(symbols):
        taken = frozenset().union(*(node.inputs for node in amplitudes))
        whole = len(form.inverses(symbol)) == math.prod(symbol.shape)
        linear = prediction in form.affine(taken | symbol.inputs, [*amplitudes, symbol])
        if whole and linear and not symbol.depends_on(taken):
            amplitudes[symbol] = form.inverses(symbol)
    shaping = form.params.difference(*(node.inputs for node in amplitudes))
    products = [node for node in graph.walk([prediction]) if node.op in (*PRODUCTS, "div")]
    heights = {at for node in products if node.depends_on(shaping) for at in form.coordinates(node)}
    if not subtracted and response.shape not in ((), prediction.shape):
        return Curve(response, prediction, {}, frozenset())
    residual = prediction if subtracted else graph.call(jnp.subtract, response, prediction)
    return Curve(response, residual, amplitudes, frozenset(form.coordinates(prediction) - heights))
