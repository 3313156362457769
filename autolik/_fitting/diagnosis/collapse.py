"""Recognises data with no spread, as in the masked cells of a grid, for which no start can do better than a pole.

Shrinking a location and a scale about the one value raises the likelihood from any point. A search would take hundreds
of steps along a curved valley to learn as much.
"""

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.tile import Tile
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.starts.reading import roles_of
from autolik._fitting.starts.roles import Part
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask

_SCALES = 10.0 ** np.linspace(0, -70, 8)  # a formula may take their fourth powers


def collapses(problem: Problem, point: Floats) -> Mask:
    """Whether, with the locations on that value, each like fall of the scales gains as much as the last."""
    found = np.zeros(len(problem), bool)
    if problem.wrappers or problem.likelihood.latent or problem.declaration.is_composite:
        return found
    roles = roles_of(problem.likelihood)
    scales = {at: sum(roles.of[at].size[e] for e in roles.of[at].extents if e.centred) for at in roles.of}
    if not (roles.playing(Part.LOCATION) and any(scales.values())) or roles.ordered or roles.curve:
        return found
    values = problem.run(_only_values, costly=True)
    if not len(flat := np.flatnonzero(np.isfinite(values).all(1))):
        return found

    ray = np.repeat(point[flat, None], len(_SCALES), 1)
    for at, role in roles.of.items():
        if role.part is Part.LOCATION and role.column:
            ray[..., at] = role.inverse(values[flat, roles.axes.index(role.column), None])
        elif scales[at]:
            ray[..., at] = role.inverse(_SCALES ** scales[at])
    ray = np.where(problem.free[flat, None], ray, point[flat, None])
    inside = ((problem.box.low <= ray) & (ray <= problem.box.high)).all((1, 2))
    gains = np.diff(problem[flat].values(ray)[0])
    found[flat] = inside & (gains[:, 0] > 1) & (abs(gains / gains[:, :1] - 1) < limit.SAME).all(1)
    return found


def _only_values(tile: Tile) -> jax.Array:
    """Of each column along which a location lies, or NaN where it has several."""
    roles, counts = roles_of(tile.likelihood), tile.rows.weights() > 0
    columns = tile.rows.each_counted(lambda row: roles.density.of_data(roles.axes, row))
    columns = [column.reshape(*counts.shape, -1).astype(float) for column in columns]
    return jnp.stack([jnp.where(jnp.ptp(x, (1, 2)) == 0, x[:, 0, 0], np.nan) for x in columns], 1)


def has_equal_rows(problem: Problem) -> Mask:
    """Whether a dataset is one observation, repeated."""
    plain = problem.declaration.has_independent_rows and not (problem.declaration.log_prior or problem.wrappers)
    return problem.run(_has_equal_rows, costly=True) if plain else np.zeros(len(problem), bool)


def _has_equal_rows(tile: Tile) -> jax.Array:
    columns = jax.tree.leaves(tile.rows.each_counted(dict))
    return jnp.stack([(x == x[:, :1]).reshape(len(x), -1).all(1) for x in columns]).all(0)
