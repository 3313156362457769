"""The quadratic model of the objective around a point, however badly it is conditioned."""

from typing import NamedTuple

import numpy as np

from autolik._core.wrappers import rotated
from autolik._fitting.diagnosis import thresholds as limit
from autolik._matrices import NULL, diagonal, pairs, whiten
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask


class Quadratic(NamedTuple):
    point: Floats
    value: Floats
    noise: Floats  # the rounding error of the value
    rounding: Floats  # that, and what the spacing of float64 at the point adds
    resolution: Floats  # the spacing of float64 at the point, in standard errors
    score: Floats
    curvature: Floats  # both in box coordinates; the rest is in steps
    scale: Floats
    uncurved: Mask  # coordinates with no curvature at all
    basis: Floats  # columns along which the curvature is plus or minus one, or null
    eigenvalues: Floats  # the scaled curvature along each column
    null: Mask  # columns with neither curvature nor slope
    ill_conditioned: Mask
    slopes: Floats  # along each column
    newton: Floats
    gain: Floats
    computed: Mask  # the value, its noise and the derivatives are all finite
    overflowing: Mask  # coordinates whose curvature, or distance from a bound, is at the end of float64's range

    @property
    def least_gain(self) -> Floats:
        """The least that is worth following, and can be seen."""
        return np.maximum(limit.NO_GAIN, self.rounding)

    @property
    def own_gain(self) -> Floats:
        """What each coordinate's part of Newton's step gains."""
        return self.newton**2 / self.variance / 2

    @property
    def concave(self) -> Mask:
        return ((self.eigenvalues > 0) | self.null).all(1)

    @property
    def covariance(self) -> Floats:
        """Of steps, leaving out null directions."""
        return self._root @ self._root.mT

    @property
    def variance(self) -> Floats:
        return (self._root**2).sum(2)

    @property
    def correlation(self) -> Floats:
        error = np.sqrt(self.variance)
        return self.covariance / error[:, None] / error[..., None]

    @property
    def _root(self) -> Floats:
        return self.basis * ~self.null[:, None] * ~self.uncurved[..., None]

    @property
    def unidentified(self) -> Mask:
        """The coordinates that have a part in some direction of no curvature."""
        return self.uncurved | (np.linalg.norm(self.directions(self.null), axis=2) > limit.INVOLVED)

    def newton_across(self, least: float) -> Floats:
        """Newton's step within the directions whose eigenvalues are above this, if it is a short one."""
        step = np.einsum("dia,da->di", self.basis, self.slopes * (self.eigenvalues > least))
        return np.where((self.gain < limit.NEAR_TOP)[:, None], step, 0.0)

    def directions(self, columns: Mask) -> Floats:
        """These columns of the basis as unit vectors in scaled coordinates, and zeros for the others."""
        scaled = self.basis * self.scale[..., None]
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True) * columns[:, None]


def quadratic_at(problem: Problem, point: Floats) -> Quadratic:
    free, identity = problem.free, np.eye(point.shape[1])
    value, box_score, box_curvature = problem.derivatives(point)
    score, curvature = (part.T for part in problem.box.to_steps(point.T, box_score.T, box_curvature.T))
    score, curvature = np.where(free, score, 0.0), np.where(pairs(free), curvature, identity)
    bend = abs(diagonal(curvature))
    uncurved = (curvature == 0).all(1)
    scale = np.where(bend > 0, np.sqrt(bend), np.where(score == 0, 1.0, abs(score)))

    white = whiten(curvature, uncurved | ~free, scale)
    eigenvalues, basis, null = white.eigenvalues, white.basis, np.zeros_like(free)
    slopes = np.einsum("di,dia->da", score, basis)

    ill = (abs(eigenvalues).min(1) < limit.ILL_CONDITIONED) & np.isfinite(basis).all((1, 2))
    if ill.any():
        turned = problem[ill].wrapped(rotated, costly=True, basis=basis[ill] * free[ill, :, None])
        _, slope, along = turned.derivatives(point[ill])
        white, change = white.of(ill).refined(along)
        eigenvalues[ill] = white.eigenvalues
        basis[ill] = white.basis
        slopes[ill] = np.einsum("da,dab->db", slope, change)
        steepness = np.maximum(np.linalg.norm(score / scale, axis=1, keepdims=True)[ill], 1)
        null[ill] = (abs(white.eigenvalues) < NULL) & (abs(slopes[ill]) * NULL**0.5 < limit.NULL_SLOPE * steepness)

    slopes = np.where(null, 0.0, slopes)
    spacing = np.where(free, np.spacing(abs(point)), 0.0)
    rounding = spacing * np.sqrt(abs(diagonal(box_curvature)))
    distance = problem.slope(point)
    noise = problem.values(point[:, None])[1][:, 0]
    return Quadratic(
        point=point,
        value=value,
        noise=noise,
        rounding=noise + np.nansum(spacing * abs(box_score), 1),
        resolution=np.sqrt(np.nansum(rounding**2, 1)),
        score=box_score,
        curvature=box_curvature,
        scale=scale,
        uncurved=uncurved,
        basis=basis,
        eigenvalues=eigenvalues,
        null=null,
        ill_conditioned=ill,
        slopes=slopes,
        newton=np.einsum("dia,da->di", basis, slopes),
        gain=(slopes**2).sum(1) / 2,
        overflowing=free & (np.fmax(np.fmax(scale, 1) / distance, distance) > limit.LAST_SQUARE),
        computed=np.isfinite(value + noise) & np.isfinite(score).all(1) & np.isfinite(curvature).all((1, 2)),
    )
