"""Models that several test files share, so that each is compiled once."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose

import autolik as al


def normal(x, mu, sigma):
    return -0.5 * ((x - mu) / sigma) ** 2 - jnp.log(sigma) - 0.5 * np.log(2 * np.pi)


def poisson(x, rate):
    return x * jnp.log(rate) - rate - gammaln(x + 1)


def gamma(x, shape, rate):
    return shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * jnp.log(x) - rate * x


def logistic(y, x, beta):
    return y * (x @ beta) - jnp.logaddexp(0, x @ beta)


def group_means(y, group, beta):
    return -0.5 * (y - beta[group]) ** 2


NORMAL = al.Model(normal, {"mu": al.real(), "sigma": al.positive()})
POISSON = al.Model(poisson, {"rate": al.positive()})
GAMMA = al.Model(gamma, {"shape": al.positive(), "rate": al.positive()})
LOGISTIC = al.Model(logistic, {"beta": al.real(like="x")})
GROUP_MEANS = al.Model(group_means, {"beta": al.real(3)})


def close(found, expected, rtol=1e-5):
    """Errors are taken one last step short of the estimate, so they are good to about six digits."""
    assert_allclose(found, expected, rtol=rtol, atol=1e-3 * rtol * np.max(np.abs(expected)))


def assert_normal_fit(fit, x):
    assert fit.status == "converged"
    assert fit.n == len(x)
    close([fit.params["mu"], fit.params["sigma"]], [np.mean(x), np.std(x)], 1e-9)
    close([fit.crlb["mu"], fit.crlb["sigma"]], np.var(x) / len(x) * np.array([1, 0.5]))


def logistic_data(rng, rows=200):
    x = np.c_[np.ones(rows), rng.normal(size=(rows, 2))]
    return {"y": rng.logistic(size=rows) < x @ [0.3, 1, -0.5], "x": x}


def logistic_solution(y, x, weights=1):
    """Estimates and their inverse information, by iteratively reweighted least squares."""
    beta = np.zeros(x.shape[1])
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ beta))
        inverse = np.linalg.inv(x.T * (weights * p * (1 - p)) @ x)
        beta = beta + inverse @ x.T @ (weights * (y - p))
    return beta, inverse
