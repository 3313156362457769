"""Checks the statuses of many small, awkward fits by independent means: python benchmarks/awkward.py [datasets]

The densities are written as users write them, and no start is given. Each converged fit is checked by finite
differences of a separate NumPy likelihood. Separation is decided by a linear program on integer covariates.
"""

import sys
import time
import warnings
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy import optimize, sparse, special, stats

import autolik as al


def is_local_maximum(loglik, estimate, cov):
    """Whether the slope is zero and the curvature negative definite, along axes of one standard error."""
    spread = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))
    axes = np.moveaxis(spread[..., None] * np.linalg.cholesky(cov / spread[:, None] / spread[..., None]), 2, 0)
    passed = np.zeros(len(estimate), bool)
    for h in (1e-2, 1e-3, 1e-4, 1e-5):  # some maxima are parabolas only very close in

        def at(step, h=h):
            return loglik(estimate + h * step)

        slope = np.array([(8 * (at(a) - at(-a)) - at(2 * a) + at(-2 * a)) / (12 * h) for a in axes])
        bend = np.array([[(at(a - b) + at(b - a) - at(a + b) - at(-a - b)) / (4 * h * h) for a in axes] for b in axes])
        like_identity = abs(bend.T - np.eye(len(axes))).max((1, 2)) < 0.1
        passed |= (np.linalg.norm(slope, axis=0) < 1e-5) & like_identity
    return passed


def gev(count, rng):
    def logpdf(x, loc, scale, shape):
        z = jnp.log1p(shape * (x - loc) / scale)
        return -jnp.log(scale) - (1 + 1 / shape) * z - jnp.exp(-z / shape)

    x = stats.genextreme.rvs(rng.uniform(-0.4, 0.4, (count, 1)), 30, 8, (count, 15), random_state=rng)
    fits = al.Model(logpdf, {"loc": al.real(), "scale": al.positive(), "shape": al.real()}).fit_many(x)
    x = x[fits.converged].T
    return fits, lambda p: stats.genextreme.logpdf(x, -p[:, 2], p[:, 0], p[:, 1]).sum(0), {}


def logistic(count, rng):
    def logpdf(y, x, beta):
        return y * (x @ beta) - jax.nn.softplus(x @ beta)

    x = np.stack([np.ones((count, 12)), rng.integers(0, 2, (count, 12)), rng.integers(-10, 11, (count, 12))], -1)
    y = rng.logistic(size=(count, 12)) < x @ [-0.3, 1, 0.15]
    fits = al.Model(logpdf, {"beta": al.real(3)}).fit_many({"y": y, "x": x})
    signed = np.where(y[..., None], x, -x)
    separated = np.concatenate([is_separated(part) for part in np.array_split(signed, -(-count // 200))])
    expected = np.select([separated, np.linalg.matrix_rank(x) < 3], ["no_maximum", "singular"], "converged")
    signed = signed[fits.converged]
    disagreements = {"status differs from the linear program's": fits.status != expected}
    return fits, lambda p: special.log_expit(np.einsum("dnp,dp->dn", signed, p)).sum(1), disagreements


def is_separated(signed):
    """Whether some direction leaves no row on the wrong side, and at least one strictly on the right side."""
    totals = signed.sum(1)
    rows = sparse.block_diag([sparse.coo_array(part) for part in signed])
    best = optimize.linprog(-totals.ravel(), -rows, np.zeros(rows.shape[0]), bounds=(-1, 1)).x
    return (totals * best.reshape(totals.shape)).sum(1) > 1e-4  # with these integers, any margin is over 1/400


def negative_binomial(count, rng):
    def logpdf(y, mean, alpha):
        size = 1 / alpha
        choose = gammaln(y + size) - gammaln(size) - gammaln(y + 1)
        return choose + y * jnp.log(alpha * mean) - (y + size) * jnp.log1p(alpha * mean)

    mean, size = np.exp(rng.uniform(0, 4, (count, 1))), rng.uniform(0.5, 10, (count, 1))
    y = rng.negative_binomial(size, size / (size + mean), (count, 6))
    fits = al.Model(logpdf, {"mean": al.positive(), "alpha": al.positive()}).fit_many(y)
    # The maximum is inside exactly when the variance exceeds the mean.
    overdispersed = 6 * (y**2).sum(1) - y.sum(1) ** 2 > 6 * y.sum(1)
    disagreements = {
        "converged without overdispersion": fits.converged & ~overdispersed,
        "overdispersed but not converged": overdispersed & ~fits.converged,
    }
    y, k = y[fits.converged], np.arange(y.max())
    exceeding = (y[..., None] > k).sum(1)

    def loglik(p):
        mean, alpha = p.T
        rising = (exceeding * np.log1p(k * alpha[:, None])).sum(1)
        return rising + y.sum(1) * np.log(mean) - (y.sum(1) + 6 / alpha) * np.log1p(alpha * mean)

    return fits, loglik, disagreements


def check(family, count, seed=0):
    """The count of each status, and of each kind of disagreement."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", al.FitWarning)
        fits, loglik, disagreements = family(count, np.random.default_rng(seed))
        good = fits[fits.converged]
        maximum = is_local_maximum(loglik, np.column_stack(list(good.params.values())), good.cov)
    wrong = {"converged but not a local maximum": ~maximum} | disagreements
    return Counter(fits.status.tolist()), {name: int(mask.sum()) for name, mask in wrong.items()}


FAMILIES = (gev, logistic, negative_binomial)

if __name__ == "__main__":
    for family in FAMILIES:
        began = time.perf_counter()
        statuses, wrong = check(family, int(sys.argv[1]) if sys.argv[1:] else 100_000)
        print(
            f"{family.__name__} ({time.perf_counter() - began:.0f} s): {dict(statuses.most_common())}\n  {wrong}",
            flush=True,
        )
