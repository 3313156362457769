"""Functions of the parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import general
from autolik._compiler.density import Argument, Density, trace
from autolik._compiler.likelihood import Likelihood, Objective
from autolik._data.batch import Batch, Stacked
from autolik._data.numbers import as_numbers
from autolik._parameters.layout import Layout
from autolik._runner.run import run
from autolik._search.specification import arguments, by_name
from autolik._types import Floats, Ints, Shape

_ENTRY = "<entry>"

# A function is traced at each use, since what it closes over may have changed. An equal trace finds its compiled code.
_likelihood = lru_cache(16)(Likelihood)


@dataclass(frozen=True)
class Quantity:
    """A function with any shape of result, for each dataset. Each entry of each result is one scalar case."""

    layout: Layout
    entry: Callable[..., jax.Array]  # of parameters and given values, by name
    given: Mapping[str, Floats]  # (cases, ...)
    datasets: Ints  # of each case
    shape: Shape
    likelihood: Likelihood

    @classmethod
    def of(
        cls, function: Callable[..., Any], layout: Layout, count: int, given: Mapping[str, Any] = {}, each: bool = False
    ) -> "Quantity":
        """With `each`, a given value whose first axis has length `count` has an entry for each dataset."""
        if clash := set(given) & set(layout.names):
            raise ValueError(f"{clash.pop()!r} is a parameter, so it cannot be a given value too")
        named = by_name(function, "the function", [*layout.names, *given])
        taken, takes_any = arguments(function, "the function")
        if not takes_any and (unused := set(given) - set(taken)):
            raise ValueError(f"the function takes no argument {unused.pop()!r}")
        arrays = {name: as_numbers(value, repr(name)).astype(float) for name, value in given.items()}
        arrays = {
            name: array if each and array.shape[:1] == (count,) else np.broadcast_to(array, (count, *array.shape))
            for name, array in arrays.items()
        }
        shapes: list[Shape] = []

        def entry(**values: jax.Array) -> jax.Array:
            position, returned = values.pop(_ENTRY), named(**values)
            if isinstance(returned, Mapping):
                raise ValueError("it must return a number or an array, not a dict")
            result = jnp.asarray(returned)
            shapes.append(result.shape)
            return result.ravel()[jnp.clip(position.astype(int), 0, result.size - 1)] if result.shape else result

        wanted = [Argument(_ENTRY, ()), *(Argument(name, array.shape[1:]) for name, array in arrays.items())]
        with jax.enable_x64(True):
            density = trace(entry, "the function", layout.flat, wanted)
        size = math.prod(shapes[-1])
        datasets = np.repeat(np.arange(count), size)
        cases = {name: array[datasets] for name, array in arrays.items()} | {
            _ENTRY: np.tile(np.arange(float(size)), count)
        }
        return cls(layout, entry, cases, datasets, shapes[-1], _likelihood(layout.flat, density))

    def evaluate(self, flat: Floats, cases: Ints | slice = slice(None)) -> tuple[Floats, Floats]:
        """The value and the gradient of each case, at a point for each."""
        columns = {name: Stacked(values[cases][:, None]) for name, values in self.given.items()}
        return run(_value_and_gradient, self.likelihood, Batch(columns, {}, np.ones(len(flat), int)), flat)

    def penalty(self, layout: Layout, prior: Callable[..., Any] | None) -> Density:
        """The prior, less a square that pulls the quantity to the given `<target>`, in units of `<slack>`."""

        def pull(**values: jax.Array) -> jax.Array:
            target, slack = values.pop("<target>"), values.pop("<slack>")
            own = (
                by_name(prior, "log_prior", layout.names)(**{name: values[name] for name in layout.names})
                if prior
                else 0
            )
            return own - ((self.entry(**values) - target) / slack) ** 2 / 2

        wanted = [Argument(name, values.shape[1:]) for name, values in self.given.items()]
        with jax.enable_x64(True):
            density = trace(pull, "the function", layout, [*wanted, Argument("<target>", ()), Argument("<slack>", ())])
        return _likelihood(layout, density).density


def _value_and_gradient(objective: Objective, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    density, given = (
        objective.likelihood.density,
        {name: column[:, 0] for name, column in objective.rows.tile.own.items()},
    )
    return jax.vmap(density)(point, given), jax.vmap(general.gradient(density, point.shape[1])(density))(point, given)


def delta_variance(gradient: Floats, covariance: Floats) -> Floats:
    """NaN where the terms cancel to rounding error, as they do for a covariate with a huge offset."""
    gradient = np.where(np.diagonal(covariance, axis1=1, axis2=2) == 0, 0.0, gradient)
    variance = np.einsum("di,dij,dj->d", gradient, covariance, gradient)
    terms = np.einsum("di,dij,dj->d", abs(gradient), abs(covariance), abs(gradient))
    return np.where(variance >= 1e-13 * terms, variance, np.nan)
