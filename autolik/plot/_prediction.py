"""Predictions along one covariate, over the data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from autolik._data.inputs import Inputs
from autolik._data.tables import in_memory, plain
from autolik._fit import Fit
from autolik._inference.prediction.rows import Predictor
from autolik.plot._drawing import GRID_POINTS, choose, labelled, new_axes, percent, require_one


def prediction(
    fit: Fit,
    x: str | None = None,
    data: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The mean along the covariate `x`, with its confidence band and the band for a new response, over the data.

    Parameters
    ----------
    x
        A column of numbers. It may be left out if only one varies.
    data
        The rows to draw. A stored fit needs them, and so does one with a formula in ``columns=``.
    at
        Values for the other columns. By default each is at its median, or at its commonest label. Rows with other
        labels are drawn faintly.
    """
    require_one(fit, "prediction")
    predictor, at = fit._predictor("prediction"), dict(at or {})
    (name,) = predictor.response("prediction").names
    table, y = _table(fit, predictor, data)
    numbers = [key for key, column in table.items() if column.dtype.kind in "iuf" and len(_varying(column)) == 1]
    x = choose(x, numbers, "x")
    if unknown := at.keys() - {*table, *predictor.declaration.keys} | at.keys() & {x}:
        raise ValueError(f"at= holds the other columns that the model reads, but names {unknown.pop()!r}")
    held = {key: _typical(column) for key, column in table.items()} | at
    grid = {key: np.repeat(np.asarray(value)[None], GRID_POINTS, 0) for key, value in held.items()}
    (entry,), grid[x] = _varying(table[x]), grid[x].astype(float)
    observed = table[x].reshape(len(y), -1)[:, entry]
    grid[x].reshape(GRID_POINTS, -1)[:, entry] = along = np.linspace(
        np.nanmin(observed), np.nanmax(observed), GRID_POINTS
    )
    mean, labels = fit.predict(grid), [key for key, column in table.items() if column.dtype.kind not in "iuf"]
    alike = np.all([np.ones(len(y), bool), *(table[key] == held[key] for key in labels)], 0)

    ax = new_axes(ax)
    band: Any = {"color": "C1", "linewidth": 0}
    ax.fill_between(
        along, *fit.prediction_interval(grid, level), alpha=0.15, label=f"{percent(level)} of new data", **band
    )
    ax.fill_between(along, *mean.ci(level), alpha=0.4, label=f"{percent(level)} interval of the mean", **band)
    ax.plot(along, mean.value, color="C1", label="mean")
    ax.plot(observed[alike], y[alike], "o", markersize=3, label=", ".join(f"{k} = {held[k]}" for k in labels) or "data")
    if not alike.all():
        ax.plot(observed[~alike], y[~alike], "o", markersize=2, color="0.75", zorder=0, label="other rows")
    source = (fit._arguments.sources or {}).get(name) if fit._arguments else None
    return labelled(ax, x, source if isinstance(source, str) else name)


def _table(fit: Fit, predictor: Predictor, data: Any) -> tuple[dict[str, Any], Any]:
    """The covariates under the user's own names, and the response."""
    (name,), sources = predictor.declaration.response, (fit._arguments and fit._arguments.sources) or {}
    wanted = fit._covariates(predictor)
    taken = [argument for arguments in wanted for argument in arguments if argument != name]
    sources = {argument: source for argument, source in sources.items() if argument in taken}
    asked = fit._asked(predictor, data, fit._covariates(predictor, with_response=True))
    if data is not None:
        table = Inputs.of(in_memory(data), wanted, None, sources).in_one_order().own
        return {key: np.asarray(plain(column)) for key, column in table.items()}, asked.column(name)
    if any(not isinstance(source, str) or "~" in source for source in sources.values()):
        raise ValueError("the fit keeps what columns= made of the table, but not the table: give it as data=")
    present = filter(asked.batch.row_shapes.__contains__, taken)
    return {sources.get(key, key): asked.batch.rows(key) for key in present}, fit._exact(asked)


def _varying(column: Any) -> Any:
    """The entries of a row that differ between rows."""
    flat = column.reshape(len(column), -1)
    return np.flatnonzero(np.fmax.reduce(flat) > np.fmin.reduce(flat))


def _typical(column: Any) -> Any:
    """A value that occurs, since numbers may be the labels of a factor."""
    if column.dtype.kind in "iuf":
        return np.nanquantile(column, 0.5, axis=0, method="lower")
    return Counter(label for label in column if label is not None and label == label).most_common(1)[0][0]
