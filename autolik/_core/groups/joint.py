"""h(θ, z): the log-density of one dataset's rows together with that of its effects, and its derivatives in z."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import spans_of
from autolik._compiler.latent import LOG_ROOT_TWO_PI, Hoisted, is_quadratic
from autolik._compiler.likelihood import Likelihood
from autolik._core.groups.arrow import RIDGE, Arrow, Entries, Factored, Pattern, Vector
from autolik._core.groups.slots import Slots, add_by
from autolik._data.arrangement import LEVEL_START, NODES, Grouping, level_column
from autolik._parameters.domains import Domain
from autolik._parameters.unbounded import is_bounded, log_slope, to_real
from autolik._types import Row

# Of z in each row or level, (entries, those), and of the restricted parameters: a number for each row or level.
Terms = Callable[[jax.Array, jax.Array], jax.Array]


class Part(NamedTuple):
    """Some latent parameters, as (entries, levels): those of one grouping, or the restricted ones as a single level."""

    domains: Mapping[str, Domain]
    levels: int
    codes: jax.Array | None = None  # of each row, for a grouping in the border
    owners: jax.Array | None = None  # of each level of the first grouping, if those lie within these

    @property
    def spans(self) -> dict[str, slice]:
        return dict(zip(self.domains, spans_of(math.prod(d.shape) for d in self.domains.values()), strict=True))

    @property
    def size(self) -> int:
        return sum(math.prod(domain.shape) for domain in self.domains.values())

    def by_name(self, z: jax.Array) -> dict[str, jax.Array]:
        return {name: z[span] for name, span in self.spans.items()}

    def by_entry(self, function: Callable[[Domain], Any]) -> Any:
        """(entries, 1)."""
        return np.array([function(domain) for domain in self.domains.values() for _ in domain.entries()])[:, None]


class Expansion(NamedTuple):
    heights: jax.Array  # for each level of the first grouping: its rows, and its law
    rest: jax.Array  # the laws of the other groupings
    score: Vector
    curvature: Arrow


class Joint:
    """The border holds the wide groupings, then the restricted parameters, then the narrow groupings."""

    def __init__(self, likelihood: Likelihood, columns: Row, weight: jax.Array | None) -> None:
        assert likelihood.latent
        self.likelihood, self.latent = likelihood, likelihood.latent
        self.slots = Slots.of(likelihood.arrangement, columns, weight)
        first, *others = likelihood.arrangement.groupings or [Grouping((), 1, True)]
        self.first, self.restricted = Part(self._of(first), self.slots.levels), Part(self.latent.restricted, 1)
        room = likelihood.arrangement.pairs
        wide, narrow = ([self._part(g) for g in others if (g.nested or room > 0) == kind] for kind in (False, True))
        self.border, self.groupings = [*wide, self.restricted, *narrow], [self.first, *wide, *narrow]
        self.pairs, self._wide = self.slots.pairs(room) if room else None, len(wide)

    def _of(self, grouping: Grouping) -> dict[str, Domain]:
        return {name: domain for name, domain in self.latent.per_level.items() if domain.per == grouping.keys}

    def _part(self, grouping: Grouping) -> Part:
        codes = self.slots.columns[level_column(grouping.keys)].astype(int)
        return Part(self._of(grouping), grouping.room, codes, self.slots.first(codes) if grouping.nested else None)

    @property
    def nodes(self) -> jax.Array | None:
        """For each dimension of the first grouping's integrals, if those may differ from Laplace's."""
        return self.slots.columns[NODES][0].astype(int) if NODES in self.slots.columns else None

    @property
    def is_quadratic(self) -> bool:
        """Then the curvature is the same at each z, and one step leads to the mode."""
        return is_quadratic(*self.likelihood.hoisted)

    def factored(self, curvature: Arrow, mended: bool = False) -> Factored:
        """An integral needs the curvature as it is. A maximum may be on a ridge."""
        integrated = self.latent.integrated
        return curvature.reduced(mended or not integrated).factored(0.0 if integrated else RIDGE)

    def leaving_out(self, levels: jax.Array) -> Joint:
        """Without the rows of these levels of the first grouping."""
        other = copy(self)
        other.slots = self.slots._replace(weight=jnp.where(self.slots.spread(levels), 0.0, self.slots.weight))
        return other

    # Between vectors, levels and rows

    def split(self, z: Vector) -> tuple[list[jax.Array], jax.Array]:
        """Into that of each grouping, and the restricted parameters."""
        parts = [z.border[span].reshape(p.size, p.levels) for p, span in zip(self.border, self.spans, strict=True)]
        restricted = parts.pop(self._wide)
        return [z.first, *parts], restricted[:, 0]

    def joined(self, parts: Sequence[jax.Array], restricted: jax.Array) -> Vector:
        first, *others = parts
        others.insert(self._wide, restricted)
        return Vector(first, jnp.concatenate([part.ravel() for part in others]))

    @property
    def spans(self) -> list[slice]:
        return spans_of(part.size * part.levels for part in self.border)

    @property
    def restricted_span(self) -> slice:
        return self.spans[self._wide]

    def spread(self, part: Part, of_levels: jax.Array) -> jax.Array:
        if part.owners is None and part.codes is not None:
            return of_levels[..., part.codes]
        return self.slots.spread(of_levels if part.owners is None else of_levels[..., part.owners])

    def add(self, part: Part, of_rows: jax.Array) -> jax.Array:
        if part.owners is None and part.codes is not None:
            return add_by(of_rows, part.codes, part.levels)
        found = self.slots.add(of_rows)
        return found if part.owners is None else add_by(found, part.owners, part.levels)

    def present(self, part: Part) -> jax.Array:
        """The levels that have a row that counts."""
        return self.add(part, self.slots.weight) > 0

    @property
    def bounded(self) -> Vector:
        """The entries of z that are logs, or log-odds."""
        each = [
            jnp.broadcast_to(p.by_entry(is_bounded), (p.size, p.levels)) for p in (*self.groupings, self.restricted)
        ]
        return self.joined([part.astype(bool) for part in each[:-1]], each[-1].astype(bool))

    def start(self, point: jax.Array) -> Vector:
        """The restricted parameters start from their own coordinates of the point, which have no other use."""
        spans = Part(self.latent.per_level, 1).spans

        def of_part(part: Part) -> jax.Array:
            if not part.domains or LEVEL_START not in self.slots.columns:
                return jnp.zeros((part.size, part.levels))
            given = self.slots.columns[LEVEL_START].T
            z = jnp.concatenate([to_real(domain, given[spans[name]]) for name, domain in part.domains.items()])
            z = jnp.where(jnp.isfinite(z), z, 0.0)
            if part.codes is None:
                return self.slots.first(z)
            return jnp.zeros((part.size, part.levels)).at[:, part.codes].set(z)

        own = {name: span for name, _, span in self.likelihood.layout}
        restricted = [to_real(domain, point[own[name]]) for name, domain in self.restricted.domains.items()]
        return self.joined(list(map(of_part, self.groupings)), jnp.concatenate([*restricted, jnp.zeros(0)]))

    def log_volume(self, z: Vector) -> jax.Array:
        """What Laplace's formula has besides h and the determinant. A flat prior is flat in the value, not in z."""
        parts, restricted = self.split(z)
        found = LOG_ROOT_TWO_PI * jnp.array(z.first.size + z.border.size, float)
        for part, values in zip([*self.groupings, self.restricted], [*parts, restricted[:, None]], strict=True):
            for name, entries in part.by_name(values).items():
                if name not in self.latent.laws and is_bounded(domain := part.domains[name]):
                    slopes = jax.vmap(partial(log_slope, domain), 1)(entries)
                    found += (slopes if part is self.restricted else jnp.where(self.present(part), slopes, 0.0)).sum()
        return found

    def at(self, point: jax.Array) -> Conditional:
        density, laws = self.likelihood.hoisted
        every = Part({name: d for part in self.groupings for name, d in part.domains.items()}, 1)
        of_rows, weight = self._terms(density, every, point, self.slots.columns), self.slots.weight

        def of_levels(part: Part) -> Terms:
            written = [self._terms(laws[name], part, point, {}) for name in part.domains if name in laws]
            present = self.present(part)

            def terms(z: jax.Array, restricted: jax.Array) -> jax.Array:
                # A level with no rows is a standard normal, which adds nothing.
                idle = -(z * z / 2 + LOG_ROOT_TWO_PI * self.latent.integrated).sum(0)
                return jnp.where(present, sum(law(z, restricted) for law in written), idle)

            return terms

        return Conditional(self, lambda *z: weight * of_rows(*z), list(map(of_levels, self.groupings)))

    def _terms(self, hoisted: Hoisted, part: Part, point: jax.Array, columns: Row) -> Terms:
        data = hoisted.density.data
        axes = [0 if node.depends_on(data.values()) else None for node in hoisted.before]
        evaluate = partial(hoisted.evaluate_before, self.likelihood.layout, point)
        columns = {n: columns[n] for n in data}
        before = jax.vmap(evaluate, out_axes=axes)(columns) if columns else evaluate({})

        def terms(z: jax.Array, restricted: jax.Array) -> jax.Array:
            entries = {name: list(values) for name, values in part.by_name(z).items()}
            of_each = jax.vmap(hoisted.evaluate, (axes, 0, None), axis_size=z.shape[1])
            return of_each(before, entries, self.restricted.by_name(restricted))

        return terms


class Conditional(NamedTuple):
    """h as a function of z alone."""

    joint: Joint
    of_rows: Terms
    of_levels: list[Terms]

    def heights(self, z: Vector) -> tuple[jax.Array, jax.Array]:
        """As in an `Expansion`."""
        parts, restricted = self.joint.split(z)
        first, *others = (terms(part, restricted) for terms, part in zip(self.of_levels, parts, strict=True))
        rows = self.joint.slots.add(self.of_rows(self._by_row(parts), restricted))
        return rows + first, sum((other.sum() for other in others), jnp.zeros(()))

    def score(self, z: Vector) -> Vector:
        return jax.grad(lambda z: sum(part.sum() for part in self.heights(z)))(z)

    def expanded(self, z: Vector) -> Expansion:
        joint, (parts, restricted) = self.joint, self.joint.split(z)
        rows = _second_order(self.of_rows, self._by_row(parts), restricted)
        laws = [_second_order(terms, part, restricted) for terms, part in zip(self.of_levels, parts, strict=True)]
        spans = spans_of(part.size for part in joint.groupings)
        each = list(zip(joint.groupings, spans, laws, strict=True))
        slopes = [joint.add(part, rows.slopes[at]) + law.slopes for part, at, law in each]
        blocks = [joint.add(part, rows.bends[at, at]) + law.bends for part, at, law in each]
        links = [joint.add(part, rows.links[:, at]) + law.links for part, at, law in each]
        score = joint.joined(slopes, sum((law.common_slopes for law in laws), rows.common_slopes))
        common = sum((law.common_bends for law in laws), rows.common_bends)
        curvature = _arrow(joint, blocks, links, common, lambda a, b: rows.bends[spans[a], spans[b]])
        rest = sum((law.values.sum() for law in laws[1:]), jnp.zeros(()))
        return Expansion(joint.slots.add(rows.values) + laws[0].values, rest, score, curvature)

    def _by_row(self, parts: Sequence[jax.Array]) -> jax.Array:
        return jnp.concatenate(list(map(self.joint.spread, self.joint.groupings, parts, strict=True)))


class _SecondOrder(NamedTuple):
    """Bends and links are minus second derivatives. The common ones are in the restricted parameters, and summed."""

    values: jax.Array
    slopes: jax.Array
    common_slopes: jax.Array
    bends: jax.Array  # (entries, entries, terms)
    links: jax.Array  # (restricted, entries, terms)
    common_bends: jax.Array


def _second_order(terms: Terms, z: jax.Array, restricted: jax.Array) -> _SecondOrder:
    """No two terms share an entry of z, so one direction serves them all."""

    def slopes(*at: jax.Array) -> Any:
        values, back = jax.vjp(terms, *at)
        return back(jnp.ones_like(values)), values

    def along(axis: jax.Array) -> Any:
        change = jnp.broadcast_to(axis[: len(z), None], z.shape), axis[len(z) :]
        return jax.jvp(slopes, (z, restricted), change, has_aux=True)

    size = len(z)
    (each, every), (own, common), values = jax.vmap(along, out_axes=(None, 0, None))(-jnp.eye(size + len(restricted)))
    return _SecondOrder(values, each, every, own[:size], own[size:], common[size:])


def _arrow(
    joint: Joint,
    blocks: Sequence[jax.Array],
    links: Sequence[jax.Array],
    common: jax.Array,
    of_rows: Callable[[int, int], jax.Array],
) -> Arrow:
    """From each grouping's blocks, its links to the restricted parameters, and each row's share of two groupings."""
    first, size, fixed = joint.first, joint.spans[-1].stop, joint.restricted_span
    corner = jnp.zeros((size, size)).at[fixed, fixed].set(common)
    level = joint.slots.spread(jnp.arange(first.levels))
    holders = first.levels if joint.pairs is None else len(level)
    wide, narrow, touched = [], [jnp.zeros((first.size, holders, 0))], [jnp.zeros((holders, 0), np.int32)]
    places: list[jax.Array] = []  # in the border, for each row
    starts = [span.start for span in joint.spans if span != fixed]
    for at, (part, start) in enumerate(zip(joint.groupings[1:], starts, strict=True), 1):
        assert part.codes is not None
        entries = start + part.levels * np.arange(part.size)[:, None]
        own = entries + np.arange(part.levels)
        corner = corner.at[own[:, None], own].add(blocks[at])
        flat, span = links[at].reshape(len(common), own.size), slice(start, start + own.size)
        corner = corner.at[fixed, span].set(flat).at[span, fixed].set(flat.T)
        places.append(entries + part.codes)
        for other, there in enumerate(places[:-1], 1):
            half = jnp.zeros((size, size)).at[places[-1][:, None], there].add(of_rows(at, other))
            corner = corner + half + half.T
        if joint.pairs is not None:
            narrow.append(of_rows(0, at).swapaxes(1, 2))
            touched.append(places[-1].T)
        elif part.owners is None:
            pairs = jnp.zeros((first.size, first.levels, own.size))
            wide.append(pairs.at[:, level, places[-1] - start].add(of_rows(0, at)))
        else:
            narrow.append(joint.slots.add(of_rows(0, at)).swapaxes(1, 2))
            touched.append((entries + part.owners).T)
    wide.append(links[0].transpose(1, 2, 0))
    pattern = Pattern(jnp.concatenate(touched, 1, np.int32), None if joint.pairs is None else level, joint.pairs)
    return Arrow(Entries(blocks[0], jnp.concatenate(wide, 2), jnp.concatenate(narrow, 2), corner), pattern)
