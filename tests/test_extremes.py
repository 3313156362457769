"""Smooth likelihoods whose data hold a 0 or an infinity, where autodiff alone gives NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from densities import close
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from scipy import optimize
from scipy import stats as laws

import autolik as al

INF, TWO = np.inf, {"a": al.positive(), "b": al.positive()}


def by_differences(function, point, step=1e-4):
    """The gradient and minus the Hessian."""
    moves = np.diag(step * np.abs(point))
    slope = [(function(point + u) - function(point - u)) / (2 * u.sum()) for u in moves]
    bend = [
        [
            sum(i * j * function(point + i * u + j * v) for i in (1, -1) for j in (1, -1)) / (4 * u.sum() * v.sum())
            for u in moves
        ]
        for v in moves
    ]
    return np.array(slope), -np.array(bend)


def hill(x, a, b):
    return 1 / (1 + (a / x) ** b)


def in_a_scan(x, a, b):
    return lax.scan(lambda total, x: (total + (x / a) ** b, None), 0.0, jnp.atleast_1d(x))[0]


def ordinal(cdf):
    def logpdf(x, a, b):
        cuts, k = jnp.array([-INF, 0, a, INF]), jnp.minimum(x, 2).astype(int)
        return jnp.log(cdf(cuts[k + 1], b) - cdf(cuts[k], b))

    return logpdf


# A term of a density, and the extremes that its column holds.
TERMS = {
    "a power": (lambda x, a, b: (x / a) ** b, [0]),
    "a Hill curve": (hill, [0, INF]),
    "a Hill curve in logs": (lambda x, a, b: jax.nn.sigmoid(b * (jnp.log(x) - jnp.log(a))), [0, INF]),
    "diffusion": (lambda x, a, b: jnp.exp(-jnp.sqrt(a * x) / b), [0, INF]),
    "a first passage": (lambda x, a, b: special.erfc(a / jnp.sqrt(b * x)), [0, INF]),
    "growth": (lambda x, a, b: (1 - jnp.exp(-a * x)) ** b, [0, INF]),
    "a lognormal bin": (lambda x, a, b: jnp.log(2 - stats.norm.cdf(jnp.log(x), a, b)), [0, INF]),
    "a log tail": (lambda x, a, b: jnp.exp(stats.norm.logcdf(jnp.log(x), a, b)), [0, INF]),
    "a gamma bin": (lambda x, a, b: stats.gamma.cdf(x, a, scale=b), [0, INF]),
    "a Cauchy bin": (lambda x, a, b: jnp.arctan((x - a) / b), [-INF, INF]),
    "a design": (lambda x, a, b: jnp.tanh(jnp.array([1, jnp.log(x)]) @ jnp.array([a, b])), [0]),
    "a sum of decays": (lambda x, a, b: jnp.exp(-((x / jnp.array([a, 2 * a])) ** b)).sum(), [0, INF]),
    "a threshold": (lambda x, a, b: jnp.maximum(x - a, 0) ** b, [0.25]),
    "outermost cuts": (ordinal(stats.norm.cdf), [0]),
    "scaled cuts": (ordinal(lambda cut, b: jax.nn.sigmoid(cut / b)), [0]),
    "cuts in a double exponential": (ordinal(lambda cut, b: -jnp.expm1(-jnp.exp(cut - b))), [0]),
    "a cond": (lambda x, a, b: lax.cond(x < 1, lambda: (x / a) ** b, lambda: a * b), [0]),
    "a scan": (in_a_scan, [0]),
}


JOINT = ["a Hill curve", "diffusion", "a lognormal bin", "a log tail", "a design", "a sum of decays", "a scan"]


@pytest.mark.parametrize(("name", "joint"), [*((name, False) for name in TERMS), *((name, True) for name in JOINT)])
def test_derivatives_are_those_of_the_values(name, joint):
    term, extremes = TERMS[name]
    x, point = np.array([*extremes, 0.5, 1.5, 2.5]), np.array([1.1, 0.7])

    def total(x, a, b):
        return jax.vmap(term, (0, None, None))(x, a, b).sum()

    model, at = al.Model(total if joint else term, TWO, joint=joint), dict(zip("ab", point, strict=True))
    with jax.enable_x64(True):
        plain = jax.jit(lambda point: total(x.copy(), *point))
        value, (slope, information) = float(plain(point)), by_differences(lambda at: float(plain(at)), point)
    assert_allclose(model.loglik(at, x), value, rtol=1e-12)
    close(list(model.score(at, x).values()), slope)
    assert_allclose(model.information(at, x), information, rtol=1e-4, atol=1e-6)


def assert_maximum(fit, loglik, start):
    best = optimize.minimize(lambda p: -loglik(p), start, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13})
    assert np.all(fit.converged)
    close(np.hstack(list(fit.params.values())), best.x)
    close(fit.cov, np.linalg.inv(by_differences(loglik, best.x)[1]), 1e-3)


T, ENTRY = np.array([2, 3, 5, 7, 8, 12, 15, 21.0]), np.array([0, 1, 0, 2, 0, 4, 0, 6.0])
DELAYED = al.Model(
    lambda t, entry, a, b: jnp.log(a / b) + (a - 1) * jnp.log(t / b) - (t / b) ** a + (entry / b) ** a, TWO
)


def delayed_rows(point, entry=ENTRY):
    return laws.weibull_min.logpdf(T, point[0], scale=point[1]) + (entry / point[1]) ** point[0]


def test_entry_at_time_zero_through_a_whole_analysis():
    fits = DELAYED.fit_many({"t": [T, T], "entry": [ENTRY + 0.5, ENTRY]})
    assert_maximum(fits[0], lambda point: delayed_rows(point, ENTRY + 0.5).sum(), [1, 10])
    assert_maximum(fit := fits[1], lambda point: delayed_rows(point).sum(), [1, 10])
    best = np.array(list(fit.params.values()))
    scores = np.array([(delayed_rows(best + u) - delayed_rows(best - u)) / 2e-6 for u in 1e-6 * np.eye(2)])
    close(fit.with_covariance("sandwich").cov, fit.cov @ scores @ scores.T @ fit.cov)
    for end in fit.ci(method="profile", names=["a"])["a"]:
        held = optimize.minimize_scalar(lambda b, end=end: -delayed_rows([end, b]).sum(), bounds=(0.1, 50))
        close(2 * (fit.loglik + held.fun), laws.chi2.ppf(0.95, 1))
    assert fit.derive(lambda a, b, t: (t / b) ** a, t=0.0).se == 0


def test_entry_at_time_zero_in_the_pure_form():
    with jax.enable_x64(True):
        found = jax.jit(lambda t: al.estimate(DELAYED, {"t": t, "entry": ENTRY}, {"a": 1, "b": 10}))(T.copy())
        assert_maximum(jax.tree.map(np.asarray, found), lambda point: delayed_rows(point).sum(), [1, 10])


POISSONS = {
    "ready": al.models.poisson_regression().logpdf,
    "as a product": lambda y, x, offset, beta: (
        y * jnp.log(jnp.exp(offset) * jnp.exp(x @ beta)) - jnp.exp(offset + x @ beta)
    ),
    "term by term": lambda y, x, offset, beta: y * offset + y * (x @ beta) - jnp.exp(offset) * jnp.exp(x @ beta),
}


@pytest.mark.parametrize("name", POISSONS)
def test_no_exposure_and_no_events(name):
    y, x, exposure = np.array([1, 3, 0, 7, 4, 0, 9]), np.c_[np.ones(7), range(7)], np.array([1, 2, 0, 3, 2, 0, 2.0])
    with np.errstate(divide="ignore"):
        fit = al.Model(POISSONS[name], {"beta": al.real(2)}).fit({"y": y, "x": x, "offset": np.log(exposure)})
    assert_maximum(fit, lambda beta: laws.poisson.logpmf(y, exposure * np.exp(x @ beta)).sum(), [0.1, 0.2])


def test_an_infinite_covariate_in_a_wide_design(rng):
    x = np.c_[np.ones(300), rng.normal(size=(300, 19))]
    y = rng.logistic(size=300) < x[:, 1]
    controls = np.c_[np.ones(3), np.full(3, -INF), np.zeros((3, 18))]
    model = al.Model(lambda y, x, beta: y * (x @ beta) - jnp.logaddexp(0, x @ beta), {"beta": al.real(20)})
    fit = model.fit({"y": np.r_[y, 0, 0, 0], "x": np.r_[x, controls]}, start={"beta": 0.1})
    p = 1 / (1 + np.exp(-x @ fit.params["beta"]))
    assert_allclose((y - p) @ x, 0, atol=1e-5)
    close(fit.information, x.T * p * (1 - p) @ x)
    close(fit.with_covariance("opg").cov, np.linalg.inv(x.T * (y - p) ** 2 @ x))


def test_a_quotient_of_zeros_is_not_taken_for_zero():
    assert np.isnan(al.Model(lambda x, a: x * (a / x), {"a": al.real()}).loglik({"a": 1}, [0, 1]))


def test_the_unused_side_of_a_where_stays_out_of_a_wide_gradient():
    def joint(x, a):
        return jnp.where(x > 0, jnp.sqrt(a * x), a * a).sum()

    x, model = np.arange(-2.0, 18), al.Model(joint, {"a": al.positive(20)}, joint=True)
    close(model.score({"a": 4}, x)["a"], np.where(x > 0, np.sqrt(abs(x)) / 4, 8))
    close(model.information({"a": 4}, x), np.diag(np.where(x > 0, np.sqrt(abs(x)) / 32, -2)))


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_a_profile_does_not_end_where_its_refits_lose_a_pole():
    """SciPy's likelihood, maximised over the rest, has fallen by 1.92 at the lower end. Above, shapes pass -1."""
    fit = al.models.gev().fit(laws.genextreme(0.75).rvs((2, 60), random_state=1)[1])
    np.testing.assert_allclose(fit.ci(method="profile", names=["loc"])["loc"], [-0.1414, np.nan], atol=1e-4)
