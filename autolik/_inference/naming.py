"""From names to flat entries, and from flat matrices to values by name."""

from collections.abc import Iterable

import numpy as np

from autolik._parameters.layout import Layout
from autolik._types import Floats, Mask


def select(layout: Layout, keys: Iterable[str], role: str) -> Mask:
    """The flat entries that these names and flat labels cover."""
    spans = {label: slice(i, i + 1) for i, label in enumerate(layout.labels)} | {name: span for name, _, span in layout}
    chosen = np.zeros(layout.size, bool)
    for key in keys:
        if key not in spans:
            raise ValueError(f"{role} names {key!r}, which is not a parameter. The model has {', '.join(layout.names)}")
        chosen[spans[key]] = True
    return chosen


def variances(layout: Layout, covariance: Floats) -> dict[str, Floats]:
    return {name: domain.variances(covariance[:, span, span]) for name, domain, span in layout}
