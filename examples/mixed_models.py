"""A mixed model for each of 2,000 genes: cells of one donor are alike, and a test that ignores that is far too bold.

The counts are simulated, and the treatment, which is given to whole donors, affects no gene.
"""

import matplotlib.pyplot as plt
import numpy as np

import autolik as al

GENES, DONORS, CELLS = 2000, 30, 20
rng, donor = np.random.default_rng(0), np.repeat(np.arange(DONORS), CELLS)
cells = {"x": np.column_stack([np.ones(len(donor)), donor % 2]), "donor": donor}
log_means = rng.uniform(1, 3, (GENES, 1)) + rng.uniform(0.3, 0.8, (GENES, 1)) * rng.normal(size=(GENES, DONORS))
counts = {"y": rng.poisson(np.exp(log_means[:, donor]))}

plain = al.models.poisson_regression()
fits = plain.with_intercepts("donor").fit_many(counts, shared=cells)
print(f"Simulated counts of {GENES:,} genes in {CELLS} cells from each of {DONORS} donors.\n")
print(fits, end="\n\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for name, found in {"cells as independent": plain.fit_many(counts, shared=cells), "a donor effect": fits}.items():
    pvalues = found.test({"beta[1]": 0}).pvalue
    print(f"With {name}, {np.mean(pvalues < 0.05):.1%} of the genes are called at the 5% level.")
    left.hist(pvalues, 20, range=(0, 1), histtype="step", label=name)
left.set(xlabel="p-value", ylabel="genes", title="No gene responds")
left.legend()
al.plot.effects(fits[0], ax=right).set_title("The donors' effects on the first gene")
figure.savefig("mixed_models.png")
