"""The Asimov dataset, whose log-likelihood is the expected one (Cowan, Cranmer, Gross and Vitells, 2011).

Each row becomes all the responses that it could have had, with their chances as frequencies.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.newton import begin
from autolik._core.objective import Objective, Term, add
from autolik._core.row_scores import expected_rows
from autolik._core.tile import Tile
from autolik._data.batch import FREQUENCY, Batch, Constant, end_to_end
from autolik._data.parts import counted, stacked
from autolik._declaration.declaration import naming
from autolik._declaration.response import Response
from autolik._planning.draws import draw
from autolik._problem.problem import Problem
from autolik._seeds import generator
from autolik._types import Floats, Function, Mask, Row

_FEATURE = "an upper limit"
_NEGLIGIBLE = 1e-12  # a chance, or a squared score
_MOST_ERROR = 1e-5  # of a quadrature, or of the density's mass
_DRAWS = 2**14  # over the rows of a dataset, for a response that is not one number


def asimov(problem: Problem, point: Floats, free: Mask) -> Problem:
    """With its maximum at these flat points. A prior stands for a measurement, so a tilt centres it there too."""
    declaration = problem.declaration
    if declaration.parts:
        parts = {}
        for name, part, at in problem.parts():
            with naming(name):
                parts[name] = _expected_rows(part, point[:, at], free[at])
        batch = stacked(parts)
    else:
        batch = _expected_rows(problem, point, free)
    given = {name: Constant(problem.batch.column(name)[:, :1]) for name in problem.batch.given}
    expected = replace(problem, batch=replace(batch.with_own(given), origin=None).in_one_shape(), checksums=None)
    sampled = not all(part.has_scalar_response for part in declaration.leaves)
    if not (sampled or declaration.log_prior):
        return expected
    found = expected.flat.solve(begin(point), 0)
    slope = found.derivatives.score * found.unit[:, None] - (0 if sampled else expected.evaluate(point, 1))
    return expected.wrapped(_tilted, slope=np.where(free & np.isfinite(slope), slope, 0.0))


def _tilted(objective: Objective, tile: Tile, slope: jax.Array) -> Objective:
    def total(function: Function, *args: Any) -> Any:
        def of_dataset(slope: jax.Array, *args: Any) -> Any:
            return function(Term(lambda point: -slope @ tile.likelihood.layout.from_box(point)), *args)

        return jax.vmap(of_dataset)(slope, *args)

    return add(objective, Objective(objective.box, total))


def _expected_rows(problem: Problem, point: Floats, free: Mask) -> Batch:
    """A row whose law is unknown has a frequency of NaN, which spoils its dataset."""
    response, batch, count = Response.of(problem.declaration, _FEATURE), problem.batch, len(problem)
    columns = {name: batch.rows(name) for name in batch.row_shapes if name not in batch.given}
    datasets = np.repeat(np.arange(count), batch.lengths)
    weights = np.where(counted(columns), columns.pop(FREQUENCY, 1.0), 0.0)
    totals, blank = np.bincount(datasets, weights, count), not problem.covariates(response)
    if blank:
        cells, datasets, weights, columns = problem.blank(response), np.arange(count), totals, {}
    else:
        at = np.flatnonzero(weights)
        cells, datasets, weights = replace(problem, batch=batch.cells()[at]), datasets[at], weights[at]
        columns = {name: values[at] for name, values in columns.items()}
    if problem.declaration.expected:
        mean = (cells if blank else problem).flat.run(expected_rows, point)[0]
        weights = mean if blank else weights * mean[datasets] / totals[datasets]
    if response.is_scalar:
        y, chances = cells.flat.run(_outcomes, point[datasets], costly=True, response=response)
        responses = {response.names[0]: y}
    else:
        each = -(-_DRAWS // int(np.bincount(datasets).max()))
        responses, chances = draw(cells, response, point[datasets], each, generator(0), free), np.full(each, 1 / each)
    chances = np.broadcast_to(chances, (len(datasets), chances.shape[-1]))
    rows, outcomes = np.nonzero(~(chances < _NEGLIGIBLE) & (weights != 0)[:, None])
    columns = {name: values[rows] for name, values in columns.items()}
    columns |= {name: values[rows, outcomes] for name, values in responses.items()}
    columns[FREQUENCY], lengths = weights[rows] * chances[rows, outcomes], np.bincount(datasets[rows], minlength=count)
    return replace(batch, own={name: end_to_end(x, lengths) for name, x in columns.items()}, shared={}, lengths=lengths)


def _outcomes(tile: Tile, point: jax.Array, *, response: Response) -> tuple[jax.Array, jax.Array]:
    """The rule resolves the scores, and so the shape of a signal that has no mass yet."""
    density, (name,) = tile.likelihood.density, response.names

    def of_row(row: Row, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        def squared_score(y: jax.Array) -> jax.Array:
            squares = jnp.nan_to_num(density.gradient(density)(point, {**row, name: y}) ** 2, posinf=0.0)
            return squares.sum() + _NEGLIGIBLE  # by itself, a score that cancels would be rounding noise to chase

        law = response.law(tile.likelihood, point, row)
        rule = law.rule(squared_score, response.limits(row))
        chances = rule.masses(law.logpdf)
        sure = abs(chances.sum() - 1) < _MOST_ERROR
        chances = jnp.where(sure, chances / chances.sum(), jnp.zeros_like(chances).at[0].set(np.nan))
        return response.as_recorded(rule.points, row), chances

    return jax.vmap(of_row)(tile.rows.first(), point)
