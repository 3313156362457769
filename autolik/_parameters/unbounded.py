"""The real line, mapped onto the entries of a domain in increasing order: by exp from one bound, or by log-odds."""

import math

import jax
import jax.numpy as jnp

from autolik._parameters.domains import Domain


def from_real(domain: Domain, z: jax.Array) -> jax.Array:
    low, high = domain.low, domain.high
    if math.isfinite(low):
        return low + ((high - low) * jax.nn.sigmoid(z) if math.isfinite(high) else jnp.exp(z))
    return high - jnp.exp(-z) if math.isfinite(high) else z


def to_real(domain: Domain, value: jax.Array) -> jax.Array:
    logs = [side * jnp.log(side * (value - end)) for side, end in _finite_ends(domain)]
    return sum(logs[1:], logs[0]) if logs else value


def log_slope(domain: Domain, z: jax.Array) -> jax.Array:
    """Of `from_real`, added up over the entries."""
    if len(ends := _finite_ends(domain)) == 2:
        return (math.log(domain.high - domain.low) + jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)).sum()
    return ends[0][0] * z.sum() if ends else jnp.zeros(())


def is_bounded(domain: Domain) -> bool:
    return bool(_finite_ends(domain))


def _finite_ends(domain: Domain) -> list[tuple[int, float]]:
    return [(side, end) for side, end in ((1, domain.low), (-1, domain.high)) if math.isfinite(end)]
