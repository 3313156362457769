"""Every kind of null, one-sided and simulated p-values, and upper limits."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from jax.scipy.stats import norm, poisson
from numpy.testing import assert_allclose
from scipy import stats

import autolik as al

LINEAR, POISSON = al.models.linear_regression(), al.models.poisson()
FORMULA = "~ age + C(site) + age:band"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 70, 90), "site": rng.choice(list("abc"), 90)})
    table["band"] = pd.cut(rng.uniform(size=90), [0, 0.5, 1]).astype(str)  # labels with unmatched brackets
    return table.assign(y=0.02 * table.age + 0.4 * (table.site == "b") + rng.normal(size=90))


@pytest.fixture(scope="module")
def fit(table):
    return LINEAR.fit(table, columns={"x": FORMULA})


@pytest.mark.parametrize(
    ("null", "rest"),
    [
        ("C(site)", "age + age:band"),
        ("site", "age + age:band"),
        ("beta[C( site )]", "age + age:band"),
        ("band:age", "age + C(site)"),
        (["C(site)", "age:band"], "age"),
    ],
)
def test_a_term_is_tested_as_statsmodels_drops_it(table, fit, null, rest):
    full, small = smf.ols("y" + FORMULA, table).fit(), smf.ols(f"y ~ {rest}", table).fit()
    statistic, pvalue, df = full.compare_lr_test(small)
    found = fit.test(null, "lr")
    assert found.df == df
    assert_allclose([found.statistic, found.pvalue], [statistic, pvalue], rtol=1e-6)
    assert_allclose(fit.test(null).statistic, 90 * (small.ssr / full.ssr - 1), rtol=1e-6)


def test_a_function_is_tested_by_all_three_methods(table, fit):
    full = smf.ols("y" + FORMULA, table).fit()
    small = smf.ols("y ~ I(1.0 * (site != 'a')) + I(age * (band == band[0]))", table).fit()
    sign = 0 if table.band[0] == max(table.band) else 1

    def pooled(beta):
        return jnp.array([beta[2] - beta[3], beta[1] + sign * beta[4]])

    ratio = small.ssr / full.ssr
    for method, expected in {"wald": ratio - 1, "lr": np.log(ratio), "score": 1 - 1 / ratio}.items():
        found = fit.test(pooled, method)
        assert found.df == 2
        assert_allclose(found.statistic, 90 * expected, rtol=1e-5)


def test_a_smaller_fit_is_a_null(table, fit, tmp_path):
    small = LINEAR.fit(table, columns={"x": "~ age + age:band + 0 + I(age**0)"})  # with labels of its own
    expected = smf.ols("y" + FORMULA, table).fit().compare_lr_test(smf.ols("y ~ age + age:band", table).fit())
    assert_allclose(fit.test(small).pvalue, expected[1], rtol=1e-6)
    assert_allclose(fit.test(small, "wald").statistic, fit.test("site").statistic)
    fit.save(tmp_path / "fit")
    assert_allclose(al.load(tmp_path / "fit").test(small).pvalue, expected[1], rtol=1e-6)
    with pytest.raises(ValueError, match="fewer free parameters"):
        small.test(fit)
    with pytest.raises(ValueError, match="different responses"):
        fit.test(LINEAR.fit(table.assign(y=table.y + 1), columns={"x": "~ age + age:band"}))


def test_a_smaller_model_on_a_bound_gets_the_mixture(rng):
    x = rng.negative_binomial(12, 0.75, 80)
    larger, smaller = al.models.negative_binomial().fit(x), POISSON.fit(x)
    with pytest.warns(al.FitWarning, match="mixture"):
        found = larger.test(smaller)
    assert_allclose(found.pvalue, stats.chi2.sf(2 * (larger.loglik - smaller.loglik), 1) / 2, rtol=1e-5)


def test_one_sided_tests_halve_the_pvalue_on_their_side(fit):
    for method in ("wald", "lr", "score"):
        both = fit.test("age", method).pvalue
        assert_allclose(
            [fit.test("age", method, side).pvalue for side in ("greater", "less")], [both / 2, 1 - both / 2]
        )


def test_simulated_pvalues_are_the_exact_ones():
    counts, null = np.array([[1, 0, 2, 3], [0, 0, 1, 0], [4, 2, 3, 1]]), np.array([1.0, 0.9, 1.5])
    found = POISSON.fit_many(counts).test({"rate": null}, "lr", "greater", replicates=4000, seed=0)
    assert_allclose(found.pvalue, stats.poisson.sf(counts.sum(1) - 1, 4 * null), atol=0.02)
    tallied = POISSON.fit([1, 2, 3], frequency=[2, 1, 1]).test({"rate": 1}, "lr", "greater", replicates=4000, seed=0)
    assert_allclose(tallied.pvalue, stats.poisson.sf(6, 4), atol=0.02)


def test_a_simulation_from_a_smaller_model_gives_the_t_test(rng):
    x = rng.normal(0.6, 1, 8)
    centred = al.Model(
        lambda x, sd: norm.logpdf(x, 1, sd),
        {"sd": al.positive()},
        response={"x": al.real()},
        sample=lambda key, sd: 1 + sd * jax.random.normal(key),
    )
    found = al.models.normal().fit(x).test(centred.fit(x), replicates=4000, seed=0)
    assert_allclose(found.pvalue, stats.ttest_1samp(x, 1).pvalue, atol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("race",), "neither a parameter nor a term.*C\\(site\\)"),
        (("site", "wald", "greater"), "one value, but the null has 2"),
        (("age", "wald", "larger"), "alternative must be"),
        ((3,), "null must map"),
    ],
)
def test_a_bad_null_is_named(fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        fit.test(*arguments)


def test_upper_limits_are_those_of_pyhf():
    pyhf = pytest.importorskip("pyhf")
    signal, background, auxiliary = np.array([[6.0, 3], [9, 20], [20, 44]])
    model = al.Model(
        lambda n, s, b, mu, gamma: poisson.logpmf(n, mu * s + b @ gamma),
        {"mu": al.positive(), "gamma": al.positive(2)},
        response={"n": al.counts()},
    )
    counts = np.array([[14, 24], [4, 15], [9, 20]])
    shared = {"s": np.r_[signal, 0, 0], "b": np.vstack([np.diag(background), np.diag(auxiliary)])}
    theirs = pyhf.simplemodels.uncorrelated_background(*map(list, (signal, background, background / auxiliary**0.5)))
    with pytest.warns(al.FitWarning, match="boundary"):
        fits = model.fit_many({"n": np.c_[counts, np.tile(auxiliary, (3, 1))]}, shared=shared)
    limits = fits.upper_limit("mu")
    found = [
        pyhf.infer.hypotest(mu, [*n, *auxiliary], theirs, test_stat="qtilde")
        for mu, n in zip(limits, counts, strict=True)
    ]
    assert_allclose(found, 0.05, rtol=2e-3)


def test_a_limit_with_nonlinear_rates_and_a_prior_is_that_of_pyhf():
    pyhf = pytest.importorskip("pyhf")
    samples = [
        {"name": "signal", "data": [5], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]},
        {
            "name": "rest",
            "data": [12],
            "modifiers": [{"name": "a", "type": "normsys", "data": {"hi": 1.25, "lo": 0.8}}],
        },
    ]
    theirs = pyhf.Model({"channels": [{"name": "counts", "samples": samples}]})
    model = al.Model(
        lambda n, coupling, a: poisson.logpmf(n, 5 * coupling**2 + 12 * 1.25**a),
        {"coupling": al.positive(), "a": al.real()},
        response={"n": al.counts()},
        log_prior=lambda a: -(a**2) / 2,
    )
    limit = model.fit([15]).upper_limit("coupling", 0.9)
    assert_allclose(pyhf.infer.hypotest(limit**2, [15, 0], theirs, test_stat="qtilde"), 0.1, rtol=1e-3)


def test_an_upper_limit_needs_a_lower_bound(fit):
    with pytest.raises(ValueError, match="lower bound"):
        fit.upper_limit("beta[age]")
