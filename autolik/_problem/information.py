"""Fisher information as the variance of the score, and its inverse."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import eigh, put
from autolik._compiler.likelihood import Objective
from autolik._core.moments import DRAWS, Features, Local, Moments, MonteCarlo, Quadrature, Scheme, moments, scores
from autolik._inference.sample import Sample
from autolik._law.response import Response, random_keys
from autolik._seeds import generator
from autolik._types import Floats, Mask

_RUNS = 20  # of Monte Carlo, whose spread gives its error
_ILL_CONDITIONED = 1e-6
_NULL = 1e-24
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


def expectation(response: Response) -> Scheme:
    return Quadrature(response) if response.is_scalar else MonteCarlo(response)


def average(
    sample: Sample, point: Floats, basis: Floats, scheme: Scheme, features: Features = scores, seed: Any = 0
) -> tuple[Moments, Floats]:
    """The moments of each dataset, and the standard error of their squares' diagonal if they are by Monte Carlo."""
    runs = _RUNS if isinstance(scheme, MonteCarlo) else 1
    at = np.tile(np.arange(len(point)), runs)
    keys = np.repeat(random_keys(generator(seed), runs), len(point), 0)
    found = sample[at].run(moments, point[at], basis[at], keys, narrow=True, scheme=scheme, features=features)
    found = jax.tree.map(lambda part: part.reshape(runs, -1, *part.shape[1:]), found)
    spread = np.diagonal(found.square, axis1=2, axis2=3).std(0) / np.sqrt(max(runs - 1, 1))
    return jax.tree.map(lambda part: part.mean(0), found), spread


@np.errstate(all="ignore")
def information(sample: Sample, point: Floats, free: Mask, scheme: Scheme, seed: Any = 0) -> Information:
    """The sum over rows of the score's second moment, under the model or as observed."""
    identity = np.eye(point.shape[1])
    seed = generator(seed).integers(2**32)
    found, spread = average(sample, point, identity * free[:, None], scheme, seed=seed)
    diagonal = np.diagonal(found.square, axis1=1, axis2=2)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    eigenvalues, vectors = eigh(found.square / scale[:, None] / scale[..., None] + identity * ~free[:, None])
    root = vectors / np.sqrt(np.maximum(eigenvalues, 1e-14))[:, None] / scale[..., None] * free[..., None]
    singular = np.zeros(len(point), bool)

    # Summed along the directions just found, nearly collinear scores keep their small differences.
    if (ill := eigenvalues.min(1) < _ILL_CONDITIONED).any():
        eigenvalues, vectors = eigh(average(sample[ill], point[ill], root[ill], scheme, seed=seed)[0].square)
        turned = root[ill] @ vectors
        kept = eigenvalues > np.maximum(_NULL * ((turned * scale[ill, :, None]) ** 2).sum(1), 1e-13)
        put(
            (root, singular),
            ill,
            (turned * np.where(kept, eigenvalues**-0.5, 0.0)[:, None], kept.sum(1) < free[ill].sum(1)),
        )

    sampled = isinstance(scheme, MonteCarlo)
    biased = _has_mean(found, _SLACK if sampled else 1e-5)
    labels = np.array(sample.layout.labels)[np.argmax(biased, 1)]
    cause = "the support depends on it" + ", or sample does not draw from logpdf" * sampled
    objection = np.select(
        [
            np.isnan(point).any(1) | np.isnan(found.n),
            (found.lost_mass > 1e-5 * found.n) & ~(found.error > found.lost_mass),
            ~(found.error < 1e-6 * found.n) | ~np.isfinite(found.square).all((1, 2)),
            biased.any(1),
            ~singular & (sampled and _sampler_disagrees(sample, point, root, found.n, scheme, seed)),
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
    return Information(found.square, root, singular, spread / diagonal + (found.error / found.n)[:, None], objection)


def _has_mean(found: Moments, slack: float) -> Mask:
    """Whether each feature's mean is over this share of its root mean square."""
    squares = np.diagonal(found.square, axis1=1, axis2=2)
    return np.asarray(abs(found.mean) > slack * np.sqrt(squares * found.n[:, None]))


def _sampler_disagrees(sample: Sample, point: Floats, root: Floats, n: Any, scheme: Scheme, seed: Any) -> Any:
    excess = average(sample, point, _PROBE * root * np.sqrt(n)[:, None, None], scheme, _excess_ratios, seed)[0]
    gap = 2 * excess.mean / n[:, None] / _PROBE**2  # relative, between the score's variance and the curvature
    return (_has_mean(excess, _SLACK) & (abs(gap) > _MOST_GAP)).any(1)


def _excess_ratios(local: Local) -> jax.Array:
    """These have a mean of zero under the density itself. Unlike the Hessian, they take in the share of a kink."""
    return jnp.expm1(local.log_ratios()) - local.score


@dataclass(frozen=True)
class Scoring:
    """Fisher's scoring: the expected information as the curvature of a search."""

    response: Response

    def __call__(self, objective: Objective, point: jax.Array) -> jax.Array:
        return in_search(objective, point, jnp.ones(point.shape, bool), expectation(self.response))().square


def in_search(objective: Objective, point: jax.Array, free: jax.Array, scheme: Scheme) -> Callable[..., Moments]:
    """`moments` inside a compiled search, with the same draws at every point, in the solver's units."""
    plain, keys = jnp.eye(point.shape[1]) * free[:, None], jnp.zeros((len(point), 2), np.uint32)

    def along(basis: jax.Array = plain, features: Features = scores) -> Moments:
        found = moments(objective, point, basis, keys, scheme=scheme, features=features)
        return jax.tree.map(lambda part: (part.T / objective.unit).T, found)

    return along
