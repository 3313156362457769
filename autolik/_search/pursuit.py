"""Follows a search to its end, in short rounds, and watches how the objective changes shape on the way."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autolik._arrays import put, take
from autolik._search.outcome import Outcome, Status
from autolik._search.problem import Problem, begin, conclude
from autolik._search.survey import Survey, survey
from autolik._solver.newton import Climb, Search, Stop
from autolik._types import Floats, Ints, Mask

MOST_ROUNDS = 100
_LONG_ROUND = 30
_SMALL_GAIN = 0.02  # from here on, a drift is watched closely
_NO_GAIN = 1e-10
_TOLERANCE = 5e-6
_BLUR = 0.03  # float64 cannot place a peak whose value or position it rounds by this much
_EXTREME = 1e60


def pursue(
    problem: Problem,
    point: Floats,
    rounds: int | Ints = MOST_ROUNDS,
    rounds_left: Callable[[Outcome], int | Ints] = lambda outcome: MOST_ROUNDS,
) -> Outcome:
    """Ends in a regular maximum, a drift to a bound or to infinity, a pole, or else `not_converged`.

    `rounds_left` may cut searches short, in view of how they all stand.
    """
    here, search, datasets = survey(problem, point), begin(point), np.arange(len(problem))
    outcome, was_running = None, np.zeros(point.shape, bool)
    rounds = np.broadcast_to(rounds, len(problem))
    for turn in range(1, rounds.max() + 1):
        steps = _round_length(here)
        climb = _advance(problem, here, search, steps)
        found = conclude(climb)
        there = survey(problem, found.last)
        running = _running(here, there, steps) & problem.free
        # A crawl along a narrow, curved valley can look like a drift for one round.
        drifting = running & (was_running | ~there.ill_conditioned[:, None])
        found, finished = _judge(problem, found, climb, here, there, drifting)
        finished |= rounds[datasets] == turn
        if outcome is None:
            outcome = found
        else:
            put(outcome, datasets, found)
        if finished.all():
            break
        rounds = np.minimum(rounds, turn + rounds_left(outcome))
        problem, datasets = problem[~finished], datasets[~finished]
        here, search, was_running = take((there, climb.search._replace(point=there.point), running), ~finished)
    assert outcome is not None
    return outcome


def _floor(at: Survey) -> Floats:
    return np.maximum(_NO_GAIN, at.grain)


def _round_length(here: Survey) -> Ints:
    """A drift gains a factor of e at each step, and its rounding error may grow as fast: stop before they meet."""
    room = np.nan_to_num(np.log(here.gain / _floor(here)) / 2)
    short = np.where(room > 0, np.clip(room, 1, 8), 3)
    return np.where(here.gain < _SMALL_GAIN, short, _LONG_ROUND).astype(int)


def _advance(problem: Problem, here: Survey, search: Search, steps: Ints) -> Climb:
    tolerance = _TOLERANCE + np.minimum(2 * here.resolution, _BLUR / 3)
    patient, ill = steps < _LONG_ROUND, here.ill_conditioned
    climb, _ = problem.climb(search, np.where(ill, 0, steps), tolerance=tolerance, patient=patient)
    if ill.any():
        basis = here.basis[ill] * (problem.free & ~here.dead)[ill, :, None]
        moving = ~here.null[ill] & (abs(basis * here.scale[ill, :, None]).max(1) > 1e-6)
        fresh = take(search, ill)._replace(scale=np.zeros_like(search.scale[ill]))
        turned, _ = replace(problem[ill], free=moving).climb(
            fresh, steps[ill], tolerance=tolerance[ill], patient=patient[ill], basis=basis
        )
        put(climb, ill, turned)
        climb.search.scale[ill] = 0
    return climb


def _running(here: Survey, there: Survey, steps: Ints) -> Mask:
    """The coordinates whose variance keeps growing while their steps keep their length and direction."""
    steps = np.minimum(steps, 8)[:, None]
    return (there.variance > 1.2 ** (steps + 1) * here.variance) & (there.newton / here.newton > 0.87**steps)


def _falls_inward(problem: Problem, at: Survey, on_bound: Mask) -> Mask:
    """Whether the value is lower a short way back from the bounds, as it is not on a level ridge that ends there.

    Where there are several, each is also left alone, since one bound can make another's parameter irrelevant.
    """
    several, axis = np.nonzero(on_bound & (on_bound.sum(1, keepdims=True) > 1))
    datasets = np.r_[np.arange(len(problem)), several]
    leaving = np.r_[on_bound, np.eye(on_bound.shape[1], dtype=bool)[axis]]
    gain = np.r_[at.gain, (at.newton**2 / at.variance / 2)[several, axis]]
    back = -at.newton[datasets] * leaving * np.maximum(np.log(1e-5 / gain), 2)[:, None]
    some = problem[datasets]
    climb, _ = some.holding(on_bound[datasets]).climb(begin(some.move(at.point[datasets], back)), _LONG_ROUND)
    level = climb.derivatives.value > (at.value - at.gain)[datasets]
    return np.bincount(datasets, level) == 0


def _judge(
    problem: Problem, found: Outcome, climb: Climb, here: Survey, there: Survey, running: Mask
) -> tuple[Outcome, Mask]:
    """The outcome so far, and whether it is final."""
    free, slope = problem.free, problem.box.slope(there.point.T).T
    slope = np.where(free, slope, 0.0)
    unidentified = there.unidentified
    # On a curved ridge the solver's last, tiny step changes the variances entirely.
    agreement = there.variance * slope**2 / np.diagonal(found.covariance, axis1=1, axis2=2)
    confirmed = (~free | (abs(agreement - 1) < 0.05)).all(1) & ~unidentified.any(1) & (there.resolution < _BLUR)
    converged = (found.status == Status.CONVERGED) & confirmed

    # A drift runs on though there is next to nothing left to gain.
    growth = there.variance / here.variance
    carried = (running & (there.newton**2 > 0.1 * there.gain[:, None] * there.variance)).any(1)
    dwindling = (there.gain > 1e-13) & (there.gain < np.minimum(here.gain, _SMALL_GAIN))
    spent = there.gain < 20 * _floor(there)
    drifted = ~converged & carried & dwindling & spent & ((there.eigenvalues > 0) | there.null).all(1)

    risen = there.value - here.value > np.maximum(there.grain, _NO_GAIN / 10)
    nearer = (there.gain < here.gain / 2) & (there.gain > 1e-14)
    waiting = (climb.stop == Stop.NOT_YET) & (there.point == here.point).all(1) & (there.gain > _floor(there))
    sharpening = (there.resolution > np.maximum(2 * here.resolution, 10)) | (
        there.noise > np.maximum(2 * here.noise, 10)
    )
    finished = converged | drifted | sharpening | ~(risen | nearer | waiting)

    peaked = (there.eigenvalues > 0).all(1) & (there.gain < _SMALL_GAIN) & (there.resolution < 10 * _BLUR)
    blurred = ((there.resolution > _BLUR) | (there.grain > _BLUR)) & ~peaked
    extreme = (free & ((abs(there.point) > _EXTREME) | (slope < 1 / _EXTREME))).any(1) & ~(there.gain < _SMALL_GAIN)
    unbounded = (
        finished & ~converged & ~drifted & (there.value > -np.inf) & (blurred | extreme | (there.value == np.inf))
    )

    bound = np.where(there.newton < 0, problem.box.low, problem.box.high)
    on_bound = drifted[:, None] & running & np.isfinite(bound) & (abs(there.newton) > 0.1)
    runaway = drifted & (running & ~on_bound).any(1)
    if (check := drifted & ~runaway).any():
        drifted[check] = _falls_inward(problem[check], take(there, check), on_bound[check])
        on_bound &= drifted[:, None]
    restless = (growth > 1.5) | (growth < 1 / 1.5) | (problem.box.bounded & (abs(there.newton) > 0.02))
    concerned = drifted[:, None] & free & (running | unidentified | restless)
    on_bound &= ~runaway[:, None]
    no_estimate = (concerned & ~on_bound) | (unbounded[:, None] & free)

    status = np.select(
        [converged, runaway | unbounded, no_estimate.any(1), drifted],
        [Status.CONVERGED, Status.NO_MAXIMUM, Status.SINGULAR, Status.BOUNDARY],
        Status.NOT_CONVERGED,
    )
    # In a drift, Newton's step takes the other coordinates to their limits, and twice its gain is what remains.
    limit = problem.move(there.point, np.where(drifted[:, None] & ~concerned, there.newton, 0.0))
    slope = np.where(on_bound, 0.0, slope)
    outcome = found._replace(
        status=status.astype(np.int8),
        estimate=np.where(on_bound, bound, limit),
        value=there.value + np.where(drifted, 2 * there.gain, 0.0),
        noise=there.noise,
        unbounded=unbounded,
        curvature=there.curvature,
        covariance=there.covariance * slope[:, None] * slope[..., None],
        no_estimate=no_estimate,
        no_error=no_estimate | on_bound,
    )
    return outcome, finished
