"""Models with a state, against arch, statsmodels, plain loops and closed forms."""

import pickle

import arch
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm, poisson
from scipy import signal, stats

import autolik as al

TRUTH = {"omega": 0.1, "alpha": 0.15, "beta": 0.75}
PARAMS = {"omega": al.positive(), "alpha": al.unit(), "beta": al.unit()}


def garch(y, state, omega, alpha, beta):
    return norm.logpdf(y, 0, jnp.sqrt(state)), omega + alpha * y**2 + beta * state


def from_backcast(omega, alpha, beta, backcast):
    return omega + (alpha + beta) * backcast


def autoregression(y, state, phi):
    return norm.logpdf(y, phi * state), y


GARCH = al.Model(garch, PARAMS, state=from_backcast, response={"y": al.real()})
AR = al.Model(autoregression, {"phi": al.interval(-1, 1)}, state=lambda: 0, response={"y": al.real()})


def returns(rng, lengths):
    variance, columns = np.ones(len(lengths)), []
    for _ in range(max(lengths)):
        columns.append(y := np.sqrt(variance) * rng.standard_t(8, len(lengths)) * 0.75**0.5)
        variance = TRUTH["omega"] + TRUTH["alpha"] * y**2 + TRUTH["beta"] * variance
    return [series[:length] for series, length in zip(np.transpose(columns), lengths, strict=True)]


def test_garch_and_its_robust_errors_match_arch_at_any_length_and_in_any_units(rng):
    series, units = returns(rng, [1100, 1350, 1700, 2300, 3000, 4000]), np.array([1, 0.01, 100, 1, 1e-4, 1])
    backcasts = [np.full(len(y), y.var() * unit**2) for y, unit in zip(series, units, strict=True)]
    fits = GARCH.fit_many({"y": [y * unit for y, unit in zip(series, units, strict=True)], "backcast": backcasts})
    robust = fits.with_covariance("sandwich")
    assert fits.converged.all()
    for fit, y, unit in zip(robust, series, units, strict=True):
        theirs = arch.arch_model(y, mean="Zero").fit(disp="off", backcast=y.var(), tol=1e-12)
        scale = np.array([unit**2, 1, 1])
        assert fit.loglik + len(y) * np.log(unit) == pytest.approx(theirs.loglikelihood, abs=1e-6)
        np.testing.assert_allclose([*fit.params.values()] / scale, theirs.params, rtol=2e-4)
        # arch takes differences, and divides its scores' covariance by n - 1.
        np.testing.assert_allclose([*fit.se.values()] / scale, theirs.std_err, rtol=3e-3)


def test_a_hidden_markov_model_matches_statsmodels_with_no_start(rng):
    switching = pytest.importorskip("statsmodels.tsa.regime_switching.markov_regression")

    def regimes(y, state, mean, sd, stay):
        joint = jnp.log(state) + norm.logpdf(y, mean, sd)
        now = jnp.exp(joint - logsumexp(joint))
        return logsumexp(joint), now * stay + (now * (1 - stay))[::-1]

    params = {"mean": al.ordered(2), "sd": al.positive(), "stay": al.unit(2)}
    model = al.Model(regimes, params, state=lambda stay: (1 - stay)[::-1] / (2 - stay.sum()))
    y = 50 + 6 * (np.cumsum(rng.random(400) < 0.08) % 2) + 2 * rng.normal(size=400)
    fit = model.fit(y)
    theirs = switching.MarkovRegression(y, 2).fit([0.9, 0.1, 50, 56, 4], gtol=1e-9, maxiter=500, method="bfgs")
    assert fit.loglik == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.params["mean"], theirs.params[2:4], rtol=1e-5)
    np.testing.assert_allclose(fit.se["mean"], theirs.bse[2:4], rtol=1e-4)
    np.testing.assert_allclose(fit.se["stay"], theirs.bse[:2], rtol=1e-4)


def test_an_autoregression_is_least_squares_with_whites_errors(rng):
    y = AR.simulate({"phi": 0.6}, 300, seed=1) * np.exp(rng.normal(size=300) / 4)
    past, fit = np.r_[0, y[:-1]], AR.fit(y)
    phi = past @ y / (past @ past)
    scores = past * (y - phi * past)
    assert fit.params["phi"] == pytest.approx(phi, abs=1e-9)
    assert fit.se["phi"] == pytest.approx((past @ past) ** -0.5)
    assert fit.with_covariance("sandwich").se["phi"] == pytest.approx(np.linalg.norm(scores) / (past @ past))
    assert fit.with_covariance("opg").se["phi"] == pytest.approx(1 / np.linalg.norm(scores))
    assert fit.ci(method="profile")["phi"] == pytest.approx(fit.ci()["phi"], abs=1e-5)
    assert fit.test({"phi": 0.5}, "lr").statistic == pytest.approx((phi - 0.5) ** 2 * (past @ past))
    assert pickle.loads(pickle.dumps(fit)).params == fit.params
    with jax.enable_x64(True):
        assert al.estimate(AR, y, {"phi": 0.0})["phi"] == pytest.approx(phi)


def test_residuals_are_archs_standardised_ones_in_the_order_of_the_table(rng):
    series = returns(rng, [700, 900])
    table = pd.concat(pd.DataFrame({"y": y, "backcast": y.var(), "share": at}) for at, y in enumerate(series))
    table = table.sort_index(kind="stable")  # day by day
    fits = GARCH.fit_many(table, by="share")
    table["quantile"], table["pearson"] = fits.residuals(), fits.residuals("pearson")
    for y, (_, rows) in zip(series, table.groupby("share"), strict=True):
        theirs = arch.arch_model(y, mean="Zero").fit(disp="off", backcast=y.var(), tol=1e-12).std_resid
        np.testing.assert_allclose(rows[["quantile", "pearson"]].T, [theirs, theirs], rtol=2e-4)


def test_the_goodness_of_fit_of_a_series_sees_heavy_tails(rng):
    shocks = np.vstack([rng.normal(size=(40, 150)), rng.standard_t(2, (2, 150))])
    pvalue = AR.fit_many(signal.lfilter([1], [1, -0.6], shocks)).goodness_of_fit(replicates=99, seed=0).pvalue
    assert stats.kstest(pvalue[:40], "uniform").pvalue > 0.01
    assert (pvalue[40:] == 0.01).all()


def test_the_bound_and_the_bootstrap_of_an_autoregression():
    information = np.sum((1 - 0.36 ** np.arange(200)) / (1 - 0.36))  # the variances of the past values
    bound, error = AR.crlb({"phi": 0.6}, 200, return_error=True)
    assert error["phi"] < 0.01 * bound["phi"]
    assert bound["phi"] == pytest.approx(1 / information, abs=4 * error["phi"])
    fit = AR.fit(AR.simulate({"phi": 0.6}, 200, seed=2))
    refits = fit.bootstrap(1000, "parametric", seed=0)
    assert refits.params["phi"].std() == pytest.approx(np.sqrt((1 - fit.params["phi"] ** 2) / 200), rel=0.1)


def test_counts_are_drawn_by_inversion_given_a_state_of_several_parts():
    def counts(y, state, base, slope):
        rate = base + slope * state["last"] + jnp.array([0.0, 1.0])[state["turn"] % 2]
        return poisson.logpmf(y, rate), {"last": y, "turn": state["turn"] + 1}

    params = {"base": al.positive(), "slope": al.unit()}
    model = al.Model(counts, params, state={"last": 0.0, "turn": 0}, response={"y": al.counts()})
    y = model.simulate({"base": 2, "slope": 0.5}, 50, datasets=100, seed=0)
    rates = 2 + 0.5 * np.pad(y[:, :-1], [(0, 0), (1, 0)]) + np.arange(50) % 2
    pearson = (y - rates) / np.sqrt(rates)
    assert y.dtype.kind == "i"
    assert abs(pearson.mean()) < 4 / np.sqrt(y.size)
    assert pearson.std() == pytest.approx(1, abs=0.04)
    assert model.loglik({"base": 2, "slope": 0.5}, y[0]) == pytest.approx(stats.poisson.logpmf(y[0], rates[0]).sum())


def test_a_bad_series_costs_the_others_nothing(rng):
    series = [rng.normal(size=length) for length in (30, 41, 50, 0)]
    series[1][7] = np.nan
    with pytest.warns(al.FitWarning):
        fits = AR.fit_many(series)
    assert fits.status.tolist() == ["converged", "invalid_data", "converged", "invalid_data"]
    assert fits.params["phi"][0] == pytest.approx(series[0][1:] @ series[0][:-1] / (series[0][:-1] ** 2).sum())
    assert "drop" not in fits[1].explain()


def test_what_would_reorder_or_drop_rows_is_refused(rng):
    y = rng.normal(size=40)
    fit = AR.fit(y)
    for attempt in [
        lambda: AR.fit(y, missing="drop"),
        lambda: AR.fit(y, frequency=np.ones(40)),
        lambda: AR.fit(y, weights=np.ones(40)),
        lambda: AR.fit(y, firth=True),
        lambda: AR.censored(at=1),
        lambda: GARCH.fit({"y": y, "backcast": 1.0}, restricted=["omega"]),
        lambda: fit.bootstrap(100),
        lambda: fit.bootstrap(100, cluster=np.arange(40) // 4),
        fit.bias_corrected,
        fit.check_information,
    ]:
        with pytest.raises(ValueError, match="state="):
            attempt()


@pytest.mark.parametrize(
    ("logpdf", "state", "message"),
    [
        (lambda y, mu: y - mu, 0.0, "must take 'state'"),
        (lambda y, state, mu: y - mu, 0.0, "must return a pair"),
        (lambda y, state, mu: (y - mu, jnp.stack([y, y])), 0.0, r"shape \(2,\), but the first state is of shape \(\)"),
        (lambda y, state, mu: (jnp.stack([y, mu]), y), 0.0, "must return one number"),
        (lambda y, state, mu: (jnp.arange(3.0)[state] - mu, mu), 0, "Begin with 0.0"),
        (lambda y, state, mu: (y - mu, y), lambda nu: nu, "takes 'nu'"),
        (lambda y, state, mu: (y - mu, y), lambda: None, "must return the first state"),
    ],
)
def test_a_mistake_in_the_recursion_is_named(logpdf, state, message):
    with pytest.raises(ValueError, match=message):
        al.Model(logpdf, {"mu": al.real()}, state=state).fit({"y": [1.0, 2.0]})


def test_a_first_state_from_the_response_is_conditioned_on():
    model = al.Model(autoregression, {"phi": al.real()}, state=lambda y: y / 2, response={"y": al.real()})
    y = np.array([1e4, 5e3 + 1, 2.5e3 - 1, 1.25e3])
    with pytest.raises(ValueError, match="does not depend on the response"):
        model.simulate({"phi": 0.5}, 10)
    fit = model.fit(y)
    assert abs(fit.bootstrap(20, "parametric", seed=0).se["phi"] / fit.se["phi"] - 1).max() < 0.5
