"""Whatever a user gives as `seed=`, into a NumPy generator."""

from typing import Any

import jax
import numpy as np


def generator(seed: Any) -> np.random.Generator:
    """From a JAX key, or from anything that `numpy.random.default_rng` takes. A generator is passed on as it is."""
    if isinstance(seed, jax.Array):
        is_key = jax.numpy.issubdtype(seed.dtype, jax.dtypes.prng_key)
        seed = np.asarray(jax.random.key_data(seed) if is_key else seed).ravel().tolist()
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"seed must be a whole number from 0 up, a NumPy generator or a JAX key, not {seed!r}"
        ) from error


def as_key(data: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def random_keys(rng: np.random.Generator, count: int) -> Any:
    """The data of one JAX key for each dataset."""
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)
