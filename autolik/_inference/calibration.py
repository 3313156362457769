"""P-values by simulation: (1 + k) / (1 + B), if k of B replicates are as extreme (Davison and Hinkley, 1997)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from autolik._arrays import put, take
from autolik._data.batch import FREQUENCY
from autolik._data.levels import arranged, gathered
from autolik._declaration.response import Response
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.fit import Options, fit
from autolik._inference import hypotheses
from autolik._inference.bootstrap import Bootstrap, refits
from autolik._inference.hypotheses import Statistic
from autolik._inference.maximum import Maximum
from autolik._inference.nulls import Null
from autolik._problem.problem import Problem
from autolik._types import Floats
from autolik._warning import warn, warn_of_nan

_TIE = 1e-6  # relative, between statistics that differ only by where their searches stopped
_MOST_FAILED = 0.1
_HARMLESS = 0.005  # a share of failed replicates that passes without a word
_MOST_ROWS = 2**24  # that frequencies are written out to


@np.errstate(invalid="ignore")
def simulated_pvalue(
    plan: Bootstrap, observed: Floats, statistic: Callable[[Problem, Estimates], Floats], must_vary: bool = False
) -> Floats:
    """Large values are extreme. `statistic` is given one replicate of all the datasets after another."""
    found = refits(plan, statistic)[0].reshape(len(observed), -1)
    failed = np.isnan(found).sum(1) * ~np.isnan(observed)
    if (failed > _HARMLESS * plan.replicates).any():
        warn(f"{failed.sum():,} of {found.size:,} simulated datasets gave no statistic. Over a tenth gives NaN")
    tie = np.where(np.isinf(observed), 0, _TIE * (1 + abs(observed)))[:, None]
    chance = (1 + (found >= observed[:, None] - tie).sum(1)) / (1 + plan.replicates - failed)
    chance[np.isnan(observed) | (failed > _MOST_FAILED * plan.replicates)] = np.nan
    constant = must_vary & ~np.isnan(chance) & ~(abs(found - observed[:, None]) > 100 * tie).any(1)
    warn_of_nan("the p-value", {"the statistic is the same in every dataset, since the fit makes it so": constant})
    return np.where(constant, np.nan, chance)


def simulated_test(plan: Bootstrap, null: Null, method: str, side: int) -> tuple[Floats, Floats]:
    """The statistic and its p-value, from data that are drawn at the maximum under the null."""

    def of(problem: Problem, estimates: Estimates) -> tuple[Statistic, Floats]:
        """And what is ranked: in a one-sided test, the signed root."""
        held = null.repeated(len(problem) // len(plan.problem))
        if method == "wald":
            found = hypotheses.wald(estimates, held)
        else:
            found = (hypotheses.score if method == "score" else hypotheses.likelihood_ratio)(
                Maximum(problem, estimates), held
            )
        return found, side * hypotheses.direction(estimates, held) * np.sqrt(found.value) if side else found.value

    def of_replicates(problem: Problem, estimates: Estimates) -> Floats:
        if is_rugged:
            fresh = _fit_afresh(problem, estimates)
            put(estimates, higher := fresh.merit > estimates.merit, take(fresh, higher))
        return np.nan_to_num(of(problem, estimates)[1], nan=np.nan if method != "lr" or not is_rugged else 0.0)

    under_null, (found, ranked) = null.fit(Maximum(plan.problem, plan.estimates)), of(plan.problem, plan.estimates)
    # A parameter with no effect under the null, such as the place of a peak, has a maximum at every bump of the noise.
    is_rugged = bool((under_null.status == Status.SINGULAR).any())
    warn_of_nan("the p-value", found.faults)
    statistic, lost = found.unless(found.faults), (under_null.status >= Status.NOT_CONVERGED)[:, None]
    truth = plan.estimates._replace(
        estimate=under_null.evaluable, no_estimate=np.broadcast_to(lost, plan.estimates.last.shape)
    )
    plan = replace(plan, problem=written_out(plan.problem), estimates=truth)
    return statistic, simulated_pvalue(plan, np.where(np.isnan(statistic), np.nan, ranked), of_replicates)


def simulated_comparison(
    plan: Bootstrap, larger: Problem, estimates: Estimates, found: Statistic
) -> tuple[Floats, Floats]:
    """The likelihood ratio and its p-value, from data that the smaller model draws and that both are fitted to."""
    plan, larger = replace(plan, problem=written_out(plan.problem)), written_out(larger)
    drawn, taken = (Response.of(one.declaration.pooled, "replicates=").names for one in (plan.problem, larger))
    names = dict(zip(taken, drawn, strict=False))
    if len(drawn) != len(taken) or not all(
        np.array_equal(larger.batch.rows(own), plan.problem.batch.rows(other), equal_nan=True)
        for own, other in names.items()
    ):
        raise ValueError("replicates= needs both fits to have the same rows, in the same order")

    def of_replicates(problem: Problem, smaller: Estimates) -> Floats:
        at = np.tile(np.arange(len(larger)), len(problem) // len(larger))
        batch = replace(larger.batch.copies(len(at)) if len(larger) == 1 else larger.batch[at], single=False)
        batch = batch.with_rows({own: problem.batch.rows(other)[None] for own, other in names.items()})
        return np.maximum(
            2 * (_fit_afresh(replace(larger, batch=batch), take(estimates, at)).objective - smaller.objective), 0
        )

    warn_of_nan("the p-value", found.faults)
    statistic = found.unless(found.faults)
    return statistic, simulated_pvalue(plan, statistic, of_replicates)


def _fit_afresh(problem: Problem, like: Estimates) -> Estimates:
    """With the same entries fixed, and with the whole search of a fit that is given no start."""
    fixed = {problem.layout.labels[at]: like.last[:, at] for at in np.flatnonzero(~like.free[0])}
    return fit(problem, Options(fixed=fixed or None))[0].without_levels


def written_out(problem: Problem) -> Problem:
    """With a row for each observation, in place of frequencies, so that each can be drawn by itself."""
    batch = problem.batch
    if FREQUENCY not in batch.row_shapes:
        return problem
    counts = np.nan_to_num(batch.rows(FREQUENCY).astype(float), posinf=0).clip(0)
    if (counts % 1).any() or counts.sum() > _MOST_ROWS:
        raise ValueError(
            f"a simulation draws each observation, so frequency= must have whole numbers, up to {_MOST_ROWS:,} in all"
        )
    lengths = np.bincount(np.repeat(np.arange(len(batch)), batch.lengths), counts, len(batch)).astype(int)
    batch = gathered(batch.without([FREQUENCY]), np.repeat(np.arange(len(counts)), counts.astype(int)), lengths)
    groupings = problem.declaration.groupings
    return replace(problem, batch=arranged(batch, groupings) if groupings else batch, checksums=None)
