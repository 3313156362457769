"""A log-density with named parameters, and what can be asked of it."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autolik._data.reading import read_many, read_one
from autolik._fit import Fit, FitWarning
from autolik._inference import fitting
from autolik._inference.evaluation import evaluate, read_params, score_by_name
from autolik._inference.fitting import Options
from autolik._inference.sample import Sample
from autolik._parameters.domains import Domain
from autolik._report.explanation import tally
from autolik._search.outcome import Status
from autolik._search.specification import Specification
from autolik._types import Floats

Values = Mapping[str, Any]


class Model:
    """A likelihood, defined by the log-density of one observation.

    Parameters
    ----------
    logpdf
        A JAX function that is called by keyword and returns one number. Arguments named in `params` are parameters.
        The others are data, optional where they have a default.
    params
        Each parameter's domain, in the order used for matrices.
    start
        Values by name, or a JAX function of one dataset's columns that returns them. None is needed.
    response
        Which data argument is random and where it lives, as in ``{"x": al.positive()}``.
    sample
        ``sample(key, ...)`` draws one observation's response from parameters and covariates, by name.
    log_prior
        A function of parameters by name, added once to the objective.
    joint
        If true, `logpdf` takes whole columns and returns the dataset's log-likelihood.

    Examples
    --------
    >>> import autolik as al, jax.numpy as jnp
    >>> model = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": al.positive()})
    >>> print(f"{model.fit([1, 2, 3, 2]).params['rate']:.3f}")
    0.500
    """

    def __init__(
        self,
        logpdf: Callable[..., Any],
        params: Mapping[str, Domain],
        *,
        start: Values | Callable[..., Values] | None = None,
        response: Mapping[str, Domain] | None = None,
        sample: Callable[..., Any] | None = None,
        log_prior: Callable[..., Any] | None = None,
        joint: bool = False,
        logcdf: Callable[..., Any] | None = None,
        logsf: Callable[..., Any] | None = None,
    ) -> None:
        params = dict(params) if isinstance(params, Mapping) else params
        self._specification = Specification(
            logpdf, params, start, response or {}, sample, log_prior, joint, logcdf, logsf
        )

    @property
    def logpdf(self) -> Callable[..., Any]:
        return self._specification.logpdf

    @property
    def params(self) -> dict[str, Domain]:
        return dict(self._specification.params)

    def __repr__(self) -> str:
        data = ", ".join(name for names in self._specification.wanted for name in names)
        return f"Model({getattr(self.logpdf, '__name__', 'logpdf')}: {data} | {', '.join(self.params)})"

    # At given parameter values. A leading axis on any of them gives a batch of answers.

    def loglik(self, params: Values, data: Any, *, frequency: Any = None, missing: str = "raise") -> Any:
        """The log-likelihood, without any `log_prior`."""
        return self._evaluate(0, params, data, frequency, missing)[0]

    def score(self, params: Values, data: Any, *, frequency: Any = None, missing: str = "raise") -> dict[str, Any]:
        """The gradient of the log-likelihood, by name."""
        score, sample = self._evaluate(1, params, data, frequency, missing)
        return score_by_name(score, sample.layout)

    def information(self, params: Values, data: Any, *, frequency: Any = None, missing: str = "raise") -> Any:
        """The observed Fisher information: minus the Hessian of the log-likelihood."""
        return self._evaluate(2, params, data, frequency, missing)[0]

    def _evaluate(self, order: int, params: Values, data: Any, frequency: Any, missing: str) -> tuple[Floats, Sample]:
        sample = Sample.of(self._specification, read_one(data, self._specification.wanted, frequency), missing)
        values = read_params(params, sample.layout)
        found, valid = evaluate(sample[np.zeros(len(values.flat), int)], values.flat, order)
        if not valid.all():
            raise ValueError(f"unusable data: {sample.complaint(0)}")
        return found if values.batched else found[0], sample

    # Fitting

    def fit(
        self,
        data: Any,
        *,
        start: Values | Callable[..., Values] | None = None,
        fixed: Values | None = None,
        frequency: Any = None,
        weights: Any = None,
        missing: str = "raise",
        optimizer: Any = "newton",
        restarts: int = 0,
        trace: bool = False,
    ) -> Fit:
        """Fit one dataset.

        Parameters
        ----------
        data
            A mapping or dataframe whose columns are matched by name, or a bare array if one data argument is left.
        start, fixed
            Values by name or by flat label, such as ``"beta[1]"``, to start from or to hold.
        frequency
            How many times each row occurred: an array or a column name.
        weights
            Sampling weights, which bring the sandwich covariance: an array or a column name.
        missing
            ``"drop"`` leaves out the rows that have a missing value.
        optimizer
            ``"newton"``, ``"bhhh"``, ``"lbfgs"`` or any Optax optimizer. All end in the same checks and covariance.
        restarts
            How many more starts to search from. The highest maximum is kept.
        trace
            Whether to keep each iteration in `Fit.trace`.
        """
        batch = read_one(data, self._specification.wanted, frequency, weights)
        return _fit(
            Sample.of(self._specification, batch, missing), Options(start, fixed, optimizer, restarts, trace), None
        )

    def fit_many(
        self,
        data: Any,
        *,
        shared: Values | None = None,
        start: Values | Callable[..., Values] | None = None,
        fixed: Values | None = None,
        frequency: Any = None,
        weights: Any = None,
        missing: str = "raise",
        optimizer: Any = "newton",
        restarts: int = 0,
        trace: bool = False,
    ) -> Fit:
        """Fit many datasets at once. A bad one gets a status and costs the others nothing.

        Parameters
        ----------
        data
            As for `fit`, but each column is an array with a leading dataset axis, or a list of arrays of any lengths.
        shared
            Columns common to all datasets, with no dataset axis.
        start, fixed
            One value for all datasets, or one for each. The other options are those of `fit`.
        """
        batch = read_many(data, self._specification.wanted, shared, frequency, weights)
        options = Options(start, fixed, optimizer, restarts, trace)
        return _fit(Sample.of(self._specification, batch, missing), options, np.arange(len(batch)))


def _fit(sample: Sample, options: Options, index: Any) -> Fit:
    estimates, trace = fitting.fit(sample, options)
    if index is None and estimates.status[0] == Status.INVALID_DATA:
        raise ValueError(f"unusable data: {sample.complaint(0)}")
    notes = ["Standard errors are from the sandwich covariance."] * sample.weighted
    notes += ["Estimates and errors include the log_prior."] * (sample.specification.log_prior is not None)
    fit = Fit(estimates, sample.layout, sample, index, trace, sample.weighted, tuple(notes))
    if (estimates.status != Status.CONVERGED).any():
        message = fit.explain() if index is None else f"{len(fit):,} fits: {tally(estimates)}. See explain() and status"
        warnings.warn(message, FitWarning, stacklevel=3)
    return fit
