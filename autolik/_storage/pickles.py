"""Pickles of fits, opened with only the classes and functions that fits and their labels need."""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import IO, Any
from zoneinfo import ZoneInfo

import numpy as np

from autolik._storage.migration import STAND_INS, Record, StoredFit, migrated
from autolik._storage.state import State, Unreadable, fitted_value

_MASKED = " ".join(f"{kind}{bits}Dtype" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64))

# By module, for pandas 2 and 3. Each of these only builds a value.
_ADMITTED = {
    "builtins": "bytearray bytes complex frozenset object range set slice tuple",
    "copyreg": "_reconstructor",
    "collections": "OrderedDict",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
    "pytz": "_p _UTC FixedOffset",
    "dateutil.tz.tz": "tzfile tzlocal tzoffset tzutc _ttinfo",
    "dateutil.tz._tzfile": "tzfile _unpickle",
    "cftime._cftime": "datetime Datetime360Day DatetimeAllLeap DatetimeGregorian DatetimeJulian DatetimeNoLeap "
    "DatetimeProlepticGregorian _create_datetime",
    "numpy": "busdaycalendar dtype",
    "numpy._core._internal": "_convert_to_stringdtype_kwargs",
    "numpy._core.multiarray": "scalar",
    "numpy._core.numeric": "_frombuffer",
    "pyarrow.lib": "_restore_array binary chunked_array decimal128 dictionary duration py_buffer time32 time64 "
    "timestamp type_for_alias",
    "pandas": "ArrowDtype BooleanDtype Categorical CategoricalDtype CategoricalIndex DatetimeIndex DatetimeTZDtype "
    "Float32Dtype Float64Dtype Index Interval IntervalDtype IntervalIndex MultiIndex NA Period PeriodDtype PeriodIndex "
    f"RangeIndex Series StringDtype TimedeltaIndex {_MASKED}",
    "pandas.arrays": "ArrowExtensionArray ArrowStringArray BooleanArray DatetimeArray FloatingArray IntegerArray "
    "IntervalArray PeriodArray StringArray TimedeltaArray",
    "pandas._libs.arrays": "__pyx_unpickle_NDArrayBacked",
    "pandas._libs.interval": "Interval __pyx_unpickle_IntervalMixin",
    "pandas._libs.missing": "NA",
    "pandas._libs.tslibs.nattype": "_nat_unpickle __nat_unpickle",
    "pandas._libs.tslibs.offsets": "BHalfYearBegin BHalfYearEnd BQuarterBegin BQuarterEnd BYearBegin BYearEnd "
    "BusinessDay BusinessHour BusinessMonthBegin BusinessMonthEnd CustomBusinessDay CustomBusinessHour "
    "CustomBusinessMonthBegin CustomBusinessMonthEnd DateOffset Day Easter FY5253 FY5253Quarter HalfYearBegin "
    "HalfYearEnd Hour LastWeekOfMonth Micro Milli Minute MonthBegin MonthEnd Nano QuarterBegin QuarterEnd Second "
    "SemiMonthBegin SemiMonthEnd Week WeekOfMonth YearBegin YearEnd",
    "dateutil.relativedelta": "relativedelta",
    "pandas._libs.tslibs.period": "Period",
    "pandas._libs.tslibs.timedeltas": "_timedelta_unpickle",
    "pandas._libs.tslibs.timestamps": "_unpickle_timestamp",
    "pandas.core.arrays.arrow.array": "ArrowExtensionArray",
    "pandas.core.arrays.boolean": "BooleanArray BooleanDtype",
    "pandas.core.arrays.categorical": "Categorical",
    "pandas.core.arrays.datetimes": "DatetimeArray",
    "pandas.core.arrays.floating": "Float32Dtype Float64Dtype FloatingArray",
    "pandas.core.arrays.integer": f"IntegerArray {_MASKED}",
    "pandas.core.arrays.interval": "IntervalArray",
    "pandas.core.arrays.period": "PeriodArray",
    "pandas.core.arrays.string_": "StringArray StringDtype",
    "pandas.core.arrays.string_arrow": "ArrowStringArray",
    "pandas.core.arrays.timedeltas": "TimedeltaArray",
    "pandas.core.dtypes.dtypes": "ArrowDtype CategoricalDtype DatetimeTZDtype IntervalDtype PeriodDtype",
    "pandas.core.indexes.base": "Index _new_Index",
    "pandas.core.indexes.category": "CategoricalIndex",
    "pandas.core.indexes.datetimes": "DatetimeIndex _new_DatetimeIndex",
    "pandas.core.indexes.interval": "IntervalIndex _new_IntervalIndex",
    "pandas.core.indexes.multi": "MultiIndex",
    "pandas.core.indexes.period": "PeriodIndex",
    "pandas.core.indexes.range": "RangeIndex",
    "pandas.core.indexes.timedeltas": "TimedeltaIndex _new_TimedeltaIndex",
    "pandas.core.internals.managers": "SingleBlockManager",
    "pandas.core.series": "Series",
    "xarray.coding.cftimeindex": "CFTimeIndex",
    "xarray.core.dataarray": "DataArray",
    "xarray.core.extension_array": "PandasExtensionArray",
    "xarray.core.indexes": "PandasIndex PandasMultiIndex",
    "xarray.core.indexing": "CoordinateTransformIndexingAdapter PandasIndexingAdapter PandasMultiIndexingAdapter",
    "xarray.core.variable": "IndexVariable Variable",
    "xarray.indexes.range_index": "RangeCoordinateTransform RangeIndex",
    "xarray.indexes.nd_point_index": "NDPointIndex ScipyKDTreeAdapter",
    "scipy.spatial._kdtree": "KDTree",
}
# How a coordinate was compressed in the store that it came from, which a fit does not need.
_CODECS = ("zarr.codecs.", "numcodecs.")
_OLD_NAMES = {"__builtin__": "builtins", "copy_reg": "copyreg", "xrange": "range"}  # of protocols 0 to 2


def _zone_reader(owner: Any, name: str) -> Any:
    """The one use of `getattr`."""
    if owner is not ZoneInfo or name != "_unpickle":
        raise Unreadable(f"it is a pickle that names the attribute {name!r}, which no fit needs")
    return lambda key, cached: ZoneInfo(key)


# These could do more than a fit needs of them.
_NARROWED: dict[str, Any] = {
    "builtins.getattr": _zone_reader,
    "_codecs.encode": lambda text, codec: text.encode("latin1"),
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
}
_OWN: dict[str, Any] = {"autolik.Fit": StoredFit, "autolik.fitted_value": fitted_value, **STAND_INS, **_NARROWED}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module, name = _OLD_NAMES.get(module, module), _OLD_NAMES.get(name, name)
        if (full := f"{module}.{name}") in _OWN:
            return _OWN[full]
        if full.startswith(_CODECS):
            return Record
        if name not in _ADMITTED.get(module, "").split():
            raise Unreadable(f"it is a pickle that names {full}, which no fit needs, so it was refused")
        return getattr(import_module(module), name)


def read(file: IO[bytes], build: Callable[[State], Any]) -> Any:
    """`build` of a fit's state, or of each in lists, tuples and dicts."""
    built = []

    def rebuilt(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(rebuilt, value))
        if isinstance(value, dict):
            return {key: rebuilt(item) for key, item in value.items()}
        if not isinstance(value, StoredFit):
            return value
        state = migrated(value.state) if "_analysis" in value.state else value.state
        if (grid := state.get("axes", {}).get("grid")) is not None:
            state["axes"]["grid"] = grid.drop_encoding()  # see `_CODECS`
        built.append(build(state))
        return built[-1]

    found = rebuilt(_Unpickler(file).load())
    if not built:
        raise Unreadable(f"it is a pickle of a {type(found).__name__}, with no fit")
    return found
