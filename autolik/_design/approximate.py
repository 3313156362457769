"""Designs that give each place a share of the rows, and the proof of their efficiency."""

from typing import NamedTuple

import numpy as np

from autolik._arrays import join, take
from autolik._design.criterion import Criterion
from autolik._design.region import Ranges
from autolik._design.space import Offers, Space
from autolik._types import Floats

_GAP = 1e-10  # of the sensitivity. The places are right to its square root or better
_MOST_ROUNDS, _MOST_IDLE = 80, 4
_SCOUTS = 24
_FREE_MERGE = 1e-7  # a loss that is not worth another place


class Plan(NamedTuple):
    rows: Offers
    weights: Floats

    @property
    def matrix(self) -> Floats:
        return np.tensordot(self.weights, self.rows.matrices, 1)

    def support(self) -> Plan:
        return take(self, self.weights > 0)


def approximate(space: Space, criterion: Criterion) -> tuple[Plan, Offers]:
    """The optimal plan, and the places that come nearest to improving it.

    Within ranges, each round offers new places around those of the plan, and around scouts that climb the other peaks
    of the sensitivity. The best weights then choose among all of them.
    """
    grid, region, rng = space.grid, space.region, np.random.default_rng(0)
    even = np.full(len(grid.places), 1 / len(grid.places))
    plan = Plan(grid, criterion.best_weights(grid.matrices, even, _GAP)).support()
    if not isinstance(region, Ranges):
        return plan, grid

    heights = criterion.sensitivity(plan.matrix, grid.matrices)
    peaks = np.flatnonzero(heights >= heights[region.neighbours(grid.places, 2 * len(region.varying))].max(1))
    scouts, idle = take(grid, peaks[np.argsort(-heights[peaks])[:_SCOUTS]]), 0
    for _ in range(_MOST_ROUNDS):
        scouts, plan = _climbed(space, criterion, plan, scouts, rng), _merged_once(space, criterion, plan)
        offers = join(plan.rows, _climbed(space, criterion, plan, plan.rows, rng), scouts, grid)
        start = np.pad(plan.weights, (0, len(offers.places) - len(plan.weights)))
        loss, plan = criterion.loss(plan.matrix), Plan(offers, criterion.best_weights(offers.matrices, start, _GAP))
        plan, idle = plan.support(), idle + 1 if loss - criterion.loss(plan.matrix) < _GAP / 10 else 0
        if idle == _MOST_IDLE:
            break
    plan = tidied(space, criterion, moved(space, criterion, merged(space, criterion, plan), rng))
    plan = Plan(plan.rows, criterion.best_weights(plan.rows.matrices, plan.weights, _GAP)).support()
    scouts = join(scouts, plan.rows)
    for _ in range(_MOST_IDLE):
        scouts = _climbed(space, criterion, plan, scouts, rng)
    return plan, join(scouts, grid)


def moved(space: Space, criterion: Criterion, plan: Plan, rng: np.random.Generator) -> Plan:
    """Each place in turn moves within its ranges, with all its weight."""
    plan, idle = plan.support(), 0
    for _ in range(_MOST_ROUNDS):
        before, around = criterion.loss(plan.matrix), _neighbourhoods(space, plan.rows, rng)
        for i, weight in enumerate(plan.weights):
            losses = criterion.loss(plan.matrix + weight * (around.matrices[i] - plan.rows.matrices[i]))
            best = losses.argmin() * (losses.min() < losses[0] - 1e-14)
            plan.rows.places[i], plan.rows.matrices[i] = around.places[i, best], around.matrices[i, best]
        idle = idle + 1 if before - criterion.loss(plan.matrix) < _GAP else 0
        if idle == _MOST_IDLE:
            break
    return plan


def _climbed(space: Space, criterion: Criterion, plan: Plan, rows: Offers, rng: np.random.Generator) -> Offers:
    """Each row's neighbour with the highest sensitivity, or itself."""
    around = _neighbourhoods(space, rows, rng)
    heights = criterion.sensitivity(plan.matrix, around.matrices.reshape(-1, *plan.matrix.shape))
    best = heights.reshape(len(rows.places), -1).argmax(1)
    return Offers(*(part[np.arange(len(best)), best] for part in around))


def _neighbourhoods(space: Space, rows: Offers, rng: np.random.Generator) -> Offers:
    """With a second axis, along which each row itself comes first."""
    assert isinstance(space.region, Ranges)
    near = space.region.near(rows.places, rng)
    found = space.at(near.reshape(-1, near.shape[2]))
    shaped = (part.reshape(*near.shape[:2], *part.shape[1:]) for part in found)
    return Offers(*(np.concatenate([own[:, None], part], 1) for own, part in zip(rows, shaped, strict=True)))


def merged(space: Space, criterion: Criterion, plan: Plan, free: float = _FREE_MERGE) -> Plan:
    """With one place for any two between which there is nothing to choose."""
    while len((fewer := _merged_once(space, criterion, plan, free)).weights) < len(plan.weights):
        plan = fewer
    return plan


def tidied(space: Space, criterion: Criterion, plan: Plan) -> Plan:
    """Without the digits that only the search has left, if they make no difference."""
    assert isinstance(space.region, Ranges)
    rounded = Plan(space.at(space.region.rounded(plan.rows.places)), plan.weights)
    return rounded if criterion.loss(rounded.matrix) < criterion.loss(plan.matrix) + _GAP else plan


def _merged_once(space: Space, criterion: Criterion, plan: Plan, free: float = 0.0) -> Plan:
    """Each place may join its nearest neighbour: at either of them, or at their weighted mean."""
    (places, matrices), weights = plan.rows, plan.weights.copy()
    if len(weights) == 1 or not isinstance(region := space.region, Ranges):
        return plan
    nearest = region.neighbours(places, 1)[:, 0]
    shares = (weights[nearest] / (weights + weights[nearest]))[:, None]
    means = space.at(places + shares * (places[nearest] - places))
    rows, touched = Offers(places.copy(), matrices.copy()), set[int]()
    for i, j in enumerate(nearest):
        if touched.isdisjoint([i, j]):
            options = join(take(plan.rows, np.array([i, j])), take(means, np.array([i])))
            matrix = Plan(rows, weights).matrix
            rest = matrix - weights[i] * matrices[i] - weights[j] * matrices[j]
            losses = criterion.loss(rest + (weights[i] + weights[j]) * options.matrices)
            if losses.min() <= criterion.loss(matrix) + free:
                rows.places[i], rows.matrices[i] = (part[losses.argmin()] for part in options)
                weights[i], weights[j] = weights[i] + weights[j], 0
                touched |= {i, j}
    return Plan(rows, weights).support()
