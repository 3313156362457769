"""The fit as a pure JAX function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Derivatives
from autolik._compiler.tracing import Row
from autolik._core import newton
from autolik._core.newton import Rules, Search, Solver, Stop
from autolik._data.batch import Batch
from autolik._data.reading import common_length, match_columns
from autolik._data.tables import read_numbers
from autolik._declaration.declaration import Function, Specification
from autolik._model import Model
from autolik._parameters.layout import Layout

_MOST_STEPS = 200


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
    specification = model._specification
    columns, batch = _read(match_columns(data, specification.wanted))
    layout = specification.layout(batch)
    if not isinstance(start, Mapping) or set(start) != set(layout.names):
        raise ValueError(f"start must give a value for each of {', '.join(layout.names)}")
    values = {name: jnp.broadcast_to(jnp.asarray(start[name], float), domain.shape) for name, domain, _ in layout}
    loglik, prior, usable = _objective(specification, layout, batch, columns)

    def objective(flat: jax.Array) -> jax.Array:
        return loglik(flat) + prior(flat)

    def solve(score: Callable[[jax.Array], jax.Array], initial: jax.Array) -> tuple[jax.Array, jax.Array]:
        def in_box(point: jax.Array) -> jax.Array:
            return objective(layout.from_box(point))

        def evaluate(points: jax.Array) -> Derivatives:
            value, slope = jax.value_and_grad(in_box)(points[:, 0])
            return Derivatives(value[None], slope[:, None], -jax.hessian(in_box)(points[:, 0])[..., None])

        point, zero = layout.to_box(initial)[:, None], jnp.zeros(1, int)
        search = Search(
            jnp.where(point == 0, float(np.finfo(point.dtype).tiny) ** 0.6, point),  # as NEAR_ZERO, in any precision
            jnp.zeros_like(point),
            jnp.zeros(1),
            zero,
        )
        tolerance = newton.TOLERANCE if point.dtype == np.float64 else 1e-2
        rules = Rules(jnp.ones(point.shape, bool), zero + _MOST_STEPS, tolerance, np.True_)
        climb = newton.climb(evaluate, Solver(layout.box, rules), search)
        # A flag as a float, since custom_root gives it a tangent.
        return lax.stop_gradient(
            (layout.from_box(climb.estimate[:, 0]), (climb.stop[0] == Stop.CONVERGED).astype(float))
        )

    def solve_linear(linear: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(jnp.zeros(right.shape)), right)

    flat, found = lax.custom_root(jax.grad(objective), layout.flatten(values), solve, solve_linear, has_aux=True)
    converged = (found > 0) & usable
    flat = flat * jnp.where(converged, 1.0, np.nan)
    return Estimate(layout.unflatten(flat), jnp.linalg.inv(-jax.hessian(objective)(flat)), loglik(flat), converged)


def _read(given: Mapping[str, Any]) -> tuple[dict[str, jax.Array], Batch]:
    """The columns as floats, and a batch that has only their shapes and types."""
    arrays = {name: c if isinstance(c, jax.Array) else read_numbers(c, repr(name)) for name, c in given.items()}
    rows = common_length({name: len(array) for name, array in arrays.items() if array.ndim})
    kinds = {name: np.empty((0, *array.shape[1:]), array.dtype) for name, array in arrays.items()}
    scalars = frozenset(name for name, array in arrays.items() if not array.ndim)
    columns = {name: jnp.broadcast_to(jnp.array(a, float), (rows, *a.shape[1:])) for name, a in arrays.items()}
    return columns, Batch({}, kinds, np.array([rows]), scalars=scalars)


def _objective(
    specification: Specification, layout: Layout, batch: Batch, columns: Mapping[str, jax.Array]
) -> tuple[Function, Function, jax.Array]:
    """The log-likelihood and the prior as functions of flat values, and whether the data are usable."""
    traced = specification.trace(layout, specification.columns(batch))
    density, prior = (part and part.guarding_extremes().in_box(layout.flat) for part in (traced.density, traced.prior))
    assert density
    rows = {name: column[None] if specification.joint else column for name, column in columns.items()}

    def is_unusable(row: Row) -> jax.Array:
        return jnp.array(
            [*density.find_faults(row).values(), *(jnp.isnan(value).any() for value in row.values())]
        ).any()

    return (
        lambda flat: jax.vmap(density, (None, 0))(flat, rows).sum(),
        lambda flat: prior(flat, {}) if prior else 0.0,
        ~jax.vmap(is_unusable)(lax.stop_gradient(rows)).any(),
    )
