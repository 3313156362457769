"""The gamma's maximum-likelihood estimate: consistent, normal in the limit, and more efficient than the moments'.

All data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import digamma, polygamma

import autolik as al

figure, axes = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")

model, shape = al.models.gamma(), 1.5
x = np.random.default_rng(1).gamma(shape, 1 / 2, 200)
fit = model.fit(x, start={"shape": 1, "rate": 1}, trace=True)
path = fit.trace.params
print(f"Newton-Raphson on one simulated gamma sample of {len(x)}\n{'step':>5}{'shape':>12}{'rate':>12}")
for step, point in enumerate(zip(path["shape"], path["rate"], strict=True)):
    print(f"{step:>5}{point[0]:>12.8f}{point[1]:>12.8f}")
print(
    f"It solves log(shape) - digamma(shape) = log(mean x) - mean(log x): "
    f"{np.log(fit.params['shape']) - digamma(fit.params['shape']):.8f} = {np.log(x.mean()) - np.log(x).mean():.8f}"
)
ax = al.plot.contours(fit, ax=axes[0, 0])
ax.plot(path["shape"], path["rate"], "k.-", linewidth=0.7, label="Newton-Raphson")
ax.set_title("Confidence regions from one sample")
ax.legend()


def moments(x):
    """al.estimators.moments() finds the same for any density, by quadrature."""
    return {"shape": x.mean() ** 2 / x.var(), "rate": x.mean() / x.var()}


sizes = [20, 100, 500]
gamma = al.study(model, {"shape": shape, "rate": 2}, n=sizes, estimators={"moments": moments}, replicates=3000, seed=2)
limits = {"mle": shape / (shape * polygamma(1, shape) - 1), "moments": 2 * shape * (shape + 1)}
print(f"\nA gamma shape of {shape}, in simulated samples")
print(f"{'estimator':<10}{'n':>5}{'bias':>9}{'n × variance':>14}{'its limit':>11}{'efficiency':>12}{'its limit':>11}")
for row in gamma.rows:
    if row["parameter"] == "shape":
        name, n = row["estimator"], row["n"]
        print(
            f"{name:<10}{n:>5}{row['bias']:>9.4f}{n * row['variance']:>14.2f}{limits[name]:>11.2f}"
            f"{row['efficiency']:>12.2f}{limits['mle'] / limits[name]:>11.2f}"
        )
al.plot.sampling_distribution(gamma, "shape", n=20, ax=axes[1, 0]).set_title("Skewed in small samples")
al.plot.sampling_distribution(gamma, "shape", ax=axes[1, 1]).set_title("Normal in large ones")
al.plot.variance_against_bound(gamma, "shape", ax=axes[0, 1]).set_title("Moments never reach the bound")
figure.savefig("gamma_shape.png")
