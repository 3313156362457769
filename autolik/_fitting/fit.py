"""From a model, a batch and the user's options to estimates."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import optax

from autolik._arrays import blank_like, put
from autolik._core.wrappers import outer_product
from autolik._data.axes import Axes
from autolik._declaration.response import Response
from autolik._fitting.descent import Descent
from autolik._fitting.estimates import Estimates
from autolik._fitting.firth import firth, response_for
from autolik._fitting.groups.fit import fit_latent
from autolik._fitting.groups.start import for_all_levels, starts, with_given_levels
from autolik._fitting.maximise import maximise
from autolik._fitting.optimizers import Optimizer, other_curvature, scoring, single_precision
from autolik._fitting.parts import from_parts
from autolik._fitting.path import Trace, evaluate_path
from autolik._fitting.starts.initial import Initial
from autolik._problem.problem import Problem
from autolik._runner.progress import progress
from autolik._snapshot import snapshot
from autolik._types import Floats, Ints, Mask

_MOST_MATRIX_ENTRIES = 500_000_000  # over a whole batch
# A portion is the part of a batch that is searched at once. These bound its float64 values.
_PORTION_STATE = 2**25  # the solver's
_PORTION_DATA = 2**26  # so that later passes over a file find it in the system's cache
_LEAST_IN_PORTION = 1024  # datasets, however long, to keep all cores busy

_LBFGS = optax.lbfgs()


@dataclass(frozen=True)
class Options:
    start: Any = None
    fixed: Any = None
    optimizer: Any = "newton"
    restarts: int = 0
    firth: bool = False
    trace: bool = False
    given: Any = None

    @property
    def has_arrays(self) -> bool:
        """Whether any value might be one for each dataset."""
        mappings = [values for values in (self.start, self.fixed, self.given) if isinstance(values, Mapping)]
        return any(np.ndim(value) for values in mappings for value in values.values())

    def along(self, axes: Axes) -> Options:
        """With the values for each dataset in the batch's own order."""
        return replace(self, start=axes.flatten(self.start, "start"), fixed=axes.flatten(self.fixed, "fixed"))

    def checked(self, problem: Problem, count: int | None) -> Initial:
        """For a batch of so many datasets, of whose data none are read."""
        _choose_optimizer(self, problem)
        sources, layout = (self.start, problem.declaration.start), problem.layout
        if problem.declaration.has_latent:
            sources, layout = (for_all_levels(problem, self.start), sources[1]), problem.pooled.layout
            if self.trace:
                problem.declaration.require_no_latent("trace=True")
        initial = Initial.read(layout, self.fixed, sources, count, many=not problem.batch.single)
        if not (own := initial.free[problem.layout.size :]).all():
            name = layout.labels[problem.layout.size + np.argmin(own)]
            raise ValueError(f"fixed= is for common parameters, but {name} has per=. Pass known values as a column")
        problem.searched(initial.free[: problem.layout.size])
        return initial


def fit(problem: Problem, options: Options, initial: Initial | None = None) -> tuple[Estimates, Trace | None]:
    """`initial` replaces the options' start and fixed values, for a batch that is a part of a larger one."""
    batch, layout = problem.batch, problem.layout
    optimizer = _choose_optimizer(options, problem)
    if len(batch) * layout.size**2 > _MOST_MATRIX_ENTRIES:
        raise ValueError(
            f"the matrices of {len(batch):,} fits with {layout.size:,} parameters would take "
            f"{len(batch) * layout.size**2 * 16e-9:.0f} GB of memory. The limit is "
            f"{_MOST_MATRIX_ENTRIES // layout.size**2:,} such fits in a call: split the batch"
        )
    initial = initial or options.checked(problem, len(batch))
    free = initial.free[: layout.size]
    layout = layout.holding(~free)
    path: list[tuple[Floats, Ints]] = []

    def record(point: Floats, steps: Ints) -> None:
        path.append((layout.from_box(point.copy()), steps.copy()))

    if options.trace and (options.firth or problem.has_several_traces):
        raise ValueError(
            "trace=True works neither with firth=True nor with a joint model's datasets of several lengths"
        )
    search: Any = {"optimizer": optimizer, "restarts": options.restarts, "record": record if options.trace else None}

    def solve(problem: Problem, initial: Initial) -> Estimates:
        if problem.has_several_traces:
            return problem.for_each_trace(lambda some, at: solve(some, initial[at]), np.arange(len(problem)))
        if problem.declaration.has_latent:
            return fit_from(*starts(problem, initial), free, options.firth, **search)
        start, open_start = initial.start(problem)
        if open_start and problem.declaration.parts:
            start = from_parts(problem, start, open_start.guessed, free)
        return fit_from(problem, start, free, options.firth, open_start=open_start, **search)

    problem = with_given_levels(problem, options.start) if problem.declaration.groupings else problem
    estimates = solve(problem, initial) if options.trace or batch.single else _in_portions(solve, problem, initial)
    return estimates, evaluate_path(problem, path, estimates) if options.trace else None


def _in_portions(solve: Callable[[Problem, Initial], Estimates], problem: Problem, initial: Initial) -> Estimates:
    """Only the results are ever held for the whole batch, and a blank dataset never reaches the solver."""
    batch, portions, whole = problem.batch, _portions(problem), None
    with progress(len(batch)) if len(portions) > 1 else nullcontext(id) as advance:
        for portion in portions:
            filled = portion
            if not (problem.declaration.has_latent or problem.declaration.may_be_empty):  # even these have results
                filled = portion[~(batch[portion] if len(portions) > 1 else batch).blank()]
            if len(filled) == len(batch):
                return solve(problem, initial)
            whole = whole or Estimates.unfitted(len(batch), initial.free[: problem.layout.size])
            if len(filled):
                found = solve(problem[filled], initial[filled])
                whole = whole._replace(groups=whole.groups or blank_like(found.groups, len(batch)))
                put(whole, filled, found)
            batch.release()
            advance(len(portion))
    assert whole
    return whole


def _portions(problem: Problem) -> list[Ints]:
    batch, size = problem.batch, problem.layout.size
    data = np.minimum(batch.lengths * (batch.row_size / _PORTION_DATA), 1 / _LEAST_IN_PORTION)
    shares = np.cumsum(np.maximum(data, 4 * (size + 3) ** 2 / _PORTION_STATE))
    ends = np.searchsorted(shares, np.arange(1, shares[-1]))
    return [portion for portion in np.split(np.arange(len(batch)), ends) if len(portion)]


def fit_from(problem: Problem, start: Floats, free: Mask, adjusted: bool = False, **search: Any) -> Estimates:
    """From flat starts, with the same entries free in every dataset. `adjusted` asks for Firth's estimates."""
    if adjusted:
        response_for(problem, "firth=True")
    if problem.declaration.has_latent:
        return fit_latent(problem, start, free, **search)
    estimates = maximise(problem, problem.layout.holding(~free), start, np.full(start.shape, free), **search)
    return firth(problem, estimates, start) if adjusted else estimates


def _choose_optimizer(options: Options, problem: Problem) -> Optimizer | None:
    if not isinstance(options.restarts, int | np.integer) or options.restarts < 0:
        raise ValueError(f"restarts must be a whole number from 0 up, not {options.restarts!r}")
    match options.optimizer:
        case optax.MultiSteps() as steps:
            return Descent(optax.GradientTransformationExtraArgs(steps.init, steps.update), snapshot(steps))
        case optax.GradientTransformation() as optimizer:
            return Descent(optimizer, snapshot(optimizer))
        case "lbfgs":
            return Descent(_LBFGS, snapshot())
        case "newton":
            return None
        case "float32":
            return single_precision
        case "scoring":
            problem.declaration.require_fixed_rows("optimizer='scoring'")
            return partial(scoring, Response.of(problem.declaration, "optimizer='scoring'"))
        case "bhhh":
            problem.declaration.require_fixed_rows("optimizer='bhhh'")
            problem.declaration.require_no_latent("optimizer='bhhh'")
            return partial(other_curvature, outer_product)
    raise ValueError(
        "optimizer must be one of 'newton', 'float32', 'scoring', 'bhhh', 'lbfgs' or an Optax optimizer, "
        f"not {options.optimizer!r}"
    )
