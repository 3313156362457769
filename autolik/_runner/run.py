"""Feeds blocks of a batch to a compiled kernel, on every core or device."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import cycle
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._arrays import in_groups
from autolik._backend.compilation import Retained
from autolik._backend.devices import devices, free_bytes, is_out_of_memory, largest_array, on_cpu
from autolik._backend.fusion import once
from autolik._backend.odeint import with_limited_steps
from autolik._backend.settings import own_settings
from autolik._backend.staging import stage
from autolik._compiler.likelihood import Likelihood
from autolik._core.rows import Rows
from autolik._core.tile import Tile
from autolik._data.batch import Batch, as_slice
from autolik._recent import recall
from autolik._runner import workers
from autolik._runner.blocks import Block, Job, Sent
from autolik._runner.checksums import Checksums
from autolik._runner.packing import Packing, pack
from autolik._runner.progress import progress
from autolik._runner.tiling import CPU, Tiling, device_budget, plan
from autolik._types import Floats, Function, Ints

_MOST_MAPPED = 2**24  # values that are read from a memory-mapped file before their pages are let go
_THREADED_BORDER = 512  # levels
_BYTES_PER_VALUE = 256  # of free memory, for each value of a kernel's largest array, since it has many like it


def run(
    kernel: Function,
    likelihood: Likelihood,
    batch: Batch,
    *args: Any,
    costly: bool = False,
    checksums: Checksums | None = None,
    sent: Sent | None = None,
    **options: Any,
) -> Any:
    """`kernel(tile, *args, **options)` on each tile of the batch.

    `args` and the result are pytrees of NumPy arrays with a leading dataset axis. `options` are compiled in.
    Calls on one batch that share `sent` leave its data on an accelerator, as far as there is room.
    """

    def program(kernel: Function, likelihood: Likelihood, args: Any, **options: Any) -> _Program:
        key = (kernel, on_cpu(), jax.tree.structure(args), *options.items())
        return recall(likelihood.compiled, key, lambda: _Program(partial(kernel, **options), likelihood))

    if not likelihood.has_met_extremes:
        with suppress(_ExtremesError):
            plain = program(kernel, likelihood, args, **options)
            if plain.is_new and plain.may_meet_extremes:  # look before compiling what may be of no use
                program(_nothing, likelihood, ()).over(Job(batch, ()), costly)
            return plain.over(Job(batch, args, checksums, sent), costly)
    return program(kernel, likelihood.guarded, args, **options).over(Job(batch, args, checksums, sent), costly)


class _ExtremesError(Exception):
    """A block has zeros or infinities that need the guarded likelihood."""


class _TooLargeError(Exception):
    def __init__(self, factor: float) -> None:
        self.factor = factor


def _nothing(tile: Tile) -> None:
    """A kernel that leaves only the test for extremes."""


def _blocks(tiling: Tiling, datasets: Ints) -> list[Ints]:
    """Of about one size, and as many for each thread."""
    tiles, threads = -(-len(datasets) // tiling.width), workers.threads()
    turns = -(-tiles // (tiling.tiles * threads))
    size = -(-tiles // (turns * threads)) * tiling.width
    return in_groups(datasets, size)


class _Program:
    """A kernel, compiled for each shape of block that it meets."""

    def __init__(self, kernel: Callable[..., Any], likelihood: Likelihood) -> None:
        @jax.jit  # so that it is traced once for its shapes and its use
        def of_tile(rows: Rows, packing: Packing, packed: jax.Array) -> tuple[Packing, jax.Array]:
            length, args = packing.unpack(packed)
            found = kernel(tile := Tile(likelihood, replace(rows, length=length)), *args)
            return Packing.of(found), pack([*jax.tree.leaves(found), tile.meets_extremes], jnp)

        with own_settings():
            self.is_new, self.may_meet_extremes = True, not likelihood.density.extreme.equals(False)
        self._likelihood, self._traced = likelihood, partial(_over_tiles, of_tile)
        limited = with_limited_steps(self._traced, likelihood.density.is_reverse_only)
        self._of_block = Retained(limited, threaded=likelihood.arrangement.border >= _THREADED_BORDER)
        self._sized: dict[Tiling, Tiling] = {}  # for each that was tried, itself or a smaller one

    def over(self, job: Job, costly: bool) -> Any:
        batch = job.batch
        results, read = _Results(len(batch)), 0
        tilings = plan(batch, self._likelihood, costly)
        blocks = [(tiling, block) for tiling, some in tilings for block in _blocks(tiling, some)]
        tasks = [(*block, device) for block, device in zip(blocks, cycle(devices()), strict=False)]

        with progress(len(batch)) if len(tasks) > 1 else nullcontext(id) as advance:
            for datasets in workers.spread(partial(self._work, job, results), tasks):
                advance(len(datasets))
                if (read := read + int(batch.lengths[datasets].sum()) * batch.row_size) > _MOST_MAPPED:
                    batch.release()
                    read = 0
        self.is_new = False
        return results.tree

    def _work(self, job: Job, results: _Results, task: tuple[Tiling, Ints, Any]) -> Ints:
        tiling, datasets, device = task
        if (sized := self._sized.get(tiling, tiling)) != tiling:
            for some in in_groups(datasets, sized.width * sized.tiles):
                self._work(job, results, (sized, some, device))
            return datasets
        try:
            results.store(datasets, *self._block(job, tiling, datasets, device))
        except _TooLargeError as error:
            self._sized[tiling] = tiling.shrunk(error.factor)
            return self._work(job, results, task)
        return datasets

    def _block(self, job: Job, tiling: Tiling, datasets: Ints, device: Any) -> tuple[Packing, Floats]:
        with stage() as room, own_settings():
            call = job.block(room, tiling, datasets, device)
            compiled = partial(self._of_block, (tiling, device, call.packing, *call.rows.own), *call)
            packing, output = compiled() if device_budget() is CPU else self._on_card(compiled, call, tiling, device)
            output = np.asarray(output)
        if output[: len(datasets), -1].any():
            raise _ExtremesError
        return packing, output

    def _on_card(self, compiled: Callable[[], Any], call: Block, tiling: Tiling, device: Any) -> Any:
        """What a dataset takes depends on the kernel, so its trace sizes the tile, which is halved if need be."""
        if tiling not in self._sized:
            most = min(device_budget().array, free_bytes(device) / _BYTES_PER_VALUE)
            if (factor := largest_array(self._traced, *call) / most) > 1 and tiling.shrunk(factor) != tiling:
                raise _TooLargeError(factor)
            self._sized[tiling] = tiling
        try:
            with workers.turn(device):
                return jax.block_until_ready(compiled())
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if is_out_of_memory(error) and tiling.shrunk(2) != tiling:
                raise _TooLargeError(2) from error
            raise


def _over_tiles(of_tile: Callable[..., Any], count: jax.Array, block: Rows, packing: Packing, packed: jax.Array) -> Any:
    """The first `count` tiles of a block. The count is not compiled in, so neither is the size of the batch."""
    width = block.width
    if len(packed) == width:
        return of_tile(block, packing, packed)

    def of_one(i: jax.Array) -> Any:
        own, part = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, i * width, width), (block.own, packed))
        return of_tile(replace(block, own=once(own)), packing, part)

    def fill(i: jax.Array, results: jax.Array) -> jax.Array:
        return lax.dynamic_update_slice_in_dim(results, of_one(i)[1], i * width, 0)

    found, shape = jax.eval_shape(of_one, 0)
    return found, lax.fori_loop(0, count, fill, lax.empty((len(packed), shape.shape[1]), np.float64))


class _Results:
    def __init__(self, count: int) -> None:
        self.tree: Any = None
        self._count, self._allocating = count, Lock()

    def store(self, datasets: Ints, packing: Packing, packed: Floats) -> None:
        if len(datasets) == self._count == 1:
            self.tree = packing.unpack(packed[:1])
            return
        with self._allocating:
            if self.tree is None:
                self._leaves = [np.empty((self._count, *shape), dtype) for shape, dtype in packing.kinds]
                self.tree = jax.tree.unflatten(packing.structure, self._leaves)
        at = as_slice(datasets)
        for whole, part in zip(self._leaves, packing.parts(packed[: len(datasets)]), strict=True):
            whole[at] = part
