"""The distribution that a fit gives each row's response, to set beside the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import take
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._inference.prediction.residuals import Steps
from autolik._law.law import Law
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Row

_MOST_ROWS = 1000  # that a fitted curve is averaged over
_MOST_JITTERS = 100  # of one row that stands for many
_VISIBLE = 1e-3  # an error in a probability that would show


@dataclass(frozen=True)
class FittedRows:
    """The rows that count in a fit, each as a dataset of its own."""

    response: Response
    point: Floats
    rows: Problem
    weights: Floats
    positions: Ints  # among all the rows

    @classmethod
    def of(cls, problem: Problem, point: Floats, plot: str) -> FittedRows:
        response = Response.of(problem.declaration, plot)
        response.require_uncensored(plot)
        if not response.is_scalar:
            raise ValueError(f"{plot} needs a response that is one number, as in response={{'x': al.real()}}")
        weights = problem.flat.run(_row_weights)[0, : problem.batch.lengths[0]]
        at = np.flatnonzero(weights > 0)
        rows, weights = replace(problem, batch=problem.batch.cells())[at], weights[at]
        # Sampling weights have no natural size, and must not pass for a number of observations.
        return cls(response, point, rows, weights / (weights.mean() if problem.weighted else 1), at)

    @property
    def name(self) -> str:
        return self.response.names[0]

    @property
    def observed(self) -> Floats:
        return self.rows.batch.column(self.name).ravel().astype(float)

    @property
    def has_covariates(self) -> bool:
        return bool(self.rows.likelihood.density.data.keys() - {self.name})

    def typical_rows(self) -> FittedRows:
        """Few enough rows to average over. With no covariates, one stands for all."""
        if self.has_covariates and len(self.weights) <= _MOST_ROWS:
            return self
        count = _MOST_ROWS if self.has_covariates else 1
        chosen = np.random.default_rng(0).choice(len(self.weights), count, p=self.weights / self.weights.sum())
        return replace(self, rows=self.rows[chosen], weights=np.ones(count), positions=self.positions[chosen])

    def _each_row(self, function: _OfRow, argument: Floats) -> Floats:
        """`function` of each row's distribution, and of an argument with a first axis for the rows or of length one."""
        point, argument = (np.broadcast_to(a, (len(self.weights), a.shape[1])) for a in (self.point, argument))
        return self.rows.flat.run(_each_row, point, argument, response=self.response, function=function)

    def density(self, y: Floats) -> Floats:
        return self._each_row(_density, y)

    def quantiles(self, shares: Floats) -> Floats:
        return self._each_row(_quantiles, shares)

    def require_normalised(self) -> None:
        if not (abs(self._each_row(_total_mass, np.zeros((1, 1))) - 1) < _VISIBLE).all():
            raise ValueError(
                f"the fitted density does not integrate to 1 over {self.name}, so it cannot be set beside the data. "
                "It may lack a constant, or some rows may be censored"
            )

    def residuals(self, steps: Steps, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From the steps of all rows, and with their weights. A row of counts that stands for many gives several."""
        repeats = np.clip(np.round(self.weights), 1, _MOST_JITTERS if self.response.support.discrete else 1).astype(int)
        steps = take(steps, np.repeat(self.positions, repeats))
        return steps.normal_scores(rng.uniform(size=repeats.sum())), np.repeat(self.weights / repeats, repeats)


_OfRow = Callable[[Law, jax.Array], jax.Array]


def _row_weights(tile: Tile) -> jax.Array:
    return tile.rows.weights() * tile.unit[:, None]


def _each_row(tile: Tile, point: jax.Array, argument: jax.Array, *, response: Response, function: _OfRow) -> jax.Array:
    def of_row(row: Row, point: jax.Array, argument: jax.Array) -> jax.Array:
        return function(response.law(tile.likelihood, point, row), argument)

    return jax.vmap(of_row)(tile.rows.first(), point, argument)


def _density(law: Law, y: jax.Array) -> jax.Array:
    return jnp.nan_to_num(jnp.exp(jax.vmap(law.logpdf)(y)), posinf=np.nan)  # NaN lies outside the support


def _total_mass(law: Law, _: jax.Array) -> jax.Array:
    return jnp.exp(law.integrate(law.support.low, law.support.high))


def _quantiles(law: Law, shares: jax.Array) -> jax.Array:
    return law.quantiles(shares).values
