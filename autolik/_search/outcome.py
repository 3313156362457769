"""What is known about each dataset's maximum."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from autolik._types import Floats, Ints, Mask


class Status(IntEnum):
    CONVERGED = 0
    BOUNDARY = 1
    NONREGULAR = 2
    NO_MAXIMUM = 3
    SINGULAR = 4
    NOT_CONVERGED = 5
    BAD_START = 6
    INVALID_DATA = 7


class Outcome(NamedTuple):
    status: Ints
    last: Floats
    estimate: Floats
    value: Floats  # the supremum, or else the value at `last`
    noise: Floats  # its rounding error, where that was measured
    unbounded: Mask
    curvature: Floats
    covariance: Floats  # given the coordinates that have no error, or a generalised inverse
    no_estimate: Mask
    no_error: Mask
    steps: Ints

    @property
    def is_maximum(self) -> Mask:
        return self.status <= Status.NONREGULAR

    @property
    def merit(self) -> Floats:
        """What has been reached for certain."""
        return np.nan_to_num(self.value - self.noise, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
