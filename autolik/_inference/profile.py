"""Profile-likelihood intervals: the values at which √(2 × the fall from the maximum) is a normal quantile.

Each end is a root search, and each step of all of them is one batch of fits (compare Venzon and Moolgavkar, 1988).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from autolik._arrays import in_groups, join
from autolik._core.wrappers import Pull
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.maximise import maximise
from autolik._inference.delta import delta_method
from autolik._inference.intervals import normal_quantile
from autolik._inference.maximum import Maximum
from autolik._inference.premises import AT_EDGE, is_swamped, rounding_error
from autolik._matrices import delta_variance
from autolik._parameters.box import Box
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._quantities.quantity import Quantity
from autolik._types import Floats, Ints, Mask
from autolik._warning import warn_of_nan

_MOST_ROUNDS = 80
_TOLERANCE = 1e-6  # in the root of twice the fall
_STIFFNESS = 6.0  # of the pull on a derived quantity, against that of the data
_NO_END = "the likelihood could not be computed or maximised there, or the sandwich does not hold"


class _Visit(NamedTuple):
    fall: Floats  # from the maximum: infinite outside the support
    certain: Mask  # the other parameters were maximised
    value: Floats  # of what is profiled
    point: Floats
    unbounded: Mask


class _Paths(NamedTuple):
    """How each search sets out."""

    origin: Floats
    tangent: Floats  # how the point moves with the distance
    step: Floats  # a distance of about one standard error
    logarithmic: Mask
    patience: Floats  # the distance within which a level likelihood does not show an open end
    inflation: Floats


Visit = Callable[[Ints, Floats, Floats], _Visit]  # (searches, distances, starts)


def limits_by_name(maximum: Maximum, names: Sequence[str], level: float) -> dict[str, Floats]:
    """(2, datasets, ...) for each of these parameters."""
    layout, count = maximum.problem.layout, len(maximum.problem)
    limits = layout.unflatten(entry_limits(maximum, layout.select(set(names) - layout.tied, "names"), level))
    for name, domain, _ in layout:
        if name in names and name in layout.tied:
            quantity = Quantity.of(lambda _name=name, **values: values[_name], layout, count)
            found = quantity_limits(maximum, quantity, level)
            limits[name] = np.clip(found.reshape(2, count, *domain.shape), *domain.limits())
    return {name: limits[name] for name in names}


def entry_limits(maximum: Maximum, entries: Mask, level: float) -> Floats:
    """Of flat entries: (2, datasets, entries), and NaN for the others."""
    limits, wanted = np.full((2, *maximum.edge.shape), np.nan), entries & ~maximum.edge
    if wanted.any():
        limits[:, wanted] = _parameter_limits(maximum, wanted, level)[0]
    lost = (np.isnan(limits).any(0) & wanted).any(1) & np.isfinite(maximum.estimates.objective)
    warn_of_nan("an end of a profile interval", {AT_EDGE: (maximum.edge & entries).any(1), _NO_END: lost})
    return limits


def _parameter_limits(maximum: Maximum, wanted: Mask, level: float) -> tuple[Floats, Floats]:
    """The limits of the wanted flat entries, (2, how many), and the points at which they were found.

    An end that the likelihood does not close is the bound of the domain.
    """
    layout = maximum.problem.layout.holding(~maximum.estimates.free[0] | wanted.any(0))
    datasets, entry = np.tile(np.nonzero(wanted), 2)
    side = np.repeat([-1, 1], wanted.sum())
    groups = in_groups(np.arange(len(side)), maximum.refits_at_once)
    ends = [_parameter_ends(maximum[datasets[at]], layout, entry[at], side[at], level) for at in groups]
    limits, points = join(*ends)
    return limits.reshape(2, -1), points.reshape(2, -1, layout.size)


@np.errstate(all="ignore")
def _parameter_ends(maximum: Maximum, layout: Layout, entry: Ints, side: Ints, level: float) -> tuple[Floats, Floats]:
    """One end for each dataset."""
    problem, fits, searches = maximum.problem, maximum.estimates, np.arange(len(side))
    line, origin = Box(layout.bounds.low[entry], layout.bounds.high[entry]), fits.last[searches, entry]
    held = np.arange(layout.size) == entry[:, None]
    end, inflation = np.where(side < 0, line.low, line.high), maximum.inflation_along(held.astype(float))

    def visit(some: Ints, distance: Floats, start: Floats) -> _Visit:
        value = Box(line.low[some], line.high[some]).move(origin[some], side[some] * distance)
        start = np.where(held[some], value[:, None], start)
        found = maximise(problem[some], layout, start, fits.free[some] & ~held[some])
        return _visit(found, fits.objective[some], value)

    variance, slope = fits.covariance[searches, entry, entry], line.slope(origin)
    regular = ~fits.no_error[searches, entry]
    guess = np.where(line.bounded, 1.0, np.maximum(abs(origin), 1e-3) / 8)
    step = np.where(regular, np.sqrt(variance * inflation) / slope, guess)
    tangent = np.where(regular[:, None], fits.covariance[searches, entry] * (side * slope / variance)[:, None], 0.0)
    # On the way out of a bound, or back from infinity, the likelihood is level at first.
    estimate = fits.estimate[searches, entry]
    leaving = (estimate == line.low) | (estimate == line.high)
    patience = np.where(regular, 0.0, np.where(line.bounded, np.where(leaving, np.inf, 10.0), 2 * abs(origin)))
    moves = fits.free[searches, entry] & (estimate != end)
    paths = _Paths(fits.last, tangent, step, line.bounded, patience, inflation)
    value, is_open, points = _search(problem, visit, paths, moves & np.isfinite(fits.objective + inflation), level)
    return np.where(is_open, end, np.where(moves | np.isnan(fits.objective), value, estimate)), points


def quantity_limits(maximum: Maximum, quantity: Quantity, level: float) -> Floats:
    """(2, cases)."""
    estimates, layout = maximum.estimates, maximum.problem.layout
    if maximum.problem.restricted.any():  # which refuses a quantity that they move
        maximum.problem.searched(~(np.nan_to_num(quantity.evaluate(estimates.last[quantity.datasets])[1]) != 0))
    fitted, edge = np.repeat(np.isfinite(estimates.objective), quantity.size), np.zeros(len(quantity.datasets), bool)
    if maximum.edge.any():
        edge = np.isnan(delta_method(quantity, layout, estimates._replace(no_estimate=maximum.edge))[0])
    layout, limits = layout.holding(~estimates.free[0]), np.full((2, len(edge)), np.nan)
    pull = Pull(quantity.penalty(layout))
    for cases in in_groups(np.flatnonzero(~edge), min(maximum.refits_at_once, quantity.cases_at_once) // 2):
        limits[:, cases] = _quantity_ends(maximum, quantity, layout, pull, cases, level)
    lost = np.isnan(limits).any(0) & fitted & ~edge
    warn_of_nan("an end of a profile interval", {AT_EDGE: edge & fitted, _NO_END: lost})
    return limits


@np.errstate(all="ignore")
def _quantity_ends(whole: Maximum, quantity: Quantity, layout: Layout, pull: Pull, cases: Ints, level: float) -> Floats:
    """The maximum under a pull on the quantity lies exactly on the profile, wherever it ends up."""
    side, cases = np.repeat([-1, 1], len(cases)), np.tile(cases, 2)
    maximum = whole[cases // quantity.size]
    problem, fits = maximum.problem, maximum.estimates
    origin, gradient = quantity.evaluate(fits.last, cases)
    variance = delta_variance(gradient, fits.covariance)
    inflation = np.where((gradient * fits.free).any(1), maximum.inflation_along(gradient), 1.0)
    start, step = fits.last.copy(), np.sqrt(variance * inflation)
    tangent = np.einsum("dij,dj->di", fits.covariance, gradient) * (side / variance)[:, None]
    foreseen = (quantity.evaluate(start + tangent * step[:, None], cases)[0] - origin) * side / step
    answerable = np.isfinite(fits.objective + inflation)
    # Where the delta method is no guide, begin from the parameters' own profiles.
    if (lost := answerable & (fits.no_error.any(1) | ~((foreseen > 0.3) & (foreseen < 3)))).any():
        seeds = _seeds(whole, quantity, cases[lost], side[lost], level)
        (start[lost], origin[lost], step[lost]), tangent[lost] = seeds, 0.0
    target = origin.copy()
    reach, furthest = np.zeros(len(side)), side * origin  # how far the quantity follows its target, and has ever been

    def visit(some: Ints, distance: Floats, start: Floats) -> _Visit:
        target[some] = origin[some] + side[some] * distance
        slack = np.maximum(step[some], reach[some] / 8) / (_STIFFNESS * np.sqrt(inflation[some]))
        pulled = problem[some].wrapped(pull, given=quantity.pulled(cases[some], target[some], slack))
        found = maximise(pulled, layout, start, fits.free[some])
        value = quantity.evaluate(found.last, cases[some])[0]
        furthest[some] = np.fmax(furthest[some], side[some] * value)
        reach[some] = np.nan_to_num(np.minimum(abs(value - origin[some]), distance))
        return _visit(found, fits.objective[some] - np.nan_to_num((value - target[some]) / slack) ** 2 / 2, value)

    answerable &= ~np.isnan(origin)
    wanted = answerable & np.isfinite(origin) & (step > 0)
    paths = _Paths(start, tangent, step, np.zeros(len(side), bool), 8 * step, inflation)
    value, is_open, _ = _search(problem, visit, paths, wanted, level)
    # A quantity that comes to rest behind its target has reached the end of its own range.
    behind = abs(value - target) > abs(target - origin) / 2
    at_rest = behind & (side * value > furthest - 1e-3 * np.minimum(step, 1 + abs(value)))
    return np.where(is_open & ~at_rest, side * np.inf, np.where(answerable & ~wanted, origin, value)).reshape(2, -1)


def _seeds(
    maximum: Maximum, quantity: Quantity, cases: Ints, side: Ints, level: float
) -> tuple[Floats, Floats, Floats]:
    """For each case, a point well inside the region on the way to the quantity's limit, its value there, and a scale.

    The scale is zero for a quantity that is constant.
    """
    datasets, member = np.unique(cases // quantity.size, return_inverse=True)
    some, size, found = maximum[datasets], maximum.problem.layout.size, []
    searched = ~maximum.problem.restricted
    for share in (0.8 * level, level):
        points = _parameter_limits(some, np.tile(searched, (len(datasets), 1)), share)[1]
        points = np.concatenate([some.estimates.last[:, None], *points.reshape(2, len(datasets), -1, size)], 1)[member]
        values = quantity.evaluate(points.reshape(-1, size), np.repeat(cases, points.shape[1]))[0]
        found.append((points, values.reshape(len(cases), -1)))
    (points, inner), (_, outer) = found
    best = np.arange(len(cases)), np.argmax(np.nan_to_num(outer * side[:, None], nan=-np.inf), 1)
    value, change = inner[best], abs(outer - inner)
    # At the end of its range the quantity has no scale of its own: take the least that shows elsewhere.
    least = np.where(change > 1e-3 * np.minimum(abs(inner), 1e-3), change, np.inf).min(1)
    step = np.where(change[best] > 1e-6 * abs(value) + 1e-6 * least, change[best], np.maximum(least, abs(value) * 1e-3))
    step = np.where(np.isfinite(step), step, np.maximum(abs(value), 1e-3) / 8)
    return points[best], value, np.where((outer == outer[:, :1]).all(1), 0.0, step)


def _visit(found: Estimates, peak: Floats, value: Floats) -> _Visit:
    fall = np.where(found.unbounded, 0.0, np.maximum(peak - found.value, 0))
    certain = found.status != Status.NOT_CONVERGED
    return _Visit(np.nan_to_num(fall, nan=np.inf, posinf=np.inf), certain, value, found.last, found.unbounded)


def _search(problem: Problem, visit: Visit, paths: _Paths, wanted: Mask, level: float) -> tuple[Floats, Mask, Floats]:
    """For each search: the value at which the root of twice the fall reaches z, whether it never does, and the point.

    That root is nearly linear in the distance, so secants close in quickly. A bracket keeps them safe.
    The value is NaN if it rests on a point where the likelihood is not known.
    """
    origin, tangent, step, logarithmic, patience, inflation = paths
    z, count = normal_quantile(level), len(step)
    value, is_open = np.full(count, np.nan), np.zeros(count, bool)
    inside, outside, sure_outside = np.zeros(count), np.full(count, np.inf), np.ones(count, bool)
    at_pole, finite_outside = np.zeros(count, bool), np.zeros(count, bool)
    anchor, beyond, tangent = origin.copy(), origin.copy(), tangent.copy()
    before, root_before, rise_before = np.zeros(count), np.zeros(count), np.zeros(count)
    distance = np.where(logarithmic, np.minimum(z * step, 2.0), z * step)
    left = np.flatnonzero(wanted)
    for turn in range(_MOST_ROUNDS):
        if not len(left):
            break
        at = distance[left]
        start = anchor[left] + tangent[left] * (at - inside[left])[:, None]
        possible = problem.layout.contains(start, strictly=True) | (start == anchor[left])
        found = visit(left, at, np.where(possible.all(1, keepdims=True), start, anchor[left]))
        root = np.sqrt(2 * found.fall / inflation[left])
        within = root < z

        moved = left[within]
        tangent[moved] = ((found.point - anchor[left]) / (at - inside[left])[:, None])[within]
        anchor[moved], inside[moved] = found.point[within], at[within]
        outside[left[~within]], sure_outside[left[~within]] = at[~within], found.certain[~within]
        at_pole[moved], finite_outside[left[~within]] = found.unbounded[within], np.isfinite(root[~within])
        beyond[left[~within]] = found.point[~within]
        low, high, rise = inside[left], outside[left], root**2 - root_before[left] ** 2

        hit = (abs(root - z) < _TOLERANCE) & found.certain
        narrow = low > high * (1 - 1e-10)  # the likelihood jumps here, as at the edge of the support
        level_off = (abs(rise) < 1e-4 * (z**2 - root**2)) & (rise <= rise_before[left] + 1e-9) & (at > patience[left])
        endless = np.isinf(high) & ((level_off & (turn >= 2)) | (turn == _MOST_ROUNDS - 1))
        done = hit | narrow | endless
        sure = sure_outside[left] & ~(at_pole & finite_outside)[left]  # there the refits may only have lost the pole
        value[left] = np.where(hit | endless | (narrow & sure), found.value, np.nan)
        is_open[left], anchor[left[hit]] = endless & ~hit, found.point[hit]
        beyond[left[hit | endless]] = found.point[hit | endless]

        secant = at + (z - root) * (at - before[left]) / (root - root_before[left])
        farthest = np.where(logarithmic[left], at + 3, 4 * at)
        onward = np.where(secant > at, np.minimum(secant, farthest), farthest)
        trusted = (low < secant) & (secant < high) & ((turn < 8) | (turn % 2 == 0))
        distance[left] = np.where(np.isinf(high), onward, np.where(trusted, secant, (low + high) / 2))
        before[left], root_before[left], rise_before[left] = at, root, rise
        left = left[~done]
    if (ended := is_open | ~np.isnan(value)).any():
        noise = rounding_error(problem[ended], beyond[ended]) / inflation[ended]
        # An open end needs only that the fall is surely short of the limit.
        room = (z**2 - root_before[ended] ** 2) / 4
        unknown = np.flatnonzero(ended)[np.where(is_open[ended], ~(noise < room), is_swamped(np.array(z**2), noise))]
        value[unknown], is_open[unknown] = np.nan, False
    return value, is_open, anchor
