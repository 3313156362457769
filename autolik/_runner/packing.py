"""Many small arrays as one matrix, since each array that crosses to or from the device has a fixed cost."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from autolik._arrays import spans_of
from autolik._types import NumpyOrJax, Shape


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """Where the leaves of a pytree, each with a leading dataset axis, lie among the columns of a float64 matrix."""

    structure: Any
    kinds: tuple[tuple[Shape, np.dtype[Any]], ...]

    @classmethod
    def of(cls, tree: Any) -> Packing:
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves))

    def unpack(self, matrix: NumpyOrJax) -> Any:
        leaves = [part.astype(dtype) for part, (_, dtype) in zip(self.parts(matrix), self.kinds, strict=True)]
        return self.structure.unflatten(leaves)

    def parts(self, matrix: NumpyOrJax) -> list[NumpyOrJax]:
        return [matrix[:, columns].reshape(len(matrix), *shape) for columns, shape in self._places]

    @cached_property
    def _places(self) -> list[tuple[slice, Shape]]:
        shapes = [shape for shape, _ in self.kinds]
        return list(zip(spans_of(map(math.prod, shapes)), shapes, strict=True))


def pack(leaves: list[NumpyOrJax], xp: Any) -> NumpyOrJax:
    return xp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], 1, dtype=np.float64)
