"""Latent parameters: those that are integrated out, or maximised out, before the search for the others sees them.

They are the parameters that each level of a group has, and those that are restricted. Each is a function of a real z:
a normal effect is its covariance's root times z, which stays regular where that is singular, and a bounded one is the
exponential or the logistic function of z.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autolik._compiler import graph
from autolik._compiler.branches import guard_branches
from autolik._compiler.density import Density
from autolik._compiler.entries import from_entries, write_out
from autolik._compiler.graph import Node
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._parameters.unbounded import from_real, log_slope
from autolik._types import Row

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2

_LEAST_PIVOT = 1e-100  # so that a singular covariance still has a root with finite derivatives


@dataclass(frozen=True, eq=False)
class Latent:
    per_level: Mapping[str, Domain]
    restricted: Mapping[str, Domain]  # of the common parameters
    spreads: Mapping[str, str]  # for each normal effect, its standard deviation or covariance
    integrated: bool  # all of them are, or else all are maximised out
    laws: Mapping[str, Density]  # log-densities of z, for the random effects

    def value(self, name: str, z: jax.Array, params: Row) -> jax.Array:
        if name not in self.spreads:
            return from_real({**self.per_level, **self.restricted}[name], z)
        spread = params[self.spreads[name]]
        return _root(spread) @ z if spread.ndim > z.ndim else spread * z

    def of_z(self, density: Density) -> Density:
        """With each latent input standing for its z."""
        given: dict[Node, Node] = {}
        for name in (*self.restricted, *self.per_level):
            params = {other: given.get(node, node) for other, node in density.params.items() if other != name}
            given[density.params[name]] = graph.call(lambda *a, n=name: self.value(n, *a), density.params[name], params)
        return replace(density, output=graph.substitute([density.output], given)[0])

    def with_laws(self, like: Density, written: Mapping[str, Density]) -> Latent:
        """From those that the user wrote for the effects' own values."""
        laws = {}
        for name in self.spreads:
            output = graph.call(lambda z: -(z * z / 2 + LOG_ROOT_TWO_PI).sum(), like.params[name])
            laws[name] = Density(output, like.params, {})
        for name, law in written.items():
            jacobian = graph.call(lambda z, domain=self.per_level[name]: log_slope(domain, z), law.params[name])
            laws[name] = replace(law, output=self.of_z(law).output + jacobian)
        return replace(self, laws=laws)


def _root(covariance: jax.Array) -> jax.Array:
    """Cholesky's factor."""
    columns = []
    for k in range(len(covariance)):
        pivot = covariance[k, k]
        column = jnp.where(jnp.arange(len(covariance)) >= k, covariance[k], 0.0)
        column = jnp.where(pivot > _LEAST_PIVOT, column, 0.0) / jnp.sqrt(jnp.where(pivot > _LEAST_PIVOT, pivot, 1.0))
        covariance = covariance - column * column[:, None]
        columns.append(column)
    return jnp.stack(columns, 1)


class Hoisted(NamedTuple):
    """A density in a box, cut where the latent parameters enter. What comes before is evaluated once for each point."""

    density: Density
    before: list[Node]
    output: Node
    entries: dict[str, list[Node]]  # a scalar for each entry of a level's parameters
    restricted: dict[str, Node]

    @classmethod
    def of(cls, density: Density, latent: Latent) -> Hoisted:
        entries = {name: [graph.variable() for _ in domain.entries()] for name, domain in latent.per_level.items()}
        whole = {density.params[n]: from_entries(entries[n], domain.shape) for n, domain in latent.per_level.items()}
        restricted = {name: density.params[name] for name in latent.restricted}
        varying = [*jax.tree.leaves(entries), *restricted.values()]
        outputs = graph.substitute(guard_branches([density.output], density.params.values()), whole)
        (output,) = write_out(outputs, varying)
        return cls(density, graph.frontier([output], varying), output, entries, restricted)

    def evaluate_before(self, layout: Layout, point: jax.Array, row: Row) -> list[jax.Array]:
        params = self.density.params
        given = {params[name]: point[span].reshape(params[name].shape) for name, _, span in layout}
        return graph.evaluate(self.before, given | {node: row[name] for name, node in self.density.data.items()})

    def evaluate(self, before: Any, entries: Mapping[str, Any], restricted: Row) -> jax.Array:
        given = dict(zip(self.before, before, strict=True))
        given |= {node: z for name in entries for node, z in zip(self.entries[name], entries[name], strict=True)}
        given |= {node: restricted[name].reshape(node.shape) for name, node in self.restricted.items()}
        return graph.evaluate([self.output], given)[0]

    @property
    def is_quadratic(self) -> bool:
        return _degree(self.output, jax.tree.leaves((self.entries, self.restricted))) <= 2

    @property
    def bending(self) -> set[str]:
        """The parameters that the Hessian in z depends on."""

        def hessian(before: Any, *z: Any) -> Any:
            return jax.jacfwd(jax.jacfwd(self.evaluate, (1, 2)), (1, 2))(before, *z)

        bends = jax.tree.leaves(graph.call(hessian, self.before, self.entries, self.restricted))
        return {name for name, node in self.density.params.items() if any(node in bend.inputs for bend in bends)}


def is_quadratic(density: Hoisted, laws: Mapping[str, Hoisted]) -> bool:
    return all(one.is_quadratic for one in (density, *laws.values()))


def _degree(output: Node, inputs: Collection[Node]) -> float:
    """As a polynomial in these. It is infinite if it is none."""
    degrees: dict[Node, float] = {}
    for node in graph.walk([output]):
        args = [degrees[arg] for arg in node.args]
        if not any(args):
            degrees[node] = node in inputs
        elif node.op in graph.MOVES | graph.SUMS and graph.is_float(node.dtype):
            degrees[node] = max(args)
        elif node.op == "as_written" or (node.op in graph.LOOKUPS | {"div"} and not any(args[1:])):
            degrees[node] = args[0]
        elif node.op == "select_n" and not args[0]:
            degrees[node] = max(args)
        elif node.op in ("mul", "dot_general"):
            degrees[node] = sum(args)
        else:
            squares = node.op == "square" or (node.op == "integer_pow" and node.params["y"] == 2)
            degrees[node] = 2 * args[0] if squares else math.inf
    return degrees[output]


def require_reversible(density: Density, role: str) -> None:
    """The integral's derivatives take both modes of autodiff."""
    live = graph.differentiable([density.output], density.params.values())
    if density.is_reverse_only or any(node.op in graph.CONTROL_FLOW and _loops(node) for node in live):
        raise ValueError(
            f"{role} has a while_loop, a custom_vjp or odeint, but per= and restricted= need derivatives in both "
            "modes. Write it with lax.scan and a fixed number of steps, or with custom_jvp"
        )


def _loops(flow: Node) -> bool:
    return "while" in (flow.op, *graph.inner_operations(flow))
