"""The tails and the moments of a law, as functions that can be differentiated in its parameters.

Each is by the model's own formula, or by listing a few outcomes, or else by the scheme that is asked for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, jvp, lax, vmap
from jax.nn import logsumexp

from autolik._law.law import Law, interior
from autolik._parameters.domains import Domain
from autolik._quadrature import TOLERANCE, OfResponse, trapezoid
from autolik.special._normal import log_ndtr

# A normal law is read off a log-density that is a parabola. Only the adaptive rule serves for every law.
Scheme = Literal["normal", "trapezoid", "adaptive"]

_FEW_OUTCOMES = 64
_MOST_NODES = (2**9, 2**13)  # of the trapezoid rule, for a continuous response and for a discrete one
_MOST_ERROR = 1e-6


class Summary(NamedTuple):
    values: Array
    mass: Array  # of the density, by which they were normalised
    accurate: Array


@dataclass(frozen=True)
class Tails:
    """log P(Y <= y), log P(Y > y), and the log-density at y."""

    def __call__(self, law: Law, y: Array, scheme: Scheme) -> Summary:
        support, y = law.support, jnp.floor(y) if law.support.discrete else y
        under, over = (y < support.low) if support.discrete else (y <= support.low), y >= support.high
        inside = jnp.where(under | over, interior(support), y)
        found = (_by_formula if law.logcdf or law.logsf else _by_integral)(law, inside, scheme)
        outside = jnp.array([jnp.where(under, -math.inf, 0.0), jnp.where(under, 0.0, -math.inf)])
        density = lax.stop_gradient(jnp.where(support.excludes(y), -math.inf, law.logpdf(y)))
        values = jnp.append(jnp.where(under | over, outside, found.values), density)
        return found._replace(values=values, accurate=found.accurate | under | over)


@dataclass(frozen=True)
class Moments:
    """E[d] and E[d²], for the distance d from a centre. Only those up to this order need be finite."""

    order: int

    def __call__(self, law: Law, centre: Array, scheme: Scheme) -> Summary:
        support = law.support

        def powers(y: Array) -> Array:
            return jnp.stack([jnp.ones_like(y), y - centre, (y - centre) ** 2])

        def sizes(sums: Array) -> Array:
            return jnp.stack([sums[0], jnp.sqrt(sums[0] * sums[2]), sums[2]])

        if is_listed(support):
            outcomes, log_masses = _listed(law)
            sums, accurate = powers(outcomes) @ jnp.exp(log_masses), jnp.array(True)
        elif scheme == "normal":
            mean, sd, mass = _as_normal(law)
            return Summary(jnp.stack([mean - centre, (mean - centre) ** 2 + sd**2]), mass, sd > 0)
        elif scheme == "trapezoid" and not law.outline.moving:
            sums, accurate = _by_trapezoid(law, support.low, support.high, powers, sizes)
        else:
            rule = law.rule(lambda y: powers(y)[1 : self.order + 1])
            masses, values = rule.masses(law.logpdf), powers(rule.points)
            values = jnp.where((masses > 0) & (jnp.arange(3) <= self.order)[:, None], values, 0.0)
            sums, accurate = values @ masses, rule.error <= _MOST_ERROR
        return Summary(sums[1:] / sums[0], sums[0], accurate)


def is_listed(support: Domain) -> bool:
    return support.discrete and support.high - support.low < _FEW_OUTCOMES


def _by_formula(law: Law, y: Array, scheme: Scheme) -> Summary:
    known = [tail(y) for tail in (law.logcdf, law.logsf) if tail]
    if len(known) == 1:
        small = known[0] < -math.log(2)
        rest = jnp.where(small, jnp.log1p(-jnp.exp(jnp.where(small, known[0], -1))), jnp.log(-jnp.expm1(known[0])))
        known = [known[0], rest] if law.logcdf else [rest, known[0]]
    return Summary(values := jnp.stack(known), jnp.ones(()), ~jnp.isnan(values).any())


def _by_integral(law: Law, y: Array, scheme: Scheme) -> Summary:
    support = law.support
    lows, highs = jnp.array([support.low, y + support.discrete]), jnp.array([y, support.high])
    if is_listed(support):
        outcomes, log_masses = _listed(law)
        logs = jnp.stack([logsumexp(log_masses, where=side) for side in (outcomes <= y, outcomes > y)])
        accurate = jnp.array(True)
    elif scheme == "normal":
        mean, sd, mass = _as_normal(law)
        return Summary(log_ndtr(jnp.stack([y - mean, mean - y]) / sd), mass, sd > 0)
    elif scheme == "trapezoid" and not law.outline.moving:
        sums, both = vmap(partial(_by_trapezoid, law, factors=lambda y: jnp.ones((1, len(y))), sizes=abs))(lows, highs)
        logs, accurate = jnp.log(sums[:, 0]), both.all()
    else:
        logs = vmap(law.log_mass)(lows, highs)
        accurate = (logs < math.inf).all()
    total = jnp.logaddexp(*logs)
    return Summary(logs - total, jnp.exp(total), accurate)


def _as_normal(law: Law) -> tuple[Array, Array, Array]:
    """The mean, the standard deviation and the mass."""

    def slope(y: Array) -> Array:
        return jvp(law.logpdf, (y,), (jnp.ones(()),))[1]

    at_zero, bend = jvp(slope, (jnp.zeros(()),), (jnp.ones(()),))
    mean, sd = -at_zero / bend, lax.rsqrt(-bend)
    return mean, sd, jnp.exp(law.logpdf(mean) + jnp.log(sd)) * math.sqrt(2 * math.pi)


def _listed(law: Law) -> tuple[Array, Array]:
    outcomes = jnp.arange(float(law.support.low), law.support.high + 1)
    log_masses = vmap(law.logpdf)(outcomes)
    return outcomes, jnp.where(log_masses > -math.inf, log_masses, -math.inf)  # NaN lies outside the support


def _by_trapezoid(
    law: Law, low: Any, high: Any, factors: OfResponse, sizes: Callable[[Array], Array]
) -> tuple[Array, Array]:
    def terms(y: Array, weight: Array) -> list[Array]:
        log_density = vmap(law.logpdf)(y)
        possible = (log_density > -math.inf) & (weight > 0)
        mass = jnp.where(possible, weight * jnp.exp(jnp.where(possible, log_density, 0.0)), 0.0)
        return [jnp.where(mass > 0, mass * factor, 0.0) for factor in factors(y)]

    def height(y: Array) -> Array:
        return lax.stop_gradient(vmap(law.logpdf)(y))

    ends, discrete = (jnp.asarray(low, float), jnp.asarray(high, float)), law.support.discrete
    sums, error = trapezoid(height, terms, sizes, *ends, discrete, _MOST_NODES[discrete])
    return sums, error <= TOLERANCE
