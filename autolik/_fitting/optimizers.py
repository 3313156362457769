"""Newton's method on a batch, and the optimizers that may bring a search near the maximum first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autolik._arrays import put, take
from autolik._core.fisher import schemes
from autolik._core.moments import free_axes
from autolik._core.newton import Search, Solution, Stop, begin
from autolik._core.objective import Objective
from autolik._core.wrappers import Scoring, in_single_precision
from autolik._declaration.response import Response
from autolik._problem import tall
from autolik._problem.expectation import expect
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints

Record = Callable[[Floats, Ints], None]  # is told each dataset's point and steps
Optimizer = Callable[[Problem, Floats, Record | None], Search]  # from a start to where Newton's method takes over

_MOST_STEPS = 50
_MOST_APPROACH_STEPS = 200
_MOST_ROUGH_STEPS = 20
_ROUGH_TOLERANCE = 0.02
_FEW_DATASETS = 256
_PILOT = 15
_WORK_PER_CALL = 2e9  # rows times entries of a matrix, between chances for Ctrl-C


def optimize(problem: Problem, start: Floats, optimizer: Optimizer | None, record: Record | None) -> Solution:
    if record:
        record(start, np.zeros(len(start), int))
    return iterate(problem, (optimizer or _head_start)(problem, start, record), record=record)


def iterate(
    problem: Problem, search: Search, steps: int = _MOST_STEPS, record: Record | None = None, **rules: Any
) -> Solution:
    """Each tile leaves its slowest few datasets behind. Those then go on together, until few are left."""
    work = float(problem.batch.lengths.max(initial=1)) * search.point.shape[1] ** 2
    stride = 1 if record else min(max(int(_WORK_PER_CALL / work), 6), steps)
    last = search.steps + steps

    def attempt(some: Problem, search: Search, steps: int | Ints) -> Solution:
        return some.solve(search, steps, leave_stragglers=len(some) > _FEW_DATASETS and not record, **rules)

    found = attempt(problem, search, stride)
    while True:
        if record:
            record(found.search.point, found.search.steps)
        if not len(left := np.flatnonzero((found.stop == Stop.NOT_YET) & (found.search.steps < last) & found.valid)):
            return found
        resumed = take(found.search, left)
        put(found, left, attempt(problem[left], resumed, np.minimum(stride, last[left] - resumed.steps)))


def _head_start(problem: Problem, start: Floats, record: Record | None) -> Search:
    thinned = problem.is_tall and not record
    return begin(tall.head_start(problem.likelihood, problem.batch, start, problem.free) if thinned else start)


def single_precision(problem: Problem, start: Floats, record: Record | None) -> Search:
    rough, search = problem.wrapped(in_single_precision), _head_start(problem, start, record)
    near = iterate(rough, search, _MOST_ROUGH_STEPS, record, tolerance=_ROUGH_TOLERANCE)
    # Where rounding kept the search from a maximum, it may also have led it astray.
    point = np.where((near.stop == Stop.CONVERGED)[:, None], near.estimate, start)
    return begin(point)._replace(steps=near.search.steps)


def other_curvature(wrap: Callable[..., Objective], problem: Problem, start: Floats, record: Record | None) -> Search:
    other = problem.wrapped(wrap, costly=True)
    near = iterate(other, begin(start), _MOST_APPROACH_STEPS, record, tolerance=1e-3, patient=True)
    return begin(near.search.point)._replace(steps=near.search.steps)


def scoring(response: Response, problem: Problem, start: Floats, record: Record | None) -> Search:
    """By the quickest scheme that serves most of the first few starts. It only guides the steps."""
    few = np.arange(min(len(problem), _PILOT))
    tried, flat = schemes(response, problem.flat.likelihood), problem.layout.from_box(start[few])
    used = expect(problem[few], flat, free_axes(problem.free[few]), tried).scheme
    return other_curvature(Scoring(tried[int(np.median(used))]), problem, start, record)
