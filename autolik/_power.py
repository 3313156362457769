"""The chance that a test rejects its null, when the parameters have other values."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from autolik._data.axes import Axes
from autolik._fit import Fit
from autolik._fitting.fit import fit_from
from autolik._inference.nulls import bounds_met, checked_null
from autolik._matrices import quadratic_form
from autolik._parameters.values import Values, read_values
from autolik._planning.bounds import Bounds, Truth
from autolik._planning.simulation import simulate, with_responses
from autolik._seeds import generator
from autolik._types import Floats, Mask

_CERTAIN = 1e6  # a noncentrality at which the power has long been 1


class Wald(NamedTuple):
    """Its statistic tends to a chi-squared law, whose noncentrality is the statistic at the truth (Wald, 1943)."""

    bounds: Bounds
    noncentrality: Floats
    df: int
    one_sided: Mask  # the null is on a bound, where `Fit.test` halves its p-value
    alpha: float

    @classmethod
    def of(cls, truth: Truth, null: Any, n: Any, alpha: float, seed: Any) -> Wald:
        values = _read_null(truth, null, alpha)
        at, met = np.flatnonzero(values.given), bounds_met(truth.layout, values)
        if len(at) > 1 and met.any():
            raise ValueError("a null of several values that is on a bound has no chi-squared law: use replicates=")
        bounds = Bounds.of(truth, n, seed)
        gap, covariance = (bounds.point - values.flat)[:, at], bounds.information.inverse[:, at[:, None], at]
        return cls(bounds, quadratic_form(gap, covariance), len(at), met > 0, alpha)

    def power(self) -> Any:
        if self.df == 1:  # the normal law keeps its digits at any size
            shift, critical = np.sqrt(self.noncentrality), -special.ndtri(self.alpha / (2 - self.one_sided))
            return self.bounds.shown(special.ndtr(shift - critical) + special.ndtr(-shift - critical) * ~self.one_sided)
        shifted = np.minimum(self.noncentrality, _CERTAIN)
        return self.bounds.shown(1 - special.chndtr(special.chdtri(self.df, self.alpha), self.df, shifted))

    def rows_needed(self, power: float, rows: Any) -> Any:
        """If so many rows give the present noncentrality, which grows in proportion."""
        if not self.alpha < power < 1:
            raise ValueError(f"power must lie between alpha, which is {self.alpha}, and 1, but is {power}")
        if not self.noncentrality.all():
            raise ValueError("the null is true at these params, so no sample size gives more power than alpha")
        both_sides = special.chndtrinc(special.chdtri(self.df, self.alpha), self.df, 1 - power)
        needed = np.where(self.one_sided, (special.ndtri(power) - special.ndtri(self.alpha)) ** 2, both_sides)
        return self.bounds.whole(rows * needed / self.noncentrality)


def simulated_power(truth: Truth, null: Any, n: Any, alpha: float, replicates: int, method: str, seed: Any) -> Any:
    """The share of simulated datasets that `Fit.test` rejects. One with no p-value does not count as rejected."""
    if not isinstance(replicates, int | np.integer) or replicates < 1:
        raise ValueError(f"replicates must be a whole number from 1 up, not {replicates!r}")
    values, layout, rng = _read_null(truth, null, alpha), truth.layout, generator(seed)
    count = truth.cases(n)
    points, nulls = (np.broadcast_to(flat, (count, layout.size)) for flat in (truth.point, values.flat))
    sizes = np.broadcast_to(np.array(n, object), count)

    def share(case: int) -> float:
        if np.isnan(points[case] + nulls[case]).any():
            return np.nan
        design = truth.design[np.array([case % len(truth.design)])]
        responses = simulate(design, truth.response, points[None, case], sizes[case], replicates, rng, truth.free)
        problem = with_responses(design, responses)
        estimates = fit_from(problem, np.tile(truth.start(points[case]), (replicates, 1)), truth.free)
        tested = {layout.labels[at]: nulls[case, at] for at in np.flatnonzero(values.given)}
        test = Fit._of(problem, estimates, Axes.numbered(replicates)).test(tested, method)
        return float(np.mean(test.pvalue < alpha))

    found = np.array(list(map(share, range(count))))
    return found if truth.batched or np.ndim(n) else found[0]


def _read_null(truth: Truth, null: Any, alpha: float) -> Values:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, but is {alpha}")
    values = read_values(null, truth.layout, "null", len(truth.point), truth.batched)
    return checked_null(values, "null", truth.free, truth.layout)
