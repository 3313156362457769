"""An ordering whose first entry runs away takes every gap with it. It must be searched from another anchor."""

from collections.abc import Iterator

import numpy as np

from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.estimates import Estimates, Status
from autolik._parameters.domains import Ordered
from autolik._parameters.layout import Layout
from autolik._types import Ints


def better_anchors(layout: Layout, estimates: Estimates) -> Iterator[tuple[Ints, Layout]]:
    """The datasets whose search had lost hold of an anchor, each with a layout to search again in."""
    orderings = [at for name, d, at in layout if isinstance(d, Ordered) and name in layout.tied and not d.held]
    if not orderings:
        return
    failed = np.flatnonzero((estimates.status > Status.NONREGULAR) & (estimates.status < Status.BAD_START))
    anchors = np.zeros((len(failed), layout.size), bool)
    for span in orderings:
        size = span.stop - span.start
        gaps = np.eye(size) - np.eye(size, k=-1)
        bend = np.nan_to_num(abs(np.einsum("ai,dab,bi->di", gaps, estimates.information[failed, span, span], gaps)))
        # The last of the entries that the data hold in place suits most datasets, so few layouts are compiled.
        firm = bend > limit.FIRM * bend.max(1, keepdims=True)
        last = np.argmax(firm * np.arange(size), 1)
        anchors[np.arange(len(failed)), span.start + last] = last * ~firm[:, 0]
    for chosen in np.unique(anchors[anchors.any(1)], axis=0):
        yield failed[(anchors == chosen).all(1)], layout.holding(chosen)
