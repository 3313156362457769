"""The maximum-likelihood estimate of a Poisson rate attains the Cramér-Rao bound, rate / n, at every sample size.

All data are simulated.
"""

import autolik as al

RATE = 3.0
# A Poisson's variance equals its mean, so the sample variance is unbiased for the rate too.
rival = {"sample variance": lambda x: {"rate": x.var(ddof=1)}}
study = al.study(al.models.poisson(), {"rate": RATE}, n=[5, 15, 45], estimators=rival, seed=0)

print(f"A Poisson rate of {RATE}, in simulated samples\n")
print(f"{'estimator':<16}{'n':>4}{'bias':>9}{'variance':>10}{'closed form':>13}{'bound':>9}")
for row in study.rows:
    name, n = row["estimator"], row["n"]
    exact = RATE / n + (0 if name == "mle" else 2 * RATE**2 / (n - 1))
    print(f"{name:<16}{n:>4}{row['bias']:>9.4f}{row['variance']:>10.4f}{exact:>13.4f}{row['crlb']:>9.4f}")

ax = al.plot.variance_against_bound(study)
ax.set_title("Two unbiased estimators of a Poisson rate")
ax.figure.savefig("poisson_rate.png")
