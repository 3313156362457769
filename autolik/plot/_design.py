"""The sensitivity function of a design."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from autolik._design import Design
from autolik._design.region import Ranges
from autolik.plot._drawing import (
    GRID_POINTS,
    labelled,
    new_axes,
)


def design(design: Design, *, ax: Axes | None = None) -> Axes:
    """The sensitivity function, scaled so that an optimal design has 1 at its points and nowhere more.

    It is a curve over one range, a map over two, and a dot for each row of a table of candidates.
    """
    region, chosen = design._space.region, design._plan.rows.places
    if not isinstance(region, Ranges):
        columns = region.columns(region.grid)
        name, at = next(iter(columns.items())) if len(columns) == 1 else ("candidate", region.grid[:, 0])
        name, at = (name, at) if at.ndim == 1 else ("candidate", region.grid[:, 0])
        heights, rows = design._sensitivity(), chosen[:, 0].astype(int)
        return _sensitivity_curve(new_axes(ax), (at, heights), (at[rows], heights[rows]), ".", str(name))
    varying, names = region.varying, [region.labels[at] for at in region.varying]
    if len(varying) > 2:
        raise ValueError(f"design can draw one range or two, but this design has {len(varying)}")
    if len(varying) == 1:
        places = np.unique(np.vstack([region.grid, chosen]), axis=0)
        curve, points = ((some[:, varying[0]], design._sensitivity(some)) for some in (places, chosen))
        return _sensitivity_curve(new_axes(ax), curve, points, "-", names[0])
    x, y = np.meshgrid(*np.linspace(region.low, region.high, GRID_POINTS).T[varying])
    places = np.tile(region.low, (x.size, 1))
    places[:, varying] = np.column_stack([x.ravel(), y.ravel()])
    ax = new_axes(ax)
    ax.figure.colorbar(ax.contourf(x, y, design._sensitivity(places).reshape(x.shape), 12), ax=ax, label="sensitivity")
    ax.plot(*chosen.T[varying], "o", color="C1", clip_on=False, label="design")
    return labelled(ax, *names)


def _sensitivity_curve(ax: Axes, curve: Sequence[Any], points: Sequence[Any], style: str, name: str) -> Axes:
    ax.plot(*curve, style, label="sensitivity")
    ax.plot(*points, "o", color="C1", label="design")
    ax.axhline(1, color="0.5", linestyle=":", label="bound of an optimal design")
    return labelled(ax, name, "sensitivity")
