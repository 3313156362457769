"""Rewrites a finished kernel, so that two kinds of call in it cannot hang the process.

In older versions of jaxlib, a LAPACK call that is running on one of XLA's threads hands its batch to the same pool, and
waits. Once every thread of the pool is in such a call, nothing is left to do the work. A lone matrix is not handed on.
This concerns the solver's factorisations, and those in users' densities.

`odeint` takes as many steps as it needs, which at the far values that a search tries may be trillions.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autolik._backend.devices import on_cpu
from autolik._backend.library import bodies, source
from autolik.special._elementwise import UNCOMPUTED

_LAPACK = {
    "cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr", "qr", "schur",
    "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve",
}  # fmt: skip
_LAPACK_MENDED_IN = (0, 11, 2)
_MOST_ODE_STEPS = 20_000  # from one time to the next


def without_hangs(kernel: Callable[..., Any], may_integrate: bool) -> Callable[..., Any]:
    """The same function, to be compiled but not differentiated."""
    if not (may_integrate or _lapack_may_hang()):
        return kernel

    def mended(*args: Any) -> Any:
        closed, returned = jax.make_jaxpr(kernel, return_shape=True)(*args)
        outputs = core.jaxpr_as_fun(_mend(closed))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(returned), outputs)

    return mended


def integrates(params: Mapping[str, Any]) -> bool:
    """Whether there is an `odeint` within a call."""
    return any(_integrates(eqn) for body in bodies(params) for eqn in body.eqns)


def has_given_up(solution: jax.Array) -> jax.Array:
    """Arithmetic keeps the bits of a NaN, which tells this one from those that the equation itself gives."""
    bits = lax.bitcast_convert_type(lax.stop_gradient(solution), np.int64)
    return ((bits & np.iinfo(np.int64).max) == np.float64(UNCOMPUTED).view(np.int64)).any()


def _mend(param: Any) -> Any:
    """A jaxpr, or any other parameter of a primitive."""
    if not any(_batch_rank(eqn) or _integrates(eqn) for body in bodies({"": param}) for eqn in body.eqns):
        return param
    if isinstance(param, tuple):
        return jax.tree.map(_mend, param)
    if (jaxpr := getattr(param, "jaxpr", param)) is not param:
        return param.replace(jaxpr=_mend(jaxpr))
    return jaxpr.replace(eqns=[_mend_step(eqn) for eqn in jaxpr.eqns])


def _mend_step(eqn: Any) -> Any:
    if rank := _batch_rank(eqn):
        return _one_matrix_at_a_time(eqn, rank)
    params = {name: _mend(param) for name, param in eqn.params.items()}
    if _integrates(eqn):
        params["body_jaxpr"] = _giving_up(params["body_jaxpr"])
    return eqn.replace(params=params)


def _lapack_may_hang() -> bool:
    return jax.__version_info__ < _LAPACK_MENDED_IN and on_cpu()


def _batch_rank(eqn: Any) -> int:
    return max(var.aval.ndim for var in eqn.invars) - 2 if eqn.primitive.name in _LAPACK and _lapack_may_hang() else 0


def _one_matrix_at_a_time(eqn: Any, rank: int) -> Any:
    def over(rank: int, operands: Any) -> Any:
        if not rank:
            return eqn.primitive.bind(*operands, **eqn.params)
        return lax.map(lambda part: over(rank - 1, part), operands)

    (loop,) = jax.make_jaxpr(jax.jit(lambda *operands: over(rank, operands)))(*(var.aval for var in eqn.invars)).eqns
    return loop.replace(invars=eqn.invars, outvars=eqn.outvars)


def _integrates(eqn: Any) -> bool:
    place = source(eqn.params["body_jaxpr"])[1] if eqn.primitive.name == "while" else ""
    return "jax/experimental/ode.py" in place.replace("\\", "/")


def _giving_up(body: Any) -> Any:
    """The state of `odeint` begins with its count of steps. A NaN in the rest of it ends the loop."""

    @jax.jit  # a body may hold no constants, but a jitted function inside it may
    def step(*state: jax.Array) -> list[jax.Array]:
        count, *rest = core.jaxpr_as_fun(body)(*state)
        lost = (count > _MOST_ODE_STEPS).any()
        return [count, *(jnp.where(lost, UNCOMPUTED, part) if part.dtype.kind == "f" else part for part in rest)]

    return jax.make_jaxpr(lambda *state: step(*state))(*body.in_avals)
