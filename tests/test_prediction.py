"""Predictions, their intervals and residuals, against statsmodels, SciPy and closed forms."""

import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from jax.scipy.stats import gamma, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autolik as al

LINEAR, COUNTS = al.models.linear_regression(), al.models.poisson_regression()
COLUMNS = {"x": "~ bs(age, df=4) + C(site)"}
UNEQUAL = al.Model(
    lambda y, x, z, beta, gamma: norm.logpdf(y, x @ beta, jnp.exp(z @ gamma)),
    {"beta": al.real(like="x"), "gamma": al.real(like="z")},
    response={"y": al.real()},
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 70, 120), "site": rng.choice(list("abc"), 120)})
    mean = np.sin(table.age / 12) + 0.5 * (table.site == "b")
    return table.assign(
        y=mean + rng.normal(size=120) * (0.3 + 0.3 * (table.site == "c")), n=rng.poisson(np.exp(mean + 1))
    )


@pytest.fixture(scope="module")
def new():
    return pd.DataFrame({"age": [30.0, 45, 60], "site": ["c", "a", "c"]}, pd.Index(["ann", "bo", "cy"], name="name"))


@pytest.fixture(scope="module")
def unequal(table):
    return UNEQUAL.fit(table, columns=COLUMNS | {"z": "~ C(site)"})


def test_a_linear_model_predicts_as_least_squares_does(table, new):
    fit, ols = LINEAR.fit(table, columns=COLUMNS), smf.ols("y" + COLUMNS["x"], table).fit()
    found, expected = fit.predict(new), ols.get_prediction(new)
    assert_allclose(found.value, expected.predicted_mean, rtol=1e-7)
    assert_allclose(found.se, expected.se_mean * np.sqrt(ols.df_resid / 120), rtol=1e-6)
    assert found.to_frame(0.9).columns.tolist() == ["name", "value", "se", "low", "high"]
    assert_allclose(np.diff(fit.prediction_interval(new), axis=0).T, np.diff(expected.conf_int(obs=True)), rtol=3e-3)
    assert_allclose(fit.residuals("response"), ols.resid, atol=1e-7)
    for kind in ("pearson", "quantile"):
        assert_allclose(fit.residuals(kind), ols.resid / fit.params["sigma"], atol=1e-6)


def test_formulas_for_the_mean_and_the_scale_give_weighted_least_squares(table, new, unequal):
    def scale(rows):
        return unequal.predict(rows, lambda z, gamma: jnp.exp(z @ gamma))

    wls = smf.wls("y" + COLUMNS["x"], table, weights=scale(None).value ** -2).fit()
    mean, spread = wls.predict(new), scale(new)
    assert_allclose(unequal.predict(new).value, mean, rtol=1e-6)
    assert_allclose(unequal.predict({"age": 45, "site": "a"}).value, [mean["bo"]], rtol=1e-6)
    assert_allclose(unequal.residuals(), wls.wresid, atol=1e-6)
    variance, upper = unequal.predict(new, "variance"), unequal.predict(new, 0.9)
    assert_allclose([variance.value, variance.se], [spread.value**2, 2 * spread.value * spread.se], rtol=1e-6)
    exact = unequal.predict(new, lambda x, z, beta, gamma: x @ beta + stats.norm.ppf(0.9) * jnp.exp(z @ gamma))
    assert_allclose([upper.value, upper.se], [exact.value, exact.se], rtol=1e-6)
    beyond = unequal.predict(new.assign(y=4.0), "sf")
    assert_allclose(beyond.value, stats.norm.sf(4, mean, spread.value), rtol=1e-4)


def test_a_saved_fit_predicts_in_a_new_process(table, new, tmp_path):
    fit = LINEAR.fit(table, columns=COLUMNS)
    fit.save(tmp_path / "fit")
    script = (
        f"import autolik as al; fit = al.load({str(tmp_path / 'fit')!r}, al.models.linear_regression(), {COLUMNS})\n"
        f"print(*fit.prediction_interval({new.to_dict('list')})[1])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(al.__file__).parents[1], text=True)
    assert_allclose(np.array(printed.split(), float), fit.prediction_interval(new)[1], rtol=1e-9)
    with pytest.raises(ValueError, match="needs the model"):
        al.load(tmp_path / "fit").predict(new)


def test_counts_are_predicted_as_by_a_glm(table, new):
    fit, glm = COUNTS.fit(table, columns=COLUMNS | {"y": "n"}), smf.poisson("n" + COLUMNS["x"], table).fit(disp=0)
    found, expected = fit.predict(new), glm.get_prediction(new)
    assert_allclose([found.value, found.se], [expected.predicted, expected.se], rtol=1e-6)
    assert_allclose(fit.residuals("pearson"), glm.resid_pearson, atol=1e-6)
    assert_array_equal(fit.predict(new, 0.9).value, stats.poisson.ppf(0.9, found.value))
    chance, law = stats.norm.cdf(fit.residuals(seed=0)), stats.poisson(glm.predict())
    assert stats.kstest((chance - law.cdf(table.n - 1)) / law.pmf(table.n), "uniform").pvalue > 0.01
    low, high = fit.prediction_interval(new)
    plain = stats.poisson.interval(0.95, found.value)
    assert (low <= plain[0]).all() and (high >= plain[1]).all() and (high <= plain[1] + 2).all()


def test_a_skewed_law_with_no_formula_for_its_tails(rng):
    model = al.Model(
        lambda x, shape, scale: gamma.logpdf(x, shape, scale=scale),
        {"shape": al.positive(), "scale": al.positive()},
        response={"x": al.positive()},
    )
    fit = model.fit(x := rng.gamma(0.7, 1e5, 50))
    law = stats.gamma(fit.params["shape"], scale=fit.params["scale"])
    assert_allclose(fit.residuals(), stats.norm.ppf(law.cdf(x)), atol=1e-6)
    assert_allclose(fit.predict(of=0.001).value, law.ppf(0.001), rtol=1e-6)


def test_prediction_intervals_cover_in_small_samples(rng):
    x = rng.normal(size=(2000, 12))
    low, high = al.models.normal().fit_many(x).prediction_interval([0.0])
    assert_allclose(np.mean(stats.norm.cdf(high) - stats.norm.cdf(low)), 0.95, atol=0.004)


def test_a_batch_answers_in_the_form_of_its_data(table):
    shuffled = table.assign(y=table.y.mask(table.index == 5))
    fits = LINEAR.fit_many(shuffled, by="site", columns={"x": "~ age"}, missing="drop")
    ols = smf.ols("y ~ age * site", shuffled).fit()
    assert_allclose(fits.residuals("response"), shuffled.y - ols.predict(shuffled), atol=1e-7)
    assert_allclose(fits[1:].predict().value, ols.predict(shuffled[shuffled.site != "a"]), atol=1e-7)
    assert_allclose(fits.predict(table[::-7]).value, ols.predict(table[::-7]), atol=1e-7)
    grid = pd.DataFrame({"site": np.repeat(list("abc"), 2), "age": [30.0, 40] * 3})
    assert_allclose(fits.predict({"age": [30, 40]}).value, ols.predict(grid).to_numpy().reshape(3, 2), atol=1e-7)
    with pytest.raises(ValueError, match="site is d"):
        fits.predict({"age": [30], "site": ["d"]})

    parts = [part for _, part in shuffled.groupby("site")]
    listed = LINEAR.fit_many(parts, columns={"x": "~ age"}, missing="drop")
    for found in (listed.predict(), listed.predict({"age": [part.age.to_numpy() for part in parts]})):
        assert_allclose(np.concatenate(found.value), ols.predict(pd.concat(parts)), atol=1e-7)
        assert found.to_frame().columns.tolist() == ["dataset", "row", "value", "se"]


def test_labels_go_through(rng):
    genes = pd.DataFrame(rng.normal(size=(3, 12)), pd.Index(["p53", "myc", "ras"], name="gene"))
    fits = al.models.normal().fit_many({"x": genes})
    assert fits.index.tolist() == fits[::-1].index.tolist()[::-1] == genes.index.tolist()
    assert fits.test("mu").to_frame().gene.tolist() == fits.to_xarray().gene.values.tolist() == genes.index.tolist()

    grid = xr.DataArray(rng.normal(size=(12, 2, 3)), {"t": range(12), "lat": [50, 51], "lon": [1, 2, 3]})
    fits = al.models.normal().fit_many(grid, dim="t")
    reach = stats.norm.ppf(0.95) * grid.std("t") / np.sqrt(12)
    xr.testing.assert_allclose(fits.to_xarray(0.9).high.sel(parameter="mu", drop=True), grid.mean("t") + reach)
    found = fits.predict(grid.isel(lon=[2, 0, 1], t=[3, 4]), "cdf").to_xarray(0.9)
    assert_allclose(found.value.sel(t=4), stats.norm.cdf(grid.sel(t=4), grid.mean("t"), grid.std("t")), rtol=1e-6)


def test_censored_rows_have_residuals_beyond_their_limit(rng):
    x, weibull = rng.weibull(1.5, 80), al.models.weibull()
    y, ended = np.minimum(x, 1), x < 1
    fits = [
        weibull.censored(at=1).fit(y),
        weibull.censored().fit({"low": y, "high": np.where(ended, y, np.inf)}),
        al.models.weibull_regression().fit({"y": y, "x": np.ones((80, 1)), "event": ended}),
    ]
    law = stats.weibull_min(fits[0].params["shape"], scale=fits[0].params["scale"])
    shares = (1 - np.random.default_rng(1).uniform(size=80)) * ~ended
    for fit in fits:
        assert_allclose(stats.norm.cdf(fit.residuals(seed=1)), law.cdf(y) + shares * law.sf(y), rtol=1e-5)
    assert_allclose(fits[1].residuals("response"), np.where(ended, y - law.mean(), np.nan), atol=1e-5)


def test_a_known_level_uses_its_effect_and_a_new_one_averages(rng):
    subject = np.repeat(np.arange(12), 5)
    y = 1 + rng.normal(size=12)[subject] + 0.5 * rng.normal(size=60)
    fit = LINEAR.with_intercepts("subject").fit({"y": y, "x": np.ones((60, 1)), "subject": subject})
    (mean,), sd, sigma = (fit.params[name] for name in ("beta", "sd", "sigma"))
    rows = {"x": np.ones((2, 1)), "subject": [3, 99]}
    found, share = fit.predict(rows), sd**2 / (sd**2 + sigma**2 / 5)
    assert_allclose(found.value, [mean + share * (y[subject == 3].mean() - mean), mean], rtol=1e-6)
    assert_allclose(fit.predict(rows, "variance").value, [sigma**2, sigma**2 + sd**2], rtol=1e-6)
    assert_allclose(fit.predict({"x": [[1.0]]}, 0.9).value, stats.norm.ppf(0.9, mean, np.hypot(sd, sigma)), rtol=1e-5)
    own = y[subject == 3].mean()
    blup = fit.derive(lambda beta, sd, sigma: beta[0] + (own - beta[0]) * sd**2 / (sd**2 + sigma**2 / 5))
    assert_allclose(found.se, [np.sqrt(blup.se**2 + share * sigma**2 / 5), fit.se["beta"][0]], rtol=1e-5)


def test_predictions_have_the_intervals_of_derived_quantities(rng):
    fit = al.models.exponential().fit(rng.exponential(size=30))
    found, exact = fit.predict([1.0, 2.0], "sf"), fit.derive(lambda rate: jnp.exp(-rate * jnp.array([1, 2])))
    assert_allclose(found.ci(method="profile"), np.exp(-np.outer(fit.ci(method="profile")["rate"][::-1], [1, 2])), 1e-5)
    options = {"method": "bootstrap", "seed": 0, "replicates": 199}
    assert_allclose(found.ci(**options), exact.ci(**options))


def test_what_cannot_be_predicted_is_named(table, new, unequal):
    for data, of, message in [
        (new.assign(site="d"), "mean", "'d', which is not among its levels"),
        (new[["age"]], "mean", "'site'"),
        (new, "cdf", "'y'"),
        (new, "median", "of must be"),
        (None, lambda beta, weight: weight, "'weight'"),
    ]:
        with pytest.raises(ValueError, match=message):
            unequal.predict(data, of)
    assert_array_equal(np.isnan(unequal.predict(new.assign(age=[30, np.nan, 40])).value), [False, True, False])
    with pytest.raises(ValueError, match="does not integrate to 1"):
        al.Model(lambda y, p: y * jnp.log(p) - p, {"p": al.unit()}, response={"y": al.integers(0, 1)}).fit(
            [0, 1]
        ).predict()
