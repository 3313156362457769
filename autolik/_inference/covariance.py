"""Covariances other than the inverse of the observed information, and what is read off any covariance."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.newton import begin
from autolik._core.objective import Term
from autolik._core.row_scores import row_scores
from autolik._core.row_sums import given_to_prior, penalty
from autolik._core.tile import Tile
from autolik._data.batch import CLUSTER
from autolik._data.parts import part_lengths
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.groups.levels import as_fitted, levels_of
from autolik._inference import by_group
from autolik._matrices import ROUNDING, blanked, diagonal, eigh, pairs, whiten
from autolik._parameters.domains import Simplex
from autolik._planning.composite import fitted_information
from autolik._problem.information import Information, information
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask
from autolik._warning import refuse_or_warn, warn_of_nan

UNSEEN = (
    "the sandwich is zero along a direction that only one row or cluster informs, or in which the scores do not vary. "
    "Use the 'observed' covariance there, or pool such levels"
)

_SUSPECT = 1e-8  # a determinant or a ratio of variances, under which a sandwich is searched for zeros
_UNCONVERGED = 1e-9  # the square of a score that a converged search may leave, in standard errors
_CONCERNED = 1e-7  # the share of an entry's variance that lies in some directions, if those concern it
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def by_default(problem: Problem, estimates: Estimates) -> Estimates:
    """With sampling weights only the sandwich holds, and a prior has no part in the Cramér-Rao bound."""
    if problem.is_plain or not len(estimates.status):
        return estimates
    problem = as_fitted(problem, estimates, levels_of(problem, estimates))
    return (_sandwich if problem.weighted else _without_prior)(problem, estimates)


def of_kind(problem: Problem, observed: Estimates, kind: str, alone: bool) -> Estimates:
    """From estimates whose covariance is the inverse of the curvature."""
    match kind:
        case "expected":
            return _expected(problem, observed, alone)
        case "opg":
            require_spread(problem, "the outer-product covariance")
            problem.declaration.require_no_latent("the outer-product covariance", ". Use 'observed' or 'sandwich'")
            inverse = _information(problem, observed, expected=False).inverse
            return observed._replace(covariance=inverse, inverse_information=observed.bound)
        case "sandwich":
            found = _sandwich(problem, observed)
            warn_of_nan("a standard error", {UNSEEN: unseen(found).any(1)})
            return found
    raise ValueError(f"kind must be 'observed', 'expected', 'opg' or 'sandwich', not {kind!r}")


def require_spread(problem: Problem, feature: str) -> None:
    """For what learns from the spread of the rows how the estimates vary."""
    problem.declaration.require_row_scores(feature)
    if parts := problem.declaration.parts:
        for (name, part), lengths in zip(parts, part_lengths(problem.batch, len(parts)).T, strict=True):
            if not part.expected and (lengths == 1).any():
                raise ValueError(
                    f"{feature} needs the spread of each part's rows, but {name} has only one. Use the 'observed' "
                    "covariance, or the parametric bootstrap"
                )


def _expected(problem: Problem, estimates: Estimates, alone: bool) -> Estimates:
    found = _information(problem, estimates, expected=True)
    objections = np.where(estimates.status < Status.NOT_CONVERGED, found.objection, "")
    refuse_or_warn(objections, "the expected information does not apply", alone)
    refused = (objections != "")[:, None]
    matrix = np.where(refused[..., None], np.nan, found.matrix)
    return estimates._replace(covariance=found.inverse, information=matrix, no_error=estimates.no_error | refused)


def _information(problem: Problem, estimates: Estimates, expected: bool) -> Information:
    if not problem.is_plain:
        raise ValueError("with weights or a log_prior, the covariance can only be 'observed' or 'sandwich'")
    # A kink with curvature of its own has no error to show, but the others' errors allow for it.
    known = ~(diagonal(estimates.bound) > 0)
    held = estimates.no_error & ~estimates.no_estimate & known
    point, free = estimates.evaluable, estimates.free & ~held
    found = fitted_information(problem, point, free) if expected else information(problem, point, free, None)
    lacking = found.singular & ~estimates.no_estimate.any(1)
    return found._replace(root=np.where(lacking[:, None, None], np.nan, found.root))


def _without_prior(problem: Problem, estimates: Estimates) -> Estimates:
    """With the inverse of the likelihood's own information, which is NaN where only the prior holds an entry."""
    root, used = _root(estimates.covariance), estimates.free & ~estimates.no_error
    own = _information_without_prior(problem, estimates.evaluable)
    information = np.where(pairs(problem.restricted[None]), estimates.information, own)
    information = np.where(pairs(used), information, 0.0)
    shares, vectors = eigh(root.mT @ information @ root)
    informed = shares > ROUNDING * abs(shares).max(1, keepdims=True)
    root = root @ vectors
    inverse = root / np.where(informed, shares, np.inf)[:, None] @ root.mT
    return estimates._replace(inverse_information=blanked(inverse, _concerned(root * ~informed[:, None], root)))


def _information_without_prior(problem: Problem, point: Floats) -> Floats:
    """With latent parameters it is taken from the solver's kernel, since another would take as long to compile."""
    if not problem.declaration.has_latent:
        return problem.evaluate(point, 2)
    whole = problem.flat.solve(begin(point), 0)
    return whole.derivatives.curvature * whole.unit[:, None, None] - problem.flat.run(_curvature_of_prior, point)


def _curvature_of_prior(tile: Tile, point: jax.Array) -> jax.Array:
    assert tile.likelihood.prior
    found: jax.Array = (
        penalty(tile, tile.likelihood.prior, given_to_prior(tile)).total(Term.derivatives, point).curvature
    )
    return found


def _sandwich(problem: Problem, estimates: Estimates) -> Estimates:
    """H⁻¹ (Σ s s') H⁻¹ over the scores s of the rows (White, 1982), or of the clusters (Liang and Zeger, 1986).

    It is NaN for entries whose spread the data cannot show.
    """
    require_spread(problem, "the sandwich covariance")
    bread, point = np.nan_to_num(estimates.covariance), estimates.evaluable
    if problem.declaration.has_latent:
        return estimates._replace(
            covariance=by_group.sandwich(problem, estimates, bread), inverse_information=estimates.bound
        )
    found = problem.flat.run(_spread_of_influence, point, bread)
    if (suspect := _nearly_singular(found, bread) & ~estimates.no_estimate.all(1)).any():
        entries = _without_spread(problem[suspect], point[suspect], bread[suspect], found[suspect])
        for _, domain, span in problem.layout:
            if isinstance(domain, Simplex):  # the variance of its last weight needs all the others
                entries[:, span] = entries[:, span].any(1, keepdims=True)
        found[suspect] = blanked(found[suspect], entries)
    return estimates._replace(covariance=found, inverse_information=estimates.bound)


def unseen(estimates: Estimates) -> Mask:
    """The entries for which the status allows an error, but the sandwich has none."""
    return np.isnan(diagonal(estimates.covariance)) & ~estimates.no_error


@np.errstate(all="ignore")
def _nearly_singular(covariance: Floats, bread: Floats) -> Mask:
    variance, model = diagonal(covariance), diagonal(bread)
    ratio, scale = np.where(model > 0, variance / model, np.nan), np.sqrt(np.where(model > 0, variance, 1.0))
    correlation = covariance / scale[:, None] / scale[..., None] + np.eye(bread.shape[1]) * (model <= 0)[:, None]
    tiny = ratio < _SUSPECT * np.fmax(np.fmax.reduce(ratio, 1, keepdims=True), 1)
    return tiny.any(1) | (np.linalg.slogdet(correlation)[1] < np.log(_SUSPECT))


@np.errstate(all="ignore")
def _without_spread(problem: Problem, point: Floats, bread: Floats, covariance: Floats) -> Mask:
    """The entries that move along a direction in which the scores are zero by construction.

    Scores add up to zero at the maximum. So they show no spread along a direction that only one row informs, as for a
    level with one row, or only one cluster, as for a cluster's own effect. A sandwich that is singular merely because
    there are more parameters than clusters still has a variance for each entry.
    """
    root = _root(bread)
    total, by_rows, *marked = problem.flat.run(_moments_of_scores, point, root)
    spread, vectors = eigh(by_rows)
    left_over = (spread < _UNCONVERGED) & (np.einsum("di,dij->dj", total, vectors) ** 2 > spread / 4)
    zero = (spread <= ROUNDING * spread[:, -1:]) | left_over
    flat = _concerned(root @ vectors * zero[:, None], root)
    if not marked:
        return flat
    # Each cluster has a mark. Weighed by the squared scores along a direction, these vary unless one cluster has all.
    white = vectors / np.sqrt(np.where(zero, np.inf, spread))[:, None]
    mean, turned = eigh(white.mT @ marked[0] @ white)
    white = white @ turned
    owned = (mean > 0.5) & (diagonal(white.mT @ marked[1] @ white) - mean**2 < _UNCONVERGED)
    directions = np.nan_to_num(white / np.linalg.norm(white, axis=1, keepdims=True)) * owned[:, None]
    cancelled = diagonal(covariance) < ROUNDING * diagonal(root @ by_rows @ root.mT)
    return flat | cancelled | _concerned(root @ directions, root)


def _influence(tile: Tile, point: jax.Array, bread: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each row's weighted score times a matrix, (datasets, rows, columns), and how many observations share it.

    It is formed before it is squared, which keeps the digits that bread @ meat @ bread loses.
    """
    rows, scores = tile.rows, row_scores(tile, point)
    weight = (rows.weights() * tile.unit[:, None])[..., None]
    influence = jnp.where((weight > 0) & (bread != 0).any(2)[:, None], scores * weight, 0.0) @ bread
    return influence, jnp.where(weight > 0, 1.0 if rows.frequency is None else rows.frequency[..., None], 1.0)


def _cluster_numbers(tile: Tile) -> jax.Array | None:
    """From 0 up in each dataset."""
    codes = tile.rows.each(dict).get(CLUSTER)
    if codes is None:
        return None
    return jax.vmap(lambda codes: jnp.unique(codes, return_inverse=True, size=len(codes))[1])(codes)


def _spread_of_influence(tile: Tile, point: jax.Array, bread: jax.Array) -> jax.Array:
    (influence, frequency), cluster = _influence(tile, point, bread), _cluster_numbers(tile)
    if cluster is None:
        return (influence / frequency).mT @ influence
    add = jax.vmap(partial(jax.ops.segment_sum, num_segments=cluster.shape[1]))
    totals, count = add(influence, cluster), (add(tile.rows.weights(), cluster) > 0).sum(1)
    return totals.mT @ totals * jnp.where(count > 1, count / (count - 1), np.nan)[:, None, None]


def _moments_of_scores(tile: Tile, point: jax.Array, root: jax.Array) -> list[jax.Array]:
    """Their sum and their squares. With clusters, also the squares times each cluster's mark, and times its square."""
    (scores, frequency), cluster = _influence(tile, point, root), _cluster_numbers(tile)
    marks = [] if cluster is None else [(1 + cluster[..., None] * _GOLDEN_RATIO % 1) ** power for power in (1, 2)]
    return [scores.sum(1), *((scores * mark / frequency).mT @ scores for mark in [jnp.ones(()), *marks])]


def _root(covariance: Floats) -> Floats:
    """R with R R' the covariance, and with columns of zeros for what is held."""
    held = ~(diagonal(covariance) > 0)
    white = whiten(np.nan_to_num(covariance), held)
    lengths = np.sqrt(np.where(white.eigenvalues > np.finfo(float).eps * held.shape[1], white.eigenvalues, 0.0))
    return (white.scale * ~held)[..., None] * white.vectors * lengths[:, None]


def _concerned(directions: Floats, root: Floats) -> Mask:
    """The entries that move along some columns. `root` gives each entry's scale."""
    return ~((directions**2).sum(2) <= _CONCERNED * (root**2).sum(2))
