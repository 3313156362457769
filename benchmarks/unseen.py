"""Workloads on which nothing has been tuned. One that is tuned on moves to `styles`, and a new one takes its place."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats
from workloads import design, register

UNSEEN = {}
workload = partial(register, UNSEEN)


@workload(5_000, "level ageing")
def gompertz_mortality(rng, count):
    def logpdf(deaths, age, exposed, level, ageing):
        return stats.poisson.logpmf(deaths, exposed * level * jnp.exp(ageing * (age - 60)))

    age, exposed = np.arange(30.0, 100), np.linspace(5_000, 200, 70)
    deaths = rng.poisson(exposed * rng.uniform(0.005, 0.02, (count, 1)) * np.exp(0.09 * (age - 60)))
    return logpdf, {"level": 0.01, "ageing": 0.07}, {"deaths": deaths}, {"age": age, "exposed": exposed}


@workload(10_000, "top half sigma")
def enzyme_kinetics(rng, count):
    def logpdf(speed, substrate, top, half, sigma):
        return stats.norm.logpdf(jnp.log(speed), jnp.log(top * substrate / (half + substrate)), sigma)

    substrate = np.repeat(2.0 ** np.arange(-3, 5), 3)
    speed = 50 * substrate / (rng.uniform(0.5, 3, (count, 1)) + substrate) * rng.lognormal(0, 0.1, (count, 24))
    return logpdf, {"top": 40, "half": 1, "sigma": 0.3}, {"speed": speed}, {"substrate": substrate}


@workload(5_000, "mean shape")
def inverse_gaussian(rng, count):
    def logpdf(x, mean, shape):
        return jnp.log(jnp.sqrt(shape / (2 * jnp.pi * x**3))) - shape * (x - mean) ** 2 / (2 * mean**2 * x)

    return logpdf, {"mean": 1, "shape": 1}, {"x": rng.wald(1.5, 4, (count, 250))}


@workload(2_000, "sigma tau")
def reaction_times(rng, count):
    def logpdf(x, mu, sigma, tau):
        z = (x - mu) / sigma - sigma / tau
        return -jnp.log(tau) + (mu - x) / tau + sigma**2 / (2 * tau**2) + stats.norm.logcdf(z)

    x = rng.normal(0.4, 0.05, (count, 300)) + rng.exponential(0.1, (count, 300))
    return logpdf, {"mu": 0.45, "sigma": 0.08, "tau": 0.08}, {"x": x}


@workload(1_000)
def complementary_log_log(rng, count):
    def logpdf(event, x, beta):
        hazard = jnp.exp(x @ beta)
        return jnp.where(event, jnp.log(-jnp.expm1(-hazard)), -hazard)

    x = design(rng, 800, 5)
    event = rng.exponential(size=(count, 800)) < np.exp(x @ [-1, 0.4, -0.3, 0.2, 0])
    return logpdf, {"beta": [-0.5, 0, 0, 0, 0]}, {"event": event}, {"x": x}


@workload(3_000, "area width floor")
def lorentzian_line(rng, count):
    def logpdf(power, frequency, area, centre, width, floor):
        mean = floor + area * stats.cauchy.pdf(frequency, centre, width)
        return stats.expon.logpdf(power, scale=mean)

    frequency = np.linspace(-10, 10, 400)
    power = rng.exponential(1 + 20 / (1 + (frequency - 0.3) ** 2), (count, 400))
    return logpdf, {"area": 40, "centre": 0, "width": 1.5, "floor": 1.5}, {"power": power}, {"frequency": frequency}


@workload(400)
def paired_comparisons(rng, count):
    def logpdf(won, home, away, skill, edge):
        skills = jnp.append(0, skill)
        return jax.nn.log_sigmoid((2 * won - 1) * (edge + skills[home.astype(int)] - skills[away.astype(int)]))

    home, away = np.tile(np.nonzero(1 - np.eye(12)), 4)
    skill = rng.normal(0, 0.5, (count, 12))
    won = rng.logistic(size=(count, len(home))) < 0.3 + skill[:, home] - skill[:, away]
    return logpdf, {"skill": [0] * 11, "edge": 0}, {"won": won}, {"home": 1.0 * home, "away": 1.0 * away}


@workload(2_000, "alpha")
def dirichlet_multinomial(rng, count):
    def logpdf(counts, alpha):
        each = special.gammaln(counts + alpha) - special.gammaln(alpha) - special.gammaln(counts + 1)
        total = counts.sum()
        return (
            each.sum()
            + special.gammaln(alpha.sum())
            + special.gammaln(total + 1)
            - special.gammaln(total + alpha.sum())
        )

    return logpdf, {"alpha": [1] * 4}, {"counts": rng.multinomial(80, rng.dirichlet([4, 2, 1, 3], (count, 50)))}


@workload(10_000, "spread")
def random_effects_meta_analysis(rng, count):
    def logpdf(effect, error, dose, mean, slope, spread):
        return stats.norm.logpdf(effect, mean + slope * dose, jnp.hypot(error, spread))

    error, dose = rng.uniform(0.05, 0.3, (count, 40)), rng.normal(size=(count, 40))
    effect = rng.normal(0.2 + 0.1 * dose, np.hypot(error, 0.4))
    return logpdf, {"mean": 0, "slope": 0, "spread": 0.2}, {"effect": effect, "error": error, "dose": dose}


@workload(3_000, "absorption clearance volume noise")
def oral_dose(rng, count):
    def logpdf(level, t, absorption, clearance, volume, noise):
        loss = clearance / volume
        mean = 100 * absorption / (volume * (absorption - loss)) * (jnp.exp(-loss * t) - jnp.exp(-absorption * t))
        return stats.norm.logpdf(level, mean, noise * mean)

    t = np.geomspace(0.1, 24, 30)
    level = 100 * 1.5 / (10 * 1.35) * (np.exp(-0.15 * t) - np.exp(-1.5 * t)) * rng.normal(1, 0.1, (count, 30))
    return logpdf, {"absorption": 1, "clearance": 1.2, "volume": 8, "noise": 0.3}, {"level": level}, {"t": t}
