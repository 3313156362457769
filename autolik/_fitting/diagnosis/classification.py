"""From evidence to a status. The rule is the table in docs/statuses.md, and it evaluates nothing."""

from typing import NamedTuple

import numpy as np

from autolik._fitting.estimates import Estimates, Status
from autolik._types import Ints, Mask


class Evidence(NamedTuple):
    """What has been established about the point at which each search stopped."""

    # For each dataset
    pole: Mask  # the value grows without limit
    settled: Mask  # nothing is left to gain, and the coordinates that are not marked below are at a regular maximum
    # For each dataset and coordinate
    to_infinity: Mask  # the value rises, or holds, all the way there
    to_bound: Mask  # likewise
    unidentified: Mask  # other values fit as well
    rough: Mask  # at a kink, or at the edge of the support

    @classmethod
    def none(cls, free: Mask) -> Evidence:
        return cls(*np.zeros((2, len(free)), bool), *np.zeros((4, *free.shape), bool))

    @classmethod
    def behind(cls, estimates: Estimates) -> Evidence:
        """What a smooth search has established, for an examination to add to."""
        return cls(
            pole=estimates.unbounded,
            settled=estimates.status < Status.NOT_CONVERGED,
            to_infinity=estimates.no_estimate & (estimates.status == Status.NO_MAXIMUM)[:, None],
            to_bound=estimates.no_error & ~estimates.no_estimate,
            unidentified=estimates.no_estimate,
            rough=np.zeros_like(estimates.no_error),
        )


class Verdict(NamedTuple):
    """The fields of an `Estimates` that the evidence decides."""

    status: Ints
    unbounded: Mask
    no_estimate: Mask
    no_error: Mask


def classify(evidence: Evidence, free: Mask) -> Verdict:
    """The first line that holds gives the status."""
    pole, settled, to_infinity, to_bound, unidentified, rough = evidence
    rule = [
        (pole, Status.NO_MAXIMUM),
        (~settled, Status.NOT_CONVERGED),
        (to_infinity.any(1), Status.NO_MAXIMUM),
        (unidentified.any(1), Status.SINGULAR),
        (rough.any(1), Status.NONREGULAR),
        (to_bound.any(1), Status.BOUNDARY),
    ]
    status = np.select([holds for holds, _ in rule], [status for _, status in rule], Status.CONVERGED)
    no_estimate = free & (pole[:, None] | (settled[:, None] & (to_infinity | unidentified)))
    no_error = no_estimate | (settled[:, None] & (to_bound | rough))
    return Verdict(status.astype(np.int8), pole, no_estimate, no_error)


def judged(estimates: Estimates, evidence: Evidence, free: Mask) -> Estimates:
    return estimates._replace(**classify(evidence, free)._asdict())
