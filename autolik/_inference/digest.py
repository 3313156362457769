"""A few numbers that show whether two fits are to the same response, whatever its name and the order of its rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._core.tile import Tile
from autolik._declaration.declaration import Censoring
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask, Row

_ROUNDING = 1e-12  # of a sum of hashes, relative to its size


class Digest(NamedTuple):
    """Each scalar column is the sum of its values' hashes over the rows that count. Arrays have a dataset axis."""

    response: Floats  # as declared, or else guessed
    candidates: Floats  # all that might be the response
    exact: Mask  # the response is declared, and not censored
    length: Floats
    left_out: Floats  # the hashes of the positions of the rows that do not count
    design: Floats | None = None  # the covariates of restricted parameters, on which that likelihood depends

    def same_response(self, other: Digest) -> Mask:
        here, there = _among(self.response, other.candidates), _among(other.response, self.candidates)
        return np.where(self.exact & other.exact, here & there, here | there)

    def same_design(self, other: Digest) -> Mask | bool:
        if self.design is None or other.design is None or self.design.shape != other.design.shape:
            return self.design is other.design
        return np.isclose(self.design, other.design, rtol=_ROUNDING, atol=0).all(1)

    def left_out_other_rows(self, other: Digest) -> Mask:
        """Of what seems to be one table. The values that are left can agree by chance, as binary ones often do."""
        both = (self.length == other.length) & (self.left_out > 0) & (other.left_out > 0)
        return both & ~np.isclose(self.left_out, other.left_out, rtol=_ROUNDING, atol=0)


def _among(columns: Floats, others: Floats) -> Mask:
    return np.all([np.isclose(others, column[:, None], rtol=_ROUNDING, atol=0).any(1) for column in columns.T], 0)


def digest(problem: Problem) -> Digest:
    """With no declared response, it is taken to be `y`, or else the first column of numbers that the density takes."""
    declaration, batch = problem.declaration, problem.batch
    response = candidates = ("low", "high") if declaration.censored else tuple(declaration.response)
    if not response:
        candidates = tuple(name for names in declaration.wanted for name in names if name in batch.row_shapes)
        response = (min(candidates, key=lambda n: (n in batch.scalars, n != "y", bool(batch.row_shapes[n]))),)
    sums, length, left_out = problem.flat.run(_sums, names=candidates, censoring=declaration.censoring)
    design = None
    if designs := tuple(like for name in declaration.groups.restricted if (like := declaration.params[name].like)):
        design = np.sort(np.hstack(list(problem.flat.run(_sums, names=designs, censoring=None)[0].values())))
    columns = (np.concatenate([sums[name] for name in names], 1) for names in (response, candidates))
    exact = np.full(len(batch), bool(declaration.response))
    return Digest(next(columns), next(columns), exact, length, left_out, design)


def _sums(tile: Tile, *, names: tuple[str, ...], censoring: Censoring | None) -> Any:
    def hashed(row: Row, name: str) -> jax.Array:
        if not censoring:
            return _hash(row[name].ravel())
        below, at = censoring.limits(row)  # a censored value differs from an exact one at the limit
        y = jnp.clip(row[name].ravel(), below, at)
        return _hash(y) + (y == below) + 2 * (y == at)

    rows = tile.table
    counts = rows.weights() if rows.frequency is None else rows.frequency
    hashes = rows.each(lambda row: {name: hashed(row, name) for name in names})
    length = jnp.full(rows.width, rows.height) if rows.length is None else rows.length
    position = jnp.arange(rows.height)
    left_out = jnp.where((counts == 0) & (position < length[:, None]), _hash(position + 1.0), 0.0).sum(1)
    return {name: (counts[..., None] * values).sum(1) for name, values in hashes.items()}, length, left_out


def _hash(values: jax.Array) -> jax.Array:
    """From 0 to 1, and equal for a copy in single precision. An open end is one value, be it infinite or zero."""
    values = jnp.where(jnp.isfinite(values) & (values != 0), values, 0.0)
    bits = lax.bitcast_convert_type(values.astype(np.float32), np.uint32)
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:  # MurmurHash3's finaliser
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return bits.astype(float) / 2.0**32
