"""Tests of the whole law, whose p-values come from refits to simulated data (Stute, Manteiga and Quindimil, 1993).

Under the model, u = F(y) is uniform. Two statistics measure the distance D(u) of its empirical distribution from that:
Kolmogorov's, max |D|, and Anderson and Darling's (1952), n ∫ D² / (u (1 - u)) du. A count or a censored response is
spread evenly over its step of F (Czado, Gneiting and Held, 2009). Pearson's is the sum of the squares of his residuals.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr

from autolik._arrays import in_groups, starts_of
from autolik._core.tile import Tile
from autolik._data.axes import Axes
from autolik._data.batch import FREQUENCY
from autolik._declaration.response import Response
from autolik._declaration.uncensored import recorded_ranges
from autolik._fitting.estimates import Estimates
from autolik._inference.bootstrap import Bootstrap
from autolik._inference.calibration import simulated_pvalue, written_out
from autolik._inference.prediction.laws import Fault, has_tails
from autolik._inference.prediction.reading import Asked
from autolik._inference.prediction.residuals import Steps, standardised
from autolik._inference.prediction.rows import Predictor
from autolik._law.summaries import Tails
from autolik._problem.problem import Problem
from autolik._problem.series import filtered
from autolik._types import Floats, Ints, Mask, Row
from autolik.special._normal import log_ndtr

TITLES = {"anderson": "Anderson-Darling", "kolmogorov": "Kolmogorov-Smirnov", "pearson": "Pearson"}

_FEATURE = "a goodness of fit"
_NO_WIDTH = 1e-9  # of a step, which is then a jump
_VALUES_AT_ONCE = 2**20
_QUANTILES, _WIDEST_SCORE = 512, 6.0  # between which a normal score is good to about 1e-4
_NODES = 4  # between two corners of D


def goodness_of_fit(plan: Bootstrap, statistic: str) -> tuple[Floats, Floats]:
    """The statistic and its p-value."""
    declaration, plan = plan.problem.declaration, replace(plan, problem=written_out(plan.problem))
    if declaration.parts:
        declaration.require_rows(_FEATURE)
    if declaration.groupings:
        raise ValueError(
            f"{_FEATURE} takes the rows to be independent, and with per= they are not. Look at residuals() and effects"
        )
    if statistic == "pearson" and declaration.censoring:
        raise ValueError("a censored response has no distance from its mean: use statistic='anderson'")
    if declaration.censored:
        raise ValueError(f"{_FEATURE} needs to know how data come to be censored: use censored(at=..., below=...)")
    observed = _statistic(plan.problem, plan.estimates, statistic, report=True)
    simulated = plan.estimates._replace(
        estimate=plan.estimates.evaluable, no_estimate=np.isnan(plan.estimates.last + observed[:, None])
    )
    plan = replace(plan, estimates=simulated)
    of_replicates = _of_replicates if _is_quick(plan.problem) and statistic != "pearson" else _statistic
    return observed, simulated_pvalue(plan, observed, partial(of_replicates, statistic=statistic), must_vary=True)


def _is_quick(problem: Problem) -> bool:
    declaration = problem.declaration
    if declaration.state:
        return False
    response = Response.of(declaration.pooled, _FEATURE)
    has_covariates = problem.pooled.likelihood.density.data.keys() > {*response.names}
    return not (response.support.discrete or declaration.censoring) and (has_tails(response) or not has_covariates)


@np.errstate(all="ignore")
def _of_replicates(problem: Problem, estimates: Estimates, statistic: str) -> Floats:
    """Simulated data lie in the bulk of a law that has been checked, so one tail of whole datasets will do."""
    point, found = Predictor.of(problem.declaration, problem.layout, estimates, {}).point, np.empty(len(problem))
    response, lengths = Response.of(problem.declaration.pooled, _FEATURE), problem.batch.lengths
    options: Any = {"response": response, "costly": not has_tails(response)}
    sizes = np.ceil(np.log2(np.maximum(lengths, 1)))  # the results of one call are all as long
    for size in np.unique(sizes):
        at = np.flatnonzero(sizes == size)
        below = problem.pooled[at].flat.run(_log_below, point[at], longest=int(2**size), **options)
        below = below[:, : max(lengths[at].max(), 1)]
        found[at] = _of_points(below, np.log(-np.expm1(below)), ~np.isnan(below), statistic == "anderson")
    return np.where(np.isnan(point).any(1), np.nan, found)


def _log_below(tile: Tile, point: jax.Array, *, response: Response, longest: int) -> jax.Array:
    """log F(y), or NaN in a row that does not count. With no formula, F is interpolated between quantiles."""

    def of_row(point: jax.Array, row: Row) -> jax.Array:
        law, y = response.law(tile.likelihood, point, row), row[response.names[0]].reshape(())
        return law.logcdf(y) if law.logcdf else Tails()(law, y, "adaptive").values[0]

    def of_dataset(point: jax.Array, columns: Row) -> jax.Array:
        if has_tails(response):
            return jax.vmap(of_row, (None, 0))(point, columns)
        law = response.law(tile.likelihood, point, {name: column[0] for name, column in columns.items()})
        scores = np.linspace(-_WIDEST_SCORE, _WIDEST_SCORE, _QUANTILES)
        return log_ndtr(
            jnp.interp(columns[response.names[0]].ravel(), law.quantiles(jnp.asarray(ndtr(scores))).values, scores)
        )

    found = jnp.where(tile.rows.weights() > 0, jax.vmap(of_dataset)(point, tile.rows.each(dict)), np.nan)[:, :longest]
    return jnp.pad(found, [(0, 0), (0, longest - found.shape[1])], constant_values=np.nan)


def _statistic(problem: Problem, estimates: Estimates, statistic: str, report: bool = False) -> Floats:
    problem = filtered(problem, estimates.evaluable)
    predictor, batch = Predictor.of(problem.declaration, problem.layout, estimates, {}), problem.batch
    response, rows = predictor.response(_FEATURE), Asked(batch, np.arange(len(batch)), Axes()).rows(predictor)
    low, high = recorded_ranges(problem.declaration, batch)
    if FREQUENCY in batch.row_shapes:
        low = np.where(batch.rows(FREQUENCY) > 0, low, np.nan)
    if statistic == "pearson":
        residuals, fault = standardised(rows, response, low, scaled=True)
        fault = np.where(np.isnan(low), Fault.MISSING, fault)
        found = np.bincount(rows.datasets, np.where(fault, 0.0, residuals) ** 2, len(batch))
    else:
        steps = Steps.of(rows, response, low, high)
        found, fault = _distances(steps, batch.lengths, statistic == "anderson"), steps.fault
    if report:
        rows.report(fault, "the statistic")
    lost = np.bincount(rows.datasets, (fault != Fault.NONE) & (fault != Fault.MISSING), len(batch)) > 0
    return np.where(lost | np.isnan(predictor.point).any(1), np.nan, found)


@np.errstate(all="ignore")
def _distances(steps: Steps, lengths: Ints, weighted: bool) -> Floats:
    exact, firsts, found = np.array_equal(steps.start, steps.stop, equal_nan=True), starts_of(lengths), []
    for some in in_groups(np.arange(len(lengths)), _VALUES_AT_ONCE // int(lengths.max())):
        positions = np.arange(lengths[some].max(initial=1))
        at = np.minimum(firsts[some, None] + positions, len(steps.fault) - 1)
        counts = (positions < lengths[some, None]) & (steps.fault[at] == Fault.NONE)
        if exact:
            found.append(_of_points(steps.stop[at, 0], steps.stop[at, 1], counts, weighted))
        else:
            found.append(_of_steps(np.exp(steps.start[at, 0]), np.exp(steps.stop[at, 0]), counts, weighted))
    return np.concatenate(found)


def _of_points(log_below: Floats, log_above: Floats, counts: Mask, weighted: bool) -> Floats:
    n, ranks = counts.sum(1, keepdims=True), np.arange(counts.shape[1])
    below = np.sort(np.where(counts, log_below, np.nan), 1)
    if not weighted:
        return 0.5 / n[:, 0] + abs(np.exp(below) - (ranks + 0.5) / n).max(1, where=ranks < n, initial=0)
    above = np.sort(np.where(counts, log_above, np.nan), 1)
    return -n[:, 0] - ((below + above) * (2 * ranks + 1)).sum(1, where=ranks < n) / n[:, 0]


def _of_steps(start: Floats, stop: Floats, counts: Mask, weighted: bool) -> Floats:
    """D is linear between the ends of the steps, at which it may jump."""
    n, wide = counts.sum(1, keepdims=True), counts & (stop - start > _NO_WIDTH)
    rate, none = np.where(wide, 1 / (stop - start), 0.0) / n, np.zeros(n.shape)
    corners = np.hstack([none, np.where(counts, start, 1.0), np.where(counts, stop, 1.0), none + 1])
    bends, jumps = np.hstack([none, rate, -rate, none]), np.hstack([none, (counts & ~wide) / n, 0 * rate, none])
    order = np.argsort(corners, 1)
    corners, bends, jumps = (np.take_along_axis(part, order, 1) for part in (corners, bends, jumps))
    widths = np.diff(corners)
    rises = (np.cumsum(bends, 1)[:, :-1] - 1) * widths
    last = np.cumsum(rises + jumps[:, :-1], 1)
    if not weighted:
        return np.maximum(abs(last), abs(last - rises)).max(1, where=widths > 0, initial=0)
    total = np.zeros(len(n))
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        u, gap = corners[:, 1:] - widths * (1 - node) / 2, last - rises * (1 - node) / 2
        total += weight / 2 * (widths * gap**2 / (u * (1 - u))).sum(1, where=(u > 0) & (u < 1))
    return n[:, 0] * total
