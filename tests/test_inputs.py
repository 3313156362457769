"""Arrays as people have them, and what is said about those that cannot be used."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from densities import GROUP_MEANS, NORMAL, assert_normal_fit, close, normal

import autolik as al

X = np.array([101.0, 7, 120, 33, 64, 90])
Y, GROUP = np.arange(1.0, 7), np.array([0, 1, 2, 0, 1, 2])

FORMS = {
    "list": lambda x: x.tolist(),
    "tuple": tuple,
    "int8": lambda x: x.astype(np.int8),
    "uint64": lambda x: x.astype(np.uint64),
    "float16": lambda x: x.astype(np.float16),
    "float32": lambda x: x.astype(np.float32),
    "bfloat16": lambda x: x.astype(jnp.bfloat16),
    "longdouble": lambda x: x.astype(np.longdouble),
    "objects": lambda x: x.astype(object),
    "big-endian": lambda x: x.astype(">f8"),
    "big-endian integers": lambda x: x.astype(">i2"),
    "masked, with nothing hidden": np.ma.masked_invalid,
    "Fortran order": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[..., ::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "JAX": jnp.asarray,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_array(form):
    assert_normal_fit(NORMAL.fit(FORMS[form](X)), X)
    xs = np.stack([X, X // 2])
    for fit, x in zip(NORMAL.fit_many(FORMS[form](xs)), xs, strict=True):
        assert_normal_fit(fit, x)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_equal(np.r_[X, -999].astype(int), -999),
        [*X, None],
        [*X, np.ma.masked],
        pd.Series([*X, None], dtype="Int64"),
    ],
    ids=["masked", "None", "masked item", "nullable"],
)
def test_forms_of_missing_value(data):
    assert_normal_fit(NORMAL.fit(data, missing="drop"), X)
    with pytest.raises(ValueError, match=r"missing value.*row 6.*missing='drop'"):
        NORMAL.fit(data)


def test_the_callers_arrays_are_unchanged():
    xs, start = np.stack([X, X]), np.zeros(2)
    xs[1, 2] = np.nan
    before = xs.copy()
    with pytest.warns(al.FitWarning):
        fits = NORMAL.fit_many(xs, start={"mu": start})
    assert list(fits.status) == ["converged", "invalid_data"]
    assert_normal_fit(fits[0], X)
    np.testing.assert_array_equal(xs, before)
    assert xs.flags.writeable
    assert not start.any()


def test_integers_do_not_overflow():
    model = al.Model(lambda x, a: a * x**10, {"a": al.real()})
    close(model.loglik({"a": 1}, X.astype(np.int8)), np.sum(X**10), 1e-14)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, ">i4", float])
def test_any_whole_numbers_index(dtype):
    close(GROUP_MEANS.fit({"y": Y, "group": GROUP.astype(dtype)}).params["beta"], [2.5, 3.5, 4.5], 1e-9)


@pytest.mark.parametrize(
    "logpdf",
    [
        lambda x, a: a * (x + x) / 2,
        lambda x, a: jnp.where(~x, 0, a),
        lambda x, a: jnp.array([0, a])[x],
        lambda x, a: jnp.select([x], [a]),
    ],
    ids=["number", "negated", "index", "condition"],
)
def test_booleans(logpdf):
    assert al.Model(logpdf, {"a": al.real()}).loglik({"a": 3}, [True, False, True]) == 6


@pytest.mark.parametrize(
    ("group", "message"), [(GROUP + 1, "past the end"), (GROUP - 4, "past the end"), (GROUP / 2, "not a whole number")]
)
def test_bad_indices(group, message):
    with pytest.raises(ValueError, match=f"'group' .*{message}"):
        GROUP_MEANS.fit({"y": Y, "group": group})


def test_an_index_past_the_end_of_a_table_of_integers():
    model = al.Model(lambda town, beta: beta[jnp.array([0, 0, 1])[town]], {"beta": al.real(2)})
    assert model.loglik({"beta": [1, 10]}, [0, 1, 2]) == 12
    with pytest.raises(ValueError, match="'town' indexes past the end"):
        model.loglik({"beta": [1, 10]}, [1, 2, 3])


@pytest.mark.parametrize("joint", [False, True])
def test_an_index_past_the_end_is_harmless_where_it_is_discarded(joint):
    model = al.Model(lambda k, beta: jnp.where(k == 2, 100, beta[k]).sum(), {"beta": al.real(2)}, joint=joint)
    assert model.loglik({"beta": [1, 10]}, [0, 1, 2]) == 111
    with pytest.raises(ValueError, match="past the end"):
        model.loglik({"beta": [1, 10]}, [0, 1, 3])


@pytest.mark.parametrize("joint", [False, True])
def test_columns_of_width_one_do_not_broadcast(joint):
    model = al.Model(lambda y, x, b: -jnp.sum((y - (x * b).sum(-1)) ** 2), {"b": al.real(like="x")}, joint=joint)
    close(model.loglik({"b": [2]}, {"y": Y[:, None], "x": X[:, None]}), -np.sum((Y - 2 * X) ** 2), 1e-14)
    model = al.Model(lambda y, x, b: -jnp.sum((y - x * b) ** 2), {"b": al.real()}, joint=joint)
    close(model.loglik({"b": 2}, {"y": Y[:, None], "x": X}), -np.sum((Y - 2 * X) ** 2), 1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GROUP_MEANS.fit({"y": Y}), "takes 'group', but data has only 'y'"),
        (lambda: GROUP_MEANS.fit(Y), "Pass the columns by name"),
        (lambda: GROUP_MEANS.fit({"y": Y, "group": GROUP[:5]}), "equal lengths.*'y' has 6.*'group' has 5"),
        (lambda: jax.jit(NORMAL.fit)(np.ones(4)), "al.estimate"),
        (lambda: NORMAL.fit([1, 2]).ci("profile"), "method="),
        (lambda: NORMAL.fit([1, 2]).derive(lambda mu: {"mu": mu}), "not a dict"),
        (lambda: NORMAL.fit(np.ones((4, 3))), r"must return one number.*shape \(3,\).*fit_many"),
        (lambda: NORMAL.fit(X, start={"sigma": -1}), "start is outside its domain: sigma must be positive"),
        (lambda: NORMAL.fit(X, start={"sigma": 0}), "off its bounds"),
        (lambda: NORMAL.fit(X, start={"mu": np.nan}), "mu must be finite"),
        (lambda: NORMAL.fit(X, fixed={"tau": 1}), "fixed names 'tau'.*mu, sigma"),
        (lambda: NORMAL.fit(X, fixed={"mu": [1, 2]}), r"needs shape \(\)"),
        (lambda: NORMAL.fit_many([X, X], fixed={"mu": [1, 2, 3]}), "one for each"),
        (lambda: NORMAL.fit(["1", "2"]), "'x' holds text"),
        (lambda: NORMAL.fit(pd.Series(["a", "b"], dtype="category")), "'x' holds text"),
        (lambda: NORMAL.fit(X + 1j), "complex"),
        (lambda: NORMAL.fit(X.astype("datetime64[D]")), "dates"),
        (lambda: NORMAL.fit([]), "no rows"),
        (lambda: NORMAL.fit([[1, 2], [3]]), "fit_many"),
        (lambda: NORMAL.fit_many(X), r"needs \(datasets, observations\)"),
        (lambda: NORMAL.fit(X, optimizer="adam"), "Optax optimizer"),
        (lambda: NORMAL.loglik({"mu": 0}, X), "no value for sigma"),
        (lambda: al.Model(normal, {"mu": al.real, "sigma": al.positive()}), "must be a domain"),
        (lambda: al.Model(normal, {"mean": al.real()}), "params names 'mean'"),
        (lambda: al.Model(normal, {"mu": al.counts()}), "continuous"),
        (lambda: al.Model(lambda x, a: a * ~x, {"a": al.real()}).fit([0, 1]), r"\(x == 0\)"),
    ],
)
def test_bad_input_names_the_argument_and_the_cure(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_integers_that_float64_would_blur_are_refused():
    nanoseconds = 1_700_000_000_000_000_000 + np.array([1, 300, 1000])
    with pytest.raises(ValueError, match="subtract an origin"):
        NORMAL.fit(nanoseconds)
    years = nanoseconds + 3 * 10**16 * np.arange(3)
    close(NORMAL.fit(years, start={"mu": 1.7e18, "sigma": 1e16}).params["sigma"], years.std())


def test_annotations_may_name_what_only_a_type_checker_imports():
    def logpdf(x: Array, rate: Array) -> Array:  # noqa: F821
        return jnp.log(rate) - rate * x

    model = al.Model(logpdf, {"rate": al.positive()}, response={"x": al.positive()})
    assert model.fit([1, 2, 3]).params["rate"] == pytest.approx(0.5)
    assert model.truncated(low=0.5).fit([1, 2, 3]).params["rate"] == pytest.approx(1 / 1.5)
