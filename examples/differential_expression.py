"""Which genes respond to a treatment? A negative-binomial regression and a likelihood-ratio test for each of 5,000.

The read counts are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np

import autolik as al

GENES, SAMPLES, FALSE_DISCOVERY_RATE = 5000, 60, 0.05
rng = np.random.default_rng(0)
treated = np.arange(SAMPLES) % 2
samples = {"x": np.column_stack([np.ones(SAMPLES), treated]), "offset": rng.normal(0, 0.3, SAMPLES)}  # log depth
responds = rng.random(GENES) < 0.1
baseline, effect = rng.normal(4, 1.2, GENES), responds * rng.normal(0, 0.8, GENES)
dispersion = (0.1 + 2 / np.exp(baseline))[:, None]
means = np.exp(baseline[:, None] + effect[:, None] * treated + samples["offset"])
reads = rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * means))

# A gene that varies no more than a Poisson would get the status "boundary", and is still tested.
fits = al.models.negative_binomial_regression().fit_many({"y": reads}, shared=samples)
test = fits.test({"beta[1]": 0}, method="lr")
called = test.adjusted() < FALSE_DISCOVERY_RATE
log2_fold = fits.params["beta"][:, 1] / np.log(2)

print(f"Simulated counts of {GENES:,} genes in {SAMPLES} samples. {responds.sum()} genes truly respond.\n")
print(fits)
print(f"\n{called.sum()} genes are called at a false discovery rate of {FALSE_DISCOVERY_RATE:.0%}.")
print(f"{(called & ~responds).sum()} of them ({(~responds[called]).mean():.1%}) are false.")
print(f"Of the genes that do not respond, {(test.pvalue[~responds] < 0.05).mean():.1%} have p < 0.05.")
print("The chi-squared law is a large-sample one, and is a little liberal with a dispersion estimated for each gene.")
print(f"\n{'gene':>5}{'log2 fold':>11}{'truth':>8}{'p-value':>10}")
for gene in np.argsort(test.pvalue)[:5]:
    print(f"{gene:>5}{log2_fold[gene]:>11.2f}{effect[gene] / np.log(2):>8.2f}{test.pvalue[gene]:>10.1e}")

figure, (volcano, histogram) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for chosen, color, label in [(~called, "grey", "not called"), (called, "C3", "called")]:
    volcano.scatter(log2_fold[chosen], -np.log10(test.pvalue[chosen]), 5, color, label=label)
volcano.set(xlabel="log2 fold change", ylabel="-log10 p")
volcano.legend()
histogram.hist([test.pvalue[~responds], test.pvalue[responds]], 20, stacked=True, label=["no response", "a response"])
histogram.set(xlabel="p-value", ylabel="genes")
histogram.legend(title="truth")
figure.suptitle("Differential expression in simulated counts")
figure.savefig("differential_expression.png")
