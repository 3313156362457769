"""Each ready model against the same distribution built from SciPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import autolik as al
from autolik import models
from autolik._signatures import by_name

N = 196
RNG = np.random.default_rng(0)
DESIGN = {"x": np.column_stack([np.ones(N), RNG.normal(size=N)]), "offset": RNG.uniform(-0.5, 0.5, N)}
PIXELS = dict(zip(("row", "col"), np.indices((14, 14), float).reshape(2, -1), strict=True))
BETA = [0.6, -0.4]


class Mixture(NamedTuple):
    """As much of a SciPy distribution as these tests use."""

    weights: list
    parts: list

    def __getattr__(self, name):
        return lambda y: special.logsumexp([getattr(part, name)(y) for part in self.parts], 0, np.c_[self.weights])

    def rvs(self, size, random_state):
        draws = [part.rvs(size, random_state) for part in self.parts]
        return np.choose(random_state.choice(len(draws), size, p=self.weights), draws)


def inflated(inflation, law):
    return Mixture([inflation, 1 - inflation], [stats.poisson(0), law])


def nbinom(mean, dispersion):
    return stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean))


def eta(x, beta, offset):
    return x @ beta + offset


def spot(row, col, height, x0, y0, width, background):
    return stats.poisson(height * np.exp(-(np.hypot(col - x0, row - y0) ** 2) / 2 / width**2) + background)


class Case(NamedTuple):
    model: al.Model
    law: Callable[..., Any]  # from parameters and covariates to a SciPy distribution
    truth: dict
    covariates: dict = {}  # noqa: RUF012

    @property
    def response(self):
        return next(iter(self.model._declaration.response.items()))

    def at(self, params):
        return self.law(**params, **self.covariates)

    def call(self, role, **more):
        """One of the model's functions on every row."""
        given = self.covariates | more
        function = by_name(getattr(self.model._declaration, role), role, [*self.truth, *given])
        with jax.enable_x64(True):
            truth = {name: jax.numpy.asarray(value, float) for name, value in self.truth.items()}
            return np.asarray(jax.jit(jax.vmap(lambda row: function(**truth, **row)))(given))


CASES = [
    Case(models.normal(), lambda mu, sigma: stats.norm(mu, sigma), {"mu": 3, "sigma": 2}),
    Case(models.lognormal(), lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)), {"mu": 1, "sigma": 0.6}),
    Case(models.exponential(), lambda rate: stats.expon(0, 1 / rate), {"rate": 3}),
    Case(models.gamma(), lambda shape, rate: stats.gamma(shape, 0, 1 / rate), {"shape": 2.5, "rate": 4}),
    Case(models.beta(), stats.beta, {"a": 2, "b": 5}),
    Case(models.weibull(), lambda shape, scale: stats.weibull_min(shape, 0, scale), {"shape": 1.7, "scale": 3}),
    Case(models.student_t(), stats.t, {"df": 3, "loc": 1, "scale": 2}),
    Case(
        models.gev(),
        lambda loc, scale, shape: stats.genextreme(-shape, loc, scale),
        {"loc": 5, "scale": 2, "shape": 0.2},
    ),
    Case(models.gpd(), lambda scale, shape: stats.genpareto(shape, 0, scale), {"scale": 2, "shape": 0.3}),
    Case(
        models.von_mises(),
        lambda loc, concentration: stats.vonmises(concentration, loc),
        {"loc": 2.5, "concentration": 3},
    ),
    Case(models.poisson(), lambda rate: stats.poisson(rate), {"rate": 4}),
    Case(models.binomial(), lambda p, trials: stats.binom(trials, p), {"p": 0.3}, {"trials": RNG.integers(1, 20, N)}),
    Case(models.negative_binomial(), nbinom, {"mean": 6, "dispersion": 0.5}),
    Case(
        models.zero_inflated_poisson(),
        lambda rate, inflation: inflated(inflation, stats.poisson(rate)),
        {"rate": 3, "inflation": 0.3},
    ),
    Case(
        models.zero_inflated_negative_binomial(),
        lambda inflation, **plain: inflated(inflation, nbinom(**plain)),
        {"mean": 8, "dispersion": 0.4, "inflation": 0.3},
    ),
    Case(
        models.multivariate_normal(2),
        stats.multivariate_normal,
        {"mean": [1, -2], "cov": [[2, 0.8], [0.8, 3]]},
    ),
    Case(
        models.normal_mixture(2),
        lambda weights, mu, sigma: Mixture(weights, list(map(stats.norm, mu, sigma, strict=True))),
        {"weights": [0.35, 0.65], "mu": [-2, 3], "sigma": [1, 1.5]},
    ),
    Case(
        models.linear_regression(),
        lambda sigma, **row: stats.norm(eta(**row), sigma),
        {"beta": BETA, "sigma": 2},
        DESIGN,
    ),
    Case(
        models.logistic_regression(), lambda **row: stats.bernoulli(special.expit(eta(**row))), {"beta": BETA}, DESIGN
    ),
    Case(models.probit_regression(), lambda **row: stats.bernoulli(special.ndtr(eta(**row))), {"beta": BETA}, DESIGN),
    Case(models.poisson_regression(), lambda **row: stats.poisson(np.exp(eta(**row))), {"beta": BETA}, DESIGN),
    Case(
        models.negative_binomial_regression(),
        lambda dispersion, **row: nbinom(np.exp(eta(**row)), dispersion),
        {"beta": BETA, "dispersion": 0.7},
        DESIGN,
    ),
    Case(
        models.weibull_regression(),
        lambda shape, **row: stats.weibull_min(shape, 0, np.exp(eta(**row))),
        {"beta": BETA, "shape": 1.5},
        DESIGN,
    ),
    Case(models.gaussian_spot(), spot, {"height": 40, "x0": 5.3, "y0": 7.6, "width": 1.8, "background": 3}, PIXELS),
]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.model.logpdf.__name__)


def draw(case, size=N):
    return case.at(case.truth).rvs(size=size, random_state=np.random.default_rng(1))


def scipy_maximum(loglik, domains, truth):
    """The parameters that maximise a function of them by name, and the maximum."""
    parts = [domain.flatten(np.array(truth[name], float)) for name, domain in domains.items()]

    def named(flat):
        pieces = np.split(flat, np.cumsum([len(part) for part in parts[:-1]], dtype=int))
        return {name: domain.unflatten(piece) for (name, domain), piece in zip(domains.items(), pieces, strict=True)}

    # Steps are in tenths, so that the first stays inside the domains.
    start = np.concatenate(parts)
    found = optimize.minimize(lambda step: -loglik(named(start + step / 10)), 0 * start, jac="3-point", tol=1e-7)
    return named(start + found.x / 10), -found.fun


def domains_of(case):
    return {name: domain.with_shape(np.shape(case.truth[name])) for name, domain in case.model.params.items()}


def assert_same_estimates(fit, expected):
    assert fit.status == "converged"
    for name, value in expected.items():
        np.testing.assert_allclose((fit.params[name] - value) / fit.se[name], 0, atol=1e-4, err_msg=name)


def test_every_ready_model_has_a_case():
    assert sorted(case.model.logpdf.__name__ for case in CASES) == models.__all__


def test_a_constructor_returns_the_same_model_every_time():
    assert models.gamma() is models.gamma()
    assert models.normal_mixture(2) is models.normal_mixture(2) is not models.normal_mixture(3)


@each(CASES)
def test_estimates_maximise_scipys_likelihood(case):
    (name, support), y = case.response, draw(case)
    method = "logpmf" if support.discrete else "logpdf"
    expected, top = scipy_maximum(lambda p: getattr(case.at(p), method)(y).sum(), domains_of(case), case.truth)
    fit = case.model.fit({name: y, **case.covariates})
    assert_same_estimates(fit, expected)
    assert fit.loglik == pytest.approx(top, rel=1e-11)


@each([case for case in CASES if case.model._declaration.logcdf])
def test_tails_match_scipy(case):
    (name, support), law = case.response, case.at(case.truth)
    y = draw(case) * np.where(np.arange(N) % 4, 1, 3 if support.discrete else 1e-3) * 1.0
    for tail in ("logcdf", "logsf"):
        np.testing.assert_allclose(case.call(tail, **{name: y}), getattr(law, tail)(y), rtol=1e-9, atol=1e-14)


@each(CASES)
def test_samplers_match_scipy(case):
    copies = 50
    case = case._replace(covariates={name: np.repeat(column, copies, 0) for name, column in case.covariates.items()})
    ours, theirs = case.call("sample", key=jax.random.split(jax.random.key(0), N * copies)), draw(case, N * copies)
    if ours.ndim > 1:
        ours, theirs = ours @ [1, -2], theirs @ [1, -2]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


def test_large_poisson_counts_are_sampled_exactly():
    case = Case(models.poisson(), stats.poisson, {"rate": 1e9})
    counts = case.call("sample", key=jax.random.split(jax.random.key(0), 20_000))
    assert stats.kstest(counts, stats.norm(1e9, 1e9**0.5).cdf).pvalue > 1e-3


def test_weibull_regression_takes_censored_lifetimes():
    (case,) = (case for case in CASES if case.model is models.weibull_regression())
    y = np.minimum(draw(case), 2)
    event = y < 2

    def loglik(params):
        return np.where(event, case.at(params).logpdf(y), case.at(params).logsf(y)).sum()

    expected, _ = scipy_maximum(loglik, domains_of(case), case.truth)
    assert_same_estimates(case.model.fit({"y": y, "event": event, **DESIGN}), expected)


def test_counts_less_varied_than_poisson_have_no_dispersion():
    with pytest.warns(al.FitWarning):
        fit = models.negative_binomial().fit(np.resize([2, 3, 4, 3], N))
    assert (fit.status, fit.params["dispersion"]) == ("boundary", 0)
    assert (fit.params["mean"], fit.se["mean"]) == pytest.approx((3, np.sqrt(3 / N)))


def test_counts_of_zero_have_a_rate_of_zero():
    with pytest.warns(al.FitWarning):
        fit = models.poisson().fit(np.zeros(N))
    assert (fit.status, fit.params["rate"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("shape", [-0.5, 0.0, 0.5])
def test_gev_is_right_at_a_shape_of_zero_and_beyond_its_edges(shape):
    case = Case(models.gev(), None, {"loc": 0, "scale": 1, "shape": shape})
    x = np.array([-3.0, -1, 0, 1, 3, 30])
    for role in ("logpdf", "logcdf", "logsf"):
        np.testing.assert_allclose(case.call(role, x=x), getattr(stats.genextreme(-shape), role)(x), rtol=1e-12)


def test_von_mises_keeps_its_digits_at_a_high_concentration():
    with jax.enable_x64(True):
        value = models.von_mises().logpdf(x=0.01, loc=0.0, concentration=600.0)
        bend = jax.jit(jax.hessian(lambda k: models.von_mises().logpdf(x=0.0, loc=0.0, concentration=k)))(1e8)
    assert float(value) == pytest.approx(stats.vonmises(600).logpdf(0.01), rel=1e-12)
    assert float(bend) * 1e16 == pytest.approx(-0.5)
