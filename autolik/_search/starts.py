"""Starting points, for a search that has none or needs others."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.density import explain
from autolik._compiler.likelihood import Objective
from autolik._parameters.layout import Layout
from autolik._search.problem import POINTS_PER_CALL, Problem
from autolik._search.specification import by_name
from autolik._types import Floats

_MOST_GENERATIONS = 12


def propose(problem: Problem, base: Floats, count: int, generations: int = 2) -> Floats:
    """`count` varied points for each dataset: (count, datasets, coordinates).

    Each is the best of a few generations of random guesses, at the sizes of the data and of the base point.
    More generations are drawn until the value is finite. All datasets get the same random numbers.
    """
    summaries = problem.run(_summarise)
    points = np.array([base] * count)
    for index, point in enumerate(points):
        merit = np.full(len(problem), -np.inf)
        for generation in range(_MOST_GENERATIONS):
            left = np.flatnonzero((generation < generations) | np.isneginf(merit))
            if not len(left):
                break
            rng = np.random.default_rng([index, generation])
            guesses = _guess(problem[left], point[left], summaries[left], rng, boldly=np.isneginf(merit[left]))
            merits = np.subtract(*problem[left].values(guesses))
            better = merits.max(1) > merit[left]
            point[left[better]], merit[left[better]] = guesses[better, merits.argmax(1)[better]], merits.max(1)[better]
    return points


def _guess(problem: Problem, base: Floats, summaries: Floats, rng: np.random.Generator, boldly: Any) -> Floats:
    """(datasets, guesses, coordinates)."""
    shape = (POINTS_PER_CALL, base.shape[1])
    low, high, base = problem.box.low, problem.box.high, base[:, None]
    mean, spread, least, most = summaries[:, :, rng.integers(summaries.shape[2], size=shape)].swapaxes(0, 1)
    normal, fraction, any_size = rng.normal(size=shape), rng.uniform(size=shape), 10 ** rng.uniform(-13, 13, shape)
    near = np.exp(normal / 2)
    below, above = least - fraction * spread, most + fraction * spread
    real = [mean + normal * spread] * 3 + [normal / 4] * 2 + [base * near] * 2 + [below, above, normal / spread]
    real += [np.log(abs(mean)) + normal / 4, np.sign(normal) * any_size, 0 * normal]
    size = [
        spread,
        spread,
        spread**2,
        abs(mean),
        1 / abs(mean),
        1 / spread,
        least * fraction,
        2 * above,
        any_size,
        1,
        3,
    ]
    size += [np.minimum(base - low, high - base)] * 2
    choice = rng.integers(len(real), size=shape)
    anywhere, distance = (np.choose(choice, np.broadcast_arrays(*pool)) for pool in (real, size))
    guess = np.select(
        [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
        [np.where(choice % 2, anywhere, low + (high - low) * fraction), low + distance * near, high - distance * near],
        anywhere,
    )
    # Until a finite point is known, and in the first generation, guess many coordinates at once.
    changed = rng.uniform(size=shape) < np.where(boldly, 4, 1.2)[:, None, None] / shape[1]
    return np.where(changed & problem.free[:, None] & (low < guess) & (guess < high), guess, base)


def _summarise(objective: Objective) -> jax.Array:
    """The mean, spread, least and greatest finite value of each column: (datasets, 4, columns)."""
    rows = objective.table
    counts = rows.weights() > 0

    def summary(column: jax.Array) -> jax.Array:
        column = column.reshape(*counts.shape, -1)
        column = jnp.where(counts[..., None] & jnp.isfinite(column), column, np.nan)
        return jnp.stack([reduce(column, (1, 2)) for reduce in (jnp.nanmean, jnp.nanstd, jnp.nanmin, jnp.nanmax)], 1)

    return jnp.stack([summary(column) for column in rows.each(dict).values()], -1)


def from_data(objective: Objective, *, function: Callable[..., Any]) -> jax.Array:
    """A kernel for the flat start that a user's function of the columns gives, with NaN where it gives none.

    Where a dataset is padded or has rows dropped, the function sees the other rows repeated in their place.
    """
    rows, layout = objective.table, objective.likelihood.layout

    def of_dataset(columns: Mapping[str, jax.Array], counts: jax.Array) -> Any:
        if rows.weight is not None:
            kept = jnp.flatnonzero(counts, size=len(counts))[jnp.arange(len(counts)) % counts.sum()]
            columns = {name: column[kept] for name, column in columns.items()}
        try:
            values = by_name(function, "start", list(columns))(**columns)
        except TypeError as error:
            raise explain(error, "start", {name: column.shape for name, column in columns.items()}) from error
        return flatten_returned(values, "start", layout)

    return jax.vmap(of_dataset)(rows.each(dict), rows.weights() > 0)


def flatten_returned(values: Any, role: str, layout: Layout) -> jax.Array:
    """What a user's function returned for some of the parameters, with NaN for the others."""
    if not isinstance(values, Mapping) or not set(values) <= set(layout.names):
        raise ValueError(f"{role} must return a dict of values for some of {', '.join(layout.names)}")
    whole = {}
    for name, domain, _ in layout:
        value = jnp.asarray(values.get(name, np.nan), float)
        if value.shape not in ((), domain.shape):
            raise ValueError(f"{role} returned shape {value.shape} for {name}, which has shape {domain.shape}")
        whole[name] = jnp.broadcast_to(value, domain.shape)
    return layout.flatten(whole)
