"""The tuned path: differentiate one observation in a few scalars, and sum afterwards.

Arrays have the dataset axis last, so that the arithmetic on a tile is vectorised across its datasets.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.density import Density
from autolik._compiler.general import is_reverse_only
from autolik._compiler.graph import Node
from autolik._compiler.predictors import Predictor, find_predictors
from autolik._compiler.rows import Rows, Take
from autolik._compiler.speedups import speed_up

Triple = tuple[jax.Array, jax.Array, jax.Array]

_MOST_SCALARS = 10  # compile time grows with the square
_MOST_SCALARS_IN_LOOPS = 3  # each entry of the Hessian runs a loop of its own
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

    def bind(self, rows: Rows) -> Callable[[jax.Array], Triple]:
        """Do once all that needs no parameters. Return the function from a point to value, gradient and Hessian."""
        outputs = [self.value, *self.slopes, *(node for line in self.bends for node in line)]
        tile, data = rows.tile, self.density.data
        own = {data[name] for name in tile.own}
        hoisted = hoist(graph.frontier(outputs, [scalar.input for scalar in self.scalars]), data, rows)
        designs = [_design(scalar.design, data, rows) if scalar.design else None for scalar in self.scalars]
        weight = None if rows.weight is None else rows.weight.T

        def of_chunk(point: jax.Array, take: Take) -> Triple:
            by_row = {node: take(values, 0) for node, values in hoisted.items()}
            by_dataset = {}
            matrices: list[jax.Array | None] = []
            for scalar, design in zip(self.scalars, designs, strict=True):
                if design is None:
                    by_dataset[scalar.input] = point[scalar.positions[0]]
                    matrices.append(None)
                    continue
                matrix = take(design, design.ndim - 2)
                by_row[scalar.input] = jnp.einsum(f"{_axes(matrix)}p,pt->nt", matrix, _pick(point, scalar.positions))
                # An infinity in a row that does not count, or does not use this predictor, meets a derivative of zero.
                clean = scalar.design in data.values() and not rows.gaps
                matrices.append(matrix if clean else jnp.where(jnp.isfinite(matrix), matrix, 0.0))
            varying = own | {scalar.input for scalar in self.scalars}
            values = _over_tile(outputs, by_row, by_dataset, varying, (tile.chunk, tile.width))
            weights = None if weight is None else take(weight, 0)
            terms = {node: _Term(value, node, weights, tile.chunk, tile.width) for node, value in values.items()}
            return self._assemble(terms, matrices, len(point))

        return lambda point: rows.sum_chunks(lambda take: of_chunk(point, take))

    def _assemble(self, terms: Mapping[Node, "_Term"], matrices: Sequence[jax.Array | None], size: int) -> Triple:
        count = len(self.scalars)
        lower = {
            (i, j): terms[self.bends[i][j]].sum(matrices[i], matrices[j]) for i in range(count) for j in range(i + 1)
        }
        blocks = [[lower[i, j] if j <= i else lower[j, i].swapaxes(0, 1) for j in range(count)] for i in range(count)]
        if all(matrix is None for matrix in matrices):
            hessian = jnp.concatenate([block for line in blocks for block in line]).reshape(count, count, -1)
        else:
            hessian = jnp.concatenate([jnp.concatenate(line, 1) for line in blocks])
        score = jnp.concatenate([terms[node].sum(m)[:, 0] for node, m in zip(self.slopes, matrices, strict=True)])
        at = np.concatenate([scalar.positions for scalar in self.scalars])
        if at.tolist() != list(range(size)):
            score = jnp.zeros((size, score.shape[-1])).at[at].add(score)
            hessian = jnp.zeros((size, *score.shape)).at[np.ix_(at, at)].add(hessian)
        return terms[self.value].sum()[0, 0], score, hessian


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


def hoist(nodes: Sequence[Node], data: Mapping[str, Node], rows: Rows) -> dict[Node, jax.Array]:
    """Functions of the data alone: (rows, datasets, ...), or (rows, ...) where they are the same for all datasets."""
    tile = rows.tile
    own = {data[name]: jnp.moveaxis(column, 0, 1) for name, column in tile.own.items()}
    shared = {data[name]: column for name, column in tile.shared.items()}
    return _over_tile(nodes, own | shared, {}, set(own), (tile.rows, tile.width))


def sum_rows(nodes: Mapping[str, Node], data: Mapping[str, Node], rows: Rows) -> dict[str, jax.Array]:
    """The weighted sums of functions of the data alone, for each dataset."""
    fast = speed_up(list(nodes.values()), [])
    values = rows.each(lambda row: graph.evaluate(fast, {node: row[name] for name, node in data.items()}))
    return {name: _weighted(value, rows.weight).sum(1) for name, value in zip(nodes, values, strict=True)}


def _weighted(values: jax.Array, weight: jax.Array | None) -> jax.Array:
    return values if weight is None else jnp.where(weight > 0, weight * values, 0.0)


def _over_tile(
    outputs: Sequence[Node],
    by_row: Mapping[Node, jax.Array],
    by_dataset: Mapping[Node, jax.Array],
    varying: set[Node],
    shape: tuple[int, int],
) -> dict[Node, jax.Array]:
    """Evaluate over rows and datasets. Outputs get a dataset axis only if they depend on the `varying` inputs."""
    inputs = [*by_row, *by_dataset]

    def dataset_axes(nodes: Sequence[Node]) -> list[int | None]:
        return [0 if node.depends_on(varying) else None for node in nodes]

    def of_one(values: list[jax.Array]) -> list[jax.Array]:
        return graph.evaluate(outputs, dict(zip(inputs, values, strict=True)))

    if not outputs:
        return {}
    of_row = jax.vmap(of_one, (dataset_axes(inputs),), dataset_axes(outputs), axis_size=shape[1])
    row_axes = [0 if node in by_row else None for node in inputs]
    values = jax.vmap(of_row, (row_axes,), axis_size=shape[0])([*by_row.values(), *by_dataset.values()])
    return dict(zip(outputs, values, strict=True))


def _design(node: Node, data: Mapping[str, Node], rows: Rows) -> jax.Array:
    """(rows, p) where all datasets share it, or else (datasets, rows, p)."""
    values = hoist([node], data, rows)[node]
    return jnp.moveaxis(values, 1, 0) if values.ndim == 3 else values


class _Term(NamedTuple):
    """One derivative on a chunk of rows."""

    values: jax.Array
    node: Node
    weight: jax.Array | None
    rows: int
    width: int

    def sum(self, left: jax.Array | None = None, right: jax.Array | None = None) -> jax.Array:
        """The weighted sum over rows of left' * value * right, where None is a column of ones: (p, q, datasets)."""
        shape = (*(1 if side is None else side.shape[-1] for side in (left, right)), self.width)
        if self.node.equals(0):
            return jnp.zeros(shape)
        values = jnp.broadcast_to(self.values.reshape(self.rows, -1), (self.rows, self.width))
        values = _weighted(values, self.weight)
        sides = {_axes(side) + axis: side for side, axis in [(left, "p"), (right, "q")] if side is not None}
        if not sides:  # XLA's product with ones is several times faster than its sum
            return (jnp.ones(self.rows) @ values).reshape(shape)
        kept = "".join(axes[-1] for axes in sides)
        return jnp.einsum(f"{','.join(sides)},nt->{kept}t", *sides.values(), values).reshape(shape)


def _axes(design: jax.Array) -> str:
    return "tn"[3 - design.ndim :]


def _pick(point: jax.Array, positions: list[int]) -> jax.Array:
    consecutive = positions[-1] - positions[0] == len(positions) - 1
    return point[positions[0] : positions[-1] + 1] if consecutive else point[np.array(positions)]
