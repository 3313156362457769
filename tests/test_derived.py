"""Functions of the parameters: how their given values are read, and long results."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import autolik as al
from autolik._compiler import graph
from autolik._quantities.quantity import Quantity

SQUARES = al.Model(lambda y, x, beta: -((y - x @ beta) ** 2) / 2, {"beta": al.real(like="x")})
CATEGORIES = al.Model(lambda y, p: jnp.log(p[y]), {"p": al.simplex(3)}, response={"y": al.integers(0, 2)})
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 3)), RNG.normal(size=(3, 40))
BETA, COV = np.linalg.lstsq(X, Y.T)[0].T, np.linalg.inv(X.T @ X)


@pytest.fixture(scope="module")
def fits():
    return SQUARES.fit_many({"y": Y}, shared={"x": X})


@pytest.fixture(scope="module")
def fit():
    return SQUARES.fit(pd.DataFrame(X, columns=list("abc")).assign(y=Y[0]), columns={"x": list("abc")})


def test_a_value_as_long_as_the_batch(fits):
    c = np.array([1.0, -1, 0])
    with pytest.raises(ValueError, match=r"close over it.*label it"):
        fits.derive(lambda beta, c: jnp.sum(c * beta), c=c)
    with pytest.raises(ValueError, match="one value for all 3 datasets or one for each"):
        fits.derive(lambda beta, x: x @ beta, x=X[:3])
    assert_allclose(fits.derive(lambda beta, c: c @ beta, c=c).value, BETA @ c)
    assert_allclose(fits.derive(lambda beta, c, z: c @ beta + z, c=c, z=c).value, BETA @ c + c)
    for rows in (xr.DataArray(X[:3], dims=["dataset", "column"]), pd.DataFrame(X[:3], index=fits.index)):
        assert_allclose(fits.derive(lambda beta, x: x @ beta, x=rows).value, (X[:3] * BETA).sum(1))


def test_given_values_are_aligned_to_a_parameters_entries(fit):
    contrast = fit.derive(lambda beta, c: c @ beta, c=pd.Series({"c": 2, "a": 1, "b": 0}))
    assert_allclose(contrast.value, BETA[0] @ [1, 0, 2])
    rows = pd.DataFrame(X[:2], columns=list("abc"))[list("cab")]
    assert_allclose(fit.derive(lambda beta, x: x @ beta, x=rows).value, X[:2] @ BETA[0])
    with pytest.raises(ValueError, match="but not 'b'"):
        fit.derive(lambda beta, c: c @ beta, c=pd.Series({"c": 2, "a": 1, "d": 0}))


@pytest.mark.parametrize("closed_over", [False, True])
def test_a_long_result(fits, closed_over):
    x = RNG.normal(size=(200_000, 3))
    found = fits.derive(lambda beta: x @ beta) if closed_over else fits.derive(lambda beta, x: x @ beta, x=x)
    assert_allclose(found.value, BETA @ x.T, atol=1e-9)
    assert_allclose(found.se[1], np.sqrt((x @ COV * x).sum(1)))


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, beta, x: xp.exp(x @ beta) / (1 + x[:, 0] ** 2),
        lambda xp, beta, x: (xp.column_stack([x[:, 1], x[:, 0] * beta[2]]) * beta[:2]).sum(1),
        lambda xp, beta, x: beta[:, None] * x.T,
        lambda xp, beta, x: beta[(x[:, 0] > 0).astype(int)] + (x - x.mean(0)) @ beta,
    ],
)
def test_an_entry_of_a_long_result_needs_only_its_own_row(fit, function):
    x = RNG.normal(size=(100, 3))
    found = fit.derive(lambda beta, x: function(jnp, beta, x), x=x)
    assert_allclose(found.value, function(np, BETA[0], x))
    density = Quantity.of(lambda beta, x: function(jnp, beta, x), fit._layout, 1, {"x": x}).density
    assert all(
        100 not in node.shape for node in graph.walk([density.output]) if node.depends_on(density.params.values())
    )


def test_intervals_of_a_long_result(fit):
    x = RNG.normal(size=(100, 3))
    errors = np.sqrt((x @ COV * x).sum(1))
    found = fit.derive(lambda beta, x: x @ beta, x=x)
    assert_allclose(found.ci(method="profile"), stats.norm.interval(0.95, x @ BETA[0], errors), atol=1e-5)
    refits = np.sort(fit.bootstrap(199, seed=0).params["beta"] @ x.T, 0)
    assert_allclose(found.ci(method="bootstrap", replicates=199, seed=0), refits[[4, -5]], atol=1e-9)
    assert_allclose(fit.derive(lambda beta: jnp.cumsum(x @ beta)).value, np.cumsum(x @ BETA[0]))


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
@pytest.mark.parametrize("unseen", [0, 2])
def test_the_order_of_categories_does_not_matter(unseen):
    counts, values = np.insert([10.0, 30.0], unseen, 0), np.insert([1.0, 3.0], unseen, 7)
    fit = CATEGORIES.fit([0, 1, 2], frequency=counts)
    assert_allclose(fit.derive(lambda p: p @ values).se, np.sqrt(4 * 0.25 * 0.75 / 40), rtol=1e-5)
    assert_allclose(fit.derive(lambda p: p).se, np.insert([np.sqrt(0.25 * 0.75 / 40)] * 2, unseen, np.nan), rtol=1e-5)
    assert "p[2]" in str(fit)
    pearson = stats.chisquare([10, 30], [16, 24]).statistic
    assert_allclose(fit.test({f"p[{int(unseen == 0)}]": 0.4}, "score").statistic, pearson, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_a_bootstrap_interval_where_refits_run_away():
    """With no event in a level, its log-odds are minus infinity, and those of the other level are as they were."""
    level, y = np.repeat([0.0, 1.0], 20), np.r_[np.arange(20) < 2, np.arange(20) < 10]
    fit = al.models.logistic_regression().fit({"y": y, "x": np.c_[np.ones(40), level]})
    low, high = fit.derive(lambda beta: jnp.array([[1, 0], [1, 1]]) @ beta).ci(
        method="bootstrap", replicates=199, seed=0
    )
    assert low[0] == -np.inf
    assert_allclose([low[1], high[1]], [-0.95, 0.95], atol=0.35)
