"""Starting points, for a search that has none or needs others."""

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.tile import Tile
from autolik._parameters.box import Box
from autolik._problem.problem import POINTS_PER_CALL, Problem
from autolik._types import Floats, Ints, Mask

_MOST_GENERATIONS = 12
_KINDS = 13  # of guess


def propose(problem: Problem, base: Floats, count: int, generations: int = 2) -> Floats:
    """`count` varied points for each dataset: (count, datasets, coordinates).

    Each is the best of a few generations of random guesses, at the sizes of the data and of the base point.
    More generations are drawn until the value is finite. All datasets get the same random numbers.
    """
    summaries = problem.run(_summarise)
    tries, points = problem.repeated(count), np.tile(base, (count, 1))
    merit = np.full(len(points), -np.inf)
    for generation in range(_MOST_GENERATIONS):
        lost = np.isneginf(merit)
        if not len(left := np.flatnonzero(lost | (generation < generations))):
            break
        parts = []
        for index, some in enumerate(np.split(left, np.searchsorted(left, len(base) * np.arange(1, count)))):
            rng, seen = np.random.default_rng([index, generation]), summaries[some % len(base)]
            parts.append(_guess(problem.box, points[some], tries.free[some], seen, rng, boldly=lost[some]))
        guesses = np.concatenate(parts)
        merits = np.subtract(*tries[left].values(guesses))
        better = merits.max(1) > merit[left]
        points[left[better]], merit[left[better]] = guesses[better, merits.argmax(1)[better]], merits.max(1)[better]
    return points.reshape(count, *base.shape)


def _guess(box: Box, base: Floats, free: Mask, summaries: Floats, rng: np.random.Generator, boldly: Mask) -> Floats:
    """(datasets, guesses, coordinates)."""
    shape = (POINTS_PER_CALL, base.shape[1])
    column = rng.integers(summaries.shape[2], size=shape)
    normal = rng.normal(size=shape)
    fraction = rng.uniform(size=shape)
    any_size, kind, turn = 10 ** rng.uniform(-13, 13, shape), rng.integers(_KINDS, size=shape), rng.uniform(size=shape)
    # Until a finite point is known, and in the first generation, guess many coordinates at once.
    share = np.where(boldly, 4, 1.2)[:, None] / shape[1]
    at = guess, axis = np.nonzero(turn < share.max(initial=0))
    low, high, old = box.low[axis], box.high[axis], base[:, axis]
    seen = summaries[:, :, column[at]].swapaxes(0, 1)
    new = _value(kind[at], low, high, old, *seen, normal[at], fraction[at], any_size[at])
    guesses = np.repeat(base[:, None], POINTS_PER_CALL, 1)
    guesses[:, guess, axis] = np.where((turn[at] < share) & free[:, axis] & (low < new) & (new < high), new, old)
    return guesses


def _value(kind: Ints, *ingredients: Floats) -> Floats:
    """A coordinate's value of one of several kinds, from its bounds, its present value, a column and chance."""
    low, high, old, mean, spread, least, most, normal, fraction, any_size = ingredients
    near, below, above = np.exp(normal / 2), least - fraction * spread, most + fraction * spread
    real = [mean + normal * spread] * 3 + [normal / 4] * 2 + [old * near] * 2 + [below, above, normal / spread]
    real += [np.log(abs(mean)) + normal / 4, np.sign(normal) * any_size, 0 * normal]
    size = [spread, spread, spread**2, abs(mean), 1 / abs(mean), 1 / spread, least * fraction, 2 * above, any_size]
    size += [np.ones(1), np.full(1, 3.0)] + [np.minimum(old - low, high - old)] * 2
    anywhere, distance = (np.empty(old.shape) for _ in range(2))
    for k in range(_KINDS):
        for chosen, pool in [(anywhere, real), (distance, size)]:
            chosen[:, kind == k] = np.broadcast_to(pool[k], old.shape)[:, kind == k]
    return np.select(
        [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
        [np.where(kind % 2, anywhere, low + (high - low) * fraction), low + distance * near, high - distance * near],
        anywhere,
    )


def _summarise(tile: Tile) -> jax.Array:
    """The mean, spread, least and greatest finite value of each column: (datasets, 4, columns)."""
    rows = tile.table
    counts = rows.weights() > 0

    def summary(column: jax.Array) -> jax.Array:
        column = column.reshape(*counts.shape, -1)
        column = jnp.where(counts[..., None] & jnp.isfinite(column), column, np.nan)
        return jnp.stack([reduce(column, (1, 2)) for reduce in (jnp.nanmean, jnp.nanstd, jnp.nanmin, jnp.nanmax)], 1)

    return jnp.stack([summary(column) for column in rows.each(dict).values()], -1)
