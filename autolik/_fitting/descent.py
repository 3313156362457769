"""Optax's optimizers, for a batch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from autolik._arrays import put, take
from autolik._compiler.graph import is_key
from autolik._core.newton import Search, begin
from autolik._core.objective import Term
from autolik._core.row_sums import penalised
from autolik._core.tile import Tile
from autolik._fitting.optimizers import Record
from autolik._problem.problem import Problem
from autolik._snapshot import Snapshot
from autolik._types import Floats, NumpyOrJax

_MOST_STEPS = 5000
_LEG = 100  # steps between visits to the host
_LEAST_GAIN = 1e-4  # of log-likelihood over a leg, for another to follow


class _Progress(NamedTuple):
    params: Any  # the optimizer's: the shift from the start, in steps, or Lookahead's fast and slow shifts
    moved: NumpyOrJax  # by the last update. Warming up and accumulating gradients make updates of zero
    state: Any  # the optimizer's, with random keys as plain integers
    best: NumpyOrJax
    lowest: NumpyOrJax
    steps: NumpyOrJax  # taken to reach the point last evaluated


@dataclass(frozen=True)
class Descent:
    """Runs an Optax optimizer on minus the mean log-likelihood, and ends at the best point."""

    optimizer: optax.GradientTransformation
    state: Snapshot  # a schedule is traced with the kernel, and with the values that it then reads

    def __call__(self, problem: Problem, start: Floats, record: Record | None) -> Search:
        progress = problem.run(_begin, start, descent=self)
        stride, going = 1 if record else _LEG, np.ones(len(problem), bool)
        for _ in range(_MOST_STEPS // _LEG):
            before = progress.lowest.copy()
            for _ in range(_LEG // stride):
                if not len(left := np.flatnonzero(going)):
                    break
                some, old = problem[left], take(progress, left)
                found, resting = some.run(_descend, old, start[left], some.free, old.steps + stride, descent=self)
                put(progress, left, found)
                going[left] = ~resting
                if record:
                    record(progress.best, progress.steps)
            if not (going := going & (before - progress.lowest > _LEAST_GAIN)).any():
                break
        return begin(progress.best)._replace(steps=progress.steps)


def _begin(tile: Tile, start: jax.Array, *, descent: Descent) -> _Progress:
    optimizer, shift, count = descent.optimizer, jnp.zeros_like(start), len(start)
    params = optax.LookaheadParams.init_synced(shift) if _looks_ahead(optimizer, shift[0]) else shift
    state = _without_keys(jax.vmap(optimizer.init)(params))
    return _Progress(params, jnp.zeros(count, bool), state, start, jnp.full(count, np.inf), jnp.full(count, -1))


def _looks_ahead(optimizer: optax.GradientTransformation, shift: jax.Array) -> bool:
    def is_lookahead(state: Any) -> bool:
        return isinstance(state, optax.LookaheadState)

    state = jax.eval_shape(optimizer.init, optax.LookaheadParams.init_synced(shift))
    return any(map(is_lookahead, jax.tree.leaves(state, is_lookahead)))


def _without_keys(state: Any) -> Any:
    """NumPy, which holds the state between legs, has no type for random keys."""
    return jax.tree.map(lambda part: jax.random.key_data(part) if is_key(part.dtype) else part, state)


def _with_keys(state: Any, like: Any) -> Any:
    return jax.tree.map(lambda part, kind: jax.random.wrap_key_data(part) if is_key(kind.dtype) else part, state, like)


def _descend(tile: Tile, *args: Any, descent: Descent) -> tuple[_Progress, jax.Array]:
    optimizer = optax.with_extra_args_support(descent.optimizer)

    def of_dataset(alone: Tile, progress: _Progress, start: jax.Array, free: jax.Array, last: jax.Array) -> Any:
        objective = penalised(alone)
        rows = (alone.n * alone.unit / objective.unit)[0]  # as the objective counts them

        def place(shift: jax.Array) -> jax.Array:
            return jnp.where(free, objective.box.move(start, jnp.where(free, shift, 0.0)), start)

        def of_term(term: Term, shift: jax.Array) -> tuple[jax.Array, jax.Array]:
            return term.on(place).value_and_score(shift)

        def loss_and_slope(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, slope = (-part[0] / rows for part in objective.total(of_term, shift[None]))
            return jnp.where(jnp.isfinite(value), value, np.inf), slope

        @jax.custom_jvp  # a line search differentiates this, which the loop over chunks would not allow
        def loss(shift: jax.Array) -> jax.Array:
            return loss_and_slope(shift)[0]

        @loss.defjvp
        def _(primals: Any, tangents: Any) -> Any:
            value, slope = loss_and_slope(*primals)
            return value, slope @ tangents[0]

        def step(carry: tuple[_Progress, jax.Array]) -> tuple[_Progress, jax.Array]:
            old, _ = carry
            shift = getattr(old.params, "fast", old.params)
            value, slope = loss_and_slope(shift)
            state = _with_keys(old.state, jax.eval_shape(optimizer.init, old.params))
            change, state = optimizer.update(slope, state, old.params, value=value, grad=slope, value_fn=loss)
            total, moved = value * rows, getattr(change, "fast", change).any()
            best, lowest = jnp.where(total < old.lowest, place(shift), old.best), jnp.minimum(total, old.lowest)
            resting = ~alone.valid[0] | ~jnp.isfinite(total) | ((abs(total - old.lowest) < 1e-10) & old.moved)
            params = optax.apply_updates(old.params, change)
            return _Progress(params, moved, _without_keys(state), best, lowest, old.steps + 1), resting

        return lax.while_loop(lambda carry: ~carry[1] & (carry[0].steps < last), step, (progress, jnp.array(False)))

    return tile.each_dataset(of_dataset, *args)
