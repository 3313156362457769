"""Each type of label or coordinate that a file can hold, as simpler parts, and back."""

import sys
from collections.abc import Callable
from datetime import datetime, time, timezone, tzinfo
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np


class Kind(NamedTuple):
    module: str  # it is imported only for a file that has this kind
    name: str  # of the class
    parts: Callable[[Any], Any]
    build: Callable[..., Any] | None = None  # from the module and the parts. By default, the class takes the parts
    subclasses: bool = False  # most would come back as something else, as a member of an Enum would


@cache
def kind_of(cls: type) -> str | None:
    for tag, kind in KINDS.items():
        base = getattr(sys.modules.get(kind.module), kind.name, None)
        if base and (cls is base or (kind.subclasses and issubclass(cls, base))):
            return tag
    return None


def _zone(zone: tzinfo | None) -> tzinfo | None:
    """One of pytz or dateutil becomes the same zone of the standard library."""
    if zone is None or isinstance(zone, timezone | ZoneInfo):
        return zone
    if (offset := zone.utcoffset(None)) is not None:
        return timezone(offset)
    name = getattr(zone, "zone", None) or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    try:
        return ZoneInfo(name)
    except KeyError, ValueError:
        return zone  # to be refused by name


def _clock(value: datetime | time) -> list[Any]:
    return [value.replace(tzinfo=None).isoformat(), _zone(value.tzinfo), value.fold]


def _datetime_parts(value: datetime) -> list[Any]:
    return _clock(value.astimezone(_zone(value.tzinfo)) if value.tzinfo else value)


def _in_zone(utc: Any, zone: tzinfo | None) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _objects(_: Any, shape: list[int], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _records(_: Any, shape: list[int], fields: dict[str, Any]) -> Any:
    records = np.empty(shape, [(name, part.dtype, part.shape[len(shape) :]) for name, part in fields.items()])
    for name, part in fields.items():
        records[name] = part
    return records


def _string_options(dtype: Any) -> dict[str, Any]:
    return {name: getattr(dtype, name) for name in ("na_object", "coerce") if hasattr(dtype, name)}


def _values(labelled: Any) -> Any:
    """Of an Index or a Series."""
    return labelled.to_numpy() if isinstance(labelled.dtype, np.dtype) else labelled.array


def _extension_parts(array: Any) -> list[Any]:
    try:
        dtype = str(sys.modules["pandas"].api.types.pandas_dtype(str(array.dtype)))
    except TypeError, NotImplementedError:  # pandas cannot read back the names of some of Arrow's types
        dtype = "object"
    return [array.to_numpy(object), dtype]


def _data(data: Any) -> Any:
    if not data.ndim and hasattr(data, "_ndarray"):  # a cell's pandas array with no axis, on which pandas can crash
        return _objects(np, [], list(data.reshape(1)))
    return sys.modules["pandas"].Index(data) if hasattr(data, "tz") else data  # xarray keeps only an Index's zone


def _grid_parts(grid: Any) -> list[Any]:
    """A pandas index holds the values of its coordinates. Of any other index, only those values are kept."""
    coords, indexes = {name: [c.dims, c, c.attrs] for name, c in grid.coords.variables.items()}, []
    for index, variables in grid.xindexes.group_by_index():
        if isinstance(index, import_module("xarray.indexes").PandasIndex):
            empty = {name: np.empty(0, c.dtype) for name, c in variables.items() if isinstance(c.dtype, np.dtype)}
            indexes.append([index.index, index.dim, empty])
            coords |= {name: [c.dims, None, c.attrs] for name, c in variables.items()}
    coords = {name: [dims, None if c is None else _data(c.data), attrs] for name, (dims, c, attrs) in coords.items()}
    return [grid.to_numpy(), grid.dims, coords, indexes]


def _grid(xr: Any, values: Any, dims: Any, coords: dict[Any, Any], stored: list[Any]) -> Any:
    variables = {name: None if parts[1] is None else xr.Variable(*parts) for name, parts in coords.items()}
    indexes: dict[Any, Any] = {}
    kinds = import_module("xarray.indexes")
    for labels, dim, empty in stored:
        dtypes = {name: array.dtype for name, array in empty.items()}
        if hasattr(labels, "levels"):
            index = kinds.PandasMultiIndex(labels, dim)
            index.level_coords_dtype.update({name: dtypes[name] for name in labels.names if name in dtypes})
        else:
            index = kinds.PandasIndex(labels, dim, dtypes.get(labels.name))
        for name, variable in index.create_variables().items():
            variable.attrs = coords[name][2]
            variables[name], indexes[name] = variable, index
    return xr.DataArray(values, xr.Coordinates(variables, indexes), dims)


def _calendar_parts(value: Any) -> list[Any]:
    fields = [getattr(value, name) for name in ("year", "month", "day", "hour", "minute", "second", "microsecond")]
    return [fields, value.calendar, value.has_year_zero, type(value).__name__ != "datetime"]


def _calendar_date(cftime: Any, fields: list[int], calendar: str, year_zero: bool, own_class: bool) -> Any:
    if own_class:
        return cftime._cftime.DATE_TYPES[calendar](*fields, has_year_zero=year_zero)
    return cftime.datetime(*fields, calendar=calendar, has_year_zero=year_zero)


# By stored name. The first that fits is taken.
KINDS = {
    "tuple": Kind("builtins", "tuple", lambda v: [list(v)]),
    "set": Kind("builtins", "set", lambda v: [list(v)]),
    "frozenset": Kind("builtins", "frozenset", lambda v: [list(v)]),
    "dict": Kind("builtins", "dict", lambda v: [list(map(list, v.items()))], subclasses=True),
    "float": Kind("builtins", "float", lambda v: [repr(v)]),
    "complex": Kind("builtins", "complex", lambda v: [v.real, v.imag]),
    "bytes": Kind("builtins", "bytes", lambda v: [v.hex()], lambda _, text: bytes.fromhex(text)),
    "decimal": Kind("decimal", "Decimal", lambda v: [str(v)]),
    "fraction": Kind("fractions", "Fraction", lambda v: v.as_integer_ratio()),
    "uuid": Kind("uuid", "UUID", lambda v: [str(v)]),
    "date": Kind("datetime", "date", lambda v: [v.year, v.month, v.day]),
    "time": Kind("datetime", "time", _clock, lambda _, t, z, fold: time.fromisoformat(t).replace(tzinfo=z, fold=fold)),
    "datetime": Kind(
        "datetime",
        "datetime",
        _datetime_parts,
        lambda _, text, zone, fold: datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    ),
    "timedelta": Kind("datetime", "timedelta", lambda v: [v.days, v.seconds, v.microseconds]),
    "offset": Kind("datetime", "timezone", lambda v: v.__getinitargs__()),
    "zone": Kind("zoneinfo", "ZoneInfo", lambda v: [v.key]),
    "calendar date": Kind("cftime", "datetime", _calendar_parts, _calendar_date, subclasses=True),
    # NumPy. An array's kind goes by its dtype.
    "numpy str": Kind("numpy", "str_", lambda v: [str(v)]),
    "numpy bytes": Kind("numpy", "bytes_", lambda v: [bytes(v)]),
    "numpy record": Kind("numpy", "void", lambda v: [np.asarray(v)], lambda _, array: array[()]),
    "numpy scalar": Kind(
        "numpy",
        "generic",
        lambda v: [v.dtype.str, v.tobytes().hex()],
        lambda _, dtype, text: np.frombuffer(bytes.fromhex(text), dtype)[0],
        subclasses=True,
    ),
    "objects": Kind("numpy", "", lambda v: [v.shape, list(v.flat)], _objects),
    "records": Kind("numpy", "", lambda v: [v.shape, {name: v[name] for name in v.dtype.names}], _records),
    "strings": Kind(
        "numpy",
        "",
        lambda v: [v.astype(object), _string_options(v.dtype)],
        lambda _, items, options: items.astype(np.dtypes.StringDType(**options)),
    ),
    # pandas and xarray
    "NA": Kind("pandas.api.typing", "NAType", lambda v: []),
    "NaT": Kind("pandas.api.typing", "NaTType", lambda v: [], lambda _: sys.modules["pandas"].NaT),
    "timestamp": Kind(
        "pandas", "Timestamp", lambda v: [v.asm8, _zone(v.tz)], lambda pd, utc, zone: _in_zone(pd.Timestamp(utc), zone)
    ),
    "duration": Kind("pandas", "Timedelta", lambda v: [v.asm8]),
    "period": Kind("pandas", "Period", lambda v: [v.ordinal, v.freqstr], lambda pd, n, f: pd.Period(ordinal=n, freq=f)),
    "interval": Kind("pandas", "Interval", lambda v: [v.left, v.right, v.closed]),
    "categories": Kind(
        "pandas",
        "Categorical",
        lambda v: [v.codes, v.categories, v.ordered],
        lambda pd, *parts: pd.Categorical.from_codes(*parts),
    ),
    "timestamps": Kind(
        "pandas.arrays",
        "DatetimeArray",
        lambda v: [v.to_numpy(f"M8[{v.unit}]"), _zone(v.tz)],
        lambda _, utc, zone: _in_zone(sys.modules["pandas"].array(utc), zone),
    ),
    "periods": Kind(
        "pandas.arrays",
        "PeriodArray",
        lambda v: [v.asi8, str(v.dtype)],
        lambda arrays, ordinals, dtype: arrays.PeriodArray(ordinals, dtype=dtype),
    ),
    "intervals": Kind(
        "pandas.arrays",
        "IntervalArray",
        lambda v: [v.left, v.right, v.closed],
        lambda arrays, *parts: arrays.IntervalArray.from_arrays(*parts),
    ),
    "pandas array": Kind(
        "pandas.api.extensions",
        "ExtensionArray",
        _extension_parts,
        lambda _, items, dtype: sys.modules["pandas"].array(items, dtype),
        subclasses=True,
    ),
    "range index": Kind(
        "pandas",
        "RangeIndex",
        lambda v: [v.start, v.stop, v.step, v.name],
        lambda pd, *parts: pd.RangeIndex(*parts[:3], name=parts[3]),
    ),
    "multi-index": Kind(
        "pandas",
        "MultiIndex",
        lambda v: [list(v.levels), list(v.codes), list(v.names)],
        lambda pd, levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "index": Kind(
        "pandas",
        "Index",
        lambda v: [_values(v), v.name],
        lambda pd, values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
        subclasses=True,
    ),
    "series": Kind(
        "pandas",
        "Series",
        lambda v: [_values(v), v.index, v.name],
        lambda pd, values, index, name: pd.Series(values, index, values.dtype, name),
    ),
    "grid": Kind("xarray", "DataArray", _grid_parts, _grid),
}
