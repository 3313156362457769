"""The information that one row gives, anywhere in a region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from autolik._core.fisher import schemes
from autolik._core.moments import MonteCarlo, free_axes
from autolik._design.region import Candidates, Region
from autolik._matrices import NULL, whiten
from autolik._planning.bounds import Truth
from autolik._problem.expectation import expect
from autolik._problem.information import objections
from autolik._problem.problem import Problem
from autolik._types import Floats

_MOST_ENTRIES = 2**26  # of all the candidates' matrices
_CONCERNED = 1e-6  # the share of a direction that names a parameter


class Offers(NamedTuple):
    places: Floats
    matrices: Floats  # (places, values, size, size)


@dataclass(frozen=True)
class Space:
    """Matrices are along a basis in which the grid's mean is the identity, so that units and offsets cost no digits.

    Each is the information of the whole experiment, per row, if all new rows were at that place.
    """

    truth: Truth
    region: Region
    read: Callable[[Any], Problem]  # a table of covariates
    basis: Floats  # (values, parameters, size)
    taken: Floats | float = 0.0  # the information of the rows that are already decided, over the number of all rows
    share: float = 1.0  # of the new rows among all

    @classmethod
    def of(cls, truth: Truth, region: Region, read: Callable[[Any], Problem], data: Any, n: int | None) -> Space:
        count, size = len(truth.point), truth.layout.size
        if len(region.grid) * count * size**2 > _MOST_ENTRIES:
            raise ValueError(
                f"{len(region.grid):,} places, times {count:,} plausible values, times the square of {size:,} "
                f"parameters, is over the limit of {_MOST_ENTRIES:,}. Give fewer candidates or values"
            )
        if np.isnan(truth.point).any():
            raise ValueError("a plausible value in params is outside its domain")
        axes, decided = free_axes(np.broadcast_to(truth.free, (count, size))), None if data is None else read(data)
        matrices, refusals = _of_rows(truth, truth.design, axes)
        # An end of a range may be closed only for convenience, as a dose of 0 is under a logarithm.
        excused = not isinstance(region, Candidates) and region.on_border(region.grid)
        if len(bad := np.flatnonzero((refusals != "") & ~np.asarray(excused))):
            where = ", ".join(f"{name} = {column[0]}" for name, column in region.columns(region.grid[bad]).items())
            raise ValueError(f"the Cramér-Rao bound does not apply at {where}: {refusals[bad[0]]}")

        def reference(basis: Floats) -> Floats:
            found = (matrices if basis is axes else _of_rows(truth, truth.design, basis)[0]).mean(0)
            return found + (_required(truth, decided, basis).mean(0) if decided else 0)

        white = whiten(reference(axes), ~truth.free)
        white = white.refined(reference(white.basis * truth.free[:, None]))[0]
        if (null := white.eigenvalues <= NULL).any():
            lost = (white.vectors**2 * null[:, None]).sum(2).max(0) > _CONCERNED
            raise ValueError(
                f"no design in this region can identify {', '.join(np.array(truth.layout.labels)[lost])}. Widen the "
                "region, or name what is known in fixed="
            )
        moving = np.argsort(-(white.vectors**2 * truth.free[:, None]).sum(1), 1)[:, None, : truth.free.sum()]
        space = cls(truth, region, read, np.take_along_axis(white.basis * truth.free[:, None], moving, 2))
        if decided is None:
            return space
        total = len(taken := space.of_table(decided)) + (n or len(taken))
        return replace(space, taken=taken.sum(0) / total, share=1 - len(taken) / total)

    @cached_property
    def grid(self) -> Offers:
        return Offers(self.region.grid, self._with_taken(self._along(self.truth.design, _usable)))

    def at(self, places: Floats) -> Offers:
        """Within ranges. Where the bound does not apply, a row tells nothing."""
        return Offers(places, self._with_taken(self._along(self.read(self.region.columns(places)), _usable)))

    def of_table(self, problem: Problem) -> Floats:
        return self._with_taken(self._along(problem, _required))

    def _with_taken(self, matrices: Floats) -> Floats:
        return self.taken + self.share * matrices

    def _along(self, problem: Problem, of_rows: Callable[[Truth, Problem, Floats], Floats]) -> Floats:
        _, parameters, size = self.basis.shape
        square = np.pad(self.basis, [(0, 0), (0, 0), (0, parameters - size)])  # which needs no new compilation
        return of_rows(self.truth, problem, square)[..., :size, :size]


def _of_rows(truth: Truth, problem: Problem, basis: Floats) -> tuple[Floats, Any]:
    """Each row's matrices, and any objection to them, in which case they are zero."""
    cells, count = replace(problem, batch=problem.batch.cells()), len(truth.point)
    rows, values = np.divmod(np.arange(len(cells) * count), count)
    tried = schemes(truth.response, cells.flat.likelihood)
    (found, _), _, used = expect(cells[rows], truth.point[values], basis[values], tried)
    matrices, refusals = found.square.reshape(-1, count, *basis.shape[1:]), np.full(len(cells), "")
    if (used == len(tried) - 1).any() or np.isnan(found.n).any():
        unchecked = np.zeros(len(rows), bool) if isinstance(tried[0], MonteCarlo) else None
        each = objections(truth.layout, truth.point[values], found, unchecked).reshape(-1, count)
        refusals = each[np.arange(len(cells)), (each != "").argmax(1)]
    return np.where((refusals == "")[:, None, None, None], matrices, 0.0), refusals


def _usable(truth: Truth, problem: Problem, basis: Floats) -> Floats:
    return _of_rows(truth, problem, basis)[0]


def _required(truth: Truth, problem: Problem, basis: Floats) -> Floats:
    matrices, refusals = _of_rows(truth, problem, basis)
    if len(bad := np.flatnonzero(refusals != "")):
        raise ValueError(f"the Cramér-Rao bound does not apply in row {bad[0]} of data: {refusals[bad[0]]}")
    return matrices
