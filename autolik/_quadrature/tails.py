"""Continue a density beyond the reach of floats: toward infinity, or into a pole at an end of its range.

The mass per unit of log distance is read on a ladder, whose rungs lie at distances in a fixed ratio. Over a window of
rungs, its log is fitted by a line (a power law) or a parabola (a log-normal tail), with corrections in powers of the
distance. Panels end at the window's last rung, the horizon, and the fit stands for all that lies beyond.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from autolik._quadrature.integrand import EPSILON, Integrand
from autolik._quadrature.polynomial import constant

WINDOW = 10
_RUNGS = 40
_CORRECTIONS = 4
_TOP, _TOP_COUNT = 398, 43  # log2 of the furthest rung, just short of the density's own horizon
_STRIDE = 8  # doublings from rung to rung, where there is room for them
_LEAST_FLOAT = 2.0**-1022
_GOOD, _USELESS = 1e-10, 1e-3  # relative errors of a tail's mass
# Log slopes below which nothing is left at the furthest rung: of reals, of counts, and at a pole away from zero.
_STEEP, _STEEP_COUNT, _STEEP_POLE = -0.4, -2.0, -0.9

# A double-exponential rule (Takahasi and Mori, 1974), in units of the distance over which the integrand falls by e.
_TIMES = np.arange(-17, 23) / 5
_PLACES = np.exp(_TIMES - np.exp(-_TIMES))
_LOG_WEIGHTS = np.log(_PLACES * (1 + np.exp(-_TIMES)) / 5)


def _basis(rungs: Array | np.ndarray) -> Array | np.ndarray:
    """The terms of the fit, at so many rungs beyond the horizon."""
    xp = rungs.__array_namespace__()
    return xp.stack([rungs, rungs**2, *(xp.exp2(-k * rungs) - 1 for k in range(1, _CORRECTIONS + 1))], axis=-1)


def _fitting(curved: bool) -> np.ndarray:
    """The matrix from a window's heights above the last one to the coefficients."""
    design = np.asarray(_basis(np.arange(1.0 - WINDOW, 1)))
    kept = np.arange(design.shape[1]) != 1 - 2 * curved
    sizes, matrix = abs(design).max(axis=0), np.zeros(design.T.shape)
    matrix[kept] = np.linalg.pinv((design / sizes)[:, kept]) / sizes[kept, None]
    return matrix


_FITS = np.stack([_fitting(curved=False), _fitting(curved=True)])
_WINDOWS = np.arange(_RUNGS - WINDOW + 1)[:, None] + np.arange(WINDOW)
_BEYOND = np.arange(_RUNGS) - _WINDOWS[:, -1:]  # (windows, rungs): how far each rung lies beyond each horizon
_TERMS = np.asarray(_basis(np.maximum(_BEYOND, 1.0 - WINDOW)))


class Tails(NamedTuple):
    """Each field has a first axis for the lower and the upper end."""

    used: Array
    diverges: Array
    anchors: Array  # the rungs of the window
    nodes: Array  # beyond the horizon, where the density cannot be evaluated
    log_masses: Array  # of those nodes
    extension: Array  # (nodes, anchors): continues the log-density, or any derivative of it
    log_error: Array
    origin: Array  # from which distances are measured
    stride: Array  # the log of the ratio of neighbouring rungs' distances
    slope: Array  # of the fit, by rungs
    bend: Array

    @property
    def horizons(self) -> Array:
        return self.anchors[..., -1]

    def point(self, rungs: Array) -> Array:
        """For one end: the response that lies so many rungs beyond the horizon."""
        offset = self.horizons - self.origin
        distance = jnp.exp(jnp.log(abs(offset)) + self.stride * rungs)
        # It is kept off a pole, where the density is infinite.
        return self.origin + jnp.sign(offset) * jnp.maximum(distance, EPSILON * abs(self.origin) + _LEAST_FLOAT)

    def quantile(self, share: Array) -> Array:
        """For one end: the response beyond which this share of its tail lies."""
        spread = jnp.sqrt(2 * abs(self.bend))
        start = -self.slope / spread  # the horizon, as a standard normal deviate
        fall = -jnp.log(share)
        nearly_straight = 2 * fall / (jnp.sqrt(self.slope**2 - 4 * self.bend * fall) - self.slope)
        return self.point(jnp.where(start < 30, (-ndtri(share * ndtr(-start)) - start) / spread, nearly_straight))

    def misfit(self, values: Array) -> Array:
        """How far values at the anchors, (ends, anchors, columns), are from what the fit can continue."""
        heights = values - values[:, -1:]
        return abs(constant(_TERMS[0, :WINDOW] @ _FITS[1]) @ heights - heights).max(axis=1)


def fit(density: Integrand, landmarks: Array) -> Tails:
    """The tail at each end, with a horizon that lies beyond all landmarks."""
    ends = jnp.stack([density.low, density.high])
    return jax.vmap(partial(_fit_end, density, landmarks))(ends, ends[::-1], density.endless, jnp.array([-1.0, 1.0]))


def _fit_end(density: Integrand, landmarks: Array, end: Array, other: Array, endless: Array, side: Array) -> Tails:
    origin, distances, stride = _ladder(density, end, endless)
    rungs = origin + jnp.where(endless, side, -side) * distances
    heights, noise, rises_afar = _read(density, rungs, origin, distances)

    # The furthest rungs of all are the noisiest.
    steepness = (heights[-4] - heights[-12]) / (8 * abs(stride))
    steep = _STEEP_COUNT if density.discrete else jnp.where(origin == 0, _STEEP, _STEEP_POLE)
    applies = endless if density.discrete else endless | (abs(end) < density.horizon)
    diverges = applies & rises_afar & ((steepness > -1e-12) | (heights[-1] == jnp.inf))

    # A component that peaks at an end itself marks no place.
    marks = (abs(landmarks - origin) > 2.0**-300) & (abs(landmarks) < 2.0**300) & (side * (end - landmarks) > 0)
    limit = jnp.max(side * landmarks, where=marks, initial=side * jnp.where(endless, other, (end + other) / 2))
    coefficients, lengths, log_sizes, errors = _candidates(heights, noise)
    log_errors = jnp.where(side * rungs[WINDOW - 1 :, None] > limit, log_sizes + jnp.log(errors), jnp.inf)
    log_errors = jnp.where(errors < _USELESS, log_errors, jnp.inf)
    # The nearest horizon that will do needs the fewest panels, and its derivatives do not overflow.
    adequate = (log_errors < jnp.inf) & ((errors < _GOOD) | (log_errors < log_errors.min() + 1))
    chosen = jnp.divmod(jnp.argmax(adequate), 2)
    used = applies & (steepness > steep) & adequate.any()

    anchors, height = lax.dynamic_slice_in_dim(rungs, chosen[0], WINDOW), heights[chosen[0] + WINDOW - 1]
    coefficients, length = coefficients[chosen], jnp.where(used, lengths[chosen], 1.0)
    first = jnp.log1p(0.5 / abs(anchors[-1])) / stride if density.discrete else 0.0  # a count stands for half each way
    places = first + length * constant(_PLACES)
    terms, log_unit = jnp.asarray(_basis(places)), jnp.log(abs(stride))
    log_masses = height + terms @ coefficients + log_unit + jnp.log(length) + constant(_LOG_WEIGHTS)
    # Derivatives may bend even where the density itself does not.
    extension = terms @ constant(_FITS[1])
    extension += (1 - extension.sum(axis=1, keepdims=True)) * (jnp.arange(WINDOW) == WINDOW - 1)
    log_masses, log_error = (jnp.where(used, log, -jnp.inf) for log in (log_masses, log_errors[chosen] + log_unit))
    tails = Tails(used, diverges, anchors, places, log_masses, extension, log_error, origin, stride, *coefficients[:2])
    return tails._replace(nodes=tails.point(places))


def _ladder(density: Integrand, end: Array, endless: Array) -> tuple[Array, Array, Array]:
    """The origin, the rungs' distances from it, and the log of their ratio. All rungs are exact in floats."""
    if density.discrete:
        origin, top, doublings = jnp.zeros(()), jnp.array(_TOP_COUNT), jnp.array(1)
    else:
        origin = jnp.where(endless, 0.0, end)
        top = jnp.where(endless, _TOP, jnp.where(end == 0, -_TOP, jnp.frexp(end)[1] - 52))
        doublings = jnp.where(endless, _STRIDE, jnp.where(end == 0, -_STRIDE, -1))
    exponents = (top + doublings * jnp.arange(1 - _RUNGS, 1)).astype(np.int64)
    return origin, lax.bitcast_convert_type((exponents + 1023) << 52, np.float64), doublings * np.log(2)


def _read(density: Integrand, rungs: Array, origin: Array, distances: Array) -> tuple[Array, Array, Array]:
    """The log mass per unit of log distance at each rung, its rounding error, and whether it may never fall."""
    log_distances = jnp.log(distances)
    if not density.discrete:
        values = density.logpdf(rungs)
        return values + log_distances, EPSILON * (4 * abs(log_distances) + abs(origin) / distances), jnp.array(True)
    far = jnp.sign(rungs[-1:]) * 2.0**_TOP
    found = density.logpdf(jnp.concatenate([rungs, rungs + 1, rungs + 2, far]))
    values, ahead, further = found[:-1].reshape(3, _RUNGS)
    # Differences of log-gamma functions lose digits in proportion to the count. Plain logs do not.
    noisy = ~(abs(values - 2 * ahead + further)[-12:].max() < 1e-10)
    heights = values + log_distances
    noise = 4 * EPSILON * log_distances * jnp.where(noisy, distances, 4)
    return heights, noise, ~(found[-1] + _TOP * np.log(2) < heights[-1] - 1e-9)


def _candidates(heights: Array, noise: Array) -> tuple[Array, Array, Array, Array]:
    """By window and kind of fit: the coefficients, and the tail's length in rungs, log size and relative error."""
    last, own_noise = heights[WINDOW - 1 :, None], noise[WINDOW - 1 :, None]
    coefficients = jnp.einsum("kcw,jw->jkc", constant(_FITS), heights[_WINDOWS.copy()] - last)
    slope, bend = coefficients[..., 0], coefficients[..., 1]
    lengths = 1 / (jnp.maximum(-slope, 0) + jnp.sqrt(-bend))
    log_sizes, degree = last + jnp.log(lengths), jnp.array([1, 2])

    beyond = constant(_BEYOND.astype(float))[:, None]
    fitted = last[..., None] + jnp.einsum("jrc,jkc->jkr", constant(_TERMS), coefficients)
    reach = 1 + jnp.maximum(beyond, 0)
    allowed = noise + own_noise[..., None] * jnp.where(degree[:, None] == 1, reach, reach**2)
    excess = jnp.maximum(abs(fitted - heights) - allowed, 0)
    within = jnp.max(excess, axis=-1, where=(beyond <= 0) & (beyond > -WINDOW), initial=0)
    masses = jnp.exp(jnp.fmax(fitted, heights) - log_sizes[..., None])
    further = jnp.sum(masses * jnp.fmin(excess, 1), axis=-1, where=beyond > 0)
    # What the fit leaves out grows by one power more than its own noise does.
    growth = 1 + lengths
    errors = (own_noise + within * growth) * jnp.where(degree == 1, growth, growth**2) + further
    return coefficients, lengths, log_sizes, jnp.where(slope < 2 * jnp.sqrt(-bend), errors, jnp.inf)
