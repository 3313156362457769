"""The search for the highest of several maxima, where the user has left the start to us.

It goes in rounds. Each draws a few sets of guesses and climbs from the best of each set. After the first round, most
sets move one component of the best point so far. A dataset's rounds depend on its own data alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autolik._arrays import in_groups, join, put, take
from autolik._compiler.roles import Part, Roles, roles_of
from autolik._search import guesses
from autolik._search.landmarks import Landmarks, room_for
from autolik._search.problem import Problem, begin
from autolik._solver.newton import Climb, Stop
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


class Summit(NamedTuple):
    """Where a climb ended."""

    origin: Floats
    point: Floats
    value: Floats
    converged: Mask
    clear: Mask  # it is not doubtful


class Explored(NamedTuple):
    highest: Summit
    regular: Summit  # the highest that converged. Its value is minus infinity if none did
    steps: Ints


class Latitude(NamedTuple):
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


def is_lone(roles: Roles) -> bool:
    """Whether there is one component, which cannot mistake its place and still be known well."""
    return len(roles.components) == 1 and not roles.mixture


def summit(problem: Problem, origin: Floats, climb: Climb) -> Summit:
    roles, converged = roles_of(problem.likelihood), climb.stop == Stop.CONVERGED
    point = np.where(converged[:, None], climb.estimate, climb.search.point)
    value = np.where(np.isfinite(climb.derivatives.value), climb.derivatives.value, -np.inf)
    slope = problem.box.slope(point.T).T
    errors = np.sqrt(np.diagonal(climb.covariance, axis1=1, axis2=2)) / slope
    clear = converged.copy()
    for at in set(roles.playing(Part.SIZE)) - set(roles.curve.baseline if roles.curve else ()):
        role = roles.of[at]
        relative = problem.box.bounded[at] or role.logarithmic or not role.extents
        clear &= errors[:, at] <= _VAGUE * (1 if role.extents else 2) * (1 if relative else abs(point[:, at]))
        if roles.mixture and role.extents and role.component is not None:
            value[~converged & (abs(point[:, at]) < _COLLAPSE * abs(origin[:, at]))] = -np.inf
    return Summit(origin, point, value, converged, clear)


def explore(
    problem: Problem,
    start: Floats,
    guessed: Mask,
    climb: Callable[[Problem, Floats], Climb],
    first: Summit | None = None,
) -> Explored:
    """Only the `guessed` coordinates of the start are varied. `first` is where a climb from it has already ended."""
    nowhere = Summit(start, start, np.full(len(start), -np.inf), *np.zeros((2, len(start)), bool))
    first = first or nowhere
    found = take(Explored(first, _regular(first), np.zeros(len(start), int)), np.arange(len(start)))
    rooms = room_for(problem)
    for room in np.unique(rooms):
        most = _VALUES_AT_ONCE // max(room, guesses.GUESSES * start.shape[1])
        for some in in_groups(np.flatnonzero(rooms == room), most):
            put(found, some, _explore(problem[some], start[some], guessed[some], climb, take(found, some)))
    return found


def _explore(
    problem: Problem, start: Floats, guessed: Mask, climb: Callable[[Problem, Floats], Climb], found: Explored
) -> Explored:
    roles, rugged = roles_of(problem.likelihood), is_rugged(problem)
    marks = Landmarks.of(problem, found.highest.point, found.highest.converged)
    going, stale = np.flatnonzero(~found.highest.clear), np.zeros(len(problem), int)
    if found.highest.clear.any():
        going = np.flatnonzero(~found.highest.clear | ~(marks.lack_of_fit() < _MISFIT))
    if not len(going):
        return found
    marks, usual = marks[going], start.copy()
    usual[going] = guesses.typical(marks, problem.box, start[going], guessed[going])
    places, lone = roles.playing(Part.LOCATION, Part.FREQUENCY), is_lone(roles)
    # Starts for all the locations say which maximum is meant.
    meant = ~guessed[:, places].any(1) & bool(places)
    for turn in range(_MOST_ROUNDS):
        some, best = problem[going], take(found.highest, going)
        moves = _moves(roles, turn, several=rugged and bool(places or not lone) and not meant.all())
        sets = [
            guesses.draw(
                marks,
                problem.box,
                usual[going],
                guessed[going],
                np.random.default_rng([turn, index]),
                None if moved is None else guesses.Move(best.point, moved, away=turn % 2 == 1),
            )
            for index, moved in enumerate(moves)
        ]
        if not turn:
            sets[0][:, 0] = usual[going]
        tries = some.repeated(len(sets))
        origins = guesses.best_of(tries, np.concatenate(sets), np.tile(guessed[going], (len(sets), 1)))
        climbed = climb(tries, origins)
        put(found, going, _merged(take(found, going), summit(tries, origins, climbed), climbed.search.steps))

        now = take(found.highest, going)
        stale[going] = np.where((now.value > best.value + _GAIN) | (turn == 0), 0, stale[going] + 1)
        done = (now.clear & lone) | (now.converged & meant[going]) | (stale[going] >= _PATIENCE)
        if not rugged or not len(going := going[~done]):
            break
        marks = Landmarks.of(problem[going], now.point[~done], np.isfinite(now.value[~done]))
        # Each kind of move has failed once, or one has and the fit leaves nothing to explain.
        tried = (stale[going] > 1) | ((stale[going] == 1) & (marks.lack_of_fit() < _MISFIT if roles.mixture else True))
        left = np.flatnonzero(~(now.clear[~done] & tried))
        if not len(going := going[left]):
            break
        marks = marks[left]
    if len(renamed := np.flatnonzero((found.steps > 0) & guessed.all(1))):
        put(found.highest, renamed, _in_order(problem[renamed], take(found.highest, renamed)))
    return found


def _in_order(problem: Problem, summits: Summit) -> Summit:
    """With the components in order of their locations, where those form an array and the order makes no difference."""
    layout, places = problem.likelihood.layout, set(roles_of(problem.likelihood).playing(Part.LOCATION))
    arrays = [
        name for name, domain, span in layout if len(domain.shape) == 1 and places >= set(range(span.start, span.stop))
    ]
    if not arrays:
        return summits
    order = np.argsort(layout.unflatten(layout.from_box(summits.point))[arrays[0]])

    def arranged(point: Floats) -> Floats:
        values = layout.unflatten(layout.from_box(point))
        alike = {name: np.take_along_axis(v, order, 1) for name, v in values.items() if v.shape == order.shape}
        return layout.to_box(layout.flatten(values | alike))

    point = arranged(summits.point)
    same = abs(problem.climb(begin(point), 0)[0].derivatives.value - summits.value) < _TIE
    put((summits.point, summits.origin), same, (point[same], arranged(summits.origin)[same]))
    return summits


def _moves(roles: Roles, turn: int, several: bool) -> list[int | None]:
    """For each set of a round, the component that it moves. None stands for all of them."""
    if not turn:
        return [None] * (2 if several else 1)
    return [None, *roles.components * (2 if len(roles.components) == 1 else 1)]


def _regular(summits: Summit) -> Summit:
    return summits._replace(value=np.where(summits.converged, summits.value, -np.inf))


def _merged(old: Explored, tries: Summit, steps: Ints) -> Explored:
    """With tries that are stacked one whole batch after another. Of those that tie, the first that converged stands."""
    count = len(old.steps)

    def highest(summits: Summit) -> Summit:
        values = summits.value.reshape(-1, count)
        rank = (values >= values.max(0) - _TIE) * (1 + summits.converged.reshape(-1, count))
        return take(summits, rank.argmax(0) * count + np.arange(count))

    return Explored(
        highest(join(old.highest, tries)),
        highest(join(old.regular, _regular(tries))),
        old.steps + steps.reshape(-1, count).sum(0),
    )
