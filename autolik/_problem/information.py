"""Fisher's information I = Σ E[s s'] over the rows' scores s, its inverse, and the checks that ∫ f = 1 and E[s] = 0."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.fisher import Scheme, schemes
from autolik._core.moments import Local, Moments, MonteCarlo, Observed, free_axes
from autolik._core.row_scores import expected_rows, score_moments
from autolik._core.tile import Tile
from autolik._declaration.declaration import naming
from autolik._declaration.response import Response
from autolik._matrices import NULL, ROUNDING, diagonal, inverse_root, whiten
from autolik._parameters.layout import Layout
from autolik._problem.expectation import average, expect
from autolik._problem.problem import Problem
from autolik._seeds import generator
from autolik._types import Floats, Ints, Mask

_ILL_CONDITIONED = 1e-6
_MOST_GAP = 0.02
_PROBE = 0.02  # a step, in standard errors of one observation


class Information(NamedTuple):
    matrix: Floats
    root: Floats  # root @ root.T is the inverse over the free coordinates, or a generalised one
    singular: Mask
    error: Floats  # the relative error of each diagonal entry
    objection: Any  # why the Cramér-Rao bound does not apply, or ""
    scheme: Ints  # the position of the one that each dataset took

    @classmethod
    def of(cls, matrix: Floats, free: Mask, error: Floats, objection: Any) -> Information:
        white = whiten(np.nan_to_num(matrix), ~free)
        kept = white.eigenvalues > ROUNDING
        root = np.where(
            np.isnan(matrix).any((1, 2), keepdims=True), np.nan, white.basis * kept[:, None] * free[..., None]
        )
        return cls(matrix, root, ~kept.all(1), error, objection, np.zeros(len(matrix), int))

    @property
    def inverse(self) -> Floats:
        return np.einsum("dik,djk->dij", self.root, self.root, optimize=self.root.shape[1] > 6)


@np.errstate(all="ignore")
def information(problem: Problem, point: Floats, free: Mask, response: Response | None, seed: Any = 0) -> Information:
    """The sum over rows of the score's second moment: under the model, or as observed if there is no response."""
    declaration = problem.declaration
    if not declaration.is_composite:
        return _of_rows(problem, point, free, response, seed)
    if not response:
        square = problem.flat.run(score_moments, point, free)[1]
        return Information.of(square, free, np.zeros(point.shape), np.full(len(point), ""))
    if declaration.expected:
        return _with_count(problem, point, free, response, seed)

    def of_part(name: str, part: Problem, point: Floats, free: Mask) -> Information:
        return information(part, point, free, Response.of(part.declaration, "expected information"), seed)

    return summed(problem, point, free, of_part)


@np.errstate(all="ignore")
def summed(
    problem: Problem, point: Floats, free: Mask, of_part: Callable[[str, Problem, Floats, Mask], Information]
) -> Information:
    """Over the parts of a combined model."""
    matrix, error = np.zeros((*point.shape, point.shape[1])), np.zeros(point.shape)
    objection: Any = np.full(len(point), "")
    for name, part, at in problem.parts():
        with naming(name):
            found = of_part(name, part, point[:, at], free[:, at])
        matrix[:, at[:, None], at] += found.matrix
        error[:, at] += np.nan_to_num(found.error * diagonal(found.matrix))
        objection = np.where(found.objection == "", objection, f"in {name}, " + found.objection)
    return Information.of(matrix, free, error / diagonal(matrix), objection)


def _with_count(problem: Problem, point: Floats, free: Mask, response: Response, seed: Any) -> Information:
    """ν I + ∇ν ∇ν' / ν, for a Poisson number of rows with the mean ν and the information I of one."""
    rows = problem if problem.covariates(response) else problem.blank(response)
    found = _of_rows(rows, point, free, response, seed)
    count, mean, slope = rows.flat.run(_counts, point)
    slope = np.where(free, slope, 0.0)
    matrix = found.matrix * (mean / count)[:, None, None] + slope[:, None] * slope[..., None] / mean[:, None, None]
    objection = np.where(mean > 0, found.objection, "the expected number of rows is not positive")
    return Information.of(matrix, free, found.error, objection)


def _counts(tile: Tile, point: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    return tile.n * tile.unit, *expected_rows(tile, point)


def _of_rows(problem: Problem, point: Floats, free: Mask, response: Response | None, seed: Any) -> Information:
    tried: Sequence[Scheme] = schemes(response, problem.flat.likelihood) if response else [Observed()]
    sampled = tried[0] if isinstance(tried[0], MonteCarlo) else None
    seed = generator(seed).integers(2**32)
    (found, _), spread, scheme = expect(problem, point, free_axes(free), tried, seed=seed)
    (root, plain), singular = inverse_root(found.square, free, _ILL_CONDITIONED), np.zeros(len(point), bool)
    if len(hard := np.flatnonzero(~plain)):
        white = whiten(found.square[hard], ~free[hard])
        root[hard] = white.basis * free[hard, :, None]
        if len(ill := hard[close := white.eigenvalues.min(1) < _ILL_CONDITIONED]):
            again = expect(problem[ill], point[ill], root[ill], tried[int(scheme[ill].min()) :], seed=seed)
            white = white.of(close).refined(again.fisher.moments.square)[0]
            kept = white.eigenvalues > NULL
            root[ill], singular[ill] = white.basis * kept[:, None] * free[ill, :, None], ~kept.all(1)

    objection = np.full(len(point), "")
    if ((scheme == len(tried) - 1) | ~plain).any():  # a quick scheme is sure only where there is no objection
        disagrees = ~singular & _sampler_disagrees(problem, point, root, found.n, sampled, seed) if sampled else None
        objection = objections(problem.layout, point, found, disagrees)
    error = spread / diagonal(found.square) + (found.error / found.n)[:, None]
    return Information(found.square, root, singular, error, objection, scheme)


def objections(layout: Layout, point: Floats, found: Moments, disagrees: Mask | None = None) -> Any:
    """`disagrees` says where a sampler does not draw from the density, if one was used."""
    sampled = disagrees is not None
    unusable = np.isnan(point).any(1) | np.isnan(found.n)
    reasons: list[Any] = [unusable, *found.faults(sampled), sampled and disagrees]
    labels: Any = np.array(layout.labels)[np.argmax(found.has_mean(sampled), 1)]
    cause = "the support depends on it" + ", or sample does not draw from logpdf" * sampled
    messages: list[Any] = [
        "a parameter or a covariate is missing or outside its domain",
        "the density does not integrate to 1. If a constant is missing, add it or use normalize=True",
        "the information is infinite, or the density is too narrow or too rough to integrate in float64",
        "the mean of the score in " + labels + " is not zero, as happens where " + cause,
        "the score's variance is not the curvature of logpdf, so sample does not draw from it",
    ]
    return np.select(reasons, messages, "")


def _sampler_disagrees(problem: Problem, point: Floats, root: Floats, n: Any, scheme: MonteCarlo, seed: Any) -> Any:
    excess = average(problem, point, _PROBE * root * np.sqrt(n)[:, None, None], scheme, _excess_ratios, seed)
    gap = 2 * excess.mean / n[:, None] / _PROBE**2  # relative, between the score's variance and the curvature
    return (excess.has_mean(sampled=True) & (abs(gap) > _MOST_GAP)).any(1)


def _excess_ratios(local: Local) -> jax.Array:
    """These have a mean of zero under the density itself. Unlike the Hessian, they take in the share of a kink."""
    return jnp.expm1(local.log_ratios()) - local.score
