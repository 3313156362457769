"""A start for a combined model, from what each part would do alone."""

from dataclasses import replace

import numpy as np

from autolik._fitting.estimates import Status
from autolik._fitting.maximise import maximise
from autolik._fitting.starts.exploration import OpenStart, is_rugged
from autolik._fitting.starts.initial import Initial
from autolik._problem.problem import Problem
from autolik._types import Floats, Mask


def from_parts(problem: Problem, start: Floats, guessed: Mask, free: Mask) -> Floats:
    """Only a part that is hard to search is fitted alone. Those come last, and longer ones after shorter ones."""
    start = start.copy()
    parts = sorted(problem.parts(), key=lambda named: (_is_hard(named[1]), named[1].batch.lengths.sum()))
    for _, part, at in parts:
        begun, ours, layout = start[:, at], guessed[:, at], part.layout
        own, left = Initial.read(layout, None, (part.declaration.start,), len(part), many=True).start(part)
        said = (own != layout.centre) & ours
        begun = layout.complete(np.where(said, own, begun), ~ours.all(0))
        if _is_hard(part) and ours.any():
            known = OpenStart(ours & left.guessed, informed=left.informed) if left else None
            layout = layout.holding(~free[at])
            found = maximise(
                replace(part, layout=layout), layout, begun, np.full(begun.shape, free[at]), open_start=known
            )
            # A point on a bound, or far on its way to one, would leave the search on a plateau.
            usable = (found.status == Status.SINGULAR)[:, None] | (found.is_maximum[:, None] & ~found.no_error)
            begun = np.where(usable & ours, found.last, begun)
        inside = (layout.contains(begun, strictly=True) | ~ours).all(1, keepdims=True)
        start[:, at] = np.where(inside, begun, start[:, at])
    return start


def _is_hard(part: Problem) -> bool:
    return bool(part.declaration.state) or is_rugged(part)
