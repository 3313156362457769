"""A planned study of a model that is a series, extended or combined: its design, and the information to expect."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._core.row_scores import score_moments
from autolik._data.inputs import Conventions
from autolik._data.parts import stacked
from autolik._declaration.declaration import Declaration, naming
from autolik._declaration.response import Response
from autolik._matrices import diagonal
from autolik._planning.covariates import one_design, repeat_design
from autolik._planning.replicas import replicas, with_rows
from autolik._problem.information import Information, information, summed
from autolik._problem.parts import by_part, conventions_of
from autolik._problem.problem import Problem
from autolik._seeds import generator
from autolik._types import Floats, Mask

_SIMULATED_ROWS = 2**19  # for each point. The error of the information is then near 0.5%
_LEAST_SERIES = 32
_BIASED = 6  # standard errors, by which a mean score differs from zero


def composite_design(
    declaration: Declaration, feature: str, n: Any, data: Any, columns: Any, conventions: Conventions
) -> Problem:
    if declaration.parts:
        sizes = by_part(declaration, n[0] if isinstance(n, list | tuple) and n else n, "n")
        tables, sources, parts = by_part(declaration, data, "data"), by_part(declaration, columns, "columns"), {}
        for name, part in declaration.parts:
            with naming(name):
                rules = conventions_of(name, part, conventions)
                parts[name] = composite_design(part, feature, sizes[name], tables[name], sources[name], rules).batch
        batch = stacked({name: replace(one, single=True) for name, one in parts.items()})
        return Problem(declaration, declaration.layout(batch), batch)
    response = Response.of(declaration.given_state if declaration.state else declaration, feature)
    if declaration.expected and (n is not None or data is not None):
        raise ValueError("an extended model draws its own number of rows: leave out n= and data=")
    if declaration.expected and (covariates := [x for x in declaration.wanted.required if x not in response.names]):
        raise ValueError(f"the number of rows is random, so {feature} cannot know the covariate {covariates[0]!r}")
    design = one_design(response, 1 if declaration.expected else n, data, columns, conventions)
    design = replace(design, declaration=declaration, traces={})
    recursion = design.likelihood.recursion if declaration.state else None
    if recursion and recursion.first.output.depends_on(recursion.first.data[name] for name in response.names):
        raise ValueError(
            f"{feature} needs a first state that does not depend on the response. Make it a function of the "
            "parameters, or of another column"
        )
    return design


def planned_information(design: Problem, n: Any, point: Floats, free: Mask, seed: Any) -> Information:
    """Of one design, at each point. `n` is one for all of those, or one for each."""
    rng = generator(seed)
    if np.ndim(n):
        return _case_by_case(lambda at: planned_information(design, n[at], point[[at]], free[[at]], rng), len(point))
    declaration = design.declaration
    if declaration.parts:

        def of_part(name: str, part: Problem, point: Floats, free: Mask) -> Information:
            return planned_information(part, (n or {}).get(name), point, free, rng)

        return summed(design, point, free, of_part)
    if declaration.state:
        return _case_by_case(lambda at: _simulated(with_rows(design, n), point[at], free[at], rng), len(point))
    response = Response.of(declaration, "expected information")
    return information(repeat_design(design, n, len(point)), point, free, response, rng)


def _case_by_case(function: Callable[[int], Information], count: int) -> Information:
    return Information(*map(np.concatenate, zip(*map(function, range(count)), strict=True)))


def fitted_information(problem: Problem, point: Floats, free: Mask) -> Information:
    """For the rows of each dataset."""
    if problem.declaration.has_independent_rows:
        return information(problem, point, free, Response.of(problem.declaration, "expected information"))
    problem.declaration.require_row_scores("expected information")
    problem.declaration.require_present("expected information")
    return _case_by_case(
        lambda at: planned_information(problem[np.array([at])], None, point[[at]], free[[at]], 0), len(point)
    )


@np.errstate(all="ignore")
def _simulated(design: Problem, point: Floats, free: Mask, rng: np.random.Generator) -> Information:
    """The mean over simulated series of Σ sₜ sₜ', for the scores s of the rows given their past."""
    count = max(_SIMULATED_ROWS // int(design.batch.lengths.max(initial=1)), _LEAST_SERIES)
    problem = replace(design, batch=replicas(design, point[None], count, rng, free), checksums=None).flat
    scores, squares = problem.run(score_moments, np.tile(point, (count, 1)), np.tile(free, (count, 1)))
    matrix = squares.mean(0, keepdims=True)
    error = diagonal(squares).std(0) / np.sqrt(count - 1) / diagonal(matrix)
    biased = abs(scores.mean(0)) > _BIASED * np.sqrt(diagonal(matrix)[0] / count)
    reasons: Mapping[str, Any] = {
        "a parameter is outside its domain, or the scores of simulated series are not finite": ~np.isfinite(matrix),
        f"the mean of the score in {design.layout.labels[np.argmax(biased)]} is not zero, as happens where the "
        "support depends on it, or sample does not draw from logpdf": biased,
    }
    objection = next((reason for reason, holds in reasons.items() if holds.any()), "")
    return Information.of(matrix, free[None], error, np.array([objection]))
