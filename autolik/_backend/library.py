"""Reads what a jaxpr does not document: its bodies, which of JAX's functions they are, and how they were called."""

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import jax
from jax.scipy import special as jax_special

from autolik import special
from autolik._types import Function
from autolik.special._gamma_ratios import log_abs_beta
from autolik.special._normal import log_ndtr

# JAX's own products have NaN derivatives at 0 log 0. The others' derivatives are slow, or poor in the tails.
_BY_NAME: dict[str, tuple[Function, Function, int]] = {
    "xlogy": (jax_special.xlogy, special.xlogy, 2),
    "xlog1py": (jax_special.xlog1py, special.xlog1py, 2),
    "log_ndtr": (jax_special.log_ndtr, log_ndtr, 1),
    "_betaln": (jax_special.betaln, log_abs_beta, 2),
}


def bodies(params: Mapping[str, Any]) -> Iterator[Any]:
    """The jaxprs among a primitive's parameters, and those nested in them at any depth."""
    for param in params.values():
        for body in param if isinstance(param, tuple) else [param]:
            if hasattr(body, "eqns"):
                yield body
                for eqn in body.eqns:
                    yield from bodies(eqn.params)


def source(body: Any) -> tuple[str, str]:
    """The name and the place of the function that a jaxpr was traced from."""
    described = body is not None and getattr(body, "jaxpr", body).debug_info.func_src_info
    name, _, place = (described or "").partition(" at ")
    return name, place


def replacement(params: Mapping[str, Any]) -> Function | None:
    """For the parameters of a `jit` or `custom_jvp` call."""
    if (name := name_in_jax(params)) not in _BY_NAME:
        return None
    body, (original, better, arity) = _body(params), _BY_NAME[name]
    # The name outlives vmap and grad, which change what the call computes. Along one axis, vmap is harmless.
    if len(body.invars) != arity or len(body.outvars) != 1:
        return None
    if "call_jaxpr" in params and body.outvars[0].aval.ndim <= 1:
        return better
    try:
        fresh = jax.make_jaxpr(original)(*(var.aval for var in body.invars))
    except TypeError, ValueError:  # its arguments do not broadcast
        return None
    return better if _outline(body) == _outline(_body(fresh.eqns[-1].params)) else None


def is_weighted_logsumexp(params: Mapping[str, Any]) -> bool:
    """It has a rule of its own, which with weights only differentiates its body."""
    inputs = _body(params).invars if name_in_jax(params) == "_logsumexp_impl" else ()
    return sum(jax.numpy.issubdtype(var.aval.dtype, jax.numpy.floating) for var in inputs) == 2


def is_users(params: Mapping[str, Any]) -> bool:
    """Whether the function of a call is neither JAX's nor ours."""
    return _body(params) is not None and not name_in_jax(params) and not is_special(params)


def is_special(params: Mapping[str, Any]) -> bool:
    return source(_body(params))[1].startswith(special.__path__[0])


def name_in_jax(params: Mapping[str, Any]) -> str:
    """That of the function of a call, if it is JAX's."""
    name, place = source(_body(params))
    return name if place.startswith(jax.__path__[0] + os.sep) else ""


def asks_to_clip(eqn: Any) -> bool | None:
    """For a lookup by one index, or that under vmap, whether it is `array.at[i].get(mode="clip")`. Otherwise None.

    The trace is the same as that of `array[i]`, and only the calling code shows the difference.
    """
    if eqn.primitive.name not in ("dynamic_slice", "gather") or eqn.source_info.traceback is None:
        return None
    frames = eqn.source_info.traceback.raw_frames()[0]
    if not any(frame.co_name == "dynamic_slice" for frame in frames):
        return None
    return any(
        called.co_qualname == "_IndexUpdateRef.get" and ("clip" in caller.co_consts or "CLIP" in caller.co_names)
        for called, caller in pairwise(frames)
    )


def drops_unasked(eqn: Any) -> bool:
    """Whether a scatter drops what is out of range only because that is JAX's default.

    Again only the calling code shows it. JAX's own functions, such as `unique`, pad by dropping.
    """
    if eqn.params.get("mode") != jax.lax.GatherScatterMode.FILL_OR_DROP or not eqn.primitive.name.startswith("scatter"):
        return False
    frames = eqn.source_info.traceback.raw_frames()[0] if eqn.source_info.traceback else []
    inner = [*takewhile(lambda frame: frame.co_filename.startswith(jax.__path__[0] + os.sep), frames)]
    names = [frame.co_qualname for frame in inner if not frame.co_qualname.startswith("api_boundary")]
    if not names or not (names[-1].startswith(("_IndexUpdateRef.", "scatter")) or "_segment_update" in names):
        return False
    caller = frames[len(inner)]
    asks = "drop" in caller.co_consts or "fill" in caller.co_consts or "FILL_OR_DROP" in caller.co_names
    return not asks and not Path(caller.co_filename).is_relative_to(Path(special.__path__[0]).parent)


def _body(params: Mapping[str, Any]) -> Any:
    body = params.get("call_jaxpr") or params.get("jaxpr")
    return getattr(body, "jaxpr", body)


def _outline(body: Any) -> list[Any]:
    steps = [eqn for eqn in body.eqns if eqn.primitive.name != "convert_element_type"]
    return [
        (eqn.primitive.name, [var.aval.shape for var in eqn.outvars], (inner := _body(eqn.params)) and _outline(inner))
        for eqn in steps
    ]
