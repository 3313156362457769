"""Chi-squared statistics: Wald's, the likelihood ratio, the score's, and White's for the information equality."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import chdtrc

from autolik._arrays import eigh
from autolik._core.moments import Local, Observed, Quadrature
from autolik._fitting.estimates import Estimates
from autolik._inference.covariance import quadratic_form
from autolik._inference.maximum import Maximum
from autolik._inference.premises import SWAMPED, is_swamped, rounding_error
from autolik._inference.sample import Sample
from autolik._law.response import Response
from autolik._parameters.domains import Covariance, Domain, Simplex
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values
from autolik._problem.evaluation import evaluate
from autolik._problem.information import average, expectation, information
from autolik._search.outcome import Status
from autolik._types import Floats, Ints, Mask
from autolik._warning import Reasons

_MOST_CHECKED = 20  # parameters; the check has a term for each pair
_CLEARLY = 1e-4  # by how much a null must fit better, in twice the log-likelihood, to show a local maximum
_NO_WEIGHT = 1e-7  # how near a search comes to the wall at which the last weight of a simplex is zero
_NO_FALL = 1e-6  # how near a search comes to a maximum on a bound, in the same units

SEVERAL_BOUNDS = "the null is on several bounds, where no chi-squared law holds for it. Use method='score'"
_SINGULAR = "the covariance of what is tested is singular, as a sandwich is with too few clusters. Test fewer values"
_NO_INFORMATION = "the information under the null is singular, or could not be computed. Use method='lr'"
_NO_SANDWICH = "the sandwich, which scales the statistic, does not hold for what is tested"
_LOCAL = "the null fits better, so the fit is only a local maximum. Fit again with restarts="
_LOST_UNDER_NULL = (
    "under the null another parameter has no effect, so the chi-squared law does not hold. Hold it with fixed=, or "
    "simulate the statistic"
)


def wald(estimates: Estimates, null: Values) -> tuple[Floats, Reasons]:
    at = np.flatnonzero(null.given)
    gap, covariance = (estimates.shown - null.flat)[:, at], estimates.masked(estimates.covariance)[:, at[:, None], at]
    statistic = quadratic_form(gap, covariance)
    return statistic, {_SINGULAR: np.isnan(statistic) & np.isfinite(gap + covariance.sum(2)).all(1)}


def restricted(maximum: Maximum, null: Values) -> Estimates:
    """The fits with the null's entries held."""
    sample, estimates = maximum.sample, maximum.estimates
    start, held = np.where(null.given, null.flat, estimates.last), null.given | ~estimates.free[0]
    inside, completed = sample.layout.contains(start, strictly=True), sample.layout.complete(start, held)
    for _, _, span in sample.layout:
        start[:, span] = np.where(inside[:, span].all(1, keepdims=True), start[:, span], completed[:, span])
    start[np.isnan(estimates.objective)] = np.nan
    return sample.maximise(sample.layout.holding(held), start, estimates.free & ~held)


def profile_values(maximum: Maximum, null: Values) -> tuple[Floats, Mask]:
    """The objective with the null's entries held, and whether rounding swamps its fall from the maximum."""
    held = restricted(maximum, null)
    fall, noise = maximum.estimates.objective - held.objective, rounding_error(maximum.sample, held.last)
    swamped = is_swamped(2 * fall, noise) & ~np.isnan(held.objective)
    return np.where(swamped, np.nan, held.objective), swamped


def likelihood_ratio(maximum: Maximum, null: Values) -> tuple[Floats, Reasons]:
    estimates, held, inflation = maximum.estimates, restricted(maximum, null), maximum.inflation_toward(null)
    statistic = 2 * (estimates.objective - np.where(held.reached == -np.inf, -np.inf, held.objective)) / inflation
    noise = rounding_error(maximum.sample, held.last) / inflation
    asked = ~np.isnan(statistic)
    swamped = asked & is_swamped(statistic, noise)
    reasons = {
        SWAMPED: swamped,
        _NO_SANDWICH: np.isnan(inflation) & np.isfinite(estimates.objective + null.flat.sum(1)),
        _LOST_UNDER_NULL: asked & (held.status == Status.SINGULAR) & (held.no_estimate & ~estimates.no_estimate).any(1),
        _LOCAL: ~swamped & (statistic < -_CLEARLY / inflation - 4 * noise),
    }
    unidentified = (estimates.status == Status.SINGULAR) & (estimates.no_estimate & null.given).any(1)
    return np.where(unidentified, np.nan, np.maximum(statistic, 0)), reasons


def score(maximum: Maximum, null: Values) -> tuple[Floats, Reasons]:
    sample, estimates = maximum.sample, maximum.estimates
    if sample.specification.log_prior:
        raise ValueError("the score test is for a model with no log_prior: use method='lr' or 'wald'")
    under_null = restricted(maximum, null)
    free, basis, on_face = _open_directions(sample.layout, estimates.free, under_null)
    # With part of a simplex held, a last weight of zero makes the others rough. Any other roughness is a real kink.
    kinked = (under_null.no_error & ~free & (abs(under_null.estimate) > _NO_WEIGHT)).any(1)
    regular = (under_null.status <= Status.BOUNDARY) | ((under_null.status == Status.NONREGULAR) & on_face & ~kinked)
    point = np.where(regular[:, None], under_null.estimate, np.nan)
    slope = np.where(free, evaluate(sample, point, 1)[0], 0.0)

    def by_curvature(matrix: Floats) -> Floats:
        along = basis.mT @ np.where(free[:, None] & free[..., None], matrix, 0.0) @ basis
        held = np.eye(sample.layout.size) * ~basis.any(1)[:, None]
        return np.where(regular, quadratic_form(np.einsum("di,dij->dj", slope, basis), along + held), np.nan)

    if sample.specification.response:
        found = information(sample, point, free, expectation(Response.of(sample.specification, "the score test")))
        statistic, curvature = (np.einsum("di,dij->dj", slope, found.root) ** 2).sum(1), found.matrix
        statistic = np.where((found.objection == "") & ~found.singular, statistic, np.nan)
        statistic = np.where(on_face, by_curvature(curvature), statistic) if on_face.any() else statistic
    else:
        statistic = by_curvature(curvature := evaluate(sample, point, 2)[0])
    # Terms that cancel in the value have slopes of about their size over the parameter's.
    with np.errstate(all="ignore"):
        relative_error = 1 / (abs(point) * np.sqrt(np.diagonal(curvature, axis1=1, axis2=2)))
        noise = rounding_error(sample, point) * np.fmin(relative_error, 1).max(1, where=free, initial=0)
    asked, inflation = ~np.isnan(statistic), maximum.inflation_toward(null)
    reasons = {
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
    """On one bound, the estimate stays there half of the time, and a degree of freedom is lost (Self and Liang)."""
    plain = np.asarray(chdtrc(df, statistic), float)
    if not np.any(on_bound):
        return plain
    fewer = np.where(np.greater(df, 1), chdtrc(np.maximum(df - 1, 1), statistic), statistic < _NO_FALL)
    return np.where(on_bound, (plain + fewer) / 2, plain)


def _with_discrepancy(local: Local) -> jax.Array:
    pairs = np.tril_indices(len(local.score))
    return jnp.concatenate([local.score, (jnp.outer(local.score, local.score) + local.hessian())[pairs]])


def _fourth_power(y: jax.Array, score: jax.Array) -> jax.Array:
    return score**4


@np.errstate(all="ignore")
def information_equality(sample: Sample, estimates: Estimates) -> tuple[Floats, Ints]:
    """White's statistic and its degrees of freedom. The variance is the model's own, if it has a scalar response."""
    sample.require_rows("the check of the information equality")
    size, specification = sample.layout.size, sample.specification
    if size > _MOST_CHECKED or not sample.is_plain:
        raise ValueError(
            f"the check is for plain fits of up to {_MOST_CHECKED} parameters, with no weights or log_prior"
        )
    point = np.where((estimates.status == Status.CONVERGED)[:, None], estimates.estimate, np.nan)
    root = information(sample, point, estimates.free, Observed()).root * np.sqrt(estimates.n)[:, None, None]
    observed, _ = average(sample, point, root, Observed(), _with_discrepancy)
    square: Any = observed.square
    if specification.has_scalar_response:
        response = Response(specification, (*specification.response,))
        expected, _ = average(sample, point, root, Quadrature(response, _fourth_power), _with_discrepancy)
        exact = np.maximum(expected.error, expected.lost_mass) < 1e-4 * expected.n
        square = np.where(exact[:, None, None], expected.square, np.nan)

    def inverse(matrix: Floats) -> tuple[Floats, Ints]:
        eigenvalues, vectors = eigh(matrix)
        kept = eigenvalues > 1e-8 * estimates.n[:, None]
        return vectors / np.where(kept, eigenvalues, np.inf)[:, None] @ vectors.mT, kept.sum(1)

    # Estimating the parameters takes away the part of the discrepancy that goes with the score.
    cross = square[:, size:, :size]
    precision, df = inverse(square[:, size:, size:] - cross @ inverse(square[:, :size, :size])[0] @ cross.mT)
    discrepancy = observed.mean[:, size:]
    return np.where(df > 0, np.einsum("di,dij,dj->d", discrepancy, precision, discrepancy), np.nan), df
