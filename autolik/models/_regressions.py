"""Regressions of `y` on a row of covariates `x`, through ``eta = x @ beta + offset``. None adds an intercept."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg
from jax.scipy.special import gammaln

from autolik._model import Model
from autolik._parameters.domains import counts, integers, positive, real
from autolik.models._formulas import (
    GUMBEL_SD,
    NEGATIVE_BINOMIAL,
    POISSON,
    Family,
    Guess,
    dispersion_by_moments,
    log_failure,
    negative_binomial_logpdf,
    normal_logpdf,
)
from autolik.models._ready import ready
from autolik.special._normal import log_ndtr

Column = Array | float  # an optional one


@ready
def linear_regression() -> Model:
    """A normal `y` with a mean of ``x @ beta + offset`` and a standard deviation `sigma`.

    This is SciPy's ``norm(x @ beta + offset, sigma)``. The estimate of `beta` is that of least squares. That of
    ``sigma²`` divides by the number of rows, where statsmodels' ``OLS`` divides by the residual degrees of freedom.
    """

    def linear_regression(y: Array, x: Array, beta: Array, sigma: Array, offset: Column = 0) -> Array:
        return normal_logpdf(y, x @ beta + offset, sigma)

    def start(y: Array, x: Array, offset: Column = 0) -> Guess:
        beta = _least_squares(x, y - offset)
        return {"beta": beta, "sigma": jnp.sqrt(((y - offset - x @ beta) ** 2).mean())}

    return Model(
        linear_regression,
        {"beta": real(like="x"), "sigma": positive()},
        start=start,
        response={"y": real()},
        sample=lambda key, x, beta, sigma, offset=0: x @ beta + offset + sigma * jax.random.normal(key),
        logcdf=lambda y, x, beta, sigma, offset=0: log_ndtr((y - (x @ beta + offset)) / sigma),
        logsf=lambda y, x, beta, sigma, offset=0: log_ndtr((x @ beta + offset - y) / sigma),
    )


@ready
def logistic_regression() -> Model:
    """A `y` of 0 or 1, whose log-odds of being 1 are ``x @ beta + offset``.

    This is SciPy's ``bernoulli(expit(x @ beta + offset))``, and statsmodels' ``Logit``.
    """
    return _binary("logistic_regression", jax.nn.log_sigmoid, slope=1 / 4)


@ready
def probit_regression() -> Model:
    """A `y` of 0 or 1, which is 1 with probability ``Φ(x @ beta + offset)``.

    This is SciPy's ``bernoulli(norm.cdf(x @ beta + offset))``, and statsmodels' ``Probit``.
    """
    return _binary("probit_regression", log_ndtr, slope=1 / math.sqrt(2 * math.pi))


@ready
def poisson_regression() -> Model:
    """A Poisson count `y` with a mean of ``exp(x @ beta + offset)``. The offset is the log of an exposure.

    This is SciPy's ``poisson(exp(x @ beta + offset))``, and statsmodels' ``Poisson``.
    """

    def poisson_regression(y: Array, x: Array, beta: Array, offset: Column = 0) -> Array:
        eta = x @ beta + offset
        return y * eta - jnp.exp(eta) - gammaln(y + 1)

    return Model(
        poisson_regression,
        {"beta": real(like="x")},
        start=lambda y, x, offset=0: {"beta": _log_linear(y, x, offset)},
        response={"y": counts()},
        **_with_log_link(POISSON),
    )


@ready
def negative_binomial_regression() -> Model:
    """A count `y` with ``mean = exp(x @ beta + offset)`` and a variance of ``mean + dispersion mean²``.

    This is SciPy's ``nbinom(1 / dispersion, 1 / (1 + dispersion mean))``, and statsmodels' ``NegativeBinomial`` with
    `dispersion` as its ``alpha``. Counts no more varied than the Poisson's give `boundary`.
    """

    def negative_binomial_regression(y: Array, x: Array, beta: Array, dispersion: Array, offset: Column = 0) -> Array:
        return negative_binomial_logpdf(y, jnp.exp(x @ beta + offset), dispersion)

    def start(y: Array, x: Array, offset: Column = 0) -> Guess:
        beta = _log_linear(y, x, offset)
        return {"beta": beta, "dispersion": dispersion_by_moments(y, jnp.exp(x @ beta + offset))}

    return Model(
        negative_binomial_regression,
        {"beta": real(like="x"), "dispersion": positive()},
        start=start,
        response={"y": counts()},
        **_with_log_link(NEGATIVE_BINOMIAL),
    )


@ready
def weibull_regression() -> Model:
    """A Weibull lifetime `y` with a `shape` and ``scale = exp(x @ beta + offset)``: an accelerated failure time.

    The survival function is ``exp(-(y / scale)^shape)``: SciPy's ``weibull_min(shape, scale=scale)``. The log hazard
    ratios are ``-shape beta``. The optional column `event` is 1 where the lifetime ended at `y`, and 0 where it is only
    known to be longer. Rows with a 0 cannot be simulated, since the model does not know how they came to be censored.
    """

    def log_cumulative_hazard(y: Array, x: Array, beta: Array, shape: Array, offset: Column = 0) -> Array:
        return shape * (jnp.log(y) - (x @ beta + offset))

    def weibull_regression(
        y: Array, x: Array, beta: Array, shape: Array, offset: Column = 0, event: Column = 1
    ) -> Array:
        log_h = log_cumulative_hazard(y, x, beta, shape, offset)
        event = jnp.where((event == 0) | (event == 1), event, math.nan)  # other codings must not pass for weights
        return event * (jnp.log(shape) - jnp.log(y) + log_h) - jnp.exp(log_h)

    def sample(key: Array, x: Array, beta: Array, shape: Array, offset: Column = 0, event: Column = 1) -> Array:
        return jnp.where(event == 1, jnp.exp(x @ beta + offset - jax.random.gumbel(key) / shape), math.nan)

    def start(y: Array, x: Array, offset: Column = 0) -> Guess:
        target = jnp.log(y) - offset
        shape = GUMBEL_SD / jnp.sqrt(((target - x @ _least_squares(x, target)) ** 2).mean())
        return {"beta": _least_squares(x, target + np.euler_gamma / shape), "shape": shape}

    return Model(
        weibull_regression,
        {"beta": real(like="x"), "shape": positive()},
        start=start,
        response={"y": positive()},
        sample=sample,
        logcdf=lambda y, x, beta, shape, offset=0: log_failure(log_cumulative_hazard(y, x, beta, shape, offset)),
        logsf=lambda y, x, beta, shape, offset=0: -jnp.exp(log_cumulative_hazard(y, x, beta, shape, offset)),
    )


def _binary(name: str, log_link: Callable[[Array], Array], slope: float) -> Model:
    """A regression whose chance of a 1 is a symmetric CDF of `eta`, given by its log and its slope at 0."""

    def logpdf(y: Array, x: Array, beta: Array, offset: Column = 0) -> Array:
        return log_link((2 * y - 1) * (x @ beta + offset))

    logpdf.__name__ = name
    return Model(
        logpdf,
        {"beta": real(like="x")},
        start=lambda y, x, offset=0: {"beta": _least_squares(x, (y - 0.5) / slope - offset)},
        response={"y": integers(0, 1)},
        sample=lambda key, x, beta, offset=0: 1.0 * jax.random.bernoulli(key, jnp.exp(log_link(x @ beta + offset))),
    )


def _with_log_link(family: Family) -> Family:
    def linked(function: Callable[..., Array]) -> Callable[..., Array]:
        return lambda y, x, beta, offset=0, **params: function(y, jnp.exp(x @ beta + offset), **params)

    def sample(key: Array, x: Array, beta: Array, offset: Column = 0, **params: Array) -> Array:
        return family["sample"](key, jnp.exp(x @ beta + offset), **params)

    return {role: linked(function) for role, function in family.items()} | {"sample": sample}


def _log_linear(y: Array, x: Array, offset: Column) -> Array:
    """Counts are drawn toward their mean first, so that zeros have a log."""
    exposure = jnp.exp(offset) * jnp.ones_like(y)
    rate = jnp.where(exposure > 0, y / exposure, y.sum() / exposure.sum())
    return _least_squares(x, jnp.log((rate + (y.sum() + 0.5) / exposure.sum() / 4) / 1.25))


def _least_squares(x: Array, target: Array) -> Array:
    """Rough coefficients by conjugate gradients, which need no square matrix and do not mind collinear columns."""
    squares = (x**2).sum(0)
    scales = 1 / jnp.sqrt(jnp.where(squares > 0, squares, 1))
    scaled, _ = cg(lambda b: scales * ((x @ (scales * b)) @ x), scales * (target @ x), tol=1e-8, maxiter=12)
    return scales * scaled
