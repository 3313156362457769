"""Dask arrays and chunked xarray: a task for each block of cells."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import delayed
from numpy.typing import NDArray
lazy import xarray as xr

from autolik._arrays import spans_of
from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._data.grids import Grid, cells
from autolik._data.inputs import Inputs
from autolik._data.reading import arrange_many, outline, read_many
from autolik._data.tables import Labelled, is_dask, plain
from autolik._declaration.declaration import Declaration
from autolik._distributed.job import Fitted, Job, sent_once, settle_formulas
from autolik._fit import Fit
from autolik._fitting.estimates import Estimates
from autolik._fitting.fit import Options
from autolik._problem.problem import Problem
from autolik._report import export
from autolik._types import Shape

Block = tuple[slice, ...]


class ChunkedGrid:
    def __init__(self, declaration: Declaration, grid: Grid, options: Options, missing: str) -> None:
        self.axes = grid.axes
        chunks, parts = _chunked(grid)
        self._counts = tuple(map(len, chunks))
        self._blocks: list[Block] = list(product(*map(spans_of, chunks)))
        shared = {name: plain(c) if is_dask(c) else c for name, c in grid.inputs.shared.items()}
        empty = {
            name: Labelled(np.empty((0, grid.rows, *column.values.shape[len(chunks) + 1 :])), column.labels)
            for name, column in grid.inputs.own.items()
        }

        def blocks_of(inputs: Inputs) -> list[Any]:
            common, read = sent_once(inputs), delayed(_inputs)
            return [read(common, part, _shape(at), grid.rows) for part, at in zip(parts, self._blocks, strict=True)]

        inputs = replace(grid.inputs, own=empty, shared=shared, tables=(), stacked=True)
        inputs = settle_formulas(inputs, list(map(delayed(arrange_many), blocks_of(inputs))))
        self._grid = replace(grid, inputs=replace(grid.inputs, recipes=inputs.recipes))
        problem = Problem.of(declaration, outline(inputs), missing)
        self._batches = [delayed(read_many)(block) for block in blocks_of(inputs)]
        self._job = Job.of(problem, options, self.axes, self._batches[:1])

    def fit(self) -> Fit:
        return self._job.gather(compute(*self._tasks(_fit)), self._batches, self._grid.read, self.axes)

    def lazy(self) -> xr.Dataset:
        """Each task gives one record for each of its cells, and each variable is a field of those records."""
        template = _dataset(self._job, self._job.template._estimates)
        dtype = np.dtype([(name, part.dtype, part.shape[1:]) for name, part in template.items()])
        nested = np.empty(len(self._blocks), object)
        for i, (task, block) in enumerate(zip(self._tasks(_records, dtype), self._blocks, strict=True)):
            nested[i] = da.from_delayed(task, _shape(block), dtype)
        records = da.block(nested.reshape(self._counts).tolist())
        variables = {name: (part.dims[1:], records[name]) for name, part in template.items()}
        return export.on_axes(self.axes, variables, template.drop_dims("dataset").coords)

    def _tasks(self, function: Any, *args: Any) -> list[Any]:
        job, task = sent_once(self._job), delayed(function)
        pairs = zip(self._batches, self._blocks, strict=True)
        return [task(job, batch, block, self.axes.shape, *args) for batch, block in pairs]


def _chunked(grid: Grid) -> tuple[tuple[Shape, ...], list[dict[Any, Any]]]:
    """The chunks of the cells, and each block's delayed part of each column. No dataset is cut in two."""
    shape, arrays = grid.axes.shape, {name: column.values for name, column in grid.inputs.own.items()}
    lead = max(arrays.values(), key=lambda array: (is_dask(array) and array.shape[: len(shape)] == shape, array.size))
    lead = da.broadcast_to(_as_dask(lead, "auto"), shape + lead.shape[len(shape) :])
    if any(count > 1 for count in lead.numblocks[len(shape) :]):
        lead = lead.rechunk(["auto"] * len(shape) + [-1] * (lead.ndim - len(shape)))
    chunks, columns = tuple(tuple(filter(None, sizes)) for sizes in lead.chunks[: len(shape)]), {}
    for name, array in arrays.items():
        wanted = [sizes if length > 1 else -1 for sizes, length in zip(chunks, array.shape, strict=False)]
        parts = _as_dask(array, (*wanted, *[-1] * (array.ndim - len(shape)))).to_delayed()
        columns[name] = np.broadcast_to(parts.reshape(parts.shape[: len(shape)]), tuple(map(len, chunks))).ravel()
    return chunks, [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]


def _as_dask(array: Any, chunks: Any) -> Any:
    if is_dask(array):
        return array if chunks == "auto" else array.rechunk(chunks)
    return da.from_array(array, chunks, name=False)


def _shape(block: Block) -> Shape:
    return tuple(part.stop - part.start for part in block)


# On the workers


def _inputs(common: Inputs, arrays: Mapping[Any, Any], shape: Shape, rows: int) -> Inputs:
    own = {name: Labelled(array, common.own[name].labels) for name, array in arrays.items()}
    return cells(replace(common, own=own), shape, rows)


def _fit(job: Job, batch: Batch, block: Block, shape: Shape, lazy: bool = False) -> Fitted:
    datasets = np.ravel_multi_index(np.ix_(*(range(at.start, at.stop) for at in block)), shape).ravel()
    return job.fit(batch, datasets, lazy)


def _records(job: Job, batch: Batch, block: Block, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    records = np.empty(len(batch), dtype)
    for name, values in _dataset(job, _fit(job, batch, block, shape, lazy=True)[1]).items():
        records[str(name)] = values
    return records.reshape(_shape(block))


def _dataset(job: Job, estimates: Estimates) -> xr.Dataset:
    found = job.result(estimates, Axes.numbered(len(estimates.status))).to_xarray()
    return found.assign(n=found.n.astype(float))  # whether it is whole is known only once all blocks are done
