"""Ratios whose singularity at zero is removable."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from autolik.special._elementwise import as_floats, polynomial

# Beyond this radius plain log and exp lose under 1e-11 in a second derivative, and are far faster
# than XLA's log1p and expm1.
_SERIES_RADIUS = 1 / 16
_LOG1P_SERIES = [(-1) ** k / (k + 1) for k in range(14)]
_EXPM1_SERIES = [1 / math.factorial(k + 1) for k in range(10)]


def log1p_ratio(x: ArrayLike) -> Array:
    """``log(1 + x) / x``, smooth through its value of 1 at ``x = 0``.

    The generalised extreme-value term ``log(1 + shape * z) / shape`` is
    ``z * log1p_ratio(shape * z)``, which also holds at a shape of 0.
    """
    return _series_near_zero(x, _LOG1P_SERIES, lambda x: jnp.log(1 + x) / x)


def log1p_ratio_minus_one(x: ArrayLike) -> Array:
    """``log1p_ratio(x) - 1``, without its cancellation near ``x = 0``."""
    return _series_near_zero(x, [0, *_LOG1P_SERIES[1:]], lambda x: jnp.log(1 + x) / x - 1)


def expm1_ratio(x: ArrayLike) -> Array:
    """``(exp(x) - 1) / x``, smooth through its value of 1 at ``x = 0``.

    The Box-Cox transform ``(y**power - 1) / power`` is ``log(y) * expm1_ratio(power * log(y))``.
    """
    return _series_near_zero(x, _EXPM1_SERIES, lambda x: (jnp.exp(x) - 1) / x)


def _series_near_zero(x: ArrayLike, series: Sequence[float], closed_form: Callable[[Array], Array]) -> Array:
    (x,) = as_floats(x)
    near = jnp.abs(x) < _SERIES_RADIUS
    # Each branch gets a harmless argument where it is not selected, to keep NaN out of gradients.
    return jnp.where(near, polynomial(series, jnp.where(near, x, 0)), closed_form(jnp.where(near, 1, x)))
