"""Densities in the many styles that people write, with 10 to 10,000 rows. Starts are rough, as users' are."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from workloads import Workload

UNSEEN = {}


def workload(datasets, positive=""):
    """Register a function that takes a generator and a count, and gives a density, a start, data and shared data."""
    default = datasets

    def register(build):
        def make(datasets=default, seed=0):
            logpdf, start, data, *shared = build(np.random.default_rng(seed), datasets)
            start = {
                name: np.tile(np.array(value, float), (datasets, *[1] * np.ndim(value)))
                for name, value in start.items()
            }
            data = {name: np.ascontiguousarray(column, float) for name, column in data.items()}
            return Workload(logpdf, start, tuple(positive.split()), data, *shared)

        UNSEEN[build.__name__] = make

    return register


def design(rng, *shape):
    x = rng.normal(size=shape)
    x[..., 0] = 1
    return x


@workload(50_000, "sigma")
def normal_tiny(rng, count):
    return (
        lambda x, mu, sigma: stats.norm.logpdf(x, mu, sigma),
        {"mu": 0, "sigma": 1},
        {"x": rng.normal(1, 2, (count, 10))},
    )


@workload(4_000, "a scale")
def gamma_stats(rng, count):
    x = rng.gamma(rng.uniform(1, 5, (count, 1)), size=(count, 300))
    return lambda x, a, scale: stats.gamma.logpdf(x, a, scale=scale), {"a": 1, "scale": 1}, {"x": x}


@workload(4_000, "a b")
def beta_stats(rng, count):
    return lambda x, a, b: stats.beta.logpdf(x, a, b), {"a": 1, "b": 1}, {"x": rng.beta(2, 5, (count, 150))}


@workload(2_000, "df scale")
def student_t(rng, count):
    def logpdf(x, df, loc, scale):
        return stats.t.logpdf(x, df, loc, scale)

    return logpdf, {"df": 5, "loc": 0, "scale": 1}, {"x": 1 + 2 * rng.standard_t(3, (count, 500))}


@workload(10_000, "shape scale")
def weibull_censored(rng, count):
    def logpdf(time, event, shape, scale):
        log_survival = -((time / scale) ** shape)
        return jnp.where(event == 1, jnp.log(shape / scale) + (shape - 1) * jnp.log(time / scale), 0) + log_survival

    life = 2 * rng.weibull(1.5, (count, 80))
    return logpdf, {"shape": 1, "scale": 1}, {"time": np.minimum(life, 3), "event": life < 3}


@workload(2_000, "sigma")
def tobit(rng, count):
    def logpdf(y, x, beta, sigma):
        mean = jnp.dot(beta, x)
        return jnp.where(y > 0, stats.norm.logpdf(y, mean, sigma), stats.norm.logcdf(0, mean, sigma))

    x = design(rng, 200, 4)
    y = np.maximum(x @ [0.5, 1, -1, 0.3] + rng.normal(size=(count, 200)), 0)
    return logpdf, {"beta": [0] * 4, "sigma": 1}, {"y": y}, {"x": x}


@workload(1_000, "sd")
def mixture(rng, count):
    def logpdf(x, logit, mean, sd):
        return special.logsumexp(jax.nn.log_softmax(jnp.array([0, logit])) + stats.norm.logpdf(x, mean, sd))

    x = rng.normal(size=(count, 400)) + 5 * (rng.random((count, 400)) < 0.4)
    return logpdf, {"logit": 0, "mean": [1, 4], "sd": [1.5, 1.5]}, {"x": x}


@workload(5_000, "top half slope sigma")
def dose_response(rng, count):
    def logpdf(y, dose, bottom, top, half, slope, sigma):
        return stats.norm.logpdf(y, bottom + (top - bottom) / (1 + (half / dose) ** slope), sigma)

    dose = np.repeat(np.logspace(-2, 2, 10), 3)
    y = 10 + 90 / (1 + (rng.uniform(0.5, 2, (count, 1)) / dose) ** 1.2) + 3 * rng.normal(size=(count, 30))
    return logpdf, {"bottom": 5, "top": 90, "half": 1, "slope": 1, "sigma": 5}, {"y": y}, {"dose": dose}


@workload(5_000)
def poisson_spelled_out(rng, count):
    def logpdf(y, u, v, exposure, a, b, c):
        return stats.poisson.logpmf(y, exposure * jnp.exp(a + b * u + c * v))

    u, v, exposure = *rng.normal(size=(2, count, 100)), rng.uniform(1, 3, (count, 100))
    y = rng.poisson(exposure * np.exp(0.5 + 0.3 * u - 0.2 * v))
    return logpdf, {"a": 0, "b": 0, "c": 0}, {"y": y, "u": u, "v": v, "exposure": exposure}


@workload(50)
def probit_long(rng, count):
    def logpdf(y, x, intercept, beta):
        return special.log_ndtr((2 * y - 1) * (intercept + jnp.sum(x * beta)))

    x = rng.normal(size=(count, 10_000, 5))
    y = 0.2 + x @ [0.5, -0.3, 0.2, 0, 0.4] > rng.normal(size=(count, 10_000))
    return logpdf, {"intercept": 0, "beta": [0] * 5}, {"y": y, "x": x}


@workload(500)
def softmax_regression(rng, count):
    def logpdf(y, x, weights):
        return y @ jax.nn.log_softmax(jnp.concatenate([jnp.zeros(1), weights @ x]))

    x = design(rng, 500, 4)
    utility = x @ rng.normal(0, 0.5, (count, 4, 3)) + rng.gumbel(size=(count, 500, 3))
    return logpdf, {"weights": np.zeros((2, 4))}, {"y": np.eye(3)[utility.argmax(-1)]}, {"x": x}


@workload(2_000)
def zero_inflated_poisson(rng, count):
    def logpdf(y, x, beta, gamma):
        zero, counted = jax.nn.sigmoid(x @ gamma), stats.poisson.logpmf(y, jnp.exp(x @ beta))
        return jnp.where(y == 0, jnp.log(zero + (1 - zero) * jnp.exp(counted)), jnp.log1p(-zero) + counted)

    x = design(rng, 300, 3)
    y = rng.poisson(np.exp(x @ [1.5, 0.3, -0.2]), (count, 300)) * (rng.random((count, 300)) > 0.3)
    return logpdf, {"beta": [1, 0, 0], "gamma": [0] * 3}, {"y": y}, {"x": x}


@workload(2_000, "concentration")
def numpyro_negative_binomial(rng, count):
    from numpyro import distributions

    def logpdf(y, x, beta, concentration):
        return distributions.NegativeBinomial2(jnp.exp(x @ beta), concentration).log_prob(y)

    x = design(rng, 120, 3)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(x @ [3, 0.3, -0.3])), (count, 120))
    return logpdf, {"beta": [2.5, 0, 0], "concentration": 1}, {"y": y}, {"x": x}


@workload(10_000, "sigma")
def numpyro_lognormal(rng, count):
    from numpyro import distributions

    x = rng.lognormal(0.5, 0.7, (count, 100))
    return lambda x, mu, sigma: distributions.LogNormal(mu, sigma).log_prob(x), {"mu": 0, "sigma": 1}, {"x": x}


@workload(5_000, "kappa")
def von_mises(rng, count):
    x = rng.vonmises(0.5, 3, (count, 100))
    return lambda x, mu, kappa: stats.vonmises.logpdf(x - mu, kappa), {"mu": 0, "kappa": 1}, {"x": x}


@workload(2_000, "sd")
def bivariate_normal(rng, count):
    def logpdf(x, mean, sd, z):
        correlation = jnp.array([[1, jnp.tanh(z)], [jnp.tanh(z), 1]])
        return stats.multivariate_normal.logpdf(x, mean, correlation * jnp.outer(sd, sd))

    x = rng.multivariate_normal([0.5, -0.5], [[1, 0.6], [0.6, 2]], (count, 100))
    return logpdf, {"mean": [0, 0], "sd": [1, 1], "z": 0}, {"x": x}
