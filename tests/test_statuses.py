"""Each status is true, whatever the units and with no start. Each test stands for a kind of fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from jax.scipy.special import gammaln, log_ndtr
from numpy.testing import assert_allclose
from scipy import optimize
from scipy import stats as scipy_stats

import autolik as al
from autolik._core.objective import Term
from benchmarks import awkward

pytestmark = pytest.mark.filterwarnings("ignore::autolik.FitWarning")

REAL, POSITIVE = al.real(), al.positive()
NORMAL = al.Model(lambda x, mu, sigma: stats.norm.logpdf(x, mu, sigma), {"mu": REAL, "sigma": POSITIVE})
LAPLACE = al.Model(lambda x, loc, scale: stats.laplace.logpdf(x, loc, scale), {"loc": REAL, "scale": POSITIVE})
POISSON_LINE = al.Model(lambda y, x, a, b: y * (a + b * x) - jnp.exp(a + b * x), {"a": REAL, "b": REAL})
LOGISTIC = al.Model(lambda y, x, beta: y * (x @ beta) - jax.nn.softplus(x @ beta), {"beta": al.real(like="x")})
UNITS = 10.0 ** np.arange(-12, 13, 3)


def numbers(text):
    return np.array(text.split(), float)


def gev(x, loc, scale, shape):
    z = jnp.log1p(shape * (x - loc) / scale)
    return -jnp.log(scale) - (1 + 1 / shape) * z - jnp.exp(-z / shape)


def weibull(x, shape, scale):
    return jnp.log(shape / scale) + (shape - 1) * jnp.log(x / scale) - (x / scale) ** shape


def negative_binomial(y, mean, alpha):
    size = 1 / alpha
    choose = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
    return choose + y * jnp.log(alpha * mean) - (y + size) * jnp.log1p(alpha * mean)


# Finding the maximum. Decimals are solutions to 30 digits.


def test_gev_with_no_start_in_any_units_and_with_offsets():
    floods = numbers("612 655 701 730 768 804 851 890 944 1010 1085 1190 1340 1575 2110")
    offsets = np.resize([0, 1e6, -1e11], len(UNITS))
    model = al.Model(gev, {"loc": REAL, "scale": POSITIVE, "shape": REAL})
    fits = model.fit_many((floods + offsets[:, None]) * UNITS[:, None])
    assert fits.converged.all()
    assert_allclose(fits.params["loc"] / UNITS - offsets, 807.1451337, rtol=1e-6)
    assert_allclose(fits.params["shape"], 0.4016020524, rtol=1e-6)
    assert_allclose(fits.se["scale"] / UNITS, 54.81103239, rtol=1e-5)


def test_weibull_in_any_units():
    x = numbers(".8 1.3 1.9 2.4 3.1 3.7 4.6 6.2") * UNITS[:, None]
    fits = al.Model(weibull, {"shape": POSITIVE, "scale": POSITIVE}).fit_many(x)
    assert_allclose(fits.params["scale"] / UNITS, 3.392087166, rtol=1e-8)
    assert_allclose(fits.se["shape"], 0.5259420669, rtol=1e-5)


def test_covariates_with_offsets_up_to_timestamps():
    origins = np.array([0, 2017, 738_000, 1.7e9])
    y = np.tile(numbers("2 3 6 7 8 9 12 15"), (4, 1))
    fits = POISSON_LINE.fit_many({"y": y, "x": origins[:, None] + np.arange(8)})
    assert fits.converged.all()
    assert_allclose(fits.params["b"], 0.2376651394, rtol=1e-6)
    assert_allclose(fits.se["b"], 0.06048401435, rtol=1e-5)


def test_a_full_newton_step_that_overflows():
    fit = POISSON_LINE.fit({"y": [1200, 1900, 3100, 5200, 8100], "x": np.arange(5)})
    assert_allclose([fit.params["b"], fit.se["b"]], [0.4808320077, 0.005820964039], rtol=1e-6)


def test_a_start_at_a_stationary_point():
    x = numbers("-.9 -.3 .1 .3 .5 .7 .9 1.2 1.5 1.9 2.6 3.8")
    model = al.Model(
        lambda x, a, loc, scale: stats.norm.logpdf(x, loc, scale) + log_ndtr(a * (x - loc) / scale),
        {"a": REAL, "loc": REAL, "scale": POSITIVE},
    )
    fit = model.fit(x, start={"a": 0, "loc": x.mean(), "scale": x.std()})
    assert_allclose([fit.params["a"], fit.se["a"]], [3.25840905, 3.126968998], rtol=1e-5)


def test_a_start_on_a_plateau():
    model = al.Model(lambda y, t, k: stats.norm.logpdf(y, jnp.exp(-k * t), 0.1), {"k": POSITIVE})
    fits = model.fit_many({"y": np.full((len(UNITS), 3), 0.5), "t": np.tile(UNITS[:, None], 3)})
    assert_allclose(fits.params["k"], np.log(2) / UNITS, rtol=1e-7)


def test_a_kink_in_the_formula_at_the_start():
    model = al.Model(lambda y, a: a * y - jnp.clip(a, 0) - jnp.log1p(jnp.exp(-abs(a))), {"a": REAL})
    assert_allclose(model.fit_many([[1, 0, 0, 0], [1, 1, 0, 0]]).params["a"], [-np.log(3), 0], atol=1e-9)


def test_restarts_find_the_highest_of_several_maxima():
    x = numbers("-20.1 -19.9 0 0.1 30 30.1 30.2 29.9")
    model = al.Model(lambda x, loc: stats.cauchy.logpdf(x, loc), {"loc": REAL})
    best = optimize.minimize_scalar(lambda loc: -scipy_stats.cauchy.logpdf(x, loc).sum(), (29, 30, 31)).x
    assert abs(model.fit(x, start={"loc": 0}).params["loc"]) < 1
    assert_allclose(model.fit(x, start={"loc": 0}, restarts=12).params["loc"], best, rtol=1e-7)


# Saying why there is none


def test_boundary_of_a_formula_that_is_noise_near_it():
    y = numbers("3 4 4 5 5 5 6 4 5 4") + np.array([[0], [1000]])
    fits = al.Model(negative_binomial, {"mean": POSITIVE, "alpha": POSITIVE}).fit_many(y)
    assert (fits.status == "boundary").all()
    assert (fits.params["alpha"] == 0).all()
    assert np.isnan(fits.se["alpha"]).all()
    assert_allclose(fits.params["mean"], y.mean(1), rtol=1e-8)
    assert_allclose(fits.se["mean"], np.sqrt(y.mean(1) / 10), rtol=1e-4)
    assert_allclose(fits.loglik, scipy_stats.poisson.logpmf(y, y.mean(1, keepdims=True)).sum(1), rtol=1e-6)
    assert "alpha = 0" in fits[0].explain()


def test_boundary_at_either_declared_bound():
    model = al.Model(lambda x, mu: stats.norm.logpdf(x, mu), {"mu": al.interval(0, 2)})
    fits = model.fit_many([[1.9, 2.4, 3.1], [-3, 1, 0], [1.9, 1.999, 2.098]])
    assert list(fits.status) == ["boundary", "boundary", "converged"]
    assert_allclose(fits.params["mu"], [2, 0, 1.999], rtol=1e-9)


def test_a_kink_and_an_edge_of_the_support():
    x = numbers("2.3 2.6 3.1 3.9 5.4 9.7 11")
    fits = LAPLACE.fit_many(x * UNITS[:, None])
    assert (fits.status == "nonregular").all()
    assert np.isnan(fits.se["loc"]).all()
    assert_allclose(fits.params["loc"], 3.9 * UNITS, rtol=1e-8)
    assert_allclose(fits.se["scale"], abs(x - 3.9).mean() / np.sqrt(7) * UNITS, rtol=1e-5)
    assert "in loc" in fits[0].explain()

    pareto = al.Model(
        lambda x, shape, low: stats.pareto.logpdf(x, shape, scale=low), {"shape": POSITIVE, "low": POSITIVE}
    )
    fit = pareto.fit(x)
    assert fit.status == "nonregular"
    assert_allclose([fit.params["low"], fit.params["shape"]], [2.3, 1 / np.log(x / 2.3).mean()], rtol=1e-8)


def test_least_absolute_deviations_reach_the_linear_programs_answer():
    rng = np.random.default_rng(0)
    x, y = np.column_stack([np.ones(21), rng.normal(size=(21, 2))]), rng.laplace(size=21)
    limits = [(None, None)] * 3 + [(0, None)] * 42
    best = optimize.linprog(
        np.r_[np.zeros(3), np.ones(42)], A_eq=np.c_[x, np.eye(21), -np.eye(21)], b_eq=y, bounds=limits
    )
    fit = al.Model(lambda y, x, beta: -abs(y - x @ beta), {"beta": al.real(3)}).fit({"y": y, "x": x})
    assert fit.status == "nonregular"
    assert_allclose(fit.params["beta"], best.x[:3], atol=1e-7)


def test_separation_and_collinearity_concern_only_their_own_coefficients():
    group, t = numbers("0 0 0 0 0 0 1 1 1"), numbers(".1 .4 .7 1.1 1.3 1.8 2.2 2.9 3")
    y = numbers("0 1 0 0 1 0 1 1 1")
    separated = LOGISTIC.fit({"y": y, "x": np.column_stack([np.ones(9), group])})
    assert separated.status == "no_maximum"
    assert_allclose(separated.params["beta"], [-np.log(2), np.nan], rtol=1e-7)
    assert_allclose(separated.se["beta"], [np.sqrt(3 / 4), np.nan], rtol=1e-5)
    assert_allclose(separated.loglik, 2 * np.log(1 / 3) + 4 * np.log(2 / 3), rtol=1e-9)
    assert "runs away in beta[1]" in separated.explain()

    collinear = LOGISTIC.fit({"y": y, "x": np.column_stack([np.ones(9), t, 1.8 * t + 32, t**2])})
    reduced = LOGISTIC.fit({"y": y, "x": np.column_stack([np.ones(9), t, t**2, np.zeros(9)])}, fixed={"beta[3]": 0})
    assert collinear.status == "singular"
    assert_allclose(collinear.se["beta"], [np.nan] * 3 + [reduced.se["beta"][2]], rtol=1e-5)
    assert "identify beta[0], beta[1], beta[2]:" in collinear.explain()


def test_collinear_columns_with_a_large_offset_all_lose_their_estimates():
    rng = np.random.default_rng(2)
    t, other = rng.normal(size=(2, 3, 40))
    t += [[0], [1e3], [1e5]]
    fits = LOGISTIC.fit_many({"y": rng.random(t.shape) < 0.5, "x": np.stack([t**0, t, 1.8 * t + 32, other], -1)})
    assert (fits.status == "singular").all()
    assert (np.isnan(fits.params["beta"]) == [True, True, True, False]).all()


def test_separation_is_seen_from_a_start_where_the_score_has_rounded_to_zero():
    model = al.Model(lambda y, b: y * b - jax.nn.softplus(b), {"b": REAL})
    assert (model.fit_many(np.ones((5, 4)), start={"b": [0, 30, 38, 60, 900]}).status == "no_maximum").all()


def test_separation_in_a_formula_that_makes_zero_times_infinity():
    def logpdf(y, x, a, b):
        p = jax.nn.sigmoid(a + b * x)
        return y * jnp.log(p) + (1 - y) * jnp.log(1 - p)

    x = numbers("-9 -2 -0.1 0.1 3 40")
    assert al.Model(logpdf, {"a": REAL, "b": REAL}).fit({"y": x > 0, "x": x}).status == "no_maximum"


def test_a_curved_ridge_is_singular():
    x = np.random.default_rng(1).normal([[0.2], [5], [1000]], size=(3, 10))
    model = al.Model(
        lambda x, a, b, sigma: stats.norm.logpdf(x, a * b, sigma), {"a": REAL, "b": REAL, "sigma": POSITIVE}
    )
    fits = model.fit_many(x)
    assert (fits.status == "singular").all()
    assert np.isnan([fits.params["a"], fits.params["b"]]).all()
    assert_allclose(fits.se["sigma"], x.std(1) / np.sqrt(20), rtol=1e-5)


def test_poles():
    fits = NORMAL.fit_many(np.tile(np.r_[0, 4.2 * UNITS][:, None], 5))
    assert (fits.status == "no_maximum").all()
    assert np.isnan([fits.params["sigma"], fits.loglik]).all()
    assert "without limit" in fits[1].explain()
    shifted = al.Model(
        lambda x, shape, scale, loc: weibull(x - loc, shape, scale), {"shape": POSITIVE, "scale": POSITIVE, "loc": REAL}
    )
    assert shifted.fit(numbers("5.02 5.05 5.2 5.4 5.9 6.8 8.5 13")).status == "no_maximum"


def test_bad_datasets_get_a_status_and_one_warning():
    model = al.Model(lambda x, mean: -jnp.log(mean) - x / mean + 0 * jnp.log(x), {"mean": POSITIVE})
    with pytest.warns(al.FitWarning, match="1 converged, 2 bad_start, 2 invalid_data") as caught:
        fits = model.fit_many([[1, 3], [1, 3], [1, np.nan], [], [1, 2]], start={"mean": [1, -1, 1, 1, np.nan]})
    assert len(caught) == 1
    assert_allclose(fits.params["mean"], [2, np.nan, np.nan, np.nan, np.nan])
    nowhere = al.Model(weibull, {"shape": POSITIVE, "scale": POSITIVE}).fit([1, -2])
    assert nowhere.status == "bad_start"
    assert "support" in nowhere.explain()


@pytest.mark.parametrize("family", awkward.FAMILIES)
def test_small_awkward_datasets_pass_an_independent_check(family):
    statuses, wrong = awkward.check(family, 400, seed=1)
    assert statuses["converged"] > 250
    assert len(statuses) > 1
    assert not any(wrong.values())


def test_a_bound_that_makes_another_parameter_irrelevant_gives_it_no_estimate(rng):
    def logpdf(y, mean, alpha):
        choose = gammaln(y + 1 / alpha) - gammaln(1 / alpha)
        return choose + y * jnp.log(alpha * mean) - (y + 1 / alpha) * jnp.log1p(alpha * mean)

    start = {name: rng.lognormal(0, 2, 200) for name in ("mean", "alpha")}
    fits = al.Model(logpdf, dict.fromkeys(start, POSITIVE)).fit_many(np.zeros((200, 6)), start=start)
    assert np.isnan(fits.params["alpha"]).all()
    assert (fits.status == "singular").all()


@pytest.mark.parametrize("domain", [REAL, POSITIVE])
def test_a_circular_ridge_is_singular_from_any_start(domain, rng):
    x = rng.normal(size=(120, 10))
    x += rng.choice([0.003, 0.2, 5, 1000], (120, 1)) - x.mean(1, keepdims=True)
    start = {name: rng.lognormal(size=120) for name in "ab"}
    model = al.Model(lambda x, a, b: stats.norm.logpdf(x, a**2 + b**2), dict.fromkeys(start, domain))
    assert (model.fit_many(x, start=start).status == "singular").all()


# No unit decides a status

EXTREMES = 10.0 ** np.array([-140, -80, -30, 0, 30, 80, 140])
SPREAD = numbers("2.3 2.6 3.1 3.9 5.4 9.7 11")


def test_statuses_in_extreme_units():
    units, start = EXTREMES[:, None], {"loc": 0, "scale": 3 * EXTREMES}
    kinked = LAPLACE.fit_many((SPREAD - 3.9) * units, start=start)
    assert (kinked.status == "nonregular").all()
    assert_allclose(kinked.se["scale"] / EXTREMES, abs(SPREAD - 3.9).mean() / np.sqrt(7), rtol=1e-5)
    assert (LAPLACE.fit_many(0 * SPREAD * units, start=start).status == "no_maximum").all()
    start = {"mu": 0, "sigma": 3 * EXTREMES}
    assert_allclose(NORMAL.fit_many(SPREAD * units, start=start).params["sigma"] / EXTREMES, SPREAD.std(), rtol=1e-7)
    assert (NORMAL.fit_many(SPREAD**0 * units, start=start).status == "no_maximum").all()


def test_statuses_under_extreme_frequencies():
    times, x = numbers("1 2 1 1 3 1 2"), np.tile(SPREAD, (7, 1))
    repeated, frequency = np.repeat(SPREAD, times.astype(int)), EXTREMES[:, None] * times
    fits = NORMAL.fit_many(x, frequency=frequency)
    assert_allclose(fits.se["mu"], repeated.std() / np.sqrt(11 * EXTREMES), rtol=1e-5)
    assert_allclose(fits.loglik / EXTREMES, scipy_stats.norm.logpdf(repeated, repeated.mean(), repeated.std()).sum())
    fits = LAPLACE.fit_many(x, frequency=frequency)
    assert (fits.status == "nonregular").all()
    assert_allclose(fits.se["scale"], abs(repeated - 5.4).mean() / np.sqrt(11 * EXTREMES), rtol=1e-5)


def test_a_rate_with_no_waiting_time_is_a_pole_and_not_an_edge():
    fits = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": POSITIVE}).fit_many([[0, 0], [1e-80, 3e-80]])
    assert list(fits.status) == ["no_maximum", "converged"]


def test_many_groups_take_no_more_steps_and_each_may_run_away(rng):
    # All coordinates are correlated, so their jitter adds up as that of a thousand independent ones would.
    x = 5 + rng.normal(size=(200, 48))
    fit = al.Model(lambda y, x, beta: -((y - x @ beta) ** 2) / 2, {"beta": al.real(48)}).fit({"y": x[:, 0], "x": x})
    assert fit.converged
    assert fit.iterations < 8
    group, y = np.arange(80) // 2, np.repeat(np.arange(40) % 4 == 0, 2) * 3.0
    fit = al.Model(lambda y, g, mu: y * mu[g] - jnp.exp(mu[g]), {"mu": al.real(40)}).fit({"y": y, "g": group})
    assert fit.status == "no_maximum"
    assert_allclose(fit.params["mu"], np.where(y[::2] > 0, np.log(3), np.nan), rtol=1e-6)


# What could not be computed is no property of the likelihood


def test_a_derivative_that_is_nan_makes_neither_a_kink_nor_a_pole():
    spoilt = jax.custom_jvp(lambda value: value)
    spoilt.defjvp(lambda values, tangents: (values[0], tangents[0] * jnp.nan))
    model = al.Model(lambda x, mu, sigma: stats.norm.logpdf(x, spoilt(mu), sigma), {"mu": REAL, "sigma": POSITIVE})
    assert (model.fit_many(SPREAD * EXTREMES[2:5, None]).status == "not_converged").all()


def test_a_value_that_could_not_be_computed_is_no_edge(monkeypatch):
    def fit():
        model = al.Model(lambda x, mu: jnp.where(mu < 2, -((x - mu) ** 2), jnp.nan), {"mu": REAL})
        return model.fit(SPREAD, start={"mu": 0})

    def failing(term, point, measure=Term.value_and_noise):
        value, noise = measure(term, point)
        return value, jnp.where(jnp.isnan(value), jnp.inf, noise)

    assert fit().status == "nonregular"
    monkeypatch.setattr(Term, "value_and_noise", failing)
    assert fit().status == "not_converged"


# Errors beside a kink


def test_a_broken_line_allows_for_its_unknown_break(rng):
    t = np.arange(30.0)
    y = rng.normal(1 + 0.2 * t + 0.6 * np.maximum(t - 15, 0), 1, (12, 30))
    start = {"a": 1, "b": 0.2, "c": 0.6, "at": 15.3}
    model = al.Model(
        lambda y, t, a, b, c, at: stats.norm.logpdf(y, a + b * t + c * jnp.maximum(t - at, 0)),
        dict.fromkeys(start, REAL),
    )
    fits = model.fit_many({"y": y}, shared={"t": t}, start=start)
    kinked = fits[fits.status == "nonregular"]
    assert len(kinked)
    for fit in kinked:
        at, errors = round(fit.params["at"]), []
        for beyond in (t >= at, t > at):  # the Gauss-Newton errors on each side of the kink
            design = np.column_stack([t**0, t, (t - at) * beyond, beyond])
            errors.append(np.sqrt(np.linalg.inv(design.T @ design)[1, 1]))
        assert 0.97 * min(errors) < fit.se["b"] < 1.03 * max(errors)


def test_what_moves_with_a_sharp_kink_has_no_error(rng):
    def asymmetric_laplace(x, loc, scale, skew):
        z = (x - loc) / scale
        return -jnp.log(scale * (skew + 1 / skew)) - jnp.where(z > 0, z * skew, -z / skew)

    model = al.Model(asymmetric_laplace, {"loc": REAL, "scale": POSITIVE, "skew": POSITIVE})
    fit = model.fit(rng.laplace(size=201), start={"loc": 0, "scale": 1, "skew": 1})
    assert fit.status == "nonregular"
    assert np.isnan(fit.se["skew"])  # given loc, it would be too small by a factor of 1.4
    assert_allclose(fit.se["scale"], fit.params["scale"] / np.sqrt(201), rtol=0.05)


# Advice


def test_firth_is_advised_only_where_it_can_be_used():
    data = {"y": [0, 1, 0, 1, 1], "x": [[1, 0], [1, 0], [1, 0], [1, 1], [1, 1]]}
    ready = al.models.logistic_regression()
    assert "firth=True overcomes." in ready.fit(data).explain()
    assert ready.fit(data, firth=True).converged
    assert "firth" not in ready.fit(data, weights=[1, 2, 1, 2, 1]).explain()
    assert "once the model has a response=" in LOGISTIC.fit(data).explain()
    assert LOGISTIC.fit(data, fixed={"beta[1]": 3}).converged
