"""From evidence to a status. The rule is the table in docs/statuses.md, and it evaluates nothing."""

from typing import NamedTuple

import numpy as np

from autolik._search.outcome import Outcome, Status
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
    def none(cls, free: Mask) -> "Evidence":
        return cls(*np.zeros((2, len(free)), bool), *np.zeros((4, *free.shape), bool))

    @classmethod
    def behind(cls, outcome: Outcome) -> "Evidence":
        """What a smooth search has established, for an examination to add to."""
        return cls(
            pole=outcome.unbounded,
            settled=outcome.status < Status.NOT_CONVERGED,
            to_infinity=outcome.no_estimate & (outcome.status == Status.NO_MAXIMUM)[:, None],
            to_bound=outcome.no_error & ~outcome.no_estimate,
            unidentified=outcome.no_estimate,
            rough=np.zeros_like(outcome.no_error),
        )


class Verdict(NamedTuple):
    """The fields of an `Outcome` that the evidence decides."""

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


def judged(outcome: Outcome, evidence: Evidence, free: Mask) -> Outcome:
    return outcome._replace(**classify(evidence, free)._asdict())
