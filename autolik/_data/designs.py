"""Puts the model matrices of formulas into a batch, once the batch shows each row's dataset and which rows count.

Until then, such an argument's column holds each row's position in the formula's own table.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autolik._arrays import in_groups
from autolik._data.batch import FREQUENCY, WEIGHTS, Batch, as_slice, has_nan
from autolik._data.formulas import Design
from autolik._data.inputs import Inputs
from autolik._types import Ints, Mask

_VALUES_AT_ONCE = 2**22


def with_matrices(batch: Batch, inputs: Inputs) -> Batch:
    if not inputs.formulas:
        return batch
    own, shared, labels, codings = dict(batch.own), dict(batch.shared), dict(batch.labels), dict(batch.codings)
    for name, design, counted in designs(batch, inputs):
        matrix = design.matrix(counted)
        rows = matrix.values[as_slice(_positions(batch, name))]
        if name in own:
            own[name] = replace(own[name], values=rows.reshape(*own[name].values.shape, -1))
        else:
            shared[name] = rows
        labels[name], codings[name] = matrix.labels or (), matrix.codings
    scalars = batch.scalars - set(inputs.formulas)
    return replace(batch, own=own, shared=shared, scalars=scalars, labels=labels, codings=codings)


def designs(batch: Batch, inputs: Inputs) -> Iterator[tuple[str, Design, Mask]]:
    """Each formula's argument, its design, and which rows of that count, as far as its levels are concerned."""
    found = {}
    for name, formula in inputs.formulas.items():
        columns, count, _ = inputs.rows(formula)
        datasets = None
        if name in batch.own and len(batch) > 1:
            datasets = np.empty(count, int)
            datasets[_positions(batch, name)] = np.repeat(np.arange(len(batch)), batch.lengths)
        found[name] = formula.evaluate(columns, count, datasets)
    for name, design in found.items():
        counted = np.ones(len(design.missing), bool)
        if design.has_levels:
            counted[_positions(batch, name)] = _counted(batch, found, anywhere=name in batch.shared)
        yield name, design, counted


def _positions(batch: Batch, name: str) -> Ints:
    return (batch.own[name].values if name in batch.own else batch.shared[name]).ravel()


def _counted(batch: Batch, designs: Mapping[str, Design], anywhere: bool) -> Mask:
    """For the rows of all datasets, end to end; or with `anywhere`, for those that the datasets share."""

    def of_rows(name: str, values: NDArray[Any], leading: int) -> Mask:
        if name in designs:
            return ~designs[name].missing[values]
        return values > 0 if name in (FREQUENCY, WEIGHTS) else ~has_nan(values, leading)

    if batch.ragged:  # and so it shares nothing but single numbers
        return np.all([of_rows(name, column.values, 1) for name, column in batch.own.items()], 0)
    parts, seen = [], np.zeros(batch.lengths[0], bool)
    common = np.all([~seen, *(of_rows(name, values, 1) for name, values in batch.shared.items())], 0)
    for datasets in in_groups(np.arange(len(batch)), _VALUES_AT_ONCE // max(1, len(seen) * batch.row_size)):
        own = [of_rows(name, column.read(datasets, batch.lengths), 2) for name, column in batch.own.items()]
        counts = np.all(own, 0) & common
        if not anywhere:
            parts.append(counts.ravel())
        elif ((seen := seen | counts.any(0)) == common).all():
            break
    return seen if anywhere else np.concatenate(parts)
