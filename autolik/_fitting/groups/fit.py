"""The search for the common parameters, with as many nodes as it needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from autolik._arrays import put, take
from autolik._core.newton import Stop, begin, off_zero
from autolik._declaration.groups import MOST_NODES
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.estimates import Estimates, Grouped, Status
from autolik._fitting.groups.completion import completed, values_show
from autolik._fitting.maximise import maximise
from autolik._fitting.optimizers import iterate
from autolik._matrices import diagonal
from autolik._parameters.box import Box
from autolik._problem import ladder
from autolik._problem.pieces import head_start, with_pieces
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_APPROACH_STEPS = 20
_APPROACH_TOLERANCE = 0.05
_NEAR = 0.5  # in standard errors
_NEAR_IN_LOGS = 0.1


@np.errstate(all="ignore")
def fit_latent(problem: Problem, start: Floats, free: Mask, **search: Any) -> Estimates:
    """From flat starts."""
    problem, layout, nodes = with_pieces(problem), problem.layout.holding(~free), ladder.as_asked(problem)
    boxed = replace(problem, layout=layout, held=np.full(start.shape, ~problem.searched(free)))
    if problem.pieces:
        nearer = layout.from_box(head_start(ladder.using(boxed, nodes), _in_box(boxed, start)))
        start = np.where(boxed.free, nearer, start)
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
    return completed(ladder.using(problem, nodes), found._replace(groups=grouped), start)


def _in_box(boxed: Problem, start: Floats) -> Floats:
    point: Any = boxed.layout.to_box(start)
    return np.where(boxed.free, off_zero(point), point)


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
    """The levels' own values can make up for a common parameter: as intercepts do for a constant, or by drifting."""
    some, point = boxed[failed], boxed.layout.to_box(found.last[failed])
    _, score, curvature = some.derivatives(point)
    bends = abs(diagonal(curvature))
    absorbed = some.free & (score**2 <= limit.SAME * bends) & ~values_show(some, point, bends**-0.5)
    if len(at := failed[absorbed.any(1)]):
        absorbed = absorbed[absorbed.any(1)]
        rest = maximise(problem[at], boxed.layout, found.last[at], boxed.free[at] & ~absorbed)
        lost = {name: getattr(rest, name) | absorbed for name in ("no_estimate", "no_error")}
        status = np.where(rest.is_maximum, np.int8(Status.SINGULAR), rest.status)
        put(found, at, rest._replace(status=status, free=boxed.free[at], **lost))


def _with_enough_nodes(boxed: Problem, start: Floats, search: Any) -> tuple[Estimates, Ints, Floats]:
    """Laplace's approximation brings the search near, and shows there how many nodes are needed."""
    layout, nodes = boxed.layout, np.ones(len(boxed), int)
    begun = _in_box(boxed, start)
    near = iterate(laplace := boxed.with_nodes(nodes), begin(begun), _APPROACH_STEPS, tolerance=_APPROACH_TOLERANCE)
    steps = near.search.steps.copy()
    if (astray := near.stop != Stop.CONVERGED).any():
        put(near, astray, laplace[astray].solve(begin(begun[astray]), 0))
    nodes, first, nearer = ladder.enough(boxed, point := near.search.point, nodes, known=near)

    def search_from(reached: Floats, usable: Mask | bool, at: Ints) -> Estimates:
        """A rule that was so far off as to call for the finest has led the search astray."""
        begun = np.where(boxed.free[at] & (usable & (nodes[at] <= MOST_NODES))[:, None], reached, start[at])
        return maximise(boxed[at].with_nodes(nodes[at]), layout, begun, boxed.free[at], **search)

    order = np.argsort(nodes, kind="stable")  # a tile takes as long as its most nodes do
    found = take(search_from(layout.from_box(nearer[order]), True, order), np.argsort(order))
    left = np.flatnonzero(~(first.is_resolved & _stayed_near(found, layout.from_box(point), layout.bounds)))
    shift, unsure = np.zeros(len(boxed)), np.zeros(len(boxed), bool)
    while len(left := left[np.isfinite(found.value[left])]):
        endless = found.status[left] == Status.NO_MAXIMUM
        more, difference, _ = ladder.enough(boxed[left], layout.to_box(found.last[left]), nodes[left], by_value=endless)
        shift[left] = np.where(difference.is_resolved, 0.0, np.fmax(difference.shift, ladder.SAME_RULE))
        # Such a maximum may be the rule's own. In a large dataset, the value alone may be off with no such cause.
        unsure[left] = (difference.shift > ladder.SAME_RULE) | (difference.curvature > ladder.PROMISED)
        grown, nodes[left] = more > nodes[left], more
        if len(left := left[grown]):
            refitted = search_from(found.estimate[left], found.status[left] == Status.CONVERGED, left)
            put(found, left, refitted._replace(steps=refitted.steps + found.steps[left]))
    unsure &= found.status <= Status.NOT_CONVERGED
    found.status[unsure], found.loglik[unsure] = Status.NOT_CONVERGED, np.nan
    found.no_estimate[unsure] = found.no_error[unsure] = True
    return found._replace(steps=found.steps + steps), nodes, shift * (found.is_maximum | unsure)


def _stayed_near(found: Estimates, start: Floats, bounds: Box) -> Mask:
    """So near that the same nodes serve."""
    most = np.fmin(_NEAR * found.errors, np.where(bounds.bounded, _NEAR_IN_LOGS * bounds.slope(start.T).T, np.inf))
    return (found.status == Status.CONVERGED) & (abs(found.estimate - start) <= most).all(1)
