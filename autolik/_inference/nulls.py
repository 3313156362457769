"""What a test can hold to be true: values of some parameters, or that a function of them is zero."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autolik._arrays import put
from autolik._core.wrappers import Pull
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.maximise import maximise
from autolik._inference.maximum import Maximum
from autolik._matrices import diagonal, inverse_of
from autolik._parameters.domains import Covariance, Domain
from autolik._parameters.layout import Layout
from autolik._parameters.values import Values, read_values, require_inside
from autolik._quantities.quantity import Quantity
from autolik._types import Floats, Ints, Mask

_STIFFNESS = 100.0  # of the pull toward a constraint, against that of the data
_MOST_ROUNDS = 20
_MET = 1e-6  # in standard errors: a constraint that holds, or a bound that is reached


@dataclass(frozen=True)
class Held:
    """Some flat entries have these values: one row for all datasets, or one for each."""

    values: Values

    @property
    def df(self) -> int:
        return int(self.values.given.sum())

    def repeated(self, times: int) -> Held:
        flat = self.values.flat
        return Held(self.values._replace(flat=np.tile(flat, (times, 1)) if len(flat) > 1 else flat))

    def concerns(self, estimates: Estimates) -> Mask:
        return self.values.given

    def gap(self, flat: Floats) -> Floats:
        return (flat - self.values.flat)[:, self.values.given]

    def spread(self, flat: Floats, covariance: Floats) -> Floats:
        """The covariance of the gap."""
        at = np.flatnonzero(self.values.given)
        return covariance[:, at[:, None], at]

    def bounds_met(self, layout: Layout, estimates: Estimates) -> Ints:
        return bounds_met(layout, self.values)

    def fit(self, maximum: Maximum) -> Estimates:
        problem, estimates, (flat, given, _) = maximum.problem, maximum.estimates, self.values
        start, held = np.where(given, flat, estimates.last), given | ~estimates.free[0]
        inside, completed = problem.layout.contains(start, strictly=True), problem.layout.complete(start, held)
        for _, _, span in problem.layout:
            start[:, span] = np.where(inside[:, span].all(1, keepdims=True), start[:, span], completed[:, span])
        start[np.isnan(estimates.objective)] = np.nan
        return maximise(problem, problem.layout.holding(held), start, estimates.free & ~held)


@dataclass(frozen=True)
class Zero:
    """Every entry of a function of the parameters is zero."""

    quantity: Quantity

    @property
    def df(self) -> int:
        return self.quantity.size

    def repeated(self, times: int) -> Zero:
        return self

    def concerns(self, estimates: Estimates) -> Mask:
        return (np.nan_to_num(self._at(estimates.last)[1]) != 0).any(1) & estimates.free

    def gap(self, flat: Floats) -> Floats:
        return self._at(flat)[0]

    def spread(self, flat: Floats, covariance: Floats) -> Floats:
        """By the delta method."""
        slopes = self._at(flat)[1]
        unknown = ((slopes != 0).any(1) & np.isnan(diagonal(covariance))).any(1)
        return np.where(unknown[:, None, None], np.nan, slopes @ np.nan_to_num(covariance) @ slopes.mT)

    @np.errstate(all="ignore")
    def bounds_met(self, layout: Layout, estimates: Estimates) -> Ints:
        """At the nearest point that meets the constraint, if that were linear."""
        (gap, slopes), covariance = self._at(estimates.last), np.nan_to_num(estimates.covariance)
        along = covariance @ slopes.mT
        nearest = estimates.last - (along @ inverse_of(slopes @ along) @ gap[..., None])[..., 0]
        room = np.minimum(abs(nearest - layout.bounds.low), abs(nearest - layout.bounds.high))
        reached = (room < _MET * np.sqrt(diagonal(covariance))) | (~layout.contains(estimates.estimate, strictly=True))
        return (reached & self.concerns(estimates)).sum(1)

    @np.errstate(all="ignore")
    def fit(self, maximum: Maximum) -> Estimates:
        """By the method of multipliers (Hestenes, 1969): each round moves the pull's target by what it still misses."""
        problem, fits = maximum.problem, maximum.estimates
        problem.searched(~self.concerns(fits))  # which refuses a function of restricted parameters
        layout, error = (
            problem.layout.holding(~fits.free[0]),
            np.sqrt(diagonal(self.spread(fits.last, fits.covariance))),
        )
        scale = np.where((error > 0) & (error < np.inf), error, np.fmax(abs(self.gap(fits.last)), 1e-3))
        pull, target, slack = Pull(self.quantity.penalty(layout)), np.zeros(scale.shape), scale / _STIFFNESS
        start = np.where(np.isnan(fits.objective)[:, None], np.nan, fits.last)
        whole, left = None, np.arange(len(problem))
        for _ in range(_MOST_ROUNDS):
            pulled = problem[left]
            for entry in range(self.df):
                given = self.quantity.pulled(np.full(len(left), entry), target[left, entry], slack[left, entry])
                pulled = pulled.wrapped(pull, given=given)
            found = maximise(pulled, layout, start[left], fits.free[left])
            gap = self.gap(found.last)
            found = found._replace(value=found.value + (((gap - target[left]) / slack[left]) ** 2).sum(1) / 2)
            put(whole := whole or found, left, found)
            start[left], target[left] = found.last, target[left] - gap
            if not len(left := left[(abs(gap) > _MET * scale[left]).any(1)]):
                break
        assert whole
        whole.status[left], whole.loglik[left] = Status.NOT_CONVERGED, np.nan
        return whole

    def _at(self, flat: Floats) -> tuple[Floats, Floats]:
        return self.quantity.with_gradients(flat, np.zeros(len(flat), int), np.arange(self.df))


Null = Held | Zero


def read_null(null: Any, role: str, estimates: Estimates, layout: Layout, batch: bool, each: int = 1) -> Values:
    """With a row for all datasets, or `each` rows for each."""
    values = read_values(null, layout, role, len(estimates.status) * each, batch)
    return checked_null(values, role, estimates.free[0], layout)


def checked_null(values: Values, role: str, free: Mask, layout: Layout) -> Values:
    if not values.given.any():
        raise ValueError(f"{role} must give a value for at least one parameter")
    if (held := values.given & ~free).any():
        raise ValueError(f"{layout.labels[np.argmax(held)]} was fixed, so it cannot be tested")
    values.flat[~require_inside(values.flat, values.given, layout, role, strictly=False)] = np.nan
    return values


def bounds_met(layout: Layout, null: Values) -> Ints:
    """How many bounds of their domains the values of each null lie on."""
    flat, count = layout.complete(null.flat, null.given), np.zeros(len(null.flat), int)
    on_bound = layout.contains(flat) & ~layout.contains(flat, strictly=True)
    for _, domain, span in layout:
        if type(domain) is Domain:
            count += (on_bound & null.given)[:, span].sum(1)
        elif null.given[span].any():  # a singular covariance is at a curved edge, which is like several bounds
            count += on_bound[:, span].sum(1) * (2 if isinstance(domain, Covariance) else 1)
    return count
