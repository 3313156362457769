"""The bound of Rao (1945) and Cramér (1946): an unbiased estimate of g(θ) has a variance of at least ∇g' I⁻¹ ∇g."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from autolik._declaration.response import Response
from autolik._matrices import delta_variance, diagonal
from autolik._parameters.layout import Layout
from autolik._parameters.values import read_params, read_values
from autolik._planning.composite import planned_information
from autolik._planning.covariates import repeat_design
from autolik._planning.groups import simulated_information, with_own_values
from autolik._problem.information import Information, information
from autolik._problem.problem import Problem
from autolik._quantities.quantity import Quantity
from autolik._types import Floats, Ints, Mask
from autolik._warning import refuse_or_warn

_SINGULAR = "the information is singular, so these observations cannot identify all the parameters"


class Truth(NamedTuple):
    """One or more true values of the parameters, and the design or designs under which data would come from them."""

    response: Response
    design: Problem
    point: Floats
    free: Mask
    batched: bool

    @classmethod
    def of(cls, response: Response, problem: Problem, params: Any, fixed: Any = None) -> Truth:
        """`fixed` lists names and flat labels, or maps them to values, which then replace those in `params`."""
        layout, (problem, params) = problem.layout, with_own_values(problem, params)
        if fixed is None or isinstance(fixed, Mapping):
            held = read_values(fixed, layout, "fixed")
            values = read_params(params, layout, held)
        else:
            values, held = read_params(params, layout), None
        free = ~(held.given if held else layout.select([fixed] if isinstance(fixed, str) else fixed, "fixed"))
        if len(problem) > 1 and len(values.flat) not in (1, len(problem)):
            raise ValueError(f"params needs one value for all {len(problem)} designs, or one for each")
        many = len(problem) > 1 or (bool(problem.batch.own) and not problem.batch.single)
        point = np.broadcast_to(values.flat, (max(len(problem), len(values.flat)), layout.size))
        return cls(response, problem, point, free, values.batched or many)

    @property
    def layout(self) -> Layout:
        return self.design.layout

    def cases(self, n: Any) -> int:
        """How many answers there are."""
        if np.ndim(n) > 1 or (np.ndim(n) and len(self.point) not in (1, len(n))):
            raise ValueError(f"n must be one number, or one for each of the {len(self.point)} parameter values")
        return max(len(self.point), np.size(n))

    def start(self, point: Floats) -> Floats:
        """A search begins at the truth, so that a likelihood with several maxima gives the one that estimates it."""
        return np.where(self.layout.contains(point, strictly=True) | ~self.free, point, self.layout.centre)


class Bounds(NamedTuple):
    layout: Layout
    point: Floats
    information: Information
    batched: bool

    @classmethod
    def of(cls, truth: Truth, n: Any, seed: Any, inverse: bool = True, lenient: bool = False) -> Bounds:
        count, batched = truth.cases(n), truth.batched or bool(np.ndim(n))
        shape = (count, truth.layout.size)
        point, free = np.broadcast_to(truth.point, shape), np.broadcast_to(truth.free, shape)
        if truth.design.declaration.is_composite:
            found = planned_information(truth.design, np.broadcast_to(n, count) if np.ndim(n) else n, point, free, seed)
        elif truth.design.declaration.groupings:
            found = simulated_information(truth.design, truth.response, point, free, seed)
        else:
            problem = truth.design if len(truth.design) > 1 else repeat_design(truth.design, n, count)
            found = information(problem, point, free, truth.response, seed)
        if (found.singular & inverse).any() or (found.objection != "").any():
            objections = np.where((found.objection == "") & found.singular & inverse, _SINGULAR, found.objection)
            refuse_or_warn(objections, "the Cramér-Rao bound does not apply", alone=not (batched or lenient))
            matrix, root = (np.where((objections == "")[:, None, None], part, np.nan) for part in found[:2])
            found = found._replace(matrix=matrix, root=root)
        return cls(truth.layout, point, found, batched)

    def matrix(self) -> tuple[Floats, Floats]:
        """The information and its error."""
        found = self.information
        spread = np.sqrt(found.error * diagonal(found.matrix))
        return self.shown(found.matrix), self.shown(spread[:, None] * spread[..., None])

    def variances(self, of: Callable[..., Any] | None) -> tuple[Any, Any]:
        """The bounds and their errors: by name, or those of a function."""
        inverse, error = self.information.inverse, np.nan_to_num(self.information.error).max(1)
        if of is None:
            bounds = self.layout.variances(inverse)
            errors = {name: self.shown((bound.T * error).T) for name, bound in bounds.items()}
            return {name: self.shown(bound) for name, bound in bounds.items()}, errors
        quantity = Quantity.of(of, self.layout, len(self.point))
        at = quantity.datasets
        bound = delta_variance(quantity.evaluate(self.point[at])[1], inverse[at]).reshape(-1, *quantity.shape)
        return self.shown(bound), self.shown((bound.T * error).T)

    def repeats_needed(self, se: Any, of: Callable[..., Any] | None, rows: Ints) -> Any:
        """How many rows bring the bounds down to these standard errors, if so many give the present ones."""
        if of is None:
            wanted = read_values(se, self.layout, "se", len(self.point), self.batched)
            bounds = diagonal(self.information.inverse)[:, wanted.given]
            targets = wanted.flat[:, wanted.given]
        else:
            bounds, targets = np.reshape(self.variances(of)[0], (len(self.point), -1)), np.reshape(se, (-1, 1))
        if not targets.size or not (targets > 0).all():
            raise ValueError("se must give at least one standard error, and each must be positive")
        return self.whole(rows * (bounds / targets**2).max(1))

    def whole(self, rows: Floats) -> Any:
        """Rounded up, less the error of the quadrature."""
        needed = np.ceil(rows * (1 - 1e-8))
        return needed if self.batched else int(needed[0])

    def shown(self, array: Any) -> Any:
        return array if self.batched else array[0]
