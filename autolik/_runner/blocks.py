"""Lays out some datasets of a batch in the shape of a tiling, and sends them to a device."""

from typing import Any, NamedTuple

import jax
import numpy as np

from autolik._backend.devices import free_bytes
from autolik._backend.staging import Stage
from autolik._core.rows import Rows
from autolik._data.batch import Batch, as_slice
from autolik._data.resident import Resident
from autolik._runner.checksums import Checksums
from autolik._runner.packing import Packing, pack
from autolik._runner.tiling import CPU, Tiling, device_budget
from autolik._types import Ints

Sent = dict[tuple[Tiling, int], Rows]  # blocks that are on a device, by their first dataset

_LEFT_FREE = 2**32  # bytes, for the work


class Block(NamedTuple):
    """The arguments of one call to the device."""

    tiles: int  # that hold datasets
    rows: Rows
    packing: Packing
    packed: Any  # each dataset's length and arguments


class Job(NamedTuple):
    batch: Batch
    args: Any
    checksums: Checksums | None = None
    sent: Sent | None = None

    def block(self, room: Stage, tiling: Tiling, datasets: Ints, device: Any) -> Block:
        batch, tiles, key = self.batch, -(-len(datasets) // tiling.width), (tiling, int(datasets[0]))
        filled = datasets.take(np.arange(tiles * tiling.width), mode="clip")
        at, small = as_slice(filled), (batch.lengths if tiling.padded else None, self.args)
        packed = pack([leaf[at] for leaf in jax.tree.leaves(small)] or [batch.lengths[at]], np)
        rows = (self.sent or {}).get(key) or self._rows(room, tiling, filled)
        block = Block(tiles, rows, Packing.of(small), room.place(packed, tiling.tiles * tiling.width))
        if device_budget() is not CPU or jax.local_devices() != [
            device
        ]:  # placing takes time, which a lone CPU can spare
            block = jax.device_put(block, device)
        if self.sent is not None and device.platform != "cpu" and free_bytes(device) > _LEFT_FREE:
            self.sent[key] = block.rows
        return block

    def _rows(self, room: Stage, tiling: Tiling, datasets: Ints) -> Rows:
        batch, size, height = self.batch, tiling.tiles * tiling.width, tiling.rows
        lengths = batch.lengths[as_slice(datasets)]
        read = {name: c.read(datasets, lengths) for name, c in batch.own.items() if not isinstance(c, Resident)}
        own: Any = {name: room.place(values, size, height) for name, values in read.items()}
        own |= {name: c.block(datasets, size, height) for name, c in batch.own.items() if isinstance(c, Resident)}
        if self.checksums:
            self.checksums.note(batch, datasets, read)
        shared: Any = {name: room.place(c[None, :height], 1, height)[0] for name, c in batch.shared.items()}
        return Rows(own, shared, tiling.width, height, tiling.chunk)
