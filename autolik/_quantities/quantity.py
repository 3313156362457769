"""Functions of the parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import in_groups, join, take
from autolik._backend.odeint import with_limited_steps
from autolik._backend.settings import own_settings
from autolik._compiler import graph
from autolik._compiler.columns import Argument
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._compiler.tracing import trace
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._quantities.slicing import one_row
from autolik._signatures import arguments, by_name
from autolik._types import Floats, Ints, Row, Shape

_FLAT, _ENTRY, _TARGET, _SLACK = "<flat>", "<entry>", "<target>", "<slack>"

VALUES_AT_ONCE = 2**22
_POINTS_AT_ONCE = (1, 16, 256, 4096)  # each is compiled when first needed
_LARGE = 64  # values in an array, or entries of a result, from which they are not worth a copy or a pass for each
_KEPT = 16  # functions whose code is kept. Each is traced at every use, since what it closes over may have changed


@dataclass(frozen=True)
class Quantity:
    """A function with any shape of result, for each dataset. Each entry of each result is one scalar case."""

    density: Density  # of the flat parameters, the given values, and the number of an entry
    shape: Shape
    count: int  # of datasets
    own: Mapping[str, Floats]  # (datasets, ...)
    shared: Mapping[str, jax.Array]

    @classmethod
    def of(
        cls,
        function: Callable[..., Any],
        layout: Layout,
        count: int,
        shared: Mapping[str, Floats] = {},
        own: Mapping[str, Floats] = {},
    ) -> Quantity:
        """The given values are `shared` by all datasets, or have an entry for each."""
        shapes = {name: value.shape for name, value in shared.items()} | {n: v.shape[1:] for n, v in own.items()}
        with own_settings():
            whole = traced(function, layout, shapes)
            _check_faults(whole, shared, own)
            lifted, constants = _lift_constants(whole)
            data = {**lifted.data, _ENTRY: graph.named(_ENTRY, ())}
            density = Density(_one_entry(lifted.output, data[_ENTRY]), lifted.params, data)
            values = [*shared.values(), *own.values(), *constants.values()]
            if density.extreme.equals(True) or any((value == 0).any() or np.isinf(value).any() for value in values):
                density = density.guarding_extremes()
            arrays = {name: jnp.array(value.view(), float) for name, value in {**shared, **constants}.items()}
        return cls(density, whole.output.shape, count, own, arrays)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def datasets(self) -> Ints:
        """That of each case."""
        return np.repeat(np.arange(self.count), self.size)

    @property
    def cases_at_once(self) -> int:
        """Each takes a copy of its dataset's given values."""
        return VALUES_AT_ONCE // (1 + sum(value[0].size for value in self.own.values()))

    def evaluate(self, flat: Floats, cases: Ints | None = None) -> tuple[Floats, Floats]:
        """The value and the gradient of each case, at a point for each."""
        datasets, entries = np.divmod(np.arange(len(flat)) if cases is None else cases, self.size)
        value, gradient = self._run(_with_gradient, flat, datasets, entries[:, None])
        return value[:, 0], gradient[:, 0]

    def values(self, flat: Floats, datasets: Ints, entries: Ints) -> Floats:
        """(points, entries), at points that each belong to a dataset."""
        return self._run(Density.__call__, flat, datasets, np.broadcast_to(entries, (len(flat), len(entries))))

    def with_gradients(self, flat: Floats, datasets: Ints, entries: Ints) -> tuple[Floats, Floats]:
        """As `values`, and also the gradients along a last axis."""
        kernel = _with_forward_gradient if len(entries) > _LARGE else _with_gradient
        return self._run(kernel, flat, datasets, np.broadcast_to(entries, (len(flat), len(entries))))

    def _run(self, kernel: Callable[..., Any], flat: Floats, datasets: Ints, entries: Ints) -> Any:
        slopes = 1 if kernel is Density.__call__ else flat.shape[1] + 1
        room = min(VALUES_AT_ONCE // ((entries.shape[1] + self._widest) * slopes), self.cases_at_once)
        width = max(min(room, next((n for n in _POINTS_AT_ONCE if n >= len(flat)), _POINTS_AT_ONCE[-1])), 1)
        compiled, parts = _compiled(kernel, self.density), []
        with own_settings():
            for some in in_groups(np.arange(len(flat)), width):
                at = some.take(np.arange(width), mode="clip")
                own = {name: value[datasets[at]] for name, value in self.own.items()}
                found = compiled(flat[at], own, entries[at].astype(float), dict(self.shared))
                parts.append(take(jax.device_get(found), np.arange(len(some))))
        return join(*parts)

    @cached_property
    def _widest(self) -> int:
        """The size of the largest array that is computed at each point."""
        varying = [*self.density.params.values(), *(self.density.data[name] for name in self.own)]
        nodes = graph.walk([self.density.output])
        return max((math.prod(node.shape) for node in nodes if node.args and node.depends_on(varying)), default=1)

    def penalty(self, layout: Layout) -> Density:
        """Minus half a square that pulls one case to a target. It takes the values of `pulled`."""
        params = {name: graph.named(name, (at.stop - at.start,) if d.shape else ()) for name, d, at in layout}
        data = {**self.density.data, _TARGET: graph.named(_TARGET, ()), _SLACK: graph.named(_SLACK, ())}

        def pull(parts: list[jax.Array], given: Row) -> jax.Array:
            point = jnp.concatenate([jnp.ravel(part) for part in parts])
            miss = (guarded(layout.from_box(point), given) - given[_TARGET]) / given[_SLACK]
            return -(miss**2) / 2

        with own_settings():
            guarded = self.density.guarding_extremes()
            output = graph.call(pull, list(params.values()), data)
            large = {data.pop(name): graph.constant(v) for name, v in self.shared.items() if v.size > _LARGE}
            return _first_equal(Density(graph.substitute([output], large)[0], params, data))

    def pulled(self, cases: Ints, target: Floats, slack: Floats) -> dict[str, Floats]:
        datasets, entries = np.divmod(cases, self.size)
        small = {name: np.asarray(value) for name, value in self.shared.items() if value.size <= _LARGE}
        given = {name: np.broadcast_to(value, (len(cases), *value.shape)) for name, value in small.items()}
        given |= {name: value[datasets] for name, value in self.own.items()}
        return given | {_ENTRY: entries.astype(float), _TARGET: target, _SLACK: slack}


def traced(function: Callable[..., Any], layout: Layout, given: Mapping[str, Shape]) -> Density:
    """Of flat parameters, which may lie outside their domains. Unlike a density's, the output has any shape."""
    if clash := set(given) & set(layout.names):
        raise ValueError(f"{clash.pop()!r} is a parameter, so it cannot be a given value too")
    named = by_name(function, "the function", [*layout.names, *given])
    taken, takes_any = arguments(function, "the function")
    if not takes_any and (unused := set(given) - set(taken)):
        raise ValueError(f"the function takes no argument {unused.pop()!r}")

    def as_scalar(**values: jax.Array) -> jax.Array:
        shaped = {name: values[name].reshape(shape) for name, shape in given.items()}  # the trace squeezes thin ones
        returned = named(**layout.unflatten(values[_FLAT]), **shaped)
        if isinstance(returned, Mapping):
            raise ValueError("it must return a number or an array, not a dict")
        return jnp.maximum(jnp.asarray(returned, float), values[_ENTRY]).sum()  # the maximum marks the result

    wanted = [Argument(_ENTRY, ()), *(Argument(name, shape) for name, shape in given.items())]
    with own_settings():
        flat = Layout((_FLAT,), (Domain((layout.size,)),))
        density = trace(as_scalar, "the function", flat, wanted).in_box(flat)
    marked = (node for node in graph.walk([density.output]) if node.op == "max" and density.data[_ENTRY] in node.inputs)
    return replace(density, output=next(marked).args[0])


def _check_faults(whole: Density, shared: Mapping[str, Floats], own: Mapping[str, Floats]) -> None:
    def faults(own: Row) -> list[jax.Array]:
        given = {**own, **{name: jnp.array(value.view()) for name, value in shared.items()}, _ENTRY: jnp.zeros(())}
        return graph.evaluate(list(whole.faults.values()), {node: given[name] for name, node in whole.data.items()})

    if whole.faults:
        found = jax.vmap(faults)({name: jnp.array(value.view()) for name, value in own.items()}) if own else faults({})
        if messages := [message for message, bad in zip(whole.faults, found, strict=True) if bad.any()]:
            raise ValueError(messages[0])


def _lift_constants(whole: Density) -> tuple[Density, dict[str, Floats]]:
    """Large arrays that the function closes over become given values, which keeps them out of the compiled code."""
    nodes = [node for node in graph.walk([whole.output]) if node.op == "constant" and node.value.size > _LARGE]
    large = {f"<constant {i}>": node for i, node in enumerate(nodes) if np.can_cast(node.dtype, float)}
    inputs = {name: graph.named(name, node.shape) for name, node in large.items()}
    cast = {node: graph.call(partial(jnp.asarray, dtype=node.dtype), inputs[name]) for name, node in large.items()}
    lifted = Density(graph.substitute([whole.output], cast)[0], whole.params, {**whole.data, **inputs})
    return lifted, {name: node.value for name, node in large.items()}


def _one_entry(whole: Node, entry: Node) -> Node:
    if not whole.shape:
        return whole
    index = list(graph.call(lambda entry: jnp.unravel_index(entry.astype(int), whole.shape), entry))
    if max(whole.shape) > _LARGE:
        axis = int(np.argmax(whole.shape))
        whole, index[axis] = one_row(whole, axis, index[axis]), graph.constant(0, int)
    return graph.call(lambda whole, index: whole[tuple(index)], whole, index)


def _with_gradient(density: Density, point: jax.Array, given: Row) -> tuple[jax.Array, jax.Array]:
    return density(point, given), density.gradient(density)(point, given)


def _with_forward_gradient(density: Density, point: jax.Array, given: Row) -> tuple[jax.Array, jax.Array]:
    """Many entries share one forward pass, where each would need a backward pass of its own."""
    differentiate = jax.jacrev if density.is_reverse_only else jax.jacfwd
    return density(point, given), differentiate(density)(point, given)


@lru_cache(_KEPT)
def _compiled(kernel: Callable[..., Any], density: Density) -> Callable[..., Any]:
    def at_point(point: jax.Array, own: Row, entries: jax.Array, shared: Row) -> Any:
        return jax.vmap(lambda entry: kernel(density, point, {**own, **shared, _ENTRY: entry}))(entries)

    return jax.jit(with_limited_steps(jax.vmap(at_point, (0, 0, 0, None)), may_integrate=density.is_reverse_only))


@lru_cache(_KEPT)
def _first_equal(density: Density) -> Density:
    """Compiled code is kept with a penalty, so an equal trace must give the same object."""
    return density
