"""What the data say of where a peak, a cluster or a frequency may lie, and how large things are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.graph import Node
from autolik._core.tile import Tile
from autolik._fitting.starts.reading import roles_of
from autolik._fitting.starts.roles import Extent, Part, Roles
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask, Row

_LEAST_ROOM = 64
_LEAST_ROOM_ALONE = 1024  # so that single fits of most lengths share one compilation
_LEAST_CLUSTER = 4  # points on each side of its middle; fewer lie close together by chance
_FINEST_CLUSTER = 1 / 30  # of the spread of all the points
_REACH = 2.5  # of a feature, in its widths
_MOST_IN_GAP = 4  # points expected between two neighbours
_OVERSAMPLING = 8  # of a periodogram


def room_for(problem: Problem) -> Ints:
    """For each dataset, a power of 4 that holds the values of a column. It does not depend on the others' lengths."""
    entries = max(math.prod(node.shape) for node in _nodes(roles_of(problem.likelihood)))
    counts = np.maximum(entries * (1 if problem.likelihood.joint else problem.batch.lengths), _LEAST_ROOM)
    return np.broadcast_to(4 ** np.ceil(np.log2(counts) / 2).astype(int), len(problem))


@dataclass(frozen=True)
class Landmarks:
    """Of datasets that need the same room. Arrays are (datasets, rows), with NaN in rows that do not count."""

    roles: Roles
    room: int
    weights: Floats
    columns: dict[Node, Floats]
    misfit: Floats  # at some point: the residuals of a curve, or else the log-densities

    @classmethod
    def of(cls, problem: Problem, point: Floats, fitted: Mask) -> Landmarks:
        """`fitted` says where the point is one whose misfit means something."""
        roles, room = roles_of(problem.likelihood), int(room_for(problem)[0])
        table = problem.run(_tabulate, point, room=max(room, _LEAST_ROOM_ALONE * problem.batch.single))
        rows = np.flatnonzero((table[:, 0] > 0).any(0)).max(initial=0) + 1
        weights, *columns, misfit = table[..., :rows].swapaxes(0, 1)
        misfit = np.where(fitted[:, None], misfit, np.nan)
        return cls(roles, room, np.nan_to_num(weights), dict(zip(_nodes(roles), columns, strict=False)), misfit)

    def quantile(self, column: Node, share: float) -> Floats:
        return _quantile(self._sorted[column], share)

    def sizes(self, extent: Extent) -> Floats:
        """The logs of the finest, the typical and the coarsest scale of a column: (3, datasets, 1)."""
        return self._sizes[extent]

    def rows(self, chances: Floats, powers: Floats | Ints, avoiding: Sequence[Floats] = ()) -> Ints:
        """Rows drawn by these uniform numbers, in proportion to their weights and to these powers of their salience.

        A negative power asks for rows that are badly fitted. With a positive one, a row is passed over if its feature
        holds one of the locations to avoid, which are (datasets, draws).
        """
        salience, width = self._features
        salience, strain = _scaled(salience), _scaled(self._strain)
        appeals = {power: (strain if power < 0 else salience) ** abs(power) for power in set(powers)}

        def cumulated(appeal: Floats) -> Floats:
            return np.cumsum(self._usable * (appeal + 1e-100), 1)

        rows, plain = [], cache(lambda power: cumulated(appeals[power]))
        for draw, (chance, power) in enumerate(zip(chances, powers, strict=True)):
            if power > 0 and self.line and avoiding:
                near = [abs(self.columns[self.line] - at[:, draw, None]) < _REACH * width for at in avoiding]
                rows.append(_draw(cumulated(appeals[power] * ~np.any(near, 0)), chance))
            else:
                rows.append(_draw(plain(power), chance))
        return np.stack(rows, 1)

    def lack_of_fit(self) -> Floats:
        """For points on a line, how far the G statistic of √n equally filled bins exceeds its mean, in its own spread.

        The fitted mass between neighbours is taken by the trapezoid rule. The result is infinite for other data.
        """
        if self.line is None or self.roles.response is not None:
            return np.full(len(self.weights), np.inf)
        columns = (self.columns[self.line], np.exp(self.misfit), self._usable)
        x, density, weights = (np.take_along_axis(column, self._order, 1) for column in columns)
        seen, count = weights[:, 1:], weights.sum(1, keepdims=True)
        expected = np.nan_to_num(count * np.diff(x) * (density[:, 1:] + density[:, :-1]) / 2)
        # The rule is far too generous across the gap between two clusters.
        expected = np.minimum(expected, _MOST_IN_GAP * seen)
        expected *= seen.sum(1, keepdims=True) / expected.sum(1, keepdims=True)
        bins = np.ceil(np.sqrt(np.minimum(count, self.room)))
        cells = np.nan_to_num(np.cumsum(seen, 1) / count * bins).astype(int)
        seen, expected = (_binned(cells, part, math.isqrt(self.room) + 2) for part in (seen, expected))
        deviance = 2 * (seen * np.log(seen / expected) - seen + expected)
        return (np.where(seen > 0, deviance, 0.0).sum(1) - bins[:, 0]) / np.sqrt(2 * bins[:, 0])

    def __getitem__(self, datasets: Ints) -> Landmarks:
        columns = {node: column[datasets] for node, column in self.columns.items()}
        return replace(self, weights=self.weights[datasets], columns=columns, misfit=self.misfit[datasets])

    @cached_property
    def line(self) -> Node | None:
        """The axis of all the locations, if they have just one."""
        axes = {self.roles.of[at].column for at in self.roles.playing(Part.LOCATION)}
        return axes.pop() if len(axes) == 1 else None

    def widths(self, rows: Ints) -> Floats:
        """Of the features at these rows. NaN where that is not known."""
        return np.take_along_axis(self._features[1], rows, 1)

    def frequencies(self, column: Node, chances: Floats, powers: Floats) -> Floats:
        """Angular frequencies, drawn in proportion to these powers of the periodogram."""
        spectrum, step = self._periodograms[column]
        appeals = {power: np.cumsum(spectrum**power + 1e-100, 1) for power in set(powers)}
        return step * (1 + np.stack([_draw(appeals[p], chance) for chance, p in zip(chances, powers, strict=True)], 1))

    @cached_property
    def _usable(self) -> Floats:
        needed = np.stack([self.weights, *(self.columns[axis] for axis in self.roles.axes)])
        return self.weights * np.isfinite(needed).all(0)

    @cached_property
    def _order(self) -> Ints:
        """Along the line."""
        assert self.line
        return np.argsort(self.columns[self.line])

    @cached_property
    def _sorted(self) -> dict[Node, Floats]:
        return {node: np.sort(column) for node, column in self.columns.items()}

    @cached_property
    def _sizes(self) -> dict[Extent, Floats]:
        sizes = {}
        for extent in self.roles.extents:
            values = self._sorted[extent.column]
            if extent.centred:
                low, lower, upper, high = (_quantile(values, share) for share in (0, 0.25, 0.75, 1))
                typical = np.where(upper > lower, (upper - lower) / 1.35, (high - low) / 4)
                gap = (high - low) / (np.diff(values) > 0).sum(1, keepdims=True)
                scales = [gap / 2 if self.roles.response else typical * _FINEST_CLUSTER, typical, (high - low) / 4]
            else:
                values = np.sort(np.where(values == 0, np.nan, abs(values)))
                scales = [_quantile(values, share) for share in (0, 0.5, 1)]
            sizes[extent] = np.nan_to_num(np.log(scales), posinf=0, neginf=0)
        return sizes

    @cached_property
    def _signal(self) -> Floats:
        """What is left of the response to be explained. Rows that are mere points each count as 1."""
        response = self.roles.response
        if response is None:
            return self.weights
        plain = self.columns[response] - self.quantile(response, 0.5)
        fitted = np.isfinite(self.misfit).any(1, keepdims=True) & bool(self.roles.curve)
        return np.nan_to_num(np.where(fitted, self.misfit, plain))

    @cached_property
    def _strain(self) -> Floats:
        if self.roles.curve:
            return abs(self.columns[self.roles.curve.response] - self.quantile(self.roles.curve.response, 0.5))
        return np.fmax.reduce(self.misfit, 1, keepdims=True) - self.misfit

    @cached_property
    def _features(self) -> tuple[Floats, Floats]:
        """How far each row stands out, in the window around it where it does so most, and the width of that window.

        Along one axis, a window holds a sum of the signal or an excess of points. Otherwise it is a single row.
        """
        if (axis := self.line) is None:
            return abs(self._signal), np.full(self.weights.shape, np.nan)
        order, values = self._order, self._sorted[axis]
        last = np.maximum(np.isfinite(values).sum(1, keepdims=True) - 1, 0)
        values = np.where(np.isnan(values), _quantile(values, 1), values)
        places = np.arange(values.shape[1])
        sums = np.cumsum(np.take_along_axis(self._signal * (self._usable > 0), order, 1), 1)
        gap = (values[:, -1:] - values[:, :1]) / (np.diff(values) > 0).sum(1, keepdims=True)

        def across(array: Floats, half: int) -> Floats:
            return array[:, np.minimum(places + half, places[-1])] - array[:, np.maximum(places - half, 0)]

        def crowding(half: int) -> Floats:
            return np.log(across(sums, half) / (across(values, half) + gap * half / 100))

        def excess(half: int) -> Floats:
            return (crowding(half) - crowding(4 * half)) * math.sqrt(half)

        def bulge(half: int) -> Floats:
            return abs(across(sums, half)) / math.sqrt(half)

        measure: Callable[[int], Floats] = bulge if self.roles.response else excess
        best, width = np.zeros((2, *values.shape))
        half = 1 if self.roles.response else _LEAST_CLUSTER
        while 4 * half <= last.max():
            found = measure(half)
            better = (found > best) & (4 * half <= last)
            best, width = np.where(better, found, best), np.where(better, across(values, half) / 2.5, width)
            half *= 2
        back = np.argsort(order)
        return np.take_along_axis(best, back, 1), np.take_along_axis(np.where(width > 0, width, np.nan), back, 1)

    @cached_property
    def _periodograms(self) -> dict[Node, tuple[Floats, Floats]]:
        """The power up to Nyquist's frequency, by an FFT of the signal binned on an even grid, and the step."""
        found = {}
        bins = _OVERSAMPLING * self.room
        for axis in {self.roles.of[at].column for at in self.roles.playing(Part.FREQUENCY)} - {None}:
            assert axis
            first, gaps = self.quantile(axis, 0), np.diff(self._sorted[axis], append=np.nan)
            # Uneven sampling resolves frequencies far above what its mean gap would.
            short = _quantile(np.sort(np.where(gaps > 0, gaps, np.nan)), 0.1)
            cell = np.fmax(short, (self.quantile(axis, 1) - first) / (2 * self.room)) / 2
            cells = np.nan_to_num(np.rint((self.columns[axis] - first) / cell)).astype(int)
            signal = _binned(cells, self._signal * (self._usable > 0), bins)
            power: Any = abs(np.fft.rfft(signal)[:, 1 : bins // 4]) ** 2
            found[axis] = _scaled(power), 2 * np.pi / (bins * cell)
        return found


def _quantile(ordered: Floats, share: float) -> Floats:
    """Of rows that are sorted, with NaN last: (datasets, 1)."""
    last = np.isfinite(ordered).sum(1, keepdims=True) - 1
    return np.take_along_axis(ordered, np.rint(share * last).astype(int), 1)


def _binned(cells: Ints, values: Floats, bins: int) -> Floats:
    flat = cells + bins * np.arange(len(cells))[:, None]
    return np.bincount(flat.ravel(), values.ravel(), bins * len(cells)).reshape(-1, bins)


def _scaled(values: Floats) -> Floats:
    return np.nan_to_num(values / np.fmax.reduce(values, 1, keepdims=True))


def _draw(sums: Floats, chance: float) -> Ints:
    """By inverting each dataset's cumulative weights."""
    return np.argmax(sums > chance * sums[:, -1:], 1)


def _nodes(roles: Roles) -> list[Node]:
    columns = [*roles.axes, *(extent.column for extent in roles.extents), *filter(None, [roles.response])]
    return [*dict.fromkeys(columns), roles.curve.residual if roles.curve else roles.density.output]


def _tabulate(tile: Tile, point: jax.Array, *, room: int) -> jax.Array:
    """The weights, the columns and the misfit: (datasets, 2 + columns, room). A row may have several entries."""
    roles = roles_of(tile.likelihood)
    nodes = _nodes(roles)
    shape = max((node.shape for node in nodes), key=math.prod)

    def spread(value: jax.Array) -> jax.Array:
        lengths = zip(value.shape[::-1], shape[::-1], strict=False)
        fits = value.ndim <= len(shape) and all(own in (1, wanted) for own, wanted in lengths)
        return (jnp.broadcast_to if fits else jnp.resize)(value.astype(float), shape).ravel()

    def of_dataset(alone: Tile, point: jax.Array) -> jax.Array:
        def of_row(row: Row) -> list[jax.Array]:
            return [spread(value) for value in roles.evaluate(nodes, point, row)]

        weights = jnp.repeat(alone.rows.weights()[0], math.prod(shape))
        table = jnp.stack([weights, *(column.ravel() for column in alone.rows.each(of_row))])
        table = jnp.where((weights > 0) & jnp.isfinite(table), table, np.nan)[:, :room]
        return jnp.pad(table, [(0, 0), (0, room - table.shape[1])], constant_values=np.nan)

    return tile.each_dataset(of_dataset, point)
