"""Intervals, tests, covariances and bias corrections, against closed forms and statsmodels."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import autolik as al

RNG = np.random.default_rng(0)
NORMAL, POISSON, EXPONENTIAL = al.models.normal(), al.models.poisson(), al.models.exponential()
X = RNG.normal(3, 2, (5, 30))
DESIGN = np.column_stack([np.ones(60), RNG.normal(size=60)])
COUNTS = RNG.negative_binomial(3, 3 / (3 + np.exp(DESIGN @ [1, 0.5])))
CLUSTERS = np.repeat(list("abcdefghijkl"), 5)
CHI2 = stats.chi2.ppf(0.95, 1)


@pytest.fixture(scope="module")
def normals():
    return NORMAL.fit_many(X)


@pytest.fixture(scope="module")
def regression():
    return al.models.poisson_regression().fit({"y": COUNTS, "x": DESIGN, "site": CLUSTERS})


def test_profile_interval_of_the_normal_mean(normals):
    reach = X.std(1) * np.sqrt(np.expm1(CHI2 / 30))
    assert_allclose(normals.ci(method="profile")["mu"], [X.mean(1) - reach, X.mean(1) + reach], atol=1e-5)
    assert_allclose(
        normals[2].ci(method="profile", names=["mu"])["mu"], X[2].mean() + reach[2] * np.array([-1, 1]), atol=1e-5
    )


def test_profile_intervals_are_invariant(normals):
    ratios = [optimize.brentq(lambda r: 30 * (np.log(r) + 1 / r - 1) - CHI2, *ends) for ends in [(0.1, 1), (1, 10)]]
    expected = np.outer(ratios, X.var(1))
    assert_allclose(np.square(normals.ci(method="profile")["sigma"]), expected, rtol=1e-5)
    assert_allclose(normals.derive(lambda sigma: sigma**2).ci(method="profile"), expected, rtol=1e-5)


def test_profile_values_on_a_grid(normals):
    grid = np.array([2.0, 3.0, 4.5])
    expected = -15 * (np.log(2 * np.pi * ((X[..., None] - grid) ** 2).mean(1)) + 1)
    assert_allclose(normals.profile({"mu": grid}), expected, rtol=1e-10)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_open_ends_are_reported_as_such():
    zeros = POISSON.fit(np.zeros(10))
    assert_allclose(zeros.ci(method="profile")["rate"], [0, CHI2 / 20], rtol=1e-5)
    separated = al.Model(lambda y, b: y * b - jax.nn.softplus(b), {"b": al.real()}).fit(np.ones(10))
    least = np.exp(-CHI2 / 20)
    assert_allclose(separated.ci(method="profile")["b"], [special.logit(least), np.inf], rtol=1e-5)
    assert_allclose(separated.derive(lambda b: jax.nn.sigmoid(b)).ci(method="profile"), [least, 1], rtol=1e-5)
    assert_allclose(separated.test({"b": 0}, "lr").statistic, 20 * np.log(2), rtol=1e-8)
    assert np.isnan(separated.test({"b": 0}).pvalue)


def test_profile_of_a_simplex_covers_its_last_weight():
    fit = al.Model(lambda y, p: jnp.log(p[y]), {"p": al.simplex(3)}).fit([0, 1, 2], frequency=[5, 10, 25])

    def limit(k, *ends):
        return optimize.brentq(
            lambda p: 2 * (stats.binom.logpmf(k, 40, k / 40) - stats.binom.logpmf(k, 40, p)) - CHI2, *ends
        )

    expected = [[limit(k, 1e-9, k / 40) for k in (5, 10, 25)], [limit(k, k / 40, 1 - 1e-9) for k in (5, 10, 25)]]
    assert_allclose(fit.ci(method="profile")["p"], expected, rtol=1e-5)


def test_delta_method_with_given_values(normals):
    z = np.arange(5.0)
    derived = normals.derive(lambda mu, sigma, z: mu + z * sigma, z=z)
    assert_allclose(derived.value, X.mean(1) + z * X.std(1), rtol=1e-9)
    assert_allclose(derived.se, X.std(1) * np.sqrt((1 + z**2 / 2) / 30), rtol=1e-6)
    assert_allclose(normals[0].derive(lambda mu, sigma, z: mu + z * sigma, z=z).value, X[0].mean() + z * X[0].std())
    assert list(derived.to_frame()) == ["dataset", "value", "se"]
    assert_allclose(pickle.loads(pickle.dumps(derived)).ci(), derived.ci())


def test_the_three_tests_of_a_normal_mean(normals):
    t2 = (X.mean(1) - 2.5) ** 2 / X.var(1)
    for method, expected in [("wald", 30 * t2), ("lr", 30 * np.log1p(t2)), ("score", 30 * t2 / (1 + t2))]:
        test = normals.test({"mu": 2.5}, method)
        assert test.df == 1
        assert_allclose(test.statistic, expected, rtol=1e-6)
        assert_allclose(test.pvalue, 2 * stats.norm.sf(np.sqrt(expected)), rtol=1e-5)


def test_far_tail_and_adjusted_p_values(normals):
    null = X.mean(1) - np.array([30, 1, 2, np.nan, 3]) * X.std(1) / np.sqrt(30)
    test = normals.test({"mu": null})
    p = 2 * stats.norm.sf([30, 1, 2, np.nan, 3])
    assert_allclose(test.pvalue, p, rtol=1e-4)
    assert_allclose(test.adjusted(), p * 4 / np.array([1, 4, 3, np.nan, 2]), rtol=1e-4)


def test_a_null_on_a_bound_warns():
    with pytest.warns(al.FitWarning, match="chi-squared law"):
        POISSON.fit([1, 2, 3]).test({"rate": 0})


def test_covariances_match_statsmodels(regression):
    model = sm.Poisson(COUNTS, DESIGN)
    plain = model.fit(disp=0)
    scores = model.score_obs(plain.params)
    sums = scores.reshape(12, 5, 2).sum(1)
    clustered = plain.cov_params() @ sums.T @ sums @ plain.cov_params() * 12 / 11
    assert_allclose(regression.with_covariance("expected").cov, plain.cov_params(), rtol=1e-6)
    assert_allclose(regression.with_covariance("opg").cov, np.linalg.inv(scores.T @ scores), rtol=1e-6)
    assert_allclose(
        regression.with_covariance("sandwich").cov, model.fit(disp=0, cov_type="HC0").cov_params(), rtol=1e-6
    )
    assert_allclose(regression.with_covariance("sandwich", cluster="site").cov, clustered, rtol=1e-6)
    assert_allclose(regression.with_covariance("sandwich").with_covariance("observed").cov, regression.cov)
    assert_allclose(regression.with_covariance("sandwich").crlb["beta"], regression.crlb["beta"])


def test_information_check_of_a_normal_is_the_jarque_bera_test(normals):
    check = normals.check_information()
    assert check.df == 2
    assert_allclose(check.statistic, stats.jarque_bera(X, axis=1).statistic, rtol=1e-5)


def test_information_check_finds_overdispersion(regression):
    assert regression.check_information().pvalue < 0.01


def test_bias_corrections_of_an_exponential_rate():
    x = RNG.exponential(size=(4, 6))
    unbiased = 5 / x.sum(1)
    assert_allclose(EXPONENTIAL.fit_many(x).bias_corrected().params["rate"], unbiased, rtol=1e-6)
    assert_allclose(EXPONENTIAL.fit_many(x, firth=True).params["rate"], unbiased, rtol=1e-6)


def test_firth_adds_a_half_to_each_cell_even_under_separation():
    successes = np.array([0, 2, 5])
    y = np.arange(5) < successes[:, None]
    fits = al.models.logistic_regression().fit_many({"y": y}, shared={"x": np.ones((5, 1))}, firth=True)
    assert_allclose(fits.params["beta"][:, 0], np.log((successes + 0.5) / (5.5 - successes)), rtol=1e-6)
    with pytest.raises(ValueError, match="Firth"):
        fits.ci(method="profile")


@pytest.mark.parametrize("kind", ["rows", "parametric"])
def test_bootstrap_of_the_mean(normals, kind):
    refits = normals.bootstrap(4000, kind, seed=1)
    assert refits.params["mu"].shape == (5, 4000)
    assert_allclose(refits.params["mu"].mean(1), X.mean(1), atol=0.03)
    assert_allclose(refits.params["mu"].std(1), X.std(1) / np.sqrt(30), rtol=0.05)
    assert_allclose(normals.ci(method="bootstrap", kind=kind, seed=2)["mu"], normals.ci()["mu"], atol=0.1)


def test_bootstrap_by_clusters():
    x = np.repeat(RNG.normal(size=12), 5)
    refits = NORMAL.fit(x).bootstrap(4000, cluster=CLUSTERS, seed=3)
    assert_allclose(refits.params["mu"].std(), x.std() / np.sqrt(12), rtol=0.05)


def test_bootstrap_of_ragged_data_leaves_dropped_rows_out():
    fits = NORMAL.fit_many([X[0], np.append(X[1, :20], [np.nan, np.nan])], missing="drop")
    refits = fits.bootstrap(2000, seed=4)
    assert (refits.n == [[30], [20]]).all()
    assert_allclose(refits.params["mu"].std(1), [X[0].std() / np.sqrt(30), X[1, :20].std() / np.sqrt(20)], rtol=0.06)


def test_weights_refuse_what_needs_a_true_likelihood():
    fit = NORMAL.fit(X[0], weights=np.arange(1, 31))
    for ask in (
        lambda: fit.ci(method="profile"),
        lambda: fit.test({"mu": 0}, "lr"),
        lambda: fit.test({"mu": 0}, "score"),
    ):
        with pytest.raises(ValueError, match="weights"):
            ask()


def test_data_changed_after_the_fit_are_noticed():
    x = X[0].copy()
    fit = NORMAL.fit(x)
    x[3] += 1
    with pytest.raises(ValueError, match="changed"):
        fit.ci(method="profile")


def test_compare():
    x = np.exp(X[0] / 4)
    table = al.compare(normal=NORMAL.fit(x), exponential=EXPONENTIAL.fit(x)).to_frame()
    loglik = [stats.norm.logpdf(x, x.mean(), x.std()).sum(), stats.expon.logpdf(x, scale=x.mean()).sum()]
    assert list(table["model"]) == ["normal", "exponential"]
    assert_allclose(table["bic"], np.log(30) * np.array([2, 1]) - 2 * np.array(loglik))
    with pytest.raises(ValueError, match="same data"):
        al.compare(NORMAL.fit(x), NORMAL.fit(x[1:]))


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-9), (False, 1e-4)])
def test_estimate_under_jit_vmap_and_grad(x64, tolerance):
    def spread(x):
        return al.estimate(NORMAL, x, {"mu": 0.0, "sigma": 1.0}).params["sigma"]

    with jax.enable_x64(x64):
        values, slopes = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(spread)))(X.copy()))
    assert_allclose(values, X.std(1), rtol=tolerance)
    assert_allclose(slopes, (X - X.mean(1, keepdims=True)) / (30 * X.std(1, keepdims=True)), atol=tolerance)


def test_estimate_gives_nan_where_there_is_no_maximum():
    found = al.estimate(NORMAL, np.ones(5), {"mu": 0.0, "sigma": 1.0})
    assert not found.converged
    assert np.isnan(found.params["sigma"])


@pytest.mark.parametrize("mean", [0, 1])
def test_profile_of_a_quantity_that_is_not_monotone(mean):
    x = np.array([-2, -1, 1, 2]) + mean
    reach = x.std() * np.sqrt(np.expm1(CHI2 / 4))
    assert_allclose(NORMAL.fit(x).derive(lambda mu: mu**2).ci(method="profile"), [0, (mean + reach) ** 2], atol=1e-4)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_profile_of_an_odds_ratio_under_separation():
    t = np.linspace(-2, 2, 12)
    fit = al.models.logistic_regression().fit({"y": t > 0, "x": np.column_stack([np.ones(12), t])})
    least = optimize.brentq(lambda b: -2 * special.log_expit(b * abs(t)).sum() - CHI2, 0, 50)  # by symmetry
    assert_allclose(fit.derive(lambda beta: jnp.exp(beta[1])).ci(method="profile"), [np.exp(least), np.inf], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_inference_at_a_bound():
    zeros = np.zeros(4)
    assert POISSON.fit(zeros, firth=True).status == "boundary"
    assert np.isnan(POISSON.fit(zeros).derive(lambda rate: rate**2).se)
    assert POISSON.fit([1, 2, 3]).test({"rate": 0}, "lr").pvalue == 0


def test_mismatched_and_empty_batches_are_refused(normals):
    with pytest.raises(ValueError, match="another order"):
        al.compare(normals, normals[::-1])
    with pytest.raises(ValueError, match="no fits"):
        normals[~normals.converged].test({"mu": 0})
