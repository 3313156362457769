"""When to draw blood, to learn the most about how a drug is absorbed and cleared.

The curve is that of one compartment, with the values for theophylline of Atkinson and others (1993). All data are
simulated.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import norm

import autolik as al

TRUTH, SAMPLES, HOURS = {"level": 21.8, "clearance": 0.05884, "absorption": 4.298}, 12, 24


def concentration(t, level, clearance, absorption):
    return level * (jnp.exp(-clearance * t) - jnp.exp(-absorption * t))


def assay(y, t, **curve):
    return norm.logpdf(y, concentration(t, **curve), 0.3)


model = al.Model(assay, dict.fromkeys(TRUTH, al.positive()), response={"y": al.real()})
design = model.design(TRUTH, {"t": (0, HOURS)}, n=SAMPLES)
even = {"t": np.linspace(0.5, HOURS, SAMPLES)}
print(design)
print(f"\nAn even grid of {SAMPLES} samples has an efficiency of {design.efficiency(even):.0%}.\n")

print(f"{'times':<9}{'parameter':<12}{'bound':>10}{'simulated':>11}  (standard errors)")
for name, times in {"even": even, "optimal": design.data}.items():
    for row in al.study(model, TRUTH, data=times, replicates=4000, seed=0).rows:
        print(f"{name:<9}{row['parameter']:<12}{row['crlb'] ** 0.5:>10.4f}{row['mse'] ** 0.5:>11.4f}")

figure, (above, below) = plt.subplots(2, sharex=True, figsize=(7, 6), layout="constrained")
t = np.linspace(0, HOURS, 600)
above.plot(t, concentration(t, **TRUTH))
above.plot(even["t"], concentration(even["t"], **TRUTH), "x", color="0.4", label="even grid")
above.plot(design.data["t"], concentration(design.data["t"], **TRUTH), "o", color="C1", label="optimal, 4 at each")
above.set(ylabel="concentration", title="Twelve samples of a drug's concentration")
above.legend()
al.plot.design(design, ax=below).set_xlabel("hours after the dose")
figure.savefig("sampling_times.png")
