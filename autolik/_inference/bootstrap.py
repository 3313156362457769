"""Refits to resampled or simulated data (Efron, 1979). A resample is a column of frequencies: no rows are copied."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle

import numpy as np

from autolik._arrays import in_groups, join, take
from autolik._data.batch import CLUSTER, FREQUENCY, WEIGHTS, Batch
from autolik._data.parts import part_lengths
from autolik._declaration.response import Response
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.fit import fit_from
from autolik._inference import covariance
from autolik._inference.bias import cox_snell
from autolik._inference.by_group import Units
from autolik._inference.digest import Digest, digest
from autolik._inference.method import Method
from autolik._inference.premises import AT_EDGE, at_edge
from autolik._planning.draws import draw
from autolik._planning.replicas import replicas
from autolik._planning.simulation import draw_groups
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints
from autolik._warning import warn_of_nan

_VALUES_AT_ONCE = 2**23
_MATRIX_ENTRIES = 2**24  # refits times the entries of a matrix, at once


@dataclass(frozen=True)
class Bootstrap:
    problem: Problem  # with its clusters, if those are what is drawn
    estimates: Estimates
    method: Method
    replicates: int
    kind: str
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.problem.declaration.require_row_scores("the bootstrap")
        if self.kind != "parametric":
            self.problem.declaration.require_independent_rows("resampling", ". Use kind='parametric'")
            covariance.require_spread(self.problem, "resampling")
        if not isinstance(self.replicates, int | np.integer) or self.replicates < 1:
            raise ValueError(f"replicates must be a positive whole number, not {self.replicates!r}")

    def __getitem__(self, datasets: Ints) -> Bootstrap:
        return replace(self, problem=self.problem[datasets], estimates=take(self.estimates, datasets))

    def fits(self) -> tuple[Estimates, Digest]:
        """The refits, with only those numbers that hold, and a digest of each resample."""
        found, digests = refits(self, lambda problem, fits: (covariance.by_default(problem, fits), digest(problem)))[0]
        if (
            self.kind == "clusters" and CLUSTER in self.problem.batch.row_shapes
        ):  # a refit's own errors would take its rows to be independent
            found = found._replace(covariance=found.covariance * np.nan, inverse_information=found.bound)
        if self.kind == "parametric":
            return found, digests
        edge = at_edge(self.problem, self.estimates)
        warn_of_nan("an estimate of the refits", {AT_EDGE: edge.any(1)})
        return found._replace(no_estimate=found.no_estimate | np.repeat(edge, self.replicates, 0)), digests


def refits[T](plan: Bootstrap, kept: Callable[[Problem, Estimates], T]) -> tuple[T, Floats]:
    """What is kept of each dataset's replicates, one dataset after another, and how many units each draws from."""
    problem, estimates, rng, parametric = plan.problem, plan.estimates, plan.rng, plan.kind == "parametric"
    batch, grouped = problem.batch, bool(problem.declaration.groupings)
    if parametric and problem.declaration.is_composite:
        return _refitted(plan, kept, partial(_replicas, plan)), np.full(len(batch), np.inf)
    cells = batch.cells()
    if not len(cells):
        raise ValueError("the data have no rows to resample")
    counts, datasets = _counts(cells), np.repeat(np.arange(len(batch)), batch.lengths)
    units = np.bincount(datasets, counts, len(batch))
    if parametric:
        response = Response.of(problem.declaration.pooled, "the parametric bootstrap")
        units = np.full(len(batch), np.inf)
        if (counts[counts > 0] != 1).any():
            raise ValueError(
                "the parametric bootstrap needs a row for each observation: repeat the rows, not frequency="
            )
    elif grouped:
        groups = Units.of(batch, counts > 0)
        units = groups.counts.astype(float)
    elif CLUSTER in cells.own:
        pairs = np.unique(np.stack([datasets, cells.column(CLUSTER)[:, 0]])[:, counts > 0], axis=1)
        units = np.bincount(pairs[0].astype(int), minlength=len(batch)).astype(float)
        batch = batch.without([CLUSTER])
    elif not np.allclose(counts, counts.round(), rtol=1e-9, atol=0):
        raise ValueError(
            "the bootstrap draws whole observations, but frequency= has fractions. Give sampling weights as weights="
        )

    def repeated(size: int) -> Batch:
        return replace(
            batch.copies(size) if len(batch) == 1 else batch[np.tile(np.arange(len(batch)), size)], single=False
        )

    def simulated(size: int) -> dict[str, Floats]:
        if grouped:
            whole = replace(problem, batch=repeated(size))
            columns = draw_groups(whole, response, np.tile(estimates.shown, (size, 1)), rng, estimates.free[0])
        else:
            point = np.repeat(estimates.shown, batch.lengths, 0)
            columns = draw(replace(problem, batch=cells).pooled, response, point, size, rng, estimates.free[0])
        columns = {name: values.swapaxes(0, 1) for name, values in columns.items()}
        return columns | ({} if counts.all() else {FREQUENCY: np.tile(counts, (size, 1))})

    def drawn(size: int) -> Batch:
        if grouped and not parametric:
            return groups.drawn(size, rng)
        columns = simulated(size) if parametric else {FREQUENCY: _resample(cells, counts, problem, size, rng)}
        return repeated(size).with_rows(columns)

    return _refitted(plan, kept, drawn), units


def _replicas(plan: Bootstrap, size: int) -> Batch:
    plan.problem.declaration.require_present("the parametric bootstrap")
    found = replicas(plan.problem, plan.estimates.shown, size, plan.rng, plan.estimates.free[0])
    return found[np.arange(len(found)).reshape(-1, size).T.ravel()]


def _refitted[T](plan: Bootstrap, kept: Callable[[Problem, Estimates], T], drawn: Callable[[int], Batch]) -> T:
    """`drawn` gives so many replicates, one of all the datasets after another."""
    problem, estimates, batch, parts = plan.problem, plan.estimates, plan.problem.batch, []
    start = np.where((estimates.status < Status.NOT_CONVERGED)[:, None], estimates.last, np.nan)
    room = min(
        _VALUES_AT_ONCE // (int(batch.lengths.sum()) or 1), _MATRIX_ENTRIES // (len(batch) * problem.layout.size**2)
    )
    for size in map(len, in_groups(np.arange(plan.replicates), room)):
        resampled = replace(problem, batch=drawn(size))
        found = fit_from(resampled, np.tile(start, (size, 1)), estimates.free[0], plan.method.estimator == "Firth")
        found = cox_snell(resampled, found)[0] if plan.method.estimator == "Cox-Snell" else found
        parts.append(kept(resampled, found.without_levels))
    order = np.arange(plan.replicates * len(batch)).reshape(plan.replicates, -1).T.ravel()
    return take(join(*parts), order)


def _counts(cells: Batch) -> Floats:
    """How many observations each row stands for."""
    columns = {name: cells.column(name).reshape(len(cells), -1) for name in cells.own}
    counts = np.nan_to_num(columns[FREQUENCY][:, 0].astype(float)) if FREQUENCY in columns else np.ones(len(cells))
    usable = ~np.any([np.isnan(column).any(1) for column in columns.values()], 0) & (counts > 0) & np.isfinite(counts)
    return counts * usable * (columns[WEIGHTS][:, 0] > 0 if WEIGHTS in columns else 1)


def _resample(cells: Batch, counts: Floats, problem: Problem, size: int, rng: np.random.Generator) -> Floats:
    """(replicates, all rows). Each part of a combined model is drawn from its own rows."""
    parts, batch = problem.declaration.leaves, problem.batch
    lengths = part_lengths(batch, len(parts)).ravel() if problem.declaration.parts else batch.lengths
    clusters = cells.column(CLUSTER)[:, 0] if CLUSTER in cells.own else None
    frequency = np.zeros((size, len(counts)))
    for end, length, part in zip(np.cumsum(lengths), lengths, cycle(parts)):
        redraw = _redraw_any_number if part.expected else _redraw
        rows = end - length + np.flatnonzero(counts[end - length : end])
        if not len(rows):
            continue
        if clusters is None:
            frequency[:, rows if len(rows) < length else slice(end - length, end)] = redraw(counts[rows], size, rng)
        else:
            labels, member = np.unique(clusters[rows], return_inverse=True)
            drawn = redraw(np.ones(len(labels)), size, rng)
            frequency[:, rows] = drawn[:, member] * counts[rows]
    return frequency


def _redraw_any_number(counts: Floats, size: int, rng: np.random.Generator) -> Ints:
    """As `_redraw`, but a Poisson number of times."""
    return rng.poisson(counts, (size, len(counts)))


def _redraw(counts: Floats, size: int, rng: np.random.Generator) -> Ints:
    """How often each item comes up when all are drawn again with replacement: (size, items)."""
    if (counts != 1).any():
        return rng.multinomial(round(counts.sum()), counts / counts.sum(), size)
    drawn = rng.integers(len(counts), size=(size, len(counts)))  # several times faster than the multinomial
    drawn += len(counts) * np.arange(size)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
