"""Moments of the rows' scores: over the data as observed, or over all that the model could have given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Likelihood
from autolik._core.rows import Rows
from autolik._core.tile import Tile
from autolik._declaration.response import Response
from autolik._quadrature import Rule
from autolik._seeds import as_key
from autolik._types import NumpyOrJax, Row

DRAWS = 10_000  # in one run of Monte Carlo, over all rows
RUNS = 20  # whose spread gives its error
_NODES_AT_ONCE = 2**15


class Local(NamedTuple):
    """One observation's derivatives, along the columns of a basis."""

    row: Row
    score: jax.Array
    hessian: Callable[[], jax.Array]
    log_ratios: Callable[[], jax.Array]  # of the density after a step along each column to that before


Features = Callable[[Local], jax.Array]


class Moments(NamedTuple):
    """Sums over the rows of a dataset."""

    mean: NumpyOrJax  # of the features
    square: NumpyOrJax  # of their outer product
    lost_mass: NumpyOrJax  # how far each row's density is from integrating to one
    error: NumpyOrJax  # of the quadrature, relative
    n: NumpyOrJax

    def has_mean(self, sampled: bool) -> NumpyOrJax:
        """Whether each feature's mean is clearly not zero: by Monte Carlo, over six standard errors from it."""
        slack, xp = 6 / np.sqrt(DRAWS * RUNS) if sampled else 1e-5, self.n.__array_namespace__()
        return abs(self.mean) > slack * xp.sqrt(xp.linalg.diagonal(self.square) * self.n[:, None])

    def faults(self, sampled: bool) -> list[NumpyOrJax]:
        """For the moments of scores: whether the mass is not 1, the sums are not accurate, or the mean is not zero."""
        finite = self.n.__array_namespace__().isfinite(self.square).all((1, 2))
        improper = (self.lost_mass > 1e-5 * self.n) & ~(self.error > self.lost_mass)
        return [improper, ~(self.error < 1e-6 * self.n) | ~finite, self.has_mean(sampled).any(1)]


class Outcomes(NamedTuple):
    """One row's possible responses."""

    responses: Row
    chances: jax.Array
    rule: Rule | None = None  # which gives their error, and adds outcomes that lie beyond the reach of the density


class Case(NamedTuple):
    """One row at one point."""

    likelihood: Likelihood
    point: jax.Array
    row: Row
    score: Callable[[Row], jax.Array]  # at other responses
    key: jax.Array
    rows: int  # that share the draws of a run


@dataclass(frozen=True)
class Observed:
    def outcomes(self, case: Case) -> Outcomes:
        return Outcomes({}, jnp.ones(1))

    def count(self, rows: int) -> int:
        return 1


@dataclass(frozen=True)
class Quadrature:
    response: Response
    resolve: Callable[[jax.Array, jax.Array], jax.Array] = lambda y, score: score**2

    def outcomes(self, case: Case) -> Outcomes:
        (name,) = self.response.names
        law = self.response.law(case.likelihood, case.point, case.row)
        rule = law.rule(lambda y: self.resolve(y, case.score({name: y})), self.response.limits(case.row))
        return Outcomes({name: rule.points}, rule.masses(law.logpdf), rule)

    def count(self, rows: int) -> int:
        support = self.response.support
        return int(min(support.high - support.low + 1, 768)) if support.discrete else 768


@dataclass(frozen=True)
class MonteCarlo:
    response: Response

    def outcomes(self, case: Case) -> Outcomes:
        count, layout, density = self.count(case.rows), case.likelihood.layout, case.likelihood.density
        params = {name: layout.value(name, case.point[span]) for name, _, span in layout}
        draw = partial(self.response.draw, params=params, row=case.row, columns=density.arguments)
        draws = lax.stop_gradient(jax.vmap(draw)(jax.random.split(case.key, count)))
        # The ratio is one, but carries the derivative of the probabilities.
        log_density = jax.vmap(lambda responses: density(case.point, {**case.row, **responses}))(draws)
        return Outcomes(draws, jnp.exp(log_density - lax.stop_gradient(log_density)) / count)

    def count(self, rows: int) -> int:
        return -(-DRAWS // rows)


Listing = Observed | Quadrature | MonteCarlo  # how the outcomes of a row are listed


def free_axes(free: NumpyOrJax) -> NumpyOrJax:
    """The basis of the coordinates themselves, with zeros for those that are held."""
    return np.eye(free.shape[1]) * free[:, None]


def scores(local: Local) -> jax.Array:
    return local.score


def moments(
    tile: Tile,
    point: jax.Array,
    basis: jax.Array,
    key_data: jax.Array | None = None,
    *,
    scheme: Listing,
    features: Features = scores,
) -> Moments:
    """Σ wᵢ E[φᵢ] and Σ wᵢ E[φᵢ φᵢ'] for the features φ. With the score as φ, the second is Fisher's information.

    A coordinate whose row of the basis is zero is held, and its score may be anything. With no keys, as within a
    search, the draws are the same at every point.
    """
    density, (distinct, scaled) = tile.likelihood.density, distinct_rows(tile, point, getattr(scheme, "response", None))
    key_data = jnp.zeros((len(point), 2), np.uint32) if key_data is None else key_data

    def of_row(row: Row, key: jax.Array, point: jax.Array, basis: jax.Array) -> Moments:
        moving = (basis != 0).any(1)

        def log_density(responses: Row, at: jax.Array = point) -> jax.Array:
            return density(at, {**row, **responses})

        def score(responses: Row, at: jax.Array = point) -> jax.Array:
            return jnp.where(moving, density.gradient(log_density, 1)(responses, at), 0.0) @ basis

        def hessian(responses: Row) -> jax.Array:
            return jnp.where(moving, jax.jacfwd(score, 1)(responses, point), 0.0) @ basis

        def log_ratios(responses: Row) -> jax.Array:
            return jax.vmap(partial(log_density, responses))(point + basis.T) - log_density(responses)

        outcomes = scheme.outcomes(Case(tile.likelihood, point, row, score, key, distinct.chunk))
        return _average(outcomes, row, score, hessian, log_ratios, features)

    def of_chunk(columns: Row, weight: jax.Array, point: jax.Array, basis: jax.Array, key_data: jax.Array) -> Any:
        keys = jax.random.split(as_key(key_data), len(weight))
        at_once = max(1, _NODES_AT_ONCE // (scheme.count(len(weight)) * distinct.width))
        step = next(size for size in range(min(at_once, len(weight)), 0, -1) if len(weight) % size == 0)
        pieces = jax.tree.map(lambda array: array.reshape(-1, step, *array.shape[1:]), (columns, keys, weight))

        def of_piece(piece: Any) -> Moments:
            found = jax.vmap(of_row, (0, 0, None, None))(piece[0], piece[1], point, basis)
            return jax.tree.map(lambda part: jnp.tensordot(piece[2], part, 1), found)

        return jax.tree.map(lambda part: part.sum(0), lax.map(of_piece, pieces))

    return scaled(distinct.sum_datasets(of_chunk, point, basis, key_data))


def distinct_rows[T](tile: Tile, point: jax.Array, response: Response | None) -> tuple[Rows, Callable[[T], T]]:
    """The rows to sum over, and what turns those sums into the datasets' own. With no covariates, one row serves."""
    rows, factor = tile.rows, jnp.where(tile.valid & ~jnp.isnan(point).any(1), tile.unit, np.nan)
    if response and set(tile.likelihood.density.data) <= set(response.names):
        rows, factor = rows.with_one_row(rows.first()), factor * rows.total(rows.weight)
    return rows, partial(jax.tree.map, lambda part: (part.T * factor).T)


def _average(
    outcomes: Outcomes,
    row: Row,
    score: Callable[[Row], jax.Array],
    hessian: Callable[[Row], jax.Array],
    log_ratios: Callable[[Row], jax.Array],
    features: Features,
) -> Moments:
    """The moments of one row."""
    responses, chances, rule = outcomes

    @cache  # and called only when asked for, since most features need no Hessian
    def everywhere(derivative: Callable[[Row], jax.Array]) -> jax.Array:
        if rule is None:
            return jax.vmap(derivative, axis_size=len(chances))(responses)
        return rule.extend(jax.vmap(derivative)(dict.fromkeys(responses, rule.nodes)))

    def of_outcome(index: jax.Array, responses: Row, score: jax.Array) -> jax.Array:
        local = Local({**row, **responses}, score, lambda: everywhere(hessian)[index], partial(log_ratios, responses))
        return features(local)

    scores = jnp.where(chances[:, None] == 0, 0.0, everywhere(score))
    values = jnp.where(chances[:, None] == 0, 0.0, jax.vmap(of_outcome)(jnp.arange(len(chances)), responses, scores))
    error = jnp.zeros(()) if rule is None else rule.error + rule.doubt(chances, scores, values)
    return Moments(chances @ values, (values.T * chances) @ values, abs(chances.sum() - 1), error, 1.0)
