"""The search with enough nodes, and then what the latent parameters add to its estimates and its status."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autolik._arrays import put, take
from autolik._core.groups.summary import ByLevel, Summary, summarise
from autolik._core.newton import Stop, begin, off_zero
from autolik._data.arrangement import level_column
from autolik._data.levels import Labels, arranged, rounded, split
from autolik._fitting.estimates import Estimates, Grouped, Status
from autolik._fitting.maximise import maximise
from autolik._fitting.optimizers import iterate
from autolik._matrices import inverse_of
from autolik._parameters.layout import Layout
from autolik._problem import ladder
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_PIECE = 2**11  # rows, which stay in the cache with their derivatives
_LEAST_PIECES = 8
_APPROACH_STEPS = 20
_APPROACH_TOLERANCE = 0.05
_NEARBY, _NEAR_IN_LOGS = 0.5, 0.1  # the same nodes serve so many standard errors off, if no scale has changed more


@np.errstate(all="ignore")
def fit_latent(problem: Problem, start: Floats, free: Mask, **search: Any) -> Estimates:
    """From flat starts."""
    problem, layout, nodes = _with_pieces(problem), problem.layout.holding(~free), ladder.as_asked(problem)
    boxed = replace(problem, layout=layout, held=np.full(start.shape, ~problem.searched(free)))
    if ladder.is_automatic(problem):
        found, nodes, shift = _with_enough_nodes(boxed, start, search)
    else:
        found = _maximise(ladder.using(problem, nodes), boxed, start, free, search)
        shift = np.zeros(len(problem))
        if (regular := found.status == Status.CONVERGED).any():
            point = layout.to_box(found.estimate[regular])
            shift[regular] = ladder.shift_by_finer_rule(boxed[regular], point, nodes[regular])
        shift = np.where(shift >= ladder.DOUBTFUL_SHIFT, shift, 0.0)
    grouped = Grouped(nodes * (not ladder.is_exact(problem)), shift, np.zeros(len(problem), int))
    return _completed(ladder.using(problem, nodes), found._replace(groups=grouped), start)


def _with_pieces(problem: Problem) -> Problem:
    """The likelihood of one grouping is a sum over its levels, so all cores can share a long dataset."""
    declaration, batch = problem.declaration, problem.batch
    adds_up = len(declaration.groupings) == 1 and not (problem.restricted.any() or declaration.log_prior)
    if not adds_up or len(batch) > 1 or batch.lengths[0] < _LEAST_PIECES * _PIECE:
        return problem
    labels = Labels.of(batch)
    if not isinstance(labels.labelled, slice) and not problem.drop_missing:
        return problem
    levels = batch.rows(level_column(declaration.groupings[0]))[labels.labelled]
    sizes = np.bincount(levels)
    pieces = np.unique((np.cumsum(sizes) - sizes) // _PIECE, return_inverse=True)[1]
    parts = arranged(split(batch, pieces[levels], labels.labelled), declaration.groupings)
    return replace(problem, pieces=replace(problem, batch=replace(parts, pieces=True), checksums=None))


def _maximise(problem: Problem, boxed: Problem, start: Floats, free: Mask, search: Any) -> Estimates:
    """With the rule as it stands. Two kinds of failure have a cause that only the latent parameters show."""
    found = maximise(problem, boxed.layout, start, np.full(start.shape, free), **search)
    if (failed := np.isin(found.status, [Status.NOT_CONVERGED, Status.BAD_START])).any():
        if problem.restricted.any():
            found.status[failed] = _without_integral(problem[failed], start[failed], found.status[failed])
        elif not (problem.declaration.groups.random or problem.declaration.groups.restricted):
            _hold_absorbed(problem, boxed, found, np.flatnonzero(failed))
    return found


def _without_integral(problem: Problem, start: Floats, status: Ints) -> Ints:
    """Restricted parameters that the data do not hold have none. The pooled fit says why."""
    pooled, size = problem.pooled, problem.layout.size
    begun = np.hstack([start, np.tile(pooled.layout.centre[size:], (len(start), 1))])
    moving = np.pad(problem.restricted, (0, pooled.layout.size - size))
    found = maximise(pooled, pooled.layout.holding(~moving), begun, np.full(begun.shape, moving)).status
    return np.where(np.isin(found, [Status.NO_MAXIMUM, Status.SINGULAR]), found, status)


def _hold_absorbed(problem: Problem, boxed: Problem, found: Estimates, failed: Ints) -> None:
    """The levels' own values can make up for some common parameter entirely, as intercepts do for a constant."""
    curvature = boxed[failed].derivatives(boxed.layout.to_box(found.last[failed])).curvature
    absorbed = (curvature == 0).all(1) & boxed.free[failed]
    if len(at := failed[absorbed.any(1)]):
        absorbed = absorbed[absorbed.any(1)]
        rest = maximise(problem[at], boxed.layout, found.last[at], boxed.free[at] & ~absorbed)
        lost = {name: getattr(rest, name) | absorbed for name in ("no_estimate", "no_error")}
        status = np.where(rest.is_maximum, np.int8(Status.SINGULAR), rest.status)
        put(found, at, rest._replace(status=status, free=boxed.free[at], **lost))


def _with_enough_nodes(boxed: Problem, start: Floats, search: Any) -> tuple[Estimates, Ints, Floats]:
    """Laplace's approximation brings the search near, and shows there how many nodes are needed."""
    layout, nodes = boxed.layout, np.ones(len(boxed), int)
    point = np.where(boxed.free, off_zero(layout.to_box(start)), layout.to_box(start))
    near = iterate(boxed.with_nodes(nodes), begin(point), _APPROACH_STEPS, tolerance=_APPROACH_TOLERANCE)
    point = np.where((near.stop == Stop.CONVERGED)[:, None], near.estimate, point)
    (nodes, first), start = ladder.enough(boxed, point, nodes), np.where(boxed.free, layout.from_box(point), start)

    found = maximise(boxed.with_nodes(nodes), layout, start, boxed.free, **search)
    near_enough = np.fmin(
        _NEARBY * found.errors, np.where(layout.bounds.bounded, _NEAR_IN_LOGS * layout.bounds.slope(start.T).T, np.inf)
    )
    stayed = (found.status == Status.CONVERGED) & (abs(found.estimate - start) <= near_enough).all(1)
    shift, unsure, left = (
        np.zeros(len(boxed)),
        np.zeros(len(boxed), bool),
        np.flatnonzero(~(stayed & first.is_resolved)),
    )
    while len(left := left[np.isfinite(found.value[left])]):
        endless = found.status[left] == Status.NO_MAXIMUM
        more, difference = ladder.enough(boxed[left], layout.to_box(found.last[left]), nodes[left], by_value=endless)
        shift[left] = np.where(difference.is_resolved, 0.0, np.fmax(difference.shift, ladder.SAME_RULE))
        # Such a maximum may be the rule's own. In a large dataset, the value alone may be off with no such cause.
        unsure[left] = (difference.shift > ladder.SAME_RULE) | (difference.curvature > ladder.PROMISED)
        grown, nodes[left] = more > nodes[left], more
        if len(left := left[grown]):
            again = np.where((found.status[left] == Status.CONVERGED)[:, None], found.estimate[left], start[left])
            refitted = maximise(boxed[left].with_nodes(nodes[left]), layout, again, boxed.free[left], **search)
            put(found, left, refitted._replace(steps=refitted.steps + found.steps[left]))
    unsure &= found.status <= Status.NOT_CONVERGED
    found.status[unsure], found.loglik[unsure] = Status.NOT_CONVERGED, np.nan
    found.no_estimate[unsure] = found.no_error[unsure] = True
    return found._replace(steps=found.steps + near.search.steps), nodes, shift * (found.is_maximum | unsure)


def _completed(problem: Problem, found: Estimates, start: Floats) -> Estimates:
    assert found.groups and problem.likelihood.latent
    # A search that failed has fled from the levels whose modes were lost. At its start, they show.
    point = np.where((found.status >= Status.NOT_CONVERGED)[:, None], start, found.last)
    summary, restricted = _summary(problem, found, point), problem.restricted
    failed = found.no_estimate.all(1) | found.unbounded
    status = np.where((found.status == Status.BAD_START) & summary.finite, np.int8(Status.NOT_CONVERGED), found.status)
    if restricted.any():
        at, block = np.flatnonzero(restricted), np.ix_(np.arange(len(problem)), *[np.flatnonzero(restricted)] * 2)
        found.estimate[:, at] = found.last[:, at] = np.where(failed[:, None], found.last[:, at], summary.restricted)
        found.covariance[block], found.information[block] = summary.covariance, inverse_of(summary.covariance)
        found = found._replace(free=found.free | restricted)

    integrated = problem.likelihood.latent.integrated
    unknown = failed | (found.no_estimate.any(1) & integrated)
    levels = {name: _unless(unknown, one) for name, one in summary.levels.items()}
    profiled = np.zeros(len(problem), int)
    for one in () if integrated else levels.values():
        profiled += one.present.sum(1) * one.value.shape[2]
        for worse, flags in [
            (Status.BOUNDARY, one.on_bound),
            (Status.SINGULAR, one.unidentified),
            (Status.NO_MAXIMUM, one.endless),
        ]:
            milder = (status < worse) | ((status == Status.SINGULAR) & (worse == Status.NO_MAXIMUM))
            status = np.where(
                (flags & one.present).any(1) & milder & (status != Status.NO_MAXIMUM), np.int8(worse), status
            )
    assert found.groups
    loglik = np.where(summary.unbounded, np.nan, found.loglik)
    return found._replace(status=status, loglik=loglik, groups=found.groups._replace(profiled=profiled, levels=levels))


def _unless(unknown: Mask, found: ByLevel) -> ByLevel:
    value, error = (np.where(unknown[:, None, None], np.nan, part) for part in (found.value, found.error))
    return found._replace(value=value, error=error)


def _summary(problem: Problem, found: Estimates, point: Floats) -> Summary:
    arguments = point, np.nan_to_num(found.masked(found.covariance)), found.no_estimate
    if not problem.pieces:
        return problem.flat.run(summarise, *arguments)
    pieces, (grouping,) = problem.pieces, problem.batch.arrangement.groupings
    parts: Summary = pieces.flat.run(summarise, *take(arguments, np.zeros(len(pieces), int)))
    counts = pieces.batch.column(level_column(grouping.keys)).max(1) + 1
    used = np.arange(rounded(counts.max())) < counts[:, None]

    def joined(array: Any) -> Any:
        return np.pad(array[used], [(0, grouping.room - counts.sum())] + [(0, 0)] * (array.ndim - 2))[None]

    flags = parts.unbounded.any(keepdims=True), parts.finite.all(keepdims=True)
    return Summary(jax.tree.map(joined, parts.levels), parts.restricted[:1], parts.covariance[:1], *flags)
