"""The part that each parameter plays in a density, and the kind of likelihood that makes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._types import NumpyOrJax, Row


class Extent(NamedTuple):
    """How large a column is: about its middle, or about zero."""

    column: Node
    centred: bool


# A product of powers of extents and of parameters' nodes. The power of `None` is the log of a constant factor.
Size = Mapping[Any, float]
Inverse = Callable[[NumpyOrJax], NumpyOrJax]  # from the value of a node to that of a coordinate


class Part(Enum):
    LOCATION = auto()
    FREQUENCY = auto()
    PHASE = auto()
    SIZE = auto()


class Role(NamedTuple):
    part: Part
    inverse: Inverse
    size: Size
    column: Node | None = None  # along which a location or a frequency lies
    component: int | None = None  # shared by the coordinates that shape one peak, wave, decay or cluster
    signed: bool = False  # whether a negative size means something else
    logarithmic: bool = False  # the size is that of the coordinate's exponential

    @property
    def extents(self) -> list[Extent]:
        return [key for key in self.size if isinstance(key, Extent)]


class Curve(NamedTuple):
    """A prediction that is compared with a response."""

    response: Node
    residual: Node
    amplitudes: Mapping[Node, list[tuple[int, Inverse]]]  # in which the residual is linear, and their coordinates
    baseline: frozenset[int]  # the amplitudes that multiply no other parameter


@dataclass(frozen=True, eq=False)
class Roles:
    """An ordered parameter has roles for its entries, and not for the gaps that are its box coordinates."""

    density: Density
    of: Mapping[int, Role]  # by coordinate
    curve: Curve | None
    mixture: bool  # it takes the log of a sum of components
    heavy_tails: bool
    ordered: tuple[slice, ...]

    def playing(self, *parts: Part) -> list[int]:
        return [at for at, role in self.of.items() if role.part in parts]

    @cached_property
    def components(self) -> list[int]:
        return sorted({role.component for role in self.of.values() if role.component is not None})

    @cached_property
    def axes(self) -> list[Node]:
        """The columns along which locations and frequencies lie."""
        return list(dict.fromkeys(role.column for role in self.of.values() if role.column))

    @cached_property
    def extents(self) -> list[Extent]:
        return list(dict.fromkeys(extent for role in self.of.values() for extent in role.extents))

    @cached_property
    def response(self) -> Node | None:
        """The column that varies along the axes, unless the rows are just points on them."""
        if self.curve:
            return self.curve.response
        used = self.density.output.inputs.difference(*(axis.inputs for axis in self.axes))
        return next((column for column in self.density.data.values() if column in used), None)

    def unfolded(self, point: NumpyOrJax) -> NumpyOrJax:
        """Box coordinates, with the entries of ordered parameters in place of their gaps."""
        if not self.ordered:
            return point
        sums = np.eye(point.shape[-1])
        for span in self.ordered:
            sums[span, span] = np.triu(np.ones_like(sums[span, span]))
        return point @ sums

    def evaluate(
        self, nodes: list[Node], point: jax.Array, row: Row, given: Mapping[Node, Any] = {}
    ) -> list[jax.Array]:
        return graph.evaluate(nodes, self.density.inputs(self.unfolded(point), row) | dict(given))
