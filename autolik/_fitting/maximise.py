"""The whole search: the fast solver for every dataset, and rescue for those that need it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import in_groups, put, take
from autolik._compiler.likelihood import Objective
from autolik._core.newton import Climb, Search, Stop
from autolik._fitting.optimizers import Record, descend
from autolik._fitting.rescue import rescue, restart
from autolik._fitting.starts.exploration import (
    Latitude,
    Summit,
    explore,
    has_location,
    is_rugged,
    may_be_lost,
    summit,
    typical_start,
)
from autolik._fitting.starts.proposals import propose
from autolik._fitting.starts.reading import roles_of
from autolik._problem import tall
from autolik._problem.problem import Curvature, Problem, Totals, begin, conclude
from autolik._search.outcome import Outcome, Status
from autolik._types import Floats, Ints, Mask

# Autodiff takes a wrong slope at exactly zero in formulas built from abs and max, as NumPyro's logits are.
NEAR_ZERO = 1e-200

_MOST_STEPS = 50
_MOST_APPROACH_STEPS = 200
_MOST_ROUGH_STEPS = 20
_ROUGH_TOLERANCE = 0.02
_HEAD_START_TOLERANCE = 0.5
_TIE = 1e-4
_FEW_DATASETS = 256
_PURSUED_ENTRIES = 2**19  # datasets times entries of a matrix, at once
_WORK_PER_CALL = 2e9  # rows times entries of a matrix, between chances for Ctrl-C


@np.errstate(all="ignore")  # the search goes where values overflow, and checks them itself
def maximise(
    problem: Problem,
    start: Floats,
    optimizer: Curvature | Any = None,
    restarts: int = 0,
    record: Record | None = None,
    latitude: Latitude | None = None,
) -> tuple[Outcome, Totals]:
    """`optimizer` is None for Newton's method, `np.float32` to take its early steps in that type, a function for
    another curvature, or one of Optax's. A start that holds NaN gives `bad_start`. With no `latitude`, all of the start
    is the user's.
    """
    start = np.where(problem.free & (start == 0), NEAR_ZERO, start)
    rugged = latitude is not None and is_rugged(problem)
    # A neutral start on a rugged likelihood is only evaluated: a climb from it would be wasted.
    blind = bool(latitude and rugged and not latitude.informed and latitude.guessed.any(1).all())
    climb, totals = problem.climb(begin(start), 0) if blind else _climb(problem, start, optimizer, record)
    climbs = _Climbs(problem, start, optimizer, record, climb, totals)
    if latitude and not rugged and (climb.stop == Stop.NOT_FINITE).any():
        climbs.leave_neutral_start(latitude.guessed)
    if not (restarts or rugged) and (climb.stop == Stop.CONVERGED).all():
        return conclude(climb), totals
    usable = climbs.usable
    fallback = climbs.explore(latitude.guessed, blind=blind) if latitude else None
    if (lost := climbs.lost).any():
        climbs.again(lost, propose(problem[lost], start[lost], 1)[0])

    outcome = conclude(climb)
    failed = np.flatnonzero(usable & (outcome.status != Status.CONVERGED))
    poles_stand = fallback is not None and not _has_idle_poles(problem)
    for some in in_groups(failed, _PURSUED_ENTRIES // start.shape[1] ** 2):
        found = rescue(problem[some], start[some], outcome.last[some], poles_stand=poles_stand)
        put(outcome, some, found._replace(steps=found.steps + outcome.steps[some]))
    if fallback:
        _fall_back(problem, outcome, *fallback)
    if restarts and usable.any():
        found = restart(
            problem[usable],
            start[usable],
            take(outcome, usable),
            restarts,
            lambda some, points: conclude(_climb(some, points, optimizer, None)[0]),
        )
        put(outcome, usable, found)

    if len(nowhere := failed[~(outcome.value[failed] > -np.inf)]):
        outcome.status[nowhere] = np.where(problem[nowhere].run(_has_infinity), Status.INVALID_DATA, Status.BAD_START)
    outcome.status[~usable] = np.where(totals.valid[~usable], Status.BAD_START, Status.INVALID_DATA)
    return outcome, totals


class _Climbs(NamedTuple):
    """Each dataset's start and its climb, both of which a better start replaces in place."""

    problem: Problem
    start: Floats
    optimizer: Any
    record: Record | None
    climb: Climb
    totals: Totals

    @property
    def usable(self) -> Mask:
        return self.totals.valid & ~np.isnan(self.start).any(1)

    @property
    def lost(self) -> Mask:
        return self.usable & (self.climb.stop == Stop.NOT_FINITE)

    def again(self, datasets: Ints | Mask, points: Floats) -> None:
        self.start[datasets] = points
        record = _only(self.record, datasets, self.climb.search)
        put(self.climb, datasets, _climb(self.problem[datasets], points, self.optimizer, record)[0])

    def leave_neutral_start(self, guessed: Mask) -> None:
        """Where the likelihood is not finite there, for the middle of the data."""
        if (lost := self.lost & guessed.any(1)).any() and has_location(self.problem):
            self.again(lost, typical_start(self.problem[lost], self.start[lost], guessed[lost]))

    def explore(self, guessed: Mask, *, blind: bool) -> tuple[Ints, Summit] | None:
        """Go to the highest point that guesses lead to. Return the datasets explored, and their regular maxima."""
        first = summit(self.problem, self.start, self.climb)
        if blind:
            first.value[:] = -np.inf
        if not len(doubtful := np.flatnonzero(self.usable & guessed.any(1) & may_be_lost(self.problem, first))):
            if blind and self.record:
                self.record(self.start, self.climb.search.steps)
            return None
        highest, regular, steps = explore(self.problem[doubtful], take(first, doubtful), guessed[doubtful], _newton)
        # Another optimizer, or a trace, goes the whole way itself.
        points = highest.origin if self.record or self.optimizer is not None else highest.point
        if (moved := (highest.origin != self.start[doubtful]).any(1) | blind).any():
            self.again(doubtful[moved], points[moved])
        self.climb.search.steps[doubtful] += 0 if self.record else steps
        return doubtful, regular


def _fall_back(problem: Problem, outcome: Outcome, datasets: Ints, regular: Summit) -> None:
    """Return to a maximum that was passed over for a higher point, where that point has led to nothing better."""
    found = take(outcome, datasets)
    nothing = (found.unbounded | (found.status == Status.NOT_CONVERGED)) & _has_idle_poles(problem)
    if (back := np.isfinite(regular.value) & (nothing | (found.value < regular.value - _TIE))).any():
        again = conclude(_newton(problem[datasets[back]], regular.point[back]))
        put(outcome, datasets[back], again._replace(steps=again.steps + found.steps[back]))


def _has_idle_poles(problem: Problem) -> bool:
    """A mixture has poles that mean nothing, but a curve has one only where it fits the data exactly."""
    return roles_of(problem.likelihood).curve is None


def _newton(problem: Problem, start: Floats) -> Climb:
    return _iterate(problem, begin(start), _MOST_STEPS, None)[0]


def _climb(problem: Problem, start: Floats, optimizer: Any, record: Record | None) -> tuple[Climb, Totals]:
    search = begin(start)
    if record:
        record(start, search.steps)
    elif optimizer in (None, np.float32) and tall.applies(problem.likelihood, problem.batch):
        rules = problem.rules(search, _MOST_STEPS, _HEAD_START_TOLERANCE)
        search = begin(tall.head_start(problem.likelihood, problem.batch, search, rules))
    if optimizer is np.float32:
        near = _iterate(problem, search, _MOST_ROUGH_STEPS, record, dtype=np.float32, tolerance=_ROUGH_TOLERANCE)[0]
        # Where rounding kept the search from a maximum, it may also have led it astray.
        point = np.where((near.stop == Stop.CONVERGED)[:, None], near.estimate, start)
        search = begin(point)._replace(steps=near.search.steps)
    elif callable(optimizer):
        near = _iterate(
            problem, search, _MOST_APPROACH_STEPS, record, curvature=optimizer, tolerance=1e-3, patient=True
        )[0]
        search = begin(near.search.point)._replace(steps=near.search.steps)
    elif optimizer is not None:
        point, steps = descend(problem, start, optimizer, record)
        search = begin(point)._replace(steps=steps)
    return _iterate(problem, search, _MOST_STEPS, record)


def _iterate(problem: Problem, search: Search, steps: int, record: Record | None, **rules: Any) -> tuple[Climb, Totals]:
    """Each tile leaves its slowest few datasets behind. Those then go on together, until few are left."""
    work = float(problem.batch.lengths.max()) * search.point.shape[1] ** 2
    stride = 1 if record else min(max(int(_WORK_PER_CALL / work), 6), steps)
    last = search.steps + steps

    def attempt(some: Problem, search: Search, steps: int | Ints) -> tuple[Climb, Totals]:
        return some.climb(search, steps, leave_stragglers=len(some) > _FEW_DATASETS and not record, **rules)

    climb, totals = attempt(problem, search, stride)
    while True:
        if record:
            record(climb.search.point, climb.search.steps)
        if not (left := (climb.stop == Stop.NOT_YET) & (climb.search.steps < last) & totals.valid).any():
            return climb, totals
        left = np.flatnonzero(left)
        resumed = take(climb.search, left)
        put(climb, left, attempt(problem[left], resumed, np.minimum(stride, last[left] - resumed.steps))[0])


def _only(record: Record | None, datasets: Any, search: Search) -> Record | None:
    """Record for some of the datasets, while the others stay where they are."""

    def some(point: Floats, steps: Any) -> None:
        whole = (search.point.copy(), search.steps.copy())
        put(whole, datasets, (point, steps))
        record(*whole)  # type: ignore[misc]

    return record and some


def _has_infinity(objective: Objective) -> jax.Array:
    rows = objective.table
    infinite = rows.each(lambda row: jnp.stack([jnp.isinf(value).any() for value in row.values()]).any())
    return (infinite & (rows.weights() > 0)).any(1)
