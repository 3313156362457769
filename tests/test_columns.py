"""A sampler, a start function and a logcdf get their columns typed as the density does."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autolik as al

GROUP, FLAG = np.array([0, 1, 2, 1]), np.array([True, False, False, True])
TIMES = np.array([1.0, 2.0, 0.5, 3.0])
RATE = {"rate": al.positive()}


def factor(group, flag):
    """It needs one column as integers and the other as booleans."""
    return jnp.array([1.0, 2.0, 4.0])[group] * jnp.where(~flag, 3.0, 1.0)


def logpdf(x, group, flag, rate):
    """It takes both as floats, so what the other functions need cannot be copied from it."""
    rate = rate * 2**group * (3 - 2 * flag)
    return jnp.log(rate) - rate * x


def sampled(flag):
    model = al.Model(logpdf, RATE, sample=lambda key, group, flag, rate: rate * factor(group, flag))
    return model.simulate({"rate": 1.0}, data={"group": GROUP, "flag": flag}, seed=0)["x"]


def started(flag):
    model = al.Model(logpdf, RATE, start=lambda x, group, flag: {"rate": (factor(group, flag) * x).max()})
    return model.fit({"x": TIMES, "group": GROUP, "flag": flag}, trace=True).trace.params["rate"][0]


def censored(flag):
    def logcdf(x, group, flag, rate):
        return jnp.log(-jnp.expm1(-rate * factor(group, flag) * x))

    def logsf(x, group, flag, rate):
        return -rate * factor(group, flag) * x

    model = al.Model(logpdf, RATE, response={"x": al.positive()}, logcdf=logcdf, logsf=logsf).censored()
    return model.loglik({"rate": 0.1}, {"low": np.zeros(4), "high": TIMES, "group": GROUP, "flag": flag})


FACTORS = np.array([1.0, 6.0, 12.0, 2.0])
EXPECTED = {
    sampled: FACTORS,
    started: (FACTORS * TIMES).max(),
    censored: np.log1p(-np.exp(-0.1 * FACTORS * TIMES)).sum(),
}


@pytest.mark.parametrize("use", EXPECTED)
def test_an_index_and_a_negated_flag_work_in_each_function(use):
    assert_allclose(use(FLAG), EXPECTED[use], rtol=1e-12)


@pytest.mark.parametrize("use", EXPECTED)
def test_negating_a_column_of_numbers_is_refused_in_each_function(use):
    with pytest.raises(ValueError, match="applies ~ to a column of numbers"):
        use(FLAG.astype(int))
