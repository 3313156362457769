"""One very long dataset. Its pieces are a batch, so all cores share each evaluation and no whole copy is made."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.likelihood import Derivatives, Likelihood, Objective
from autolik._data.batch import Batch, Ragged
from autolik._runner.run import run
from autolik._solver.newton import Climb, Rules, Search, Solver, State

_LEAST_VALUES = 2**22
_LEAST_ROWS = 2**18
_PIECE_VALUES = 2**19


def applies(likelihood: Likelihood, batch: Batch) -> bool:
    rows = int(batch.lengths[0])
    long = len(batch) == 1 and rows >= _LEAST_ROWS and rows * batch.row_size >= _LEAST_VALUES
    return long and not (likelihood.joint or likelihood.prior or likelihood.summary)


def pieces(batch: Batch, every: int = 1) -> Batch:
    """Equal runs of every so many rows."""
    rows = -(-int(batch.lengths[0]) // every)
    length = max(2**11, 1 << (_PIECE_VALUES // batch.row_size).bit_length() - 1)
    first = np.arange(0, rows, length)
    own = {name: Ragged(batch.column(name)[0, ::every], first) for name in batch.row_shapes}
    return replace(
        batch, own=own, shared={}, lengths=np.minimum(length, rows - first), single=True, origin=None, given={}
    )


def climb(likelihood: Likelihood, batch: Batch, search: Search, rules: Rules) -> tuple[Climb, Any]:
    """The solver's loop, run from the host. Also returns whether the data are valid, their count and their unit."""
    advance = likelihood.compiled.setdefault(_advance, jax.jit(partial(_advance, likelihood.layout.box)))
    search, rules = jax.tree.map(lambda array: np.moveaxis(array, 0, -1), (search, rules))
    point, going = search.point, True
    with jax.enable_x64(True):
        state = Solver(likelihood.layout.box, rules).begin(search)
        while going:
            found = run(_evaluate, likelihood, batch, np.tile(point.T, (len(batch), 1)))
            sums, faults, count, weight = jax.tree.map(lambda part: part.sum(0)[..., None], found)
            valid = (faults == 0) & (count > 0)
            unit = np.where(valid, weight / count, 1.0)
            state, *shown = advance(rules, state, Derivatives(*(part / unit for part in sums)))
            point, going, result = jax.tree.map(np.array, shown)
            going &= valid[0]
    return jax.tree.map(np.transpose, result), (valid, count, unit)


def _advance(box: Any, rules: Rules, state: State, found: Derivatives) -> Any:
    solver = Solver(box, rules)
    state = solver.advance(state, found)
    return state, solver.trial(state), solver.under_way(state)[0], solver.finish(state)


def _evaluate(objective: Objective, point: jax.Array) -> Any:
    unit = jnp.where(objective.count > 0, objective.unit, 0.0)
    sums = jax.tree.map(lambda part: jnp.where(unit > 0, part * unit, 0.0).T, objective.evaluator()(point.T))
    return sums, objective.faulty, objective.count, objective.count * unit
