"""Chooses the shapes in which datasets go to the device. Each new shape is compiled once."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from autolik._backend.devices import on_cpu
from autolik._compiler.likelihood import Likelihood
from autolik._data.batch import Batch
from autolik._types import Ints


class Tiling(NamedTuple):
    rows: int  # of each dataset, padding included
    chunk: int  # rows worked on at once
    width: int  # datasets in a tile
    tiles: int  # tiles in a block, which is one call to the device
    padded: bool

    def shrunk(self, factor: float) -> Tiling:
        """With so many times less to work on at once, or as near to that as it can be."""
        if self.width > 1:
            return self._replace(width=_round_down(self.width / factor))
        chunks = range(int(self.chunk / factor), _LEAST_CHUNK - 1, -1)
        return self._replace(chunk=next((chunk for chunk in chunks if self.rows % chunk == 0), self.chunk))


class Budget(NamedTuple):
    """What suits a kind of device, in numbers of float64 values."""

    chunk: int  # rows times datasets worked on at once
    width: int  # datasets in a tile
    tile: int  # data in a tile
    block: int  # data in a block
    array: float  # the largest that a kernel may work on


# A CPU's chunk stays in its cache. An accelerator needs enough work to fill it, and few round trips.
CPU = Budget(chunk=2**12, width=64, tile=2**19, block=2**20, array=math.inf)
ACCELERATOR = Budget(chunk=2**22, width=2**15, tile=2**23, block=0, array=2**27)

_MOST_IN_BLOCK = 4096
_FEW_COLUMNS = 4
_LEAST_CHUNK = 16
_STAGGER = 24  # rows: see `_staggered`
_WIDTHS_APART = 16  # on an accelerator, where idle lanes cost little and each width takes seconds to compile
_COSTLY_CHUNK = 16  # rows, where one of mere padding would cost as much as a whole chunk of others
_SERIES_ROWS = (256, 4096)
_LONE_ROWS = 2048  # all shorter single datasets share one compilation


def plan(batch: Batch, likelihood: Likelihood, costly: bool) -> Iterator[tuple[Tiling, Ints]]:
    """Each tiling that the batch needs, and the datasets that use it.

    `costly` suits a kernel that few datasets need, or that does much for each.
    """
    shapes, joint, budget = batch.row_shapes, likelihood.joint, device_budget()
    columns = sum(math.prod(shapes[name]) for name in batch.own) or 1
    widest = 1 if batch.single else budget.width // 4 if costly else math.inf
    longest = _COSTLY_CHUNK if likelihood.has_costly_rows else math.inf

    def tile(rows: int, exact: bool, count: int = len(batch)) -> Tiling:
        most = widest if budget is CPU else min(widest, _round_up(max(count, 2), _WIDTHS_APART))
        size, summarised = likelihood.layout.size, bool(likelihood.summary)
        whole = joint or bool(likelihood.latent and batch.pieces)  # whose rows lie in their slots, and take no padding
        tiling = _tiling(budget, columns, size, whole, summarised, most, longest, rows, exact)
        if likelihood.latent:
            return _for_groups(tiling, batch, budget, rows)
        return _staggered(tiling, 1 if summarised else tiling.chunk) if budget is CPU else tiling

    if batch.pieces:
        # On a CPU they are laid out again at every step, so fewer and larger calls pay.
        pieces = tile(int(batch.lengths[0]) if likelihood.latent else piece_rows(batch), exact=True)
        yield pieces._replace(padded=True, tiles=(1 + (budget is CPU)) * pieces.tiles), np.arange(len(batch))
    elif batch.single and not joint:
        least = min(_LONE_ROWS, _round_up(2**17 // columns, 2))
        rows = _round_up(max(int(batch.lengths[0]), least), 2)
        yield (
            tile(rows + (budget is CPU and not likelihood.latent), exact=False),
            np.arange(len(batch)),
        )  # see `_staggered`
    elif not batch.ragged:
        yield tile(int(batch.lengths[0]), exact=True), np.arange(len(batch))
    else:
        # In order of length, so that a tile's datasets end together.
        order = np.argsort(batch.lengths, kind="stable")
        lengths, starts = np.unique(batch.lengths[order], return_index=True)
        padded = [max(length, 1) if joint else _round_up(max(length, 64), 4) for length in lengths.tolist()]
        if likelihood.recursion and columns <= _FEW_COLUMNS:  # each length is slow to compile, and padding is skipped
            padded = [next((most for most in _SERIES_ROWS if rows <= most), rows) for rows in padded]
        sizes, firsts = np.unique(padded, return_index=True)
        for size, datasets in zip(sizes.tolist(), np.split(order, starts[firsts][1:]), strict=True):
            yield tile(size, exact=joint, count=len(datasets)), datasets


def _for_groups(tiling: Tiling, batch: Batch, budget: Budget, rows: int) -> Tiling:
    """Such datasets are worked on whole, each with its dense border."""
    groupings, depth, slots, *_ = batch.arrangement
    width = min(tiling.width, _round_down(budget.chunk // max(rows, batch.arrangement.border**2 // 16)))
    if budget is not CPU:
        return tiling._replace(width=width, tiles=1)
    places = depth * (slots or groupings[0].room) if groupings else rows
    return _staggered(tiling._replace(width=width, tiles=tiling.tiles * tiling.width // width), places)


def _staggered(tiling: Tiling, rows: int) -> Tiling:
    """A little wider, if a loop's arrays would otherwise fall into the same few sets of the cache.

    XLA lays them end to end. Where their size is a multiple of 1 kB, a loop that writes many takes three times as long.
    """
    widths = [tiling.width + more for more in (0, 4, 2, 1) if more <= -(-(tiling.width - 1) // 16)]
    return tiling._replace(width=min(widths, key=lambda width: max(math.gcd(width * rows, 512), 64)))


def piece_rows(batch: Batch) -> int:
    """The length into which to cut a tall dataset."""
    columns = sum(map(math.prod, batch.row_shapes.values()))
    values = CPU.chunk * 4 if device_budget() is CPU else device_budget().tile // 64
    return _round_up(max(values // max(columns, _FEW_COLUMNS), 1024), 2) - _STAGGER


def device_budget() -> Budget:
    return CPU if on_cpu() else ACCELERATOR


def _round_down(width: float) -> int:
    return 1 << int(max(width, 1)).bit_length() - 1


def _round_up(length: int, base: int) -> int:
    """To a power of the base, itself one of 2; in finer steps where padding would waste much memory."""
    bits = (max(length, 1) - 1).bit_length()
    if bits > 20:
        return -(-length // 2 ** (bits - 2)) * 2 ** (bits - 2)
    return 2 ** (bits + -bits % (base.bit_length() - 1))


@lru_cache
def _tiling(
    budget: Budget,
    columns: int,
    parameters: int,
    whole: bool,
    summarised: bool,
    widest: float,
    longest: float,
    rows: int,
    exact: bool,
) -> Tiling:
    """`exact` says that all datasets have just so many rows. Otherwise no chunk is over the `longest`."""
    # The solver's matrices stay in the cache, unless that leaves too few datasets to vectorise over.
    matrices = max(budget.chunk * 4 // parameters**2, min(32, budget.chunk * 32 // parameters**2))
    # With little to do for each row, the solver's own steps are the cost, and wider tiles share it.
    light = summarised or rows <= 16
    width = min(budget.width * (4 if light else 1), budget.tile // (rows * columns), matrices)
    if columns > _FEW_COLUMNS and budget is CPU:  # whole datasets stay in the cache from one step to the next
        width = min(width, budget.chunk * 8 // (rows * columns))
    width = _round_down(min(width, widest))
    # Each chunk adds to a whole Hessian, so many parameters call for long chunks.
    target = max(min(budget.chunk // min(width, budget.width), 4 * budget.chunk // columns), parameters)
    if not exact and budget is CPU:  # chunks of mere padding are skipped
        target = int(min(target, max(rows // (8 if rows <= _LONE_ROWS else 2), _LEAST_CHUNK), longest))
    pieces = 1 if whole else max(1, round(rows / target))
    # Prefer a count that leaves no padding.
    pieces = next((count for count in range(pieces, 2 * pieces + 1) if rows % count == 0), pieces)
    chunk = -(-rows // pieces)
    per_dataset = chunk * pieces * columns + 4 * parameters**2
    tiles = 1 if widest == 1 else max(1, min(budget.block // per_dataset, _MOST_IN_BLOCK) // width)
    return Tiling(chunk * pieces, chunk, width, tiles, padded=not exact or chunk * pieces != rows)
