"""Covariances other than the inverse of the observed information, and what is read off any covariance."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import eigh
from autolik._compiler import general
from autolik._compiler.likelihood import Objective
from autolik._core.moments import Observed, Scheme
from autolik._data.batch import CLUSTER
from autolik._fitting.estimates import Estimates
from autolik._inference.sample import Sample
from autolik._law.response import Response
from autolik._parameters.domains import Simplex
from autolik._problem.evaluation import evaluate
from autolik._problem.information import Information, expectation, information
from autolik._search.outcome import Status
from autolik._types import Floats, Mask

UNSEEN = (
    "the sandwich is zero along a direction that only one row or cluster informs, or in which the scores do not vary. "
    "Use the 'observed' covariance there, or pool such levels"
)

_ROUNDING = 1e-13  # of a variance, relative to its terms or to the largest of a matrix
_SUSPECT = 1e-8  # a determinant or a ratio of variances, under which a sandwich is searched for zeros
_UNCONVERGED = 1e-9  # the square of a score that a converged search may leave, in standard errors
_CONCERNED = 1e-7  # the share of an entry's variance that lies in some directions, if those concern it
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def expected(sample: Sample, estimates: Estimates) -> tuple[Estimates, Any]:
    """Also returns the objection to each dataset's expected information."""
    found = _information(sample, estimates, expectation(Response.of(sample.specification, "expected information")))
    objection = np.where(estimates.status < Status.NOT_CONVERGED, found.objection, "")
    refused = (objection != "")[:, None]
    return estimates._replace(
        covariance=found.inverse,
        inverse_information=found.inverse,
        information=np.where(refused[..., None], np.nan, found.matrix),
        no_error=estimates.no_error | refused,
    ), objection


def outer_product(sample: Sample, estimates: Estimates) -> Estimates:
    sample.require_rows("the outer-product covariance")
    return estimates._replace(covariance=_information(sample, estimates, Observed()).inverse)


def _information(sample: Sample, estimates: Estimates, scheme: Scheme) -> Information:
    if not sample.is_plain:
        raise ValueError("with weights or a log_prior, the covariance can only be 'observed' or 'sandwich'")
    # A kink with curvature of its own has no error to show, but the others' errors allow for it.
    known = ~(np.diagonal(estimates.inverse_information, axis1=1, axis2=2) > 0)
    held = estimates.no_error & ~estimates.no_estimate & known
    found = information(sample, estimates.evaluable, estimates.free & ~held, scheme)
    lacking = found.singular & ~estimates.no_estimate.any(1)
    return found._replace(root=np.where(lacking[:, None, None], np.nan, found.root))


def without_prior(sample: Sample, estimates: Estimates) -> Estimates:
    """With the inverse of the likelihood's own information, which is NaN where only the prior holds an entry."""
    if sample.weighted or not sample.specification.log_prior:
        return estimates
    root, used = _root(estimates.covariance), estimates.free & ~estimates.no_error
    information = np.where(used[:, None] & used[..., None], evaluate(sample, estimates.evaluable, 2)[0], 0.0)
    shares, vectors = eigh(root.mT @ information @ root)
    informed = shares > _ROUNDING * abs(shares).max(1, keepdims=True)
    root = root @ vectors
    inverse = root / np.where(informed, shares, np.inf)[:, None] @ root.mT
    return estimates._replace(inverse_information=_blanked(inverse, _concerned(root * ~informed[:, None], root)))


def sandwich(sample: Sample, estimates: Estimates) -> Estimates:
    """Over the clusters of the sample, if it has any. It is NaN for entries whose spread the data cannot show."""
    sample.require_rows("the sandwich covariance")
    bread, point = np.nan_to_num(estimates.covariance), estimates.evaluable
    found = sample.run(_spread_of_influence, point, bread)
    if (suspect := _nearly_singular(found, bread) & ~estimates.no_estimate.all(1)).any():
        entries = _without_spread(sample[suspect], point[suspect], bread[suspect], found[suspect])
        for _, domain, span in sample.layout:
            if isinstance(domain, Simplex):  # the variance of its last weight needs all the others
                entries[:, span] = entries[:, span].any(1, keepdims=True)
        found[suspect] = _blanked(found[suspect], entries)
    return estimates._replace(covariance=found)


def unseen(estimates: Estimates) -> Mask:
    """The entries for which the status allows an error, but the sandwich has none."""
    return np.isnan(_diagonal(estimates.covariance)) & ~estimates.no_error


@np.errstate(all="ignore")
def _nearly_singular(covariance: Floats, bread: Floats) -> Mask:
    variance, model = _diagonal(covariance), _diagonal(bread)
    ratio, scale = np.where(model > 0, variance / model, np.nan), np.sqrt(np.where(model > 0, variance, 1.0))
    correlation = covariance / scale[:, None] / scale[..., None] + np.eye(bread.shape[1]) * (model <= 0)[:, None]
    tiny = ratio < _SUSPECT * np.fmax(np.fmax.reduce(ratio, 1, keepdims=True), 1)
    return tiny.any(1) | (np.linalg.slogdet(correlation)[1] < np.log(_SUSPECT))


@np.errstate(all="ignore")
def _without_spread(sample: Sample, point: Floats, bread: Floats, covariance: Floats) -> Mask:
    """The entries that move along a direction in which the scores are zero by construction.

    Scores add up to zero at the maximum. So they show no spread along a direction that only one row informs, as for a
    level with one row, or only one cluster, as for a cluster's own effect. A sandwich that is singular merely because
    there are more parameters than clusters still has a variance for each entry.
    """
    root = _root(bread)
    total, by_rows, *marked = sample.run(_moments_of_scores, point, root)
    spread, vectors = eigh(by_rows)
    left_over = (spread < _UNCONVERGED) & (np.einsum("di,dij->dj", total, vectors) ** 2 > spread / 4)
    zero = (spread <= _ROUNDING * spread[:, -1:]) | left_over
    flat = _concerned(root @ vectors * zero[:, None], root)
    if not marked:
        return flat
    # Each cluster has a mark. Weighed by the squared scores along a direction, these vary unless one cluster has all.
    white = vectors / np.sqrt(np.where(zero, np.inf, spread))[:, None]
    mean, turned = eigh(white.mT @ marked[0] @ white)
    white = white @ turned
    owned = (mean > 0.5) & (_diagonal(white.mT @ marked[1] @ white) - mean**2 < _UNCONVERGED)
    directions = np.nan_to_num(white / np.linalg.norm(white, axis=1, keepdims=True)) * owned[:, None]
    cancelled = _diagonal(covariance) < _ROUNDING * _diagonal(root @ by_rows @ root.mT)
    return flat | cancelled | _concerned(root @ directions, root)


def _influence(objective: Objective, point: jax.Array, bread: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's weighted score times a matrix, (datasets, rows, columns), and how many observations share it.

    It is formed before it is squared, which keeps the digits that bread @ meat @ bread loses.
    """
    rows, density = objective.rows, objective.likelihood.density
    scores = jax.vmap(partial(general.row_scores, density))(point, rows.each(dict))
    weight = (rows.weights() * objective.unit[:, None])[..., None]
    influence = jnp.where((weight > 0) & (bread != 0).any(2)[:, None], scores * weight, 0.0) @ bread
    return influence, jnp.where(weight > 0, 1.0 if rows.frequency is None else rows.frequency[..., None], 1.0)


def _cluster_numbers(objective: Objective) -> jax.Array | None:
    """From 0 up in each dataset."""
    codes = objective.rows.each(dict).get(CLUSTER)
    if codes is None:
        return None
    return jax.vmap(lambda codes: jnp.unique(codes, return_inverse=True, size=len(codes))[1])(codes)


def _spread_of_influence(objective: Objective, point: jax.Array, bread: jax.Array) -> jax.Array:
    (influence, frequency), cluster = _influence(objective, point, bread), _cluster_numbers(objective)
    if cluster is None:
        return (influence / frequency).mT @ influence
    add = jax.vmap(partial(jax.ops.segment_sum, num_segments=cluster.shape[1]))
    totals, count = add(influence, cluster), (add(objective.rows.weights(), cluster) > 0).sum(1)
    return totals.mT @ totals * jnp.where(count > 1, count / (count - 1), np.nan)[:, None, None]


def _moments_of_scores(objective: Objective, point: jax.Array, root: jax.Array) -> list[jax.Array]:
    """Their sum and their squares. With clusters, also the squares times each cluster's mark, and times its square."""
    (scores, frequency), cluster = _influence(objective, point, root), _cluster_numbers(objective)
    marks = [] if cluster is None else [(1 + cluster[..., None] * _GOLDEN_RATIO % 1) ** power for power in (1, 2)]
    return [scores.sum(1), *((scores * mark / frequency).mT @ scores for mark in [jnp.ones(()), *marks])]


def _root(covariance: Floats) -> Floats:
    """R with R R' the covariance, and with columns of zeros for what is held."""
    scale = np.sqrt(np.where(_diagonal(covariance) > 0, _diagonal(covariance), np.inf))
    eigenvalues, vectors = eigh(np.nan_to_num(covariance) / scale[:, None] / scale[..., None])
    lengths = np.sqrt(np.where(eigenvalues > np.finfo(float).eps * eigenvalues[:, -1:], eigenvalues, 0.0))
    return np.where(np.isfinite(scale), scale, 0.0)[..., None] * vectors * lengths[:, None]


def _concerned(directions: Floats, root: Floats) -> Mask:
    """The entries that move along some columns. `root` gives each entry's scale."""
    return ~((directions**2).sum(2) <= _CONCERNED * (root**2).sum(2))


def _blanked(matrix: Floats, entries: Mask) -> Floats:
    return np.where(entries[:, None] | entries[..., None], np.nan, matrix)


def _diagonal(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=1, axis2=2)


@np.errstate(all="ignore")
def delta_variance(gradient: Floats, covariance: Floats) -> Floats:
    """g' C g, for gradients of shape (datasets, ..., entries). An entry with no variance matters only if g has it.

    It is NaN where the terms cancel to rounding error, as they do for a covariate with a huge offset.
    """
    diagonal, slopes = _diagonal(covariance)[:, None], gradient.reshape(len(gradient), -1, gradient.shape[-1])
    slopes, known = np.where(diagonal == 0, 0.0, slopes), np.nan_to_num(covariance)
    variance, terms = (np.einsum("dci,dci->dc", g @ c, g) for g, c in [(slopes, known), (abs(slopes), abs(known))])
    unknown = (np.isnan(diagonal) & (slopes != 0)).any(2) | np.isnan(diagonal).all(2)
    return np.where((variance >= _ROUNDING * terms) & ~unknown, variance, np.nan).reshape(gradient.shape[:-1])


@np.errstate(all="ignore")
def quadratic_form(vector: Floats, matrix: Floats) -> Floats:
    """vector' inverse(matrix) vector, or NaN if the matrix is not clearly positive definite."""
    scale = np.sqrt(_diagonal(matrix))
    eigenvalues, vectors = eigh(matrix / scale[:, None] / scale[..., None])
    form = (np.einsum("di,dij->dj", vector / scale, vectors) ** 2 / eigenvalues).sum(1)
    return np.where(eigenvalues[:, 0] > _ROUNDING, form, np.nan)
