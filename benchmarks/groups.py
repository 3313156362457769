"""Times models with groups beside the fastest peer for each: python benchmarks/groups.py [name ...]

A timed call goes from arrays to estimates and errors, with no start. Both sides use Laplace's approximation, since the
peers have no other. A peer that takes one dataset at a time is timed on a few, and credited with every core.
"""

import os
import sys
import warnings
from functools import partial

import gpboost
import jax.numpy as jnp
import mixedlm_rs
import numpy as np
from harness import figure, machine, seconds, table, typical
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from scipy import optimize, sparse

import autolik as al

LOOPED = 40
BETA, POSITIVE, rng = al.real(like="x"), al.positive(), np.random.default_rng(0)
INTERCEPT = {"beta": BETA, "u": al.real(per="a"), "sd": POSITIVE}
LOGISTIC = al.Model(
    lambda y, x, beta, u: y * (x @ beta + u) - jnp.logaddexp(0, x @ beta + u), INTERCEPT, random={"u": "sd"}
)


def design(rows, columns):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


def boosted(likelihood, keys, data):
    threads, labels = 1 if len(data["y"]) < 10_000 else None, np.column_stack([data[key] for key in keys])
    model = gpboost.GPModel(group_data=labels, likelihood=likelihood, num_parallel_threads=threads)
    model.fit(data["y"], data["x"])
    model.get_coef(std_err=True, format_pandas=False)
    return -model.get_current_neg_log_likelihood()


def genes():
    """2,000 negative-binomial regressions, with 30 subjects of 20 cells."""

    def logpdf(y, x, beta, u, size):
        choose, eta = gammaln(y + size) - gammaln(size) - gammaln(y + 1), x @ beta + u
        return choose + size * jnp.log(size) + y * eta - (y + size) * jnp.log(size + jnp.exp(eta))

    a, size = np.repeat(np.arange(30), 20), rng.uniform(1, 5, (2000, 1))
    x, effects = (
        np.column_stack([design(600, 2), a % 2]),
        rng.uniform(0.3, 0.8, (2000, 1)) * rng.normal(size=(2000, 30)),
    )
    mean = np.exp(np.column_stack([rng.uniform(1, 4, 2000), rng.normal(0, 0.3, (2000, 2))]) @ x.T + effects[:, a])
    data = {"y": 1.0 * rng.negative_binomial(size, size / (size + mean)), "x": x, "a": a}
    model = al.Model(logpdf, INTERCEPT | {"size": POSITIVE}, random={"u": "sd"})
    return model, data, "GPBoost", partial(boosted, "negative_binomial", "a")


def trials():
    """5,000 logistic regressions, with 40 clinics of 10 patients."""
    a = np.repeat(np.arange(40), 10)
    x = np.column_stack([design(400, 2), a % 2])
    y = 1.0 * (rng.logistic(size=(5000, 400)) < x @ [-0.4, 0.5, 0.7] + rng.normal(size=(5000, 40))[:, a])
    return LOGISTIC, {"y": y, "x": x, "a": a}, "GPBoost", partial(boosted, "bernoulli_logit", "a")


def panel():
    """One logistic regression: a million shuffled rows, 100,000 people."""
    a, x = rng.integers(100_000, size=10**6), design(10**6, 8)
    y = 1.0 * (rng.logistic(size=10**6) < x @ rng.normal(0, 0.4, 8) + rng.normal(size=100_000)[a])
    return LOGISTIC, {"y": y, "x": x, "a": a}, "GPBoost", partial(boosted, "bernoulli_logit", "a")


def slopes():
    """One linear model with correlated slopes: 500,000 rows, 50,000 people."""

    def peer(data):
        return mixedlm_rs.MixedLM(data["y"], data["x"], data["a"], exog_re=data["x"][:, :2]).fit(reml=False).llf

    a, x = np.sort(rng.integers(50_000, size=500_000)), design(500_000, 4)
    u = rng.multivariate_normal([0, 0], [[1, 0.2], [0.2, 0.4]], 50_000)
    params = {"beta": BETA, "u": al.real(2, per="a"), "cov": al.covariance(2), "sigma": POSITIVE}
    model = al.Model(
        lambda y, x, beta, u, sigma: norm.logpdf(y, x @ beta + x[:2] @ u, sigma), params, random={"u": "cov"}
    )
    return model, {"y": rng.normal(x @ [1, 2, -1, 0.5] + (x[:, :2] * u[a]).sum(1)), "x": x, "a": a}, "mixedlm-rs", peer


def crossed():
    """One linear model: 70,000 rows, 3,000 students crossed with 1,000 teachers."""
    a, b, x = rng.integers(3000, size=70_000), rng.integers(1000, size=70_000), design(70_000, 3)
    y = rng.normal(x @ [3, 0.2, -0.1] + rng.normal(0, 0.4, 3000)[a] + rng.normal(0, 0.5, 1000)[b])
    model = al.models.linear_regression().with_intercepts("a").with_intercepts("b", name="v", sd="sd_b")
    return model, {"y": y, "x": x, "a": a, "b": b}, "GPBoost", partial(boosted, "gaussian", "ab")


def curves():
    """20,000 decays of 50 points, with one lifetime."""

    def logpdf(y, t, height, floor, lifetime, sigma):
        return norm.logpdf(y, height * jnp.exp(-t / lifetime) + floor, sigma)

    def peer(data):
        """With an exact Jacobian, and no errors."""
        pattern = np.column_stack([a, count + a, np.full(len(a), 2 * count)]).ravel(), 3 * np.arange(len(a) + 1)

        def jacobian(p):
            decay = np.exp(-t / p[-1])
            return sparse.csr_array(
                (np.column_stack([decay, t * 0 + 1, p[a] * decay * t / p[-1] ** 2]).ravel(), *pattern)
            )

        def residuals(p):
            return p[a] * np.exp(-t / p[-1]) + p[count + a] - data["y"]

        cost = optimize.least_squares(residuals, np.ones(2 * count + 1), jacobian, x_scale="jac").cost
        return -len(a) / 2 * (np.log(4 * np.pi * cost / len(a)) + 1)

    count, own = 20_000, al.real(per="a")
    a, t = np.repeat(np.arange(count), 50), np.tile(np.linspace(0, 10, 50), count)
    y = rng.normal(rng.uniform(2, 20, count)[a] * np.exp(-t / 2.5) + rng.normal(size=count)[a], 0.3)
    model = al.Model(logpdf, {"height": own, "floor": own, "lifetime": POSITIVE, "sigma": POSITIVE})
    return model, {"y": y, "t": t, "a": a}, "SciPy", peer


def compare(workload):
    (model, data, name, peer), found = workload(), {}
    many, shared = data["y"].ndim == 2, {key: column for key, column in data.items() if key != "y"}
    approximated = name == "GPBoost" and "b" not in data

    def ours(**options):
        found["ours"] = (
            model.fit_many({"y": data["y"]}, shared=shared, **options) if many else model.fit(data, **options)
        )

    def theirs():
        found["theirs"] = [peer(shared | {"y": y}) for y in np.atleast_2d(data["y"])[:LOOPED]]

    laplace = partial(ours, nodes=1) if approximated else ours
    other = seconds(theirs) * (len(data["y"]) / LOOPED / os.cpu_count() if many else 1)
    first, later = seconds(laplace), seconds(laplace)
    # With crossed effects, the peer estimates its determinant from random probes.
    assert (np.ravel(found["ours"].loglik)[:LOOPED] > np.array(found["theirs"]) - (10 if "b" in data else 0.01)).all()
    default = typical(ours, 1) if approximated else None
    label = f"{workload.__name__}: {workload.__doc__[0].lower()}{workload.__doc__[1:-1]}"
    return [label, f"{first:.1f}", figure(later), figure(default), f"{figure(other)} ({name})", figure(other / later)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine("gpboost", "mixedlm-rs", "scipy"), end="\n\n")
    print(table(["Workload", "first call, s", "later, s", "default quadrature, s", "peer, s", "speed-up"], []))
    for workload in (genes, trials, panel, slopes, crossed, curves):
        if workload.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print("|", " | ".join(compare(workload)), "|", flush=True)
