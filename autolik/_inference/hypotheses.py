"""Chi-squared statistics: Wald's, the likelihood ratio and the score's."""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from autolik._arrays import in_groups, join
from autolik._declaration.response import Response
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.maximise import maximise
from autolik._inference.maximum import Maximum
from autolik._inference.premises import AT_EDGE, SWAMPED, is_swamped, rounding_error
from autolik._matrices import diagonal, pairs, quadratic_form
from autolik._parameters.domains import Covariance, Domain, Simplex
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._problem.information import information
from autolik._types import Floats, Ints, Mask
from autolik._warning import Reasons, warn, warn_of_nan

_CLEARLY = 1e-4  # by how much a null must fit better, in twice the log-likelihood, to show a local maximum
_NO_WEIGHT = 1e-7  # how near a search comes to the wall at which the last weight of a simplex is zero
_NO_FALL = 1e-6  # how near a search comes to a maximum on a bound, in the same units

_SEVERAL_BOUNDS = "the null is on several bounds, where no chi-squared law holds for it. Use method='score'"
_SINGULAR = "the covariance of what is tested is singular, as a sandwich is with too few clusters. Test fewer values"
_NO_INFORMATION = "the information under the null is singular, or could not be computed. Use method='lr'"
_NO_SANDWICH = "the sandwich, which scales the statistic, does not hold for what is tested"
_LOCAL = "the null fits better, so the fit is only a local maximum. Fit again with restarts="
_LOST_UNDER_NULL = (
    "under the null another parameter has no effect, so the chi-squared law does not hold. Hold it with fixed=, or "
    "simulate the statistic"
)


def read_null(null: Any, role: str, estimates: Estimates, layout: Layout, batch: bool, each: int = 1) -> Values:
    """With a row for all datasets, or `each` rows for each."""
    values = read_values(null, layout, role, len(estimates.status) * each, batch)
    return checked_null(values, role, estimates.free[0], layout)


def checked_null(values: Values, role: str, free: Mask, layout: Layout) -> Values:
    if not values.given.any():
        raise ValueError(f"{role} must give a value for at least one parameter")
    if (held := values.given & ~free).any():
        raise ValueError(f"{layout.labels[np.argmax(held)]} was fixed, so it cannot be tested")
    values.flat[~require_inside(values.flat, values.given, layout, role, strictly=False)] = np.nan
    return values


def concluded(statistic: Floats, reasons: Reasons, df: int, bounds: Ints) -> tuple[Floats, Floats]:
    """The statistic and its p-value, for nulls on so many bounds. Both are NaN where there is a reason against them."""
    if (bounds == 1).any():
        warn(
            "the null is on a bound of a domain, where the chi-squared law does not hold. "
            "The p-value is from an even mixture of it and the law with a degree of freedom less"
        )
    statistic, bounds = np.where(np.any([*reasons.values()], 0), np.nan, statistic), np.resize(bounds, len(statistic))
    warn_of_nan("the p-value", {**reasons, _SEVERAL_BOUNDS: bounds > 1})
    return statistic, np.where(bounds > 1, np.nan, pvalue(statistic, df, bounds == 1))


def wald(estimates: Estimates, null: Values) -> tuple[Floats, Reasons]:
    """d' V⁻¹ d, for the distance d of the estimates from the null and its covariance V (Wald, 1943)."""
    at = np.flatnonzero(null.given)
    gap, covariance = (estimates.shown - null.flat)[:, at], estimates.masked(estimates.covariance)[:, at[:, None], at]
    statistic = quadratic_form(gap, covariance)
    return statistic, {_SINGULAR: np.isnan(statistic) & np.isfinite(gap + covariance.sum(2)).all(1)}


def restricted(maximum: Maximum, null: Values) -> Estimates:
    """The fits with the null's entries held."""
    problem, estimates = maximum.problem, maximum.estimates
    start, held = np.where(null.given, null.flat, estimates.last), null.given | ~estimates.free[0]
    inside, completed = problem.layout.contains(start, strictly=True), problem.layout.complete(start, held)
    for _, _, span in problem.layout:
        start[:, span] = np.where(inside[:, span].all(1, keepdims=True), start[:, span], completed[:, span])
    start[np.isnan(estimates.objective)] = np.nan
    return maximise(problem, problem.layout.holding(held), start, estimates.free & ~held)


def profile_values(maximum: Maximum, null: Values) -> Floats:
    """The objective at the same number of rows of `null` for each dataset, one dataset after another."""
    datasets = np.repeat(np.arange(len(maximum.problem)), len(null.flat) // len(maximum.problem))

    def of_some(at: Ints) -> tuple[Floats, Mask]:
        held = restricted(some := maximum[datasets[at]], null._replace(flat=null.flat[at]))
        fall, noise = some.estimates.objective - held.objective, rounding_error(some.problem, held.last)
        return held.objective, is_swamped(2 * fall, noise) & ~np.isnan(held.objective)

    value, swamped = join(*map(of_some, in_groups(np.arange(len(datasets)), maximum.refits_at_once)))
    warn_of_nan("the profile", {SWAMPED: swamped})
    return np.where(swamped, np.nan, value)


def likelihood_ratio(maximum: Maximum, null: Values) -> tuple[Floats, Reasons]:
    """Twice the fall from the maximum to that under the null (Wilks, 1938)."""
    estimates, held, inflation = maximum.estimates, restricted(maximum, null), maximum.inflation_toward(null)
    statistic = 2 * (estimates.objective - np.where(held.value == -np.inf, -np.inf, held.objective)) / inflation
    noise = rounding_error(maximum.problem, held.last) / inflation
    asked = ~np.isnan(statistic)
    swamped = asked & is_swamped(statistic, noise)
    reasons = {
        AT_EDGE: (maximum.edge & null.given).any(1),
        SWAMPED: swamped,
        _NO_SANDWICH: np.isnan(inflation) & np.isfinite(estimates.objective + null.flat.sum(1)),
        _LOST_UNDER_NULL: asked & (held.status == Status.SINGULAR) & (held.no_estimate & ~estimates.no_estimate).any(1),
        _LOCAL: ~swamped & (statistic < -_CLEARLY / inflation - 4 * noise),
    }
    unidentified = (estimates.status == Status.SINGULAR) & (estimates.no_estimate & null.given).any(1)
    return np.where(unidentified, np.nan, np.maximum(statistic, 0)), reasons


def score(maximum: Maximum, null: Values) -> tuple[Floats, Reasons]:
    """g' I⁻¹ g, for the score g and the information I at the maximum under the null (Rao, 1948)."""
    problem, estimates = maximum.problem, maximum.estimates
    if problem.declaration.log_prior:
        raise ValueError("the score test is for a model with no log_prior: use method='lr' or 'wald'")
    under_null = restricted(maximum, null)
    free, basis, on_face = _open_directions(problem.layout, problem.searched(estimates.free), under_null)
    # With part of a simplex held, a last weight of zero makes the others rough. Any other roughness is a real kink.
    kinked = (under_null.no_error & ~free & (abs(under_null.estimate) > _NO_WEIGHT)).any(1)
    regular = (under_null.status <= Status.BOUNDARY) | ((under_null.status == Status.NONREGULAR) & on_face & ~kinked)
    point = np.where(regular[:, None], under_null.estimate, np.nan)
    slope = np.where(free, problem.evaluate(point, 1), 0.0)

    def by_curvature(matrix: Floats) -> Floats:
        along = basis.mT @ np.where(pairs(free), matrix, 0.0) @ basis
        held = np.eye(problem.layout.size) * ~basis.any(1)[:, None]
        return np.where(regular, quadratic_form(np.einsum("di,dij->dj", slope, basis), along + held), np.nan)

    if problem.declaration.response and not problem.declaration.has_latent:
        found = information(problem, point, free, Response.of(problem.declaration, "the score test"))
        statistic, curvature = (np.einsum("di,dij->dj", slope, found.root) ** 2).sum(1), found.matrix
        statistic = np.where((found.objection == "") & ~found.singular, statistic, np.nan)
        statistic = np.where(on_face, by_curvature(curvature), statistic) if on_face.any() else statistic
    else:
        statistic = by_curvature(curvature := problem.evaluate(point, 2))
    # Terms that cancel in the value have slopes of about their size over the parameter's.
    with np.errstate(all="ignore"):
        relative_error = 1 / (abs(point) * np.sqrt(diagonal(curvature)))
        noise = rounding_error(problem, point) * np.fmin(relative_error, 1).max(1, where=free, initial=0)
    asked, inflation = ~np.isnan(statistic), maximum.inflation_toward(null)
    reasons = {
        AT_EDGE: (maximum.edge & null.given).any(1),
        SWAMPED: asked & is_swamped(statistic, noise),
        _NO_SANDWICH: asked & np.isnan(inflation),
        _NO_INFORMATION: regular & ~asked,
        _LOST_UNDER_NULL: (under_null.status == Status.SINGULAR) & (estimates.status != Status.SINGULAR),
    }
    return statistic / inflation, reasons


def _open_directions(layout: Layout, free: Mask, under_null: Estimates) -> tuple[Mask, Floats, Mask]:
    """The entries that can move from the fit under the null, and as columns the directions in which they can.

    Where the last weight of a simplex is zero, the others can move only against each other. Also returns where that is.
    """
    moving, on_face = free & ~under_null.no_error, np.zeros(len(free), bool)
    basis = np.eye(layout.size) * moving[:, None]
    for _, domain, span in layout:
        if isinstance(domain, Simplex):
            weights = domain.unflatten(under_null.estimate[:, span])
            for dataset in np.flatnonzero((weights[:, -1] < _NO_WEIGHT) & free[:, span].any(1)):
                moving[dataset, span] = free[dataset, span] & (weights[dataset, :-1] >= _NO_WEIGHT)
                directions = np.diag(moving[dataset, span].astype(float))
                directions[np.argmax(weights[dataset, :-1] * moving[dataset, span])] -= moving[dataset, span]
                basis[dataset, span, span], on_face[dataset] = directions, True
    return moving, basis, on_face


def bounds_met(layout: Layout, null: Values) -> Ints:
    """How many bounds of their domains the values of each null lie on."""
    flat, count = layout.complete(null.flat, null.given), np.zeros(len(null.flat), int)
    on_bound = layout.contains(flat) & ~layout.contains(flat, strictly=True)
    for _, domain, span in layout:
        if type(domain) is Domain:
            count += (on_bound & null.given)[:, span].sum(1)
        elif null.given[span].any():  # a singular covariance is at a curved edge, which is like several bounds
            count += on_bound[:, span].sum(1) * (2 if isinstance(domain, Covariance) else 1)
    return count


def pvalue(statistic: Floats, df: int | Ints, on_bound: Mask | bool = False) -> Floats:
    """On a bound, the estimate stays there half the time, with a degree of freedom less (Self and Liang, 1987)."""
    plain = np.asarray(chdtrc(df, statistic), float)
    if not np.any(on_bound):
        return plain
    fewer = np.where(np.greater(df, 1), chdtrc(np.maximum(df - 1, 1), statistic), statistic < _NO_FALL)
    return np.where(on_bound, (plain + fewer) / 2, plain)
