"""A curvature with a small block for each level of the first grouping, and a dense border for all else.

    A = [D B; B' C].  With R R' = D⁻¹ and W = R' B, all follows from the Schur complement S = C - W' W.

The border's first columns are *wide*: any level may touch them. Of the others, each level touches only a few, as when
it lies within one level of a coarser grouping, or has far fewer rows than a crossed grouping has levels.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from autolik._core.groups.slots import add_by
from autolik._core.linalg import diagonal, identity, total

RIDGE = 1e-11  # of the diagonal: what stands in for a pivot that rounding has swamped


class Vector(NamedTuple):
    first: jax.Array  # (entries, levels)
    border: jax.Array

    def __add__(self, other: Vector) -> Vector:  # type: ignore[override]
        return Vector(self.first + other.first, self.border + other.border)

    def dot(self, other: Vector) -> jax.Array:
        return (self.first * other.first).sum() + (self.border * other.border).sum()


class Pattern(NamedTuple):
    """Where the narrow part of B lies. Its holders are the levels, or else their rows."""

    touched: jax.Array  # (holders, few): columns of the border
    owners: jax.Array | None = None  # the level of each row
    pairs: jax.Array | None = None  # as from `Slots.pairs`

    def spread(self, of_levels: jax.Array, axis: int = -1) -> jax.Array:
        return of_levels if self.owners is None else of_levels.take(self.owners, axis, mode="clip")

    def add(self, of_holders: jax.Array, levels: int) -> jax.Array:
        return of_holders if self.owners is None else add_by(of_holders, self.owners, levels)

    def products(self, narrow: jax.Array) -> Iterator[tuple[jax.Array, jax.Array, tuple[jax.Array, jax.Array], Any]]:
        """Half of W' W: two factors, their place in it, and their holder. The other half is its transpose."""
        touched = self.touched
        yield narrow / 2, narrow, (touched[..., None], touched[:, None]), slice(None)
        if self.pairs is not None:
            later, earlier = self.pairs
            left = narrow.at[:, later].get(mode="fill", fill_value=0.0)
            yield left, narrow[:, earlier], (touched[later][..., None], touched[earlier][:, None]), earlier


class Entries(NamedTuple):
    blocks: jax.Array  # (entries, entries, levels)
    wide: jax.Array  # (entries, levels, columns)
    narrow: jax.Array  # (entries, holders, few)
    corner: jax.Array


class Arrow(NamedTuple):
    entries: Entries
    pattern: Pattern

    @classmethod
    def of_blocks(cls, blocks: jax.Array) -> Arrow:
        """With no border."""
        links = jnp.zeros((*blocks.shape[1:], 0))
        return cls(Entries(blocks, links, links, jnp.zeros((0, 0))), Pattern(jnp.zeros(links.shape[1:], int)))

    def reduced(self, mended: bool = False) -> Reduced:
        """If `mended`, blocks that are not positive definite are made so."""
        (blocks, wide, narrow, schur), pattern = self
        root, pivots = inverse_root(blocks, mended)
        wide, count = _sum(root[..., None] * wide[:, None]), wide.shape[2]
        narrow = _sum(pattern.spread(root)[..., None] * narrow[:, None])
        if count:
            schur = schur.at[:count, :count].add(-_gram(wide.reshape(-1, count)))
        if narrow.shape[2]:
            mixed = _sum(narrow[..., None] * pattern.spread(wide, 1)[:, :, None])
            half = jnp.zeros_like(schur).at[pattern.touched, :count].add(mixed)
            for left, right, at, _ in pattern.products(narrow):
                half = half.at[at].add(_sum(left[..., None] * right[:, :, None]), mode="promise_in_bounds")
            schur = schur - half - half.T
        return Reduced(self, root, pivots, wide, narrow, schur)


class Reduced(NamedTuple):
    arrow: Arrow
    root: jax.Array
    pivots: jax.Array  # of the blocks: (entries, levels)
    wide: jax.Array
    narrow: jax.Array
    schur: jax.Array

    def factored(self, ridge: float = 0.0, held: jax.Array | bool = False) -> Factored:
        """The border's `held` entries take no part."""
        own = abs(jnp.diag(self.arrow.entries.corner))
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
        blocks, pivots = self.reduced.arrow.entries.blocks, self.reduced.pivots
        own = abs(diagonal(blocks)) if len(blocks) else pivots
        return Vector(pivots / jnp.where(own > 0, own, 1.0), jnp.nan_to_num(jnp.diag(self.factor) ** 2, nan=-1.0))

    def log_determinant(self) -> jax.Array:
        return jnp.log(self.reduced.pivots).sum() + 2 * jnp.log(jnp.diag(self.factor) / self.scale).sum()

    def solve(self, right: Vector) -> Vector:
        """Where the border is not positive definite, its diagonal stands in for it."""
        (_, pattern), root, _, wide, narrow, _ = self.reduced
        white, border, count = _sum(root * right.first[:, None]), right.border, wide.shape[2]
        if len(border):
            border = border.at[:count].add(-jnp.tensordot(white, wide, 2))
            border = border.at[pattern.touched].add(-_sum(pattern.spread(white)[..., None] * narrow)) * self.scale
            found = cho_solve((self.factor, True), border)
            border = jnp.where(jnp.isnan(jnp.diag(self.factor)).any(), border, found) * self.scale
            white -= wide @ border[:count] + pattern.add((narrow * border[pattern.touched]).sum(2), white.shape[1])
        return Vector(_sum(root.swapaxes(0, 1) * white[:, None]), border)

    def inverse_corner(self) -> jax.Array:
        """S⁻¹."""
        if not self.factor.size:
            return self.factor
        return cho_solve((self.factor, True), jnp.eye(len(self.factor))) * self.scale * self.scale[:, None]

    def inverse_blocks(self, corner: jax.Array) -> jax.Array:
        """Those of A⁻¹, from its corner."""
        (_, pattern), root, _, wide, narrow, _ = self.reduced
        inner, count = identity(len(root)), wide.shape[2]
        if corner.size:
            half = jnp.einsum("alk,lkc,blc->abl", narrow, corner[:, :count][pattern.touched], pattern.spread(wide, 1))
            for left, right, at, holders in pattern.products(narrow):
                half = half.at[..., holders].add(jnp.einsum("alk,lkm,blm->abl", left, corner[at], right))
            half = pattern.add(half, root.shape[2])
            inner += jnp.einsum("alc,blc->abl", wide @ corner[:count, :count], wide) + half + half.swapaxes(0, 1)
        return (root[:, None, :, None] * inner * root[None, :, None]).sum((2, 3))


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
