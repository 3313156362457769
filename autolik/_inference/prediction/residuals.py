"""How far each response lies from its fitted law."""

from typing import NamedTuple

import numpy as np

from autolik._declaration.response import Response
from autolik._inference.prediction.laws import Fault, OfLaw, has_tails
from autolik._inference.prediction.predictions import Feature
from autolik._inference.prediction.quantiles import normal_score
from autolik._inference.prediction.rows import Rows
from autolik._law.summaries import Tails
from autolik._types import Floats, Ints

KINDS = ("quantile", "pearson", "response")

_STEP = 1e-5  # relative, of a difference that shows a tail's slope


class Steps(NamedTuple):
    """The part of its distribution function that each response covers: the logs of both tails, at both ends.

    The ends differ for a count and for a censored response.
    """

    start: Floats  # (rows, 2)
    stop: Floats
    fault: Ints

    @classmethod
    def of(cls, rows: Rows, response: Response, low: Floats, high: Floats) -> Steps:
        return rows.in_blocks(lambda rows, low, high: _steps(rows, response, low, high), low, high)

    def normal_scores(self, shares: Floats) -> Floats:
        """At these shares of the way down each step: Dunn and Smyth's (1996) residuals, if they are uniform."""
        with np.errstate(all="ignore"):
            between = np.logaddexp(self.stop + np.log1p(-shares)[:, None], self.start + np.log(shares)[:, None])
        return normal_score(*np.where(self.start == self.stop, self.stop, between).T)


def standardised(rows: Rows, response: Response, y: Floats, scaled: bool) -> tuple[Floats, Ints]:
    """The distance from the mean, in standard deviations if it is `scaled`, and any fault."""
    found = rows.in_blocks(Feature(response, "mean"))
    if not scaled:
        return y - found.values[:, 0], found.fault
    variance = rows.in_blocks(Feature(response, "variance"))
    with np.errstate(all="ignore"):
        gap = y - found.values[:, 0]
        return np.where(gap == 0, 0.0, gap / np.sqrt(variance.values[:, 0])), variance.fault


@np.errstate(all="ignore")
def _steps(rows: Rows, response: Response, low: Floats, high: Floats) -> Steps:
    tails, discrete = OfLaw(response, Tails()), response.support.discrete
    found = rows.evaluate(tails, np.where(np.isnan(low), np.nan, high))
    start, stop, fault = found.values[:, :2].copy(), found.values[:, :2].copy(), found.fault.copy()
    if (wide := (low < high) | discrete).any():
        before = rows[wide].evaluate(tails, np.ceil(low[wide]) - 1 if discrete else low[wide])
        start[wide], fault[wide] = before.values[:, :2], np.maximum(fault[wide], before.fault)
    # A density may censor rows by a column of its own, of which its tails know nothing. It then equals one of them.
    for side, whole in enumerate(([-np.inf, 0.0], [0.0, -np.inf]) if has_tails(response) else ()):
        tail = found.values[:, side]
        if len(at := np.flatnonzero(~wide & (tail < 0) & (abs(found.values[:, 2] - tail) < -1e-9 * tail))):
            step = _STEP * np.maximum(abs(high[at]), _STEP)
            slope = (rows[at].evaluate(tails, high[at] + step).values[:, side] - tail[at]) / step
            (stop if side else start)[at[abs(abs(slope) - 1) > 100 * _STEP]] = whole
    lost = (fault != Fault.NONE)[:, None]
    return Steps(np.where(lost, np.nan, start), np.where(lost, np.nan, stop), fault)
