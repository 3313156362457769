"""Checks many small, awkward fits with a random intercept: python benchmarks/awkward_groups.py [datasets]

No start is given. Each `converged` fit is held to an integral on a grid in NumPy: its log-likelihood and its estimates
must be within 0.01, the latter in standard errors, of that integral's, at a point where that curves down.
"""

import sys
import time
import warnings
from collections import Counter
from functools import partial

import jax.numpy as jnp
import numpy as np
from harness import table
from jax.scipy.special import gammaln
from scipy import special

import autolik as al

# Points of the grid, and a step in standard errors. Large counts need a finer grid, and a spread near 0 a shorter step.
RESOLUTIONS = [(1201, 1e-3), (30_001, 1e-3), (30_001, 2e-5)]


def logistic(xp, lgamma, y, eta):
    return y * eta - xp.logaddexp(0, eta)


def poisson(xp, lgamma, y, eta):
    return y * eta - xp.exp(eta) - lgamma(y + 1)


def student(xp, lgamma, y, eta):
    return -2.5 * xp.log1p((y - eta) ** 2 / 4) + np.log(3 / 8)


# The density, the sizes of the levels, and how to draw a response.
KINDS = {
    "logistic, 10 pairs": (logistic, [2] * 10, lambda rng, eta: rng.logistic(size=eta.shape) < eta),
    "logistic, 6 levels of 1 to 12": (
        logistic,
        [1, 1, 2, 4, 8, 12],
        lambda rng, eta: rng.logistic(size=eta.shape) < eta,
    ),
    "Poisson, mostly zeros": (poisson, [1, 2, 2, 3, 3, 5], lambda rng, eta: rng.poisson(np.exp(eta - 1.5))),
    "Student's t, 5 levels": (student, [1, 2, 2, 3, 4], lambda rng, eta: eta + rng.standard_t(4, eta.shape)),
}


def on_the_grid(density, y, x, members, size, point):
    grid = np.linspace(-9, 9, size)
    rows = density(np, special.gammaln, y[:, None], (x @ point[:-1])[:, None] + point[-1] * grid)
    levels = members @ np.maximum(rows, -1e300) - grid**2 / 2
    return (special.logsumexp(levels, 1) + np.log((grid[1] - grid[0]) / np.sqrt(2 * np.pi))).sum()


def is_maximum(loglik, length, point, cov, claimed):
    axes, top = length * np.linalg.cholesky(cov).T, loglik(point)
    up, down = (np.array([loglik(point + side * axis) for axis in axes]) for side in (1, -1))
    bend = np.diag(2 * top - up - down)
    for i, j in zip(*np.tril_indices(len(point), -1), strict=True):
        both = loglik(point + axes[i] + axes[j]) + loglik(point - axes[i] - axes[j])
        bend[i, j] = bend[j, i] = (2 * top - both - bend[i, i] - bend[j, j]) / 2
    step = np.linalg.solve(bend, (up - down) / 2) @ axes
    curves_down = (np.linalg.eigvalsh(bend) > 0).all()
    return curves_down and abs(top - claimed) < 0.01 and (abs(step) < 0.01 * np.sqrt(np.diag(cov))).all()


def check(density, sizes, draw, count, rng):
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, members = np.column_stack([np.ones(len(g)), rng.normal(size=len(g))]), np.arange(len(sizes))[:, None] == g
    effects = rng.uniform(0, 2.5, (count, 1)) * rng.normal(size=(count, len(sizes)))
    y = 1.0 * draw(rng, rng.normal(size=(count, 2)) @ x.T / 2 + effects[:, g])
    params = {"beta": al.real(like="x"), "sd": al.positive(), "u": al.real(per="g")}
    model = al.Model(lambda y, x, beta, u: density(jnp, gammaln, y, x @ beta + u), params, random={"u": "sd"})
    began = time.perf_counter()
    fits = model.fit_many({"y": y}, shared={"x": x, "g": g})
    seconds, points = time.perf_counter() - began, np.column_stack([fits.params["beta"], fits.params["sd"]])

    def is_confirmed(i):
        logliks = ((partial(on_the_grid, density, y[i], x, members, size), length) for size, length in RESOLUTIONS)
        return any(is_maximum(*way, points[i], fits.cov[i], fits.loglik[i]) for way in logliks)

    statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(fits.status).most_common())
    return statuses, sum(not is_confirmed(i) for i in np.flatnonzero(fits.converged)), f"{seconds:.0f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    each = int(sys.argv[1] if sys.argv[1:] else 10_000) // len(KINDS)
    print(table(["Kind", "Statuses", "Converged, but no maximum", "Seconds"], []))
    for name, kind in KINDS.items():
        print("|", " | ".join(map(str, [name, *check(*kind, each, np.random.default_rng(0))])), "|", flush=True)
