"""The parameters that levels have: which level a row is of, how sure its value is, and the law of a new one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal, norm
from scipy import sparse
from scipy.sparse.linalg import splu

from autolik._arrays import in_groups, places_within, spans_of
from autolik._backend.settings import own_settings
from autolik._compiler.latent import Latent
from autolik._data.arrangement import key_column
from autolik._data.batch import Batch
from autolik._fitting.groups.levels import Levels
from autolik._inference.prediction.laws import OfLaw
from autolik._inference.prediction.quantiles import quantiles, scored
from autolik._inference.prediction.rows import Predictor, Rows
from autolik._law.summaries import Tails
from autolik._problem.problem import Problem
from autolik._quantities.quantity import Quantity
from autolik._signatures import call_by_name
from autolik._types import Floats, Ints
from autolik._warning import warn

_VALUES_AT_ONCE = 2**22


def level_positions(name: str, levels: Levels, batch: Batch, keys: Mapping[str, Any], datasets: Ints) -> Ints:
    """For the rows of a batch, end to end, given the labels of its columns of keys. It is -1 for a new level."""
    per = levels.domain.per
    if absent := [key for key in per if key_column(key) not in keys]:
        if levels.random:
            return np.full(len(datasets), -1)
        raise ValueError(f"{name!r} has a value for each level and no law, so the data need the labels {absent[0]!r}")
    of_levels, of_rows = np.repeat(np.arange(len(levels.counts)), levels.counts), datasets
    for key in per:
        fitted, labels = levels.labels[key] if len(per) > 1 else levels.labels, keys[key_column(key)]
        fitted = fitted.astype(labels.dtype) if fitted.dtype.kind == labels.dtype.kind == "M" else fitted
        codes, size = {label: code for code, label in enumerate(labels.tolist())}, len(labels) + 2
        own = np.nan_to_num(batch.rows(key_column(key)), nan=size - 1).astype(int)
        if not levels.random and (
            unseen := set(np.unique(own).tolist()) - {size - 1, *map(codes.get, fitted.tolist())}
        ):
            raise ValueError(
                f"{key!r} has the level {labels.tolist()[min(unseen)]!r}, which the fit has not seen. "
                f"Only a law for {name!r}, in random=, says anything of a new level"
            )
        of_levels = of_levels * size + np.array([codes.get(label, size - 2) for label in fitted.tolist()], int)
        of_rows = of_rows * size + own
    order = np.argsort(of_levels)
    found = order[np.searchsorted(of_levels, of_rows, sorter=order).clip(max=len(order) - 1)]
    has_value = ~np.isnan(levels.value.reshape(len(order), -1)).any(1)
    return np.where((of_levels[found] == of_rows) & has_value[found], found, -1)


@dataclass(frozen=True)
class LevelEffects:
    predictor: Predictor
    # The fitted rows, as their own model sees them, and their levels. A stored fit has none.
    fitted: Callable[[], tuple[Problem, Ints, Mapping[str, Ints]]] | None

    def at_nodes(self, name: str, datasets: Ints, z: Floats, slopes: bool) -> tuple[Floats, Floats]:
        predictor, (count, size) = self.predictor, z.shape
        if name in predictor.declaration.groups.spreads:
            roots, gradient = self._roots[name].with_gradients(
                predictor.point[datasets], 0 * datasets, np.arange(size**2)
            )
            roots, gradient = roots.reshape(-1, size, size), gradient.reshape(len(datasets), size, size, -1)
            return np.einsum("dji,kj->dki", roots, z), np.einsum("djip,kj->dkip", gradient, z)
        if predictor.levels[name].domain.shape:
            raise ValueError(
                f"cannot average over {name!r}: a law that is written as a log-density must be of one number"
            )
        law = replace(predictor, declaration=predictor.declaration.law_of(name, predictor.layout), levels={})
        response, each = law.response("a new level"), np.repeat(datasets, count)
        blank = Batch({}, {name: response.support.centre()}, np.ones(len(each), int))
        rows = Rows(law, Problem(law.declaration, predictor.layout, blank), each, {})
        values = quantiles(rows, response, np.tile(z[:, 0], len(datasets)))[0]
        gradient = np.zeros((len(each), predictor.layout.size))
        if slopes:
            _, slope, gradient = scored(rows.evaluate(OfLaw(response, Tails()), values, slopes=True))
            gradient = np.nan_to_num(-gradient / slope[:, None])
        return values.reshape(-1, count, 1), gradient.reshape(len(datasets), count, 1, -1)

    def spread(self, positions: Mapping[str, Ints], gradient: Floats) -> tuple[Floats, Floats]:
        """Given the common parameters θ, the levels' values u have the covariance H⁻¹, and move as -H⁻¹ B with θ.

        H and B are the curvatures of the joint density of data and effects, in u and across u and θ (Henderson, 1975).
        """
        count, entries, _ = gradient.shape
        places = np.repeat(self._places(positions), entries, 0)
        slopes = np.where(places >= 0, gradient.reshape(len(places), -1), 0.0)
        if not slopes.any():
            return np.zeros((count, entries, 1)), np.zeros((count, entries))
        if self.fitted is None:
            return np.zeros((count, entries, 1)), self._variance_alone(places, slopes).reshape(count, entries)
        pull = np.einsum("ri,rip->rp", slopes, self._pull[places])
        variance = np.einsum("ri,rij,rj->r", slopes, self._covariances(places), slopes)
        return pull.reshape(count, entries, -1), variance.reshape(count, entries)

    def _variance_alone(self, places: Ints, slopes: Floats) -> Floats:
        warn(
            "without its data, a fit does not know how a level's value varies with the other estimates. The error at a "
            "known level takes a random effect as independent of them, and is NaN for a level's own parameter"
        )
        errors = [one.error.ravel() * (1 if one.random else np.nan) for one in self.predictor.levels.values()]
        return (np.where(slopes != 0, slopes * np.concatenate(errors)[places], 0.0) ** 2).sum(1)

    @cached_property
    def _roots(self) -> dict[str, Quantity]:
        """Each normal effect at the unit vectors of z."""
        latent, levels = Latent({}, {}, self.predictor.declaration.groups.spreads, True, {}), self.predictor.levels

        def root(name: str) -> Callable[..., jax.Array]:
            units = np.eye(size := len(levels[name].domain.entries())).reshape(size, *levels[name].domain.shape)
            return lambda **params: jnp.stack([latent.value(name, jnp.asarray(z), params) for z in units])

        return {name: Quantity.of(root(name), self.predictor.layout, 1) for name in latent.spreads}

    @cached_property
    def _spans(self) -> dict[str, slice]:
        """Of each parameter, among the values of all levels."""
        levels = self.predictor.levels
        return dict(zip(levels, spans_of(one.value.size for one in levels.values()), strict=True))

    def _places(self, positions: Mapping[str, Ints]) -> Ints:
        """Of each row's values among those, or -1."""
        parts = []
        for name, levels in self.predictor.levels.items():
            size, at = len(levels.domain.entries()), positions[name][:, None]
            parts.append(np.where(at >= 0, self._spans[name].start + at * size + np.arange(size), -1))
        return np.hstack(parts)

    @cached_property
    def _curvatures(self) -> tuple[Any, Floats]:
        """H, factored, and B."""
        assert self.fitted
        predictor, (cells, datasets, positions) = self.predictor, self.fitted()
        size, total = predictor.layout.size, sum(one.value.size for one in predictor.levels.values())
        own, across = sparse.csc_array((total, total)), np.zeros((total, size))

        def add(places: Ints, curvature: Floats) -> None:
            nonlocal own
            usable = (places >= 0).all(1)
            places, curvature = places[usable], np.nan_to_num(curvature[usable])  # a row that does not count has NaN
            np.add.at(across, places, curvature[:, size:, :size])
            indices = (part.ravel() for part in np.broadcast_arrays(places[..., None], places[:, None]))
            own = own + sparse.csc_array((curvature[:, size:, size:].ravel(), tuple(indices)), (total, total))

        rows = Rows(predictor, cells, datasets, positions)
        for at in in_groups(np.arange(len(rows)), _VALUES_AT_ONCE // cells.layout.size**2):
            add(self._places((some := rows[at]).positions), some.cells.evaluate(some.points(), 2))
        for name in predictor.declaration.groups.random:
            curvature = self._curvature_of_law(name)
            add(np.arange(total)[self._spans[name]].reshape(len(curvature), -1), curvature)
        unseen = sparse.diags_array(1.0 * (own.diagonal() == 0))
        return splu(sparse.csc_matrix(own + unseen)), across

    def _curvature_of_law(self, name: str) -> Floats:
        predictor, levels, size = self.predictor, self.predictor.levels[name], self.predictor.layout.size
        law = predictor.declaration.groups.random[name]

        def log_density(point: jax.Array) -> jax.Array:
            params, effect = predictor.layout.unflatten(point[:size]), levels.domain.unflatten(point[size:])
            if not isinstance(law, str):
                return jnp.sum(call_by_name(law, "a law", **params, **{name: effect}))
            if params[law].ndim > effect.ndim:
                return multivariate_normal.logpdf(effect, 0 * effect, params[law])
            return norm.logpdf(effect, 0, params[law]).sum()

        common = np.repeat(predictor.point, levels.counts, 0)
        with own_settings():
            points = np.hstack([common, levels.value.reshape(len(common), -1)])
            return -np.asarray(jax.jit(jax.vmap(jax.hessian(log_density)))(points))

    @cached_property
    def _pull(self) -> Floats:
        factored, across = self._curvatures
        return -factored.solve(across * ~self.predictor.on_bound[self._homes])

    @cached_property
    def _homes(self) -> Ints:
        """The dataset of each value."""
        levels = self.predictor.levels.values()
        return np.concatenate(
            [np.repeat(np.arange(len(one.counts)), one.counts * len(one.domain.entries())) for one in levels]
        )

    def _covariances(self, places: Ints) -> Floats:
        """The entries of H⁻¹ among each row's values. Columns that do not meet share a solve."""
        factored, levels = self._curvatures[0], self.predictor.levels.values()
        alone = len({one.domain.per for one in levels}) == 1  # then no two levels meet, and otherwise no two datasets
        colours, first = [], 0
        for one in levels:
            size = len(one.domain.entries())
            local = places_within(one.counts)
            colours.append((first + (0 if alone else size) * local[:, None] + np.arange(size)).ravel())
            first = colours[-1].max() + 1
        colour, found = np.concatenate(colours), np.zeros((*places.shape, places.shape[1]))
        for some in in_groups(np.unique(colour[places[places >= 0]]), _VALUES_AT_ONCE // len(colour)):
            solved = factored.solve(1.0 * (colour[:, None] == some))
            row, entry = np.nonzero(np.isin(colour[places], some) & (places >= 0))
            found[row, entry] = solved[places[row], np.searchsorted(some, colour[places[row, entry]])[:, None]]
        return found
