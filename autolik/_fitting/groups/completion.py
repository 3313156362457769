"""What the latent parameters add to the estimates of the common ones, and to their status."""

from collections.abc import Collection
from functools import partial

import numpy as np

from autolik._core.groups.summary import ByLevel
from autolik._fitting.estimates import Estimates, Status
from autolik._matrices import inverse_of
from autolik._problem.pieces import summary_of
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

_PROBE = 0.03  # in standard errors


def completed(problem: Problem, found: Estimates, start: Floats) -> Estimates:
    groups, latent = found.groups, problem.likelihood.latent
    assert groups and latent
    # A search that failed has fled from the levels whose modes were lost. At its start, they show.
    point = np.where((found.status >= Status.NOT_CONVERGED)[:, None], start, found.last)
    summary = summary_of(problem, point, np.nan_to_num(found.masked(found.covariance)), found.no_estimate)
    failed = found.no_estimate.all(1) | found.unbounded
    if len(at := np.flatnonzero(problem.restricted)):
        block = slice(None), at[:, None], at
        found.estimate[:, at] = found.last[:, at] = np.where(failed[:, None], found.last[:, at], summary.restricted)
        found.covariance[block], found.information[block] = summary.covariance, inverse_of(summary.covariance)

    unknown = failed | (found.no_estimate.any(1) & latent.integrated)
    levels = {name: _unless(unknown, one) for name, one in summary.levels.items()}
    own = [] if latent.integrated else list(levels.values())
    profiled = groups.profiled + sum(one.present.sum(1) * one.value.shape[2] for one in own)
    found = _without_vanishing(
        problem, found, _in_any(own, "on_bound", len(problem)) | _in_any(own, "endless", len(problem))
    )
    status = np.where((found.status == Status.BAD_START) & summary.finite, Status.NOT_CONVERGED, found.status)
    return found._replace(
        status=_with_levels(status, own),
        free=found.free | problem.restricted,
        loglik=np.where(summary.unbounded, np.nan, found.loglik),
        groups=groups._replace(profiled=profiled, levels=levels),
    )


def _without_vanishing(problem: Problem, found: Estimates, drifting: Mask) -> Estimates:
    """A parameter that only drifting levels inform has a curvature that is merely what was left of their drift."""
    if not len(at := np.flatnonzero(drifting & found.is_maximum)):
        return found
    vanishing = np.zeros_like(found.free)
    vanishing[at] = (found.errors[at] > 0) & ~values_show(problem[at].flat, found.last[at], found.errors[at])
    status = np.where(vanishing.any(1), Status.SINGULAR, found.status)
    return found._replace(status=status, no_estimate=found.no_estimate | vanishing, no_error=found.no_error | vanishing)


def values_show(problem: Problem, point: Floats, errors: Floats) -> Mask:
    """For each coordinate, whether a short step changes the value about as much as its error says."""
    axes = np.eye(size := point.shape[1])
    steps = _PROBE * np.nan_to_num(errors, posinf=0)[:, None] * np.vstack([np.zeros(size), axes, -axes])
    values = problem.values(point[:, None] + steps)[0]
    changes = abs(values[:, 1:] - values[:, :1]).reshape(len(point), 2, size)
    return (np.isfinite(changes) & (changes > _PROBE**2 / 20)).any(1)


def _in_any(levels: Collection[ByLevel], flag: str, count: int) -> Mask:
    return np.any([np.zeros(count, bool), *((getattr(one, flag) & one.present).any(1) for one in levels)], 0)


def _with_levels(status: Ints, levels: Collection[ByLevel]) -> Ints:
    """In the order of `classify`."""
    in_any = partial(_in_any, levels, count=len(status))
    rule = [
        ((status >= Status.NOT_CONVERGED) | (status == Status.NO_MAXIMUM), status),
        (in_any("endless"), Status.NO_MAXIMUM),
        (in_any("unidentified"), Status.SINGULAR),
        (in_any("on_bound") & (status == Status.CONVERGED), Status.BOUNDARY),
    ]
    return np.select([holds for holds, _ in rule], [np.asarray(found) for _, found in rule], status).astype(np.int8)


def _unless(unknown: Mask, found: ByLevel) -> ByLevel:
    value, error = (np.where(unknown[:, None, None], np.nan, part) for part in (found.value, found.error))
    return found._replace(value=value, error=error)
