"""The normal log-distribution function, with derivatives that cost little and keep their digits in the tails."""

import jax
import jax.numpy as jnp
from jax import Array

from autolik.special._elementwise import polynomial
from autolik.special._stirling import HALF_LOG_TWO_PI

# (t + 4) (hazard(t) - t) in powers of (t - 4) / (t + 4), through 26 Chebyshev points. It is good to 5e-16 for t >= 0.
_EXCESS_SERIES = [
    1.804857155915768, -1.1822045015192792, 0.40195670380644866, 0.06751792792265662, -0.13822449149106505,
    0.03370366766085787, 0.031656527751079556, -0.020800454483315568, -0.004488592869381738, 0.007961413170404778,
    -0.00037356575928000895, -0.002485806198287187, 0.0005947679786218075, 0.0006655572509822367,
    -0.0002890349979157957, -0.0001505119796174784, 0.0001043747773562374, 2.5961055667509984e-05,
    -3.10058340101023e-05, -1.9553370535132873e-06, 7.464075733573773e-06, -6.640976331250119e-07,
    -1.3026750419347125e-06, 2.840160156567987e-07, 1.2092741813969258e-07, -3.906712967328505e-08,
]  # fmt: skip


@jax.jit
def _with_derivatives(x: Array) -> tuple[Array, Array, Array]:
    """log Φ(x), its slope φ / Φ, and x plus that slope."""
    left = x < 0
    t = jnp.where(left, -x, x)
    nearness = 1 / (t + 4)
    excess = nearness * polynomial(_EXCESS_SERIES, 1 - 8 * nearness)
    log_density = -t * t / 2 - HALF_LOG_TWO_PI
    density = jnp.exp(log_density)
    tail = density / (t + excess)
    rest = jnp.where(left, t + excess, 1 - tail)
    # On the right, the second term restores what 1 - tail has rounded away.
    value = jnp.where(left, log_density - jnp.log(rest), jnp.log(rest) + (1 - abs(rest)) - tail)
    slope = jnp.where(left, rest, density / rest)
    return value, slope, jnp.where(left, excess, jnp.where(slope > 0, x + slope, 0.0))


@jax.custom_jvp
def log_ndtr(x: Array) -> Array:
    return _with_derivatives(x)[0]


@jax.custom_jvp
def _slope(x: Array) -> Array:
    return _with_derivatives(x)[1]


log_ndtr.defjvps(lambda tangent, _, x: tangent * _slope(x))
_slope.defjvps(lambda tangent, slope, x: tangent * (-slope * _with_derivatives(x)[2]))
