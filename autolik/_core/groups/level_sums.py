"""The tuned path for one grouping, second half: sum the derivatives of the rows within each level."""

from collections.abc import Mapping, Sequence
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.fusion import once, sum_fused, together
from autolik._compiler import graph
from autolik._compiler.by_level import PRESENT, LevelForm
from autolik._compiler.graph import Node
from autolik._core.binding import assemble
from autolik._core.groups.arrow import Arrow, Vector
from autolik._core.groups.joint import Expansion, Joint
from autolik._core.groups.slots import Slots
from autolik._core.linalg import total
from autolik._core.sums import weighted

_PROBES = np.sinh(3 * np.cos(np.arange(23) * 2.4))  # of z: to ±10, in an order that mixes them
_PROBES_PER_ROW = 2
_ROUNDING = 1e-9  # of the strongest bend


class ThirdOrder(NamedTuple):
    """Derivatives of each level's h, with an axis first for the coordinates of θ, or for the entries of z."""

    slopes: jax.Array
    pushes: jax.Array  # of the gradient in z
    bends_by_point: jax.Array  # of the Hessian in z
    bends_by_z: jax.Array


class SecondOrder(NamedTuple):
    """A Hessian in θ and z, and perhaps the gradient."""

    common: jax.Array  # summed over the levels
    mixed: jax.Array  # (coordinates, entries, levels)
    own: jax.Array
    slopes: jax.Array | None = None  # (coordinates, levels)
    pull: jax.Array | None = None  # (entries, levels)

    def along(self, motion: jax.Array) -> jax.Array:
        """The Hessian in θ, if z follows it in a straight line."""
        half = self.mixed + total(self.own[:, None] * motion.swapaxes(0, 1)[:, :, None]) / 2
        found = jnp.tensordot(once(half), motion, ((1, 2), (1, 2)))
        return self.common + found + found.T


class LevelSums:
    """h at one point, as a function of z. It stands in for a `Conditional`, but cannot be differentiated."""

    def __init__(self, joint: Joint, point: jax.Array) -> None:
        assert joint.likelihood.level_forms
        levels, (of_rows, of_levels) = joint.first.levels, joint.likelihood.level_forms
        own = Slots({PRESENT: 1.0 * joint.present(joint.first)}, jnp.ones(levels), 1, levels, None)
        self.joint, self._parts = joint, [_Sums(of_rows, joint.slots, point), _Sums(of_levels, own, point)]

    def heights(self, z: Vector) -> tuple[jax.Array, jax.Array]:
        return self._added([part.by_level("value", z.first) for part in self._parts]), jnp.zeros(())

    def expanded(self, z: Vector) -> Expansion:
        heights, slopes, bends = self._added([part.by_level("in_z", z.first) for part in self._parts])
        return Expansion(
            heights, jnp.zeros(()), Vector(jnp.stack(slopes), z.border), Arrow.of_blocks(-jnp.array(bends))
        )

    def score(self, z: Vector) -> Vector:
        return self.expanded(z).score

    def has_concave_rows(self) -> jax.Array:
        """And finite ones, as far as a few values of z for each row show."""
        return self._parts[0].is_concave()

    def third_order(self, z: jax.Array) -> ThirdOrder:
        return self._added([part.third_order(z) for part in self._parts])

    def second_order(self, z: jax.Array, shares: jax.Array | None = None) -> SecondOrder:
        """With each level times its share."""
        return self._added([part.second_order(z, shares) for part in self._parts])

    def combined(self, z: jax.Array, *factors: jax.Array) -> SecondOrder:
        """Of h, its gradient in z and its Hessian in z, each times its factors."""
        return self._added([part.combined(z, *factors) for part in self._parts])

    @staticmethod
    def _added(parts: Sequence[Any]) -> Any:
        return once(jax.tree.map(add, *parts))


class _Sums:
    def __init__(self, form: LevelForm, slots: Slots, point: jax.Array) -> None:
        self._form, self._slots, self._size = form, slots, len(point)
        self._by_row = {node: slots.columns[name] for name, node in form.data.items()}
        designs = [scalar.design for scalar in form.scalars if scalar.design]
        matrices = dict(zip(designs, (matrix.T for matrix in self._each_row(designs, {}, {})), strict=True))
        # An infinity in a row that does not use a predictor meets a derivative of zero.
        self._designs = once(
            [jnp.where(jnp.isfinite(x := matrices[s.design]), x, 0.0) if s.design else None for s in form.scalars]
        )
        self._common = {s.input: point[s.positions[0]] for s in form.scalars if not s.design}
        self._by_row |= {s.input: point[jnp.array(s.positions)] @ matrices[s.design] for s in form.scalars if s.design}
        # What the search for the mode would otherwise work out at each step.
        early = graph.frontier(jax.tree.leaves((form.value, form.in_z)), form.entries)
        early = [node for node in early if node.depends_on(self._by_row) and node not in self._by_row]
        self._by_row |= dict(zip(early, self._each_row(early, {}, self._common), strict=True))

    def _each_row(
        self, nodes: Sequence[Node], by_row: Mapping[Node, Any], common: Mapping[Node, Any]
    ) -> list[jax.Array]:
        given = {**self._by_row, **by_row}

        def of_row(values: list[jax.Array]) -> list[jax.Array]:
            return graph.evaluate(nodes, {**common, **dict(zip(given, values, strict=True))})

        return jax.vmap(of_row, axis_size=len(self._slots.weight))(list(given.values()))

    def _rows(
        self, tree: Any, z: jax.Array, more: Mapping[Node, jax.Array] = {}, shares: jax.Array | None = None
    ) -> Any:
        """Each node in each row, times its weight. One that is zero gives None."""
        slots, nodes = self._slots, [node for node in dict.fromkeys(jax.tree.leaves(tree)) if not node.equals(0)]
        of_levels = {**dict(zip(self._form.entries, z, strict=True)), **more}
        found = self._each_row(
            nodes, {node: once(slots.spread(once(x))) for node, x in of_levels.items()}, self._common
        )
        weight = slots.weight if shares is None else once(slots.weight * slots.spread(shares))
        values = together([weighted(value, weight) for value in found]) if nodes else []
        return jax.tree.map(dict(zip(nodes, values, strict=True)).get, tree)

    def _add(self, tree: Any) -> Any:
        def of_one(values: jax.Array | None) -> jax.Array:
            return jnp.zeros(self._slots.levels) if values is None else self._slots.add(values)

        return jax.tree.map(of_one, tree, is_leaf=lambda values: values is None)

    def _by_coordinate(self, values: Sequence[jax.Array | None]) -> jax.Array:
        """From a derivative in each scalar for each row, to (coordinates, levels)."""
        found: list[Any] = [jnp.zeros(self._slots.levels)] * self._size
        for scalar, design, value in zip(self._form.scalars, self._designs, values, strict=True):
            if value is not None:
                sums = (
                    self._slots.add(value[None]) if design is None else once(self._slots.add(design * value, sum_fused))
                )
                for at, part in zip(scalar.positions, sums, strict=True):
                    found[at] += part
        return jnp.stack(found)

    def by_level(self, name: str, z: jax.Array) -> Any:
        return self._add(self._rows(getattr(self._form, name), z))

    def is_concave(self) -> jax.Array:
        form, count = self._form, len(self._slots.weight)
        nodes = [form.in_z[0], *(line[i] for i, line in enumerate(form.in_z[2]))]

        def at(z: jax.Array) -> jax.Array:
            return jnp.stack(self._each_row(nodes, dict.fromkeys(form.entries, z), self._common))

        found = jax.vmap(at, out_axes=1)(jnp.resize(_PROBES.copy(), (count, _PROBES_PER_ROW)).T)
        return jnp.isfinite(found).all() & (found[1:] <= _ROUNDING * abs(found[1:]).max()).all()

    def third_order(self, z: jax.Array) -> ThirdOrder:
        along, by_z = self._rows(self._form.third_order, z)
        size = range(len(z))
        slopes = self._by_coordinate([one[0] for one in along])
        pushes = jnp.stack([self._by_coordinate([one[1][i] for one in along]) for i in size], 1)
        bends = [jnp.stack([self._by_coordinate([one[2][i][j] for one in along]) for j in size], 1) for i in size]
        return ThirdOrder(slopes, pushes, jnp.stack(bends, 1), jnp.array(self._add(by_z)))

    def second_order(self, z: jax.Array, shares: jax.Array | None) -> SecondOrder:
        (slopes, bends), count = self._rows(self._form.second_order, z, shares=shares), len(self._form.scalars)
        gradient = self._by_coordinate(slopes[:count]), jnp.stack(self._add(slopes[count:]))
        return SecondOrder(*self._hessian(bends), *gradient)

    def combined(self, z: jax.Array, value: jax.Array, slopes: jax.Array, bends: jax.Array) -> SecondOrder:
        factors = dict(
            zip(jax.tree.leaves(self._form.factors), [value, *slopes, *bends.reshape(-1, len(value))], strict=True)
        )
        return SecondOrder(*self._hessian(self._rows(self._form.combined, z, factors)))

    def _hessian(self, bends: Sequence[Sequence[jax.Array | None]]) -> tuple[jax.Array, jax.Array, jax.Array]:
        scalars, count = self._form.scalars, len(self._form.scalars)

        def gram(values: jax.Array | None, left: jax.Array | None, right: jax.Array | None) -> jax.Array | None:
            if values is None:
                return None
            if left is None:
                return values.sum() if right is None else right @ values
            return left @ values if right is None else once(left * values) @ right.T

        sums = [[gram(bends[a][b], self._designs[a], self._designs[b]) for b in range(a + 1)] for a in range(count)]
        common = jnp.zeros((self._size, self._size))
        if scalars:
            common = -assemble(scalars, jnp.zeros(1), [None] * count, sums, self._size, 1).curvature[..., 0]
        mixed = jnp.stack([self._by_coordinate(line[:count]) for line in bends[count:]], 1)
        size = range(count, len(bends))
        return common, mixed, jnp.array(self._add([[bends[max(i, j)][min(i, j)] for j in size] for i in size]))
