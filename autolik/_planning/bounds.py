"""Expected information and Cramér-Rao bounds at given parameter values, with no data."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from autolik._declaration.declaration import Specification
from autolik._inference import naming
from autolik._inference.covariance import delta_variance
from autolik._inference.sample import Sample
from autolik._law.response import Response
from autolik._parameters.layout import Layout
from autolik._parameters.values import read_values
from autolik._planning.simulation import design, repeat_design
from autolik._problem.evaluation import read_params
from autolik._problem.information import Information, expectation, information
from autolik._quantities.quantity import Quantity
from autolik._types import Floats, Mask
from autolik._warning import refuse_or_warn


class Setting(NamedTuple):
    """A design, and one or more true values of the parameters."""

    response: Response
    design: Sample
    point: Floats
    free: Mask
    batched: bool

    @classmethod
    def of(
        cls, specification: Specification, feature: str, params: Any, n: Any, data: Any, fixed: Any = None
    ) -> "Setting":
        """`fixed` lists names and flat labels, or maps them to values, which then replace those in `params`."""
        response = Response.of(specification, feature)
        sample = design(response, n, data)
        layout = sample.layout
        if fixed is None or isinstance(fixed, Mapping):
            held = read_values(fixed, layout, "fixed")
            values = read_params(params, layout, held)
        else:
            values, held = read_params(params, layout), None
        free = ~(held.given if held else naming.select(layout, [fixed] if isinstance(fixed, str) else fixed, "fixed"))
        return cls(response, sample, values.flat, free, values.batched)

    @property
    def layout(self) -> Layout:
        return self.design.layout


class Bounds(NamedTuple):
    layout: Layout
    point: Floats
    information: Information
    batched: bool

    @classmethod
    def of(cls, setting: Setting, n: Any, seed: Any, inverse: bool = True, lenient: bool = False) -> "Bounds":
        if np.ndim(n) > 1 or (np.ndim(n) and len(setting.point) not in (1, len(n))):
            raise ValueError(f"n must be one number, or one for each of the {len(setting.point)} parameter values")
        count, batched = max(len(setting.point), np.size(n)), setting.batched or bool(np.ndim(n))
        shape = (count, setting.layout.size)
        point, free = np.broadcast_to(setting.point, shape), np.broadcast_to(setting.free, shape)
        found = information(repeat_design(setting.design, n, count), point, free, expectation(setting.response), seed)
        singular = "the information is singular, so these observations cannot identify all the parameters"
        objections = np.where((found.objection == "") & found.singular & inverse, singular, found.objection)
        refuse_or_warn(objections, "the Cramér-Rao bound does not apply", alone=not (batched or lenient))
        matrix, root = (
            np.where((objections == "")[:, None, None], part, np.nan) for part in (found.matrix, found.root)
        )
        return cls(setting.layout, point, found._replace(matrix=matrix, root=root), batched)

    def matrix(self) -> tuple[Floats, Floats]:
        """The information and its error."""
        found = self.information
        spread = np.sqrt(found.error * np.diagonal(found.matrix, axis1=1, axis2=2))
        return self._shown(found.matrix), self._shown(spread[:, None] * spread[..., None])

    def variances(self, of: Callable[..., Any] | None) -> tuple[Any, Any]:
        """The bounds and their errors: by name, or those of a function."""
        inverse, error = self.information.inverse, np.nan_to_num(self.information.error).max(1)
        if of is None:
            bounds = naming.variances(self.layout, inverse)
            errors = {name: self._shown((bound.T * error).T) for name, bound in bounds.items()}
            return {name: self._shown(bound) for name, bound in bounds.items()}, errors
        quantity = Quantity.of(of, self.layout, len(self.point))
        at = quantity.datasets
        bound = delta_variance(quantity.evaluate(self.point[at])[1], inverse[at]).reshape(-1, *quantity.shape)
        return self._shown(bound), self._shown((bound.T * error).T)

    def repeats_needed(self, se: Any, of: Callable[..., Any] | None, rows: int) -> Any:
        """How many rows bring the bounds down to these standard errors, if so many give the present ones."""
        if of is None:
            wanted = read_values(se, self.layout, "se", len(self.point), self.batched)
            bounds, targets = (
                np.diagonal(self.information.inverse, axis1=1, axis2=2)[:, wanted.given],
                wanted.flat[:, wanted.given],
            )
        else:
            bounds, targets = np.reshape(self.variances(of)[0], (len(self.point), -1)), np.reshape(se, (-1, 1))
        if not targets.size or not (targets > 0).all():
            raise ValueError("se must give at least one standard error, and each must be positive")
        needed = np.ceil(rows * (bounds / targets**2).max(1) * (1 - 1e-8))  # less the error of the quadrature
        return needed if self.batched else int(needed[0])

    def _shown(self, array: Floats) -> Any:
        return array if self.batched else array[0]
