"""Estimates, bounds and derivatives against their closed forms."""

import numpy as np
import pytest
from densities import GAMMA, LOGISTIC, NORMAL, POISSON, assert_normal_fit, close, logistic_data, logistic_solution
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import autolik as al


def test_normal(rng):
    x = rng.normal(3, 2, 50)
    fit = NORMAL.fit(x)
    assert_normal_fit(fit, x)
    loglik = stats.norm.logpdf(x, x.mean(), x.std()).sum()
    close([fit.loglik, fit.aic, fit.bic], [loglik, 4 - 2 * loglik, 2 * np.log(50) - 2 * loglik], 1e-12)
    close(fit.information, np.diag([50, 100]) / x.var(), 1e-3)
    close(fit.ci(0.9)["mu"], stats.norm.interval(0.9, x.mean(), x.std() / 50**0.5))


def test_poisson(rng):
    xs = rng.poisson(np.geomspace(0.5, 1e4, 100)[:, None], (100, 30))
    fits = POISSON.fit_many(xs)
    assert fits.converged.all()
    close(fits.params["rate"], xs.mean(1), 1e-9)
    close(fits.crlb["rate"], xs.mean(1) / 30)
    close(fits.loglik, stats.poisson.logpmf(xs, xs.mean(1, keepdims=True)).sum(1), 1e-9)


def test_gamma(rng):
    xs = rng.gamma([[0.1], [1], [5], [300]], 2, (4, 40))
    for x, fit in zip(xs, GAMMA.fit_many(xs), strict=True):
        gap = np.log(x.mean()) - np.log(x).mean()
        shape = optimize.brentq(lambda a, gap=gap: np.log(a) - special.digamma(a) - gap, 1e-3, 1e5)
        rate = shape / x.mean()
        close([fit.params["shape"], fit.params["rate"]], [shape, rate], 1e-8)
        close(fit.cov, np.linalg.inv(40 * gamma_information(shape, rate)))


def gamma_information(shape, rate):
    return np.array([[special.polygamma(1, shape), -1 / rate], [-1 / rate, shape / rate**2]])


def test_logistic_regression(rng):
    data = logistic_data(rng)
    fit, (beta, inverse) = LOGISTIC.fit(data), logistic_solution(**data)
    close(fit.params["beta"], beta, 1e-9)
    close(fit.cov, inverse)


def test_derivatives_at_given_parameters(rng):
    x, params = rng.gamma(2, size=20), {"shape": 1.5, "rate": 0.7}
    close(GAMMA.loglik(params, x), stats.gamma.logpdf(x, 1.5, scale=1 / 0.7).sum(), 1e-13)
    score = GAMMA.score(params, x)
    close(score["shape"], np.sum(np.log(0.7 * x) - special.digamma(1.5)), 1e-13)
    close(score["rate"], np.sum(1.5 / 0.7 - x), 1e-13)
    close(GAMMA.information(params, x), 20 * gamma_information(1.5, 0.7), 1e-13)


def test_a_leading_axis_on_parameters_gives_a_batch(rng):
    x, shapes = rng.gamma(2, size=20), np.array([0.5, 1.5, 40])
    params = {"shape": shapes, "rate": 0.7}
    close(GAMMA.loglik(params, x), stats.gamma.logpdf(x[:, None], shapes, scale=1 / 0.7).sum(0), 1e-13)
    close(GAMMA.score(params, x)["rate"], 20 * shapes / 0.7 - x.sum(), 1e-13)
    close(GAMMA.information(params, x), [20 * gamma_information(shape, 0.7) for shape in shapes], 1e-13)


def test_one_very_long_dataset_is_fitted_in_pieces(rng):
    x = rng.normal(size=(300_001, 14))
    y, weights = x.sum(1) + rng.normal(size=len(x)), rng.uniform(size=len(x))
    y[:40_000] = np.nan
    model = al.Model(lambda y, x, beta: -((y - x @ beta) ** 2) / 2, {"beta": al.real(14)})
    with pytest.raises(ValueError, match="missing value"):
        model.fit({"y": y, "x": x})
    fit = model.fit({"y": y, "x": x}, frequency=weights, missing="drop")
    x, y, weights = x[40_000:], y[40_000:], weights[40_000:]
    covariance = np.linalg.inv(x.T * weights @ x)
    assert_allclose(fit.params["beta"], covariance @ (x.T * weights @ y), rtol=1e-10)
    assert_allclose(fit.cov, covariance, atol=1e-15)
    assert_allclose(fit.n, weights.sum())
