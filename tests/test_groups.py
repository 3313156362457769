"""Groups within a dataset, held to closed forms, to integrals on a grid and to statsmodels."""

import pickle

import dask.array as da
import dask.dataframe as dd
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import xarray as xr
from jax.scipy import stats
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from scipy import stats as laws
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import autolik as al
from autolik._core.groups.last_mode import LastMode
from autolik._core.groups.marginal import each_joint

REAL, POSITIVE = al.real(), al.positive()
LINEAR = al.models.linear_regression().with_intercepts("g")
OWN_LINEAR = al.models.linear_regression().with_intercepts("g", sd=None)
LOGISTIC = al.models.logistic_regression().with_intercepts("g")
OWN_LOGISTIC = al.models.logistic_regression().with_intercepts("g", sd=None)
CROSSED = LINEAR.with_intercepts("h", name="v", sd="sd_h")

quietly = pytest.mark.filterwarnings("ignore::autolik.FitWarning")


def unbalanced(seed=0, binary=False):
    """Twenty levels of 1 to 10 rows, shuffled. Every seed has the same design, and so the same compiled code."""
    design, rng = np.random.default_rng(100), np.random.default_rng(seed)
    g = design.permutation(np.repeat(np.arange(20), np.arange(20) % 10 + 1))
    x = np.column_stack([np.ones(len(g)), design.normal(size=len(g))])
    eta = x @ [0.3, 0.8] + 1.5 * rng.normal(size=20)[g]
    return {"y": 1.0 * (rng.logistic(size=len(g)) < eta) if binary else rng.normal(eta, 0.7), "x": x, "g": g}


def balanced(seed=0, sd=2.0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(12), 5)
    return {"y": rng.normal(10 + sd * rng.normal(size=12)[g]), "x": np.ones((60, 1)), "g": g}


def mean_squares(y):
    y = y.reshape(*y.shape[:-1], 12, 5)
    return 5 * y.mean(-1).var(-1, ddof=1), y.var(-1, ddof=1).mean(-1)


def normal_loglik(data, beta, sigma, **sds):
    covariance = sigma**2 * np.eye(len(data["y"])) + sum(sd**2 * (data[k] == data[k][:, None]) for k, sd in sds.items())
    return laws.multivariate_normal.logpdf(data["y"], data["x"] @ beta, covariance)


def on_a_grid(data, point):
    """Each level's log-likelihood in a logistic regression."""
    z = np.linspace(-9, 9, 3001)
    eta = (data["x"] @ point[:-1])[:, None] + point[-1] * z
    rows = data["y"][:, None] * eta - np.logaddexp(0, eta)
    levels = (np.unique(data["g"])[:, None] == data["g"]) @ rows
    return special.logsumexp(levels + laws.norm.logpdf(z), 1) + np.log(z[1] - z[0])


def flat(fit):
    return np.hstack([fit.params[name] for name in dict.fromkeys(label.split("[")[0] for label in fit.names)])


def assert_is_maximum(fit, loglik, within=1e-4):
    point, covariance = flat(fit), np.linalg.inv(-approx_hess(flat(fit), loglik))
    errors = np.sqrt(np.diag(covariance))
    assert fit.status == "converged"
    assert_allclose(fit.loglik, loglik(point), rtol=0, atol=within)
    assert_allclose(covariance @ approx_fprime(point, loglik, centered=True) / errors, 0, atol=within)
    assert_allclose(np.sqrt(np.diag(fit.cov)), errors, rtol=max(within, 1e-3))


# Random effects


def test_a_linear_mixed_model_and_its_effects():
    fit = LINEAR.fit(data := unbalanced())
    assert_is_maximum(fit, lambda p: normal_loglik(data, p[:2], p[2], g=p[3]))
    (beta, sigma, sd), sizes = fit.params.values(), np.bincount(data["g"])
    variance = 1 / (sizes / sigma**2 + 1 / sd**2)
    assert_allclose(fit.effects["u"].value, np.bincount(data["g"], data["y"] - data["x"] @ beta) / sigma**2 * variance)
    assert_allclose(fit.effects["u"].se, np.sqrt(variance))
    assert list(fit.effects["u"].to_frame()) == ["g", "value", "se"]
    assert "exact here" in str(fit.summary())
    assert_allclose(fit.aic, 8 - 2 * fit.loglik)


def test_the_default_quadrature_is_accurate_and_laplaces_approximation_warns():
    data = unbalanced(3, binary=True)
    fit = LOGISTIC.fit(data)
    assert_is_maximum(fit, lambda p: on_a_grid(data, p).sum(), within=0.01)
    assert "Gauss-Hermite" in str(fit.summary())
    point = np.array([0.0, 1.0, 6.0])
    found = LOGISTIC.loglik({"beta": point[:2], "sd": point[2]}, data)
    assert_allclose(found, on_a_grid(data, point).sum(), rtol=0, atol=0.01)

    rng, g = np.random.default_rng(0), np.repeat(np.arange(600), 2)
    pairs = {"y": rng.logistic(size=1200) < 2 * rng.normal(size=600)[g], "x": np.ones((1200, 1)), "g": g}
    with pytest.warns(al.FitWarning, match="a finer rule moves an estimate"):
        assert "Laplace's approximation" in str(LOGISTIC.fit(pairs, nodes=1).summary())


@quietly
@pytest.mark.parametrize("nodes", [1, 2, 4])
def test_a_given_number_of_nodes_is_that_very_rule(nodes):
    data, (z, weights) = unbalanced(3, binary=True), special.roots_hermitenorm(nodes)
    members = np.arange(20)[:, None] == data["g"]

    def loglik(point):
        fixed, u = data["x"] @ point[:2], np.zeros(20)
        for _ in range(100):
            p = special.expit(fixed + u @ members)
            bend = members @ (p * (1 - p)) + point[2] ** -2
            u += (members @ (data["y"] - p) - u / point[2] ** 2) / bend / 2
        u = u + z[:, None] / np.sqrt(bend)
        eta = fixed + u @ members
        h = (data["y"] * eta - np.logaddexp(0, eta)) @ members.T + laws.norm.logpdf(u, 0, point[2])
        return (special.logsumexp(h + (np.log(weights) + z**2 / 2)[:, None], 0) - np.log(bend) / 2).sum()

    assert_is_maximum(LOGISTIC.fit(data, nodes=nodes), loglik)


def test_a_gamma_effect_on_a_poisson_count_is_the_negative_binomial(rng):
    def law(w, size):
        return stats.gamma.logpdf(w, size, scale=1 / size)

    params = {"mean": POSITIVE, "size": POSITIVE, "w": al.positive(per="id")}
    options = {"response": {"y": al.counts()}, "sample": lambda key, mean, w: jax.random.poisson(key, mean * w)}
    model = al.Model(lambda y, mean, w: stats.poisson.logpmf(y, mean * w), params, random={"w": law}, **options)
    data = model.simulate({"mean": 6, "size": 2}, data={"id": np.arange(2000)}, seed=0)
    assert_allclose([data["y"].mean(), data["y"].var()], [6, 24], rtol=0.15)
    fit = model.fit(data)
    assert_is_maximum(fit, lambda p: laws.nbinom.logpmf(data["y"], p[1], p[1] / p.sum()).sum(), within=0.01)
    mean, size = fit.params.values()
    assert_allclose(fit.effects["w"].value, (size + data["y"]) / (size + mean))


def test_correlated_effects_inside_a_nonlinear_mean(rng):
    def logpdf(y, t, level, rate, u):
        return stats.norm.logpdf(y, (level + u[0]) * jnp.exp(-jnp.exp(rate + u[1]) * t), 0.5)

    g, t = np.repeat(np.arange(24), 5), np.tile(np.linspace(0, 3, 5), 24)
    u = rng.multivariate_normal([0, 0], [[1, 0.1], [0.1, 0.1]], 24)[g]
    y = rng.normal((8 + u[:, 0]) * np.exp(-np.exp(u[:, 1] - 0.5) * t), 0.5)
    params = {"level": REAL, "rate": REAL, "cov": al.covariance(2), "u": al.real(2, per="g")}
    fit = al.Model(logpdf, params, random={"u": "cov"}).fit({"y": y, "t": t, "g": g})
    z = np.stack(np.meshgrid(*[np.linspace(-6, 6, 121)] * 2)).reshape(2, -1)
    u = np.linalg.cholesky(fit.params["cov"]) @ z
    mean = (fit.params["level"] + u[0]) * np.exp(-np.exp(fit.params["rate"] + u[1]) * t[:, None])
    rows = laws.norm.logpdf(y[:, None], mean, 0.5)
    levels = special.logsumexp(rows.reshape(24, 5, -1).sum(1) + laws.norm.logpdf(z).sum(0), 1) + 2 * np.log(0.1)
    assert fit.status == "converged"
    assert_allclose(fit.loglik, levels.sum(), rtol=0, atol=0.01)
    assert fit.effects["u"].value.shape == (24, 2)


ROWS = {  # and whether a level can have only one mode
    "Poisson": (lambda y, eta: y * eta - jnp.exp(eta), True),
    "Cauchy": (lambda y, eta: -jnp.log1p((y - eta) ** 2), False),
    "extra zeros": (lambda y, eta: jnp.log(0.3 * (y == 0) + jnp.exp(y * eta - jnp.exp(eta))), False),
    "a mean that can leave its support": (lambda y, eta: y * jnp.log(4 + eta) - eta, False),
}


@pytest.mark.parametrize("name", ROWS)
def test_modes_are_sought_from_the_last_ones_only_where_there_are_no_others(name, rng):
    (density, is_only), data = ROWS[name], unbalanced() | {"y": rng.poisson(2, 110)}
    params = {"mu": REAL, "sd": POSITIVE, "u": al.real(per="g")}
    model = al.Model(lambda y, mu, u: density(y, mu + u), params, random={"u": "sd"})
    problem = model.fit_many({"y": [data["y"]]}, shared={"g": data["g"]}, fixed={"mu": 0.5, "sd": 1}, nodes=1)._problem
    assert problem.run(lambda tile, at: each_joint(tile, LastMode.blank, at).is_only, np.array([[0.5, 1]])) == is_only


@pytest.mark.parametrize("ragged", [False, True])
def test_a_start_from_a_sample_of_the_rows_survives_a_column_that_it_misses(ragged, rng):
    g, rare = np.arange(600) % 30, np.isin(np.arange(600), [1, 2])
    x = np.column_stack([np.ones(600), rng.normal(size=600), rare])
    ys = rng.normal(x @ [1, 2, 3] + rng.normal(size=(3, 30))[:, g])
    ys[2, 100] = np.nan
    lengths = [600, 570 if ragged else 600, 600]
    sets = [{"y": y[:n], "x": x[:n], "g": g[:n]} for y, n in zip(ys, lengths, strict=True)]
    for columns in (2, 3):
        data = {name: [one[name][..., :columns] if name == "x" else one[name] for one in sets] for name in "yxg"}
        with pytest.warns(al.FitWarning, match="invalid_data"):
            fits = LINEAR.fit_many(data)
        assert list(fits.status) == ["converged", "converged", "invalid_data"]
        theirs = sm.MixedLM(*(data[name][1] for name in "yxg")).fit(reml=False)
        assert_allclose(fits.params["beta"][1], theirs.fe_params, atol=1e-4)
        assert_allclose(fits.loglik[1], theirs.llf, atol=1e-5)


def test_censoring_keeps_the_effects(rng):
    def logsf(y, rate, u):
        return -rate * jnp.exp(u) * y

    def logpdf(y, rate, u):
        return jnp.log(rate) + u + logsf(y, rate, u)

    params, g = {"rate": POSITIVE, "sd": POSITIVE, "u": al.real(per="g")}, np.repeat(np.arange(20), 4)
    model = al.Model(logpdf, params, random={"u": "sd"}, response={"y": POSITIVE}, logsf=logsf).censored(at=1.5)
    y, z = np.minimum(rng.exponential(np.exp(rng.normal(size=20)[g])), 1.5), np.linspace(-9, 9, 1801)
    rows = (y < 1.5)[:, None] * (np.log(2) + 0.8 * z) - 2 * np.exp(0.8 * z) * y[:, None]
    levels = special.logsumexp(rows.reshape(20, 4, -1).sum(1) + laws.norm.logpdf(z), 1) + np.log(0.01)
    assert_allclose(model.loglik({"rate": 2, "sd": 0.8}, {"y": y, "g": g}), levels.sum(), rtol=0, atol=0.01)


@pytest.mark.parametrize("kind", ["crossed", "sparsely crossed", "nested"])
def test_two_groupings_and_their_restricted_likelihood(kind, rng, monkeypatch):
    if kind == "sparsely crossed":  # as in a large dataset
        monkeypatch.setattr("autolik._data.levels._SHORT", 0)
        monkeypatch.setattr("autolik._data.levels._PAIR_COST", 0)
    data = unbalanced()
    data["h"] = data["g"] % 6 if kind == "nested" else rng.integers(6, size=len(data["g"]))
    data["y"] += 3 * np.array([1, -1, 0.5, 0, -0.7, 0.3])[data["h"]]
    fit = CROSSED.fit(data, restricted=["beta"])
    beta, sigma, *sds = fit.params.values()
    x, z = data["x"], np.hstack([np.eye(20)[data["g"]], np.eye(6)[data["h"]]])

    def solved(sigma, *sds):
        inverse = np.linalg.inv(sigma**2 * np.eye(len(x)) + z * np.repeat(sds, [20, 6]) ** 2 @ z.T)
        covariance = np.linalg.inv(x.T @ inverse @ x)
        return covariance @ x.T @ inverse @ data["y"], covariance

    def loglik(point):
        beta, covariance = solved(*point)
        volume = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
        return normal_loglik(data, beta, point[0], g=point[1], h=point[2]) + volume

    point = np.array([sigma, *sds])
    assert_allclose(fit.loglik, loglik(point))
    assert_allclose(approx_fprime(point, loglik, centered=True), 0, atol=1e-4)
    assert_allclose(fit.cov[2:, 2:], np.linalg.inv(-approx_hess(point, loglik)), rtol=1e-3, atol=1e-6)
    assert_allclose(beta, solved(*point)[0])
    assert_allclose(fit.cov[:2, :2], solved(*point)[1])
    covariance = np.linalg.inv(z.T @ z / sigma**2 + np.diag(np.repeat(sds, [20, 6]) ** -2))
    effects = np.hstack([(one.value, one.se) for one in fit.effects.values()])
    assert_allclose(effects, [covariance @ z.T @ (data["y"] - x @ beta) / sigma**2, np.sqrt(np.diag(covariance))])


# Restricted likelihoods


def test_restricted_estimates_of_a_regression_are_those_of_least_squares():
    data, model = unbalanced(), al.models.linear_regression()
    fit, ols = model.fit(data, restricted=["beta"]), sm.OLS(data["y"], data["x"]).fit()
    assert_allclose([fit.params["beta"], fit.se["beta"]], [ols.params, ols.bse])
    assert_allclose(fit.params["sigma"] ** 2, ols.scale)
    assert_allclose(fit.test({"beta[1]": 0}).statistic, ols.tvalues[1] ** 2)
    ((name, ends),) = fit.ci(method="profile").items()
    ratios = ols.scale / np.square(ends)
    assert name == "sigma"
    assert_allclose(ols.df_resid * (ratios - 1 - np.log(ratios)), 3.841459, rtol=1e-5)
    with pytest.raises(ValueError, match=r"beta\[1\] is integrated out"):
        fit.test({"beta[1]": 0}, "lr")
    for other in (model.fit(data), model.fit(data | {"x": 2 * data["x"]}, restricted=["beta"])):
        with pytest.raises(ValueError, match="restricted in different ways"):
            al.compare(fit, other)
    with pytest.warns(al.FitWarning, match="singular"):
        model.fit(data | {"x": data["x"][:, [1, 1]]}, restricted=["beta"])


def test_cox_and_reids_adjustment_for_a_dispersion(rng):
    y = rng.negative_binomial(3, 0.1, (4, 8))
    fits = al.models.negative_binomial().fit_many(y, restricted=["mean"])

    def adjusted(dispersion, y):
        information = len(y) / (y.mean() + dispersion * y.mean() ** 2)
        return np.log(information) / 2 - laws.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * y.mean())).sum()

    found = [optimize.minimize_scalar(adjusted, None, (0.01, 5), (row,), options={"xatol": 1e-9}).x for row in y]
    assert_allclose([fits.params["dispersion"], fits.params["mean"]], [found, y.mean(1)], rtol=1e-5)


# A parameter for each level


def own_design(data):
    return data | {"x": data["x"][:, 1:]}


def test_an_intercept_for_each_level_is_a_regression_on_indicators():
    data = own_design(unbalanced())
    fit, ols = OWN_LINEAR.fit(data), sm.OLS(data["y"], np.hstack([data["x"], np.eye(20)[data["g"]]])).fit()
    shrink = np.sqrt(ols.df_resid / ols.nobs)
    assert_allclose(np.append(fit.params["beta"], fit.params["u"]), ols.params, rtol=1e-6)
    assert_allclose(np.append(fit.se["beta"], fit.se["u"]), ols.bse * shrink, rtol=1e-6)
    assert_allclose([fit.loglik, OWN_LINEAR.loglik(fit.params, data), fit.aic], [ols.llf, ols.llf, ols.aic + 2])
    assert fit.names == ["beta[0]", "sigma"]
    assert_allclose(fit.ci()["u"], fit.params["u"] + np.outer([-1.959964, 1.959964], fit.se["u"]), atol=1e-6)
    assert OWN_LINEAR.fit(data, start=fit.params).iterations <= 2
    clustered = ols.model.fit(cov_type="cluster", cov_kwds={"groups": data["g"], "use_correction": False})
    assert_allclose(fit.with_covariance("sandwich").se["beta"], clustered.bse[0] * np.sqrt(20 / 19), rtol=1e-6)


def test_a_constant_beside_an_intercept_for_each_level_is_singular():
    with pytest.warns(al.FitWarning, match=r"singular: the data do not identify beta\[0\]"):
        fit = OWN_LINEAR.fit(data := unbalanced())
    ols = sm.OLS(data["y"], np.hstack([data["x"][:, 1:], np.eye(20)[data["g"]]])).fit()
    assert_allclose(fit.params["beta"], [np.nan, ols.params[0]], rtol=1e-6)
    assert np.isnan(fit.params["u"]).all()


def test_a_level_with_no_maximum_is_nan_alone():
    data = own_design(unbalanced(binary=True))
    alike = np.isin(np.bincount(data["g"], data["y"]) / np.bincount(data["g"]), [0, 1])
    names = np.array([f"s{i:02}" for i in range(20)])
    with pytest.warns(al.FitWarning, match="no_maximum: u has no maximum for g = 's00'"):
        fit = OWN_LOGISTIC.fit(data | {"g": names[data["g"]]})
    kept = ~alike[data["g"]]
    logit = sm.Logit(data["y"][kept], np.hstack([data["x"], np.eye(20)[data["g"]][:, ~alike]])[kept]).fit(disp=0)
    assert_array_equal(np.isnan(fit.params["u"]), alike)
    assert_allclose(np.append(fit.params["beta"], fit.params["u"][~alike]), logit.params, atol=1e-5)
    assert_allclose(np.append(fit.se["beta"], fit.se["u"][~alike]), logit.bse, rtol=1e-5)
    with pytest.warns(al.FitWarning, match="no_maximum"):  # only such levels have a covariate that varies
        assert np.isnan(OWN_LOGISTIC.fit(data | {"x": data["x"] * ~kept[:, None]}).params["beta"]).all()


@quietly
def test_curves_with_one_width_find_their_own_peaks_with_no_start(rng):
    def logpdf(y, t, height, place, width, sigma):
        return stats.norm.logpdf(y, height * jnp.exp(-(((t - place) / width) ** 2) / 2), sigma)

    places, t = rng.uniform(10, 90, 12), np.linspace(0, 100, 80)
    y = rng.normal(20 * np.exp(-(((t - places[:, None]) / 3) ** 2) / 2))
    params = {"height": al.real(per="g"), "place": al.real(per="g"), "width": POSITIVE, "sigma": POSITIVE}
    data = {"y": np.append(y, 5), "t": np.append(np.tile(t, 12), 50), "g": np.append(np.repeat(np.arange(12), 80), 12)}
    fit = al.Model(logpdf, params).fit(data)
    assert_allclose(fit.params["place"][:12], places, atol=0.3)
    assert_allclose(fit.params["width"], 3, atol=0.1)
    assert fit.status == "singular"
    assert "g = 12" in fit.explain()  # one row cannot give a height and a place
    assert np.isnan(fit.params["place"][12])


def test_a_long_dataset_in_pieces(rng):
    g = rng.integers(9000, size=70_000)
    x = rng.normal(size=(len(g), 1))
    y = rng.normal(2 * x[:, 0] + rng.normal(size=9000)[g])
    fit, (levels, g, sizes) = OWN_LINEAR.fit({"y": y, "x": x, "g": g}), np.unique(g, 0, True, True)
    x_means, y_means = (np.bincount(g, column) / sizes for column in (x[:, 0], y))
    slope = np.linalg.lstsq(x - x_means[g, None], y - y_means[g])[0]
    assert_allclose(fit.params["beta"], slope)
    assert_allclose(fit.params["u"], y_means - slope * x_means, atol=1e-7)
    assert_array_equal(fit.levels["u"], levels)


# Statuses


@quietly
def test_a_batch_gives_the_closed_forms_and_finds_each_spread_of_zero():
    y, shared = np.stack([balanced(seed, sd=0.3)["y"] for seed in range(24)]), balanced()
    y[0] = np.nan
    fits = LINEAR.fit_many({"y": y}, shared={"x": shared["x"], "g": shared["g"]})
    between, within = mean_squares(y[1:])
    variance = (between * 11 / 12 - within) / 5
    assert_array_equal(fits.status, ["invalid_data", *np.where(variance > 0, "converged", "boundary")])
    assert_allclose(fits.params["sd"][1:] ** 2, np.maximum(variance, 0), atol=1e-6)
    assert fits.effects["u"].value.shape == (24, 12)
    assert_array_equal(fits.levels["u"], np.arange(12))


@quietly
def test_an_effect_that_is_confounded_and_separation():
    data = unbalanced()
    fit = LINEAR.fit(data | {"g": np.arange(len(data["g"]))})
    assert fit.status == "singular"
    assert np.isnan([fit.params["sd"], fit.params["sigma"]]).all()
    assert_allclose(fit.params["beta"], np.linalg.lstsq(data["x"], data["y"])[0], atol=1e-6)
    alone = {"y": 1.0 * (data["y"] > 0), "x": data["x"] * [1, 0], "g": np.arange(len(data["g"]))}
    assert LOGISTIC.fit(alone, fixed={"beta[1]": 0}).status == "singular"
    assert LOGISTIC.fit(data | {"y": 1.0 * (data["x"][:, 1] > 0)}).status == "no_maximum"


def test_a_level_whose_mode_is_not_found_is_not_integrated():
    params = {"mean": REAL, "sd": POSITIVE, "u": al.real(per="g")}
    model = al.Model(lambda y, mean, u: -abs(y - mean - u) - np.log(2), params, random={"u": "sd"})
    with pytest.warns(al.FitWarning, match="not_converged: no mode of u was found for g = "):
        fit = model.fit(balanced(), nodes=1, fixed={"sd": 2})
    assert np.isnan(fit.loglik)


# Data as people hold them


def table(data):
    return pd.DataFrame({"y": data["y"], "z": data["x"][:, 1], "g": data["g"]})


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: pd.Categorical(g.astype(str), list(map(str, range(25)))),
        lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, "D"),
        lambda g: [f"s{i:02}" for i in g],
        lambda g: g * 10**15 - 7,
        lambda g: g / 4,
    ],
)
def test_labels_of_any_type(relabel):
    data = unbalanced()
    plain, frame = LINEAR.fit(data), table(data).assign(g=relabel(data["g"]))
    for held in (frame.rename(columns={"g": "id"}), pl.from_pandas(frame).rename({"g": "id"})):
        fit = LINEAR.fit(held, columns={"x": "~ z", "g": "id"})
        assert_allclose(fit.loglik, plain.loglik)
        assert_allclose(np.sort(fit.effects["u"].value), np.sort(plain.effects["u"].value), atol=1e-6)
    fit = LINEAR.fit(frame, columns={"x": "~ z"})
    assert_array_equal(fit.levels["u"], np.asarray(relabel(np.arange(20))))
    assert_allclose(fit.effects["u"].value, plain.effects["u"].value, atol=1e-6)


def test_missing_labels_and_frequencies():
    frame = table(unbalanced())
    frame["g"], frame["count"] = frame["g"].astype(str).mask(frame.index % 9 == 0), frame.index % 3 + 1
    frame.loc[frame["g"] == "3", "y"] = np.nan
    with pytest.raises(ValueError, match="'g' has a missing value"):
        LINEAR.fit(frame.dropna(subset="y"), columns={"x": "~ z"})
    fit = LINEAR.fit(frame, columns={"x": "~ z"}, missing="drop", frequency="count")
    clean = frame.loc[frame.index.repeat(frame["count"])].dropna()
    data = {"y": clean["y"].to_numpy(), "x": sm.add_constant(clean["z"].to_numpy()), "g": clean["g"].to_numpy(str)}
    assert_is_maximum(fit, lambda p: normal_loglik(data, p[:2], p[2], g=p[3]))
    assert_array_equal(fit.levels["u"], np.unique(data["g"]))


def test_every_kind_of_batch():
    datasets = [unbalanced(seed) for seed in range(3)]
    singles, first = [LINEAR.fit(data) for data in datasets], datasets[0]
    y, shared = np.stack([data["y"] for data in datasets]), {"x": first["x"], "g": first["g"]}
    long = pd.concat([table(data).assign(gene=i, g=data["g"] + 100 * i) for i, data in enumerate(datasets)])
    grid = xr.DataArray(y, {"g": ("row", first["g"].astype(float)), "z": ("row", first["x"][:, 1])}, ["gene", "row"])
    long, formula = long.reset_index(drop=True), {"x": "~ z"}
    for fits in (
        LINEAR.fit_many({"y": da.from_array(y, (2, -1))}, shared=shared),
        LINEAR.fit_many(grid.rename("y"), dim="row", columns=formula),
        LINEAR.fit_many(long, by="gene", columns=formula),
        LINEAR.fit_many(dd.from_pandas(long, 2), by="gene", columns=formula),
    ):
        assert_allclose(fits.loglik, [fit.loglik for fit in singles])
        assert_allclose(fits.effects["u"].value, [fit.effects["u"].value for fit in singles], atol=1e-6)
        assert_allclose(fits[2].effects["u"].se, singles[2].effects["u"].se, atol=1e-6)
    assert isinstance(fits.levels["u"], list)
    assert_array_equal(fits.levels["u"][1], np.arange(100, 120))
    assert len(fits.effects["u"].to_frame()) == 60
    assert_allclose(fits[1].profile({"sd": 1.0}), singles[1].profile({"sd": 1.0}))


# After the fit


@quietly
def test_profiles_and_tests():
    fit = LINEAR.fit(data := unbalanced())

    def profile(sd):
        return -optimize.minimize(lambda p: -normal_loglik(data, p[:2], p[2], g=sd), flat(fit)[:3]).fun

    assert_allclose(
        [2 * (fit.loglik - profile(end)) for end in fit.ci(method="profile", names="sd")["sd"]], 3.841459, 1e-5
    )
    statistic = 2 * (fit.loglik - sm.OLS(data["y"], data["x"]).fit().llf)
    assert_allclose(fit.test({"sd": 0}, "lr").pvalue, laws.chi2.sf(statistic, 1) / 2)
    assert_allclose(fit.derive(lambda sd: sd**2).se, 2 * fit.params["sd"] * fit.se["sd"])


def test_the_sandwich_is_that_of_the_levels_scores():
    fit = LOGISTIC.fit(data := unbalanced(3, binary=True))
    scores = approx_fprime(flat(fit), lambda p: on_a_grid(data, p), centered=True)
    assert_allclose(fit.with_covariance("sandwich").cov, fit.cov @ scores.T @ scores @ fit.cov * 20 / 19, rtol=0.02)
    with pytest.raises(ValueError, match="several clusters"):
        fit.with_covariance("sandwich", np.arange(len(data["y"])) % 7)


@quietly
def test_bootstraps_bounds_power_and_a_study():
    fit, data = LINEAR.fit(balanced()), {name: balanced()[name] for name in "xg"}
    means = balanced()["y"].reshape(12, 5).mean(1)
    for kind in (None, "parametric"):
        assert_allclose(fit.bootstrap(400, kind, seed=0).params["beta"].std(), means.std() / 12**0.5, rtol=0.12)
    with pytest.raises(ValueError, match="not independent"):
        fit.bootstrap(kind="rows")

    truth = {"beta": [1.0], "sigma": 1.0, "sd": 2.0}
    bounds = LINEAR.crlb(truth, data=data)
    of_sd = (21**2 / 12 + 1 / 48) / 25 / 8  # from the two mean squares, which are independent
    assert_allclose([bounds["beta"][0], bounds["sigma"], bounds["sd"]], [21 / 60, 1 / 96, of_sd], rtol=0.03)
    shift = (60 / 21) ** 0.5
    assert_allclose(
        LINEAR.power(truth, {"beta": 0}, data=data), laws.norm.cdf([shift - 1.96, -shift - 1.96]).sum(), 0.01
    )
    assert_allclose(al.study(LINEAR, truth, data=data, replicates=400, seed=0).rows[0]["variance"], 21 / 60, rtol=0.2)
    between, within = mean_squares(LINEAR.simulate(truth, data=data, datasets=400, seed=0)["y"])
    assert_allclose([between.mean(), within.mean()], [21, 1], rtol=0.07)


def test_a_saved_fit_keeps_its_levels(tmp_path):
    data = own_design(unbalanced())
    fit = OWN_LINEAR.fit(data | {"g": data["g"].astype(str)})
    fit.save(tmp_path / "fit")
    for stored in (al.load(tmp_path / "fit", OWN_LINEAR), pickle.loads(pickle.dumps(fit))):
        assert stored.effects["u"].to_frame().equals(fit.effects["u"].to_frame())
        assert (stored.aic, str(stored.summary())) == (fit.aic, str(fit.summary()))
    ax = al.plot.effects(fit, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == fit.levels["u"][np.argsort(fit.params["u"])].tolist()


# Refusals


@pytest.mark.parametrize(
    ("params", "random", "message"),
    [
        ({"u": REAL}, {"u": "s"}, "must be in params with per="),
        ({"u": al.real(per="g")}, {"u": "m"}, "must be a common parameter"),
        ({"u": al.positive(per="g")}, {"u": "s"}, "a normal effect must be al.real"),
        ({"u": al.real(per="g")}, {"u": lambda s: s}, "must take 'u' itself"),
        ({"u": al.real(per="k")}, {"u": "s"}, "per= needs the labels 'k'"),
        ({"u": al.real(per="g"), "m": al.real(per="g")}, {"u": "s"}, "cannot be maximised while"),
    ],
)
def test_a_bad_model_is_refused(params, random, message):
    with pytest.raises(ValueError, match=message):
        al.Model(lambda y, m, s, u: -((y - m - u) ** 2) / s, {"m": REAL, "s": POSITIVE} | params, random=random).fit(
            balanced()
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 0}, "nodes must be a whole number"),
        ({"nodes": 3, "restricted": ["beta"]}, "only Laplace's"),
        ({"restricted": ["u"]}, "must list whole parameters"),
        ({"restricted": ["beta"], "fixed": {"beta": 1}}, "integrated out"),
        ({"fixed": {"u": 0}}, "for common parameters"),
        ({"weights": np.ones(60)}, "frequency="),
        ({"firth": True}, "sum over rows"),
        ({"optimizer": "bhhh"}, "sum over rows"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        LINEAR.fit(balanced(), **options)


def test_too_many_crossed_levels_are_refused_at_once(rng):
    data = {
        "y": np.zeros(20_000),
        "x": np.ones((20_000, 1)),
        "g": np.arange(20_000) // 2,
        "h": np.arange(20_000) % 5000,
    }
    with pytest.raises(ValueError, match="5,000 values, and the limit is 4,096"):
        CROSSED.fit(data)
