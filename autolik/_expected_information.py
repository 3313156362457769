"""The expected information as a pure JAX function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from autolik._backend.float64 import in_float64
from autolik._compiler import graph
from autolik._compiler.likelihood import Likelihood
from autolik._core.fisher import ClosedForm, Quick, Scheme, Trapezoid, fisher, schemes
from autolik._core.moments import RUNS, MonteCarlo, Quadrature
from autolik._core.probes import probe
from autolik._core.rows import Rows
from autolik._core.tile import Tile
from autolik._data.batch import Batch
from autolik._data.reading import match_columns
from autolik._data.traced import read_traced
from autolik._declaration.response import Response, blanks
from autolik._declaration.traces import columns_of, likelihood_of, trace
from autolik._model import Model
from autolik._planning.covariates import wanted_covariates
from autolik._recent import recall
from autolik._seeds import generator, random_keys
from autolik._types import Row

_MOST_NODES = (2**14, 2**22)  # of the trapezoid rule, where no other stands behind it


def expected_information(
    model: Model, params: Mapping[str, Any], n: Any = None, *, data: Any = None, seed: Any = 0
) -> jax.Array:
    """The expected Fisher information of `n` observations, or of one for each row of the covariates in `data`.

    It runs under your own `jax.jit`, `jax.vmap` and `jax.grad`, and has gradients in the parameters, the covariates and
    whatever the density closes over. It is NaN where `Model.expected_information` would refuse.
    The work is in float64, and the result in your precision.
    """
    compute = partial(_expected_information, model, params, n, data, seed)
    return compute() if jax.enable_x64.value else in_float64(compute)


def _expected_information(model: Model, params: Mapping[str, Any], n: Any, data: Any, seed: Any) -> jax.Array:
    declaration = model._declaration
    if declaration.is_composite:
        raise ValueError("al.expected_information is for a sum over independent rows. Use model.expected_information")
    response = Response.of(declaration, "expected information")
    wanted = wanted_covariates(response, n, data)
    columns, batch = ({}, Batch({}, {}, np.array([1]))) if data is None else read_traced(match_columns(data, wanted))
    layout, height = declaration.layout(batch), int(batch.lengths[0])
    if not isinstance(params, Mapping) or set(params) != set(layout.names):
        raise ValueError(f"params must give a value for each of {', '.join(layout.names)}")
    values = {name: jnp.asarray(params[name], float) for name in layout.names}
    if wrong := [name for name, domain, _ in layout if values[name].shape not in ((), domain.shape)]:
        raise ValueError(f"params[{wrong[0]!r}] has shape {values[wrong[0]].shape}. For a batch, use jax.vmap")
    point = layout.flatten({name: jnp.broadcast_to(values[name], domain.shape) for name, domain, _ in layout})

    unknown: dict[str, Any] = blanks(response, layout, batch)
    arguments = columns_of(declaration, replace(batch, shared={**batch.shared, **unknown}))
    traced = trace(declaration, layout, arguments)
    if not any(node.op == "captured" for node in graph.walk([traced.logpdf.output])):
        traced = likelihood_of(declaration, layout, arguments)  # which keeps its compiled code for the next call
    likelihood = traced.variant(layout.flat, False, batch.arrangement)
    function = recall(likelihood.compiled, response, lambda: jax.jit(partial(_information, likelihood, response)))
    keys = None if response.is_scalar else random_keys(generator(seed), RUNS)
    found = function(Rows({}, columns | unknown, 1, height, chunk=height), point, keys)
    count = jnp.asarray(1.0 if n is None else n, float)[..., None, None]
    return found * count * jnp.where(layout.contains(point).all() & (count > 0), 1.0, np.nan)


def _information(likelihood: Likelihood, response: Response, rows: Rows, point: jax.Array, keys: Any) -> jax.Array:
    tile = Tile(replace(likelihood, guard=True), rows)
    along = partial(fisher, tile, point[None], np.eye(len(point))[None], fast=False)

    def by(scheme: Scheme, *slower: Scheme) -> tuple[jax.Array, jax.Array]:
        """The matrix, and whether it holds."""
        if isinstance(scheme, MonteCarlo):
            found = jax.tree.map(lambda runs: runs.mean(0), lax.map(partial(along, scheme=scheme), keys[:, None]))
        else:
            found = along(scheme=scheme)
        if isinstance(scheme, Quick):
            holds = found.is_sure[0]
        else:
            holds = ~jnp.stack(found.moments.faults(isinstance(scheme, MonteCarlo))).any()
        if isinstance(scheme, ClosedForm):
            probes = probe(tile, point[None], True, response)
            holds &= probes.confirmed[0] & ~probes.refuted[0]
        if not slower:
            return found.moments.square[0], holds
        nothing = jnp.zeros((len(point),) * 2), jnp.array(False)
        other, other_holds = lax.cond(_anywhere(~holds), lambda: by(*slower), lambda: nothing)
        return jnp.where(holds, found.moments.square[0], other), holds | other_holds

    matrix, holds = by(*_schemes(likelihood, response, point, {name: c[0] for name, c in rows.shared.items()}))
    return matrix * jnp.where(holds, 1.0, np.nan)


def _schemes(likelihood: Likelihood, response: Response, point: jax.Array, row: Row) -> Sequence[Scheme]:
    """All are compiled, so the adaptive rule is left out where the density's formula shows no need for it."""
    *quick, last = schemes(response, likelihood)
    if not quick:
        return [last]
    outline = response.law(likelihood, point, row).outline
    if outline.moving or outline.partial:  # the derivatives must follow each kink and edge
        return [Quadrature(response)]
    rough = outline.components or (outline.switches and not response.support.discrete)
    return [*quick, last] if rough else [*quick[:-1], Trapezoid(response, _MOST_NODES)]


@custom_vmap
def _anywhere(flag: jax.Array) -> jax.Array:
    """One answer for a whole `vmap`, under which a `cond` would otherwise run both of its branches."""
    return flag.any()


@_anywhere.def_vmap
def _(size: int, batched: Sequence[bool], flag: jax.Array) -> tuple[jax.Array, bool]:
    return _anywhere(flag), False
