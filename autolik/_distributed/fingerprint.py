"""A worker imports the user's modules afresh, without the client's changes to them. Its traces show if that matters."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from autolik._backend.settings import own_settings
from autolik._compiler.density import Density
from autolik._compiler.equivalence import structure
from autolik._compiler.graph import Node
from autolik._compiler.tracing import trace
from autolik._declaration.declaration import Declaration
from autolik._declaration.traces import Columns, likelihood_of
from autolik._fitting.starts.functions import flatten_returned
from autolik._parameters.layout import Layout
from autolik._signatures import call_by_name
from autolik._types import Function

_ROUNDING = 1e-13  # relative, between constants that two machines have computed
_ROWS = 64  # on which a start function is traced


class Fingerprint(NamedTuple):
    """Of the traces for some columns. It is the same in every process."""

    columns: Columns
    steps: list[str]  # a hash of each trace, with the first digits of its constants
    constants: list[float]  # a weighted sum of each, in increasing order

    @classmethod
    def of(cls, declaration: Declaration, starts: Sequence[Any], layout: Layout, columns: Columns) -> Fingerprint:
        traced, constants = likelihood_of(declaration, layout, columns), list[float]()
        densities = traced.functions
        whole = columns if declaration.joint else [one._replace(shape=(_ROWS, *one.shape)) for one in columns]
        for start in filter(callable, starts):
            with own_settings(), suppress(ValueError):  # it may need the true number of rows
                densities.append(_traced_start(start, layout, tuple(whole)))
        return cls(columns, [_hash(one, constants) for one in densities], sorted(constants))

    def require_same(self, declaration: Declaration, starts: Sequence[Any], layout: Layout) -> None:
        _, steps, constants = self.of(declaration, starts, layout, self.columns)
        alike = steps == self.steps and len(constants) == len(self.constants)
        if not (alike and np.allclose(constants, self.constants, _ROUNDING, 0)):
            raise ValueError(
                "the density, its prior or its start reads other values on a Dask worker than it did where fit_many "
                "was called. Workers import modules afresh, without your changes to them: pass such values in a "
                "closure or functools.partial, or set them on the workers too with client.run. Draw random numbers "
                "outside these functions"
            )


def _traced_start(start: Function, layout: Layout, columns: Columns) -> Density:
    names = [column.name for column in columns]

    def total(**values: Any) -> Any:
        returned = call_by_name(start, "start", **{name: values[name] for name in names})
        return flatten_returned(returned, "start", layout).sum()

    return trace(total, "start", layout, [column._replace(scalar=False) for column in columns])


def _hash(density: Density, constants: list[float]) -> str:
    """It adds to `constants`."""
    names = {node: name for name, node in {**density.params, **density.data}.items()}

    def spelled(part: Any) -> Any:
        if isinstance(part, Node) and part.op == "constant":
            values = np.nan_to_num(np.r_[part.value.real.ravel(), part.value.imag.ravel()] * 1.0, True, 0.3, 0.7, -0.9)
            constants.append(float(np.sum(values * np.linspace(0.5, 1, len(values)) ** 0.5 / max(len(values), 1))))
            return f"{constants[-1]:.5e}"
        if isinstance(part, Node):
            return names.get(part) or hashed(part)
        if isinstance(part, dict | list | tuple):
            return [*map(spelled, sorted(part.items()) if isinstance(part, dict) else part)]
        return re.sub(" at 0x[0-9a-fA-F]+", "", repr(part))

    def hashed(output: Node) -> str:
        hashes: list[str] = []
        for op, shape, leaf, places, params in structure([output]):
            args = [hashes[place] for place in places]
            args = sorted(args) if op in ("add", "mul") else args  # their order is that of the process's first trace
            hashes.append(xxh3_64_hexdigest(repr([op, args, spelled([shape, leaf, params])]).encode()))
        return hashes[-1]

    return hashed(density.output)
