"""Confidence intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri

from autolik._types import Floats


def check(level: float, method: str, options: Mapping[str, Any]) -> None:
    normal_quantile(level)
    if method not in ("wald", "profile", "bootstrap"):
        raise ValueError(f"method must be 'wald', 'profile' or 'bootstrap', not {method!r}")
    if unknown := set(options) - ({"replicates", "kind", "cluster", "seed"} if method == "bootstrap" else set()):
        raise ValueError(f"method={method!r} has no option {unknown.pop()!r}")


def normal_quantile(level: float) -> float:
    """The z of a two-sided interval."""
    if isinstance(level, str) or not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}. A method goes in method=")
    return float(-ndtri((1 - level) / 2))


def wald(
    estimate: Floats, error: Floats, level: float, low: Floats | float = -np.inf, high: Floats | float = np.inf
) -> tuple[Floats, Floats]:
    reach = normal_quantile(level) * error
    return np.maximum(estimate - reach, low), np.minimum(estimate + reach, high)
