"""Data that the model could have given."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np

from autolik._data.arrangement import LEVEL_START, key_column
from autolik._data.batch import Batch, Stacked
from autolik._data.levels import Labels
from autolik._data.tables import is_option
from autolik._declaration.response import Response
from autolik._matrices import eigh
from autolik._parameters.domains import Covariance
from autolik._planning import replicas
from autolik._planning.covariates import repeat_design
from autolik._planning.draws import draw
from autolik._problem.problem import Problem
from autolik._seeds import generator
from autolik._types import Floats, Mask

Simulated = Mapping[str, Floats] | Batch  # responses, or whole datasets where the model is composite


def draw_groups(
    problem: Problem, response: Response, point: Floats, rng: np.random.Generator, free: Mask | bool
) -> dict[str, Floats]:
    """A response for each row of each dataset, end to end, after new random effects. Other levels keep their values."""
    batch, pooled, size = problem.batch, problem.pooled, problem.layout.size
    points = np.zeros((batch.lengths.sum(), pooled.layout.size))
    points[:, :size], labels = np.repeat(point, batch.lengths, 0), Labels.of(batch)
    points[:, size:] = batch.rows(LEVEL_START) if LEVEL_START in batch.row_shapes else 0.0
    for name, domain, span in pooled.layout:
        if name in problem.declaration.groups.random:
            levels = labels.numbering(domain.per)
            points[labels.labelled, span] = _effects(problem, name, point[levels.datasets], rng)[levels.of_rows]
    free = np.append(np.broadcast_to(free, size), np.ones(pooled.layout.size - size, bool))
    return draw(replace(pooled, batch=pooled.batch.cells()), response, points, 1, rng, free)


def _effects(problem: Problem, name: str, point: Floats, rng: np.random.Generator) -> Floats:
    """One level's for each point."""
    domain, law = problem.per_level[name], problem.declaration.groups.random[name]
    if isinstance(law, str):
        spread, z = problem.layout.unflatten(point)[law], rng.normal(size=(len(point), len(domain.entries())))
        if not isinstance(problem.layout[law], Covariance):
            return spread.reshape(len(z), -1) * z
        variances, axes = eigh(spread)
        return np.einsum("dij,dj->di", axes, np.sqrt(np.maximum(variances, 0)) * z)
    if domain.shape:
        raise ValueError(f"cannot simulate {name!r}: a law that is written as a log-density must be of one number")
    as_model = problem.declaration.law_of(name, problem.layout)
    blank = Batch({}, {name: domain.centre()}, np.ones(len(point), int))
    # The levels of a dataset share a law, which is inverted once.
    distinct, which, counts = np.unique(
        np.nan_to_num(point, nan=np.inf), return_inverse=True, return_counts=True, axis=0
    )
    cells = Problem(as_model, problem.layout, blank[np.arange(len(distinct))])
    distinct = np.where(np.isinf(distinct), np.nan, distinct)
    drawn = draw(cells, Response.of(as_model, "simulation"), distinct, int(counts.max()), rng)[name]
    return drawn[np.arange(counts.max()) < counts[:, None]][np.argsort(np.argsort(which.ravel(), kind="stable")), None]


def simulate(
    problem: Problem, response: Response, point: Floats, n: Any, each: int, seed: Any, free: Mask | bool = True
) -> Simulated:
    """`each` datasets for every point, from a design: (points * each, rows, ...)."""
    rng, count = generator(seed), len(point)
    if problem.declaration.is_composite:
        return replicas.replicas(problem[np.zeros(count, int)], point, each, rng, np.full(point.shape[1], free), n)
    if problem.declaration.groupings:
        copies = replace(problem, batch=problem.batch.copies(count * each))
        drawn = draw_groups(copies, response, np.repeat(point, each, 0), rng, free)
        return {name: values.reshape(count * each, -1, *values.shape[2:]) for name, values in drawn.items()}
    if n is not None:
        drawn = draw(repeat_design(problem, None, count), response, point, each * replicas.whole_rows(n), rng, free)
        found = {name: values.reshape(count * each, n, *values.shape[2:]) for name, values in drawn.items()}
    else:
        rows = int(problem.batch.lengths[0])
        cells = replace(problem, batch=problem.batch.copies(count).cells())
        drawn = draw(cells, response, np.repeat(point, rows, 0), each, rng, free)
        by_point = {name: values.reshape(count, rows, *values.shape[1:]) for name, values in drawn.items()}
        found = {name: part.swapaxes(1, 2).reshape(-1, rows, *part.shape[3:]) for name, part in by_point.items()}
    return found


def with_responses(problem: Problem, responses: Simulated) -> Problem:
    """The batch of simulated datasets, which share the design's covariates."""
    if isinstance(responses, Batch):
        return replace(problem, batch=responses)
    count, rows = next(iter(responses.values())).shape[:2]
    batch = problem.batch.copies(count)
    shared = {name: column for name, column in batch.shared.items() if name not in responses}
    own = {name: Stacked(values) for name, values in responses.items()}
    return replace(problem, batch=replace(batch, own=own, shared=shared, lengths=np.full(count, rows), single=False))


def as_data(problem: Problem, responses: Simulated, many: bool) -> Any:
    """What a user would pass to `fit` or `fit_many`: one array, or all the columns by name."""
    if isinstance(responses, Batch):
        return replicas.as_data(with_responses(problem, responses), many)
    batch, columns = with_responses(problem, responses).batch, {}
    for key in problem.declaration.keys:
        labels = batch.key_labels[key_column(key)][batch.column(key_column(key)).astype(int)]
        columns[key] = labels if many else labels[0]
    for name in filterfalse(is_option, batch.row_shapes):
        column = replicas.whole_if_discrete(batch.column(name), problem.declaration.response, name)
        columns[name] = column if many else column[0].copy()
    return columns if len(columns) > 1 else next(iter(columns.values()))
