"""What a design is worth, given its information M for one row at each plausible value: (..., values, size, size)."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from autolik._types import Floats

_MOST_STEPS = 100
_SHARES = 0.5 ** np.arange(30)  # of a Newton step
_RIDGE = 1e-13  # gives a singular design a finite loss, so that a search can leave it


class Criterion(NamedTuple):
    """The loss is the mean over the values of share · log det(M⁻¹) / size + (1 - share) · log trace(L' M⁻¹ L).

    Doubling the rows lowers it by log 2, so a difference of losses is the log of an efficiency.
    """

    share: float  # 1 for the determinant alone
    targets: Floats  # L, whose columns are the gradients of the quantities: (values, size, quantities)

    def loss(self, matrix: Floats) -> Floats:
        eigenvalues, vectors = _eigh(matrix)
        variance = (((vectors.mT @ self.targets) ** 2).sum(-1) / eigenvalues).sum(-1)
        return np.asarray((-self.share * np.log(eigenvalues).mean(-1) + (1 - self.share) * np.log(variance)).mean(-1))

    def sensitivity(self, matrix: Floats, rows: Floats) -> Floats:
        """1 plus the rate at which the loss falls as weight moves to each of the rows.

        By the equivalence theorem (Kiefer and Wolfowitz, 1960), a design is optimal if this nowhere exceeds 1. Its
        efficiency is at least 1 over the maximum (Atwood, 1969).
        """
        root, targets = self._whitened(matrix)
        pull = self.share / root.shape[-1] * root @ root.mT + (1 - self.share) * (root @ targets) @ (root @ targets).mT
        return rows.reshape(len(rows), -1) @ pull.ravel() / len(matrix)

    def best_weights(self, rows: Floats, weights: Floats, gap: float) -> Floats:
        """From these weights, until the sensitivity is nowhere over 1 + gap.

        The loss's quadratic model is a sum of squares, so each Newton step is a problem of least squares on the
        simplex (Wang, 2007). Its solution has few weights that are not zero, and no trouble with nearly equal rows.
        """
        for _ in range(_MOST_STEPS):
            matrix = np.tensordot(weights, rows, 1)
            if self.sensitivity(matrix, rows).max() < 1 + gap and np.count_nonzero(weights) <= matrix.size:
                break
            aim = _on_simplex(self._residuals(matrix, rows))
            losses = self.loss(matrix + _SHARES[:, None, None, None] * np.tensordot(aim - weights, rows, 1))
            if not (falls := losses < (present := self.loss(matrix)) + 1e-15).any():
                break
            step = _SHARES[np.argmax(falls & (losses < present - (present - losses.min()) / 2 + 1e-15))]
            weights = (1 - step) * weights + step * aim
        return weights

    def _whitened(self, matrix: Floats) -> tuple[Floats, Floats]:
        """A root of the inverse, and the targets along its columns, scaled to a total variance of 1."""
        eigenvalues, vectors = _eigh(matrix)
        root = vectors / np.sqrt(eigenvalues)[:, None]
        targets = root.mT @ self.targets
        return root, targets / np.linalg.norm(targets, axis=(1, 2), keepdims=True)

    def _residuals(self, matrix: Floats, rows: Floats) -> Floats:
        """For W = M in the present whitening, the two losses are about |W - 2I|² / 2 size and |L'(W - 1.5 I)|²."""
        root, targets = self._whitened(matrix)
        white, identity = root.mT @ rows @ root, np.eye(size := root.shape[-1])
        i, j = np.triu_indices(size)
        parts = [(white - 2 * identity)[..., i, j] * np.sqrt(self.share / size * np.where(i == j, 0.5, 1))]
        parts += [np.sqrt(1 - self.share) * targets.mT @ (white - 1.5 * identity)] * (self.share < 1)
        return np.hstack([part.reshape(len(rows), -1) for part in parts]) / np.sqrt(len(matrix))


def _on_simplex(residuals: Floats) -> Floats:
    """The weights of the shortest weighted mean. They are in proportion to those that also aim at a sum of 1."""
    system = np.column_stack([np.ones(len(residuals)), residuals])
    lengths = np.linalg.norm(system, axis=1)
    found = optimize.nnls(system.T / lengths, np.eye(1, system.shape[1])[0], maxiter=100 * len(system))[0] / lengths
    return np.asarray(found / found.sum())


def _eigh(matrix: Floats) -> tuple[Floats, Floats]:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return np.maximum(eigenvalues, 0) + _RIDGE, vectors
