"""Saved and pickled fits, those of version 0.2.0 among them, open with all their numbers and labels."""

import copy
import datetime as dt
import enum
import io
import json
import os
import pickle
import pickletools
import subprocess
import sys
import uuid
import zipfile
from dataclasses import fields, replace
from decimal import Decimal
from fractions import Fraction
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import dateutil.tz
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import autolik as al
from autolik._data.axes import Axes
from autolik._fitting.estimates import Grouped, Status
from autolik._storage import state

FOLDER = Path(__file__).parent / "stored"
NUMBERS = json.loads((FOLDER / "numbers.json").read_text())


def line(y, x, beta, sigma):
    return -0.5 * ((y - x @ beta) / sigma) ** 2 - jnp.log(sigma)


PARAMS = {"beta": al.real(like="x"), "sigma": al.positive()}
LINE, COLUMNS = al.Model(line, PARAMS), {"x": "~ center(age) + poly(dose, 2) + I(age / age.max() * dose) + C(race)"}
ROWS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "y": np.sin(ROWS**2),
        "age": 20.0 + ROWS * 7 % 31,
        "dose": ROWS * 5 % 11 / 10,
        "race": np.array(list("abc"))[ROWS % 3],
        "site": np.array(["north", "south"])[ROWS // 30],
    }
)
START = {"beta": np.zeros(7), "sigma": 1.0}


@cache
def fitted():
    """It has something in each stored field. `stored/format1.fit` is this, saved."""
    return LINE.fit_many(TABLE, by="site", columns=COLUMNS, start=START, trace=True).with_covariance("sandwich")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit"


def saved(fit, path):
    fit.save(path)
    return al.load(path)


def pickled(fit, path, protocol=None):
    path.write_bytes(pickle.dumps(fit, protocol))
    return al.load(path)


def assert_same(found, wanted):
    """In type too, at every depth."""
    assert type(found) is type(wanted)
    if isinstance(wanted, xr.DataArray):
        assert_same(*([(name, c.dtype, c.attrs) for name, c in grid.coords.items()] for grid in (found, wanted)))
        xr.testing.assert_identical(found, wanted)
        assert set(found.xindexes) == set(wanted.xindexes)
        assert_same(dict(found.indexes), dict(wanted.indexes))
    elif isinstance(wanted, pd.Index):
        assert_same([found.dtype, [*found.names], found.tolist()], [wanted.dtype, [*wanted.names], wanted.tolist()])
    elif isinstance(wanted, np.ndarray):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert_same(found.tolist(), wanted.tolist())
    elif isinstance(wanted, dict):
        assert_same(list(found.items()), list(wanted.items()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair)
    else:
        assert repr(found) == repr(wanted)


# Version 0.2.0


@pytest.mark.parametrize("name", NUMBERS)
def test_a_released_pickle_keeps_every_number(name, path):
    fit, expected = al.load(FOLDER / f"{name}.pickle"), dict(NUMBERS[name])
    stored, shown = (pd.read_csv(io.StringIO(text)) for text in (expected.pop("frame"), fit.to_frame().to_csv()))
    pd.testing.assert_frame_equal(shown, stored, rtol=1e-10)
    for field in ("names", "status"):
        assert_array_equal(getattr(fit, field), expected.pop(field))
    for field, value in expected.items():
        found = getattr(fit, field)
        pairs = [(found[key], value[key]) for key in value] if isinstance(value, dict) else [(found, value)]
        for number, wanted in pairs:
            assert_allclose(number, np.array(wanted, float), rtol=1e-14)
    assert str(fit) and fit.explain() and fit.ci()
    assert_same(saved(fit, path).__getstate__(), fit.__getstate__())


def test_a_released_pickle_of_several_fits_in_the_first_protocol():
    found = al.load(FOLDER / "several.pickle")
    fit, (batch,) = found["ordered"], found["zoned"]
    assert found["note"] == "text" and type(found["zoned"]) is tuple
    assert fit._layout.domains == (al.ordered(2),)
    assert_allclose([fit.params["mu"], fit.trace.params["mu"][-1]], [[1, 4]] * 2, rtol=1e-6)
    assert_allclose(fit.with_covariance("observed").se["mu"], [3**-0.5] * 2)
    assert batch.index.tolist() == [(pd.Timestamp("2020-01-01", tz="Europe/Paris"), Decimal("1.5"))]


# What is kept


def test_format_1_opens_for_ever():
    fit = al.load(FOLDER / "format1.fit", LINE, COLUMNS)
    pd.testing.assert_frame_equal(fit.to_frame(), fitted().to_frame(), rtol=1e-6)
    assert_allclose(fit.with_covariance("observed").cov, fitted().with_covariance("observed").cov, atol=1e-6)
    assert_allclose(fit.trace.loglik[:, -1], fit.loglik)
    assert_allclose(LINE.loglik(fit[0].params, TABLE[:30], columns=COLUMNS), fit.loglik[0])
    assert "same response" not in str(al.compare(fit, fitted()))


def test_every_field_and_status_is_stored():
    assert set(state.STATUSES.values()) == set(Status)
    for kind in state._FIELDS:
        names = set(kind._fields if issubclass(kind, tuple) else (field.name for field in fields(kind)))
        names -= {"levels"} if kind is Grouped else set()  # a fit has taken them over
        assert {field for _, field in state._names(kind)} == names - {"held", "discrete", "declaration", "sources"}
    restored = set(state.from_state(fitted().__getstate__()))
    assert restored == {field.name for field in fields(al.Fit)} - {"_source", "_clustered"}


@pytest.mark.parametrize("through", [saved, pickled, lambda fit, _: copy.deepcopy(fit)])
def test_a_stored_fit_keeps_everything(through, path):
    for fit in (fitted()[1], fitted()[:0], fitted()):
        found = through(fit, path)
        assert_same(found.__getstate__(), fit.__getstate__())
    assert str(found) == str(fit)
    assert_array_equal(found.test({"beta[C(race)[T.b]]": 0}).pvalue, fit.test({"beta[C(race)[T.b]]": 0}).pvalue)
    assert_allclose(found.derive(lambda sigma: 2 * sigma).se, 2 * fit.se["sigma"])
    with pytest.raises(ValueError, match="needs the model and the data, which a loaded"):
        found.ci(method="profile")


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_names_nothing_private(protocol, path):
    for value, name in [(fitted(), "Fit"), (fitted().params, "fitted_value")]:
        data = pickle.dumps(value, protocol)
        texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
        assert {text for text in texts if "autolik" in text} == {"autolik" if protocol > 3 else f"autolik {name}"}
    assert pickle.loads(data)["beta"].origin.labels == value["beta"].origin.labels
    assert_same(pickled([fitted()], path, protocol)[0].__getstate__(), fitted().__getstate__())


class Colour(enum.StrEnum):
    RED = "red"


PARIS, DAYS = ZoneInfo("Europe/Paris"), pd.date_range("2020-10-24", periods=2)
LABELS = [
    *("a\0\udc80", b"\xff\0", 2**70, -0.0, np.inf, np.nan, 1j, True, None, (1, ("a", None)), frozenset([1])),
    *(Decimal("1.50"), Fraction(1, 3), uuid.UUID(int=5), dt.date(1, 2, 3), dt.time(1, 2), dt.timedelta(-1, 2, 3)),
    *(dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS), dt.datetime(2020, 1, 1), dt.datetime.now(dt.UTC)),
    *(pd.Timestamp(1, tz=PARIS), pd.Timestamp("2020"), pd.Timedelta(1), pd.Period("2020Q1"), pd.Period("2020-02")),
    *(pd.Interval(0, 1.5, "left"), pd.NA, pd.NaT, np.str_(""), np.bytes_(b"a"), np.float32(0.1), np.True_),
    *(np.datetime64("2020-01"), np.timedelta64(3, "h"), np.uint64(2**63), {"$": 1, 2: 3}),
]
ARRAYS = [
    np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    np.array([(1, "é", (2,)), (2, "", None)], [("a", "i1"), ("b", "U2"), ("c", object)]),
    np.array([b"a", b""]),
    DAYS.to_numpy(),
]
INDEXES = [
    *(DAYS, DAYS.tz_localize(PARIS), DAYS.to_period("W"), DAYS - DAYS[0], pd.interval_range(0, 2)),
    *(pd.RangeIndex(1, 5, 2, name=7), pd.Index(["a", None]), pd.Index([1, None], "Int8"), pd.Index([1, "a"])),
    *(pd.Index([1, 2], "int64[pyarrow]"), pd.CategoricalIndex(pd.cut([1, 2], 3))),
    pd.MultiIndex.from_arrays([["b", "a"], DAYS], names=["p", "q"]),
]


@pytest.mark.parametrize("through", [saved, pickled])
def test_labels_keep_their_types(through, path):
    fit = al.load(FOLDER / "format1.fit")
    for keys in [*ARRAYS, *(np.fromiter([label, label], object) for label in LABELS)]:
        assert_same(through(replace(fit, _axes=Axes({"key": keys}, keyed=True)), path).index, keys)


@pytest.mark.parametrize("through", [saved, pickled])
@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_coordinates_and_aliases_keep_their_types(through, index, path):
    coords = xr.Coordinates.from_pandas_multiindex(index, "cell") if index.nlevels > 1 else {"cell": index.rename(None)}
    grid = xr.DataArray(np.zeros(2), coords, ["cell"]).assign_coords(height=2.0, code=("cell", ["u", "v"]))
    grid.cell.attrs, grid.height.attrs = {"units": "m"}, {"range": np.arange(2), "fill": np.float32("nan")}
    fit = replace(al.load(FOLDER / "format1.fit"), _axes=replace(Axes.of_cells(grid, ["cell"]), aliases=index))
    for one in (fit, fit[0]):
        assert_same(vars(through(one, path)._axes), vars(one._axes))


def test_a_coordinate_with_no_index_keeps_its_zone(path):
    grid = xr.DataArray(np.zeros(2), {"seen": ("cell", DAYS.tz_localize(PARIS))}, ["cell"])
    fit = replace(al.load(FOLDER / "format1.fit"), _axes=Axes.of_cells(grid, ["cell"]))
    assert saved(fit, path).to_xarray().seen.dtype == grid.seen.dtype
    assert_same(saved(fit[0], path).to_xarray().seen.item(), DAYS.tz_localize(PARIS)[0])


def test_a_zone_of_dateutil_becomes_the_standard_one(path):
    keys = np.array([dt.datetime(2020, 7, 1, tzinfo=dateutil.tz.gettz("Europe/Paris"))] * 2)
    found = saved(replace(al.load(FOLDER / "format1.fit"), _axes=Axes({"key": keys})), path)
    assert_same(found.index[0], keys[0].replace(tzinfo=PARIS))


def test_pandas_and_xarray_are_imported_only_if_the_file_needs_them(path):
    al.load(FOLDER / "grid.pickle").save(path)
    code = (
        "import sys; sys.modules.update(pandas=None, xarray=None, formulaic=None); import autolik as al;"
        "fit = al.load(sys.argv[1]); fit.save(sys.argv[2] + '2'); print(fit.index); al.load(sys.argv[2])"
    )
    ran = subprocess.run([sys.executable, "-c", code, FOLDER / "format1.fit", path], capture_output=True, text=True)
    assert "north" in ran.stdout and "install it" in ran.stderr


# The model and the columns


@pytest.mark.parametrize(
    ("model", "columns", "message"),
    [
        (LINE, None, r"columns\['x'\] is not given, but for the saved fit it was '~ center"),
        (None, {"x": ("age", "dose")}, r"columns\['x'\] is \['age', 'dose'\]"),
        (LINE, COLUMNS | {"y": "z"}, r"columns\['y'\] is 'z', but for the saved fit it was not given"),
        (al.Model(line, PARAMS | {"sigma": al.real()}), COLUMNS, "'sigma' is finite.* was positive"),
        (al.Model(line, {"beta": al.real(7)}), COLUMNS, r"parameters \['beta'\]"),
        (al.Model(lambda z, x, beta, sigma: 0, PARAMS), COLUMNS, r"data arguments \['x', 'z'\]"),
        (COLUMNS, None, "must be an al.Model"),
    ],
)
def test_another_model_or_other_columns_are_refused(model, columns, message):
    with pytest.raises(ValueError, match=message):
        al.load(FOLDER / "format1.fit", model, columns)


def test_a_dask_fit_remembers_its_columns(path):
    columns = {"x": ["age", "dose"]}
    start = {"beta": np.zeros(2), "sigma": 1.0}
    LINE.fit_many(dd.from_pandas(TABLE, 1), by="site", columns=columns, start=start)[1].save(path)
    assert al.load(path, LINE, {"x": pd.Index(["age", "dose"]), "y": "y"}).converged
    with pytest.raises(ValueError, match=r"it was \['age', 'dose'\]"):
        al.load(path, LINE)


# Files


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    fit = al.load(FOLDER / "format1.fit")
    path.write_text("old")
    with pytest.raises(ValueError, match=r"Colour\.RED.* cannot be saved"):
        replace(fit, _axes=Axes({"key": np.array([Colour.RED] * 2, object)})).save(path)
    with pytest.raises(FileNotFoundError, match=r"absent.fit"):
        fit.save(path.parent / "absent" / "fit")
    with pytest.raises(IsADirectoryError):
        fit.save(path.parent)

    def full(*args, **options):
        raise OSError("no space left")

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="no space left"):
        fit.save(path)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="permissions and links")
def test_a_save_keeps_permissions_and_links(path):
    fit, link, other = al.load(FOLDER / "format1.fit"), path.with_name("link"), path.with_name("other")
    fit.save(str(path))
    other.touch()
    assert path.stat().st_mode == other.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    fit[0].save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640 and al.load(path).index is None


def zipped(name, text):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return file.getvalue()


def test_a_bad_file_is_refused_with_its_cause(path):
    whole, old = (FOLDER / "format1.fit").read_bytes(), (FOLDER / "fixed.pickle").read_bytes()
    at = whole.index(b"NUMPY") + 128
    for data, cause in [
        (b"", "it is empty"),
        (b"y,x\n1,2\n", "neither a saved fit nor a pickle"),
        (whole[:-30], "truncated"),
        (old[:-30], "truncated"),
        (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "fails its checksum"),
        (zipped("a.npy", ""), "not a saved fit"),
        (zipped("autolik.json", '{"format": 1}'), "damaged"),
        (zipped("autolik.json", '{"format": 2, "new": {"$": ["new"]}}'), "has format 2.* Upgrade"),
        (pickle.dumps(al.load(FOLDER / "fixed.pickle")).replace(b"format\x94K\x01", b"format\x94K\x02"), "format 2"),
        (pickle.dumps([1]), "a list, with no fit"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=cause):
            al.load(path)


def test_a_pickle_that_names_anything_else_is_refused(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    path.with_name("bystander.py").write_text("class Label: pass")
    for data, name in [
        (b"(cbystander\nLabel\nl.", "bystander.Label"),
        (pickle.dumps(np.load), "numpy.load"),
        (pickle.dumps(Decimal(1).sqrt), "sqrt"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"names .*{name}"):
            al.load(path)
    assert "bystander" not in sys.modules
