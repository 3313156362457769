"""Calls a user's function on abstract values, in whatever types it can take them, and explains a failure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph, precision
from autolik._compiler.graph import Node
from autolik._parameters.domains import Domain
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


@dataclass(frozen=True)
class Reader:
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
        failure = next(
            (error for error in failures if isinstance(error, _BitFlipError | graph.EffectError)), failures[0]
        )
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
    if isinstance(error, graph.EffectError):
        return ValueError(
            f"{role} must be a pure function, but has a side effect: {error}. Leave out checks and callbacks, and "
            "write array.at[i].set(value) in place of a mutable reference"
        )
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
