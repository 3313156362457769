"""Finds sufficient statistics (Fisher, 1922): sums over the data that stand in for all the rows.

If log f(x; θ) = Σₖ ηₖ(θ) Tₖ(x), the log-likelihood is Σₖ ηₖ(θ) Σᵢ Tₖ(xᵢ), and the inner sums are taken once.
"""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.exactness import is_exact_difference
from autolik._compiler.graph import Node, call
from autolik._compiler.repairs import as_xlogy

_ONE, _ALWAYS = graph.constant(1), graph.constant(True, bool)
_MOST_TERMS = 32
_POLYNOMIAL = graph.SUMS | {"mul"}


class Product(NamedTuple):
    """A function of the parameters times a function of the data, where a condition on the parameters holds."""

    factor: Node
    addend: Node
    condition: Node = _ALWAYS

    def __neg__(self) -> Product:
        return self._replace(factor=-self.factor)

    def only_if(self, condition: Node) -> Product:
        return self._replace(condition=call(jnp.logical_and, self.condition, condition))


Products = list[Product]


def summarise(density: Density) -> tuple[Density, dict[str, Node]] | None:
    """A density of the statistics that equals the sum of this one, and what each row adds to each statistic."""
    terms = separate(density.output, density.params.values(), density.data.values())
    if terms is None:
        return None
    factors: dict[tuple[Node, Node], list[Node]] = {}
    for term in terms:
        factors.setdefault((term.addend, term.condition), []).append(term.factor)
    sums: dict[Node, Node] = {}

    def product(addend: Node, factor: Node, condition: Node) -> Node:
        """Rows that all add nothing may belong to a branch that none takes, whose factor need not be finite."""
        finite = {part.op for part in graph.reach([factor], _POLYNOMIAL) if part.inputs} <= _POLYNOMIAL | {"input"}
        size = addend if finite or not addend.inputs else call(jnp.abs, addend)
        total, any_row = (sums.setdefault(part, graph.variable()) for part in (addend, size))
        counts = call(lambda condition, size: condition & (size != 0), condition, any_row)
        return call(_or_zero, counts, total) * call(_or_zero, counts, factor)

    products = [product(addend, reduce(add, parts), test) for (addend, test), parts in factors.items()]
    names = list(map(str, range(len(sums))))
    summary = Density(reduce(add, products), density.params, dict(zip(names, sums.values(), strict=True)))
    return summary, dict(zip(names, sums, strict=True))


def separate(output: Node, params: Iterable[Node], data: Iterable[Node]) -> Products | None:
    """The products that add up to the output, if there are any."""
    return _Separation(params, data).terms(output)


class _Separation:
    def __init__(self, params: Iterable[Node], data: Iterable[Node]) -> None:
        self._params, self._data = frozenset(params), frozenset(data)
        self._known: dict[Node, Products | None] = {}

    def terms(self, output: Node) -> Products | None:
        for node in graph.walk([output], self._known):
            terms = self._separate(node) if not node.shape and node.dtype == float else None
            self._known[node] = terms if terms and len(terms) <= _MOST_TERMS else None
        return self._known[output]

    def _separate(self, node: Node) -> Products | None:
        if not node.depends_on(self._data):
            return [Product(node, _ONE)]
        if not node.depends_on(self._params):
            return [Product(_ONE, node)]
        if product := as_xlogy(node):
            return _xlogy(*map(self.terms, product))
        if is_exact_difference(node, self._params):
            return None
        match node.op, [self._known[arg] for arg in node.args]:
            case "as_written", [terms, *_]:
                return terms
            case "add", [list(left), list(right)]:
                return left + right
            case "sub", [list(left), list(right)]:
                return left + [-term for term in right]
            case "neg", [list(terms)]:
                return [-term for term in terms]
            # A product of two sums stays whole: expanding (x - mu)**2, or cos(x - mu), would cancel.
            case "mul", ([list(terms), [Product(p, d, test)]] | [[Product(p, d, test)], list(terms)]) if (
                test is _ALWAYS
            ):
                return [Product(q * p, e * d, condition) for q, e, condition in terms]
            case "div", [list(terms), [Product(p, d, test)]] if test is _ALWAYS:
                return [Product(q / p, e / d, condition) for q, e, condition in terms]
            case "select_n", [_, *sides]:
                return self._select(node.args[0], sides)
            case "log", _:
                return self._log(node.args[0])
        return None

    def _select(self, test: Node, sides: Sequence[Products | None]) -> Products | None:
        if None in sides:
            return None
        if test.depends_on(self._params) and test.depends_on(self._data):
            if test.op != "and" or test.dtype != bool:
                return None
            first, second = sorted(test.args, key=lambda part: part.depends_on(self._params))
            return self._select(first, [sides[0], self._select(second, sides)])
        chosen = [(call(lambda t, k=k: t == k, test), term) for k, side in enumerate(sides) for term in side or ()]
        chosen = [(taken, term) for taken, term in chosen if not term.factor.equals(0)]
        if not test.depends_on(self._data):
            return [term.only_if(taken) for taken, term in chosen]
        return [term._replace(addend=call(_or_zero, taken, term.addend)) for taken, term in chosen]

    def _log(self, argument: Node) -> Products | None:
        if argument.op == "select_n":
            return self._select(argument.args[0], [self.terms(call(jnp.log, side)) for side in argument.args[1:]])
        match self._known[argument]:
            case [Product(p, d, test)] if test is _ALWAYS:
                log_p, log_d = (call(lambda x: jnp.log(abs(x)), part) for part in (p, d))
                spoilt = [call(lambda x, s=sign: _or_zero(s * x > 0, np.nan), d) for sign in (1, -1)]
                opposed = [call(lambda x, s=sign: s * x < 0, p) for sign in (1, -1)]
                negative = map(partial(Product, _ONE), spoilt, opposed, strict=False)
                return [Product(log_p, _ONE), Product(_ONE, log_d), *negative]
        return None


def _xlogy(factor: Products | None, log: Products | None) -> Products | None:
    """A product in which zero times a logarithm that is not finite is zero."""
    if factor is None or log is None or len(factor) > 1 or factor[0].condition is not _ALWAYS:
        return None
    p, d, _ = factor[0]
    terms = []
    for q, e, condition in log:
        term = Product(call(_times_log, p, q), call(_times_log, d, e), condition)
        if p.inputs and e.inputs:  # the rows whose logarithm is not finite count only while p is not zero
            finite = call(jnp.isfinite, term.addend)
            rest = term._replace(addend=call(lambda ok, x: _or_zero(~ok, x), finite, term.addend))
            terms.append(rest.only_if(call(lambda x: x != 0, p)))
            term = term._replace(addend=call(_or_zero, finite, term.addend))
        terms.append(term)
    return terms


def _or_zero(kept: jax.Array, value: jax.Array | float) -> jax.Array:
    return jnp.where(kept, value, 0.0)


def _times_log(factor: jax.Array, log: jax.Array) -> jax.Array:
    return factor * jnp.where((factor == 0) & ~jnp.isfinite(log), 0.0, log)
