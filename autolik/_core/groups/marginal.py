"""The log-likelihood of the common parameters θ, with z integrated out or maximised out.

Let m(θ) be the mode of h in z, A its curvature there, and R R' the inverse of a level's block of A. Adaptive
Gauss-Hermite quadrature (Liu and Pierce, 1994) gives

    L = F + G,   F = Σ_levels log Σₖ wₖ exp h(θ, m + R xₖ),   G = -½ log det A + constants,

which with one node is Laplace's approximation (Tierney and Kadane, 1986). Maximised out, L is h(θ, m).

The derivatives are those of this very formula. The search for m is not differentiated: m moves by A⁻¹ ∂g/∂θ, for the
score g in z. Its second derivative is never formed either, since it enters as that of λ'g for λ = A⁻¹ ∂L/∂m.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.rounding import value_and_noise
from autolik._core.groups import hermite
from autolik._core.groups.arrow import RIDGE, Factored, Vector
from autolik._core.groups.joint import Conditional, Joint, Part
from autolik._core.groups.modes import Modes, find_modes
from autolik._core.objective import Chart, Derivatives, Objective, Term, transposed
from autolik._core.tile import Tile
from autolik._data.arrangement import NODES
from autolik._types import Function, Row

_NEGLIGIBLE = 1e-30  # a node's share of its level's integral. Further out, derivatives may overflow
_ABSORBED = 1e-11  # of a curvature: what rounding leaves where the levels' parameters make up for a common one


def marginal(tile: Tile) -> Objective:
    layout, latent = tile.likelihood.layout, tile.likelihood.latent
    assert latent
    axes = np.eye(layout.size)[~layout.select(latent.restricted, "restricted")]

    def term(joint: Joint) -> Term:
        def with_noise(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            return Peak.at(joint, point).with_noise()

        return Term(lambda point: with_noise(point)[0], with_noise, jax.jacfwd, expansion=partial(_expansion, joint))

    def total(function: Function, *args: Any) -> Any:
        return each_joint(tile, lambda joint, *args: function(term(joint), *args), *args)

    def of_searched(joint: Joint, point: jax.Array) -> Derivatives:
        value, score, curvature = _expansion(joint, lambda step: point + step @ axes, jnp.zeros(len(axes)))
        return Derivatives(value, score @ axes, axes.T @ curvature @ axes)

    def evaluate(point: jax.Array) -> Derivatives:
        return transposed(each_joint(tile, of_searched, point.T))

    return Objective(layout.box, total, tile.unit, lambda dtype: evaluate)


def each_joint(tile: Tile, function: Function, *args: Any) -> Any:
    """`function(joint, *args)` for each dataset. What they share is worked out once."""

    def of_dataset(own: Row, weight: jax.Array | None, *args: Any) -> Any:
        return function(Joint(tile.likelihood, {**own, **tile.rows.shared}, weight), *args)

    return jax.vmap(of_dataset)(tile.rows.own, tile.rows.weight, *args)


class Peak(NamedTuple):
    """h around its mode in z."""

    conditional: Conditional
    point: jax.Array
    modes: Modes
    heights: jax.Array
    rest: jax.Array
    factored: Factored

    @classmethod
    def at(cls, joint: Joint, point: jax.Array) -> "Peak":
        modes, integrated = find_modes(joint.at(point), joint.start(point)), joint.latent.integrated
        conditional = (joint if integrated or modes.z.border.size else joint.leaving_out(modes.pole)).at(point)
        heights, rest, _, curvature = conditional.expanded(modes.z)
        factored = curvature.reduced(mended=not integrated).factored(0.0 if integrated else RIDGE)
        return cls(conditional, point, modes, heights, rest, factored)

    @property
    def joint(self) -> Joint:
        return self.conditional.joint

    @property
    def is_found(self) -> jax.Array:
        return (self.modes.found | self.modes.pole).all()

    def over_nodes(self, function: Callable[[jax.Array, jax.Array], Any]) -> Any:
        """The sum of `function(node, each level's term of the quadrature)`. Terms are relative to the mode's."""
        count, z = self.joint.slots.columns[NODES][0].astype(int), self.modes.z

        @jax.jit  # so that it is traced once for its shapes and its use
        def of_node(index: jax.Array) -> Any:
            node, log_weight = hermite.node(count, len(z.first), index)
            heights = self.conditional.heights(z._replace(first=z.first + _along(self.factored.reduced.root, node)))[0]
            # NaN lies outside the support.
            return function(node, jnp.where(jnp.isnan(heights), 0.0, jnp.exp(heights - self.heights + log_weight)))

        zeros, last = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_node, count)), count ** len(z.first)
        return lax.fori_loop(0, last * self.is_found, lambda k, sums: jax.tree.map(jnp.add, sums, of_node(k)), zeros)

    def integrals(self) -> jax.Array:
        """Each level's, as a multiple of Laplace's."""
        return self.over_nodes(lambda _, terms: terms) if self.joint.takes_nodes else jnp.ones_like(self.heights)

    def value(self, integrals: jax.Array) -> jax.Array:
        found = (self.heights + jnp.log(integrals)).sum() + self.rest
        if self.joint.latent.integrated:
            found += self.joint.log_volume(self.modes.z) - self.factored.reduced.log_determinant() / 2
        return jnp.where(self.is_found, found, np.nan)

    def with_noise(self) -> tuple[jax.Array, jax.Array]:
        """A mode that was not found has infinite noise, unless h itself is not finite."""
        joint, (parts, restricted) = self.joint, self.joint.split(self.modes.z)
        layout, point, own = joint.likelihood.layout, self.point, joint.restricted.by_name(restricted)
        point = jnp.concatenate([own.get(name, point[span]) for name, _, span in layout])

        def noise_of(density: Any, by_name: Row, columns: Row) -> jax.Array:
            count, spans = (
                next(iter(by_name.values()), joint.slots.weight).shape[-1],
                Part(joint.latent.per_level, 1).spans,
            )
            z = [by_name.get(name, jnp.zeros((span.stop - span.start, count))) for name, span in spans.items()]
            points = jnp.concatenate([jnp.broadcast_to(point[:, None], (len(point), count)), *z])
            return jax.vmap(partial(value_and_noise, density), (1, 0))(points, columns)[1]

        density, laws = joint.likelihood.hoisted
        each = list(zip(joint.groupings, parts, strict=True))
        of_rows = {name: z for part, values in each for name, z in part.by_name(joint.spread(part, values)).items()}
        noise = joint.slots.weight @ noise_of(density.density, of_rows, joint.slots.columns)
        for part, values in each:
            for name in part.domains.keys() & laws.keys():
                noise += joint.present(part) @ noise_of(laws[name].density, part.by_name(values), {})
        if joint.latent.integrated:
            noise += np.finfo(float).eps * sum((4 / abs(shares)).sum() for shares in self.factored.shares)
        lost = jnp.where(jnp.isfinite(self.heights.sum() + self.rest), np.inf, 0.0)
        return self.value(self.integrals()), jnp.where(self.is_found, noise, lost)

    def motion(self, chart: Chart, origin: jax.Array) -> tuple[Vector, Vector]:
        """The derivatives of the mode along each axis, which comes first, and those of the score that move it."""
        pushes = jax.jacfwd(lambda at: self.joint.at(chart(at)).score(self.modes.z))(origin)
        pushes = jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), pushes)
        return jax.vmap(self.factored.solve)(pushes), pushes


def _expansion(joint: Joint, chart: Chart, origin: jax.Array) -> Derivatives:
    peak = Peak.at(joint, chart(origin))
    (motion, pushes), integrals = peak.motion(chart, origin), peak.integrals()
    line = _Line(lambda at: peak.joint.at(chart(at)), origin, peak.modes.z, motion)
    if joint.latent.integrated:
        score, hessian = _of_integral(peak, line, integrals)
    else:
        score, hessian, *_ = line.expand(lambda h, z: (sum(part.sum() for part in h.heights(z)), ()))
        kept = abs(jnp.diag(hessian)) > _ABSORBED * abs(jax.vmap(Vector.dot)(motion, pushes))
        score, hessian = score * kept, hessian * kept * kept[:, None]
    return Derivatives(peak.value(integrals), score, -(hessian + hessian.T) / 2)


class _Line(NamedTuple):
    """θ on its chart, with z following it to first order."""

    conditional: Callable[[jax.Array], Conditional]
    origin: jax.Array
    z: Vector
    motion: Vector

    def slopes(self, function: Callable[[jax.Array, Vector], Any]) -> Any:
        """Along each axis, which comes first."""
        along = jax.vmap(lambda *change: jax.jvp(function, (self.origin, self.z), change), out_axes=(None, 0))
        return along(jnp.eye(len(self.origin)), self.motion)

    def expand(self, function: Callable[[Conditional, Vector], Any]) -> tuple[jax.Array, jax.Array, Vector, Any]:
        """For a function that gives a scalar and more: its gradient, Hessian and slope in z, and the rest's slopes."""
        gradient = jax.grad(lambda at, z: function(self.conditional(at), z), (0, 1), has_aux=True)
        ((direct, pull), _), ((bends, bent), others) = self.slopes(gradient)

        def followed(slope: Vector) -> jax.Array:
            return (
                jnp.tensordot(slope.first, self.motion.first, ((-2, -1), (1, 2))) + slope.border @ self.motion.border.T
            )

        return direct + followed(pull), bends + followed(bent), pull, others


def _of_integral(peak: Peak, line: _Line, integrals: jax.Array) -> tuple[jax.Array, jax.Array]:
    joint = peak.joint

    def beside(h: Conditional, z: Vector) -> tuple[jax.Array, jax.Array, Vector]:
        """R, all of L that the quadrature does not hold, and g."""
        heights, rest, score, curvature = h.expanded(z)
        reduced, unheld = curvature.reduced(), 0.0 if joint.takes_nodes else heights.sum()
        return reduced.root, unheld + rest + joint.log_volume(z) - reduced.log_determinant() / 2, score

    if joint.takes_nodes:
        turning, score = line.slopes(lambda at, z: beside(line.conditional(at), z)[:2])[1]
        of_nodes, hessian, pull, pull_on_root = _of_quadrature(peak, line, turning, integrals)
    else:
        hessian, pull, pull_on_root = jnp.zeros(()), jax.tree.map(jnp.zeros_like, line.z), None

    def lagrangian(h: Conditional, z: Vector, multiplier: Vector | None = None) -> tuple[jax.Array, Any]:
        root, value, slope = beside(h, z)
        value += 0.0 if pull_on_root is None else (pull_on_root * root).sum()
        return value + (0.0 if multiplier is None else multiplier.dot(slope)), ()

    pull += jax.grad(partial(lagrangian, peak.conditional), has_aux=True)(line.z)[0]
    gradient, bends, *_ = line.expand(partial(lagrangian, multiplier=peak.factored.solve(pull)))
    return score + of_nodes if joint.takes_nodes else gradient, hessian + bends


def _of_quadrature(peak: Peak, line: _Line, turning: jax.Array, integrals: jax.Array) -> Any:
    """F's gradient and Hessian while m and R move in straight lines, and its slopes in m and R.

    The Hessian is the mean of h's, plus the variance of h's gradient (Louis, 1982).
    """

    def of_node(node: jax.Array, terms: jax.Array) -> Any:
        shares = terms / integrals
        used = shares > _NEGLIGIBLE
        shares = jnp.where(used, shares, 0.0)
        z = line.z.first + jnp.where(used, _along(peak.factored.reduced.root, node), 0.0)
        motion = line.motion.first + jax.vmap(_along, (0, None))(turning, node)
        here = line._replace(z=line.z._replace(first=z), motion=line.motion._replace(first=motion))
        _, bends, pull, slopes = here.expand(lambda h, z: (shares @ (heights := h.heights(z)[0]), heights))
        return shares * slopes, bends + (shares * slopes) @ slopes.T, pull, pull.first[:, None] * node[:, None]

    means, squares, *pulls = peak.over_nodes(of_node)
    return means.sum(1), squares - means @ means.T, *pulls


def _along(root: jax.Array, node: jax.Array) -> jax.Array:
    return (root * node[:, None]).sum(1)
