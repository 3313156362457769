"""The tuned path, first half: differentiate one observation in a few scalars."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.graph import Node
from autolik._compiler.predictors import Predictor, find_lookups, find_predictors
from autolik._compiler.speedups import speed_up

_MOST_SCALARS = 10  # compile time grows with the square
_MOST_SCALARS_IN_LOOPS = 3  # each entry of the Hessian runs a loop of its own
_FEW_SCALARS = 4  # these cost less as they are than through a matrix product


class Scalar(NamedTuple):
    """Something that the density is differentiated in: one coordinate, or a linear predictor of several."""

    input: Node
    positions: list[int]
    design: Node | None = None
    is_lookup: bool = False  # the design is then the `place` of a `Lookup`


@dataclass(frozen=True, eq=False)
class Tuned:
    density: Density
    scalars: list[Scalar]
    value: Node
    slopes: list[Node]
    bends: list[list[Node]]  # the lower triangle


def tune(density: Density) -> Tuned | None:
    """The tuned form of a density, if it has one."""
    if density.is_reverse_only:
        return None
    if not (found := _with_lookups(density) or in_scalars(density)):
        return None
    scalars, output = found
    slopes, bends = second_order(output, inputs := [scalar.input for scalar in scalars])
    outputs, shape = jax.tree.flatten((output, slopes, bends))
    return Tuned(density, scalars, *jax.tree.unflatten(shape, speed_up(outputs, inputs)))


def second_order(output: Node, inputs: Sequence[Node]) -> tuple[list[Node], list[list[Node]]]:
    """The gradient, and the lower triangle of the Hessian."""
    slopes = [graph.differentiate([output], one)[0] for one in inputs]
    return slopes, [graph.differentiate(slopes[: i + 1], one) for i, one in enumerate(inputs)]


def in_scalars(density: Density, apart: Collection[Node] = ()) -> tuple[list[Scalar], Node] | None:
    """The density as a function of few scalars, in the order of their positions. See `find_predictors` for `apart`."""
    size = max(span.stop for span in density.spans().values())
    found = _in_scalars(density, find_predictors(density, apart), most=size - 1) if size > _FEW_SCALARS else None
    return found or _in_scalars(density, [], most=size)


def _with_lookups(density: Density) -> tuple[list[Scalar], Node] | None:
    """Each entry that is looked up in a long array stands as a parameter of its own."""
    if not (lookups := find_lookups(density)):
        return None
    entries = {f"<lookup {i}>": graph.variable() for i in range(len(lookups))}
    picked = dict(zip(entries.values(), lookups, strict=True))
    (output,) = graph.substitute([density.output], {one.node: entry + one.offset for entry, one in picked.items()})
    wider = replace(density, output=output, params={**density.params, **entries})
    if not (found := in_scalars(wider, picked)):
        return None
    at = {wider.spans()[entry].start: (one.positions, one.place, True) for entry, one in picked.items()}
    scalars = [Scalar(one.input, *at.get(one.positions[0], one[1:])) for one in found[0]]
    return sorted(scalars, key=lambda scalar: scalar.positions[0]), found[1]


def bend_in_predictor(density: Density) -> tuple[Node, Node] | None:
    """If the parameters enter through one scalar alone: that, and the second derivative in it."""
    if density.is_reverse_only or not (found := _in_scalars(density, find_predictors(density), most=1)):
        return None
    (scalar,), output = found
    return scalar.input, second_order(output, [scalar.input])[1][0][0]


def _in_scalars(density: Density, predictors: list[Predictor], most: int) -> tuple[list[Scalar], Node] | None:
    spans = density.spans()
    scalars = [Scalar(graph.variable(), found.positions, found.design) for found in predictors]
    cuts: dict[Node, Node] = {}
    for found, scalar in zip(predictors, scalars, strict=True):
        cuts[found.node] = scalar.input + graph.substitute([found.offset], cuts)[0]
    (output,) = graph.substitute([density.output], cuts)

    direct = {param: range(span.start, span.stop) for param, span in spans.items() if param in output.inputs}
    count = len(scalars) + sum(map(len, direct.values()))
    loops = any(node.op == "scan" for node in graph.walk([output]))
    if not 0 < count <= min(most, _MOST_SCALARS_IN_LOOPS if loops else _MOST_SCALARS):
        return None
    for param, positions in direct.items():
        entries = [Scalar(graph.variable(), [position]) for position in positions]
        whole = graph.call(lambda *parts: jnp.stack(parts), *(e.input for e in entries)) if param.shape else None
        (output,) = graph.substitute([output], {param: whole or entries[0].input})
        scalars += entries
    return sorted(scalars, key=lambda scalar: scalar.positions[0]), output
