"""Fits Dask collections block by block, on the user's scheduler. Dask is imported only when one is met."""

from autolik._data.source import Source
from autolik._declaration.declaration import Declaration
from autolik._fitting.fit import Options
lazy from autolik._distributed.arrays import ChunkedGrid
lazy from autolik._distributed.frames import PartitionedFrame


def plan(
    declaration: Declaration, source: Source, options: Options, missing: str, lazy: bool
) -> ChunkedGrid | PartitionedFrame:
    if source.is_partitioned:
        return PartitionedFrame(declaration, source, options, missing, lazy)
    return ChunkedGrid(declaration, source.grid, options, missing)
