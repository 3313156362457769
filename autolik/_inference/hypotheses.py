"""Chi-squared statistics: Wald's, the likelihood ratio and the score's."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from autolik._arrays import in_groups, join
from autolik._declaration.response import Response
from autolik._fitting.estimates import Estimates, Status
from autolik._inference.maximum import Maximum
from autolik._inference.nulls import Held, Null
from autolik._inference.premises import AT_EDGE, SWAMPED, is_swamped, rounding_error
from autolik._matrices import diagonal, pairs, quadratic_form
from autolik._parameters.domains import Simplex
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values
from autolik._problem.information import information
from autolik._types import Floats, Ints, Mask
from autolik._warning import Reasons, warn, warn_of_nan

SIDES = {"two-sided": 0, "greater": 1, "less": -1}
CLEARLY = 1e-4  # by how much a null must fit better, in twice the log-likelihood, to show a local maximum
LOCAL = "the null fits better, so the fit is only a local maximum. Fit again with restarts="

_NO_WEIGHT = 1e-7  # how near a search comes to the wall at which the last weight of a simplex is zero
_NO_FALL = 1e-6  # how near a search comes to a maximum on a bound, in twice the log-likelihood

_SEVERAL_BOUNDS = (
    "the null is on several bounds, where no chi-squared law holds for it. Use method='score', or replicates="
)
_SINGULAR = "the covariance of what is tested is singular, as a sandwich is with too few clusters. Test fewer values"
_NO_INFORMATION = "the information under the null is singular, or could not be computed. Use method='lr'"
_NO_SANDWICH = "the sandwich, which scales the statistic, does not hold for what is tested"
_NO_FIT = "no maximum was found under the null. It may be that no values of the parameters meet it"
_LOST_UNDER_NULL = (
    "under the null another parameter has no effect, so the chi-squared law does not hold. Hold it with fixed=, or "
    "use method='lr' with replicates="
)


class Statistic(NamedTuple):
    value: Floats
    faults: Reasons  # against the value itself
    irregular: Reasons  # against its chi-squared law, which a simulation does without

    def unless(self, reasons: Reasons) -> Floats:
        return np.where(np.any([*reasons.values()], 0), np.nan, self.value)


def concluded(found: Statistic, df: int, bounds: Ints, sign: Floats | None = None) -> tuple[Floats, Floats]:
    """The statistic and its p-value, for nulls on so many bounds. Both are NaN where there is a reason against them.

    A one-sided test has a `sign`, which is positive where the estimate lies on the side of the alternative.
    """
    reasons = {**found.irregular, **found.faults}
    statistic, bounds = found.unless(reasons), np.resize(bounds, len(found.value))
    if (bounds == 1).any() and sign is None:
        warn(
            "the null is on a bound of a domain, where the chi-squared law does not hold. "
            "The p-value is from an even mixture of it and the law with a degree of freedom less"
        )
    warn_of_nan("the p-value", {**reasons, _SEVERAL_BOUNDS: bounds > 1})
    chance = pvalue(statistic, df, bounds == 1) if sign is None else ndtr(-sign * np.sqrt(statistic))
    return statistic, np.where(bounds > 1, np.nan, chance)


def pvalue(statistic: Floats, df: int | Ints, on_bound: Mask | bool = False) -> Floats:
    """On a bound, the estimate stays there half the time, with a degree of freedom less (Self and Liang, 1987)."""
    plain = np.asarray(chdtrc(df, statistic), float)
    if not np.any(on_bound):
        return plain
    fewer = np.where(np.greater(df, 1), chdtrc(np.maximum(df - 1, 1), statistic), statistic < _NO_FALL)
    return np.where(on_bound, np.where(statistic < _NO_FALL, 1.0, (plain + fewer) / 2), plain)


def direction(estimates: Estimates, null: Null) -> Floats:
    """On which side of a single null the estimate lies. One that is on it, at a bound, was pushed outward."""
    gap = null.gap(np.where(estimates.no_estimate, estimates.last, estimates.estimate))[:, 0]
    return np.sign(np.where(gap == 0, -null.gap(estimates.last)[:, 0], gap))


def wald(estimates: Estimates, null: Null) -> Statistic:
    """d' V⁻¹ d, for the distance d of the estimates from the null and its covariance V (Wald, 1943)."""
    known = ~(estimates.no_estimate & null.concerns(estimates)).any(1, keepdims=True)
    gap = np.where(known, null.gap(estimates.estimate), np.nan)
    covariance = null.spread(estimates.estimate, estimates.masked(estimates.covariance))
    on_null = (gap == 0).all(1) & (estimates.status == Status.BOUNDARY)  # which takes no standard error
    statistic = np.where(on_null, 0.0, quadratic_form(gap, covariance))
    return Statistic(statistic, {_SINGULAR: np.isnan(statistic) & np.isfinite(gap + covariance.sum(2)).all(1)}, {})


def profile_values(maximum: Maximum, null: Values) -> Floats:
    """The objective at the same number of rows of `null` for each dataset, one dataset after another."""
    datasets = np.repeat(np.arange(len(maximum.problem)), len(null.flat) // len(maximum.problem))

    def of_some(at: Ints) -> tuple[Floats, Mask]:
        held = Held(null._replace(flat=null.flat[at])).fit(some := maximum[datasets[at]])
        fall, noise = some.estimates.objective - held.objective, rounding_error(some.problem, held.last)
        return held.objective, is_swamped(2 * fall, noise) & ~np.isnan(held.objective)

    value, swamped = join(*map(of_some, in_groups(np.arange(len(datasets)), maximum.refits_at_once)))
    warn_of_nan("the profile", {SWAMPED: swamped})
    return np.where(swamped, np.nan, value)


@np.errstate(all="ignore")
def inflation_toward(maximum: Maximum, null: Null) -> Floats:
    estimates = maximum.estimates
    if maximum.sandwich is None:
        return np.ones(len(estimates.status))
    gap = null.gap(estimates.shown)
    gap[(gap == 0).all(1)] = 1  # with no fall, any direction will do
    curved, robust = (null.spread(estimates.estimate, matrix) for matrix in (estimates.covariance, maximum.sandwich))
    return quadratic_form(gap, curved) / quadratic_form(gap, robust)


def likelihood_ratio(maximum: Maximum, null: Null) -> Statistic:
    """Twice the fall from the maximum to that under the null (Wilks, 1938)."""
    estimates, held, inflation = maximum.estimates, null.fit(maximum), inflation_toward(maximum, null)
    statistic = 2 * (estimates.objective - np.where(held.value == -np.inf, -np.inf, held.objective)) / inflation
    noise, tested = rounding_error(maximum.problem, held.last) / inflation, null.concerns(estimates)
    asked = ~np.isnan(statistic)
    swamped = asked & is_swamped(statistic, noise)
    faults = {
        SWAMPED: swamped,
        _NO_SANDWICH: np.isnan(inflation) & np.isfinite(estimates.objective + null.gap(estimates.last).sum(1)),
        _NO_FIT: ~asked & (held.status == Status.NOT_CONVERGED),
        LOCAL: ~swamped & (statistic < -CLEARLY / inflation - 4 * noise),
    }
    irregular = {
        AT_EDGE: (maximum.edge & tested).any(1),
        _LOST_UNDER_NULL: asked & (held.status == Status.SINGULAR) & (held.no_estimate & ~estimates.no_estimate).any(1),
    }
    unidentified = (estimates.status == Status.SINGULAR) & (estimates.no_estimate & tested).any(1)
    return Statistic(np.where(unidentified, np.nan, np.maximum(statistic, 0)), faults, irregular)


def score(maximum: Maximum, null: Null) -> Statistic:
    """g' I⁻¹ g, for the score g and the information I at the maximum under the null (Rao, 1948)."""
    problem, estimates = maximum.problem, maximum.estimates
    if problem.declaration.log_prior:
        raise ValueError("the score test is for a model with no log_prior: use method='lr' or 'wald'")
    under_null = null.fit(maximum)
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
    asked, inflation = ~np.isnan(statistic), inflation_toward(maximum, null)
    faults = {
        SWAMPED: asked & is_swamped(statistic, noise),
        _NO_SANDWICH: asked & np.isnan(inflation),
        _NO_INFORMATION: regular & ~asked,
        _NO_FIT: under_null.status == Status.NOT_CONVERGED,
        _LOST_UNDER_NULL: (under_null.status == Status.SINGULAR) & (estimates.status != Status.SINGULAR),
    }
    return Statistic(statistic / inflation, faults, {AT_EDGE: (maximum.edge & null.concerns(estimates)).any(1)})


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
