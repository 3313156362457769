"""Nodes and weights for integrals against a density."""

from functools import partial
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp
from jax.typing import ArrayLike

from autolik._quadrature import mesh
from autolik._quadrature.density import Density, Function, prepare
from autolik._quadrature.mesh import share
from autolik._quadrature.panel import Panel, Sample
from autolik._quadrature.survey import Survey, survey

_MAX_LISTED = 512
_NEGLIGIBLE = 1e-15  # nodes that add less are dropped, being where derivatives tend to overflow


class Rule(NamedTuple):
    """`sum(exp(log_weights + logpdf(nodes)) * h(nodes))` is the integral, or sum, of the density times `h`.

    Unused slots repeat a valid node with a log weight of -inf. `error` estimates the relative error, and is
    large or infinite, never NaN, if the integral diverges or could not be found.
    """

    nodes: Array
    log_weights: Array
    error: Array


def rule(logpdf: Function, low: ArrayLike, high: ArrayLike, *, discrete: bool, refine: Function | None = None) -> Rule:
    """A quadrature rule adapted to one density. It carries no derivatives.

    Parameters
    ----------
    logpdf
        The log-density of a scalar, up to a constant. NaN counts as zero density.
    low, high
        The range, which may be infinite, and wider than the support.
    discrete
        Whether to sum over the integers, ends included.
    refine
        Gives the functions `h` that will be integrated, as an array. The rule then resolves each, uses only
        nodes where all are finite, and reports the worst error relative to the integral of density times `|h|`.
    """
    density = prepare(logpdf, low, high, discrete, refine)
    listed = few_integers(low, high) if discrete else None
    if listed is not None:
        possible = density.log_values(listed) > -jnp.inf
        return _pack(listed, jnp.zeros_like(listed), possible, jnp.zeros(()))

    found = survey(density)
    panels, samples, log_error = mesh.build(density, found)
    log_totals = logsumexp(samples.log_terms, axis=(0, 1))
    log_weights, log_beyond = jax.vmap(partial(extend_ends, density, found))(panels, samples)

    finite = jnp.isfinite(samples.factors).all(axis=-1)
    shares = share(samples.log_terms, log_totals)
    # Where a factor overflows, judge what is lost by the largest value that it reached in the panel.
    largest = jnp.abs(samples.factors).max(axis=1, where=finite[..., None], initial=0)
    log_lost = logsumexp(samples.log_terms[..., 0], axis=1, where=~finite)[:, None] + jnp.log(largest)
    errors = share(logsumexp(jnp.vstack([log_error, log_beyond, log_lost]), axis=0), log_totals)
    error = errors.max() + shares[..., 0].sum(where=~finite)
    return _pack(samples.nodes, log_weights, finite & (shares.max(axis=-1) > _NEGLIGIBLE), error)


def few_integers(low: object, high: object) -> Array | None:
    """All the integers of a range, if it is known before tracing and short enough to list."""
    if isinstance(low, Real) and isinstance(high, Real) and 0 <= float(high) - float(low) < _MAX_LISTED:
        return jnp.arange(float(low), float(high) + 1)
    return None


def extend_ends(density: Density, found: Survey, panel: Panel, sampled: Sample) -> tuple[Array, Array]:
    """Log weights that take in what lies past the last float of the support, and the log error of doing so.

    Each integrand is continued as the power law through the panel's two ends.
    """
    ends = jnp.stack([panel.start, panel.stop - density.discrete])
    limits = jnp.stack([density.low, density.high])
    at_horizon = jnp.abs(ends) == density.horizon
    cut_short = (ends == limits) & at_horizon
    if not density.discrete:
        cut_short |= (ends == found.inside) & (ends != limits)
    cut_short &= panel.stop > panel.start

    log_distance = jnp.where(at_horizon.any(), jnp.log(jnp.abs(ends)), panel.log_distance(ends))
    log_mass = sampled.log_density[jnp.array([0, -1])] + log_distance
    log_heights = log_mass[:, None] + jnp.log(jnp.abs(sampled.factors[jnp.array([0, -1])]))
    decay = jnp.fmax((log_heights[::-1] - log_heights) / jnp.abs(log_distance[1] - log_distance[0]), 1e-6)

    # Only a pole on a declared end is located well enough to trust its power law.
    trusted = cut_short & (panel.pivot == limits)
    doubt = jnp.where(trusted[:, None], jnp.abs(1 / decay - 1 / decay[:, :1]) + 0.01 / decay, 1 / decay)
    log_error = logsumexp(log_heights + jnp.log(doubt), axis=0, where=cut_short[:, None] & jnp.isfinite(log_heights))
    log_extra = jnp.where(trusted, log_distance - jnp.log(decay[:, 0]), -jnp.inf)
    log_extra = jnp.full_like(sampled.log_weights, -jnp.inf).at[0].set(log_extra[0]).at[-1].set(log_extra[1])
    return jnp.logaddexp(sampled.log_weights, log_extra), log_error


def _pack(nodes: Array, log_weights: Array, used: Array, error: Array) -> Rule:
    nodes, log_weights, used = nodes.ravel(), log_weights.ravel(), used.ravel()
    return Rule(
        jnp.where(used, nodes, nodes[jnp.argmax(used)]),
        jnp.where(used, log_weights, -jnp.inf),
        jnp.where(used.any() & ~jnp.isnan(error), error, jnp.inf),
    )
