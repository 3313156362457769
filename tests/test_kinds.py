"""Combined and extended likelihoods, and priors with given values, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm, poisson
from scipy import stats

import autolik as al

WAITS = al.Model(
    lambda x, rate: jnp.log(rate) - rate * x,
    {"rate": al.positive()},
    response={"x": al.positive()},
    sample=lambda key, rate: jax.random.exponential(key) / rate,
)
COUNTS = al.Model(
    lambda k, rate, t=1.0: poisson.logpmf(k, rate * t),
    WAITS.params,
    response={"k": al.counts()},
    sample=lambda key, rate, t=1.0: (jax.random.exponential(key, (40,)).cumsum() < rate * t).sum(),
)
MEAN = al.Model(
    lambda y, mu: norm.logpdf(y, mu),
    {"mu": al.real()},
    response={"y": al.real()},
    sample=lambda key, mu: mu + jax.random.normal(key),
)
BOTH = al.combine(waits=WAITS, counts=COUNTS)
EVENTS = WAITS.extended(lambda size: size, params={"size": al.positive()})
SHRUNK = MEAN.with_prior(lambda mu, centre, sd=1.0: norm.logpdf(mu, centre, sd))


# Combined


def test_parts_share_a_parameter(rng):
    x, k, t = rng.exponential(0.5, 30), rng.poisson(5, 7), rng.uniform(2, 3, 7)
    data = {"waits": x, "counts": pd.DataFrame({"seen": k, "t": t})}
    fit = BOTH.fit(data, columns={"counts": {"k": "seen"}})
    rate = (30 + k.sum()) / (x.sum() + t.sum())
    assert fit.params["rate"] == pytest.approx(rate)
    assert fit.se["rate"] == pytest.approx(rate / np.sqrt(30 + k.sum()))
    assert fit.n == 37
    assert fit.loglik == pytest.approx(
        stats.expon.logpdf(x, 0, 1 / rate).sum() + stats.poisson.logpmf(k, rate * t).sum()
    )
    scores = np.r_[1 / rate - x, k / rate - t]
    assert fit.with_covariance("sandwich").se["rate"] == pytest.approx(np.linalg.norm(scores) * fit.se["rate"] ** 2)
    assert fit.with_covariance("expected").se["rate"] == pytest.approx((30 / rate**2 + t.sum() / rate) ** -0.5)
    bound = BOTH.crlb({"rate": 2}, {"waits": 30}, data={"counts": {"t": t}})
    assert bound["rate"] == pytest.approx(1 / (30 / 4 + t.sum() / 2))
    for kind, spread in [("parametric", fit.se["rate"]), ("rows", fit.with_covariance("sandwich").se["rate"])]:
        refits = fit.bootstrap(1000, kind, seed=0)
        assert (refits.n == 37).all()
        assert refits.params["rate"].std() == pytest.approx(spread, rel=0.12)


def test_a_batch_may_have_shared_parts_and_rows_that_do_not_count(rng):
    x, k = [rng.exponential(0.5, n) for n in (5, 9, 20)], np.array([np.nan, 3, 1, 2])
    x[1][0] = np.nan
    options = {"shared": {"counts": k}, "frequency": {"counts": [1, 2, 0, 1]}}
    fits = BOTH.fit_many({"waits": x}, missing="drop", **options)
    expected = [(np.isfinite(one).sum() + 8) / (np.nansum(one) + 3) for one in x]
    np.testing.assert_allclose(fits.params["rate"], expected)
    with pytest.raises(ValueError, match=r"'counts.k' has a missing value \(NaN\), first in row 2"):
        BOTH.fit({"waits": x[0], "counts": [1, 2, np.nan]})


def test_parts_of_a_batch_are_matched_by_label():
    waits, counts = pd.DataFrame({"g": [*"abab"], "x": [1, 2, 3, 4]}), pd.DataFrame({"g": [*"ba"], "k": [5, 1]})
    fits = BOTH.fit_many({"waits": waits, "counts": counts}, by="g")
    assert dict(zip(fits.index, fits.params["rate"], strict=True)) == pytest.approx({"a": 3 / 5, "b": 1})
    with pytest.raises(ValueError, match="the same labels"):
        BOTH.fit_many({"waits": waits, "counts": counts.assign(g=[*"ca"])}, by="g")


def test_regressions_that_share_coefficients_are_one_regression(rng):
    frame = pd.DataFrame({"age": rng.normal(size=60), "site": np.resize([*"abc"], 60), "y": rng.normal(size=60)})
    linear, formula = al.models.linear_regression(), {"x": "~ age + site"}
    model, data = al.combine(early=linear, late=linear), {"early": frame[:25], "late": frame[25:]}
    fit = model.fit(data, columns=dict.fromkeys(data, formula), restricted=["beta"])
    x = np.column_stack([np.ones(60), frame.age, frame.site == "b", frame.site == "c"])
    beta, squares = np.linalg.lstsq(x, frame.y)[:2]
    assert fit.names[1] == "beta[age]"
    np.testing.assert_allclose(fit.params["beta"], beta, atol=1e-8)
    assert fit.params["sigma"] ** 2 == pytest.approx(squares[0] / 56)
    with pytest.raises(ValueError, match="the same columns"):
        model.fit(data, columns={"early": formula, "late": {"x": "~ site + age"}})


def test_series_can_be_parts(rng):
    series = al.Model(lambda y, state, mu: (norm.logpdf(y, mu * state), y), MEAN.params, state=0.0)
    first, second = rng.normal(size=20), rng.normal(size=33)
    fit = al.combine(guess=MEAN, first=series, second=series).fit({"guess": 0.7, "first": first, "second": second})
    precision = 1 + sum((y[:-1] ** 2).sum() for y in (first, second))
    assert fit.params["mu"] == pytest.approx((0.7 + sum(y[1:] @ y[:-1] for y in (first, second))) / precision)
    assert fit.se["mu"] == pytest.approx(precision**-0.5)
    with pytest.raises(ValueError, match="guess has only one"):
        fit.with_covariance("sandwich")


# Extended


def test_the_number_of_rows_is_poisson(rng):
    x = rng.exponential(0.5, 40)
    fit = EVENTS.fit(x)
    assert fit.params == pytest.approx({"rate": 1 / x.mean(), "size": 40})
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(40, 40) + stats.expon.logpdf(x, 0, x.mean()).sum())
    for kind in ("observed", "expected", "sandwich", "opg"):
        assert fit.with_covariance(kind).se["size"] == pytest.approx(np.sqrt(40))
    assert EVENTS.crlb({"rate": 2, "size": 50}) == pytest.approx({"rate": 4 / 50, "size": 50})
    assert EVENTS.fit(x, frequency=np.full(40, 1000)).params["size"] == pytest.approx(40_000)
    weighted = EVENTS.fit(x, weights=x)
    assert (weighted.params["size"], weighted.se["size"]) == pytest.approx((x.sum(), np.linalg.norm(x)))
    np.testing.assert_allclose(fit.residuals(), stats.norm.ppf(stats.expon.cdf(x, 0, x.mean())), atol=1e-6)
    for kind in ("rows", "parametric"):
        refits = fit.bootstrap(1000, kind, seed=0)
        np.testing.assert_allclose(refits.params["size"], refits.n, rtol=1e-6)
        assert (refits.n.mean(), refits.n.var()) == pytest.approx((40, 40), rel=0.15)


def test_an_empty_dataset_says_something_too():
    model = al.combine(events=WAITS.extended(lambda rate: rate / 2), counts=COUNTS)
    assert EVENTS.loglik({"rate": 1, "size": 3}, []) == pytest.approx(-3)
    assert model.fit({"events": [], "counts": 3}).params["rate"] == pytest.approx(2)
    toys = model.simulate({"rate": 2}, {"counts": 20}, datasets=200, seed=0)
    counts, sums = np.array([[len(x), x.sum()] for x in toys["events"]]).T
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.1)
    expected = (2 * counts + toys["counts"].sum(1)) / (sums + 20.5)
    np.testing.assert_allclose(model.fit_many(toys).params["rate"], expected, rtol=1e-7)
    with pytest.warns(al.FitWarning):
        nothing = EVENTS.fit_many([[], []], fixed={"rate": 1})
    assert nothing.status.tolist() == ["boundary"] * 2
    assert nothing.params["size"].tolist() == [0, 0]


def test_a_study_draws_the_number_of_rows():
    rows = al.study(EVENTS, {"rate": 2, "size": 40}, replicates=1000, seed=0).to_frame().set_index("parameter")
    assert rows.loc["size", "crlb"] == pytest.approx(40)
    assert rows.loc["size", "variance"] == pytest.approx(40, rel=0.15)


# Priors


def test_a_prior_is_given_one_value_for_all_datasets_or_one_for_each(rng):
    y, centre = pd.DataFrame(rng.normal(size=(3, 4)), index=[*"abc"]), np.array([5.0, -2, 9])
    shuffled = pd.Series(centre, y.index)[::-1]
    fits = SHRUNK.fit_many({"y": y}, given={"centre": shuffled, "sd": 0.5})
    np.testing.assert_allclose(fits.params["mu"], (y.sum(axis=1) + 4 * centre) / 8)
    np.testing.assert_allclose(fits.loglik, stats.norm.logpdf(y, fits.params["mu"][:, None]).sum(1))
    np.testing.assert_allclose(fits[1:].test({"mu": 0}, "lr").statistic, 8 * fits.params["mu"][1:] ** 2)
    one = SHRUNK.fit(y.loc["a"], given={"centre": 5})
    assert one.params["mu"] == pytest.approx((y.loc["a"].sum() + 5) / 5)
    refits = one.bootstrap(2000, "parametric", seed=0).params["mu"]
    assert refits.mean() == pytest.approx((4 * one.params["mu"] + 5) / 5, abs=0.04)
    with pytest.warns(al.FitWarning):
        gap = SHRUNK.fit_many({"y": y}, given={"centre": [1, np.nan, 2], "sd": 0.5})
    assert gap.status.tolist() == ["converged", "invalid_data", "converged"]


def test_given_values_reach_dask_blocks(rng):
    array = pytest.importorskip("dask.array")
    y, centre = rng.normal(size=(6, 4)), np.arange(6.0)
    fits = SHRUNK.fit_many(array.from_array(y, (2, 4)), given={"centre": centre, "sd": 0.5})
    np.testing.assert_allclose(fits.params["mu"], (y.sum(1) + 4 * centre) / 8)
    for some in (fits[4:], fits):
        np.testing.assert_allclose(some.test({"mu": 0}, "lr").statistic, 8 * some.params["mu"] ** 2)


def test_priors_add_up_and_one_that_parts_share_counts_once():
    model = MEAN.with_prior(lambda mu: -(mu**2) / 2)
    both = al.combine(first=model, second=model).with_prior(lambda mu, at: -((mu - at) ** 2) / 2)
    assert both.fit({"first": [1, 2], "second": [3]}, given={"at": 4}).params["mu"] == pytest.approx(10 / 5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SHRUNK.fit([1, 2]), "takes 'centre'.*given="),
        (lambda: SHRUNK.fit([1, 2], given={"centre": 1, "center": 1}), "given names 'center'"),
        (lambda: SHRUNK.fit([1, 2], given={"centre": np.nan}), "missing value"),
        (lambda: SHRUNK.fit_many(np.ones((3, 2)), given={"centre": [1, 2]}), "must return one number"),
        (lambda: MEAN.fit([1, 2], given={"centre": 1}), "has none"),
        (lambda: MEAN.with_prior(lambda nu: nu), "takes 'nu'"),
        (lambda: al.estimate(SHRUNK, np.ones(2), {"mu": 0}), "Only fit and fit_many"),
        (lambda: al.combine(a=MEAN, b=al.Model(MEAN.logpdf, {"mu": al.unit()})), "another domain"),
        (lambda: al.combine(a=MEAN, b=al.Model(lambda mu, x: x * mu, {"x": al.real()})), "but data in"),
        (lambda: al.combine(a=BOTH), "itself combined"),
        (lambda: BOTH.fit([1, 2]), "must map the names of parts"),
        (lambda: BOTH.fit({"waits": [1, 2]}), "in counts: this part has no data"),
        (lambda: BOTH.fit({"waits": [1, -2], "counts": [1]}), "in waits, 'x' is not positive"),
        (lambda: BOTH.simulate({"rate": 1}, 10), "n must map"),
        (lambda: BOTH.fit({"waits": [1], "counts": [1]}, firth=True), "combined"),
        (lambda: BOTH.truncated(1), r"before combine\(\)"),
        (lambda: EVENTS.simulate({"rate": 1, "size": 3}, 10), "draws its own number"),
        (lambda: EVENTS.fit([1, 2], firth=True), "extended"),
        (lambda: EVENTS.fit([1, 2], restricted=["rate"]), "extended"),
        (lambda: WAITS.extended(lambda size: size), "takes 'size'"),
        (lambda: WAITS.extended(lambda rate: rate, {"size": al.positive()}), "params names 'size'"),
        (lambda: WAITS.fit([]), "no rows"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
