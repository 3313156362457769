"""A quick rule for expectations under a smooth density with one peak and a mass of 1. It says when it has failed.

On a variable in which the integrand dies off doubly exponentially, the trapezoid rule gains digits in proportion to
its nodes (Takahasi and Mori, 1974). Halving the step shows the error, and the outermost nodes show what lies beyond.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autolik._quadrature.integrand import LARGEST, OfResponse, finite_or_nothing

TOLERANCE = 1e-7  # between the last two steps. The finer one is far better, unless the integrand is rough
NODES = 32  # in one pass

_ORDERS = 70.0  # the search goes from exp(-70) to exp(70)
_ZOOM = np.array([0.0, -1, 1, -2, 2, -3, 3, -4, 4]) / 4  # of equal heights, the one nearest the centre wins
_MOST_ZOOMS, _MOST_HALVINGS, _ROUGH_HALVINGS = 30, 62, 11
# Of the density times the distance from the peak. Toward an edge the scores grow, so that even a faint one counts.
_LOG_NEGLIGIBLE, _LOG_FAINT, _LOG_NOTHING = -34.0, -60.0, -80.0
_SIDES = np.array([-1.0, 1.0])

# Given values of the response and their weights, each integrand times the density and the weight.
Terms = Callable[[Array, Array], Sequence[Array]]
_State = tuple[Array, ...]  # of a loop


class _Chart(NamedTuple):
    """Maps the real line onto a range by its log-odds, and 0 to the centre, at which the slope is 1."""

    low: Array
    centre: Array
    high: Array

    @property
    def rate(self) -> Array:
        return 1 / (self.centre - self.low) + 1 / (self.high - self.centre)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        """The point, measured from whichever of the three is nearest, and the slope there."""
        below, above, left = 1 / (self.centre - self.low), 1 / (self.high - self.centre), z < 0
        near, far = jnp.where(left, below, above), jnp.where(left, above, below)
        side, end = jnp.where(left, -1.0, 1.0), jnp.where(left, self.low, self.high)
        exponent = -side * z * self.rate
        decay = jnp.exp(exponent)
        scale = 1 / (near + far * decay)
        gone, rest = -jnp.expm1(exponent) * scale, decay * self.rate * scale / near
        return jnp.where(gone < rest, self.centre + side * gone, end - side * rest), (self.rate * scale) ** 2 * decay


def trapezoid(
    logpdf: OfResponse, terms: Terms, sizes: Callable[[Array], Array], low: Any, high: Any, discrete: bool, most: int
) -> tuple[Array, Array]:
    """The integrals, and their worst error as a share of their `sizes`. It takes at most `most` nodes.

    `logpdf` takes a vector, and must carry no derivatives. The nodes move with the ends of the range, which a
    continuous response never touches. Only forward mode can differentiate the result.
    """
    low, high = jnp.clip(low, -LARGEST, LARGEST), jnp.clip(high, -LARGEST, LARGEST)
    place, finest = (_on_integers if discrete else _on_reals)(logpdf, low, high)

    def refine(state: _State) -> _State:
        done, level, total, coarse, beyond, _ = state
        # A level of 2ᵏ has so many passes, whose offsets are the multiples of 2⁻ᵏ. The odd ones are new.
        offset = jnp.where(done == 0, 0, 2 * done + 1 - level) / level
        found = jnp.stack(terms(*place(jnp.arange(float(NODES)) + offset)))
        total, complete = total + found @ np.ones(NODES), done + 1 == level
        beyond = jnp.where(done == 0, abs(found[:, 0]) + abs(found[:, -1]), beyond)
        change = jnp.where(level >= finest, 0.0, jnp.where(level > 1, abs(total / level - coarse), math.inf))
        missed = lax.stop_gradient((change + beyond, sizes(total / level)))
        error = jnp.where((missed[0] == 0) & (level >= finest), 0.0, missed[0] / missed[1])
        error = jnp.where(jnp.isnan(error), math.inf, error).max()
        error = jnp.where(complete & ((level > 1) | (finest == 1)), error, math.inf)
        goes_on = complete & (error > TOLERANCE) & (level < finest) & (level * NODES < most)
        coarse = jnp.where(complete, total / level, coarse)
        return done + 1, jnp.where(goes_on, 2 * level, level), total, coarse, beyond, error

    zeros = jnp.zeros(len(jax.eval_shape(terms, np.ones(NODES), np.ones(NODES))))
    start: _State = (jnp.zeros(()), jnp.ones(()), zeros, zeros, zeros, jnp.full((), math.inf, float))
    *_, found, _, error = lax.while_loop(lambda state: state[0] < state[1], refine, start)
    return found, error


def _on_reals(logpdf: OfResponse, low: Array, high: Array) -> tuple[Callable[[Array], tuple[Array, Array]], float]:
    """The node and the weight at each position from 0 to NODES - 1, and the level at which the rule is exact."""
    whole = _Chart(low, _inside(low, high), high)
    height = _height(logpdf, whole)
    mode, peak = _peak(height)
    # The second chart takes in the edges of the support, at which the density need not be smooth.
    reach = _reach(lambda z: height(mode + z), peak, _LOG_NOTHING)
    (first, centre, last), slopes = whole(mode + jnp.stack([-reach[0], 0, reach[1]]))
    chart, peak = _Chart(first, centre, last), peak - jnp.log(lax.stop_gradient(slopes[1]))
    height, floors = _height(logpdf, chart), np.repeat([math.inf, _LOG_FAINT], 2)

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        past = _is_past(height(jnp.exp(middle) * np.tile(_SIDES, 2)), middle, peak, floors)
        return jnp.where(past, bracket[0], middle), jnp.where(past, middle, bracket[1])

    unit = jnp.full(4, -jnp.log(lax.stop_gradient(chart.rate)))
    widths, ends = jnp.exp(
        lax.fori_loop(0, _ROUGH_HALVINGS, halve, (jnp.minimum(unit, 0) - _ORDERS, unit + 7))[1]
    ).reshape(2, 2)
    width = 2 * widths.min()
    start, stop = _SIDES * jnp.arcsinh(jnp.arcsinh(ends / width))
    step = (stop - start) / (NODES - 1)
    inner = jnp.nextafter(*lax.stop_gradient((jnp.stack([low, high]), centre)))

    def place(position: Array) -> tuple[Array, Array]:
        middle, slope = _sinh_and_cosh(start + step * position)
        z, stretch = _sinh_and_cosh(middle)
        y, squeeze = chart(width * z)
        return jnp.clip(y, inner[0], inner[1]), step * width * slope * stretch * squeeze

    return place, math.inf


def _on_integers(logpdf: OfResponse, low: Array, high: Array) -> tuple[Callable[[Array], tuple[Array, Array]], Array]:
    """Every so many integers stand for those between them, until all are listed."""
    low, high = lax.stop_gradient((low, high))
    origin = jnp.clip(0.0, low, high)

    def height(z: Array) -> Array:
        y = origin + jnp.round(z)
        return jnp.where((low <= y) & (y <= high), finite_or_nothing(logpdf(jnp.clip(y, low, high))), -math.inf)

    mode, peak = _peak(height)
    reach = _reach(lambda z: height(mode + z), peak, _LOG_NEGLIGIBLE, rough=True)
    first = jnp.maximum(origin + jnp.floor(mode - reach[0]), low) - 1
    last = jnp.minimum(origin + jnp.ceil(mode + reach[1]), high) + 1
    stride = jnp.round(2 ** jnp.ceil(jnp.log2(jnp.maximum((last - first) / (NODES - 1), 1))))

    def place(position: Array) -> tuple[Array, Array]:
        y = first + stride * position
        return jnp.clip(y, low, high), jnp.where((low <= y) & (y <= high), stride, 0.0)

    return place, stride


def _inside(low: Array, high: Array) -> Array:
    """Zero, or else a point that is well clear of both ends."""
    margin = jnp.minimum(jnp.maximum(jnp.minimum(abs(low), abs(high)) / 2, 1), (high - low) / 2)
    return jnp.clip(0.0, low + margin, high - margin)


def _height(logpdf: OfResponse, chart: _Chart) -> OfResponse:
    """The log-density of the chart's variable."""
    chart = lax.stop_gradient(chart)

    def height(z: Array) -> Array:
        y, slope = chart(z)
        return jnp.where((chart.low < y) & (y < chart.high), finite_or_nothing(logpdf(y) + jnp.log(slope)), -math.inf)

    return height


def _peak(height: OfResponse) -> tuple[Array, Array]:
    """Zoom in on the best of a few points, until its neighbours are about as high."""

    def zoom(state: _State) -> _State:
        centre, radius, _, _ = state
        heights = height(_sinh_and_cosh(centre + radius * _ZOOM)[0])
        peak = heights.max()
        found = (heights > peak - 1).sum() >= 3
        return centre + radius * jnp.asarray(_ZOOM)[jnp.argmax(heights)], radius / 4, peak, found & (radius < 2)

    start: _State = (jnp.zeros(()), jnp.full((), _ORDERS, float), jnp.zeros(()), jnp.array(False))
    centre, _, peak, _ = lax.while_loop(lambda state: ~state[3] & (state[1] > 4.0**-_MOST_ZOOMS), zoom, start)
    return _sinh_and_cosh(centre)[0], peak


def _reach(height: OfResponse, peak: Array, floor: float, rough: bool = False) -> Array:
    """On each side of 0, a distance at which the density is below the floor, or else that at which it ends.

    If `rough`, it is a little more than the least such distance.
    """

    def halve(state: _State) -> _State:
        count, inner, outer, found = state
        middle = (inner + outer) / 2
        there = height(jnp.exp(middle) * _SIDES)
        past = _is_past(there, middle, peak, floor)
        stops = past & (there > -math.inf) & (not rough)
        inner, outer = jnp.where(~found & (stops | ~past), middle, inner), jnp.where(~found & past, middle, outer)
        return count + 1, inner, outer, found | stops

    most = _ROUGH_HALVINGS if rough else _MOST_HALVINGS
    start: _State = (jnp.array(0), jnp.full(2, -_ORDERS, float), jnp.full(2, 3 * _ORDERS, float), jnp.zeros(2, bool))
    _, inner, outer, _ = lax.while_loop(lambda state: (state[0] < most) & ~state[3].all(), halve, start)
    return jnp.exp(outer if rough else inner)


def _is_past(height: Array, log_distance: Array, peak: Array, floor: Any) -> Array:
    return (height < peak - 1) & (height + log_distance < floor)


def _sinh_and_cosh(x: Array) -> tuple[Array, Array]:
    """From one exponential. Their absolute error near 0 does no harm."""
    up = jnp.exp(x)
    return (up - 1 / up) / 2, (up + 1 / up) / 2
