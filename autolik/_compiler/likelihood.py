"""The objective of a tile of datasets: the weighted sum of a density over the rows, plus a prior."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._backend.library import is_users
from autolik._backend.settings import own_settings
from autolik._compiler import general, graph, statistics, tuned
from autolik._compiler.density import Density
from autolik._compiler.entries import by_entries
from autolik._compiler.rounding import value_and_noise
from autolik._compiler.tracing import Row
from autolik._core import binding
from autolik._core.rows import Rows, Tile
from autolik._core.sums import weighted
from autolik._data.batch import FREQUENCY, WEIGHTS
from autolik._parameters.layout import Layout
from autolik._types import NumpyOrJax

MISSING = "has a missing value (NaN)"

_MOST_LAYOUTS = 16  # of one trace, each with its compiled code


class Derivatives(NamedTuple):
    """The objective at a point, with the dataset axis last."""

    value: NumpyOrJax
    score: NumpyOrJax
    curvature: NumpyOrJax  # minus the Hessian


Evaluate = Callable[[jax.Array], Derivatives]


@dataclass(frozen=True, eq=False)
class Likelihood:
    layout: Layout
    density: Density
    prior: Density | None = None  # a function of the parameters and the tile's `given` values
    joint: bool = False
    drop_missing: bool = False
    tune: bool = True
    compiled: dict[Any, Any] = field(default_factory=dict, init=False)  # here, to be freed with the model

    @cached_property
    def summary(self) -> tuple[Density, dict[str, graph.Node]] | None:
        with own_settings():
            return statistics.summarise(self._by_entries) if self._is_tunable else None

    @cached_property
    def tuned(self) -> tuned.Tuned | None:
        return tuned.tune(self.summary[0] if self.summary else self._by_entries) if self._is_tunable else None

    @cached_property
    def guarded(self) -> "Likelihood":
        """For data with zeros or infinities that would spoil the derivatives."""
        with own_settings():
            return replace(
                self, density=self.density.guarding_extremes(), prior=self.prior and self.prior.guarding_extremes()
            )

    @property
    def may_meet_extremes(self) -> bool:
        with own_settings():
            return not all(part.extreme.equals(False) for part in (self.density, self.prior) if part)

    @property
    def is_guarded(self) -> bool:
        """Whether such data have been met. From then on, all data take that path, and nothing is tried twice."""
        return "guarded" in vars(self)

    @cached_property
    def _by_entries(self) -> Density:
        return by_entries(self.density)

    @property
    def _is_tunable(self) -> bool:
        # The tuned path evaluates padding and then discards it, but on padding a loop might never end.
        return self.tune and not self.joint and not graph.has_open_loop(self.density.output)


@dataclass(frozen=True, eq=False)
class Traced:
    """A model's functions, with the values that they read when they were traced."""

    density: Density
    prior: Density | None
    joint: bool

    def computes_as(self, other: "Traced") -> bool:
        pairs = [(self.density, other.density), (self.prior, other.prior)]
        return all(mine.computes_as(theirs) for mine, theirs in pairs if mine and theirs)

    @property
    def has_custom_rules(self) -> bool:
        """Whether the user gave some function its derivatives."""
        nodes = graph.walk(part.output for part in (self.density, self.prior) if part)
        calls = [(node.op, node.params) for node in nodes]
        calls += [
            (eqn.primitive.name, eqn.params)
            for _, params in calls
            for body in graph.bodies(params)
            for eqn in body.eqns
        ]
        return any(op.startswith("custom_") and is_users(params) for op, params in calls)

    @cached_property
    def likelihood(self) -> Callable[[Layout, bool, bool], Likelihood]:
        """For a layout, whether to drop rows with missing values, and whether to add the prior."""

        @lru_cache(_MOST_LAYOUTS)
        def build(layout: Layout, drop_missing: bool, with_prior: bool) -> Likelihood:
            with own_settings():
                prior = self.prior.in_box(layout) if self.prior and with_prior else None
                return Likelihood(layout, self.density.in_box(layout), prior, self.joint, drop_missing)

        return build


class Objective:
    """A likelihood on one tile. Sampling weights are scaled to a mean of one, so that a unit of log-likelihood keeps
    its meaning for the solver: multiply by `unit` to undo that."""

    def __init__(self, likelihood: Likelihood, tile: Tile) -> None:
        self.likelihood, self._density, self._tile = likelihood, likelihood.density, tile
        special = (FREQUENCY, WEIGHTS)
        shape = (tile.width, tile.rows)
        columns = tile.own | tile.shared
        factors = {name: jnp.broadcast_to(columns[name], shape) for name in special if name in columns}
        own, shared = (
            {name: c for name, c in group.items() if name not in special} for group in (tile.own, tile.shared)
        )
        rows = Rows(replace(tile, own=own, shared=shared))

        missing = rows.each(lambda row: {name: jnp.isnan(value).any() for name, value in row.items()})
        missing |= {name: jnp.isnan(factor) for name, factor in factors.items()}
        present = None if tile.length is None else jnp.arange(tile.rows) < tile.length[:, None]
        if likelihood.drop_missing:
            present = reduce(
                jnp.logical_and, [~gap for gap in missing.values()] + ([] if present is None else [present])
            )
        if factors or present is not None:
            weight = reduce(jnp.multiply, factors.values(), jnp.ones(shape))
            weight = weight if present is None else jnp.where(present, weight, 0.0)
            frequency = jnp.where(weight > 0, factors.get(FREQUENCY, 1.0), 0.0)
            rows = Rows(rows.tile, weight, frequency, gaps=likelihood.drop_missing or bool(factors))

        self.count = rows.total(rows.frequency)
        self.unit = rows.total(rows.weight) / self.count if WEIGHTS in factors else jnp.ones(tile.width)
        if WEIGHTS in factors:
            rows = replace(rows, weight=rows.weights() / self.unit[:, None])
        self.table = rows  # a row for each observation, even in a joint likelihood
        self.rows = rows.as_one_row() if likelihood.joint else rows

        faults = {f"{name.strip('<>')!r} {MISSING}": gap for name, gap in missing.items()}
        faults |= {f"{name.strip('<>')} is negative or infinite": (f < 0) | jnp.isinf(f) for name, f in factors.items()}
        faults |= _each(likelihood.density.faults.values(), self.rows)(likelihood.density.find_faults)
        # For each way in which data can be unusable, the rows that are: (datasets, rows).
        self.faults = {message: bad if present is None else bad & present for message, bad in faults.items()}
        # One pass over the rows serves both tests, since unusable data need no guards.
        faulty = reduce(jnp.logical_or, self.faults.values())
        worst = jnp.where(faulty, np.int8(2), _extremes(likelihood.density, self.rows).astype(np.int8)).max(1)
        self.faulty, self.meets_extremes = worst == 2, worst == 1
        if likelihood.prior:
            self.meets_extremes |= _extremes(likelihood.prior, self._prior_rows()).any(1)
        self.valid = ~self.faulty & (self.count > 0)

    def summarised(self) -> "Objective":
        """The same function of the parameters, in which sufficient statistics stand for the rows, if there are any."""
        if not self.likelihood.summary or self._density is not self.likelihood.density:
            return self
        short, (density, addends) = copy(self), self.likelihood.summary
        sums = binding.sum_rows(addends, self._density.data, self.rows)
        short._density, short.rows = density, self.rows.with_one_row({k: s[:, None] for k, s in sums.items()}, {})
        return short

    def evaluator(self, dtype: Any = np.float64) -> Evaluate:
        """Derivatives in box coordinates, by the fastest path. Work that needs no parameters is done here, once.

        The tuned path works on its rows in `dtype`.
        """
        short = self.summarised()
        fast = self.likelihood.tuned and binding.bind(self.likelihood.tuned, short.rows, dtype)

        def evaluate(point: jax.Array) -> Derivatives:
            parts = fast(point) if fast else _datasets_last(general.derivatives(short._density, short.rows, point.T))
            return self._with_prior(parts, point.T)

        return evaluate

    def along(self, basis: jax.Array, point: jax.Array) -> Derivatives:
        """Derivatives in steps along the columns of a basis, (coordinates, directions, datasets).

        The change of basis comes before the sum over rows, so a badly conditioned Hessian keeps its small eigenvalues.
        """
        box = self.likelihood.layout.box
        chart = (lambda step, point, basis: box.move(point, basis @ step), point.T, jnp.moveaxis(basis, -1, 0))
        origin = jnp.zeros(point.T.shape)
        parts = general.derivatives(self._density, self.rows, origin, *chart)
        return self._with_prior(_datasets_last(parts), origin, *chart)

    def _with_prior(self, parts: binding.Triple, at: jax.Array, *chart: Any) -> Derivatives:
        value, score, hessian = parts
        if self.likelihood.prior:
            extra = _datasets_last(general.derivatives(self.likelihood.prior, self._prior_rows(), at, *chart))
            value, score, hessian = (part + more / self.unit for part, more in zip(parts, extra, strict=True))
        return Derivatives(value, score, -hessian)

    def _prior_rows(self) -> Rows:
        return self.rows.with_one_row({name: value[:, None] for name, value in self.rows.tile.given.items()}, {})

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(density, columns, weight, *args)`, added up over the chunks of each dataset, and the prior."""
        sums = self.rows.sum_datasets(partial(function, self._density), *args)
        if not self.likelihood.prior:
            return sums
        extra = self._prior_rows().sum_datasets(partial(function, self.likelihood.prior), *args)
        return jax.tree.map(lambda part, more: part + (more.T / self.unit).T, sums, extra)

    def value_and_noise(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The objective and the size of its rounding error, at points with a leading dataset axis."""

        def of_chunk(density: Density, columns: Row, weight: jax.Array, point: jax.Array) -> Any:
            values, noise = jax.vmap(partial(value_and_noise, density, point), axis_size=len(weight))(columns)
            return (weight * values).sum(), weighted(noise, weight).sum()

        return self.total(of_chunk, point)

    def each_dataset(self, function: Callable[..., Any], *args: Any) -> Any:
        """Vectorise `function(objective, *args)`, written for a tile of one dataset and arguments without that axis."""
        tile = self._tile

        def of_one(parts: Any, *args: Any) -> Any:
            own, given, length = jax.tree.map(lambda array: array[None], parts)
            return function(
                Objective(self.likelihood, replace(tile, own=own, given=given, length=length, width=1)), *args
            )

        return jax.vmap(of_one)((tile.own, tile.given, tile.length), *args)

    def log_prior(self, point: jax.Array) -> jax.Array:
        prior = self.likelihood.prior
        return jax.vmap(prior)(point, self.rows.tile.given) if prior else jnp.zeros(len(point))


def _extremes(density: Density, rows: Rows) -> jax.Array:
    """The rows that need the guarded likelihood."""
    (extreme,) = _each([density.extreme], rows)(partial(density.of_data, [density.extreme]))
    return extreme if rows.weight is None else extreme & (rows.weight > 0)


def _each(nodes: Iterable[graph.Node], rows: Rows) -> Callable[..., Any]:
    """The quickest safe way to evaluate these nodes on the rows."""
    return rows.each_counted if any(map(graph.has_open_loop, nodes)) else rows.each


def _datasets_last(parts: binding.Triple) -> binding.Triple:
    value, score, hessian = parts
    return value, score.T, hessian.T
