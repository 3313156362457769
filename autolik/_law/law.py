"""The law of one observation's scalar response: its density, masses, quantiles and expectations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, vmap
from jax.nn import softmax

from autolik._law.outlines import outline
from autolik._parameters.domains import Domain
from autolik._quadrature import OfResponse, Outline, Quantiles, Rule, make_room, quantile, rule
from autolik.special._elementwise import UNCOMPUTED

_MOST_ERROR = 1e-6
_NARROW = 1e-4  # two log tails that agree this closely are not worth subtracting
_UNRESOLVED = 1e-10  # and at this, their difference is mostly rounding
_FEW_FLOATS = 1e-7  # a range this short, next to its ends, is too coarse for adaptive quadrature
_FLAT = 0.05  # a change in the log-density over which three Gauss nodes are exact to rounding
_PROBE = 1e-4  # in spreads: how far the test for a hidden kink looks from each node
_LOG_LARGEST = 300.0  # of a factor whose square is still a float
_GAUSS_NODES, _GAUSS_WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(3))


@dataclass(frozen=True)
class Law:
    """The response of one observation, at given parameters and covariates. Quadrature supplies what is not given."""

    support: Domain
    logpdf: OfResponse
    logcdf: OfResponse | None = None
    logsf: OfResponse | None = None

    def log_mass(self, low: Any, high: Any) -> Array:
        """log P(low <= X <= high). It is NaN where low > high, and where it cannot be found accurately."""
        first, last = within(self.support, low, high)
        empty = first > last if self.support.discrete else first >= last
        if isinstance(empty, Array):
            first, last = jnp.where(empty, self.support.low, first), jnp.where(empty, self.support.high, last)
        found = self._from_tails(first, last) if self.logcdf or self.logsf else self._by_quadrature(first, last)
        return jnp.where(low <= high, jnp.where(empty, -math.inf, found), math.nan)

    def integrate(self, low: Any, high: Any) -> Array:
        """The log of the density's integral, or of its sum, by quadrature."""
        if self.outline.moving:
            low = jnp.where(low > self.support.low, make_room(self.outline, jnp.asarray(low, float)), low)
        found = rule(self.outline, low, high, discrete=self.support.discrete)
        accurate = found.error <= _MOST_ERROR
        if self.outline.partial:
            accurate &= self._is_smooth(found)
        # These two failures are properties of the density. Any other is a failure to compute.
        no_mass, no_limit = found.empty & (self.logpdf(found.nodes[0]) == -math.inf), ~accurate & found.diverges
        trusted = accurate | found.empty | no_limit
        value = jnp.where(no_mass, -math.inf, jnp.where(accurate, found.log_mass(self.logpdf), math.nan))
        return jnp.where(trusted, value, UNCOMPUTED)

    def _is_smooth(self, found: Rule) -> Array:
        """Nodes crowd around a kink or a jump. Across one, a fourth difference is as large as the step."""
        nodes = lax.stop_gradient(found.nodes)
        shares = lax.stop_gradient(softmax(found.log_weights + vmap(self.logpdf)(nodes)))
        room = jnp.minimum(nodes - self.support.low, self.support.high - nodes)
        step = _PROBE * jnp.minimum(shares @ abs(nodes - shares @ nodes), room)
        heights = vmap(vmap(self.logpdf))(nodes + step * jnp.arange(-2.0, 3)[:, None])
        fourth = abs(jnp.array([1.0, -4, 6, -4, 1]) @ heights)
        return ((fourth < _PROBE**2 * (1 + abs(heights[2]))) | (shares == 0) | (step < 1e-12 * abs(nodes))).all()

    def quantiles(self, shares: Array) -> Quantiles:
        return quantile(self.outline, self.support.low, self.support.high, shares, discrete=self.support.discrete)

    def sample(self, key: Array, count: int) -> Quantiles:
        """By inverting the distribution function."""
        return self.quantiles(jax.random.uniform(key, (count,), float, minval=2.0**-54))

    def rule(self, integrands: OfResponse, jumps: Sequence[Any] = ()) -> Rule:
        """For the expectations of these functions of the response, which may jump at the given values."""
        support, jumps = self.support, [jump for jump in jumps if isinstance(jump, Array) or math.isfinite(jump)]
        found = self._outline(jumps) if jumps else self.outline
        return rule(found, support.low, support.high, discrete=support.discrete, refine=integrands)

    @cached_property
    def outline(self) -> Outline:
        return self._outline(())

    def _outline(self, jumps: Sequence[Any]) -> Outline:
        return outline(self.logpdf, jumps, discrete=self.support.discrete, positive=self.support.low >= 0)

    def _by_quadrature(self, low: Any, high: Any) -> Array:
        log_mass = self.integrate(low, high)
        if not self.support.discrete and (isinstance(low, Array) or isinstance(high, Array)):
            log_mass += self._flux(log_mass, jnp.array([low, high]))
        return self._mend_narrow(log_mass, high - low < _FEW_FLOATS * abs(low), low, high)

    def _flux(self, log_mass: Array, ends: Array) -> Array:
        """A zero that carries the slope of the log mass in the ends of its range, by Leibniz's rule."""
        inner = (ends > self.support.low) & (ends < self.support.high)
        ends = jnp.where(inner, ends, interior(self.support))
        held = lax.stop_gradient(ends)
        log_rates = vmap(self.logpdf)(held) - log_mass
        usable = inner & (abs(log_rates) < _LOG_LARGEST)
        return jnp.where(usable, jnp.exp(jnp.where(usable, log_rates, 0)) * (ends - held), 0) @ jnp.array([-1.0, 1.0])

    def _from_tails(self, low: Any, high: Any) -> Array:
        support, logcdf, logsf = self.support, self.logcdf, self.logsf
        open_low, open_high = low <= support.low, high >= support.high
        start, stop = self._finite_ends(low, high)
        if open_high is True and open_low is False and logsf:  # known before tracing, as in most truncation
            return logsf(start)
        if open_low is True and open_high is False and logcdf:
            return logcdf(stop)

        pairs = []  # the logs of a tail that holds the range, and of its part that lies beyond the range
        if logcdf:
            at_start, at_stop = (logcdf(end) for end in (start, stop))
            pairs.append((jnp.where(open_high, 0.0, at_stop), jnp.where(open_low, -math.inf, at_start)))
        if logsf:
            at_start, at_stop = (logsf(end) for end in (start, stop))
            pairs.append((jnp.where(open_low, 0.0, at_start), jnp.where(open_high, -math.inf, at_stop)))
        first_is_smaller = pairs[0][0] < pairs[-1][0]
        whole, beyond = (jnp.where(first_is_smaller, *both) for both in zip(pairs[0], pairs[-1], strict=True))

        nothing_beyond = beyond == -math.inf
        gap = jnp.where(nothing_beyond, math.inf, whole - beyond)
        resolved = gap > _UNRESOLVED * abs(whole)
        kept = jnp.log(-jnp.expm1(-jnp.where(resolved & ~nothing_beyond, gap, 1.0)))
        found = jnp.where(nothing_beyond, whole, jnp.where(resolved, whole + kept, math.nan))
        return self._mend_narrow(found, gap < _NARROW * abs(whole), low, high)

    def _mend_narrow(self, log_mass: Array, narrow: Any, low: Any, high: Any) -> Array:
        """Over a narrow range in which the density is nearly flat, three Gauss nodes keep more digits."""
        if self.support.discrete or narrow is False:
            return log_mass
        start, stop = self._finite_ends(low, high)
        half = (stop - start) / 2
        left, middle, right = (self.logpdf(start + half * (1 + node)) for node in _GAUSS_NODES)
        usable = narrow & (half > 0) & (abs(left - middle) < _FLAT) & (abs(right - middle) < _FLAT)
        flanks = sum(jnp.exp(jnp.where(usable, side - middle, 0.0)) for side in (left, right))
        area = jnp.where(usable, half, 1.0) * (_GAUSS_WEIGHTS[1] + _GAUSS_WEIGHTS[0] * flanks)
        return jnp.where(usable, middle + jnp.log(area), log_mass)

    def _finite_ends(self, low: Any, high: Any) -> tuple[Array, Array]:
        """The range as start < X <= stop. An open end borrows the other, to keep NaN out of the derivatives."""
        support = self.support
        open_low, open_high = low <= support.low, high >= support.high
        start = jnp.where(open_low, jnp.where(open_high, interior(support), high), low - 1 if support.discrete else low)
        return start, jnp.where(open_high, start, high)


def within(support: Domain, low: Any, high: Any) -> tuple[Any, Any]:
    """The ends of a range, cut to the support. Plain numbers stay plain, and so known before tracing."""
    xp = jnp if isinstance(low, Array) or isinstance(high, Array) else np
    low, high = xp.maximum(low, support.low), xp.minimum(high, support.high)
    low, high = (xp.ceil(low), xp.floor(high)) if support.discrete else (low, high)
    return (float(low), float(high)) if xp is np else (low, high)


def interior(support: Domain) -> float:
    """Some value of the response, below its upper end."""
    return float(np.floor(support.centre()[0]) if support.discrete else support.centre()[0])
