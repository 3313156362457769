"""Tests of hypotheses about a fit's parameters, and limits on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autolik._fit.comparable import require_comparable
from autolik._fit.fitted import Fitted
from autolik._inference import calibration, hypotheses, limits, nesting
from autolik._inference.equality import information_equality
from autolik._inference.nulls import Held, Null, Zero, checked_null
from autolik._inference.terms import entries_named
from autolik._parameters.values import Values
from autolik._quantities.quantity import Quantity
from autolik._results import Test
from autolik._warning import warn

_TITLES = {"wald": "Wald", "lr": "Likelihood-ratio", "score": "Score"}
_SMALLER = "the smaller model"
_NOT_LOCATED = f"{_SMALLER} is not this one with some parameters held at zero, at a bound or by fixed="


class Testing(Fitted):
    def test(
        self,
        null: Any,
        method: str | None = None,
        alternative: str = "two-sided",
        replicates: int | None = None,
        seed: Any = None,
    ) -> Test:
        """Test a hypothesis about the parameters.

        Parameters
        ----------
        null
            Values by name or flat label. Or what is all zero: a parameter or a formula's term by name, a list of such
            names, or a JAX function of the parameters. Or the fit of a smaller model to the same data.
        method
            ``"wald"``, ``"lr"`` or ``"score"``. The default is ``"wald"``, and ``"lr"`` for a smaller fit.
        alternative
            For a single value, ``"greater"`` or ``"less"`` gives a one-sided p-value.
        replicates
            Take the p-value from so many datasets that are simulated under the null, and not from the chi-squared law.
        """
        self._require_fits()
        method = method or ("lr" if isinstance(null, Fitted) else "wald")
        if method not in _TITLES:
            raise ValueError(f"method must be 'wald', 'lr' or 'score', not {method!r}")
        if alternative not in hypotheses.SIDES:
            raise ValueError(f"alternative must be 'two-sided', 'greater' or 'less', not {alternative!r}")
        side, (held, subject) = hypotheses.SIDES[alternative], self._read_hypothesis(null)
        title = f"{_TITLES[method]} test of {subject}" + f", against {alternative} values" * bool(side)
        title += f", by {replicates} simulations" * (replicates is not None)
        if held is None:
            if method != "lr" or side:
                raise ValueError(f"{_NOT_LOCATED}, so there is only the two-sided test by method='lr'")
            return self._test_against(null, title, replicates, seed)
        if side and held.df > 1:
            raise ValueError(f"a one-sided test is of one value, but the null has {held.df}")
        if replicates is not None:
            plan = self._simulation(replicates, seed, "replicates=")
            if method != "wald":
                self._method.require_maximum(f"method={method!r}")
            statistic, pvalue = calibration.simulated_test(plan, held, method, side)
            return Test.of(title, self._axes, statistic, held.df, pvalue)
        if method == "wald":
            found = hypotheses.wald(self._estimates, held)
        elif method == "lr":
            found = hypotheses.likelihood_ratio(self._maximum("the likelihood-ratio test"), held)
        else:
            found = hypotheses.score(self._maximum("the score test"), held)
        # The score's law holds on a bound too, since it does not involve the estimate.
        bounds = held.bounds_met(self._layout, self._estimates) * (method != "score")
        sign = side * hypotheses.direction(self._estimates, held) if side else None
        statistic, pvalue = hypotheses.concluded(found, held.df, bounds, sign)
        return Test.of(title, self._axes, statistic, held.df, pvalue)

    def upper_limit(self, name: str, level: float = 0.95) -> Any:
        """The asymptotic CLs limit of a parameter that is bounded below, by name or flat label.

        Greater values are excluded at this level. Unlike the end of a profile interval, it does not shrink to nothing
        where the data fall short of the background.
        """
        maximum = self._maximum("an upper limit")
        if maximum.sandwich is not None:
            raise ValueError("an upper limit takes the model to be right: go back by with_covariance('observed')")
        return self._shown(limits.upper_limits(maximum, name, level))

    def check_information(self) -> Test:
        """White's test that the score's variance equals its expected curvature. A small p-value means a wrong model."""
        self._method.require_independent_rows("the check of the information")
        maximum = self._maximum("the check of the information")
        statistic, df = information_equality(maximum.problem, maximum.estimates)
        return Test.of("Test of the information equality", self._axes, statistic, df, hypotheses.pvalue(statistic, df))

    def _read_hypothesis(self, null: Any) -> tuple[Null | None, str]:
        """And its name. There is none for a smaller model that could not be located within this one."""
        layout = self._layout
        if isinstance(null, Fitted):
            require_comparable({"this fit": self, _SMALLER: null})
            smaller = nesting.Smaller.of(null._layout, null._estimates, self._estimates)
            if self._source is None:
                return None, _SMALLER
            return smaller.within(self._maximum("a test against a smaller fit")), _SMALLER
        if callable(null):
            return Zero(Quantity.of(null, layout, 1)), f"{getattr(null, '__name__', 'a function').strip('<>')} = 0"
        names = [null] if isinstance(null, str) else null
        if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            given = np.any([np.zeros(layout.size, bool), *(entries_named(name, layout) for name in names)], 0)
            zeros = Values(np.zeros((1, layout.size)), given, batched=False)
            return Held(checked_null(zeros, "null", self._estimates.free[0], layout)), ", ".join(names)
        if not (isinstance(null, Mapping) or hasattr(null, "keys")):
            raise ValueError(
                f"null must map parameter names to values, as in {{{layout.names[0]!r}: ...}}, or be the name of a "
                "parameter or a term, a function of the parameters, or a smaller fit"
            )
        values = self._read_null(self._axes.flatten(null, "null"), "null", batch=not self._single)
        return Held(values), ", ".join(null.keys())

    def _test_against(self, other: Testing, title: str, replicates: int | None, seed: Any) -> Test:
        """The likelihood-ratio test of a model of which only the maximum is known."""
        for method in (self._method, other._method):
            method.require_maximum("a test against a smaller fit")
            if method.is_robust or method.penalised:
                raise ValueError(f"{_NOT_LOCATED}, which a sandwich or a log_prior needs. Give the null as values")
        smaller = nesting.Smaller.of(other._layout, other._estimates, self._estimates)
        found = smaller.likelihood_ratio(self._estimates)
        if replicates is None:
            if smaller.may_be_on_bound(self._layout, self._estimates, searched=self._source is not None):
                warn(f"if {_SMALLER} lies on a bound of this one, the chi-squared law does not hold. Use replicates=")
            statistic, pvalue = hypotheses.concluded(found, smaller.df, np.zeros(1, int))
        else:
            plan = other._simulation(replicates, seed, "replicates=")
            statistic, pvalue = calibration.simulated_comparison(plan, self._problem, self._estimates, found)
        return Test.of(title, self._axes, statistic, smaller.df, pvalue)
