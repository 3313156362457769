"""Profile-likelihood intervals. Each end is a root search, and each step of all of them is one batch of fits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autolik._arrays import take
from autolik._inference.estimates import Estimates
from autolik._inference.intervals import normal_quantile
from autolik._inference.quantity import Quantity, delta_variance
from autolik._inference.sample import Sample
from autolik._parameters.box import Box
from autolik._search.outcome import Status
from autolik._types import Floats, Ints, Mask

_MOST_ROUNDS = 80
_TOLERANCE = 1e-6  # in the root of twice the fall
_STIFFNESS = 6.0  # of the pull on a derived quantity, against that of the data


class _Visit(NamedTuple):
    fall: Floats  # from the maximum: infinite outside the support
    certain: Mask  # the other parameters were maximised
    value: Floats  # of what is profiled
    point: Floats


Visit = Callable[[Ints, Floats, Floats], _Visit]  # (searches, distances, starts)


@np.errstate(all="ignore")
def parameter_limits(sample: Sample, estimates: Estimates, entries: Ints, level: float) -> tuple[Floats, Floats]:
    """The limits, (2, datasets, entries), and the points at which they were found.

    An end that the likelihood does not close is the bound of the domain.
    """
    layout = sample.layout.holding(~estimates.free[0] | np.isin(np.arange(sample.layout.size), entries))
    side, datasets, entry = (
        a.ravel() for a in np.meshgrid([-1, 1], np.arange(len(sample.batch)), entries, indexing="ij")
    )
    fits, bounds, searches = take(estimates, datasets), sample.layout.bounds, np.arange(len(side))
    line, origin = Box(bounds.low[entry], bounds.high[entry]), fits.last[searches, entry]
    held = np.arange(sample.layout.size) == entry[:, None]
    end = np.where(side < 0, line.low, line.high)

    def visit(some: Ints, distance: Floats, start: Floats) -> _Visit:
        value = Box(line.low[some], line.high[some]).move(origin[some], side[some] * distance)
        start = np.where(held[some], value[:, None], start)
        return _visit(
            sample[datasets[some]].maximise(layout, start, fits.free[some] & ~held[some]),
            fits.objective[some],
            value,
        )

    variance, slope = fits.inverse_information[searches, entry, entry], line.slope(origin)
    regular = ~fits.no_error[searches, entry]
    step = np.where(regular, np.sqrt(variance) / slope, np.where(line.bounded, 1.0, np.maximum(abs(origin), 1e-3) / 8))
    tangent = np.where(
        regular[:, None], fits.inverse_information[searches, entry] * (side * slope / variance)[:, None], 0.0
    )
    # On the way out of a bound, or back from infinity, the likelihood is level at first.
    estimate = fits.estimate[searches, entry]
    leaving = (estimate == line.low) | (estimate == line.high)
    patience = np.where(regular, 0.0, np.where(line.bounded, np.where(leaving, np.inf, 10.0), 2 * abs(origin)))
    wanted = fits.free[searches, entry] & (estimate != end) & np.isfinite(fits.objective)
    value, is_open, points = _search(sample, visit, fits.last, tangent, step, line.bounded, patience, wanted, level)
    limits = np.where(is_open, end, np.where(wanted | np.isnan(fits.objective), value, estimate))
    shape = (2, len(sample.batch), len(entries))
    return limits.reshape(shape), points.reshape(*shape, -1)


@np.errstate(all="ignore")
def quantity_limits(sample: Sample, estimates: Estimates, quantity: Quantity, level: float) -> Floats:
    """(2, cases). The maximum under a pull on the quantity lies exactly on the profile, wherever it ends up."""
    cases = np.tile(np.arange(len(quantity.datasets)), 2)
    side, datasets = np.repeat([-1, 1], len(quantity.datasets)), quantity.datasets[cases]
    fits, layout = take(estimates, datasets), sample.layout.holding(~estimates.free[0])
    origin, gradient = quantity.evaluate(fits.last, cases)
    variance = delta_variance(gradient, fits.inverse_information)
    start, step = fits.last.copy(), np.sqrt(variance)
    tangent = np.einsum("dij,dj->di", fits.inverse_information, gradient) * (side / variance)[:, None]
    foreseen = (quantity.evaluate(start + tangent * step[:, None], cases)[0] - origin) * side / step
    # Where the delta method is no guide, begin from the parameters' own profiles.
    if (lost := np.isfinite(fits.objective) & (fits.no_error.any(1) | ~((foreseen > 0.3) & (foreseen < 3)))).any():
        seeds = _seeds(sample, estimates, quantity, cases[lost], side[lost], level)
        (start[lost], origin[lost], step[lost]), tangent[lost] = seeds, 0.0
    penalty, target = quantity.penalty(layout, sample.specification.log_prior), origin.copy()
    reach, furthest = np.zeros(len(side)), side * origin  # how far the quantity follows its target, and has ever been

    def visit(some: Ints, distance: Floats, start: Floats) -> _Visit:
        target[some] = origin[some] + side[some] * distance
        slack = np.maximum(step[some], reach[some] / 8) / _STIFFNESS
        given = {name: values[cases[some]] for name, values in quantity.given.items()}
        part = sample[datasets[some]]
        part = replace(part, batch=replace(part.batch, given=given | {"<target>": target[some], "<slack>": slack}))
        found = part.maximise(layout, start, fits.free[some], prior=penalty)
        value = quantity.evaluate(found.last, cases[some])[0]
        furthest[some] = np.fmax(furthest[some], side[some] * value)
        reach[some] = np.nan_to_num(np.minimum(abs(value - origin[some]), distance))
        return _visit(found, fits.objective[some] - np.nan_to_num((value - target[some]) / slack) ** 2 / 2, value)

    answerable = np.isfinite(fits.objective) & ~np.isnan(origin)
    wanted = answerable & np.isfinite(origin) & (step > 0)
    value, is_open, _ = _search(sample, visit, start, tangent, step, np.zeros(len(side), bool), 8 * step, wanted, level)
    # A quantity that comes to rest behind its target has reached the end of its own range.
    at_rest = (abs(value - target) > abs(target - origin) / 2) & (
        side * value > furthest - 1e-3 * np.minimum(step, 1 + abs(value))
    )
    return np.where(is_open & ~at_rest, side * np.inf, np.where(answerable & ~wanted, origin, value)).reshape(2, -1)


def _seeds(
    sample: Sample, estimates: Estimates, quantity: Quantity, cases: Ints, side: Ints, level: float
) -> tuple[Floats, Floats, Floats]:
    """For each case, a point well inside the region on the way to the quantity's limit, its value there, and a scale.

    The scale is zero for a quantity that is constant.
    """
    datasets, member = np.unique(quantity.datasets[cases], return_inverse=True)
    some, entries, found = take(estimates, datasets), np.arange(sample.layout.size), []
    for share in (0.8 * level, level):
        points = parameter_limits(sample[datasets], some, entries, share)[1].swapaxes(0, 1)
        points = np.concatenate([some.last[:, None], points.reshape(len(datasets), -1, len(entries))], 1)[member]
        values = quantity.evaluate(points.reshape(-1, len(entries)), np.repeat(cases, points.shape[1]))[0]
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
    fall = np.where(found.unbounded, 0.0, np.maximum(peak - found.reached, 0))
    return _Visit(
        np.nan_to_num(fall, nan=np.inf, posinf=np.inf), found.status != Status.NOT_CONVERGED, value, found.last
    )


def _search(
    sample: Sample,
    visit: Visit,
    origin: Floats,
    tangent: Floats,
    step: Floats,
    logarithmic: Mask,
    patience: Floats,
    wanted: Mask,
    level: float,
) -> tuple[Floats, Mask, Floats]:
    """For each search: the value at which the root of twice the fall reaches z, whether it never does, and the point.

    That root is nearly linear in the distance, so secants close in quickly. A bracket keeps them safe.
    """
    z, count = normal_quantile(level), len(step)
    value, is_open = np.full(count, np.nan), np.zeros(count, bool)
    inside, outside, sure_outside = np.zeros(count), np.full(count, np.inf), np.ones(count, bool)
    anchor, tangent = origin.copy(), tangent.copy()
    before, root_before, rise_before = np.zeros(count), np.zeros(count), np.zeros(count)
    distance = np.where(logarithmic, np.minimum(z * step, 2.0), z * step)
    left = np.flatnonzero(wanted)
    for turn in range(_MOST_ROUNDS):
        if not len(left):
            break
        at = distance[left]
        start = anchor[left] + tangent[left] * (at - inside[left])[:, None]
        possible = sample.layout.contains(start, strictly=True) | (start == anchor[left])
        found = visit(left, at, np.where(possible.all(1, keepdims=True), start, anchor[left]))
        root = np.sqrt(2 * found.fall)
        within = root < z

        moved = left[within]
        tangent[moved] = ((found.point - anchor[left]) / (at - inside[left])[:, None])[within]
        anchor[moved], inside[moved] = found.point[within], at[within]
        outside[left[~within]], sure_outside[left[~within]] = at[~within], found.certain[~within]
        low, high, rise = inside[left], outside[left], root**2 - root_before[left] ** 2

        hit = (abs(root - z) < _TOLERANCE) & found.certain
        narrow = low > high * (1 - 1e-10)  # the likelihood jumps here, as at the edge of the support
        level_off = (abs(rise) < 1e-4 * (z**2 - root**2)) & (rise <= rise_before[left] + 1e-9) & (at > patience[left])
        endless = np.isinf(high) & ((level_off & (turn >= 2)) | (turn == _MOST_ROUNDS - 1))
        done = hit | narrow | endless
        value[left] = np.where(hit | endless | (narrow & sure_outside[left]), found.value, np.nan)
        is_open[left], anchor[left[hit]] = endless & ~hit, found.point[hit]

        secant = at + (z - root) * (at - before[left]) / (root - root_before[left])
        farthest = np.where(logarithmic[left], at + 3, 4 * at)
        onward = np.where(secant > at, np.minimum(secant, farthest), farthest)
        trusted = (low < secant) & (secant < high) & ((turn < 8) | (turn % 2 == 0))
        distance[left] = np.where(np.isinf(high), onward, np.where(trusted, secant, (low + high) / 2))
        before[left], root_before[left], rise_before[left] = at, root, rise
        left = left[~done]
    return value, is_open, anchor
