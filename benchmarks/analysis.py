"""After the fit: the goodness of fit of a GEV beside SciPy's, and predictions for more and more rows.

python benchmarks/analysis.py [--small]
"""

import argparse
import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
from harness import figure, machine, seconds, table, typical
from jax.scipy.stats import norm
from scipy import stats

import autolik as al

GEV, TRUTH = al.models.gev(), {"loc": 10.0, "scale": 2.0, "shape": 0.1}
MEAN = {"x": "~ bs(age, df=5, lower_bound=10, upper_bound=80) + C(site)"}
UNEQUAL = al.Model(
    lambda y, x, z, beta, gamma: norm.logpdf(y, x @ beta, jnp.exp(z @ gamma)),
    {"beta": al.real(like="x"), "gamma": al.real(like="z")},
    response={"y": al.real()},
)


def goodness(replicates, datasets, n=100):
    """Each time includes the first fit."""
    xs, found = GEV.simulate(TRUTH, n=n, datasets=datasets, seed=0), {}

    def theirs():
        found["scipy"] = stats.goodness_of_fit(stats.genextreme, xs[0], n_mc_samples=replicates, rng=0).pvalue

    def one():
        found["one"] = GEV.fit(xs[0]).goodness_of_fit(replicates=replicates, seed=0).pvalue

    def batch():
        found["batch"] = GEV.fit_many(xs).goodness_of_fit(replicates=replicates, seed=0).pvalue[0]

    loop, first = seconds(theirs), seconds(one)
    runs = [
        ("scipy.stats.goodness_of_fit", loop, "scipy"),
        ("autolik, first call", first, "one"),
        ("autolik", typical(one, 7), "one"),
        (f"autolik, for each of {datasets:,} in a batch", typical(batch) / datasets, "batch"),
    ]
    rows = [[name, figure(1e3 * time), figure(loop / time), f"{found[key]:.3f}"] for name, time, key in runs]
    return table([f"A GEV of {n} values, {replicates} replicates", "ms", "times SciPy", "p-value"], rows)


def people(count, rng):
    return pd.DataFrame({"age": rng.uniform(10, 80, count), "site": pd.Categorical(rng.choice(list("abc"), count))})


def peak_megabytes(function):
    """Of NumPy's arrays and Python's objects. The device works on blocks of a fixed size."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def predictions(counts):
    rng = np.random.default_rng(0)
    fitted = people(1000, rng)
    fitted["y"] = rng.normal(np.sin(fitted.age / 15), 0.3 + 0.2 * (fitted.site == "b"))
    fits = {
        "linear_regression()": al.models.linear_regression().fit(fitted, columns=MEAN),
        "a density of one's own": UNEQUAL.fit(fitted, columns=MEAN | {"z": "~ C(site)"}),
    }
    rows = []
    for name, fit in fits.items():
        for method in (fit.predict, fit.prediction_interval):
            method(people(counts[0], rng))
            for new in (people(count, rng) for count in counts):
                cost = seconds(lambda: method(new)), peak_megabytes(lambda: method(new))
                rows.append([f"{name}, {method.__name__}", f"{len(new):,}", *map(figure, cost)])
    return table(["A spline and a factor", "rows", "s", "MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only to see that it runs")
    small = parser.parse_args().small
    print(machine("scipy", "formulaic"), goodness(*((39, 4) if small else (999, 100))), sep="\n\n", flush=True)
    print("\n" + predictions([1000, 20_000] if small else [10**4, 10**5, 10**6]))
