"""Feeds blocks of a batch to a compiled kernel, on every core or device."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import cycle
from threading import Lock
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from autolik._compiler.likelihood import Likelihood, Objective
from autolik._compiler.rows import Tile
from autolik._data.batch import Batch
from autolik._runner import workers
from autolik._runner.progress import progress
from autolik._runner.tiling import Tiling, plan
from autolik._types import Floats, Ints

_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
_ALIGNMENT = 64  # XLA takes a buffer that is aligned like this without copying it
_MOST_MAPPED = 2**24  # values that are read from a memory-mapped file before their pages are let go


def run(kernel: Callable[..., Any], likelihood: Likelihood, batch: Batch, *args: Any, **options: Any) -> Any:
    """`kernel(objective, *args, **options)` on each tile of the batch.

    `args` and the result are pytrees of NumPy arrays with a leading dataset axis. `options` are compiled in.
    """
    key = (kernel, *options.items())
    if key not in likelihood.compiled:
        likelihood.compiled.setdefault(key, _Program(partial(kernel, **options), likelihood))
    program, results = likelihood.compiled[key], _Results(len(batch))
    blocks = [
        (tiling, block, shared)
        for tiling, datasets in plan(batch, likelihood.layout.size, likelihood.joint)
        for shared in [{name: _padded(column[: tiling.rows], (tiling.rows,)) for name, column in batch.shared.items()}]
        for block in _blocks(tiling, datasets)
    ]
    jobs = [
        partial(program, *block, batch, args, results, device)
        for block, device in zip(blocks, cycle(workers.devices()), strict=False)
    ]
    if len(jobs) == 1:
        jobs[0]()
    else:
        _run_all(jobs, batch)
    return results.tree


def _run_all(jobs: Sequence[Callable[[], Ints]], batch: Batch) -> None:
    read = 0
    with ThreadPoolExecutor(workers.threads()) as pool, progress(len(batch)) as advance:
        # On Ctrl-C, `map` cancels the blocks that have not begun.
        for datasets in pool.map(lambda job: job(), jobs):
            advance(len(datasets))
            read += int(batch.lengths[datasets].sum()) * batch.row_size
            if read > _MOST_MAPPED:
                batch.release()
                read = 0


def _blocks(tiling: Tiling, datasets: Ints) -> Iterator[Ints]:
    tiles = -(-len(datasets) // tiling.width)
    size = min(tiling.tiles, max(-(-tiles // workers.threads()), 4)) * tiling.width
    return (datasets[start : start + size] for start in range(0, len(datasets), size))


class _Program:
    """A kernel, compiled for each shape of block that it meets."""

    def __init__(self, kernel: Callable[..., Any], likelihood: Likelihood) -> None:
        of_tile = jax.jit(lambda tile, args: kernel(Objective(likelihood, tile), *args))
        options = _CPU_OPTIONS if jax.default_backend() == "cpu" else None
        self._of_block = jax.jit(partial(_over_tiles, of_tile), compiler_options=options)
        self._compiling = Lock()
        self._compiled: set[Any] = set()

    def __call__(
        self,
        tiling: Tiling,
        datasets: Ints,
        shared: dict[str, Any],
        batch: Batch,
        args: Any,
        results: "_Results",
        device: Any,
    ) -> Ints:
        size, tiles = tiling.tiles * tiling.width, -(-len(datasets) // tiling.width)
        filled = np.concatenate([datasets, np.full(tiles * tiling.width - len(datasets), datasets[-1])])
        at = slice(filled[0], filled[-1] + 1) if (np.diff(filled) == 1).all() else filled
        lengths = batch.lengths[at]
        own: Any = {name: _padded(c.read(filled, lengths), (size, tiling.rows)) for name, c in batch.own.items()}
        given, args, length = jax.tree.map(
            lambda array: _padded(array[at], (size,), array.dtype),
            (dict(batch.given), args, batch.lengths if tiling.padded else None),
        )
        call = (tiles, Tile(own, shared, given, length, tiling.width, tiling.rows, tiling.chunk), args)
        with jax.enable_x64(True):
            if jax.local_devices() != [device]:  # placing takes time, which a lone device can spare
                call = jax.device_put(call, device)
            if (shape := (tiling, device, *own)) not in self._compiled:
                with self._compiling:  # other threads wait for this compilation, and do not repeat it
                    output = self._of_block(*call)
                    self._compiled.add(shape)
            else:
                output = self._of_block(*call)
            results.store(datasets, jax.tree.map(np.asarray, output))
        return datasets


def _over_tiles(of_tile: Callable[..., Any], count: jax.Array, block: Tile, args: Any) -> Any:
    """The first `count` tiles of a block. The count is not compiled in, so neither is the size of the batch."""
    width, size = block.width, len(jax.tree.leaves((block.own, block.given, args))[0])
    if size == width:
        return of_tile(block, args)

    def of_one(i: jax.Array) -> Any:
        parts = (block.own, block.given, block.length, args)
        own, given, length, part = jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, i * width, width), parts)
        return of_tile(replace(block, own=own, given=given, length=length), part)

    def fill(i: jax.Array, results: Any) -> Any:
        return jax.tree.map(
            lambda all, new: lax.dynamic_update_slice_in_dim(all, new, i * width, 0), results, of_one(i)
        )

    empty = jax.tree.map(lambda part: jnp.zeros((size, *part.shape[1:]), part.dtype), jax.eval_shape(of_one, 0))
    return lax.fori_loop(0, count, fill, empty)


def _padded(array: NDArray[Any], leading: tuple[int, ...], dtype: Any = np.float64) -> Floats:
    """The array in the corner of one with these leading axes, in native byte order and the given type."""
    shape = (*leading, *array.shape[len(leading) :])
    if array.shape == shape and array.dtype == dtype and array.flags.c_contiguous:
        return array.view()  # a fresh view: JAX remembers the precision in which it last saw an array
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    skip = -memory.ctypes.data % _ALIGNMENT
    padded = memory[skip : skip + size].view(dtype).reshape(shape)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class _Results:
    def __init__(self, count: int) -> None:
        self.tree: Any = None
        self._count, self._allocating = count, Lock()

    def store(self, datasets: Ints, output: Any) -> None:
        with self._allocating:
            if self.tree is None:
                self.tree = jax.tree.map(lambda part: np.empty((self._count, *part.shape[1:]), part.dtype), output)
        at = slice(datasets[0], datasets[-1] + 1) if (np.diff(datasets) == 1).all() else datasets
        for whole, part in zip(jax.tree.leaves(self.tree), jax.tree.leaves(output), strict=True):
            whole[at] = part[: len(datasets)]
