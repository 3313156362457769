"""Log-gamma and its two derivatives from one shifted Stirling series.

These stand in for XLA's slow primitives in code that is already differentiated. Each starts from
the same `_reduce`, so XLA does that work once when several are called on one argument: two logs and
three divisions in all.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from autolik.special._elementwise import polynomial

STIRLING_FROM = 8.0
"""The series is right to rounding from here up, and smaller arguments are shifted by this much."""

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_LGAMMA_SERIES = [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]
_DIGAMMA_SERIES = [number / n for n, number in _BERNOULLI.items()]
_TRIGAMMA_SERIES = list(_BERNOULLI.values())
_SINE_SERIES = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(10)]
_COSINE_SERIES = [(-(math.pi**2)) ** k / math.factorial(2 * k) for k in range(11)]


def lgamma(x: Array) -> Array:
    """``log |Γ(x)|``, which is ``inf`` at the poles."""
    reduced = _reduce(x)
    series = (reduced.z - 0.5) * (reduced.log_z - 1) + (HALF_LOG_TWO_PI - 0.5) + stirling_remainder(reduced.inverse_z)
    divisor = jnp.where(reduced.reflected, reduced.sine * reduced.inverse_product, reduced.product)
    value = jnp.where(reduced.reflected, -series, series) - jnp.log(jnp.abs(divisor))
    return jnp.where(reduced.at_pole, jnp.inf, value)


def digamma(x: Array) -> Array:
    """The derivative of `lgamma`: ``-inf`` at 0, and NaN at the negative poles."""
    reduced = _reduce(x)
    inverse_square = reduced.inverse_z * reduced.inverse_z
    series = reduced.log_z - 0.5 * reduced.inverse_z - inverse_square * polynomial(_DIGAMMA_SERIES, inverse_square)
    value = series - reduced.product_slope * reduced.inverse_product
    value = jnp.where(reduced.reflected, value - reduced.cosine * reduced.inverse_sine, value)
    return jnp.where(reduced.at_pole, jnp.nan, value)


def trigamma(x: Array) -> Array:
    """The derivative of `digamma`, which is ``inf`` at the poles."""
    reduced = _reduce(x)
    inverse_square = reduced.inverse_z * reduced.inverse_z
    rest = 0.5 + reduced.inverse_z * polynomial(_TRIGAMMA_SERIES, inverse_square)
    series = reduced.inverse_z + inverse_square * rest
    # Subtracting before dividing makes a tiny x overflow to inf, not to inf - inf.
    numerator = reduced.product_slope * reduced.product_slope - reduced.product * reduced.product_curvature
    value = series + numerator * reduced.inverse_product * reduced.inverse_product
    value = jnp.where(reduced.reflected, reduced.inverse_sine * reduced.inverse_sine - value, value)
    return jnp.where(reduced.at_pole, jnp.inf, value)


def stirling_remainder(inverse_z: Array) -> Array:
    """``log Γ(z) - (z - ½) log z + z - ½ log 2π`` for ``z >= STIRLING_FROM``, given ``1 / z``."""
    return inverse_z * polynomial(_LGAMMA_SERIES, inverse_z * inverse_z)


class _Reduced(NamedTuple):
    """An argument x, moved to where Stirling's series holds.

    With ``w = 1 - x`` if reflected and ``w = x`` if not, ``Γ(w) = Γ(z) / product``.
    Reflection is ``Γ(x) Γ(1 - x) = ±1 / sine``.
    """

    z: Array
    inverse_z: Array
    log_z: Array
    product: Array  # w (w + 1) ... (w + 7), or 1 where w is large already
    inverse_product: Array
    product_slope: Array
    product_curvature: Array
    reflected: Array
    at_pole: Array  # a negative integer or -inf; the pole at 0 needs no special care
    sine: Array  # ±sin(πx) / π
    inverse_sine: Array
    cosine: Array  # ±cos(πx), with the same sign


def _reduce(x: Array) -> _Reduced:
    # The shift alone serves just below 0, where sine / product could underflow.
    reflected = x < -0.5
    w = jnp.where(reflected, 1 - x, x)
    shifted = w < STIRLING_FROM
    z = jnp.where(shifted, w + STIRLING_FROM, w)

    # Pairing the factors from the outside in gives u (u + 6) (u + 10) (u + 12).
    u, u_slope = w * (w + 7), 2 * w + 7
    product = jnp.where(shifted, u * polynomial([720, 252, 28, 1], u), 1)
    slope_in_u = polynomial([720, 504, 84, 4], u)
    curvature_in_u = polynomial([504, 168, 12], u)

    nearest_integer = jnp.round(x)
    offset = x - nearest_integer
    offset_squared = offset * offset
    sine = offset * polynomial(_SINE_SERIES, offset_squared)
    return _Reduced(
        z=z,
        inverse_z=1 / z,
        log_z=jnp.log(z),
        product=product,
        inverse_product=1 / product,
        product_slope=jnp.where(shifted, slope_in_u * u_slope, 0),
        product_curvature=jnp.where(shifted, curvature_in_u * u_slope * u_slope + 2 * slope_in_u, 0),
        reflected=reflected,
        at_pole=reflected & (x == nearest_integer),
        sine=sine,
        inverse_sine=1 / sine,
        cosine=polynomial(_COSINE_SERIES, offset_squared),
    )
