"""Many small arrays as one matrix, since each array that crosses to or from the device has a fixed cost."""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from autolik._types import NumpyOrJax, Shape


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """Where the leaves of a pytree, each with a leading dataset axis, lie among the columns of a float64 matrix."""

    structure: Any
    kinds: tuple[tuple[Shape, np.dtype[Any]], ...]

    @classmethod
    def of(cls, tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        return cls(structure, tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves))

    def unpack(self, matrix: NumpyOrJax) -> Any:
        return jax.tree.unflatten(
            self.structure, [part.astype(kind[1]) for part, kind in zip(self.parts(matrix), self.kinds, strict=True)]
        )

    def parts(self, matrix: NumpyOrJax) -> list[NumpyOrJax]:
        ends = list(accumulate(math.prod(shape) for shape, _ in self.kinds))
        spans = zip([0, *ends], ends, self.kinds, strict=False)
        return [matrix[:, first:end].reshape(len(matrix), *shape) for first, end, (shape, _) in spans]


def pack(leaves: list[NumpyOrJax], xp: Any) -> NumpyOrJax:
    return xp.concatenate([leaf.reshape(len(leaf), -1) for leaf in leaves], 1, dtype=np.float64)
