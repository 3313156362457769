"""What a fit says of rows: predictions for new ones, and checks against the fitted ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from autolik._data.batch import Batch
from autolik._data.inputs import Wanted
from autolik._declaration.declaration import Declaration
from autolik._declaration.uncensored import recorded_ranges
from autolik._fit.fitted import Fitted
from autolik._inference import intervals
from autolik._inference.percentiles import percentile_limits
from autolik._inference.prediction import goodness
from autolik._inference.prediction.effects import LevelEffects
from autolik._inference.prediction.predictions import Feature, OfColumns, Refitted, predict, prediction_limits
from autolik._inference.prediction.reading import Asked, fitted_rows, new_rows
from autolik._inference.prediction.residuals import KINDS, Steps, standardised
from autolik._inference.prediction.rows import Predictor
from autolik._inference.profile import quantity_limits
from autolik._problem.problem import Problem
from autolik._problem.series import filtered
from autolik._results import Derived, Test
from autolik._seeds import generator
from autolik._signatures import arguments
from autolik._types import Floats, Ints


class Predicting(Fitted):
    def predict(self, data: Any = None, of: str | float | Callable[..., Any] = "mean") -> Derived:
        """A feature of the response for each row, with its error by the delta method.

        Parameters
        ----------
        data
            New rows, which are coded as the fitted ones were. By default, the fitted ones. In a batch they serve every
            dataset, unless they have its keys, its dimensions or its leading axes.
        of
            ``"mean"``, ``"variance"``, ``"cdf"`` or ``"sf"`` at the row's response, a probability for that quantile, or
            a JAX function of parameters and of one row's columns, by name.
        """
        predictor, responses = self._predictor("a prediction"), list[Floats]()
        feature: Feature | OfColumns
        if callable(of):
            named, declaration = arguments(of, "of")[0], predictor.declaration
            taken = {name: required for name, required in named.items() if name not in declaration.params}
            wanted = Wanted(*([name for name in taken if taken[name] is required] for required in (True, False)))
            asked = self._asked(predictor, data, wanted)
            rows = asked.rows(predictor, list(taken))
            feature = OfColumns.of(of, rows)
        else:
            Feature.check(of)
            feature = Feature(predictor.response(f"of={of!r}"), of)
            asked = self._asked(predictor, data, self._covariates(predictor, with_response=of in ("cdf", "sf")))
            rows = asked.rows(predictor)
            if of in ("cdf", "sf"):
                responses = [self._exact(asked) if data is None else asked.column(feature.response.names[0])]
        value, error = predict(rows, feature, *responses)

        def limits(level: float, method: str, **options: Any) -> Floats:
            if self._levels:
                raise ValueError("with per=, a prediction has only Wald intervals")
            if method == "profile":
                maximum = self._maximum("a profile")[rows.datasets]
                return quantity_limits(maximum, feature.quantity(rows, *responses), level)
            refitted = Refitted(rows, feature, tuple(responses))
            found = percentile_limits(self._bootstrap(**options), refitted, level)
            return found.reshape(2, self._axes.size, -1, value.shape[1])[:, rows.datasets, refitted.ranks]

        columns, axes = {"value": value.ravel(), "se": error.ravel()}, asked.axes.with_entries(feature.shape)
        return Derived(f"Prediction of {feature.title}", axes, columns, limits, feature.limits)

    def prediction_interval(self, data: Any = None, level: float = 0.95) -> tuple[Any, Any]:
        """``(low, high)`` for a new response in each row, allowing for the errors of the estimates."""
        z, predictor = intervals.normal_quantile(level), self._predictor("a prediction interval")
        response, estimates = predictor.response("a prediction interval"), self._estimates
        asked = self._asked(predictor, data, self._covariates(predictor))
        biased = (estimates.parameters - len(self._method.restricted)) * (
            self._method.estimator == "maximum likelihood"
        )
        low, high = prediction_limits(asked.rows(predictor), response, z, biased / np.maximum(estimates.n, 1))
        return asked.axes.show(low), asked.axes.show(high)

    def residuals(self, kind: str = "quantile", seed: Any = None) -> Any:
        """One for each row of the data, in their order. A row with a missing value has NaN.

        ``"quantile"`` is Φ⁻¹(F(y)), which is standard normal if the model is right. For a count or a censored response,
        `seed` places it within its step of F. ``"response"`` is y less its mean, and ``"pearson"`` divides that by its
        standard deviation. In a series, each row's law is the one given its past.
        """
        if kind not in KINDS:
            raise ValueError(f"kind must be 'quantile', 'pearson' or 'response', not {kind!r}")
        asked, predictor = self._fitted_laws()
        response, rows = predictor.response("a residual"), asked.rows(predictor)
        if kind == "quantile":
            steps = Steps.of(rows, response, *self._ranges(asked))
            found, fault = steps.normal_scores(generator(seed).uniform(size=len(rows))), steps.fault
        else:
            found, fault = standardised(rows, response, self._exact(asked), scaled=kind == "pearson")
        rows.report(fault, "a residual")
        return asked.axes.show(found)

    def goodness_of_fit(self, statistic: str = "anderson", replicates: int = 999, seed: Any = None) -> Test:
        """Test the law of the response, by refits to simulated data. A small p-value means a wrong model.

        `statistic` is ``"anderson"``, which is keenest in the tails, ``"kolmogorov"`` or ``"pearson"``.
        """
        if statistic not in goodness.TITLES:
            raise ValueError(f"statistic must be 'anderson', 'kolmogorov' or 'pearson', not {statistic!r}")
        found, pvalue = goodness.goodness_of_fit(self._simulation(replicates, seed, "a goodness of fit"), statistic)
        title = f"{goodness.TITLES[statistic]} test of the fit, by {replicates} simulations"
        return Test.of(title, self._axes, found, None, pvalue)

    def _predictor(self, feature: str) -> Predictor:
        predictor = Predictor.of(self._declaration(feature), self._layout, self._estimates, self._levels)

        def fitted() -> tuple[Problem, Ints, Mapping[str, Ints]]:
            problem = self._problem
            rows, pooled = Asked.of(problem.batch, self._axes).rows(predictor), problem.pooled
            return replace(pooled, batch=pooled.batch.cells()), rows.datasets, rows.positions

        effects = LevelEffects(predictor, fitted if self._source else None) if self._levels else None
        return replace(predictor, effects=effects)

    def _declaration(self, feature: str) -> Declaration:
        """New rows need the model as it was fitted, but not the data."""
        self._require_fits()
        declaration = self._arguments and self._arguments.declaration
        if self._source:
            declaration = replace(self._source, checksums=None).reopened().declaration
        if not declaration:
            raise ValueError(
                f"{feature} needs the model, which a stored fit does not keep: al.load(path, model, columns)"
            )
        declaration.require_rows(feature)
        declaration.require_present(feature)
        return declaration

    def _covariates(self, predictor: Predictor, with_response: bool = False) -> Wanted:
        """With no covariates, a response tells the number of rows."""
        declaration = predictor.declaration
        required, optional = (
            [name for name in names if name not in declaration.response] for names in declaration.wanted
        )
        if with_response:
            return Wanted([*declaration.response, *required], optional)
        return Wanted(required, optional if required else [*optional, *declaration.response])

    def _asked(self, predictor: Predictor, data: Any, wanted: Wanted) -> Asked:
        if data is not None:
            ranks = dict.fromkeys(filter(None, self._layout.designs), 1) | dict.fromkeys(
                self._layout.encoding.labels, 1
            )
            if self._source and self._has_data:
                ranks |= {name: len(shape) for name, shape in self._source.batch.row_shapes.items()}
            columns = self._arguments.sources if self._arguments else None
            return new_rows(predictor, self._axes, data, wanted, columns or {}, ranks)
        if self._source is None:
            if wanted.required or self._levels:
                raise ValueError("a stored or bootstrap fit does not keep its rows: give data=")
            return Asked.of(Batch({}, {}, np.ones(self._axes.size, int)), self._axes)
        asked = fitted_rows(self._problem.batch, self._axes)
        absent: Sequence[str] = [name for name in wanted.required if name not in asked.batch.row_shapes]
        if absent := [name for name in absent if name not in predictor.declaration.response]:
            raise ValueError(f"of takes {absent[0]!r}, which the density does not: give the rows again as data=")
        return asked

    def _fitted_laws(self) -> tuple[Asked, Predictor]:
        """The law of a series' row is the one given its past."""
        problem, estimates = self._problem, self._estimates
        asked = fitted_rows(problem.batch, self._axes)
        if not problem.declaration.state:
            return asked, self._predictor("a residual")
        problem = filtered(problem, estimates.evaluable)
        return asked._replace(batch=problem.batch), Predictor.of(problem.declaration, self._layout, estimates, {})

    def _steps(self) -> Steps:
        asked, predictor = self._fitted_laws()
        return Steps.of(asked.rows(predictor), predictor.response("a residual"), *self._ranges(asked))

    def _ranges(self, asked: Asked) -> tuple[Floats, Floats]:
        low, high = recorded_ranges(self._problem.declaration, asked.batch)
        return low[asked.order], high[asked.order]

    def _exact(self, asked: Asked) -> Floats:
        """The fitted responses, with NaN for those that are censored."""
        low, high = self._ranges(asked)
        return np.where(low == high, low, np.nan)
