"""Rows of data, each with the estimates of its dataset and the values of its levels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import jax
import numpy as np
from scipy.special import logsumexp, roots_hermitenorm

from autolik._arrays import in_groups, join, put, take
from autolik._data.batch import Batch
from autolik._declaration.declaration import Declaration
from autolik._declaration.response import Response
from autolik._declaration.uncensored import uncensored
from autolik._fitting.estimates import Estimates, Status
from autolik._fitting.groups.levels import Levels
from autolik._inference.prediction.laws import Fault, Found
from autolik._matrices import delta_variance
from autolik._parameters.layout import Layout
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask
from autolik._warning import warn_of_nan

_VALUES_AT_ONCE = 2**21
_MATRIX_ENTRIES = 2**23
_FEWEST_NODES, _MOST_NODES, _MOST_POINTS = 5, 1280, 2**17  # for each dimension of the effects, and in all
_SAME = 1e-5  # relative, between two rules. The finer one is far better
_FAINT = 1e-40  # the weight of a node


class OfRow(Protocol):
    """Some numbers for each row, given the values of its levels."""

    @property
    def entries(self) -> int: ...

    @property
    def logarithmic(self) -> bool:
        """Whether they are the logs of what is averaged."""

    def __call__(self, cells: Problem, point: Floats, argument: Floats, slopes: bool) -> Found: ...


class Effects(Protocol):
    """What is known of the parameters that levels have."""

    def at_nodes(self, name: str, datasets: Ints, z: Floats, slopes: bool) -> tuple[Floats, Floats]:
        """A random effect at standard normal nodes, (datasets, nodes, entries), and its gradient."""

    def spread(self, positions: Mapping[str, Ints], gradient: Floats) -> tuple[Floats, Floats]:
        """From a gradient in rows' level values: what it adds to that in the common parameters, and to the variance."""


@dataclass(frozen=True)
class Predictor:
    """All of a fit that bears on a row."""

    declaration: Declaration  # before any censoring
    layout: Layout
    estimates: Estimates
    point: Floats
    levels: Mapping[str, Levels]
    effects: Effects | None = None

    @classmethod
    def of(cls, declaration: Declaration, layout: Layout, fits: Estimates, levels: Mapping[str, Levels]) -> Predictor:
        """Where a parameter has no estimate the law may still have one, as it has with two equal columns."""
        failed = (fits.status >= Status.NOT_CONVERGED) | fits.unbounded
        return cls(uncensored(declaration), layout, fits, np.where(failed[:, None], np.nan, fits.evaluable), levels)

    def response(self, feature: str) -> Response:
        response = Response.of(self.declaration.pooled, feature)
        if not response.is_scalar:
            raise ValueError(f"{feature} needs a response that is one number, as in response={{'x': al.real()}}")
        return response

    @cached_property
    def on_bound(self) -> Mask:
        """The entries that count as known, as they do in the others' standard errors."""
        estimates = self.estimates
        return estimates.no_error & ~estimates.no_estimate & (estimates.status == Status.BOUNDARY)[:, None]

    @cached_property
    def covariance(self) -> Floats:
        found = self.estimates.masked(self.estimates.covariance)
        return np.where(self.on_bound[:, None] | self.on_bound[..., None], 0.0, found)


@dataclass(frozen=True)
class Rows:
    predictor: Predictor
    cells: Problem  # each row as a dataset, with the values of its levels as common parameters
    datasets: Ints
    positions: Mapping[str, Ints]  # among the levels of each parameter that has them, or -1

    def __len__(self) -> int:
        return len(self.datasets)

    def __getitem__(self, rows: Ints | Mask) -> Rows:
        return Rows(self.predictor, self.cells[rows], self.datasets[rows], take(dict(self.positions), rows))

    @property
    def batch(self) -> Batch:
        return self.cells.batch

    def in_blocks[T](self, function: Callable[..., T], *arrays: Any) -> T:
        """`function(rows, *arrays)`, a few rows at a time. With nothing to tell them apart, one serves a dataset."""
        if not (arrays or self.batch.own or self.positions) and len(self) > len(self.predictor.point):
            _, first, back = np.unique(self.datasets, return_index=True, return_inverse=True)
            return take(self[first].in_blocks(function), back)
        blocks = in_groups(np.arange(len(self)), _VALUES_AT_ONCE // (self.cells.layout.size + 4))
        if len(blocks) == 1:
            return function(self, *arrays)
        return join(*(function(self[at], *take(arrays, at)) for at in blocks))

    def evaluate(self, of_row: OfRow, argument: Floats | float = 0.0, slopes: bool = False) -> Found:
        """Averaged over the random effects of levels that the fit has not seen. A row with a fault has NaN."""
        found = self.attempt(of_row, argument, slopes)
        return found._replace(values=np.where(found.fault[:, None] == Fault.NONE, found.values, np.nan))

    def attempt(self, of_row: OfRow, argument: Floats | float, slopes: bool = False) -> Found:
        point, argument = self.points(), np.broadcast_to(np.asarray(argument, float), len(self))
        random = [name for name, levels in self.predictor.levels.items() if levels.random]
        unseen = np.array([self.positions[name] < 0 for name in random]).reshape(-1, len(self)).T
        if not unseen.any():
            return of_row(self.cells, point, argument, slopes)
        found = Found.blank(len(self), of_row.entries, point.shape[1] * slopes)
        for pattern in np.unique(unseen, axis=0):
            at, names = (unseen == pattern).all(1), [name for name, new in zip(random, pattern, strict=True) if new]
            given = point[at], argument[at], slopes
            put(found, at, self[at]._averaged(of_row, names, *given) if names else of_row(self.cells[at], *given))
        return found

    def variance(self, gradient: Floats) -> Floats:
        """By the delta method, for each row and entry."""
        predictor, size = self.predictor, self.predictor.layout.size
        common, own = gradient[..., :size], np.zeros(gradient.shape[:2])
        if predictor.effects:
            through_levels, own = predictor.effects.spread(self.positions, gradient[..., size:])
            common = common + through_levels
        if len(predictor.point) == 1:
            return own + delta_variance(common[None], predictor.covariance)[0]
        blocks = in_groups(np.arange(len(self)), _MATRIX_ENTRIES // size**2)
        return own + np.concatenate(
            [delta_variance(common[at], predictor.covariance[self.datasets[at]]) for at in blocks]
        )

    def with_errors(self, found: Found) -> tuple[Floats, Floats]:
        """The values and their standard errors. They are NaN if they depend on an entry that has none."""
        predictor, variance = self.predictor, self.variance(found.gradient)
        moves = found.gradient[..., : predictor.layout.size] != 0

        def depends_on(entries: Mask) -> Mask:
            return (moves & entries[self.datasets, None]).any(2) if entries.any() else np.zeros(moves.shape[:2], bool)

        values = np.where(depends_on(predictor.estimates.no_estimate), np.nan, found.values)
        unknown = np.isnan(values) | (depends_on(predictor.on_bound) & (variance == 0))
        return values, np.sqrt(np.where(unknown, np.nan, variance))

    def report(self, fault: Ints, subject: str) -> None:
        """What is wrong for every row of one fit is an error."""
        if (unusable := fault == Fault.UNUSABLE).any():
            cause = str(self.cells.fault(int(np.argmax(unusable)))).partition(", first in row")[0]
        names = ", ".join(self.predictor.declaration.response)
        reasons = {
            f"the row is unusable: {cause}" if unusable.any() else "": unusable,
            f"the fitted density does not integrate to 1 over {names}. It may lack a constant, which normalize=True "
            "supplies, or the row may be censored": fault == Fault.IMPROPER,
            "it is infinite, or the density is too narrow or too rough to integrate": fault == Fault.INACCURATE,
            "it depends on an estimate that has no standard error. See explain()": fault == Fault.NO_ERROR,
        }
        lost = np.any([*reasons.values()], 0)
        if len(self.predictor.point) == 1 and lost.any() and (fault != Fault.NONE).all():
            raise ValueError(f"cannot find {subject}: {next(reason for reason in reasons if reasons[reason].any())}")
        warn_of_nan(subject, reasons)

    def at(self, point: Floats) -> Rows:
        """Each row at a point of its own."""
        return replace(self, predictor=replace(self.predictor, point=point), datasets=np.arange(len(point)))

    def points(self) -> Floats:
        parts = [self.predictor.point[self.datasets]]
        for name, levels in self.predictor.levels.items():
            values, at = levels.value.reshape(len(levels.value), -1), self.positions[name]
            parts.append(np.where((at >= 0)[:, None], values[at], np.nan))
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    @np.errstate(all="ignore")
    def _averaged(self, of_row: OfRow, names: list[str], point: Floats, argument: Floats, slopes: bool) -> Found:
        """By Gauss and Hermite's rule, whose nodes are doubled until that changes nothing."""
        dimensions = sum(len(self.predictor.levels[name].domain.entries()) for name in names)
        found = Found.blank(len(self), of_row.entries, point.shape[1] * slopes)
        left, count = np.arange(len(self)), _FEWEST_NODES
        while len(left) and count <= _MOST_NODES and count**dimensions <= _MOST_POINTS:
            z, weights = _normal_nodes(count, dimensions)
            blocks = in_groups(left, _VALUES_AT_ONCE // (len(z) * (point.shape[1] + 4)))
            finer = join(
                *(self[at]._by_rule(of_row, names, point[at], argument[at], slopes, z, weights) for at in blocks)
            )
            change = np.where(finer.values == found.values[left], 0, abs(finer.values - found.values[left]))
            # A density only guides a search, and a first moment about the mean has no size of its own.
            size = np.fmax(abs(finer.values), _SAME * abs(finer.values).max(1, keepdims=True) ** 0.5)
            same = (change[:, :2] <= _SAME if of_row.logarithmic else change <= _SAME * size).all(1)
            put(found, left, finer)
            left, count = left[~same & (finer.fault == Fault.NONE)], 2 * count
        found.fault[left] = Fault.INACCURATE
        return found

    def _by_rule(
        self, of_row: OfRow, names: list[str], point: Floats, argument: Floats, slopes: bool, z: Floats, weights: Floats
    ) -> Found:
        assert self.predictor.effects
        points, size, pulls = np.repeat(point[:, None], len(z), 1), self.predictor.layout.size, []
        datasets, member = np.unique(self.datasets, return_inverse=True)
        for name, _, span in self.cells.layout:
            if name in names:
                own, z = np.split(z, [span.stop - span.start], 1)
                values, gradient = self.predictor.effects.at_nodes(name, datasets, own, slopes)
                points[..., span] = values[member]
                pulls.append((span, gradient[member]))
        each = np.repeat(np.arange(len(self)), len(weights))
        flat = of_row(self.cells[each], points.reshape(len(each), -1), argument[each], slopes)
        values, fault, gradient = jax.tree.map(
            lambda part: part.reshape(len(self), len(weights), *part.shape[1:]), flat
        )
        for span, pull in pulls if slopes else ():
            gradient[..., :size] += gradient[..., span] @ pull
            gradient[..., span] = 0
        fault = np.where((weights < _SAME**4) & (fault <= Fault.IMPROPER), -fault, fault)  # so far out, it is let off
        shares = np.where(fault < 0, 0.0, weights)[..., None]
        if of_row.logarithmic:
            terms = np.where((shares > 0) & ~np.isnan(values), values + np.log(shares), -np.inf)
            mean = logsumexp(terms, 1)
            shares = np.nan_to_num(np.exp(terms - mean[:, None]))
        else:
            mean = (np.where(shares > 0, values, 0.0) * shares).sum(1)
        slope = (np.where(shares[..., None] > 0, gradient, 0.0) * shares[..., None]).sum(1)
        return Found(mean, fault.max(1).clip(0), slope)


def _normal_nodes(count: int, dimensions: int) -> tuple[Floats, Floats]:
    nodes, weights = roots_hermitenorm(count)
    at = np.indices([count] * dimensions).reshape(dimensions, -1).T
    weights = (weights / weights.sum())[at].prod(1)
    return nodes[at][weights > _FAINT], weights[weights > _FAINT]
