"""A user's function of parameters and data, traced once and checked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph, precision, repairs
from autolik._compiler.graph import Node
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._types import Shape

Row = Mapping[str, jax.Array]
Casts = Mapping[str, type]  # the columns that are not passed as floats

_MOST_GUESSES = 16


class Argument(NamedTuple):
    """What a data argument looks like in one call of the function."""

    name: str
    shape: Shape
    boolean: bool = False  # it was given as booleans, and may be used as such
    scalar: bool = False  # one number, repeated down the column
    support: Domain | None = None


@dataclass(frozen=True, eq=False)
class Density:
    """A scalar function of box coordinates and one row of float64 data."""

    output: Node
    params: Mapping[str, Node]  # each parameter's coordinates: a scalar or a vector
    data: Mapping[str, Node]
    faults: Mapping[str, Node] = field(default_factory=dict)  # by message: whether this row is unusable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Density) and self._parts() == other._parts()

    def __hash__(self) -> int:
        return hash(self.output)

    def _parts(self) -> list[Any]:
        return [self.output, *(list(nodes.items()) for nodes in (self.params, self.data, self.faults))]

    def inputs(self, point: jax.Array, row: Row) -> dict[Node, jax.Array]:
        given = {node: row[name] for name, node in self.data.items()}
        for node, span in self.spans().items():
            given[node] = point[span].reshape(node.shape)
        return given

    def spans(self) -> dict[Node, slice]:
        ends = np.cumsum([0, *(np.prod(node.shape, dtype=int) for node in self.params.values())]).tolist()
        return {node: slice(ends[i], ends[i + 1]) for i, node in enumerate(self.params.values())}

    def refusing(self, message: str, is_bad: Callable[[Row], jax.Array]) -> "Density":
        return replace(self, faults={**self.faults, message: graph.call(is_bad, dict(self.data))})

    def __call__(self, point: jax.Array, row: Row) -> jax.Array:
        return graph.evaluate([self.output], self.inputs(point, row))[0]


def trace(function: Callable[..., Any], role: str, layout: Layout, arguments: Sequence[Argument] = ()) -> Density:
    """Trace `function(**parameters, **data)`. `role` is its name in messages."""
    params = {
        name: graph.named(name, (span.stop - span.start,) if domain.shape else ()) for name, domain, span in layout
    }
    data = {argument.name: graph.named(argument.name, argument.shape) for argument in arguments}
    values = graph.call(lambda given: {name: layout.value(name, jnp.ravel(at)) for name, at in given.items()}, params)
    designs = {domain.like for domain in layout.domains}
    thin = [argument.name for argument in arguments if argument.shape[-1:] == (1,) and argument.name not in designs]
    reader = _Reader(function, role, values, data, arguments, thin)
    output, whole = precision.in_float64(reader.trace, role)
    (output,), overruns = repairs.check_indices(repairs.mend_functions([output]), data.values())
    output = repairs.guard_logs(output, params.values())

    faults = {
        f"{name!r} is used as an index, but is not a whole number": graph.call(lambda x: x % 1 != 0, data[name])
        for name in whole
    }
    for name, support in ((argument.name, argument.support) for argument in arguments if argument.support):
        faults[f"{name!r} is not {support.describe()}, as the model's response says"] = graph.call(
            support.excludes, data[name]
        )
    centre = layout.to_box(layout.centre)
    at_centre = {params[name]: graph.constant(centre[span].reshape(params[name].shape)) for name, _, span in layout}
    for bad, shows in overruns:
        names = " or ".join(repr(name) for name, node in data.items() if node in bad.inputs)
        message = f"{names} indexes past the end of an array (indices count from 0)"
        if shows:  # it is harmless where the function goes on to discard what it found
            bad = graph.call(lambda bad, y: bad & jnp.isnan(y), bad, *graph.substitute([output], at_centre))
        faults[message] = graph.call(jnp.logical_or, faults.get(message, bad), bad)
    return Density(output, params, data, faults)


@dataclass(frozen=True)
class _Reader:
    """Finds the types and shapes in which the function can take its data.

    Columns arrive as float64, so that no arithmetic overflows. They become integers or booleans only where the
    function cannot do without, and a column of width one is a scalar unless the function needs a vector.
    """

    function: Callable[..., Any]
    role: str
    values: Mapping[str, Node]
    data: Mapping[str, Node]
    arguments: Sequence[Argument]
    thin: Sequence[str]  # the columns that may lose their last axis

    def trace(self) -> tuple[Node, list[str]]:
        """The output, and the columns that had to be integers."""
        failures = []
        subsets = (set(kept) for count in range(len(self.thin) + 1) for kept in combinations(self.thin, count))
        for squeezed in (set(self.thin) - kept for kept in islice(subsets, _MOST_GUESSES)):
            for casts in self._guess_casts():
                attempt = self._attempt(squeezed, casts)
                if isinstance(attempt, Node):
                    return self._with_fewest_casts(attempt, squeezed, casts)
                failures.append(attempt)
        failure = next((error for error in failures if isinstance(error, _BitFlipError)), failures[0])
        raise explain(failure, self.role, {arg.name: arg.shape for arg in self.arguments}) from failure

    def _guess_casts(self) -> Iterator[Casts]:
        """None, then those of one column, then those of all."""
        types = {argument.name: (int, bool) if argument.boolean else (int,) for argument in self.arguments}
        yield {}
        yield from ({name: kind} for name in types for kind in types[name])
        if len(types) > 1:
            for kinds in islice(product(*types.values()), _MOST_GUESSES):
                yield dict(zip(types, kinds, strict=True))

    def _with_fewest_casts(self, output: Node, squeezed: set[str], casts: Casts) -> tuple[Node, list[str]]:
        for spared in list(casts) if len(casts) > 1 else ():
            fewer = {name: kind for name, kind in casts.items() if name != spared}
            if isinstance(attempt := self._attempt(squeezed, fewer), Node):
                output, casts = attempt, fewer
        return output, [name for name in casts if casts[name] is int]

    def _attempt(self, squeezed: set[str], casts: Casts) -> Node | Exception:
        def read(argument: Argument, value: jax.Array) -> jax.Array:
            value = value[..., 0] if argument.name in squeezed else value
            value = value.ravel()[0] if argument.scalar and value.shape else value
            return value.astype(casts.get(argument.name, float))

        def called(values: Row, data: Row) -> jax.Array:
            returned = self.function(**values, **{arg.name: read(arg, data[arg.name]) for arg in self.arguments})
            if not isinstance(returned, jax.Array | np.ndarray | np.number | float | int):
                raise _NotScalarError(f"a {type(returned).__name__}")
            if np.size(returned) != 1:
                raise _NotScalarError(f"an array of shape {np.shape(returned)}")
            return jnp.asarray(returned, float).reshape(())

        try:
            output = precision.call_users(called, dict(self.values), dict(self.data))
        except (TypeError, ValueError, IndexError) as error:
            return error
        cast = [self.data[name] for name in casts]
        flips = any(node.op == "not" and node.dtype != bool and node.depends_on(cast) for node in graph.walk([output]))
        return _BitFlipError() if flips else output


def explain(error: Exception, role: str, data: Mapping[str, Shape]) -> ValueError:
    """Say what to write in place of what could not be traced."""
    shapes = ", ".join(f"{name} of shape {shape}" for name, shape in data.items()) or "no data"
    if isinstance(error, _NotScalarError):
        return ValueError(
            f"{role} must return one number, but returned {error} when called with {shapes}. Sum over the "
            "parts of an observation. For many datasets use fit_many, with one dataset axis or with xarray's dim="
        )
    if isinstance(error, _BitFlipError):
        return ValueError(f"{role} applies ~ to a column of numbers. Pass it as booleans, or write (x == 0)")
    if isinstance(error, jax.errors.TracerBoolConversionError):
        cure = "for `if`, `and`, `or`, `min` and `max`, write jnp.where(test, a, b), &, |, jnp.minimum, jnp.maximum"
    elif isinstance(error, jax.errors.JAXTypeError):
        cure = (
            "for numpy, scipy and math, write jax.numpy and jax.scipy (jnp.log, not np.log), "
            "and wrap a list or NumPy array in jnp.asarray before indexing it"
        )
    elif "float32" in str(error):
        return ValueError(f"{role} mixes in float32 values. {precision.CURE} JAX said: {error}")
    else:
        return ValueError(f"{role} failed when called with {shapes}: {error}")
    return ValueError(f"{role} is traced by JAX, so it cannot look at its arguments' values in Python: {cure}")


class _NotScalarError(ValueError):
    pass


class _BitFlipError(ValueError):
    pass
