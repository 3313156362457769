"""Where one may observe: within ranges, or at the rows of a table. A place is a vector of coordinates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import spatial

from autolik._arrays import spans_of
from autolik._data.tables import called, column_names, in_memory, pick, read_numbers
from autolik._types import Floats, Ints, Shape

_ON_AXIS, _ON_LATTICE, _SCATTERED = 601, 2500, 1500  # places in the first grid
_CROWDING = np.geomspace(1e-9, 0.1, 65)  # shares of a range, from its ends and from zero
_RADII = 4.0 ** np.arange(1, -11, -1)


@dataclass(frozen=True)
class Ranges:
    shapes: Mapping[str, Shape]
    low: Floats
    high: Floats

    @cached_property
    def varying(self) -> Ints:
        return np.flatnonzero(self.high > self.low)

    def columns(self, places: Floats) -> dict[str, Any]:
        spans = spans_of(map(math.prod, self.shapes.values()))
        return {
            name: places[:, at].reshape(-1, *self.shapes[name]) for name, at in zip(self.shapes, spans, strict=True)
        }

    @property
    def labels(self) -> list[str]:
        """Of the coordinates."""
        entries = [(name, index) for name, shape in self.shapes.items() for index in np.ndindex(shape)]
        return [f"{name}{list(index) or ''}" for name, index in entries]

    @property
    def table(self) -> dict[str, Any]:
        return self.columns(self.grid)

    @cached_property
    def grid(self) -> Floats:
        """Even, and also crowded where what matters may lie on a far smaller scale than the range."""
        axes, count = list(map(_axis, self.low, self.high, strict=True)), len(self.varying)
        if count == 1:
            return np.column_stack(np.broadcast_arrays(*axes))
        rng, levels = np.random.default_rng(0), int(_ON_LATTICE ** (1 / count) - 1) // 2 * 2 + 1
        scattered = np.column_stack([rng.choice(axis, _SCATTERED) for axis in axes])
        cornered = np.linspace(self.low, self.high, 3)[rng.integers(3, size=scattered.shape), np.arange(len(axes))]
        scattered = np.where(rng.random(scattered.shape) < rng.random((_SCATTERED, 1)), cornered, scattered)
        lines = [np.unique(np.linspace(*ends, levels)) for ends in zip(self.low, self.high, strict=True)]
        lattice = np.stack(np.meshgrid(*lines), -1).reshape(-1, len(axes)) if len(axes) <= 32 else scattered
        return np.unique(np.vstack([lattice, scattered]), axis=0)

    def near(self, places: Floats, rng: np.random.Generator) -> Floats:
        """Along each axis from each place, at distances of all sizes: (places, neighbours, coordinates)."""
        room = np.stack([places - self.low, self.high - places, abs(places)])
        span = self.high - self.low
        scale = np.minimum(np.where(room > 1e-10 * span, room, np.inf).min(0), span / 4)
        scale = np.where(rng.random(places.shape) < 0.25, span / 4, scale)  # or one near an end could never leave it
        steps = np.append(_RADII, -_RADII)[:, None, None] * np.eye(len(span))[self.varying] * 4 ** -rng.random()
        return np.clip(places[:, None] + scale[:, None] * steps.reshape(-1, len(span)), self.low, self.high)

    def neighbours(self, places: Floats, count: int) -> Ints:
        """The positions of the nearest other places."""
        scaled = places[:, self.varying] / (self.high - self.low)[self.varying]
        found: Any = spatial.KDTree(scaled).query(scaled, range(1, min(count + 1, len(places)) + 1))[1]
        # Among equal places, one's own need not come first.
        return np.where(found[:, 1:] == np.arange(len(places))[:, None], found[:, :1], found[:, 1:])

    def rounded(self, places: Floats) -> Floats:
        """To a millionth of each range. The ends stay as they are."""
        scale = 10 ** (6 - np.floor(np.log10(np.where(self.high > self.low, self.high - self.low, 1))))
        inner = np.clip(np.round(places * scale) / scale + 0.0, self.low, self.high)
        return np.where((places == self.low) | (places == self.high), places, inner)

    def on_border(self, places: Floats) -> Any:
        return ((places == self.low) | (places == self.high))[:, self.varying].any(1)


@dataclass(frozen=True)
class Candidates:
    """A place is the number of a row."""

    table: Any
    count: int

    @property
    def grid(self) -> Floats:
        return np.arange(float(self.count))[:, None]

    def columns(self, places: Floats) -> dict[str, Any]:
        columns = {name: np.asarray(pick(self.table, name)) for name in column_names(self.table) or ()}
        at = places[:, 0].astype(int)
        return {name: c[at] if c.ndim else np.full(len(at), c) for name, c in columns.items()}


Region = Ranges | Candidates


def read_region(over: Any, covariates: Sequence[str] | None) -> Region:
    """`covariates` are those that the model takes, unless it takes them under other names."""
    over = in_memory(over)
    if not (names := column_names(over)):
        raise ValueError("over must map covariates to ranges, as in {'t': (0, 24)}, or be a table of candidate rows")
    columns = {name: pick(over, name) for name in names}
    varying = {name: column for name, column in columns.items() if isinstance(column, tuple) or np.ndim(column)}
    if not varying:
        raise ValueError("over leaves nothing to choose: give some covariate a range, as in {'t': (0, 24)}")
    ranged = [name for name, column in varying.items() if isinstance(column, tuple)]
    if unused := [name for name in ranged if covariates is not None and name not in covariates]:
        raise ValueError(f"over gives a range for {called(unused[0])}, but the model's covariates are {covariates}")
    if len(ranged) == len(varying):
        return _ranges(columns)
    if ranged:
        raise ValueError(
            f"over gives a range for {called(ranged[0])} and a column for another. Give ranges alone, or a table "
            "with a row for each combination"
        )
    if all(isinstance(column, list) and np.shape(column) == (2,) for column in varying.values()):
        name, (low, high) = next(iter(varying.items()))
        raise ValueError(
            f"over[{name!r}] could be a range or two candidates: write ({low}, {high}), or np.array([{low}, {high}])"
        )
    return Candidates(over, len(next(iter(varying.values()))))


def _ranges(columns: Mapping[str, Any]) -> Ranges:
    ends = {}
    for name, column in columns.items():
        pair = column if isinstance(column, tuple) else (column, column)
        if len(pair) != 2:
            raise ValueError(f"the range of {called(name)} must be (low, high). Give candidates as an array")
        ends[name] = np.array(np.broadcast_arrays(*(read_numbers(end, called(name)) for end in pair)), float)
        if not (np.isfinite(ends[name]).all() and (ends[name][0] <= ends[name][1]).all()):
            raise ValueError(f"the range of {called(name)} must be finite and rise, but is {column}")
    low, high = np.hstack([pair.reshape(2, -1) for pair in ends.values()])
    if (low == high).all():
        raise ValueError("over leaves nothing to choose: each range has equal ends")
    return Ranges({name: pair.shape[1:] for name, pair in ends.items()}, low, high)


def _axis(low: float, high: float) -> Floats:
    steps = _CROWDING * (high - low)
    return np.unique(
        np.r_[np.linspace(low, high, _ON_AXIS), low + steps, high - steps[-24:], steps, -steps].clip(low, high)
    )
