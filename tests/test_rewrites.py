"""No rewrite changes a comparison, loses digits or narrows a domain. The oracle is plain JAX, with no jit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from densities import close
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.ode import odeint
from jax.scipy import special, stats
from numpy.testing import assert_allclose
from numpyro import distributions
from scipy import optimize
from scipy.stats import gamma

import autolik as al
from autolik._compiler.columns import Argument
from autolik._compiler.likelihood import Likelihood
from autolik._compiler.tracing import trace
from autolik._core.row_sums import log_likelihood
from autolik._data.batch import Batch, Stacked
from autolik._parameters.layout import Layout
from autolik._runner.run import run

pytestmark = pytest.mark.optimised

CASES, ORIGIN, REAL = 600, 1.7e9, {"a": al.real()}
PARAMS = ("a", "b", "c", "d", "t0")


def awkward_values(rng):
    """Whole numbers and tenths that tie, zeros, infinities, and times far from 0. `k` and `c` are divisors."""
    whole = [1, 2, 3, 7, 10, 49, 98]
    pools = {"y": [0, 0.1, 0.3, 0.5, *whole, -1, -3, np.inf, -np.inf], "k": whole, "a": [0.1, 0.3, -1, *whole]}
    pools |= {"b": [0.5, 1, 2, 3], "c": whole, "d": [-0.7, 0.1], "t0": [ORIGIN, ORIGIN + 0.001]}
    return {name: rng.choice(pool, CASES).astype(float) for name, pool in pools.items()} | {
        "t": ORIGIN + rng.exponential(0.001, CASES)
    }


def assert_as_written(function, values, paths=(True,)):
    """On the tuned path or not, for each case as a dataset of one row, wherever plain JAX has a number."""
    names = [name for name in values if name in PARAMS]
    layout, data = Layout(tuple(names), (al.real(),) * len(names)), [name for name in values if name not in names]
    with jax.enable_x64(True):
        expected = np.array(function({name: jnp.array(column) for name, column in values.items()}))
        density = trace(lambda **given: function(given), "logpdf", layout, [Argument(name, ()) for name in data])
        likelihoods = [Likelihood(layout, density, tune=tune) for tune in paths]
    batch = Batch({name: Stacked(values[name][:, None]) for name in data}, {}, np.ones(len(expected), int))
    point, known = np.stack([values[name] for name in names], 1), ~np.isnan(expected)
    assert known.mean() > 0.1
    for likelihood in likelihoods:
        found = run(lambda tile, point: log_likelihood(tile).evaluator()(point.T).value, likelihood, batch, point)
        assert_allclose(found[known], expected[known], rtol=1e-12, atol=1e-12)


TIES = [
    lambda v: v["y"] / v["c"],
    lambda v: v["y"] / jnp.full_like(v["y"], 49),
    lambda v: v["a"] / v["k"],
    lambda v: v["a"] * v["y"] - 1,
    lambda v: 0.1 * v["a"] * 10,
    lambda v: v["y"] / v["c"] / v["b"],
    lambda v: v["k"] ** v["b"] - 7,
    lambda v: (v["a"] + v["b"] * v["y"] + v["c"] + v["d"]) / v["k"],
]
STEPS = [
    lambda u: 1.0 * (u >= 1),
    lambda u: jnp.where(u > 0, 1.0, 0.0) + (u < 2),
    lambda u: jnp.sign(u - 1),
    lambda u: jnp.tanh(jnp.floor(u) / 9),
    lambda u: 1.0 * jnp.digitize(u, jnp.array([0, 1.0, 2])),
    lambda u: 1.0 * (jnp.clip(u, -9, 9).astype(int) % 2),
]
SMOOTH = [
    lambda v: v["y"],
    lambda v: v["a"] * v["y"],
    lambda v: v["b"] * (v["t"] - v["t0"]) * 1000,
    lambda v: v["t"] - v["t0"] + v["d"] * v["k"] + v["a"] / 7 + v["b"],
    lambda v: (v["t"] - ORIGIN - 0.001) * 1000,
    lambda v: jnp.sin(v["b"] * v["t"]) + jnp.cos(v["t0"] * v["k"]),
    lambda v: jnp.sqrt(1 - v["k"] / v["c"]),
    lambda v: jnp.log1p(-((v["k"] / v["c"]) ** 2)),
    lambda v: v["y"] ** v["b"],
]
UNARY = [jnp.tanh, jnp.abs, jax.nn.relu, jax.nn.sigmoid, jax.nn.softplus, jnp.arctan, lambda u: jnp.exp(-abs(u))]
BINARY = [jnp.maximum, jnp.minimum, jnp.logaddexp, jnp.multiply, lambda u, w: special.xlogy(abs(u), abs(w) + 2)]


def random_term(rng):
    def pick(options):
        return options[rng.integers(len(options))]

    step, tie, combine, bend, first, second = map(pick, [STEPS, TIES, BINARY, UNARY, SMOOTH, SMOOTH])
    return lambda v: step(tie(v)) + jnp.arctan(combine(bend(first(v)), second(v)))


@pytest.mark.parametrize("seed", range(5))
def test_random_awkward_densities(seed):
    rng = np.random.default_rng(seed)
    assert_as_written(random_term(rng), awkward_values(rng), paths=(True, False))


@pytest.mark.parametrize("tie", range(len(TIES)))
def test_every_step_falls_where_it_was_written(tie, rng):
    assert_as_written(lambda v: v["a"] * sum(step(TIES[tie](v)) for step in STEPS), awkward_values(rng))


@pytest.mark.parametrize("term", range(1, len(SMOOTH)))
def test_no_digits_are_lost(term, rng):
    assert_as_written(lambda v: SMOOTH[term](v) * v["d"], awkward_values(rng))


def test_a_difference_stays_exact_inside_a_linear_predictor(rng):
    assert_as_written(lambda v: jnp.sin(SMOOTH[3](v) + v["c"] * v["k"] / 99), awkward_values(rng))


FUNCTIONS = {
    "gammainc": lambda v: special.gammainc(v["a"], v["y"]),
    "gammaincc": lambda v: jnp.log(special.gammaincc(v["a"], v["y"])),
    "betainc": lambda v: special.betainc(v["a"], v["b"], v["y"]),
    "betaln": lambda v: special.betaln(abs(v["a"]), abs(v["y"])),
    "xlogy": lambda v: special.xlogy(v["y"], v["a"]) + special.xlog1py(v["b"], v["y"]),
    "log_ndtr": lambda v: special.log_ndtr(v["a"] - v["y"]),
    "gammaln": lambda v: special.gammaln(v["a"] + v["y"]),
    "power": lambda v: v["a"] ** v["y"],
    "sigmoid": lambda v: jax.nn.sigmoid(v["a"] * v["y"]) + jnp.log1p(v["b"] + v["y"]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_replaced_function_keeps_its_domain(name):
    edges = [-np.inf, -2, -1, -0.5, 0, 0.5, 1, 2, np.inf]
    a, b, y = np.array(np.meshgrid(edges[1:-1], edges[1:-1], edges)).reshape(3, -1)
    assert_as_written(FUNCTIONS[name], {"a": a, "b": b, "y": y})


def test_a_difference_of_timestamps_is_not_summed_apart(rng):
    x = ORIGIN + rng.exponential(0.001, (3, 10_000))
    model = al.Model(lambda x, t0, rate: jnp.log(rate) - rate * (x - t0), {"t0": al.real(), "rate": al.positive()})
    close(model.fit_many(x, fixed={"t0": ORIGIN}, start={"rate": 500}).params["rate"], 1 / (x - ORIGIN).mean(1), 1e-9)


def test_a_statistic_that_cancels_hides_no_nan():
    assert np.isnan(al.Model(special.xlogy, {"y": al.real()}).loglik({"y": -1}, [1, -1]))


def test_slopes_where_jax_has_wrong_ones(rng):
    def mixture(x, a):
        return special.logsumexp(stats.norm.logpdf(x, jnp.array([0, 1.0])), b=jnp.array([1 - a, a]))

    x, model = rng.normal(size=20), al.Model(mixture, {"a": al.unit()})
    close(model.score({"a": [0, 1]}, x)["a"], [np.expm1(x - 0.5).sum(), -np.expm1(0.5 - x).sum()], 1e-12)
    close(model.information({"a": 0}, x), (np.expm1(x - 0.5) ** 2).sum(), 1e-12)
    for sign in (1, -1):
        logits = al.Model(lambda x, a, sign=sign: distributions.Bernoulli(logits=sign * a).log_prob(x), REAL)
        close([logits.score({"a": 0}, [1, 1, 1, 0])["a"], logits.information({"a": 0}, [1, 1, 1, 0])[0, 0]], [sign, 1])


def with_reference(x, a):
    total = jax.new_ref(0.0)
    total[...] += a
    return -((x - total[...]) ** 2)


EFFECTS = {
    "a mutable reference": with_reference,
    "one inside a scan": lambda x, a: lax.scan(lambda s, x: (s + with_reference(x, a), None), 0.0, x[None])[0],
    "a check": lambda x, a: (checkify.check(x > 0, "negative"), -((x - a) ** 2))[1],
    "a callback": lambda x, a: (io_callback(print, None, x), -((x - a) ** 2))[1],
}


@pytest.mark.parametrize("name", EFFECTS)
def test_a_side_effect_is_refused(name):
    with pytest.raises(ValueError, match="pure function"):
        al.Model(EFFECTS[name], REAL).fit([1, 2, 3])


def test_printing_is_no_side_effect():
    model = al.Model(lambda x, a: (jax.debug.print("{}", x), a * x)[1], REAL)
    assert model.loglik({"a": 2}, [1, 2]) == 6


def test_a_differential_equation(rng):
    t = np.linspace(0.2, 2, 6)
    y = rng.normal(np.exp(-1.3 * t), 0.01)

    def decay(y, t, a):
        return -((y - odeint(lambda u, t, a: -a * u, 1.0, jnp.array([0, t]), a)[1]) ** 2) / 2e-4

    model = al.Model(decay, REAL)
    fit = model.fit({"y": y, "t": t}, start={"a": 1})
    assert np.isnan(model.loglik({"a": 1e13}, {"y": y, "t": t}))  # where odeint itself would never end
    best = optimize.brentq(lambda a: ((y - np.exp(-a * t)) * t * np.exp(-a * t)).sum(), 0.5, 2)
    close(fit.params["a"], best)
    close(fit.information, (t**2 * np.exp(-best * t) * (2 * np.exp(-best * t) - y)).sum() / 1e-4, 1e-4)


@pytest.mark.filterwarnings("ignore::autolik.FitWarning")
def test_where_odeint_gives_up_is_no_edge_of_the_support(monkeypatch):
    monkeypatch.setattr("autolik._backend.odeint._MOST_ODE_STEPS", 30)

    def logpdf(y, a):
        u = odeint(lambda u, t, a: -a * u, 1.0, jnp.array([0, 1.0]), a)[1]
        return jnp.where(u > -1, -((y - a) ** 2) / 2e4, -np.inf)

    model = al.Model(logpdf, REAL)
    assert_allclose(model.loglik({"a": [1, 1e3]}, [1.0]), [0, np.nan])
    assert model.fit([1e3], start={"a": 1}).status == "not_converged"


# Indices

MEANS, Y = {"mu": al.real(2)}, np.array([1.0, 2, 4])


def in_a_loop(look_up):
    return lambda y, g, mu: lax.fori_loop(0, 3, lambda t, total: total + y[t] * look_up(mu, g, t), 0.0)


def in_a_while_loop(y, g, mu):
    return lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + y[s[0]] * mu[g[s[0]]]), (0, 0.0))[1]


OVERRUNS = {
    "brackets": lambda y, g, mu: (y * mu[g]).sum(),
    "one at a time": lambda y, g, mu: jax.vmap(lambda y, g: y * lax.dynamic_index_in_dim(mu, g))(y, g).sum(),
    "take": lambda y, g, mu: y @ jnp.take(mu, g),
    "two axes": lambda y, g, mu: y @ jnp.outer(mu, jnp.ones(2))[g, -1],
    "get with no mode": lambda y, g, mu: y[2] * mu.at[g[2]].get() + y[:2] @ mu,
    "a scan": in_a_loop(lambda mu, g, t: mu[g[t]]),
    "a while loop": in_a_while_loop,
    "an update": lambda y, g, mu: jnp.zeros(2).at[g].add(y) @ mu,
    "segments": lambda y, g, mu: jax.ops.segment_sum(y, g, 2) @ mu,
    "an update in a scan": in_a_loop(lambda mu, g, t: jnp.zeros(2).at[g[t]].set(1) @ mu),
    "an updated slice": in_a_loop(lambda mu, g, t: lax.dynamic_update_index_in_dim(jnp.zeros(2), 1.0, g[t], 0) @ mu),
}


@pytest.mark.parametrize("name", OVERRUNS)
def test_an_index_out_of_range_is_refused(name):
    model = al.Model(OVERRUNS[name], MEANS, joint=True)
    assert model.loglik({"mu": [1, 10]}, {"y": Y, "g": [0, 1, 1]}) == 61
    for code in (-1, 2):
        with pytest.raises(ValueError, match=r"'g'.* indexes past the end of an array, or before its start"):
            model.loglik({"mu": [1, 10]}, {"y": Y, "g": [0, 1, code]})


def test_a_counter_that_leaves_its_array_is_refused():
    for shift in (-1, 1):
        model = al.Model(in_a_loop(lambda mu, g, t, shift=shift: mu[0] * g[t + shift]), MEANS, joint=True)
        with pytest.raises(ValueError, match="indexes past the end"):
            model.loglik({"mu": [1, 10]}, {"y": Y, "g": Y})


def test_an_index_that_a_parameter_moves_out_of_range_gives_nan():
    model = al.Model(lambda x, a: jnp.array([1.0, 2.0])[jnp.floor(x / a).astype(int)], REAL)
    assert_allclose(model.loglik({"a": [2, 1, -2]}, [1, 3]), [3, np.nan, np.nan])


ASKED = {
    "clip": (lambda g, mu: mu.at[g].get(mode="clip"), [0, 7], 11),
    "take and clip": (lambda g, mu: jnp.take(mu, g, mode="clip"), [-1, 7], 11),
    "wrap": (lambda g, mu: mu[g % 2], [-1, 2], 11),
    "fill": (lambda g, mu: mu.at[g].get(mode="fill", fill_value=5), [0, 7], 6),
    "a where": (lambda g, mu: jnp.where(g > 0, mu[g - 1], 0), [0, 2], 10),
    "a mask": (lambda g, mu: (g > 0) * mu[g - 1], [0, 2], 10),
    "drop": (lambda g, mu: jnp.zeros(2).at[g].add(1, mode="drop") @ mu, [1, 7], 10),
    "drop segments": (lambda g, mu: jax.ops.segment_sum(mu[1:], g[None], 2, mode="drop").sum(), [-1, 1, 7], 10),
    "padding": (lambda g, mu: mu[jnp.nonzero(jnp.arange(2) >= g, size=1)[0]], [0, 1], 11),
    "interp": (lambda g, mu: jnp.interp(g, jnp.array([0, 1.0]), mu), [-1, 7], 11),
}


@pytest.mark.parametrize("name", ASKED)
def test_an_index_is_wrapped_or_clipped_where_the_density_asks(name):
    logpdf, g, expected = ASKED[name]
    assert al.Model(logpdf, MEANS).loglik({"mu": [1, 10]}, g) == expected


# The pure form


def test_the_pure_form_has_the_same_checks_and_repairs():
    means = al.Model(lambda y, g, mu: -((y - mu[g]) ** 2) / 2, MEANS, response={"y": al.positive()})

    @jax.jit
    def converges(y, g):
        return al.estimate(means, {"y": y, "g": g}, {"mu": 1}).converged

    cases = [(Y, [0, 1, 1]), (Y, [0, 1, 2]), (Y, [0, 1, -1]), (Y, [0, 1, 0.5]), (-Y, [0, 1, 1])]
    assert [converges(jnp.array(y), jnp.array(g, float)) for y, g in cases] == [True, False, False, False, False]

    tail = al.Model(
        lambda x, a: jnp.log(special.gammaincc(a, x)) + jnp.log(special.gammainc(a, x)), {"a": al.positive()}
    )
    best = optimize.minimize_scalar(lambda a: -np.log(gamma(a).sf(Y) * gamma(a).cdf(Y)).sum(), (1, 3), tol=1e-10)
    with jax.enable_x64(True):
        close(al.estimate(tail, Y, {"a": 2})["a"], best.x)


SETTINGS = {
    "rank promotion": lambda: jax.numpy_rank_promotion("raise"),
    "type promotion": lambda: jax.numpy_dtype_promotion("strict"),
    "NaN checks": lambda: jax.debug_nans(True),
    "a transfer guard": lambda: jax.transfer_guard("disallow"),
    "a mesh": lambda: jax.set_mesh(jax.make_mesh((1,), ("x",))),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_callers_settings_of_jax_do_not_matter(name):
    model = al.Model(lambda x, a: jnp.log(a) - a * x, {"a": al.positive()}, response={"x": al.positive()})
    with SETTINGS[name]():
        fit = model.fit([1, 3])
        close([fit.params["a"], fit.derive(lambda a: 1 / a).value], [0.5, 2])
