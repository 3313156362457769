"""An optimal design, and what it is worth."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autolik._arrays import take
from autolik._design.approximate import Plan, approximate
from autolik._design.criterion import Criterion
from autolik._design.exact import exact
from autolik._design.region import Region
from autolik._design.space import Space
from autolik._matrices import delta_variance
from autolik._planning.bounds import Truth
from autolik._problem.problem import Problem
from autolik._quantities.quantity import Quantity
from autolik._report.table import Summarised, Table
from autolik._types import Floats

# The best design for one quantity may leave some parameters unknown, and then no fit to it would converge. So the
# determinant keeps a share of the criterion, which is also the most that the quantity can lose by that.
_LEAST_SHARE, _SHARE_FOR_FITS = 1e-5, 0.02
_NEARLY_SINGULAR, _SINGULAR = 1e-3, 1e-11  # eigenvalues, next to the largest


@dataclass(frozen=True, repr=False, eq=False)
class Design(Summarised):
    """The result of `Model.design`."""

    data: dict[str, Any]
    """The covariates of the support points, sorted. With ``n=``, those of the n new rows."""
    weights: Floats
    """The share of each row of `data`."""
    crlb: Any
    """The bounds by name, or that of a function `of`: for all the rows, or with no ``n=`` and no ``data=`` for one."""
    guarantee: float
    """The least efficiency, next to any design in the region, that the equivalence theorem proves."""
    _space: Space = field(kw_only=True)
    _criterion: Criterion = field(kw_only=True)
    _plan: Plan = field(kw_only=True)

    def efficiency(self, data: Any) -> float:
        """What a row of another design is worth, next to one of this. At 0.5, it needs twice the rows for one bound.

        `data` is a table of covariates, or a `Design`. One that cannot identify the parameters has 0.
        """
        table, weights = (data.data, data.weights) if isinstance(data, Design) else (data, None)
        matrix = np.average(self._space.of_table(self._space.read(table)), 0, weights)
        found = np.exp(self._criterion.loss(self._plan.matrix) - self._criterion.loss(matrix))
        return 0.0 if _is_singular(matrix, _SINGULAR) and (self._criterion.share == 1 or found < 1e-6) else float(found)

    def _sensitivity(self, places: Floats | None = None) -> Floats:
        """At these places within ranges, or at all the candidates."""
        rows = self._space.grid if places is None else self._space.at(places)
        return self._criterion.sensitivity(self._plan.matrix, rows.matrices)

    def summary(self) -> Table:
        columns = self._space.region.columns(self._plan.rows.places)
        cells = [c.tolist() if c.ndim == 1 and c.dtype.kind in "fi" else list(map(str, c)) for c in columns.values()]
        rows = list(zip(*cells, self._plan.weights, strict=True))
        notes = [f"Its efficiency is at least {np.floor(self.guarantee * 1e4) / 100:.2f}%."]
        return Table.of("Support points", [*map(str, columns), "share"], rows, notes)


def optimal_design(
    truth: Truth, region: Region, read: Callable[[Any], Problem], n: int | None, name: str, of: Any, data: Any
) -> Design:
    if name not in ("D", "A"):
        raise ValueError(f"criterion must be 'D' or 'A', not {name!r}. For one quantity, use of=")
    if n is not None and (not isinstance(n, int | np.integer) or n < 1):
        raise ValueError(f"n must be a whole number from 1 up, not {n!r}")
    if not truth.free.any():
        raise ValueError("fixed leaves no parameter to design for")
    gradients, shape = _gradients(truth, of)
    space = Space.of(truth, region, read, data, n)
    criterion = Criterion(float(name == "D" and of is None), (gradients @ space.basis).mT)
    searched = criterion._replace(share=max(criterion.share, _LEAST_SHARE))
    ideal, rivals = approximate(space, searched)
    best_loss = criterion.loss(ideal.matrix) - np.log(criterion.sensitivity(ideal.matrix, rivals.matrices).max())

    plan = ideal
    if n is not None:
        if searched.share < 1 and _is_singular(ideal.matrix, _NEARLY_SINGULAR):
            ideal = approximate(space, searched := criterion._replace(share=_SHARE_FOR_FITS))[0]
        plan = exact(space, searched, ideal, n)
        if _is_singular(plan.matrix, _SINGULAR):
            raise ValueError(f"n={n} rows cannot identify {truth.free.sum()} parameters. Take more, or use fixed=")
    plan = _sorted(plan, region)

    rows = (n or (1 if data is None else int(read(data).batch.lengths[0]))) / space.share
    covariance = space.basis @ np.linalg.inv(plan.matrix * rows) @ space.basis.mT
    by_name = {name: bound if truth.batched else bound[0] for name, bound in truth.layout.variances(covariance).items()}
    of_function = delta_variance(gradients, covariance).reshape(-1, *shape)[slice(None) if truth.batched else 0]
    counts = np.ones(len(plan.weights), int) if n is None else np.round(plan.weights * n).astype(int)
    return Design(
        region.columns(np.repeat(plan.rows.places, counts, 0)),
        np.repeat(plan.weights / counts, counts),
        of_function if callable(of) else by_name,
        min(float(np.exp(best_loss - criterion.loss(plan.matrix))), 1.0),
        _space=space,
        _criterion=criterion,
        _plan=plan,
    )


def _gradients(truth: Truth, of: Any) -> tuple[Floats, tuple[int, ...]]:
    """Of the quantities whose variances are summed, (values, quantities, parameters), and their shape."""
    layout, count = truth.layout, len(truth.point)
    if callable(of):
        quantity = Quantity.of(of, layout, count)
        found, shape = quantity.evaluate(truth.point[quantity.datasets])[1], quantity.shape
    else:
        chosen = truth.free if of is None else layout.select([of] if isinstance(of, str) else of, "of")
        found, shape = np.tile(np.eye(layout.size)[chosen], (count, 1)), (int(chosen.sum()),)
    found = np.where(truth.free, found.reshape(count, -1, layout.size), 0.0)
    if not (np.isfinite(found).all() and found.any((1, 2)).all()):
        raise ValueError("of must change with the free parameters at params, and have a finite slope there")
    return found, shape


def _is_singular(matrix: Floats, least: float) -> bool:
    eigenvalues = np.linalg.eigvalsh(matrix)
    return bool((eigenvalues[:, 0] <= least * eigenvalues[:, -1]).any())


def _sorted(plan: Plan, region: Region) -> Plan:
    """With each place once."""
    _, first, same = np.unique(plan.rows.places, axis=0, return_index=True, return_inverse=True)
    plan = Plan(take(plan.rows, first), np.bincount(same.ravel(), plan.weights))
    columns = [c.reshape(len(c), -1) for c in region.columns(plan.rows.places).values()]
    keys = [key.astype(str) if key.dtype == object else key for column in columns for key in column.T]
    return take(plan, np.lexsort(keys[::-1]))
