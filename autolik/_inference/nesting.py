"""The fit of a smaller model as a null: where it lies within the larger, if that can be found."""

from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from autolik._arrays import take
from autolik._fitting.estimates import Estimates
from autolik._inference.hypotheses import CLEARLY, Statistic
from autolik._inference.maximum import Maximum
from autolik._inference.nulls import Held
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values
from autolik._types import Floats, Mask

_MOST_TRIED = 8  # sets of entries to hold
_COMPARED = 16  # datasets
_SAME = 1e-5  # between two maxima of a log-likelihood
_SAME_INTEGRAL = 0.02  # and between two that quadratures gave
_BETTER = "the smaller model fits better. Either it is not a special case of this one, or this is a local maximum"


class Smaller(NamedTuple):
    layout: Layout
    estimates: Estimates
    df: int

    @classmethod
    def of(cls, layout: Layout, estimates: Estimates, larger: Estimates) -> Smaller:
        fewer = larger.parameters - estimates.parameters
        fewer = np.unique(fewer[known] if (known := np.isfinite(larger.loglik + estimates.loglik)).any() else fewer[:1])
        if len(fewer) > 1:
            raise ValueError("the models differ by other numbers of parameters in each dataset: test them one by one")
        if fewer[0] < 1:
            raise ValueError(
                "the null must be a fit with fewer free parameters, as in larger.test(smaller). "
                "For models that are not nested, use al.compare"
            )
        return cls(layout, estimates, int(fewer[0]))

    def within(self, maximum: Maximum) -> Held | None:
        """Values of the larger model's own entries that give it the smaller one's maximum."""
        layout, larger = maximum.problem.layout, maximum.estimates
        flat, extra = self._extra(layout, larger)
        some = np.flatnonzero(np.isfinite(larger.objective + self.estimates.objective))[:_COMPARED]
        same = _SAME_INTEGRAL if larger.groups and larger.groups.nodes.any() else _SAME
        for entries in islice(combinations(np.flatnonzero(extra & ~maximum.problem.restricted), self.df), _MOST_TRIED):
            values = Values(flat, np.isin(np.arange(layout.size), entries), batched=True)
            if len(some) and layout.contains(layout.complete(flat[some], values.given))[:, values.given].all():
                held = Held(values._replace(flat=take(flat, some))).fit(maximum[some])
                if np.allclose(held.objective, self.estimates.objective[some], rtol=1e-12, atol=same):
                    return Held(values)
        return None

    def may_be_on_bound(self, layout: Layout, larger: Estimates, searched: bool) -> bool:
        """A search that tried each entry alone has ruled that out."""
        extra = self._extra(layout, larger)[1]
        tied = layout.select([name for name, domain, _ in layout if type(domain) is not Domain], "null")
        suspect = tied | layout.bounds.bounded * (not (searched and self.df == 1 and extra.sum() <= _MOST_TRIED))
        return bool((extra & suspect).any())

    def likelihood_ratio(self, larger: Estimates) -> Statistic:
        statistic = 2 * (larger.objective - self.estimates.objective)
        return Statistic(np.maximum(statistic, 0), {_BETTER: statistic < -CLEARLY}, {})

    def _extra(self, layout: Layout, larger: Estimates) -> tuple[Floats, Mask]:
        """The free entries that the smaller model lacks or has fixed, and their likely values there."""
        flat = np.tile(np.clip(0.0, layout.bounds.low, layout.bounds.high), (len(larger.status), 1))
        extra, own = larger.free[0].copy(), {label: at for at, label in enumerate(self.layout.labels)}
        for at, label in enumerate(layout.labels):
            if label in own:
                extra[at] &= ~self.estimates.free[0, own[label]]
                flat[:, at] = self.estimates.estimate[:, own[label]]
        return flat, extra
