"""A feature of each row's response with its standard error, and an interval for a new response."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.special import ndtri

from autolik._declaration.response import Response
from autolik._inference.prediction.laws import Fault, Found, OfLaw
from autolik._inference.prediction.quantiles import quantiles, scored
from autolik._inference.prediction.rows import Rows
from autolik._law.summaries import Moments, Tails
from autolik._problem.problem import Problem
from autolik._quantities.quantity import Quantity
from autolik._signatures import arguments
from autolik._types import Floats, Ints, Shape

_FARTHEST = 30.0  # a normal score
_ROUGHLY = 0.02  # in normal scores: where the error of one is taken
_ARGUMENT = "<argument>"


@dataclass(frozen=True)
class Feature:
    """Of the law of a scalar response: one of a few names, or a probability whose quantile is meant."""

    response: Response
    of: str | float
    shape: Shape = ()

    @staticmethod
    def check(of: Any) -> None:
        named = isinstance(of, str) and of in ("mean", "variance", "cdf", "sf")
        if not (named or (isinstance(of, Real) and 0 < float(of) < 1)):
            raise ValueError(
                f"of must be 'mean', 'variance', 'cdf', 'sf', a probability between 0 and 1, or a function, not {of!r}"
            )

    @property
    def title(self) -> str:
        return f"the {self.of if isinstance(self.of, str) else f'{self.of:g} quantile'} of {self.response.names[0]}"

    @property
    def limits(self) -> tuple[float, float]:
        known = {"variance": (0.0, np.inf), "cdf": (0.0, 1.0), "sf": (0.0, 1.0)}
        return known.get(str(self.of), (self.response.support.low, self.response.support.high))

    @np.errstate(all="ignore")
    def __call__(self, rows: Rows, y: Floats | float = 0.0, *, slopes: bool = False) -> Found:
        tails = OfLaw(self.response, Tails())
        if self.of in ("cdf", "sf"):
            found, at = rows.evaluate(tails, y, slopes), [int(self.of == "sf")]
            chance = np.exp(found.values[:, at])
            gradient = np.where(chance[..., None] > 0, chance[..., None] * found.gradient[:, at], 0.0)
            return Found(chance, found.fault, gradient)
        if not isinstance(self.of, str):
            y, fault = quantiles(rows, self.response, np.full(len(rows), ndtri(self.of)))
            gradient = np.full((len(rows), rows.cells.layout.size * slopes), np.nan)  # a whole number has none
            if slopes and not self.response.support.discrete:
                _, slope, gradient = scored(rows.evaluate(tails, y, slopes))
                gradient = -gradient / slope[:, None]
            return Found(y[:, None], fault, gradient[:, None])
        found = rows.evaluate(OfLaw(self.response, Moments(1)), 0.0, slopes)
        if self.of == "mean":
            return Found(found.values[:, :1], found.fault, found.gradient[:, :1])
        fault, found = found.fault, rows.evaluate(OfLaw(self.response, Moments(2)), found.values[:, 0], slopes)
        variance = found.values[:, 1:] - found.values[:, :1] ** 2
        return Found(variance, np.where(fault, fault, found.fault), found.gradient[:, 1:])

    def quantity(self, rows: Rows, y: Floats | float = 0.0) -> Quantity:
        """As a JAX function, for a profile."""
        response, likelihood, of = self.response, rows.cells.flat.likelihood, self.of
        if response.support.discrete and not isinstance(of, str):
            raise ValueError("a quantile of a discrete response has no profile: use method='bootstrap'")

        def feature(**values: Any) -> jax.Array:
            law = response.law(likelihood, likelihood.layout.flatten(values), {**blank, **values})
            if of in ("cdf", "sf"):
                return jnp.exp(Tails()(law, values[_ARGUMENT], "adaptive").values[int(of == "sf")])
            if isinstance(of, str):
                first, second = Moments(1 + (of == "variance"))(law, values[_ARGUMENT], "adaptive").values
                return first + values[_ARGUMENT] if of == "mean" else second - first**2
            y = lax.stop_gradient(law.quantiles(jnp.array([of])).values[0])
            for _ in range(2):  # each of Newton's steps doubles the order of the derivatives that are right
                y -= (jnp.exp(law.log_mass(law.support.low, y)) - of) / jnp.exp(law.logpdf(y))
            return y

        blank: dict[str, Any] = {name: float(column[0]) for name, column in rows.batch.shared.items()}
        centre = (
            y if of in ("cdf", "sf") else Feature(response, "mean")(rows).values[:, 0] if isinstance(of, str) else 0
        )
        own = _columns(rows.cells) | {_ARGUMENT: np.broadcast_to(np.asarray(centre, float), len(rows))}
        return Quantity.of(feature, rows.cells.layout, len(rows), own=own)


@dataclass(frozen=True)
class OfColumns:
    """A user's function of the parameters and of one row's columns."""

    function: Callable[..., Any]
    shape: Shape
    logarithmic: bool = False
    limits: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def of(cls, function: Callable[..., Any], rows: Rows) -> OfColumns:
        return cls(function, cls(function, ()).quantity(rows[np.arange(1)]).shape)

    @property
    def title(self) -> str:
        return getattr(self.function, "__name__", "a function").strip("<>")

    @property
    def entries(self) -> int:
        return int(np.prod(self.shape))

    def quantity(self, rows: Rows, y: Floats | float = 0.0) -> Quantity:
        return self._quantity(rows.cells)

    def __call__(self, rows: Rows, y: Floats | float = 0.0, *, slopes: bool = False) -> Found:
        return rows.evaluate(_Evaluated(self._quantity, self.entries), 0.0, slopes)

    def _quantity(self, cells: Problem) -> Quantity:
        taken, takes_any = arguments(self.function, "of")
        own = {name: column for name, column in _columns(cells).items() if takes_any or name in taken}
        return Quantity.of(self.function, cells.layout, len(cells), own=own)


@dataclass(frozen=True)
class _Evaluated:
    quantity: Callable[[Problem], Quantity]
    entries: int
    logarithmic: bool = False

    def __call__(self, cells: Problem, point: Floats, argument: Floats, slopes: bool) -> Found:
        quantity, at = self.quantity(cells), (point, np.arange(len(point)), np.arange(self.entries))
        values, gradient = quantity.with_gradients(*at) if slopes else (quantity.values(*at), point[:, None, :0])
        gradient = np.broadcast_to(gradient, (*values.shape, gradient.shape[2])).copy()
        return Found(values, np.where(np.isnan(values).all(1), Fault.MISSING, Fault.NONE), gradient)


def _columns(cells: Problem) -> dict[str, Floats]:
    return {name: cells.batch.column(name)[:, 0].astype(float) for name in cells.batch.own}


def predict(rows: Rows, feature: Feature | OfColumns, *responses: Floats) -> tuple[Floats, Floats]:
    """The values and their standard errors: (rows, entries)."""

    def of_block(rows: Rows, *responses: Floats) -> tuple[Floats, Floats, Ints]:
        found = feature(rows, *responses, slopes=True)
        return *rows.with_errors(found), found.fault

    values, errors, fault = rows.in_blocks(of_block, *responses)
    rows.report(fault, feature.title)
    return values, errors


@dataclass(frozen=True)
class Refitted:
    """The predictions at the points of a bootstrap. Each dataset has as many as the one with most rows."""

    rows: Rows
    feature: Feature | OfColumns
    responses: tuple[Floats, ...]

    @property
    def size(self) -> int:
        return int(np.bincount(self.rows.datasets).max() * np.prod(self.feature.shape))

    @property
    def ranks(self) -> Ints:
        """Of each row, within its dataset."""
        datasets, order = self.rows.datasets, np.argsort(self.rows.datasets, kind="stable")
        return (np.arange(len(order)) - np.searchsorted(datasets[order], datasets[order]))[np.argsort(order)]

    def values(self, flat: Floats, datasets: Ints, entries: Ints) -> Floats:
        width = int(np.prod(self.feature.shape))
        table = np.zeros((len(self.rows.predictor.point), self.size // width), int)
        table[self.rows.datasets, self.ranks] = np.arange(len(self.rows))
        at = table[datasets[:, None], entries // width].ravel()
        rows, responses = self.rows[at].at(np.repeat(flat, len(entries), 0)), [y[at] for y in self.responses]
        found = rows.in_blocks(lambda rows, *y: self.feature(rows, *y).values, *responses)
        return found[np.arange(len(at)), np.tile(entries % width, len(flat))].reshape(len(flat), -1)


def prediction_limits(rows: Rows, response: Response, z: float, shrinkage: Floats) -> tuple[Floats, Floats]:
    """The fitted quantiles at wider normal scores, which allow for the estimates' errors.

    At the estimates, a new response's normal score has the variance 1 + s², where s is the score's own standard error
    (compare Barndorff-Nielsen and Cox, 1996). An estimated spread is also too small, by the `shrinkage` k / n of its
    variance after k estimates from n rows. With both, a linear model gets Student's interval to the order of 1 / n.
    """
    found, fault = rows.in_blocks(partial(_limits, response=response, z=z, shrinkage=shrinkage))
    rows.report(fault, "the prediction interval")
    return found[:, 0], found[:, 1]


@np.errstate(all="ignore")
def _limits(rows: Rows, response: Response, z: float, shrinkage: Floats) -> tuple[Floats, Ints]:
    support, tails, targets = response.support, OfLaw(response, Tails()), np.tile([-z, z], (len(rows), 1)).T
    fitted, faults = zip(*(quantiles(rows, response, target, near=_ROUGHLY) for target in targets), strict=True)
    ends = [scored(rows.evaluate(tails, np.minimum(y, support.high - support.discrete), True)) for y in fitted]
    (lower, upper), gradients = (z for z, _, _ in ends), [np.where(np.isinf(z)[:, None], 0, g) for z, _, g in ends]
    stretch = np.where((upper > lower)[:, None], (gradients[1] - gradients[0]) / (upper - lower)[:, None], 0.0)
    *errors, of_spread = rows.variance(np.stack([*gradients, stretch], 1)).T
    # The log of a spread that n rows give has a variance of 1 / 2n. One that is known better is shrunk less.
    shrunk = shrinkage[rows.datasets] * np.minimum(
        2 * rows.predictor.estimates.n[rows.datasets] * np.nan_to_num(of_spread), 1
    )
    targets = np.clip(targets * np.sqrt((1 + np.array(errors)) / np.maximum(1 - shrunk, 0)), -_FARTHEST, _FARTHEST)
    found = []
    for target, y, (score, slope, _) in zip(targets, fitted, ends, strict=True):
        onward = y + (target - score) / slope
        found.append(
            quantiles(rows, response, target, np.where((support.low < onward) & (onward < support.high), onward, y))
        )
    fault = np.where(np.max(faults, 0), np.max(faults, 0), np.maximum(found[0][1], found[1][1]))
    no_error = (np.max(faults, 0) == Fault.NONE) & np.isnan(targets).any(0)
    return np.column_stack([found[0][0], found[1][0]]), np.where(no_error, Fault.NO_ERROR, fault)
