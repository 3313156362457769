"""Arrays whose leading axes run over the cells of a grid, each cell a dataset. They are NumPy's or Dask's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from autolik._data.axes import Axes
from autolik._data.batch import CLUSTER, FREQUENCY, WEIGHTS, Batch
from autolik._data.designs import with_matrices
from autolik._data.dimensions import Dimensions
from autolik._data.inputs import Inputs
from autolik._data.reading import arrange_many, arrange_rows
from autolik._data.tables import Labelled, called, is_dask, plain
from autolik._types import Shape


@dataclass(frozen=True)
class Grid:
    """Each own column is `Labelled` values (*cells, rows, ...), of length one along an axis where it is constant."""

    inputs: Inputs
    axes: Axes
    rows: int
    dimensions: Dimensions | None = None

    @classmethod
    def of_arrays(cls, inputs: Inputs) -> Grid:
        """From columns with a leading dataset axis."""
        inputs = inputs.in_one_order(stacked=True)
        arrays = {name: c if is_dask(c) else np.asanyarray(plain(c)) for name, c in inputs.own.items()}
        factors = [inputs.recipes[key].names[0] for key in (FREQUENCY, WEIGHTS) if key in inputs.recipes]
        own = {name: array for name, array in arrays.items() if array.ndim > (name in factors)}
        shapes = [array.shape[:2] for array in own.values()]
        if len(set(shapes)) != 1 or len(shapes[0]) < 2 or np.isnan(shapes[0]).any():
            found = ", ".join(f"{called(name)} has {array.shape}" for name, array in arrays.items())
            raise ValueError(f"the columns must agree on a known shape (datasets, observations), but {found}")
        count, rows = shapes[0]
        shared = {**inputs.shared, **{name: array for name, array in arrays.items() if name not in own}}
        # One dataset's worth of a broadcast is enough, and all that must go to a worker.
        labelled = {name: Labelled(a if is_dask(a) or a.strides[0] else a[:1], None) for name, a in own.items()}
        return cls(replace(inputs, own=labelled, shared=shared), Axes.numbered(count), rows)

    @classmethod
    def of_xarray(cls, inputs: Inputs, dims: Sequence[Any], ranks: Mapping[str, int]) -> Grid:
        """`dims` run over the observations. `ranks` has the least number of axes of each argument's row."""
        dimensions = Dimensions.of(inputs, dims, ranks)
        shape, rows, own, shared = dimensions.axes.shape, dimensions.rows, {}, {}
        for name, column in {**inputs.own, **inputs.shared}.items():
            arranged = dimensions.arrange(column, name, shared=name in inputs.shared)
            if not isinstance(arranged, Labelled):
                shared[name] = arranged
            elif shape and math.prod(arranged.values.shape[: len(shape)]) >= min(2, math.prod(shape)):
                own[name] = arranged
            else:  # it is the same in every cell
                shared[name] = Labelled(_flat(plain(arranged), (1,) * len(shape), rows)[0], arranged.labels)
        return cls(replace(inputs, own=own, shared=shared), dimensions.axes, rows, dimensions)

    def read(self) -> Batch:
        inputs = cells(self.inputs, self.axes.shape, self.rows)
        batch = with_matrices(*(arrange_many if self.axes.labels else arrange_rows)(inputs))
        return replace(batch, read_clusters=partial(self._read_clusters, batch)) if self.dimensions else batch

    def _read_clusters(self, batch: Batch, cluster: Any) -> Batch:
        assert self.dimensions and batch.read_clusters
        labels = self.dimensions.arrange(self.inputs.column(cluster) if isinstance(cluster, str) else cluster, CLUSTER)
        flat = _flat(plain(labels), self.axes.shape, self.rows) if isinstance(labels, Labelled) else labels
        return batch.read_clusters(flat)


def cells(inputs: Inputs, shape: Shape, rows: int) -> Inputs:
    """With one dataset axis, from the inputs of a grid or of a block of this shape."""
    own = {name: Labelled(_flat(plain(column), shape, rows), column.labels) for name, column in inputs.own.items()}
    return replace(inputs, own=own)


def _flat(values: Any, cells: Shape, rows: int) -> Any:
    """(datasets, rows, ...), as a view wherever the layout allows."""
    if np.ma.is_masked(values):
        values = np.where(values.mask, np.nan, values.data)
    each = values.shape[len(cells) :]
    flat = np.broadcast_to(values, cells + each).reshape(math.prod(cells), *each)
    return np.broadcast_to(flat, (len(flat), rows, *each[1:]))
