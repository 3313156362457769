"""Starts for a model with latent parameters, from the fit that pools all the levels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._core.newton import Stop, begin, off_zero
from autolik._data.arrangement import LEVEL_START
from autolik._data.batch import Constant
from autolik._data.levels import Labels, split
from autolik._fitting.estimates import Status
from autolik._fitting.maximise import maximise
from autolik._fitting.optimizers import iterate
from autolik._fitting.starts.exploration import OpenStart, is_rugged
from autolik._fitting.starts.initial import Initial
from autolik._matrices import diagonal
from autolik._parameters.domains import Covariance, Domain
from autolik._problem.groups import is_by_level, read_by_level
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask

_STRIDES = (1, 7, 31, 127)  # primes, so as not to fall in step with a design that repeats
_ENOUGH_ROWS = 2**13  # for the start of one dataset
_LEAST_SAMPLE, _ROWS_PER_PARAMETER, _LEAST_THINNING = 128, 16, 3  # and for those of a batch
_ROUGH = 0.1  # in standard errors
_SPREAD = 0.6  # of an effect, over the standard error that one row would give it


def for_all_levels(problem: Problem, start: Any) -> Any:
    """A start without what it gives level by level."""
    domains = problem.per_level
    if not isinstance(start, Mapping):
        return start
    return {
        name: x for name, x in start.items() if not (name in domains and is_by_level(x, domains[name], problem.batch))
    }


def with_given_levels(problem: Problem, start: Any) -> Problem:
    """With what a start gives level by level, and zeros for the rest."""
    names = start.keys() - for_all_levels(problem, start).keys() if isinstance(start, Mapping) else ()
    if not names:
        return problem
    given = {
        name: read_by_level(start[name], problem.per_level[name], problem.batch, f"start[{name!r}]") for name in names
    }
    return problem.with_level_values(given)


def starts(problem: Problem, initial: Initial) -> tuple[Problem, Floats]:
    """The problem with its levels' starts, and the flat start of the common parameters."""
    pooled, size, groups = problem.pooled, problem.layout.size, problem.declaration.groups
    layout, (start, open_start) = pooled.layout, initial.start(pooled)
    guessed = open_start.guessed if open_start else np.zeros(start.shape, bool)
    start[:, layout.select(groups.spreads, "")] = 0
    density = pooled.likelihood.density
    used = layout.select([name for name, node in density.params.items() if node in density.output.inputs], "")
    moving = guessed.any(0) & used & ~layout.select(groups.random, "")
    pooled = replace(pooled, layout=layout.holding(~moving))
    thin = _thinned(pooled)
    if open_start and moving.any():
        left, whole = np.ones(len(start), bool), thin if len(pooled) == 1 else pooled
        if thin is not whole:
            start, left = _climbed(thin, start, moving)
        if left.any():
            opened = open_start._replace(guessed=(guessed & moving)[left])
            start[left] = _improved(whole[left], start[left], moving, opened)
    if guessed[:, layout.select(groups.spreads.values(), "")].any():
        start = np.where(guessed & ~used, _with_spreads(thin, start, groups.spreads), start)

    domains, batch = problem.per_level, problem.batch
    own = layout.select(domains.keys() - groups.spreads.keys(), "")
    if not own.any():
        return replace(problem, batch=batch.without([LEVEL_START])), start[:, :size]
    shared = np.nan_to_num(start[:, size:])
    if LEVEL_START in batch.row_shapes:
        given = batch.rows(LEVEL_START) * own[size:]
        batch = batch.with_rows({LEVEL_START: np.where(given != 0, given, np.repeat(shared, batch.lengths, 0))[None]})
    elif (moving & own).any() and len(problem.declaration.groupings) == 1 and _has_several_modes(problem):
        start, values = _of_each_level(pooled, start, moving, domains)
        batch = problem.with_level_values(values).batch
    else:
        batch = batch.with_own({LEVEL_START: Constant(shared[:, None])})
    return replace(problem, batch=batch), start[:, :size]


def _thinned(pooled: Problem) -> Problem:
    """With enough rows for a start."""
    batch, count = pooled.batch, max(_LEAST_SAMPLE, _ROWS_PER_PARAMETER * pooled.layout.size)
    if len(batch) == 1:
        stride = max(one for one in _STRIDES if one == 1 or batch.lengths[0] >= one * _ENOUGH_ROWS)
        return replace(pooled, batch=batch.thinned(stride)) if stride > 1 else pooled
    pays = batch.lengths.min() >= _LEAST_THINNING * count and not is_rugged(pooled)
    return replace(pooled, batch=batch.sampled(count)) if pays else pooled


@np.errstate(all="ignore")
def _climbed(sample: Problem, start: Floats, moving: Mask) -> tuple[Floats, Mask]:
    """Also returns where that led to no maximum. The fault may be the sample's, so it is not worth a rescue."""
    layout = sample.layout
    found = iterate(sample.holding(~moving), begin(off_zero(layout.to_box(start))), tolerance=_ROUGH)
    failed = found.stop != Stop.CONVERGED
    return np.where(moving & ~failed[:, None], layout.from_box(found.estimate), start), failed


def _has_several_modes(problem: Problem) -> bool:
    return not problem.likelihood.hoisted[0].is_quadratic and is_rugged(problem.pooled)


def _improved(pooled: Problem, start: Floats, moving: Mask, open_start: OpenStart) -> Floats:
    """Only a regular estimate is a better start. One on a bound would leave the search on a plateau."""
    found = maximise(pooled, pooled.layout, start, np.full(start.shape, moving), open_start=open_start)
    regular = (found.status < Status.NOT_CONVERGED)[:, None] & ~found.no_error
    better = np.where(regular & moving, found.estimate, start)
    inside = (pooled.layout.contains(better, strictly=True) | ~moving).all(1, keepdims=True)
    return np.where(inside, better, start)


@np.errstate(all="ignore")
def _with_spreads(pooled: Problem, start: Floats, spreads: Mapping[str, str]) -> Floats:
    """In the units of the data: a row's information on an effect says how large one would have to be to matter."""
    layout, values = pooled.layout, pooled.layout.unflatten(start)
    at_start = pooled.derivatives(off_zero(layout.to_box(start)))
    sizes = _SPREAD * np.sqrt(pooled.batch.lengths[:, None] / abs(diagonal(at_start.curvature)))
    for effect, name in spreads.items():
        size = sizes[:, layout.select([effect], "")]
        if isinstance(layout[name], Covariance):
            values[name] = size[:, None] ** 2 * np.eye(size.shape[1])
        else:
            values[name] = size.reshape(values[name].shape) if layout[name].shape else size.min(1)
    found = layout.flatten(values)
    return np.where((layout.contains(found, strictly=True) | (found == start)).all(1, keepdims=True), found, start)


def _of_each_level(
    pooled: Problem, start: Floats, moving: Mask, domains: Mapping[str, Domain]
) -> tuple[Floats, dict[str, Floats]]:
    """Where a level's likelihood may have several maxima, it gets the whole search that a dataset would.

    The common parameters start from the median of the levels' own estimates. The levels are then searched given those.
    """
    labels, layout = Labels.of(pooled.batch), pooled.layout
    levels, own = labels.numbering(next(iter(domains.values())).per), layout.select(domains, "")
    alone = replace(pooled, batch=split(pooled.batch, levels.of_rows, labels.labelled))
    begun, start = start[levels.datasets], start.copy()
    found = _improved(alone, begun, moving, OpenStart(np.full(begun.shape, moving), informed=False))
    for dataset, some in enumerate(np.split(found, np.cumsum(levels.counts)[:-1])):
        if len(fitted := some[(some != start[dataset])[:, moving].all(1)]):
            start[dataset] = np.median(fitted, 0)
    begun = np.where(own & (found != begun), found, start[levels.datasets])
    found = _improved(alone, begun, moving & own, OpenStart(np.full(begun.shape, moving & own), informed=True))
    return start, {name: found[:, layout.select([name], "")] for name in domains}
