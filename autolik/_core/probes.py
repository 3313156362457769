"""Checks a closed form by quadrature, since its formula holds only for a density whose mass is 1."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler import graph
from autolik._core.fisher import LOST, ClosedForm, Trapezoid
from autolik._core.moments import distinct_rows
from autolik._core.scalars import Given
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._quadrature import TOLERANCE
from autolik._types import NumpyOrJax, Row


class Probes(NamedTuple):
    """What the trapezoid rule says of the closed form, in the rows of a tile where some input is least or greatest."""

    extremes: NumpyOrJax  # of each dataset: the greatest value of each input, and of its negative
    confirmed: NumpyOrJax  # by some row
    doubted: NumpyOrJax  # by one whose quadrature failed
    refuted: NumpyOrJax


def probe(tile: Tile, point: jax.Array, asked: jax.Array | bool, response: Response) -> Probes:
    """Only the extremes are found, unless the rest is `asked` for."""
    likelihood, reduction, family = tile.likelihood, tile.likelihood.reduction, tile.likelihood.family
    assert reduction and family
    closed = partial(ClosedForm(response).of_row, likelihood, skewed=False, fast=True)

    def scales_of(given: Given) -> jax.Array:
        return jnp.stack([jnp.where(scalar == 0, 1.0, jnp.minimum(abs(scalar), 1)) for scalar in given.scalars])

    def survey(point: jax.Array, row: Row) -> tuple[Given, jax.Array]:
        given = Given(*reduction.at(point, row), response.limits(row))
        parts = [*jax.tree.leaves(given), *graph.evaluate(family.branches, reduction.inputs(*given[:2]))]
        inputs = jnp.concatenate([jnp.ravel(one).astype(float) for one in parts])
        usable = jnp.isfinite(closed(given, scales_of(given)).information.sum())
        return given, jnp.where(usable, jnp.append(inputs, -inputs), -np.inf)

    def compare(given: Given) -> tuple[jax.Array, jax.Array]:
        scales = scales_of(given)
        claimed = closed(given, scales).information
        found = Trapezoid(response).of_row(likelihood, given, None, skewed=False, fast=True)
        spreads = jnp.sqrt(jnp.diag(claimed))
        gaps = abs(found.information * scales * scales[:, None] - claimed) - 10 * TOLERANCE * spreads * spreads[:, None]
        proper = (abs(found.mass - 1) <= LOST) & (abs(found.mean * scales) <= LOST * spreads).all()
        return found.error <= TOLERANCE, proper & (gaps <= 0).all()

    def verdicts() -> jax.Array:
        every = inputs.reshape(-1, inputs.shape[-1])
        chosen = jax.tree.map(lambda part: part[divmod(every.argmax(0), inputs.shape[1])], given)
        (resolved, agrees), counts = jax.vmap(compare)(chosen), every.max(0) > -np.inf
        confirmed = (counts & resolved & agrees).any() | ~counts.any()
        return jnp.stack([confirmed, (counts & ~resolved).any(), (counts & resolved & ~agrees).any()])

    columns = distinct_rows(tile, point, response)[0].each_counted(dict)
    given, inputs = jax.vmap(jax.vmap(survey, (None, 0)))(*lax.stop_gradient((point, columns)))
    given, inputs = lax.stop_gradient((given, jnp.where(tile.valid[:, None, None], inputs, -np.inf)))
    found = verdicts() if asked is True else lax.cond(asked, verdicts, lambda: jnp.zeros(3, bool))
    return Probes(inputs.max(1), *jnp.broadcast_to(found[:, None], (3, len(point))))
