"""The quick schemes for expectations, and the information as a pure JAX function, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from jax.scipy import stats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special

import autolik as al
from autolik._core.fisher import schemes
from autolik._problem.information import information

REAL, POSITIVE = al.real(), al.positive()
SHAPES = np.array([0.2, 1, 3, 80, 1e4])
RATE = {"rate": POSITIVE}


def with_schemes(model, params, data=None):
    """One observation's information, and the names of the schemes that gave it."""
    truth = model._truth("", params, None if data else 1, data, None)
    problem, free = truth.design[np.zeros(len(truth.point), int)], np.ones(truth.point.shape, bool)
    found, tried = information(problem, truth.point, free, truth.response), schemes(truth.response, problem.likelihood)
    return found.matrix, {type(tried[at]).__name__ for at in found.scheme}


def gev_shape_information(k):
    """Prescott and Walden (1980)."""
    p, q = (1 + k) ** 2 * special.gamma(1 + 2 * k), special.gamma(2 + k) * (special.digamma(1 + k) + (1 + k) / k)
    return (np.pi**2 / 6 + (1 - np.euler_gamma + 1 / k) ** 2 - 2 * q / k + p / k**2) / k**2


def library_gamma(x, shape, scale):
    return stats.gamma.logpdf(x, shape, scale=scale)


K, DF, RATES = np.array([-0.3, -0.1, 0.2, 2]), np.array([0.4, 1, 50]), np.array([1e-100, 1e-9, 5, 1e6])
MEANS, DISPERSIONS, SPREADS = np.array([0.3, 200, 1e4]), np.array([2, 0.5, 0.01]), np.array([1e-9, 0.3, 1e12])
CASES = {
    "gamma": (
        al.Model(library_gamma, {"shape": POSITIVE, "scale": POSITIVE}, response={"x": POSITIVE}),
        {"shape": SHAPES, "scale": 2}, 0, special.polygamma(1, SHAPES), "ClosedForm",
    ),
    "poisson": (
        al.Model(lambda x, rate: stats.poisson.logpmf(x, rate), RATE, response={"x": al.counts()}),
        {"rate": RATES}, 0, 1 / RATES, "ClosedForm",
    ),
    "normal": (al.models.normal(), {"mu": 1e9, "sigma": SPREADS}, 1, 2 / SPREADS**2, "Trapezoid"),
    "gev": (al.models.gev(), {"loc": 3, "scale": 2, "shape": K}, 2, gev_shape_information(K), "Trapezoid"),
    "t": (
        al.Model(lambda x, m, df: stats.t.logpdf(x, df, m), {"m": REAL, "df": POSITIVE}, response={"x": REAL}),
        {"m": 5, "df": DF}, 0, (DF + 1) / (DF + 3), "Trapezoid",
    ),
    "negative binomial": (
        al.models.negative_binomial(),
        {"mean": MEANS, "dispersion": DISPERSIONS}, 0, 1 / MEANS / (1 + MEANS * DISPERSIONS), "Trapezoid",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("model", "params", "entry", "expected", "scheme"), CASES.values(), ids=CASES)
def test_quick_schemes(model, params, entry, expected, scheme):
    matrix, used = with_schemes(model, params)
    assert_allclose(matrix[:, entry, entry], expected, rtol=1e-7)
    assert used == {scheme}


def test_a_spot_needs_only_its_mean():
    (row, col), height = np.indices((5, 5), float).reshape(2, -1), np.geomspace(1, 1e4, 300)
    params = {"height": height, "x0": 2, "y0": 2.1, "width": 1, "background": 10}
    matrix, used = with_schemes(al.models.gaussian_spot(), params, {"row": row, "col": col})
    peak = height[:, None] * np.exp(-((col - 2) ** 2 + (row - 2.1) ** 2) / 2)
    assert_allclose(matrix[:, 1, 1], ((peak * (col - 2)) ** 2 / (peak + 10)).sum(1), rtol=1e-12)
    assert used == {"ClosedForm"}


def test_a_closed_form_that_fails_for_one_dataset_of_many_is_not_used():
    model = al.Model(
        lambda x, rate: x * jnp.log(rate) - rate - gammaln(x + 1), RATE, response={"x": al.integers(0, 30)}
    )
    rates = np.where(np.arange(1000) == 617, 28, np.linspace(0.5, 3, 1000))
    with pytest.warns(al.FitWarning, match="1 of 1,000 cases.*does not integrate to 1"):
        found = model.crlb({"rate": rates}, n=1)["rate"]
    assert_allclose(found, np.where(rates == 28, np.nan, rates))


def test_a_batch_of_designs():
    model, x = al.models.poisson_regression(), np.random.default_rng(0).normal(size=(3, 6, 2))

    def by_hand(x):
        return np.diag(np.linalg.inv(x.T * np.exp(x @ [0.5, 1]) @ x))

    assert_allclose(model.crlb({"beta": [0.5, 1]}, data={"x": x})["beta"], list(map(by_hand, x)))
    uneven = [x[0], x[1, :3]]
    found = model.crlb({"beta": [0.5, 1]}, data=[{"x": one} for one in uneven])["beta"]
    assert_allclose(found, list(map(by_hand, uneven)))
    with pytest.raises(ValueError, match="one value for all 3 designs"):
        model.crlb({"beta": np.ones((2, 2))}, data={"x": x})


def test_a_batch_of_designs_with_a_shared_column():
    def counts(y, t, gain, rate):
        return stats.poisson.logpmf(y, gain * rate * t)

    t, gain = np.array([[1.0, 2, 3], [2, 2, 5]]), np.array([1.0, 2, 3])
    found = al.Model(counts, RATE, response={"y": al.counts()}).crlb({"rate": [2, 3]}, data={"t": t, "gain": gain})
    assert_allclose(found["rate"], [2, 3] / (t @ gain))


@pytest.mark.parametrize("at", [np.array([1.5, 2, 4]), np.array([3.0, 3, 3])])
def test_the_bias_of_a_rate_is_removed_in_closed_form(at):
    model = al.models.exponential()
    assert_allclose(model.fit(at).bias_corrected().params["rate"], (1 - 1 / 3) / at.mean())
    assert_allclose(model.fit(at, firth=True).params["rate"], 2 / at.sum(), rtol=1e-6)


def test_the_information_in_a_float32_trace():
    def entry(t, gain):
        model = al.Model(lambda y, t, rate: stats.norm.logpdf(y, gain * jnp.exp(-rate * t)), RATE, response={"y": REAL})
        return al.expected_information(model, {"rate": 0.5}, data={"t": t})[0, 0]

    with jax.enable_x64(False):
        t = jnp.array([[1.0, 2, 3], [0, 1, 5]])
        value, slope = jax.jit(jax.vmap(jax.value_and_grad(entry, 1), (0, None)))(t, 2.0)
        plain = al.expected_information(al.models.exponential(), {"rate": 2}, n=8)
    assert value.dtype == slope.dtype == plain.dtype == np.float32
    assert_allclose([value, slope], [4 * (t**2 * np.exp(-t)).sum(1)] * 2, rtol=1e-6)
    assert_allclose(plain, 2)


def test_a_location_that_is_not_a_number_is_refused():
    model = al.Model(lambda y, x, a: stats.norm.logpdf(y, a + jnp.log(x)), {"a": REAL}, response={"y": REAL})
    with pytest.raises(ValueError, match="does not apply"):
        model.crlb({"a": 1}, data={"x": [1, -1]})


class TestInJax:
    @pytest.fixture(autouse=True)
    def float64(self):
        with jax.enable_x64(True):
            yield

    def test_gradients_in_parameters(self):
        def entry(shape):
            return al.expected_information(al.models.gamma(), {"shape": shape, "rate": 2.0}, n=7)[0, 0]

        value, slope = jax.jit(jax.vmap(jax.value_and_grad(entry)))(SHAPES)
        assert_allclose([value, slope], 7 * special.polygamma([[1], [2]], SHAPES), rtol=1e-9)

    def test_gradients_in_covariates_and_in_what_is_closed_over(self):
        def entry(t, df):
            def decay(y, t, rate):
                return stats.t.logpdf(y, df, jnp.exp(-rate * t))

            return al.expected_information(al.Model(decay, RATE, response={"y": REAL}), {"rate": 0.5}, data={"t": t})[
                0, 0
            ]

        def by_hand(t, df):
            return (df + 1) / (df + 3) * (t**2 * jnp.exp(-t)).sum()

        t = np.array([0.0, 1, 3])
        found, expected = (jax.value_and_grad(function, (0, 1))(t, 4.0) for function in (entry, by_hand))
        for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            assert_allclose(one, other, rtol=1e-7, atol=1e-12)

    def test_optax_finds_the_best_dose(self):
        model = al.Model(
            lambda y, x, slope: jax.nn.log_sigmoid((2 * y - 1) * slope * x),
            {"slope": REAL},
            response={"y": al.integers(0, 1)},
        )
        descend, x = optax.sgd(3.0), jnp.ones(1)
        gradient = jax.grad(lambda x: -al.expected_information(model, {"slope": 1.0}, data={"x": x})[0, 0])
        step = jax.jit(lambda x: optax.apply_updates(x, descend.update(gradient(x), descend.init(x))[0]))
        for _ in range(60):
            x = step(x)
        assert_allclose(x * np.tanh(x / 2), 2)

    def test_the_gradient_in_a_time_of_censoring(self):
        model = al.models.exponential().censored(at="end")
        entry = jax.value_and_grad(lambda end: al.expected_information(model, {"rate": 2.0}, data={"end": end})[0, 0])
        value, slope = entry(end := np.array([0.3, 1.0]))
        assert_allclose(value, -np.expm1(-2 * end).sum() / 4)
        assert_allclose(slope, np.exp(-2 * end) / 2, rtol=1e-6)

    def test_a_kink_takes_the_adaptive_rule(self):
        model = al.Model(
            lambda x, m, b: stats.laplace.logpdf(x, m, b), {"m": REAL, "b": POSITIVE}, response={"x": REAL}
        )
        assert_allclose(al.expected_information(model, {"m": 1.0, "b": 2.0}, n=4), np.eye(2), atol=1e-8)

    def test_what_is_refused_is_nan(self):
        improper = al.Model(
            lambda x, rate: x * jnp.log(rate) - 2 * rate - gammaln(x + 1), RATE, response={"x": al.counts()}
        )
        assert np.isnan(al.expected_information(improper, {"rate": 1.0}, n=1))
        assert np.isnan(al.expected_information(al.models.exponential(), {"rate": -1.0}, n=1))

    def test_by_monte_carlo(self):
        model = al.Model(
            lambda x, m: stats.norm.logpdf(x, m, 2).sum(),
            {"m": al.real(2)},
            response={"x": al.real(2)},
            sample=lambda key, m: m + 2 * jax.random.normal(key, (2,)),
        )
        assert_allclose(al.expected_information(model, {"m": np.ones(2)}, n=4), np.eye(2), atol=0.02)


class TestKnownCensoring:
    def test_an_exponential(self):
        model, x = al.models.exponential().censored(at=0.5), np.array([0.1, 0.3, 0.5, 0.9])
        assert_allclose(model.fit(x).params["rate"], 2 / 1.4)
        assert_allclose(model.crlb({"rate": 2}, n=10)["rate"], 0.4 / -np.expm1(-1))
        drawn = model.simulate({"rate": 2}, n=20_000, seed=0)
        assert drawn.max() == 0.5
        assert_allclose((drawn == 0.5).mean(), np.exp(-1), atol=0.012)
        (row,) = al.study(model, {"rate": 2}, n=400, replicates=3000, seed=0).rows
        assert_allclose(row["efficiency"], 1, atol=0.1)

    def test_two_limits_with_no_tails_and_no_sampler(self):
        model = al.Model(lambda y, m: stats.norm.logpdf(y, m), {"m": REAL}, response={"y": REAL})
        model, at, law = model.censored("top", below=-0.5), np.array([0.2, 1, np.inf]), scipy.stats.norm
        exact = [law.expect(lambda z: z**2, lb=-0.5, ub=top) for top in at]
        ends = law.pdf(0.5) ** 2 / law.cdf(-0.5) + np.append(law.pdf(at[:2]) ** 2 / law.sf(at[:2]), 0)
        assert_allclose(model.expected_information({"m": 0}, data={"top": at}), sum(exact + ends), rtol=1e-7)
        drawn = model.simulate({"m": 0}, data={"top": at}, datasets=200, seed=0)["y"]
        assert (drawn.min(0) == -0.5).all()
        assert (drawn.max(0)[:2] == at[:2]).all()

    def test_counts(self):
        model, law, k = al.models.poisson().censored(at=3.5, below=0), scipy.stats.poisson(2), np.arange(4)
        expected = law.pmf(k) @ (k / 2 - 1) ** 2 + law.pmf(3) ** 2 / law.sf(3)
        assert_allclose(model.expected_information({"rate": 2}, n=1), expected)
        assert model.simulate({"rate": 2}, n=200, seed=0).max() == 4

    def test_a_kink(self):
        """The score is ±1 / b below the limit, and the hazard, 1 / b, above it."""
        model = al.Model(
            lambda x, m: stats.laplace.logpdf(x, m, 2),
            {"m": REAL},
            response={"x": REAL},
            logsf=lambda x, m: jnp.log(stats.laplace.cdf(m - x, 0, 2)),
        )
        below = np.exp(-0.5) / 2
        found = model.censored(at=1).expected_information({"m": np.array([0, 2])}, n=1)
        assert_allclose(found.ravel(), [1 / 4, (below + below**2 / (1 - below)) / 4], rtol=1e-7)

    def test_refusals(self):
        plain, x = al.models.exponential(), np.array([0.1, 0.3, 0.5])
        with pytest.raises(ValueError, match="must be less than"):
            plain.censored(at=1, below=2)
        with pytest.raises(ValueError, match="must come before censoring"):
            plain.censored(at=1).truncated(0.5)
        with pytest.raises(ValueError, match="is not under the limit"):
            plain.censored(at="end", below=0.2).fit({"x": x, "end": [1, 0.1, 1]})
        with pytest.raises(ValueError, match="response"):
            al.compare(plain=plain.fit(x), censored=plain.censored(at=0.5).fit(x))
