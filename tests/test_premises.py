"""Where the premise of a test, an interval or a comparison fails, the answer is right, NaN or an error."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.stats import expon, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autolik as al

CHI2 = stats.chi2.ppf(0.95, 1)
MEAN = al.Model(lambda x, mu: norm.logpdf(x, mu), {"mu": al.real()}, response={"x": al.real()})
SQUARES = al.Model(lambda y, x, beta: -((y - x @ beta) ** 2) / 2, {"beta": al.real(like="x")})
POISSON = al.models.poisson()


def nan_since(reason):
    return pytest.warns(al.FitWarning, match=reason)


# Clusters


@pytest.mark.parametrize("clustered", [True, False])
def test_profiles_and_tests_follow_a_sandwich(rng, clustered):
    """The likelihood is a parabola, so every method must give Wald's answer."""
    cluster = np.repeat(np.arange(20), 10)
    x = rng.normal(3 * rng.normal(size=20)[cluster])
    error = x.reshape(20, 10).mean(1).std(ddof=1) / 20**0.5 if clustered else x.std() / 200**0.5
    fit = MEAN.fit(x).with_covariance("sandwich", cluster if clustered else None)
    interval = np.array(stats.norm.interval(0.95, x.mean(), error))
    assert_allclose(fit.ci(method="profile")["mu"], interval, rtol=1e-5)
    assert_allclose(fit.derive(lambda mu: jnp.exp(mu)).ci(method="profile"), np.exp(interval), rtol=1e-5)
    for method in ("lr", "score"):
        assert_allclose(fit.test({"mu": x.mean() + 2 * error}, method).statistic, 4, rtol=1e-5)
    assert_allclose(fit.ci(method="bootstrap", seed=jax.random.key(0))["mu"], interval, atol=0.3 * error)
    assert_allclose(np.diff(fit.with_covariance("observed").ci(method="profile")["mu"]), 2 * (CHI2 / 200) ** 0.5)


def test_what_needs_independent_rows_is_refused_with_clusters(rng):
    fit = MEAN.fit(rng.normal(size=20)).with_covariance("sandwich", np.arange(20) // 2)
    for ask in (fit.bias_corrected, fit.check_information, lambda: fit.bootstrap(kind="parametric")):
        with pytest.raises(ValueError, match="has clusters"):
            ask()
    assert_allclose(pickle.loads(pickle.dumps(fit)).se["mu"], fit.se["mu"])


def test_a_level_with_one_row_has_no_sandwich_error(rng):
    x, y = np.c_[np.ones(12), rng.normal(size=(12, 3)), np.arange(12) == 0], rng.normal(size=12)
    for scale in (1, 1e-7):
        with nan_since("only one row"):
            fit = SQUARES.fit({"y": scale * y, "x": x}).with_covariance("sandwich")
        assert_allclose(fit.se["beta"], [*sm.OLS(scale * y, x).fit(cov_type="HC0").bse[:4], np.nan], rtol=1e-6)
    assert np.isnan(fit.test({"beta[4]": 0}).pvalue)
    assert "only one row" in str(fit)
    assert_array_equal(np.isnan(fit.derive(lambda beta: beta[0] + beta[3:]).se), [False, True])


def test_fewer_clusters_than_parameters(rng):
    cluster, y = np.repeat(np.arange(3), 10), rng.normal(size=30)

    def expected(x):
        options = {"groups": cluster, "use_correction": False}
        return sm.OLS(y, x).fit(cov_type="cluster", cov_kwds=options).bse * 1.5**0.5

    x = rng.normal(size=(30, 5))
    fit = SQUARES.fit({"y": y, "x": x}).with_covariance("sandwich", cluster)
    assert_allclose(fit.se["beta"], expected(x), rtol=1e-6)
    with nan_since("singular"):
        assert np.isnan(fit.test({"beta[0]": 0, "beta[1]": 0, "beta[2]": 0}).pvalue)

    x = np.c_[x[:, :2], np.ones(30), cluster == 1, cluster == 2]  # each cluster's own effect
    with nan_since("only one row or cluster"):
        fit = SQUARES.fit({"y": y, "x": x}).with_covariance("sandwich", cluster)
    assert_allclose(fit.se["beta"], [*expected(x)[:2], np.nan, np.nan, np.nan], rtol=1e-6)


def test_scores_that_do_not_vary_give_no_error():
    with nan_since("sandwich is zero"):
        assert np.isnan(MEAN.fit(np.full(6, 0.1)).with_covariance("sandwich").se["mu"])
    with nan_since("sandwich is zero"):
        assert np.isnan(MEAN.fit([0.1, 0.5, 0.2, 0.4]).with_covariance("sandwich", [0, 0, 1, 1]).se["mu"])


def test_separation_leaves_the_other_sandwich_errors():
    level, y = np.repeat([0.0, 1.0], 10), np.r_[np.arange(10) < 3, np.zeros(10)]
    with nan_since("no_maximum"):
        fit = al.models.logistic_regression().fit({"y": y, "x": np.c_[np.ones(20), level]})
    assert_allclose(fit.with_covariance("sandwich").se["beta"], [2.1**-0.5, np.nan], rtol=1e-5)


# The bootstrap


def test_a_bootstrap_that_cannot_reach_the_level(rng):
    fit = MEAN.fit(rng.normal(size=200))
    with pytest.raises(ValueError, match="replicates=1999"):
        fit.ci(0.999, "bootstrap", replicates=1998)
    with nan_since("so few rows or clusters"):
        assert np.isnan(fit.ci(method="bootstrap", cluster=np.arange(200) % 2, seed=0)["mu"]).all()
    with nan_since("same value"):
        assert np.isnan(MEAN.fit(np.full(200, 0.3)).ci(method="bootstrap", seed=0)["mu"]).all()
    with pytest.raises(ValueError, match="fractions"):
        MEAN.fit([1, 2, 3], frequency=[0.2, 0.3, 0.5]).bootstrap()


# Edges, kinks and bounds


def test_an_edge_of_the_support_is_not_chi_squared(rng):
    x = rng.uniform(0, 10, 50)
    with nan_since("nonregular"):
        fit = al.Model(lambda x, b: jnp.where(x <= b, -jnp.log(b), -jnp.inf), {"b": al.positive()}).fit(x)
    for ask in (
        lambda: fit.test({"b": 1.04 * x.max()}, "lr").pvalue,
        lambda: fit.ci(method="profile")["b"],
        lambda: fit.ci(method="bootstrap", replicates=39, seed=0)["b"],
        lambda: fit.derive(lambda b: b / 2).ci(method="profile"),
    ):
        with nan_since("edge of the support"):
            assert np.isnan(ask()).all()


def test_a_parameter_beside_an_edge_keeps_its_test(rng):
    x = 5 + rng.exponential(size=30)
    model = al.Model(lambda x, loc, scale: expon.logpdf(x, loc, scale), {"loc": al.real(), "scale": al.positive()})
    with nan_since("nonregular"):
        fit = model.fit(x, start={"loc": 4, "scale": 1})
    ratio = (x.mean() - x.min()) / 2
    assert_allclose(fit.test({"scale": 2}, "lr").statistic, 60 * (ratio - 1 - np.log(ratio)), rtol=1e-4)
    with nan_since("edge of the support"):
        refits = fit.bootstrap(3, seed=0)
    assert np.isnan(refits.params["loc"]).all()
    assert np.isfinite(refits.params["scale"]).all()


def test_a_null_that_takes_away_another_parameters_effect(rng):
    t = np.linspace(0, 2, 20)
    model = al.Model(lambda y, t, a, k: -((y - a * jnp.exp(-k * t)) ** 2) / 2, {"a": al.real(), "k": al.real()})
    with nan_since("has no effect"):
        assert np.isnan(model.fit({"y": rng.normal(9 * np.exp(-t)), "t": t}).test({"a": 0}, "lr").pvalue)


def test_a_kink_is_chi_squared(rng):
    x = rng.laplace(size=10)
    with nan_since("nonregular"):
        fit = al.Model(lambda x, mu: -abs(x - mu), {"mu": al.real()}).fit(x)
    assert_allclose(fit.test({"mu": 1}, "lr").statistic, 2 * (abs(x - 1) - abs(x - np.median(x))).sum(), rtol=1e-5)


def test_a_null_on_a_bound_has_a_mixture_of_laws():
    model = al.Model(lambda x, mu: -((x - mu) ** 2) / 2, {"mu": al.positive()})
    fit = model.fit([0.5, 1.5, 0, 2])
    for method in ("wald", "lr"):
        with nan_since("mixture"):
            assert_allclose(fit.test({"mu": 0}, method).pvalue, stats.norm.sf(2), rtol=1e-6)


# Rounding and priors


def test_what_rounding_swamps_is_nan(rng):
    x = np.round(1e14 + 1e7 * rng.normal(size=10))
    fit, null = POISSON.fit(x), x.mean() + 2 * np.sqrt(x.mean() / 10)
    for ask in (
        lambda: fit.test({"rate": null}, "lr").statistic,
        lambda: fit.profile({"rate": null}),
        lambda: fit.ci(method="profile")["rate"],
        lambda: al.compare(fit, POISSON.fit(x, fixed={"rate": null})).to_frame()["delta_aic"],
    ):
        with nan_since("swamps|could not be computed"):
            assert np.isnan(ask()).all()
    x = np.round(1e9 + 3e4 * rng.normal(size=10))
    assert_allclose(POISSON.fit(x).test({"rate": x.mean() + 2 * np.sqrt(x.mean() / 10)}, "lr").statistic, 4, atol=0.01)


def test_the_bound_leaves_out_a_prior(rng):
    model = al.Model(SQUARES.logpdf, SQUARES.params, log_prior=lambda beta: -50 * beta @ beta)
    x, y = rng.normal(size=(10, 3)), rng.normal(size=10)
    fit, bound = model.fit({"y": y, "x": x}), np.diag(np.linalg.inv(x.T @ x))
    for shown in (fit, pickle.loads(pickle.dumps(fit.with_covariance("sandwich"))).with_covariance("observed")):
        assert_allclose([shown.crlb["beta"], shown.to_frame()["crlb"]], [bound, bound])
        assert_allclose(shown.cov, np.linalg.inv(x.T @ x + 100 * np.eye(3)))
    x[:, 2] = x[:, 1]
    expected = [np.linalg.inv(x[:, :2].T @ x[:, :2])[0, 0], np.nan, np.nan]
    assert_allclose(model.fit({"y": y, "x": x}).crlb["beta"], expected)


# Comparisons


def test_only_fits_to_one_response_are_compared(rng):
    y, x = rng.lognormal(size=30), rng.normal(size=(30, 5))
    fit = MEAN.fit(y)
    values, counts = np.unique(y.round(), return_counts=True)
    al.compare(fit, MEAN.fit(y[::-1].astype(np.float32)), SQUARES.fit({"y": y, "x": x}))
    al.compare(MEAN.fit(y.round()), MEAN.fit(values, frequency=counts))
    logged = SQUARES.fit({"y": np.log(y), "x": x})
    for pair in [(fit, MEAN.fit(np.log(y))), (SQUARES.fit({"y": y, "x": x}), logged), (fit, logged)]:
        for fits in (pair, pickle.loads(pickle.dumps(pair))):
            with pytest.raises(ValueError, match="different responses"):
                al.compare(*fits)


def test_only_refits_to_the_same_resamples_are_compared(rng):
    y = rng.lognormal(size=30)
    refits = MEAN.fit(y).bootstrap(4, seed=0)
    table = al.compare(refits, MEAN.fit(y, fixed={"mu": 0}).bootstrap(4, seed=0))
    assert_allclose(table.loglik[:, 0] - table.loglik[:, 1], 15 * refits.params["mu"] ** 2)
    for other in (MEAN.fit(np.log(y)).bootstrap(4, seed=0), MEAN.fit(y).bootstrap(4, seed=1)):
        with pytest.raises(ValueError, match="only on the same data"):
            al.compare(refits, other)


def test_a_fit_that_keeps_nothing_of_its_response_is_named_in_the_title(rng):
    y = rng.normal(size=30)
    fit = MEAN.fit(y)
    y += 1
    assert "if fit 1 is of the same response" in str(al.compare(MEAN.fit(y), pickle.loads(pickle.dumps(fit))))


def test_censored_and_plain_fits_are_compared(rng):
    x, model = rng.exponential(size=30), al.models.exponential()
    table = al.compare(model.fit(x), model.censored().fit({"low": x, "high": x}))
    assert_allclose(table.loglik, stats.expon.logpdf(x, scale=x.mean()).sum())


def test_fits_that_left_out_different_rows_are_not_compared():
    with pytest.raises(ValueError, match="different rows"):
        al.compare(*(MEAN.fit([1, 1, 0, 1], frequency=np.arange(4) != row) for row in (0, 1)))


def test_a_comparison_shows_enough_digits(rng):
    x = 1000 * rng.normal(size=30)
    table = str(al.compare(MEAN.fit(x), MEAN.fit(x, fixed={"mu": x.mean() + 0.1})))
    shown = [float(line.split()[3]) for line in table.splitlines()[3:5]]
    assert_allclose(shown, stats.norm.logpdf(x, x.mean()).sum() - np.array([0, 0.15]), atol=0.01, rtol=0)


def test_rounding_is_judged_in_log_likelihood_however_large_the_frequencies():
    fit = al.models.exponential().fit([1, 2, 3, 2.5], frequency=np.full(4, 1e17))
    with pytest.warns(al.FitWarning, match="swamps"):
        assert np.isnan(fit.test({"rate": fit.params["rate"] + 2 * fit.se["rate"]}, "lr").statistic)
