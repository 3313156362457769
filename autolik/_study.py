"""How estimators behave, by simulation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
lazy import pandas as pd

from autolik._backend.settings import own_settings
from autolik._data.axes import Axes
from autolik._fit import Fit
from autolik._fitting.fit import fit_from
from autolik._fitting.starts.functions import flatten_returned
from autolik._inference import intervals
from autolik._model import Model
from autolik._planning.bounds import Bounds
from autolik._planning.simulation import simulate, with_responses
from autolik._problem.problem import Problem
from autolik._report import export
from autolik._report.table import Summarised, Table
from autolik._seeds import generator
from autolik._signatures import arguments, call_by_name
from autolik._types import Floats
from autolik.estimators import Estimator

_SHOWN = ["estimator", "parameter", "n", "bias", "variance", "mse", "crlb", "efficiency", "coverage", "failed"]
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, repr=False, eq=False)
class Study(Summarised):
    """The result of `study`."""

    rows: list[dict[str, Any]]
    """The rows of `to_frame`."""
    estimates: dict[tuple[str, int], dict[str, Floats]]
    """By estimator and sample size: every replicate's estimate of each flat parameter, NaN where it failed."""

    def to_frame(self) -> pd.DataFrame:
        """A row for each estimator, free parameter and sample size. ``_se`` marks a Monte Carlo error."""
        return export.to_frame(Axes(), {name: [row[name] for row in self.rows] for name in self.rows[0]})

    def summary(self) -> Table:
        replicates = self.rows[0]["replicates"]
        return Table.of(f"{replicates:,} replicates", _SHOWN, [[row[name] for name in _SHOWN] for row in self.rows])


def study(
    model: Model,
    truth: Mapping[str, Any],
    *,
    n: int | Sequence[int] | None = None,
    data: Any = None,
    columns: Mapping[str, Any] | None = None,
    replicates: int = 10_000,
    fixed: Any = None,
    estimators: Mapping[str, Estimator | Callable[..., Any]] | None = None,
    level: float = 0.95,
    seed: Any = None,
) -> Study:
    """Simulate datasets from the truth, estimate from each, and set the errors beside the Cramér-Rao bound.

    Parameters
    ----------
    n, data, columns
        One sample size or several, or else the covariates.
    fixed
        The parameters that are known: a list of names, or a mapping to their values.
    estimators
        Others besides ``"mle"``, by name: from `autolik.estimators`, or any JAX function that takes one dataset's
        columns by name and returns parameters by name.
    level
        That of the Wald intervals whose coverage is counted.
    """
    if not isinstance(replicates, int | np.integer) or replicates < 2:
        raise ValueError(f"replicates must be a whole number from 2 up, not {replicates!r}")
    if not isinstance(estimators or {}, Mapping):
        raise ValueError("estimators must map names to estimators, as in {'moments': al.estimators.moments()}")
    known = model._truth("a study", truth, n, data, columns, fixed)
    if known.batched:
        raise ValueError("a study takes one value of each parameter as the truth")
    layout, (point,), rng = known.layout, known.point, generator(seed)
    sizes = [None] if n is None else np.atleast_1d(n).tolist()
    bounds = Bounds.of(known, None if n is None else sizes, rng, lenient=True).information.inverse

    rows, found = [], {}
    for size, bound in zip(sizes, bounds, strict=True):
        responses = simulate(known.design, known.response, known.point, size, replicates, rng, known.free)
        problem = with_responses(known.design, responses)
        estimates = fit_from(problem, np.tile(known.start(point), (replicates, 1)), known.free)
        mle = Fit._of(problem, estimates, Axes.numbered(replicates))
        low, high = intervals.wald(mle._estimates.shown, mle._estimates.errors, level)
        covered = ((low <= point) & (point <= high)).astype(float)  # a fit with no interval is a miss
        results = {"mle": mle._estimates.shown} | {name: _apply(one, mle) for name, one in (estimators or {}).items()}
        count = round(problem.batch.lengths.mean())
        for name, values in results.items():
            found[name, count] = dict(zip(layout.labels, values.T, strict=True))
            for i in np.flatnonzero(known.free & ((name == "mle") | ~np.isnan(values).all(0) | np.isnan(values).all())):
                hits = covered[:, i] if name == "mle" else np.zeros(0)
                labels = {"estimator": name, "parameter": layout.labels[i], "n": count, "truth": point[i]}
                errors, mle_errors = values[:, i] - point[i], results["mle"][:, i] - point[i]
                rows.append(labels | _measures(errors, mle_errors, bound[i, i], hits))
    rows.sort(key=lambda row: (list(results).index(row["estimator"]), layout.labels.index(row["parameter"])))
    return Study(rows, found)


def _apply(estimator: Estimator | Callable[..., Any], mle: Fit) -> Floats:
    if not isinstance(estimator, Estimator):
        return _vectorise(estimator, mle._problem)
    if estimator._pools(mle):
        raise ValueError(
            "in a study, James-Stein needs an array parameter: a scalar would borrow from the other replicates"
        )
    return estimator._flat(mle)


def _vectorise(function: Callable[..., Any], problem: Problem) -> Floats:
    if problem.declaration.expected or problem.declaration.parts:
        raise ValueError("an estimator that is a function needs one table of a fixed length, which this model lacks")
    batch, names = problem.batch, list(problem.batch.row_shapes)
    taken = list(arguments(function, "an estimator")[0])

    def of_dataset(own: dict[str, jax.Array]) -> jax.Array:
        columns = {name: jax.numpy.asarray(np.array(column, float)) for name, column in batch.shared.items()} | own
        if len(taken) == 1 and taken[0] not in names:  # it takes the dataset whole, in the form that `fit` does
            whole = columns if len(names) > 1 else columns[names[0]]
            return flatten_returned(function(whole), "an estimator", problem.layout)
        return flatten_returned(call_by_name(function, "an estimator", **columns), "an estimator", problem.layout)

    at_once = max(1, _VALUES_AT_ONCE // int(batch.lengths[0]))
    with own_settings():
        own = {name: batch.column(name) for name in batch.own}
        return np.asarray(jax.jit(lambda own: jax.lax.map(of_dataset, own, batch_size=at_once))(own))


def _measures(errors: Floats, mle_errors: Floats, bound: float, covered: Floats) -> dict[str, Any]:
    """Over the replicates that gave an estimate, so that mse = variance + bias² exactly."""
    bias, bias_se = _mean(errors)
    (variance, variance_se), (mse, mse_se) = _mean((errors - bias) ** 2), _mean(errors**2)
    coverage, coverage_se = _mean(covered)
    precision = 1 / mse if mse else np.inf
    return {
        "bias": bias,
        "variance": variance,
        "mse": mse,
        "crlb": bound,
        "efficiency": bound * precision,
        "relative_efficiency": _mean(mle_errors**2)[0] * precision,
        "coverage": coverage,
        "failed": int((~np.isfinite(errors)).sum()),
        "replicates": len(errors),
        "bias_se": bias_se,
        "variance_se": variance_se,
        "mse_se": mse_se,
        "efficiency_se": bound * precision**2 * mse_se,
        "coverage_se": coverage_se,
    }


def _mean(values: Floats) -> tuple[float, float]:
    """The mean of what is known, and its standard error."""
    known = values[np.isfinite(values)]
    return (float(known.mean()), float(known.std(ddof=1) / np.sqrt(len(known)))) if len(known) > 1 else (np.nan, np.nan)
