"""The normal mean, with a known variance: its z-interval and p-value, and when a biased estimator beats it.

All data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import autolik as al

model, truth, n = al.models.normal(), {"mu": 1.0, "sigma": 2.0}, 16
variance = truth["sigma"] ** 2 / n

x = model.simulate(truth, n=n, seed=0)
fit = model.fit(x, fixed={"sigma": truth["sigma"]})
error = np.sqrt(variance)
print(f"One simulated sample of {n}\n{'':<22}{'autolik':>10}{'closed form':>13}")
for name, found, exact in [
    ("estimate", fit.params["mu"], x.mean()),
    ("95% interval, low", fit.ci()["mu"][0], x.mean() - norm.ppf(0.975) * error),
    ("95% interval, high", fit.ci()["mu"][1], x.mean() + norm.ppf(0.975) * error),
    ("p-value for mu = 0", fit.test({"mu": 0}).pvalue, 2 * norm.sf(abs(x.mean()) / error)),
]:
    print(f"{name:<22}{found:>10.6f}{exact:>13.6f}")

# weight * guess + (1 - weight) * mean beats the mean exactly when variance > weight * miss**2 / (2 - weight).
weight, misses = 0.4, np.array([0, 0.3, 0.6, 0.9, 1.1, 1.4])
shrunken = {f"off by {miss}": al.estimators.shrinkage({"mu": truth["mu"] + miss}, weight) for miss in misses}
study = al.study(model, truth, n=n, fixed=["sigma"], estimators=shrunken, replicates=50_000, seed=1)
mle, *rivals = study.rows
break_even = np.sqrt(variance * (2 - weight) / weight)


def exact_mse(miss):
    return (1 - weight) ** 2 * variance + (weight * miss) ** 2


print(f"\n{mle['replicates']:,} simulated samples. The 95% interval covers the truth in {mle['coverage']:.1%}.")
print(f"A weight of {weight} on a guess should beat the mean if the guess is off by less than {break_even:.3f}.\n")
print(f"{'estimator':<12}{'variance':>10}{'+ bias²':>9}{'= mse':>8}{'closed form':>13}  beats the mean")
for row, exact in zip(study.rows, [variance, *exact_mse(misses)], strict=True):
    figures = f"{row['variance']:>10.4f}{row['bias'] ** 2:>9.4f}{row['mse']:>8.4f}{exact:>13.4f}"
    print(f"{row['estimator']:<12}{figures}  {'' if row is mle else 'yes' if row['mse'] < mle['mse'] else 'no'}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
al.plot.profile(fit, ax=left).set_title("A parabola, so the z-interval is exact")
grid = np.linspace(0, 1.5)
spread = np.full_like(grid, exact_mse(0))
right.stackplot(grid, spread, exact_mse(grid) - spread, labels=["variance", "bias²"], alpha=0.4)
right.plot(misses, [row["mse"] for row in rivals], "ko", label="simulated")
right.axhline(variance, color="grey", label="the plain mean")
right.axvline(break_even, color="grey", linestyle=":", label="break-even")
right.set(title="The shrunken mean", xlabel="how far the guess is off", ylabel="mean squared error")
right.legend(loc="upper left")
figure.savefig("normal_mean.png")
