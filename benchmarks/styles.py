"""Densities in the many styles that people write, with 10 to 10,000 rows. Starts are rough, as users' are."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from workloads import design, register

STYLES = {}
workload = partial(register, STYLES)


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


@workload(2_000, "sigma")
def lognormal_survival(rng, count):
    def logpdf(time, event, age, treated, b0, b1, b2, sigma):
        z = (jnp.log(time) - b0 - b1 * age - b2 * treated) / sigma
        return event * (stats.norm.logpdf(z) - jnp.log(sigma * time)) + (1 - event) * stats.norm.logsf(z)

    age, treated = rng.normal(size=(count, 250)), rng.integers(0, 2, (count, 250))
    life = np.exp(1 - 0.3 * age + 0.5 * treated + 0.8 * rng.normal(size=age.shape))
    data = {"time": np.minimum(life, 6), "event": life < 6, "age": age, "treated": treated}
    return logpdf, {"b0": 0, "b1": 0, "b2": 0, "sigma": 1}, data


@workload(1_000, "gaps")
def ordered_logit(rng, count):
    def logpdf(y, x, beta, first, gaps):
        cuts = first + jnp.concatenate([jnp.zeros(1), jnp.cumsum(gaps)])
        below = jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(cuts - x @ beta), jnp.ones(1)])
        return jnp.log(jnp.diff(below)[y.astype(int)])

    x = rng.normal(size=(400, 3))
    y = np.digitize(x @ [0.8, -0.5, 0.2] + rng.logistic(size=(count, 400)), [-1.5, 0, 1.5])
    return logpdf, {"beta": [0] * 3, "first": -1, "gaps": [1, 1]}, {"y": y}, {"x": x}


@workload(1_000, "precision")
def beta_regression(rng, count):
    def logpdf(y, x, beta, precision):
        mean = special.expit(jnp.inner(x, beta))
        return stats.beta.logpdf(y, mean * precision, (1 - mean) * precision)

    x = design(rng, 150, 3)
    mean = 1 / (1 + np.exp(-x @ [0.3, 0.5, -0.4]))
    return logpdf, {"beta": [0] * 3, "precision": 5}, {"y": rng.beta(20 * mean, 20 - 20 * mean, (count, 150))}, {"x": x}


@workload(200, "scale shape")
def pareto_long(rng, count):
    def logpdf(x, scale, shape):
        return jnp.log((1 + shape * x / scale) ** (-1 / shape - 1) / scale)

    return logpdf, {"scale": 1, "shape": 0.1}, {"x": 8 * rng.pareto(4, (count, 5_000))}


@workload(4_000, "a b")
def beta_binomial(rng, count):
    trials = rng.integers(10, 60, (count, 60))
    data = {"k": rng.binomial(trials, rng.beta(2, 4, trials.shape)), "trials": trials}
    return lambda k, trials, a, b: stats.betabinom.logpmf(k, trials, a, b), {"a": 1, "b": 1}, data


@workload(20_000, "scale")
def cauchy_small(rng, count):
    x = 0.5 + rng.standard_cauchy((count, 25))
    return lambda x, loc, scale: stats.cauchy.logpdf(x, loc, scale), {"loc": 0, "scale": 1}, {"x": x}


@workload(2_000, "amplitude lifetime")
def two_decays(rng, count):
    def logpdf(counts, t, amplitude, lifetime):
        return stats.poisson.logpmf(counts, jnp.sum(amplitude * jnp.exp(-t / lifetime)))

    t = np.linspace(0, 12, 256)
    counts = rng.poisson(800 * np.exp(-t / 0.5) + 300 * np.exp(-t / 3), (count, 256))
    return logpdf, {"amplitude": [500, 500], "lifetime": [0.3, 2]}, {"counts": counts}, {"t": t}


@workload(10_000, "noise signal")
def rician(rng, count):
    def logpdf(x, signal, noise):
        z = x * signal / noise**2
        return jnp.log(x / noise**2) - (x**2 + signal**2) / (2 * noise**2) + jnp.log(special.i0e(z)) + z

    x = np.hypot(4 + rng.normal(size=(count, 40)), rng.normal(size=(count, 40)))
    return logpdf, {"signal": 3, "noise": 1.5}, {"x": x}


@workload(2_000, "alpha")
def dirichlet(rng, count):
    x = rng.dirichlet([1, 2, 3, 4, 5], (count, 200))
    return lambda x, alpha: stats.dirichlet.logpdf(x, alpha), {"alpha": [1] * 5}, {"x": x}


@workload(100, "scale")
def numpyro_robust_regression(rng, count):
    from numpyro import distributions

    def logpdf(y, x, beta, scale):
        return distributions.StudentT(4.0, jnp.einsum("i,i", x, beta), scale).log_prob(y)

    x = design(rng, count, 2_000, 8)
    y = x @ np.linspace(-0.5, 0.5, 8) + rng.standard_t(4, (count, 2_000))
    return logpdf, {"beta": [0] * 8, "scale": 2}, {"y": y, "x": x}


@workload(500)
def group_effects(rng, count):
    def logpdf(y, group, u, effect, slope):
        return stats.poisson.logpmf(y, jnp.exp(effect[group.astype(int)] + slope * u))

    group, u = np.arange(600.0) % 20, rng.normal(size=600)
    y = rng.poisson(np.exp(1.5 + 0.03 * group + 0.2 * u), (count, 600))
    return logpdf, {"effect": [1] * 20, "slope": 0}, {"y": y}, {"group": group, "u": u}


@workload(100)
def numpyro_wide_logistic(rng, count):
    from numpyro import distributions

    x = design(rng, 2_000, 40)
    y = rng.logistic(size=(count, 2_000)) < 0.15 * rng.normal(size=(count, 40)) @ x.T
    return (
        lambda y, x, beta: distributions.Bernoulli(logits=x @ beta).log_prob(y),
        {"beta": [0.01] * 40},
        {"y": y},
        {"x": x},
    )


@workload(5_000, "width")
def psychometric(rng, count):
    def logpdf(correct, level, threshold, width):
        return stats.binom.logpmf(correct, 40, 0.5 + 0.48 * stats.norm.cdf(level, threshold, width))

    level = np.linspace(-3, 3, 12)
    correct = rng.binomial(40, 0.5 + 0.48 / (1 + np.exp(-1.7 * (level - 0.3))), (count, 12))
    return logpdf, {"threshold": 0, "width": 1.5}, {"correct": correct}, {"level": level}


@workload(2_000, "sigma")
def polynomial_trend(rng, count):
    def logpdf(y, t, coefficients, growth, sigma):
        return stats.norm.logpdf(y, jnp.polyval(coefficients, t), sigma * jnp.exp(growth * t))

    t = np.linspace(-1, 1, 120)
    y = np.polyval([1, -0.5, 0.3, 1], t) + 0.4 * np.exp(0.5 * t) * rng.normal(size=(count, 120))
    return logpdf, {"coefficients": [0] * 4, "growth": 0, "sigma": 1}, {"y": y}, {"t": t}


@workload(3_000, "scale")
def skew_normal(rng, count):
    def logpdf(x, loc, scale, skew):
        return jnp.log(2 * stats.norm.pdf(x, loc, scale) * stats.norm.cdf(skew * (x - loc) / scale))

    x = 0.9 * abs(rng.normal(size=(count, 300))) + 0.436 * rng.normal(size=(count, 300))
    return logpdf, {"loc": 0, "scale": 1, "skew": 1.5}, {"x": x}


@workload(500, "sd")
def numpyro_mixture(rng, count):
    from numpyro import distributions

    def logpdf(x, logits, mean, sd):
        weights = distributions.Categorical(logits=jnp.append(logits, 0))
        return distributions.MixtureSameFamily(weights, distributions.Normal(mean, sd)).log_prob(x)

    x = rng.normal(size=(count, 600)) + 5 * rng.integers(3, size=(count, 600))
    return logpdf, {"logits": [0, 0], "mean": [1, 4, 9], "sd": [1.5] * 3}, {"x": x}


@workload(5_000, "width")
def integrated_peak(rng, count):
    def logpdf(counts, left, log_area, centre, width, log_floor):
        edges = (left + jnp.array([0, 1]) - centre) / (width * jnp.sqrt(2))
        mean = jnp.exp(log_area) * jnp.diff(special.erf(edges))[0] / 2 + jnp.exp(log_floor)
        return special.xlogy(counts, mean) - mean

    left = np.arange(40.0)
    counts = rng.poisson(10 + 200 * np.exp(-(((left - 19.7) / 2.5) ** 2) / 2), (count, 40))
    return logpdf, {"log_area": 7, "centre": 20, "width": 3, "log_floor": 2}, {"counts": counts}, {"left": left}


@workload(300)
def conditional_logit(rng, count):
    def logpdf(choice, offers, beta):
        utility = offers @ beta
        return utility[choice.astype(int)] - special.logsumexp(utility)

    offers = rng.normal(size=(count, 500, 4, 5))
    choice = (offers @ np.linspace(-1, 1, 5) + rng.gumbel(size=(count, 500, 4))).argmax(-1)
    return logpdf, {"beta": [0] * 5}, {"choice": choice, "offers": offers}


@workload(3_000, "sigma")
def damped_wave(rng, count):
    def logpdf(y, t, amplitude, decay, frequency, phase, sigma):
        return stats.norm.logpdf(y, amplitude * jnp.exp(-decay * t) * jnp.sin(frequency * t + phase), sigma)

    t = np.linspace(0, 5, 150)
    y = 2 * np.exp(-0.4 * t) * np.sin(3 * t + 0.5) + 0.2 * rng.normal(size=(count, 150))
    return logpdf, {"amplitude": 1.5, "decay": 0.3, "frequency": 3.1, "phase": 0.3, "sigma": 0.5}, {"y": y}, {"t": t}


@workload(1_000, "shape")
def gamma_regression(rng, count):
    def logpdf(y, x, intercept, beta, shape):
        return stats.gamma.logpdf(y, shape, scale=jnp.exp(intercept + (beta * x).sum()) / shape)

    x = rng.normal(size=(count, 200, 4))
    y = rng.gamma(3, np.exp(0.5 + x @ [0.3, -0.2, 0.1, 0]) / 3)
    return logpdf, {"intercept": 0, "beta": [0] * 4, "shape": 1}, {"y": y, "x": x}


@workload(20_000)
def item_response(rng, count):
    def logpdf(correct, sharpness, difficulty, ability):
        return stats.bernoulli.logpmf(correct, jax.nn.sigmoid(sharpness * (ability - difficulty)))

    items = {"sharpness": rng.uniform(0.7, 1.5, 60), "difficulty": np.linspace(-3, 3, 60)}
    odds = items["sharpness"] * (rng.uniform(-1, 1, (count, 1)) - items["difficulty"])
    return logpdf, {"ability": 0}, {"correct": rng.logistic(size=odds.shape) < odds}, items


@workload(100, "sigma")
def linear_long(rng, count):
    x = design(rng, 10_000, 6)
    y = x @ np.linspace(-1, 1, 6) + rng.normal(size=(count, 10_000))
    return (
        lambda y, x, beta, sigma: stats.norm.logpdf(y, x @ beta, sigma),
        {"beta": [0] * 6, "sigma": 2},
        {"y": y},
        {"x": x},
    )


@workload(2_000, "shape scale")
def interval_censored(rng, count):
    def logpdf(low, high, shape, scale):
        def survival(t):
            return jnp.exp(-jnp.power(t / scale, shape))

        return jnp.log(survival(low) - survival(high))

    life = 1 + np.floor(20 * rng.weibull(2, (count, 200)))
    return logpdf, {"shape": 1.5, "scale": 15}, {"low": life, "high": life + 1}


@workload(5_000, "scale")
def logistic_tanh(rng, count):
    def logpdf(x, loc, scale):
        return jnp.log1p(-(jnp.tanh((x - loc) / (2 * scale)) ** 2)) - jnp.log(4 * scale)

    return logpdf, {"loc": 0, "scale": 1.5}, {"x": rng.logistic(0.5, 1, (count, 100))}
