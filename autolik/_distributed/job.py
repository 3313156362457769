"""What every task needs besides its block of data, and what becomes of the tasks' results."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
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
from autolik._data.batch import Batch, given_name
from autolik._data.designs import designs
from autolik._data.formulas import Design
from autolik._data.inputs import Inputs
from autolik._declaration.traces import Columns, columns_of, likelihood_of
from autolik._distributed.absent import Absent, Remote
from autolik._distributed.fingerprint import Fingerprint
from autolik._fit import Fit
from autolik._fitting.estimates import Estimates
from autolik._fitting.fit import Options, fit
from autolik._fitting.given import GivenValues
from autolik._fitting.groups.levels import Levels, levels_of
from autolik._fitting.groups.start import for_all_levels
from autolik._fitting.starts.initial import Initial
from autolik._inference import covariance
from autolik._inference.digest import Digest, digest
from autolik._problem.problem import Problem
from autolik._runner.workers import IN_TASK
from autolik._snapshot import snapshot
from autolik._types import Ints

Fitted = tuple[Ints, Estimates, Digest | None, dict[str, Levels]]  # of a block: its datasets' positions first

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
    fingerprint: Fingerprint | None  # the client's, if any of the code is the user's
    given: GivenValues

    @classmethod
    def of(cls, outline: Problem, options: Options, axes: Axes, blocks: Sequence[Any]) -> Job:
        """The options are checked here, once, on a sample with no data. `blocks` are some delayed batches.

        The axes are empty if they are not known yet.
        """
        options, count = options.along(axes), axes.size if axes.labels else None
        given = GivenValues.read(outline, options.given, axes)
        outline = given.added_to(outline)
        if options.trace:
            raise ValueError("trace=True does not work on Dask collections: trace a part of the data in memory")
        initial = options.checked(outline, count)
        if isinstance(options.start, Mapping) and len(for_all_levels(outline, options.start)) < len(options.start):
            raise ValueError(
                "on Dask, the start of a parameter with per= must be one value for all of a dataset's levels"
            )
        starts = tuple(PerProcess(start) if callable(start) else start for start in initial.sources)
        template = Fit._of(
            outline, Estimates.unfitted(0, initial.free[: outline.layout.size]), Axes.numbered(0), options.firth
        )
        return cls(
            PerProcess(outline.declaration),
            PerProcess(options.optimizer),
            starts,
            replace(initial, sources=()),
            Options(restarts=options.restarts, firth=options.firth),
            outline.drop_missing,
            replace(template, _source=None),
            _fingerprint(outline, initial.sources, blocks),
            given,
        )

    def fit(self, batch: Batch, datasets: Ints, lazy: bool) -> Fitted:
        """On a worker. `datasets` are the block's positions in the whole batch. A lazy fit needs no digest."""
        batch = self.given.columns_for(batch, datasets)
        problem = Problem.of(self.model.value, batch, "drop" if self.drop_missing else "raise")
        if problem.layout != self.template._layout:
            raise ValueError("a column of lists has no shape that Dask knows: give its entries as columns=[...]")
        starts = tuple(start.value if isinstance(start, PerProcess) else start for start in self.starts)
        initial = replace(self.initial, sources=starts)[datasets]
        options = replace(self.options, optimizer=self.optimizer.value)

        def estimates() -> Fitted:
            if self.fingerprint:
                self.fingerprint.require_same(self.model.value, starts, problem.layout)
            found = covariance.by_default(problem, fit(problem, options, initial)[0])
            return (
                datasets,
                found.without_levels,
                None if lazy else digest(problem),
                {} if lazy else levels_of(problem, found),
            )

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

    def gather(self, parts: Sequence[Fitted], blocks: Sequence[Any], read: Callable[[], Batch], axes: Axes) -> Fit:
        """On the client. Each part is from one of the delayed batches in `blocks`."""
        places = [datasets for datasets, *_ in parts]
        filled, order = [part for part in parts if len(part[0])], np.argsort(np.concatenate(places))
        whole, stored = take(join(*(part[1:3] for part in filled)), order)
        levels = {name: Levels.joined([part[3][name] for part in filled])[order] for name in filled[0][3]}
        batch = cast(Batch, Absent(Remote(blocks, places, read, self.given), np.arange(len(whole.status))))
        problem = Problem(self.model.value, self.template._layout, batch, self.drop_missing)
        if self.fingerprint:  # so that the fit keeps the values that it was made with
            columns = self.fingerprint.columns
            problem.traces[columns] = likelihood_of(problem.declaration, problem.layout, columns)
        return replace(self.result(whole, axes), _source=problem, _stored_digest=stored, _levels=levels)


def _fingerprint(outline: Problem, starts: Sequence[Any], blocks: Sequence[Any]) -> Fingerprint | None:
    """The blocks are read only if the trace needs what the outline lacks: a number of rows, or booleans."""
    model, layout = outline.declaration, outline.layout
    if not snapshot(*model.functions, *filter(callable, starts)).has_users_code:
        return None
    if not model.joint:
        with suppress(ValueError):
            return Fingerprint.of(model, starts, layout, columns_of(model, outline.batch))
    sent = sent_once(PerProcess(model))
    found = [columns for columns in compute(*(delayed(_columns)(sent, block) for block in blocks)) if columns]
    if not found:
        raise ValueError("data has no rows")
    given = [
        column
        for column in columns_of(model, replace(outline.batch, lengths=np.ones(1, int)))
        if given_name(column.name)
    ]
    return Fingerprint.of(model, starts, layout, (*max(found, key=lambda columns: columns[0].shape), *given))


def _columns(model: PerProcess, batch: Batch | None) -> Columns | None:
    """Of the longest dataset."""
    return None if batch is None else columns_of(model.value, batch[batch.lengths.argmax(keepdims=True)])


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
