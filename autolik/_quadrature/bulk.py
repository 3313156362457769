"""Find a density's mode, its width and the ends of its support, at any location and scale."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from autolik._quadrature.integrand import EPSILON, SMALLEST, Integrand, finite_or_nothing

_SCAN_POINTS = 128
_BISECTIONS = 60
_SWEEP_POINTS = 384  # on each side of the mode
_GOLDEN = (5**0.5 - 1) / 2


class Bulk(NamedTuple):
    """Pairs are (left, right)."""

    mode: Array
    peak: Array  # the log-density at the mode; not finite if none was found
    widths: Array  # from the mode to where the log-density has fallen by 1
    rises: Array  # in widths from the mode, where a second peak is most likely
    inside: Array  # the last points of the support
    outside: Array  # the first points beyond it


def find_bulk(density: Integrand, hints: Array, scans: int) -> Bulk:
    """`hints` are points that may be worth a look, or NaN. Only a narrow support takes more than one scan."""
    found = highest_peak(density, hints, scans)
    sides = jnp.array([-1, 1])
    rises, reached = _sweep(density, found.mode, found.widths)
    # Where the sweep met support beyond a gap, leave its end to be found as any other jump.
    beyond = (reached - found.inside) * sides > 0
    inside, outside = jnp.where(beyond, reached, jnp.stack([found.inside, found.outside]))
    step = jnp.maximum(jnp.abs(inside) * EPSILON, SMALLEST)
    outside = jnp.where(outside == inside, inside + sides * step, outside)
    return found._replace(rises=rises, inside=inside, outside=outside)


def highest_peak(density: Integrand, hints: Array, scans: int) -> Bulk:
    """The bulk of the highest peak that a scan meets, with no search for a second."""
    points, raw = _scan(density, hints, scans)
    values = finite_or_nothing(raw)
    mode, peak = points[jnp.argmax(values)], jnp.max(values)
    valid = values > -jnp.inf
    inside = jnp.stack([points.min(where=valid, initial=mode), points.max(where=valid, initial=mode)])
    bracket = _neighbours(points, mode, mode)

    # A density that climbs until it overflows has no integral; a pole at zero, an end or a hint may have one.
    interior = (jnp.abs(points) > SMALLEST**0.5) & (points > density.low) & (points < density.high)
    interior &= (points[:, None] != hints).all(axis=1)
    overflows = jnp.any(interior & (raw == jnp.inf) & (points >= bracket[0]) & (points <= bracket[1]))

    def bisect(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        mode, peak, bracket, inside, outside = state
        flanks, edges = between(density, mode, bracket), between(density, inside, outside)
        at_flanks, at_edges = density.log_values(jnp.concatenate([flanks, edges])).reshape(2, 2)
        inside, outside = jnp.where(at_edges > -jnp.inf, jnp.stack([edges, outside]), jnp.stack([inside, edges]))
        row = jnp.stack([bracket[0], flanks[0], mode, flanks[1], bracket[1]])
        uphill = jnp.where(at_flanks[0] > at_flanks[1], row[:3], row[2:])
        left, mode, right = jnp.where(at_flanks.max() > peak, uphill, row[1:4])
        state = (mode, jnp.maximum(peak, at_flanks.max()), jnp.stack([left, right]), inside, outside)
        return state, (flanks, at_flanks)

    start: tuple[Array, ...] = (mode, peak, bracket, inside, _neighbours(points, inside[0], inside[1]))
    (mode, peak, _, inside, outside), (flanks, at_flanks) = lax.scan(bisect, start, length=_BISECTIONS)

    mode = jnp.clip(mode, inside[0], inside[1])
    fallen = jnp.where(jnp.append(values, at_flanks) < peak - 1, jnp.append(points, flanks), mode)
    widths = jnp.abs(_neighbours(jnp.append(fallen, inside), mode, mode) - mode)
    return Bulk(mode, jnp.where(overflows, jnp.inf, peak), widths, jnp.ones(2), inside, outside)


def _sweep(density: Integrand, mode: Array, widths: Array) -> tuple[Array, Array]:
    """Look finely along each side for narrow components, which show only from close by.

    Returns the highest point at which the density is climbing again, in widths from the mode, and the first point
    past any support that follows a gap, or the mode if there is none.
    """
    # Counts reach further, as an excess of zeros makes a mode of width 1.
    reach = jnp.geomspace(1, 1e8 if density.discrete else 1e5, _SWEEP_POINTS)
    points = jnp.clip(mode + (widths * jnp.array([-1, 1]))[:, None] * reach, density.low, density.high)
    points = jnp.round(points) if density.discrete else points
    values = density.log_values(points.ravel()).reshape(points.shape)
    climbs = jnp.where(values[:, 1:] > values[:, :-1], values[:, 1:], -jnp.inf)
    rises = jnp.where(climbs.max(axis=1) > -jnp.inf, reach[1 + jnp.argmax(climbs, axis=1)], jnp.sqrt(reach[-1]))

    valid = values > -jnp.inf
    past_last = jnp.minimum(len(reach) - jnp.argmax(valid[:, ::-1], axis=1), len(reach) - 1)
    gap = (valid[:, 1:] & ~valid[:, :-1]).any(axis=1)
    return rises, jnp.where(gap, points[jnp.arange(2), past_last], mode)


def _scan(density: Integrand, hints: Array, scans: int) -> tuple[Array, Array]:
    """The log-density at the hints, and on shifted grids until one meets the support."""
    hints = jnp.clip(jnp.nan_to_num(jnp.round(hints) if density.discrete else hints), density.low, density.high)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        points = jnp.append(grid(density, state[0]), hints)
        return state[0] + 1, points, density.logpdf(points)

    def empty_handed(state: tuple[Array, Array, Array]) -> Array:
        count, _, values = state
        return (count < scans) & ~jnp.isfinite(values).any()

    nothing = jnp.full(_SCAN_POINTS + 3 + len(hints), jnp.nan)
    start = (jnp.array(0), nothing, nothing)
    return (attempt(start) if scans == 1 else lax.while_loop(empty_handed, attempt, start))[1:]


def grid(density: Integrand, shift: Array | int) -> Array:
    """Points of the range at all orders of magnitude, with its ends and zero. Each shift gives others."""
    low, high = density.low, density.high
    origin = jnp.clip(0.0, low, high)
    index = jnp.arange(_SCAN_POINTS)
    least = 0.5 if density.discrete else SMALLEST
    first, last = np.arcsinh(np.log([least, 2 * density.horizon]) / 2)
    fraction = (index + (shift + 1) * _GOLDEN % 1) / _SCAN_POINTS
    offsets = jnp.exp(2 * jnp.sinh(first + (last - first) * fraction)) * (1 - 2 * (index % 2))
    points = low + (high - low) * (fraction * _SCAN_POINTS * _GOLDEN % 1)
    for candidates in (origin - offsets, origin + offsets):
        points = jnp.where((candidates > low) & (candidates < high), candidates, points)
    points = jnp.append(points, jnp.stack([low, origin, high]))
    return jnp.round(points) if density.discrete else points


def _neighbours(points: Array, left: Array, right: Array) -> Array:
    """The nearest of `points` below `left` and above `right`, or those two themselves where there is none."""
    below = points.max(where=points < left, initial=-jnp.inf)
    above = points.min(where=points > right, initial=jnp.inf)
    nearest = jnp.stack([below, above])
    return jnp.where(jnp.isfinite(nearest), nearest, jnp.stack([left, right]))


def between(density: Integrand, a: Array, b: Array) -> Array:
    """Halfway between points on one side of zero: in magnitude while they differ in it, then in value."""
    least = 1.0 if density.discrete else SMALLEST
    small, large = jnp.maximum(jnp.minimum(abs(a), abs(b)), least), jnp.maximum(abs(a), abs(b))
    middle = jnp.where(large > 4 * small, jnp.sign(a + b) * jnp.sqrt(small) * jnp.sqrt(large), (a + b) / 2)
    return jnp.round(middle) if density.discrete else jnp.where(abs(middle) < least, a, middle)
