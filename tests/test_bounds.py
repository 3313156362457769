"""Expected information, Cramér-Rao bounds and simulation, with no data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special
from scipy import stats as scipy_stats

import autolik as al

LOCATION_SCALE = {"loc": al.real(), "scale": al.positive()}


def on_the_line(logpdf):
    return al.Model(logpdf, LOCATION_SCALE, response={"x": al.real()})


NORMAL = on_the_line(lambda x, loc, scale: stats.norm.logpdf(x, loc, scale))
POISSON = al.Model(
    lambda x, rate: x * jnp.log(rate) - rate - gammaln(x + 1), {"rate": al.positive()}, response={"x": al.counts()}
)
GAMMA = al.Model(
    lambda x, shape, rate: stats.gamma.logpdf(x, shape, scale=1 / rate),
    {"shape": al.positive(), "rate": al.positive()},
    response={"x": al.positive()},
)
UNIFORM = al.Model(
    lambda x, top: jnp.where(x <= top, -jnp.log(top), -jnp.inf), {"top": al.positive()}, response={"x": al.positive()}
)
LOGISTIC = al.Model(
    lambda y, x, beta: y * (x @ beta) - jax.nn.softplus(x @ beta),
    {"beta": al.real(like="x")},
    response={"y": al.integers(0, 1)},
)
LOC, SCALE = np.array([0, 3, 1e9, 0, -1e12]), np.array([1, 2, 0.1, 1e-12, 1e12])


@pytest.mark.parametrize(
    ("model", "of_loc", "of_scale"),
    [
        (NORMAL, 1, 0.5),
        (on_the_line(lambda x, loc, scale: stats.cauchy.logpdf(x, loc, scale)), 2, 2),
        (on_the_line(lambda x, loc, scale: stats.laplace.logpdf(x, loc, scale)), 1, 1),
    ],
    ids=["normal", "cauchy", "laplace"],
)
def test_location_and_scale_bounds_in_any_units(model, of_loc, of_scale):
    bounds = model.crlb({"loc": LOC, "scale": SCALE}, n=10)
    assert_allclose(bounds["loc"], of_loc * SCALE**2 / 10, rtol=1e-6)
    assert_allclose(bounds["scale"], of_scale * SCALE**2 / 10, rtol=1e-6)


def test_poisson_bound_up_to_a_million():
    rate = np.array([1e-4, 0.7, 30, 1e6])
    assert_allclose(POISSON.crlb({"rate": rate}, n=[1, 2, 3, 4])["rate"], rate / [1, 2, 3, 4], rtol=1e-6)


def test_gamma_information_with_a_pole():
    shape = np.array([0.1, 0.5, 3, 200])
    expected = [[[special.polygamma(1, a), -1 / 2], [-1 / 2, a / 4]] for a in shape]
    assert_allclose(GAMMA.expected_information({"shape": shape, "rate": 2}, n=7), 7 * np.array(expected), rtol=1e-6)


def test_weibull_bounds():
    shape = np.array([0.3, 1, 6])
    bounds = al.models.weibull().crlb({"shape": shape, "scale": 5}, n=20)
    assert_allclose(bounds["shape"], 6 / np.pi**2 * shape**2 / 20, rtol=1e-6)
    assert_allclose(bounds["scale"], (1 + 6 * (1 - np.euler_gamma) ** 2 / np.pi**2) * (5 / shape) ** 2 / 20, rtol=1e-6)


def test_binomial_bound_with_trials_as_a_covariate():
    trials = np.array([1, 10, 400, 1_000_000])
    assert_allclose(al.models.binomial().crlb({"p": 0.3}, data={"trials": trials})["p"], 0.21 / trials.sum(), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_logistic_regression_bounds_survive_an_offset(offset):
    t = np.arange(8.0)
    chance = special.expit(0.25 * t - 1)
    centred = np.column_stack([np.ones(8), t])
    expected = np.linalg.inv(centred.T * chance * (1 - chance) @ centred)
    bounds = LOGISTIC.crlb({"beta": [-1 - 0.25 * offset, 0.25]}, data={"x": centred + np.array([0, offset])})
    assert_allclose(bounds["beta"], [[1, -offset] @ expected @ [1, -offset], expected[1, 1]], rtol=1e-6)


def test_known_parameters_functions_and_sample_sizes():
    truth = {"shape": 3.0, "rate": 2.0}
    assert_allclose(GAMMA.crlb(truth, n=5, fixed=["shape"])["rate"], 4 / 15, rtol=1e-6)
    assert_allclose(GAMMA.crlb({"rate": 2.0}, n=5, fixed={"shape": 3.0})["rate"], 4 / 15, rtol=1e-6)
    assert_allclose(GAMMA.crlb(truth, n=5, of=lambda shape, rate: shape / rate), 3 / 4 / 5, rtol=1e-6)
    assert NORMAL.sample_size({"loc": 0, "scale": 2}, se={"loc": 0.1}) == 400
    assert GAMMA.sample_size(truth, se=0.1, of=lambda shape, rate: shape / rate) == 75


def test_the_bound_is_refused_where_it_does_not_apply():
    with pytest.raises(ValueError, match="mean of the score in top"):
        UNIFORM.crlb({"top": 2.0}, n=5)
    with pytest.raises(ValueError, match="does not integrate to 1"):
        on_the_line(lambda x, loc, scale: -(((x - loc) / scale) ** 2)).crlb({"loc": 0, "scale": 1}, n=5)
    with pytest.raises(ValueError, match="singular"):
        LOGISTIC.crlb({"beta": [0.1, 0.2]}, data={"x": np.ones((8, 2))})
    with pytest.raises(ValueError, match="covariates x"):
        LOGISTIC.crlb({"beta": [0.1, 0.2]}, n=5)
    with pytest.raises(ValueError, match="response"):
        al.Model(lambda x, a: -a * x, {"a": al.positive()}).crlb({"a": 1}, n=5)
    with pytest.raises(ValueError, match="censored"):
        NORMAL.censored().crlb({"loc": 0, "scale": 1}, n=5)


def test_a_batch_gives_nan_and_one_warning_where_the_information_is_infinite():
    with pytest.warns(al.FitWarning, match="1 of 2") as caught:
        bounds = al.models.gpd().crlb({"scale": 1, "shape": [0.2, -0.7]}, n=10)
    assert len(caught) == 1
    assert_allclose(bounds["shape"], [1.2**2 / 10, np.nan], rtol=1e-6)


def test_a_vector_response_uses_monte_carlo_and_reports_its_error():
    model = al.Model(
        lambda x, mean: stats.norm.logpdf(x, mean, 2).sum(),
        {"mean": al.real(2)},
        sample=lambda key, mean: mean + 2 * jax.random.normal(key, (2,)),
    )
    information, error = model.expected_information({"mean": [1, 2]}, n=8, return_error=True)
    assert (abs(information - 2 * np.eye(2)) < 4 * error).all()
    assert_allclose(np.diag(error), 2 * np.sqrt(2 / 200_000), rtol=0.5)
    assert model.simulate({"mean": [1, 2]}, n=5, datasets=3, seed=0).shape == (3, 5, 2)


def test_simulation_needs_no_sampler():
    draws = GAMMA.simulate({"shape": 0.4, "rate": 3}, n=100, datasets=200, seed=1)
    assert draws.shape == (200, 100)
    assert scipy_stats.kstest(draws.ravel(), scipy_stats.gamma(0.4, scale=1 / 3).cdf).pvalue > 0.01
    assert (draws == GAMMA.simulate({"shape": 0.4, "rate": 3}, n=100, datasets=200, seed=1)).all()


def test_simulation_with_covariates_gives_what_fit_many_takes():
    x = np.column_stack([np.ones(300), np.linspace(-1, 1, 300)])
    data = LOGISTIC.simulate({"beta": [0.5, -1]}, data={"x": x}, datasets=400, seed=2)
    chance = special.expit(x @ [0.5, -1])
    assert data["y"].dtype.kind == "i"
    assert abs((data["y"].mean(0) - chance) / np.sqrt(chance * (1 - chance) / 400)).max() < 4.5
    assert_allclose(LOGISTIC.fit_many(data).params["beta"].mean(0), [0.5, -1], atol=0.04)


def test_scoring_reaches_the_same_fit():
    x = scipy_stats.gamma(3).rvs(40, random_state=0)
    shape, _, scale = scipy_stats.gamma.fit(x, floc=0)
    assert_allclose(list(GAMMA.fit(x, optimizer="scoring").params.values()), [shape, 1 / scale], rtol=1e-7)


def lifetime(y, event, rate):
    return event * jnp.log(rate) - rate * y


LIFETIME = al.Model(lifetime, {"rate": al.positive()}, response={"y": al.positive()})
SAMPLED_LIFETIME = al.Model(
    lifetime,
    {"rate": al.positive()},
    response={"y": al.positive()},
    sample=lambda key, rate: jax.random.exponential(key) / rate,
)


@pytest.mark.parametrize("model", [LIFETIME, SAMPLED_LIFETIME], ids=["inverted", "sampled"])
def test_a_mass_that_depends_on_the_parameters_is_not_simulated(model):
    with pytest.raises(ValueError, match="depends on the parameters"):
        model.simulate({"rate": 1}, data={"event": [1, 1, 0]})  # at this rate the mass is 1
    with pytest.warns(al.FitWarning, match="2 of 2") as caught:
        assert np.isnan(model.simulate({"rate": [2, 3]}, data={"event": [1, 1, 0]})["y"]).all()
    assert len(caught) == 1
    assert (model.simulate({"rate": 1}, data={"event": [1, 1, 1]})["y"] > 0).all()


def test_censored_rows_have_no_parametric_bootstrap(rng):
    t = rng.exponential(size=50)
    data = {"y": np.minimum(t, 0.5), "event": t < 0.5}
    for fit in (LIFETIME.fit(data), al.models.weibull_regression().fit(data | {"x": np.ones((50, 1))})):
        with pytest.raises(ValueError, match="censored cannot be simulated"):
            fit.ci(method="bootstrap", kind="parametric", replicates=200, seed=0)


def test_a_missing_constant_and_a_moving_edge_do_not_stop_simulation():
    unscaled = on_the_line(lambda x, loc, scale: -(((x - loc) / scale) ** 2) / 2 - jnp.log(scale))
    draws = unscaled.simulate({"loc": 3, "scale": 2}, n=2000, seed=jax.random.key(0))
    assert scipy_stats.kstest(draws, scipy_stats.norm(3, 2).cdf).pvalue > 0.01
    assert scipy_stats.kstest(UNIFORM.simulate({"top": 4}, n=2000, seed=0) / 4, "uniform").pvalue > 0.01


def test_moments_follow_a_moving_edge():
    x = np.array([0.3, 1.1, 2.0, 2.6])
    with pytest.warns(al.FitWarning, match="nonregular"):
        fit = UNIFORM.fit(x, start={"top": 4})
    assert al.estimators.moments()(fit)["top"] == pytest.approx(2 * x.mean())


def test_a_sampler_must_agree_with_the_density():
    def model(sampler):
        return al.Model(
            lambda x, mean: stats.laplace.logpdf(x, mean, 2).sum(),
            {"mean": al.real()},
            sample=lambda key, mean: mean + 2 * sampler(key, (2,)),
        )

    assert model(jax.random.laplace).crlb({"mean": 1}, n=1)["mean"] == pytest.approx(2, rel=0.02)
    with pytest.raises(ValueError, match="sample does not draw"):
        model(jax.random.normal).crlb({"mean": 1}, n=1)
