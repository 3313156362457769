"""Finds the types and shapes in which a user's function can take its columns, and explains a failure.

Columns arrive as float64, so that no arithmetic overflows. They become integers or booleans only where the function
cannot do without, and a column of width one is a scalar unless the function needs a vector.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import jax

from autolik._backend.library import bodies
from autolik._compiler import graph, precision
from autolik._parameters.domains import Domain
from autolik._types import Function, Row, Shape

_MOST_GUESSES = 16
_FAILURES = (TypeError, ValueError, IndexError)


class Argument(NamedTuple):
    """What a data argument looks like in one call of the function."""

    name: str
    shape: Shape
    boolean: bool = False  # it was given as booleans, and may be used as such
    scalar: bool = False  # one number, repeated down the column
    support: Domain | None = None


class Typing(NamedTuple):
    """One way to pass the columns."""

    arguments: Sequence[Argument]
    squeezed: set[str]  # those that lose their last axis
    casts: Mapping[str, type]  # those that are not floats

    def call(self, function: Function, columns: Row) -> Any:
        def read(argument: Argument, value: jax.Array) -> jax.Array:
            value = value[..., 0] if argument.name in self.squeezed else value
            value = value.ravel()[0] if argument.scalar and value.shape else value
            return value.astype(self.casts.get(argument.name, float))

        def called() -> Any:
            return function(**{argument.name: read(argument, columns[argument.name]) for argument in self.arguments})

        if int in self.casts.values() and _flips_bits(called):
            raise _BitFlipError
        return called()


def find_typing[T](
    attempt: Callable[[Typing], T], role: str, arguments: Sequence[Argument], vectors: Container[str | None]
) -> tuple[T, Typing]:
    """The first typing for which the attempt works, with the fewest casts. `vectors` never lose an axis."""
    thin = [argument.name for argument in arguments if argument.shape[-1:] == (1,) and argument.name not in vectors]
    subsets = (set(thin) - set(kept) for count in range(len(thin) + 1) for kept in combinations(thin, count))
    failures = []
    for squeezed, casts in product(islice(subsets, _MOST_GUESSES), _guess_casts(arguments)):
        try:
            found = attempt(typing := Typing(arguments, squeezed, casts))
        except _FAILURES as error:
            failures.append(error)
            continue
        for spared in casts if len(casts) > 1 else ():
            fewer = typing._replace(casts={name: kind for name, kind in typing.casts.items() if name != spared})
            with suppress(*_FAILURES):
                found, typing = attempt(fewer), fewer
        return found, typing
    failure = next((error for error in failures if isinstance(error, _BitFlipError | graph.EffectError)), failures[0])
    raise _explain(failure, role, arguments) from failure


def call_on(
    function: Function, role: str, columns: Row, arguments: Sequence[Argument], vectors: Container[str | None]
) -> Any:
    """`function(**columns)` within a kernel."""
    given = [argument._replace(scalar=False) for argument in arguments if argument.name in columns]
    return find_typing(lambda typing: typing.call(function, columns), role, given, vectors)[0]


def _guess_casts(arguments: Sequence[Argument]) -> Iterator[dict[str, type]]:
    """None, then those of one column, then those of all."""
    types: dict[str, tuple[type, ...]] = {
        argument.name: (int, bool) if argument.boolean else (int,) for argument in arguments
    }
    yield {}
    yield from ({name: kind} for name in types for kind in types[name])
    if len(types) > 1:
        for kinds in islice(product(*types.values()), _MOST_GUESSES):
            yield dict(zip(types, kinds, strict=True))


def _flips_bits(function: Callable[[], Any]) -> bool:
    steps = (eqn for body in bodies({"": jax.make_jaxpr(function)()}) for eqn in body.eqns)
    return any(eqn.primitive.name == "not" and eqn.invars[0].aval.dtype.kind == "i" for eqn in steps)


def _explain(error: Exception, role: str, arguments: Sequence[Argument]) -> ValueError:
    """Say what to write in place of what could not be traced."""
    shapes = ", ".join(f"{argument.name} of shape {argument.shape}" for argument in arguments) or "no data"
    if isinstance(error, NotScalarError):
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


class NotScalarError(ValueError):
    pass


class _BitFlipError(ValueError):
    pass
