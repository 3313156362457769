"""Times inference beside its peers, the latency of one fit, and every other feature: python benchmarks/features.py"""

import sys
import warnings

import jax.numpy as jnp
import numpy as np
import workloads
from harness import figure, machine, seconds, table, typical
from jax_fitters import model_of
from loop_fitters import minuit
from scipy import special, stats

import autolik as al


def gev_cost(p, x):
    z = np.log1p(p[2] * (x - p[0]) / p[1])
    return np.nan_to_num(len(x) * np.log(p[1]) + ((1 + 1 / p[2]) * z + np.exp(-z / p[2])).sum(), nan=1e10)


def gamma_cost(p, x):
    return -(len(x) * (p[0] * np.log(p[1]) - special.gammaln(p[0])) + ((p[0] - 1) * np.log(x) - p[1] * x).sum())


def inference():
    from statsmodels.discrete.discrete_model import Logit

    work = workloads.gev(10_000)
    model, x = model_of(work), work.data["x"]
    fits = model.fit_many(x, start=work.start)
    ours = typical(lambda: fits.ci(method="profile"))
    peers = [minuit(gev_cost, [x[i]], {k: v[i] for k, v in work.start.items()}, work.positive) for i in range(100)]
    theirs = seconds(lambda: [peer.minos(cl=0.95) for peer in peers])
    ends = [[peer.values[2] + end for end in (peer.merrors[2].lower, peer.merrors[2].upper)] for peer in peers]
    gap = np.median(abs(np.transpose(fits[:100].ci(method="profile")["shape"]) - ends))
    rows = [
        ("profile intervals, 10,000 GEV fits", 10_000 / ours, "iminuit MINOS", 100 / theirs, f"ends {gap:.0e} apart")
    ]

    rng, fit = np.random.default_rng(0), fits[0]
    found = []
    theirs = seconds(
        lambda: found.extend(
            stats.genextreme.fit(
                rng.choice(x[0], 60), -fit.params["shape"], loc=fit.params["loc"], scale=fit.params["scale"]
            )[1]
            for _ in range(200)
        )
    )
    spread = f"spread {np.nanstd(fit.bootstrap(10_000).params['loc']):.3f} and {np.std(found):.3f}"
    rows.append(
        ("bootstrap, GEV, n = 60", 10_000 / typical(lambda: fit.bootstrap(10_000)), "SciPy", 200 / theirs, spread)
    )

    work = workloads.logistic(1, 200, 5)
    y, x = work.data["y"][0], work.data["x"][0]
    fit, found = model_of(work).fit({"y": y, "x": x}), []
    draws = rng.integers(200, size=(1000, 200))
    theirs = seconds(
        lambda: found.extend(
            Logit(y[at], x[at], check_rank=False).fit(fit.params["beta"], disp=0).params[1] for at in draws
        )
    )
    spread = f"spread {fit.bootstrap(10_000).params['beta'][:, 1].std():.3f} and {np.std(found):.3f}"
    rows.append(
        (
            "bootstrap, logistic, n = 200",
            10_000 / typical(lambda: fit.bootstrap(10_000)),
            "statsmodels",
            1000 / theirs,
            spread,
        )
    )
    lines = [[name, figure(a), f"{figure(b)} ({peer})", f"{a / b:.0f}x", check] for name, a, peer, b, check in rows]
    return table(["per second", "autolik", "peer in a loop", "ratio", "agreement"], lines)


def latency():
    rows = []
    for make, cost in [(workloads.gamma, gamma_cost), (workloads.gev, gev_cost)]:
        work = make(200, 400)
        model = model_of(work)
        # Every fit has a length of its own.
        cases = [
            (work.data["x"][i, : 30 + i], {name: values[i] for name, values in work.start.items()}) for i in range(200)
        ]
        first = seconds(lambda: model.fit(work.data["x"][0]))
        ours = np.median([seconds(lambda: model.fit(x, start=start).cov) for x, start in cases])
        theirs = np.median([seconds(lambda: minuit(cost, [x], start, work.positive)) for x, start in cases])
        rows.append([make.__name__, figure(first * 1e3), figure(ours * 1e3), figure(theirs * 1e3)])
    return table(["one fit, milliseconds", "first", "later", "iminuit on NumPy"], rows)


def hopeless():
    rows = []
    for name, column, spoil in [
        ("gamma", "x", np.ones_like),
        ("gev", "x", np.ones_like),
        ("negbin", "y", np.zeros_like),
        ("spot", "photons", np.zeros_like),
        ("logistic", "y", np.ones_like),
    ]:
        work = workloads.WORKLOADS[name]()
        model, spoiled = model_of(work), work.data[column].copy()
        spoiled[::100] = spoil(spoiled[::100])
        clean, mixed = (
            work.datasets / typical(lambda: model.fit_many(data, shared=work.shared, start=work.start))
            for data in (work.data, work.data | {column: spoiled})
        )
        rows.append([name, figure(clean), figure(mixed), f"{mixed / clean:.2f}"])
    return table(["fits per second", "clean", "1% with no maximum", "ratio"], rows)


def width():
    import pandas as pd
    import xarray as xr

    model, truth = al.models.gev(), {"loc": 30, "scale": 8, "shape": 0.1}

    def calls(count):
        x = model.simulate(truth, n=60, datasets=count, seed=0)
        ragged = [row[: 30 + i % 31] for i, row in enumerate(x)]
        frame = pd.DataFrame({"x": x.ravel(), "site": np.repeat(np.arange(count), 60)}).sample(frac=1, random_state=0)
        grid, fits = xr.DataArray(x.T.reshape(60, -1, 10), dims=("year", "lat", "lon")), model.fit_many(x)
        return {
            "arrays": lambda: model.fit_many(x),
            "ragged lists": lambda: model.fit_many(ragged),
            "shuffled pandas frame": lambda: model.fit_many(frame, by="site"),
            "xarray": lambda: model.fit_many(grid, dim="year"),
            "Dask, threads": lambda: model.fit_many(grid.chunk(lat=500), dim="year"),
            "to_frame": fits.to_frame,
            "to_xarray": fits.to_xarray,
            "summary": fits.summary,
            "derive": lambda: fits.derive(return_level),
            "Wald test": lambda: fits.test({"shape": 0}),
            "likelihood-ratio test": lambda: fits.test({"shape": 0}, "lr"),
            "sandwich": lambda: fits.with_covariance("sandwich"),
            "profile intervals": lambda: fits.ci(method="profile"),
            "profile of a return level": lambda: fits.derive(return_level).ci(method="profile"),
            "bootstrap of one fit": lambda: fits[0].bootstrap(count),
            "simulate": lambda: model.simulate(truth, n=60, datasets=count),
            "study": lambda: al.study(model, truth, n=60, replicates=count),
        }

    times = [{name: typical(call, 1) for name, call in calls(count).items()} for count in (10, 10_000)]
    rows = [[name, *(figure(found[name] * 1e3) for found in times)] for name in times[0]]
    return table(["GEV, n = 60, milliseconds", "10 datasets", "10,000 datasets"], rows)


def return_level(loc, scale, shape):
    return loc + scale * jnp.expm1(4.6 * shape) / shape


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine("iminuit", "scipy", "statsmodels"))
    for part in (inference, latency, hopeless, width):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n{part()}", flush=True)
