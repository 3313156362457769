"""One contract, for every objective: its terms and its evaluator agree with a formula, and the solver maximises it.

Most are of a logistic regression on two groups, for which everything has a closed form.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, logit

import autolik as al
from autolik._compiler.columns import Argument
from autolik._compiler.likelihood import Likelihood
from autolik._compiler.tracing import trace
from autolik._core import newton
from autolik._core.moments import Quadrature
from autolik._core.newton import Rules, Stop, begin
from autolik._core.objective import Objective, Term, transposed
from autolik._core.row_sums import log_likelihood
from autolik._core.rows import Rows
from autolik._core.tile import Tile
from autolik._core.wrappers import (
    LeastSquares,
    Pull,
    Scoring,
    Wrapper,
    in_single_precision,
    objective_of,
    outer_product,
    rotated,
)
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch, Stacked
from autolik._declaration.response import Response
from autolik._parameters.box import Box
from autolik._parameters.layout import Layout
from autolik._problem import tall

X = np.tile([0.0, 1.0], (2, 4))  # two datasets of eight rows
Y = np.array([[0, 1, 1, 1, 0, 0, 0, 1], [1, 0, 1, 1, 0, 0, 1, 0]], float)
FACTORS = np.array([[1, 2, 3, 1, 2, 2, 1, 4], [3, 1, 1, 2, 5, 1, 1, 2]], float)
POINT = np.array([[0.3, -0.2], [-0.5, 0.4]])
BASIS = np.array([[[1.0, 0.5], [-0.3, 2.0]], [[0.2, -1.0], [1.5, 0.7]]])
TARGET = np.array([1.0, -2.0])
PARAMS = {"a": al.real(), "b": al.real()}
LAYOUT = Layout(tuple(PARAMS), tuple(PARAMS.values()))


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def logistic(x, y, a, b):
    return y * (a + b * x) - jnp.logaddexp(0, a + b * x)


def poisson(x, y, a, b):
    """Two counts, whose sums are sufficient."""
    return y * a - jnp.exp(a) + x * b - jnp.exp(b)


# Formulas: (point, x, y, weight) -> value, score and curvature of one dataset


def of_logistic(point, x, y, weight):
    design = np.stack([np.ones_like(x), x])
    p = expit(point @ design)
    return weight @ stats.bernoulli.logpmf(y, p), design @ (weight * (y - p)), design * weight * p * (1 - p) @ design.T


def of_poisson(point, x, y, weight):
    counts, means = np.stack([y, x]) @ weight, np.exp(point) * weight.sum()
    return counts @ point - means.sum(), counts - means, np.diag(means)


def with_slope_near(target):
    def formula(point, *data):
        (value, score, curvature), gap = of_logistic(point, *data), point[1] - target
        return value - gap**2 / 2, score - [0, gap], curvature + np.diag([0, 1])

    return formula


def outer_products(point, x, y, weight):
    design = np.stack([np.ones_like(x), x])
    return design * weight * (y - expit(point @ design)) ** 2 @ design.T


def residuals(tile, point, free):
    """The estimating equations of the logistic regression."""
    x, y = tile.rows.own["x"], tile.rows.own["y"]
    gaps = y - jax.nn.sigmoid(point[:, :1] + point[:, 1:] * x)
    return jnp.stack([gaps.sum(1), (gaps * x).sum(1)], 1)


def of_squares(point, x, y, weight):
    _, equations, information = of_logistic(point, x, y, weight)
    design = np.stack([np.ones_like(x), x])
    p = expit(point @ design)
    bends = design * (equations @ design) * p * (1 - p) * (1 - 2 * p) @ design.T
    return -equations @ equations / 2, information @ equations, information @ information - bends


class Case(NamedTuple):
    wrappers: Callable[[], list] = list
    formulas: tuple = (of_logistic,) * 2  # for each dataset
    logpdf: Callable = logistic
    factor: tuple = (None, np.ones(X.shape))  # the name and the values of a column that weights the rows
    log_prior: Callable | None = None
    tune: bool = True
    stand_in: Callable | None = None  # for the curvature
    rtol: float = 1e-11


def scoring():
    model = al.Model(logistic, PARAMS, response={"y": al.integers(0, 1)})
    return [Wrapper(Scoring(Quadrature(Response.of(model._declaration, "scoring"))))]


def pull():
    density = trace(lambda a, b, target: -((b - target) ** 2) / 2, "pull", LAYOUT, [Argument("target", ())])
    return [Wrapper(Pull(density.in_box(LAYOUT)), given={"target": TARGET})]


# Frequencies this large have a unit of their own, as weights do. What is added to an objective must allow for that.
HUGE, WEIGHTED = (FREQUENCY, 1000 * FACTORS), (WEIGHTS, FACTORS)
CASES = {
    "general": Case(tune=False),
    "frequencies": Case(factor=(FREQUENCY, FACTORS)),
    "sufficient statistics with weights": Case(logpdf=poisson, formulas=(of_poisson,) * 2, factor=WEIGHTED),
    "prior": Case(formulas=(with_slope_near(0),) * 2, log_prior=lambda a, b: -(b**2) / 2, factor=HUGE),
    "single precision": Case(lambda: [Wrapper(in_single_precision)], rtol=1e-5),
    "rotated": Case(lambda: [Wrapper(rotated, basis=BASIS)]),
    "outer product": Case(lambda: [Wrapper(outer_product)], factor=HUGE, stand_in=outer_products),
    "scoring": Case(scoring, factor=HUGE),  # with a canonical link, the expected information is the observed one
    "pull": Case(pull, tuple(map(with_slope_near, TARGET)), factor=WEIGHTED),
    "least squares": Case(
        lambda: [Wrapper(LeastSquares(residuals), free=np.ones((2, 2), bool))],
        (of_squares,) * 2,
        stand_in=lambda *args: np.linalg.matrix_power(of_logistic(*args)[2], 2),
    ),
}


def likelihood_of(case):
    density = trace(case.logpdf, "logpdf", LAYOUT, [Argument("x", ()), Argument("y", ())])
    return Likelihood(LAYOUT, density, case.log_prior and trace(case.log_prior, "log_prior", LAYOUT), tune=case.tune)


def rules_for(start, tolerance=newton.TOLERANCE):
    count = len(start)
    return Rules(np.ones(start.shape, bool), np.full(count, 100), np.full(count, tolerance), np.ones(count, bool))


def maximum_of(formula, x, y, weight):
    """From that of the logistic regression, which gives each group its own share of ones."""
    odds = logit([np.average(y[x == group], weights=weight[x == group]) for group in (0, 1)])
    return optimize.root(lambda point: formula(point, x, y, weight)[1], np.diff(odds, prepend=0), tol=1e-13).x


def assert_all_close(found, expected, rtol, unit=1.0):
    for part, wanted in zip(found, expected, strict=True):
        assert_allclose(part * unit, wanted, rtol=0, atol=rtol * np.abs(wanted).max())


@pytest.mark.parametrize("name", CASES)
def test_an_objective_keeps_the_contract(name):
    case = CASES[name]
    likelihood = likelihood_of(case)
    assert bool(likelihood.summary) == (case.logpdf is poisson)
    assert bool(likelihood.tuned) == case.tune

    @jax.jit
    def everything(wrappers, columns, point):
        objective = objective_of(Tile(likelihood, Rows(columns, {}, *X.shape, chunk=X.shape[1])), wrappers)
        solution = newton.solve(objective, begin(point), rules_for(point, max(case.rtol * 100, newton.TOLERANCE)))
        by_terms, valued = (objective.total(function, point) for function in (Term.derivatives, Term.value_and_noise))
        return by_terms, transposed(objective.evaluator()(point.T)), valued, solution

    columns = {"x": X, "y": Y} | dict([case.factor] if case.factor[0] else [])
    found = jax.tree.map(np.asarray, everything(case.wrappers(), columns, POINT))
    for i, formula in enumerate(case.formulas):
        by_terms, evaluated, (value, noise), solution = jax.tree.map(lambda part, i=i: part[i], found)
        data = (X[i], Y[i], case.factor[1][i])
        exact = formula(POINT[i], *data)
        assert_all_close(by_terms, exact, 1e-11, solution.unit)
        assert_all_close([value], exact[:1], 1e-11, solution.unit)
        assert 0 < noise < 1e-13 * abs(value)

        basis = BASIS[i] if name == "rotated" else np.eye(2)
        curvature = case.stand_in(POINT[i], *data) if case.stand_in else exact[2]
        assert_all_close(evaluated, (exact[0], exact[1] @ basis, basis.T @ curvature @ basis), case.rtol, solution.unit)

        best = maximum_of(formula, *data)
        assert solution.stop == Stop.CONVERGED
        assert_allclose(solution.estimate, best, atol=max(case.rtol, 1e-6))
        covariance = np.linalg.inv(case.stand_in(best, *data) if case.stand_in else formula(best, *data)[2])
        assert_all_close([solution.covariance], [covariance], 1e-3, 1 / solution.unit)


def test_single_precision_is_used_where_it_is_asked_for():
    def types(*wrappers):
        tile = Tile(likelihood_of(Case()), Rows({"x": jnp.array(X), "y": jnp.array(Y)}, {}, *X.shape, chunk=8))
        return str(jax.make_jaxpr(lambda point: objective_of(tile, wrappers).evaluator()(point))(POINT))

    assert "f32" in types(Wrapper(in_single_precision))
    assert "f32" not in types()


def test_the_log_likelihood_adds_up_its_chunks_and_leaves_out_the_prior_and_the_padding():
    likelihood, lengths = likelihood_of(CASES["prior"]), np.array([8, 5])

    @jax.jit
    def both(columns, lengths, point):
        objective = log_likelihood(Tile(likelihood, Rows(columns, {}, *X.shape, chunk=2, length=lengths)))
        return objective.total(Term.derivatives, point), transposed(objective.evaluator()(point.T))

    for found in both({"x": X, "y": np.where(np.arange(8) < lengths[:, None], Y, np.nan)}, lengths, POINT):
        for i, n in enumerate(lengths):
            exact = of_logistic(POINT[i], X[i, :n], Y[i, :n], np.ones(n))
            assert_all_close([part[i] for part in jax.tree.map(np.asarray, found)], exact, 1e-11)


def test_a_tall_objective_keeps_the_contract(monkeypatch):
    x, y, weight = (np.tile(column.ravel(), 3)[:-3] for column in (X, Y, FACTORS))
    batch = Batch(
        {"x": Stacked(x[None]), "y": Stacked(y[None]), WEIGHTS: Stacked(weight[None])}, {}, np.array([len(x)])
    )
    monkeypatch.setattr(tall, "piece_rows", lambda batch: 16)
    objectives, solve = [], newton.solve
    monkeypatch.setattr(newton, "solve", lambda first, *rest: objectives.append(first) or solve(first, *rest))

    solution = tall.solve(likelihood_of(Case()), tall.cut(batch), (), begin(start := POINT[:1]), rules_for(start))
    assert (solution.stop, solution.n, solution.valid) == (Stop.CONVERGED, len(x), True)
    assert_allclose(solution.estimate[0], maximum_of(of_logistic, x, y, weight), atol=1e-6)
    (objective,), exact = objectives, of_logistic(start[0], x, y, weight)
    for found in (objective.total(Term.derivatives, start), transposed(objective.evaluator()(start.T))):
        assert_all_close([part[0] for part in found], exact, 1e-11, weight.mean())
    assert_all_close(objective.total(Term.value_and_noise, start)[0], exact[:1], 1e-11, weight.mean())


def test_a_new_kind_of_likelihood_needs_only_a_box_and_a_total():
    """That of a Poisson process with the intensity `rate * t ** (power - 1) * power`, seen until the time 1."""

    def process(times):
        def term(times):
            def value(point):
                rate, power = point
                return jnp.log(rate * power * times ** (power - 1)).sum() - rate

            return Term(value)

        def total(function, *args):
            return jax.vmap(lambda times, *args: function(term(times), *args))(times, *args)

        return Objective(Box(np.zeros(2), np.full(2, np.inf)), total)

    @jax.jit
    def fit(times, start):
        return newton.solve(process(times), begin(start), rules_for(start))

    times = np.array([[0.2, 0.5, 0.6, 0.9, 0.95], [0.01, 0.02, 0.1, 0.3, 0.7]])
    solution = fit(times, np.ones((2, 2)))
    n, power = times.shape[1], -1 / np.log(times).mean(1)
    assert_array_equal(solution.stop, Stop.CONVERGED)
    assert_allclose(solution.estimate, np.stack([np.full(2, n), power], 1), rtol=1e-9)
    assert_allclose(solution.covariance, [np.diag([n, each**2 / n]) for each in power], rtol=1e-5, atol=1e-9)
