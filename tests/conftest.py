import gc
import os

import jax
import numpy as np
import pytest

# Most of the suite's time goes into tracing and lowering.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the test processes share a GPU


@pytest.fixture
def rng():
    """Random numbers that do not depend on which tests ran before."""
    return np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(request):
    """Most models are compiled and then run once. Modules about what XLA makes of our code are `optimised`."""
    quick = not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)
