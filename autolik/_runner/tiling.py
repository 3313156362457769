"""Chooses the shapes in which datasets go to the device. Each new shape is compiled once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from autolik._data.batch import Batch
from autolik._types import Ints


class Tiling(NamedTuple):
    rows: int  # of each dataset, padding included
    chunk: int  # rows worked on at once
    width: int  # datasets in a tile
    tiles: int  # tiles in a block, which is one call to the device
    padded: bool


class Budget(NamedTuple):
    """What suits a kind of device, in numbers of float64 values."""

    chunk: int  # rows times datasets worked on at once
    width: int  # datasets in a tile
    tile: int  # data in a tile
    block: int  # data in a block


# A CPU's chunk stays in its cache. An accelerator needs enough work to fill it, and few round trips.
CPU = Budget(chunk=2**12, width=64, tile=2**19, block=2**18)
ACCELERATOR = Budget(chunk=2**22, width=2**15, tile=2**25, block=2**25)

_MOST_IN_BLOCK = 2048
_LONE_ROWS = 2048  # all shorter single datasets share one compilation


def plan(batch: Batch, parameters: int, joint: bool) -> Iterator[tuple[Tiling, Ints]]:
    """Each tiling that the batch needs, and the datasets that use it."""
    budget = CPU if jax.default_backend() == "cpu" else ACCELERATOR
    shapes = batch.row_shapes
    columns = sum(math.prod(shapes[name]) for name in batch.own) or 1
    exact = joint or not (batch.ragged or batch.single)
    if batch.single and not joint:
        least = min(_LONE_ROWS, _round_up(2**17 // columns, 2))
        yield (
            _tile(_round_up(max(batch.lengths[0], least), 2), columns, parameters, budget, lone=True),
            np.arange(len(batch)),
        )
    elif not batch.ragged:
        yield _tile(batch.lengths[0], columns, parameters, budget, exact, joint, batch.single), np.arange(len(batch))
    else:
        # In order of length, so that a tile's datasets end together.
        order = np.argsort(batch.lengths, kind="stable")
        lengths, starts = np.unique(batch.lengths[order], return_index=True)
        sizes = [max(length, 1) if exact else _round_up(max(length, 16), 4) for length in lengths.tolist()]
        sizes, firsts = np.unique(sizes, return_index=True)  # type: ignore[assignment]
        for size, datasets in zip(sizes, np.split(order, starts[firsts][1:]), strict=True):
            yield _tile(size, columns, parameters, budget, exact, joint), datasets


def _round_up(length: int, base: int) -> int:
    """To a power of the base; in finer steps where padding would waste much memory."""
    bits = (max(int(length), 1) - 1).bit_length()
    if bits > 16:
        return -(-int(length) // 2 ** (bits - 3)) * 2 ** (bits - 3)
    return 2 ** (bits + (base == 4 and bits % 2))


def _tile(
    rows: int,
    columns: int,
    parameters: int,
    budget: Budget,
    exact: bool = False,
    joint: bool = False,
    lone: bool = False,
) -> Tiling:
    rows = int(rows)
    width = min(budget.width, budget.tile // (rows * columns), budget.chunk * 4 // parameters**2)
    if lone or (width < 16 and budget is CPU):
        width = 1
    width = 1 << max(width, 1).bit_length() - 1
    # Each chunk adds to a whole Hessian, so many parameters call for long chunks.
    target = max(budget.chunk // width, parameters)
    if not exact:
        target = min(target, max(rows // (8 if lone else 4), 16))
    pieces = 1 if joint else max(1, round(rows / target))
    if exact:  # prefer a count that leaves no padding
        pieces = next((count for count in range(pieces, 2 * pieces + 1) if rows % count == 0), pieces)
    chunk = -(-rows // pieces)
    per_dataset = chunk * pieces * columns + 4 * parameters**2
    tiles = 1 if lone else max(1, min(budget.block // per_dataset, _MOST_IN_BLOCK) // width)
    return Tiling(chunk * pieces, chunk, width, tiles, padded=not exact or chunk * pieces != rows)
