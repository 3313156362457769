"""GARCH(1, 1) for 2,000 series of different lengths, with errors that allow for heavy tails. Then two hidden regimes.

The returns are simulated.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

import autolik as al

SERIES, TRUTH = 2000, {"mu": 0.05, "omega": 0.05, "alpha": 0.12, "beta": 0.83}
rng = np.random.default_rng(0)
variance, days = np.ones(SERIES), []
for _ in range(4000):
    shock = np.sqrt(variance) * rng.standard_t(10, SERIES) * np.sqrt(0.8)  # the model will take these for normal
    variance = TRUTH["omega"] + TRUTH["alpha"] * shock**2 + TRUTH["beta"] * variance
    days.append(TRUTH["mu"] + shock)
returns = [series[:length] for series, length in zip(np.transpose(days), rng.integers(1500, 4000, SERIES), strict=True)]


def garch(y, state, mu, omega, alpha, beta):
    return norm.logpdf(y, mu, jnp.sqrt(state)), omega + alpha * (y - mu) ** 2 + beta * state


params = {"mu": al.real(), "omega": al.positive(), "alpha": al.unit(), "beta": al.unit()}
fits = al.Model(garch, params, state=lambda omega, alpha, beta: omega / (1 - alpha - beta)).fit_many(returns)
robust = fits.with_covariance("sandwich")

print(f"{SERIES:,} simulated series, of {fits.n.min():,} to {fits.n.max():,} days.\n\n{robust}\n")
print("How often a 95% interval holds the truth:\n\n          plain  sandwich")
for name, value in TRUTH.items():
    plain, sandwich = (np.mean(abs(one.params[name] - value) < 1.96 * one.se[name]) for one in (fits, robust))
    print(f"{name:>6}{plain:9.1%}{sandwich:10.1%}")


def regimes(y, state, sd, stay):
    """The state is the chance of each regime, given the days before."""
    joint = jnp.log(state) + norm.logpdf(y, 0, sd)
    today = jnp.exp(joint - logsumexp(joint))
    return logsumexp(joint), today * stay + (today * (1 - stay))[::-1]


params = {"sd": al.positive(2), "stay": al.unit(2)}
hidden = al.Model(regimes, params, state=lambda stay: (1 - stay)[::-1] / (2 - stay.sum()))
print(f"\nThe first series as a hidden Markov model, with a calm regime and a rough one:\n\n{hidden.fit(returns[0])}")

figure, (path, estimates) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
path.plot(returns[0], linewidth=0.5)
path.set(xlabel="day", ylabel="return")
figure.colorbar(estimates.scatter(fits.params["alpha"], fits.params["beta"], 4, fits.n), label="days")
estimates.set(xlabel="alpha", ylabel="beta")
figure.suptitle("Volatility of simulated returns")
figure.savefig("volatility.png")
