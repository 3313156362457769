"""A model together with its data."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import join, take
from autolik._compiler.density import Density
from autolik._compiler.likelihood import MISSING, Likelihood, Objective, Traced
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch
from autolik._declaration.declaration import Columns, Specification
from autolik._fitting.anchoring import reanchor
from autolik._fitting.estimates import Estimates, collect
from autolik._fitting.maximise import maximise
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._runner.checksums import Checksums
from autolik._runner.run import run
from autolik._types import Floats, Ints, Mask

_WITH_PRIOR: WeakKeyDictionary[Density, dict[Likelihood, Likelihood]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Sample:
    specification: Specification
    layout: Layout
    batch: Batch
    drop_missing: bool = False
    # All that is made from a sample shares its traces, and so keeps the values that the model read at first.
    traces: dict[Columns, Traced] = field(default_factory=dict)
    checksums: Checksums | None = None

    @classmethod
    def of(cls, specification: Specification, batch: Batch, missing: str = "raise") -> "Sample":
        if missing not in ("raise", "drop"):
            raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}")
        sample = cls(specification, specification.layout(batch), batch, missing == "drop", checksums=Checksums(batch))
        asked = {
            "frequency": FREQUENCY in batch.row_shapes,
            "weights": sample.weighted,
            "missing='drop'": missing == "drop",
        }
        for feature in filter(asked.get, asked):
            sample.require_rows(feature)
        return sample

    def __getitem__(self, datasets: Ints | Mask) -> "Sample":
        return replace(self, batch=self.batch[datasets])

    @property
    def weighted(self) -> bool:
        return WEIGHTS in self.batch.row_shapes

    @property
    def is_plain(self) -> bool:
        return not (self.weighted or self.specification.log_prior)

    def require_rows(self, feature: str) -> None:
        self.specification.require_rows(feature)

    def likelihood(self, layout: Layout, prior: bool = True) -> Likelihood:
        columns = self.specification.columns(self.batch)
        if columns not in self.traces:
            self.specification.require_present("this")
            self.traces[columns] = self.specification.traced(self.layout, columns)
        traced = self.traces[columns]
        return traced.likelihood(layout, self.drop_missing, prior and traced.prior is not None)

    def sealed(self) -> "Sample":
        """To be kept with a fit."""
        fitted = self.checksums and self.checksums.batch is self.batch
        sample = self if fitted else replace(self, checksums=Checksums(self.batch))
        assert sample.checksums
        sample.checksums.complete()
        return sample

    def reopened(self) -> "Sample":
        """For inference after the fit, when the user may have changed the data, or values that the model reads."""
        if self.checksums and not self.checksums.hold_for(self.batch):
            raise ValueError("the arrays that were fitted have since been changed: fit a copy if you reuse them")
        specification = self.specification
        for columns, traced in list(self.traces.items())[:1]:
            if not specification.is_still(traced, self.layout, columns):
                specification = replace(specification, outdated=True)
                if traced.has_custom_rules:  # which JAX traces only when it needs them
                    specification.require_present("this")
        return replace(self, specification=specification)

    def parts(self) -> list[Ints] | None:
        """The datasets of each length, if a joint likelihood must be traced for several."""
        lengths = self.batch.lengths
        if not self.specification.joint or (lengths == lengths[0]).all():
            return None
        order = np.argsort(lengths, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1)

    def run(self, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Run a kernel on the likelihood in flat coordinates, without the prior."""
        if parts := self.parts():
            results = [self[part].run(kernel, *take(args, part), **options) for part in parts]
            return take(join(*results), np.argsort(np.concatenate(parts)))
        return run(kernel, self.likelihood(self.layout.flat, prior=False), self.batch, *args, **options)

    def maximise(
        self, layout: Layout, start: Floats, free: Mask, prior: Density | None = None, **options: Any
    ) -> Estimates:
        """Search from flat starts, in the box of a layout. `prior` replaces the model's."""
        if parts := self.parts():
            results = [self[part].maximise(layout, start[part], free[part], prior, **options) for part in parts]
            return take(join(*results), np.argsort(np.concatenate(parts)))
        likelihood = self.likelihood(layout)
        if prior:  # kept with the prior, so that it is compiled once and freed with it
            likelihood = _WITH_PRIOR.setdefault(prior, {}).setdefault(
                likelihood, replace(likelihood, prior=replace(prior))
            )
        problem = Problem(likelihood, self.batch, free)
        with self.checksums.recording() if self.checksums else nullcontext():
            outcome, totals = maximise(problem, layout.to_box(start), **options)
        found = collect(problem, outcome, totals)
        if layout.tied and not prior:  # a prior was traced in this layout's box
            reanchor(found, outcome, layout, lambda at, other: self[at].maximise(other, start[at], free[at]))
        return found

    def complaint(self, dataset: int) -> str:
        """Why a dataset is unusable."""
        found = self[np.array([dataset])].run(_first_faults)
        for message, (row,) in sorted(found.items(), key=lambda item: not item[0].endswith(MISSING)):
            if row >= 0:
                droppable = message.endswith(MISSING) and not self.specification.joint
                cure = ". Mend it, or pass missing='drop' to leave such rows out" if droppable else ""
                return f"{message}, first in row {row}{cure}"
        return "it has no rows that count, or it has an infinite value that the density cannot take"


def _first_faults(objective: Objective) -> dict[str, jax.Array]:
    return {message: jnp.where(bad.any(1), jnp.argmax(bad, 1), -1) for message, bad in objective.faults.items()}
