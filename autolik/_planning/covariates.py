"""Datasets with no response yet: one design or a batch of them, or else one row that stands for `n`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._data.batch import FREQUENCY, Batch, Stacked
from autolik._data.inputs import Conventions, Wanted
from autolik._data.reading import match_columns, read_one
from autolik._data.source import Source
from autolik._data.tables import column_names, is_listed, pick
from autolik._declaration.response import Response
from autolik._declaration.response import blanks as blanks
from autolik._problem.problem import Problem


def wanted_covariates(response: Response, n: Any, data: Any) -> Wanted:
    """Any response in the data only tells the number of rows."""
    required, optional = ([x for x in names if x not in response.names] for names in response.declaration.wanted)
    if (n is None) == (data is None) or (required and data is None):
        raise ValueError(
            f"give data= with the covariates {', '.join(required)}" if required else "give either n= or data="
        )
    return Wanted(required, [*response.names, *optional])


def one_design(response: Response, n: Any, data: Any, columns: Any, conventions: Conventions) -> Problem:
    wanted = wanted_covariates(response, n, data)
    if data is None:
        if not np.all(np.asarray(n, float) > 0):
            raise ValueError(f"n must be positive, not {n}")
        return without_response(response, Batch({}, {}, np.array([1])))
    if columns is not None or isinstance(data, Mapping):
        data = match_columns(data, Wanted((), [*wanted.required, *wanted.optional]), columns, conventions)
    return without_response(response, read_one(data, wanted))


def designs(response: Response, n: Any, data: Any, columns: Any, conventions: Conventions) -> Problem:
    """A list of tables is a batch. So are columns with a leading axis that the density cannot take as its rows."""
    if isinstance(data, list | tuple) and data and all(map(column_names, data)):
        own = {name: [pick(table, name) for table in data] for name in column_names(data[0]) or ()}
        return _batch(response, n, own, {}, columns, conventions)
    own = _with_leading_axis(data, conventions)
    try:
        problem = one_design(response, n, data, columns, conventions)
        return _traced(problem) if own else problem
    except ValueError as error:
        if not own:
            raise
        try:
            shared = {name: column for name, column in data.items() if name not in own}
            return _traced(_batch(response, n, own, shared, columns, conventions))
        except ValueError as other:
            raise ValueError(f"{error}. Read as a batch of designs: {other}") from None


def _traced(problem: Problem) -> Problem:
    """Tracing fails if the density cannot take its rows."""
    _ = problem.likelihood
    return problem


def _with_leading_axis(data: Any, conventions: Conventions) -> dict[str, Any]:
    """The columns that may have an axis for the designs."""

    def axes(name: str, column: Any) -> int:
        rank = 1 + np.ndim(column[0]) if is_listed(column) and len(column) else np.ndim(column)
        return rank - (name in (conventions.like or ()))

    return {name: c for name, c in data.items() if axes(name, c) > 1} if isinstance(data, Mapping) else {}


def _batch(response: Response, n: Any, own: Any, shared: Any, columns: Any, conventions: Conventions) -> Problem:
    wanted = wanted_covariates(response, n, own)
    source = Source(own, wanted, {}, shared=shared or None, columns=columns, conventions=conventions)
    return without_response(response, source.read()[0])


def without_response(response: Response, batch: Batch) -> Problem:
    layout = response.declaration.layout(batch)
    unknown = blanks(response, layout, batch)
    if gaps := [name for name in batch.row_shapes if name not in unknown and np.isnan(batch.column(name)).any()]:
        raise ValueError(f"the covariate {gaps[0].strip('<>')!r} has a missing value")
    own = {name: column for name, column in batch.own.items() if name not in unknown}
    return Problem(response.declaration, layout, replace(batch, own=own, shared={**batch.shared, **unknown}))


def repeat_design(problem: Problem, n: Any, count: int) -> Problem:
    """`count` copies of one design, with its one row counted `n` times if that is given."""
    batch = problem.batch.copies(count)
    if n is not None:
        frequency = Stacked(np.broadcast_to(np.asarray(n, float).reshape(-1, 1), (count, 1)))
        batch = replace(batch, own={**batch.own, FREQUENCY: frequency})
    return replace(problem, batch=batch)
