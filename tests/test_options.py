"""The options of `Model`, `fit` and `fit_many`."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from densities import LOGISTIC, NORMAL, assert_normal_fit, close, logistic_data, logistic_solution, normal, poisson
from scipy import stats

import autolik as al

AUTOREGRESSION = al.Model(lambda x, phi: -0.5 * jnp.sum((x[1:] - phi * x[:-1]) ** 2), {"phi": al.real()}, joint=True)


def test_fixed(rng):
    x = rng.normal(3, 2, 30)
    fit = NORMAL.fit(x, fixed={"mu": 1})
    sigma = np.sqrt(np.mean((x - 1) ** 2))
    close([fit.params["mu"], fit.params["sigma"], fit.crlb["sigma"]], [1, sigma, sigma**2 / 60])
    close(fit.aic, 2 - 2 * stats.norm.logpdf(x, 1, sigma).sum(), 1e-12)


def test_everything_fixed(rng):
    x = rng.normal(size=30)
    fit = NORMAL.fit(x, fixed={"mu": 1, "sigma": 2})
    assert fit.converged
    close(fit.loglik, stats.norm.logpdf(x, 1, 2).sum(), 1e-12)


def test_start_and_fixed_for_each_dataset(rng):
    xs, mu = rng.normal(size=(3, 20)), np.array([-1.0, 0, 2])
    with pytest.warns(al.FitWarning):
        fits = NORMAL.fit_many(xs, fixed={"mu": mu}, start={"sigma": [5, -1, 0.5]})
    assert list(fits.status) == ["converged", "bad_start", "converged"]
    close(fits.params["sigma"][::2], np.sqrt(np.mean((xs.T - mu) ** 2, 0))[::2], 1e-9)


def test_start_function_and_trace(rng):
    x = rng.normal(100, 2, 30)
    fit = NORMAL.fit(x, start=lambda x: {"mu": x.min(), "sigma": jnp.ptp(x)}, trace=True)
    assert_normal_fit(fit, x)
    mu, sigma = fit.trace.params["mu"], fit.trace.params["sigma"]
    close([mu[0], sigma[0], mu[-1]], [x.min(), np.ptp(x), x.mean()], 1e-9)
    close(fit.trace.loglik, stats.norm.logpdf(x[:, None], mu, sigma).sum(0), 1e-12)
    close(fit.trace.score["mu"], 30 * (x.mean() - mu) / sigma**2, 1e-8)


def test_frequency_repeats_rows(rng):
    x, times = rng.normal(size=20), rng.integers(4, size=20)
    assert_normal_fit(NORMAL.fit({"x": x, "times": times}, frequency="times"), np.repeat(x, times))


def test_a_row_of_frequency_zero_may_be_impossible(rng):
    data = logistic_data(rng)
    data["x"][0, 1] = np.inf
    fit = LOGISTIC.fit(data, frequency=np.arange(200) > 0)
    close(fit.params["beta"], logistic_solution(data["y"][1:], data["x"][1:])[0], 1e-9)


def test_weights_bring_the_sandwich(rng):
    data, weights = logistic_data(rng), rng.uniform(100, 900, 200)
    fit, (beta, bread) = LOGISTIC.fit(data, weights=weights), logistic_solution(**data, weights=weights)
    scores = data["x"].T * weights * (data["y"] - stats.logistic.cdf(data["x"] @ beta))
    close(fit.params["beta"], beta, 1e-9)
    close(fit.cov, bread @ scores @ scores.T @ bread)
    assert np.isnan([*fit.crlb["beta"], fit.aic, fit.bic]).all()


def test_missing_rows_are_dropped(rng):
    x = rng.normal(size=20)
    assert_normal_fit(NORMAL.fit(np.r_[np.nan, x[:9], np.nan, x[9:]], missing="drop"), x)


def test_log_prior_is_added_once():
    model = al.Model(poisson, {"rate": al.positive()}, log_prior=lambda rate: 4 * jnp.log(rate) - 2 * rate)
    fit = model.fit([1, 0, 5])
    close([fit.params["rate"], fit.se["rate"] ** 2], [10 / 5, 10 / 25])
    close(fit.loglik, stats.poisson.logpmf([1, 0, 5], 2).sum(), 1e-9)


def test_ragged_datasets(rng):
    xs = [rng.normal(size=length) for length in (16, 3, 9, 2)]
    for fit, x in zip(NORMAL.fit_many(xs), xs, strict=True):
        assert_normal_fit(fit, x)


def test_shared_columns(rng):
    x = logistic_data(rng)["x"]
    ys = rng.logistic(size=(3, 200)) < x[:, 1]
    fits = LOGISTIC.fit_many(ys, shared={"x": x})
    close(fits.params["beta"], [logistic_solution(y, x)[0] for y in ys], 1e-9)


def test_joint_model_on_series_of_different_lengths(rng):
    xs = [rng.normal(size=length).cumsum() for length in (30, 12, 30)]
    fits = AUTOREGRESSION.fit_many(xs)
    close(fits.params["phi"], [x[1:] @ x[:-1] / (x[:-1] @ x[:-1]) for x in xs], 1e-9)
    close(fits.crlb["phi"], [1 / (x[:-1] @ x[:-1]) for x in xs])
    assert list(fits.n) == [30, 12, 30]


@pytest.mark.parametrize(
    "option", [{"weights": [1, 2, 1]}, {"frequency": [1, 2, 1]}, {"missing": "drop"}, {"optimizer": "bhhh"}], ids=str
)
def test_joint_model_refuses_what_needs_independent_rows(option):
    with pytest.raises(ValueError, match="needs independent rows"):
        AUTOREGRESSION.fit([1, 2, 3], **option)


@pytest.mark.parametrize(
    ("optimizer", "direction"),
    [
        ("bhhh", lambda scores: np.linalg.solve(scores.T @ scores, scores.sum(0))),
        ("lbfgs", lambda scores: scores.sum(0)),
        (optax.adam(0.02), lambda scores: np.sign(scores.sum(0))),
    ],
    ids=["bhhh", "lbfgs", "adam"],
)
def test_optimizers_take_their_own_steps_to_the_same_answer(rng, optimizer, direction):
    data = logistic_data(rng)
    beta, inverse = logistic_solution(**data)
    start = beta + 0.05
    fit = LOGISTIC.fit(data, start={"beta": start}, optimizer=optimizer, trace=True)
    close(fit.params["beta"], beta, 1e-9)
    close(fit.cov, inverse)
    expected = direction(data["x"] * (data["y"] - stats.logistic.cdf(data["x"] @ start))[:, None])
    step = fit.trace.params["beta"][1] - start
    close(step / np.linalg.norm(step), expected / np.linalg.norm(expected))


@pytest.mark.parametrize(
    ("optimizer", "distance"),
    [
        # Three fast steps of 0.1 toward the mean, and then half the way back.
        (optax.lookahead(optax.sgd(0.1), 3, 0.5), (1 + 0.9**3) / 2),
        (optax.MultiSteps(optax.sgd(0.1), 3), 0.9),
    ],
    ids=["lookahead", "MultiSteps"],
)
def test_optimizers_that_wrap_another(optimizer, distance):
    fit = NORMAL.fit([1.0, 3.0], start={"mu": 3}, fixed={"sigma": 1}, optimizer=optimizer, trace=True)
    close(fit.params["mu"], 2, 1e-9)
    path = fit.trace.params["mu"] - 2  # of the best points so far
    fourth = min(0.9 * distance, 0.9**2) if distance < 0.9 else distance
    close(path[4], fourth)
    assert path[:-3].min() < 1e-3


def test_a_start_function_gets_a_column_of_width_one_as_the_density_does(rng):
    x, offset = rng.normal(size=(2, 30))
    model = al.Model(lambda x, offset, mu: normal(x, mu + offset, 1), {"mu": al.real()})
    for start in (lambda x, offset: {"mu": (x - offset).max()}, lambda x, offset: {"mu": (x - offset[:, 0]).max()}):
        fit = model.fit({"x": x, "offset": offset[:, None]}, start=start, trace=True)
        close(fit.trace.params["mu"][[0, -1]], [(x - offset).max(), (x - offset).mean()])


def test_a_start_that_is_not_finite_is_passed_over(rng):
    x = rng.normal(size=30)
    assert_normal_fit(NORMAL.fit(x, start=lambda x: {"mu": -jnp.inf, "sigma": jnp.log(-x.std())}), x)


def test_an_optimizer_on_a_batch_with_a_bad_dataset_and_a_fixed_parameter(rng):
    xs = rng.normal(size=(3, 20))
    xs[1, 4] = np.nan
    with pytest.warns(al.FitWarning):
        fits = NORMAL.fit_many(xs, optimizer="lbfgs", fixed={"mu": 0})
    assert list(fits.status) == ["converged", "invalid_data", "converged"]
    close(fits.params["sigma"][::2], np.sqrt(np.mean(xs[::2] ** 2, 1)), 1e-9)


def test_a_random_optimizer_that_diverges_costs_only_time(rng):
    x = rng.normal(3, 2, 50)
    assert_normal_fit(NORMAL.fit(x, optimizer=optax.noisy_sgd(1e6, key=0)), x)


def test_regression_with_a_thousand_coefficients(rng):
    x, y = rng.normal(size=(1500, 1000)), rng.normal(size=1500)
    fit = al.Model(lambda y, x, beta: normal(y, x @ beta, 1), {"beta": al.real(like="x")}).fit({"y": y, "x": x})
    inverse = np.linalg.inv(x.T @ x)
    close(fit.params["beta"], inverse @ x.T @ y, 1e-8)
    close(fit.crlb["beta"], np.diag(inverse))


@pytest.mark.parametrize("size", [6, 20, 70])
def test_many_regressions_on_one_design(rng, size):
    x, y = rng.normal(size=(300, size)), rng.normal(size=(40, 300))
    model = al.Model(
        lambda y, x, beta, sigma: normal(y, x @ beta, sigma), {"beta": al.real(size), "sigma": al.positive()}
    )
    fits, inverse = model.fit_many(y, shared={"x": x}), np.linalg.inv(x.T @ x)
    close(fits.params["beta"], y @ x @ inverse, 1e-8)
    close(fits.cov[:, :-1, :-1], inverse * np.mean((y - y @ x @ inverse @ x.T) ** 2, 1)[:, None, None])


@pytest.mark.parametrize("optimizer", ["newton", "float32"])
def test_a_tall_dataset_with_weights_and_gaps(rng, optimizer):
    data, frequency = logistic_data(rng, 1_000_003), rng.integers(3, size=1_000_003)
    data["x"][-5:] = np.nan
    fit = LOGISTIC.fit(data, frequency=frequency, missing="drop", optimizer=optimizer)
    beta, inverse = logistic_solution(data["y"][:-5], data["x"][:-5], frequency[:-5])
    close(fit.params["beta"], beta, 1e-9)
    close(fit.cov, inverse)
    assert fit.n == frequency[:-5].sum()


def test_a_thousand_group_means(rng):
    y, group = rng.normal(size=(3, 1000)), np.tile(np.arange(1000), 3)
    model = al.Model(lambda y, group, beta: normal(y, beta[group], 1), {"beta": al.real(1000)})
    fit = model.fit({"y": y.ravel(), "group": group})
    close(fit.params["beta"], y.mean(0), 1e-8)
    close(fit.crlb["beta"], np.full(1000, 1 / 3))
