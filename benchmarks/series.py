"""Times GARCH(1, 1) for series of different lengths, beside a loop over arch: python benchmarks/series.py [series]

A timed call goes from arrays to estimates and robust errors, with no start. Both sides begin the variance from the same
value. arch is timed on a few series, and credited with every core.
"""

import os
import sys
import warnings

import jax.numpy as jnp
import numpy as np
from arch import arch_model
from harness import figure, machine, seconds, table, typical
from jax.scipy.stats import norm

import autolik as al

LOOPED, SHORTEST, LONGEST = 100, 500, 2000


def garch(y, state, mu, omega, alpha, beta):
    return norm.logpdf(y, mu, jnp.sqrt(state)), omega + alpha * (y - mu) ** 2 + beta * state


def simulated(count):
    rng = np.random.default_rng(0)
    omega, alpha, beta = (rng.uniform(*ends, count) for ends in [(0.02, 0.2), (0.05, 0.15), (0.75, 0.84)])
    variance, days = omega / (1 - alpha - beta), []
    for _ in range(LONGEST):
        days.append(np.sqrt(variance) * rng.standard_t(10, count) * np.sqrt(0.8))
        variance = omega + alpha * days[-1] ** 2 + beta * variance
    return [y[:length] for y, length in zip(np.transpose(days), rng.integers(SHORTEST, LONGEST, count), strict=True)]


def compare(count):
    params = {"mu": al.real(), "omega": al.positive(), "alpha": al.unit(), "beta": al.unit()}
    model = al.Model(garch, params, state=lambda omega, alpha, beta, backcast: omega + (alpha + beta) * backcast)
    series, found = simulated(count), {}

    def ours():
        data = {"y": series, "backcast": [np.full(len(y), y.var()) for y in series]}
        found["ours"] = model.fit_many(data).with_covariance("sandwich")

    def theirs():
        fits = [arch_model(y, rescale=False).fit(disp="off", backcast=y.var()) for y in series[:LOOPED]]
        found["theirs"] = np.array([[fit.loglikelihood, *fit.std_err] for fit in fits])

    first, later = seconds(ours), typical(ours)
    other = typical(theirs, 1) * count / len(found["theirs"]) / os.cpu_count()
    fits, (loglik, *errors) = found["ours"][:LOOPED], found["theirs"].T
    assert (fits.loglik > loglik - 1e-3).all()
    gap = np.nanmedian(abs(np.array([*fits.se.values()]) / errors - 1))
    return [f"{count:,}", f"{first:.1f}", figure(later), figure(other), figure(other / later), f"{gap:.0e}"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine("arch"), end="\n\n")
    header = ["Series", "first call, s", "later, s", "arch, s", "speed-up", "median relative gap in errors"]
    print(table(header, [compare(int(sys.argv[1]) if sys.argv[1:] else 2000)]))
