"""Evidence on what tests and intervals take for granted: values that can be trusted, and a maximum off any edge."""

import numpy as np

from autolik._arrays import in_groups, join
from autolik._core.wrappers import in_log_likelihood
from autolik._data.batch import FREQUENCY
from autolik._fitting.estimates import Estimates, Status
from autolik._problem.problem import POINTS_PER_CALL, Problem
from autolik._types import Floats, Mask

SWAMPED = "rounding or a failed integral swamps the differences of the log-likelihood. Look for terms that cancel"
AT_EDGE = (
    "the estimate is at an edge of the support or at a jump of the density, where neither the chi-squared law nor "
    "the bootstrap's percentiles hold. fit.bootstrap(kind='parametric') gives the estimator's own distribution"
)

_MOST_NOISE = 4e-3  # in log-likelihood. It moves a z-score, or the end of an interval, by under 0.01 standard errors
_PROBED_FALL = 0.5  # one standard error away, if the likelihood were a parabola
_LEAST_JUMP = 1e-3
_LOG_RANGE = 700.0  # of float64
_NARROWINGS = 8  # each to one gap of a ladder. They leave steps that differ by 2e-9 of their length
_PROBED_VALUES = 2**22  # at once


def is_swamped(statistic: Floats, noise: Floats) -> Mask:
    """Whether twice a difference of log-likelihoods, each with this rounding error, is too vague to give."""
    return ~(noise < _MOST_NOISE * np.sqrt(np.fmax(statistic, 1)))


def rounding_error(problem: Problem, points: Floats) -> Floats:
    """That of the log-likelihood at a flat point for each dataset. It is infinite where the value is unknown."""
    rescaled = FREQUENCY in problem.batch.row_shapes
    noise = _values(problem.wrapped(in_log_likelihood) if rescaled else problem, points[:, None])[1][:, 0]
    return np.where(np.isnan(noise), np.inf, noise)


def _values(problem: Problem, points: Floats) -> tuple[Floats, Floats]:
    """The objective and its rounding error at flat points: (datasets, k, entries)."""
    groups = in_groups(np.arange(len(points)), _PROBED_VALUES // (POINTS_PER_CALL * points.shape[2]))
    return join(*(problem.flat[some].values(points[some]) for some in groups))


def require_as_fitted(problem: Problem, estimates: Estimates) -> None:
    """Where neither data nor model were kept, a change that matters shows in the log-likelihood at the estimates."""
    regular = estimates.status == Status.CONVERGED
    now = problem.evaluate(np.where(regular[:, None], estimates.estimate, np.nan), 0)
    if (changed := regular & np.isfinite(estimates.loglik) & ~np.isclose(now, estimates.loglik, 1e-10, 1e-6)).any():
        noise = rounding_error(problem[changed], estimates.estimate[changed])
        if not (abs(now - estimates.loglik)[changed] < 10 * noise).all():
            raise ValueError("the data that were fitted, or values that the model reads, have since been changed")


def at_edge(problem: Problem, estimates: Estimates) -> Mask:
    """The flat entries in which the likelihood jumps beside its maximum: at an edge of the support, or a change point.

    Their estimates converge as 1/n, and the usual theory fails. At a mere kink, such as a median's, it holds.
    """
    bounds = problem.layout.bounds
    inside = (bounds.low < estimates.estimate) & (estimates.estimate < bounds.high)
    rough = estimates.no_error & ~estimates.no_estimate & inside & (estimates.status != Status.BOUNDARY)[:, None]
    edge = np.zeros_like(rough)
    for entry in np.flatnonzero(rough.any(0)).tolist():
        for some in in_groups(np.flatnonzero(rough[:, entry]), _PROBED_VALUES // (POINTS_PER_CALL * len(bounds.low))):
            edge[some, entry] = np.any([_jumps(problem[some], estimates.last[some], entry, s) for s in (-1, 1)], 0)
    return edge


@np.errstate(all="ignore")
def _jumps(problem: Problem, point: Floats, entry: int, side: int) -> Mask:
    """Close in on where the value first falls by a set amount. Does it get there by a jump?"""
    bounds, peak = problem.layout.bounds, _values(problem, point[:, None])[0]
    bracket = np.tile([-_LOG_RANGE, _LOG_RANGE], (len(point), 1))
    points = np.repeat(point[:, None], POINTS_PER_CALL, 1)
    for _ in range(_NARROWINGS):
        ladder = np.linspace(bracket[:, 0], bracket[:, 1], POINTS_PER_CALL, axis=1)
        points[..., entry] = moved = point[:, entry, None] + side * np.exp(ladder)
        value, noise = _values(problem, points)
        fallen = (value < peak - _PROBED_FALL) & (bounds.low[entry] < moved) & (moved < bounds.high[entry])
        rungs = np.maximum(np.argmax(fallen, 1)[:, None] + [-1, 0], 0)
        bracket, value, noise = (np.take_along_axis(part, rungs, 1) for part in (ladder, value, noise))
    return value[:, 0] - value[:, 1] > _LEAST_JUMP + 10 * noise.sum(1)
