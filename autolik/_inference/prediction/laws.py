"""Summaries of each row's law at a point of its own, with their gradients. A row takes the quickest way that works."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import put
from autolik._backend.settings import own_settings
from autolik._compiler import graph
from autolik._compiler.likelihood import Likelihood
from autolik._core.tile import MISSING, Tile
from autolik._declaration.response import Response
from autolik._law.law import Law
from autolik._law.summaries import Moments, Scheme, Summary, Tails, is_listed
from autolik._problem.problem import Problem
from autolik._types import Floats, Ints, Row

_LOST_MASS = 1e-5
_QUICK_LOST_MASS = 1e-7  # more may be a peak that the quick rule has missed
_MOST_FORWARD = 32  # parameters


class Fault(IntEnum):
    NONE = 0
    INACCURATE = 1
    IMPROPER = 2
    UNUSABLE = 3
    MISSING = 4  # a value of the row, or an estimate
    NO_ERROR = 5  # of an estimate


class Found(NamedTuple):
    values: Floats  # (rows, entries)
    fault: Ints
    gradient: Floats  # (rows, entries, coordinates), with no coordinates unless it was asked for

    @classmethod
    def blank(cls, rows: int, entries: int, coordinates: int) -> Found:
        return cls(
            np.full((rows, entries), np.nan), np.full(rows, Fault.MISSING), np.zeros((rows, entries, coordinates))
        )


@dataclass(frozen=True)
class OfLaw:
    """A summary of the response of rows that are each a dataset."""

    response: Response
    summary: Tails | Moments
    rough: bool = False  # a guess will do

    @property
    def logarithmic(self) -> bool:
        return isinstance(self.summary, Tails)

    @property
    def entries(self) -> int:
        return 2 + self.logarithmic

    def __call__(self, cells: Problem, point: Floats, argument: Floats, slopes: bool) -> Found:
        def by(scheme: Scheme, cells: Problem, point: Floats, argument: Floats) -> Found:
            # Unless the rule adapts to them, one kernel serves moments of both orders.
            summary = self.summary if self.logarithmic or scheme == "adaptive" else Moments(2)
            options: Any = {"response": self.response, "summary": summary, "scheme": scheme, "slopes": slopes}
            costly = scheme == "adaptive" and not self._is_direct
            return cells.flat.run(_summarise, point, argument, costly=costly, **options)

        first, *slower = self._schemes(cells.flat.likelihood)
        found = by(first, cells, point, argument)
        for scheme in () if self.rough else slower:
            if (left := (found.fault == Fault.INACCURATE) | (found.fault == Fault.IMPROPER)).any():
                put(found := jax.tree.map(np.array, found), left, by(scheme, cells[left], point[left], argument[left]))
        return found

    @property
    def _is_direct(self) -> bool:
        return is_listed(self.response.support) or (self.logarithmic and has_tails(self.response))

    def _schemes(self, likelihood: Likelihood) -> list[Scheme]:
        if self._is_direct or not (reduction := likelihood.reduction):
            return ["adaptive"]
        support, y = self.response.support, reduction.response
        if (support.low, support.high, support.discrete) == (-np.inf, np.inf, False):
            with own_settings():
                (bend,) = graph.differentiate(graph.differentiate([reduction.inner], y), y)
            if not (bend.depends_on([y]) or bend.equals(0)):
                return ["normal", "adaptive"]
        return ["trapezoid", "adaptive"]


def has_tails(response: Response) -> bool:
    return bool(response.declaration.logcdf or response.declaration.logsf)


def _summarise(
    tile: Tile,
    point: jax.Array,
    argument: jax.Array,
    *,
    response: Response,
    summary: Tails | Moments,
    scheme: Scheme,
    slopes: bool,
) -> Any:
    likelihood, density = tile.likelihood, tile.likelihood.density
    reduction = None if scheme == "adaptive" else likelihood.reduction

    def of_row(row: Row, point: jax.Array, argument: jax.Array) -> tuple[jax.Array, Summary]:
        """A quick scheme is differentiated in the few scalars that carry the parameters to the response."""
        scalars, conditions = reduction.at(point, row) if reduction else ([], [])

        def law_at(at: jax.Array) -> Law:
            if not reduction:
                return response.law(likelihood, at, row)
            inputs = reduction.inputs(list(at), conditions)
            return Law(
                response.support, lambda y: graph.evaluate([reduction.inner], inputs | {reduction.response: y})[0]
            )

        def summarised(at: jax.Array) -> tuple[jax.Array, Summary]:
            found = summary(law_at(at), argument, scheme)
            return found.values, found

        if not slopes:
            values, found = summarised(jnp.stack(scalars) if reduction else point)
            return jnp.zeros((len(values), 0)), found
        if reduction:
            gradient, found = jax.jacfwd(summarised, has_aux=True)(jnp.stack(scalars))
            return gradient @ reduction.jacobian(point, row), found
        forward = len(point) <= _MOST_FORWARD and not density.is_reverse_only
        return (jax.jacfwd if forward else density.gradient)(summarised, has_aux=True)(point)

    gradient, found = jax.vmap(of_row)(tile.rows.first(), point, argument)
    gaps = [bad.any(1) for message, bad in tile.faults.items() if message.endswith(MISSING)]
    faults = {
        Fault.MISSING: jnp.stack([jnp.isnan(point).any(1), jnp.isnan(argument), *gaps]).any(0),
        Fault.UNUSABLE: tile.faulty,
        Fault.INACCURATE: ~found.accurate,
        Fault.IMPROPER: ~(abs(found.mass - 1) < (_QUICK_LOST_MASS if reduction else _LOST_MASS)),
    }
    return Found(found.values, jnp.select(list(faults.values()), list(map(int, faults))), gradient)  # type: ignore[arg-type]
