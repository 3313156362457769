"""Stacks of symmetric matrices on the host, one for each dataset."""

from typing import NamedTuple

import numpy as np

from autolik._arrays import take
from autolik._types import Floats, Mask

ROUNDING = 1e-13  # of a variance, relative to its terms or to the largest of a matrix
RESOLVED = 1e-14  # how small an eigenvalue of a scaled matrix can be seen
NULL = 1e-24  # and how small, once the matrix has been summed again in the basis that whitens it
_SMALL = 12


class Whitening(NamedTuple):
    """A = S V Λ V' S, where S is diagonal and V has unit columns. Along the `basis` S⁻¹ V |Λ|^(-1/2), A is ±1.

    Scaling first takes the parameters' units out of the eigenvalues (van der Sluis, 1969).
    """

    eigenvalues: Floats
    vectors: Floats
    scale: Floats
    held: Mask  # coordinates that take no part. Each has a column of its own
    least: float = RESOLVED

    @property
    def basis(self) -> Floats:
        return self.vectors / np.sqrt(np.maximum(abs(self.eigenvalues), self.least))[:, None] / self.scale[..., None]

    def refined(self, along: Floats) -> tuple[Whitening, Floats]:
        """From the same matrix, summed row by row along the basis, which keeps the small eigenvalues.

        Also returns the matrix that turns the old basis into the new one.
        """
        inert = (self.vectors**2 * self.held[..., None]).sum(1) * self.eigenvalues
        bends, turn = eigh(along + np.eye(along.shape[1]) * inert[:, None])
        turned = self.basis @ turn * self.scale[..., None]
        lengths = np.linalg.norm(turned, axis=1)
        change = turn / np.sqrt(np.maximum(abs(bends), NULL * lengths**2))[:, None]
        return Whitening(bends / lengths**2, turned / lengths[:, None], self.scale, self.held, NULL), change

    def of(self, datasets: Mask) -> Whitening:
        return Whitening(*take(self[:4], datasets), self.least)


def whiten(matrices: Floats, held: Mask | bool = False, scale: Floats | None = None) -> Whitening:
    """The scale is by default the root of the diagonal."""
    size, own = matrices.shape[1], diagonal(matrices)
    held = np.broadcast_to(held, own.shape)
    scale = np.sqrt(np.where((own > 0) & ~held, own, 1.0)) if scale is None else scale
    # A ladder of values on the held coordinates keeps them from mixing with the others.
    apart = np.eye(size) * (held * (size + np.arange(size)))[:, None]
    scaled = np.where(pairs(~held), matrices / scale[:, None] / scale[..., None], apart)
    return Whitening(*eigh(scaled), scale, held)


def inverse_root(matrices: Floats, free: Mask, least: float) -> tuple[Floats, Mask]:
    """R with R R' the inverse over the free coordinates, and where the scaled eigenvalues are surely over `least`.

    It is Cholesky's method across all the datasets at once, where LAPACK would be called for each. So it is only for
    small matrices, and sure of no others.
    """
    count, size = free.shape
    if size > _SMALL:
        return np.zeros(matrices.shape), np.zeros(count, bool)
    moving, identity = np.ascontiguousarray(free.T), np.eye(size)[..., None]
    left = np.where(moving & moving[:, None], np.ascontiguousarray(matrices.transpose(1, 2, 0)), identity)
    own, root = left[np.diag_indices(size)], identity * moving
    for k in range(size):
        pivot = 1 / np.sqrt(left[k, k])
        line = left[k, k + 1 :] * pivot
        root[: k + 1, k] *= pivot
        root[: k + 1, k + 1 :] -= root[: k + 1, k, None] * line
        left[k + 1 :, k + 1 :] -= line * line[:, None]
    return root.transpose(2, 0, 1), ((root**2).sum(1) * own).sum(0) < 1 / least


def inverse_of(matrices: Floats) -> Floats:
    """Of positive definite ones."""
    basis = whiten(matrices).basis
    return basis @ basis.mT


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors. NaN where a matrix is not finite."""
    finite = np.isfinite(matrices).all((1, 2))
    eigenvalues, vectors = np.linalg.eigh(np.where(finite[:, None, None], matrices, 0.0))
    return np.where(finite[:, None], eigenvalues, np.nan), vectors


def diagonal(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=1, axis2=2)


def blanked(matrices: Floats, entries: Mask) -> Floats:
    """With NaN in the rows and columns of these."""
    return np.where(pairs(~entries), matrices, np.nan) if entries.any() else matrices


def pairs(entries: Mask) -> Mask:
    """Where both the row and the column are among these."""
    return entries[:, None] & entries[..., None]


@np.errstate(all="ignore")
def quadratic_form(vector: Floats, matrix: Floats) -> Floats:
    """v' A⁻¹ v, or NaN if the matrix is not clearly positive definite."""
    white = whiten(matrix)
    along = np.einsum("di,dij->dj", vector, white.basis)
    return np.where(white.eigenvalues[:, 0] > ROUNDING, (along**2).sum(1), np.nan)


@np.errstate(all="ignore")
def delta_variance(gradient: Floats, covariance: Floats) -> Floats:
    """g' C g, for gradients of shape (datasets, ..., entries). An entry with no variance matters only if g has it.

    It is NaN where the terms cancel to rounding error, as they do for a covariate with a huge offset.
    """
    own, slopes = diagonal(covariance)[:, None], gradient.reshape(len(gradient), -1, gradient.shape[-1])
    slopes, known = np.where(own == 0, 0.0, slopes), np.nan_to_num(covariance)
    variance, terms = (np.einsum("dci,dci->dc", g @ c, g) for g, c in [(slopes, known), (abs(slopes), abs(known))])
    unknown = (np.isnan(own) & (slopes != 0)).any(2) | np.isnan(own).all(2)
    return np.where((variance >= ROUNDING * terms) & ~unknown, variance, np.nan).reshape(gradient.shape[:-1])
