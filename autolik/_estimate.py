"""The fit as a pure JAX function."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from autolik._core import implicit
from autolik._core.rows import Rows
from autolik._data.reading import match_columns
from autolik._data.traced import read_traced
from autolik._declaration.traces import columns_of, trace
from autolik._model import Model


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Estimate:
    """What `estimate` returns. All but `converged` is NaN unless a regular maximum was found."""

    params: dict[str, jax.Array]
    cov: jax.Array
    loglik: jax.Array
    converged: jax.Array

    def __getitem__(self, name: str) -> jax.Array:
        return self.params[name]


def estimate(model: Model, data: Any, start: Mapping[str, Any]) -> Estimate:
    """Fit one dataset under your own `jax.jit`, `jax.vmap` and `jax.grad`.

    The result is differentiated implicitly, in the data and in whatever the density closes over. It is computed in the
    caller's precision, by the same Newton iteration as `Model.fit`, but with no rescue and no diagnosis.
    """
    declaration = model._declaration
    declaration.require_no_latent("al.estimate", ". Use model.fit")
    columns, batch = read_traced(match_columns(data, declaration.wanted))
    layout = declaration.layout(batch)
    if not isinstance(start, Mapping) or set(start) != set(layout.names):
        raise ValueError(f"start must give a value for each of {', '.join(layout.names)}")
    values = {name: jnp.broadcast_to(jnp.asarray(start[name], float), domain.shape) for name, domain, _ in layout}
    height = int(batch.lengths[0])
    rows = Rows({name: column[None] for name, column in columns.items()}, {}, 1, height, chunk=height)
    with jax.default_matmul_precision("highest"):  # a GPU would round float32 to ten bits
        likelihood = trace(declaration, layout, columns_of(declaration, batch))
        flat, *others = implicit.maximum(likelihood, rows, layout.flatten(values))
    return Estimate(layout.unflatten(flat), *others)
