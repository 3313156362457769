"""An ordering whose first entry runs away takes every gap with it. It must be searched from another anchor."""

from collections.abc import Callable, Iterator

import numpy as np

from autolik._arrays import put, take
from autolik._fitting.diagnosis import thresholds as limit
from autolik._fitting.estimates import Estimates
from autolik._parameters.domains import Ordered
from autolik._parameters.layout import Layout
from autolik._search.outcome import Outcome, Status
from autolik._types import Ints


def reanchor(found: Estimates, outcome: Outcome, layout: Layout, search: Callable[[Ints, Layout], Estimates]) -> None:
    """Replace what was found, wherever a search of those datasets in a better layout gets as high."""
    for datasets, anchored in _better_anchors(layout, outcome):
        again, first = search(datasets, anchored), found.reached[datasets]
        as_high = (again.status < Status.NOT_CONVERGED) & ~(again.reached < first - limit.SAME * (1 + abs(first)))
        put(found, datasets[as_high], take(again, as_high))


def _better_anchors(layout: Layout, outcome: Outcome) -> Iterator[tuple[Ints, Layout]]:
    """The datasets whose search had lost hold of an anchor, each with a layout to search again in."""
    orderings = [at for name, d, at in layout if isinstance(d, Ordered) and name in layout.tied and not d.held]
    if not orderings:
        return
    failed = np.flatnonzero((outcome.status > Status.NONREGULAR) & (outcome.status < Status.BAD_START))
    anchors = np.zeros((len(failed), layout.size), bool)
    for span in orderings:
        size = span.stop - span.start
        gaps = np.eye(size) - np.eye(size, k=-1)
        bend = np.nan_to_num(abs(np.einsum("ai,dab,bi->di", gaps, outcome.curvature[failed, span, span], gaps)))
        # The last of the entries that the data hold in place suits most datasets, so few layouts are compiled.
        firm = bend > limit.FIRM * bend.max(1, keepdims=True)
        last = np.argmax(firm * np.arange(size), 1)
        anchors[np.arange(len(failed)), span.start + last] = last * ~firm[:, 0]
    for chosen in np.unique(anchors[anchors.any(1)], axis=0):
        yield failed[(anchors == chosen).all(1)], layout.holding(chosen)
