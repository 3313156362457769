"""Data that the model could have given."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autolik._compiler.likelihood import Objective
from autolik._data.batch import FREQUENCY, Batch, Stacked
from autolik._data.inputs import Wanted
from autolik._data.reading import read_one
from autolik._inference.response import Response, as_key, random_keys
from autolik._inference.sample import Sample
from autolik._quadrature import quantile
from autolik._seeds import generator
from autolik._types import Floats

_DRAWS_AT_ONCE = (1, 16, 256)


def design(response: Response, n: Any, data: Any) -> Sample:
    """One dataset with no response yet: the covariates in `data`, or else one row that stands for `n`."""
    specification = response.specification
    required, optional = ([name for name in names if name not in response.names] for names in specification.wanted)
    if (n is None) == (data is None) or (required and data is None):
        raise ValueError(
            f"give data= with the covariates {', '.join(required)}" if required else "give either n= or data="
        )
    if data is None:
        if not np.all(np.asarray(n, float) > 0):
            raise ValueError(f"n must be positive, not {n}")
        batch = Batch({}, {}, np.array([1]))
    else:  # any response in the data only tells the number of rows
        batch = read_one(data, Wanted(required, [*response.names, *optional]))
    layout = specification.layout(batch)
    shapes = response.shapes(layout, batch)
    inside = {name: np.clip(0, domain.low, domain.high) for name, domain in specification.response.items()}
    blanks = {
        name: np.broadcast_to(float(inside.get(name, 0)), (batch.lengths[0], *shape)) for name, shape in shapes.items()
    }
    own = {name: column for name, column in batch.own.items() if name not in blanks}
    if gaps := [name for name in own if np.isnan(batch.column(name)).any()]:
        raise ValueError(f"the covariate {gaps[0]!r} has a missing value")
    return Sample(specification, layout, replace(batch, own=own, shared=blanks))


def repeat_design(sample: Sample, n: Any, count: int) -> Sample:
    """`count` copies of a design, with its one row counted `n` times if that is given."""
    batch = sample.batch.copies(count)
    if n is not None:
        frequency = Stacked(np.broadcast_to(np.asarray(n, float).reshape(-1, 1), (count, 1)))
        batch = replace(batch, own={**batch.own, FREQUENCY: frequency})
    return replace(sample, batch=batch)


def draw(cells: Sample, response: Response, point: Floats, count: int, rng: np.random.Generator) -> dict[str, Floats]:
    """`count` responses for each of a batch of one-row datasets: (datasets, count, ...)."""
    at_once = next((size for size in _DRAWS_AT_ONCE if size >= count), _DRAWS_AT_ONCE[-1])
    at = np.repeat(np.arange(len(point)), -(-count // at_once))
    drawn = cells[at].run(_draw, point[at], random_keys(rng, len(at)), response=response, count=at_once)
    return {name: values.reshape(len(point), -1, *values.shape[2:])[:, :count] for name, values in drawn.items()}


def _draw(objective: Objective, point: jax.Array, key_data: jax.Array, *, response: Response, count: int) -> Any:
    density, layout = objective.likelihood.density, objective.likelihood.layout

    def of_cell(columns: Mapping[str, jax.Array], point: jax.Array, key_data: jax.Array) -> dict[str, jax.Array]:
        row = {name: column[0] for name, column in columns.items()}
        key = as_key(key_data)
        if response.specification.sample:
            return jax.vmap(lambda key: response.draw(key, layout.unflatten(point), row))(jax.random.split(key, count))
        (name,), support = response.names, response.support
        shares = jax.random.uniform(key, (count,), float, minval=2.0**-54)
        return {
            name: quantile(
                lambda y: density(point, row | {name: y}), support.low, support.high, shares, discrete=support.discrete
            )
        }

    return jax.vmap(of_cell)(objective.rows.each(dict), point, key_data)


def simulate(
    sample: Sample, response: Response, point: Floats, n: int | None, each: int, seed: Any
) -> dict[str, Floats]:
    """`each` datasets for every point, from a design: (points * each, rows, ...)."""
    rng, count = generator(seed), len(point)
    if n is not None:
        if not isinstance(n, int | np.integer):
            raise ValueError(f"n must be one whole number, not {n!r}")
        drawn = draw(repeat_design(sample, None, count), response, point, each * n, rng)
        found = {name: values.reshape(count * each, n, *values.shape[2:]) for name, values in drawn.items()}
    else:
        rows = int(sample.batch.lengths[0])
        cells = replace(sample, batch=sample.batch.copies(count).cells())
        drawn = draw(cells, response, np.repeat(point, rows, 0), each, rng)
        found = {
            name: values.reshape(count, rows, *values.shape[1:])
            .swapaxes(1, 2)
            .reshape(count * each, rows, *values.shape[2:])
            for name, values in drawn.items()
        }
    return found


def with_responses(sample: Sample, responses: Mapping[str, Floats]) -> Sample:
    """The batch of simulated datasets, which share the design's covariates."""
    count, rows = next(iter(responses.values())).shape[:2]
    batch = sample.batch.copies(count)
    shared = {name: column for name, column in batch.shared.items() if name not in responses}
    own = {name: Stacked(values) for name, values in responses.items()}
    return replace(sample, batch=replace(batch, own=own, shared=shared, lengths=np.full(count, rows), single=False))


def as_data(sample: Sample, responses: Mapping[str, Floats], many: bool) -> Any:
    """What a user would pass to `fit` or `fit_many`: one array, or all the columns by name."""
    batch, columns = with_responses(sample, responses).batch, {}
    if not many and any(np.isnan(values).any() for values in responses.values()):
        raise ValueError("cannot simulate here: the density has no finite integral")
    for name in batch.row_shapes:
        column, domain = batch.column(name), sample.specification.response.get(name)
        column = column.astype(int) if domain and domain.discrete and (abs(column) < 2**62).all() else column
        columns[name] = column if many else column[0].copy()
    return columns if len(columns) > 1 else next(iter(columns.values()))
