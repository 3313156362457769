"""The functions of a model with `state=`, rewritten to take and give the state as one vector of floats."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolik._arrays import spans_of
from autolik._compiler import tracing
from autolik._compiler.columns import Argument
from autolik._compiler.recursion import STATE, Recursion
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._signatures import REQUIRED, arguments, call_by_name, signature, with_signature
from autolik._types import Function

FILTERED = "filtered_state"  # the column that holds each row's state


class Stateful(NamedTuple):
    logpdf: Function
    first: Function
    response: Mapping[str, Domain]

    def trace(self, layout: Layout, columns: Sequence[Argument]) -> Recursion:
        first = tracing.trace(self._first, "state", layout, columns, vector=True)
        whole = replace(layout, names=(*layout.names, STATE), domains=(*layout.domains, Domain(first.output.shape)))
        density = tracing.trace(lambda **values: self._step(values.pop(STATE), values)[0], "logpdf", whole, columns)
        following = tracing.trace(lambda **x: self._step(x.pop(STATE), x)[1], "logpdf", whole, columns, vector=True)
        return Recursion(first, density, following)

    def given_column(self, function: Function, role: str, also: Sequence[str]) -> Function:
        """With `FILTERED` in place of `state`, and taking these arguments too. Without it, a row is a first row."""
        defaults: dict[str, Any] = {}
        for one, skipped in [(function, ()), (self.first, self.response if role == "sample" else ())]:
            declared = signature(one).parameters
            for name in arguments(one, role)[0]:
                if name not in (*skipped, "state") and defaults.get(name) is not REQUIRED:
                    defaults[name] = declared[name].default
        defaults |= dict.fromkeys(also, REQUIRED) | {FILTERED: None}
        name = getattr(function, "__name__", role)
        return with_signature(partial(self._given_column, function, role), defaults, name)

    def _given_column(self, function: Function, role: str, /, **values: Any) -> Any:
        flat = values.pop(FILTERED, None)
        if role == "logpdf":
            return self._step(flat, values)[0]
        unknown = {name: jnp.zeros(domain.shape) for name, domain in self.response.items()}
        return self._call(function, role, flat, values, self._first_state(unknown | values))[0]

    def _first(self, /, **values: Any) -> jax.Array:
        return _flatten(self._first_state(values))

    def _first_state(self, values: Mapping[str, Any]) -> Any:
        state = jax.tree.map(jnp.asarray, call_by_name(self.first, "state", **values))
        if not sum(leaf.size for leaf in jax.tree.leaves(state)):
            raise ValueError("it must return the first state: a number, an array, or a tuple or dict of those")
        return state

    def _step(self, flat: jax.Array | None, values: Mapping[str, Any]) -> tuple[Any, jax.Array]:
        returned, state = self._call(self.logpdf, "logpdf", flat, values, self._first_state(values))
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("with state=, it must return a pair: the log-density and the next state")
        following = jax.tree.map(jnp.asarray, returned[1])
        before, after = (jax.tree.map(lambda leaf: f"shape {leaf.shape}", one) for one in (state, following))
        if before != after:
            raise ValueError(f"it returns a state of {after}, but the first state is of {before}")
        for old, new in zip(jax.tree.leaves(state), jax.tree.leaves(following), strict=True):
            if new.dtype.kind == "c" or old.dtype.kind == "c":
                raise ValueError("the state must be real: carry the two parts of a complex number apart")
            if new.dtype.kind == "f" and old.dtype.kind != "f":
                raise ValueError("it returns a float where the first state has an integer. Begin with 0.0, not 0")
        return returned[0], _flatten(following)

    def _call(
        self, function: Function, role: str, flat: jax.Array | None, values: Mapping[str, Any], first: Any
    ) -> tuple[Any, Any]:
        """The result, and the state that it was given. Like a column, that is of floats unless it cannot be."""
        leaves, structure = jax.tree.flatten(first)
        flat = _flatten(first) if flat is None else jnp.ravel(flat)
        spans = spans_of(leaf.size for leaf in leaves)
        floats = [flat[span].reshape(leaf.shape) for leaf, span in zip(leaves, spans, strict=True)]

        def attempt(parts: Sequence[jax.Array]) -> tuple[Any, Any]:
            # The function has a tree of its own, which it may change in place.
            given, state = (jax.tree.unflatten(structure, parts) for _ in range(2))
            return call_by_name(function, role, state=given, **values), state

        if all(leaf.dtype.kind == "f" for leaf in leaves):
            return attempt(floats)
        with suppress(TypeError, ValueError, IndexError):
            return attempt(floats)
        kinds = [float if leaf.dtype.kind == "f" else leaf.dtype for leaf in leaves]
        return attempt([part.astype(kind) for part, kind in zip(floats, kinds, strict=True)])


def constant_state(state: Any) -> Function:
    return with_signature(partial(_itself, jax.tree.map(np.array, state)), {}, "state")


def _itself(state: Any) -> Any:
    return state


def _flatten(state: Any) -> jax.Array:
    return jnp.concatenate([jnp.real(leaf).astype(float).ravel() for leaf in jax.tree.leaves(state)])
