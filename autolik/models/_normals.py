"""Normal distributions in several dimensions, and mixtures of them in one."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from autolik._fitting.starts.functions import provisional
from autolik._model import Model
from autolik._parameters.domains import covariance, positive, real, simplex
from autolik.models._formulas import HALF_LOG_TWO_PI, Guess, normal_logpdf
from autolik.models._ready import ready
from autolik.special._normal import log_ndtr

_EM_STEPS = 4
_BINS = 48


@ready
def multivariate_normal(d: int) -> Model:
    """The normal distribution of a row `x` of `d` numbers, with a `mean` and a covariance matrix `cov`.

    The density is ``exp(-r' cov⁻¹ r / 2) / √det(2π cov)`` with ``r = x - mean``: SciPy's
    ``multivariate_normal(mean, cov)``.
    """

    def multivariate_normal(x: Array, mean: Array, cov: Array) -> Array:
        root = jnp.linalg.cholesky(cov)
        z = solve_triangular(root, jnp.eye(d), lower=True) @ (x.reshape(d) - mean)
        return -z @ z / 2 - jnp.log(jnp.diag(root)).sum() - d * HALF_LOG_TWO_PI

    def start(x: Array) -> Guess:
        x = x.reshape(len(x), d)
        return {"mean": x.mean(0), "cov": jnp.cov(x.T, bias=True).reshape(d, d)}

    return Model(
        multivariate_normal,
        {"mean": real(d), "cov": covariance(d)},
        start=start,
        response={"x": real(d)},
        sample=lambda key, mean, cov: jax.random.multivariate_normal(key, mean, cov),
    )


@ready
def normal_mixture(k: int) -> Model:
    """A mixture of `k` normal distributions of `x`, with `weights`, means `mu` and standard deviations `sigma`.

    The density is the sum of ``weights[i] f(x)``, where `f` is SciPy's ``norm(mu[i], sigma[i]).pdf``. With no start,
    the means come in increasing order. The likelihood has several local maxima, of which the highest is sought, and a
    pole at every observation.
    """

    def normal_mixture(x: Array, weights: Array, mu: Array, sigma: Array) -> Array:
        return _log_mean(normal_logpdf(x, mu, sigma), weights)

    def sample(key: Array, weights: Array, mu: Array, sigma: Array) -> Array:
        first, second = jax.random.split(key)
        return jax.random.choice(first, mu + sigma * jax.random.normal(second), p=weights)

    @provisional
    def start(x: Array) -> Guess:
        def improve(_: int, guess: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """A step of EM with one sigma for all, so that no component can collapse."""
            weights, mu, sigma = guess
            shares = jax.nn.softmax(jnp.log(weights) + normal_logpdf(x[:, None], mu, sigma))
            mu = x @ shares / shares.sum(0)
            return shares.mean(0), mu, jnp.sqrt((shares * (x[:, None] - mu) ** 2).sum(1).mean())

        return dict(
            zip(("weights", "mu", "sigma"), jax.lax.fori_loop(0, _EM_STEPS, improve, _k_means(x, k)), strict=True)
        )

    return Model(
        normal_mixture,
        {"weights": simplex(k), "mu": real(k), "sigma": positive(k)},
        start=start,
        response={"x": real()},
        sample=sample,
        logcdf=lambda x, weights, mu, sigma: _log_mean(log_ndtr((x - mu) / sigma), weights),
        logsf=lambda x, weights, mu, sigma: _log_mean(log_ndtr((mu - x) / sigma), weights),
    )


def _k_means(x: Array, k: int) -> tuple[Array, Array, Array]:
    """The shares, means and pooled spread of the best split of a histogram into `k` runs, by dynamic programming."""
    bins, low, span = max(_BINS, 4 * k), x.min(), jnp.ptp(x)
    z = (x - low) / span
    cell = jnp.minimum(z * bins, bins - 1).astype(int) + 1
    counts, sums = (jnp.zeros(bins + 1).at[cell].add(values).cumsum() for values in (1.0, z))
    held = counts - counts[:, None]
    # By first and last edge, what the mean of a run takes from the sum of squares.
    explained = jnp.where(held > 0, (sums - sums[:, None]) ** 2 / held, -jnp.inf)
    best = [explained[0]]
    for _ in range(k - 2):
        best.append((best[-1][:, None] + explained).max(0))
    edges = [jnp.array(bins)]
    for before in reversed(best):
        edges.append(jnp.argmax(before + explained[:, edges[-1]]))
    cuts = jnp.array([0, *edges[::-1]])
    sizes, totals = jnp.diff(counts[cuts]), jnp.diff(sums[cuts])
    return sizes / len(x), low + span * totals / sizes, span * jnp.sqrt((z @ z - (totals**2 / sizes).sum()) / len(x))


def _log_mean(logs: Array, weights: Array) -> Array:
    """``log(weights @ exp(logs))``. Unlike `logsumexp`, it has the right derivative at a weight of zero."""
    largest = jax.lax.stop_gradient(logs.max())
    return largest + jnp.log((weights * jnp.exp(logs - largest)).sum())
