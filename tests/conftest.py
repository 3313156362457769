import jax
import numpy as np
import pytest


@pytest.fixture
def rng():
    """Random numbers that do not depend on which tests ran before."""
    return np.random.default_rng(0)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation(request):
    """Most models are compiled and then run once. Modules about what XLA makes of our code are `optimised`."""
    jax.config.update("jax_disable_most_optimizations", not request.node.get_closest_marker("optimised"))
