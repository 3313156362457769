"""The whole search: the fast solver for every dataset, and exploration and rescue for those that need them."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import in_groups, put, take
from autolik._core.newton import Solution, Stop, begin, off_zero
from autolik._core.tile import Tile
from autolik._fitting.anchoring import better_anchors
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.estimates import Estimates, Status, finished
from autolik._fitting.optimizers import Optimizer, Record, iterate, optimize
from autolik._fitting.rescue import rescue, restart
from autolik._fitting.starts import series
from autolik._fitting.starts.exploration import (
    Candidate,
    OpenStart,
    candidate,
    explore,
    has_location,
    is_rugged,
    may_be_lost,
    typical_start,
)
from autolik._fitting.starts.proposals import propose
from autolik._fitting.starts.reading import roles_of
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_TIE = 1e-4
_PURSUED_ENTRIES = 2**19  # datasets times entries of a matrix, at once


def maximise(problem: Problem, layout: Layout, start: Floats, free: Mask, **options: Any) -> Estimates:
    """From flat starts, in the box of a layout. A start that holds NaN gives `bad_start`."""
    if problem.has_several_traces:
        return problem.for_each_trace(lambda some, *args: maximise(some, layout, *args, **options), start, free)
    boxed = replace(problem, layout=layout, held=~problem.searched(free))
    in_box, unit = _search(boxed, layout.to_box(start), **options)
    found = finished(boxed, in_box, unit)
    # A penalty was traced in this layout's box.
    for datasets, anchored in () if problem.wrappers else better_anchors(layout, in_box):
        again, first = maximise(problem[datasets], anchored, start[datasets], free[datasets]), found.value[datasets]
        as_high = (again.status < Status.NOT_CONVERGED) & ~(again.value < first - limit.SAME * (1 + abs(first)))
        put(found, datasets[as_high], take(again, as_high))
    return found


@np.errstate(all="ignore")  # the search goes where values overflow, and checks them itself
def _search(
    problem: Problem,
    start: Floats,
    optimizer: Optimizer | None = None,
    restarts: int = 0,
    record: Record | None = None,
    open_start: OpenStart | None = None,
) -> tuple[Estimates, Floats]:
    """Also returns the unit of the objective. With no `open_start`, all of the start is the user's."""
    start = np.where(problem.free, off_zero(start), start)
    rugged = open_start is not None and is_rugged(problem)
    # A neutral start on a rugged likelihood is only evaluated: a search from it would be wasted.
    blind = bool(open_start and rugged and not open_start.informed and open_start.guessed.any(1).all())
    others = None
    if open_start and not rugged and problem.declaration.state:
        start, others = series.starts(problem, start, open_start.guessed)
    solution = problem.solve(begin(start), 0) if blind else optimize(problem, start, optimizer, record)
    attempts = _Attempts(problem, start, optimizer, record, solution)
    if others is not None and (higher := series.higher_starts(problem, solution, others)):
        attempts.again(*higher)
    if open_start and not rugged and (solution.stop == Stop.NOT_FINITE).any():
        attempts.leave_neutral_start(open_start.guessed)
    if not (restarts or rugged) and (solution.stop == Stop.CONVERGED).all():
        return Estimates.of(problem, solution), solution.unit
    usable = attempts.usable
    if open_start and others is not None:  # a series that drifts has had its other starts
        open_start = open_start._replace(guessed=open_start.guessed & (solution.stop != Stop.DRIFTING)[:, None])
    fallback = attempts.explore(open_start.guessed, blind=blind) if open_start else None
    if (lost := attempts.lost).any():
        attempts.again(lost, propose(problem[lost], start[lost], 1)[0])

    estimates = Estimates.of(problem, solution)
    failed = np.flatnonzero(usable & (estimates.status != Status.CONVERGED))
    poles_stand = fallback is not None and not _has_idle_poles(problem)
    for some in in_groups(failed, _PURSUED_ENTRIES // start.shape[1] ** 2):
        found = rescue(problem[some], start[some], take(solution, some), poles_stand=poles_stand)
        put(estimates, some, found._replace(steps=found.steps + estimates.steps[some]))
    if fallback:
        _fall_back(problem, estimates, *fallback)
    if restarts and usable.any():
        search = partial(_from_start, optimizer)
        put(estimates, usable, restart(problem[usable], start[usable], take(estimates, usable), restarts, search))

    if len(nowhere := failed[~(estimates.value[failed] > -np.inf)]):
        estimates.status[nowhere] = np.where(problem[nowhere].run(_has_infinity), Status.INVALID_DATA, Status.BAD_START)
    estimates.status[~usable] = np.where(solution.valid[~usable], Status.BAD_START, Status.INVALID_DATA)
    return estimates, solution.unit


class _Attempts(NamedTuple):
    """Each dataset's start and its solution, both of which a better start replaces in place."""

    problem: Problem
    start: Floats
    optimizer: Optimizer | None
    record: Record | None
    solution: Solution

    @property
    def usable(self) -> Mask:
        return self.solution.valid & ~np.isnan(self.start).any(1)

    @property
    def lost(self) -> Mask:
        return self.usable & (self.solution.stop == Stop.NOT_FINITE)

    def again(self, datasets: Ints | Mask, points: Floats) -> None:
        def record(point: Floats, steps: Ints) -> None:
            """The other datasets stay where they are."""
            assert self.record
            whole = (self.solution.search.point.copy(), self.solution.search.steps.copy())
            put(whole, datasets, (point, steps))
            self.record(*whole)

        self.start[datasets] = points
        put(self.solution, datasets, optimize(self.problem[datasets], points, self.optimizer, self.record and record))

    def leave_neutral_start(self, guessed: Mask) -> None:
        """Where the likelihood is not finite there, for the middle of the data."""
        if (lost := self.lost & guessed.any(1)).any() and has_location(self.problem):
            self.again(lost, typical_start(self.problem[lost], self.start[lost], guessed[lost]))

    def explore(self, guessed: Mask, *, blind: bool) -> tuple[Ints, Candidate] | None:
        """Go to the highest point that guesses lead to. Return the datasets explored, and their regular maxima."""
        first = candidate(self.problem, self.start, self.solution)
        if blind:
            first.value[:] = -np.inf
        if not len(doubtful := np.flatnonzero(self.usable & guessed.any(1) & may_be_lost(self.problem, first))):
            if blind and self.record:
                self.record(self.start, self.solution.search.steps)
            return None
        highest, regular, steps = explore(self.problem[doubtful], take(first, doubtful), guessed[doubtful])
        # Another optimizer, or a trace, goes the whole way itself.
        points = highest.origin if self.record or self.optimizer else highest.point
        if (moved := (highest.origin != self.start[doubtful]).any(1) | blind).any():
            self.again(doubtful[moved], points[moved])
        self.solution.search.steps[doubtful] += 0 if self.record else steps
        return doubtful, regular


def _from_start(optimizer: Optimizer | None, problem: Problem, start: Floats) -> Estimates:
    return Estimates.of(problem, optimize(problem, start, optimizer, None))


def _fall_back(problem: Problem, estimates: Estimates, datasets: Ints, regular: Candidate) -> None:
    """Return to a maximum that was passed over for a higher point, where that point has led to nothing better."""
    found = take(estimates, datasets)
    nothing = (found.unbounded | (found.status == Status.NOT_CONVERGED)) & _has_idle_poles(problem)
    if (back := np.isfinite(regular.value) & (nothing | (found.value < regular.value - _TIE))).any():
        some = problem[datasets[back]]
        again = Estimates.of(some, iterate(some, begin(regular.point[back])))
        put(estimates, datasets[back], again._replace(steps=again.steps + found.steps[back]))


def _has_idle_poles(problem: Problem) -> bool:
    """A mixture has poles that mean nothing, but a curve has one only where it fits the data exactly."""
    return roles_of(problem.likelihood).curve is None


def _has_infinity(tile: Tile) -> jax.Array:
    rows = tile.table
    infinite = rows.each(lambda row: jnp.stack([jnp.isinf(value).any() for value in row.values()]).any())
    return (infinite & (rows.weights() > 0)).any(1)
