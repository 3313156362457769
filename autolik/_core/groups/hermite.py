"""The nodes of Gauss-Hermite quadrature, for a count that is not known until the kernel runs."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from autolik._compiler.latent import LOG_ROOT_TWO_PI
from autolik._declaration.groups import MOST_NODES
from autolik._types import Floats, Ints

LADDER = (1, 3, 5, 9, 15, 25, 41, 67, 100, 160, 255)  # the counts that are tried in turn


@cache
def _table() -> tuple[Floats, Ints]:
    """Each rule's nodes and log weights, end to end, and where the rule of each count begins."""
    counts = sorted({*range(1, MOST_NODES + 1), *LADDER})
    nodes, weights = np.concatenate([roots_hermitenorm(count) for count in counts], 1)
    starts = np.zeros(counts[-1] + 1, int)
    starts[counts] = np.cumsum(counts) - counts
    return np.stack([nodes, np.log(weights) + nodes**2 / 2 - LOG_ROOT_TWO_PI]), starts


def node(count: jax.Array, dimensions: int, index: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One point of the product rule, and its log weight against that of a single node at 0."""
    table, starts = (jnp.asarray(part.copy()) for part in _table())
    nodes, log_weights = table[:, starts[count] + index // count ** np.arange(dimensions) % count]
    return nodes, log_weights.sum()
