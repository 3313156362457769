"""One very long dataset. Its pieces are a batch, so all cores share each evaluation and no whole copy is made."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler.likelihood import Derivatives, Likelihood, Objective
from autolik._core.newton import Climb, Rules, Search, Solver, State, Stop
from autolik._data.batch import Batch, Ragged, Stacked
from autolik._runner.run import run
from autolik._runner.tiling import piece_rows
from autolik._types import Floats

_LEAST_VALUES = 2**22
_LEAST_ROWS = 2**18
_THINNING = 31  # a prime, so as not to fall in step with a design that repeats


def applies(likelihood: Likelihood, batch: Batch) -> bool:
    rows = int(batch.lengths[0])
    long = len(batch) == 1 and rows >= _LEAST_ROWS and rows * batch.row_size >= _LEAST_VALUES
    return long and not (likelihood.joint or likelihood.prior or likelihood.summary)


def _pieces(batch: Batch) -> Batch:
    rows, length = int(batch.lengths[0]), piece_rows(batch)
    first = np.arange(0, rows, length)
    own = {name: Ragged(batch.column(name)[0, :rows], first) for name in batch.row_shapes}
    return Batch(own, {}, np.minimum(length, rows - first), pieces=True)


def climb(
    likelihood: Likelihood, batch: Batch, search: Search, rules: Rules, dtype: Any = np.float64
) -> tuple[Climb, Any]:
    """The solver's loop, run from the host. Also returns whether the data are valid, their count and their unit."""
    advance = likelihood.compiled.setdefault(_advance, jax.jit(partial(_advance, likelihood.layout.box)))
    search, rules = jax.tree.map(lambda array: np.moveaxis(array, 0, -1), (search, rules))
    point, going, pieces = search.point, True, _pieces(batch)
    with own_settings():
        state = Solver(likelihood.layout.box, rules).begin(search)
        while going:
            found = run(_evaluate, likelihood, pieces, np.broadcast_to(point.T, (len(pieces), len(point))), dtype=dtype)
            sums, faults, count, weight = jax.tree.map(lambda part: part.sum(0)[..., None], found)
            valid = (faults == 0) & (count > 0)
            unit = np.where(valid, weight / count, 1.0)
            state, *shown = advance(rules, state, Derivatives(*(part / unit for part in sums)))
            point, going, result = jax.tree.map(np.array, shown)
            going &= valid[0]
    return jax.tree.map(np.transpose, result), (valid, count, unit)


def head_start(likelihood: Likelihood, batch: Batch, search: Search, rules: Rules) -> Floats:
    """The maximum for a thin sample of the rows, if the start is clearly worse for them. Otherwise the start."""
    own = {name: Stacked(batch.column(name)[:, : batch.lengths[0] : _THINNING].copy()) for name in batch.row_shapes}
    thin = Batch(own, {}, -(-batch.lengths // _THINNING))
    at_start, found = (
        climb(likelihood, thin, search, each)[0] for each in (rules._replace(last_step=search.steps), rules)
    )
    better = found.derivatives.value[0] - at_start.derivatives.value[0] > 5 * rules.free.sum()
    return found.estimate if better and found.stop[0] == Stop.CONVERGED else search.point


def _advance(box: Any, rules: Rules, state: State, found: Derivatives) -> Any:
    solver = Solver(box, rules)
    state = solver.advance(state, found)
    return state, solver.trial(state), solver.under_way(state)[0], solver.finish(state)


def _evaluate(objective: Objective, point: jax.Array, *, dtype: Any) -> Any:
    unit = jnp.where(objective.count > 0, objective.unit, 0.0)
    sums = jax.tree.map(lambda part: jnp.where(unit > 0, part * unit, 0.0).T, objective.evaluator(dtype)(point.T))
    return sums, objective.faulty, objective.count, objective.count * unit
