"""Stein's paradox: from three means up, shrinking unrelated estimates together lowers their total squared error.

All data are simulated.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm
from scipy.stats import ncx2

import autolik as al

MOST, MEAN = 10, 0.7
model = al.Model(
    lambda x, group, mu: norm.logpdf(x, mu[group]),
    {"mu": al.real(MOST)},
    response={"x": al.real()},
    sample=lambda key, group, mu: mu[group] + jax.random.normal(key),
)
estimators = {"James-Stein": al.estimators.james_stein("mu")}


def simulated_risks(k):
    """The total squared error of each estimator, for k unknown means with one observation each."""
    known = [f"mu[{i}]" for i in range(k, MOST)]  # so that one compiled model serves every k
    truth, design = {"mu": np.full(MOST, MEAN)}, {"group": np.arange(MOST)}
    study = al.study(model, truth, data=design, fixed=known, estimators=estimators, replicates=10_000, seed=k)
    return [sum(row["mse"] for row in study.rows if row["estimator"] == name) for name in ("mle", "James-Stein")]


def exact_risk(k):
    """The mean of Stein's unbiased estimate of the risk, over the squared length s of the observations."""
    law = ncx2(k, k * MEAN**2)
    return law.expect(lambda s: s - k, ub=k - 2) + law.expect(lambda s: k - (k - 2) ** 2 / s, lb=k - 2)


counts = [2, 3, 4, 6, 8, 10]
mle, shrunken = np.transpose([simulated_risks(k) for k in counts])
exact = [exact_risk(k) for k in counts]
print(f"Total squared error for simulated means of {MEAN}, each observed once with unit variance\n")
print(f"{'means':>5}{'mle':>8}{'exact':>8}{'James-Stein':>14}{'exact':>8}")
for i, k in enumerate(counts):
    print(f"{k:>5}{mle[i]:>8.2f}{k:>8.2f}{shrunken[i]:>14.2f}{exact[i]:>8.2f}")

figure, ax = plt.subplots(layout="constrained")
ax.plot(counts, counts, "C0", counts, exact, "C1")
ax.plot(counts, mle, "C0o", label="maximum likelihood")
ax.plot(counts, shrunken, "C1o", label="James-Stein, toward 0")
ax.set(title="Simulated (points) and exact (lines)", xlabel="number of means", ylabel="total squared error")
ax.legend()
figure.savefig("james_stein.png")
