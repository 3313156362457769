"""Starts that are functions of the data."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolik._compiler.columns import call_on
from autolik._core.tile import Tile
from autolik._parameters.entries import has_labels
from autolik._parameters.layout import Layout
from autolik._signatures import call_by_name
from autolik._snapshot import Snapshot
from autolik._types import Function


def provisional[StartFunction: Callable[..., Any]](function: StartFunction) -> StartFunction:
    """Marks a ready model's start as a first guess, which the search may abandon for a higher maximum."""
    function.provisional = True  # type: ignore[attr-defined]
    return function


def is_provisional(source: Any) -> bool:
    return getattr(source, "provisional", False)


def from_data(tile: Tile, *, function: Function, state: Snapshot) -> jax.Array:
    """A kernel for the flat start that a user's function of the columns gives, with NaN where it gives none.

    Where a dataset is padded or has rows dropped, the function sees the other rows repeated in their place.
    """
    rows, layout = tile.table, tile.likelihood.layout

    def flat_start(**columns: jax.Array) -> jax.Array:
        return flatten_returned(call_by_name(function, "start", **columns), "start", layout)

    def of_dataset(columns: Mapping[str, jax.Array], counts: jax.Array) -> Any:
        if rows.weight is not None:
            kept = jnp.flatnonzero(counts, size=len(counts))[jnp.arange(len(counts)) % counts.sum()]
            columns = {name: column[kept] for name, column in columns.items()}
        with state.tracing():
            return call_on(flat_start, "start", columns, tile.likelihood.density.arguments, layout.designs)

    return jax.vmap(of_dataset)(rows.each(dict), rows.weights() > 0)


def flatten_returned(values: Any, role: str, layout: Layout) -> jax.Array:
    """What a user's function returned for some of the parameters, with NaN for the others."""
    if not isinstance(values, Mapping) or not set(values) <= set(layout.names):
        raise ValueError(f"{role} must return a dict of values for some of {', '.join(layout.names)}")
    whole = {}
    for name, domain, _ in layout:
        if domain.shape and has_labels(values.get(name)):
            raise ValueError(
                f"{role} returned labelled values for {name}, but a function's results go by position. Return "
                "np.array(...) in the order of fit.names. A start that is a dict, not a function, goes by label"
            )
        value = jnp.asarray(values.get(name, np.nan), float)
        if value.shape not in ((), domain.shape):
            raise ValueError(f"{role} returned shape {value.shape} for {name}, which has shape {domain.shape}")
        whole[name] = jnp.broadcast_to(value, domain.shape)
    return layout.flatten(whole)
