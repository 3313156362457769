"""Traces a model's functions for the columns of some data, and again when what they read has changed."""

from collections.abc import Mapping
from dataclasses import replace

import jax.numpy as jnp

from autolik._backend.settings import own_settings
from autolik._compiler import tracing
from autolik._compiler.columns import Argument
from autolik._compiler.density import Density
from autolik._compiler.likelihood import Likelihood
from autolik._compiler.parts import by_part
from autolik._data.batch import Batch, given_name
from autolik._data.parts import of_part
from autolik._data.tables import is_option
from autolik._declaration.declaration import Declaration, naming, with_shapes
from autolik._declaration.series import Stateful
from autolik._parameters.layout import Layout
from autolik._recent import recall
from autolik._signatures import by_name
from autolik._snapshot import snapshot

type Columns = tuple[Argument, ...]


def columns_of(declaration: Declaration, batch: Batch) -> Columns:
    """What the density is traced for."""
    whole = (int(batch.lengths[0]),) if declaration.joint else ()
    shapes, response = sorted(batch.row_shapes.items()), declaration.response
    data = [
        Argument(name, whole + shape, batch.dtype(name).kind == "b", name in batch.scalars, response.get(name))
        for name, shape in shapes
        if not is_option(name)
    ]
    return *data, *(Argument(name, shape) for name, shape in shapes if given_name(name))


def likelihood_of(declaration: Declaration, layout: Layout, columns: Columns) -> Likelihood:
    """With the present values of all that the functions read."""
    known = recall(declaration.traces, (layout.domains, columns, declaration.groups.restricted), dict)

    def trace_again() -> Likelihood:
        with own_settings():
            new = trace(declaration, layout, columns)
        # Much of what changes has no bearing on the trace, and then its compiled code still serves.
        return next((old for old in list(known.values()) if old.computes_as(new)), new)

    return recall(known, snapshot(*declaration.functions), trace_again)


def trace(declaration: Declaration, layout: Layout, columns: Columns) -> Likelihood:
    """In JAX's present precision."""
    given = {name: column for column in columns if (name := given_name(column.name))}
    data = tuple(column for column in columns if not given_name(column.name))
    shapes = {column.name: column.shape for column in data}
    per_level = with_shapes({name: d for name, d in declaration.params.items() if name not in layout.names}, shapes)
    whole = replace(layout, names=(*layout.names, *per_level), domains=(*layout.domains, *per_level.values()))
    parts = {name: _trace_as_part(part, name, layout, data) for name, part in declaration.parts}
    logpdf, state, expected = declaration.logpdf, declaration.state, declaration.expected
    steps = Stateful(logpdf, state, declaration.response).trace(layout, data) if state else None
    if parts:
        density = by_part({name: part.logpdf for name, part in parts.items()})
    else:
        density = steps.opening if steps else _trace_density(declaration, whole, data)
    lacking = tuple(name for name, required in declaration.given.items() if required and name not in given)
    prior = None if lacking else _trace_prior(declaration, layout, given)
    if declaration.has_latent:
        latent = declaration.groups.latent(whole, density)
        return Likelihood(layout, latent.of_z(density), prior, latent=latent, lacking=lacking)
    mean = expected and tracing.trace(by_name(expected, "expected", layout.names), "expected", layout)
    return Likelihood(
        layout, density, prior, declaration.joint, steps=steps, mean_rows=mean, summands=parts, lacking=lacking
    )


def _trace_as_part(declaration: Declaration, name: str, whole: Layout, columns: Columns) -> Likelihood:
    own = of_part(name, {column.name: column for column in columns})
    data = tuple(column._replace(name=x, support=declaration.response.get(x)) for x, column in own.items())
    domains = with_shapes(declaration.params, {column.name: column.shape for column in data})
    with naming(name):
        return trace(declaration, Layout(tuple(domains), tuple(domains.values())), data).within(whole)


def _trace_prior(declaration: Declaration, layout: Layout, given: Mapping[str, Argument]) -> Density | None:
    if not declaration.log_prior:
        return None
    log_prior = by_name(declaration.log_prior, "log_prior", [*layout.names, *given])
    prior = tracing.trace(log_prior, "log_prior", layout, [one._replace(name=name) for name, one in given.items()])
    return replace(prior, data={given[name].name: node for name, node in prior.data.items()})


def _trace_density(declaration: Declaration, layout: Layout, columns: Columns) -> Density:
    logpdf = declaration.logpdf
    if declaration.groups.random or declaration.expected:
        logpdf = by_name(logpdf, "logpdf", [*declaration.params, *(column.name for column in columns)])
    density = tracing.trace(logpdf, "logpdf", layout, columns)
    if declaration.censored:
        density = density.refusing("'low' is above 'high'", lambda row: row["low"] > row["high"])
    if censoring := declaration.censoring:
        crossed = "the limit below= is not under the limit at="
        density = density.refusing(crossed, lambda row: jnp.greater_equal(*censoring.limits(row)))
    return density


def is_still(declaration: Declaration, traced: Likelihood, columns: Columns) -> bool:
    try:
        present = likelihood_of(declaration, traced.layout, columns)
    except Exception:  # what the functions read may be gone
        return False
    return present is traced or present.computes_as(traced)
