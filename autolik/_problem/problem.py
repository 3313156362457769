"""A model together with a batch of data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._arrays import join, spans_of, take
from autolik._compiler.likelihood import Likelihood
from autolik._core import newton
from autolik._core.newton import Rules, Search, Solution, begin
from autolik._core.objective import Derivatives, Objective, Term
from autolik._core.row_sums import log_likelihood
from autolik._core.tile import MISSING, Tile
from autolik._core.wrappers import Wrapper, objective_of
from autolik._data.arrangement import LEVEL_START, NODES
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch, Constant
from autolik._data.levels import Labels, unarranged
from autolik._data.parts import PART, unstacked
from autolik._data.tables import is_option
from autolik._declaration.declaration import Declaration
from autolik._declaration.response import Response, blanks
from autolik._declaration.traces import Columns, columns_of, is_still, likelihood_of
from autolik._parameters.box import Box
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._problem import tall
from autolik._problem.groups import with_levels
from autolik._runner.checksums import Checksums
from autolik._runner.run import run
from autolik._types import Floats, Ints, Mask

POINTS_PER_CALL = 32


@dataclass(frozen=True)
class Problem:
    """Arrays have a leading dataset axis. Points are in the box coordinates of the layout."""

    declaration: Declaration
    layout: Layout
    batch: Batch
    drop_missing: bool = False
    held: Mask | None = None  # (datasets, coordinates)
    wrappers: tuple[Wrapper, ...] = ()  # around the objective
    costly: bool = False  # they do much for each dataset
    # All that is made from a problem shares its traces, and so keeps the values that the model read at first.
    traces: dict[Columns, Likelihood] = field(default_factory=dict)
    checksums: Checksums | None = None
    pieces: Problem | None = None  # of one long dataset, each with whole levels of its one grouping

    @classmethod
    def of(cls, declaration: Declaration, batch: Batch, missing: str = "raise") -> Problem:
        if missing not in ("raise", "drop"):
            raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}")
        batch = batch.in_one_shape() if declaration.is_composite else with_levels(declaration, batch)
        problem = cls(declaration, declaration.layout(batch), batch, missing == "drop", checksums=Checksums(batch))
        counted, drops = FREQUENCY in batch.row_shapes, problem.drop_missing
        asked = {"frequency": counted, "weights": problem.weighted, "missing='drop'": drops}
        for feature in filter(asked.get, asked):
            declaration.require_independent_rows(feature)
        if problem.weighted:
            declaration.require_no_latent("weights=", ". If they count repeated rows, give them as frequency=")
        return problem

    def __len__(self) -> int:
        return len(self.batch)

    def __getitem__(self, datasets: Ints | Mask) -> Problem:
        held, wrappers = take((self.held, self.wrappers), datasets)
        return replace(self, batch=self.batch[datasets], held=held, wrappers=wrappers)

    def repeated(self, times: int) -> Problem:
        return self[np.tile(np.arange(len(self)), times)]

    def with_clusters(self, cluster: Any) -> Problem:
        return replace(self, batch=self.batch.with_clusters(cluster))

    def holding(self, coordinates: Mask) -> Problem:
        return replace(self, held=~self.free | coordinates)

    def wrapped(self, wrap: Callable[..., Objective], costly: bool = False, **arrays: Any) -> Problem:
        """With `wrap(objective, tile, **arrays)` as its objective."""
        return replace(self, wrappers=(*self.wrappers, Wrapper(wrap, **arrays)), costly=self.costly or costly)

    def with_nodes(self, nodes: Ints) -> Problem:
        """So many for each dataset."""
        pieces = self.pieces and self.pieces.with_nodes(np.repeat(nodes[:1], len(self.pieces)))
        return replace(self, batch=self.batch.with_own({NODES: Constant(nodes[:, None])}), pieces=pieces)

    @property
    def per_level(self) -> dict[str, Domain]:
        return {name: domain for name, domain, _ in self.pooled.layout if domain.per}

    def with_level_values(self, values: Mapping[str, Floats]) -> Problem:
        """As each row's `LEVEL_START`, from (the levels of all datasets, entries). What is left out is 0."""
        labels, domains = Labels.of(self.batch), self.per_level
        rows = np.zeros((self.batch.lengths.sum(), self.pooled.layout.size - self.layout.size))
        for (name, domain), span in zip(
            domains.items(), spans_of(len(d.entries()) for d in domains.values()), strict=True
        ):
            if name in values:
                rows[labels.labelled, span] = np.nan_to_num(values[name])[labels.numbering(domain.per).of_rows]
        return replace(self, batch=self.batch.with_rows({LEVEL_START: rows[None]}))

    @property
    def pooled(self) -> Problem:
        """With one value of each latent parameter for all the rows of a dataset."""
        return self._pooled if self.declaration.has_latent else self

    @cached_property
    def _pooled(self) -> Problem:
        declaration, batch = self.declaration.pooled, unarranged(self.batch)
        return Problem(declaration, declaration.layout(batch), batch, self.drop_missing)

    def parts(self) -> Iterator[tuple[str, Problem, Ints]]:
        """Each of a combined model's, with the positions of its flat entries."""
        spans = {name: np.arange(span.start, span.stop) for name, _, span in self.layout}
        for code, (name, declared) in enumerate(self.declaration.parts):
            batch = unstacked(self.batch, name, code).in_one_shape()
            declared = declared.without_prior
            declared = replace(declared, outdated=True) if self.declaration.outdated else declared
            part = Problem(declared, declared.layout(batch), batch, self.drop_missing)
            yield name, part, np.concatenate([spans[param] for param in part.layout.names])

    def covariates(self, response: Response) -> list[str]:
        return [name for name in self.batch.row_shapes if name not in response.names and not is_option(name)]

    def blank(self, response: Response) -> Problem:
        """One row for each dataset, of a model with no covariates. Its response is yet to be drawn."""
        empty = Batch({}, {}, np.ones(len(self), int), self.batch.single)
        return Problem(self.declaration, self.layout, replace(empty, shared=blanks(response, self.layout, empty)))

    @cached_property
    def restricted(self) -> Mask:
        """The coordinates that are integrated out. The search holds them, as the start of that."""
        return self.layout.select(set(self.layout.names) & set(self.declaration.groups.restricted), "restricted")

    def searched(self, free: Mask) -> Mask:
        if not self.declaration.groups.restricted:
            return free
        if (held := np.atleast_2d(self.restricted & ~free).any(0)).any():
            raise ValueError(
                f"{self.layout.labels[np.argmax(held)]} is integrated out by restricted=, so the likelihood does not "
                "depend on it: it cannot be fixed, profiled or tested that way. Use Wald's method, or fit without that"
            )
        return free & ~self.restricted

    @cached_property
    def flat(self) -> Problem:
        """For points that are flat entries."""
        return replace(self, layout=self.layout.flat)

    @cached_property
    def free(self) -> Mask:
        return np.ones((len(self), self.layout.size), bool) if self.held is None else ~self.held

    @property
    def box(self) -> Box:
        return self.likelihood.layout.box

    @property
    def weighted(self) -> bool:
        return WEIGHTS in self.batch.row_shapes

    @property
    def is_plain(self) -> bool:
        return not (self.weighted or self.declaration.log_prior)

    @cached_property
    def likelihood(self) -> Likelihood:
        columns = columns_of(self.declaration, self.batch)
        if columns not in self.traces:
            self.declaration.require_present("this")
            self.traces[columns] = likelihood_of(self.declaration, self.declaration.layout(self.batch), columns)
        return self.traces[columns].variant(self.layout, self.drop_missing, self.batch.arrangement)

    # After a fit

    def sealed(self) -> Problem:
        """To be kept with a fit."""
        checksums = self.checksums if self.checksums and self.checksums.batch is self.batch else Checksums(self.batch)
        checksums.complete()
        return replace(self, checksums=checksums)

    def reopened(self) -> Problem:
        """The user may since have changed the data, or values that the model reads."""
        if self.checksums and not self.checksums.hold_for(self.batch):
            raise ValueError("the arrays that were fitted have since been changed: fit a copy if you reuse them")
        declaration = self.declaration
        for columns, traced in list(self.traces.items())[:1]:
            if not is_still(declaration, traced, columns):
                declaration = replace(declaration, outdated=True)
                if traced.has_custom_rules:  # which JAX traces only when it needs them
                    declaration.require_present("this")
        return replace(self, declaration=declaration)

    # Kernels

    @property
    def has_several_traces(self) -> bool:
        """A joint likelihood has one for each length of dataset."""
        return self.declaration.joint and bool(np.ptp(self.batch.lengths))

    def for_each_trace[T](self, function: Callable[..., T], *args: Any) -> T:
        """`function(problem, *args)`, for the datasets of each trace in turn."""
        order = np.argsort(self.batch.lengths, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(self.batch.lengths[order])) + 1)
        return take(join(*(function(self[part], *take(args, part)) for part in parts)), np.argsort(order))

    def run(self, kernel: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if self.has_several_traces:
            return self.for_each_trace(lambda some, *args: some.run(kernel, *args, **options), *args)
        return run(kernel, self.likelihood, self.batch, *args, checksums=self.checksums, **options)

    def evaluate(self, flat: Floats, order: int) -> Floats:
        """The log-likelihood, score or information (order 0, 1 or 2), with no prior. It is NaN for unusable data."""
        return self.flat.run(_evaluate, flat, order=order)

    def is_empty(self) -> Mask:
        """The datasets with nothing wrong, but no row that counts."""
        return self.flat.run(_is_empty)

    def fault(self, dataset: int) -> str | None:
        """Why a dataset is unusable, if that shows without a point."""
        found, valid = self[np.array([dataset])].run(_first_faults)
        for message, (row,) in sorted(found.items(), key=lambda item: not item[0].endswith(MISSING)):
            if row >= 0:
                droppable = message.endswith(MISSING) and self.declaration.has_independent_rows
                droppable &= not message.startswith("'given ")
                cure = ". Mend it, or pass missing='drop' to leave such rows out" if droppable else ""
                return f"{message}, first in row {self._within_part(dataset, row)}{cure}"
        return None if valid[0] else "it has no rows that count"

    def _within_part(self, dataset: int, row: int) -> int:
        if not self.declaration.parts:
            return row
        codes = self.batch[np.array([dataset])].rows(PART)
        return int(row - np.argmax(codes == codes[row]))

    def solve(
        self,
        search: Search,
        steps: int | Ints,
        *,
        tolerance: float | Floats = newton.TOLERANCE,
        patient: bool | Mask = False,
        leave_stragglers: bool = False,
    ) -> Solution:
        """Take up to `steps` more steps."""
        rules = Rules(self.free, search.steps + steps, np.full(len(self), tolerance), np.full(len(self), patient))
        if self.is_tall:
            return tall.solve(self.likelihood, tall.cut(self.batch), self.wrappers, search, rules)
        if self.pieces and len(self) == 1 and not self.wrappers:
            return tall.solve(replace(self.pieces, layout=self.layout).likelihood, self.pieces.batch, (), search, rules)
        return self.run(_solve, self.wrappers, search, rules, np.full(len(self), leave_stragglers), costly=self.costly)

    @property
    def is_tall(self) -> bool:
        return not self.declaration.is_composite and tall.applies(self.likelihood, self.batch, self.wrappers)

    def derivatives(self, point: Floats) -> Derivatives:
        """Of the objective, by the solver's own kernel."""
        return self.solve(begin(point), 0).derivatives

    def values(self, points: Floats) -> tuple[Floats, Floats]:
        """The objective and its rounding error at (datasets, k, coordinates). Minus infinity where it is not finite.

        The error is then zero outside the support, and infinite where the value could not be computed.
        """
        value, noise = self.raw_values(points)
        finite, failed = np.isfinite(value) & np.isfinite(points).all(-1), np.isnan(value) & np.isposinf(noise)
        return np.where(finite, value, -np.inf), np.where(finite | failed, noise, 0.0)

    def raw_values(self, points: Floats) -> tuple[Floats, Floats]:
        parts = []
        for some in np.split(points, range(POINTS_PER_CALL, points.shape[1], POINTS_PER_CALL), 1):
            padded = np.pad(some, [(0, 0), (0, POINTS_PER_CALL - some.shape[1]), (0, 0)])
            found = self.run(_values, self.wrappers, padded, np.full(len(self), some.shape[1]), costly=True)
            parts.append(found[..., : some.shape[1]])
        value, noise = np.concatenate(parts, -1).swapaxes(0, 1)
        return value, noise

    # Steps

    def move(self, points: Floats, steps: Floats) -> Floats:
        """Step from points, along any leading axes. Held coordinates stay."""
        points, steps = np.broadcast_arrays(points, steps)
        free = self.free.reshape(len(self), *[1] * (points.ndim - 2), -1)
        return np.where(free & (steps != 0), self.box.move(points.T, steps.T).T, points)

    def slope(self, point: Floats) -> Floats:
        """The derivative of `move` in the step."""
        return self.box.slope(point.T).T

    def bound_towards(self, step: Floats) -> Floats:
        """The bound at which each coordinate would end, going on in the direction of this step."""
        return np.where(step < 0, self.box.low, self.box.high)


def _solve(tile: Tile, wrappers: Sequence[Wrapper], search: Search, rules: Rules, leave_stragglers: jax.Array) -> Any:
    rules = rules._replace(last_step=jnp.where(tile.valid, rules.last_step, 0))
    stragglers = jnp.where(leave_stragglers[0], len(leave_stragglers) // 8, 0)
    return newton.solve(objective_of(tile, wrappers), search, rules, stragglers)._replace(n=tile.n, valid=tile.valid)


def _values(tile: Tile, wrappers: Sequence[Wrapper], points: jax.Array, count: jax.Array) -> jax.Array:
    objective = objective_of(tile, wrappers)

    def fill(k: jax.Array, found: jax.Array) -> jax.Array:
        return found.at[..., k].set(jnp.stack(objective.total(Term.value_and_noise, points[:, k]), 1))

    return lax.fori_loop(0, count[0], fill, jnp.zeros((len(points), 2, POINTS_PER_CALL)))


def _evaluate(tile: Tile, point: jax.Array, *, order: int) -> jax.Array:
    found = log_likelihood(tile).evaluator()(point.T)
    known = tile.valid & ~jnp.isnan(found.value)  # a `where` that gives NaN has derivatives of zero
    return (found[order] * jnp.where(known, tile.unit, np.nan)).T


def _is_empty(tile: Tile) -> jax.Array:
    return (tile.n == 0) & ~tile.faulty


def _first_faults(tile: Tile) -> tuple[dict[str, jax.Array], jax.Array]:
    return {message: jnp.where(bad.any(1), jnp.argmax(bad, 1), -1) for message, bad in tile.faults.items()}, tile.valid
