"""The tuned path: differentiate one observation in a few scalars, and sum afterwards."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph, sums
from autolik._compiler.density import Density
from autolik._compiler.general import is_reverse_only
from autolik._compiler.graph import Node
from autolik._compiler.precision import cast
from autolik._compiler.predictors import Predictor, find_predictors
from autolik._compiler.rows import Rows, Take
from autolik._compiler.speedups import speed_up
from autolik._compiler.sums import Design, Sheet

Triple = tuple[jax.Array, jax.Array, jax.Array]
Sum = jax.Array | None  # over rows, with the dataset axis last; None where every term is zero

_MOST_SCALARS = 10  # compile time grows with the square
_MOST_SCALARS_IN_LOOPS = 3  # each entry of the Hessian runs a loop of its own
_LEAST_VECTOR = 16
_FEW_SCALARS = 4  # these cost less as they are than through a matrix product


class Scalar(NamedTuple):
    """Something that the density is differentiated in: one coordinate, or a linear predictor of several."""

    input: Node
    positions: list[int]
    design: Node | None = None


@dataclass(frozen=True, eq=False)
class Tuned:
    density: Density
    scalars: list[Scalar]
    value: Node
    slopes: list[Node]
    bends: list[list[Node]]  # the lower triangle

    def bind(self, rows: Rows, dtype: Any) -> Callable[[jax.Array], Triple]:
        """Do once all that needs no parameters. Return the function from a point to value, gradient and Hessian.

        `dtype` is that of the work on each row.
        """
        outputs = [self.value, *self.slopes, *(node for line in self.bends for node in line)]
        tile, data = rows.tile, self.density.data
        own = {data[name] for name in tile.own}
        inputs, designs = [s.input for s in self.scalars], [s.design for s in self.scalars if s.design]
        own_design = any(design.depends_on(own) for design in designs)
        whole = Sheet("tn" if own_design or 1 < tile.width < _LEAST_VECTOR else "nt", tile.rows, tile.width)
        columns = {data[name]: whole.arrange(column) for name, column in tile.own.items()}
        columns |= {data[name]: column for name, column in tile.shared.items()}
        needed = graph.frontier(outputs, inputs)
        hoisted = whole.evaluate([*needed, *designs], columns, {}, own)
        hoisted = {node: cast(dtype, values) for node, values in hoisted.items()}
        weight = None if rows.weight is None else whole.arrange(rows.weight).astype(dtype)
        sheet, row_axis = whole._replace(rows=tile.chunk, dtype=dtype), whole.order.index("n")

        predicting = {node: Design.of(hoisted[node]) for node in designs}
        # An infinity in a row that does not count, or does not use this predictor, meets a derivative of zero.
        summing = {n: d if n in data.values() and not rows.gaps else d.finite() for n, d in predicting.items()}
        terms = [node for node in dict.fromkeys(outputs) if not node.equals(0)]

        def of_chunk(point: jax.Array, take: Take) -> tuple[Sum, list[Sum], list[list[Sum]]]:
            by_row = {node: take(hoisted[node], row_axis if node.depends_on(own) else 0) for node in needed}
            by_row |= {
                s.input: sheet.predict(predicting[s.design].chunk(take), _pick(point, s.positions))
                for s in self.scalars
                if s.design
            }
            by_dataset = {s.input: point[s.positions[0]] for s in self.scalars if not s.design}
            found = sheet.evaluate(terms, by_row, by_dataset, {*own, *inputs})
            weights = None if weight is None else take(weight, row_axis)
            values = dict(zip(terms, sheet.weigh(list(found.values()), weights), strict=True))
            sides = [summing[s.design].chunk(take) if s.design else None for s in self.scalars]

            def total(node: Node, left: Design | None = None, right: Design | None = None) -> Sum:
                return sheet.sum(values[node], left, right) if node in values else None

            return (
                total(self.value),
                [total(node, side) for node, side in zip(self.slopes, sides, strict=True)],
                [[total(node, sides[i], sides[j]) for j, node in enumerate(line)] for i, line in enumerate(self.bends)],
            )

        def evaluate(point: jax.Array) -> Triple:
            # A GPU would round float32 to ten bits. In float64 the setting would only slow a CPU down.
            with jax.default_matmul_precision("highest" if dtype == np.float32 else None):
                totals = rows.sum_chunks(partial(of_chunk, point.astype(dtype)))
            return self._assemble(*cast(np.float64, totals), *point.shape)

        return evaluate

    def _assemble(self, value: Sum, slopes: list[Sum], bends: list[list[Sum]], size: int, width: int) -> Triple:
        lengths = [len(scalar.positions) for scalar in self.scalars]

        def block(i: int, j: int) -> jax.Array:
            return filled(bends[i][j], lengths[i], lengths[j]) if j <= i else block(j, i).swapaxes(0, 1)

        def filled(total: Sum, *shape: int) -> jax.Array:
            return jnp.zeros((*shape, width)) if total is None else total.reshape(*shape, width)

        count = len(lengths)
        blocks = [[block(i, j) for j in range(count)] for i in range(count)]
        if max(lengths) == 1:
            hessian = jnp.concatenate([block for line in blocks for block in line]).reshape(count, count, -1)
        else:
            hessian = jnp.concatenate([jnp.concatenate(line, 1) for line in blocks])
        score = jnp.concatenate([filled(slope, length) for slope, length in zip(slopes, lengths, strict=True)])
        at = np.concatenate([scalar.positions for scalar in self.scalars])
        if at.tolist() != list(range(size)):
            score = jnp.zeros((size, score.shape[-1])).at[at].add(score)
            hessian = jnp.zeros((size, *score.shape)).at[np.ix_(at, at)].add(hessian)
        return filled(value), score, hessian


def tune(density: Density) -> Tuned | None:
    """The tuned form of a density, if it has one."""
    if is_reverse_only(density):
        return None
    spans = density.spans()
    size = max(span.stop for span in spans.values())
    return (size > _FEW_SCALARS and _tune(density, find_predictors(density), most=size - 1)) or _tune(
        density, [], most=size
    )


def _tune(density: Density, predictors: list[Predictor], most: int) -> Tuned | None:
    spans = density.spans()
    scalars = [Scalar(graph.variable(), found.positions, found.design) for found in predictors]
    cuts = {found.node: scalar.input + found.offset for found, scalar in zip(predictors, scalars, strict=True)}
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
    scalars.sort(key=lambda scalar: scalar.positions[0])

    slopes = [graph.differentiate([output], scalar.input)[0] for scalar in scalars]
    bends = [graph.differentiate(slopes[: i + 1], scalar.input) for i, scalar in enumerate(scalars)]
    outputs, shape = jax.tree.flatten((output, slopes, bends))
    return Tuned(density, scalars, *jax.tree.unflatten(shape, speed_up(outputs, [scalar.input for scalar in scalars])))


def sum_rows(nodes: Mapping[str, Node], data: Mapping[str, Node], rows: Rows) -> dict[str, jax.Array]:
    """The weighted sums of functions of the data alone, for each dataset."""
    fast = speed_up(list(nodes.values()), [])
    values = rows.each(lambda row: graph.evaluate(fast, {node: row[name] for name, node in data.items()}))
    return {name: sums.weighted(value, rows.weight).sum(1) for name, value in zip(nodes, values, strict=True)}


def _pick(point: jax.Array, positions: list[int]) -> jax.Array:
    consecutive = positions[-1] - positions[0] == len(positions) - 1
    return point[positions[0] : positions[-1] + 1] if consecutive else point[np.array(positions)]
