"""What a status means for one fit, in plain words. Advice is given only where this model and these data allow it."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from autolik._data.axes import Axes
from autolik._data.batch import FREQUENCY
from autolik._declaration.groups import MOST_NODES
from autolik._declaration.response import Response
from autolik._fitting.diagnosis.examination import MOST_EVOLVED
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.firth import response_for
from autolik._fitting.groups.levels import Levels
from autolik._parameters.domains import Ordered
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask

STATUS_NAMES = np.array([status.name.lower() for status in Status])

_OF_LEVELS = {
    Status.NOT_CONVERGED: "no mode of {name} was found for {where}, so the likelihood is not known. Look at those rows "
    "for a kink or an edge of the support, or give a start=.",
    Status.NO_MAXIMUM: "{name} has no maximum for {where}, as when all of a level's outcomes are alike. It is NaN only "
    "there. A law in random= would hold it.",
    Status.SINGULAR: "the data do not identify {name} for {where}, so it is NaN there. A level may have too few rows, "
    "or another parameter may do the same job.",
    Status.BOUNDARY: "{name} is on a bound of its domain for {where}. No standard error applies there.",
}


def tally(estimates: Estimates) -> str:
    counts = np.bincount(estimates.status, minlength=len(Status))
    return ", ".join(f"{count:,} {name}" for name, count in zip(STATUS_NAMES, counts, strict=True) if count)


def explain_batch(
    estimates: Estimates, layout: Layout, problem: Problem | None, axes: Axes, levels: Mapping[str, Levels]
) -> str:
    """The first dataset with each status stands for the others."""
    lines = [f"{len(estimates.status):,} fits: {tally(estimates)}."]
    for status, first, count in zip(*np.unique(estimates.status, return_index=True, return_counts=True), strict=True):
        if status != Status.CONVERGED:
            place = ", ".join(map(str, np.unravel_index(first, axes.shape)))
            text = explain(estimates, int(first), layout, problem, levels)
            lines.append(f"fits[{place}], the first of {count:,}: {text}")
    return "\n\n".join(lines)


def explain(
    estimates: Estimates, dataset: int, layout: Layout, problem: Problem | None, levels: Mapping[str, Levels]
) -> str:
    status, last = Status(estimates.status[dataset]), estimates.last[dataset]
    lost, flagged = estimates.no_estimate[dataset], estimates.no_error[dataset]

    def names(mask: Mask, values: Floats | None = None) -> str:
        found = [layout.labels[i] + ("" if values is None else f" = {values[i]:.6g}") for i in np.flatnonzero(mask)]
        return ", ".join(found[:10]) + (f" and {len(found) - 10} more" if len(found) > 10 else "")

    remarks = [one for name in levels for one in _of_levels(name, levels[name][np.array([dataset])], status)]
    match status:
        case _ if remarks and (status == Status.NOT_CONVERGED or not flagged.any()):
            text = remarks.pop(0)
        case Status.NOT_CONVERGED if estimates.groups and estimates.groups.shift[dataset]:
            text = (
                f"even {estimates.groups.nodes[dataset]} nodes do not resolve the integral over the effects, at "
                f"{names(estimates.free[dataset], last)}. The spread may be running away, as it does if each level has "
                "only one outcome, or the density may have a kink. To accept an approximation, give nodes=."
            )
        case Status.CONVERGED:
            text = "the estimates are a regular local maximum. If the likelihood may have others, try restarts=."
        case Status.BOUNDARY if flagged.any():
            text = (
                f"the maximum is on a bound of the domain, at {names(flagged, estimates.estimate[dataset])}. No "
                "standard error applies there, and the other errors take that as known. A simpler model may do: write "
                "the density for that limit, or, if it can be evaluated there as it is, pass the value in fixed=."
            )
        case Status.BOUNDARY:
            tied = " or ".join(f"{name} stops being {d.describe()}" for name, d, _ in layout if name in layout.tied)
            text = (
                f"the maximum is on the edge of the domain, where {tied}. The errors take that edge as known. A "
                "simpler model may do, with fewer categories, components or dimensions."
            )
        case Status.NONREGULAR:
            text = (
                "the maximum is at a kink or at the edge of the support. The estimates stand, but the Cramér-Rao bound "
                f"does not apply in {names(flagged)}.{_without_errors(problem)}"
            )
        case Status.SINGULAR:
            text = (
                f"the data do not identify {names(lost)}: other values fit exactly as well. Look for collinear or "
                "constant covariates and redundant parameters, and remove one or hold it with fixed=."
            )
        case Status.NO_MAXIMUM if estimates.unbounded[dataset]:
            text = (
                f"the likelihood grows without limit, and the search stopped at {names(lost, last)}. A scale may be "
                "shrinking onto equal values, or an edge of the support closing on an observation. Check the data, or "
                f"keep that parameter away with al.interval, fixed= or {_prior(problem)}."
            )
        case Status.NO_MAXIMUM:
            text = (
                f"the likelihood keeps rising as the search runs away in {names(lost)}, so a limiting, simpler model "
                f"fits best.{_against_runaway(lost, layout, problem)} You can hold what is concerned with fixed=, or "
                f"with {_prior(problem)}."
            )
        case Status.NOT_CONVERGED:
            text = (
                f"the search stopped at {names(estimates.free[dataset], last)} without finding a maximum. Try another "
                "start=, none, or restarts=. If it stops at the same place, the density or its derivatives "
                "cannot be computed well there: look for terms that cancel or overflow, and centre and scale the data."
            )
            if layout.size > MOST_EVOLVED:
                text += f" With over {MOST_EVOLVED} parameters, a kink or an edge of the support also ends so."
        case Status.BAD_START if np.isnan(last).any():
            text = "this dataset's start or fixed values are missing or outside their domains."
        case Status.BAD_START:
            text = (
                f"the log-likelihood is not finite at the start ({names(np.ones_like(lost), last)}), nor at any other "
                "point tried. Check that every observation is inside the density's support, or give a start=."
            )
        case Status.INVALID_DATA:
            text = f"{complaint(problem, dataset) if problem else 'the data have a missing or unusable value'}."
    return f"{STATUS_NAMES[status]}: {' Also, '.join([text, *remarks])}"


def _of_levels(name: str, levels: Levels, status: Status) -> Iterator[str]:
    for kind, text in _OF_LEVELS.items():
        labels = levels.labels[levels.status == kind].tolist()
        if labels and (kind == status if max(kind, status) >= Status.NOT_CONVERGED else True):
            more = f" and {len(labels) - 10:,} more" if len(labels) > 10 else ""
            where = f"{' and '.join(levels.domain.per)} = {', '.join(map(repr, labels[:10]))}{more}"
            yield text.format(name=name, where=where)


def doubt_of_quadrature(estimates: Estimates) -> str:
    if not estimates.groups or not (shift := estimates.groups.shift * estimates.is_maximum).any():
        return ""
    some = f" in {np.count_nonzero(shift):,} of {len(shift):,} fits" if len(shift) > 1 else ""
    return (
        f"the integral over the effects is not accurate{some}: a finer rule moves an estimate by up to "
        f"{shift.max():.2g} standard errors. "
        + (
            "No finer rule is known"
            if estimates.groups.nodes.max() > MOST_NODES
            else "With one grouping, leave out nodes="
        )
    )


def complaint(problem: Problem, dataset: int) -> str:
    return problem.fault(dataset) or "it has an infinite value that the density cannot take"


def _prior(problem: Problem | None) -> str:
    return "a stronger log_prior" if problem and problem.declaration.log_prior else "a log_prior"


def _without_errors(problem: Problem | None) -> str:
    if problem is None:
        return ""
    method = "profile" if problem.declaration.joint else "bootstrap"
    advice = f" At a kink, ci(method={method!r}) gives intervals. At an edge or a jump it does not"
    if FREQUENCY not in problem.batch.row_shapes and _allows(lambda: Response.of(problem.declaration, "")):
        return f"{advice}, but bootstrap(kind='parametric') shows how the estimates vary."
    return f"{advice}: fit simulated datasets to see how the estimates vary."


def _against_runaway(lost: Mask, layout: Layout, problem: Problem | None) -> str:
    if any(isinstance(domain, Ordered) and lost[span].any() for _, domain, span in layout):
        return " If these are the cuts between categories, merge any category that was never seen with its neighbour."
    if problem is None or layout.bounds.bounded[lost].any():
        return ""
    model = problem.declaration
    if _allows(lambda: response_for(problem, "")):
        discrete = all(domain.discrete for domain in model.response.values())
        return " In a regression this is separation, which firth=True overcomes." if discrete else ""
    if problem.is_plain and not (model.joint or model.censored or model.has_latent):
        return " In a regression this is separation, which firth=True overcomes once the model has a response=."
    return ""


def _allows(check: Callable[[], object]) -> bool:
    try:
        check()
    except ValueError:
        return False
    return True
