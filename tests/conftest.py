import gc
import os

import jax
import numpy as np
import pytest

from autolik._backend.compilation import CPU_OPTIONS

# Most of the suite's time goes into tracing and lowering.
gc.set_threshold(100_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the test processes share a GPU

OLDER_GENERATOR = "xla_cpu_use_fusion_emitters" in CPU_OPTIONS
if OLDER_GENERATOR:  # for the tests' own jits too. Without LLVM's FastISel, it is also right when unoptimised
    flags = " --xla_cpu_use_fusion_emitters=false --xla_backend_extra_options=-fast-isel=false"
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + flags


@pytest.fixture
def rng():
    """Random numbers that do not depend on which tests ran before."""
    return np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(request):
    """Most models are compiled and then run once. Modules about what XLA makes of our code are `optimised`."""
    quick = not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)
    if OLDER_GENERATOR:
        CPU_OPTIONS["xla_backend_optimization_level"] = 0 if quick else 3
