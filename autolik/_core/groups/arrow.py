"""A curvature with a small block for each level of the first grouping, and a dense border for all else.

    A = [D B; B' C].  With R R' = D⁻¹ and W = R' B, all follows from the Schur complement S = C - W' W.

The border's first columns are *wide*: any level may touch them. Of the others, each level touches only a few, as when
it lies within one level of a coarser grouping.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from autolik._core.linalg import diagonal, identity, total

RIDGE = 1e-11  # of the diagonal: what stands in for a pivot that rounding has swamped


class Vector(NamedTuple):
    first: jax.Array  # (entries, levels)
    border: jax.Array

    def __add__(self, other: "Vector") -> "Vector":  # type: ignore[override]
        return Vector(self.first + other.first, self.border + other.border)

    def dot(self, other: "Vector") -> jax.Array:
        return (self.first * other.first).sum() + (self.border * other.border).sum()


class Arrow(NamedTuple):
    blocks: jax.Array  # (entries, entries, levels)
    wide: jax.Array  # (entries, levels, columns)
    narrow: jax.Array  # (entries, levels, few)
    touched: jax.Array  # (levels, few): the columns of those
    corner: jax.Array

    def reduced(self, mended: bool = False) -> "Reduced":
        """If `mended`, blocks that are not positive definite are made so."""
        root, pivots = inverse_root(self.blocks, mended)
        wide, narrow = (_sum(root[..., None] * links[:, None]) for links in (self.wide, self.narrow))
        schur, count = self.corner, wide.shape[2]
        if count:
            schur = schur.at[:count, :count].add(-_gram(wide.reshape(-1, count)))
        if narrow.shape[2]:
            mixed = jnp.zeros((len(schur), count)).at[self.touched].add(_sum(narrow[..., None] * wide[:, :, None]))
            schur = schur.at[:, :count].add(-mixed).at[:count].add(-mixed.T)
            pairs = self.touched[..., None], self.touched[:, None]
            schur = schur.at[pairs].add(-_sum(narrow[..., None] * narrow[:, :, None]))
        return Reduced(self, root, pivots, wide, narrow, schur)


class Reduced(NamedTuple):
    arrow: Arrow
    root: jax.Array
    pivots: jax.Array  # of the blocks: (entries, levels)
    wide: jax.Array
    narrow: jax.Array
    schur: jax.Array

    def log_determinant(self) -> jax.Array:
        return jnp.log(self.pivots).sum() + (jnp.linalg.slogdet(self.schur)[1] if self.schur.size else 0.0)

    def factored(self, ridge: float = 0.0, held: jax.Array | bool = False) -> "Factored":
        """The border's `held` entries take no part."""
        own = abs(jnp.diag(self.arrow.corner))
        scale = jnp.where(held, 0.0, 1 / jnp.sqrt(jnp.where(own > 0, own, 1.0)))
        scaled = self.schur * scale * scale[:, None] + jnp.diag(jnp.where(held, 1.0, jnp.full(len(own), ridge)))
        return Factored(self, scale, jnp.linalg.cholesky(scaled) if scaled.size else scaled)


class Factored(NamedTuple):
    reduced: Reduced
    scale: jax.Array
    factor: jax.Array  # of the scaled Schur complement. NaN if that is not positive definite

    @property
    def shares(self) -> Vector:
        """Each pivot, as a share of its entry of the diagonal. Near 0, the matrix is singular."""
        blocks, pivots = self.reduced.arrow.blocks, self.reduced.pivots
        own = abs(diagonal(blocks)) if len(blocks) else pivots
        return Vector(pivots / jnp.where(own > 0, own, 1.0), jnp.nan_to_num(jnp.diag(self.factor) ** 2, nan=-1.0))

    def solve(self, right: Vector) -> Vector:
        """Where the border is not positive definite, its diagonal stands in for it."""
        arrow, root, _, wide, narrow, _ = self.reduced
        white, border, count = _sum(root * right.first[:, None]), right.border, wide.shape[2]
        if len(border):
            border = border.at[:count].add(-jnp.tensordot(white, wide, 2))
            border = border.at[arrow.touched].add(-_sum(white[..., None] * narrow)) * self.scale
            found = cho_solve((self.factor, True), border)
            border = jnp.where(jnp.isnan(self.factor).any(), border, found) * self.scale
            white = white - wide @ border[:count] - (narrow * border[arrow.touched]).sum(2)
        return Vector(_sum(root.swapaxes(0, 1) * white[:, None]), border)

    def inverse(self) -> tuple[jax.Array, jax.Array]:
        """Of the whole matrix: its blocks, and its corner."""
        arrow, root, _, wide, narrow, schur = self.reduced
        corner, inner, count = schur, identity(len(root)), wide.shape[2]
        if schur.size:
            corner = cho_solve((self.factor, True), jnp.eye(len(schur))) * self.scale * self.scale[:, None]
            mixed = jnp.einsum("alk,lkc,blc->abl", narrow, corner[:, :count][arrow.touched], wide)
            near = corner[arrow.touched[..., None], arrow.touched[:, None]]
            inner = inner + jnp.einsum("alc,blc->abl", wide @ corner[:count, :count], wide)
            inner = inner + mixed + mixed.swapaxes(0, 1)
            inner = inner + jnp.einsum("alk,lkm,blm->abl", narrow, near, narrow)
        return (root[:, None, :, None] * inner * root[None, :, None]).sum((2, 3)), corner


@jax.custom_jvp
def _gram(matrix: jax.Array) -> jax.Array:
    return matrix.T @ matrix


@_gram.defjvp
def _gram_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """One product, where autodiff would take two."""
    half = primals[0].T @ tangents[0]
    return _gram(*primals), half + half.T


def inverse_root(blocks: jax.Array, mended: bool = False) -> tuple[jax.Array, jax.Array]:
    """R and the pivots, by Cholesky's method, written out so that it is vectorised across the levels."""
    left, rest, columns, pivots = blocks, identity(len(blocks)), [], []
    for k in range(len(blocks)):
        pivots.append(pivot := left[0, 0])
        if mended:
            pivot = jnp.maximum(abs(pivot), RIDGE * abs(blocks[k, k]))
            pivot = jnp.where(pivot > np.finfo(float).tiny, pivot, 1.0)
        columns.append(rest[:, 0] / jnp.sqrt(pivot))
        line = left[0, 1:] / pivot
        rest, left = rest[:, 1:] - rest[:, :1] * line, left[1:, 1:] - left[1:, :1] * line
    return (jnp.stack(columns, 1), jnp.stack(pivots)) if columns else (blocks, blocks.sum(1))


def _sum(array: jax.Array) -> jax.Array:
    """Over the first axis, which is empty where there are no groups."""
    return total(array) if len(array) else array.sum(0)
