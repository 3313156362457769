"""The devices in use, and their memory."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding

from autolik._backend.library import bodies


def devices() -> list[Any]:
    """All local devices, unless the caller has chosen one with `jax.default_device`."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def on_cpu() -> bool:
    return devices()[0].platform == "cpu"


def free_bytes(device: Any) -> float:
    """A CPU keeps no count."""
    counts = device.memory_stats()
    return counts["bytes_limit"] - counts["bytes_in_use"] if counts else math.inf


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def largest_array(function: Callable[..., Any], *args: Any) -> int:
    """The most values that any step of the function gives, whether XLA would store them or not."""
    steps = (eqn for body in bodies({"": jax.make_jaxpr(function)(*args)}) for eqn in body.eqns)
    return max((math.prod(getattr(var.aval, "shape", ())) for eqn in steps for var in eqn.outvars), default=0)


def indexable(array: jax.Array) -> jax.Array:
    """The same shards, but not in the array's type, where `jax.make_mesh` puts them and most indexing is refused."""
    if not isinstance(sharding := array.sharding, NamedSharding):
        return array
    mesh = sharding.mesh.update(axis_types=(AxisType.Auto,) * len(sharding.mesh.axis_names))
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))
