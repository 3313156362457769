"""Censoring, truncation and normalisation, against mpmath and closed forms."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy import inf
from scipy import stats

import autolik as al
from autolik import models


def without_tails(model):
    """The same model, left to quadrature."""
    return al.Model(model.logpdf, model.params, response=model._declaration.response)


both_ways = pytest.mark.parametrize("way", [lambda model: model, without_tails], ids=["closed", "quadrature"])


def by_row(function, **columns):
    with jax.enable_x64(True):
        rows = {name: jnp.array(column, float) for name, column in columns.items()}
        return jax.tree.map(np.asarray, jax.jit(jax.vmap(lambda row: function(**row)))(rows))


@both_ways
def test_an_interval_far_in_the_tail_pulls_the_mean(way):
    exact = [-0.6, -0.1, 0.2, 0.5]
    fit = way(models.normal()).censored().fit({"low": [*exact, 60], "high": [*exact, 61]}, fixed={"sigma": 1})
    assert fit.status == "converged"
    assert (fit.params["mu"], fit.se["mu"]) == pytest.approx((12.00416342, 0.4472329601), rel=1e-9)


@both_ways
def test_ranges_keep_their_digits_and_derivatives(way):
    rows = [(1, 1), (-inf, inf), (-inf, -70), (90, inf), (-61, -60), (-1, 2), (0.3, 0.3 + 1e-13), (60, 60.001)]
    logpdf = way(models.normal()).censored().logpdf

    def value_and_bend(low, high):
        value = lambda sigma: logpdf(low=low, high=high, mu=0.0, sigma=sigma)  # noqa: E731
        return value(1.3), jax.hessian(value)(1.3)

    def exactly(low, high, order):
        def value(sigma):
            near, far = (mp.ncdf(end, 0, sigma) for end in ((high, low) if high < 0 else (-low, -high)))
            return mp.log(mp.npdf(low, 0, sigma) if low == high else near - far)

        with mp.workdps(50):
            return float(mp.diff(value, 1.3, order))

    low, high = np.transpose([*rows, (2, 1)])
    values, bends = by_row(value_and_bend, low=low, high=high)
    np.testing.assert_allclose(values[:-1], [exactly(*row, 0) for row in rows], rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(bends[:-1], [exactly(*row, 2) for row in rows], rtol=1e-9, atol=1e-9)
    assert np.isnan(values[-1])


def test_ranges_of_counts_include_their_ends():
    law, logpdf = stats.poisson(3), models.poisson().censored().logpdf
    expected = {
        (2, 2): law.logpmf(2),
        (-inf, 0): -3,
        (2, 4): np.log(law.pmf([2, 3, 4]).sum()),
        (1.5, 3.5): np.log(law.pmf([2, 3]).sum()),
        (60, inf): law.logsf(59),
        (2.2, 2.8): -inf,
        (2.5, 2.5): np.nan,
    }
    low, high = np.transpose(list(expected))
    found = by_row(lambda **row: logpdf(rate=3.0, **row), low=low, high=high)
    np.testing.assert_allclose(found, list(expected.values()), rtol=1e-11)


def test_a_truncated_model_can_be_censored():
    logpdf = models.exponential().truncated(low="entry").censored().logpdf
    rows = {"entry": [1, 9000, 2], "low": [4, 9001, -inf], "high": [inf, 9001, 6]}
    found = by_row(lambda **row: logpdf(rate=0.5, **row), **rows)
    law = stats.expon(scale=2)  # which forgets the time before entry
    np.testing.assert_allclose(found, [law.logsf(3), law.logpdf(1), law.logcdf(4)], rtol=1e-11)


def test_a_truncated_model_has_truncated_tails():
    spec, law = models.normal().truncated(low="entry", high=42)._declaration, stats.truncnorm(40, 42)
    x = [39, 40.01, 41, 43]
    for role in ("logpdf", "logcdf", "logsf"):
        found = by_row(lambda x, role=role: getattr(spec, role)(x=x, entry=40, mu=0.0, sigma=1.0), x=x)
        np.testing.assert_allclose(found, getattr(law, role)(x), rtol=1e-11, atol=1e-12)


@both_ways
def test_truncated_counts_include_their_ends(way):
    model, law = way(models.poisson()).truncated(0.5, 4), stats.poisson(3)
    assert model._declaration.response == {"x": al.integers(1, 4)}
    found = by_row(lambda x: jnp.exp(model.logpdf(x=x, rate=3.0)), x=np.arange(6))
    kept = law.pmf(np.arange(1, 5))
    np.testing.assert_allclose(found, [0, *kept / kept.sum(), 0], rtol=1e-11)


def test_a_truncated_negative_binomial_is_smooth_down_to_the_poisson():
    logpdf = models.negative_binomial().truncated(low=1).logpdf
    value, slope = by_row(
        lambda d: jax.jvp(lambda d: logpdf(x=2.0, mean=3.0, dispersion=d), (d,), (1.0,)), d=[0, 1e-12]
    )
    np.testing.assert_allclose(value, stats.poisson(3).logpmf(2) - np.log1p(-np.exp(-3)), rtol=1e-11)
    # The slope of a count's log-probability is ((x - mean)² - x) / 2.
    np.testing.assert_allclose(slope, -1 / 2 + 9 / 2 / np.expm1(3), rtol=1e-5)


def test_normalize_supplies_the_constant_or_else_nan():
    def kernel(x, power, edge, moves, floor):
        return jnp.where(x > 3 + moves * (edge - 1), -power * jnp.log(x), floor)

    params = {"power": al.positive(), "edge": al.real()}
    logpdf = al.Model(kernel, params, response={"x": al.positive()}, normalize=True).logpdf
    # A Pareto, a divergent integral, an edge that moves, and a jump that moves inside the support.
    rows = {"power": [3, 0.5, 3, 3], "moves": [0, 0, 1, 1], "floor": [-inf, -inf, -inf, -1]}
    found = by_row(lambda **row: logpdf(x=4.0, edge=1.0, **row), **rows)
    pareto, stepped = stats.pareto(2, scale=3).logpdf(4), -3 * np.log(4) - np.log(3 / np.e + 1 / 18)
    np.testing.assert_allclose(found, [pareto, np.nan, pareto, stepped], rtol=1e-9)


def line(x, mu):
    return -abs(x - mu).sum()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: al.Model(line, {"mu": al.real()}).censored(), "one scalar response"),
        (lambda: al.Model(line, {"mu": al.real()}, normalize=True), "one scalar response"),
        (lambda: al.Model(line, {"mu": al.real()}, response={"x": al.real()}, joint=True).truncated(0), "joint"),
        (lambda: models.multivariate_normal(2).truncated(0), "one scalar response"),
        (lambda: models.normal().truncated(2, 1), "no value of 'x'"),
        (lambda: models.poisson().truncated(1.2, 1.8), "no value of 'x'"),
        (lambda: models.normal().truncated(np.nan), "must be a number"),
        (lambda: models.normal().truncated("mu"), "not a parameter"),
        (lambda: models.normal().truncated("low").censored(), "already uses 'low'"),
    ],
)
def test_what_cannot_be_conditioned_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
