"""Which of 20,000 genes respond to a treatment, with only 12 samples? Plain maximum likelihood is not enough.

It finds each gene's dispersion too small and then takes it as known. Integrating the coefficients out removes the
bias, and a prior around the trend of all the genes steadies the estimate. The read counts are simulated.
"""

import warnings
from functools import partial

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from scipy import special, stats

import autolik as al

GENES, SAMPLES, FALSE_DISCOVERY_RATE = 20_000, 12, 0.05
rng = np.random.default_rng(0)
treated = np.arange(SAMPLES) % 2
samples = {"x": np.column_stack([np.ones(SAMPLES), treated]), "offset": rng.normal(0, 0.3, SAMPLES)}  # log depth
responds = rng.random(GENES) < 0.1
baseline = stats.truncnorm(-1.5, np.inf, 4, 1.2).rvs(GENES, rng)  # the faintest genes have been left out
effect = responds * rng.normal(0, 0.8, GENES)
dispersion = ((0.1 + 2 / np.exp(baseline)) * rng.lognormal(0, 0.3, GENES))[:, None]
means = np.exp(baseline[:, None] + effect[:, None] * treated + samples["offset"])
reads = {"y": rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * means))}

warnings.simplefilter("ignore", al.FitWarning)  # some genes vary no more than a Poisson
plain = al.models.negative_binomial_regression().fit_many(reads, shared=samples)


def counts(y, x, offset, beta, dispersion):
    """The ready model would do too. It takes longer to compile, for its accuracy at a dispersion of zero."""
    size, odds = 1 / dispersion, x @ beta + offset + jnp.log(dispersion)
    return gammaln(y + size) - gammaln(size) - gammaln(y + 1) + y * odds - (y + size) * jnp.log1p(jnp.exp(odds))


model = al.Model(counts, {"beta": al.real(like="x"), "dispersion": al.positive()})
moderated = model.with_prior(lambda dispersion, trend, spread: norm.logpdf(jnp.log(dispersion / trend), 0, spread))
fit_around = partial(moderated.fit_many, reads, shared=samples, restricted=["beta"])

# A vague prior leaves each gene to itself. The trend is then a line in 1 / mean, and the second prior's variance is
# what the scatter around that has beyond sampling error.
alone = fit_around(given={"trend": 0.1, "spread": 3}).params["dispersion"]
size, usable = (reads["y"] / np.exp(samples["offset"])).mean(1), np.isfinite(alone)
trend = np.polyval(np.polyfit(1 / size[usable], alone[usable], 1), 1 / size)
scatter = stats.median_abs_deviation(np.log(alone / trend)[usable & (size > 50)], scale="normal")
spread = np.sqrt(max(scatter**2 - special.polygamma(1, (SAMPLES - 2) / 2), 0.05))
fits = fit_around(given={"trend": trend, "spread": spread})

print(f"Simulated counts of {GENES:,} genes in {SAMPLES} samples. {responds.sum():,} genes truly respond.\n\n{fits}\n")
print(f"At a nominal false discovery rate of {FALSE_DISCOVERY_RATE:.0%}:")
for name, each in [("plain maximum likelihood", plain), ("restricted, with a prior", fits)]:
    test = each.test({"beta[1]": 0})
    called = test.adjusted() < FALSE_DISCOVERY_RATE
    print(f"  {name}: {called.sum():,} genes are called, and {(~responds[called]).mean():.1%} of those are false")

figure, (shrinkage, volcano) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for values, color, label in [
    (alone, "grey", "alone"),
    (fits.params["dispersion"], "C0", "moderated"),
    (trend, "C3", "trend"),
]:
    shrinkage.scatter(size, values, 1, color, label=label)
shrinkage.set(xlabel="mean count", ylabel="dispersion", xscale="log", yscale="log", ylim=(1e-3, 10))
shrinkage.legend(markerscale=5)
volcano.scatter(fits.params["beta"][:, 1] / np.log(2), -np.log10(test.pvalue), 3, np.where(called, "C3", "grey"))
volcano.set(xlabel="log2 fold change", ylabel="-log10 p")
figure.suptitle("Differential expression in simulated counts")
figure.savefig("differential_expression.png")
