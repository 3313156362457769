"""A global fit: 1,000 decay curves share one lifetime, and each has its own height and floor.

The curves are simulated.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import autolik as al

CURVES, LIFETIME, NOISE = 1000, 2.5, 0.5
rng, t = np.random.default_rng(0), np.linspace(0, 10, 40)
heights, floors = rng.uniform(1, 10, (CURVES, 1)), rng.normal(1, 0.3, (CURVES, 1))
signals = rng.normal(heights * np.exp(-t / LIFETIME) + floors, NOISE)


def decay(y, t, height, floor, lifetime, noise):
    return norm.logpdf(y, height * jnp.exp(-t / lifetime) + floor, noise)


own, common = al.real(per="curve"), al.positive()
model = al.Model(decay, {"height": own, "floor": own, "lifetime": common, "noise": common})
fit = model.fit({"y": signals.ravel(), "t": np.tile(t, CURVES), "curve": np.repeat(np.arange(CURVES), len(t))})

print(f"{CURVES:,} simulated curves with a lifetime of {LIFETIME}.\n")
print(fit)
low, high = fit.ci()["height"]
print(f"\n{np.mean((low < heights[:, 0]) & (heights[:, 0] < high)):.1%} of the heights' 95% intervals cover the truth.")

figure, ax = plt.subplots(layout="constrained")
for i in range(5):
    ax.plot(t, signals[i], ".", color=f"C{i}")
    ax.plot(t, fit.params["height"][i] * np.exp(-t / fit.params["lifetime"]) + fit.params["floor"][i], color=f"C{i}")
ax.set(xlabel="time", ylabel="signal", title=f"Five of {CURVES:,} curves with one lifetime")
figure.savefig("decay_curves.png")
