"""Masses by quadrature and their first two derivatives, against mpmath: kinks, jumps, edges, slow tails, spikes."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from jax.scipy import stats as jax_stats
from jax.scipy.special import gammaln
from numpy import inf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import autolik as al
from autolik._data.reading import read_one
from autolik._problem.problem import Problem
from autolik.special._elementwise import UNCOMPUTED

REAL, POSITIVE, NATURAL = al.real(), al.positive(), al.integers(1, inf)
FAMILIES = {}


def family(support, primitive):
    """Register a kernel of `x`, `a` and `b`. `primitive` is its integral, or its sum below `x`, plus any constant."""

    def register(kernel):
        FAMILIES[kernel] = support, primitive
        return kernel

    return register


def clip(x, low, high):
    return min(max(x, low), high)


@family(REAL, lambda x, a, b: b * (mp.exp((x - a) / b) if x < a else 2 - mp.exp((a - x) / b)))
def laplace(x, a, b):
    return -abs(x - a) / b


@family(REAL, lambda x, a, b: mp.exp((1 - b) * min(x - a, 0)) / (1 - b) - mp.exp(-b * max(x - a, 0)) / b)
def check_loss(x, a, b):
    return -jnp.maximum(b * (x - a), (b - 1) * (x - a))


def huber_primitive(x, a, b):
    flanks = mp.exp(b * min(x - a, -b)) - mp.exp(-b * max(x - a, b))
    return mp.sqrt(2 * mp.pi) * mp.ncdf(clip(x - a, -b, b)) + mp.exp(b**2 / 2) * flanks / b


@family(REAL, huber_primitive)
def huber(x, a, b):
    return -jnp.where((x - a) ** 2 < b**2, (x - a) ** 2 / 2, b * abs(x - a) - b**2 / 2)


@family(REAL, lambda x, a, b: b * ((z := clip((x - a) / b, -1, 1)) - z * abs(z) / 2))
def triangular(x, a, b):
    return jnp.log1p(-abs(x - a) / b)


@family(REAL, lambda x, a, b: mp.sign(x - a) * mp.gammainc(1 / b, 0, abs(x - a) ** b) / b)
def generalised_normal(x, a, b):
    return -(abs(x - a) ** b)


@family(al.interval(1, inf), lambda x, a, b: 2 * a * mp.sqrt(min(x / a, 1)) + a * max(x / a, 1) ** (1 - b) / (1 - b))
def broken_power_law(x, a, b):
    return jax.lax.cond(x < a, lambda: -jnp.log(x / a) / 2, lambda: -b * jnp.log(x / a))


@family(POSITIVE, lambda x, a, b: -(max(x, a) ** -b) / b)
def pareto(x, a, b):
    return jnp.where(x >= a, -(b + 1) * jnp.log(x), -inf)


@family(REAL, clip)
def uniform(x, a, b):
    return jnp.where((x >= a) & (x <= b), 0.0, -inf)


@family(REAL, lambda x, a, b: mp.gammainc(b, 0, max(x - a, 0)))
def shifted_gamma(x, a, b):
    return (b - 1) * jnp.log(x - a) - (x - a)


def gev_cdf(x, a, b):
    base = 1 + b * (x - a)
    return mp.exp(-(base ** (-1 / b))) if base > 0 else mp.mpf(b < 0)


@family(REAL, gev_cdf)
def gev(x, a, b):
    log_t = -jnp.log1p(b * (x - a)) / b
    return (b + 1) * log_t - jnp.exp(log_t)


@family(POSITIVE, lambda x, a, b: -mp.exp(-min(x, a)) - 3 * mp.exp(-clip(x, a, b)) - mp.exp(-max(x, b)) / 2)
def change_points(x, a, b):
    return jnp.log(jnp.array([1, 3, 0.5]))[jnp.searchsorted(jnp.stack([a, b]), x)] - x


@family(
    POSITIVE,
    lambda x, a, b: -mp.exp(-min(x, a)) - mp.exp(a - 2 * clip(x, a, b)) / 2 - mp.exp(a + b - 3 * max(x, b)) / 3,
)
def hinges_in_a_loop(x, a, b):
    return jax.lax.scan(lambda total, knot: (total - jax.nn.relu(x - knot), None), -x, jnp.stack([a, b]))[0]


@family(al.interval(1, inf), lambda x, a, b: (x + b) ** (1 - a) / (1 - a))
def lomax(x, a, b):
    return -a * jnp.log(x + b)


@family(al.interval(0, 1), lambda x, a, b: mp.betainc(a, b, 0, x))
def beta(x, a, b):
    return (a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x)


def student_primitive(x, a, b):
    beyond = mp.betainc(b / 2, 0.5, 0, b / (b + (x - a) ** 2))
    return mp.sqrt(b) / 2 * mp.sign(x - a) * (mp.beta(b / 2, 0.5) - beyond)


@family(REAL, student_primitive)
def student(x, a, b):
    return -(b + 1) / 2 * jnp.log1p((x - a) ** 2 / b)


@family(POSITIVE, lambda x, a, b: -mp.sqrt(2 * mp.pi) * b * mp.ncdf((a - mp.log(x)) / b))
def lognormal(x, a, b):
    return -(((jnp.log(x) - a) / b) ** 2) / 2 - jnp.log(x)


@family(NATURAL, lambda x, a, b: -mp.zeta(a, x + b) if x < inf else 0)
def zipf_mandelbrot(x, a, b):
    return -a * jnp.log(x + b)


@family(NATURAL, lambda x, a, b: -mp.exp(mp.loggamma(x + b) - mp.loggamma(x + a + b)) / a if x < inf else 0)
def waring(x, a, b):
    """The Yule-Simon distribution, at b = 0."""
    return gammaln(x + b) - gammaln(x + a + b + 1)


@family(REAL, lambda x, a, b: mp.ncdf(x) + mp.ncdf(x, a, b) + mp.ncdf(x, -3 * a, 2 * b))
def three_peaks(x, a, b):
    return jax.nn.logsumexp(jax_stats.norm.logpdf(x, jnp.array([0, a, -3 * a]), jnp.array([1, b, 2 * b])))


CASES = [
    *[(laplace, 0.3, 2, *ends) for ends in [(-inf, inf), (0, 1), (-1, inf), (1, 2), (0.2999, 0.3002)]],
    *[(laplace, a, 2, 0, 1) for a in (1e-17, 1e-11, 1 - 1e-11)],
    (laplace, 0, 1e-6, -1e-6, 3e-6),
    (laplace, 1e6, 1, 1e6 - 1, 1e6 + 2),
    (check_loss, -4, 0.1, -5, 3),
    *[(huber, a, 1.345, a - 2, high) for a, high in [(0.4, 1), (0.4, inf), (5000, inf)]],
    *[(triangular, 20, 0.1, *ends) for ends in [(-inf, inf), (19.97, 25), (0, 19.95)]],
    *[(generalised_normal, 0.3, b, -1, 1) for b in (0.6, 1.5)],
    *[(broken_power_law, 40, b, 1, high) for b, high in [(2.5, inf), (1.01, inf), (2.5, 100)]],
    *[(pareto, 3, b, *ends) for b, ends in [(2, (0, inf)), (2, (1, 4)), (2, (5, inf)), (0.002, (0, inf))]],
    *[(uniform, a, a + 1, *ends) for a, ends in [(2, (-inf, inf)), (2, (2.5, 7)), (1e6, (-inf, inf))]],
    *[(shifted_gamma, a, b, -5, 4) for a, b in [(1.5, 1), (1.5, 0.6), (0, 1.4), (-2, 3)]],
    *[(gev, 1, b, 0, 9) for b in (-1.2, -0.7, -0.3, -0.01, 1e-4, 1.5)],
    (change_points, 0.7, 2, 0, inf),
    (change_points, 0.7, 2, 1, 3),
    (hinges_in_a_loop, 0.7, 2, 0.5, 3),
    *[(lomax, a, 2, low, inf) for a, low in [(1.2, 1), (1.01, 1), (1.00001, 1), (1.01, 1e30)]],
    *[(beta, a, b, *ends) for a, b, ends in [(0.001, 2, (0, 1)), (0.05, 0.02, (0, 1)), (2, 0.2, (0.5, 1))]],
    *[(student, 1, b, low, inf) for b, low in [(0.3, -inf), (0.02, -inf), (0.001, 3), (4, 0)]],
    *[(lognormal, a, b, low, inf) for a, b, low in [(1, 60, 0), (1, 300, 0), (-2000, 250, 1)]],
    *[(zipf_mandelbrot, a, b, 1, inf) for a, b in [(3.5, 0), (2, 0), (1.4, 0), (1.001, 0), (1.1, 2.7), (1.2, 3e4)]],
    (zipf_mandelbrot, 1.3, 0, 1e7, inf),
    *[(waring, a, b, low, inf) for a, b, low in [(2.5, 0, 1), (1.2, 0, 1), (0.5, 0, 1), (0.02, 0, 1), (0.3, 40, 1)]],
    (waring, 0.4, 0, 5000, inf),
    *[(three_peaks, a, b, -inf, a + b) for a, b in [(50, 0.01), (1e4, 1e-3), (0.4, 1e-6), (1e8, 30)]],
]


@cache
def mass_and_derivatives(kernel):
    logpdf = al.Model(kernel, {"a": REAL, "b": REAL}, response={"x": FAMILIES[kernel][0]}).censored().logpdf

    def value(point, low, high):
        found = logpdf(a=point[0], b=point[1], low=low, high=high)
        return found, found

    def slope(*args):
        score, found = jax.jacfwd(value, has_aux=True)(*args)
        return score, (score, found)

    return jax.jit(jax.jacfwd(slope, has_aux=True))


def evaluate(kernel, a, b, low, high):
    with jax.enable_x64(True):
        hessian, (score, value) = mass_and_derivatives(kernel)(np.array([a, b], float), float(low), float(high))
        return float(value), np.asarray(score), np.asarray(hessian)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_mass_score_and_curvature(case):
    kernel, a, b, low, high = case
    support, primitive = FAMILIES[kernel]

    def log_mass(a, b):
        return mp.log(primitive(mp.mpf(high) + support.discrete, a, b) - primitive(mp.mpf(low), a, b))

    with mp.workdps(60):
        exactly = partial(mp.diff, log_mass, (mp.mpf(a), mp.mpf(b)), h=mp.mpf(10) ** -20)
        expected = np.array([exactly(orders) for orders in [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]], float)
    value, score, hessian = evaluate(*case)
    units = 1 + np.sqrt(abs(expected[[3, 5]])) + abs(expected[1:3])
    assert value == pytest.approx(expected[0], abs=2e-8)
    assert_allclose(score / units, expected[1:3] / units, atol=1e-7)
    assert_allclose(hessian / np.outer(units, units), expected[[[3, 4], [4, 5]]] / np.outer(units, units), atol=1e-6)


@pytest.mark.parametrize("edge", [0, 1, 1e3])
def test_ranges_that_meet_at_a_kink_see_it_from_one_side(edge):
    bends = [evaluate(laplace, edge, 1, low, low + 1)[2][0, 0] for low in (edge - 1, edge)]
    mass = lambda a: 2 - mp.exp(-a) - mp.exp(a - 1)  # noqa: E731
    assert_allclose(bends, [0, float(mp.diff(lambda a: mp.log(mass(a)), 0, 2))], atol=2e-4)


def test_a_mass_has_slopes_in_the_ends_of_its_range():
    logpdf = al.Model(lomax, {"a": REAL, "b": REAL}, response={"x": POSITIVE}).censored().logpdf
    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda ends: logpdf(a=2.0, b=0.0, low=ends[0], high=ends[1])))(np.array([1.0, 2.0]))
    assert_allclose(slopes, [-2, 0.5], rtol=1e-9)


def test_no_mass_and_no_limit():
    assert evaluate(uniform, 2, 3, 5, 6)[0] == -inf
    assert np.isnan([evaluate(kernel, a, 0, 1, inf)[0] for kernel in (lomax, zipf_mandelbrot) for a in (1, 0.9)]).all()


def maximum(loglik, low, high):
    """That of a function of one parameter and its standard error, by SciPy and finite differences."""
    best = optimize.minimize_scalar(lambda at: -loglik(at), bounds=(low, high), options={"xatol": 1e-12}).x
    step = 1e-4 * best
    return best, step / np.sqrt(2 * loglik(best) - loglik(best - step) - loglik(best + step))


ZETA = al.Model(lambda x, a: -a * jnp.log(x), {"a": al.interval(1, inf)}, response={"x": NATURAL}, normalize=True)


def test_a_slowly_converging_constant():
    x = np.array([1, 1, 1, 2, 3, 5, 12, 40, 300, 9000])
    fit = ZETA.fit(x)
    expected = maximum(lambda a: -a * np.log(x).sum() - len(x) * np.log(special.zeta(a)), 1.01, 3)
    assert fit.converged
    assert (fit.params["a"], fit.se["a"]) == pytest.approx(expected, rel=1e-6)


def test_expectations_and_draws_reach_into_a_slow_tail():
    powers = [1.02, 1.3, 2.5]
    expected = [float(mp.diff(lambda a: mp.log(mp.zeta(a)), power, 2)) for power in powers]
    assert_allclose(ZETA.expected_information({"a": powers}, n=1).ravel(), expected, rtol=1e-7)
    draws, ends = ZETA.simulate({"a": 1.1}, n=20_000, seed=0), np.array([2, 100, 1e4, 1e9, 1e20, 1e30])
    beyond = special.zeta(1.1, ends) / special.zeta(1.1)
    assert (abs((draws[:, None] >= ends).mean(0) - beyond) < 4 * np.sqrt(beyond / len(draws))).all()


def test_information_has_the_share_of_a_kink():
    low = np.array([-2.0, -1, -1, 0, 0, 0, 1])
    model = al.Model(lambda x, mu: -abs(x - mu) - jnp.log(2.0), {"mu": REAL}, response={"x": REAL}).censored()
    fit = model.fit({"low": low, "high": low + 1})
    expected = maximum(lambda mu: np.log(stats.laplace.cdf(low + 1, mu) - stats.laplace.cdf(low, mu)).sum(), 0.01, 0.9)
    assert (fit.params["mu"], fit.se["mu"]) == pytest.approx(expected, rel=1e-4)


def test_an_edge_is_estimated_from_binned_data():
    edges, counts = np.array([0, 2, 3, 5, inf]), np.array([30, 25, 14, 9])
    model = al.Model(
        lambda x, edge: jnp.where(x >= edge, jnp.log(2 * edge**2 / x**3), -inf),
        {"edge": POSITIVE},
        response={"x": POSITIVE},
    )
    fit = model.censored().fit({"low": edges[:-1], "high": edges[1:]}, frequency=counts)
    expected = maximum(lambda edge: counts @ np.log(np.diff(stats.pareto.cdf(edges, 2, scale=edge))), 0.5, 1.99)
    assert fit.converged
    assert (fit.params["edge"], fit.se["edge"]) == pytest.approx(expected, rel=1e-6)


def test_a_distant_narrow_component_is_drawn_and_informs():
    def logpdf(x, mu, sigma):
        return jnp.log(0.7 * jax_stats.norm.pdf(x) + 0.3 * jax_stats.norm.pdf(x, mu, sigma))

    model = al.Model(logpdf, {"mu": REAL, "sigma": POSITIVE}, response={"x": REAL})
    truth = {"mu": np.array([50, -3e4, 1e7]), "sigma": np.array([0.01, 1e-4, 0.1])}
    for draws, mu, sigma in zip(model.simulate(truth, n=3000, seed=0), *truth.values(), strict=True):
        assert stats.kstest(0.7 * special.ndtr(draws) + 0.3 * stats.norm.cdf(draws, mu, sigma), "uniform").pvalue > 1e-3
    assert_allclose(model.crlb(truth, n=1)["mu"], truth["sigma"] ** 2 / 0.3, rtol=1e-6)


def test_spikes_in_counts_are_drawn():
    def logpdf(x, rate, heap):
        spikes = 0.1 * (x == heap) + 0.2 * (x == 365) + 0.3 * jax_stats.poisson.pmf(x, 1e7)
        return jnp.log(0.4 * jax_stats.poisson.pmf(x, rate) + spikes)

    model = al.Model(logpdf, {"rate": POSITIVE}, response={"x": al.counts()})
    draws = model.simulate({"rate": 3}, data={"heap": [123_456]}, datasets=10_000, seed=0)["x"]
    shares = [(draws == 123_456).mean(), (draws == 365).mean(), (draws > 9e6).mean()]
    assert_allclose(shares, [0.1, 0.2, 0.3], atol=0.015)


def test_a_kink_that_a_loop_hides_gives_no_wrong_curvature():
    def looped(bend):
        def logpdf(x, mu):
            step = lambda state: (state[0] + 1, state[1] - bend(x - mu) / 2)  # noqa: E731
            return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, 0.0))[1]

        return al.Model(logpdf, {"mu": REAL}, response={"x": REAL}).censored()

    data, at = {"low": [0.0], "high": [1.0]}, {"mu": 0.3}
    assert np.isnan(looped(abs).information(at, data))
    smooth = looped(lambda z: jnp.maximum(z**2 / 2, -1)).loglik(at, data)
    assert_allclose(smooth, np.log(np.sqrt(2 * np.pi) * np.diff(stats.norm.cdf([0, 1], 0.3))))


def test_a_failed_quadrature_is_told_from_a_point_outside_the_support():
    def logpdf(x, mu):  # too rough to integrate above 1, and no density below -1
        return -((x - mu) ** 2) / 2 + jnp.where(mu > 1, 0.01 * jnp.sin(1e7 * x), 0) + jnp.log(mu + 1)

    declaration = al.Model(logpdf, {"mu": REAL}, response={"x": REAL}, normalize=True)._declaration
    problem = Problem.of(declaration, read_one([0.0], declaration.wanted))
    (value,), (noise,) = problem.values(np.array([[[0.0], [2.0], [-2.0]]]))
    assert_allclose(value, [stats.norm.logpdf(0), -inf, -inf])
    assert_allclose(noise, [0, inf, 0], atol=1e-12)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_a_value_that_could_not_be_computed_is_no_edge_of_the_support():
    model = al.Model(lambda x, mu: jnp.where(mu <= 1, -((x - mu) ** 2) / 2, UNCOMPUTED), {"mu": REAL})
    assert model.fit([2.0, 3.0], start={"mu": 0}).status == "not_converged"
    low, high = model.fit([0.0, 1.0], start={"mu": 0}).ci(method="profile")["mu"]
    assert_allclose([low, high], [0.5 - stats.norm.ppf(0.975) / np.sqrt(2), np.nan], rtol=1e-5)
