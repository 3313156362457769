"""Simplexes, orderings and covariances on their edges: one entry is concerned, and the others keep their answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import autolik as al

pytestmark = pytest.mark.filterwarnings("ignore::autolik.FitWarning")


def test_categories_that_were_never_seen():
    def ordinal(y, cuts):
        below = jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(cuts), jnp.ones(1)])
        return jnp.log(below[y + 1] - below[y])

    codes = np.array([[1, 2, 3], [0, 1, 2], [0, 2, 3], [1, 3, 3], [2, 2, 3]])
    y = np.repeat(codes, [10, 20, 30], 1)
    fits = al.Model(ordinal, {"cuts": al.ordered(3)}).fit_many(y)
    assert list(fits.status) == ["no_maximum", "no_maximum", "boundary", "no_maximum", "no_maximum"]
    share = (y[..., None] <= np.arange(3)).mean(1)
    share[(share == 0) | (share == 1)] = np.nan
    assert_allclose(fits.params["cuts"], np.log(share / (1 - share)), atol=1e-6)
    assert_allclose(fits.se["cuts"], (60 * share * (1 - share)) ** -0.5, rtol=1e-5)


def test_an_empty_cell_beside_a_fixed_weight():
    model = al.Model(lambda x, p: special.xlogy(x, p).sum(), {"p": al.simplex(4)})
    fit = model.fit([[10, 20, 30, 0]], fixed={"p[1]": 0.6})
    error = 0.4 * np.sqrt(0.25 * 0.75 / 40)
    assert fit.status == "boundary"
    assert_allclose([fit.params["p"], fit.se["p"]], [[0.1, 0.6, 0.3, 0], [error, 0, error, np.nan]], rtol=1e-5)


def test_ordered_means_that_meet_between_fixed_ones():
    model = al.Model(lambda x, mu: -jnp.sum((x - mu) ** 2) / 2, {"mu": al.ordered(4)})
    fits = model.fit_many([[[0, 4, 2, 7]], [[0, 4, 8, 7]]], fixed={"mu[0]": 0, "mu[3]": 7})
    assert (fits.status == "boundary").all()
    assert_allclose(fits.params["mu"], [[0, 3, 3, 7], [0, 4, 7, 7]], rtol=1e-7)
    assert_allclose(fits.se["mu"], [[0, 0.5**0.5, 0.5**0.5, 0], [0, 1, np.nan, 0]], rtol=1e-5)


def test_a_perfect_correlation_between_fixed_variances(rng):
    model = al.Model(
        lambda x, cov: stats.multivariate_normal.logpdf(x, jnp.zeros(2), cov + jnp.eye(2)), {"cov": al.covariance(2)}
    )
    fit = model.fit(2 * rng.normal(size=(50, 1)) + rng.normal(0, 0.3, (50, 2)), fixed={"cov[0,0]": 3, "cov[1,1]": 3})
    assert fit.status == "boundary"
    assert_allclose(fit.params["cov"], 3)
