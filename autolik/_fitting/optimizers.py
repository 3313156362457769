"""Other optimizers. Each brings the search near the maximum; Newton's method then finishes and checks it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from autolik._arrays import put, take
from autolik._compiler import general
from autolik._compiler.density import Density
from autolik._compiler.graph import is_key
from autolik._compiler.likelihood import Objective
from autolik._compiler.tracing import Row
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, NumpyOrJax

Record = Callable[[Floats, Ints], None]  # is told each dataset's point and steps

_MOST_STEPS = 5000
_LEG = 100  # steps between visits to the host
_LEAST_GAIN = 1e-4  # of log-likelihood over a leg, for another to follow
LBFGS = optax.lbfgs()


def outer_product(objective: Objective, point: jax.Array) -> jax.Array:
    """The curvature of Berndt, Hall, Hall and Hausman: the sum of the outer products of the rows' scores."""

    def of_chunk(columns: Row, weight: jax.Array, point: jax.Array) -> jax.Array:
        scores = general.row_scores(objective.likelihood.density, point, columns)
        return (scores.T * weight) @ scores

    return objective.rows.sum_datasets(of_chunk, point)


class _Descent(NamedTuple):
    params: Any  # the optimizer's: the shift from the start, in steps, or Lookahead's fast and slow shifts
    moved: NumpyOrJax  # by the last update. Warming up and accumulating gradients make updates of zero
    state: Any  # the optimizer's, with random keys as plain integers
    best: NumpyOrJax
    lowest: NumpyOrJax
    steps: NumpyOrJax  # taken to reach the point last evaluated


def descend(problem: Problem, start: Floats, optimizer: Any, record: Record | None) -> tuple[Floats, Ints]:
    """Run an Optax optimizer on minus the mean log-likelihood. Return the best point and the steps taken."""
    descent = problem.run(_begin, start, optimizer=optimizer)
    stride, going = 1 if record else _LEG, np.ones(len(problem), bool)
    for _ in range(_MOST_STEPS // _LEG):
        before = descent.lowest.copy()
        for _ in range(_LEG // stride):
            if not len(left := np.flatnonzero(going)):
                return descent.best, descent.steps
            some, state = problem[left], take(descent, left)
            found, resting = some.run(
                _descend, state, start[left], some.free, state.steps + stride, optimizer=optimizer
            )
            put(descent, left, found)
            going[left] = ~resting
            if record:
                record(descent.best, descent.steps)
        going &= before - descent.lowest > _LEAST_GAIN
    return descent.best, descent.steps


def _begin(objective: Objective, start: jax.Array, *, optimizer: optax.GradientTransformation) -> _Descent:
    shift, count = jnp.zeros_like(start), len(start)
    params = optax.LookaheadParams.init_synced(shift) if _looks_ahead(optimizer, shift[0]) else shift
    state = _without_keys(jax.vmap(optimizer.init)(params))
    return _Descent(params, jnp.zeros(count, bool), state, start, jnp.full(count, np.inf), jnp.full(count, -1))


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


def _descend(objective: Objective, *args: Any, optimizer: optax.GradientTransformation) -> tuple[_Descent, jax.Array]:
    update = optax.with_extra_args_support(optimizer).update

    def of_dataset(alone: Objective, descent: _Descent, start: jax.Array, free: jax.Array, last: jax.Array) -> Any:
        def place(shift: jax.Array) -> jax.Array:
            return jnp.where(free, alone.likelihood.layout.box.move(start, jnp.where(free, shift, 0.0)), start)

        def of_chunk(density: Density, columns: Row, weight: jax.Array, shift: jax.Array) -> Any:
            def total(x: jax.Array) -> Any:
                return (general.summed(density, place(x), columns, weight),) * 2

            return general.gradient(density)(total, has_aux=True)(shift)[::-1]

        def loss_and_slope(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, slope = (-part[0] / alone.count[0] for part in alone.total(of_chunk, shift[None]))
            return jnp.where(jnp.isfinite(value), value, np.inf), slope

        @jax.custom_jvp  # a line search differentiates this, which the loop over chunks would not allow
        def loss(shift: jax.Array) -> jax.Array:
            return loss_and_slope(shift)[0]

        @loss.defjvp
        def _(primals: Any, tangents: Any) -> Any:
            value, slope = loss_and_slope(*primals)
            return value, slope @ tangents[0]

        def step(carry: tuple[_Descent, jax.Array]) -> tuple[_Descent, jax.Array]:
            old, _ = carry
            shift = getattr(old.params, "fast", old.params)
            value, slope = loss_and_slope(shift)
            state = _with_keys(old.state, jax.eval_shape(optimizer.init, old.params))
            change, state = update(slope, state, old.params, value=value, grad=slope, value_fn=loss)
            total, moved = value * alone.count[0], getattr(change, "fast", change).any()
            best, lowest = jnp.where(total < old.lowest, place(shift), old.best), jnp.minimum(total, old.lowest)
            resting = ~alone.valid[0] | ~jnp.isfinite(total) | ((abs(total - old.lowest) < 1e-10) & old.moved)
            params = optax.apply_updates(old.params, change)
            return _Descent(params, moved, _without_keys(state), best, lowest, old.steps + 1), resting

        return lax.while_loop(lambda carry: ~carry[1] & (carry[0].steps < last), step, (descent, jnp.array(False)))

    return objective.each_dataset(of_dataset, *args)
