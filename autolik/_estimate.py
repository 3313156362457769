"""The fit as a pure JAX function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolik._compiler.likelihood import Derivatives
from autolik._data.batch import Batch
from autolik._data.reading import match_columns
from autolik._model import Model
from autolik._search.specification import Specification, by_name
from autolik._solver import newton
from autolik._solver.newton import Rules, Search, Solver, Stop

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
    columns = {name: jnp.asarray(column) for name, column in match_columns(data, specification.wanted).items()}
    shapes: Any = {name: np.empty((0, *column.shape[1:])) for name, column in columns.items()}
    layout = specification.layout(Batch({}, shapes, np.zeros(1, int)))
    if not isinstance(start, Mapping) or set(start) != set(layout.names):
        raise ValueError(f"start must give a value for each of {', '.join(layout.names)}")
    values = {name: jnp.broadcast_to(jnp.asarray(start[name], float), domain.shape) for name, domain, _ in layout}
    loglik = _summed(specification, columns, values)
    prior = by_name(specification.log_prior or (lambda: 0.0), "log_prior", layout.names)

    def objective(flat: jax.Array) -> jax.Array:
        return loglik(layout.unflatten(flat)) + prior(**layout.unflatten(flat))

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
    converged = found > 0
    flat = flat * jnp.where(converged, 1.0, np.nan)
    return Estimate(
        layout.unflatten(flat), jnp.linalg.inv(-jax.hessian(objective)(flat)), loglik(layout.unflatten(flat)), converged
    )


def _summed(
    specification: Specification, columns: Mapping[str, jax.Array], like: Mapping[str, jax.Array]
) -> Callable[..., jax.Array]:
    def total(params: Mapping[str, jax.Array], columns: Mapping[str, jax.Array]) -> jax.Array:
        if specification.joint:
            return jnp.reshape(specification.logpdf(**params, **columns), ())
        return jax.vmap(lambda row: jnp.reshape(specification.logpdf(**params, **row), ()))(columns).sum()

    floats = {name: column.astype(float) for name, column in columns.items()}
    try:
        jax.eval_shape(total, like, floats)
    except (TypeError, IndexError):  # the density indexes with its integers, or negates its booleans
        floats = {name: c.astype({"b": bool, "f": float}.get(c.dtype.kind, int)) for name, c in columns.items()}
    return lambda params: total(params, floats)
