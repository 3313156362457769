"""Fisher's information and Firth's adjustment for a tile, by any scheme for the expectations.

Along directions in which the information is the identity, the adjustment is ½ Σ E[(|s|² + trace H) s] over the rows,
for a row's score s and Hessian H (Firth, 1993).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Likelihood
from autolik._core.moments import Listing, Local, Moments, MonteCarlo, Quadrature, distinct_rows, moments, scores
from autolik._core.scalars import Given, RowMoments, by_trapezoid, in_closed_form
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._quadrature import TOLERANCE
from autolik._types import NumpyOrJax, Row

LOST = 1e-8  # of the mass, or of the score's mean next to its spread, that a quick scheme may miss
_ROUNDING = 1e-14  # of an entry of a row's information


@dataclass(frozen=True)
class Trapezoid:
    """The quick rule, in a density's few scalars. It takes fewer nodes where the adaptive rule is there to help."""

    response: Response
    most: tuple[int, int] = (2**9, 2**13)  # nodes, for a continuous response and for a discrete one

    def of_row(self, likelihood: Likelihood, given: Given, scales: jax.Array | None, **options: bool) -> RowMoments:
        assert likelihood.reduction
        support = self.response.support
        return by_trapezoid(likelihood.reduction, support, given, self.most[support.discrete], **options)


@dataclass(frozen=True)
class ClosedForm:
    """For an exponential family. It holds only if `probe` confirms it."""

    response: Response

    def of_row(self, likelihood: Likelihood, given: Given, scales: jax.Array | None, **options: bool) -> RowMoments:
        assert likelihood.reduction and likelihood.family and scales is not None
        return in_closed_form(likelihood.family, likelihood.reduction, given, scales, **options)


Quick = ClosedForm | Trapezoid
Scheme = Quick | Listing


class Fisher(NamedTuple):
    moments: Moments  # of the scores
    adjustment: NumpyOrJax = None  # if it was asked for

    @property
    def is_sure(self) -> NumpyOrJax:
        """Whether a quick scheme has shown itself right, so that no other need be tried."""
        mean, square, lost_mass, error, n = self.moments
        xp = n.__array_namespace__()
        sure = (error <= 2 * TOLERANCE * n) & (lost_mass <= LOST * n) & xp.isfinite(square.sum((1, 2)))
        return sure & (mean**2 <= LOST**2 * xp.linalg.diagonal(square) * n[:, None]).all(1)


def schemes(response: Response, likelihood: Likelihood) -> list[Scheme]:
    """The quickest first. Only the last may refuse."""
    if not response.is_scalar:
        return [MonteCarlo(response)]
    quick: list[Scheme] = [Trapezoid(response)] if likelihood.reduction else []
    return [ClosedForm(response)] * bool(likelihood.family) + quick + [Quadrature(response)]


def fisher(
    tile: Tile,
    point: jax.Array,
    basis: NumpyOrJax,
    key_data: jax.Array | None = None,
    *,
    scheme: Scheme,
    adjusted: bool = False,
    fast: bool = True,
) -> Fisher:
    """Along the columns of the basis, which must whiten the information for the adjustment.

    Only what is not `fast` can be differentiated.
    """
    if isinstance(scheme, Quick):
        return _in_scalars(tile, point, basis, scheme, adjusted, fast)
    found = moments(tile, point, basis, key_data, scheme=scheme, features=_traced if adjusted else scores)
    if not adjusted:
        return Fisher(found)
    of_scores = found._replace(mean=found.mean[:, :-1], square=found.square[:, :-1, :-1])
    return Fisher(of_scores, found.square[:, -1, :-1] / 2)


def _traced(local: Local) -> jax.Array:
    return jnp.append(local.score, local.score @ local.score + jnp.trace(local.hessian()))


def _in_scalars(tile: Tile, point: jax.Array, basis: jax.Array, scheme: Quick, adjusted: bool, fast: bool) -> Fisher:
    likelihood, reduction = tile.likelihood, tile.likelihood.reduction
    assert reduction

    def of_row(row: Row, point: jax.Array, basis: jax.Array) -> Any:
        def slopes(at: jax.Array) -> jax.Array:
            return jnp.where((basis != 0).any(1), reduction.jacobian(at, row), 0.0) @ basis

        along, given = slopes(point), Given(*reduction.at(point, row), scheme.response.limits(row))
        # A row that no parameter moves adds nothing, even if its law is degenerate, as that of a mean count of 0 is.
        counts, scales = (along != 0).any(), None
        if isinstance(scheme, ClosedForm):
            scales = lax.stop_gradient(jnp.where((along != 0).any(1), abs(along).max(1), 1.0))
        found = scheme.of_row(likelihood, given, scales, skewed=adjusted, fast=fast)
        location = given.scalars[0] if reduction.located else 0.0  # which the expectations have not seen
        usable = (found.error <= TOLERANCE) & jnp.isfinite(found.information.sum()) & jnp.isfinite(location)
        error = jnp.where(counts, jnp.where(usable, found.error, np.inf), 0.0)
        information, skewness, mean, lost_mass = jax.tree.map(
            lambda part: jnp.where(counts & usable, part, 0.0), (*found[:3], abs(found.mass - 1))
        )
        units = 1.0 if scales is None else scales[:, None]
        along, pull = along / units, None
        if adjusted:
            traces = jnp.einsum("aji,ij->a", jax.jacfwd(slopes)(point), basis)[:, None] / units
            pull = ((along[:, None] * along).sum(2)[..., None] * skewness).sum((0, 1)) + (information * traces).sum(0)
        return along, information, mean, pull, lax.stop_gradient((lost_mass, error))

    def of_chunk(columns: Row, weight: jax.Array, point: jax.Array, basis: jax.Array) -> Any:
        along, information, mean, pull, misses = jax.vmap(of_row, (0, None, None))(columns, point, basis)
        weighed, size = along * weight[:, None, None], along.shape[1]
        informed = sum(information[:, :, b, None] * along[:, None, b] for b in range(size))
        square = jnp.einsum("nai,naj->ij", weighed, informed)
        # What the diagonal would be if no terms cancelled.
        terms = weight @ sum(abs(along[:, a]) * jnp.sqrt(information[:, a, a, None]) for a in range(size)) ** 2
        lost_mass, error = (jnp.where(weight > 0, weight * miss, 0.0).sum() for miss in misses)
        mean = jnp.einsum("nai,na->i", weighed, mean) if isinstance(scheme, Trapezoid) else jnp.zeros(len(square))
        adjustment = jnp.einsum("nai,na->i", weighed, pull) / 2 if adjusted else None
        return Fisher(Moments(mean, (square + square.T) / 2, lost_mass, error, weight.sum()), adjustment), terms

    rows, scaled = distinct_rows(tile, point, scheme.response)
    found, terms = scaled(rows.sum_datasets(of_chunk, point, basis))
    if len(reduction.scalars) == 1:
        return found
    (_, square, _, error, n), terms = lax.stop_gradient((found.moments, terms))
    cancelled = jnp.where(terms > 0, terms / abs(jnp.linalg.diagonal(square)), 0.0).max(1)
    return found._replace(moments=found.moments._replace(error=error + _ROUNDING * cancelled * n))
