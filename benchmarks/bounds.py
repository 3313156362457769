"""Times all that takes expectations, each beside a yardstick: python benchmarks/bounds.py [job ...]"""

import sys
import warnings

import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
import workloads
from harness import figure, machine, seconds, table, typical
from jax.scipy import stats
from scipy.special import polygamma

import autolik as al

REAL, POSITIVE, rng = al.real(), al.positive(), np.random.default_rng(0)


def gamma_bound():
    shape, model = rng.uniform(0.5, 8, 20_000), al.models.gamma()

    def ours():
        return model.crlb({"shape": shape, "rate": 2.0}, n=50)

    return "20,000 gamma bounds", ours, "the formula", lambda: shape / 50 / (shape * polygamma(1, shape) - 1)


def spot_bound():
    (row, col), height = np.indices((7, 7), float).reshape(2, -1), rng.uniform(100, 500, 1000)
    model, params = al.models.gaussian_spot(), {"height": height, "x0": 3, "y0": 3.1, "width": 1.2, "background": 10}

    def by_hand():
        dx, dy = col - 3, row - 3.1
        peak = height[:, None] * np.exp(-(dx**2 + dy**2) / 2.88)
        parts = [1 / height[:, None], dx / 1.44, dy / 1.44, (dx**2 + dy**2) / 1.728]
        slopes = np.stack([*(peak * part for part in parts), np.ones_like(peak)], 1)
        return np.linalg.inv(slopes / (peak + 10)[:, None] @ slopes.mT)

    return "1,000 spot bounds", lambda: model.crlb(params, data={"row": row, "col": col}), "the formula", by_hand


def beside_fits(name, model, params):
    data = model.simulate(params, n=60, seed=0)
    return f"10,000 {name} bounds", lambda: model.crlb(params, n=60), "as many fits", lambda: model.fit_many(data)


def gev_bound():
    return beside_fits("GEV", al.models.gev(), {"loc": 0, "scale": 1, "shape": rng.uniform(-0.25, 0.3, 10_000)})


def negbin_bound():
    params = {"mean": rng.uniform(2, 50, 10_000), "dispersion": 0.4}
    return beside_fits("negative-binomial", al.models.negative_binomial(), params)


def weibull_bound():
    params = {"shape": rng.uniform(0.7, 4, 10_000), "scale": 1}
    return beside_fits("censored Weibull", al.models.weibull().censored(at=1.5), params)


def t_bound():
    domains = {"loc": REAL, "scale": POSITIVE, "df": POSITIVE}
    model = al.Model(lambda x, **params: stats.t.logpdf(x, **params), domains, response={"x": REAL})
    df = rng.uniform(1, 4, 10_000)
    x, params = rng.standard_t(df[:, None], (10_000, 60)), {"loc": 0, "scale": 1, "df": df}
    return "10,000 t bounds", lambda: model.crlb(params, n=60), "as many fits", lambda: model.fit_many(x, start=params)


def expected_errors():
    x = np.column_stack([np.ones(20_000), rng.normal(size=(20_000, 4))])
    y, model = rng.poisson(np.exp(1 + 0.2 * x[:, 1])), al.models.poisson_regression()

    def ours():
        return model.fit({"y": y, "x": x}).with_covariance("expected")

    def theirs():
        return sm.GLM(y, x, sm.families.Poisson()).fit(tol=1e-12).bse

    return "a Poisson regression with expected errors", ours, "statsmodels", theirs


def regressions(name, **options):
    data, model = {"y": rng.poisson(5, (100, 100))}, al.models.poisson_regression()
    shared = {"x": np.column_stack([np.ones(100), rng.normal(size=(100, 2))])}

    def ours():
        return model.fit_many(data, shared=shared, **options)

    return f"100 Poisson regressions by {name}", ours, "plain fits", lambda: model.fit_many(data, shared=shared)


def firth():
    return regressions("Firth", firth=True)


def scoring():
    return regressions("scoring", optimizer="scoring")


def bias():
    model, data = al.models.gev(), workloads.gev(10_000).data
    return "10,000 GEV bias corrections", model.fit_many(data).bias_corrected, "the fits", lambda: model.fit_many(data)


def weibull(x, shape, scale):
    return jnp.log(shape / scale) + (shape - 1) * jnp.log(x / scale) - (x / scale) ** shape


PLAIN_WEIBULL = al.Model(weibull, {"shape": POSITIVE, "scale": POSITIVE}, response={"x": POSITIVE})


def inversion():
    params = {"shape": rng.uniform(0.7, 4, 1000), "scale": 1}

    def ours():
        return PLAIN_WEIBULL.simulate(params, n=60)

    return "1,000 Weibull samples with no sampler", ours, "with one", lambda: al.models.weibull().simulate(params, n=60)


def censoring():
    x, start = np.minimum(rng.weibull(2, (200, 60)), 1.2), {"shape": 2, "scale": 1}
    ours, theirs = (model.censored(at=1.2) for model in (PLAIN_WEIBULL, al.models.weibull()))
    fits = [lambda model=model: model.fit_many(x, start=start) for model in (ours, theirs)]
    return "200 censored Weibull fits with no logsf", fits[0], "with one", fits[1]


JOBS = [gamma_bound, spot_bound, gev_bound, negbin_bound, weibull_bound, t_bound, expected_errors, firth, scoring, bias]
JOBS += [inversion, censoring]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine("scipy", "statsmodels"))
    rows = []
    for job in (job for job in JOBS if job.__name__ in sys.argv[1:] or not sys.argv[1:]):
        name, ours, yardstick, theirs = job()
        first, later, other = seconds(ours), typical(ours, 5), typical(theirs, 5)
        rows.append(
            [name, f"{first:.1f}", figure(later * 1e3), f"{figure(other * 1e3)} ({yardstick})", figure(later / other)]
        )
    print(table(["Job", "first call, s", "later, ms", "yardstick, ms", "ratio"], rows))
