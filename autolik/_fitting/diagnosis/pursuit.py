"""Follows a search to its end, in short rounds, and watches how the objective changes shape on the way."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autolik._arrays import put, take
from autolik._core.newton import Search, Solution, Stop, begin
from autolik._core.wrappers import rotated
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.diagnosis.classification import Evidence, judged
from autolik._fitting.diagnosis.probes import falls_behind, rises_for_ever
from autolik._fitting.diagnosis.quadratic import Quadratic, quadratic_at
from autolik._fitting.diagnosis.trend import MOST_WATCHED_STEPS, Trend, too_sharp
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import diagonal
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

MOST_ROUNDS = 100
_LONG_ROUND = 30
_LEAST_PART = 1e-6  # of a direction of the basis that lies in free coordinates, if it is to move


def pursue(
    problem: Problem,
    point: Floats,
    rounds: int | Ints = MOST_ROUNDS,
    rounds_left: Callable[[Estimates], int | Ints] = lambda estimates: MOST_ROUNDS,
) -> Estimates:
    """Ends in a regular maximum, a drift to a bound or to infinity, a pole, or else `not_converged`.

    `rounds_left` may cut searches short, in view of how they all stand.
    """
    here, search, datasets = quadratic_at(problem, point), begin(point), np.arange(len(problem))
    estimates, was_running = None, np.zeros(point.shape, bool)
    rounds = np.broadcast_to(rounds, len(problem))
    for turn in range(1, rounds.max() + 1):
        steps = _round_length(here)
        solution = _advance(problem, here, search, steps)
        found = Estimates.of(problem, solution)
        there = quadratic_at(problem, found.last)
        trend = Trend(here, there)
        running = trend.running(steps) & problem.free
        # A crawl along a narrow, curved valley can look like a drift for one round.
        drifting = running & (was_running | ~there.ill_conditioned[:, None])
        evidence, finished = _gather(problem, found, trend, drifting, solution.stop == Stop.NOT_YET)
        found = judged(_at_limit(problem, found, there, evidence), evidence, problem.free)
        finished |= rounds[datasets] == turn
        if estimates is None:
            estimates = found
        else:
            put(estimates, datasets, found)
        if finished.all():
            break
        rounds = np.minimum(rounds, turn + rounds_left(estimates))
        problem, datasets = problem[~finished], datasets[~finished]
        here, search, was_running = take((there, solution.search._replace(point=there.point), running), ~finished)
    assert estimates is not None
    return estimates


def _round_length(here: Quadratic) -> Ints:
    """A drift gains a factor of e at each step, and its rounding error may grow as fast: stop before they meet."""
    room = np.nan_to_num(np.log(here.gain / here.least_gain) / 2)
    short = np.where(room > 0, np.clip(room, 1, MOST_WATCHED_STEPS), 3)
    return np.where(here.gain < limit.SMALL_GAIN, short, _LONG_ROUND).astype(int)


def _advance(problem: Problem, here: Quadratic, search: Search, steps: Ints) -> Solution:
    tolerance = limit.TOLERANCE + np.minimum(2 * here.resolution, limit.BLUR / 3)
    patient, ill = steps < _LONG_ROUND, here.ill_conditioned
    solution = problem.solve(search, np.where(ill, 0, steps), tolerance=tolerance, patient=patient)
    if ill.any():
        basis = here.basis[ill] * (problem.free & ~here.uncurved)[ill, :, None]
        moving = ~here.null[ill] & (abs(basis * here.scale[ill, :, None]).max(1) > _LEAST_PART)
        fresh = take(search, ill)._replace(scale=np.zeros_like(search.scale[ill]))
        turned = replace(problem[ill], held=~moving).wrapped(rotated, costly=True, basis=basis)
        put(solution, ill, turned.solve(fresh, steps[ill], tolerance=tolerance[ill], patient=patient[ill]))
        solution.search.scale[ill] = 0
    return solution


def _gather(
    problem: Problem, found: Estimates, trend: Trend, running: Mask, interrupted: Mask
) -> tuple[Evidence, Mask]:
    """What a round has established, and whether the search is over."""
    at = trend.after
    converged = (found.status == Status.CONVERGED) & _confirms(problem, at, found.covariance)
    drifted = ~converged & trend.drifted(running)
    stuck = ~converged & ~drifted & ~trend.worth_going_on(interrupted)

    pole = stuck & ((at.value == np.inf) | too_sharp(at, problem.batch.lengths))
    if (ask := stuck & ~pole & np.isfinite(at.value) & (~(at.gain < limit.SMALL_GAIN) | at.overflowing.any(1))).any():
        pole[ask] = rises_for_ever(problem[ask], take(at, ask))

    running = running & drifted[:, None]
    to_bound = running & np.isfinite(problem.bound_towards(at.newton)) & (abs(at.newton) > limit.TO_BOUND)
    to_infinity = running & ~to_bound
    if (to_bound.any(1) & to_infinity.any(1)).any():
        to_bound &= ~(to_infinity[:, None] & (abs(at.correlation) > limit.UNCORRELATED)).any(2)
    if (ask := to_bound.any(1)).any():
        falls = falls_behind(problem[ask], take(at, ask), (to_bound | to_infinity)[ask])
        to_bound[ask], to_infinity[ask] = to_bound[ask] & falls, to_infinity[ask] & falls
    concerned = drifted[:, None] & problem.free & (running | at.unidentified | trend.restless(problem.box.bounded))
    evidence = Evidence.none(problem.free)._replace(
        pole=pole,
        settled=converged | (to_infinity | to_bound).any(1),
        to_infinity=to_infinity,
        to_bound=to_bound,
        unidentified=concerned & ~to_bound,
    )
    return evidence, converged | drifted | stuck


def _confirms(problem: Problem, at: Quadratic, covariance: Floats) -> Mask:
    """Whether the quadratic model at the solver's estimate bears out its covariance."""
    agreement = at.variance * problem.slope(at.point) ** 2 / diagonal(covariance)
    agrees = (~problem.free | (abs(agreement - 1) < limit.SAME_VARIANCE)).all(1)
    return agrees & ~at.unidentified.any(1) & (at.resolution < limit.BLUR)


def _at_limit(problem: Problem, found: Estimates, at: Quadratic, evidence: Evidence) -> Estimates:
    """In a drift, Newton's step takes the other coordinates to their limits, and twice its gain is what remains."""
    to_bound = evidence.to_bound
    drifted = (evidence.to_infinity | to_bound).any(1)
    others = problem.move(at.point, np.where(drifted[:, None] & ~evidence.unidentified & ~to_bound, at.newton, 0.0))
    slope = np.where(problem.free & ~to_bound, problem.slope(at.point), 0.0)
    return found._replace(
        estimate=np.where(to_bound, problem.bound_towards(at.newton), others),
        value=at.value + np.where(drifted, 2 * at.gain, 0.0),
        noise=at.noise,
        information=at.curvature,
        covariance=at.covariance * slope[:, None] * slope[..., None],
    )
