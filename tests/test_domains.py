"""Every parameter domain, free and partly fixed, against closed forms."""

from itertools import product

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from densities import LOGISTIC, close, logistic_data, logistic_solution
from jax.scipy import special, stats

import autolik as al

MULTINOMIAL = al.Model(lambda x, p: special.xlogy(x, p).sum(), {"p": al.simplex(4)})
ORDERED_MEANS = al.Model(lambda x, mu: -0.5 * jnp.sum((x - mu) ** 2), {"mu": al.ordered(3)})
GAUSSIAN = al.Model(
    lambda x, mu, cov: stats.multivariate_normal.logpdf(x, mu, cov), {"mu": al.real(2), "cov": al.covariance(2)}
)


def test_simplex():
    p = np.array([0.1, 0.2, 0.3, 0.4])
    fit = MULTINOMIAL.fit([[4, 15, 10, 21], [6, 5, 20, 19]])
    assert fit.names == ["p[0]", "p[1]", "p[2]"]
    close(fit.params["p"], p, 1e-9)
    close(fit.crlb["p"], p * (1 - p) / 100)
    close(fit.cov, (np.diag(p) - np.outer(p, p))[:3, :3] / 100)
    close(fit.information, 100 * (np.diag(1 / p[:3]) + 1 / p[3]))


@pytest.mark.parametrize("counts", [[0, 20, 30, 50], [20, 0, 30, 50], [20, 30, 50, 0], [30, 70, 0, 0]])
def test_simplex_with_empty_cells(counts):
    with pytest.warns(al.FitWarning):
        fit = MULTINOMIAL.fit([counts])
    p = np.array(counts) / 100
    assert fit.status == "boundary"
    close(fit.params["p"], p, 1e-8)
    np.testing.assert_allclose(fit.crlb["p"], np.where(p > 0, p * (1 - p) / 100, np.nan), rtol=1e-5)


def test_simplex_with_one_weight_fixed():
    fit = MULTINOMIAL.fit([[10, 20, 30, 40]], fixed={"p[1]": 0.6})
    close(fit.params["p"], [0.05, 0.6, 0.15, 0.2], 1e-9)
    shares = np.array([1, 0, 3, 4]) / 8
    close(fit.crlb["p"], 0.4**2 * shares * (1 - shares) / 80)


def test_ordered(rng):
    x = rng.normal([-5, 1, 30], size=(25, 3))
    fit = ORDERED_MEANS.fit(x)
    close(fit.params["mu"], x.mean(0), 1e-9)
    close(fit.crlb["mu"], np.full(3, 1 / 25))
    held = ORDERED_MEANS.fit(x, fixed={"mu[1]": 20})
    close(held.params["mu"], [x[:, 0].mean(), 20, x[:, 2].mean()], 1e-9)


def test_ordered_means_that_are_out_of_order_are_pooled():
    with pytest.warns(al.FitWarning):
        fit = ORDERED_MEANS.fit([[0, 4, 2]])
    assert fit.status == "boundary"
    close(fit.params["mu"] + 1, [1, 4, 4], 1e-8)


def test_covariance(rng):
    x = rng.multivariate_normal([1, -2], [[2, 0.8], [0.8, 1]], 60)
    fit, cov = GAUSSIAN.fit(x), np.cov(x.T, bias=True)
    assert fit.names == ["mu[0]", "mu[1]", "cov[0,0]", "cov[1,0]", "cov[1,1]"]
    close(fit.params["cov"], cov, 1e-9)
    close(fit.crlb["mu"], np.diag(cov) / 60)
    close(fit.crlb["cov"], (cov**2 + np.outer(np.diag(cov), np.diag(cov))) / 60)
    close(GAUSSIAN.fit(x, fixed={"cov[1,0]": 0}).params["cov"], np.diag(x.var(0)), 1e-9)


@pytest.mark.parametrize("domain", [al.simplex(5), al.ordered(5), al.covariance(3)], ids=lambda d: type(d).__name__)
def test_any_entries_can_be_held_in_a_box_that_fills_the_domain(domain, rng):
    size = len(domain.entries())

    def inside(domain, count):
        low, high = domain.box()
        return rng.uniform(np.maximum(low, -2), np.minimum(high, 2), (count, size))

    value = domain.from_box(inside(domain, 1))
    for held in map(np.array, product([False, True], repeat=size)):
        holding, flat = domain.holding(held), domain.flatten(value)
        close(holding.from_box(holding.to_box(flat)), value, 1e-9)
        others = domain.flatten(holding.from_box(np.where(held, holding.to_box(flat), inside(holding, 50))))
        assert (others[:, held] == flat[:, held]).all()
        assert ((domain.box()[0] < domain.to_box(others)) & (domain.to_box(others) < domain.box()[1])).all()


def test_intervals_and_array_shapes(rng):
    def logpdf(x, inside, above, below, share, table):
        return -0.5 * jnp.sum((x - jnp.r_[inside, above, below, share, table.ravel()]) ** 2)

    params = {
        "inside": al.interval(-3, 8),
        "above": al.interval(100, np.inf),
        "below": al.interval(-np.inf, -2),
        "share": al.unit(),
        "table": al.positive((2, 2)),
    }
    x = rng.normal([5, 130, -7, 0.4, 1, 2, 3, 4], 0.1, (16, 8))
    fit = al.Model(logpdf, params).fit(x)
    assert fit.names == ["inside", "above", "below", "share", "table[0,0]", "table[0,1]", "table[1,0]", "table[1,1]"]
    assert fit.params["table"].shape == fit.se["table"].shape == (2, 2)
    close(np.concatenate([np.ravel(value) for value in fit.params.values()]), x.mean(0), 1e-9)
    close(np.diag(fit.cov), np.full(8, 1 / 16))
    assert fit.ci()["share"][0] == 0


def test_like_takes_labels_from_the_columns(rng):
    data = logistic_data(rng)
    frame = pd.DataFrame(data["x"], columns=["one", "age", "dose"])
    fit = LOGISTIC.fit(data | {"x": frame}, fixed={"beta[age]": 0})
    assert fit.names == ["beta[one]", "beta[age]", "beta[dose]"]
    close(fit.params["beta"], np.insert(logistic_solution(data["y"], data["x"][:, ::2])[0], 1, 0), 1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: al.interval(1, 1), "low < high"),
        (lambda: al.interval(0, np.nan), "low < high"),
        (lambda: al.interval("0", 1), "low < high"),
        (lambda: al.simplex(1), "at least 2"),
        (lambda: al.simplex((2, 3)), "one whole number"),
        (lambda: al.ordered(()), "one whole number"),
        (lambda: al.covariance(0), "at least 1"),
        (lambda: al.real(2.5), "whole number"),
        (lambda: al.real(2, like="x"), "not both"),
        (lambda: al.integers(0.5, 3), "whole numbers"),
        (lambda: MULTINOMIAL.fit([[1] * 4], start={"p": [0.3] * 4}), "sum to 1"),
        (lambda: MULTINOMIAL.fit([[1] * 4], fixed={"p[3]": 0.3}), "what the other weights leave"),
        (lambda: MULTINOMIAL.fit([[1] * 4], fixed={"p[0]": 0.7, "p[1]": 0.7}), "sum to 1"),
        (lambda: ORDERED_MEANS.fit([[1, 2, 3]], start={"mu": [3, 2, 1]}), "increasing order"),
        (lambda: ORDERED_MEANS.fit([[1, 2, 3]], fixed={"mu[0]": 3, "mu[2]": 1}), "increasing order"),
        (lambda: GAUSSIAN.fit([[1, 2]], start={"cov": [[1, 0.5], [0, 1]]}), "symmetric"),
        (lambda: GAUSSIAN.fit([[1, 2]], start={"cov": [[1, 2], [2, 1]]}), "positive definite"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
