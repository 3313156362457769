"""Weibull lifetimes of bearings by supplier, from a long table in which many have not failed yet.

The lifetimes are simulated.
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import autolik as al

rng = np.random.default_rng(0)
suppliers = pd.DataFrame(
    {"units": [250, 150, 140, 200], "shape": [1.5, 2.5, 3.5, 0.9], "scale": [6000, 4000, 5000, 9000]}, list("ABCD")
)
units = suppliers.loc[suppliers.index.repeat(suppliers["units"])]
life, observed = units["scale"] * rng.weibull(units["shape"]), rng.uniform(2000, 7000, len(units))
# A unit that still runs has a lifetime somewhere between its present age and infinity.
table = pd.DataFrame({"low": np.minimum(life, observed), "high": life.where(life < observed, np.inf)})
table = table.reset_index(names="supplier").sample(frac=1, random_state=rng)


def log_life(shape, scale, failed):
    """The age by which this share has failed. Its log is more nearly normal, which suits Wald's interval."""
    return jnp.log(scale) + jnp.log(-jnp.log1p(-failed)) / shape


fits = al.models.weibull().censored().fit_many(table, by="supplier")
b10 = fits.derive(log_life, failed=0.1)
report = pd.DataFrame(np.exp([b10.value, *b10.ci()]).T, fits.index, ["estimate", "95% low", "95% high"])
report["truth"] = stats.weibull_min.ppf(0.1, suppliers["shape"], scale=suppliers["scale"])
print(f"{len(table)} simulated bearings, of which {np.isinf(table['high']).mean():.0%} are still running\n")
print(fits)
print("\nHours until a tenth have failed\n")
print(report.round().to_string())

hours = np.linspace(1, 7000, 100)
survival = fits.derive(lambda shape, scale: jnp.exp(-((hours / scale) ** shape)))
low, high = survival.ci()
figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
for i, supplier in enumerate(fits.index):
    rows = table[table["supplier"] == supplier]
    kaplan_meier = stats.ecdf(stats.CensoredData.interval_censored(rows["low"], rows["high"])).sf
    ax.plot(hours, survival.value[i], f"C{i}", label=supplier)
    ax.fill_between(hours, low[i], high[i], color=f"C{i}", alpha=0.2, linewidth=0)
    ax.step(kaplan_meier.quantiles, kaplan_meier.probabilities, f"C{i}", where="post", linewidth=0.7)
ax.set(xlabel="hours", ylabel="share still running", ylim=(0, 1))
ax.set_title("Simulated bearings: Weibull fits with 95% bands, and Kaplan-Meier steps")
ax.legend(title="supplier")
figure.savefig("lifetimes.png")
