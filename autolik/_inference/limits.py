"""Upper limits by CLs (Read, 2002), with the asymptotic laws of q̃ (Cowan, Cranmer, Gross and Vitells, 2011).

q is twice the fall of the profile likelihood at a value. Its laws need one more number: the q of the data that are
expected if the parameter is on its bound, and the others at their maximum there.
"""

from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import log_ndtr

from autolik._arrays import take
from autolik._fitting.estimates import Status
from autolik._inference.asimov import asimov
from autolik._inference.intervals import normal_quantile
from autolik._inference.maximum import Maximum
from autolik._inference.nulls import Held
from autolik._inference.premises import AT_EDGE
from autolik._parameters.domains import Domain
from autolik._parameters.values import Values
from autolik._types import Floats, Ints, Mask
from autolik._warning import warn_of_nan

_MOST_DOUBLINGS = 60
_NO_BACKGROUND = "on the bound, another parameter has no effect or no estimate. Hold it with fixed="
_NOT_FOUND = "the likelihood could not be maximised, or the density does not integrate to 1"


@np.errstate(all="ignore")
def upper_limits(maximum: Maximum, name: str, level: float) -> Floats:
    problem, fits = maximum.problem, maximum.estimates
    entry, given = _entry(maximum, name, level)
    low, high = problem.layout.bounds.low[entry], problem.layout.bounds.high[entry]

    def held_at(values: Floats) -> Held:
        return Held(Values(values[:, None] * given, given, batched=True))

    background = held_at(np.full(1, low)).fit(maximum)
    impossible = ~(background.value > -np.inf)  # as any count is with no background
    origin = np.where(given, low, np.where(impossible[:, None], fits.last, background.evaluable))
    estimate = np.where(fits.no_estimate[:, entry], fits.last[:, entry], fits.estimate[:, entry])
    expected = Maximum(asimov(problem, origin, fits.free[0]), fits._replace(last=origin))
    peak = held_at(np.full(1, low)).fit(expected).objective

    def excess(values: Floats, datasets: Ints) -> Floats:
        """The log of CLs over that at the limit."""
        falls = []
        for whole, top in [(maximum, fits.objective), (expected, peak)]:
            held = held_at(values).fit(Maximum(whole.problem[datasets], take(whole.estimates, datasets)))
            falls.append(np.maximum(top[datasets] - np.where(held.value == -np.inf, -np.inf, held.objective), 0))
        return np.maximum(_log_cls(2 * falls[0], 2 * falls[1]) - np.log1p(-level), -1e3)

    fitted = np.isfinite(fits.objective)
    reasons = {
        AT_EDGE: fitted & maximum.edge[:, entry],
        _NO_BACKGROUND: fitted & ~impossible & np.isin(background.status, [Status.SINGULAR, Status.NO_MAXIMUM]),
    }
    asked = fitted & ~np.any([*reasons.values()], 0)
    slope = abs(problem.evaluate(fits.last, 1)[:, entry]) if fits.no_error[:, entry].any() else np.ones(len(asked))
    step = np.where(fits.errors[:, entry] > 0, fits.errors[:, entry], np.where(slope > 0, 1 / slope, 1.0))
    limit, inside, outside = np.full(len(asked), np.nan), estimate.copy(), estimate.copy()
    left, closed = np.flatnonzero(asked), np.zeros(len(asked), bool)
    for doubling in range(_MOST_DOUBLINGS):
        if not len(left):
            break
        inside[left] = outside[left]
        outside[left] = np.minimum(estimate[left] + step[left] * 2.0 ** (doubling + 1), (outside[left] + high) / 2)
        found = excess(outside[left], left)
        closed[left], left = found <= 0, left[found > 0]
    limit[left] = high
    if closed.any():

        def beyond_estimate(values: Floats, datasets: Ints) -> Floats:
            """At the estimate itself, CLs is over a half."""
            found, away = np.full(values.size, np.log(0.5 / (1 - level))), (values > estimate[datasets]).ravel()
            if away.any():
                found[away] = excess(values.ravel()[away], datasets.ravel()[away].astype(int))
            return found.reshape(values.shape)

        bracket: Any = inside[closed], outside[closed]
        root = find_root(
            beyond_estimate, bracket, args=(np.flatnonzero(closed),), tolerances={"xrtol": 1e-9, "fatol": 1e-5}
        )
        limit[closed] = np.where(root.success, root.x, np.nan)
    warn_of_nan("the upper limit", {**reasons, _NOT_FOUND: asked & np.isnan(limit)})
    return limit


def _entry(maximum: Maximum, name: str, level: float) -> tuple[int, Mask]:
    layout = maximum.problem.layout
    if normal_quantile(level) and level <= 0.5:
        raise ValueError(f"the level of an upper limit must be over a half, such as 0.95, not {level}")
    given = layout.select([name], "upper_limit")
    entry = int(np.argmax(given))
    if given.sum() > 1:
        raise ValueError(f"an upper limit is of one number, such as {layout.labels[entry]!r}")
    if not maximum.estimates.free[0, entry]:
        raise ValueError(f"{name} was fixed, so it has no upper limit")
    domain = next(domain for _, domain, span in layout if entry < span.stop)
    if type(domain) is not Domain or domain.low == -np.inf:
        raise ValueError(
            f"an upper limit needs a parameter with a lower bound of its own, as al.positive() has, but {name} is "
            f"{domain.describe()}. Use ci(method='profile')"
        )
    return entry, given


def _log_cls(observed: Floats, expected: Floats) -> Floats:
    """The chance of a q as large at the tested value, over that on the bound."""
    root = np.sqrt(np.maximum(expected, 1e-30))
    shift = np.where(observed <= expected, np.sqrt(observed) - root, (observed - expected) / (2 * root))
    return np.where(observed == np.inf, -np.inf, log_ndtr(-shift - root) - log_ndtr(-shift))
