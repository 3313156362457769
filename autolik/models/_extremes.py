"""The distributions of block maxima and of excesses over a threshold, both smooth through a shape of 0."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from autolik._model import Model
from autolik._parameters.domains import positive, real
from autolik.models._formulas import GUMBEL_SD, Guess, log_failure
from autolik.models._ready import ready
from autolik.special import expm1_ratio, log1p_ratio


@ready
def gev() -> Model:
    """The generalised extreme-value distribution of `x`, with a `loc`, a `scale` and a `shape`.

    The CDF is ``exp(-(1 + shape z)^(-1 / shape))`` with ``z = (x - loc) / scale``, and the Gumbel's at a shape of 0.
    A positive shape gives a heavy tail. This is SciPy's ``genextreme(-shape, loc, scale)``: note the sign.
    """

    def gev(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten((x - loc) / scale, shape)
        return jnp.where(inside, -jnp.log(scale) - (1 + shape) * u - jnp.exp(-u), -math.inf)

    def logcdf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten((x - loc) / scale, shape)
        return jnp.where(inside, -jnp.exp(-u), jnp.where(shape > 0, -math.inf, 0))

    def logsf(x: Array, loc: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten((x - loc) / scale, shape)
        return jnp.where(inside, log_failure(-u), jnp.where(shape > 0, 0, -math.inf))

    def start(x: Array) -> Guess:
        scale = x.std() / GUMBEL_SD  # a Gumbel, whose support holds any data
        return {"loc": x.mean() - np.euler_gamma * scale, "scale": scale, "shape": 0.0}

    return Model(
        gev,
        {"loc": real(), "scale": positive(), "shape": real()},
        start=start,
        response={"x": real()},
        sample=lambda key, loc, scale, shape: loc + scale * _bend(jax.random.gumbel(key), shape),
        logcdf=logcdf,
        logsf=logsf,
    )


@ready
def gpd() -> Model:
    """The generalised Pareto distribution of an excess `x` over a threshold, with a `scale` and a `shape`.

    The survival function is ``(1 + shape x / scale)^(-1 / shape)``, and the exponential's at a shape of 0.
    A positive shape gives a heavy tail. This is SciPy's ``genpareto(shape, scale=scale)``.
    """

    def gpd(x: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten(x / scale, shape)
        return jnp.where(inside, -jnp.log(scale) - (1 + shape) * u, -math.inf)

    def logcdf(x: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten(x / scale, shape)
        return jnp.where(inside, log_failure(jnp.log(jnp.where(inside, u, 1))), 0)

    def logsf(x: Array, scale: Array, shape: Array) -> Array:
        u, inside = _straighten(x / scale, shape)
        return jnp.where(inside, -u, -math.inf)

    def start(x: Array) -> Guess:
        shape = jnp.maximum(1 - x.mean() ** 2 / x.var(), 0) / 2  # a negative one might leave data outside the support
        return {"scale": x.mean() * (1 - shape), "shape": shape}

    return Model(
        gpd,
        {"scale": positive(), "shape": real()},
        start=start,
        response={"x": positive()},
        sample=lambda key, scale, shape: scale * _bend(jax.random.exponential(key), shape),
        logcdf=logcdf,
        logsf=logsf,
    )


def _straighten(z: Array, shape: Array) -> tuple[Array, Array]:
    """``log(1 + shape z) / shape``, which is Gumbel or exponential, and whether `z` is inside the support."""
    inside = shape * z > -1
    z = jnp.where(inside, z, 0)
    return z * log1p_ratio(shape * z), inside


def _bend(u: Array, shape: Array) -> Array:
    """The inverse of `_straighten`."""
    return u * expm1_ratio(shape * u)
