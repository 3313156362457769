"""Gives each parameter its role.

One that is subtracted from a column is a location, and one that multiplies a column inside a sine is a frequency. The
sizes of the others follow by dimensional analysis: the terms of a sum are alike in size, and the argument of an
exponential is about 1 (Buckingham, 1914). Each such balance is a linear equation in the logs of the sizes.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._fitting.starts.forms import LINEAR, OPAQUE, POWERS, RESHAPES, Form, as_number, compose
from autolik._fitting.starts.roles import Curve, Extent, Part, Role, Size
from autolik._types import Mask

_BENDS = {"exp", "exp2", "expm1", "logistic", "tanh", "erf", "erfc", "atan", "sinh", "cosh", "log1p", "sin", "cos"}


class _Balance(NamedTuple):
    """A size that should be about 1, and where that was seen."""

    size: Size
    node: Node


class Assignment:
    def __init__(self, form: Form, bounded: Mask, curve: Curve | None) -> None:
        self.form, self.bounded = form, bounded
        self.roles: dict[int, Role] = {}
        self.sizes: dict[Node, Size] = {}
        self.solved: dict[Node, Size] = {}  # the sizes of parameters' nodes, in extents alone
        self.balances: list[_Balance] = []
        self._find_locations(curve)
        for node in form.nodes:
            self.sizes[node] = self._size(node)
        self._find_waves()
        self._solve()

    def is_located(self, node: Node) -> bool:
        return any(at in self.roles and self.roles[at].part is Part.LOCATION for at in self.form.coordinates(node))

    def _find_locations(self, curve: Curve | None) -> None:
        counts: dict[Node, int] = defaultdict(int)
        angles = [node.args[0] for node in self.form.mixed if node.op in ("sin", "cos")]
        for node, column, other in self.form.differences():
            if (curve and column is curve.response) or (node.op == "add" and node in angles):
                continue
            for at, back in self.form.inverses(self._leading_term(other)):
                if at not in self.roles and not (node.op == "add" and self.bounded[at]):
                    back = partial(compose, back, np.negative) if node.op == "add" else back
                    self.roles[at] = Role(Part.LOCATION, back, {}, column, counts[column])
                    counts[column] += 1
        for node in self.form.varying:
            if self.form.is_symbol(node) and (located := self.form.coordinates(node) & set(self.roles)):
                self.solved[node] = {Extent(self.roles[min(located)].column or node, False): 1}

    def _leading_term(self, node: Node) -> Node:
        """Of a sum such as centre + split, or intercept + slope x, the first term that has no data."""
        if node.op not in ("add", "sub") or self.form.inverses(node):
            return node
        terms = [self._leading_term(self.form.core(arg)) for arg in node.args[: 2 if node.op == "add" else 1]]
        return next(filter(self.form.inverses, terms), node)

    def _find_waves(self) -> None:
        for wave in (node for node in self.form.mixed if node.op in ("sin", "cos")):
            terms = list(self._terms(wave.args[0], {}))
            component = self._component(wave)
            for _, size in terms:
                unknown, extents = self._unknown(size), [key for key in size if isinstance(key, Extent)]
                if len(unknown) == 1 and len(extents) <= 1 and all(size[extent] == 1 for extent in extents):
                    part, column = (Part.FREQUENCY, extents[0].column) if extents else (Part.PHASE, None)
                    self._assign(unknown[0], size, Role(part, np.positive, {}, column, component))

    def _terms(self, node: Node, factor: Size) -> Iterator[tuple[Node, Size]]:
        """The terms of a sum and their sizes, with constant factors multiplied out."""
        node = self.form.core(node)
        constants = [arg for arg in node.args if not self.form.varies(arg) and arg not in self.form.with_data]
        if node.op == "add" or (node.op == "sub" and not any(map(self.form.is_column, node.args))):
            for arg in node.args:
                yield from self._terms(arg, factor)
        elif node.op == "mul" and len(constants) == 1:
            yield from self._terms(node.args[node.args[0] is constants[0]], _times(factor, self.sizes[constants[0]]))
        else:
            yield node, _times(factor, self.sizes[node])

    def _component(self, node: Node) -> int:
        """That of a location which the node depends on, or else a new one."""
        roles = [self.roles[at] for at in sorted(self.form.coordinates(node)) if at in self.roles]
        shared = [role.component for role in roles if role.part is Part.LOCATION]
        taken = [role.component for role in self.roles.values() if role.component is not None]
        return shared[-1] or 0 if shared else max(taken, default=-1) + 1

    def _size(self, node: Node) -> Size:
        if not self.form.varies(node):
            is_data = node in self.form.with_data
            return {Extent(self.form.core(node), False): 1} if is_data else _constant_size(node, self.sizes)
        if self.form.is_symbol(node):
            return {node: 1}
        if (core := self.form.core(node)) is not node:
            return self.sizes[core]
        sizes = [self.sizes[arg] for arg in node.args]
        match node.op:
            case "mul" | "dot_general" | "div":
                return _times(sizes[0], sizes[1], -1 if node.op == "div" else 1)
            case "integer_pow" | "square" | "sqrt" | "rsqrt" | "abs" | "neg":
                return _times({}, sizes[0], POWERS.get(node.op) or node.params["y"])
            case "pow" if (power := as_number(node.args[1])) is not None:
                return _times({}, sizes[0], power)
            case "pow":
                self.balances.append(_Balance(sizes[1], node.args[1]))
                return sizes[0] if self.form.varies(node.args[0]) or node.args[0] in self.form.with_data else {}
            case "reduce_sum":
                count = math.prod(node.args[0].shape[axis] for axis in node.params["axes"])
                return _times(sizes[0], {None: math.log(max(count, 1))})
            case "add" | "sub" | "max" | "min":
                return self._size_of_sum(node)
            case "stack" | "concatenate":
                self.balances += [_Balance(_times(size, sizes[0], -1), node) for size in sizes[1:]]
                return sizes[0]
            case "select_n":
                return next((self.sizes[arg] for arg in node.args[1:] if self.form.varies(arg)), {})
            case op if op in _BENDS or op in OPAQUE:
                self.balances += [_Balance(self.sizes[arg], arg) for arg in node.args if arg in self.form.with_data]
                return {}
        return sizes[0] if node.op in LINEAR or node.op == "reduce_max" else {}

    def _size_of_sum(self, node: Node) -> Size:
        varying = [arg for arg in node.args if self.form.varies(arg)]
        other = node.args[node.args[0] is varying[0]]
        size = self.sizes[other]
        if node in self.form.inner and self.form.is_column(other):
            centred = node.op == "sub" or self.is_located(varying[0])
            size = {Extent(self.form.core(other), centred): 1}
        elif not self.form.varies(other) and (other in self.form.with_data or node not in self.form.inner):
            return self.sizes[varying[0]]
        self.balances.append(_Balance(_times(self.sizes[varying[0]], size, -1), node))
        return self.sizes[varying[0]] if self.form.varies(other) else size

    def _unknown(self, size: Size) -> list[Node]:
        return [key for key in size if isinstance(key, Node) and key not in self.solved]

    def _solve(self) -> None:
        """Each balance with one unknown gives its size. Where none has just one, an unknown is taken to be 1."""
        logs = [_Balance(self.sizes[node.args[0]], node) for node in self.form.mixed if node.op == "log"]
        while True:
            known = len(self.solved)
            for balances in (self.balances, logs):
                for size, node in balances if len(self.solved) == known else ():
                    if len(unknown := self._unknown(size)) == 1:
                        signed = size[unknown[0]] % 2 == 1
                        role = Role(Part.SIZE, np.positive, {}, None, self._component(node), signed)
                        self._assign(unknown[0], size, role)
            if len(self.solved) == known:
                if not (left := [key for size, _ in self.balances + logs for key in self._unknown(size)]):
                    return
                self.solved[left[0]] = {}

    def _assign(self, symbol: Node, balance: Size, role: Role) -> None:
        size: Size = {}
        for key, power in balance.items():
            if key is not symbol:
                size = _times(size, self.solved.get(key, {key: 1}), -power / balance[symbol])
        self.solved[symbol] = size
        if role.part is Part.SIZE and not any(isinstance(key, Extent) for key in size):
            role = role._replace(component=None)
        role = role._replace(logarithmic=not graph.operations([symbol]).isdisjoint(("exp", "pow")))
        for at, back in self.form.inverses(symbol):
            self.roles.setdefault(at, role._replace(inverse=back, size=size))


def _times(left: Size, right: Size, power: float = 1) -> Size:
    powers = {key: left.get(key, 0) + power * right.get(key, 0) for key in {**left, **right}}
    return {key: value for key, value in powers.items() if value}


def _constant_size(node: Node, sizes: Mapping[Node, Size]) -> Size:
    if node.op != "constant":
        return sizes[node.args[0]] if node.op in RESHAPES else {}
    largest = float(np.max(abs(node.value + 0.0), initial=0))
    return {None: math.log(largest)} if 0 < largest < math.inf else {}
