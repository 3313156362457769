"""A log-density made safe to search: vectorised, free of derivatives, and on a finite range."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

OfResponse = Callable[[Array], Array]

EPSILON = 2.0**-52

# Both leave room to multiply by a scale, and the second to square, without leaving float64.
SMALLEST = 1e-280
LARGEST = 1e120
LARGEST_COUNT = 1e13  # beyond it, differences of log-gamma functions are noise


class Outline(NamedTuple):
    """A log-density of a scalar, up to a constant, with what its formula tells of its shape. NaN is no density."""

    logpdf: OfResponse
    switches: OfResponse | None = None  # a vector, at the roots of whose entries there may be a kink, a jump or an edge
    moving: int = 0  # how many of those entries, counted from the first, may carry derivatives
    roots: int = 0  # how many roots to expect
    components: OfResponse | None = None  # a vector, at the peaks of whose entries there may be mass
    differentiate: Callable[..., Any] = jax.jacfwd  # a mode that the switches allow
    partial: bool = False  # a loop may hide more switches


class Integrand(NamedTuple):
    logpdf: OfResponse  # (m,) -> (m,)
    factors: OfResponse  # (m,) -> (m, integrands): what multiplies the density, starting with 1
    low: Array
    high: Array
    endless: Array  # whether each end is infinite
    horizon: float  # stands in for an infinite end
    discrete: bool

    def log_values(self, y: Array) -> Array:
        return finite_or_nothing(self.logpdf(y))


def finite_or_nothing(log_values: Array) -> Array:
    """NaN lies outside the support, and the single point of a pole holds no mass."""
    return jnp.where(jnp.isfinite(log_values), log_values, -jnp.inf)


def prepare(
    logpdf: OfResponse, low: ArrayLike, high: ArrayLike, discrete: bool, refine: OfResponse | None = None
) -> Integrand:
    def factors(y: Array) -> Array:
        return jnp.ones(1) if refine is None else jnp.append(1.0, refine(y))

    horizon = LARGEST_COUNT if discrete else LARGEST
    ends = jax.lax.stop_gradient(jnp.array([low, high], float))
    low, high = jnp.clip(ends, -horizon, horizon)
    return Integrand(detach(logpdf), detach(factors), low, high, jnp.isinf(ends), horizon, discrete)


def detach(function: OfResponse) -> OfResponse:
    """Trace once, and cut the derivatives of all that is closed over before they reach a loop."""
    converted, captured = jax.closure_convert(lambda y: jnp.asarray(function(y), float), jnp.zeros(()))
    captured = jax.lax.stop_gradient(captured)
    return jax.vmap(lambda y: converted(y, *captured))
