"""What the solver maximises, and the ways in which one objective is made from another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._parameters.box import Box
from autolik._types import NumpyOrJax


class Derivatives(NamedTuple):
    value: NumpyOrJax
    score: NumpyOrJax
    curvature: NumpyOrJax  # minus the Hessian, or what stands in for it


Chart = Callable[[jax.Array], jax.Array]  # from other coordinates to a point
Evaluator = Callable[[jax.Array], Derivatives]  # with the dataset axis last, as the solver has it


@dataclass(frozen=True)
class Remembering:
    """An evaluator with a search of its own, which is shorter from where it ended at the solver's last point."""

    blank: Callable[[jax.Array], Any]  # the memory before the first point
    follow: Callable[[jax.Array, Any], tuple[Derivatives, Any]]

    @classmethod
    def of(cls, evaluate: Evaluator) -> Remembering:
        if isinstance(evaluate, cls):
            return evaluate
        return cls(lambda _: None, lambda point, _: (evaluate(point), None))

    def __call__(self, point: jax.Array) -> Derivatives:
        return self.follow(point, None)[0]


class Term(NamedTuple):
    """A part of one dataset's objective, as a function of a point."""

    value: Callable[[jax.Array], jax.Array]
    with_noise: Callable[[jax.Array], tuple[jax.Array, jax.Array]] | None = None  # also gives its rounding error
    gradient: Callable[..., Any] = jax.jacrev
    reverse_only: bool = False
    expansion: Callable[[Chart, jax.Array], Derivatives] | None = None  # of `value` on a chart, in place of autodiff

    def value_and_noise(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.with_noise:
            return self.with_noise(point)
        return (value := self.value(point)), np.finfo(float).eps * abs(value)

    def on(self, chart: Chart) -> Term:
        """As a function of other coordinates, to be differentiated."""
        known = self.expansion
        expansion = known and (lambda inner, at: known(lambda x: chart(inner(x)), at))
        return self._replace(value=lambda at: self.value(chart(at)), with_noise=None, expansion=expansion)

    def value_and_score(self, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.expansion:
            return self.derivatives(point)[:2]
        return self.gradient(lambda at: (self.value(at),) * 2, has_aux=True)(point)[::-1]

    def derivatives(self, point: jax.Array) -> Derivatives:
        if self.expansion:
            return self.expansion(lambda at: at, point)

        def slope(at: jax.Array) -> Any:
            value, score = self.value_and_score(at)
            return score, (value, score)

        hessian, (value, score) = (jax.jacrev if self.reverse_only else jax.jacfwd)(slope, has_aux=True)(point)
        return Derivatives(value, score, -(hessian + hessian.T) / 2)


class Objective(NamedTuple):
    """A sum of terms for each dataset of a tile, as a function of box coordinates.

    `total(function, *args)` adds up `function(term, *args)` over the terms. Its arguments and results have a leading
    dataset axis. Values, derivatives and rounding errors all follow from it, so it is all that a new objective needs.
    """

    box: Box
    total: Callable[..., Any]
    unit: NumpyOrJax = 1.0  # the log-likelihood that one unit of the objective stands for
    shortcut: Callable[[Any], Evaluator | None] = lambda dtype: None  # in place of differentiating each term
    basis: jax.Array | None = None  # (datasets, coordinates, directions), along which derivatives are then taken
    on_host: bool = False  # it cannot be traced

    def evaluator(self, dtype: Any = np.float64) -> Evaluator:
        """Work that needs no point is done here, once. A shortcut may do its work on the rows in `dtype`."""
        return self.shortcut(dtype) or (lambda point: transposed(self.total(Term.derivatives, point.T)))


def add(objective: Objective, other: Objective) -> Objective:
    """In the units of the first."""
    share = other.unit / objective.unit

    def total(function: Callable[..., Any], *args: Any) -> Any:
        first, second = objective.total(function, *args), other.total(function, *args)
        return jax.tree.map(lambda part, more: part + (more.T * share).T, first, second)

    def shortcut(dtype: Any) -> Evaluator:
        first, second = objective.evaluator(dtype), other.evaluator(dtype)
        return lambda point: jax.tree.map(lambda part, more: part + more * share, first(point), second(point))

    return objective._replace(total=total, shortcut=shortcut)


def only_where(counts: jax.Array, objective: Objective) -> Objective:
    """Zero for the other datasets, whatever it would be."""

    def total(function: Callable[..., Any], *args: Any) -> Any:
        return jax.tree.map(lambda part: jnp.where(counts, part.T, 0.0).T, objective.total(function, *args))

    def shortcut(dtype: Any) -> Evaluator:
        evaluate = objective.evaluator(dtype)
        return lambda point: jax.tree.map(lambda part: jnp.where(counts, part, 0.0), evaluate(point))

    return objective._replace(total=total, shortcut=shortcut)


def with_curvature(objective: Objective, curvature: Callable[[jax.Array], jax.Array]) -> Objective:
    """With a stand-in for minus the Hessian, as a function of points with a leading dataset axis."""

    def shortcut(dtype: Any) -> Evaluator:
        exact = objective.evaluator(dtype)
        return lambda point: exact(point)._replace(curvature=curvature(point.T).T)

    return objective._replace(shortcut=shortcut)


def transposed(tree: Any) -> Any:
    """Moves the dataset axis of vectors and of symmetric matrices to the other end."""
    return jax.tree.map(lambda array: array.T, tree)
