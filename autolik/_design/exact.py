"""Designs of so many rows, by exchanging one at a time for a better one (Fedorov, 1972). The optimum may be local."""

import numpy as np

from autolik._arrays import join, take
from autolik._design.approximate import Plan, merged, moved, tidied
from autolik._design.criterion import Criterion
from autolik._design.region import Ranges
from autolik._design.space import Offers, Space
from autolik._types import Floats

_STARTS = 12
_GOOD_ENOUGH = 1e-3  # a loss beyond that of the approximate design, from which no other start could gain much
_SHORTLIST = 24
_MOST_SWEEPS = 60
_LEAST_GAIN = 1e-10
_LEAST_ALONE = 1e-6  # the gain for which a row leaves its replicates


def exact(space: Space, criterion: Criterion, ideal: Plan, n: int) -> Plan:
    """From the approximate design rounded, and if that leaves much to gain, from random rows too."""
    rng, offers = np.random.default_rng(0), join(ideal.rows, space.grid)
    found = [_exchanged(criterion, Plan(ideal.rows, _rounded(ideal.weights, n) / n).support(), offers, n)]
    for start in range(_STARTS):
        if min(criterion.loss(plan.matrix) for plan in found) < criterion.loss(ideal.matrix) + _GOOD_ENOUGH:
            break
        chances = np.append(ideal.weights * (start % 2), np.full(len(space.grid.places), 0.2 / len(offers.places)))
        counts = rng.multinomial(n, chances / chances.sum())
        found.append(_exchanged(criterion, Plan(offers, counts / n).support(), offers, n))
    best = min(found, key=lambda plan: float(criterion.loss(plan.matrix)))
    if isinstance(space.region, Ranges):
        best = moved(space, criterion, merged(space, criterion, best, _LEAST_ALONE), rng)
        best = moved(space, criterion, _exchanged(criterion, best, offers, n), rng)
        best = tidied(space, criterion, merged(space, criterion, best, _LEAST_ALONE))
    return best


def _rounded(weights: Floats, n: int) -> Floats:
    """The efficient apportionment of Pukelsheim and Rieder (1992)."""
    counts = np.ceil(max(n - len(weights) / 2, 0) * weights)
    while counts.sum() < n:
        counts[np.lexsort([-weights, counts / weights])[0]] += 1
    while counts.sum() > n:
        counts[np.lexsort([weights, np.where(counts > 0, (1 - counts) / weights, np.inf)])[0]] -= 1
    return counts


def _exchanged(criterion: Criterion, plan: Plan, offers: Offers, n: int) -> Plan:
    """Each place in turn may give up a row, to another of the plan or to an offer."""
    for _ in range(_MOST_SWEEPS):
        rows, counts, changed = plan.rows, np.round(plan.weights * n), False
        for i in range(len(counts)):
            rest = Plan(rows, counts / n).matrix - rows.matrices[i] / n
            heights = criterion.sensitivity(rest, offers.matrices)
            options = join(rows, take(offers, np.argsort(-heights)[:_SHORTLIST]))
            losses = criterion.loss(rest + options.matrices / n)
            losses[len(counts) :] += _LEAST_ALONE
            if losses[best := int(losses.argmin())] < losses[i] - _LEAST_GAIN:
                if best >= len(counts):
                    rows, counts, best = join(rows, take(options, np.array([best]))), np.append(counts, 0), len(counts)
                counts[i], counts[best], changed = counts[i] - 1, counts[best] + 1, True
        plan = Plan(rows, counts / n).support()
        if not changed:
            break
    return plan
