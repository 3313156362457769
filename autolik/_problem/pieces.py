"""One long dataset with one grouping. Its likelihood is a sum over the levels, so all cores can share it."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autolik._arrays import spread_over, take
from autolik._core.groups.summary import Summary, summarise
from autolik._data.arrangement import level_column
from autolik._data.batch import FREQUENCY
from autolik._data.levels import Labels
from autolik._data.pieces import in_pieces
from autolik._problem import tall
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask

_PIECE = 2**11  # rows, which stay in the cache with their derivatives
_LEAST_PIECES = 8
_SAMPLED_PIECES, _THINNING = 16, 32


def with_pieces(problem: Problem) -> Problem:
    declaration, batch = problem.declaration, problem.batch
    adds_up = len(declaration.groupings) == 1 and not (problem.restricted.any() or declaration.log_prior)
    if not adds_up or len(batch) > 1 or batch.lengths[0] < _LEAST_PIECES * _PIECE:
        return problem
    labels = Labels.of(batch)
    if not (isinstance(labels.labelled, slice) or (problem.drop_missing and labels.labelled.any())):
        return problem
    parts = in_pieces(batch, labels.labelled, _PIECE, gaps=problem.drop_missing or FREQUENCY in batch.row_shapes)
    return replace(problem, pieces=replace(problem, batch=parts, checksums=None))


def thinned(problem: Problem) -> Problem | None:
    """With a spread of its pieces, if it has many."""
    if not (pieces := problem.pieces) or len(pieces) < 2 * _SAMPLED_PIECES:
        return None
    return replace(problem, pieces=pieces[spread_over(len(pieces), max(_SAMPLED_PIECES, len(pieces) // _THINNING))])


def head_start(problem: Problem, start: Floats) -> Floats:
    """From a point in the box."""
    if not (thin := thinned(problem)) or not thin.pieces:
        return start
    return tall.improved_on(replace(thin.pieces, layout=thin.layout).likelihood, thin.pieces.batch, start, thin.free)


def summary_of(problem: Problem, point: Floats, covariance: Floats, unknown: Mask) -> Summary:
    """`summarise` at flat points, piece by piece where there are any."""
    if not (pieces := problem.pieces):
        return problem.flat.run(summarise, point, covariance, unknown)
    parts: Summary = pieces.flat.run(summarise, *take((point, covariance, unknown), np.zeros(len(pieces), int)))
    (whole,), (part,) = problem.batch.arrangement.groupings, pieces.batch.arrangement.groupings
    counts = pieces.batch.column(level_column(whole.keys)).max(1) + 1
    used = np.arange(part.room) < counts[:, None]

    def joined(array: Any) -> Any:
        return np.pad(array[used], [(0, whole.room - counts.sum())] + [(0, 0)] * (array.ndim - 2))[None]

    flags = parts.unbounded.any(keepdims=True), parts.finite.all(keepdims=True)
    return Summary(jax.tree.map(joined, parts.levels), parts.restricted[:1], parts.covariance[:1], *flags)
