"""Profile-likelihood intervals. Each end is a root search, and each step of all of them is one batch of fits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autolik._inference.estimates import Estimates
from autolik._inference.intervals import normal_quantile
from autolik._inference.quantity import Quantity, delta_variance
from autolik._inference.sample import Sample
from autolik._parameters.box import Box
from autolik._search.outcome import Status, take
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
def parameter_limits(sample: Sample, estimates: Estimates, entries: Ints, level: float) -> Floats:
    """(2, datasets, entries). An end that the likelihood does not close is the bound of the domain."""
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
            sample[datasets[some]].maximise(sample.layout, start, fits.free[some] & ~held[some]),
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
    value, is_open = _search(sample, visit, fits.last, tangent, step, line.bounded, patience, wanted, level)
    limits = np.where(is_open, end, np.where(wanted | np.isnan(fits.objective), value, estimate))
    return limits.reshape(2, len(sample.batch), len(entries))


@np.errstate(all="ignore")
def quantity_limits(sample: Sample, estimates: Estimates, quantity: Quantity, level: float) -> Floats:
    """(2, cases). The maximum under a pull on the quantity lies exactly on the profile, wherever it ends up."""
    cases = np.tile(np.arange(len(quantity.datasets)), 2)
    side, datasets = np.repeat([-1, 1], len(quantity.datasets)), quantity.datasets[cases]
    fits, layout = take(estimates, datasets), sample.layout.holding(~estimates.free[0])
    origin, gradient = quantity.evaluate(fits.last, cases)
    variance = delta_variance(gradient, fits.inverse_information)
    regular = ~(fits.no_error & (gradient != 0)).any(1) & (variance > 0)
    step = np.where(regular, np.sqrt(variance), np.maximum(abs(origin), 1e-3) / 8)
    tangent = np.einsum("dij,dj->di", fits.inverse_information, gradient) * (side / variance)[:, None]
    penalty, target = quantity.penalty(layout, sample.specification.log_prior), origin.copy()

    def visit(some: Ints, distance: Floats, start: Floats) -> _Visit:
        target[some] = origin[some] + side[some] * distance
        slack = np.maximum(step[some], distance / 8) / _STIFFNESS
        given = {name: values[cases[some]] for name, values in quantity.given.items()}
        part = sample[datasets[some]]
        part = replace(part, batch=replace(part.batch, given=given | {"<target>": target[some], "<slack>": slack}))
        found = part.maximise(layout, start, fits.free[some], prior=penalty)
        value = quantity.evaluate(found.last, cases[some])[0]
        return _visit(found, fits.objective[some] - np.nan_to_num((value - target[some]) / slack) ** 2 / 2, value)

    constant = (np.where(fits.free, gradient, 0.0) == 0).all(1)
    wanted, unbounded = np.isfinite(fits.objective + origin) & ~constant, np.zeros(len(side), bool)
    patience = np.where(regular, 0.0, 2 * np.maximum(abs(origin), 1))
    value, is_open = _search(
        sample, visit, fits.last, np.where(regular[:, None], tangent, 0.0), step, unbounded, patience, wanted, level
    )
    # A quantity that stays behind its target has reached the end of its own range.
    followed = abs(value - target) < abs(target - origin) / 2
    limits = np.where(
        is_open & followed, side * np.inf, np.where(constant & np.isfinite(fits.objective), origin, value)
    )
    return limits.reshape(2, -1)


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
) -> tuple[Floats, Mask]:
    """For each search, the value at which the root of twice the fall reaches z, and whether it never does.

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
        is_open[left] = endless & ~hit

        secant = at + (z - root) * (at - before[left]) / (root - root_before[left])
        farthest = np.where(logarithmic[left], at + 3, 4 * at)
        onward = np.where(secant > at, np.minimum(secant, farthest), farthest)
        trusted = (low < secant) & (secant < high) & ((turn < 8) | (turn % 2 == 0))
        distance[left] = np.where(np.isinf(high), onward, np.where(trusted, secant, (low + high) / 2))
        before[left], root_before[left], rise_before[left] = at, root, rise
        left = left[~done]
    return value, is_open
