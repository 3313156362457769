"""Where each search begins, and what is held."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autolik._fitting.starts.exploration import OpenStart
from autolik._fitting.starts.functions import from_data, is_provisional
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._problem.problem import Problem
from autolik._snapshot import snapshot
from autolik._types import Floats, Ints, Mask


@dataclass(frozen=True)
class Initial:
    """What the user and the model say, checked once for a whole batch, so that its parts need not be."""

    fixed: Values
    sources: tuple[Values | Callable[..., Any], ...]  # of starts, the first of which prevail
    usable: Mask  # one for all datasets, or one for each

    @classmethod
    def read(cls, layout: Layout, fixed: Any, starts: tuple[Any, ...], count: int | None, many: bool) -> Initial:
        held = read_values(fixed, layout, "fixed", count, many)
        usable = require_inside(held.flat, held.given, layout, "fixed", strictly=False)
        known, sources = held.given, []
        for source in starts:
            if source is None or known.all():
                continue
            if not callable(source):
                source = read_values(source, layout, "start", count, many)
                usable = usable & require_inside(source.flat, source.given & ~known, layout, "start", strictly=True)
                known = known | source.given
            sources.append(source)
        return cls(held, tuple(sources), usable)

    @property
    def free(self) -> Mask:
        return ~self.fixed.given

    def __getitem__(self, datasets: Ints) -> Initial:
        def part(values: Any) -> Any:
            return values._replace(flat=values.flat[datasets]) if getattr(values, "batched", False) else values

        usable = self.usable[datasets] if len(self.usable) > 1 else self.usable
        return Initial(part(self.fixed), tuple(map(part, self.sources)), usable)

    def start(self, problem: Problem) -> tuple[Floats, OpenStart | None]:
        """Each dataset's flat start, NaN if it was given a bad one, and what the user has left open of it."""
        layout, count, known = problem.layout, len(problem.batch), self.fixed.given
        start = np.full((count, layout.size), layout.centre)
        computed, ours = np.zeros((2, *start.shape), bool)
        for source in self.sources:
            if isinstance(source, Values):
                start, known = np.where(source.given & ~known & ~computed, source.flat, start), known | source.given
                continue
            values = problem.flat.run(from_data, function=source, state=snapshot(source))
            inside = layout.contains(values, strictly=True)
            for _, _, span in layout:
                good = inside[:, span].all(1, keepdims=True) & ~known[span] & ~computed[:, span]
                start[:, span] = np.where(good, values[:, span], start[:, span])
                computed[:, span] |= good
                if is_provisional(source):
                    ours[:, span] |= good

        start = layout.complete(np.where(self.fixed.given, self.fixed.flat, start), known)
        guessed = ours | ~(known | computed)
        open_start = OpenStart(guessed, informed=any(map(is_provisional, self.sources))) if guessed.any() else None
        return start if self.usable.all() else np.where(self.usable[:, None], start, np.nan), open_start
