"""xarray data, with `dim=`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import xarray.indexes
from densities import NORMAL, assert_normal_fit, close
from numpy.testing import assert_array_equal

import autolik as al
from autolik._fitting import fit as fitting

LINE = al.Model(lambda y, t, a, b: -0.5 * (y - a - b * t) ** 2, {"a": al.real(), "b": al.real()})
LINEAR = al.Model(lambda y, x, beta: -0.5 * (y - x @ beta) ** 2, {"beta": al.real(like="x")})


@pytest.fixture
def field(rng):
    """A square raster, on which a transposition would pass any check of shapes."""
    coords = {
        "time": pd.date_range("2000", periods=20, freq="YS"),
        "y": ("y", [30.0, 20, 10], {"units": "degrees_north"}),
        "x": ["<i>", "b", "c"],
        "height": 2.0,
        "area": (("x", "y"), rng.uniform(size=(3, 3))),
        "year": ("time", np.arange(20)),
        "era": ("time", list("abcd") * 5),
    }
    return xr.DataArray(rng.normal(size=(20, 3, 3)), coords, ("time", "y", "x"), name="rain")


def slopes(y, t):
    return xr.cov(y, t, "time").transpose("y", "x") / t.var("time", ddof=1)


def test_results_lie_on_the_same_coordinates(field):
    fits = NORMAL.fit_many(field, dim="time")
    assert fits.params["mu"].shape == (3, 3)
    assert_normal_fit(fits[2, 0], field[:, 2, 0].values)
    for found in (fits, pickle.loads(pickle.dumps(fits))):
        dataset = found.to_xarray()
        xr.testing.assert_allclose(dataset.estimate.sel(parameter="mu", drop=True), field.mean("time"), rtol=1e-9)
        assert dataset.y.attrs == {"units": "degrees_north"}
        assert_array_equal(dataset["cov"], fits.cov)
        table = found.to_frame().query("parameter == 'sigma'").set_index(["y", "x"])
        close(table.estimate, field.std("time").to_series().loc[table.index], 1e-9)
    assert "&lt;i&gt;" in fits._repr_html_()
    assert "<i>" not in fits._repr_html_()


@pytest.mark.parametrize("which", [1, (slice(None), 2), ([2, 0], slice(1, None)), (0, 1)])
def test_a_selection_keeps_its_coordinates(field, which):
    found = NORMAL.fit_many(field, dim="time")[which].to_xarray()
    xr.testing.assert_allclose(found.estimate.sel(parameter="mu", drop=True), field.mean("time")[which], rtol=1e-9)


@pytest.mark.parametrize(
    ("arrange", "dim"),
    [
        (lambda field: field.transpose("x", "time", "y"), "time"),
        (lambda field: field.drop_vars(["x", "y", "time"]), "time"),
        (lambda field: field.stack(cell=["y", "x"]), "time"),
        (lambda field: field.coarsen(time=5).construct(time=("decade", "step")), ["step", "decade"]),
        (lambda field: field.isel(x=[0], y=[0]), "time"),
        (lambda field: field.isel(x=0, y=0), "time"),
    ],
    ids=["transposed", "unlabelled", "stacked", "two dimensions", "one cell", "no cells"],
)
def test_arrangements(field, arrange, dim):
    fits = NORMAL.fit_many(arrange(field), dim=dim)
    found = fits.to_xarray().estimate.sel(parameter="mu", drop=True)
    xr.testing.assert_allclose(found, arrange(field).mean(dim), rtol=1e-9)
    assert len(fits.to_frame()) == 2 * found.size


@pytest.mark.skipif(not hasattr(xr.indexes, "NDPointIndex"), reason="this xarray has no such index")
def test_a_curved_grid_with_an_index_of_points(field, rng):
    field = field.assign_coords({name: (("y", "x"), rng.random((3, 3))) for name in ("lat", "lon")})
    field = field.set_xindex(("lat", "lon"), xr.indexes.NDPointIndex)
    for data in (field, field.chunk(y=2)):
        fits = NORMAL.fit_many(data, dim="time", fixed={"sigma": field.std("time")})
        close(fits.to_xarray().estimate.sel(parameter="mu"), field.mean("time"), 1e-9)
        close(fits[1].to_frame().query("parameter == 'mu'").estimate, field.mean("time")[1], 1e-9)


def test_the_numbers_are_those_of_arrays(field):
    expected = NORMAL.fit_many(field.values.reshape(20, 9).T)
    assert_array_equal(NORMAL.fit_many(field, dim="time").cov.reshape(9, 2, 2), expected.cov)


def test_a_covariate_along_the_observations_is_shared(field):
    later = xr.DataArray(np.arange(-2, 23), {"time": pd.date_range("1998", periods=25, freq="YS")})[::-1]
    for data, options in [
        (field, {"columns": {"t": "year"}}),
        (field.rename(year="t"), {}),
        (field.to_dataset(), {"columns": {"y": "rain", "t": "year"}}),
        ({"y": field, "t": later}, {}),
        (field, {"shared": {"t": later}}),
        (field, {"shared": {"t": np.arange(20)}}),
        ({"y": field, "t": field.year.broadcast_like(field)}, {}),
    ]:
        fits = LINE.fit_many(data, dim="time", **options)
        close(fits.params["b"], slopes(field, field.year), 1e-9)
        assert list(fits._problem.batch.shared) == ["t"]


def test_covariates_are_aligned_by_name_and_coordinate(field, rng):
    other = field.copy(data=rng.normal(size=field.shape))
    for t in (other, other.isel(x=0, drop=True)):
        fits = LINE.fit_many({"y": field, "t": t.T.sortby("y").sortby("time", ascending=False)}, dim="time")
        close(fits.params["b"], slopes(field, t).transpose("y", "x"), 1e-9)
    fits = LINE.fit_many(field, dim="time", columns={"t": "area"}, fixed={"a": 0})
    close(fits.params["b"], field.mean("time") / field.area, 1e-9)


def test_vectors_of_covariates_are_labelled(field):
    design = xr.concat([xr.ones_like(field.year), field.year], pd.Index(["one", "trend"], name="term"))
    for data, columns, names in [
        ({"y": field, "x": design}, None, ["beta[one]", "beta[trend]"]),
        (field, {"x": "~ year"}, ["beta[Intercept]", "beta[year]"]),
        (field.to_dataset().assign(one=1), {"y": "rain", "x": ["one", "year"]}, ["beta[one]", "beta[year]"]),
    ]:
        fits = LINEAR.fit_many(data, dim="time", columns=columns)
        assert fits.names == names
        close(fits.params["beta"][..., 1], slopes(field, field.year), 1e-9)


def test_values_for_each_cell_come_in_any_order(field):
    fits, mean, variance = NORMAL.fit_many(field, dim="time"), field.mean("time"), field.var("time")
    for value in (field.area.sortby("y"), field.y / 10):
        held = NORMAL.fit_many(field, dim="time", fixed={"mu": value}, start={"sigma": value})
        offset = (mean - value).reindex_like(mean).transpose("y", "x")
        close(held.params["sigma"], np.sqrt(variance + offset**2), 1e-9)
        close(fits.test({"mu": value}).statistic, 20 * offset**2 / variance)
    derived = fits.derive(lambda mu, area: mu * area, area=field.area).to_xarray()
    xr.testing.assert_allclose(derived.value, mean * field.area, rtol=1e-9)


def test_weights_and_clusters(field):
    weights = (1 + field.year * field.area).T
    fits = NORMAL.fit_many(field, dim="time", weights=weights)
    mean = field.weighted(weights).mean("time")
    close(fits.params["mu"], mean, 1e-9)
    totals = ((field - mean) * weights / weights.sum("time")).groupby("era").sum()
    for cluster in ("era", field.era[::-1], field.era.values):
        close(fits.with_covariance("sandwich", cluster=cluster).se["mu"], np.sqrt(4 / 3 * (totals**2).sum("era")))


def test_the_sea_never_reaches_the_solver(field, monkeypatch):
    field = field.where(field.y == 20)
    field[0, 1, 0] = np.nan
    fit_from, searched = fitting.fit_from, []

    def spy(sample, *args, **options):
        searched.append(len(sample.batch))
        return fit_from(sample, *args, **options)

    monkeypatch.setattr(fitting, "fit_from", spy)
    with pytest.warns(al.FitWarning, match="3 converged, 6 invalid_data"):
        fits = NORMAL.fit_many(field, dim="time", missing="drop", start={"mu": field.mean("time")})
    close(fits.params["mu"][1], field[:, 1].mean("time"), 1e-9)
    assert np.isnan(fits.params["mu"][[0, 2]]).all()
    assert_array_equal(fits.n, field.count("time"))
    with pytest.warns(al.FitWarning, match="9 fits: 9 invalid_data"):
        NORMAL.fit_many(field * np.nan, dim="time")
    assert searched == [3]


def test_a_broadcast_array_is_shared(rng):
    y, t = rng.normal(size=(4, 20)), np.arange(20.0)
    fits = LINE.fit_many({"y": y, "t": np.broadcast_to(t, y.shape)})
    assert list(fits._problem.batch.shared) == ["t"]
    close(fits.params["b"], np.polyfit(t, y.T, 1)[0], 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda field: NORMAL.fit_many(field), "say with dim="),
        (lambda field: NORMAL.fit_many(field, dim="day"), "with the dimension 'day'"),
        (lambda field: NORMAL.fit_many(field.values, dim="time"), "needs xarray data"),
        (lambda field: NORMAL.fit_many(field, dim="time", by="x"), "not both"),
        (lambda field: NORMAL.fit_many(field.to_dataset(), dim="time"), "only a coordinate.*'x': 'rain'"),
        (lambda field: NORMAL.fit_many(field, dim="time", fixed={"mu": field.area[1:]}), "no value where 'x' is <i>"),
        (lambda field: LINE.fit_many({"y": field, "t": field.year[1:]}, dim="time"), "'t' has no value where 'time'"),
        (lambda field: LINE.fit_many(field, dim="time", columns={"t": "time"}), "'time' holds dates"),
        (lambda field: LINE.fit_many({"y": field, "t": xr.DataArray([1, 2], dims="time")}, dim="time"), "length 2"),
    ],
)
def test_messages(field, call, message):
    with pytest.raises(ValueError, match=message):
        call(field)
