"""The settings of JAX under which autolik traces and runs, whatever the caller's are."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax


@contextmanager
def own_settings() -> Iterator[None]:
    """They are local to a thread, so enter this in each, and never yield inside it."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),  # a search goes where values are not finite, and checks them itself
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),  # which a trace forbids
    ):
        yield
