"""One very long dataset. Its pieces are a batch, so all cores share each evaluation and no whole copy is made."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.settings import own_settings
from autolik._compiler.likelihood import Likelihood
from autolik._core import newton
from autolik._core.newton import Rules, Search, Solution, Stop, begin
from autolik._core.objective import Objective, Term, transposed
from autolik._core.tile import Tile, frequency_unit
from autolik._core.wrappers import Wrapper, in_single_precision, objective_of
from autolik._data.batch import FREQUENCY, Batch, Ragged
from autolik._runner.blocks import Sent
from autolik._runner.run import run
from autolik._runner.tiling import piece_rows
from autolik._types import Floats, Mask

_LEAST_VALUES = 2**22
_LEAST_ROWS = 2**13
_THINNING = 31  # a prime, so as not to fall in step with a design that repeats
_ROWS_PER_PARAMETER = 30  # that a thin sample needs
_HEAD_START_TOLERANCE = 0.5
_HEAD_START_STEPS = 50


def applies(likelihood: Likelihood, batch: Batch, wrappers: Sequence[Wrapper]) -> bool:
    rows = int(batch.lengths[0])
    if len(batch) > 1 or rows < _LEAST_ROWS or rows * batch.row_size < _LEAST_VALUES:
        return False
    if FREQUENCY in batch.row_shapes and frequency_unit(batch.column(FREQUENCY).astype(float))[0] != 1:
        return False
    adds_up = not (likelihood.joint or likelihood.prior) and all(w.func is in_single_precision for w in wrappers)
    return adds_up and not (likelihood.summary or likelihood.latent)


def cut(batch: Batch) -> Batch:
    rows, length = int(batch.lengths[0]), piece_rows(batch)
    first = np.arange(0, rows, length)
    own = {name: Ragged(batch.column(name)[0, :rows], first) for name in batch.row_shapes}
    return Batch(own, {}, np.minimum(length, rows - first), pieces=True)


def solve(likelihood: Likelihood, pieces: Batch, wrappers: Sequence[Wrapper], search: Search, rules: Rules) -> Solution:
    """On the objective that is the sum of the pieces'."""
    seen: dict[str, Any] = {}
    sent: Sent = {}

    def total(function: Callable[..., Any], *args: Any) -> Any:
        args = jax.tree.map(lambda array: np.broadcast_to(np.array(array), (len(pieces), *array.shape[1:])), args)
        found = run(_of_piece, likelihood, pieces, wrappers, *args, sent=sent, function=function)
        sums, faults, n, weight = jax.tree.map(lambda part: part.sum(0, keepdims=True), found)
        valid = (faults == 0) & (n > 0)
        seen.update(valid=valid, n=n, unit=np.where(valid, weight / n, 1.0))
        return jax.tree.map(lambda part: part / seen["unit"] if valid[0] else part * np.nan, sums)

    with own_settings():
        objective = Objective(likelihood.layout.box, total, on_host=True)
        return jax.tree.map(np.array, newton.solve(objective, search, rules)._replace(**seen))


def head_start(likelihood: Likelihood, batch: Batch, start: Floats, free: Mask) -> Floats:
    if batch.lengths[0] < _THINNING * _ROWS_PER_PARAMETER * free.sum():
        return start
    return improved_on(likelihood, cut(batch.thinned(_THINNING)), start, free)


def improved_on(likelihood: Likelihood, thin: Batch, start: Floats, free: Mask) -> Floats:
    """The maximum for the pieces of a thin sample, if the start is clearly worse for them. Otherwise the start."""
    rules = partial(Rules, free, tolerance=np.full(1, _HEAD_START_TOLERANCE), patient=np.zeros(1, bool))
    before, after = (solve(likelihood, thin, (), begin(start), rules(np.full(1, n))) for n in (0, _HEAD_START_STEPS))
    better = after.derivatives.value[0] - before.derivatives.value[0] > 5 * free.sum()
    return after.estimate if better and after.stop[0] == Stop.CONVERGED else start


def _of_piece(tile: Tile, wrappers: Sequence[Wrapper], *args: Any, function: Callable[..., Any]) -> Any:
    objective = objective_of(tile, wrappers)
    if function is Term.derivatives:
        found = transposed(objective.evaluator()(args[0].T))
    else:
        found = objective.total(function, *args)
    unit = jnp.where(tile.n > 0, objective.unit, 0.0)
    sums = jax.tree.map(lambda part: jnp.where(unit > 0, part.T * unit, 0.0).T, found)
    return sums, tile.faulty, tile.n, jnp.where(tile.n > 0, tile.n * tile.unit, 0.0)
