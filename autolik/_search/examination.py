"""Explains a search that is stuck: on a plateau, a ridge, a kink or a wall."""

from collections.abc import Callable

import numpy as np

from autolik._arrays import put, take
from autolik._search.evolution import evolve
from autolik._search.outcome import Outcome, Status, with_status
from autolik._search.problem import Problem, begin
from autolik._search.pursuit import pursue
from autolik._search.scan import Scan, scan
from autolik._search.survey import Survey, survey
from autolik._types import Floats, Mask

_MOST_SCANNED = 64  # coordinates
_MOST_EVOLVED = 32
_WEAK = 1e-6  # an eigenvalue of the scaled curvature
_SAME = 1e-7  # a difference in value
_LEVEL = 1e-10  # along a ridge; a long, narrow valley rises by little more over so short a move


def examine(problem: Problem, outcome: Outcome) -> Outcome:
    size = problem.free.shape[1]
    stages: list[Callable[[Problem, Outcome], Outcome]] = [_test_ray, _test_ridge]
    if size <= _MOST_SCANNED:
        stages = [_leave_plateau, _test_ray, _test_ridge, _test_open_end]
    if size <= _MOST_EVOLVED:
        stages.append(_test_kink)
    outcome = take(outcome, np.arange(len(problem)))
    for stage in stages:
        stuck = (outcome.status == Status.NOT_CONVERGED) & np.isfinite(outcome.value)
        if stuck.any():
            found = stage(problem[stuck], take(outcome, stuck))
            put(outcome, stuck, found._replace(steps=np.maximum(found.steps, outcome.steps[stuck])))
    return outcome


def _leave_plateau(problem: Problem, outcome: Outcome) -> Outcome:
    datasets = np.arange(len(problem))
    for _ in range(4):
        step, gain = scan(problem[datasets], outcome.last[datasets]).best_step()
        if not len(datasets := datasets[(higher := gain > _SAME / 100)]):
            break
        some = problem[datasets]
        put(outcome, datasets, pursue(some, some.move(outcome.last[datasets], step[higher])))
        if not len(datasets := datasets[outcome.status[datasets] == Status.NOT_CONVERGED]):
            break
    return outcome


def _test_ray(problem: Problem, outcome: Outcome) -> Outcome:
    """Complete separation, where overflow has stopped the search: the real coordinates can all grow for ever."""
    growing = problem.free & ~problem.box.bounded
    factors = np.where(growing[:, None], 10.0 ** np.array([0.3, 1, 2, 4, 8, 16, 32])[:, None], 1.0)
    values, noise = problem.values(outcome.last[:, None] * factors)
    shrunk = problem.values(np.where(growing, 0.0, outcome.last)[:, None])[0][:, 0]
    endless = (values - noise > outcome.value[:, None] - _SAME).all(1) & (shrunk < outcome.value - 0.01)
    found = with_status(outcome, Status.NO_MAXIMUM)._replace(
        value=values[:, -1], no_estimate=problem.free, no_error=problem.free
    )
    put(outcome, endless, take(found, endless))
    return outcome


def _test_ridge(problem: Problem, outcome: Outcome) -> Outcome:
    """Singular: some coordinates can be moved either way, and the others make up for it exactly."""
    here = survey(problem, outcome.last)
    held = _leading_coordinates(here) | here.dead
    suspect = held.any(1) & (here.eigenvalues > -_WEAK).all(1) & (here.noise < 1e-3) & (here.gain < 1e-3)
    if problem.free.shape[1] <= _MOST_SCANNED and (check := suspect & here.dead.any(1)).any():
        absent = scan(problem[check], here.point[check]).level_sides().all(-1)
        suspect[check] = (absent | ~here.dead[check]).all(1)
    if not suspect.any():
        return outcome

    some, here, held = problem[suspect], take(here, suspect), held[suspect]
    uneven = 0.5 + 0.5 * np.sin(np.arange(1.0, held.shape[1] + 1)) ** 2  # so that the moves cannot cancel
    nudge = (
        (held & ~here.dead)
        * uneven
        * np.where(problem.box.bounded, np.minimum(0.3 / here.scale, 0.1), 0.3 / here.scale)
    )
    middle, *sides = (pursue(some.holding(held), some.move(here.point, side * nudge)) for side in (0, -1, 1))
    level, loose = middle.status == Status.CONVERGED, held | here.unidentified
    unmoved = (1e-7 + 10 * here.resolution[:, None]) * np.sqrt(np.diagonal(middle.covariance, axis1=1, axis2=2))
    for side in sides:
        level &= (side.status == Status.CONVERGED) & (abs(side.value - middle.value) < _LEVEL + 10 * middle.noise)
        loose |= abs(side.estimate - middle.estimate) > unmoved
    singular = with_status(middle, Status.SINGULAR)._replace(no_estimate=loose, no_error=loose)
    put(outcome, np.flatnonzero(suspect)[level], take(singular, level))
    return outcome


def _leading_coordinates(here: Survey) -> Mask:
    """One coordinate for each direction of little or no curvature, such that holding them pins those directions."""
    weak = np.where(here.null.any(1, keepdims=True), here.null, abs(here.eigenvalues) < _WEAK)
    directions, datasets = np.nan_to_num(here.directions(weak)), np.arange(len(weak))
    held = np.zeros_like(weak)
    for turn in range(weak.sum(1).max()):
        # Of equals, the one with the least effect: the others can make up for it furthest.
        leader = np.argmax(np.linalg.norm(directions, axis=2) / here.scale**0.01, 1)
        held[datasets, leader] |= turn < weak.sum(1)
        row = directions[datasets, leader]
        row = row / np.maximum(np.linalg.norm(row, axis=1, keepdims=True), 1e-300)
        directions = directions - (directions @ row[..., None]) * row[:, None]
    return held


def _test_open_end(problem: Problem, outcome: Outcome) -> Outcome:
    """A drift that has already gone so far that no slope is left: the value holds all the way on one side."""
    view = scan(problem, outcome.last)
    level = view.level_sides() & problem.free[..., None]
    one_sided = level.sum(-1) == 1
    suspect = one_sided.any(1) & (view.best_step()[1] < _SAME)
    if not suspect.any():
        return outcome
    level, one_sided = level[suspect], one_sided[suspect]
    rest = pursue(problem[suspect].holding(level.any(-1)), outcome.last[suspect])
    bound = np.where(level[..., 0], problem.box.low, problem.box.high)
    runaway = (one_sided & np.isinf(bound)).any(1) | (rest.status == Status.NO_MAXIMUM)
    on_bound = one_sided & ~runaway[:, None]
    no_estimate = rest.no_estimate | (level.any(-1) & ~on_bound)
    status = np.select([runaway, no_estimate.any(1)], [Status.NO_MAXIMUM, Status.SINGULAR], Status.BOUNDARY)
    found = with_status(rest, status)._replace(
        estimate=np.where(on_bound, bound, rest.estimate),
        no_estimate=no_estimate,
        no_error=rest.no_error | level.any(-1),
    )
    explained = (rest.status != Status.NOT_CONVERGED) & (rest.value - outcome.value[suspect] < _SAME + rest.noise)
    put(outcome, np.flatnonzero(suspect)[explained], take(found, explained))
    return outcome


def _test_kink(problem: Problem, outcome: Outcome) -> Outcome:
    """Nonregular: no point nearby is higher, and along some axes the value does not fall as a parabola."""
    point, settled = evolve(problem, outcome.last, scan(problem, outcome.last).widths(0.05))
    # The solver's arithmetic may round to the other side of a wall.
    for share in (1e-9, 1e-6, 1e-3, 1):
        outside = ~np.isfinite(problem.climb(begin(point), 0)[0].derivatives.value)
        point[outside] = (point * (1 - share) + outcome.last * share)[outside]
    outcome = pursue(problem, point)
    suspect = outcome.status == Status.NOT_CONVERGED
    if not suspect.any():
        return outcome
    some, point, settled = problem[suspect], point[suspect], settled[suspect]
    view, here = scan(some, point), survey(some, point)
    rough = _rough(some, view, here)
    absent = view.level_sides().all(-1) & some.free
    rest = pursue(some.holding(rough | absent), point)
    slack = _SAME + 1000 * view.noise
    explained = (
        settled & rough.any(1) & rest.is_maximum & (view.best_step()[1] < slack) & (rest.value - here.value < slack)
    )
    status = np.where(absent.any(1), Status.SINGULAR, Status.NONREGULAR)
    found = with_status(rest, status)._replace(no_estimate=absent, no_error=rest.no_error | rough | absent)
    put(outcome, np.flatnonzero(suspect)[explained], take(found, explained))

    # At a weak pole the slope dwarfs what it is a short way off, which no kink or wall does.
    slope = abs(here.score) * some.free
    steep = (slope * some.box.slope(point.T).T * view.widths(1.0) > 1e5) & (slope * np.spacing(abs(point)) > 1e-6)
    pole = with_status(found, Status.NO_MAXIMUM)._replace(
        unbounded=steep.any(1), no_estimate=some.free, no_error=some.free
    )
    put(outcome, np.flatnonzero(suspect)[pole.unbounded], take(pole, pole.unbounded))
    return outcome


def _rough(problem: Problem, view: Scan, here: Survey) -> Mask:
    bend: Floats = np.diagonal(here.curvature, axis1=1, axis2=2) * problem.box.slope(here.point.T).T ** 2
    return view.rough(bend) & problem.free
