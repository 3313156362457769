"""The tuned path and the general path both equal plain autodiff of the user's function, on random densities."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import autolik as al
from autolik._compiler.columns import Argument
from autolik._compiler.likelihood import Likelihood
from autolik._compiler.tracing import trace
from autolik._core.row_sums import log_likelihood
from autolik._core.rows import Rows
from autolik._core.tile import Tile
from autolik._data.batch import FREQUENCY, WEIGHTS
from autolik._parameters.layout import Layout

pytestmark = pytest.mark.optimised

DATASETS, ROWS, WIDTH = 3, 12, 7
SCALARS = {"a": al.real(), "s": al.positive()}
VECTORS = SCALARS | {"beta": al.real(WIDTH)}

UNARY = [
    jnp.tanh,
    jnp.sin,
    jnp.negative,
    jax.nn.softplus,
    jax.nn.log_sigmoid,
    lambda u: jnp.exp(jnp.sin(u)),
    lambda u: jnp.log1p(u**2),
    lambda u: (1 + u * u) ** -2.0,
    lambda u: special.gammaln(0.1 + u**2),
    lambda u: special.gammaln(jnp.tanh(u) / 3 - 1.5),
    lambda u: special.log_ndtr(jnp.tanh(u)),
    lambda u: abs(u + 0.123),
]
BINARY = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    jnp.logaddexp,
    lambda u, v: u / (1 + v**2),
    lambda u, v: jnp.maximum(u, v + 0.123),
    lambda u, v: (1.5 + jnp.sin(u)) ** jnp.tanh(v),
    lambda u, v: jnp.where(u > 0.123, v, u),
    lambda u, v: lax.cond(u > 0.123, jnp.sin, jnp.tanh, v),
    lambda u, v: special.xlogy(u, 1 + v**2),
    lambda u, v: stats.norm.logpdf(u, 0.3, 1 + v**2),
    lambda u, v: special.logsumexp(jnp.stack([u, v]) / jnp.array([1.0, 2.0])),
]
OF_DATA = [lambda v: v["y"], lambda v: v["k"], lambda v: v["x"][1], lambda v: jnp.log1p(v["k"])]
OF_PARAMS = [lambda v: v["a"], lambda v: v["s"], lambda v: jnp.log(v["s"])]
PREDICTORS = [
    lambda v: v["x"] @ v["beta"],
    lambda v: v["a"] + (v["x"] * v["beta"]).sum() + v["y"],
    lambda v: (v["x"][1:3] - 2) @ v["beta"][:2] / (1 + v["k"]),
    lambda v: v["beta"][v["k"].astype(int)] - v["a"] * v["y"],
]
NEARLY_PREDICTORS = [
    lambda v: v["a"] + jnp.where(v["k"] > 0, v["beta"][0] * jnp.log(v["k"]), v["beta"][2]),
    lambda v: v["a"] * v["x"] @ v["beta"],
    lambda v: jnp.where(v["k"] > 0, jnp.tanh(v["a"] + v["beta"][1] / v["k"]), 0.0),
]
# Sums of (parameters only) x (data only) stay so under these.
SEPARABLE = [
    lambda v, u, w, p, d: u + w * d,
    lambda v, u, w, p, d: p * u - w,
    lambda v, u, w, p, d: -u / ((1 + p**2) * (1 + d**2)) + w,
    lambda v, u, w, p, d: jnp.where(v["k"] > 1, u, w),
    lambda v, u, w, p, d: jnp.where(v["k"] > WIDTH, -np.inf, u + w),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def expression(rng, leaves, depth):
    if depth == 0:
        return pick(rng, leaves)
    function = pick(rng, pick(rng, [UNARY, BINARY, BINARY]))
    args = [expression(rng, leaves, depth - 1) for _ in range(1 if function in UNARY else 2)]
    return lambda v: function(*(arg(v) for arg in args))


def separable(rng, depth):
    p, d = expression(rng, OF_PARAMS, 1), expression(rng, OF_DATA, 1)
    if depth == 0:
        return lambda v: p(v) * d(v)
    combine, u, w = pick(rng, SEPARABLE), separable(rng, depth - 1), separable(rng, 0)
    return lambda v: combine(v, u(v), w(v), p(v), d(v))


def random_density(rng, kind, depth=2):
    if kind == "statistics":
        return separable(rng, depth), SCALARS
    if kind == "predictors":
        params, leaves = VECTORS, [pick(rng, PREDICTORS), pick(rng, PREDICTORS + NEARLY_PREDICTORS)]
    else:
        params, leaves = SCALARS, [lambda v: v["a"] * v["y"]]
    body = expression(rng, OF_DATA + OF_PARAMS + 3 * leaves, depth)
    return lambda v: body(v) + jnp.cos(leaves[0](v) * v["s"]), params


def random_tile(rng, shared, factor, padded, chunk, gaps):
    """A tile, and the weight that each of its rows should get."""
    shape = (DATASETS, ROWS)
    own = {
        "y": rng.normal(size=shape),
        "k": 1.0 * rng.integers(WIDTH, size=shape),
        "x": rng.normal(size=(*shape, WIDTH)),
    }
    weight, length = np.ones(shape), rng.integers(5, ROWS, DATASETS) if padded else None
    if factor:
        own[factor] = weight = np.c_[np.ones(DATASETS), rng.integers(4, size=(DATASETS, ROWS - 1))]
    if gaps:
        own["y"][0, 2] = own["x"][0, 3, 1] = np.nan
    common = {name: own.pop(name)[0] for name in shared}
    if padded:
        weight = weight * (present := np.arange(ROWS) < length[:, None])
        own["y"][~present] = np.inf
    if gaps:
        weight = weight * ~np.isnan(own["y"] + (own | common)["x"].sum(-1))
    return Rows(own, common, DATASETS, ROWS, chunk, length), weight


def check_paths(function, params, tile, weight, point, drop_missing=False):
    """Compare both paths with plain autodiff, and return the tuned likelihood."""
    layout = Layout(tuple(params), tuple(params.values()))
    columns = tile.own | {name: np.stack([column] * tile.width) for name, column in tile.shared.items()}
    columns = {name: column for name, column in columns.items() if name not in (FREQUENCY, WEIGHTS)}

    def of_row(flat, row):
        def value(flat):
            return function(layout.unflatten(flat) | row)

        return value(flat), jax.jacfwd(value)(flat), -jax.jacfwd(jax.jacfwd(value))(flat)

    def by_path(likelihood, tile, point):
        objective = log_likelihood(Tile(likelihood, tile))
        return [(part * objective.unit).T for part in objective.evaluator()(point.T)]

    @jax.jit
    def all_three(tile, columns, point):  # each row has its own point, lest XLA divide by multiplying
        by_row = jax.vmap(jax.vmap(of_row))(lax.optimization_barrier(point[:, None].repeat(tile.height, 1)), columns)
        return by_row, by_path(likelihood, tile, point), by_path(replace(likelihood, tune=False), tile, point)

    with jax.enable_x64(True):
        arguments = [Argument(name, column.shape[2:]) for name, column in columns.items()]
        density = trace(lambda **values: function(values), "logpdf", layout, arguments)
        likelihood = Likelihood(layout, density, drop_missing=drop_missing)
        by_row, *paths = jax.tree.map(np.asarray, all_three(tile, columns, point))
    for rows, *found in zip(by_row, *paths, strict=True):
        expected = np.array([np.tensordot(w[w > 0], terms[w > 0], 1) for w, terms in zip(weight, rows, strict=True)])
        assert np.isfinite(expected).all()
        for values in found:
            assert_allclose(values, expected, rtol=0, atol=1e-11 * (1 + abs(expected).max()))
    return likelihood


def check_random_case(seed, kind, shared=(), factor=None, padded=False, chunk=ROWS, gaps=False, depth=2):
    rng = np.random.default_rng(seed)
    function, params = random_density(rng, kind, depth)
    tile, weight = random_tile(rng, shared, factor, padded, chunk, gaps)
    point = rng.uniform(0.2, 1.2, (DATASETS, 2 + WIDTH * ("beta" in params)))
    likelihood = check_paths(function, params, tile, weight, point, gaps)
    assert likelihood.tuned
    assert bool(likelihood.summary) == (kind == "statistics")
    assert any(scalar.design for scalar in likelihood.tuned.scalars) == (kind == "predictors")


TILES = {
    "plain": {},
    "shared design in chunks": {"shared": ("x", "k"), "chunk": 4, "factor": WEIGHTS},
    "padded, with gaps": {"padded": True, "chunk": 3, "factor": FREQUENCY, "gaps": True},
}


@pytest.mark.parametrize("kind", ["scalars", "statistics", "predictors"])
@pytest.mark.parametrize(("seed", "tile"), list(enumerate(TILES)))
def test_random_densities(seed, tile, kind):
    check_random_case(seed, kind, **TILES[tile])


def level(v, shift=0):
    return (6 * v["k"] + shift).astype(int)


def indicators(v):
    return jnp.append(jax.nn.one_hot(level(v), 38), v["x"][:2] * (v["x"][:2] > 0))


SPARSE = {  # with the number of lookups
    "one lookup": (lambda v: jnp.sin(v["beta"][level(v)] * v["s"] + v["y"]), 1),
    "two, with a constant": (lambda v: jnp.sin(jnp.append(2, v["beta"])[level(v)] - v["beta"][level(v, 3)] ** 2), 2),
    "beside a predictor": (lambda v: jnp.sin(v["beta"][level(v)] * (v["beta"][:WIDTH] @ v["x"]) + v["s"]), 1),
    "indicators": (lambda v: jnp.sin(v["beta"] @ indicators(v) + v["s"] * v["y"]), 0),
    "too few zeros": (lambda v: jnp.sin(v["beta"] @ (indicators(v) + (v["y"] > 1)) / 40 + v["s"]), 0),
}


@pytest.mark.parametrize("name", SPARSE)
@pytest.mark.parametrize("tile", list(TILES)[1:])
def test_designs_with_few_entries_in_a_row(name, tile, rng):
    options = {"shared": (), "padded": False, "gaps": False} | TILES[tile]
    (function, lookups), point = SPARSE[name], rng.uniform(0.2, 1.2, (DATASETS, 41))
    params = {"s": al.real(), "beta": al.real(40)}
    tuned = check_paths(function, params, *random_tile(rng, **options), point, options["gaps"]).tuned
    assert sum(scalar.is_lookup for scalar in tuned.scalars) == lookups


def check_on_columns(function, params, point, **columns):
    rows = len(next(iter(columns.values())))
    tile = Rows({name: np.array([column], float) for name, column in columns.items()}, {}, 1, rows, rows)
    return check_paths(function, params, tile, np.ones((1, rows)), np.array([point])).tuned


def test_a_quotient_that_feeds_a_step_keeps_its_last_digit():
    def function(v):
        return jnp.sin(v["a"] * jnp.floor(v["y"] / v["n"])) + jnp.floor(v["y"] / v["s"]) * v["a"]

    assert check_on_columns(function, SCALARS, [0.5, 49.0], y=[49, 98, 3], n=[49, 49, 49])


def test_a_predictor_may_be_infinite_in_rows_that_do_not_use_it():
    def function(v):
        return jnp.where(v["dose"] > 0, jnp.tanh(v["beta"][0] + v["beta"][1] * jnp.log(v["dose"])), v["beta"][2] ** 2)

    tuned = check_on_columns(function, {"beta": al.real(5)}, [0.1, 0.2, 0.3, 0, 0], dose=[0, 1, 2, 5])
    assert any(scalar.design for scalar in tuned.scalars)


def test_a_square_is_not_expanded():
    y = 1e9 + np.array([0.5, -1, 2])
    assert check_on_columns(lambda v: -(v["y"] - v["a"]) * (v["y"] - v["a"]) / v["s"], SCALARS, [1e9, 2.0], y=y)


SUMMARISED = {
    "gamma": (lambda v: stats.gamma.logpdf(v["y"], v["a"], scale=v["s"]), [0.5, 1, 7]),
    "beta": (lambda v: stats.beta.logpdf(v["y"], v["a"], v["s"]), [0.1, 0.5, 0.99]),
    "Poisson": (lambda v: stats.poisson.logpmf(jnp.floor(v["y"]), v["y"] * v["s"] * v["a"]), [0.5, 2, 7.5]),
    "Dirichlet": (
        lambda v: special.xlogy(jnp.stack([v["a"], v["s"]], -1) - 1, jnp.array([v["y"], 1 - v["y"]])).sum(-1),
        [0.1, 0.7],
    ),
    "two negatives": (lambda v: jnp.log(v["y"] / (v["a"] - v["s"])), [-1, -3]),
    "untaken branch": (lambda v: jnp.where(v["a"] > 1, v["s"] * v["y"], v["s"] * jnp.log(v["y"])), [-1, 0, 2]),
}


@pytest.mark.parametrize("name", SUMMARISED)
def test_statistics_are_found_behind_guards(name):
    function, y = SUMMARISED[name]
    assert all(key.isdigit() for key in check_on_columns(function, SCALARS, [1.5, 2.5], y=y).density.data)


@pytest.mark.parametrize("name", SUMMARISED)
def test_statistics_keep_the_edges_of_the_support(name):
    function = SUMMARISED[name][0]
    model = al.Model(lambda y, a, s: function({"y": y, "a": a, "s": s}), {"a": al.real(), "s": al.real()})
    a, s = np.array(np.meshgrid([-1, 0, 0.5, 1, 2], [-2, 0.25, 1.5])).reshape(2, -1)
    for y in [-1.0, 0.0, 0.5, 1.0, 3.0]:
        with jax.enable_x64(True):
            expected = np.array(function({"y": y, "a": a, "s": s}) + function({"y": 0.25, "a": a, "s": s}))
        found, finite = model.loglik({"a": a, "s": s}, [y, 0.25]), np.isfinite(expected)
        assert_allclose(found[finite], expected[finite], rtol=1e-10, atol=1e-12)
        assert not np.isfinite(found[~finite]).any()


TRANSFORMED = {
    "vmap of betaln": lambda v: jnp.sin(jax.vmap(lambda k: special.betaln(v["x"], k))(v["w"]))[0].sum(),
    "vmap of xlogy": lambda v: jnp.sin(jax.vmap(lambda k: special.xlogy(v["x"], k))(v["w"]))[0].sum(),
    "vmap across axes": lambda v: jax.vmap(special.xlogy, (0, 1))(*[jnp.outer(v["x"], v["w"])] * 2)[0].sum(),
    "grad of log_ndtr": lambda v: jax.grad(special.log_ndtr)(v["x"] @ v["w"]),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_function_that_is_replaced_keeps_what_the_user_did_to_it(name):
    function, x, w = TRANSFORMED[name], np.array([1.0, 4.0]), np.array([0.5, 1.5])
    model = al.Model(lambda x, w: function({"x": x, "w": w}), {"w": al.real(2)})
    with jax.enable_x64(True):
        assert_allclose(model.loglik({"w": w}, x[None]), function({"x": x, "w": w}), 1e-6)


def test_a_smooth_function_made_of_kinks_keeps_its_slope_at_zero():
    def log_sigmoid(z):
        return jnp.where(z >= 0, 0.0, z) - jnp.log1p(jnp.exp(-jnp.abs(z)))

    model = al.Model(lambda x, a: log_sigmoid(-(a * x)), {"a": al.real()})
    assert model.score({"a": 0}, [1, 3])["a"] == -2


def test_powers_of_negative_numbers_and_of_zero():
    def function(v):
        return (v["a"] * v["y"]) ** v["k"] + abs(v["y"]) ** v["s"] + special.digamma(v["s"] + v["k"])

    assert check_on_columns(function, SCALARS, [0.7, 2.5], y=[-2, -1, 0, 3], k=[3, 2, 4, 0])


def solve(v, **options):
    matrix = v["w"].reshape(2, 2) + jnp.eye(2)
    return lax.linalg.triangular_solve(matrix, v["x"].reshape(2, 2), **options)


ARRAYS = {
    "mixture": lambda v: special.logsumexp(jax.nn.log_softmax(v["w"]) + stats.norm.logpdf(v["x"][0], v["w"][::-1])),
    "softmax": lambda v: v["x"][:3] @ jax.nn.log_softmax(jnp.append(v["w"].reshape(2, 2).T @ v["x"][::2], 0)),
    "normal": lambda v: stats.multivariate_normal.logpdf(
        v["x"][:2], v["w"][:2], jnp.outer(v["w"][2:], v["w"][2:]) + jnp.eye(2)
    ),
    "solves": lambda v: sum(
        (i + 1) * jnp.sin(solve(v, left_side=bool(i & 1), lower=bool(i & 2), transpose_a=bool(i & 4)) @ v["x"][:2])[0]
        for i in range(8)
    ),
    "lookups": lambda v: (
        jnp.diff(jnp.tanh(jnp.cumsum(v["w"] * v["x"][0])))[(v["x"][1] > 0).astype(int)]
        * jnp.take(jnp.exp(v["w"]), jnp.argsort(v["x"])[:2]).prod()
        * v["w"].reshape(2, 2)[(v["x"][2] > 0).astype(int), 1]
    ),
    "no rule": lambda v: jnp.logaddexp(jnp.cumprod(v["w"] * v["x"]), jnp.sort(v["w"])).min(),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_small_arrays_written_out_by_entry(name, rng):
    assert check_on_columns(ARRAYS[name], {"w": al.real(4)}, rng.uniform(0.2, 1, 4), x=rng.normal(size=(5, 4)))


def test_polynomials_in_the_data_and_in_a_parameter(rng):
    def function(v):
        return jnp.sin(jnp.polyval(v["w"], v["x"][0])) + jnp.polyval(v["x"], v["w"][0])

    tuned = check_on_columns(function, {"w": al.real(5)}, rng.uniform(0.2, 1, 5), x=rng.normal(size=(5, 4)))
    assert any(scalar.design for scalar in tuned.scalars)


@pytest.mark.parametrize("size", [8, 20])
def test_a_column_that_is_the_design_is_not_copied(size, rng):
    x = rng.normal(size=(5, size))
    tuned = check_on_columns(lambda v: jnp.sin(v["x"] @ v["w"]), {"w": al.real(size)}, rng.normal(size=size), x=x)
    assert [scalar.design.op for scalar in tuned.scalars] == ["input"]
