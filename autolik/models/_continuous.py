"""The common continuous families."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from autolik._model import Model
from autolik._parameters.domains import positive, real, unit
from autolik.models._formulas import GUMBEL_SD, Guess, log_failure, normal_logpdf
from autolik.models._ready import ready
from autolik.special import log_beta, log_betainc, log_betaincc, log_gammainc, log_gammaincc
from autolik.special._normal import log_ndtr


@ready
def normal() -> Model:
    """The normal distribution of `x`, with mean `mu` and standard deviation `sigma`.

    The density is ``exp(-z² / 2) / (sigma √(2π))`` with ``z = (x - mu) / sigma``: SciPy's ``norm(mu, sigma)``.
    """

    def normal(x: Array, mu: Array, sigma: Array) -> Array:
        return normal_logpdf(x, mu, sigma)

    return Model(
        normal,
        {"mu": real(), "sigma": positive()},
        start=lambda x: {"mu": x.mean(), "sigma": x.std()},
        response={"x": real()},
        sample=lambda key, mu, sigma: mu + sigma * jax.random.normal(key),
        logcdf=lambda x, mu, sigma: log_ndtr((x - mu) / sigma),
        logsf=lambda x, mu, sigma: log_ndtr((mu - x) / sigma),
    )


@ready
def lognormal() -> Model:
    """The distribution of a positive `x` whose log is normal, with mean `mu` and standard deviation `sigma`.

    The density is ``exp(-z² / 2) / (x sigma √(2π))`` with ``z = (log x - mu) / sigma``: SciPy's
    ``lognorm(sigma, scale=exp(mu))``.
    """

    def lognormal(x: Array, mu: Array, sigma: Array) -> Array:
        return normal_logpdf(jnp.log(x), mu, sigma) - jnp.log(x)

    return Model(
        lognormal,
        {"mu": real(), "sigma": positive()},
        start=lambda x: {"mu": jnp.log(x).mean(), "sigma": jnp.log(x).std()},
        response={"x": positive()},
        sample=lambda key, mu, sigma: jnp.exp(mu + sigma * jax.random.normal(key)),
        logcdf=lambda x, mu, sigma: log_ndtr((jnp.log(x) - mu) / sigma),
        logsf=lambda x, mu, sigma: log_ndtr((mu - jnp.log(x)) / sigma),
    )


@ready
def exponential() -> Model:
    """The exponential distribution of `x`, with a `rate`.

    The density is ``rate exp(-rate x)``: SciPy's ``expon(scale=1 / rate)``.
    """

    def exponential(x: Array, rate: Array) -> Array:
        return jnp.log(rate) - rate * x

    return Model(
        exponential,
        {"rate": positive()},
        start=lambda x: {"rate": 1 / x.mean()},
        response={"x": positive()},
        sample=lambda key, rate: jax.random.exponential(key) / rate,
        logcdf=lambda x, rate: log_failure(jnp.log(rate * x)),
        logsf=lambda x, rate: -rate * x,
    )


@ready
def gamma() -> Model:
    """The gamma distribution of `x`, with a `shape` and a `rate`.

    The density is ``rate^shape x^(shape - 1) exp(-rate x) / Γ(shape)``: SciPy's ``gamma(shape, scale=1 / rate)``.
    """

    def gamma(x: Array, shape: Array, rate: Array) -> Array:
        return shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * jnp.log(x) - rate * x

    return Model(
        gamma,
        {"shape": positive(), "rate": positive()},
        start=lambda x: {"shape": x.mean() ** 2 / x.var(), "rate": x.mean() / x.var()},
        response={"x": positive()},
        sample=lambda key, shape, rate: jax.random.gamma(key, shape) / rate,
        logcdf=lambda x, shape, rate: log_gammainc(shape, rate * x),
        logsf=lambda x, shape, rate: log_gammaincc(shape, rate * x),
    )


@ready
def beta() -> Model:
    """The beta distribution of `x` between 0 and 1, with shapes `a` and `b`.

    The density is ``x^(a - 1) (1 - x)^(b - 1) / B(a, b)``: SciPy's ``beta(a, b)``.
    """

    def beta(x: Array, a: Array, b: Array) -> Array:
        return (a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) - log_beta(a, b)

    def start(x: Array) -> Guess:
        total = (x * (1 - x)).mean() / x.var()
        return {"a": total * x.mean(), "b": total * (1 - x.mean())}

    return Model(
        beta,
        {"a": positive(), "b": positive()},
        start=start,
        response={"x": unit()},
        sample=lambda key, a, b: jax.random.beta(key, a, b),
        logcdf=lambda x, a, b: log_betainc(a, b, x),
        logsf=lambda x, a, b: log_betaincc(a, b, x),
    )


@ready
def weibull() -> Model:
    """The Weibull distribution of `x`, with a `shape` and a `scale`.

    The survival function is ``exp(-(x / scale)^shape)``: SciPy's ``weibull_min(shape, scale=scale)``.
    """

    def log_cumulative_hazard(x: Array, shape: Array, scale: Array) -> Array:
        return shape * (jnp.log(x) - jnp.log(scale))

    def weibull(x: Array, shape: Array, scale: Array) -> Array:
        log_h = log_cumulative_hazard(x, shape, scale)
        return jnp.log(shape) - jnp.log(x) + log_h - jnp.exp(log_h)

    def start(x: Array) -> Guess:
        shape = GUMBEL_SD / jnp.log(x).std()
        return {"shape": shape, "scale": jnp.exp(jnp.log(x).mean() + np.euler_gamma / shape)}

    return Model(
        weibull,
        {"shape": positive(), "scale": positive()},
        start=start,
        response={"x": positive()},
        sample=lambda key, shape, scale: scale * jax.random.exponential(key) ** (1 / shape),
        logcdf=lambda x, shape, scale: log_failure(log_cumulative_hazard(x, shape, scale)),
        logsf=lambda x, shape, scale: -jnp.exp(log_cumulative_hazard(x, shape, scale)),
    )


@ready
def student_t() -> Model:
    """Student's t distribution of `x`, with `df` degrees of freedom, a `loc` and a `scale`.

    The density is ``(1 + z² / df)^(-(df + 1) / 2) / (scale √df B(df / 2, 1 / 2))`` with ``z = (x - loc) / scale``:
    SciPy's ``t(df, loc, scale)``. Data with tails no heavier than the normal's give `no_maximum`, as `df` runs away.
    """

    def student_t(x: Array, df: Array, loc: Array, scale: Array) -> Array:
        log_constant = jnp.log(scale) + jnp.log(df) / 2 + log_beta(df / 2, 0.5)
        return -(df + 1) / 2 * jnp.log1p(((x - loc) / scale) ** 2 / df) - log_constant

    def log_below(z: Array, df: Array) -> Array:
        # Through a symmetric beta variable, since the usual form in z² has no derivative at the centre.
        distance, root = jnp.where(z > 0, z, -z), jnp.sqrt(df + z**2)
        log_tail = log_betainc(df / 2, df / 2, df / (2 * root * (root + distance)))
        return jnp.where(z > 0, jnp.log1p(-jnp.exp(log_tail)), log_tail)

    def start(x: Array) -> Guess:
        middle = jnp.median(x)
        return {"df": 4.0, "loc": middle, "scale": 1.35 * jnp.median(abs(x - middle))}

    return Model(
        student_t,
        {"df": positive(), "loc": real(), "scale": positive()},
        start=start,
        response={"x": real()},
        sample=lambda key, df, loc, scale: loc + scale * jax.random.t(key, df),
        logcdf=lambda x, df, loc, scale: log_below((x - loc) / scale, df),
        logsf=lambda x, df, loc, scale: log_below((loc - x) / scale, df),
    )
