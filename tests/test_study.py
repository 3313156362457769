"""Studies of estimators, against textbook results."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import stats

import autolik as al


def close(row, column, expected):
    return abs(row[column] - expected) < 4 * row[f"{column}_se"]


def test_the_normal_mean_and_its_rivals():
    estimators = {"shrunk": al.estimators.shrinkage({"mu": 1.5}, 0.25), "first": lambda x: {"mu": x[0]}}
    study = al.study(
        al.models.normal(), {"mu": 1, "sigma": 2}, n=[10, 40], fixed=["sigma"], estimators=estimators, seed=0
    )
    table = study.to_frame()
    assert len(table) == 6
    assert_allclose(table["mse"], table["variance"] + table["bias"] ** 2)
    assert_allclose(table["crlb"], 4 / table["n"], rtol=1e-6)
    rows = table.set_index(["estimator", "n"])
    for n in (10, 40):
        assert close(rows.loc["mle", n], "efficiency", 1)
        assert close(rows.loc["mle", n], "coverage", 0.95)
        assert close(rows.loc["shrunk", n], "bias", 0.125)
        assert close(rows.loc["shrunk", n], "variance", 0.75**2 * 4 / n)
        assert close(rows.loc["first", n], "mse", 4)


def test_failed_fits_are_counted():
    model = al.Model(lambda y, b: y * b - jnp.logaddexp(0, b), {"b": al.real()}, response={"y": al.integers(0, 1)})
    (row,) = al.study(model, {"b": 0.0}, n=4, replicates=1000, seed=1).rows
    assert stats.binomtest(row["failed"], 1000, 2 / 16).pvalue > 0.001


def test_the_method_of_moments_for_a_gamma():
    x = np.random.default_rng(2).gamma(2, 3, (6, 25))
    found = al.estimators.moments()(al.models.gamma().fit_many(x))
    assert_allclose(found["shape"], x.mean(1) ** 2 / x.var(1), rtol=1e-6)
    assert_allclose(found["rate"], x.mean(1) / x.var(1), rtol=1e-6)


def test_james_stein_within_a_dataset_and_across_a_batch():
    x = np.random.default_rng(3).normal(0.5, 1, (4, 6))
    means = x.mean(0)
    expected = (1 - 4 / (4 * means @ means)) * means
    vector = al.Model(lambda x, mu: norm.logpdf(x, mu).sum(), {"mu": al.real(6)}).fit(x)
    batch = al.models.normal().fit_many(x.T, fixed={"sigma": 1})
    for fit in (vector, batch):
        assert_allclose(al.estimators.james_stein("mu")(fit)["mu"], expected, rtol=1e-6)
    gaps = means - means.mean()
    toward_mean = means.mean() + max(0, 1 - 3 / (4 * gaps @ gaps)) * gaps
    assert_allclose(al.estimators.james_stein("mu", "mean")(batch)["mu"], toward_mean, rtol=1e-6)


def test_james_stein_may_not_borrow_from_other_replicates():
    pooling = {"js": al.estimators.james_stein("mu")}
    with pytest.raises(ValueError, match="array parameter"):
        al.study(al.models.normal(), {"mu": 1, "sigma": 2}, n=10, replicates=5, estimators=pooling)
