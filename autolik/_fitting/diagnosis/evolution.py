"""Climbs to a maximum at a kink or a wall, where derivatives do not lead.

This is the matrix-adaptation evolution strategy of Beyer and Sendhoff (2017). It goes by the ranks of values alone,
so it is indifferent to units, and a point outside the support simply ranks last. Children are x + M z for
normal z. The point moves by the weighted mean of the best z, and M grows along their spread and their recent path.
"""

import numpy as np

from autolik._arrays import take
from autolik._problem.problem import POINTS_PER_CALL, Problem
from autolik._types import Floats, Mask

_PARENTS = POINTS_PER_CALL // 2
_SHARES = np.log((_PARENTS + 0.5) / np.arange(1, _PARENTS + 1))
_SHARES /= _SHARES.sum()
_EFFECTIVE = 1 / (_SHARES @ _SHARES)
_LEVEL = 1e-11
_MOST_RUNS = 5


def evolve(problem: Problem, point: Floats, widths: Floats) -> tuple[Floats, Mask]:
    """The best point found, and whether a fresh run from it found nothing better."""
    rng = np.random.default_rng(0)  # every dataset gets the same draws, whatever its neighbours
    point, settled = point.copy(), np.zeros(len(point), bool)
    value = problem.values(point[:, None])[0][:, 0]
    for run in range(_MOST_RUNS):
        if not len(left := np.flatnonzero(~settled)):
            break
        spread = widths[left] * 0.01 ** min(run, 1)
        point[left], reached, level = _run(problem[left], point[left], value[left], spread, rng.spawn(1)[0])
        settled[left], value[left] = reached - value[left] < 100 * level, reached
    return point, settled


def _run(
    problem: Problem, point: Floats, value: Floats, widths: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """The best point, its value, and how level the last generation was if the run came to rest."""
    count, size = point.shape
    identity = np.eye(size)
    forget = (_EFFECTIVE + 2) / (size + _EFFECTIVE + 5)
    by_path = 2 / ((size + 1.3) ** 2 + _EFFECTIVE)
    by_parents = min(1 - by_path, 2 * (_EFFECTIVE - 2 + 1 / _EFFECTIVE) / ((size + 2) ** 2 + _EFFECTIVE))

    best, best_value, level = point.copy(), value.copy(), np.full(count, -np.inf)
    datasets, path, shape = np.arange(count), np.zeros((count, size)), identity * widths[:, None]
    for _ in range(300 + 40 * size**2):
        draws = rng.normal(size=(POINTS_PER_CALL, size))
        children = problem.move(point[:, None], draws @ shape.mT)
        values, noise = problem.values(children)
        order = np.argsort(noise - values, 1)[:, :_PARENTS]
        ranked, noise = (np.take_along_axis(array, order, 1) for array in (values, noise))
        better = ranked[:, 0] - noise[:, 0] > best_value[datasets]
        best[datasets[better]], best_value[datasets[better]] = children[better, order[better, 0]], ranked[better, 0]

        # Where few children are inside the support, only those are parents; where none is, close in on the best.
        shares = _SHARES * np.isfinite(ranked)
        lost = shares.sum(1) == 0
        shares /= np.maximum(shares.sum(1, keepdims=True), 1e-300)
        parents = draws[order]
        mean = np.einsum("dk,dki->di", shares, parents)
        point = np.where(lost[:, None], best[datasets], problem.move(point, np.einsum("dij,dj->di", shape, mean)))
        path = (1 - forget) * path + np.sqrt(_EFFECTIVE * forget * (2 - forget)) * mean
        spread = by_path * (path[:, None] * path[..., None] - identity)
        spread += by_parents * ((parents * shares[..., None]).mT @ parents - identity)
        growth = np.clip(forget / 2 * ((path**2).sum(1) / size - 1), -1, 0.5)
        shape = shape @ (identity + spread / 2) * np.exp(growth)[:, None, None]

        flatness = _LEVEL + 10 * noise[:, 0]
        resting = ranked[:, 0] - ranked[:, _PARENTS // 2] < flatness
        resting |= (children == children[:, :1]).all((1, 2))
        level[datasets[resting]] = flatness[resting]
        if resting.all():
            break
        if resting.any():
            problem, (datasets, point, path, shape) = problem[~resting], take((datasets, point, path, shape), ~resting)
    return best, best_value, level
