"""What a status means for one fit, in plain words."""

import numpy as np

from autolik._data.axes import Axes
from autolik._inference.estimates import Estimates
from autolik._inference.sample import Sample
from autolik._parameters.layout import Layout
from autolik._search.outcome import Status
from autolik._types import Floats, Mask

STATUS_NAMES = np.array([status.name.lower() for status in Status])


def tally(estimates: Estimates) -> str:
    counts = np.bincount(estimates.status, minlength=len(Status))
    return ", ".join(f"{count:,} {name}" for name, count in zip(STATUS_NAMES, counts, strict=True) if count)


def explain_batch(estimates: Estimates, layout: Layout, sample: Sample | None, axes: Axes) -> str:
    """The first dataset with each status stands for the others."""
    lines = [f"{len(estimates.status):,} fits: {tally(estimates)}."]
    for status, first, count in zip(*np.unique(estimates.status, return_index=True, return_counts=True), strict=True):
        if status != Status.CONVERGED:
            place = ", ".join(map(str, np.unravel_index(first, axes.shape)))
            lines.append(f"fits[{place}], the first of {count:,}: {explain(estimates, int(first), layout, sample)}")
    return "\n\n".join(lines)


def explain(estimates: Estimates, dataset: int, layout: Layout, sample: Sample | None) -> str:
    status, last = Status(estimates.status[dataset]), estimates.last[dataset]
    lost, flagged = estimates.no_estimate[dataset], estimates.no_error[dataset]

    def names(mask: Mask, values: Floats | None = None) -> str:
        found = [layout.labels[i] + ("" if values is None else f" = {values[i]:.6g}") for i in np.flatnonzero(mask)]
        return ", ".join(found[:10]) + (f" and {len(found) - 10} more" if len(found) > 10 else "")

    match status:
        case Status.CONVERGED:
            text = "the estimates are a regular local maximum. If the likelihood may have others, try restarts=."
        case Status.BOUNDARY:
            bound = (
                names(flagged, estimates.estimate[dataset]) or "the last weight of a simplex, or where two entries meet"
            )
            text = (
                f"the maximum is on a bound of the domain, at {bound}. No standard error applies there, and the other "
                "errors take that value as known. A simpler model may do: pass the value in fixed=."
            )
        case Status.NONREGULAR:
            text = (
                f"the maximum is at a kink or at the edge of the support in {names(flagged)}. The estimates stand, but "
                "the Cramér-Rao bound does not apply there. Use a bootstrap or a simulation for the uncertainty."
            )
        case Status.SINGULAR:
            text = (
                f"the data do not identify {names(lost)}: other values fit exactly as well. Look for collinear or "
                "constant covariates and redundant parameters, and remove one or hold it with fixed=."
            )
        case Status.NO_MAXIMUM if estimates.unbounded[dataset]:
            text = (
                f"the likelihood grows without limit, and the search stopped at {names(lost, last)}. A scale may be "
                "shrinking onto equal values, or an edge of the support closing on an observation. Check the data, "
                "narrow the domains, or add a log_prior."
            )
        case Status.NO_MAXIMUM:
            text = (
                f"the likelihood keeps rising as the search runs away in {names(lost)}. In a regression this is "
                "separation, which firth=True overcomes; otherwise a limiting, simpler model fits best. You can also "
                "hold what is concerned with fixed=, or add a log_prior."
            )
        case Status.NOT_CONVERGED:
            text = (
                f"the search stopped at {names(estimates.free[dataset], last)} without finding a maximum. Try a better "
                "start= or restarts=, and look for terms of the density that cancel."
            )
        case Status.BAD_START if np.isnan(last).any():
            text = "this dataset's start or fixed values are missing or outside their domains."
        case Status.BAD_START:
            text = (
                f"the log-likelihood is not finite at the start ({names(np.ones_like(lost), last)}), nor at any other "
                "point tried. Check that every observation is inside the density's support, or give a start=."
            )
        case Status.INVALID_DATA:
            text = f"{sample.complaint(dataset) if sample else 'the data have a missing or unusable value'}."
    return f"{STATUS_NAMES[status]}: {text}"
