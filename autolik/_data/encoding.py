"""How a table's columns became a density's arguments, so that new rows can become them in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

_ROUNDING = 1e-9  # relative, between statistics of the same rows that were summed in different orders


@dataclass(frozen=True, eq=False)
class Coding:
    """What one factor of a formula, such as `center(age)` or `race`, took from the rows that it first saw."""

    # By subexpression: a transform's state, such as a spline's knots, or the value of a summary, such as `t.max()`.
    statistics: Mapping[str, Any] = field(default_factory=dict)
    levels: tuple[Any, ...] | None = None
    rows: bytes | None = None  # a digest of those rows, if the factor has no meaning on others, as a rank has not

    def agrees_with(self, other: Coding) -> bool:
        (mine, shape), (theirs, other_shape) = (jax.tree.flatten(dict(one.statistics)) for one in (self, other))
        alike = (self.levels, self.rows, shape) == (other.levels, other.rows, other_shape)
        return alike and all(map(_equal, mine, theirs, strict=False))


@dataclass(frozen=True, eq=False)
class Encoding:
    """Plain data by argument, with no object of Formulaic's and no column."""

    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the entries of a row
    codings: Mapping[str, Mapping[str, Coding]] = field(default_factory=dict)  # of a formula, by factor

    def __bool__(self) -> bool:
        return bool(self.labels)

    def conflict(self, other: Encoding) -> str | None:
        """A factor that the two code differently."""
        for argument, codings in self.codings.items():
            for factor, coding in other.codings.get(argument, {}).items():
                if not coding.agrees_with(codings.get(factor, coding)):
                    return factor
        return None


def _equal(one: Any, other: Any) -> bool:
    one, other = np.asarray(one), np.asarray(other)
    if one.shape == other.shape and one.dtype.kind == other.dtype.kind == "f":
        return np.allclose(one, other, _ROUNDING, 0, equal_nan=True)
    return np.array_equal(one, other)
