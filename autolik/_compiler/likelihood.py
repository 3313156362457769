"""A model's traced functions, in the coordinates of a search."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

import jax.numpy as jnp

from autolik._backend.library import bodies, is_users
from autolik._backend.settings import own_settings
from autolik._compiler import graph, statistics, tuned
from autolik._compiler.by_level import LevelForm, level_forms
from autolik._compiler.density import Density
from autolik._compiler.entries import by_entries
from autolik._compiler.latent import Hoisted, Latent
from autolik._compiler.natural import ExponentialFamily, exponential_family
from autolik._compiler.parts import in_rows_of
from autolik._compiler.recursion import Recursion
from autolik._compiler.reduction import Reduction, reduce_density
from autolik._data.arrangement import Arrangement
from autolik._parameters.layout import Layout
from autolik._parameters.unbounded import is_bounded
from autolik._recent import recall


@dataclass(eq=False)
class Likelihood:
    """`logpdf` and `log_prior` are of the parameters' values, with whatever else they read as it was when traced.

    `density` and `prior` are the same in the box of the layout, as `recursion`, `expected` and `parts` are of `steps`,
    `mean_rows` and `summands`. Make one in the precision of the trace.
    """

    layout: Layout
    logpdf: Density
    log_prior: Density | None = None
    joint: bool = False
    drop_missing: bool = False
    tune: bool = True
    guard: bool = False  # against zeros and infinities in the data
    latent: Latent | None = None
    arrangement: Arrangement = field(default_factory=Arrangement)
    steps: Recursion | None = None  # of a series, whose `logpdf` is then that of its first row
    mean_rows: Density | None = None  # if their number is Poisson
    summands: Mapping[str, Likelihood] = field(default_factory=dict)  # among which `logpdf` then chooses
    lacking: tuple[str, ...] = ()  # arguments of the prior that were not given, so that it could not be traced
    _variants: dict[Any, Likelihood] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.density = self._in_box(self.logpdf)
        self.recursion = self.steps and self.steps.map(self._in_box)
        self.expected = self.mean_rows and self.mean_rows.in_box(self.layout).guarding_extremes()
        alike: Any = {"layout": self.layout, "tune": self.tune, "guard": self.guard}
        self.parts = {name: replace(part, _variants={}, **alike) for name, part in self.summands.items()}
        self.prior = self.log_prior and self.log_prior.in_box(self.layout).guarding_extremes()
        self.compiled: dict[Any, Any] = {}  # here, to be freed with the model
        self._variants.setdefault((self.layout, self.drop_missing, self.arrangement), self)

    def _in_box(self, density: Density) -> Density:
        boxed = density.in_box(self.layout)
        return boxed.guarding_extremes() if self.guard else boxed

    def within(self, layout: Layout) -> Likelihood:
        """As a part of a model that has more parameters. Its prior is left to that one."""
        params = {name: graph.named(name, domain.shape, self.logpdf.output.dtype) for name, domain, _ in layout}

        def widened(density: Density) -> Density:
            return replace(density, params={**params, **density.params})

        steps, mean_rows = self.steps and self.steps.map(widened), self.mean_rows and widened(self.mean_rows)
        return Likelihood(layout, widened(self.logpdf), steps=steps, mean_rows=mean_rows)

    @property
    def may_be_empty(self) -> bool:
        return bool(self.expected) or any(part.may_be_empty for part in self.parts.values())

    @cached_property
    def extreme(self) -> graph.Node:
        """Whether a row needs the `guarded` likelihood."""
        tests = [one.extreme for one in (self.recursion.functions if self.recursion else [self.density])]
        if self.parts:
            parts = enumerate(self.parts.items())
            tests = [in_rows_of(name, code, part.density, [part.extreme])[0] for code, (name, part) in parts]
        return reduce(partial(graph.call, jnp.logical_or), dict.fromkeys(tests))

    def variant(self, layout: Layout, drop_missing: bool, arrangement: Arrangement) -> Likelihood:
        """The same object each time, so that it finds its compiled code."""

        def make() -> Likelihood:
            with own_settings():
                return replace(self, layout=layout, drop_missing=drop_missing, arrangement=arrangement)

        return recall(self._variants, (layout, drop_missing, arrangement), make)

    @cached_property
    def guarded(self) -> Likelihood:
        with own_settings():
            return replace(self, guard=True, _variants={})

    @property
    def has_met_extremes(self) -> bool:
        """From then on, all data take the guarded path, and nothing is tried twice."""
        return "guarded" in vars(self)

    @cached_property
    def summary(self) -> tuple[Density, dict[str, graph.Node]] | None:
        with own_settings():
            return statistics.summarise(self._by_entries) if self._is_tunable else None

    @cached_property
    def tuned(self) -> tuned.Tuned | None:
        return tuned.tune(self.summary[0] if self.summary else self._by_entries) if self._is_tunable else None

    @cached_property
    def bend_in_predictor(self) -> tuple[graph.Node, graph.Node] | None:
        with own_settings():
            is_one_sum = self._is_tunable and not (self.prior or self.expected)
            return tuned.bend_in_predictor(self._by_entries) if is_one_sum else None

    @cached_property
    def reduction(self) -> Reduction | None:
        with own_settings():
            return reduce_density(self.logpdf.in_box(self.layout), self.guard)

    @cached_property
    def family(self) -> ExponentialFamily | None:
        with own_settings():
            return exponential_family(self.reduction) if self.reduction else None

    @cached_property
    def hoisted(self) -> tuple[Hoisted, dict[str, Hoisted]]:
        """The density, and the law of each random effect."""
        assert self.latent
        with own_settings():
            laws = {name: Hoisted.of(law.in_box(self.layout), self.latent) for name, law in self.latent.laws.items()}
            return Hoisted.of(self.density, self.latent), laws

    @cached_property
    def level_forms(self) -> list[LevelForm] | None:
        """For one grouping and no border, if its rows have few scalars."""
        latent = self.latent
        if not (self.tune and latent and len(self.arrangement.groupings) == 1) or latent.restricted:
            return None
        if latent.integrated and any(is_bounded(d) for name, d in latent.per_level.items() if name not in latent.laws):
            return None
        with own_settings():
            laws = [law.in_box(self.layout) for law in latent.laws.values()]
            return level_forms(self.density, laws, latent, self.layout.size)

    @property
    def functions(self) -> list[Density]:
        """All that the user wrote, as traced."""
        laws, steps = self.latent.laws.values() if self.latent else (), self.steps.functions if self.steps else ()
        of_parts = [one for part in self.summands.values() for one in part.functions]
        return [one for one in (self.logpdf, self.log_prior, self.mean_rows, *laws, *steps, *of_parts) if one]

    @cached_property
    def has_costly_rows(self) -> bool:
        """Whether each row runs a loop of its own, as a quadrature does."""
        loops = (node for node in graph.walk([self.density.output]) if node.op == "while")
        return any(loop.depends_on(self.density.data.values()) for loop in loops)

    def computes_as(self, other: Likelihood) -> bool:
        return all(mine.computes_as(theirs) for mine, theirs in zip(self.functions, other.functions, strict=True))

    @property
    def has_custom_rules(self) -> bool:
        """Whether the user gave some function its derivatives."""
        calls = [(node.op, node.params) for node in graph.walk(one.output for one in self.functions)]
        nested = [eqn for _, params in calls for body in bodies(params) for eqn in body.eqns]
        calls += [(eqn.primitive.name, eqn.params) for eqn in nested]
        return any(op.startswith("custom_") and is_users(params) for op, params in calls)

    @cached_property
    def _by_entries(self) -> Density:
        return by_entries(self.density)

    @property
    def _is_tunable(self) -> bool:
        # The tuned path evaluates padding and then discards it, but on padding a loop might never end.
        by_rows = not (self.joint or self.latent or self.steps or self.summands)
        return self.tune and by_rows and not graph.has_open_loop(self.density.output)
