"""What becomes of the fits that the solver could not certify."""

from collections.abc import Callable
from functools import partial

import numpy as np

from autolik._arrays import in_groups, join, put, take
from autolik._core.newton import Solution, Stop
from autolik._fitting.diagnosis.classification import Evidence, judged
from autolik._fitting.diagnosis.collapse import collapses, has_equal_rows
from autolik._fitting.diagnosis.concavity import is_concave
from autolik._fitting.diagnosis.examination import examine
from autolik._fitting.diagnosis.leaps import leap
from autolik._fitting.diagnosis.pursuit import MOST_ROUNDS, pursue
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.starts.proposals import propose
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints

_TRIED_ENTRIES = 2**16  # datasets times entries of a matrix, at once
_PROPOSALS = 3
_RESTARTS = 16
_ROUNDS_ALONE = 6
# Most other searches end in the same pole, and slowly. One that leads to a maximum shows it soon.
_ROUNDS_AFTER_POLE = 4
_TIE = 1e-6
_CLEARLY = 0.01  # a search that only wandered far along a level ridge is no pole


def rescue(problem: Problem, start: Floats, stopped: Solution, *, poles_stand: bool = False) -> Estimates:
    """With `poles_stand`, no lower maximum is sought in place of a pole."""
    estimates, collapsed = leap(problem, stopped), np.zeros(len(problem), bool)
    if (crawling := stopped.stop != Stop.DRIFTING).any():
        collapsed[crawling] = collapses(problem[crawling], estimates.last[crawling])
        evidence = Evidence.none(problem.free)._replace(pole=collapsed)
        put(estimates, collapsed, take(judged(estimates, evidence, problem.free), collapsed))
    if (left := estimates.status == Status.NOT_CONVERGED).any():
        put(estimates, left, pursue(problem[left], estimates.last[left], _ROUNDS_ALONE))
    settled = estimates.is_maximum | (estimates.unbounded & poles_stand) | collapsed
    if (poles := estimates.unbounded & ~settled).any():
        settled[poles] = has_equal_rows(problem[poles])
    if (drifted := (estimates.status == Status.NO_MAXIMUM) & ~estimates.unbounded).any():
        settled[drifted] = is_concave(problem[drifted])
    for some in in_groups(np.flatnonzero(~settled), _TRIED_ENTRIES // start.shape[1] ** 2):
        put(estimates, some, _try_elsewhere(problem[some], start[some], take(estimates, some)))
        # A maximum that only another start led to is often one of several.
        if len(lucky := some[estimates.status[some] == Status.CONVERGED]):
            search = partial(pursue, rounds=_ROUNDS_ALONE)
            found = take(estimates, lucky)
            put(estimates, lucky, restart(problem[lucky], found.last, found, _RESTARTS, search))
    return estimates


def restart(
    problem: Problem, base: Floats, first: Estimates, count: int, search: Callable[[Problem, Floats], Estimates]
) -> Estimates:
    """The highest maximum of the first search and of so many more, from starts around a base point."""
    starts = np.concatenate(propose(problem, base, count, generations=1))
    tries = join(first, search(problem.repeated(count), starts))
    return _choose(tries, _best(tries, len(problem), tries.is_maximum))


def _try_elsewhere(problem: Problem, start: Floats, first: Estimates) -> Estimates:
    """Search again from other starts. The highest result stands, but any maximum is preferred to a pole."""
    tries = _race(problem, start, first)
    leader, pole = (_best(tries, len(problem), among) for among in (~tries.unbounded, tries.unbounded))
    level = (tries.merit[leader] > tries.merit[pole] - _CLEARLY) & (tries.noise[leader] < _CLEARLY)
    on_top = ~tries.unbounded[pole] | level
    stuck = on_top & (tries.status[leader] == Status.NOT_CONVERGED)
    if stuck.any():
        put(tries, leader[stuck], examine(problem[stuck], take(tries, leader[stuck])))

    pole, peak = (_best(tries, len(problem), among) for among in (tries.unbounded, tries.is_maximum))
    beaten = (tries.merit[pole] > tries.merit[leader] + _CLEARLY) | (tries.status[leader] == Status.NOT_CONVERGED)
    chosen = np.where(tries.unbounded[pole] & beaten, np.where(tries.is_maximum[peak], peak, pole), leader)
    return _choose(tries, chosen)


def _choose(tries: Estimates, chosen: Ints) -> Estimates:
    return take(tries, chosen)._replace(steps=tries.steps.reshape(-1, len(chosen)).sum(0))


def _race(problem: Problem, start: Floats, first: Estimates) -> Estimates:
    """The first search, continued where it has found nothing yet, and then those from the other starts."""
    layout, going = problem.likelihood.layout, np.flatnonzero(first.status == Status.NOT_CONVERGED)
    centre = np.where(problem.free, layout.to_box(layout.centre), start)
    starts = np.concatenate([first.last[going], centre, *propose(problem, start, _PROPOSALS)])
    datasets = np.r_[going, np.tile(np.arange(len(problem)), _PROPOSALS + 1)]

    def rounds_left(found: Estimates) -> Ints:
        pole = np.full(len(problem), -np.inf)
        np.maximum.at(pole, datasets[found.unbounded], found.merit[found.unbounded])
        return np.where(found.merit < pole[datasets], _ROUNDS_AFTER_POLE, MOST_ROUNDS)

    rounds = np.where(first.unbounded[datasets], _ROUNDS_AFTER_POLE, MOST_ROUNDS)
    found = pursue(problem[datasets], starts, rounds, rounds_left)
    found.steps[: len(going)] += first.steps[going]
    put(first, going, take(found, np.arange(len(going))))
    return join(first, take(found, np.arange(len(going), len(datasets))))


def _best(tries: Estimates, datasets: int, among: np.ndarray) -> Ints:
    """The position of each dataset's highest try, with tries stacked one whole batch after another.

    Of those that tie, it is the first with the best status.
    """
    merit = np.where(among, np.maximum(tries.merit, -1e300), -np.inf).reshape(-1, datasets)
    tied = merit >= merit.max(0) - _TIE - 2 * np.nan_to_num(tries.noise).reshape(-1, datasets)
    rank = np.where(tied & among.reshape(-1, datasets), tries.status.reshape(-1, datasets), len(Status))
    return rank.argmin(0) * datasets + np.arange(datasets)
