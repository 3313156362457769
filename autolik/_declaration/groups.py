"""What the user said about groups: which parameters the levels have, their laws, and what is integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autolik._compiler import tracing
from autolik._compiler.density import Density
from autolik._compiler.latent import Latent, require_reversible
from autolik._parameters.domains import Covariance, Domain
from autolik._parameters.layout import Layout
from autolik._parameters.unbounded import is_bounded
from autolik._signatures import arguments, by_name
from autolik._types import Function

MOST_NODES = 100


@dataclass(frozen=True, eq=False)
class Groups:
    random: Mapping[str, str | Function] = field(default_factory=dict)
    restricted: tuple[str, ...] = ()
    nodes: int | None = None  # None leaves them to us

    @property
    def laws(self) -> dict[str, Function]:
        return {name: law for name, law in self.random.items() if not isinstance(law, str)}

    @property
    def spreads(self) -> dict[str, str]:
        return {name: law for name, law in self.random.items() if isinstance(law, str)}

    @property
    def law_params(self) -> set[str]:
        """The density itself need not take these."""
        return {*self.spreads.values(), *(name for law in self.laws.values() for name in arguments(law, "a law")[0])}

    def check(self, params: Mapping[str, Domain]) -> None:
        if not isinstance(self.random, Mapping):
            raise ValueError("random must map each effect to its law, as in random={'u': 'sd'}")
        common = [name for name, domain in params.items() if not domain.per]
        if not common:
            raise ValueError("every parameter has per=, so the levels have nothing in common: use fit_many with by=")
        for name, law in self.random.items():
            if name not in params or name in common:
                raise ValueError(
                    f"random names {name!r}, which must be in params with per=, as in al.real(per='group')"
                )
            if isinstance(law, str):
                _check_normal(name, law, params)
                continue
            by_name(law, role := f"the law of {name!r}", [name, *common])
            if name not in (taken := arguments(law, role))[0] and not taken[1]:
                raise ValueError(f"{role} must take {name!r} itself")

    def with_options(self, params: Mapping[str, Domain], restricted: Any, nodes: Any) -> Groups:
        names = [restricted] if isinstance(restricted, str) else [] if restricted is None else list(restricted)
        for name in names:
            if name not in params or name in self.random or type(params[name]) is not Domain:
                able = [name for name in params if name not in self.random and type(params[name]) is Domain]
                raise ValueError(f"restricted names {name!r}, but must list whole parameters among {', '.join(able)}")
        if all(domain.per or name in names for name, domain in params.items()):
            raise ValueError("restricted= must leave some common parameter to be estimated")
        maximised = [name for name, domain in params.items() if domain.per and name not in (*self.random, *names)]
        if maximised and (self.random or names):
            raise ValueError(
                f"{maximised[0]!r} has a value for each level, which cannot be maximised while others are integrated "
                "out. Give it a law in random=, add it to restricted=, or make its levels columns of a design"
            )
        if nodes is not None:
            if isinstance(nodes, bool) or not isinstance(nodes, int | np.integer) or not 1 <= nodes <= MOST_NODES:
                raise ValueError(f"nodes must be a whole number from 1 to {MOST_NODES}, not {nodes!r}")
            if not (self.random or names):
                raise ValueError("nodes= is for a model with random effects")
            if nodes > 1 and not replace(self, restricted=tuple(names)).allows_quadrature(params):
                raise ValueError("with several groupings, or with restricted=, there is only Laplace's method: nodes=1")
        return replace(self, restricted=tuple(name for name in params if name in names), nodes=nodes and int(nodes))

    def allows_quadrature(self, params: Mapping[str, Domain]) -> bool:
        return len({params[name].per for name in self.random}) == 1 and not self.restricted

    def latent(self, layout: Layout, density: Density) -> Latent:
        """The layout has the levels' parameters too."""
        per_level = {name: domain for name, domain, _ in layout if domain.per}
        restricted = {name: layout[name] for name in self.restricted if name not in per_level}
        for name, law in self.spreads.items():
            shape, spread = per_level[name].shape, layout[law]
            if spread.shape not in ([shape * 2] if isinstance(spread, Covariance) else [(), shape]):
                raise ValueError(f"the effect {name!r} has shape {shape}, but its law {law!r} has shape {spread.shape}")
        written = {}
        for name, function in self.laws.items():
            role, offered = f"the law of {name!r}", [one for one in layout.names if one == name or one not in per_level]
            called = by_name(function, role, offered)
            written[name] = tracing.trace(lambda f=called, o=offered, **x: f(**{n: x[n] for n in o}), role, layout)
            require_reversible(written[name], role)
        require_reversible(density, "logpdf")
        latent = Latent(per_level, restricted, self.spreads, bool(self.random or self.restricted), {})
        return latent.with_laws(density, written)


def _check_normal(name: str, law: str, params: Mapping[str, Domain]) -> None:
    spread = params.get(law)
    if (
        spread is None
        or spread.per
        or not (isinstance(spread, Covariance) or (type(spread) is Domain and spread.low >= 0))
    ):
        raise ValueError(
            f"the law of {name!r} is {law!r}, which must be a common parameter: al.positive() for a standard "
            "deviation, or al.covariance(d). For another law, give its log-density"
        )
    if is_bounded(params[name]):
        raise ValueError(f"a normal effect must be al.real, but {name!r} is bounded: give its law as a log-density")
