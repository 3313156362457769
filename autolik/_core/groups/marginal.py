"""The objective: the log-likelihood L of the common parameters θ, as `peak` defines it, and its derivatives.

They are those of that very formula. The search for the mode m is not differentiated: m moves by A⁻¹ ∂g/∂θ, for the
score g in z. Its second derivative is never formed either, since it enters as that of λ'g for λ = A⁻¹ ∂L/∂m. While m
and R move in straight lines, the Hessian of F is the mean of h's over the nodes, plus the variance of h's gradient
(Louis, 1982). `_Sums` takes these steps on the tuned path, and `_Autodiff` for any model and on any chart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.fusion import once
from autolik._core.groups.arrow import Vector, inverse_root
from autolik._core.groups.joint import Conditional, Joint
from autolik._core.groups.level_sums import LevelSums
from autolik._core.groups.peak import Peak, along
from autolik._core.linalg import total
from autolik._core.objective import Chart, Derivatives, Objective, Term, transposed
from autolik._core.tile import Tile
from autolik._types import Function, Row

_NEGLIGIBLE = 1e-30  # a node's share of its level's integral. Further out, derivatives may overflow
_ABSORBED = 1e-11  # of a curvature: what rounding leaves where the levels' parameters make up for a common one

Slopes = tuple[jax.Array, jax.Array]  # a gradient and a Hessian


def marginal(tile: Tile) -> Objective:
    layout, latent = tile.likelihood.layout, tile.likelihood.latent
    assert latent
    axes = np.eye(layout.size)[~layout.select(latent.restricted, "restricted")]

    def term(joint: Joint) -> Term:
        def with_noise(point: jax.Array) -> tuple[jax.Array, jax.Array]:
            return Peak.at(joint, point).with_noise()

        return Term(lambda point: with_noise(point)[0], with_noise, jax.jacfwd, expansion=partial(_expansion, joint))

    def over_datasets(function: Function, *args: Any) -> Any:
        return each_joint(tile, lambda joint, *args: function(term(joint), *args), *args)

    def of_searched(joint: Joint, point: jax.Array) -> Derivatives:
        if tile.likelihood.level_forms:
            return _derivatives(peak := Peak.at(joint, point), _Sums(peak))
        value, score, curvature = _expansion(joint, lambda step: point + step @ axes, jnp.zeros(len(axes)))
        return Derivatives(value, score @ axes, axes.T @ curvature @ axes)

    def evaluate(point: jax.Array) -> Derivatives:
        return transposed(each_joint(tile, of_searched, point.T))

    return Objective(layout.box, over_datasets, tile.unit, lambda dtype: evaluate)


def each_joint(tile: Tile, function: Function, *args: Any) -> Any:
    """`function(joint, *args)` for each dataset. What they share is worked out once."""

    def of_dataset(own: Row, weight: jax.Array | None, *args: Any) -> Any:
        return function(Joint(tile.likelihood, {**own, **tile.rows.shared}, weight), *args)

    return jax.vmap(of_dataset)(tile.rows.own, tile.rows.weight, *args)


def _expansion(joint: Joint, chart: Chart, origin: jax.Array) -> Derivatives:
    peak = Peak.at(joint, chart(origin))
    return _derivatives(peak, _Autodiff(peak, chart, origin, peak.modes.z, *peak.motion(chart, origin)))


def _derivatives(peak: Peak, path: "_Sums | _Autodiff") -> Derivatives:
    integrals = peak.integrals()
    if peak.joint.latent.integrated:
        score, hessian = path.of_integral(partial(_of_quadrature, peak, integrals))
    else:
        score, hessian, absorbed = path.of_maximum()
        kept = abs(jnp.diag(hessian)) > _ABSORBED * abs(absorbed)
        score, hessian = score * kept, hessian * kept * kept[:, None]
    return Derivatives(peak.value(integrals), score, -(hessian + hessian.T) / 2)


def _of_quadrature(peak: Peak, integrals: jax.Array, at: Function, motion: jax.Array, turning: jax.Array) -> Any:
    """F's gradient and Hessian while m and R move in straight lines, and its slopes in m and R. Zeros for one node.

    `at(z, motion, shares)` gives the levels' gradients, the Hessian and the slope in z, each level times its share.
    """
    root, zeros = peak.factored.reduced.root, jax.tree.map(jnp.zeros_like, peak.modes.z)
    if peak.joint.nodes is None:
        return 0.0, 0.0, zeros, None

    def of_node(node: jax.Array, terms: jax.Array) -> Any:
        used = (shares := terms / integrals) > _NEGLIGIBLE
        z = peak.modes.z.first + jnp.where(used, along(root, node), 0.0)
        slopes, bends, pull = at(*once((z, motion + along(turning, node), jnp.where(used, shares, 0.0))))
        square = jnp.where(used, slopes / shares, 0.0) @ slopes.T
        return slopes, bends + square, pull, pull.first[:, None] * node[:, None]

    means, squares, *pulls = peak.over_nodes(of_node)
    return means.sum(1), squares - means @ means.T, *pulls


class _Sums(NamedTuple):
    peak: Peak

    @property
    def sums(self) -> LevelSums:
        assert isinstance(self.peak.conditional, LevelSums)
        return self.peak.conditional

    def of_maximum(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The gradient, the Hessian, and how much of its diagonal the levels' parameters have taken."""
        found = self.sums.second_order(self.peak.modes.z.first)
        motion = once(self.peak.solved(found.mixed))
        assert found.slopes is not None
        return found.slopes.sum(1), found.along(motion), (motion * found.mixed).sum((1, 2))

    def of_integral(self, of_quadrature: Function) -> Slopes:
        peak, z, blocks = self.peak, self.peak.modes.z, self.peak.factored.reduced.arrow.blocks
        third = self.sums.third_order(z.first)
        motion = once(peak.solved(third.pushes))
        changes = once(
            -third.bends_by_point - total(third.bends_by_z[:, None] * motion.swapaxes(0, 1)[:, :, None, None])
        )

        def moved(function: Function) -> Any:
            return jax.vmap(lambda change: jax.jvp(function, (blocks,), (change,)), out_axes=(None, 0))(changes)

        def beside(blocks: jax.Array) -> tuple[jax.Array, jax.Array]:
            root, pivots = inverse_root(blocks)
            return root, -jnp.log(pivots).sum() / 2

        def at(first: jax.Array, motion: jax.Array, shares: jax.Array) -> Any:
            found = self.sums.second_order(first, shares)
            assert found.slopes is not None and found.pull is not None
            slopes = found.slopes + total((motion * found.pull).swapaxes(0, 1))
            return slopes, found.along(motion), z._replace(first=found.pull)

        turning, score = moved(beside)[1]
        of_nodes, hessian, pull, pull_on_root = of_quadrature(at, motion, once(turning))
        weights, turned = once(moved(jax.grad(lambda blocks: _pulled(*beside(blocks), pull_on_root))))
        multiplier = peak.solved((pull.first - (weights * third.bends_by_z).sum((1, 2)))[None])[0]
        whole = jnp.full(len(peak.heights), 1.0 * peak.is_laplace)
        hessian += self.sums.combined(z.first, whole, once(multiplier), -weights).along(motion)
        hessian += jnp.tensordot(turned, changes, ((1, 2, 3), (1, 2, 3)))
        return score + of_nodes + third.slopes @ whole, hessian


def _pulled(root: jax.Array, value: jax.Array, pull_on_root: jax.Array | None) -> jax.Array:
    return value if pull_on_root is None else value + (pull_on_root * root).sum()


class _Autodiff(NamedTuple):
    """θ on its chart, with z following it to first order."""

    peak: Peak
    chart: Chart
    origin: jax.Array
    z: Vector
    motion: Vector
    pushes: Vector

    def of_maximum(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        score, hessian, *_ = self._expand(lambda h, z: (sum(part.sum() for part in h.heights(z)), ()))
        return score, hessian, jax.vmap(Vector.dot)(self.motion, self.pushes)

    def of_integral(self, of_quadrature: Function) -> Slopes:
        peak, joint = self.peak, self.peak.joint

        def beside(h: Conditional, z: Vector) -> tuple[jax.Array, jax.Array, Vector]:
            """R, all of L that the nodes do not hold, and g."""
            heights, rest, score, curvature = h.expanded(z)
            reduced, unheld = curvature.reduced(), heights.sum() * peak.is_laplace + rest
            return reduced.root, unheld + joint.log_volume(z) - reduced.log_determinant() / 2, score

        def at(first: jax.Array, motion: jax.Array, shares: jax.Array) -> Any:
            here = self._replace(z=self.z._replace(first=first), motion=self.motion._replace(first=motion))
            _, bends, pull, slopes = here._expand(lambda h, z: (shares @ (heights := h.heights(z)[0]), heights))
            return shares * slopes, bends, pull

        turning = None
        if joint.nodes is not None:
            turning, score = self._slopes(lambda at, z: beside(joint.at(self.chart(at)), z)[:2])[1]
        of_nodes, hessian, pull, pull_on_root = of_quadrature(at, self.motion.first, turning)

        def lagrangian(h: Conditional, z: Vector, multiplier: Vector | None = None) -> tuple[jax.Array, Any]:
            root, value, slope = beside(h, z)
            return _pulled(root, value, pull_on_root) + (0.0 if multiplier is None else multiplier.dot(slope)), ()

        pull += jax.grad(partial(lagrangian, joint.at(peak.point)), has_aux=True)(self.z)[0]
        gradient, bends, *_ = self._expand(partial(lagrangian, multiplier=peak.factored.solve(pull)))
        return gradient if turning is None else score + of_nodes, hessian + bends

    def _slopes(self, function: Callable[[jax.Array, Vector], Any]) -> Any:
        """Along each axis, which comes first."""
        each: Function = jax.vmap(lambda *change: jax.jvp(function, (self.origin, self.z), change), out_axes=(None, 0))
        return each(jnp.eye(len(self.origin)), self.motion)

    def _expand(self, function: Callable[[Conditional, Vector], Any]) -> tuple[jax.Array, jax.Array, Vector, Any]:
        """For a function that gives a scalar and more: its gradient, Hessian and slope in z, and the rest's slopes."""
        gradient = jax.grad(lambda at, z: function(self.peak.joint.at(self.chart(at)), z), (0, 1), has_aux=True)
        ((direct, pull), _), ((bends, bent), others) = self._slopes(gradient)

        def followed(slope: Vector) -> jax.Array:
            first, border = self.motion
            return jnp.tensordot(slope.first, first, ((-2, -1), (1, 2))) + slope.border @ border.T

        return direct + followed(pull), bends + followed(bent), pull, others
