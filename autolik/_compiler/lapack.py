"""Keeps batches of matrices away from LAPACK, where they could hang the process.

In older versions of jaxlib, a LAPACK call that is running on one of XLA's threads hands its batch to the same pool, and
waits. Once every thread of the pool is in such a call, nothing is left to do the work. A lone matrix is not handed on.
This concerns the solver's factorisations, and those in users' densities.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend import core

from autolik._compiler.graph import bodies

_ROUTINES = {
    "cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr", "qr", "schur",
    "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve",
}  # fmt: skip
_MENDED_IN = (0, 11, 2)


def one_matrix_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, to be compiled but not differentiated, with a loop in place of each batched call."""
    if jax.__version_info__ >= _MENDED_IN or jax.default_backend() != "cpu":
        return function

    def looping(*args: Any) -> Any:
        closed, returned = jax.make_jaxpr(function, return_shape=True)(*args)
        outputs = core.jaxpr_as_fun(_with_loops(closed))(*jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(returned), outputs)

    return looping


def _with_loops(param: Any) -> Any:
    """A jaxpr, or any other parameter of a primitive."""
    if not any(_batch_rank(eqn) for body in bodies({"": param}) for eqn in body.eqns):
        return param
    if isinstance(param, tuple):
        return jax.tree.map(_with_loops, param)
    if (jaxpr := getattr(param, "jaxpr", param)) is not param:
        return param.replace(jaxpr=_with_loops(jaxpr))
    return jaxpr.replace(eqns=[_looped(eqn) for eqn in jaxpr.eqns])


def _looped(eqn: Any) -> Any:
    if not (rank := _batch_rank(eqn)):
        return eqn.replace(params={name: _with_loops(param) for name, param in eqn.params.items()})

    def over(rank: int, operands: Any) -> Any:
        return (
            lax.map(lambda part: over(rank - 1, part), operands)
            if rank
            else eqn.primitive.bind(*operands, **eqn.params)
        )

    (call,) = jax.make_jaxpr(jax.jit(lambda *operands: over(rank, operands)))(*(var.aval for var in eqn.invars)).eqns
    return call.replace(invars=eqn.invars, outvars=eqn.outvars)


def _batch_rank(eqn: Any) -> int:
    return max(var.aval.ndim for var in eqn.invars) - 2 if eqn.primitive.name in _ROUTINES else 0
