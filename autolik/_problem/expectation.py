"""Expectations for a batch. Each dataset takes the quickest scheme that shows itself right for it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autolik._arrays import put
from autolik._core.fisher import ClosedForm, Fisher, Quick, Scheme, fisher
from autolik._core.moments import RUNS, Features, Listing, Moments, MonteCarlo, Observed, moments
from autolik._core.probes import Probes, probe
from autolik._core.tile import Tile
from autolik._problem.problem import Problem
from autolik._seeds import generator, random_keys
from autolik._types import Floats, Ints

_PROBED_AT_ONCE = 128  # datasets, up to which a second call would cost more than probing every tile


class Expected(NamedTuple):
    fisher: Fisher
    spread: Floats  # the standard error of the information's diagonal, if it is by Monte Carlo
    scheme: Ints  # the position of the one that each dataset took


def expect(
    problem: Problem, point: Floats, basis: Floats, schemes: Sequence[Scheme], adjusted: bool = False, seed: Any = 0
) -> Expected:
    """At flat points. The last scheme answers for whatever the others are not sure of."""
    scheme, *slower = schemes
    if isinstance(scheme, ClosedForm):
        found, spread = _in_closed_form(problem.flat, point, basis, scheme, adjusted), np.zeros(basis.shape[::2])
    else:
        found, runs = _in_runs(fisher, problem, point, basis, scheme, seed, adjusted=adjusted)
        spread = np.diagonal(runs.moments.square, axis1=2, axis2=3).std(0) / np.sqrt(max(len(runs.moments.n) - 1, 1))
    expected = Expected(found, spread, np.zeros(len(point), int))
    if slower and (left := ~found.is_sure & ~np.isnan(found.moments.n)).any():
        rest = expect(problem[left], point[left], basis[left], slower, adjusted, seed)
        expected = jax.tree.map(np.array, expected)
        put(expected, left, rest._replace(scheme=rest.scheme + 1))
    return expected


def average(
    problem: Problem, point: Floats, basis: Floats, scheme: Listing, features: Features, seed: Any = 0
) -> Moments:
    """The moments of any features."""
    if isinstance(scheme, Observed):
        problem.declaration.require_fixed_rows("this")
    found: Moments = _in_runs(moments, problem, point, basis, scheme, seed, features=features)[0]
    return found


def _in_runs(
    kernel: Callable[..., Any],
    problem: Problem,
    point: Floats,
    basis: Floats,
    scheme: Scheme,
    seed: Any,
    **options: Any,
) -> tuple[Any, Any]:
    """The mean over the runs, and the runs themselves."""
    if not isinstance(scheme, MonteCarlo):
        found = problem.flat.run(kernel, point, basis, costly=not isinstance(scheme, Quick), scheme=scheme, **options)
        return found, jax.tree.map(lambda part: part[None], found)
    at, keys = np.tile(np.arange(len(point)), RUNS), np.repeat(random_keys(generator(seed), RUNS), len(point), 0)
    found = problem[at].flat.run(kernel, point[at], basis[at], keys, costly=True, scheme=scheme, **options)
    runs = jax.tree.map(lambda part: part.reshape(RUNS, -1, *part.shape[1:]), found)
    return jax.tree.map(lambda part: part.mean(0), runs), runs


def _in_closed_form(problem: Problem, point: Floats, basis: Floats, scheme: ClosedForm, adjusted: bool) -> Fisher:
    """It is sure of nothing unless the most extreme rows of the whole batch all confirm it."""

    def run(problem: Problem, point: Floats, basis: Floats) -> tuple[Fisher, Probes]:
        asked = np.full(len(point), len(point) <= _PROBED_AT_ONCE)
        return problem.run(_with_probes, point, basis, asked, scheme=scheme, adjusted=adjusted)

    found, probes = run(problem, point, basis)
    if len(point) > _PROBED_AT_ONCE:
        extreme = np.unique(probes.extremes.argmax(0))
        probes = run(problem[extreme], point[extreme], basis[extreme])[1]
    if (probes.confirmed & ~probes.doubted & ~probes.refuted).all():
        return found
    return found._replace(moments=found.moments._replace(error=np.full(len(point), np.inf)))


def _with_probes(
    tile: Tile, point: jax.Array, basis: jax.Array, asked: jax.Array, *, scheme: ClosedForm, adjusted: bool
) -> tuple[Fisher, Probes]:
    return fisher(tile, point, basis, scheme=scheme, adjusted=adjusted), probe(tile, point, asked[0], scheme.response)
