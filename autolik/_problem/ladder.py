"""How many nodes the quadrature needs: so many that the next rule of the ladder changes nothing that matters."""

from typing import NamedTuple

import numpy as np

from autolik._arrays import put, spread_over, take
from autolik._compiler.latent import is_quadratic
from autolik._core.groups.rules import LADDER
from autolik._core.newton import Solution, begin
from autolik._core.objective import Derivatives
from autolik._matrices import diagonal, whiten
from autolik._problem.pieces import thinned
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask

PROMISED = 0.01  # by default, in log-likelihood and in standard errors
SAME_RULE = 0.3 * PROMISED  # between two rules
DOUBTFUL_SHIFT = 0.25  # in standard errors: an approximation that moves an estimate so far gets a warning

_WEAK = 1e-6  # an eigenvalue of the scaled curvature below which a direction may be a ridge
_MOST_POINTS = 2**15 + 2**13  # of a product rule
_SHORT_GAIN = 0.5  # a step of one standard error
_FEW_NODES = 5
_LEAST_POINTS = 5  # fewer miss most of what Laplace's approximation does
_MOST_DIMENSIONS = 3
_SAMPLED_DATASETS = 256


def dimensions(problem: Problem) -> int:
    """Of the integral of one level of the first grouping. It is 0 if that has no law, or needs no quadrature."""
    likelihood, groupings = problem.likelihood, problem.batch.arrangement.groupings
    if not (likelihood.latent and groupings) or is_exact(problem):
        return 0
    first = {name: d for name, d in likelihood.latent.per_level.items() if d.per == groupings[0].keys}
    return sum(len(domain.entries()) for domain in first.values()) * (first.keys() <= likelihood.latent.laws.keys())


def is_exact(problem: Problem) -> bool:
    """Laplace's approximation is, where h is quadratic in z."""
    latent = problem.likelihood.latent
    return not (latent and latent.integrated) or is_quadratic(*problem.likelihood.hoisted)


def is_automatic(problem: Problem) -> bool:
    groups, params = problem.declaration.groups, problem.declaration.params
    return groups.nodes is None and groups.allows_quadrature(params) and 0 < dimensions(problem) <= _MOST_DIMENSIONS


def as_asked(problem: Problem) -> Ints:
    nodes = problem.declaration.groups.nodes or 1
    if nodes ** dimensions(problem) > _MOST_POINTS:
        raise ValueError(
            f"nodes={nodes} in {dimensions(problem)} dimensions is over the limit of {_MOST_POINTS:,} points"
        )
    return np.full(len(problem), nodes)


def using(problem: Problem, nodes: Ints) -> Problem:
    return problem.with_nodes(nodes) if dimensions(problem) else problem


class Difference(NamedTuple):
    """Between two rules, at one point."""

    value: Floats
    shift: Floats  # the most that an estimate moves, in standard errors
    curvature: Floats  # relative

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, problem: Problem, point: Floats, coarse: Derivatives | None, fine: Derivatives) -> Difference:
        """With no `coarse` derivatives, the point is that rule's maximum."""
        slope = np.where(problem.free, problem.slope(point), 0.0)
        score, curvature = (part.T for part in problem.box.to_steps(point.T, fine.score.T, fine.curvature.T))
        basis = whiten(curvature, ~problem.free)._replace(least=_WEAK).basis * problem.free[..., None]
        coarse = coarse or fine._replace(score=np.zeros_like(score))
        covariance, turned = basis @ basis.mT, basis * slope[..., None]
        step = np.einsum("dij,dj->di", covariance, np.where(problem.free, fine.score - coarse.score, 0.0) * slope)
        change = turned.mT @ np.nan_to_num(fine.curvature - coarse.curvature) @ turned
        shift = np.where(problem.free, abs(step) / np.sqrt(diagonal(covariance)), 0.0).max(1)
        return cls(abs(fine.value - coarse.value), shift, abs(change).max((1, 2)))

    def exceeds(self, tolerance: float | Floats) -> Mask:
        return (self.value > tolerance) | (self.shift > tolerance) | (self.curvature > 3 * tolerance)

    @property
    def is_resolved(self) -> Mask:
        return ~self.exceeds(SAME_RULE)


class Enough(NamedTuple):
    nodes: Ints
    difference: Difference  # one that is not resolved is that at the top of the ladder
    nearer: Floats  # to the maximum with those nodes: Newton's step on, if that is a short one


def enough(
    problem: Problem, point: Floats, nodes: Ints, by_value: Mask | bool = False, known: Solution | None = None
) -> Enough:
    """Up the ladder from so many nodes, at points in the box.

    With `by_value`, the derivatives do not count, as where there are no errors to give. The evaluation with so
    many nodes may be `known`.
    """
    ladder = np.array(
        [count for count in LADDER if count == 1 or _LEAST_POINTS <= count ** dimensions(problem) <= _MOST_POINTS]
    )
    rung, left = np.minimum(np.searchsorted(ladder, nodes), len(ladder) - 2), np.arange(len(problem))
    found, nearer = Difference(*np.zeros((3, len(problem)))), point.copy()

    def at_rung(at: Ints, above: int) -> Solution:
        return problem[at].with_nodes(ladder[rung[at] + above]).solve(begin(point[at]), 0)

    here = known or at_rung(left, 0)
    while len(left):
        there, counts = at_rung(left, 1), ~np.broadcast_to(by_value, len(point))[left]
        value, shift, curvature = Difference.of(problem[left], point[left], here.derivatives, there.derivatives)
        put(found, left, difference := Difference(value, shift * counts, curvature * counts))
        nearer[left] = np.where(here.gain[:, None] < _SHORT_GAIN, here.estimate, point[left])
        # Where many nodes are needed, each rung gains less, and so the difference shows less of the error.
        matters = difference.exceeds(SAME_RULE * np.where(ladder[rung[left]] > _FEW_NODES, 0.2, 1))
        rung[left] += matters
        goes_on = matters & (rung[left] < len(ladder) - 1)
        here, left = take(there, goes_on), left[goes_on]
    return Enough(np.maximum(ladder[rung], nodes), found, nearer)


def for_values(problem: Problem, point: Floats) -> Ints:
    """Those that the likelihood needs at these points."""
    return enough(problem, point, as_asked(problem)).nodes if is_automatic(problem) else as_asked(problem)


def shift_by_finer_rule(problem: Problem, point: Floats, nodes: Ints) -> Floats:
    """Evidence against a rule that was not ours to choose. Only the first grouping's integrals are refined.

    Of a large batch, all is examined only if a spread of its datasets gives cause for doubt.
    """
    finer = next(
        count for count in LADDER if count > nodes[0] and count ** max(dimensions(problem), 1) >= _LEAST_POINTS
    )
    if not 0 < dimensions(problem) <= _MOST_DIMENSIONS or finer ** dimensions(problem) > _MOST_POINTS:
        return np.zeros(len(problem))
    if problem.pieces and (thin := thinned(problem)) and thin.pieces:
        # An approximation's bias is the same in each part of the data, while standard errors fall with the root.
        coarse, fine = (thin.with_nodes(np.full(1, count)).derivatives(point) for count in (nodes[0], finer))
        return Difference.of(problem, point, coarse, fine).shift * np.sqrt(len(problem.pieces) / len(thin.pieces))

    def of_some(at: Ints) -> Floats:
        fine = problem[at].with_nodes(np.full(len(at), finer)).derivatives(point[at])
        return Difference.of(problem[at], point[at], None, fine).shift

    shift, tried = np.zeros(len(problem)), spread_over(len(problem), _SAMPLED_DATASETS)
    shift[tried] = of_some(tried)
    return of_some(np.arange(len(problem))) if len(tried) < len(problem) and shift.max() >= DOUBTFUL_SHIFT else shift
