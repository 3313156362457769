"""Dask dataframes: a shuffle brings each group's rows together, and a task fits each partition's groups."""

from dataclasses import replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.base import compute
from dask.delayed import delayed

from autolik._data.alignment import as_index, positions
from autolik._data.axes import Axes
from autolik._data.batch import Batch
from autolik._data.designs import with_matrices
from autolik._data.inputs import Inputs
from autolik._data.keys import Groups
from autolik._data.reading import arrange_groups, arrange_rows, outline, read_keys
from autolik._data.source import Source
from autolik._data.tables import is_dask
from autolik._declaration.declaration import Declaration
from autolik._distributed.job import Fitted, Job, sent_once, settle_formulas
from autolik._fit import Fit
from autolik._fitting.fit import Options
from autolik._problem.problem import Problem
from autolik._types import Ints

_ROW = "<row>"


class PartitionedFrame:
    def __init__(self, declaration: Declaration, source: Source, options: Options, missing: str, lazy: bool) -> None:
        if source.by is None:
            raise ValueError("name the groups of a Dask dataframe with by=")
        source = replace(source, data=_with_keys(source.data, source.by))
        inputs, keys = source.inputs(), read_keys(source.data, source.by)
        columns = {**keys, **inputs.own}
        if is_dask(source.by) or not all(isinstance(column, dd.Series) for column in columns.values()):
            raise ValueError("with a Dask dataframe, give by, frequency and weights as the names of its columns")
        given = {name: column for name, column in columns.items() if name not in source.data.columns}
        frame = source.data.assign(**given)[list(columns)]
        self._source, self._by = source, list(keys)
        frame = frame.map_partitions(_numbered, self._by, meta=_numbered(frame._meta, self._by))
        self._meta = frame._meta

        # A lazy fit reads nothing yet, unless values for each group must be matched to the keys.
        self.axes, index = Axes(), None
        if not lazy or options.has_arrays:
            self.axes = Groups.of(read_keys(frame[self._by].drop_duplicates(split_out=1).compute(), self._by)).axes
            index = sent_once(_index(self.axes))

        inputs = _inputs(replace(inputs, tables=()), self._meta)
        parts, common = frame.shuffle(self._by).to_delayed(), sent_once(inputs)
        if inputs.formulas:  # their levels can be found without a shuffle, unless rows must be in their groups
            grouped = inputs.shared or any(formula.is_lagged for formula in inputs.formulas.values())
            blocks, by = (parts, self._by) if grouped else (frame.to_delayed(), None)
            inputs = settle_formulas(inputs, [delayed(_arranged)(common, block, by) for block in blocks])
        problem = Problem.of(declaration, outline(inputs), missing)

        common, read = sent_once(inputs), delayed(_read, nout=3)
        self._parts = [read(common, part, self._by, index) for part in parts]
        self._batches = [batch for batch, _, _ in self._parts]
        self._job = Job.of(problem, options, self.axes, self._batches)

    def fit(self) -> Fit:
        job, task = sent_once(self._job), delayed(_fit)
        fitted = compute(*(task(job, batch, datasets) for batch, datasets, _ in self._parts))
        return self._job.gather(fitted, self._batches, self._read_whole, self.axes)

    def lazy(self) -> Any:
        job, task = sent_once(self._job), delayed(_table)
        meta = _table(self._job, None, np.zeros(0, int), self._meta[self._by])
        return dd.from_delayed([task(job, *part) for part in self._parts], meta, verify_meta=False)

    def _read_whole(self) -> Batch:
        """Matched by label, since Dask need not put the categories of a key in the same order twice."""
        conventions = replace(self._source.conventions, encoding=self._job.template._layout.encoding)
        batch, axes = replace(self._source, conventions=conventions).read()
        return batch.rearranged(positions(_index(axes), _index(self.axes), "data", "the key"))


def _with_keys(frame: Any, by: Any) -> Any:
    """A copy, since the user's may yet be assigned to. It has its index as a column too, if that is a key."""
    names, index = by if isinstance(by, list | tuple) else [by], frame.index.name
    keyed = index is not None and index not in frame.columns and any(isinstance(n, str) and n == index for n in names)
    return frame.reset_index() if keyed else frame.copy()


def _index(axes: Axes) -> pd.Index[Any]:
    return as_index(*axes.labels.values())


# On the workers


def _numbered(part: pd.DataFrame, by: list[Any], partition_info: Any = None) -> pd.DataFrame:
    """A shuffle loses the order of the rows, which a time series needs. It also hashes -0.0 apart from 0.0."""
    part = part.assign(**{_ROW: np.arange(len(part)) + (partition_info["number"] << 40 if partition_info else 0)})
    for name in by:
        if part[name].dtype.kind == "f":
            part[name] = part[name] + 0
    return part


def _inputs(common: Inputs, part: pd.DataFrame) -> Inputs:
    return replace(common, own={name: part[name] for name in common.own})


def _grouped(part: pd.DataFrame, by: list[Any]) -> tuple[pd.DataFrame, Groups]:
    part = part.iloc[np.argsort(part[_ROW].to_numpy())]
    return part, Groups.of(read_keys(part, by))


def _arranged(common: Inputs, part: pd.DataFrame, by: list[Any] | None) -> tuple[Batch, Inputs] | None:
    if not len(part):
        return None
    if by is None:
        return arrange_rows(_inputs(common, part))
    part, groups = _grouped(part, by)
    return arrange_groups(_inputs(common, part), groups)


def _read(common: Inputs, part: pd.DataFrame, by: list[Any], index: Any) -> tuple[Batch | None, Ints, pd.DataFrame]:
    """A partition's batch, the positions of its groups among all the groups, and their keys."""
    if not len(part):
        return None, np.zeros(0, int), part[by]
    part, groups = _grouped(part, by)
    datasets = np.arange(groups.axes.size) if index is None else positions(index, _index(groups.axes), "data", "by")
    return with_matrices(*arrange_groups(_inputs(common, part), groups)), datasets, part[by].iloc[groups.first]


def _fit(job: Job, batch: Batch | None, datasets: Ints, lazy: bool = False) -> Fitted:
    return (datasets, job.template._estimates, None, {}) if batch is None else job.fit(batch, datasets, lazy)


def _table(job: Job, batch: Batch | None, datasets: Ints, keys: pd.DataFrame) -> pd.DataFrame:
    """The keys come straight from the data, so that every partition has them in the same types."""
    table = job.result(_fit(job, batch, datasets, lazy=True)[1], Axes()).to_frame()
    keys = keys.iloc[np.repeat(np.arange(len(keys)), job.template._layout.size)].reset_index(drop=True)
    return pd.concat([keys.rename(columns={name: f"{name}_" for name in table}), table], axis=1)
