"""Densities as people write them, and the traps of JAX's default precision."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.stats
from densities import NORMAL, close
from jax import lax
from jax.scipy import special, stats
from numpyro import distributions

import autolik as al

X = np.array([0.3, 1.25, 2.1, 3.7])
REAL, POSITIVE = {"a": al.real()}, {"a": al.positive()}


@jax.custom_jvp
def exp_forward(z):
    return jnp.exp(z)


@jax.custom_vjp
def exp_reverse(z):
    return jnp.exp(z)


exp_forward.defjvps(lambda tangent, value, z: tangent * value)
exp_reverse.defvjp(lambda z: (exp_reverse(z),) * 2, lambda value, cotangent: (value * cotangent,))


def exp_by_scan(z):
    return lax.scan(lambda total, k: (1 + total * z / k, None), 1.0, np.arange(40.0, 0, -1))[0]


def exp_by_while(z):
    return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, 1 + s[1] * z / s[0]), (40, 1.0))[1]


# Each is the exponential distribution with log-rate a.
EXPONENTIALS = {
    "jax.scipy.stats": lambda x, a: stats.gamma.logpdf(x, 1, scale=jnp.exp(-a)),
    "NumPyro": lambda x, a: distributions.Exponential(jnp.exp(a)).log_prob(x),
    "jit and checkpoint": jax.jit(lambda x, a: a - jax.checkpoint(jnp.exp)(a) * x),
    "cond": lambda x, a: lax.cond(x > 1, lambda: a - jnp.exp(a) * x, lambda: a - jnp.exp(a + jnp.log(x))),
    "scan": lambda x, a: a - exp_by_scan(a + jnp.log(x)),
    "while_loop": lambda x, a: a - exp_by_while(a) * x,
    "custom_jvp": lambda x, a: a - exp_forward(a + jnp.log(x)),
    "custom_vjp": lambda x, a: a - exp_reverse(a + jnp.log(x)),
}


@pytest.mark.parametrize("way", EXPONENTIALS)
def test_ways_to_write_a_density(way):
    fit = al.Model(EXPONENTIALS[way], REAL).fit(X)
    close(fit.params["a"], -np.log(X.mean()), 1e-9)
    close(fit.crlb["a"], 1 / 4)


def test_numpyro_logits_from_a_start_of_zero():
    fit = al.Model(lambda x, a: distributions.Bernoulli(logits=a).log_prob(x), REAL).fit([1, 1, 1, 0])
    close([fit.params["a"], fit.crlb["a"]], [np.log(3), 4 / 3])


def test_numpyro_categories():
    model = al.Model(lambda x, p: distributions.Categorical(p).log_prob(x), {"p": al.simplex(3)})
    close(model.loglik({"p": [0.2, 0.3, 0.5]}, [0, 2, 2, 1]), np.log(0.2 * 0.5 * 0.5 * 0.3), 1e-14)


def test_a_loop_that_would_never_end_on_padding():
    def logpdf(x, a):
        return a * lax.while_loop(lambda z: z < 1, lambda z: 2 * z, x)

    assert al.Model(logpdf, REAL).loglik({"a": 1}, [0.375, 3]) == 4.5


def test_a_closure_over_a_random_key():
    key = jax.random.key(0)
    model = al.Model(lambda x, a: -0.5 * jnp.mean((x - a - jax.random.normal(key, (5,))) ** 2), REAL)
    close(model.information({"a": 0}, X), [[4]], 1e-14)


def upper(a, x):
    return mpmath.gammainc(a, x, mpmath.inf, regularized=True)


def lower(a, x):
    return mpmath.gammainc(a, 0, x, regularized=True)


def beta(a, x):
    return mpmath.betainc(a, 300, 0, x, regularized=True)


def in_cond(x, a):
    return lax.cond(x > 0, lambda: jnp.log(special.gammaincc(a, x)), lambda: a)


def in_scan(x, a):
    return lax.scan(lambda total, x: (total + jnp.log(special.betainc(a, 300, x)), None), 0.0, x[None])[0]


TAILS = {
    "gammainc": (lambda x, a: jnp.log(special.gammainc(a, x)), lower, [1e-200, 2]),
    "1 - gammainc": (lambda x, a: jnp.log1p(-special.gammainc(a, x)), upper, [2, 900]),
    "gamma.logsf": (lambda x, a: stats.gamma.logsf(x, a), upper, [2, 800]),
    "gammaincc in cond": (in_cond, upper, [2, 800]),
    "betainc in scan": (in_scan, beta, [1e-200, 0.01]),
}


@pytest.mark.parametrize("name", TAILS)
def test_incomplete_functions_have_a_hessian_far_into_the_tails(name):
    logpdf, exact, xs = TAILS[name]
    with mpmath.workdps(40):
        expected = -sum(mpmath.diff(lambda a, x=x: mpmath.log(exact(a, x)), 2.5, 2) for x in xs)
    close(al.Model(logpdf, POSITIVE).information({"a": 2.5}, xs), [[float(expected)]], 1e-9)


def test_zero_log_zero_has_a_slope_inside_cond():
    model = al.Model(lambda x, a: lax.cond(x < 1, lambda: special.xlogy(x, a), lambda: 3 * a), POSITIVE)
    assert model.score({"a": 0}, [0, 1])["a"] == 3


def assert_derivatives(function, exact, points, rtol):
    """The value and two derivatives of a function of one number, as a fit sees it."""
    model = al.Model(lambda x, a: x * function(a), REAL)
    at = {"a": np.array(points, float)}
    found = [model.loglik(at, [1]), model.score(at, [1])["a"], -model.information(at, [1]).ravel()]
    with mpmath.workdps(120):
        expected = [[float(mpmath.diff(exact, mpmath.mpf(point), order)) for point in points] for order in range(3)]
    np.testing.assert_allclose(found, expected, rtol=rtol)


def test_an_empty_tail_keeps_its_slope():
    model = al.Model(lambda x, a: special.gammainc(1.0, a * x), POSITIVE)  # 1 - exp(-a x)
    assert model.score({"a": 0}, [0, 3])["a"] == 3


def test_betaln_has_all_its_digits():
    points = [-2.5, -0.3, 1e-8, 2, 9, 1e4, 1e12]
    assert_derivatives(lambda a: special.betaln(a, 10.0), lambda a: mpmath.log(abs(mpmath.beta(a, 10))), points, 1e-12)


def test_betaln_of_a_negative_number_and_a_huge_one():
    close(
        al.Model(lambda x, a: special.betaln(a, x), REAL).loglik({"a": -0.5}, [1e15]), np.log(4e15 * np.pi) / 2, 1e-14
    )


def test_log_ndtr_keeps_its_digits_in_both_tails():
    points = [-1e8, -300, -20, -4, -0.5, 0, 1e-9, 0.7, 3, 8, 15]
    assert_derivatives(special.log_ndtr, lambda z: mpmath.log(mpmath.ncdf(z)), points, 1e-13)
    model = al.Model(lambda x, a: special.log_ndtr(x - a), REAL)
    assert [model.loglik({"a": 1}, [np.inf]), model.loglik({"a": 1}, [-np.inf])] == [0, -np.inf]
    assert model.information({"a": 1}, [np.inf]) == 0


def test_log1p_and_the_logistic_function_keep_their_digits():
    assert_derivatives(jnp.log1p, mpmath.log1p, [-1 + 1e-15, -0.3, -1e-17, 1e-200, 3e-16, 1e-8, 5, 1e18], 1e-15)
    assert_derivatives(jax.nn.sigmoid, lambda z: 1 / (1 + mpmath.exp(-z)), [-600, -30, -1, 0.5], 1e-14)


@pytest.mark.parametrize(
    ("logpdf", "cure"),
    [
        (lambda x, a: np.log(a) * x, "jnp.log, not np.log"),
        (lambda x, a: math.exp(a) * x, "jax.numpy"),
        (lambda x, a: scipy.stats.norm.logpdf(x, a), "jax.scipy"),
        (lambda x, a: X[x] * a, "jnp.asarray"),
        (lambda x, a: a if x > 0 else -a, "jnp.where"),
        (lambda x, a: max(x, a), "jnp.maximum"),
    ],
)
def test_what_cannot_be_traced_gets_its_cure(logpdf, cure):
    with pytest.raises(ValueError, match=cure):
        al.Model(logpdf, REAL).fit(X)


@pytest.mark.parametrize("x64", [False, True])
def test_the_callers_precision_neither_matters_nor_changes(x64):
    x = 1e9 + X
    with jax.enable_x64(x64):
        fit = NORMAL.fit(x)
        assert jnp.ones(1).dtype == (np.float64 if x64 else np.float32)
    assert fit.params["sigma"].dtype == np.float64
    close(fit.params["sigma"], x.std(), 1e-9)


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jitted"])
@pytest.mark.parametrize("first", ["32-bit code", "the model"])
def test_an_array_shared_with_32_bit_code(first, wrap):
    table, x = np.array([0.1, 0.7]), X.copy()
    single = jax.jit(lambda a: (a * table).sum() + (a * x).sum())
    if first == "32-bit code":
        single(jnp.float32(1))
    model = al.Model(wrap(lambda x, a: (a * table).sum() * x), REAL)
    close(model.loglik({"a": 1}, x), 0.8 * X.sum(), 1e-14)
    again = single(jnp.ones(1))
    assert again.dtype == np.float32
    close(again, 0.8 + X.sum())


def test_special_functions_leave_jaxs_caches_alone(monkeypatch):
    monkeypatch.setattr(jax, "clear_caches", lambda: pytest.fail("everything would be compiled again"))
    model = al.Model(lambda x, a: al.special.log_gammaincc(a, x), POSITIVE)
    close(model.loglik({"a": 1}, X), -X.sum(), 1e-12)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_closure_over_rounded_values_warns(shape):
    rounded = jnp.full(shape, 0.1)
    with pytest.warns(UserWarning, match="rounded to float32.*make constants with NumPy"):
        al.Model(lambda x, a: (rounded * a).sum() * x, REAL).loglik({"a": 1}, X)


@pytest.mark.filterwarnings("error")
def test_float32_that_loses_nothing_is_widened_quietly():
    exact = jnp.array([3, 0.25])
    model = al.Model(lambda x, a: jnp.log(exact).sum() * a * x.astype(jnp.float32), REAL)
    close(model.loglik({"a": 1}, X), np.log(0.75) * X.sum(), 1e-14)


def test_float32_that_breaks_control_flow_gets_its_cure():
    state = jnp.zeros(2)
    model = al.Model(lambda x, a: lax.scan(lambda s, _: (s + a * x, None), state, length=2)[0].sum(), REAL)
    with pytest.raises(ValueError, match="make constants with NumPy"):
        model.fit(X)


def test_an_argument_with_a_default_is_optional():
    model = al.Model(lambda x, a, offset=1.0: a * (x + offset), REAL)
    assert model.loglik({"a": 1}, [1, 2]) == 5
    assert model.loglik({"a": 1}, {"x": [1, 2], "offset": [10, 20]}) == 33
