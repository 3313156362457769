"""A planned study with groups: its design, and the information that it is expected to give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._data.inputs import Conventions
from autolik._data.reading import read_one
from autolik._declaration.declaration import Declaration
from autolik._declaration.response import Response
from autolik._matrices import ROUNDING, diagonal, pairs, whiten
from autolik._planning.covariates import wanted_covariates, without_response
from autolik._planning.simulation import simulate, with_responses
from autolik._problem import ladder
from autolik._problem.groups import read_by_level
from autolik._problem.information import Information
from autolik._problem.problem import Problem
from autolik._seeds import generator
from autolik._types import Floats, Mask

_LEVELS = 100_000  # simulated in all. The error of the information is then near 1% for a spread, and less for the rest
_MOST_ROWS = 2**21
_BATCHES = 8  # of replicates, whose spread shows the error
_VAGUE = 0.2  # the relative error at which the information along a direction cannot be told from 0
_NO_LAW = "each level has parameters of its own, with no law. Use al.study, or give them one in random="


def grouped_design(
    declaration: Declaration, response: Response, n: Any, data: Any, columns: Any, conventions: Conventions
) -> Problem:
    if data is None or n is not None:
        raise ValueError(
            f"a model with groups needs data=, with the labels {', '.join(declaration.keys)} and any covariates"
        )
    batch = read_one(data, wanted_covariates(response, n, data), None, None, columns, conventions)
    return Problem.of(declaration, without_response(response, batch).batch)


def with_own_values(problem: Problem, params: Any) -> tuple[Problem, Any]:
    """Moves the values of the levels' own parameters from `params` into the problem."""
    own = {name: d for name, d in problem.per_level.items() if name not in problem.declaration.groups.random}
    if not own or not isinstance(params, Mapping):
        return problem, params
    if absent := own.keys() - params.keys():
        raise ValueError(f"params has no value for {absent.pop()}")
    values = {name: read_by_level(params[name], d, problem.batch, f"params[{name!r}]") for name, d in own.items()}
    if bad := [name for name, d in own.items() if (d.excludes(values[name]) | np.isnan(values[name])).any()]:
        raise ValueError(f"params[{bad[0]!r}] must be {own[bad[0]].describe()} at every level")
    return problem.with_level_values(values), {name: value for name, value in params.items() if name not in own}


@np.errstate(all="ignore")
def simulated_information(design: Problem, response: Response, point: Floats, free: Mask, seed: Any) -> Information:
    """The mean of the observed information over simulated datasets, for each point."""
    levels = min(grouping.room for grouping in design.batch.arrangement.groupings)
    count, rng = max(min(_LEVELS // levels, _MOST_ROWS // int(design.batch.lengths[0])), _BATCHES), generator(seed)

    def at(point: Floats, free: Mask) -> Floats:
        problem = with_responses(design, simulate(design, response, point[None], None, count, rng, free)).flat
        points, few = np.tile(point, (count, 1)), np.arange(_BATCHES)
        needed = ladder.for_values(replace(problem[few], held=np.tile(~free, (len(few), 1))), points[few]).max()
        curvatures = ladder.using(problem, np.full(count, needed)).derivatives(points).curvature
        return np.stack([part.mean(0) for part in np.array_split(curvatures, _BATCHES)])

    has_laws = bool(design.declaration.groups.random)
    blank = np.full((_BATCHES, point.shape[1], point.shape[1]), np.nan)
    found = [
        at(one, mask) if has_laws and np.isfinite(one).all() else blank for one, mask in zip(point, free, strict=True)
    ]
    batches = np.where(pairs(free)[:, None], found, 0.0)
    matrix, error = batches.mean(1), batches.std(1) / np.sqrt(_BATCHES - 1)
    white = whiten(matrix, ~free)
    # Along a direction that is not identified, the mean is only its own Monte Carlo error.
    along = np.einsum("dia,drij,dja->dra", white.basis, np.nan_to_num(batches), white.basis)
    singular = ~(white.eigenvalues > ROUNDING).all(1) | (along.std(1) > _VAGUE * np.sqrt(_BATCHES - 1)).any(1)
    cause = "the likelihood could not be computed at these parameters" if has_laws else _NO_LAW
    objection = np.where(np.isfinite(matrix).all((1, 2)), "", cause)
    root, relative = white.basis * free[..., None], diagonal(error) / diagonal(matrix)
    return Information(matrix, root, singular, relative, objection, np.zeros(len(point), int))
