"""The special functions and their derivatives, against mpmath."""

import itertools
from functools import cache

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autolik import special
from autolik.special import _stirling

INF, NAN = np.inf, np.nan


@pytest.fixture(autouse=True)
def high_precision():
    with jax.enable_x64(True), mp.workdps(100):
        yield


def log_uniform(seed, low, high, size):
    return np.exp(np.random.default_rng(seed).uniform(np.log(low), np.log(high), size))


def with_complement(log_probability):
    return log_probability, mp.log1p(-mp.exp(log_probability))


@cache
def gamma_tails(a, x):
    if x > a + 10 * mp.sqrt(a) + 30:
        return with_complement(mp.log(mp.gammainc(a, x, regularized=True)))[::-1]
    series = mp.hyp1f1(1, a + 1, x, maxterms=10**6)
    return with_complement(a * mp.log(x) - x - mp.loggamma(a + 1) + mp.log(series))


@cache
def beta_tails(a, b, x):
    # Sum the series of the smaller tail, unless it would converge too slowly.
    order = -1 if x > 0.2 and x > a / (a + b) else 1
    if order == -1:
        a, b, x = b, a, 1 - x
    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return with_complement(a * mp.log(x) + b * mp.log1p(-x) + mp.log(series / (a * mp.beta(a, b))))[::order]


GAMMA_POINTS = [
    *itertools.product([0.01, 0.3, 1.5, 7.0, 30.5], [1e-30, 0.01, 0.49, 0.5, 3.0, 7.0, 40.0, 800.0, 1e12]),
    *[(a, a + z * a**0.5) for a in (400.5, 1e6) for z in (-8, -0.1, 0, 3)],
    (1e-3, 1e-5),
    (1e-3, 0.6),
    (1e6, 1e3),
    *log_uniform(0, 0.02, 100, (20, 2)).tolist(),
]
BETA_POINTS = [
    *itertools.product([0.05, 2.5, 40.2], [0.07, 1.3, 25.1], [1e-20, 0.03, 0.5, 0.9, 1 - 1e-9]),
    # Small a, with x just large enough for the upper tail to be integrated: its longest range.
    (0.002, 2809.4, 2.15e-4),
    (0.21, 156.6, 0.0041),
    (0.7, 91.1, 0.0081),
    (787.2, 0.34, 0.9991),
    (2.5, 1e6, 1e-6),
    (2.5, 1e6, 8e-6),
    (1e6, 2e6, 0.333),
    (1e6, 2e6, 0.335),
    (300.5, 200.3, 0.05),
]
RATIO_POINTS = [(sign * x,) for sign in (1, -1) for x in (1e-12, 1e-5, 0.01, 0.0624, 0.0625, 0.3, 0.999)] + [(300.0,)]
RISING_POINTS = list(itertools.product([0.3, 2.0, 17.0, 1e4, 1e9], [1e-12, 1e-6, 0.003, 0.124, 0.125, 2.0, 1e4]))
LOG_BETA_POINTS = [(2.0, 10.0), (3.0, 3.0), (8.0, 8.0), (0.5, 1e15), *log_uniform(1, 1e-3, 1e9, (30, 2)).tolist()]

CASES = {
    special.log_gammainc: (lambda a, x: gamma_tails(a, x)[0], GAMMA_POINTS),
    special.log_gammaincc: (lambda a, x: gamma_tails(a, x)[1], GAMMA_POINTS),
    special.log_betainc: (lambda a, b, x: beta_tails(a, b, x)[0], BETA_POINTS),
    special.log_betaincc: (lambda a, b, x: beta_tails(a, b, x)[1], BETA_POINTS),
    special.log_beta: (lambda a, b: mp.log(mp.beta(a, b)), LOG_BETA_POINTS),
    special.log_rising: (lambda y, d: mp.loggamma(y + 1 / d) - mp.loggamma(1 / d) + y * mp.log(d), RISING_POINTS),
    special.log1p_ratio: (lambda x: mp.log1p(x) / x, RATIO_POINTS),
    special.expm1_ratio: (lambda x: mp.expm1(x) / x, RATIO_POINTS),
    special.xlogy: (lambda x, y: x * mp.log(y), [(2.0, 0.3), (-1.5, 1e-9)]),
    special.xlog1py: (lambda x, y: x * mp.log1p(y), [(2.0, -0.3), (-1.5, 1e-20)]),
}
ONE_OF_EACH_KIND = [special.log_gammaincc, special.log_betainc, special.log_rising, special.xlogy]
TAILS = [special.log_gammainc, special.log_gammaincc, special.log_betainc, special.log_betaincc]


def name(function):
    return function.__name__


def exact_jet(reference, point):
    """Value, gradient and flattened Hessian, by differences far below float64's resolution."""
    point = [mp.mpf(coordinate) for coordinate in point]
    steps = [abs(coordinate) * mp.mpf("1e-20") or mp.mpf("1e-20") for coordinate in point]
    axes = np.eye(len(point), dtype=int)

    def at(move):
        return reference(*(coordinate + int(k) * step for coordinate, k, step in zip(point, move, steps, strict=True)))

    def derivative(function, i):
        def central_difference(centre):
            above, below = function(centre + axes[i]), function(centre - axes[i])
            only_rounding = mp.almosteq(above, below, rel_eps=1e-70, abs_eps=0)
            return 0 if only_rounding else (above - below) / (2 * steps[i])

        return central_difference

    gradient = [derivative(at, i) for i in range(len(point))]
    hessian = [derivative(slope, i) for slope in gradient for i in range(len(point))]
    return [float(entry(0 * axes[0])) for entry in (at, *gradient, *hessian)]


@cache
def jet(function, differentiate):
    """The same from JAX, for each row of points."""

    def of_vector(point):
        return function(*point)

    def at(point):
        gradient = differentiate(of_vector)
        return jnp.hstack([of_vector(point), gradient(point), differentiate(gradient)(point).ravel()])

    compiled = jax.jit(at)
    return lambda points: np.array([compiled(np.array(point, float)) for point in points])


def reverse_jets(function, points):
    """Reverse mode is the one into which NaN leaks from an unselected branch."""
    return jet(function, jax.jacrev)(points)


@cache
def expected_jets(function):
    reference, points = CASES[function]
    return np.array([exact_jet(reference, point) for point in points])


@pytest.mark.parametrize(
    ("function", "differentiate"),
    [(function, jax.jacrev) for function in CASES] + [(function, jax.jacfwd) for function in ONE_OF_EACH_KIND],
    ids=name,
)
def test_value_gradient_and_hessian(function, differentiate):
    actual = jet(function, differentiate)(CASES[function][1])
    assert_allclose(actual, expected_jets(function), rtol=1e-10, atol=1e-280)


@pytest.mark.parametrize("function", ONE_OF_EACH_KIND, ids=name)
def test_arrays_and_vmap(function):
    columns = np.transpose(CASES[function][1])
    both = jax.jit(lambda *columns: (function(*columns), jax.vmap(function)(*columns)))
    for actual in both(*columns):
        assert_allclose(actual, expected_jets(function)[:, 0], rtol=1e-11, atol=1e-280)


def test_third_derivative_in_the_shape():
    third = jax.jit(jax.grad(jax.grad(jax.grad(special.log_gammaincc))))
    assert_allclose(third(2.5, 4.0), float(mp.diff(lambda a: gamma_tails(a, 4)[1], 2.5, 3)), rtol=1e-10)


def test_integers_broadcast():
    shapes, xs = np.array([[1], [4]]), np.array([1, 2, 9])
    expected = [[float(gamma_tails(int(a), int(x))[1]) for x in xs] for (a,) in shapes]
    assert_allclose(special.log_gammaincc(shapes, xs), expected, rtol=1e-13)


@pytest.mark.parametrize("function", CASES, ids=name)
def test_follows_the_precision_mode(function):
    reference, points = CASES[function]
    point = (2, 3, 0.25)[-len(points[0]) :]
    assert jax.eval_shape(function, *point).dtype == np.float64
    assert jax.eval_shape(function, *np.float32(point)).dtype == np.float32
    with jax.enable_x64(False):
        single = jax.jit(function)(*point)
    assert single.dtype == np.float32
    assert_allclose(single, float(reference(*map(mp.mpf, point))), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "points", "values"),
    [
        (special.log_gammainc, [(2.5, 0), (2.5, INF)], [-INF, 0]),
        (special.log_gammaincc, [(2.5, 0), (2.5, INF)], [0, -INF]),
        (special.log_betainc, [(2.5, 3, 0), (2.5, 3, 1)], [-INF, 0]),
        (special.log_betaincc, [(2.5, 3, 0), (2.5, 3, 1)], [0, -INF]),
        (special.xlogy, [(0, 0), (0, -1), (0, INF)], [0, 0, 0]),
        (special.xlog1py, [(0, -1), (0, -2), (0, INF)], [0, 0, 0]),
    ],
)
def test_limits_have_zero_derivatives(function, points, values):
    actual = reverse_jets(function, points)
    assert_array_equal(actual[:, 0], values)
    assert_array_equal(actual[:, 1:], 0)


@pytest.mark.parametrize(
    ("functions", "points"),
    [
        (TAILS[:2], [(0, 1), (-1, 1), (INF, 1), (NAN, 1), (1, -1), (1, NAN), (-1, 0), (NAN, INF)]),
        (TAILS[2:], [(0, 1, 0.5), (1, -1, 0.5), (INF, 1, 0.5), (1, NAN, 0), (1, 1, -0.1), (1, 1, 1.1), (1, 1, NAN)]),
        ([special.log_beta, special.log_rising], [(-0.5, 2), (2, -0.01), (NAN, 1), (1, NAN)]),
        ([special.xlogy, special.xlog1py], [(0, NAN), (1, -2)]),
        ([special.log1p_ratio], [(-1.5,), (NAN,)]),
    ],
)
def test_out_of_range_is_nan(functions, points):
    for function in functions:
        assert np.isnan(reverse_jets(function, points)[:, 0]).all()


def test_derivatives_at_an_end_where_the_density_does_not_vanish():
    """The tails are exp(-x), (1 + x) exp(-x), x³ and x³ (4 - 3x). Those given as huge are infinite."""
    gamma = reverse_jets(special.log_gammaincc, [(1, 0), (2, 0), (1.5, 0), (0.5, 0)])
    assert np.isfinite(gamma).all()  # or else x = rate * 0 would have no derivatives
    assert_array_equal(
        np.where(abs(gamma) > 1e70, np.copysign(INF, gamma), gamma),
        [[0, 0, -1, 0, INF, INF, 0], [0] * 6 + [-1], [0] * 6 + [-INF], [0, 0, -INF, 0, INF, INF, INF]],
    )
    beta = reverse_jets(special.log_betainc, [(3, 1, 1), (3, 2, 1)])
    assert_array_equal(beta[:, [0, 3, 6, 12]], [[0, 3, 1, -3], [0, 0, 0, -12]])


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (special.log_gammaincc, list(itertools.product([1e-7, 1e-12, 1e-30], [1e-100, 0.4, 3]))),
        (special.log_betaincc, [(1e-12, 2, 0.1), (1e-30, 1e-12, 0.3), (1e-20, 1e6, 1e-9), (1e-20, 1e-20, 0.3)]),
    ],
)
def test_tiny_shapes(function, points):
    expected = np.array([exact_jet(CASES[function][0], point) for point in points])
    assert_allclose(reverse_jets(function, points)[:, :2], expected[:, :2], rtol=2e-7)


def test_a_tail_that_floats_cannot_resolve_is_nan():
    gamma = reverse_jets(special.log_gammaincc, [(1e18, 1e18), (1e30, 1e30), (1e30, 2e30)])
    assert_allclose(gamma[:, 0], [np.log(0.5), NAN, 1e30 * (np.log(2) - 1)], rtol=1e-6)
    beta = reverse_jets(special.log_betainc, [(1e18, 1e18, 0.5), (1e30, 1e30, 0.5), (1, 1e30, 1e-30)])
    assert_allclose(beta[:, 0], [np.log(0.5), NAN, np.log1p(-np.exp(-1))], rtol=1e-6)


@pytest.mark.parametrize("function", [special.xlogy, special.xlog1py], ids=name)
def test_zero_times_log_keeps_its_slope(function):
    assert_allclose(reverse_jets(function, [(0, 0.3)])[0], exact_jet(CASES[function][0], (0, 0.3)), rtol=1e-14)


@pytest.mark.parametrize("function", [special.log1p_ratio, special.expm1_ratio], ids=name)
def test_ratio_at_zero(function):
    reference = CASES[function][0]
    assert_allclose(reverse_jets(function, [(0,)])[0], exact_jet(lambda x: reference(x) if x else 1, (0,)), rtol=1e-14)


@pytest.mark.parametrize("count", [0, 1, 2, 30])
def test_log_rising_at_the_poisson_limit(count):
    expected = exact_jet(lambda d: mp.fsum(mp.log1p(k * d) for k in range(count)), (0,))
    value, _, slope, *_, curvature = reverse_jets(special.log_rising, [(count, 0)])[0]
    assert_allclose([value, slope, curvature], expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    ("function", "reference", "at_limits"),
    [
        (_stirling.lgamma, lambda x: mp.re(mp.loggamma(x)), [INF, INF, INF, INF, INF, NAN]),
        (_stirling.digamma, mp.digamma, [-INF, NAN, NAN, NAN, INF, NAN]),
        (_stirling.trigamma, lambda x: mp.psi(1, x), [INF, INF, INF, INF, 0, NAN]),
    ],
    ids=["lgamma", "digamma", "trigamma"],
)
def test_stirling(function, reference, at_limits):
    x = np.hstack(
        [
            np.random.default_rng(2).uniform(-20, 20, 100),
            log_uniform(3, 1e-300, 1e300, 40),
            -log_uniform(4, 1e-300, 1e3, 20),
            [1, 2, 8, np.nextafter(8, 0), -0.5, -0.5000001, -3 + 1e-12, 3e-308, -3e-308],
        ]
    )
    with mp.workdps(30):
        expected = [float(reference(mp.mpf(point))) for point in x]
    actual = jax.jit(function)(np.hstack([x, [0, -2, -1e308, -INF, INF, NAN]]))
    assert_allclose(actual, [*expected, *at_limits], rtol=5e-15, atol=5e-15)
