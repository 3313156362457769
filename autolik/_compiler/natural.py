"""Expectations in closed form, where log f = Σₖ ηₖ(u) Tₖ(y) + c(u) + h(y) has as many statistics T as scalars u.

The score's mean is zero, so μ = E[T] solves Σₖ μₖ ∇ηₖ = -∇c. The Hessian H is linear in T, and so the information is
-E[H] = -Σₖ μₖ ∇²ηₖ - ∇²c (Barndorff-Nielsen, 1978). This holds only if the mass is 1, which the caller must check.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from operator import add

import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.reduction import Reduction
from autolik._compiler.repairs import without_log_guards
from autolik._compiler.statistics import separate

Matrix = Sequence[Sequence[Node]]

_MOST_STATISTICS = 3  # Cramer's rule solves for their means
_ZERO = graph.constant(0)


@dataclass(frozen=True, eq=False)
class ExponentialFamily:
    """Derivatives are in `steps`, at zero, which move each scalar by its `scale`. So even 1e-200 can be a mean."""

    factors: list[Node]  # each η, and then c
    scales: list[Node]
    steps: list[Node]
    branches: list[Node]  # the tests on which the formula turns

    @cached_property
    def information(self) -> list[Node]:
        """Row by row."""
        return [-self._expected(bends) for line in self._bends for bends in line]

    @cached_property
    def skewness(self) -> list[Node]:
        """E[(sₐ s_b + H_ab) s_c] for the score s, which is -E[H_abc] - E[H_ac s_b] - E[H_bc sₐ] (Bartlett, 1953)."""
        size = len(self.steps)
        mean_slopes = [_solve(self._slopes, self.information[c * size : (c + 1) * size]) for c in range(size)]

        def entry(a: int, b: int, c: int) -> Node:
            third = self._expected(graph.differentiate(self._bends[a][b], self.steps[c]))
            return -third - _dot(self._bends[a][c], mean_slopes[b]) - _dot(self._bends[b][c], mean_slopes[a])

        return [entry(*index) for index in product(range(size), repeat=3)]

    def _expected(self, derivatives: Sequence[Node]) -> Node:
        return _dot(derivatives, self._means) + derivatives[-1]

    @cached_property
    def _means(self) -> list[Node]:
        return _solve(self._slopes, [-line[-1] for line in self._slopes])

    @cached_property
    def _slopes(self) -> Matrix:
        return [graph.differentiate(self.factors, step) for step in self.steps]

    @cached_property
    def _bends(self) -> Sequence[Matrix]:
        return [[graph.differentiate(line, step) for step in self.steps] for line in self._slopes]


def exponential_family(reduction: Reduction) -> ExponentialFamily | None:
    scalars, response = reduction.scalars, reduction.response
    plain = _within_support(reduction.inner, scalars)
    terms = separate(plain, scalars, [response]) if len(scalars) <= _MOST_STATISTICS else None
    factors: dict[Node | None, Node] = {}
    for factor, addend, condition in terms or ():
        if not factor.depends_on(scalars) or _only_spoils(addend):
            continue
        statistic = addend if response in addend.inputs else None
        factor = graph.call(lambda on, x: jnp.where(on, x, 0.0), condition, factor if statistic else factor * addend)
        factors[statistic] = factors.get(statistic, _ZERO) + factor
    constant = factors.pop(None, None)
    if constant is None or len(factors) != len(scalars):
        return None
    scales, steps = ([graph.variable() for _ in scalars] for _ in range(2))
    moved = {scalar: scalar + scale * step for scalar, scale, step in zip(scalars, scales, steps, strict=True)}
    tests = [node for node in graph.walk([plain]) if node.dtype == bool and node.inputs and response not in node.inputs]
    return ExponentialFamily(graph.substitute([*factors.values(), constant], moved), scales, steps, tests)


def _within_support(output: Node, scalars: Sequence[Node]) -> Node:
    """With the tests decided that only say where the support is, which is h's business."""
    decided = {}
    for node in graph.walk([output]):
        if node.op == "select_n" and not node.args[0].depends_on(scalars):
            test, *sides = node.args
            inside = [i for i, side in enumerate(sides) if side.op != "constant" or np.isfinite(side.value).any()]
            if len(inside) == 1 and not test.shape:
                decided[test] = graph.constant(inside[0], test.dtype)
    plain = graph.rewrite([output], without_log_guards)
    return graph.substitute(plain, decided)[0]


def _only_spoils(addend: Node) -> bool:
    """Whether it is zero or NaN, as is what stands for the logarithm of a negative number."""
    sides = addend.args[1:] if addend.op == "select_n" else [addend]
    return all(side.op == "constant" and not np.nan_to_num(side.value).any() for side in sides)


def _solve(matrix: Matrix, right: Sequence[Node]) -> list[Node]:
    """Any columns beyond the square are left out."""
    columns = [[line[k] for line in matrix] for k in range(len(right))]
    return [_determinant([*columns[:k], right, *columns[k + 1 :]]) / _determinant(columns) for k in range(len(right))]


def _determinant(matrix: Matrix) -> Node:
    if len(matrix) == 1:
        return matrix[0][0]
    minors = [_determinant([line[1:] for line in (*matrix[:k], *matrix[k + 1 :])]) for k in range(len(matrix))]
    return _dot([line[0] for line in matrix], [-minor if k % 2 else minor for k, minor in enumerate(minors)])


def _dot(left: Sequence[Node], right: Sequence[Node]) -> Node:
    return reduce(add, (one * other for one, other in zip(left, right, strict=False)))
