"""Fisher's information I = Σ E[s s'] over the rows' scores s, its inverse, and the checks that ∫ f = 1 and E[s] = 0."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.moments import (
    DRAWS,
    Features,
    Local,
    Moments,
    MonteCarlo,
    Scheme,
    free_axes,
    moments,
    scores,
)
from autolik._matrices import NULL, diagonal, whiten
from autolik._problem.problem import Problem
from autolik._seeds import generator, random_keys
from autolik._types import Floats, Mask

_RUNS = 20  # of Monte Carlo, whose spread gives its error
_ILL_CONDITIONED = 1e-6
_SLACK = 6 / np.sqrt(DRAWS * _RUNS)  # six standard errors of a Monte Carlo mean
_MOST_GAP = 0.02
_PROBE = 0.02  # a step, in standard errors of one observation


class Information(NamedTuple):
    matrix: Floats
    root: Floats  # root @ root.T is the inverse over the free coordinates, or a generalised one
    singular: Mask
    error: Floats  # the relative error of each diagonal entry
    objection: Any  # why the Cramér-Rao bound does not apply, or ""

    @property
    def inverse(self) -> Floats:
        return self.root @ self.root.mT


def average(
    problem: Problem, point: Floats, basis: Floats, scheme: Scheme, features: Features = scores, seed: Any = 0
) -> tuple[Moments, Floats]:
    """The moments of each dataset, and the standard error of their squares' diagonal if they are by Monte Carlo."""
    runs = _RUNS if isinstance(scheme, MonteCarlo) else 1
    at = np.tile(np.arange(len(point)), runs)
    keys = np.repeat(random_keys(generator(seed), runs), len(point), 0)
    found = problem[at].flat.run(moments, point[at], basis[at], keys, costly=True, scheme=scheme, features=features)
    found = jax.tree.map(lambda part: part.reshape(runs, -1, *part.shape[1:]), found)
    spread = np.diagonal(found.square, axis1=2, axis2=3).std(0) / np.sqrt(max(runs - 1, 1))
    return jax.tree.map(lambda part: part.mean(0), found), spread


@np.errstate(all="ignore")
def information(problem: Problem, point: Floats, free: Mask, scheme: Scheme, seed: Any = 0) -> Information:
    """The sum over rows of the score's second moment, under the model or as observed."""
    seed = generator(seed).integers(2**32)
    found, spread = average(problem, point, free_axes(free), scheme, seed=seed)
    white = whiten(found.square, ~free)
    root, singular = white.basis * free[..., None], np.zeros(len(point), bool)
    if (ill := white.eigenvalues.min(1) < _ILL_CONDITIONED).any():
        white = white.of(ill).refined(average(problem[ill], point[ill], root[ill], scheme, seed=seed)[0].square)[0]
        kept = white.eigenvalues > NULL
        root[ill], singular[ill] = white.basis * kept[:, None] * free[ill, :, None], ~kept.all(1)

    sampled = isinstance(scheme, MonteCarlo)
    biased = _has_mean(found, _SLACK if sampled else 1e-5)
    labels = np.array(problem.layout.labels)[np.argmax(biased, 1)]
    cause = "the support depends on it" + ", or sample does not draw from logpdf" * sampled
    objection = np.select(
        [
            np.isnan(point).any(1) | np.isnan(found.n),
            (found.lost_mass > 1e-5 * found.n) & ~(found.error > found.lost_mass),
            ~(found.error < 1e-6 * found.n) | ~np.isfinite(found.square).all((1, 2)),
            biased.any(1),
            ~singular & (sampled and _sampler_disagrees(problem, point, root, found.n, scheme, seed)),
        ],
        [
            "a parameter or a covariate is missing or outside its domain",
            "the density does not integrate to 1. If a constant is missing, add it or use normalize=True",
            "the information is infinite, or the density is too narrow or too rough to integrate in float64",
            "the mean of the score in " + labels + " is not zero, as happens where " + cause,
            "the score's variance is not the curvature of logpdf, so sample does not draw from it",
        ],
        "",
    )
    error = spread / diagonal(found.square) + (found.error / found.n)[:, None]
    return Information(found.square, root, singular, error, objection)


def _has_mean(found: Moments, slack: float) -> Mask:
    """Whether each feature's mean is over this share of its root mean square."""
    return np.asarray(abs(found.mean) > slack * np.sqrt(diagonal(found.square) * found.n[:, None]))


def _sampler_disagrees(problem: Problem, point: Floats, root: Floats, n: Any, scheme: Scheme, seed: Any) -> Any:
    excess = average(problem, point, _PROBE * root * np.sqrt(n)[:, None, None], scheme, _excess_ratios, seed)[0]
    gap = 2 * excess.mean / n[:, None] / _PROBE**2  # relative, between the score's variance and the curvature
    return (_has_mean(excess, _SLACK) & (abs(gap) > _MOST_GAP)).any(1)


def _excess_ratios(local: Local) -> jax.Array:
    """These have a mean of zero under the density itself. Unlike the Hessian, they take in the share of a kink."""
    return jnp.expm1(local.log_ratios()) - local.score
