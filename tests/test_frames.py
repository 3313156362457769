"""Dataframes of each library: groups, column types, `columns=` and formulas."""

import pickle
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from densities import LOGISTIC, NORMAL, assert_normal_fit, close
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import autolik as al

LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas, "arrow": pa.table}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)
LINEAR = al.Model(lambda y, x, beta: -0.5 * (y - x @ beta) ** 2, {"beta": al.real(like="x")})
X = np.array([1.5, 7, 12.25, 3, 6, 9])


@pytest.fixture
def long(rng):
    """Shuffled rows of three sites, with two years each and 17 to 60 rows in every group."""
    keys = [(site, year) for site in ("north", "east", "<b>") for year in (2021, 2020)]
    frame = pd.DataFrame(keys, columns=["site", "year"]).loc[np.repeat(range(6), [17, 30, 25, 19, 40, 22])]
    frame = frame.sample(frac=1, random_state=1, ignore_index=True)
    size = len(frame)
    return frame.assign(
        x=rng.normal(size=size),
        y=rng.normal(size=size),
        count=rng.integers(1, 4, size),
        arm=rng.choice(["a", "b", "c"], size),
    )


def least_squares(formula, frame):
    return smf.ols(formula, frame).fit().params


def assert_coefficients(fit, expected):
    """By label, since Patsy puts categories first."""
    assert sorted(fit.names) == sorted(f"beta[{name}]" for name in expected.index)
    close(fit.params["beta"], [expected[name[5:-1]] for name in fit.names], 1e-8)


# Groups


@each_library
@pytest.mark.parametrize("by", ["site", ["site"], ["year", "site"]])
def test_groups_are_fitted_in_the_order_of_their_keys(long, convert, by):
    fits, groups = NORMAL.fit_many(convert(long), by=by), long.groupby(by)
    assert fits.index.tolist() == groups.size().index.tolist()
    for fit, (_, rows) in zip(fits, groups, strict=True):
        assert_normal_fit(fit, rows.x)


@each_library
def test_every_library_gives_the_numbers_of_arrays(long, convert):
    expected = NORMAL.fit_many([rows.x.to_numpy() for _, rows in long.groupby("site")])
    fits = NORMAL.fit_many(convert(long), by="site")
    assert_array_equal(fits.cov, expected.cov)
    assert_array_equal(fits.params["mu"], expected.params["mu"])


@each_library
@pytest.mark.parametrize(
    "labels",
    [
        [2**62, -(2**62), 0],
        np.array([2**64 - 1, 0, 5], np.uint64),
        np.array([127, -128, 0], np.int8),
        [0.5, -1.0, np.inf],
        [True, False, True],
        pd.Categorical(["b", "c", "a"], ["c", "unused", "b", "a"], ordered=True),
        pd.to_datetime(["2021-01-01", "2020-01-01", "2022-01-01"]),
        pd.to_datetime(["2021-01-01", "2020-01-01", "2022-01-01"]).tz_localize("Asia/Tokyo"),
    ],
    ids=["huge", "unsigned", "narrow", "float", "boolean", "categorical", "date", "zoned"],
)
def test_keys_of_any_type(convert, labels):
    frame = pd.DataFrame({"key": pd.Series(labels).iloc[np.tile([0, 1, 2], 20)].array, "x": np.arange(60.0) ** 2})
    fits = NORMAL.fit_many(convert(frame), by="key")
    expected = frame.groupby("key", observed=True).x.mean()
    assert len(fits) == len(expected)
    close(fits.params["mu"], [expected.loc[label] for label in fits.index], 1e-9)


MOMENTS = np.array([1, 2, 0] * 2, "m8[ns]")
WORDS = ["b", "c", "a"] * 2
ARROW_KEYS = {
    "view": pa.array(WORDS, pa.string_view()),
    "dictionary": pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:2], WORDS[2:])]),
    "dictionary of views": pa.DictionaryArray.from_arrays([1, 2, 0] * 2, pa.array(list("abc"), pa.string_view())),
    "nanoseconds": pa.array(np.datetime64("2020") + MOMENTS),
    "zoned nanoseconds": pa.array(np.datetime64("2020") + MOMENTS, pa.timestamp("ns", "Asia/Tokyo")),
    "milliseconds": pa.array([1, 2, 0] * 2, pa.timestamp("ms")),
    "durations": pa.array(MOMENTS),
    "long decimals": pa.array([Decimal(10**20 + last) for last in [1, 2, 0] * 2]),
    "zeros": pa.array([0.0, 1, -1, -0.0, 1, -1]),
}


@pytest.mark.parametrize("key", ARROW_KEYS.values(), ids=ARROW_KEYS)
def test_keys_of_arrows_types(key):
    table = pa.table({"key": key, "x": X})
    for data in (table, pl.from_arrow(table), table.to_pandas(types_mapper=pd.ArrowDtype)):
        fits = NORMAL.fit_many(data, by="key")
        close(fits.params["mu"], X.reshape(2, 3).mean(0)[[2, 0, 1]], 1e-9)
        assert fits.to_frame().key.nunique() == 3


def test_other_forms_of_table_and_key(long):
    means = long.groupby("site").x.mean()
    for data, by in [
        (pl.from_pandas(long).lazy(), "site"),
        (pa.record_batch(long), "site"),
        ({name: long[name].to_numpy() for name in long}, "site"),
        (long.sort_values("site"), "site"),
        (long.x, long.site),
        (long, long.site.tolist()),
        (long, long.columns[:1]),
        (long, long[["site"]]),
        (long, ["site", np.ones(len(long))]),
        ((rows for _, rows in long.groupby("site")), None),
        (long.set_index(["year", "site"]), "site"),
    ]:
        close(NORMAL.fit_many(data, by=by).params["mu"], means, 1e-9)


@each_library
def test_row_options_follow_the_unsorted_rows(long, convert):
    groups = [rows for _, rows in long.groupby("site")]
    for count in ("count", long["count"].to_numpy()):
        for fit, rows in zip(NORMAL.fit_many(convert(long), by="site", frequency=count), groups, strict=True):
            assert_normal_fit(fit, np.repeat(rows.x, rows["count"]))

    fits = NORMAL.fit_many(convert(long), by="site", weights="count")
    means = [np.average(rows.x, weights=rows["count"]) for rows in groups]
    totals = [
        ((r.x - mean) * r["count"] / r["count"].sum()).groupby(r.arm).sum()
        for r, mean in zip(groups, means, strict=True)
    ]
    expected = np.sqrt([1.5 * (total**2).sum() for total in totals])
    for cluster in ("arm", long.arm.to_numpy(), long.arm.tolist()):
        close(fits.with_covariance("sandwich", cluster=cluster).se["mu"], expected)
    close(fits[[2, 0]].with_covariance("sandwich", cluster="arm").se["mu"], expected[[2, 0]])


@pytest.mark.parametrize("by", ["site", ["site", "year"]])
def test_values_for_each_group_go_by_label_or_by_position(long, by):
    centres = long.groupby(by).y.mean()
    spread = np.sqrt(
        ((long.x - long.groupby(by).y.transform("mean")) ** 2).groupby([long[key] for key in np.atleast_1d(by)]).mean()
    )
    backwards = centres[::-1] if by == "site" else centres[::-1].swaplevel()
    for given in (centres.to_numpy(), centres.reset_index(drop=True), backwards):
        close(NORMAL.fit_many(long, by=by, fixed={"mu": given}).params["sigma"], spread, 1e-9)
    fits, rows = NORMAL.fit_many(long, by=by), long.groupby(by).x
    close(fits.test({"mu": backwards}).statistic, (rows.mean() - centres) ** 2 / rows.var(ddof=0) * rows.size())
    with pytest.raises(ValueError, match=r"fixed\['mu'\] has no value where .*<b>"):
        NORMAL.fit_many(long, by=by, fixed={"mu": centres[1:]})


def test_a_group_without_data_costs_the_others_nothing(long):
    long.loc[long.site == "east", "x"] = np.nan
    with pytest.warns(al.FitWarning, match="2 converged, 1 invalid_data"):
        fits = NORMAL.fit_many(long, by="site")
    assert_normal_fit(fits[2], long.x[long.site == "north"])
    assert "'x' has a missing value" in fits[1].explain()


def test_results_keep_their_keys(long):
    fits = pickle.loads(pickle.dumps(NORMAL.fit_many(long.rename(columns={"year": "n"}), by=["site", "n"])))
    means = long.groupby(["site", "year"]).x.mean()
    close(fits.to_frame().query("parameter == 'mu'").set_index(["site", "n"]).estimate.loc[means.index], means, 1e-9)
    dataset = fits.to_xarray()
    assert list(zip(dataset.site.values, dataset.n_.values, strict=True)) == list(means.index)
    assert_array_equal(dataset.n, long.groupby(["site", "year"]).size())
    for shown in (fits, fits.test({"mu": 0})):
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()


# Column types

DECIMALS = [*map(Decimal, map(str, X)), None]
WITH_A_GAP = {
    "pandas nullable": pd.DataFrame({"x": pd.array([*X, None], "Float64")}),
    "pandas categorical": pd.DataFrame({"x": pd.Categorical([*X, None])}),
    "pandas decimal": pd.DataFrame({"x": DECIMALS}),
    "pandas on arrow": pd.DataFrame({"x": pd.array(DECIMALS, pd.ArrowDtype(pa.decimal128(6, 2)))}),
    "polars nullable": pl.DataFrame({"x": [*X, None]}),
    "polars decimal": pl.DataFrame({"x": DECIMALS}),
    "arrow decimal": pa.table({"x": DECIMALS}),
    "arrow dictionary": pa.table({"x": pa.array([*X, None]).dictionary_encode()}),
}


@pytest.mark.parametrize("frame", WITH_A_GAP.values(), ids=WITH_A_GAP)
def test_columns_with_a_null(frame):
    assert_normal_fit(NORMAL.fit(frame, missing="drop"), X)
    with pytest.raises(ValueError, match=r"'x' has a missing value.*row 6"):
        NORMAL.fit(frame)


@each_library
@pytest.mark.parametrize("dtype", ["boolean", "Int8"])
def test_nullable_booleans_and_integers(convert, dtype):
    frame = pd.DataFrame({"x": pd.array([True, False, None, True], dtype)})
    assert_normal_fit(NORMAL.fit(convert(frame), missing="drop"), [1, 0, 1])


@each_library
@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["a", "b", None], {"columns": {"x": "bad"}}, "'bad' holds text"),
        (pd.Categorical(["a", "b", "a"]), {"columns": {"x": ["x", "bad"]}}, "'bad' holds text"),
        (pd.to_datetime(["2020-01-01", None, "2020-01-02"]), {"columns": {"x": "bad"}}, "'bad' holds dates"),
        ([date(2020, 1, 1)] * 3, {"frequency": "bad"}, "'bad' holds (a date|dates)"),
        (pd.to_datetime(["2020-01-01"] * 3), {"columns": {"x": "~ bad"}}, "'bad'.* holds dates"),
        (["a", None, "b"], {"by": "bad"}, "key 'bad' has a missing label"),
        (pd.Categorical(["a", None, "b"]), {"by": ["key", "bad"]}, "key 'bad' has a missing label"),
        ([1, np.nan, 2], {"by": "bad"}, "key 'bad' has a missing label"),
        (1, {"by": "other"}, "by names 'other'.*'key'"),
        (1, {"by": None}, "by="),
        (1, {"weights": np.ones(2)}, "weights has 2 rows"),
        (1, {"columns": {"z": "bad"}}, "columns must map some of 'x'"),
        (1, {"columns": {"x": "~ bad + other"}}, r"columns\['x'\] names 'other'"),
        (1, {"columns": {"x": "x ~ bad"}}, "only a right-hand side"),
        (1, {"columns": {"x": "~ bad +* x"}}, "cannot use the formula"),
        (1, {"lazy": True}, "needs .*Dask"),
    ],
)
def test_messages_name_the_column(convert, values, options, message):
    frame = convert(pd.DataFrame({"key": 1, "x": [1.0, 2, 4], "bad": values}))
    with pytest.raises(ValueError, match=message):
        NORMAL.fit_many(frame, **{"by": "key"} | options)


def test_a_name_may_come_twice_if_it_is_not_used():
    names = ["x", "note", "note"]
    for table in (pd.DataFrame(np.c_[X, X, X], columns=names), pa.table([X, X, X], names=names)):
        assert_normal_fit(NORMAL.fit(table), X)
        with pytest.raises(ValueError, match="several columns named 'note'"):
            NORMAL.fit(table, columns={"x": "note"})


# columns=


@each_library
def test_other_names_and_lists_of_names(long, convert):
    fit = LINEAR.fit(convert(long.assign(one=True)), columns={"y": "x", "x": ["y", "count", "one"]})
    assert fit.names == ["beta[y]", "beta[count]", "beta[one]"]
    close(fit.params["beta"], least_squares("x ~ y + count", long)[["y", "count", "Intercept"]], 1e-8)


def test_matrices_as_tables_and_as_columns_of_vectors(long):
    frame = pl.from_pandas(long).cast({pl.Int64: pl.Float64})
    expected = least_squares("y ~ 0 + x + count + year", long)
    assert_coefficients(LINEAR.fit({"y": frame["y"], "x": frame.select("x", "count", "year").to_arrow()}), expected)
    matrix = long[["x", "count", "year"]]
    for x in (csr_array(matrix.to_numpy()), matrix.to_records(index=False), pl.from_pandas(matrix).lazy()):
        close(LINEAR.fit({"y": long.y, "x": x}).params["beta"], expected, 1e-8)
    for join in (pl.concat_list, pl.concat_arr):
        close(LINEAR.fit(frame.select("y", x=join("x", "count", "year"))).params["beta"], expected, 1e-8)


@each_library
@pytest.mark.parametrize("terms", ["x + C(year)", "arm", "center(x) + np.log(count)", "x:C(year)"])
def test_formulas(long, convert, terms):
    fit = LINEAR.fit(convert(long), columns={"x": f"~ {terms}"})
    assert_coefficients(fit, least_squares(f"y ~ {terms}", long))


def test_products_of_small_integers_do_not_wrap_around(long):
    long["age"] = 40 * long["count"]
    fit = LINEAR.fit(long.astype({"age": np.int8}), columns={"x": "~ age + I(age ** 2)"})
    assert_coefficients(fit, least_squares("y ~ age + I(age ** 2)", long))


def test_a_formula_keeps_the_order_of_categories_and_reads_decimals_as_numbers(long):
    long["arm"] = pd.Categorical(long.arm, ["unused", "c", "b", "a"])
    expected = least_squares("y ~ arm", long.assign(arm=long.arm.cat.remove_unused_categories()))
    assert_coefficients(LINEAR.fit(long, columns={"x": "~ arm"}), expected)
    enum = pl.from_pandas(long).cast({"arm": pl.String}).cast({"arm": pl.Enum(long.arm.cat.categories)})
    assert_coefficients(LINEAR.fit(enum, columns={"x": "~ arm"}), expected)
    fit = LINEAR.fit(long.assign(count=long["count"].map(Decimal)), columns={"x": "~ count + x"})
    assert_coefficients(fit, least_squares("y ~ count + x", long))


@each_library
@pytest.mark.parametrize(("name", "terms"), [("year", "C(year)"), ("arm", "arm"), ("x", "center(x) + count")])
def test_a_formula_drops_no_row_unasked(long, convert, name, terms):
    expected = least_squares(f"y ~ {terms}", long.drop(index=5))
    long = long.astype({"year": "Int16"})
    long.loc[5, name] = None
    with pytest.raises(ValueError, match=r"missing value.*row 5"):
        LINEAR.fit(convert(long), columns={"x": f"~ {terms}"})
    fit = LINEAR.fit(convert(long), columns={"x": f"~ {terms}"}, missing="drop")
    assert fit.n == len(long) - 1
    assert_coefficients(fit, expected)


def test_every_group_has_the_same_coding(long):
    long = long[(long.site != "east") | (long.arm != "b")]
    groups = [rows for _, rows in long.groupby("site")]
    for data, by in [(long, "site"), (groups, None)]:
        fits = LINEAR.fit_many(data, by=by, columns={"x": "~ arm"}, fixed={"beta[arm[T.b]]": 0.5})
        assert fits.names == ["beta[Intercept]", "beta[arm[T.b]]", "beta[arm[T.c]]"]
        for fit, rows in zip(fits, groups, strict=True):
            expected = least_squares("I(y - 0.5 * (arm == 'b')) ~ I(1.0 * (arm == 'c'))", rows)
            close(fit.params["beta"][[0, 2]], expected, 1e-8)


def test_a_formula_on_shared_columns(long, rng):
    ys = rng.normal(size=(2, len(long)))
    for fit, y in zip(LINEAR.fit_many(ys, shared=long.drop(columns="y"), columns={"x": "~ arm"}), ys, strict=True):
        assert_coefficients(fit, least_squares("y ~ arm", long.assign(y=y)))


def test_columns_wherever_data_are_taken(long):
    frame, columns = long.assign(hit=long.y > 0), {"y": "hit", "x": "~ arm"}
    reference, beta = smf.logit("I(1 * hit) ~ arm", frame), np.array([0.2, -0.3, 0.4])
    close(LOGISTIC.loglik({"beta": beta}, frame, columns=columns), reference.loglike(beta), 1e-12)
    close(LOGISTIC.score({"beta": beta}, frame, columns=columns)["beta"], reference.score(beta), 1e-12)
    close(LOGISTIC.information({"beta": beta}, frame, columns=columns), -reference.hessian(beta), 1e-12)
    by_label = dict(zip(["beta[Intercept]", "beta[arm[T.b]]", "beta[arm[T.c]]"], beta, strict=True))
    bounds = al.models.logistic_regression().crlb(by_label, data=long[["arm"]], columns={"x": "~ arm"})
    close(bounds["beta"], np.diag(np.linalg.inv(-reference.hessian(beta))), 1e-9)


def test_optional_libraries_are_imported_only_when_used():
    script = """if True:
        import sys, numpy as np, autolik as al
        model = al.Model(lambda x, mu: -((x - mu) ** 2), {"mu": al.real()})
        print(model.fit_many({"v": np.arange(4), "k": np.array([1, 2, 1, 2])}, by="k", columns={"x": "v"}))
        optional = {"pandas", "polars", "pyarrow", "formulaic", "xarray", "dask", "distributed", "matplotlib"}
        sys.exit(", ".join(optional & set(sys.modules)) or None)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
