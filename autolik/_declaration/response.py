"""Which data are random, and how they are drawn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler.columns import Argument, call_on
from autolik._compiler.likelihood import Likelihood
from autolik._data.batch import Batch
from autolik._data.parts import part_column
from autolik._declaration.declaration import Declaration, naming
from autolik._declaration.traces import columns_of
from autolik._law.law import Law, interior
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._signatures import arguments, call_by_name
from autolik._snapshot import Snapshot, snapshot
from autolik._types import Floats, Function, Row, Shape


@dataclass(frozen=True)
class Response:
    declaration: Declaration
    names: tuple[str, ...]
    state: Snapshot  # of the functions that are traced with a kernel, and not with the density

    @classmethod
    def of(cls, declaration: Declaration, feature: str) -> Response:
        """`feature` is what needs it, for the message if there is none."""
        declaration.require_independent_rows(feature)
        declaration.require_no_latent(feature)
        declaration.require_present(feature)
        if declaration.parts:
            return Responses.of_whole(declaration, feature)
        if declaration.censored:
            raise ValueError(f"{feature} needs to know how data come to be censored: use censored(at=..., below=...)")
        names = tuple(declaration.response)
        if not names and declaration.sample:
            taken = arguments(declaration.sample, "sample")[0]
            names = tuple(name for name in declaration.wanted.required if name not in taken)
        plain = declaration.censoring.uncensored if declaration.censoring else declaration
        response = cls(declaration, names, snapshot(plain.sample, plain.logcdf, plain.logsf))
        if not names or not (response.is_scalar or declaration.sample):
            raise ValueError(
                f"{feature} needs to know which data are random. Give the model a response, as in "
                "response={'x': al.positive()}, and also a sample function if that is not one number"
            )
        return response

    @property
    def is_scalar(self) -> bool:
        return self.declaration.has_scalar_response

    @property
    def support(self) -> Domain:
        return self.declaration.response[self.names[0]]

    def law(self, likelihood: Likelihood, point: jax.Array, row: Row) -> Law:
        """That of a scalar response in one row, before any censoring. Without that, the traced density is its own."""
        layout, density, censoring = likelihood.layout, likelihood.density, self.declaration.censoring
        covariates = {name: value for name, value in row.items() if name not in self._limit_columns}

        def call(function: Function, role: str, response: Row) -> Any:
            if role == "logpdf" and not censoring:
                return density(point, {**row, **response})
            by_name = partial(call_by_name, function, role, **layout.unflatten(point))
            with self.state.tracing():
                return call_on(by_name, role, {**covariates, **response}, density.arguments, layout.designs)

        return (censoring.uncensored if censoring else self.declaration).law(call)

    def limits(self, row: Row) -> Sequence[Any]:
        """Where it is censored, below and above, if it is."""
        return self.declaration.censoring.limits(row) if self.declaration.censoring else ()

    def as_recorded(self, y: jax.Array, row: Row) -> jax.Array:
        return jnp.clip(y, *limits) if (limits := self.limits(row)) else y

    def require_uncensored(self, feature: str) -> None:
        if self.declaration.censoring:
            raise ValueError(f"{feature} is for a response that is not censored")

    @property
    def _limit_columns(self) -> set[str]:
        return self.declaration.censoring.columns if self.declaration.censoring else set()

    def samples_from(self, columns: Iterable[str]) -> bool:
        """Whether the model's `sample` takes each of these columns that the density takes as a covariate."""
        assert self.declaration.sample
        taken, takes_any = arguments(self.declaration.sample, "sample")
        covariates = {name for names in self.declaration.wanted for name in names} - {*self.names, *self._limit_columns}
        return takes_any or covariates.intersection(columns) <= taken.keys()

    def draw(self, key: jax.Array, params: Row, row: Row, columns: Sequence[Argument]) -> dict[str, jax.Array]:
        """One observation's response, by the model's `sample`."""
        sampler = self.declaration.sample
        assert sampler
        key_name = next(iter(arguments(sampler, "sample")[0]), "key")
        covariates = {name: value for name, value in row.items() if name not in {*self.names, *self._limit_columns}}
        sample = partial(call_by_name, sampler, "sample", **{key_name: key}, **params)
        with self.state.tracing():
            drawn = call_on(sample, "sample", covariates, columns, vectors=covariates)
        drawn = drawn if isinstance(drawn, Mapping) else {self.names[0]: drawn}
        if set(drawn) != set(self.names):
            raise ValueError(f"sample must return a dict with a value for each of {', '.join(self.names)}")
        return {name: self.as_recorded(jnp.asarray(value, float), row) for name, value in drawn.items()}

    def shapes(self, layout: Layout, covariates: Batch) -> dict[str, Shape]:
        if self.is_scalar:
            return {self.names[0]: ()}
        row: Any = {name: np.zeros(shape) for name, shape in covariates.row_shapes.items()}
        with own_settings():
            draw = partial(self.draw, columns=columns_of(self.declaration, covariates))
            drawn = jax.eval_shape(draw, jax.random.key(0), layout.unflatten(layout.centre), row)
        return {name: value.shape for name, value in drawn.items()}


@dataclass(frozen=True)
class Responses(Response):
    """Those of a model whose datasets are drawn as a whole. Whatever asks for the law of one row is refused."""

    feature: str = field(compare=False)

    @classmethod
    def of_whole(cls, declaration: Declaration, feature: str) -> Responses:
        names: list[str] = []
        for name, part in declaration.parts:
            with naming(name):
                names += [part_column(name, column) for column in cls.of_whole(part, feature).names]
        if not declaration.parts:
            names += Response.of(declaration.given_state if declaration.state else declaration, feature).names
        return cls(declaration, tuple(names), snapshot(), feature)

    @property
    def is_scalar(self) -> bool:
        self.declaration.require_fixed_rows(self.feature)
        return False


def blanks(response: Response, layout: Layout, covariates: Batch) -> dict[str, Floats]:
    """Columns that stand in for the response."""
    declared, rows = response.declaration.response, int(covariates.lengths.max())
    # A count of 0 has mass, so it must bring the guards that it needs. A lone real number has none.
    inside = {name: np.clip(0, d.low, d.high) if d.discrete else interior(d) for name, d in declared.items()}
    shapes = response.shapes(layout, covariates)
    return {name: np.broadcast_to(float(inside.get(name, 0)), (rows, *shape)) for name, shape in shapes.items()}
