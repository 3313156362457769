"""From a model, a batch and the user's options to estimates."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import optax

from autolik._arrays import join, put, take
from autolik._data.axes import Axes
from autolik._fitting.estimates import Estimates
from autolik._fitting.optimizers import LBFGS, outer_product
from autolik._fitting.starts.initial import Initial
from autolik._inference import bias, covariance
from autolik._inference.sample import Sample
from autolik._law.response import Response
from autolik._problem.evaluation import Trace, evaluate_path
from autolik._problem.information import Scoring
from autolik._runner.progress import progress
from autolik._search.outcome import Status
from autolik._types import Floats, Ints, Mask

_MOST_MATRIX_ENTRIES = 500_000_000  # over a whole batch
# A slab is the part of a batch that is searched at once. These bound its float64 values.
_SLAB_STATE = 2**25  # the solver's
_SLAB_DATA = 2**26  # so that later passes over a file find it in the system's cache
_LEAST_IN_SLAB = 1024  # datasets, however long, to keep all cores busy

_OPTIMIZERS = {"newton": None, "float32": np.float32, "scoring": Scoring, "bhhh": outer_product, "lbfgs": LBFGS}


@dataclass(frozen=True)
class Options:
    start: Any = None
    fixed: Any = None
    optimizer: Any = "newton"
    restarts: int = 0
    firth: bool = False
    trace: bool = False

    @property
    def has_arrays(self) -> bool:
        """Whether any value might be one for each dataset."""
        mappings = [values for values in (self.start, self.fixed) if isinstance(values, Mapping)]
        return any(np.ndim(value) for values in mappings for value in values.values())

    def along(self, axes: Axes) -> "Options":
        """With the values for each dataset in the batch's own order."""
        return replace(self, start=axes.flatten(self.start, "start"), fixed=axes.flatten(self.fixed, "fixed"))

    def checked(self, sample: Sample, count: int | None) -> Initial:
        """For a batch of so many datasets, of whose data none are read."""
        _choose_optimizer(self, sample)
        starts = (self.start, sample.specification.start)
        return Initial.read(sample.layout, self.fixed, starts, count, many=not sample.batch.single)


class Fitted(NamedTuple):
    estimates: Estimates
    trace: Trace | None


def fit(sample: Sample, options: Options, initial: Initial | None = None) -> Fitted:
    """`initial` replaces the options' start and fixed values, for a batch that is a part of a larger one."""
    batch, layout = sample.batch, sample.layout
    optimizer = _choose_optimizer(options, sample)
    if len(batch) * layout.size**2 > _MOST_MATRIX_ENTRIES:
        raise ValueError(
            f"the matrices of {len(batch):,} fits with {layout.size:,} parameters would take "
            f"{len(batch) * layout.size**2 * 16e-9:.0f} GB of memory. The limit is "
            f"{_MOST_MATRIX_ENTRIES // layout.size**2:,} such fits in a call: split the batch"
        )
    initial = initial or options.checked(sample, len(batch))
    layout = layout.holding(~initial.free)
    path: list[tuple[Floats, Ints]] = []

    def record(point: Floats, steps: Ints) -> None:
        path.append((layout.from_box(point.copy()), steps.copy()))

    if options.trace and (options.firth or sample.parts()):
        raise ValueError(
            "trace=True works neither with firth=True nor with a joint model's datasets of several lengths"
        )
    search = {"optimizer": optimizer, "restarts": options.restarts, "record": record if options.trace else None}

    def solve(sample: Sample, initial: Initial) -> Estimates:
        if parts := sample.parts():
            results = [solve(sample[part], initial[part]) for part in parts]
            return take(join(*results), np.argsort(np.concatenate(parts)))
        start, latitude = initial.start(sample)
        return fit_from(sample, start, initial.free, options.firth, latitude=latitude, **search)

    estimates = solve(sample, initial) if options.trace or batch.single else _in_slabs(solve, sample, initial)
    return Fitted(estimates, evaluate_path(sample, path, estimates) if options.trace else None)


def _in_slabs(solve: Callable[[Sample, Initial], Estimates], sample: Sample, initial: Initial) -> Estimates:
    """Only the results are ever held for the whole batch, and a blank dataset never reaches the solver."""
    batch, slabs, whole = sample.batch, _slabs(sample), None
    with progress(len(batch)) if len(slabs) > 1 else nullcontext(id) as advance:
        for slab in slabs:
            filled = slab[~(batch[slab] if len(slabs) > 1 else batch).blank()]
            if len(filled) == len(batch):
                return solve(sample, initial)
            whole = whole or unfitted(len(batch), initial.free)
            if len(filled):
                put(whole, filled, solve(sample[filled], initial[filled]))
            batch.release()
            advance(len(slab))
    assert whole
    return whole


def _slabs(sample: Sample) -> list[Ints]:
    batch, size = sample.batch, sample.layout.size
    data = np.minimum(batch.lengths * (batch.row_size / _SLAB_DATA), 1 / _LEAST_IN_SLAB)
    shares = np.cumsum(np.maximum(data, 4 * (size + 3) ** 2 / _SLAB_STATE))
    ends = np.searchsorted(shares, np.arange(1, shares[-1]))
    return [slab for slab in np.split(np.arange(len(batch)), ends) if len(slab)]


def unfitted(count: int, free: Mask) -> Estimates:
    """The estimates of datasets that have no usable row."""
    vector, matrix = (count, len(free)), (count, len(free), len(free))
    return Estimates(
        status=np.full(count, Status.INVALID_DATA, np.int8),
        estimate=np.full(vector, np.nan),
        last=np.full(vector, np.nan),
        covariance=np.full(matrix, np.nan),
        inverse_information=np.full(matrix, np.nan),
        information=np.full(matrix, np.nan),
        free=np.tile(free, (count, 1)),
        no_estimate=np.ones(vector, bool),
        no_error=np.ones(vector, bool),
        loglik=np.full(count, np.nan),
        reached=np.full(count, np.nan),
        unbounded=np.zeros(count, bool),
        n=np.zeros(count),
        steps=np.zeros(count, int),
    )


def fit_from(sample: Sample, start: Floats, free: Mask, firth: bool = False, **search: Any) -> Estimates:
    """From flat starts, with the same entries free in every dataset."""
    if firth:
        bias.response_for(sample, "firth=True")
    estimates = sample.maximise(sample.layout.holding(~free), start, np.full(start.shape, free), **search)
    if firth:
        return bias.firth(sample, estimates, start)
    return covariance.sandwich(sample, estimates) if sample.weighted else estimates


def _choose_optimizer(options: Options, sample: Sample) -> Any:
    if not isinstance(options.restarts, int | np.integer) or options.restarts < 0:
        raise ValueError(f"restarts must be a whole number from 0 up, not {options.restarts!r}")
    if isinstance(options.optimizer, optax.GradientTransformation):
        return options.optimizer
    if isinstance(options.optimizer, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(options.optimizer.init, options.optimizer.update)
    if not isinstance(options.optimizer, str) or options.optimizer not in _OPTIMIZERS:
        names = ", ".join(map(repr, _OPTIMIZERS))
        raise ValueError(f"optimizer must be one of {names} or an Optax optimizer, not {options.optimizer!r}")
    if options.optimizer == "bhhh":
        sample.require_rows("optimizer='bhhh'")
    if options.optimizer == "scoring":
        return Scoring(Response.of(sample.specification, "optimizer='scoring'"))
    return _OPTIMIZERS[options.optimizer]
