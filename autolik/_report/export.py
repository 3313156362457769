"""Results as pandas tables and xarray datasets. Both libraries are optional, and imported when used."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from autolik._data.axes import Axes
from autolik._fitting.estimates import Estimates
from autolik._inference.method import Method
from autolik._matrices import diagonal
from autolik._parameters.layout import Layout
from autolik._report.explanation import STATUS_NAMES
from autolik._types import Floats


def to_frame(axes: Axes, columns: Mapping[str, Any], rows_each: int = 1) -> pd.DataFrame:
    """A table with so many rows for each dataset, led by the datasets' labels."""
    keys = {f"{name}_" if name in columns else name: np.repeat(key, rows_each) for name, key in axes.keys().items()}
    return pd.DataFrame(keys | dict(columns))


def to_xarray(axes: Axes, variables: Mapping[str, tuple[Sequence[str], Any]], **coords: Any) -> xr.Dataset:
    """Each variable is given as its dimensions after the dataset axis, and its values with that axis flat."""
    shaped = {
        name: (dims, part.reshape(axes.shape + part.shape[1:]).copy()) for name, (dims, part) in variables.items()
    }
    return on_axes(axes, shaped, coords)


def on_axes(axes: Axes, variables: Mapping[Any, tuple[Sequence[Any], Any]], coords: Mapping[Any, Any]) -> xr.Dataset:
    """As `to_xarray`, for values with the batch's own axes. A label that has a result's name gets an underscore."""
    frame = xr.Dataset() if axes.grid is None else axes.grid.coords.to_dataset()
    for name, labels in axes.shown_labels.items():
        if axes.grid is None or name not in axes.grid.dims:
            keys = labels.dtype.names
            frame = frame.assign_coords({key: (name, labels[key]) for key in keys} if keys else {name: labels})
    new = {name: f"{name}_" for name in (*variables, *coords)}
    frame = frame.rename({name: new[name] for name in new if name in frame.coords})
    leading = [new.get(name, name) for name in axes.shown_labels]
    results = {name: ((*leading, *dims), part) for name, (dims, part) in variables.items()}
    return frame.assign(results).assign_coords(coords)


def fit_frame(
    estimates: Estimates, layout: Layout, method: Method, axes: Axes, ends: Mapping[str, Floats]
) -> pd.DataFrame:
    count, size = estimates.estimate.shape
    columns = {
        "parameter": pd.Categorical.from_codes(np.tile(np.arange(size), count), pd.Index(layout.labels)),
        **{name: values.flatten() for name, values in {**_by_parameter(estimates, method), **ends}.items()},
        "status": pd.Categorical.from_codes(np.repeat(estimates.status, size), pd.Index(STATUS_NAMES)),
    }
    return to_frame(axes, columns, size)


def fit_dataset(
    estimates: Estimates, layout: Layout, method: Method, axes: Axes, ends: Mapping[str, Floats]
) -> xr.Dataset:
    labels, square = list(layout.labels), ("parameter", "parameter_2")
    fields = {
        "loglik": estimates.loglik,
        **method.criteria(estimates),
        "n": estimates.observations,
        "iterations": estimates.steps,
        "status": STATUS_NAMES[estimates.status],
    }
    variables: dict[str, tuple[Sequence[str], Any]] = {
        **{
            name: (square[:1], values)
            for name, values in {**_by_parameter(estimates, method), **ends, "last": estimates.last}.items()
        },
        "cov": (square, estimates.masked(estimates.covariance)),
        "information": (square, estimates.information),
        **{name: ((), values.copy()) for name, values in fields.items()},
    }
    return to_xarray(axes, variables, parameter=labels, parameter_2=labels)


def _by_parameter(estimates: Estimates, method: Method) -> dict[str, Floats]:
    bounds = np.where(estimates.no_error | method.weighted, np.nan, diagonal(estimates.bound))
    return {"estimate": estimates.shown, "se": estimates.errors, "crlb": bounds}
