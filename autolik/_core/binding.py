"""The tuned path, second half: sum the derivatives of one observation over the rows of a tile."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler import graph
from autolik._compiler.graph import Node
from autolik._compiler.precision import cast
from autolik._compiler.speedups import speed_up
from autolik._compiler.tuned import Scalar, Tuned
from autolik._core.linalg import identity
from autolik._core.objective import Derivatives, Evaluator
from autolik._core.rows import Rows, Take
from autolik._core.sparse import DenseOrSparse, Sparse
from autolik._core.sums import Sheet, weighted

Sum = jax.Array | None  # with the dataset axis last; None where every term is zero

_LEAST_VECTOR = 16


@dataclass(frozen=True)
class _Contribution:
    """What a row adds to one block of the value, gradient or Hessian: a number, times up to two designs."""

    node: Node
    left: Node | None = None
    right: Node | None = None


def bind(tuned: Tuned, rows: Rows, dtype: Any) -> Evaluator:
    """Do once all that needs no parameters. `dtype` is that of the work on each row."""
    data, scalars, blocks = tuned.density.data, tuned.scalars, _blocks(tuned)
    terms: list[_Contribution] = jax.tree.leaves(blocks)
    outputs, own = list(dict.fromkeys(term.node for term in terms)), {data[name] for name in data if name in rows.own}
    inputs, designs = [s.input for s in scalars], [s.design for s in scalars if s.design]
    own_design = any(s.design.depends_on(own) for s in scalars if s.design and not s.is_lookup)
    whole = Sheet("tn" if own_design or 1 < rows.width < _LEAST_VECTOR else "nt", rows.height, rows.width)
    sheet, row_axis = whole._replace(rows=rows.chunk, dtype=dtype), whole.order.index("n")

    columns = {data[name]: whole.arrange(column) for name, column in rows.own.items() if name in data}
    columns |= {data[name]: column for name, column in rows.shared.items() if name in data}
    needed = graph.frontier(outputs, inputs)
    hoisted = {node: cast(dtype, x) for node, x in whole.evaluate([*needed, *designs], columns, {}, own).items()}
    weight = None if rows.weight is None else whole.arrange(rows.weight).astype(dtype)

    def matrix(scalar: Scalar, found: jax.Array) -> DenseOrSparse:
        if scalar.is_lookup:
            return Sparse.of_lookup(whole.arrange(found) if found.ndim == 2 else found, len(scalar.positions))
        return found.mT

    def tamed(node: Node, x: DenseOrSparse) -> DenseOrSparse:
        """An infinity in a row that does not count, or does not use this predictor, meets a derivative of zero."""
        if isinstance(x, Sparse) or (node in data.values() and not (rows.gaps or tuned.density.guarded)):
            return x
        return jnp.where(jnp.isfinite(x), x, 0.0)

    matrices = {s.design: matrix(s, hoisted[s.design]) for s in scalars if s.design}
    finite: dict[Node | None, DenseOrSparse] = {node: tamed(node, x) for node, x in matrices.items()}
    summers = {
        sides: sheet.summer(*map(finite.get, sides)) for sides in dict.fromkeys((t.left, t.right) for t in terms)
    }

    def of_chunk(point: jax.Array, take: Take) -> Any:
        by_row = {node: take(hoisted[node], row_axis if node.depends_on(own) else 0) for node in needed}
        by_row |= {s.input: sheet.predict(matrices[s.design], _pick(point, s), take) for s in scalars if s.design}
        by_dataset = {s.input: point[s.positions[0]] for s in scalars if not s.design}
        found = sheet.evaluate(outputs, by_row, by_dataset, {*own, *inputs})
        weighed = sheet.weigh(list(found.values()), None if weight is None else take(weight, row_axis))
        values = dict(zip(outputs, weighed, strict=True))
        return jax.tree.map(lambda term: summers[term.left, term.right](values[term.node], take), blocks)

    def evaluate(point: jax.Array) -> Derivatives:
        # A GPU would round float32 to ten bits. In float64 the setting would only slow a CPU down.
        with jax.default_matmul_precision("highest" if dtype == np.float32 else None):
            totals = rows.sum_chunks(partial(of_chunk, point.astype(dtype)))
        return assemble(scalars, *cast(np.float64, totals), *point.shape)

    return evaluate


def sum_rows(nodes: Mapping[str, Node], data: Mapping[str, Node], rows: Rows) -> dict[str, jax.Array]:
    """The weighted sums of functions of the data alone, for each dataset."""
    fast = speed_up(list(nodes.values()), [])
    values = rows.each(lambda row: graph.evaluate(fast, {node: row[name] for name, node in data.items()}))
    return {name: weighted(value, rows.weight).sum(1) for name, value in zip(nodes, values, strict=True)}


def _blocks(tuned: Tuned) -> Any:
    """The terms of the value, the gradient and the Hessian's lower triangle, with None for those that vanish."""

    def term(node: Node, *scalars: int) -> _Contribution | None:
        if tuned.scalars[scalars[0]].is_lookup:  # its block with itself is a diagonal
            scalars = tuple(dict.fromkeys(scalars))
        return None if node.equals(0) else _Contribution(node, *(tuned.scalars[i].design for i in scalars))

    bends = [[term(node, i, j) for j, node in enumerate(line)] for i, line in enumerate(tuned.bends)]
    return _Contribution(tuned.value), [term(node, i) for i, node in enumerate(tuned.slopes)], bends


def assemble(
    scalars: list[Scalar], value: jax.Array, slopes: list[Sum], bends: list[list[Sum]], size: int, width: int
) -> Derivatives:
    """From the sums for each scalar, to those for each coordinate."""
    lengths, count = [len(scalar.positions) for scalar in scalars], len(scalars)

    def filled(total: Sum, *shape: int) -> jax.Array:
        return jnp.zeros((*shape, width)) if total is None else total.reshape(*shape, width)

    def block(i: int, j: int) -> jax.Array:
        if i == j and scalars[i].is_lookup:
            return jnp.where(identity(lengths[i]), filled(bends[i][i], lengths[i]), 0.0)
        return filled(bends[i][j], lengths[i], lengths[j]) if j <= i else block(j, i).swapaxes(0, 1)

    lines = [[block(i, j) for j in range(count)] for i in range(count)]
    if max(lengths) == 1:
        hessian = jnp.concatenate([part for line in lines for part in line]).reshape(count, count, -1)
    else:
        hessian = jnp.concatenate([jnp.concatenate(line, 1) for line in lines])
    score = jnp.concatenate([filled(slope, length) for slope, length in zip(slopes, lengths, strict=True)])
    at = np.concatenate([scalar.positions for scalar in scalars])
    if at.tolist() != list(range(size)):
        score = jnp.zeros((size, width)).at[at].add(score)
        hessian = jnp.zeros((size, size, width)).at[np.ix_(at, at)].add(hessian)
    return Derivatives(value, score, -hessian)


def _pick(point: jax.Array, scalar: Scalar) -> jax.Array:
    at = scalar.positions
    return point[at[0] : at[-1] + 1] if at[-1] - at[0] == len(at) - 1 else point[np.array(at)]
