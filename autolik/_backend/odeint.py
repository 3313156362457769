"""Limits the steps of `odeint`, which at the far values that a search tries may need trillions."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from autolik._backend.library import bodies, source
from autolik.special._elementwise import UNCOMPUTED

_MOST_ODE_STEPS = 20_000  # from one time to the next


def with_limited_steps(kernel: Callable[..., Any], may_integrate: bool) -> Callable[..., Any]:
    """The same function, to be compiled but not differentiated."""
    if not may_integrate:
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
    if not integrates({"": param}):
        return param
    if isinstance(param, tuple):
        return jax.tree.map(_mend, param)
    if (jaxpr := getattr(param, "jaxpr", param)) is not param:
        return param.replace(jaxpr=_mend(jaxpr))
    return jaxpr.replace(eqns=[_mend_step(eqn) for eqn in jaxpr.eqns])


def _mend_step(eqn: Any) -> Any:
    params = {name: _mend(param) for name, param in eqn.params.items()}
    if _integrates(eqn):
        params["body_jaxpr"] = _giving_up(params["body_jaxpr"])
    return eqn.replace(params=params)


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
