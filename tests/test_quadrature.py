"""Quadrature and quantiles, against closed forms and SciPy."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import special, stats

from autolik._quadrature import Outline, quantile, rule

INF = np.inf
ROOT_2PI = np.sqrt(2 * np.pi)
# Compiling takes far longer than running here.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


# Each family's information is about its first parameter.
def normal(y, a, b, c):
    return c - ((y - a) / b) ** 2 / 2 - jnp.log(b * ROOT_2PI)


def student(y, a, b, c):
    constant = gammaln((c + 1) / 2) - gammaln(c / 2) - jnp.log(c * np.pi) / 2 - jnp.log(b)
    return constant - (c + 1) / 2 * jnp.log1p(((y - a) / b) ** 2 / c)


def lognormal(y, a, b, c):
    return normal(jnp.log(y), a, b, c) - jnp.log(y)


def asymmetric_laplace(y, a, b, c):
    z = (y - a) / b
    return jnp.log(c * (1 - c) / b) - z * jnp.where(z < 0, c - 1, c)


def huber(y, a, b, c):
    z = jnp.abs(y - a)
    return -jnp.where(z < b, z**2 / 2, b * z - b**2 / 2)


def gamma(y, a, b, c):
    return (a - 1) * jnp.log(y / b) - y / b - gammaln(a) - jnp.log(b)


def weibull(y, a, b, c):
    return jnp.log(a / b) + (a - 1) * jnp.log(y / b) - (y / b) ** a


def beta(y, a, b, c):
    return (a - 1) * jnp.log(y) + (b - 1) * jnp.log1p(-y) + gammaln(a + b) - gammaln(a) - gammaln(b)


def gev(y, a, b, c):
    log_t = -jnp.log1p(c * (y - a) / b) / c
    return (c + 1) * log_t - jnp.exp(log_t) - jnp.log(b)


def pareto(y, a, b, c):
    return jnp.where(y >= b, jnp.log(a / b) - (a + 1) * jnp.log(y / b), jnp.nan)


def von_mises(y, a, b, c):
    return b * (jnp.cos(y - a) - 1)


def uniform(y, a, b, c):
    return jnp.where((y >= a) & (y <= b), -jnp.log(b - a), -jnp.inf)


def triangular(y, a, b, c):
    return jnp.log((1 - jnp.abs(y - a) / b) / b)


def stepped(y, a, b, c):
    return -y + jnp.where(y > a, b, 0) + jnp.where(y > 2 * a, c, 0)


def mixture(y, a, b, c):
    return jnp.logaddexp(normal(y, 0, 1, jnp.log1p(-c)), normal(y, a, b, jnp.log(c)))


def underflowing_mixture(y, a, b, c):
    return jnp.log(jnp.exp(mixture(y, a, b, c)))


def power(y, a, b, c):
    return a * jnp.log(y)


def overflowing(y, a, b, c):
    return jnp.log(jnp.exp(a * y))


def poisson(y, a, b, c):
    return jnp.where(y == jnp.round(y), y * jnp.log(a) - a - gammaln(y + 1), jnp.inf)


def binomial(y, a, b, c):
    return gammaln(b + 1) - gammaln(y + 1) - gammaln(b - y + 1) + y * jnp.log(a) + (b - y) * jnp.log1p(-a)


def negative_binomial(y, a, b, c):
    return gammaln(y + b) - gammaln(b) - gammaln(y + 1) - b * jnp.log1p(a / b) - y * jnp.log1p(b / a)


def inflated(y, a, b, c):
    return jnp.logaddexp(jnp.log1p(-b) + poisson(y, a, b, c), jnp.where(y == c, jnp.log(b), -jnp.inf))


def parity(y, a, b, c):
    return poisson(y, a, b, c) + jnp.log1p(b * (1 - 2 * (y % 2)))


def zeta(y, a, b, c):
    return -a * jnp.log(y)


REALS = [normal, student, lognormal, asymmetric_laplace, huber, gamma, weibull, beta, gev, pareto, von_mises]
REALS += [uniform, triangular, stepped, mixture, underflowing_mixture, power, overflowing]
COUNTS = [poisson, binomial, negative_binomial, inflated, parity, zeta]


def chosen(discrete, index, parameters):
    """All families behind one switch, so that they share one compilation."""
    return lambda y, a=parameters[0]: jax.lax.switch(index, COUNTS if discrete else REALS, y, a, *parameters[1:])


@cache
def integrator(discrete, refined):
    def integrate(index, parameters, low, high):
        logpdf = chosen(discrete, index, parameters)

        def moments(y):
            score = jax.jacfwd(logpdf, 1)(y, parameters[0])
            return jnp.stack([score, score**2])

        found = rule(Outline(logpdf), low, high, discrete=discrete, refine=moments if refined else None)
        log_mass = found.log_mass(logpdf)
        chances = jax.nn.softmax(found._log_terms(logpdf))
        scores = found.extend(jax.vmap(moments)(found.nodes)[:, :1])
        values = jnp.column_stack([scores, scores**2])
        doubt = found.doubt(chances, scores, values) if refined else 0
        return log_mass, chances @ values, found._replace(error=found.error + doubt)

    return jit(integrate)


@cache
def inverter(discrete):
    return jit(lambda i, p, low, high, u: quantile(Outline(chosen(discrete, i, p)), low, high, u, discrete=discrete)[0])


def arguments(family, parameters, low, high):
    index = (COUNTS if family in COUNTS else REALS).index(family)
    return index, np.array([*parameters, 0, 0][:3], float), float(low), float(high)


def integrate(family, parameters, low, high, refined=False):
    return integrator(family in COUNTS, refined)(*arguments(family, parameters, low, high))


def label(value):
    return value.__name__ if callable(value) else str(value) if isinstance(value, tuple) else None


def trigamma(x):
    return special.polygamma(1, x)


HUBER_CORE = ROOT_2PI * (2 * special.ndtr(1.345) - 1)
HUBER_MASS = HUBER_CORE + 2 * np.exp(-(1.345**2) / 2) / 1.345

# family, parameters, low, high, log mass, information
REGULAR = [
    *[(normal, (a, b), -INF, INF, 0, b**-2) for a, b in [(0, 1), (1e9, 0.1), (0, 1e-12), (-3e12, 1e12), (1, 1e-9)]],
    *[(normal, (2, 3, c), -INF, INF, c, 1 / 9) for c in (1e5, -1e5)],
    *[(student, (a, b, c), -INF, INF, 0, (c + 1) / (c + 3) / b**2) for a, b, c in [(1e9, 0.1, 1), (-3, 2, 0.5)]],
    (lognormal, (1, 5), 0, INF, 0, 1 / 25),
    *[(asymmetric_laplace, (a, 2, c), -INF, INF, 0, c * (1 - c) / 4) for a, c in [(0, 0.5), (7.3, 0.05)]],
    (huber, (0.4, 1.345), -INF, INF, np.log(HUBER_MASS), HUBER_CORE / HUBER_MASS),
    *[(gamma, (a, b), 0, INF, 0, trigamma(a)) for a, b in [(0.1, 3), (0.999, 1e12), (1, 1), (2.5, 1e-12), (1e4, 1)]],
    *[(weibull, (a, 2), 0, INF, 0, ((1 - np.euler_gamma) ** 2 + np.pi**2 / 6) / a**2) for a in (0.1, 20)],
    *[(beta, (a, b), 0, 1, 0, trigamma(a) - trigamma(a + b)) for a, b in [(0.5, 0.5), (0.3, 2), (200, 3)]],
    *[(gev, (1, 2, c), -INF, INF, 0, (1 + c) ** 2 * special.gamma(1 + 2 * c) / 4) for c in (-0.3, 1e-3, 0.5)],
    *[(pareto, (a, 3), 0, INF, 0, a**-2) for a in (0.2, 3)],
    *[
        (von_mises, (3, b), -np.pi, np.pi, np.log(2 * np.pi * special.i0e(b)), b * special.i1e(b) / special.i0e(b))
        for b in (0.5, 1e4)
    ],
    *[
        (mixture, (a, b, c), -INF, INF, 0, c / b**2)
        for a, b, c in [
            (30, 1, 0.5),
            (1e3, 1, 1e-6),
            (-1e6, 1, 0.3),
            (50, 0.1, 0.5),
            (450, 0.03, 0.5),
            (1e9, 1e3, 0.01),
        ]
    ],
    *[(poisson, (a,), 0, INF, 0, 1 / a) for a in (1e-6, 3, 80, 1e3)],
    (binomial, (0.3, 2000), 0, INF, 0, 2000 / 0.21),
    (negative_binomial, (50, 0.1), 0, INF, 0, 1 / (50 + 50**2 / 0.1)),
    (inflated, (500, 0.2, 37), 0, INF, 0, 0.8 / 500),
    *[(parity, (60, b), 0, INF, 0, 1 / 60) for b in (0.5, 1)],
]
# Here the log-densities themselves are only good to about 1e-8.
LARGE_COUNTS = [
    (poisson, (1e6,), 0, INF, 0, 1e-6),
    (binomial, (0.5, 2e6), 0, 2e6, 0, 8e6),
    *[(negative_binomial, (1e6, b), 0, INF, 0, 1 / (1e6 + 1e12 / b)) for b in (0.3, 1, 5)],
    *[(inflated, (1e6, b, 0), 0, INF, 0, (1 - b) / 1e6) for b in (1e-6, 0.3)],
]
MASSES = [
    (normal, (0, 1), 40, INF, special.log_ndtr(-40)),
    (normal, (0, 1), 60, 61, special.log_ndtr(-60)),
    (normal, (0, 1), -INF, -1e-3, special.log_ndtr(-1e-3)),
    (normal, (0, 1), 0, 1e-20, np.log(1e-20 / ROOT_2PI)),
    (gamma, (2.5, 1), 800, INF, float(mpmath.log(mpmath.gammainc(2.5, 800, regularized=True)))),
    (uniform, (3, 3.01), -INF, INF, 0),
    (uniform, (1000, 1001), 0, INF, 0),
    (triangular, (-20, 0.1), -INF, INF, 0),
    (stepped, (0.7, 1, -2), 0, INF, np.log(1 + (np.e - 1) * np.exp(-0.7) + (1 / np.e - np.e) * np.exp(-1.4))),
    (mixture, (0.3, 1e-2, 0.5), -INF, INF, 0),
    (mixture, (0, 1e6, 1e-4), -INF, INF, 0),
    (underflowing_mixture, (-285, 1, 0.5), -INF, INF, 0),
    (poisson, (3,), 50, INF, stats.poisson.logsf(49, 3)),
    (poisson, (3,), 2, 2, stats.poisson.logpmf(2, 3)),
    (zeta, (2,), 1, INF, np.log(special.zeta(2))),
]


@pytest.mark.parametrize("refined", [False, True])
@pytest.mark.parametrize("case", REGULAR + LARGE_COUNTS, ids=lambda case: f"{case[0].__name__}{case[1]}")
def test_mass_and_information(case, refined):
    *problem, log_mass, information = case
    found_log_mass, (mean_score, found_information), found = integrate(*problem, refined)
    assert found_log_mass == pytest.approx(log_mass, abs=1e-8 if case in LARGE_COUNTS else 1e-10, rel=0)
    assert found_information == pytest.approx(information, rel=1e-8 if refined else 1e-6, abs=0)
    assert found.error < 1e-7
    if refined:
        assert abs(mean_score) < 1e-8 * np.sqrt(information)


@pytest.mark.parametrize(("family", "parameters", "low", "high", "log_mass"), MASSES, ids=label)
def test_mass(family, parameters, low, high, log_mass):
    found_log_mass, _, found = integrate(family, parameters, low, high)
    assert found_log_mass == pytest.approx(log_mass, abs=1e-10, rel=0)
    assert found.error < 1e-7


@pytest.mark.parametrize(("shape", "bound"), [(0.5, 1e-6), (0.3, 1e-3)])
def test_error_covers_a_pole_where_floats_run_out(shape, bound):
    _, (_, information), found = integrate(beta, (shape, shape), 0, 1, refined=True)
    assert abs(information / (trigamma(shape) - trigamma(2 * shape)) - 1) < found.error < bound


FAILURES = [
    (power, (-1,), 1, INF),
    (power, (-1,), 0, 1),
    (power, (0,), 0, INF),
    (power, (2,), 0, INF),
    (overflowing, (1,), 0, INF),
    (uniform, (1e9, 1e9 + 1), -INF, INF),
    (normal, (np.nan, 1), -INF, INF),
    (normal, (0, 1), 2, 1),
    (zeta, (1,), 1, INF),
    (poisson, (-1,), 0, INF),
]


@pytest.mark.parametrize(("family", "parameters", "low", "high"), FAILURES, ids=label)
def test_failure_is_reported(family, parameters, low, high):
    assert integrate(family, parameters, low, high)[2].error > 0.1
    assert np.isnan(inverter(family in COUNTS)(*arguments(family, parameters, low, high), UNIFORMS)).all()


def test_infinite_information_is_reported():
    assert integrate(gev, (1, 2, -0.6), -INF, INF, refined=True)[2].error > 0.1


def test_few_integers_are_listed():
    def logpdf(y):
        return binomial(y, 0.3, 2.0, 0)

    found = rule(Outline(logpdf), 0, 3, discrete=True)
    np.testing.assert_array_equal(found.nodes, [0, 1, 2, 0])
    np.testing.assert_array_equal(found.log_weights, [0, 0, 0, -INF])
    u = np.array([0, 0.48, 0.5, 0.92, 1])
    np.testing.assert_array_equal(quantile(Outline(logpdf), 0, 3, u, discrete=True).values, [0, 0, 1, 2, 2])


def test_batched_derivatives_of_a_normaliser():
    def log_normaliser(shape):
        def logpdf(y):
            return (shape - 1) * jnp.log(y) - y

        found = rule(Outline(logpdf), 0, INF, discrete=False)
        return found.log_mass(logpdf)

    shapes = np.array([0.1, 2.5, 300])
    slope_and_curvature = jax.value_and_grad(lambda shape: jax.jvp(jax.jit(log_normaliser), (shape,), (1.0,))[1])
    slopes, curvatures = jit(jax.vmap(slope_and_curvature))(shapes)
    np.testing.assert_allclose(slopes, special.digamma(shapes), rtol=1e-9)
    np.testing.assert_allclose(curvatures, trigamma(shapes), rtol=1e-8)


UNIFORMS = np.append(np.random.default_rng(0).uniform(size=3000), [1e-9, 1 - 1e-9])


@pytest.mark.parametrize(
    ("family", "parameters", "low", "high", "cdf"),
    [
        (normal, (1e6, 0.1, 1e5), -INF, INF, stats.norm(1e6, 0.1).cdf),
        (normal, (0, 1), 60, 61, stats.truncnorm(60, 61).cdf),
        (student, (0, 1, 0.5), -INF, INF, stats.t(0.5).cdf),
        (gamma, (0.1, 3), 0, INF, stats.gamma(0.1, scale=3).cdf),
        (beta, (0.5, 0.5), 0, 1, stats.beta(0.5, 0.5).cdf),
        (gev, (1, 2, -0.3), -INF, INF, stats.genextreme(0.3, 1, 2).cdf),
        (uniform, (3, 4), -INF, INF, stats.uniform(3, 1).cdf),
        (mixture, (1e3, 1, 0.25), -INF, INF, lambda y: 0.75 * special.ndtr(y) + 0.25 * special.ndtr(y - 1e3)),
    ],
    ids=label,
)
def test_continuous_quantiles(family, parameters, low, high, cdf):
    y = inverter(False)(*arguments(family, parameters, low, high), UNIFORMS)
    np.testing.assert_allclose(cdf(np.asarray(y)), UNIFORMS, atol=1e-8, rtol=0)


@pytest.mark.parametrize(
    ("family", "parameters", "reference"),
    [
        *[(poisson, (mean,), stats.poisson(mean)) for mean in (1e-6, 3, 200, 1e6)],
        (binomial, (0.99, 700), stats.binom(700, 0.99)),
        (negative_binomial, (1e4, 0.5), stats.nbinom(0.5, 0.5 / (1e4 + 0.5))),
    ],
    ids=label,
)
def test_discrete_quantiles(family, parameters, reference):
    y = inverter(True)(*arguments(family, parameters, 0, INF), UNIFORMS)
    np.testing.assert_array_equal(y, reference.ppf(UNIFORMS))


def test_one_draw_from_each_of_a_batch():
    def draw(mean, u):
        return quantile(Outline(lambda y: poisson(y, mean, 0, 0)), 0, INF, u, discrete=True).values

    means = np.geomspace(0.01, 1e5, 200)
    y = jit(jax.vmap(draw))(means, UNIFORMS[:200])
    np.testing.assert_array_equal(y, stats.poisson.ppf(UNIFORMS[:200], means))
