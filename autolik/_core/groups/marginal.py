"""The objective: the log-likelihood L of the common parameters θ, as `peak` defines it, and its derivatives.

They are those of that very formula. The search for the mode m is not differentiated: m moves by A⁻¹ ∂g/∂θ, for the
score g in z. Its second derivative is never formed either, since it enters as that of λ'g for λ = A⁻¹ ∂L/∂m. While m
and R move in straight lines, the Hessian of F is the mean of h's over the nodes, plus the variance of h's gradient
(Louis, 1982). `_Sums` takes these steps on the tuned path, and `_Autodiff` for any model and on any chart.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.fusion import once
from autolik._core.groups.arrow import Arrow, Vector
from autolik._core.groups.joint import Conditional, Joint
from autolik._core.groups.last_mode import LastMode
from autolik._core.groups.level_sums import LevelSums, ThirdOrder
from autolik._core.groups.peak import Peak, along
from autolik._core.groups.volume import Volume
from autolik._core.linalg import total
from autolik._core.objective import Chart, Derivatives, Objective, Remembering, Term, transposed
from autolik._core.tile import Tile
from autolik._types import Floats, Function, Ints, Mask, Row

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

    def of_searched(joint: Joint, point: jax.Array, last: LastMode | None) -> tuple[Derivatives, LastMode | None]:
        if tile.likelihood.level_forms:
            peak = Peak.at(joint, point, last and last.start(joint, point))
            found = _derivatives(peak, path := _Sums(peak))
            return found, last and last.after(peak, found.value, path.motion)
        bending = np.flatnonzero(axes @ _bending(joint)) if joint.is_quadratic and latent.integrated else None
        value, score, curvature = _expansion(joint, lambda step: point + step @ axes, jnp.zeros(len(axes)), bending)
        return Derivatives(value, score @ axes, axes.T @ curvature @ axes), None

    def follow(point: jax.Array, last: LastMode | None) -> tuple[Derivatives, LastMode | None]:
        found, last = each_joint(tile, of_searched, point.T, last)
        return transposed(found), last

    evaluate = Remembering(lambda point: each_joint(tile, LastMode.blank, point.T), follow)
    return Objective(layout.box, over_datasets, tile.unit, lambda dtype: evaluate)


def each_joint(tile: Tile, function: Function, *args: Any) -> Any:
    """`function(joint, *args)` for each dataset. What they share is worked out once."""

    def of_dataset(own: Row, weight: jax.Array | None, *args: Any) -> Any:
        return function(Joint(tile.likelihood, {**own, **tile.rows.shared}, weight), *args)

    return jax.vmap(of_dataset)(tile.rows.own, tile.rows.weight, *args)


def _bending(joint: Joint) -> Mask:
    """The coordinates that the curvature of a quadratic h depends on. In a linear model, no coefficient is one."""
    layout, (density, laws) = joint.likelihood.layout, joint.likelihood.hoisted
    return layout.select({name for one in (density, *laws.values()) for name in one.bending} & {*layout.names}, "")


def _expansion(joint: Joint, chart: Chart, origin: jax.Array, bending: Ints | None = None) -> Derivatives:
    peak, axes = Peak.at(joint, chart(origin)), np.eye(len(origin))
    bending_axes = axes if bending is None else axes[bending]
    return _derivatives(peak, _Autodiff(peak, chart, origin, bending_axes, peak.modes.z, *peak.motion(chart, origin)))


def _derivatives(peak: Peak, path: _Sums | _Autodiff) -> Derivatives:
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


class _Sums:
    def __init__(self, peak: Peak) -> None:
        assert isinstance(peak.conditional, LevelSums)
        self.peak, self.sums = peak, peak.conditional

    @cached_property
    def third(self) -> ThirdOrder:
        return self.sums.third_order(self.peak.modes.z.first)

    @cached_property
    def motion(self) -> jax.Array:
        return once(self.peak.solved(self.third.pushes))

    def of_maximum(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The gradient, the Hessian, and how much of its diagonal the levels' parameters have taken."""
        found = self.sums.second_order(self.peak.modes.z.first)
        motion = once(self.peak.solved(found.mixed))
        assert found.slopes is not None
        return found.slopes.sum(1), found.along(motion), (motion * found.mixed).sum((1, 2))

    def of_integral(self, of_quadrature: Function) -> Slopes:
        peak, z, third, motion = self.peak, self.peak.modes.z, self.third, self.motion
        changes = -third.bends_by_point - total(third.bends_by_z[:, None] * motion.swapaxes(0, 1)[:, :, None, None])
        volume = Volume(peak.factored, jax.vmap(Arrow.of_blocks)(once(changes)).entries)

        def at(first: jax.Array, motion: jax.Array, shares: jax.Array) -> Any:
            found = self.sums.second_order(first, shares)
            assert found.slopes is not None and found.pull is not None
            slopes = found.slopes + total((motion * found.pull).swapaxes(0, 1))
            return slopes, found.along(motion), z._replace(first=found.pull)

        turning, score = volume.slopes()
        of_nodes, hessian, pull, pull_on_root = of_quadrature(at, motion, once(turning))
        (weights, *_), bends = volume.pulled(pull_on_root)
        multiplier = peak.solved((pull.first - (weights * third.bends_by_z).sum((1, 2)))[None])[0]
        whole = jnp.full(len(peak.heights), 1.0 * peak.is_laplace)
        hessian += bends + self.sums.combined(z.first, whole, once(multiplier), -weights).along(motion)
        return score + of_nodes + third.slopes @ whole, hessian


class _Autodiff(NamedTuple):
    """θ on its chart, with z following it to first order."""

    peak: Peak
    chart: Chart
    origin: jax.Array
    bending: Floats  # the axes along which A may change
    z: Vector
    motion: Vector
    pushes: Vector

    def of_maximum(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        score, hessian, *_ = self._expand(lambda h, z: (sum(part.sum() for part in h.heights(z)), ()))
        return score, hessian, jax.vmap(Vector.dot)(self.motion, self.pushes)

    def of_integral(self, of_quadrature: Function) -> Slopes:
        peak, joint, bending = self.peak, self.peak.joint, self.bending
        changes = self._slopes(lambda at, z: joint.at(self.chart(at)).expanded(z).curvature.entries, bending)[1]
        volume = Volume(peak.factored, changes)

        def at(first: jax.Array, motion: jax.Array, shares: jax.Array) -> Any:
            here = self._replace(z=self.z._replace(first=first), motion=self.motion._replace(first=motion))
            _, bends, pull, slopes = here._expand(lambda h, z: (shares @ (heights := h.heights(z)[0]), heights))
            return shares * slopes, bends, pull

        turning = None if joint.nodes is None else volume.slopes()[0]
        score, hessian, pull, pull_on_root = of_quadrature(at, self.motion.first, turning)
        weights, of_volume = volume.pulled(pull_on_root)
        if turning is not None:  # the Lagrangian has this part too
            score -= jnp.tensordot(turning, pull_on_root, 3)

        def lagrangian(h: Conditional, z: Vector, multiplier: Vector | None = None) -> tuple[jax.Array, Any]:
            """All of L that the nodes do not hold, to first order in A."""
            heights, rest, slope, curvature = h.expanded(z)
            found = heights.sum() * peak.is_laplace + rest + joint.log_volume(z)
            found += sum((weight * part).sum() for weight, part in zip(weights, curvature.entries, strict=True))
            return found + (0.0 if multiplier is None else multiplier.dot(slope)), ()

        multiplier = None
        if not joint.is_quadratic:
            pull += jax.grad(partial(lagrangian, joint.at(peak.point)), has_aux=True)(self.z)[0]
            multiplier = peak.factored.solve(pull)
        gradient, bends, *_ = self._expand(partial(lagrangian, multiplier=multiplier))
        return score + gradient, hessian + bends + bending.T @ of_volume @ bending

    def _slopes(self, function: Callable[[jax.Array, Vector], Any], axes: Floats) -> Any:
        """Along each of some axes, which come first."""
        each: Function = jax.vmap(lambda *change: jax.jvp(function, (self.origin, self.z), change), out_axes=(None, 0))
        return each(jnp.asarray(axes.copy()), jax.tree.map(lambda part: part[axes.argmax(1)], self.motion))

    def _expand(self, function: Callable[[Conditional, Vector], Any]) -> tuple[jax.Array, jax.Array, Vector, Any]:
        """For a function that gives a scalar and more: its gradient, Hessian and slope in z, and the rest's slopes."""
        gradient = jax.grad(lambda at, z: function(self.peak.joint.at(self.chart(at)), z), (0, 1), has_aux=True)
        ((direct, pull), _), ((bends, bent), others) = self._slopes(gradient, np.eye(len(self.origin)))

        def followed(slope: Vector) -> jax.Array:
            first, border = self.motion
            return jnp.tensordot(slope.first, first, ((-2, -1), (1, 2))) + slope.border @ border.T

        return direct + followed(pull), bends + followed(bent), pull, others
