"""Reads the roles from a density's graph, so that starts can be guessed in the data's own units."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import product
from weakref import WeakKeyDictionary

import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.entries import write_out
from autolik._compiler.exactness import unmarked
from autolik._compiler.graph import Node
from autolik._compiler.likelihood import Likelihood
from autolik._fitting.starts.curves import curved_nodes, find_curve
from autolik._fitting.starts.forms import JOINS, LINEAR, MOST_ENTRIES, OPAQUE, POWERS, PRODUCTS, Form, nodes_with_data
from autolik._fitting.starts.roles import Part, Role, Roles
from autolik._fitting.starts.sizes import Assignment
from autolik._parameters.domains import Ordered
from autolik._parameters.layout import Layout

_MOST_NODES = 2000  # a longer graph is a loop written out, whose reading would take a time that grows with its square
_READ: WeakKeyDictionary[Likelihood, Roles] = WeakKeyDictionary()


def roles_of(likelihood: Likelihood) -> Roles:
    if (roles := _READ.get(likelihood)) is None:
        with own_settings():
            if likelihood.parts:  # each has roles of its own
                return Roles(likelihood.density, {}, None, False, False, ())
            roles = _READ.setdefault(likelihood, _read(likelihood.density, likelihood.layout, likelihood.joint))
    return roles


def _open_log_sums(node: Node) -> Node:
    """`logsumexp` may bring derivatives of its own, which hide its sum."""
    shifts = node.op == "result" and "reduce_max" in graph.inner_operations(node.args[0])
    return graph.open_custom_rule(node) if shifts else node


def _read(density: Density, layout: Layout, joint: bool) -> Roles:
    density = replace(density, output=unmarked([density.output])[0])
    params, given, ordered = {}, {}, []
    for name, domain, span in layout:
        param = density.params[name]
        if not param.shape or param.shape[0] > MOST_ENTRIES:
            params[name] = param
            continue
        entries = [graph.variable() for _ in range(param.shape[0])]
        params |= {f"{name}[{i}]": entry for i, entry in enumerate(entries)}
        given[param] = graph.call(jnp.stack, entries)
        if isinstance(domain, Ordered) and name in layout.tied and not domain.held:
            given[graph.call(partial(layout.value, name), param)] = given[param]
            ordered.append(span)
    # A normalising integral says nothing that the density has not said.
    integrals = filter(graph.has_open_loop, graph.frontier([density.output], density.data.values()))
    given |= {node: graph.constant(np.ones(node.shape), node.dtype) for node in integrals}
    (output,) = graph.rewrite([density.output], _open_log_sums, given)
    # The rows of a joint likelihood, and long rows, stay whole: they are columns.
    lengths = {math.prod(node.shape) for node in density.data.values()}
    whole = {length for length in lengths if length > (1 if joint else MOST_ENTRIES)}
    with_data = nodes_with_data(output, params.values(), whole) if whole else set()
    without_data = [arg for node in with_data for arg in node.args if arg not in with_data and arg.dtype is not None]
    parts = without_data or [output]
    (output,) = graph.substitute([output], dict(zip(parts, write_out(parts, params.values()), strict=True)))
    (output,) = graph.rewrite([output], partial(_factor_exponential, set(params.values())))
    density = Density(output, params, density.data)
    if len(nodes := list(graph.walk([output]))) > _MOST_NODES:
        return Roles(density, {}, None, False, False, tuple(ordered))
    form = Form(density, nodes, nodes_with_data(output, params.values(), whole))
    curved, plain = curved_nodes(form), not graph.has_open_loop(output)  # an integral has sums of its own
    curve = find_curve(form, curved) if plain else None
    assigned = Assignment(form, layout.box.bounded, curve)
    roles = assigned.roles
    located = {node for node in form.mixed if assigned.is_located(node)}
    mixture = plain and curve is None and any(_adds_components(form, located, node, curved) for node in form.mixed)
    heavy_tails = any(_has_heavy_tails(form, located, node) for node in form.mixed)
    if curve:  # amplitudes and noise follow from the shape
        shaping = form.coordinates(curve.residual) - {at for each in curve.amplitudes.values() for at, _ in each}
        roles = {at: role if at in shaping else role._replace(component=None) for at, role in roles.items()}
    return Roles(density, _paired(roles, layout), curve, mixture, heavy_tails, tuple(ordered))


def _paired(roles: dict[int, Role], layout: Layout) -> dict[int, Role]:
    """In arrays as long as an array of locations, each entry goes with its own location."""
    vectors = [range(span.start, span.stop) for _, domain, span in layout if len(domain.shape) == 1]
    read = [vector for vector in vectors if all(at in roles and roles[at].component is not None for at in vector)]
    for places, others in product(read, read):
        if len(places) == len(others) and all(roles[at].part is Part.LOCATION for at in places):
            for place, other in zip(places, others, strict=True):
                roles[other] = roles[other]._replace(component=roles[place].component)
    return roles


def _factor_exponential(params: Collection[Node], node: Node) -> Node:
    """exp(a + peak) as exp(a) exp(peak), in which exp(a) is an amplitude."""
    if node.op == "exp" and (exponent := node.args[0]).op in ("add", "sub"):
        first, rest = exponent.args
        shaped = not graph.operations([rest]).isdisjoint(("square", "integer_pow", "sin", "cos"))
        if first in params and not first.shape and shaped and rest.depends_on(params) and not rest.depends_on([first]):
            return graph.call(jnp.exp, first) * graph.call(jnp.exp, rest if exponent.op == "add" else -rest)
    return node


def _adds_components(form: Form, located: set[Node], node: Node, curved: set[Node]) -> bool:
    args = [arg for arg in node.args if form.varies(arg)]
    if node.op in OPAQUE and node.op not in graph.CONTROL_FLOW:  # such as logaddexp
        sides = [arg for arg in args if arg in form.with_data]
        two_terms = len(args) == 2 and args[0].inputs != args[1].inputs
        return two_terms and any(_is_squared(form, located, side) for side in sides)
    if node not in form.inner or not curved & set(args) or node.inputs <= form.params:
        return False
    if node.op in ("reduce_sum", "dot_general"):  # over an array of parameters, and not over points of a quadrature
        return any(part.op in JOINS and form.varies(part) for part in graph.walk([node]))
    if node.op != "add" or form.core(node) is not node:
        return False
    if len(args) == 1:  # a bump on a known background
        functions = {part.op for part in form.mixed_under(node)} - {*LINEAR, *PRODUCTS, *POWERS}
        return functions - {"div", "integer_pow"} == {"exp"} and _is_squared(form, located, node)
    placed = bool(located & curved & set(args))
    if not curved.issuperset(args):
        return placed
    # The shift inside a log of a sum depends on every component, but is no part of any.
    shifts = {part for part in graph.walk([node]) if part.op in ("stop_gradient", "max")}
    first, second = (form.params.intersection(graph.walk([arg], shifts)) for arg in args)
    return first != second if placed else not (first <= second or second <= first)


def _is_squared(form: Form, located: set[Node], node: Node) -> bool:
    """Whether it has the square of a distance from a location."""
    parts = located.intersection(form.mixed_under(node))
    return any(part.op in ("square", "integer_pow", "pow") or len(set(part.args)) < len(part.args) for part in parts)


def _has_heavy_tails(form: Form, located: set[Node], node: Node) -> bool:
    return node.op in ("log", "log1p") and _is_squared(form, located, node) and "exp" not in graph.operations([node])
