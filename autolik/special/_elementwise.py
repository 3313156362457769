"""Small elementwise pieces that the special functions share."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

# A NaN with bits of its own. As a side of a `where`, it stands for a value that exists but could not be computed.
UNCOMPUTED = float(np.uint64(0x7FF8_0000_0000_0001).view(np.float64))


def as_floats(*arguments: ArrayLike) -> list[Array]:
    """Convert to the floating type that the arguments promote to in the caller's precision mode."""
    dtype = jnp.result_type(*arguments, float)
    return [jnp.asarray(argument, dtype) for argument in arguments]


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Evaluate ``c[0] + c[1] x + ...``, unrolled so that XLA fuses it (``jnp.polyval`` is a loop)."""
    *lower, second_highest, highest = coefficients
    total = highest * x + second_highest
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def swap_if(condition: Array, first: Array, second: Array) -> tuple[Array, Array]:
    """Exchange two arrays where `condition` holds. Unlike ``minimum`` and ``maximum``, it differentiates at a tie."""
    return jnp.where(condition, second, first), jnp.where(condition, first, second)


def positive_and_finite(x: Array) -> Array:
    return (x > 0) & (x < jnp.inf)
