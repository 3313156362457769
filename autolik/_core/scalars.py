"""One row's expectations, in the few scalars through which the parameters reach its response."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

from autolik._backend.fusion import together
from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.natural import ExponentialFamily
from autolik._compiler.reduction import Reduction
from autolik._compiler.speedups import speed_up, with_fast_gamma
from autolik._parameters.domains import Domain
from autolik._quadrature import NODES, TOLERANCE, trapezoid

_FEW_OUTCOMES = 4  # these are added up one by one


class Given(NamedTuple):
    """All that a row's law depends on."""

    scalars: Sequence[jax.Array]
    conditions: Sequence[jax.Array]
    limits: Sequence[Any] = ()  # at and below which, and at and above which, the response is censored


class RowMoments(NamedTuple):
    """Of the score s and the Hessian H in the scalars."""

    information: jax.Array  # E[sₐ s_b]
    skewness: jax.Array | None  # E[(sₐ s_b + H_ab) s_c]
    mean: jax.Array  # E[sₐ]
    mass: jax.Array
    error: jax.Array


def in_closed_form(
    family: ExponentialFamily, reduction: Reduction, given: Given, scales: jax.Array, skewed: bool, fast: bool
) -> RowMoments:
    """With each scalar in units of its scale. Only what is not `fast` can be differentiated."""
    size = len(scales)
    nodes = _finished(family.information + (family.skewness if skewed else []), family.steps, fast)

    def evaluate(values: tuple[Given, jax.Array]) -> jax.Array:
        inputs = reduction.inputs(*values[0][:2]) | dict(zip(family.scales, values[1], strict=True))
        return jnp.stack([*graph.evaluate(nodes, inputs | dict.fromkeys(family.steps, jnp.zeros(()))), 0.0])

    found = (evaluate if fast else _by_forward_mode(evaluate))((given, scales))[:-1]
    skewness = found[size**2 :].reshape(size, size, size) if skewed else None
    return RowMoments(found[: size**2].reshape(size, size), skewness, jnp.zeros(size), jnp.ones(()), jnp.zeros(()))


def by_trapezoid(
    reduction: Reduction, support: Domain, given: Given, most: int, skewed: bool, fast: bool
) -> RowMoments:
    """With up to `most` nodes, or else a sum over the few values that there are."""
    size = len(reduction.scalars)
    pairs = list(combinations_with_replacement(range(size), 2))
    indices = [(), *((a,) for a in range(size)), *pairs, *((*p, c) for p, c in product(pairs, range(size)) if skewed)]
    place = {index: at for at, index in enumerate(indices)}

    def of_sums(sums: jax.Array, order: int) -> jax.Array:
        at = [place[(*sorted(index[:2]), *index[2:])] for index in product(range(size), repeat=order)]
        return sums[np.reshape(at, (size,) * order)]

    def sizes(sums: jax.Array) -> jax.Array:
        spreads = [jnp.sqrt(sums[place[a, a]]) for a in range(size)]
        return abs(sums) + jnp.stack([math.prod((spreads[a] for a in index), start=1.0) for index in indices])

    def integrate(given: Given) -> jax.Array:
        return jnp.append(*_integrate(reduction, support, given, indices, sizes, most, fast))

    if reduction.located:  # rows that differ only in their location then share one quadrature
        given = given._replace(scalars=[jnp.zeros(()), *given.scalars[1:]])
    found = (integrate if fast else _by_forward_mode(integrate))(given)
    return RowMoments(of_sums(found, 2), of_sums(found, 3) if skewed else None, of_sums(found, 1), found[0], found[-1])


def _integrate(
    reduction: Reduction,
    support: Domain,
    given: Given,
    indices: Sequence[tuple[int, ...]],
    sizes: Callable[[jax.Array], jax.Array],
    most: int,
    fast: bool,
) -> tuple[jax.Array, jax.Array]:
    """Each index names the scores that are multiplied. The first two of three are joined by their Hessian."""
    bends = sorted({index[:2] for index in indices if len(index) == 3})
    nodes = [reduction.inner, *reduction.scores, *(reduction.hessian[a][b] for a, b in bends)]
    nodes = _finished(nodes, [*reduction.scalars, reduction.response], fast)
    derivatives = _of_response(nodes, reduction.response, reduction.inputs(*given[:2]))
    height = _of_response(nodes[:1], reduction.response, reduction.inputs(*lax.stop_gradient(given[:2])))

    def terms(y: jax.Array, weight: jax.Array) -> Sequence[jax.Array]:
        log_density, *rest = derivatives(y)
        possible = (log_density > -math.inf) & (weight > 0)
        mass = jnp.where(possible, weight * jnp.exp(jnp.where(possible, log_density, 0.0)), 0.0)
        rest = [jnp.where(mass > 0, part, 0.0) for part in rest]
        hessian = dict(zip(bends, rest[len(reduction.scalars) :], strict=True))

        def term(index: tuple[int, ...]) -> jax.Array:
            # The mass comes first, since the square of a rare outcome's score may overflow.
            of_scores = math.prod((rest[a] for a in index), start=mass)
            return of_scores + mass * hessian[index[:2]] * rest[index[2]] if len(index) == 3 else of_scores

        found = list(map(term, indices))
        return together(found) if fast and y.ndim else found

    if support.discrete and support.high - support.low < NODES:
        return _listed(terms, support, given.limits), jnp.zeros(())
    low, high, atoms = jnp.array(support.low, float), jnp.array(support.high, float), jnp.zeros(())
    if given.limits:
        below, above = given.limits
        low, high = jnp.maximum(low, below + support.discrete), jnp.minimum(high, above - support.discrete)
        inside = jnp.stack([below >= support.low, above <= support.high]) & jnp.isfinite(jnp.stack([below, above]))
        atoms = jnp.stack(terms(jnp.where(inside, jnp.stack([below, above]), 1.0), inside * 1.0)).sum(1)
    ends = low, high, support.discrete
    found, error = trapezoid(lambda y: height(y)[0], terms, lambda sums: sizes(sums + atoms), *ends, most)
    return found + atoms, error


def _listed(terms: Callable[..., Sequence[jax.Array]], support: Domain, limits: Sequence[Any]) -> jax.Array:
    outcomes = np.arange(support.low, support.high + 1, dtype=float)
    ends = jnp.clip(jnp.stack(limits), support.low, support.high) if limits else outcomes[[0, -1]]
    counts = 1.0 * ((ends[0] <= outcomes) & (outcomes <= ends[1]))
    if len(outcomes) > _FEW_OUTCOMES:
        return jnp.stack(terms(outcomes, counts)) @ np.ones(len(outcomes))
    return jnp.stack([sum(parts) for parts in zip(*map(terms, outcomes, counts, strict=True), strict=True)])


def _finished(nodes: Sequence[Node], varying: Sequence[Node], fast: bool) -> list[Node]:
    return speed_up(nodes, varying) if fast else with_fast_gamma(nodes)


def _of_response(nodes: Sequence[Node], response: Node, inputs: dict[Node, jax.Array]) -> Callable[..., Any]:
    """For a number or a vector. All that does not depend on it is evaluated once, outside the quadrature's loops."""
    fixed = graph.frontier(nodes, [response])
    given = dict(zip(fixed, graph.evaluate(fixed, inputs), strict=True))

    def at(y: jax.Array) -> list[jax.Array]:
        return graph.evaluate(nodes, given | {response: y})

    return lambda y: jax.vmap(at)(y) if y.ndim else at(y)


def _by_forward_mode(function: Callable[[Any], jax.Array]) -> Callable[[Any], jax.Array]:
    """Takes reverse mode through loops and past unused branches, by way of the whole Jacobian.

    The last entry of the result is its error. Where that is large, the derivatives are zero, since others will be used.
    """
    wrapped = jax.custom_jvp(function)

    @partial(wrapped.defjvp, symbolic_zeros=True)
    def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
        (leaves, structure), changes = jax.tree.flatten(primals), jax.tree.leaves(tangents)
        moving = {i: change for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)}
        flat, unravel = ravel_pytree({i: leaves[i] for i in moving})

        def at(flat: jax.Array) -> tuple[jax.Array, jax.Array]:
            moved = unravel(flat)
            found = function(*jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))
            return found, found

        jacobian, found = jax.jacfwd(at, has_aux=True)(flat)
        usable = (found[-1] <= TOLERANCE) & jnp.isfinite(found).all()
        return found, jnp.where(usable, jacobian, 0.0) @ ravel_pytree(moving)[0]

    return wrapped
