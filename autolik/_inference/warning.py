"""How results that are missing or need care are announced."""

import warnings
from typing import Any

import numpy as np


class FitWarning(UserWarning):
    """Some result is missing or needs care, such as a fit whose status is not ``converged``."""


def warn(message: str) -> None:
    warnings.warn(message, FitWarning, stacklevel=4)


def refuse_or_warn(objections: Any, subject: str, alone: bool) -> None:
    """One answer that cannot be given is an error. In a batch it is NaN, with one warning."""
    if len(refused := np.flatnonzero(objections != "")):
        if alone:
            raise ValueError(f"{subject}: {objections[refused[0]]}")
        warn(f"{subject} in {len(refused):,} of {len(objections):,} cases, now NaN. First: {objections[refused[0]]}")
