"""Formulas: held to Formulaic on the whole table, in a batch, on Dask, and on new rows."""

import copy
import pickle

import dask.dataframe as dd
import formulaic
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from densities import close
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import autolik as al
from autolik._data.inputs import Wanted
from autolik._data.reading import read_one

LINEAR = al.Model(
    lambda y, x, beta: -0.5 * (y - x @ beta) ** 2 - 0.5 * np.log(2 * np.pi),
    {"beta": al.real(like="x")},
    response={"y": al.real()},
)
ROWS = 90


@pytest.fixture
def table(rng):
    """Three sites, interleaved."""
    return pd.DataFrame(
        {
            "site": np.tile([3, 1, 2], ROWS // 3),
            "y": rng.normal(size=ROWS),
            "t": rng.uniform(1, 9, ROWS),
            "u": rng.normal(size=ROWS),
            "k": rng.integers(1, 4, ROWS),
            "arm": rng.choice(["a", "b", "c"], ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "day": pd.date_range("2020-01-01", periods=ROWS, freq="19h", tz="Asia/Tokyo"),
        }
    ).assign(**{"a b": lambda rows: rows.u**2, "gappy": lambda rows: rows.t.where(rows.u < 1)})


def matrix(data, terms, **options):
    batch = read_one(data, Wanted(["y", "x"]), columns={"x": f"~ {terms}"}, **options)
    return pd.DataFrame(batch.column("x")[0], columns=batch.labels["x"])


def assert_matrix(found, expected):
    assert list(found) == list(expected)
    assert_allclose(found, np.asarray(expected, float), rtol=1e-12, atol=1e-12)


def least_squares(rows, terms):
    y, x = formulaic.model_matrix(f"y ~ {terms}", rows)
    return np.linalg.lstsq(x.to_numpy(float), y.to_numpy()[:, 0])[0]


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + arm:t + 2:u",
        "arm * C(k) * flag",
        "C(arm, contr.sum) + C(k, Treatment(2)) + C(flag)",
        "C(arm, levels=['c', 'a', 'b'])",
        "center(t) + scale(u) + poly(t, 3) + standardize(k)",
        "bs(t, df=5):arm + cr(u, df=3)",
        "I(center(t) * center(t)) + poly(u, 2, raw=True)",
        "I(t / t.max()) + I(u - np.mean(u)) + t.rank() + np.cumsum(u) + np.arange(len(t))",
        "C(np.digitize(t, np.quantile(t, [0.3, 0.6]))) + C(k // 2) + C(u > 0)",
        "I(arm == 'a') + arm.map({'a': 1, 'b': 5, 'c': 2}) + arm.str.upper()",
        "`a b` + np.log(`a b`) + Q('a b'):t + {t + u}",
        "I(day.dt.hour) + C(day.dt.month)",
        "hashed(arm, levels=4)",
        "lag(u) + lag(t, -2) + lag(arm)",
        "lag(gappy) + t.diff()",
        "center(u) + gappy",
        "poly(gappy, 2) + np.log(u):arm",
        "gappy.fillna(0) + np.isnan(gappy)",
        "np.where(u < 0, gappy, 0)",
    ],
)
def test_the_matrix_is_that_of_formulaic(table, terms):
    with np.errstate(invalid="ignore"):
        expected = formulaic.model_matrix(terms, table)
    for data in (table, pl.from_pandas(table), pa.table(table)):
        found = matrix(data, terms).dropna()
        assert_array_equal(found.index, expected.index)
        assert_matrix(found, expected)


@pytest.mark.parametrize("terms", ["I(gappy > 5)", "C(gappy > 5)", "center(gappy)", "bs(gappy, df=4)"])
def test_a_missing_value_spoils_its_own_row_and_no_other(table, terms):
    found = matrix(table, terms).dropna()
    assert_array_equal(found.index, table.dropna().index)
    assert_matrix(found, formulaic.model_matrix(terms, table.dropna()))


def test_columns_that_are_thin_or_have_the_name_of_a_transform(table):
    data = {"y": table.y, "center": table.t.to_numpy()[:, None], "C": table.k}
    expected = formulaic.model_matrix("center(t) + C(k)", table)
    close(matrix(data, "center(center) + C(C)"), expected, 1e-12)


@pytest.mark.parametrize("terms", ["arm", "C(arm):t", "C(arm == 'a') + C(k)"])
@pytest.mark.parametrize("categorical", [False, True])
def test_levels_of_rows_that_do_not_count_are_left_out(table, terms, categorical):
    lost = table.arm == "a"
    expected = formulaic.model_matrix(terms, table[~lost])
    table = table.astype({"arm": "category"}) if categorical else table
    for data, options in [
        (table.assign(y=table.y.mask(lost)), {}),
        (table, {"weights": 1.0 * ~lost}),
        (table, {"frequency": np.where(lost, np.nan, 2)}),
    ]:
        assert_matrix(matrix(data, terms, **options)[~lost], expected)


def test_levels_are_lost_in_every_kind_of_batch(table):
    table = table.assign(y=table.y.mask(table.arm == "a"))
    groups = [rows for _, rows in table.groupby("site")]
    expected = [least_squares(rows.dropna(subset="y"), "arm") for rows in groups]
    for data, options in [(table, {"by": "site"}), (groups, {}), (dd.from_pandas(table, 4), {"by": "site"})]:
        close(LINEAR.fit_many(data, columns={"x": "~ arm"}, missing="drop", **options).params["beta"], expected, 1e-8)
    grid = xr.DataArray(np.outer([1, 2], table.y), {"arm": ("time", table.arm.to_numpy(str))}, ("cell", "time"))
    for data in (grid, grid.chunk(cell=1)):
        fits = LINEAR.fit_many(data, dim="time", columns={"x": "~ arm"}, missing="drop")
        close(fits.params["beta"], np.outer([1, 2], least_squares(table.dropna(subset="y"), "arm")), 1e-8)


def test_a_list_of_frames_keeps_the_order_of_categories(table):
    table["arm"] = pd.Categorical(table.arm, ["c", "b", "a"])
    fits = LINEAR.fit_many([table[:50], table[50:]], columns={"x": "~ 0 + arm"})
    assert fits.names == ["beta[arm[c]]", "beta[arm[b]]", "beta[arm[a]]"]
    close(fits.params["beta"][0], table[:50].groupby("arm", observed=True).y.mean(), 1e-8)


@pytest.mark.parametrize("terms", ["lag(u)", "lag(gappy, -1)"])
def test_a_lag_keeps_within_each_dataset(table, terms):
    groups = [rows.reset_index(drop=True) for _, rows in table.groupby("site")]
    stacked = {name: np.stack([rows[name] for rows in groups]) for name in ("y", "u", "gappy")}
    grid = xr.Dataset({name: (("site", "time"), values) for name, values in stacked.items()})
    for data, options in [
        (table, {"by": "site"}),
        (dd.from_pandas(table, 4), {"by": "site"}),
        (groups, {}),
        (stacked, {}),
        (grid.transpose(), {"dim": "time"}),
        (grid.chunk(site=2), {"dim": "time"}),
    ]:
        fits = LINEAR.fit_many(data, columns={"x": f"~ {terms}"}, missing="drop", **options)
        close(fits.params["beta"], [least_squares(rows, terms) for rows in groups], 1e-8)


@pytest.mark.parametrize("terms", ["u.shift()", "np.cumsum(u)", "np.r_[0, np.diff(u)]", "{u.rolling(2).mean()}"])
def test_nothing_else_runs_on_into_the_next_dataset(table, terms):
    for data in (table, table.sort_values("site")):
        with pytest.raises(ValueError, match="from one dataset into the next"):
            LINEAR.fit_many(data, by="site", columns={"x": f"~ {terms}"}, missing="drop")


@pytest.mark.parametrize("terms", ["t.rank()", "I(t / t.max())", "{u.groupby(site).cumsum()}"])
def test_a_batch_is_coded_as_a_whole(table, terms):
    whole = table.assign(z=formulaic.model_matrix(terms, table).iloc[:, 1])
    expected = [least_squares(rows, "z") for _, rows in whole.groupby("site")]
    close(LINEAR.fit_many(table, by="site", columns={"x": f"~ {terms}"}).params["beta"], expected, 1e-8)


@pytest.mark.parametrize(
    "terms",
    [
        *("I(t / t.max())", "I(t / max(t))", "I(t - np.median(t))", "I(t / len(t))", "I(t / t.size)", "t.rank()"),
        *("t.cumsum()", "t.shift()", "I(t - t[0])", "gappy.ffill()", "k.isin(site)", "poly(t, 2)", "I(t @ u * t)"),
        *("{arm.astype('category').cat.codes}", "np.add.accumulate(t)", "I(t.values[::-1])"),
    ],
)
def test_dask_refuses_what_depends_on_other_rows(table, terms):
    with pytest.raises(ValueError, match="depends on all rows"):
        LINEAR.fit_many(dd.from_pandas(table, 3), by="site", columns={"x": f"~ {terms}"}, missing="drop")


@pytest.mark.parametrize("terms", ["C(flag)", "C(k > 2)", "{np.log(t).clip(0, 2)}", "C(np.minimum(k, 2))"])
@pytest.mark.parametrize("flag", ["boolean", object])
def test_dask_codes_its_parts_alike(table, terms, flag):
    expected = [least_squares(rows, terms) for _, rows in table[30:].groupby("site")]
    names = [f"beta[{name}]" for name in formulaic.model_matrix(terms, table)]
    table = table.astype({"flag": flag, "k": "Int8"})
    table.loc[:29, ["flag", "k", "t"]] = None  # all of one part, some of another, and none of the rest
    fits = LINEAR.fit_many(dd.from_pandas(table, 4), by="site", columns={"x": f"~ {terms}"}, missing="drop")
    assert fits.names == names
    close(fits.params["beta"], expected, 1e-8)


def test_a_value_outside_the_declared_levels_is_refused(table):
    with pytest.raises(ValueError, match="'c', which is not among its levels: 'a', 'b'"):
        matrix(table, "C(arm, levels=['a', 'b'])")


# New rows


def on_new_rows(table, terms, new):
    x = formulaic.model_matrix(terms, table).model_spec.get_model_matrix(new).to_numpy(float)
    return x, x @ least_squares(table, terms)


def loglik(y, mean):
    return np.sum(-0.5 * (y - mean) ** 2 - 0.5 * np.log(2 * np.pi))


@pytest.mark.parametrize("terms", ["center(t) + scale(u)", "bs(t, df=3)", "poly(t, 2)", "arm", "C(k, contr.sum)"])
def test_new_rows_are_coded_as_the_fitted_ones(table, terms):
    columns, new = {"x": f"~ {terms}"}, table.query("t > 5 and arm != 'a' and k > 1")
    params, (x, mean) = LINEAR.fit(table, columns=columns).params, on_new_rows(table, terms, new)
    backwards = new.assign(arm=pd.Categorical(new.arm, ["c", "b"]), k=new.k.astype(float))
    for rows in (new, pl.from_pandas(new), backwards):
        close(LINEAR.loglik(params, rows, columns=columns), loglik(new.y, mean), 1e-9)
    close(LINEAR.loglik(params, new[:1], columns=columns), loglik(new.y.iloc[0], mean[0]), 1e-9)
    close(LINEAR.information(params, new, columns=columns), x.T @ x, 1e-9)


def test_every_method_uses_the_coding(table):
    columns, new = {"x": "~ center(t)"}, table.query("t > 6")
    params, (x, mean) = LINEAR.fit(table, columns=columns).params, on_new_rows(table, "center(t)", new)
    design, bounds = {"data": new[["t"]], "columns": columns}, np.diag(np.linalg.inv(x.T @ x))
    close(LINEAR.score(params, new, columns=columns)["beta"], x.T @ (new.y - mean), 1e-8)
    close(LINEAR.simulate(params, **design, seed=0)["x"], x, 1e-12)
    close(LINEAR.expected_information(params, **design), x.T @ x)
    close(LINEAR.crlb(params, **design)["beta"], bounds)
    assert LINEAR.sample_size(params, {"beta[Intercept]": 0.1}, **design) == np.ceil(100 * len(new) * bounds[0])
    close(al.study(LINEAR, params, **design, replicates=2, seed=0).to_frame().crlb, bounds)
    close(LINEAR.fit(new, columns=columns, fixed=params).loglik, loglik(new.y, mean), 1e-9)
    for rows in (new, dd.from_pandas(new, 2)):
        close(LINEAR.fit_many(rows, by="site", columns=columns, fixed=params).loglik.sum(), loglik(new.y, mean), 1e-9)


def test_the_coding_goes_wherever_the_values_go(table):
    columns, new = {"x": "~ center(t)"}, table.query("t > 6")
    fit, mean = LINEAR.fit(table, columns=columns), on_new_rows(table, "center(t)", new)[1]
    fits = LINEAR.fit_many([table, table], columns=columns)
    for params in [
        dict(fit.params),
        {**fit.last} | {},
        pickle.loads(pickle.dumps(fit)).params,
        pickle.loads(pickle.dumps(fit.params)),
        copy.deepcopy(fit.params),
        {"beta": 2 * fit.params["beta"].copy() / 2},
        fits.params,
        fits[1].params,
        {"beta": fits.params["beta"][1]},
        {"beta": fits.params["beta"].mean(0)},
    ]:
        close(LINEAR.loglik(params, new, columns={"x": "~center( t )"}), loglik(new.y, mean), 1e-9)


def test_new_coefficients_among_fitted_values_keep_the_coding(table):
    model, columns, new = al.models.linear_regression(), {"x": "~ center(t)"}, table.query("t > 6")
    params = model.fit(table, columns=columns).params
    x = model.simulate(params | {"beta": [0, 1]}, data=new, columns=columns, seed=0)["x"]
    close(x[:, 1], new.t - table.t.mean(), 1e-12)
    fit = model.fit(new, columns=columns, fixed={"sigma": params["sigma"]})
    close(fit.params["beta"], least_squares(new, "center(t)"), 1e-8)


def test_fitted_values_are_ordinary_arrays(table):
    beta, expected = LINEAR.fit(table, columns={"x": "~ t"}).params["beta"], least_squares(table, "t")
    assert repr(beta) == repr(np.array(beta))
    assert [type(found) for found in (beta.sum(), beta[0], beta @ beta, beta[::-1])] == [np.float64] * 3 + [np.ndarray]
    close(jax.jit(lambda params: 2 * params["beta"])({"beta": beta}), 2 * expected)
    close(pd.Series(beta), expected)
    close(pl.Series(beta).to_numpy(), expected)


def test_parameters_that_are_not_like_the_matrix_keep_the_coding_too(table):
    model = al.Model(lambda y, x, a, b: -0.5 * (y - a - b * x[1]) ** 2, {"a": al.real(), "b": al.real()})
    columns, new = {"x": "~ center(t)"}, table.query("t > 6")
    params, mean = model.fit(table, columns=columns).params, on_new_rows(table, "center(t)", new)[1]
    close(model.loglik(copy.deepcopy(params), new, columns=columns), -0.5 * ((new.y - mean) ** 2).sum(), 1e-9)
    close(jax.jit(lambda params: params["a"])(params), table.y.mean())


@pytest.mark.parametrize("terms", ["I(t - t.mean())", "I(center(t) * center(t))", "C(t > np.median(t))"])
def test_summaries_stay_those_of_the_fitted_rows(table, terms):
    columns, new = {"x": f"~ {terms}"}, table.t > 6
    mean = formulaic.model_matrix(terms, table).to_numpy(float) @ least_squares(table, terms)
    params = LINEAR.fit(table, columns=columns).params
    close(LINEAR.loglik(params, table[new], columns=columns), loglik(table.y[new], mean[new]), 1e-9)


def test_a_start_does_not_change_the_coding(table):
    params, new = LINEAR.fit(table, columns={"x": "~ center(t) + arm"}).params, table.query("t > 5 and arm != 'a'")
    for terms in ("center(t) + arm", "0 + u + k"):
        close(
            LINEAR.fit(new, columns={"x": f"~ {terms}"}, start=params).params["beta"], least_squares(new, terms), 1e-8
        )


def test_what_new_rows_cannot_be_coded_for(table):
    def evaluate(terms, rows, then=None):
        params = LINEAR.fit(table, columns={"x": f"~ {then or terms}"}).params
        return LINEAR.loglik(params, rows, columns={"x": f"~ {terms}"})

    with pytest.raises(ValueError, match="arm has 'z', which is not among its levels"):
        evaluate("arm", table.replace({"arm": {"a": "z"}}))
    with pytest.raises(ValueError, match="does not extend to new rows"):
        evaluate("t.rank()", table[:9])
    close(evaluate("t.rank()", table), loglik(table.y, on_new_rows(table, "t.rank()", table)[1]), 1e-9)
    with pytest.raises(ValueError, match=r"has the label 'center\(t\)', but beta has 'Intercept', 't'"):
        evaluate("t", table, then="center(t)")
    one, other = (LINEAR.fit(rows, columns={"x": "~ center(t)"}) for rows in (table[:40], table[40:]))
    with pytest.raises(ValueError, match=r"coded center\(t\) differently"):
        one.test(other.params)


def test_labels_that_a_start_function_returns_are_not_ignored(table):
    columns = {"x": ["t", "u"]}
    fitted = LINEAR.fit(table, columns={"x": ["u", "t"]}).params["beta"]
    for beta in (pd.Series({"u": 1.0, "t": 2.0}), {"u": 1.0, "t": 2.0}, fitted):
        with pytest.raises(ValueError, match="returned labelled values for beta"):
            LINEAR.fit(table, columns=columns, start=lambda y, beta=beta: {"beta": beta})


def test_estimates_whose_fit_kept_no_coding_are_refused(table):
    columns = {"x": "~ center(t)"}
    fit = LINEAR.fit({"y": table.y, "x": pd.DataFrame(formulaic.model_matrix(columns["x"], table))})
    with pytest.raises(ValueError, match=r"does not know how center\(t\) was coded"):
        LINEAR.loglik(fit.params, table[:9], columns=columns)
    close(LINEAR.loglik({"beta": np.array(fit.params["beta"])}, table, columns=columns), fit.loglik)


def test_estimates_that_are_rounded_or_stacked_keep_their_coding(table):
    columns, new = {"x": "~ center(t)"}, table[:9]
    beta = LINEAR.fit(table, columns=columns).params["beta"]
    expected = stats.norm.logpdf(new.y, beta[0] + beta[1] * (new.t - table.t.mean())).sum()
    median = np.median(np.stack([0 * beta, beta, 2 * beta]), 0)
    for same in (beta.round(12), np.round(beta, 12), beta.astype(float), beta[:], np.nan_to_num(beta), median):
        close(LINEAR.loglik({"beta": same}, new, columns=columns), expected)
