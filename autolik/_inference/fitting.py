"""From a model, a batch and the user's options to estimates."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import optax

from autolik._inference import bias, covariance
from autolik._inference.estimates import Estimates
from autolik._inference.evaluation import Trace, evaluate_path
from autolik._inference.information import Scoring
from autolik._inference.response import Response
from autolik._inference.sample import Sample
from autolik._parameters.values import read_values, require_inside
from autolik._search.optimizers import outer_product
from autolik._search.starts import from_data
from autolik._types import Floats, Ints, Mask

MOST_MATRIX_ENTRIES = 500_000_000  # over a whole batch

_OPTIMIZERS = {"newton": None, "scoring": Scoring, "bhhh": outer_product, "lbfgs": "lbfgs"}


@dataclass(frozen=True)
class Options:
    start: Any = None
    fixed: Any = None
    optimizer: Any = "newton"
    restarts: int = 0
    firth: bool = False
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

    def record(point: Floats, steps: Ints) -> None:
        path.append((layout.from_box(point.copy()), steps.copy()))

    if options.trace and (options.firth or sample.parts()):
        raise ValueError(
            "trace=True works neither with firth=True nor with a joint model's datasets of several lengths"
        )
    search = {"optimizer": optimizer, "restarts": options.restarts, "record": record if options.trace else None}
    estimates = refit(sample, start, free, options.firth, **search)
    return Fitted(estimates, evaluate_path(sample, path, estimates) if options.trace else None)


def refit(sample: Sample, start: Floats, free: Mask, firth: bool = False, **search: Any) -> Estimates:
    """From flat starts, with the same entries free in every dataset."""
    if firth:
        bias.response_for(sample, "firth=True")
    estimates = sample.maximise(sample.layout.holding(~free), start, np.broadcast_to(free, start.shape), **search)
    if firth:
        return bias.firth(sample, estimates, start)
    return covariance.sandwich(sample, estimates) if sample.weighted else estimates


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
    if options.optimizer == "scoring":
        return Scoring(Response.of(sample.specification, "optimizer='scoring'"))
    return _OPTIMIZERS[options.optimizer]


def _initial_values(sample: Sample, options: Options) -> tuple[Floats, Mask]:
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
