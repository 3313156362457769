"""Which data are random, and how they are drawn."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler.density import Density
from autolik._compiler.likelihood import Objective
from autolik._compiler.tracing import Row, explain
from autolik._data.batch import Batch
from autolik._declaration.declaration import Specification, arguments, by_name
from autolik._law.law import Law
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._snapshot import snapshot
from autolik._types import Shape


@dataclass(frozen=True)
class Response:
    specification: Specification
    names: tuple[str, ...]

    @classmethod
    def of(cls, specification: Specification, feature: str) -> "Response":
        """`feature` is what needs it, for the message if there is none."""
        specification.require_rows(feature)
        specification.require_present(feature)
        if specification.censored:
            raise ValueError(f"{feature} needs to know how data come to be censored, which a censored model does not")
        names = tuple(specification.response)
        if not names and specification.sample:
            taken = arguments(specification.sample, "sample")[0]
            names = tuple(name for name in specification.wanted.required if name not in taken)
        response = cls(specification, names)
        if not names or not (response.is_scalar or specification.sample):
            raise ValueError(
                f"{feature} needs to know which data are random. Give the model a response, as in "
                "response={'x': al.positive()}, and also a sample function if that is not one number"
            )
        return response

    @property
    def is_scalar(self) -> bool:
        return self.specification.has_scalar_response

    @property
    def support(self) -> Domain:
        return self.specification.response[self.names[0]]

    def law(self, density: Density, point: jax.Array, row: Row) -> Law:
        """That of a scalar response in one row, from the model's traced density."""
        return Law(self.support, lambda y: density(point, {**row, self.names[0]: y}))

    def samples_from(self, columns: Iterable[str]) -> bool:
        """Whether the model's `sample` takes each of these columns that the density takes as a covariate."""
        assert self.specification.sample
        taken, takes_any = arguments(self.specification.sample, "sample")
        covariates = {name for names in self.specification.wanted for name in names} - set(self.names)
        return takes_any or covariates.intersection(columns) <= taken.keys()

    def draw(
        self, key: jax.Array, params: Mapping[str, jax.Array], row: Mapping[str, jax.Array]
    ) -> dict[str, jax.Array]:
        """One observation's response, by the model's `sample`."""
        assert self.specification.sample
        sampler = self.specification.sample
        given = {**params, **{name: value for name, value in row.items() if name not in self.names}}
        key_name = next(iter(arguments(sampler, "sample")[0]), "key")
        call = partial(by_name(sampler, "sample", [key_name, *given]), **{key_name: key})
        covariates, failures = [name for name in given if name not in params], []
        for indices in ([], *([name] for name in covariates), covariates):  # columns are floats unless they index
            try:
                with snapshot(sampler).tracing():
                    drawn = call(**given | {name: given[name].astype(int) for name in indices})
                break
            except (TypeError, IndexError) as error:
                failures.append(error)
        else:
            raise explain(failures[0], "sample", {name: value.shape for name, value in row.items()}) from failures[0]
        drawn = drawn if isinstance(drawn, Mapping) else {self.names[0]: drawn}
        if set(drawn) != set(self.names):
            raise ValueError(f"sample must return a dict with a value for each of {', '.join(self.names)}")
        return {name: jnp.asarray(value, float) for name, value in drawn.items()}

    def shapes(self, layout: Layout, covariates: Batch) -> dict[str, Shape]:
        if self.is_scalar:
            return {self.names[0]: ()}
        row: Any = {name: np.zeros(shape) for name, shape in covariates.row_shapes.items()}
        with own_settings():
            drawn = jax.eval_shape(self.draw, jax.random.key(0), layout.unflatten(layout.centre), row)
        return {name: value.shape for name, value in drawn.items()}


def only_rows(objective: Objective) -> Row:
    """The one row of each dataset."""
    return {name: column[:, 0] for name, column in objective.rows.each(dict).items()}


def as_key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def random_keys(rng: np.random.Generator, count: int) -> Any:
    """The data of one JAX key for each dataset."""
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)
