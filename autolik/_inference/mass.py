"""The probability that a model's scalar response lies in a range, from its tail functions or by quadrature."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import logsumexp

from autolik._parameters.domains import Domain
from autolik._quadrature import rule
from autolik._search.specification import Function, Specification, by_name

_MOST_ERROR = 1e-6
_NARROW = 1e-4  # two log tails that agree this closely are not worth subtracting
_UNRESOLVED = 1e-10  # and at this, their difference is mostly rounding
_FEW_FLOATS = 1e-7  # a range this short, next to its ends, is too coarse for adaptive quadrature
_FLAT = 0.05  # a change in the log-density over which three Gauss nodes are exact to rounding
_GAUSS_NODES, _GAUSS_WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(3))
_NUDGE = 1e-7


@dataclass(frozen=True)
class Distribution:
    """The response of one observation, at given parameters and covariates."""

    spec: Specification
    values: Mapping[str, Any]

    @property
    def support(self) -> Domain:
        return next(iter(self.spec.response.values()))

    def logpdf(self, y: Array) -> Array:
        return self._call(self.spec.logpdf, "logpdf", y)

    def log_mass(self, low: Any, high: Any) -> Array:
        """log P(low <= X <= high). It is NaN where low > high, and where it cannot be found accurately."""
        first, last = within(self.support, low, high)
        empty = first > last if self.support.discrete else first >= last
        if isinstance(empty, Array):
            first, last = jnp.where(empty, self.support.low, first), jnp.where(empty, self.support.high, last)
        found = (
            self._from_tails(first, last) if self.spec.logcdf or self.spec.logsf else self._by_quadrature(first, last)
        )
        return jnp.where(low <= high, jnp.where(empty, -math.inf, found), math.nan)

    def integrate(self, low: Any, high: Any) -> Array:
        """The log of the density's integral, or of its sum, by quadrature."""
        nodes, log_weights, error = rule(self.logpdf, low, high, discrete=self.support.discrete)
        log_terms = log_weights + jax.vmap(self.logpdf)(nodes)
        trusted = error <= _MOST_ERROR
        if not self.support.discrete:
            trusted &= ~self._jump_moves(nodes, jax.nn.softmax(log_terms))
        return jnp.where(trusted, logsumexp(log_terms), math.nan)

    def _by_quadrature(self, low: Any, high: Any) -> Array:
        return self._mend_narrow(self.integrate(low, high), high - low < _FEW_FLOATS * abs(low), low, high)

    def _jump_moves(self, nodes: Array, shares: Array) -> Array:
        """Whether the parameters move a jump in the density, as at a Pareto's edge. Fixed nodes miss its derivative.

        Nodes crowd around a jump, so a nudge to the parameters carries it across some of them.
        """
        heights = jax.vmap(lambda step: jax.vmap(self._nudged(step).logpdf)(nodes))(jnp.array([-_NUDGE, 0, _NUDGE]))
        bends = abs(heights[0] - 2 * heights[1] + heights[2])
        return ~jnp.isfinite(bends).all() | (bends.max() > 1e-3 + 1e3 * shares @ bends)

    def _nudged(self, step: Array) -> "Distribution":
        rng, moved = np.random.default_rng(0), {}  # unequal steps, so that no two cancel
        for name, domain in self.spec.params.items():
            value = self.values[name]
            trial = value + step * jnp.where(value == 0, _NUDGE, value) * rng.uniform(0.5, 1, jnp.shape(value))
            moved[name] = jnp.where(domain.excludes(trial), value, trial)
        return replace(self, values={**self.values, **moved})

    def _from_tails(self, low: Any, high: Any) -> Array:
        support, logcdf, logsf = self.support, self.spec.logcdf, self.spec.logsf
        open_low, open_high = low <= support.low, high >= support.high
        start, stop = self._finite_ends(low, high)
        if open_high is True and open_low is False and logsf:  # known before tracing, as in most truncation
            return self._call(logsf, "logsf", start)
        if open_low is True and open_high is False and logcdf:
            return self._call(logcdf, "logcdf", stop)

        pairs = []  # the logs of a tail that holds the range, and of its part that lies beyond the range
        if logcdf:
            at_start, at_stop = (self._call(logcdf, "logcdf", end) for end in (start, stop))
            pairs.append((jnp.where(open_high, 0.0, at_stop), jnp.where(open_low, -math.inf, at_start)))
        if logsf:
            at_start, at_stop = (self._call(logsf, "logsf", end) for end in (start, stop))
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

    def _call(self, function: Function, role: str, y: Any) -> Array:
        (name,) = self.spec.response
        given = {**self.values, name: jnp.asarray(y, float)}
        return jnp.asarray(by_name(function, role, list(given))(**given), float).reshape(())


def within(support: Domain, low: Any, high: Any) -> tuple[Any, Any]:
    """The ends of a range, cut to the support. Plain numbers stay plain, and so known before tracing."""
    xp = jnp if isinstance(low, Array) or isinstance(high, Array) else np
    low, high = xp.maximum(low, support.low), xp.minimum(high, support.high)
    low, high = (xp.ceil(low), xp.floor(high)) if support.discrete else (low, high)
    return (float(low), float(high)) if xp is np else (low, high)


def interior(support: Domain) -> float:
    """Some value of the response, below its upper end."""
    return float(np.floor(support.centre()[0]) if support.discrete else support.centre()[0])
