"""How results that are missing or need care are announced."""

import inspect
import traceback
import warnings
from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from autolik._types import Mask

Reasons = Mapping[str, Mask]  # why parts of a result are NaN, and for which parts each reason holds


class FitWarning(UserWarning):
    """Some result is missing or needs care, such as a fit whose status is not ``converged``."""


def warn(message: str) -> None:
    """The warning points at the line that called the package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = takewhile(lambda module: module.partition(".")[0] in ("autolik", "contextlib", "numpy"), modules)
    warnings.warn(message, FitWarning, stacklevel=len(list(inside)) + 1)


def refuse_or_warn(objections: Any, subject: str, alone: bool) -> None:
    """One answer that cannot be given is an error. In a batch it is NaN, with one warning."""
    if len(refused := np.flatnonzero(objections != "")):
        if alone:
            raise ValueError(f"{subject}: {objections[refused[0]]}")
        warn(f"{subject} in {len(refused):,} of {len(objections):,} cases, now NaN. First: {objections[refused[0]]}")


def warn_of_nan(subject: str, reasons: Reasons) -> None:
    """One warning for the parts of a result that are NaN."""
    found = [
        (f"in {mask.sum():,} of {mask.size:,} cases, " if mask.size > 1 else "") + reason
        for reason, mask in reasons.items()
        if mask.any()
    ]
    if found:
        warn(f"{subject} is NaN: {'; '.join(found)}")
