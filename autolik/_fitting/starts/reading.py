"""Reads from a density's graph what part each parameter plays, so that starts can be guessed in the data's own units.

A parameter that is subtracted from a column is a location, and one that multiplies a column inside a sine is a
frequency. The sizes of the others follow by dimensional analysis: the terms of a sum are alike in size, and the
argument of an exponential is about 1. The likelihood itself then judges every guess.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, partial
from itertools import islice, product
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler import graph
from autolik._compiler.columns import Row
from autolik._compiler.density import Density
from autolik._compiler.entries import write_out
from autolik._compiler.exactness import unmarked
from autolik._compiler.graph import Node
from autolik._compiler.likelihood import Likelihood
from autolik._parameters.domains import Ordered
from autolik._parameters.layout import Layout
from autolik._types import NumpyOrJax

_MOST_ENTRIES = 16  # of a parameter whose entries are read one by one
_MOST_NODES = 2000  # a longer graph is a loop written out, whose reading would take a time that grows with its square
_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze", "transpose", "convert_element_type", "copy", "stop_gradient"}
_JOINS = {"stack", "concatenate"}
_LOOKUPS = {"slice", "dynamic_slice", "gather", "select_n", "result"}
_LINEAR = {"add", "sub", "neg", "reduce_sum", "cumsum", *_LOOKUPS, *_RESHAPES, *_JOINS}
_PRODUCTS = {"mul", "dot_general"}
_POWERS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "abs": 1, "neg": 1}
_BENDS = {"exp", "exp2", "expm1", "logistic", "tanh", "erf", "erfc", "atan", "sinh", "cosh", "log1p", "sin", "cos"}
_OPAQUE = {"custom_jvp_call", "custom_vjp_call", "jit", *graph.CONTROL_FLOW}


class Extent(NamedTuple):
    """How large a column is: about its middle, or about zero."""

    column: Node
    centred: bool


# A product of powers of extents and of parameters' nodes. The power of `None` is the log of a constant factor.
Size = Mapping[Any, float]
Inverse = Callable[[NumpyOrJax], NumpyOrJax]  # from the value of a node to that of a coordinate


class Part(Enum):
    LOCATION = auto()
    FREQUENCY = auto()
    PHASE = auto()
    SIZE = auto()


class Role(NamedTuple):
    part: Part
    inverse: Inverse
    size: Size
    column: Node | None = None  # along which a location or a frequency lies
    component: int | None = None  # shared by the coordinates that shape one peak, wave, decay or cluster
    signed: bool = False  # whether a negative size means something else
    logarithmic: bool = False  # the size is that of the coordinate's exponential

    @property
    def extents(self) -> list[Extent]:
        return [key for key in self.size if isinstance(key, Extent)]


class Curve(NamedTuple):
    """A prediction that is compared with a response."""

    response: Node
    residual: Node
    amplitudes: Mapping[Node, list[tuple[int, Inverse]]]  # in which the residual is linear, and their coordinates
    baseline: frozenset[int]  # the amplitudes that multiply no other parameter


@dataclass(frozen=True, eq=False)
class Roles:
    """An ordered parameter has roles for its entries, and not for the gaps that are its box coordinates."""

    density: Density
    of: Mapping[int, Role]  # by coordinate
    curve: Curve | None
    mixture: bool  # it takes the log of a sum of components
    heavy_tails: bool
    ordered: tuple[slice, ...]

    def playing(self, *parts: Part) -> list[int]:
        return [at for at, role in self.of.items() if role.part in parts]

    @cached_property
    def components(self) -> list[int]:
        return sorted({role.component for role in self.of.values() if role.component is not None})

    @cached_property
    def axes(self) -> list[Node]:
        """The columns along which locations and frequencies lie."""
        return list(dict.fromkeys(role.column for role in self.of.values() if role.column))

    @cached_property
    def extents(self) -> list[Extent]:
        return list(dict.fromkeys(extent for role in self.of.values() for extent in role.extents))

    @cached_property
    def response(self) -> Node | None:
        """The column that varies along the axes, unless the rows are just points on them."""
        if self.curve:
            return self.curve.response
        used = self.density.output.inputs.difference(*(axis.inputs for axis in self.axes))
        return next((column for column in self.density.data.values() if column in used), None)

    def unfolded(self, point: NumpyOrJax) -> NumpyOrJax:
        """Box coordinates, with the entries of ordered parameters in place of their gaps."""
        if not self.ordered:
            return point
        sums = np.eye(point.shape[-1])
        for span in self.ordered:
            sums[span, span] = np.triu(np.ones_like(sums[span, span]))
        return point @ sums

    def evaluate(
        self, nodes: list[Node], point: jax.Array, row: Row, given: Mapping[Node, Any] = {}
    ) -> list[jax.Array]:
        return graph.evaluate(nodes, self.density.inputs(self.unfolded(point), row) | dict(given))


_READ: WeakKeyDictionary[Likelihood, Roles] = WeakKeyDictionary()


def roles_of(likelihood: Likelihood) -> Roles:
    if (roles := _READ.get(likelihood)) is None:
        with own_settings():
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
        if not param.shape or param.shape[0] > _MOST_ENTRIES:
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
    whole = {length for length in lengths if length > (1 if joint else _MOST_ENTRIES)}
    with_data = _with_data(output, params.values(), whole) if whole else set()
    parts = [arg for node in with_data for arg in node.args if arg not in with_data and arg.dtype is not None] or [
        output
    ]
    (output,) = graph.substitute([output], dict(zip(parts, write_out(parts, params.values()), strict=True)))
    (output,) = graph.rewrite([output], partial(_factor_exponential, set(params.values())))
    density = Density(output, params, density.data)
    if len(nodes := list(graph.walk([output]))) > _MOST_NODES:
        return Roles(density, {}, None, False, False, tuple(ordered))
    roles = _Reader(density, layout.box.bounded, nodes, _with_data(output, params.values(), whole)).read(tuple(ordered))
    return replace(roles, of=_paired(dict(roles.of), layout))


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


def _with_data(output: Node, params: Collection[Node], lengths: Collection[int]) -> set[Node]:
    """The nodes that depend on data. A constant that is long, or as long as the data, is a closed-over column."""
    found: set[Node] = set()
    for node in graph.walk([output]):
        long = math.prod(node.shape) > _MOST_ENTRIES or math.prod(node.shape) in lengths
        column = long and (node.op == "iota" or (node.op == "constant" and _number(node) is None))
        if column or (node.op == "input" and node not in params) or not found.isdisjoint(node.args):
            found.add(node)
    return found


class _Balance(NamedTuple):
    """A size that should be about 1, and where that was seen."""

    size: Size
    node: Node


@dataclass
class _Reader:
    density: Density
    bounded: NumpyOrJax
    nodes: list[Node]
    with_data: set[Node]
    roles: dict[int, Role] = field(default_factory=dict)
    sizes: dict[Node, Size] = field(default_factory=dict)
    solved: dict[Node, Size] = field(default_factory=dict)  # the sizes of parameters' nodes, in extents alone
    balances: list[_Balance] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.params = frozenset(self.density.params.values())
        self.positions = {node: span.start for node, span in self.density.spans().items() if not node.shape}
        self.varying = [node for node in self.nodes if node.depends_on(self.params)]
        self.mixed = [node for node in self.varying if node in self.with_data]
        # What lies under a function that is not linear, unlike the terms that add up to the log-density itself.
        self.inner = set(graph.walk([arg for node in self.mixed if self._bends(node) for arg in node.args]))

    def read(self, ordered: tuple[slice, ...]) -> Roles:
        curved = self._curved()
        plain = not graph.has_open_loop(self.density.output)  # an adaptive integral has sums and differences of its own
        curve = self._find_curve(curved) if plain else None
        self._find_locations(curve)
        for node in self.nodes:
            self.sizes[node] = self._size(node)
        self._find_waves()
        self._solve()
        mixture = plain and curve is None and any(self._adds_components(node, curved) for node in self.mixed)
        if curve:  # amplitudes and noise follow from the shape
            shaping = self._coordinates(curve.residual) - {at for each in curve.amplitudes.values() for at, _ in each}
            self.roles = {at: r if at in shaping else r._replace(component=None) for at, r in self.roles.items()}
        return Roles(self.density, self.roles, curve, mixture, any(map(self._has_heavy_tails, self.mixed)), ordered)

    # What kind of node it is

    def _varies(self, node: Node) -> bool:
        return node.depends_on(self.params)

    def _is_column(self, node: Node) -> bool:
        """Data alone, and neither a term of the normalising constant nor a guard."""
        return (
            node in self.with_data
            and not self._varies(node)
            and node.dtype.kind in "fi"
            and not _is_guard(node)
            and "lgamma" not in graph.operations([node])
        )

    def _bends(self, node: Node) -> bool:
        """Whether it is other than linear in those of its arguments that have both parameters and data."""
        mixed = [arg for arg in node.args if self._varies(arg) and arg in self.with_data]
        if node.op in _PRODUCTS:
            return len(mixed) == 2
        if node.op == "polynomial":
            return node.args[0] in mixed
        return node.args[1] in mixed if node.op == "div" else node.op not in _LINEAR and node.dtype != bool

    def _coordinates(self, node: Node) -> set[int]:
        return {self.positions[param] for param in node.inputs if param in self.positions}

    def _is_located(self, node: Node) -> bool:
        return any(at in self.roles and self.roles[at].part is Part.LOCATION for at in self._coordinates(node))

    def _core(self, node: Node) -> Node:
        """Without the reshaping and the guards around it."""
        sides = [arg for arg in node.args[1:] if arg.op != "constant"] if node.op == "select_n" else node.args
        kept = [arg for arg in sides if not _is_guard(arg)]
        guarded = node.op in ("select_n", "max", "add") and self._varies(node) and len(kept) == 1
        return self._core(kept[0]) if guarded or (node.op in _RESHAPES and kept) else node

    def _inverses(self, node: Node) -> list[tuple[int, Inverse]]:
        """If each entry of the node is a monotone function of one coordinate: which, and the way back to it."""
        node = self._core(node)
        if node in self.positions:
            return [(self.positions[node], lambda value: value)]
        if node in self.with_data:
            return []
        if node.op in _JOINS:
            return [pair for arg in node.args for pair in self._inverses(arg)]
        varying = [arg for arg in node.args if self._varies(arg)]
        undo = _undo(node, node.args.index(varying[0])) if len(varying) == 1 else None
        return [(at, partial(_compose, back, undo)) for at, back in self._inverses(varying[0])] if undo else []

    def _differences(self) -> Iterator[tuple[Node, Node, Node]]:
        """Each sum or difference of a column and something with parameters, and those two."""
        for node in self.mixed:
            for column, other in (node.args, node.args[::-1]) if node.op in ("add", "sub") else ():
                if node in self.inner and self._is_column(column) and self._varies(other):
                    yield node, self._core(column), self._core(other)

    # Roles

    def _find_locations(self, curve: Curve | None) -> None:
        counts: dict[Node, int] = defaultdict(int)
        angles = [node.args[0] for node in self.mixed if node.op in ("sin", "cos")]
        for node, column, other in self._differences():
            if (curve and column is curve.response) or (node.op == "add" and node in angles):
                continue
            for at, back in self._inverses(self._leading_term(other)):
                if at not in self.roles and not (node.op == "add" and self.bounded[at]):
                    back = partial(_compose, back, np.negative) if node.op == "add" else back
                    self.roles[at] = Role(Part.LOCATION, back, {}, column, counts[column])
                    counts[column] += 1
        for node in self.varying:
            if self._is_symbol(node) and (located := self._coordinates(node) & set(self.roles)):
                self.solved[node] = {Extent(self.roles[min(located)].column or node, False): 1}

    def _leading_term(self, node: Node) -> Node:
        """Of a sum such as centre + split, or intercept + slope x, the first term that has no data."""
        if node.op not in ("add", "sub") or self._inverses(node):
            return node
        terms = [self._leading_term(self._core(arg)) for arg in node.args[: 2 if node.op == "add" else 1]]
        return next(filter(self._inverses, terms), node)

    def _find_waves(self) -> None:
        for wave in (node for node in self.mixed if node.op in ("sin", "cos")):
            terms = list(self._terms(wave.args[0], {}))
            component = self._component(wave)
            for _, size in terms:
                unknown, extents = self._unknown(size), [key for key in size if isinstance(key, Extent)]
                if len(unknown) == 1 and len(extents) <= 1 and all(size[extent] == 1 for extent in extents):
                    part, column = (Part.FREQUENCY, extents[0].column) if extents else (Part.PHASE, None)
                    self._assign(unknown[0], size, Role(part, np.positive, {}, column, component))

    def _terms(self, node: Node, factor: Size) -> Iterator[tuple[Node, Size]]:
        """The terms of a sum and their sizes, with constant factors multiplied out."""
        node = self._core(node)
        constants = [arg for arg in node.args if not self._varies(arg) and arg not in self.with_data]
        if node.op == "add" or (node.op == "sub" and not any(map(self._is_column, node.args))):
            for arg in node.args:
                yield from self._terms(arg, factor)
        elif node.op == "mul" and len(constants) == 1:
            yield from self._terms(node.args[node.args[0] is constants[0]], _times(factor, self.sizes[constants[0]]))
        else:
            yield node, _times(factor, self.sizes[node])

    def _component(self, node: Node) -> int:
        """That of a location which the node depends on, or else a new one."""
        roles = [self.roles[at] for at in sorted(self._coordinates(node)) if at in self.roles]
        shared = [role.component for role in roles if role.part is Part.LOCATION]
        taken = [role.component for role in self.roles.values() if role.component is not None]
        return shared[-1] or 0 if shared else max(taken, default=-1) + 1

    # Dimensional analysis

    def _is_symbol(self, node: Node) -> bool:
        """Whether sizes are stated in it: a coordinate, the exponential of one, or an array of those."""
        named = node in self.positions or node.op in ("exp", "pow", *_JOINS)
        return named and bool(self._inverses(node))

    def _size(self, node: Node) -> Size:
        if not self._varies(node):
            return {Extent(self._core(node), False): 1} if node in self.with_data else _constant_size(node, self.sizes)
        if self._is_symbol(node):
            return {node: 1}
        if (core := self._core(node)) is not node:
            return self.sizes[core]
        sizes = [self.sizes[arg] for arg in node.args]
        match node.op:
            case "mul" | "dot_general" | "div":
                return _times(sizes[0], sizes[1], -1 if node.op == "div" else 1)
            case "integer_pow" | "square" | "sqrt" | "rsqrt" | "abs" | "neg":
                return _times({}, sizes[0], _POWERS.get(node.op) or node.params["y"])
            case "pow" if (power := _number(node.args[1])) is not None:
                return _times({}, sizes[0], power)
            case "pow":
                self.balances.append(_Balance(sizes[1], node.args[1]))
                return sizes[0] if self._varies(node.args[0]) or node.args[0] in self.with_data else {}
            case "reduce_sum":
                return _times(
                    sizes[0],
                    {None: math.log(max(math.prod(node.args[0].shape[axis] for axis in node.params["axes"]), 1))},
                )
            case "add" | "sub" | "max" | "min":
                return self._size_of_sum(node)
            case "stack" | "concatenate":
                self.balances += [_Balance(_times(size, sizes[0], -1), node) for size in sizes[1:]]
                return sizes[0]
            case "select_n":
                return next((self.sizes[arg] for arg in node.args[1:] if self._varies(arg)), {})
            case op if op in _BENDS or op in _OPAQUE:
                self.balances += [_Balance(self.sizes[arg], arg) for arg in node.args if arg in self.with_data]
                return {}
        return sizes[0] if node.op in _LINEAR or node.op == "reduce_max" else {}

    def _size_of_sum(self, node: Node) -> Size:
        varying = [arg for arg in node.args if self._varies(arg)]
        other = node.args[node.args[0] is varying[0]]
        size = self.sizes[other]
        if node in self.inner and self._is_column(other):
            centred = node.op == "sub" or self._is_located(varying[0])
            size = {Extent(self._core(other), centred): 1}
        elif not self._varies(other) and (other in self.with_data or node not in self.inner):
            return self.sizes[varying[0]]
        self.balances.append(_Balance(_times(self.sizes[varying[0]], size, -1), node))
        return self.sizes[varying[0]] if self._varies(other) else size

    def _unknown(self, size: Size) -> list[Node]:
        return [key for key in size if isinstance(key, Node) and key not in self.solved]

    def _solve(self) -> None:
        """Each balance with one unknown gives its size. Where none has just one, an unknown is taken to be 1."""
        logs = [_Balance(self.sizes[node.args[0]], node) for node in self.mixed if node.op == "log"]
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
        for at, back in self._inverses(symbol):
            self.roles.setdefault(at, role._replace(inverse=back, size=size))

    # The kind of likelihood

    def _curved(self) -> set[Node]:
        """The nodes that level off or turn as a parameter moves along a column, other than in a linear predictor."""
        affine, shaped, curved = self._affine(self.params, self.params), set[Node](), set[Node]()
        residuals = {node for node, _, _ in self._differences() if node.op == "sub"}
        for node in self.mixed:
            mixed = [arg for arg in node.args if self._varies(arg) and arg in self.with_data]
            params = node.inputs & self.params
            predictor = node in affine and (len(params) > 1 or any(param.shape for param in params))
            if node in residuals or node.op in ("sin", "cos") or not (predictor or (mixed and not shaped & set(mixed))):
                shaped.add(node)
                power = node.op in _POWERS or node.op in _PRODUCTS or node.params.get("y", 0) > 0
                if curved & set(mixed) or (self._bends(node) and not power):
                    curved.add(node)
        return curved

    def _affine(self, inputs: Any, symbols: Any) -> set[Node]:
        """The nodes that are affine functions of these symbols, which stand for all uses of these inputs."""
        affine = set(symbols)
        for node in self.varying:
            args = [arg for arg in node.args if arg.depends_on(inputs)]
            once = (node.op in _PRODUCTS and len(args) == 1) or (node.op == "polynomial" and node.args[0] not in args)
            linear = node.op in _LINEAR or once or (node.op == "div" and args == [node.args[0]])
            if args and affine.issuperset(args) and (linear or self._core(node) is not node):
                affine.add(node)
        return affine

    def _find_curve(self, curved: set[Node]) -> Curve | None:
        return next(self._fitted_curves(curved), None) or next(self._counted_curves(curved), None)

    def _fitted_curves(self, curved: set[Node]) -> Iterator[Curve]:
        """y - m, perhaps term by term, or log y - log m."""
        observed = [difference for difference in self._differences() if difference[1].inputs]
        for node, column, other in islice(reversed(observed), _MOST_ENTRIES):
            for outer in self.mixed:
                if outer.op in ("add", "sub") and node in outer.args and outer in self.inner:
                    node = outer
            if column.op == other.op == "log":
                curve = self._curve(column.args[0], self._core(other.args[0]), subtracted=False)
                yield from [curve] if curve.amplitudes and other.args[0] in curved else []
            if any(map(self._bends, self._mixed_under(node))):
                curve = self._curve(column, node, subtracted=True)
                yield from [curve] if curve.amplitudes or node in curved else []

    def _counted_curves(self, curved: set[Node]) -> Iterator[Curve]:
        """The y log(m) of a count, or the y / m of an intensity, whose mean is m."""
        sums = [node for node in self.mixed if node.op in ("add", "sub", "neg")]
        complements = [node for node in sums if node.op == "sub" and node.args[0].equals(1)]
        complements += [self._core(node.args[0]) for node in self.mixed if node.op == "log1p"]
        means, chances = ({self._core(arg) for node in nodes for arg in node.args} for nodes in (sums, complements))
        for node in self.mixed:
            for column, other in {"mul": (node.args, node.args[::-1]), "div": (node.args,)}.get(node.op, ()):
                mean = self._core(other)
                if node.op == "mul":
                    mean = self._core(mean.args[0]) if mean.op == "log" else node
                if (
                    self._is_column(column)
                    and mean in curved - chances
                    and (node.op == "div" or mean in means - {node})
                ):
                    curve = self._curve(self._core(column), mean, subtracted=False)
                    yield from [curve] if curve.amplitudes else []

    def _mixed_under(self, node: Node) -> list[Node]:
        return [part for part in graph.walk([node]) if self._varies(part) and part in self.with_data]

    def _curve(self, response: Node, prediction: Node, *, subtracted: bool) -> Curve:
        """`subtracted` says that the prediction is already a residual."""
        amplitudes: dict[Node, list[tuple[int, Inverse]]] = {}
        symbols = [node for node in graph.walk([prediction]) if self._varies(node) and self._is_symbol(node)]
        for symbol in reversed(symbols):
            taken = frozenset().union(*(node.inputs for node in amplitudes))
            whole = len(self._inverses(symbol)) == math.prod(symbol.shape)
            linear = prediction in self._affine(taken | symbol.inputs, [*amplitudes, symbol])
            if whole and linear and not symbol.depends_on(taken):
                amplitudes[symbol] = self._inverses(symbol)
        shaping = self.params.difference(*(node.inputs for node in amplitudes))
        products = [node for node in graph.walk([prediction]) if node.op in (*_PRODUCTS, "div")]
        heights = {at for node in products if node.depends_on(shaping) for at in self._coordinates(node)}
        if not subtracted and response.shape not in ((), prediction.shape):
            return Curve(response, prediction, {}, frozenset())
        residual = prediction if subtracted else graph.call(jnp.subtract, response, prediction)
        return Curve(response, residual, amplitudes, frozenset(self._coordinates(prediction) - heights))

    def _adds_components(self, node: Node, curved: set[Node]) -> bool:
        args = [arg for arg in node.args if self._varies(arg)]
        if node.op in _OPAQUE and node.op not in graph.CONTROL_FLOW:  # such as logaddexp
            sides = [arg for arg in args if arg in self.with_data]
            return len(args) == 2 and args[0].inputs != args[1].inputs and any(map(self._is_squared, sides))
        if node not in self.inner or not curved & set(args) or node.inputs <= self.params:
            return False
        if node.op in ("reduce_sum", "dot_general"):  # over an array of parameters, and not over points of a quadrature
            return any(part.op in _JOINS and self._varies(part) for part in graph.walk([node]))
        if node.op != "add" or self._core(node) is not node:
            return False
        if len(args) == 1:  # a bump on a known background
            functions = {part.op for part in self._mixed_under(node)} - {*_LINEAR, *_PRODUCTS, *_POWERS}
            return functions - {"div", "integer_pow"} == {"exp"} and self._is_squared(node)
        located = any(map(self._is_located, curved & set(args)))
        if not curved.issuperset(args):
            return located
        # The shift inside a log of a sum depends on every component, but is no part of any.
        shifts = {part for part in graph.walk([node]) if part.op in ("stop_gradient", "max")}
        first, second = (self.params.intersection(graph.walk([arg], shifts)) for arg in args)
        return first != second if located else not (first <= second or second <= first)

    def _is_squared(self, node: Node) -> bool:
        """Whether it has the square of a distance from a location."""
        return any(
            self._is_located(part)
            and (part.op in ("square", "integer_pow", "pow") or len(set(part.args)) < len(part.args))
            for part in self._mixed_under(node)
        )

    def _has_heavy_tails(self, node: Node) -> bool:
        return node.op in ("log", "log1p") and self._is_squared(node) and "exp" not in graph.operations([node])


def _times(left: Size, right: Size, power: float = 1) -> Size:
    powers = {key: left.get(key, 0) + power * right.get(key, 0) for key in {**left, **right}}
    return {key: value for key, value in powers.items() if value}


def _constant_size(node: Node, sizes: Mapping[Node, Size]) -> Size:
    if node.op != "constant":
        return sizes[node.args[0]] if node.op in _RESHAPES else {}
    largest = float(np.max(abs(node.value + 0.0), initial=0))
    return {None: math.log(largest)} if 0 < largest < math.inf else {}


def _number(node: Node) -> float | None:
    return float(node.value.flat[0].real) if node.op == "constant" and len(np.unique(node.value)) == 1 else None


def _is_guard(node: Node) -> bool:
    """Whether it is there to keep a value from zero or from NaN, and says nothing of its size."""
    if node.op == "select_n":
        return all(arg.op == "constant" for arg in node.args[1:])
    return (number := _number(node)) is not None and not 1e-4 < abs(number) < math.inf


def _undo(node: Node, varying: int) -> Inverse | None:
    """The inverse of a node as a function of one of its arguments, if any other is a number."""
    other = _number(node.args[1 - varying]) if len(node.args) == 2 else 1.0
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


def _compose(outer: Inverse, inner: Inverse, value: NumpyOrJax) -> NumpyOrJax:
    return outer(inner(value))
