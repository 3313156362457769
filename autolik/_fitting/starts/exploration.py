"""The search for the highest of several maxima, where the user has left the start to us.

It goes in rounds. Each draws a few sets of guesses and climbs from the best of each set. After the first round, most
sets move one component of the best point so far. A dataset's rounds depend on its own data alone.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from autolik._arrays import in_groups, join, put, take
from autolik._core.newton import Solution, Stop, begin
from autolik._fitting.optimizers import iterate
from autolik._fitting.starts import guesses
from autolik._fitting.starts.landmarks import Landmarks, room_for
from autolik._fitting.starts.reading import roles_of
from autolik._fitting.starts.roles import Part, Roles
from autolik._matrices import diagonal
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_VALUES_AT_ONCE = 2**19  # datasets times rows, or times the coordinates of their guesses
_MOST_ROUNDS = 12
_PATIENCE = 3  # rounds without a gain, after which even a doubtful maximum stands
_GAIN = 1e-3
_TIE = 1e-5
# A maximum is doubtful if a height or a width has a standard error above this share of it. Twice this goes for numbers
# without units. A component that sits on noise, or shares a feature with another, is known no better.
_VAGUE = 0.3
_MISFIT = 2  # see `Landmarks.lack_of_fit`. A mixture of the right form exceeds it in about one dataset in a hundred
_COLLAPSE = 1e-4  # a component of a mixture that has shrunk so far is on its way to a pole


class Candidate(NamedTuple):
    """Where a climb ended."""

    origin: Floats
    point: Floats
    value: Floats
    converged: Mask
    clear: Mask  # it is not doubtful


class Explored(NamedTuple):
    highest: Candidate
    regular: Candidate  # the highest that converged. Its value is minus infinity if none did
    steps: Ints


class OpenStart(NamedTuple):
    """How much of a start is ours to change."""

    guessed: Mask  # (datasets, coordinates): the user gave no value
    informed: bool  # a ready model has made those values from the data


def is_rugged(problem: Problem) -> bool:
    """Whether the likelihood is of a kind on which a climb may converge far below the top."""
    roles = roles_of(problem.likelihood)
    # With its width free, a location has one maximum even under Cauchy's tails.
    widths = [at for at in roles.playing(Part.SIZE) if roles.of[at].component is not None]
    spiky = roles.heavy_tails and not problem.free[0, widths].any()
    return bool(roles.components) and bool(roles.curve or roles.mixture or spiky or roles.playing(Part.FREQUENCY))


def has_location(problem: Problem) -> bool:
    return bool(roles_of(problem.likelihood).playing(Part.LOCATION))


def _is_lone(roles: Roles) -> bool:
    """Whether there is one component, which cannot mistake its place and still be known well."""
    return len(roles.components) == 1 and not roles.mixture


def candidate(problem: Problem, origin: Floats, solution: Solution) -> Candidate:
    roles, converged = roles_of(problem.likelihood), solution.stop == Stop.CONVERGED
    point = np.where(converged[:, None], solution.estimate, solution.search.point)
    value = np.where(np.isfinite(solution.derivatives.value), solution.derivatives.value, -np.inf)
    slope = problem.slope(point)
    errors = np.sqrt(diagonal(solution.covariance)) / slope
    shaping = np.ones(len(slope.T), bool)
    shaping[list(roles.curve.baseline if roles.curve else ())] = False
    # A baseline alone may be on its way to a bound, as under a spot in the dark.
    shaped = (errors[:, shaping & problem.box.bounded] < 2 * _VAGUE).all(1)
    clear = converged | ((solution.stop == Stop.DRIFTING) & shaped)
    for at in filter(shaping.item, roles.playing(Part.SIZE)):
        role = roles.of[at]
        relative = problem.box.bounded[at] or role.logarithmic or not role.extents
        clear &= errors[:, at] <= _VAGUE * (1 if role.extents else 2) * (1 if relative else abs(point[:, at]))
        if roles.mixture and role.extents and role.component is not None:
            value[~converged & (abs(point[:, at]) < _COLLAPSE * abs(origin[:, at]))] = -np.inf
    return Candidate(origin, point, value, converged, clear)


def may_be_lost(problem: Problem, first: Candidate) -> Mask:
    """Where a climb from our own start may have missed a maximum that the data's landmarks would lead to."""
    roles = roles_of(problem.likelihood)
    if is_rugged(problem):
        return ~(first.clear & _is_lone(roles))
    return ~first.converged & has_location(problem)


def explore(problem: Problem, first: Candidate, guessed: Mask) -> Explored:
    """From where a first climb ended. Only the `guessed` coordinates of its origin are varied."""
    found = take(Explored(first, _regular(first), np.zeros(len(problem), int)), np.arange(len(problem)))
    for some in _groups(problem):
        put(found, some, _explore(problem[some], take(found, some), guessed[some]))
    return found


def typical_start(problem: Problem, start: Floats, guessed: Mask) -> Floats:
    """In place of a neutral start at which the likelihood is not finite."""
    found = start.copy()
    for some in _groups(problem):
        marks = Landmarks.of(problem[some], start[some], np.zeros(len(some), bool))
        found[some] = guesses.typical(marks, problem.box, start[some], guessed[some])
    return found


def _groups(problem: Problem) -> Iterator[Ints]:
    """Datasets whose landmarks can be held together."""
    rooms = room_for(problem)
    for room in set(rooms.tolist()):
        most = _VALUES_AT_ONCE // max(room, guesses.GUESSES * problem.free.shape[1])
        yield from in_groups(np.flatnonzero(rooms == room), most)


def _explore(problem: Problem, found: Explored, guessed: Mask) -> Explored:
    roles, rugged, first = roles_of(problem.likelihood), is_rugged(problem), found.highest
    places, lone = roles.playing(Part.LOCATION, Part.FREQUENCY), _is_lone(roles)
    meant = ~guessed[:, places].any(1) & bool(places)  # starts for all the locations say which maximum is meant
    marks = Landmarks.of(problem, first.point, first.converged)
    settled = (first.converged & meant) | (first.clear.any() and first.clear & (marks.lack_of_fit() < _MISFIT))
    if not len(going := np.flatnonzero(~settled)):
        return found
    marks, usual, stale = marks[going], first.origin.copy(), np.zeros(len(problem), int)
    usual[going] = guesses.typical(marks, problem.box, usual[going], guessed[going])
    several = rugged and bool(places or not lone) and not meant.all()

    for turn in range(_MOST_ROUNDS):
        before = take(found.highest, going)
        origins = _origins(problem[going], marks, usual[going], guessed[going], before.point, turn, several)
        tries = problem[going].repeated(len(origins) // len(going))
        solution = iterate(tries, begin(origins))
        put(found, going, _merged(take(found, going), candidate(tries, origins, solution), solution.search.steps))

        now = take(found.highest, going)
        stale[going] = np.where((now.value > before.value + _GAIN) | (turn == 0), 0, stale[going] + 1)
        done = (now.clear & lone) | (now.converged & meant[going]) | (stale[going] >= _PATIENCE)
        if not rugged or done.all():
            break
        going, now = take((going, now), ~done)
        marks = Landmarks.of(problem[going], now.point, np.isfinite(now.value))
        # A clear maximum stands once both kinds of move have failed, or one has and nothing is left to explain.
        explained = roles.curve is not None or marks.lack_of_fit() < _MISFIT
        if (done := now.clear & (stale[going] + explained > 1)).all():
            break
        going, marks = going[~done], marks[np.flatnonzero(~done)]

    if len(unnamed := np.flatnonzero(~settled & guessed.all(1))):
        put(found.highest, unnamed, _in_order(problem[unnamed], take(found.highest, unnamed)))
    return found


def _origins(
    problem: Problem, marks: Landmarks, usual: Floats, guessed: Mask, best: Floats, turn: int, several: bool
) -> Floats:
    """The best guess of each of a round's sets, stacked one whole batch after another."""
    components = marks.roles.components
    moves: list[guesses.Move | None] = [None] * (2 if several and not turn else 1)
    if turn:
        moves += [guesses.Move(best, moved, away=turn % 2 == 1) for moved in components * (1 + (len(components) == 1))]
    draw = partial(guesses.draw, marks, problem.box, usual, guessed)
    sets = [draw(np.random.default_rng([turn, index]), move) for index, move in enumerate(moves)]
    if not turn:
        sets[0][:, 0] = usual
    return guesses.best_of(problem.repeated(len(sets)), np.concatenate(sets), np.tile(guessed, (len(sets), 1)))


def _in_order(problem: Problem, candidates: Candidate) -> Candidate:
    """With the components in order of their locations, where those form an array and the order makes no difference."""
    layout, places = problem.likelihood.layout, set(roles_of(problem.likelihood).playing(Part.LOCATION))
    vectors = {name: set(range(span.start, span.stop)) for name, domain, span in layout if len(domain.shape) == 1}
    arrays = [name for name, entries in vectors.items() if entries <= places]
    if not arrays:
        return candidates
    order = np.argsort(layout.unflatten(layout.from_box(candidates.point))[arrays[0]])

    def arranged(point: Floats) -> Floats:
        values = layout.unflatten(layout.from_box(point))
        alike = {name: np.take_along_axis(v, order, 1) for name, v in values.items() if v.shape == order.shape}
        return layout.to_box(layout.flatten(values | alike))

    point = arranged(candidates.point)
    same = abs(problem.derivatives(point).value - candidates.value) < _TIE
    put((candidates.point, candidates.origin), same, (point[same], arranged(candidates.origin)[same]))
    return candidates


def _regular(candidates: Candidate) -> Candidate:
    return candidates._replace(value=np.where(candidates.converged, candidates.value, -np.inf))


def _merged(old: Explored, tries: Candidate, steps: Ints) -> Explored:
    """With tries that are stacked one whole batch after another. Of those that tie, the first that converged stands."""
    count = len(old.steps)

    def highest(candidates: Candidate) -> Candidate:
        values = candidates.value.reshape(-1, count)
        rank = (values >= values.max(0) - _TIE) * (1 + candidates.converged.reshape(-1, count))
        return take(candidates, rank.argmax(0) * count + np.arange(count))

    top, regular = highest(join(old.highest, tries)), highest(join(old.regular, _regular(tries)))
    return Explored(top, regular, old.steps + steps.reshape(-1, count).sum(0))
