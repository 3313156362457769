"""Labels decide which dataset, parameter and row a value belongs to."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from densities import NORMAL, close

import autolik as al

LINEAR = al.Model(lambda y, x, beta: -0.5 * (y - x @ beta) ** 2, {"beta": al.real(like="x")}, response={"y": al.real()})
PAIR = al.Model(lambda y, x, beta: -0.5 * (y - x @ beta) ** 2, {"beta": al.real(2)})
SLOPE = al.Model(lambda y, t, b: -0.5 * (y - b * t) ** 2, {"b": al.real()})
MU = [10.0, 20, 30]


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(24, 3)), columns=["y", "a", "b"]).assign(
        site=np.tile([1, 2, 3], 8), pair=np.repeat(range(12), 2), w=rng.uniform(1, 2, 24)
    )


def held(frame, mu, by="site"):
    return NORMAL.fit_many(frame, by=by, columns={"x": "y"}, fixed={"mu": mu}).params["mu"]


def slope(y, t):
    return np.sum(np.asarray(y) * np.asarray(t), -1) / np.sum(np.asarray(t) ** 2, -1)


# Datasets


@pytest.mark.parametrize(
    "mu",
    [
        pd.Series(MU[::-1], range(3, 0, -1)),
        pd.Series([0, *MU], pd.RangeIndex(4, name="site")),
        pd.Series(MU[::-1], [3.0, 2.0, 1.0]),
        pd.Series(MU),
        {3: 30, 1: 10, 2: 20},
        xr.DataArray(MU[::-1], {"site": [3, 2, 1]}),
        xr.DataArray(MU[::-1], {"station": [3, 2, 1]}),
    ],
)
def test_values_for_each_group(frame, mu):
    close(held(frame, mu), MU, 1e-14)


def test_values_for_several_keys(frame):
    frame["late"] = frame.pair > 5
    mu = frame.groupby(["site", "late"]).a.mean()
    keys = {name: ("group", mu.index.get_level_values(name)) for name in mu.index.names}
    along = xr.DataArray(mu.to_numpy(), keys, "group")
    for given in (mu.to_xarray().T[::-1], along[::-1], mu[::-1].to_dict()):
        close(held(frame, given, ["site", "late"]), mu, 1e-14)
    close(held(frame, pd.Series(MU, pd.Index([1, 2, 3], name="site"))[::-1], ["site", "late"]), np.repeat(MU, 2))


def test_pandas_values_for_the_cells_of_a_grid(rng):
    grid = xr.DataArray(rng.normal(size=(3, 3, 9)), {"lat": [5, 6, 7], "lon": [1, 2, 3]}, ("lat", "lon", "time"))
    mu = grid[..., 0]
    unnamed = mu.to_pandas().rename_axis(index=None, columns=None)
    for given in (mu.to_series()[::-1].swaplevel(), mu.to_pandas().T[::-1], unnamed.T[::-1]):
        close(NORMAL.fit_many(grid, dim="time", fixed={"mu": given}).params["mu"], mu, 1e-14)
    close(NORMAL.fit_many(grid[0], dim="time", fixed={"mu": unnamed.iloc[0][::-1]}).params["mu"], mu[0], 1e-14)


def test_wide_frames_label_both_datasets_and_observations(rng):
    y = pd.DataFrame(rng.normal(size=(3, 5)), list("pqr"), list("abcde"))
    t = y + rng.normal(size=y.shape)
    close(SLOPE.fit_many({"y": y, "t": t.iloc[::-1, ::-1]}).params["b"], slope(y, t), 1e-9)
    close(SLOPE.fit_many({"y": y}, shared={"t": t.iloc[0][::-1]}).params["b"], slope(y, t.iloc[0]), 1e-9)
    fits = NORMAL.fit_many({"x": y}, fixed={"mu": pd.Series(MU, y.index)[::-1]})
    close(fits.params["mu"], MU, 1e-14)
    close(fits[1:].derive(lambda mu, c: mu - c, c=pd.Series([3, 2, 1], list("rqp"))).value, [18, 27], 1e-14)


def test_a_batch_of_parameter_values_is_paired_by_label(frame):
    mu, sigma = pd.Series([0.0, 1], ["p", "q"]), pd.Series([1.0, 3], ["p", "q"])
    expected = [np.sum(-0.5 * ((frame.y - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi))) for m, s in [(0, 1), (1, 3)]]
    close(NORMAL.loglik({"mu": mu, "sigma": sigma[::-1]}, frame.y), expected, 1e-12)
    close(NORMAL.loglik(pd.DataFrame({"mu": mu, "sigma": sigma}), frame.y), expected, 1e-12)


def test_estimators_take_labels(frame):
    fits, guess = NORMAL.fit_many(frame, by="site", columns={"x": "y"}), pd.Series(MU, [1, 2, 3])
    groups = frame.groupby("site").y
    close(al.estimators.shrinkage({"mu": guess[::-1]}, 0.5)(fits)["mu"], (guess + groups.mean()) / 2, 1e-9)
    chi2 = (8 * (groups.mean() - guess) ** 2 / groups.var(ddof=0)).sum()
    close(al.estimators.james_stein("mu", guess[::-1])(fits)["mu"], guess + (1 - 1 / chi2) * (groups.mean() - guess))


# A parameter's entries


@pytest.mark.parametrize(
    "beta",
    [
        pd.Series({"b": 100.0, "a": 1.0}),
        pd.Series({"beta[b]": 100.0, "beta[a]": 1.0}),
        pd.Series([1.0, 100.0]),
        {"b": 100, "a": 1},
        xr.DataArray([100, 1], {"term": ["b", "a"]}),
    ],
)
def test_labelled_coefficients(frame, beta):
    columns, residuals = {"x": ["a", "b"]}, frame.y - frame.a - 100 * frame.b
    close(LINEAR.fit(frame, columns=columns, fixed={"beta": beta}).params["beta"], [1, 100], 1e-14)
    close(LINEAR.loglik({"beta": beta}, frame, columns=columns), -0.5 * (residuals**2).sum(), 1e-12)
    for by in ("site", frame.pair > 5):  # also as many datasets as entries
        close(LINEAR.fit_many(frame, by=by, columns=columns, fixed={"beta": beta}).params["beta"][1], [1, 100], 1e-14)
    x = frame[["a", "b"]].to_numpy()
    miss = np.linalg.lstsq(x, frame.y)[0] - [1, 100]
    close(LINEAR.fit(frame, columns=columns).test({"beta": beta}).statistic, miss @ x.T @ x @ miss)


def test_labels_in_a_models_start_and_for_some_entries(frame):
    model = al.Model(LINEAR.logpdf, LINEAR.params, start={"beta": pd.Series({"b": 100.0, "a": 1.0})})
    close(model.fit(frame, columns={"x": ["a", "b"]}, trace=True).trace.params["beta"][0], [1, 100], 1e-14)
    for beta in ({"b": 2}, pd.Series({"b": 2})):
        fit = LINEAR.fit(frame, columns={"x": ["a", "b"]}, fixed={"beta": beta})
        close(fit.params["beta"], [slope(frame.y - 2 * frame.b, frame.a), 2], 1e-9)


def test_labels_along_both_the_batch_and_the_parameter(frame):
    beta = pd.DataFrame(np.arange(6.0).reshape(3, 2), pd.Index([1, 2, 3], name="site"), ["a", "b"])
    shuffled = beta.iloc[::-1, ::-1]
    for data, given in [
        (frame, shuffled),
        (frame, shuffled.T),
        (frame, xr.DataArray(shuffled).T),
        (frame, dict(shuffled.items())),
        (dd.from_pandas(frame, 2), shuffled),
    ]:
        close(LINEAR.fit_many(data, by="site", columns={"x": ["a", "b"]}, fixed={"beta": given}).params["beta"], beta)


def test_a_parameter_of_a_given_length_goes_by_the_datas_labels_or_by_number(frame):
    data = {"y": frame.y, "x": frame[["a", "b"]]}
    for beta in (pd.Series({"b": 100.0, "a": 1.0}), pd.Series([1.0, 100]).sort_values(ascending=False)):
        close(PAIR.fit(data, fixed={"beta": beta}).params["beta"], [1, 100], 1e-14)


@pytest.mark.parametrize("model", [LINEAR, PAIR])
def test_new_rows_with_their_columns_in_another_order(frame, model):
    fit = model.fit({"y": frame.y, "x": frame[["a", "b"]]})
    expected = -0.5 * np.linalg.lstsq(frame[["a", "b"]], frame.y)[1][0]
    close(model.loglik(fit.params, {"y": frame.y, "x": frame[["b", "a"]]}), expected, 1e-12)
    close(model.loglik(fit.params, frame, columns={"x": ["b", "a"]}), expected, 1e-12)
    close(model.fit(frame, columns={"x": ["b", "a"]}, fixed=fit.params).loglik, expected, 1e-12)
    with pytest.raises(ValueError, match=r"np\.array"):
        model.loglik(fit.params, frame, columns={"x": ["a", "w"]})


# Rows and covariates


def test_rows_are_paired_by_label(frame):
    shuffled, expected = frame.sample(frac=1, random_state=0), slope(frame.y, frame.a)
    close(SLOPE.fit({"y": frame.y, "t": shuffled.a}).params["b"], expected, 1e-9)
    close(SLOPE.fit({"y": frame.y.to_xarray(), "t": shuffled.a}).params["b"], expected, 1e-9)
    close(SLOPE.fit_many({"y": [frame.y, shuffled.y], "t": [shuffled.a, frame.a]}).params["b"], [expected] * 2, 1e-9)
    close(SLOPE.fit_many({"y": [frame.y, shuffled.y]}, shared={"t": frame.a}).params["b"], [expected] * 2, 1e-9)
    grid = xr.concat([frame.y.to_xarray()] * 2, "cell")
    close(SLOPE.fit_many(grid, dim="index", shared={"t": shuffled.a}).params["b"], [expected] * 2, 1e-9)
    twice = pd.concat([frame.assign(site=0), shuffled.assign(site=1)])
    close(SLOPE.fit_many(twice, by="site", shared={"t": frame.a}).params["b"], [expected] * 2, 1e-9)


def test_row_options_are_paired_by_label(frame):
    shuffled, some = frame.sample(frac=1, random_state=0), frame[frame.a > 0]
    close(NORMAL.fit(frame.y, weights=shuffled.w).params["mu"], np.average(frame.y, weights=frame.w), 1e-9)
    close(NORMAL.fit(some.y, frequency=frame.w).params["mu"], np.average(some.y, weights=some.w), 1e-9)
    close(NORMAL.fit_many(frame.y, by=shuffled.site).params["mu"], frame.groupby("site").y.mean(), 1e-9)
    close(NORMAL.fit(frame.y).with_covariance("sandwich", shuffled.pair).se["mu"], clustered(frame))


def test_covariates_of_a_grid_agree_even_if_the_response_has_no_coordinate(frame):
    y, t, w = (frame[name].to_xarray() for name in ("y", "a", "w"))
    fit = SLOPE.fit_many({"y": y.drop_vars("index"), "t": t}, dim="index", weights=w[::-1])
    close(fit.params["b"], np.sum(frame.w * frame.y * frame.a) / np.sum(frame.w * frame.a**2), 1e-9)


def test_the_columns_of_matrices_are_paired_by_label(frame):
    expected = np.linalg.lstsq(frame[["a", "b"]], frame.y)[0]
    for convert in (lambda rows: rows, pl.from_pandas):
        fits = LINEAR.fit_many([{"y": frame.y, "x": convert(frame[names])} for names in (["a", "b"], ["b", "a"])])
        assert fits.names == ["beta[a]", "beta[b]"]
        close(fits.params["beta"], [expected] * 2, 1e-9)
    model = al.Model(lambda y, t, b: -0.5 * ((y - b * t) ** 2).sum(), {"b": al.real()})
    close(model.fit({"y": 3 * frame[["a", "b"]], "t": frame[["b", "a"]]}).params["b"], 3, 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: held(f, pd.Series(MU, list("123"))), "'1', which no dataset has"),
        (lambda f: held(f, pd.Series(MU, [2, 3, 4])), "no value where 'site' is 1"),
        (lambda f: held(f, {1: 10, 2: 20}), "labels of all the datasets"),
        (lambda f: held(f.assign(site=pd.Categorical(f.site - 1, [2, 1, 0])), pd.Series(MU)), "rename_axis.*to_numpy"),
        (lambda f: LINEAR.loglik({"beta": pd.Series({"a": 1, "c": 2})}, f, columns={"x": ["a", "b"]}), "label 'c'"),
        (
            lambda f: PAIR.fit_many(
                f, by=f.a > 0, columns={"x": ["a", "b"]}, fixed={"beta": f.groupby(f.a > 0).y.mean()}
            ),
            "has the axes of the batch, but lacks those of beta",
        ),
        (lambda f: LINEAR.fit(f, columns={"x": {"a", "b"}}), "give a list of names"),
        (lambda f: SLOPE.fit({"y": f.y[1:], "t": f.y[:-1]}), "reindex.*to_numpy"),
        (lambda f: SLOPE.fit({"y": f.y, "t": f.a[::-1]}, weights=np.ones(24)), "weights has no labels"),
        (lambda f: NORMAL.fit(f.set_index("site").y, weights=f.set_index("site").w[::-1]), "comes twice"),
        (lambda f: LINEAR.fit_many({"y": [f.y] * 2, "x": [f[["a", "b"]], f[["a", "w"]]]}), "'a', 'w' in dataset 1"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(frame, call, message):
    with pytest.raises(ValueError, match=message):
        call(frame)


# Tables that change after the fit


def clustered(frame):
    totals = (frame.y - frame.y.mean()).groupby(frame.pair).sum() / len(frame)
    return np.sqrt(len(totals) / (len(totals) - 1) * (totals**2).sum())


def shuffle(columns):
    for column in columns:
        np.random.default_rng(0).shuffle(column)


@pytest.mark.parametrize("by", [None, "all"])
@pytest.mark.parametrize(
    ("convert", "edit"),
    [
        (pd.DataFrame.copy, lambda rows: rows.sort_values("a", inplace=True, ignore_index=True)),
        (pd.DataFrame.copy, lambda rows: rows.__setitem__("pair", rows.site)),
        (pd.DataFrame.copy, lambda rows: rows.iloc.__setitem__((0, 4), 7)),
        (pl.from_pandas, lambda rows: rows.replace_column(4, rows["site"].alias("pair"))),
        (lambda rows: {name: np.array(rows[name]) for name in rows}, lambda rows: shuffle(rows.values())),
        (lambda rows: {name: np.array(rows[name]) for name in rows}, lambda rows: shuffle([rows["pair"]])),
    ],
)
def test_clusters_of_a_table_that_has_changed_are_refused(frame, convert, edit, by):
    table, options = convert(frame.assign(all=0)), {"columns": {"x": "y"}}
    fit = NORMAL.fit_many(table, by=by, **options) if by else NORMAL.fit(table, **options)
    close(fit.with_covariance("sandwich", "pair").se["mu"], clustered(frame))
    edit(table)
    with pytest.raises(ValueError, match="changed"):
        fit.with_covariance("sandwich", "pair")


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        lambda columns: pd.DataFrame(columns, copy=False),
        lambda columns: xr.Dataset({name: ("row", values) for name, values in columns.items()}),
        lambda columns: np.rec.fromarrays(columns.values(), names=list(columns)),
    ],
)
def test_clusters_that_are_overwritten_in_a_large_table_are_refused(frame, convert, monkeypatch):
    monkeypatch.setattr("autolik._data.later._MOST_COPIED", 1)
    pair = np.array(frame.pair)
    table = convert({"x": np.array(frame.y), "pair": pair})
    fit = NORMAL.fit(table)
    close(fit.with_covariance("sandwich", "pair").se["mu"], clustered(frame))
    (table["pair"] if isinstance(table, np.ndarray) else pair)[:] = np.roll(pair, 1)
    for infer in (lambda: fit.with_covariance("sandwich", "pair"), lambda: fit.bootstrap(2, cluster="pair")):
        with pytest.raises(ValueError, match="changed"):
            infer()


def test_clusters_may_be_added_later_but_not_to_rows_that_have_moved(frame):
    table = frame.drop(columns="pair")
    fit = NORMAL.fit(table, columns={"x": "y"})
    table["pair"] = frame.pair
    close(fit.with_covariance("sandwich", "pair").se["mu"], clustered(frame))
    table.sort_values("a", inplace=True, ignore_index=True)
    with pytest.raises(ValueError, match="sorted"):
        fit.with_covariance("sandwich", table.pair)


def test_a_dask_frame_that_is_assigned_to_after_the_fit(frame):
    table = dd.from_pandas(frame.assign(all=0), 2)
    fits = NORMAL.fit_many(table, by="all", columns={"x": "y"})
    table["y"], table["pair"] = table.a, table.site
    close(fits.with_covariance("sandwich", "pair").se["mu"], clustered(frame))
