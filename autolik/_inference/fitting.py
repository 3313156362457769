"""From a model, a batch and the user's options to estimates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optax

from autolik._data.batch import WEIGHTS
from autolik._inference import covariance
from autolik._inference.estimates import Estimates, collect
from autolik._inference.evaluation import Trace, evaluate_path
from autolik._inference.sample import Sample
from autolik._parameters.values import read_values, require_inside
from autolik._search.maximise import maximise
from autolik._search.optimizers import outer_product
from autolik._search.outcome import join, take
from autolik._search.problem import Problem
from autolik._search.starts import from_data
from autolik._types import Floats, Ints

MOST_MATRIX_ENTRIES = 500_000_000  # over a whole batch

_OPTIMIZERS = {"newton": None, "bhhh": outer_product, "lbfgs": "lbfgs"}


@dataclass(frozen=True)
class Options:
    start: Any = None
    fixed: Any = None
    optimizer: Any = "newton"
    restarts: int = 0
    trace: bool = False


class Fitted(NamedTuple):
    estimates: Estimates
    trace: Trace | None


def fit(sample: Sample, options: Options) -> Fitted:
    batch, layout = sample.batch, sample.layout
    optimizer = _choose_optimizer(options, sample)
    if len(batch) * layout.size**2 > MOST_MATRIX_ENTRIES:
        raise ValueError(
            f"the matrices of {len(batch):,} fits with {layout.size:,} parameters would take "
            f"{len(batch) * layout.size**2 * 16e-9:.0f} GB of memory. The limit is "
            f"{MOST_MATRIX_ENTRIES // layout.size**2:,} such fits in a call: split the batch"
        )
    start, free = _initial_values(sample, options)
    layout = layout.holding(~free)
    path: list[tuple[Floats, Ints]] = []

    def of_part(datasets: Ints | None) -> Fitted:
        part = sample if datasets is None else sample[datasets]
        path.clear()
        problem = Problem(part.likelihood(layout), part.batch, np.broadcast_to(free, (len(part.batch), layout.size)))
        point = layout.to_box(start if datasets is None else start[datasets])
        record = (
            (lambda point, steps: path.append((layout.from_box(point.copy()), steps.copy()))) if options.trace else None
        )
        estimates = collect(problem, *maximise(problem, point, optimizer, options.restarts, record))
        if WEIGHTS in batch.row_shapes:
            estimates = covariance.sandwich(part, estimates)
        return Fitted(estimates, evaluate_path(part, path, estimates) if options.trace else None)

    parts = sample.parts()
    if parts is None:
        return of_part(None)
    if options.trace:
        raise ValueError("trace=True needs datasets of one length in a joint model")
    return take(join(*map(of_part, parts)), np.argsort(np.concatenate(parts)))


def _choose_optimizer(options: Options, sample: Sample) -> Any:
    if not isinstance(options.restarts, int | np.integer) or options.restarts < 0:
        raise ValueError(f"restarts must be a whole number from 0 up, not {options.restarts!r}")
    if isinstance(options.optimizer, optax.GradientTransformation):
        return options.optimizer
    if not isinstance(options.optimizer, str) or options.optimizer not in _OPTIMIZERS:
        names = ", ".join(map(repr, _OPTIMIZERS))
        raise ValueError(f"optimizer must be one of {names} or an Optax optimizer, not {options.optimizer!r}")
    if options.optimizer == "bhhh":
        sample.require_rows("optimizer='bhhh'")
    return _OPTIMIZERS[options.optimizer]


def _initial_values(sample: Sample, options: Options) -> tuple[Floats, Any]:
    """Each dataset's flat start, NaN if it was given a bad one, and which entries are free."""
    layout, count, spec = sample.layout, len(sample.batch), sample.specification
    many = not sample.batch.single
    fixed = read_values(options.fixed, layout, "fixed", count, many)
    usable = require_inside(fixed.flat, fixed.given, layout, "fixed", strictly=False)
    start, known = np.tile(layout.centre, (count, 1)), fixed.given
    guessed = np.zeros(start.shape, bool)

    for source in (options.start, spec.start):
        if known.all():
            break
        if callable(source):
            guess = sample.run(from_data, function=source)
            inside = layout.contains(guess, strictly=True)
            for _, _, span in layout:
                good = inside[:, span].all(1, keepdims=True) & ~known[span] & ~guessed[:, span]
                start[:, span], guessed[:, span] = (
                    np.where(good, guess[:, span], start[:, span]),
                    guessed[:, span] | good,
                )
        elif source is not None:
            values = read_values(source, layout, "start", count, many)
            new = values.given & ~known
            usable = usable & require_inside(values.flat, new, layout, "start", strictly=True)
            start, known = np.where(new & ~guessed, values.flat, start), known | new

    start[:, fixed.given] = fixed.flat[:, fixed.given]
    for _, domain, span in layout:
        if known[span].any() and not known[span].all():
            start[:, span] = domain.complete(start[:, span], known[span])
    start[~np.broadcast_to(usable, count)] = np.nan
    return start, ~fixed.given
