"""Simulated datasets of a model that is a series, extended or combined. Each is drawn as a whole."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._arrays import starts_of
from autolik._core.row_scores import expected_rows
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch, Constant, end_to_end
from autolik._data.parts import counted, stacked
from autolik._declaration.declaration import naming
from autolik._declaration.response import Response
from autolik._planning.draws import draw
from autolik._planning.series import draw_series
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_MOST_ROWS = 2**28  # of all the datasets that an extended model is asked for


def replicas(problem: Problem, point: Floats, each: int, rng: np.random.Generator, free: Mask, n: Any = None) -> Batch:
    """So many for each dataset in turn, at its flat point. They keep its covariates, or have `n` rows and none."""
    declaration, datasets = problem.declaration, np.repeat(np.arange(len(problem)), each)
    problem = replace(problem, batch=replace(problem.batch, single=False))
    if declaration.parts:
        parts = {}
        for name, part, at in problem.parts():
            with naming(name):
                parts[name] = replicas(part, point[:, at], each, rng, free[at], (n or {}).get(name))
        batch = stacked(parts)
    elif declaration.state:
        batch = draw_series(with_rows(problem, n)[datasets], point[datasets], rng, free)
    elif declaration.expected or n is not None:
        batch = _without_covariates(problem, point, each, rng, free, n)
    else:
        batch = _with_covariates(problem, point, each, rng, free)
    given = {name: Constant(problem.batch.column(name)[:, :1], datasets) for name in problem.batch.given}
    return replace(batch.with_own(given), origin=None).in_one_shape()


def with_rows(design: Problem, n: Any) -> Problem:
    """A design with no covariates has one row, which stands for `n`."""
    if n is None:
        return design
    blanks = {name: design.batch.column(name)[0, 0] for name in design.batch.row_shapes}
    shared = {name: np.broadcast_to(value, (whole_rows(n), *value.shape)) for name, value in blanks.items()}
    return replace(design, batch=replace(design.batch, own={}, shared=shared, lengths=np.full(len(design), n)))


def whole_rows(n: Any) -> int:
    if not isinstance(n, int | np.integer):
        raise ValueError(f"n must be one whole number, not {n!r}")
    return int(n)


def _without_covariates(
    problem: Problem, point: Floats, each: int, rng: np.random.Generator, free: Mask, n: Any
) -> Batch:
    response = Response.of(problem.declaration, "simulation")
    if covariates := problem.covariates(response):
        raise ValueError(f"the number of rows is random, so new ones cannot be given the covariate {covariates[0]!r}")
    if problem.weighted:
        raise ValueError("the number of rows is random, so new ones cannot be given weights=")
    blank = problem.blank(response)
    lengths = _lengths(blank, point, each, rng) if n is None else np.full((len(point), each), whole_rows(n))
    totals = lengths.sum(1)
    drawn = draw(blank, response, point, int(totals.max(initial=1)), rng, free)
    used = np.arange(totals.max(initial=1)) < totals[:, None]
    return Batch({name: end_to_end(rows[used], lengths.ravel()) for name, rows in drawn.items()}, {}, lengths.ravel())


def _lengths(blank: Problem, point: Floats, each: int, rng: np.random.Generator) -> Ints:
    """Where the point is unknown, a dataset has one row, which will be NaN."""
    mean, known = blank.flat.run(expected_rows, point)[0], ~np.isnan(point).any(1)
    if not (mean[known] >= 0).all():
        raise ValueError("the expected number of rows is negative or NaN at these parameters")
    if (total := mean[known].sum() * each) > _MOST_ROWS:
        raise ValueError(f"these datasets would have {total:.3g} rows in all, and the limit is {_MOST_ROWS:,}")
    return np.where(known[:, None], rng.poisson(np.where(known, mean, 0.0)[:, None], (len(point), each)), 1)


def _with_covariates(problem: Problem, point: Floats, each: int, rng: np.random.Generator, free: Mask) -> Batch:
    """Rows that did not count still do not."""
    batch, response = problem.batch, Response.of(problem.declaration, "simulation")
    columns = {name: batch.rows(name) for name in batch.row_shapes}
    if not np.isin(np.nan_to_num(columns.get(FREQUENCY, 1)), (0, 1)).all():
        raise ValueError("a simulation needs a row for each observation: repeat the rows, not frequency=")
    cells, counts = replace(problem, batch=batch.cells()), counted(columns)
    drawn = draw(cells, response, np.repeat(point, batch.lengths, 0), each, rng, free)
    lengths, firsts = np.repeat(batch.lengths, each), np.repeat(starts_of(batch.lengths), each)
    rows = np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    turns = np.repeat(np.tile(np.arange(each), len(batch)), lengths)
    columns = {name: values[rows] for name, values in columns.items()}
    columns |= {name: np.where(counts[rows], x[rows, turns].T, columns[name].T).T for name, x in drawn.items()}
    return replace(batch, own={name: end_to_end(x, lengths) for name, x in columns.items()}, shared={}, lengths=lengths)


def as_data(problem: Problem, many: bool) -> Any:
    """What a user would pass to `fit` or `fit_many`: one column, or all by name. Where lengths vary, they are lists."""
    declaration, batch = problem.declaration, problem.batch
    if declaration.parts:
        return {name: as_data(part, many) for name, part, _ in problem.parts()}
    columns: dict[str, Any] = {}
    for name in (name for name in batch.row_shapes if name not in (FREQUENCY, WEIGHTS)):
        rows = whole_if_discrete(batch.rows(name), declaration.response, name)
        if many and declaration.expected:
            columns[name] = np.split(rows, np.cumsum(batch.lengths)[:-1])
        else:
            columns[name] = rows.reshape(len(batch), -1, *rows.shape[1:]) if many else rows.copy()
    return columns if len(columns) > 1 else next(iter(columns.values()))


def whole_if_discrete(column: Any, response: Mapping[str, Any], name: str) -> Any:
    is_whole = name in response and response[name].discrete and (abs(column) < 2**62).all()
    return column.astype(int) if is_whole else column
