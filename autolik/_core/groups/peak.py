"""h around its mode in z, and the integral there by adaptive Gauss-Hermite quadrature (Liu and Pierce, 1994).

Let m be the mode, A the curvature there, and R R' the inverse of a level's block of A. Then

    L = F + G,   F = Σ_levels log Σₖ wₖ exp h(θ, m + R xₖ),   G = -½ log det A + constants,

which with one node is Laplace's approximation (Tierney and Kadane, 1986). With z maximised out, L is h(θ, m).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._backend.fusion import once
from autolik._compiler.density import Density
from autolik._compiler.rounding import value_and_noise
from autolik._core.groups import rules
from autolik._core.groups.arrow import Factored, Vector
from autolik._core.groups.joint import Conditional, Joint
from autolik._core.groups.level_sums import LevelSums
from autolik._core.groups.modes import Modes, Parabola, find_modes
from autolik._core.objective import Chart
from autolik._types import Row


class Peak(NamedTuple):
    """h around its mode in z."""

    conditional: Conditional | LevelSums
    point: jax.Array
    modes: Modes
    heights: jax.Array
    rest: jax.Array
    factored: Factored

    @classmethod
    def at(cls, joint: Joint, point: jax.Array, start: Vector | None = None) -> Peak:
        bind = LevelSums if joint.likelihood.level_forms else Joint.at
        conditional, start = bind(joint, point), start or joint.start(point)
        if joint.is_quadratic:
            factored = joint.factored((first := conditional.expanded(start)).curvature)
            modes = find_modes(conditional, start, Parabola(first, factored))
            return cls(conditional, point, modes, *conditional.heights(modes.z), factored)
        modes = find_modes(conditional, start)
        if not (joint.latent.integrated or modes.z.border.size):
            conditional = bind(joint.leaving_out(modes.pole), point)
        heights, rest, _, curvature = conditional.expanded(modes.z)
        return cls(conditional, point, modes, heights, rest, joint.factored(curvature))

    @property
    def joint(self) -> Joint:
        return self.conditional.joint

    @property
    def is_found(self) -> jax.Array:
        return (self.modes.found | self.modes.pole).all()

    @property
    def is_laplace(self) -> jax.Array | bool:
        """Then F is h itself, and no loop over nodes is run."""
        return self.joint.nodes is None or self.joint.nodes == 1

    def over_nodes(self, function: Callable[[jax.Array, jax.Array], Any]) -> Any:
        """The sum of `function(node, each level's term of the quadrature)`. Terms are relative to the mode's."""
        count, z = self.joint.nodes, self.modes.z
        assert count is not None

        @jax.jit  # so that it is traced once for its shapes and its use
        def of_node(index: jax.Array) -> Any:
            node, log_weight = once(rules.node(count, len(z.first), index))
            heights = self.conditional.heights(z._replace(first=z.first + along(self.factored.reduced.root, node)))[0]
            # NaN lies outside the support.
            return function(node, jnp.where(jnp.isnan(heights), 0.0, jnp.exp(heights - self.heights + log_weight)))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_node, count))
        last = jnp.where(self.is_found & (count > 1), count ** len(z.first), 0)
        return lax.fori_loop(0, last, lambda index, sums: jax.tree.map(jnp.add, sums, of_node(index)), zeros)

    def integrals(self) -> jax.Array:
        """Each level's, as a multiple of Laplace's."""
        found = jnp.zeros_like(self.heights) if self.joint.nodes is None else self.over_nodes(lambda _, terms: terms)
        return found + self.is_laplace

    def value(self, integrals: jax.Array) -> jax.Array:
        found = (self.heights + jnp.log(integrals)).sum() + self.rest
        if self.joint.latent.integrated:
            found += self.joint.log_volume(self.modes.z) - self.factored.log_determinant() / 2
        return jnp.where(self.is_found, found, np.nan)

    def with_noise(self) -> tuple[jax.Array, jax.Array]:
        """A mode that was not found has infinite noise, unless h itself is not finite."""
        joint, (parts, restricted) = self.joint, self.joint.split(self.modes.z)
        layout, point, own = joint.likelihood.layout, self.point, joint.restricted.by_name(restricted)
        point = jnp.concatenate([own.get(name, point[span]) for name, _, span in layout])

        def noise_of(density: Density, by_name: Row, columns: Row) -> jax.Array:
            count = next(iter(by_name.values()), joint.slots.weight).shape[-1]
            z = [by_name.get(name, jnp.zeros((len(d.entries()), count))) for name, d in joint.latent.per_level.items()]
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

    def solved(self, pushes: jax.Array) -> jax.Array:
        """With no border: how the mode moves along each axis, if the score in z moves so."""
        return jax.vmap(lambda push: self.factored.solve(Vector(push, self.modes.z.border)).first)(pushes)

    def motion(self, chart: Chart, origin: jax.Array) -> tuple[Vector, Vector]:
        """The derivatives of the mode along each axis, which comes first, and those of the score that move it."""
        pushes = jax.jacfwd(lambda at: self.joint.at(chart(at)).score(self.modes.z))(origin)
        pushes = jax.tree.map(lambda part: jnp.moveaxis(part, -1, 0), pushes)
        return jax.vmap(self.factored.solve)(pushes), pushes


def along(root: jax.Array, node: jax.Array) -> jax.Array:
    """R x, for each level, after any leading axes."""
    return sum((root[..., k, :] * x for k, x in enumerate(node)), jnp.zeros(()))
