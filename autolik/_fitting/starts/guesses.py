"""Points guessed from the parameters' roles and the landmarks of the data, and the best of each set of them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._core.linalg import invert
from autolik._core.row_sums import penalised
from autolik._core.tile import Tile
from autolik._fitting.starts.landmarks import Landmarks
from autolik._fitting.starts.reading import roles_of
from autolik._fitting.starts.roles import Curve, Extent, Part, Role, Roles
from autolik._parameters.box import Box
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Mask, NumpyOrJax, Row

GUESSES = 16  # in a set

# How strongly the rows that anchor a component are drawn to what stands out, from not at all up. See `Landmarks.rows`.
_ROW_POWERS = np.array([12, 4, 4, 2, 0, 0, -2, -6])
_PERIODOGRAM_POWERS = np.array([24, 8, 3, 1])
_JITTER = 0.4  # of the log of a size
_SHRINKAGE = 0.03  # of an amplitude that least squares would take out of its bounds
_RIDGE = 1e-10


def typical(marks: Landmarks, box: Box, base: Floats, guessed: Mask) -> Floats:
    """The point that suits featureless data: components spread evenly, and everything of the usual size."""
    roles, point = marks.roles, marks.roles.unfolded(base).copy()
    for at, role in roles.of.items():
        rank = roles.components.index(role.component) if role.component in roles.components else 0
        share = (rank + 0.5) / max(len(roles.components), 1)
        if role.part is Part.LOCATION and role.column:
            point[:, at] = role.inverse(marks.quantile(role.column, share))[:, 0]
        elif role.extents or not box.bounded[at] or np.isinf(box.high[at]):
            value = _size(role, {extent: marks.sizes(extent)[1] for extent in role.extents})
            # Left alone, a signed number without units would be 0, where many formulas have no value or no slope.
            plain = role.signed and not (role.extents or box.bounded[at] or role.logarithmic)
            point[:, at] = np.ravel(role.inverse(value * (0.1 if plain else 1)))
    point = _folded(roles, point)
    return np.where(guessed & (box.low < point) & (point < box.high), point, base)


class Move(NamedTuple):
    """One component of a point is to be placed anew."""

    point: Floats
    component: int
    away: bool  # to what stands out or is badly fitted, and where no component lies yet


def draw(
    marks: Landmarks, box: Box, usual: Floats, guessed: Mask, rng: np.random.Generator, move: Move | None
) -> Floats:
    """A set of guesses: (datasets, guesses, coordinates). All datasets get the same random numbers."""
    roles, size = marks.roles, usual.shape[1]
    normal, fraction = rng.normal(size=(size, GUESSES)), rng.uniform(size=(size, GUESSES))
    points = box.move(*np.broadcast_arrays(usual.T[..., None], normal[:, None])).transpose(1, 2, 0)
    points = roles.unfolded(points).copy()
    placings = _placings(marks, rng, move)
    for at, role in roles.of.items():
        low, high = box.low[at], box.high[at]
        if role.component in placings and (role.part is not Part.SIZE or role.extents or np.isinf(high - low)):
            negative = role.signed and low < 0 and not role.logarithmic and fraction[at] < 1 / 3
            value = role.inverse(np.where(negative, -1, 1) * placings[role.component].value(role, normal[at]))
            inside = ((low < value) & (value < high)) | any(span.start <= at < span.stop for span in roles.ordered)
            spare = low + (high - low) * fraction[at] if np.isfinite(high - low) else points[..., at]
            points[..., at] = np.where(inside, value, spare)
    if move:
        components = np.array([roles.of[at].component if at in roles.of else None for at in range(size)])
        # Half the guesses also reset what belongs to no component, lest a weight of nothing hide the move.
        reset = np.array([owner is None for owner in components], bool) & (np.arange(GUESSES) % 2 == 1)[:, None]
        kept = np.where(reset, roles.unfolded(usual)[:, None], roles.unfolded(move.point)[:, None])
        points = np.where(components == move.component, points, kept)
    return np.where(guessed[:, None], _folded(roles, points), usual[:, None])


def _placings(marks: Landmarks, rng: np.random.Generator, move: Move | None) -> dict[int | None, _Placing]:
    roles, placings, taken = marks.roles, {}, []
    located = {roles.of[at].component for at in roles.playing(Part.LOCATION)}
    powers = np.resize(_ROW_POWERS, GUESSES)
    if move and move.away:
        powers = np.resize(_ROW_POWERS[_ROW_POWERS > 0 if marks.line else _ROW_POWERS < 0], GUESSES)
        # A curve's residuals show only what no component explains, so there is nothing to avoid.
        places = [] if roles.curve else roles.playing(Part.LOCATION)
        taken = [np.repeat(roles.unfolded(move.point)[:, [at]], GUESSES, 1) for at in places]
    for component in [move.component] if move else [None, *roles.components]:
        # Stratified, so that even one set spans all the scales.
        chances, zoom, turn = ((rng.permutation(GUESSES) + rng.uniform(size=GUESSES)) / GUESSES for _ in range(3))
        rows = marks.rows(chances, powers, taken) if component in located else None
        if rows is not None and marks.line:
            taken.append(np.take_along_axis(marks.columns[marks.line], rows, 1))
        placings[component] = _Placing(marks, rows, powers > 0, chances, zoom, turn)
    return placings


class _Placing(NamedTuple):
    """Where one component lies in each guess of a set, and how wide it is."""

    marks: Landmarks
    rows: Ints | None  # on which its locations lie
    featured: Mask  # the row was drawn for standing out
    chances: Floats
    zoom: Floats
    turn: Floats

    def value(self, role: Role, normal: Floats) -> Floats:
        marks = self.marks
        if role.part is Part.LOCATION and role.column and self.rows is not None:
            return np.take_along_axis(marks.columns[role.column], self.rows, 1)
        if role.part is Part.PHASE:
            return _size(role, {}) * 2 * np.pi * self.turn
        if role.part is Part.FREQUENCY and role.column:
            frequencies = marks.frequencies(role.column, self.chances, np.resize(_PERIODOGRAM_POWERS, GUESSES))
            return _size(role, {role.extents[0]: -np.log(frequencies)})
        logs = {extent: self._scale(extent, role) for extent in role.extents}
        return _size(role, logs) * np.exp(normal * (_JITTER if logs else 2 * _JITTER))

    def _scale(self, extent: Extent, role: Role) -> Floats:
        finest, usual, coarsest = self.marks.sizes(extent)
        if role.component is None:
            return usual
        anywhere = finest + (coarsest - finest) * self.zoom
        if self.rows is None or not extent.centred or extent.column is not self.marks.line:
            return anywhere
        seen = np.log(self.marks.widths(self.rows))
        return np.where(self.featured & np.isfinite(seen), seen, anywhere)


def _size(role: Role, logs: dict[Extent, Floats]) -> Floats:
    return np.exp(sum((role.size[extent] * log for extent, log in logs.items()), np.full(1, role.size.get(None, 0.0))))


def _folded(roles: Roles, points: Floats) -> Floats:
    for span in roles.ordered:
        points[..., span] = np.diff(np.sort(points[..., span]), prepend=0.0)
    return points


def best_of(problem: Problem, points: Floats, guessed: Mask) -> Floats:
    """The highest of each dataset's set, once the amplitudes and the noise of a curve have been fitted to each."""
    return problem.run(_best_of, points, guessed, costly=True)


def _best_of(tile: Tile, points: jax.Array, guessed: jax.Array) -> jax.Array:
    roles, box = roles_of(tile.likelihood), tile.likelihood.layout.box
    if roles.curve:
        points = _with_amplitudes(tile, roles, roles.curve, points, guessed)

    values = penalised(tile).total(lambda term, points: jax.vmap(term.value)(points), points)
    usable = jnp.isfinite(values) & ((box.low <= points) & (points <= box.high)).all(-1)
    return points[jnp.arange(len(points)), jnp.argmax(jnp.where(usable, values, -np.inf), 1)]


def _with_amplitudes(tile: Tile, roles: Roles, curve: Curve, points: jax.Array, guessed: jax.Array) -> Any:
    """Variable projection (Golub and Pereyra, 1973): least squares in what enters the residuals linearly."""
    box, symbols = tile.likelihood.layout.box, list(curve.amplitudes)
    ways_back = [pair for symbol in symbols for pair in curve.amplitudes[symbol]]
    positions, ends = np.array([at for at, _ in ways_back], int), np.cumsum([len(curve.amplitudes[s]) for s in symbols])

    def amplitudes(point: jax.Array) -> jax.Array:
        blank = {name: jnp.zeros(node.shape) for name, node in roles.density.data.items()}
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, roles.evaluate(symbols, point, blank))])

    def products(columns: Row, weight: jax.Array, point: jax.Array) -> jax.Array:
        """Of the residuals, their slopes in each amplitude, and 1."""

        def residuals(values: jax.Array) -> jax.Array:
            given = {s: part.reshape(s.shape) for s, part in zip(symbols, jnp.split(values, ends), strict=False)}
            of_row = partial(roles.evaluate, [curve.residual], point, given=given)
            return jax.vmap(of_row, axis_size=len(weight))(columns)[0].reshape(len(weight), -1)

        residual, slope = jax.linearize(residuals, amplitudes(point))
        factors = jnp.stack([*map(slope, np.eye(len(positions))), residual, jnp.ones_like(residual)])
        factors = jnp.where(jnp.isfinite(residual), factors, 0.0)
        return jnp.einsum("are,bre,r->ab", factors, factors, weight)

    def to_coordinates(values: jax.Array) -> tuple[jax.Array, jax.Array]:
        coordinates = jnp.array([back(value) for (_, back), value in zip(ways_back, values, strict=True)], float)
        return coordinates, (coordinates > box.low[positions]) & (coordinates < box.high[positions])

    def fit(sums: jax.Array, point: jax.Array, guessed: jax.Array) -> jax.Array:
        gram, pull, old = sums[:-2, :-2], sums[:-2, -2], amplitudes(point)
        change, moving = jnp.zeros(len(positions)), guessed[positions] & (jnp.diag(gram) > 0)
        for _ in range(2 if len(positions) else 0):  # the second time without those that left their bounds
            change += _solve(gram, -pull - gram @ change, moving)
            moving &= (inside := to_coordinates(old + change)[1])
            change = jnp.where(inside, change, (_SHRINKAGE - 1) * old)
        coordinates, inside = to_coordinates(old + change)
        point = point.at[positions].set(jnp.where(inside & guessed[positions], coordinates, point[positions]))
        change = jnp.where(inside & guessed[positions], change, 0.0)
        noise = jnp.sqrt((sums[-2, -2] + change @ (2 * pull + gram @ change)) / sums[-1, -1])
        for at, role in _noise_roles(roles, curve):
            value = role.inverse(np.exp(role.size.get(None, 0.0)) * noise ** role.size[role.extents[0]])
            usable = guessed[at] & (box.low[at] < value) & (value < box.high[at])
            point = point.at[at].set(jnp.where(usable, value, point[at]))
        return point

    sums = tile.rows.sum_datasets(jax.vmap(products, (None, None, 0)), points)
    return jax.vmap(jax.vmap(fit, (0, 0, None)))(sums, points, guessed)


def _noise_roles(roles: Roles, curve: Curve) -> list[tuple[int, Role]]:
    """Those outside the curve whose size is a power of the response's spread."""
    inside = {span.start for node, span in roles.density.spans().items() if node in curve.residual.inputs}
    spread = [Extent(curve.response, True)]
    return [(at, role) for at, role in roles.of.items() if at not in inside and role.extents == spread]


def _solve(gram: jax.Array, right: jax.Array, moving: NumpyOrJax) -> jax.Array:
    scale = jnp.where(moving, jax.lax.rsqrt(jnp.diag(gram)), 0.0)
    inverse, _ = invert((gram * scale * scale[:, None] + jnp.diag(jnp.where(moving, _RIDGE, 1.0)))[..., None])
    return scale * (inverse[..., 0] @ (scale * right))
