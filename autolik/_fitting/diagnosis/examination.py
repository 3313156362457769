"""Explains a search that is stuck: on a plateau, a ridge, a kink or a wall.

Each examination gathers evidence for one explanation. Where that settles the matter, `diagnosis` gives the status.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autolik._arrays import put, take
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.diagnosis.classification import Evidence, judged
from autolik._fitting.diagnosis.evolution import evolve
from autolik._fitting.diagnosis.pursuit import pursue
from autolik._fitting.diagnosis.quadratic import Quadratic, quadratic_at
from autolik._fitting.diagnosis.scan import scan
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import diagonal, pairs, whiten
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

MOST_EVOLVED = 32  # coordinates
_MOST_SCANNED = 64
_MOST_PLATEAUS = 4
_STEPS_ONTO_RIDGE = 2
_RAY = 10.0 ** np.array([0.3, 1, 2, 4, 8, 16, 32])
_NUDGES = (1, 0.1, 0.01, 0.001)  # a small ridge, such as a circle, ends within the longer ones


class Finding(NamedTuple):
    datasets: Ints  # those that were worth examining
    estimates: Estimates
    evidence: Evidence


def examine(problem: Problem, estimates: Estimates) -> Estimates:
    size, estimates = problem.free.shape[1], take(estimates, np.arange(len(problem)))

    def stuck() -> Ints:
        return np.flatnonzero((estimates.status == Status.NOT_CONVERGED) & np.isfinite(estimates.value))

    def replace(datasets: Ints, found: Estimates) -> None:
        put(estimates, datasets, found._replace(steps=np.maximum(found.steps, estimates.steps[datasets])))

    def search(further: Callable[[Problem, Estimates], Estimates]) -> None:
        if len(left := stuck()):
            replace(left, further(problem[left], take(estimates, left)))

    def test(gather: Callable[[Problem, Estimates], Finding | None]) -> None:
        if len(left := stuck()) and (finding := gather(problem[left], take(estimates, left))):
            left = left[finding.datasets]
            found = judged(finding.estimates, finding.evidence, problem.free[left])
            explained = found.status != Status.NOT_CONVERGED
            replace(left[explained], take(found, explained))

    if size <= _MOST_SCANNED:
        search(_leave_plateau)
    test(_ray)
    test(_ridge)
    if size <= _MOST_SCANNED:
        test(_open_end)
    if size <= MOST_EVOLVED and len(left := stuck()):
        point, at_rest = _evolved(problem[left], estimates.last[left])
        replace(left, pursue(problem[left], point))
        reached = np.isin(left, stuck())
        test(lambda some, _: _kink(some, point[reached], at_rest[reached]))
    return estimates


# Searching further, by values alone


def _leave_plateau(problem: Problem, estimates: Estimates) -> Estimates:
    datasets = np.arange(len(problem))
    for _ in range(_MOST_PLATEAUS):
        step, gain = scan(problem[datasets], estimates.last[datasets]).best_step()
        if not len(datasets := datasets[(higher := gain > limit.FAINT_FALL)]):
            break
        some = problem[datasets]
        put(estimates, datasets, pursue(some, some.move(estimates.last[datasets], step[higher])))
        if not len(datasets := datasets[estimates.status[datasets] == Status.NOT_CONVERGED]):
            break
    return estimates


def _evolved(problem: Problem, start: Floats) -> tuple[Floats, Mask]:
    point, at_rest = evolve(problem, start, scan(problem, start).widths(limit.NEIGHBOURHOOD))
    # The solver's arithmetic may round to the other side of a wall.
    for share in (1e-9, 1e-6, 1e-3, 1):
        outside = ~np.isfinite(problem.derivatives(point).value)
        point[outside] = (point * (1 - share) + start * share)[outside]
    return point, at_rest


# Gathering evidence


def _ray(problem: Problem, estimates: Estimates) -> Finding:
    """Complete separation, where overflow has stopped the search: the real coordinates can all grow for ever."""
    growing = problem.free & ~problem.box.bounded
    values, noise = problem.values(estimates.last[:, None] * np.where(growing[:, None], _RAY[:, None], 1.0))
    shrunk, doubt = (part[:, 0] for part in problem.values(np.where(growing, 0.0, estimates.last)[:, None]))
    endless = (values - noise > estimates.value[:, None] - limit.SAME).all(1)
    endless &= (shrunk < estimates.value - limit.SEPARATED) & np.isfinite(doubt)
    evidence = Evidence.none(problem.free)._replace(settled=endless, to_infinity=problem.free)
    return Finding(np.arange(len(problem)), estimates._replace(value=values[:, -1]), evidence)


def _ridge(problem: Problem, estimates: Estimates) -> Finding | None:
    """Some coordinates can be moved either way, and the others make up for it exactly."""
    # Even the solver's jitter away from a curved ridge gives it a curvature, so step back onto it.
    here = quadratic_at(problem, estimates.last)
    for _ in range(_STEPS_ONTO_RIDGE):
        here = quadratic_at(problem, problem.move(here.point, here.newton_across(limit.ACROSS)))
    held = _leading_coordinates(here) | here.uncurved
    suspect = held.any(1) & (here.eigenvalues > -limit.WEAK).all(1)
    suspect &= (here.noise < limit.NEAR_TOP) & (here.gain < limit.NEAR_TOP)
    if problem.free.shape[1] <= _MOST_SCANNED and (check := suspect & here.uncurved.any(1)).any():
        absent = scan(problem[check], here.point[check]).level_sides().all(-1)
        suspect[check] = (absent | ~here.uncurved[check]).all(1)
    if not suspect.any():
        return None

    some, here, held = problem[suspect], take(here, suspect), held[suspect]
    uneven = 0.5 + 0.5 * np.sin(np.arange(1.0, held.shape[1] + 1)) ** 2  # so that the moves cannot cancel
    longest = np.where(problem.box.bounded, limit.LOG_NUDGE, np.inf)
    nudge = (held & ~here.uncurved) * uneven * np.minimum(limit.NUDGE / here.scale, longest)
    middle = pursue(some.holding(held), here.point)
    unmoved = (limit.UNMOVED + limit.DOUBT * here.resolution[:, None]) * np.sqrt(diagonal(middle.covariance))
    level, loose, untried = np.zeros(len(some), bool), held | here.unidentified, middle.is_maximum
    for share in _NUDGES:
        if not len(left := np.flatnonzero(untried)):
            break
        part, top = some[left], take(middle, left)
        sides = [pursue(part.holding(held[left]), part.move(top.last, way * nudge[left])) for way in (-share, share)]
        fall = np.max([np.where(side.status == top.status, abs(side.value - top.value), np.inf) for side in sides], 0)
        level[left] = fall < limit.LEVEL * share**2 + limit.DOUBT * top.noise
        untried[left] = ~level[left] & (fall > limit.ACROSS * (limit.NUDGE * share) ** 2)  # off its end, it seems
        moved = np.any([abs(side.estimate - top.estimate) > unmoved[left] for side in sides], 0)
        loose[left] |= moved & level[left, None]
    evidence = Evidence.behind(middle)._replace(settled=level, unidentified=loose)
    return Finding(np.flatnonzero(suspect), middle, evidence)


def _leading_coordinates(here: Quadratic) -> Mask:
    """One coordinate for each direction of little or no curvature, such that holding them pins those directions."""
    weak = np.where(here.null.any(1, keepdims=True), here.null, abs(here.eigenvalues) < limit.WEAK)
    # Several columns of the basis can share one such direction.
    scaled = here.basis * here.scale[..., None] * weak[:, None]
    vectors, lengths, _ = np.linalg.svd(np.nan_to_num(scaled, posinf=0, neginf=0))
    weak = lengths**2 > 1 / limit.WEAK
    directions, datasets = vectors * weak[:, None], np.arange(len(weak))
    # Of equals, the one with the least effect: the others can make up for it furthest.
    preference = 1 - 0.01 * here.scale.argsort(1).argsort(1) / weak.shape[1]
    held = np.zeros_like(weak)
    for turn in range(weak.sum(1).max()):
        leader = np.argmax(np.linalg.norm(directions, axis=2) * preference, 1)
        held[datasets, leader] |= turn < weak.sum(1)
        row = directions[datasets, leader]
        row = np.nan_to_num(row / np.linalg.norm(row, axis=1, keepdims=True))
        directions = directions - (directions @ row[..., None]) * row[:, None]
    return held


def _open_end(problem: Problem, estimates: Estimates) -> Finding | None:
    """A drift that has already gone so far that no slope is left: the value holds all the way on one side."""
    view = scan(problem, estimates.last)
    level = view.level_sides() & problem.free[..., None]
    suspect = (level.sum(-1) == 1).any(1) & (view.best_step()[1] < limit.SAME)
    suspect &= ~(view.blind_sides() & problem.free[..., None]).any((1, 2))
    if not suspect.any():
        return None
    some, level = problem[suspect], level[suspect]
    rest = pursue(some.holding(level.any(-1)), estimates.last[suspect])
    known, one_sided = Evidence.behind(rest), level.sum(-1) == 1
    bound = some.bound_towards(np.where(level[..., 0], -1.0, 1.0))
    to_infinity = known.to_infinity | (one_sided & np.isinf(bound))
    to_bound = one_sided & ~to_infinity.any(1, keepdims=True)
    evidence = known._replace(
        settled=known.settled & (rest.value - estimates.value[suspect] < limit.SAME + rest.noise),
        to_infinity=to_infinity,
        to_bound=known.to_bound | to_bound,
        unidentified=known.unidentified | (level.any(-1) & ~to_bound),
    )
    return Finding(np.flatnonzero(suspect), rest._replace(estimate=np.where(to_bound, bound, rest.estimate)), evidence)


def _kink(problem: Problem, point: Floats, at_rest: Mask) -> Finding:
    """No point nearby is higher, and along some axes the value does not fall as a parabola."""
    view, here, free = scan(problem, point), quadratic_at(problem, point), problem.free
    slope = problem.slope(point)
    rough = view.rough(diagonal(here.curvature) * slope**2) & free
    absent = view.level_sides().all(-1) & free
    rest = pursue(problem.holding(rough | absent), point)
    seen = ~(view.blind_sides() & free[..., None]).any((1, 2)) & ~here.overflowing.any(1)
    slack = limit.SAME + 100 * limit.DOUBT * view.noise
    highest = at_rest & (view.best_step()[1] < slack) & (rest.value - here.value < slack)

    # At a weak pole the slope dwarfs what it is a short way off, which no kink or wall does.
    score = np.where(free & np.isfinite(here.score), abs(here.score), 0.0)
    steep = (score * slope * view.widths(1.0) > limit.STEEP) & (score * np.spacing(abs(point)) > limit.STEEP_ROUNDING)

    # The place of a wall is known far better than the smooth coordinates are, but that of a kink is not.
    kinks, smooth, steps = rough & ~view.walls(), free & ~rough & ~absent & ~rest.no_error, view.standard_steps()
    whole, curved = _whole_covariance(rest.information, kinks, smooth, np.ptp(steps, axis=2) / 2 * slope)
    swayed = _swayed(problem, rest, kinks & ~curved[:, None], steps) & smooth
    covariance = np.where(curved[:, None, None], whole, rest.covariance)
    evidence = Evidence.behind(rest)._replace(
        pole=rest.unbounded | (seen & (steep & rough).any(1)),
        settled=seen & highest & rough.any(1) & rest.is_maximum,
        unidentified=absent,
        rough=rough | swayed,
    )
    return Finding(np.arange(len(problem)), rest._replace(covariance=covariance), evidence)


def _whole_covariance(curvature: Floats, kinks: Mask, smooth: Mask, errors: Floats) -> tuple[Floats, Mask]:
    """The inverse curvature with the kinks left free, and whether it applies.

    It does where the curvature accounts for the `errors` that the values show at each kink, as in a broken line.
    """
    both, own = smooth | kinks, diagonal(curvature)
    white = whiten(curvature, ~both)
    explained = (~kinks | (own * errors**2 > limit.CURVED)).all(1)
    applies = kinks.any(1) & (white.eigenvalues > limit.WEAK).all(1) & explained
    return np.where(pairs(both), white.basis @ white.basis.mT, 0.0), applies


def _swayed(problem: Problem, rest: Estimates, kinks: Mask, steps: Floats) -> Mask:
    """The coordinates that follow when the kinks move by their standard errors, so that their own are too small."""
    added, (datasets, axis) = np.zeros(kinks.shape), np.nonzero(kinks & rest.covariance.any((1, 2))[:, None])
    if len(datasets):
        some, moves = problem[datasets], steps[datasets, axis].T[..., None] * np.eye(kinks.shape[1])[axis]
        below, above = (some.derivatives(some.move(rest.last[datasets], move)) for move in moves)
        pull = np.where(rest.covariance[datasets].any(1), above.score - below.score, 0.0) / 2
        np.add.at(added, datasets, np.einsum("dij,dj->di", rest.covariance[datasets], pull) ** 2)
    return ~(added <= limit.NEGLIGIBLE * diagonal(rest.covariance))
