"""Slabs, memory-mapped files, several devices, the progress bar, and Dask."""

import importlib
import io
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from densities import assert_normal_fit, close, normal
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal

import autolik as al
from autolik._data.alignment import positions
from autolik._fitting import fit as fitting
from autolik._runner import progress

pytestmark = pytest.mark.optimised  # as in the workers' processes, whose every bit must agree with ours

ROWS = 20
NORMAL = al.Model(normal, {"mu": al.real(), "sigma": al.positive()})  # a shared one might hold unoptimised code
LINEAR = al.Model(lambda y, x, beta: -0.5 * (y - x @ beta) ** 2, {"beta": al.real(like="x")})


def assert_normal_fits(fits, xs):
    close(fits.params["mu"], xs.mean(-1), 1e-9)
    close(fits.crlb["mu"], xs.var(-1) / xs.shape[-1])


def assert_same(fits, expected):
    for name in ("cov", "loglik", "status", "n"):
        assert_array_equal(np.ravel(getattr(fits, name)), np.ravel(getattr(expected, name)))
    for name, values in expected.params.items():
        assert_array_equal(np.ravel(fits.params[name]), np.ravel(values))


@pytest.fixture
def xs(rng):
    return rng.normal(3, 2, size=(24, ROWS))


@pytest.fixture
def field(xs):
    coords = {"lat": [4.0, 3, 2, 1], "lon": np.arange(6), "height": 2, "year": ("time", np.arange(ROWS))}
    return xr.DataArray(xs.reshape(4, 6, ROWS), coords, ("lat", "lon", "time")).transpose("time", ...)


@pytest.fixture
def long(xs):
    """The rows of `xs`, with the groups interleaved."""
    return pd.DataFrame({"site": np.tile([f"s{i:02}" for i in range(len(xs))], ROWS), "x": xs.T.ravel()})


# One machine


def test_portions_keep_each_datasets_own_values(xs, monkeypatch):
    monkeypatch.setattr(fitting, "_PORTION_STATE", 150)  # one or two datasets
    mu, sigma = np.linspace(0, 1, len(xs)), np.r_[-1.0, np.ones(len(xs) - 1)]
    xs[5] = np.nan
    with pytest.warns(al.FitWarning, match="22 converged, 1 bad_start, 1 invalid_data"):
        fits = NORMAL.fit_many(xs, fixed={"mu": mu}, start={"sigma": sigma})
    expected = np.sqrt(((xs - mu[:, None]) ** 2).mean(1))
    np.testing.assert_allclose(fits.params["sigma"], np.r_[np.nan, expected[1:]], rtol=1e-9)


def test_working_memory_does_not_grow_with_the_batch(xs, monkeypatch):
    def beyond_results(count):
        tracemalloc.start()
        try:
            fits = NORMAL.fit_many(np.broadcast_to(xs[0], (count, ROWS)))
            kept, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert fits.converged.all()
        return peak - kept

    NORMAL.fit_many(xs)
    monkeypatch.setattr(fitting, "_PORTION_STATE", 10**6)
    # All at once, the solver's state would take some 300 bytes a dataset.
    assert beyond_results(200_000) - beyond_results(50_000) < 40 * 150_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_mapped_file_does_not_stay_in_memory(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("autolik._runner.run._MOST_MAPPED", 2**17)
    path, xs = tmp_path / "batch.npy", rng.normal(size=(100_000, ROWS))
    np.save(path, xs)
    mapped = np.load(path, mmap_mode="r")
    fits = NORMAL.fit_many(mapped)
    assert_normal_fits(fits, xs)
    resident_kb = Path("/proc/self/smaps").read_text().split(str(path))[1].split("Rss:")[1].split()[0]
    assert int(resident_kb) * 1024 < xs.nbytes / 4

    private = np.load(path, mmap_mode="c")
    private += 5
    assert_normal_fits(NORMAL.fit_many(private), xs + 5)
    assert_array_equal(private, xs + 5)


def test_work_spreads_over_devices():
    script = """if True:
        import jax, numpy as np, autolik as al
        seen, place = set(), jax.device_put
        jax.device_put = lambda value, device: seen.add(getattr(device, "id", None)) or place(value, device)
        model = al.Model(lambda x, mu: -((x - mu) ** 2), {"mu": al.real()})
        xs = np.random.default_rng(0).normal(size=(2000, 8))
        np.testing.assert_allclose(model.fit_many(xs).params["mu"], xs.mean(1), atol=1e-12)
        assert seen == {0, 1, 2}, seen
        seen.clear()
        with jax.default_device(jax.devices()[2]):
            np.testing.assert_allclose(model.fit_many(xs).params["mu"], xs.mean(1), atol=1e-12)
        assert seen == {2}, seen
        al._data.resident.HOST = None  # so that a JAX array stays where it is, as on an accelerator
        sharded = place(np.float32(xs[:999]), jax.NamedSharding(jax.make_mesh((3,), ("datasets",)), jax.P("datasets")))
        np.testing.assert_allclose(model.fit_many(sharded).params["mu"], xs[:999].mean(1), atol=1e-6)
    """
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("portion", [10**5, 10**9])
@pytest.mark.parametrize(
    ("place", "delay", "shown"),
    [("terminal", 0, True), ("notebook", 0, True), ("log", 0, False), ("terminal", 1e6, False)],
)
def test_progress_shows_only_for_long_jobs_that_are_watched(xs, monkeypatch, portion, place, delay, shown):
    stream = io.StringIO()
    stream.isatty = lambda: place == "terminal"
    shell = SimpleNamespace(kernel=None) if place == "notebook" else None
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", delay)
    monkeypatch.setattr(fitting, "_PORTION_STATE", portion)
    NORMAL.fit_many(np.tile(xs, (125, 1)))
    assert "/3.00k" in stream.getvalue() if shown else not stream.getvalue()


# Dask, on its local scheduler


def test_the_same_numbers_from_every_kind_of_data(xs, field, long):
    expected = NORMAL.fit_many(xs)
    assert_normal_fits(expected, xs)
    for data, options in [
        (long, {"by": "site"}),
        (pl.from_pandas(long), {"by": "site"}),
        (field, {"dim": "time"}),
        (da.from_array(xs, (7, 6)), {}),
        (da.from_array(xs, ((5, 0, 19), -1)), {}),
        (field.chunk(lat=3, lon=4), {"dim": "time"}),
        (field.chunk(time=7), {"dim": "time"}),
        (dd.from_pandas(long, 5), {"by": "site"}),
        (dd.from_pandas(long, 5).categorize("site"), {"by": "site"}),
    ]:
        assert_same(NORMAL.fit_many(data, **options), expected)


def test_uneven_groups_with_several_keys_from_dask(long):
    long = long.sample(frac=0.8, random_state=0).assign(region=lambda rows: rows.site > "s10").query("x > 1")
    fits = NORMAL.fit_many(dd.from_pandas(long, 4), by=["region", "site"])
    expected = long.groupby(["region", "site"]).x.mean()
    assert fits.index.tolist() == expected.index.tolist()
    close(fits.params["mu"], expected, 1e-9)


def test_both_zeros_are_one_key_and_an_index_is_a_key(xs):
    long = pd.DataFrame({"site": np.repeat([0.0, -0.0, 1.0], ROWS), "x": xs[:3].ravel()})
    for data in (dd.from_pandas(long, 7), dd.from_pandas(long.set_index("site"), 2)):
        close(NORMAL.fit_many(data, by="site").params["mu"], [xs[:2].mean(), xs[2].mean()], 1e-9)
        assert len(NORMAL.fit_many(data, by="site", lazy=True)) == 4


def test_threads_that_share_the_keys_all_find_their_groups():
    keys = pd.Index(np.random.default_rng(0).permutation(300_000))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda at: positions(keys, keys[at : at + 1], "data", "by"), range(0, len(keys), 50_000))
    assert_array_equal(np.concatenate(list(found)), range(0, len(keys), 50_000))


def test_one_dataset_from_dask(xs, long):
    assert_normal_fit(NORMAL.fit(dd.from_pandas(long, 3)), long.x)
    masked = da.ma.masked_greater(da.from_array(xs[0], 7), 4)
    assert_normal_fit(NORMAL.fit(masked, missing="drop"), xs[0][xs[0] <= 4])


def test_values_for_each_dataset_reach_their_blocks(xs, field, long):
    mu = np.linspace(0, 1, len(xs))
    expected = np.sqrt(((xs - mu[:, None]) ** 2).mean(1))
    on_grid = field[0].copy(data=mu.reshape(4, 6)).T.sortby("lat")
    by_site = pd.Series(mu, long.site.unique())[::-1]
    for data, options in [
        (da.from_array(xs, (23, -1)), {"fixed": {"mu": mu}}),
        (field.chunk(lat=3, lon=4), {"dim": "time", "fixed": {"mu": on_grid}}),
        (dd.from_pandas(long, 5), {"by": "site", "fixed": {"mu": by_site}}),
    ]:
        close(NORMAL.fit_many(data, **options).params["sigma"].ravel(), expected, 1e-9)
    table = NORMAL.fit_many(data, **options, lazy=True).compute().query("parameter == 'sigma'")
    close(table.sort_values("site").estimate, expected, 1e-9)


def test_a_dask_fit_allows_further_inference(xs, long):
    ratio = ROWS * np.log((xs**2).mean(1) / xs.var(1))
    long["half"] = np.arange(len(long)) < len(long) / 2
    error = abs(xs[:, : ROWS // 2].mean(1) - xs.mean(1))
    for data, by, cluster in [
        (da.from_array(xs, (7, -1)), None, np.arange(ROWS) < ROWS / 2),
        (dd.from_pandas(long, 5), "site", "half"),
    ]:
        fits = NORMAL.fit_many(data, by=by)
        close(fits[[9]].with_covariance("sandwich", cluster=cluster).se["mu"], error[9])
        close(fits.test({"mu": 0}, "lr").statistic, ratio, 1e-9)


def test_dask_fits_are_compared_only_on_one_response(xs, long):
    here = NORMAL.fit_many(xs)
    close(al.compare(here, NORMAL.fit_many(da.from_array(xs, (7, -1)))).aic[:, 1], here.aic)
    fits = NORMAL.fit_many(dd.from_pandas(long, 40), by="site")
    close(al.compare(here[5], fits[5]).aic, here.aic[5])
    for pair in [(here[5], fits[6]), (here, NORMAL.fit_many(da.from_array(2 * xs, (7, -1))))]:
        with pytest.raises(ValueError, match="different responses"):
            al.compare(*pair)


def test_bad_datasets_in_dask(xs, long):
    xs[8, 3] = xs[14:21] = np.nan
    with pytest.warns(al.FitWarning, match="16 converged, 8 invalid_data") as caught:
        fits = NORMAL.fit_many(da.from_array(xs, (7, -1)))
    assert len(caught) == 1
    assert "first in row 3" in fits.explain()
    with pytest.raises(ValueError, match="key 'site' has a missing label"):
        NORMAL.fit_many(dd.from_pandas(long.assign(site=long.site.where(long.index > 0)), 2), by="site")


def test_a_time_series_keeps_its_order_through_the_shuffle(xs, long):
    model = al.Model(lambda x, phi: -jnp.sum((x[1:] - phi * x[:-1]) ** 2) / 2, {"phi": al.real()}, joint=True)
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        fits = model.fit_many(dd.from_pandas(long, 40), by="site")  # more partitions than groups
    close(fits.params["phi"], (xs[:, 1:] * xs[:, :-1]).sum(1) / (xs[:, :-1] ** 2).sum(1), 1e-9)


def test_a_density_that_needs_booleans_is_traced_for_them(xs):
    model = al.Model(lambda x, low, mu: -((x - mu) ** 2) * ~low, {"mu": al.real()})
    x = da.from_array(xs, (12, -1))
    close(model.fit_many({"x": x, "low": x < 2}, start={"mu": 0}).params["mu"], xs.mean(1, where=xs >= 2))


def test_a_formula_has_one_coding_in_all_blocks(xs, long, field):
    arms = np.where(np.arange(ROWS) % 2, "a", np.where(np.arange(len(xs)) < 18, "b", "c")[:, None])
    fixed, contrast = {"beta[arm[T.b]]": 0}, xs[:, ::2].mean(1) - xs[:, 1::2].mean(1)
    on_grid = field.copy(data=arms.T.reshape(field.shape))
    for data, options in [
        (dd.from_pandas(long.assign(arm=arms.T.ravel()).sort_values("site"), 4), {"by": "site"}),
        (xr.Dataset({"x": field.chunk(lat=1), "arm": on_grid}), {"dim": "time"}),
    ]:
        with pytest.warns(al.FitWarning, match="6 converged, 18 singular"):
            fits = LINEAR.fit_many(data, columns={"y": "x", "x": "~ arm"}, fixed=fixed, **options)
        assert fits.names == ["beta[Intercept]", "beta[arm[T.b]]", "beta[arm[T.c]]"]
        close(fits.params["beta"].reshape(-1, 3)[18:, 2], contrast[18:], 1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"y": "x", "x": "~ center(x)"}}, "depends on all rows"),
        ({"columns": {"y": "x", "x": "~ I(x - x.mean())"}}, "depends on all rows"),
        ({"trace": True}, "trace=True does not work"),
        ({"by": None}, "by="),
        ({"weights": np.ones(480)}, "names of its columns"),
        ({"fixed": {"gamma": 1}, "lazy": True}, "fixed names 'gamma'"),
    ],
)
def test_what_dask_refuses(long, options, message):
    with pytest.raises(ValueError, match=message):
        LINEAR.fit_many(dd.from_pandas(long, 2), **{"by": "site", "columns": {"y": "x", "x": ["x"]}} | options)


def test_a_column_without_a_dataset_axis_is_not_taken_for_shared():
    with pytest.raises(ValueError, match=r"\(datasets, observations\).*'x' has \(4,\)"):
        LINEAR.fit_many({"y": da.ones((4, 4)), "x": np.ones(4)})


def test_a_lazy_fit_computes_nothing(field, long):
    def refuse(*args, **options):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        dataset = NORMAL.fit_many(field.chunk(lat=3), dim="time", lazy=True)
        table = NORMAL.fit_many(dd.from_pandas(long, 3), by="site", lazy=True)
    assert dataset.estimate.chunks == ((3, 1), (6,), (2,))
    assert list(table.columns) == ["site", "parameter", "estimate", "se", "crlb", "status"]


# Dask, on worker processes


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """A normal model, and a file to which each process adds its number whenever it traces that model."""
    log = tmp_path_factory.mktemp("traces") / "pids"

    def normal(x, mu, sigma):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return -0.5 * ((x - mu) / sigma) ** 2 - jnp.log(sigma) - 0.5 * np.log(2 * np.pi)

    return al.Model(normal, NORMAL.params), log


def test_each_worker_traces_the_model_once(client, traced, xs, long):
    model, log = traced
    assert_same(model.fit_many(da.from_array(xs, (2, -1))), NORMAL.fit_many(xs))
    assert_same(model.fit_many(dd.from_pandas(long, 6), by="site"), NORMAL.fit_many(xs))
    pids = list(map(int, log.read_text().split()))
    assert len(pids) == len(set(pids))
    assert set(pids) <= {os.getpid(), *client.run(os.getpid).values()}


INSTRUMENT = """
import jax

SHIFT, PENALTY, SIDE = 1.7e9, 0.0, 1.0

def density(x, mu):
    return -(((x + 1.7e9) - SHIFT - mu) ** 2) / 2

def series(x, mu):
    return jax.lax.scan(lambda total, one: (total + density(one, mu), None), 0.0, x)[0]

def prior(mu):
    return -PENALTY * mu**2

def start(x):
    return {"mu": SIDE * x.mean()}
"""


@pytest.mark.parametrize(("name", "joint"), [("SHIFT", False), ("SHIFT", True), ("PENALTY", False), ("SIDE", False)])
def test_workers_that_import_other_values_refuse(client, xs, long, tmp_path, monkeypatch, name, joint):
    (tmp_path / "instrument.py").write_text(INSTRUMENT)
    monkeypatch.syspath_prepend(tmp_path)
    client.run(lambda: sys.path.append(str(tmp_path)))
    module = importlib.import_module("instrument")
    options = {"log_prior": module.prior, "start": module.start, "joint": joint}
    model = al.Model(module.series if joint else module.density, {"mu": al.real()}, **options)
    data, by = (dd.from_pandas(long, 2), "site") if joint else (da.from_array(xs), None)
    if name == "SHIFT":
        close(model.fit_many(data, by=by).params["mu"], xs.mean(1), 1e-5)
    monkeypatch.setattr(module, name, getattr(module, name) + 1)
    for lazy in (False, True):
        with pytest.raises(ValueError, match="reads other values on a Dask worker"):
            dask.compute(model.fit_many(data, by=by, lazy=lazy))


@pytest.mark.filterwarnings("ignore:.*Zarr (V3 declaration|format 3)")
def test_lazy_results_go_to_files(client, traced, field, long, tmp_path):
    model, _ = traced
    model.fit_many(field.chunk(lat=3, lon=4), dim="time", lazy=True).to_zarr(tmp_path / "fits.zarr")
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "fits.zarr"), NORMAL.fit_many(field, dim="time").to_xarray())

    model.fit_many(dd.from_pandas(long, 40), by="site", lazy=True).to_parquet(tmp_path / "fits", write_index=False)
    table = pd.read_parquet(tmp_path / "fits").sort_values(["site", "parameter"], ignore_index=True)
    pd.testing.assert_frame_equal(
        table, NORMAL.fit_many(long, by="site").to_frame(), check_exact=True, check_dtype=False
    )


def test_killing_a_worker_changes_no_number(client, traced, xs, tmp_path):
    model, marker = traced[0], tmp_path / "killed"

    def die_once(block, block_id=None):
        if block_id[0] == 7 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    fits = model.fit_many(da.from_array(xs, (2, -1)).map_blocks(die_once, meta=xs[:0]))
    assert marker.exists()
    assert_same(fits, NORMAL.fit_many(xs))


def test_the_bound_leaves_out_a_prior_on_dask(rng):
    penalty = 50
    model = al.Model(lambda x, mu: -((x - mu) ** 2) / 2, {"mu": al.real()}, log_prior=lambda mu: -penalty * mu**2)
    fits = model.fit_many(da.from_array(rng.normal(size=(4, 10)), (2, 10)))
    close(fits.crlb["mu"], 0.1)
    penalty = 0  # the fits keep their own
    close(fits.test({"mu": 1}, "lr").statistic, 110 * (fits.params["mu"] - 1) ** 2)
