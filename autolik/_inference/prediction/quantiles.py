"""Quantiles, by Newton's method on the normal score Φ⁻¹(F(y)), which is nearly linear. A bracket keeps it safe."""

import numpy as np
from scipy.special import ndtri_exp

from autolik._declaration.response import Response
from autolik._inference.prediction.laws import Fault, Found, OfLaw, has_tails
from autolik._inference.prediction.rows import Rows
from autolik._law.law import interior
from autolik._law.summaries import Moments, Tails, is_listed
from autolik._parameters.box import Box
from autolik._types import Floats, Ints

_MOST_ROUNDS = 200
_TRUSTED_ROUNDS = 8  # after which every other step is a safe one
_NEAR = 1e-5  # in the score. The last step, which is not checked, leaves the square of this
_TIE = 1e-9  # a step of a discrete law that ends just at the probability
_LONGEST_LOG_STEP = 8.0
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


def normal_score(log_below: Floats, log_above: Floats) -> Floats:
    """From the smaller tail, for its digits."""
    return np.where(log_below < log_above, 1, -1) * ndtri_exp(np.minimum(log_below, log_above))


@np.errstate(all="ignore")
def scored(tails: Found) -> tuple[Floats, Floats, Floats]:
    """The normal score, its slope in the response, and its gradient in the parameters."""
    below, above, log_density = tails.values.T
    z = normal_score(below, above)
    log_stretch = z**2 / 2 + _LOG_ROOT_TWO_PI
    of_smaller = np.where((below < above)[:, None], tails.gradient[:, 0], -tails.gradient[:, 1])
    return z, np.exp(log_density + log_stretch), of_smaller * np.exp(np.minimum(below, above) + log_stretch)[:, None]


@np.errstate(all="ignore")
def quantiles(
    rows: Rows, response: Response, target: Floats, start: Floats | None = None, near: float = _NEAR
) -> tuple[Floats, Ints]:
    """The least response whose normal score reaches each row's target, and any fault."""
    support, count, discrete = response.support, len(rows), response.support.discrete
    y, reach = _guess(rows, response, target) if start is None else (start.copy(), np.ones(count))
    low, high = np.full(count, support.low - float(discrete)), np.full(count, float(support.high))
    y = np.clip(np.round(y), low + 1, high - 1) if discrete else y
    fault, left = np.where(np.isnan(target + y), Fault.MISSING, Fault.NONE), np.flatnonzero(~np.isnan(target + y))
    for turn in range(_MOST_ROUNDS):
        if not len(left):
            break
        at, tails = y[left], (rows if len(left) == count else rows[left]).evaluate(OfLaw(response, Tails()), y[left])
        (z, slope, _), fault[left] = scored(tails), tails.fault
        miss = target[left] - z
        short = miss > _TIE * discrete
        low[left], high[left] = lower, upper = np.where(short, at, low[left]), np.where(short, high[left], at)
        side, open_ended = (
            np.where(short, 1, -1),
            np.where(short, upper >= support.high, lower <= support.low - discrete),
        )
        if discrete:
            newton = at + np.ceil(np.clip(miss / slope, -16 * (1 + abs(at)), 16 * (1 + abs(at))))
            newton, outward = (
                np.clip(newton, lower + 1, upper - 1),
                np.clip(at + side * np.ceil(reach[left]), lower + 1, upper - 1),
            )
            middle, done, answer = np.floor((lower + upper) / 2), upper - lower <= 1, upper
        else:
            line = Box(*np.repeat([[float(support.low)], [support.high]], len(left), 1))
            longest = np.where(line.bounded, _LONGEST_LOG_STEP, np.inf)
            newton = line.move(at, np.clip(miss / slope / line.slope(at), -longest, longest))
            outward, middle = line.move(at, side * np.minimum(reach[left], longest)), (lower + upper) / 2
            hit = abs(miss) < near
            done, answer = hit | (upper - lower <= 4 * np.spacing(abs(at))), np.where(hit & (slope > 0), newton, at)
        trusted = (lower < newton) & (newton < upper) & ((turn < _TRUSTED_ROUNDS) | (turn % 2 == 0))
        y[left] = np.where(done, answer, np.where(trusted, newton, np.where(open_ended, outward, middle)))
        reach[left] *= np.where(trusted, 1, 4)
        left = left[~done & (tails.fault == Fault.NONE)]
    fault[left] = Fault.INACCURATE
    return np.where(fault == Fault.NONE, y, np.nan), fault


def _guess(rows: Rows, response: Response, target: Floats) -> tuple[Floats, Floats]:
    """And a first step. A formula holds far out in its tails, where a quadrature would have to work hard."""
    support = response.support
    guess, step = np.full(len(rows), interior(support)), np.ones(len(rows))
    if has_tails(response) or is_listed(support):
        return guess, step
    mean, square = rows.attempt(OfLaw(response, Moments(2), rough=True), 0.0).values.T
    spread = np.sqrt(np.fmax(square - mean**2, 0))
    for better in (mean, mean + target * spread):
        guess = np.where((support.low < better) & (better < support.high), better, guess)
    in_units = support.discrete or support.low == -support.high == -np.inf
    return guess, np.where(in_units & (spread > 0) & (spread < np.inf), spread, step)
