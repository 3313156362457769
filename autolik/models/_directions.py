"""Angles."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import i0e

from autolik._model import Model
from autolik._parameters.domains import interval, positive, real
from autolik.models._formulas import Guess
from autolik.models._ready import ready

_SERIES_FROM = 500.0


@ready
def von_mises() -> Model:
    """The von Mises distribution of an angle `x` from -π to π, with a mean direction `loc` and a `concentration`.

    The density is ``exp(concentration cos(x - loc)) / (2π I₀(concentration))``: SciPy's
    ``vonmises(concentration, loc)``.
    """

    def von_mises(x: Array, loc: Array, concentration: Array) -> Array:
        return -2 * concentration * jnp.sin((x - loc) / 2) ** 2 - _log_i0e(concentration) - math.log(2 * math.pi)

    def start(x: Array) -> Guess:
        loc = jnp.arctan2(jnp.sin(x).mean(), jnp.cos(x).mean())
        length = jnp.cos(x - loc).mean()
        return {"loc": loc, "concentration": length * (2 - length**2) / (1 - length**2)}

    return Model(
        von_mises,
        {"loc": real(), "concentration": positive()},
        start=start,
        response={"x": interval(-math.pi, math.pi)},
        sample=_sample,
    )


def _log_i0e(x: Array) -> Array:
    """``log I₀(x) - x``. JAX's derivatives of it cancel at a large `x`, where the asymptotic series takes over."""
    large = x > _SERIES_FROM
    r = 1 / jnp.where(large, x, _SERIES_FROM)
    series = jnp.log(r / (2 * math.pi)) / 2 + r * (1 / 8 + r * (1 / 16 + r * (25 / 384 + r * 13 / 128)))
    return jnp.where(large, series, jnp.log(i0e(x)))


def _sample(key: Array, loc: Array, concentration: Array) -> Array:
    """Rejection from a wrapped Cauchy distribution, which accepts most draws at any concentration."""

    def propose(state: tuple[Array, ...]) -> tuple[Array, ...]:
        key, first, second = jax.random.split(state[0], 3)
        half_angle = jnp.arctan(jax.random.cauchy(first) / jnp.sqrt(1 + 4 * concentration))
        u = 0.5 + 2 * concentration * jnp.sin(half_angle) ** 2
        return key, 2 * half_angle, jax.random.uniform(second) > u * jnp.exp(1 - u)

    _, angle, _ = jax.lax.while_loop(lambda state: state[2], propose, propose((key,)))
    return (loc + angle + math.pi) % (2 * math.pi) - math.pi
