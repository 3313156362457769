"""Ordinary failures are settled in a few calls to the device, and only where that gives the true status."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from numpy.testing import assert_allclose

import autolik as al
from autolik._problem.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::autolik.FitWarning")

LOCATED = {"loc": al.real(), "scale": al.positive()}


@pytest.fixture
def calls(monkeypatch):
    made, run = [], Problem.run
    monkeypatch.setattr(Problem, "run", lambda *args, **options: made.append(args[1]) or run(*args, **options))
    return made


@pytest.mark.parametrize("power", [1, 2])
def test_maxima_on_a_bound_and_near_it(rng, power):
    """With a known error of 1, the excess variance is the sample's less 1, or else 0."""
    model = al.Model(
        lambda x, mu, excess: stats.norm.logpdf(x, mu, jnp.sqrt(1 + excess**power)),
        {"mu": al.real(), "excess": al.positive()},
    )
    xs = rng.normal(size=(500, 30))
    fits, inside = model.fit_many(xs), xs.var(1) > 1
    assert (fits.status == np.where(inside, "converged", "boundary")).all()
    variance = np.maximum(xs.var(1), 1)
    assert_allclose(fits.params["excess"] ** power, variance - 1, atol=1e-5)
    assert_allclose(fits.params["mu"], xs.mean(1), atol=1e-6)
    assert_allclose(fits.se["mu"], np.sqrt(variance / 30), rtol=1e-5)
    assert_allclose(fits.loglik, -15 * (np.log(2 * np.pi * variance) + xs.var(1) / variance), atol=1e-8)


def test_a_level_of_zeros(rng, calls):
    x, y = np.repeat(np.eye(40), 5, 0), 1 + rng.poisson(3, (40, 5))
    y[7] = 0
    fit = al.models.poisson_regression().fit({"y": y.ravel(), "x": x})
    assert fit.status == "no_maximum" and len(calls) <= 6
    means = np.where(y.any(1), y.mean(1), np.nan)
    assert_allclose(fit.params["beta"], np.log(means), atol=1e-6)
    assert_allclose(fit.se["beta"], (5 * means) ** -0.5, rtol=1e-5)


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda x, loc, scale: stats.gumbel_r.logpdf(x, loc, scale),
        lambda x, loc, scale: stats.t.logpdf(jnp.log(x), 3, loc, jnp.sqrt(scale)),
    ],
)
def test_constant_data_under_a_location_and_a_scale(rng, calls, logpdf):
    xs = np.vstack([rng.uniform(1, 2, (2, 20)), np.full((2, 20), [[1.7], [3e5]])])
    fits = al.Model(logpdf, LOCATED).fit_many(xs, start={"loc": 1, "scale": [1, 1, 1, 1e5]})
    assert list(fits.status) == ["converged"] * 2 + ["no_maximum"] * 2
    assert np.isnan(fits.loglik[2:]).all() and len(calls) <= 8


def test_constant_data_with_a_pole_are_not_searched_again(calls):
    fits = al.models.gamma().fit_many([[2.0] * 9, [1e-5] * 9])
    assert (fits.status == "no_maximum").all() and len(calls) <= 20


def test_constant_data_whose_scale_is_kept_from_zero():
    def logpdf(x, loc, scale):
        return stats.norm.logpdf(x, loc, scale)

    x = np.full(8, 3.0)
    for model in (
        al.Model(logpdf, LOCATED | {"scale": al.interval(1e-9, 10)}),
        al.Model(lambda x, loc, scale: logpdf(x, loc, scale + 1e-9), LOCATED),
    ):
        fit = model.fit(x)
        assert fit.status == "boundary" and fit.loglik == pytest.approx(8 * np.log(1e9 / np.sqrt(2 * np.pi)))
    with_prior = al.Model(logpdf, LOCATED, log_prior=lambda scale: -1e-6 / scale).fit(x)
    assert with_prior.converged and with_prior.params["scale"] == pytest.approx(1e-6 / 8)
