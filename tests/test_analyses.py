"""Whole analyses with combined and extended likelihoods and with priors, beside the tools that are made for them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm, poisson
from scipy import stats

import autolik as al

# Events on [0, 1]: a signal whose density rises as 2x, and a flat background, of which a control region has thrice.
YIELDS = {"signal": al.positive(), "efficiency": al.positive(), "background": al.positive()}
TRUTH = {"signal": 150, "efficiency": 0.8, "background": 300}


def expected(signal, efficiency, background):
    return signal * efficiency + background


def place(x, signal, efficiency, background):
    return jnp.log((signal * efficiency * 2 * x + background) / expected(signal, efficiency, background))


def draw_place(key, signal, efficiency, background):
    which, share = jax.random.uniform(key, (2,))
    return jnp.where(which * expected(signal, efficiency, background) < background, share, jnp.sqrt(share))


CONTROL = al.Model(
    lambda count, background: poisson.logpmf(count, 3 * background),
    {"background": al.positive()},
    response={"count": al.counts()},
    sample=lambda key, background: jax.random.poisson(key, 3 * background),
)
CALIBRATION = al.Model(
    lambda value, efficiency: norm.logpdf(value, efficiency, 0.05),
    {"efficiency": al.positive()},
    response={"value": al.real()},
    sample=lambda key, efficiency: efficiency + 0.05 * jax.random.normal(key),
)


def test_toys_match_iminuit_and_have_pulls_of_unit_spread():
    iminuit, cost = pytest.importorskip("iminuit"), pytest.importorskip("iminuit.cost")
    search = al.Model(place, YIELDS, response={"x": al.unit()}, sample=draw_place).extended(expected)
    model = al.combine(search=search, control=CONTROL, calibration=CALIBRATION)
    toys = model.simulate(TRUTH, {"control": 1, "calibration": 1}, datasets=1000, seed=0)
    fits = model.fit_many(toys)
    assert fits.n.var() == pytest.approx(expected(**TRUTH), rel=0.15)
    for name, value in TRUTH.items():
        assert ((fits.params[name] - value) / fits.se[name]).std() == pytest.approx(1, abs=0.07)

    def intensity(x, signal, efficiency, background):
        return expected(signal, efficiency, background), signal * efficiency * 2 * x + background

    for toy in range(3):
        events, (count,), (value,) = (datasets[toy] for datasets in toys.values())
        total = cost.ExtendedUnbinnedNLL(events, intensity) + cost.NormalConstraint("efficiency", value, 0.05)
        total += cost.ExtendedBinnedNLL([count], [0, 1], lambda edges, background: 3 * background * edges)
        theirs = iminuit.Minuit(total, **TRUTH)
        theirs.tol, theirs.strategy = 1e-6, 2
        theirs.migrad().hesse()
        for name in TRUTH:
            assert fits.params[name][toy] == pytest.approx(theirs.values[name], abs=1e-3 * theirs.errors[name])
            assert fits.se[name][toy] == pytest.approx(theirs.errors[name], rel=2e-3)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")  # with fewer events than the background, the signal is 0
def test_upper_limits_match_pyhf():
    pyhf = pytest.importorskip("pyhf")
    yields = dict.fromkeys(["signal", "background"], al.positive())
    marks = al.Model(lambda x, signal, background: 0 * x, yields, response={"x": al.unit()})
    model = al.combine(search=marks.extended(lambda signal, background: signal + background), control=CONTROL)
    seen, controls = [0, 4, 14], [9, 20, 20]
    fits = model.fit_many({"search": [np.full(n, 0.5) for n in seen], "control": np.c_[controls]})
    for limit, n, count in zip(fits.upper_limit("signal"), seen, controls, strict=True):
        theirs = pyhf.simplemodels.uncorrelated_background([limit], [count / 3], [np.sqrt(count) / 3])
        assert pyhf.infer.hypotest(1.0, [n, count], theirs) == pytest.approx(0.05, rel=5e-3)


def test_a_restricted_fit_with_a_prior_is_the_moderated_variance(rng):
    """Smyth's (2004) is (d₀ s₀² + RSS) / (d₀ + n - p), with each gene's own s₀² from a trend."""
    x, trend = np.column_stack([np.ones(12), np.arange(12) % 2]), rng.uniform(0.5, 2, 3000)
    responds = np.arange(3000) < 300
    y = np.sqrt(trend * 20 / rng.chisquare(20, 3000))[:, None] * rng.normal(size=(3000, 12))
    y += np.outer(responds * rng.normal(0, 3, 3000), x[:, 1])
    model = al.models.linear_regression().with_prior(lambda sigma, trend: -20 * (jnp.log(sigma) + trend / sigma**2 / 2))
    fits = model.fit_many({"y": y}, shared={"x": x}, restricted=["beta"], given={"trend": trend})
    squares = np.linalg.lstsq(x, y.T)[1]
    np.testing.assert_allclose(fits.params["sigma"] ** 2, (20 * trend + squares) / 30, rtol=1e-6)
    variance = fits.params["sigma"] ** 2
    information = 3 * squares / variance**2 - 10 / variance
    np.testing.assert_allclose(fits.crlb["sigma"][information > 1e-3], 1 / information[information > 1e-3], rtol=1e-6)
    beta = np.linalg.lstsq(x, y.T)[0][1]
    np.testing.assert_allclose(fits.test({"beta[1]": 0}).pvalue, stats.chi2.sf(3 * beta**2 / variance, 1), atol=1e-6)
