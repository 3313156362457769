"""Goodness of fit, against SciPy and against the uniform law of a p-value."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import autolik as al

NORMAL, POISSON = al.models.normal(), al.models.poisson()


@pytest.mark.parametrize(("ours", "theirs"), [("anderson", "ad"), ("kolmogorov", "ks")])
def test_a_ragged_batch_has_scipys_pvalues(rng, ours, theirs):
    xs = [rng.gamma(1.2, size=n) for n in (20, 40, 60)]
    found = al.models.exponential().fit_many(xs).goodness_of_fit(ours, replicates=2999, seed=0)
    expected = [stats.goodness_of_fit(stats.expon, x, known_params={"loc": 0}, statistic=theirs, rng=0) for x in xs]
    assert_allclose(found.statistic, [one.statistic for one in expected], rtol=1e-6)
    assert_allclose(found.pvalue, [one.pvalue for one in expected], atol=0.03)


def test_a_gev_has_scipys_pvalue():
    x = stats.genextreme.rvs(-0.1, 10, 2, size=60, random_state=1)
    found = al.models.gev().fit(x).goodness_of_fit(seed=0)
    expected = stats.goodness_of_fit(
        stats.genextreme, x, guessed_params={"c": -0.1, "loc": 10, "scale": 2}, n_mc_samples=99, rng=0
    )
    assert_allclose(found.statistic, expected.statistic, rtol=1e-3)
    assert abs(found.pvalue - expected.pvalue) < 3 * np.sqrt(found.pvalue * (1 - found.pvalue) * (1 / 99 + 1 / 999))


def test_a_density_needs_no_formula_for_its_tails(rng):
    exponential, x = al.models.exponential(), rng.gamma(1.3, size=40)
    bare = al.Model(
        lambda x, rate: jnp.log(rate) - rate * x,
        exponential.params,
        response={"x": al.positive()},
        sample=exponential._declaration.sample,
    )
    found, expected = (model.fit(x).goodness_of_fit(seed=0) for model in (bare, exponential))
    assert_allclose([found.statistic, found.pvalue], [expected.statistic, expected.pvalue], atol=2e-3)


def test_a_table_of_counts_is_tested_as_its_rows_are():
    deaths, corps = np.arange(5), np.array([109, 65, 22, 3, 1])
    fit, x = POISSON.fit(deaths, frequency=corps), np.repeat(deaths, corps)
    law, empirical = stats.poisson.cdf(np.arange(-1, 9), x.mean()), (x <= np.arange(-1, 9)[:, None]).mean(1)
    assert_allclose(fit.goodness_of_fit("kolmogorov", seed=0).statistic, abs(law - empirical).max())
    weighted = integrate.quad(lambda u: (np.interp(u, law, empirical) - u) ** 2 / (u * (1 - u)), 0, 1, points=law[1:6])[
        0
    ]
    assert_allclose(fit.goodness_of_fit(seed=0).statistic, 200 * weighted, rtol=0.02)
    dispersion = fit.goodness_of_fit("pearson", seed=0)
    assert_allclose(dispersion.statistic, 200 * x.var() / x.mean())
    assert_allclose(dispersion.pvalue, stats.chi2.sf(dispersion.statistic, 199), atol=0.05)


def test_pvalues_are_uniform_with_censoring_and_gaps(rng):
    x = np.minimum(rng.exponential(size=(200, 30)), 1.5)
    x[:, ::7], x[0] = np.nan, np.nan
    with pytest.warns(al.FitWarning, match="invalid_data"):
        fits = al.models.exponential().censored(at=1.5).fit_many(x, missing="drop")
    failed, *pvalues = fits.goodness_of_fit(replicates=49, seed=0).pvalue
    assert np.isnan(failed) and stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_what_has_no_goodness_of_fit_is_refused(rng):
    fit = NORMAL.fit(x := rng.normal(size=20))
    with pytest.raises(ValueError, match="statistic must be"):
        fit.goodness_of_fit("ad")
    with pytest.raises(ValueError, match="sampling weights"):
        NORMAL.fit(x, weights=1 + x**2).goodness_of_fit()
    with pytest.warns(al.FitWarning, match="same in every"):
        assert np.isnan(fit.goodness_of_fit("pearson", seed=0).pvalue)
