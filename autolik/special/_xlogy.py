"""Products with a logarithm, in which zero times log zero is zero."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from autolik.special._elementwise import as_floats


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """``x log y``, which is 0 at ``x = 0``.

    Only where ``0 log y`` would be NaN are the derivatives set to zero, so a Poisson count of 0
    has a finite score at a rate of 0, and the slope in `x` is ``log y`` for every positive `y`.
    """
    x, y = as_floats(x, y)
    return x * jnp.log(jnp.where(_indeterminate(x, y, log_zero_at=0), 1, y))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """``x log(1 + y)``, which is 0 at ``x = 0``. Its derivatives follow the rule of `xlogy`."""
    x, y = as_floats(x, y)
    return x * jnp.log1p(jnp.where(_indeterminate(x, y, log_zero_at=-1), 0, y))


def _indeterminate(x: Array, y: Array, log_zero_at: float) -> Array:
    return (x == 0) & ((y <= log_zero_at) | (y == jnp.inf))
