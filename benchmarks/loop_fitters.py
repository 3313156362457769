"""What users would otherwise loop over, each set up as its own documentation advises.

Each entry maps a workload's name to a function that fits one dataset, with its covariance where the library gives one,
and returns the maximised log-likelihood.
"""

import math
from functools import cache

import numpy as np
from scipy import special, stats


@cache
def _compiled_costs():
    import numba

    jit = numba.njit(fastmath=True, error_model="numpy")

    @jit
    def gamma(p, x):
        return -(len(x) * (p[0] * math.log(p[1]) - math.lgamma(p[0])) + ((p[0] - 1) * np.log(x) - p[1] * x).sum())

    @numba.njit(error_model="numpy")  # fastmath would not notice a point outside the support
    def gev(p, x):
        z = np.log1p(p[2] * (x - p[0]) / p[1])
        cost = len(x) * math.log(p[1]) + ((1 + 1 / p[2]) * z + np.exp(-z / p[2])).sum()
        return cost if math.isfinite(cost) else 1e10

    @jit
    def negbin(p, y, x):
        size, eta, cost = p[-1], x @ p[:-1], 0.0
        for i in range(len(y)):
            cost += (y[i] + size) * math.log(size + math.exp(eta[i])) - y[i] * eta[i] - math.lgamma(y[i] + size)
        return cost + len(y) * (math.lgamma(size) - size * math.log(size))

    @jit
    def spot(p, photons, col, row):
        mean = p[0] * np.exp(-((col - p[1]) ** 2 + (row - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]
        return (mean - photons * np.log(mean)).sum()

    @jit
    def logistic(p, y, x):
        eta = x @ p
        return (np.logaddexp(0, eta) - y * eta).sum()

    return {"gamma": gamma, "gev": gev, "negbin": negbin, "spot": spot, "logistic": logistic}


def minuit(cost, columns, start, positive):
    """A Minuit at its minimum, with errors."""
    from iminuit import Minuit

    fit = Minuit(lambda p: cost(p, *columns), np.hstack(list(start.values())))
    fit.errordef = Minuit.LIKELIHOOD
    fit.limits = [(0 if name in positive else None, None) for name, value in start.items() for _ in np.ravel(value)]
    return fit.migrad().hesse()


def _iminuit(name):
    def fit(columns, start, positive):
        counts = columns["y"] if name == "negbin" else columns.get("photons", 0)
        return (
            -minuit(_compiled_costs()[name], columns.values(), start, positive).fval - special.gammaln(counts + 1).sum()
        )

    return fit


def _scipy_gamma(columns, start, positive):
    return -stats.gamma.nnlf(stats.gamma.fit(columns["x"], floc=0), columns["x"])


def _scipy_gev(columns, start, positive):
    found = stats.genextreme.fit(columns["x"], -start["shape"], loc=start["loc"], scale=start["scale"])
    return -stats.genextreme.nnlf(found, columns["x"])


def _statsmodels_negbin(columns, start, positive):
    from statsmodels.discrete.discrete_model import NegativeBinomial

    return NegativeBinomial(columns["y"], columns["x"]).fit(np.append(start["beta"], 1), maxiter=100, disp=0).llf


def _statsmodels_logistic(columns, start, positive):
    from statsmodels.discrete.discrete_model import Logit

    return Logit(columns["y"], columns["x"], check_rank=False).fit(start["beta"], disp=0).llf


def _scikit_learn(columns, start, positive):
    from sklearn.linear_model import LogisticRegression

    found = LogisticRegression(C=np.inf, solver="newton-cholesky", fit_intercept=False, tol=1e-8)
    eta = found.fit(columns["x"], columns["y"]).decision_function(columns["x"])
    return (columns["y"] * eta - np.logaddexp(0, eta)).sum()


LOOPS = {
    "iminuit + Numba": {name: _iminuit(name) for name in ("gamma", "gev", "negbin", "spot", "logistic")},
    "SciPy": {"gamma": _scipy_gamma, "gev": _scipy_gev},
    "statsmodels": {"negbin": _statsmodels_negbin, "logistic": _statsmodels_logistic, "tall": _statsmodels_logistic},
    "scikit-learn": {"logistic": _scikit_learn, "tall": _scikit_learn},
}
