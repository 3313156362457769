"""Counts."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from autolik._model import Model
from autolik._parameters.domains import counts, positive, unit
from autolik.models._formulas import (
    NEGATIVE_BINOMIAL,
    POISSON,
    Family,
    Guess,
    dispersion_by_moments,
    negative_binomial_logpdf,
    poisson_logpdf,
)
from autolik.models._ready import ready
from autolik.special import log_betainc, log_betaincc


@ready
def poisson() -> Model:
    """The Poisson distribution of a count `x`, with a mean of `rate`.

    The probability is ``rate^x exp(-rate) / x!``: SciPy's ``poisson(rate)``. Counts that are all 0 give `boundary`.
    """

    def poisson(x: Array, rate: Array) -> Array:
        return poisson_logpdf(x, rate)

    return Model(
        poisson,
        {"rate": positive()},
        start=lambda x: {"rate": x.mean()},
        response={"x": counts()},
        **POISSON,
    )


@ready
def binomial() -> Model:
    """The binomial distribution of `x` successes in a number of `trials`, each with probability `p`.

    The probability is ``C(trials, x) p^x (1 - p)^(trials - x)``: SciPy's ``binom(trials, p)``. Like `x`, `trials` is
    data: a column, or one number.
    """

    def binomial(x: Array, trials: Array, p: Array) -> Array:
        failures = trials - x
        log_ways = gammaln(trials + 1) - gammaln(x + 1) - gammaln(jnp.maximum(failures + 1, 0))
        return log_ways + jnp.where(x == 0, 0, x * jnp.log(p)) + jnp.where(failures == 0, 0, failures * jnp.log1p(-p))

    def logcdf(x: Array, trials: Array, p: Array) -> Array:
        return jnp.where(x < trials, log_betaincc(x + 1, trials - x, p), 0)

    def logsf(x: Array, trials: Array, p: Array) -> Array:
        return jnp.where(x < trials, log_betainc(x + 1, trials - x, p), -jnp.inf)

    return Model(
        binomial,
        {"p": unit()},
        start=lambda x, trials: {"p": x.sum() / trials.sum()},
        response={"x": counts()},
        sample=lambda key, trials, p: jax.random.binomial(key, trials, p),
        logcdf=logcdf,
        logsf=logsf,
    )


@ready
def negative_binomial() -> Model:
    """The negative binomial distribution of a count `x`, with a `mean` and a variance of ``mean + dispersion mean²``.

    With ``n = 1 / dispersion`` and ``p = n / (n + mean)``, the probability is ``C(x + n - 1, x) p^n (1 - p)^x``:
    SciPy's ``nbinom(n, p)``. A dispersion of 0 is the Poisson, so counts no more varied than that give `boundary`.
    """

    def negative_binomial(x: Array, mean: Array, dispersion: Array) -> Array:
        return negative_binomial_logpdf(x, mean, dispersion)

    return Model(
        negative_binomial,
        {"mean": positive(), "dispersion": positive()},
        start=lambda x: {"mean": x.mean(), "dispersion": dispersion_by_moments(x, x.mean())},
        response={"x": counts()},
        **NEGATIVE_BINOMIAL,
    )


@ready
def zero_inflated_poisson() -> Model:
    """A count `x` that is 0 with probability `inflation`, and otherwise follows `poisson` with a `rate`.

    The probability is ``inflation [x = 0] + (1 - inflation) f(x)``, where `f` is SciPy's ``poisson(rate).pmf``.
    """

    def zero_inflated_poisson(x: Array, rate: Array, inflation: Array) -> Array:
        return jnp.where(x == 0, _with_zeros(-rate, inflation), jnp.log1p(-inflation) + poisson_logpdf(x, rate))

    def start(x: Array) -> Guess:
        rate, inflation = _without_zeros(x)
        return {"rate": rate, "inflation": inflation}

    return Model(
        zero_inflated_poisson,
        {"rate": positive(), "inflation": unit()},
        start=start,
        response={"x": counts()},
        **_zero_inflated(POISSON),
    )


@ready
def zero_inflated_negative_binomial() -> Model:
    """A count `x` that is 0 with probability `inflation`, and otherwise follows `negative_binomial`.

    The probability is ``inflation [x = 0] + (1 - inflation) f(x)``, where `f` is SciPy's
    ``nbinom(1 / dispersion, 1 / (1 + dispersion mean)).pmf``. So `mean` and `dispersion` leave out the added zeros.
    """

    def zero_inflated_negative_binomial(x: Array, mean: Array, dispersion: Array, inflation: Array) -> Array:
        plain = negative_binomial_logpdf(x, mean, dispersion)
        return jnp.where(x == 0, _with_zeros(jnp.where(x == 0, plain, 0), inflation), jnp.log1p(-inflation) + plain)

    def start(x: Array) -> Guess:
        mean, inflation = _without_zeros(x)
        dispersion = dispersion_by_moments(jnp.where(x > 0, x, mean), mean)
        return {"mean": mean, "dispersion": dispersion, "inflation": inflation}

    return Model(
        zero_inflated_negative_binomial,
        {"mean": positive(), "dispersion": positive(), "inflation": unit()},
        start=start,
        response={"x": counts()},
        **_zero_inflated(NEGATIVE_BINOMIAL),
    )


def _with_zeros(log_probability: Array, inflation: Array) -> Array:
    """The log-probability of a range that holds 0, once the added zeros are in it."""
    return jnp.log(inflation + (1 - inflation) * jnp.exp(log_probability))


def _without_zeros(x: Array) -> tuple[Array, Array]:
    """A rough mean and inflation, which take half of the zeros as added."""
    inflation = jnp.maximum((x == 0).mean(dtype=float) / 2, 0.01)
    return x.mean() / (1 - inflation), inflation


def _zero_inflated(family: Family) -> Family:
    def sample(key: Array, inflation: Array, **params: Array) -> Array:
        first, second = jax.random.split(key)
        return jnp.where(jax.random.bernoulli(first, inflation), 0, family["sample"](second, **params))

    return {
        "sample": sample,
        "logcdf": lambda inflation, **values: _with_zeros(family["logcdf"](**values), inflation),
        "logsf": lambda inflation, **values: jnp.log1p(-inflation) + family["logsf"](**values),
    }
