"""What every task needs besides its block of data, and what becomes of the tasks' results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Event, Lock
from typing import Any, cast

import cloudpickle
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from autolik._arrays import join, take
from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._data.designs import designs
from autolik._data.formulas import Design
from autolik._data.inputs import Inputs
from autolik._distributed.absent import Absent, Remote
from autolik._fit import Fit
from autolik._fitting.estimates import Estimates
from autolik._fitting.fit import Options, fit
from autolik._fitting.starts.initial import Initial
from autolik._inference import covariance
from autolik._problem.problem import Problem
from autolik._runner.workers import IN_TASK
from autolik._types import Ints

_KEPT = 32  # models, starts and optimizers on each worker
_REVIVING = Lock()


class PerProcess:
    """A value that each process unpickles once. Compiled code is found by identity, so a copy would compile again."""

    def __init__(self, value: Any, pickled: bytes = b"") -> None:
        self.value, self._pickled = value, pickled
        self.starting, self.started = Lock(), Event()

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self._pickled or cloudpickle.dumps(self.value),)


def _revive(pickled: bytes) -> PerProcess:
    with _REVIVING:
        return _unpickle(pickled)


@lru_cache(_KEPT)
def _unpickle(pickled: bytes) -> PerProcess:
    return PerProcess(cloudpickle.loads(pickled), pickled)


@dataclass(frozen=True)
class Job:
    model: PerProcess
    optimizer: PerProcess
    starts: tuple[Any, ...]  # values, or functions
    initial: Initial
    options: Options
    drop_missing: bool
    template: Fit  # of no datasets

    @classmethod
    def of(cls, outline: Problem, options: Options, count: int | None) -> "Job":
        """The options are checked here, once, on a sample with no data."""
        if options.trace:
            raise ValueError("trace=True does not work on Dask collections: trace a part of the data in memory")
        initial = options.checked(outline, count)
        starts = tuple(PerProcess(start) if callable(start) else start for start in initial.sources)
        template = Fit._of(outline, Estimates.unfitted(0, initial.free), Axes.numbered(0), options.firth)
        return cls(
            PerProcess(outline.declaration),
            PerProcess(options.optimizer),
            starts,
            replace(initial, sources=()),
            Options(restarts=options.restarts, firth=options.firth),
            outline.drop_missing,
            replace(template, _source=None),
        )

    def fit(self, batch: Batch, datasets: Ints) -> Estimates:
        """On a worker. `datasets` are the block's positions in the whole batch."""
        problem = Problem.of(self.model.value, batch, "drop" if self.drop_missing else "raise")
        if problem.layout != self.template._layout:
            raise ValueError("a column of lists has no shape that Dask knows: give its entries as columns=[...]")
        starts = tuple(start.value if isinstance(start, PerProcess) else start for start in self.starts)
        initial = replace(self.initial, sources=starts)[datasets]
        options = replace(self.options, optimizer=self.optimizer.value)

        def estimates() -> Estimates:
            return covariance.by_default(problem, fit(problem, options, initial)[0])

        token = IN_TASK.set(True)
        try:
            with self.model.starting:  # the first task runs alone, so that a worker's threads share its trace
                if not self.model.started.is_set():
                    self.model.started.set()
                    return estimates()
            return estimates()
        finally:
            IN_TASK.reset(token)

    def result(self, estimates: Estimates, axes: Axes) -> Fit:
        return replace(self.template, _estimates=estimates, _axes=axes)

    def gather(
        self, parts: Sequence[tuple[Ints, Estimates]], blocks: Sequence[Any], read: Callable[[], Batch], axes: Axes
    ) -> Fit:
        """On the client. Each part is the positions and estimates of one of the delayed batches in `blocks`."""
        places = [datasets for datasets, _ in parts]
        whole = take(
            join(*(estimates for datasets, estimates in parts if len(datasets))), np.argsort(np.concatenate(places))
        )
        batch = cast(Batch, Absent(Remote(blocks, places, read), np.arange(len(whole.status))))
        problem = Problem(self.model.value, self.template._layout, batch, self.drop_missing)
        return replace(self.result(whole, axes), _source=problem)


def sent_once(value: Any) -> Any:
    """One node of the graph, which goes to each worker once and is not searched for collections."""
    return delayed(value, traverse=False, pure=False)


def settle_formulas(inputs: Inputs, arranged: Sequence[Any]) -> Inputs:
    """With the same coding for all the blocks, each a delayed batch and its inputs, as `arrange_many` gives.

    This takes a pass over the data, unless the formulas have only shared columns and no levels.
    """
    samples: dict[str, list[Design]] = {}
    for name, formula in inputs.formulas.items():
        if not inputs.is_shared(formula):
            formula.require_parts_suffice()
        elif not (design := formula.evaluate(*inputs.rows(formula)[:2])).has_levels:
            samples[name] = [design.sample(~design.missing)]
    if len(samples) < len(inputs.formulas):
        blocks = [block for block in compute(*map(delayed(_samples), arranged)) if block]
        if not blocks:
            raise ValueError("data has no rows")
        samples = {name: [block[name] for block in blocks] for name in inputs.formulas}
    settled = {name: formula.settled(samples[name]) for name, formula in inputs.formulas.items()}
    return replace(inputs, recipes={**inputs.recipes, **settled})


def _samples(arranged: tuple[Batch, Inputs] | None) -> dict[str, Design]:
    samples = {}
    for name, design, counted in designs(*arranged) if arranged else ():
        if arranged and name in arranged[0].own:
            design.formula.require_parts_suffice(design)
        samples[name] = design.sample(counted)
    return samples
