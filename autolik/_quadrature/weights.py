"""Nodes and weights for integrals against a density."""

from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp
from jax.typing import ArrayLike

from autolik._quadrature import motion
from autolik._quadrature.integrand import OfResponse, Outline, prepare
from autolik._quadrature.mesh import share
from autolik._quadrature.partition import partition
from autolik._quadrature.tails import WINDOW, Tails

_MAX_LISTED = 512
_NEGLIGIBLE = 1e-15  # nodes that add less are dropped, being where derivatives tend to overflow


class Rule(NamedTuple):
    """`masses(logpdf) @ h(points)` is the integral, or sum, of the density times `h`.

    Unused slots repeat a valid node with a log weight of -inf. `error` estimates the relative error, and is
    large or infinite, never NaN, if the integral diverges or could not be found.
    """

    nodes: Array  # where the density is evaluated. The last ones anchor the tails
    log_weights: Array
    error: Array
    diverges: Array
    empty: Array  # no point of the range has any density
    tails: Tails | None = None
    stretches: Array | float = 0.0  # of each point's weight as the roots move. Their logs' derivatives would cancel

    @property
    def points(self) -> Array:
        """The nodes, and then the points of the tails."""
        return self.nodes if self.tails is None else jnp.append(self.nodes, self.tails.nodes)

    def masses(self, logpdf: OfResponse) -> Array:
        """What each point stands for."""
        return jnp.exp(self._log_terms(logpdf)) * (1 + self.stretches)

    def log_mass(self, logpdf: OfResponse) -> Array:
        log_terms = self._log_terms(logpdf)
        top = lax.stop_gradient(log_terms.max())
        return top + jnp.log(jnp.sum(jnp.exp(log_terms - top) * (1 + self.stretches)))

    def _log_terms(self, logpdf: OfResponse) -> Array:
        values = jax.vmap(logpdf)(self.nodes)
        if self.tails is None:
            return self.log_weights + values
        anchors = self._at_anchors(jnp.where(jnp.isfinite(values), values, 0))
        changes = self.tails.extension @ (anchors - lax.stop_gradient(anchors))
        return jnp.append(self.log_weights + values, self.tails.log_masses + changes[..., 0])

    def extend(self, derivatives: Array) -> Array:
        """Derivatives of the log-density at all points, from those at the nodes."""
        if self.tails is None:
            return derivatives
        beyond = self.tails.extension @ self._at_anchors(derivatives)
        return jnp.concatenate([derivatives, beyond.reshape(-1, *derivatives.shape[1:])])

    def doubt(self, chances: Array, scores: Array, values: Array) -> Array:
        """The relative error that the tails add to the expectations of values that were made from scores.

        It is large where a score grows faster than the tail's fit can follow, or a value faster than the tail falls.
        """
        if self.tails is None:
            return jnp.zeros(())
        chances, scores, values = lax.stop_gradient((chances, scores, values))
        count = len(self.nodes)
        anchors, beyond = self._at_anchors(scores[:count]), chances[count:].reshape(2, -1)
        unfitted = beyond.sum(axis=1) @ (self.tails.misfit(anchors) * abs(anchors).max(axis=1))
        outermost = beyond[:, -1] @ abs(values[count:].reshape(*beyond.shape, -1)[:, -1])
        parts, wholes = jnp.append(unfitted, outermost), jnp.append(chances @ scores**2, chances @ abs(values))
        return jnp.where(beyond.any() & (parts != 0), parts / wholes, 0).max()

    def _at_anchors(self, values: Array) -> Array:
        return values[-2 * WINDOW :].reshape(2, WINDOW, -1)


def rule(
    outline: Outline, low: ArrayLike, high: ArrayLike, *, discrete: bool, refine: OfResponse | None = None
) -> Rule:
    """A quadrature rule adapted to one density. Its only derivatives are those that follow the roots of the switches.

    Parameters
    ----------
    low, high
        The range, which may be infinite, and wider than the support.
    discrete
        Whether to sum over the integers, ends included.
    refine
        Gives the functions `h` that will be integrated, as an array. The rule then resolves each, uses only
        nodes where all are finite, and reports the worst error relative to the integral of density times `|h|`.
    """
    density = prepare(outline.logpdf, low, high, discrete, refine)
    listed = few_integers(low, high) if discrete else None
    if listed is not None:
        possible = density.log_values(listed) > -jnp.inf
        return Rule(*_pack(listed, jnp.zeros_like(listed), possible, jnp.zeros(())), jnp.array(False), ~possible.any())

    parts = partition(density, outline)
    samples, tails = parts.samples, parts.tails
    log_totals, log_tails = logsumexp(samples.log_terms, axis=(0, 1)), logsumexp(tails.log_masses, axis=1)
    log_totals = log_totals.at[0].set(logsumexp(jnp.append(log_tails, log_totals[0])))

    finite = jnp.isfinite(samples.factors).all(axis=-1)
    shares = share(samples.log_terms, log_totals)
    # Where a factor overflows, judge what is lost by the largest value that it reached in the panel.
    largest = jnp.abs(samples.factors).max(axis=1, where=finite[..., None], initial=0)
    log_lost = logsumexp(samples.log_terms[..., 0], axis=1, where=~finite)[:, None] + jnp.log(largest)
    errors = share(logsumexp(jnp.vstack([parts.log_errors, log_lost]), axis=0), log_totals)
    error = errors.max() + shares[..., 0].sum(where=~finite)

    nodes, log_weights, used = samples.nodes, samples.log_weights, finite & (shares.max(axis=-1) > _NEGLIGIBLE)
    stretches: Array | float = 0.0
    if outline.moving:
        masses = jnp.where(used, shares[..., 0], 0)
        moved = motion.follow(outline, parts, masses)
        nodes, used = nodes + moved.moves, moved.used & finite
        stretches = jnp.pad(moved.stretches.ravel(), (0, tails.anchors.size + tails.nodes.size))
        error = jnp.where(motion.misses_a_root(outline, parts, masses), jnp.inf, error)

    # A tail's scores may be far larger than the rest, so it counts as long as it has any mass at all to speak of.
    counts = (share(log_tails, log_totals[0]) > _NEGLIGIBLE**2)[:, None]
    tails = tails._replace(log_masses=jnp.where(counts, tails.log_masses, -jnp.inf))
    nodes, log_weights, error = _pack(nodes, log_weights, used, error)
    nodes = jnp.append(nodes, jnp.where(counts, tails.anchors, nodes[0]))
    log_weights = jnp.append(log_weights, jnp.full(tails.anchors.shape, -jnp.inf))
    return Rule(nodes, log_weights, error, parts.diverges, parts.empty, tails, stretches)


def few_integers(low: object, high: object) -> Array | None:
    """All the integers of a range, if it is known before tracing and short enough to list."""
    if isinstance(low, Real) and isinstance(high, Real) and 0 <= float(high) - float(low) < _MAX_LISTED:
        return jnp.arange(float(low), float(high) + 1)
    return None


def _pack(nodes: Array, log_weights: Array, used: Array, error: Array) -> tuple[Array, Array, Array]:
    nodes, log_weights, used = nodes.ravel(), log_weights.ravel(), used.ravel()
    error = jnp.where(used.any() & ~jnp.isnan(error), error, jnp.inf)
    return jnp.where(used, nodes, nodes[jnp.argmax(used)]), jnp.where(used, log_weights, -jnp.inf), error
