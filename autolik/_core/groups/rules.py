"""The nodes of a level's quadrature, for a count that is not known until the kernel runs.

They are Gauss and Hermite's, up to the most that a user may ask for. An integrand that needs more has a cliff or a
heavy tail, and those nodes close in only with the root of their count. The trapezoid rule on x = 2 sinh t takes over.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import roots_hermitenorm

from autolik._arrays import starts_of
from autolik._compiler.latent import LOG_ROOT_TWO_PI
from autolik._declaration.groups import MOST_NODES
from autolik._types import Floats, Ints

LADDER = (1, 3, 5, 9, 15, 25, 41, 67, 101, 161, 255, 401)  # the counts that are tried in turn

_REACH = 3.4  # in t, which is 30 in x


@cache
def _table() -> tuple[Floats, Ints]:
    """Each rule's nodes and log weights, end to end, and where the rule of each count begins."""
    counts = sorted({*range(1, MOST_NODES + 1), *LADDER})
    starts = np.zeros(counts[-1] + 1, int)
    starts[counts] = starts_of(np.array(counts))
    nodes, log_weights = np.concatenate(list(map(_rule, counts)), 1)
    return np.stack([nodes, log_weights - LOG_ROOT_TWO_PI]), starts


def _rule(count: int) -> tuple[Floats, Floats]:
    """Nodes and log weights for a plain integral over the line."""
    if count <= MOST_NODES:
        nodes, weights = roots_hermitenorm(count)
        return nodes, np.log(weights) + nodes**2 / 2
    t = np.linspace(-_REACH, _REACH, count)
    return 2 * np.sinh(t), np.log(2 * np.cosh(t) * (t[1] - t[0]))


def node(count: jax.Array, dimensions: int, index: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One point of the product rule, and its log weight against that of a single node at 0."""
    table, starts = (jnp.asarray(part.copy()) for part in _table())
    nodes, log_weights = table[:, starts[count] + index // count ** np.arange(dimensions) % count]
    return nodes, log_weights.sum()
