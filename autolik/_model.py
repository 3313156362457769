"""A log-density with named parameters, and what can be asked of it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autolik import _distributed
from autolik._data.axes import Axes
from autolik._data.inputs import Conventions
from autolik._data.reading import read_one
from autolik._data.source import Source
from autolik._declaration import conditioning
from autolik._declaration.declaration import Declaration
from autolik._declaration.groups import Groups
from autolik._declaration.intercepts import with_intercepts
from autolik._declaration.response import Response
from autolik._design import Design, optimal_design, read_region
from autolik._fit import Fit
from autolik._fitting.estimates import Status
from autolik._fitting.fit import Options, fit
from autolik._parameters.domains import Domain
from autolik._parameters.fitted import encoding_of
from autolik._parameters.layout import Layout
from autolik._parameters.values import read_params
from autolik._planning import covariates, simulation
from autolik._planning.bounds import Bounds, Truth
from autolik._planning.groups import grouped_design, with_own_values
from autolik._power import Wald, simulated_power
from autolik._problem.evaluation import evaluate
from autolik._problem.problem import Problem
from autolik._report import explanation
from autolik._storage.arguments import Arguments
from autolik._types import Floats
from autolik._warning import warn

ByName = Mapping[str, Any]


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
    normalize
        If true, `logpdf` is known up to a constant, which is integrated over `response`.
    logcdf, logsf
        log P(X <= x) and log P(X > x), with the arguments of `logpdf`. They spare `censored` a quadrature.
    random
        For parameters with ``per=``, the law over which each is integrated out: the name of the standard deviation
        or the covariance of a normal with mean zero, or a log-density of the effect and of common parameters, by name.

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
        start: ByName | Callable[..., ByName] | None = None,
        response: Mapping[str, Domain] | None = None,
        sample: Callable[..., Any] | None = None,
        log_prior: Callable[..., Any] | None = None,
        joint: bool = False,
        normalize: bool = False,
        logcdf: Callable[..., Any] | None = None,
        logsf: Callable[..., Any] | None = None,
        random: Mapping[str, str | Callable[..., Any]] | None = None,
    ) -> None:
        params = dict(params) if isinstance(params, Mapping) else params
        groups = Groups(dict(random) if isinstance(random, Mapping) else random or {})
        parts = logpdf, params, start, response or {}, sample, log_prior, joint, logcdf, logsf
        declaration = Declaration(*parts, groups=groups)
        self._declaration = conditioning.normalized(declaration) if normalize else declaration

    @property
    def logpdf(self) -> Callable[..., Any]:
        return self._declaration.logpdf

    @property
    def params(self) -> dict[str, Domain]:
        return dict(self._declaration.params)

    def __repr__(self) -> str:
        data = ", ".join(name for names in self._declaration.wanted for name in names)
        return f"Model({getattr(self.logpdf, '__name__', 'logpdf')}: {data} | {', '.join(self.params)})"

    def censored(self, at: float | str | None = None, *, below: float | str | None = None) -> "Model":
        """A model whose response may be known only to lie in a range.

        With limits, given as numbers or as column names, a response of `at` or more is right-censored there, and one
        of `below` or less is left-censored. Such a model knows its scheme, so it has bounds and can be simulated.
        With none, the response is given as ``low`` and ``high``. Equal: exact. Infinite: open.
        """
        if at is None and below is None:
            return self._with(conditioning.censored(self._declaration))
        limits = -math.inf if below is None else below, math.inf if at is None else at
        return self._with(conditioning.censored_at(self._declaration, *limits))

    def truncated(self, low: float | str = -math.inf, high: float | str = math.inf) -> "Model":
        """A model conditioned on its response lying in a range, given as numbers or as column names."""
        return self._with(conditioning.truncated(self._declaration, low, high))

    def with_intercepts(self, per: str | Sequence[str], *, name: str = "u", sd: str | None = "sd") -> "Model":
        """A regression with an intercept for each level of `per`, which is added to its ``offset``.

        The intercepts, called `name`, are normal with the standard deviation `sd`. With ``sd=None`` each is estimated
        freely, and the design must then have no constant. Call it again, with other names, for another grouping.
        """
        return self._with(with_intercepts(self._declaration, per, name, sd))

    def _with(self, declaration: Declaration) -> "Model":
        model = copy.copy(self)
        model._declaration = declaration
        return model

    # At given parameter values. A leading axis on any of them gives a batch of answers.

    def loglik(
        self, params: ByName, data: Any, *, frequency: Any = None, missing: str = "raise", columns: ByName | None = None
    ) -> Any:
        """The log-likelihood, without any `log_prior`."""
        return self._evaluate(0, params, data, frequency, missing, columns)[0]

    def score(
        self, params: ByName, data: Any, *, frequency: Any = None, missing: str = "raise", columns: ByName | None = None
    ) -> dict[str, Any]:
        """The gradient of the log-likelihood, by name."""
        score, layout = self._evaluate(1, params, data, frequency, missing, columns)
        return layout.scores(score)

    def information(
        self, params: ByName, data: Any, *, frequency: Any = None, missing: str = "raise", columns: ByName | None = None
    ) -> Any:
        """The observed Fisher information: minus the Hessian of the log-likelihood."""
        return self._evaluate(2, params, data, frequency, missing, columns)[0]

    def _evaluate(
        self, order: int, params: ByName, data: Any, frequency: Any, missing: str, columns: ByName | None
    ) -> tuple[Floats, Layout]:
        batch = read_one(data, self._declaration.wanted, frequency, None, columns, self._conventions(params))
        problem, params = with_own_values(Problem.of(self._declaration.integrating(None, None), batch, missing), params)
        values = read_params(params, problem.layout)
        found = evaluate(problem[np.zeros(len(values.flat), int)], values.flat, order)
        if np.isnan(found).all() and (fault := problem.fault(0)):
            raise ValueError(f"unusable data: {fault}")
        return found if values.batched else found[0], problem.layout

    # With no data: `n` observations, or one for each row of the covariates in `data`.

    def expected_information(
        self,
        params: ByName,
        n: Any = None,
        *,
        data: Any = None,
        columns: ByName | None = None,
        seed: Any = 0,
        return_error: bool = False,
    ) -> Any:
        """The expected Fisher information of the whole sample: the variance of its score.

        It is found by quadrature for a scalar `response`, and otherwise by Monte Carlo through `sample`.
        With `return_error`, the result is a pair whose second member is the numerical or Monte Carlo error.
        """
        truth = self._truth("expected information", params, n, data, columns, read=covariates.designs)
        found = Bounds.of(truth, n, seed, inverse=False).matrix()
        return found if return_error else found[0]

    def crlb(
        self,
        params: ByName,
        n: Any = None,
        *,
        data: Any = None,
        columns: ByName | None = None,
        fixed: Any = None,
        of: Callable[..., Any] | None = None,
        seed: Any = 0,
        return_error: bool = False,
    ) -> Any:
        """Cramér-Rao bounds on the variance of unbiased estimates, by name, or the bound for the function `of`.

        `fixed` lists the parameters that are known, or maps them to their values.
        """
        truth = self._truth("the Cramér-Rao bound", params, n, data, columns, fixed, covariates.designs)
        found = Bounds.of(truth, n, seed).variances(of)
        return found if return_error else found[0]

    def power(
        self,
        params: ByName,
        null: ByName,
        n: Any = None,
        *,
        data: Any = None,
        columns: ByName | None = None,
        fixed: Any = None,
        alpha: float = 0.05,
        replicates: int | None = None,
        method: str = "wald",
        seed: Any = None,
    ) -> Any:
        """The chance that `Fit.test` rejects `null` at the level `alpha`, if `params` are true.

        It is the asymptotic power of the Wald test, or with `replicates`, that of any `method` by simulation.
        """
        truth = self._truth("power", params, n, data, columns, fixed, covariates.designs)
        if replicates is not None:
            return simulated_power(truth, null, n, alpha, replicates, method, seed)
        if method != "wald":
            raise ValueError(f"the power of method={method!r} is found by simulation: give replicates=")
        return Wald.of(truth, null, n, alpha, 0 if seed is None else seed).power()

    def sample_size(
        self,
        params: ByName,
        se: Any = None,
        *,
        power: float | None = None,
        null: ByName | None = None,
        alpha: float = 0.05,
        data: Any = None,
        columns: ByName | None = None,
        fixed: Any = None,
        of: Callable[..., Any] | None = None,
    ) -> Any:
        """The fewest observations that reach an aim: standard errors, or a power.

        `se` gives the errors that the bound must allow: by name, or that of `of`. Or else the Wald test of `null` must
        have this asymptotic `power`, by default 0.9. With covariates, rows are taken to be spread like those of `data`.
        """
        if (se is None) == (null is None) or (of if se is None else power) is not None:
            raise ValueError("give either se=, perhaps with of=, or else null=, perhaps with power=")
        n = 1 if data is None else None
        truth = self._truth("a sample size", params, n, data, columns, fixed, covariates.designs)
        rows = truth.design.batch.lengths
        if null is None:
            return Bounds.of(truth, n, 0).repeats_needed(se, of, rows)
        return Wald.of(truth, null, n, alpha, 0).rows_needed(0.9 if power is None else power, rows)

    def design(
        self,
        params: ByName,
        over: Any,
        *,
        n: int | None = None,
        criterion: str = "D",
        of: Any = None,
        fixed: Any = None,
        data: Any = None,
        robust: bool = False,
        columns: ByName | None = None,
    ) -> Design:
        """Where to observe, so that the Cramér-Rao bound is least.

        Parameters
        ----------
        over
            Each covariate's range as a tuple, as in ``{"t": (0, 24)}``, or a number to hold it at. Or a table of
            candidate rows: a dataframe, or a mapping to arrays.
        n
            The number of rows to choose. Without it, the design gives each of its points a share.
        criterion
            ``"D"`` minimises the determinant of the bound, and ``"A"`` the sum of the variances.
        of
            Minimise instead the bound of a parameter, by name or flat label, or of a function of the parameters.
        fixed
            The parameters that are known: a list of names, or a mapping to their values.
        data
            Rows that are already decided. Without `n`, as many again are to be added.
        robust
            The leading axis of `params` lists plausible values, over which the criterion's logarithm is averaged.
        """
        self._declaration.require_no_latent("a design", ". Compare plans by crlb or power")
        taken = [name for names in self._declaration.wanted for name in names if name not in self._declaration.response]
        region = read_region(over, None if columns else taken)
        truth = self._truth("a design", params, None, region.table, columns, fixed)
        if truth.batched and not robust:
            raise ValueError("params has a leading axis: pass robust=True for one design that serves all those values")
        conventions = replace(self._conventions(), encoding=truth.layout.encoding)
        read = partial(covariates.one_design, truth.response, None, columns=columns, conventions=conventions)
        return optimal_design(truth, region, read, n, criterion, of, data)

    def simulate(
        self,
        params: ByName,
        n: int | None = None,
        *,
        data: Any = None,
        columns: ByName | None = None,
        datasets: int | None = None,
        seed: Any = None,
    ) -> Any:
        """Data in the form that `fit` takes, or `fit_many` with `datasets` or a leading axis on the parameters."""
        truth = self._truth("simulation", params, n, data, columns)
        if datasets is not None and (datasets < 1 or (truth.batched and datasets != len(truth.point))):
            raise ValueError(f"datasets must be positive, and match any leading axis of params, but is {datasets}")
        each = 1 if truth.batched else datasets or 1
        responses = simulation.simulate(truth.design, truth.response, truth.point, n, each, seed)
        return simulation.as_data(truth.design, responses, many=truth.batched or datasets is not None)

    def _truth(
        self,
        feature: str,
        params: Any,
        n: Any,
        data: Any,
        columns: ByName | None,
        fixed: Any = None,
        read: Callable[..., Problem] = covariates.one_design,
    ) -> Truth:
        declaration = self._declaration.integrating(None, None)
        response = Response.of(declaration.pooled, feature)
        read = partial(grouped_design, declaration) if declaration.groupings else read
        return Truth.of(response, read(response, n, data, columns, self._conventions(params, fixed)), params, fixed)

    def _conventions(self, params: Any = None, fixed: Any = None) -> Conventions:
        """Values that come from a fit bring its coding. A start does not, since it must not change the model."""
        like = [domain.like for domain in self._declaration.params.values() if domain.like]
        return Conventions(encoding_of(params, fixed), like, self._declaration.keys)

    # Fitting

    def fit(
        self,
        data: Any,
        *,
        start: ByName | Callable[..., ByName] | None = None,
        fixed: ByName | None = None,
        frequency: Any = None,
        weights: Any = None,
        missing: str = "raise",
        columns: ByName | None = None,
        optimizer: Any = "newton",
        restarts: int = 0,
        firth: bool = False,
        trace: bool = False,
        restricted: Sequence[str] | None = None,
        nodes: int | None = None,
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
        columns
            For each data argument that is not a column of its own name: another name, a list of names, or a formula
            such as ``"~ age + C(race)"``. The last two label the parameters that are ``like`` that argument.
        optimizer
            ``"newton"``, ``"scoring"``, ``"bhhh"``, ``"lbfgs"`` or any Optax optimizer. ``"float32"`` takes Newton's
            early steps in single precision. All end in float64, and in the same checks.
        restarts
            How many more starts to search from. The highest maximum is kept.
        firth
            Whether to solve Firth's adjusted score equation, which removes the first-order bias.
        trace
            Whether to keep each iteration in `Fit.trace`.
        restricted
            Parameters to integrate out with a flat prior, by Laplace's method: REML, or Cox and Reid's adjustment.
        nodes
            The points of the quadrature over random effects, for each dimension. 1 is Laplace's approximation. By
            default there are as many as accuracy needs.
        """
        declaration = self._declaration.integrating(restricted, nodes)
        batch = read_one(data, self._declaration.wanted, frequency, weights, columns, self._conventions(fixed=fixed))
        options = Options(start, fixed, optimizer, restarts, firth, trace)
        return self._finished(_fit(Problem.of(declaration, batch, missing), options, Axes()), columns)

    def fit_many(
        self,
        data: Any,
        *,
        by: Any = None,
        dim: Any = None,
        shared: ByName | None = None,
        start: ByName | Callable[..., ByName] | None = None,
        fixed: ByName | None = None,
        frequency: Any = None,
        weights: Any = None,
        missing: str = "raise",
        columns: ByName | None = None,
        optimizer: Any = "newton",
        restarts: int = 0,
        firth: bool = False,
        trace: bool = False,
        restricted: Sequence[str] | None = None,
        nodes: int | None = None,
        lazy: bool = False,
    ) -> Fit | Any:
        """Fit many datasets at once. A bad one gets a status and costs the others nothing.

        Parameters
        ----------
        data
            As for `fit`, but each column is an array with a leading dataset axis, or a list of arrays of any lengths.
            Or a long dataframe with `by`, or xarray data with `dim`. Dask's kinds of each run on its scheduler.
        by
            The column, or list of columns, whose labels say which dataset each row belongs to.
        dim
            The dimension, or list of dimensions, of the observations. Each cell of the others is a dataset.
        shared
            Columns common to all datasets, with no dataset axis.
        start, fixed
            One value for all datasets, or one for each: in the order of `Fit.index`, or aligned by label if it is a
            pandas Series or a DataArray. The other options are those of `fit`.
        lazy
            For Dask data: fit nothing yet, and return the Dask form of `Fit.to_xarray`, or with `by` of `Fit.to_frame`.
        """
        declaration = self._declaration.integrating(restricted, nodes)
        options = Options(start, fixed, optimizer, restarts, firth, trace)
        reading = by, dim, shared, columns, frequency, weights, self._conventions(fixed=fixed)
        source = Source(data, declaration.wanted, _row_ranks(declaration), *reading)
        if source.is_partitioned or source.is_chunked:
            blocks = _distributed.plan(declaration, source, options, missing, lazy)
            return blocks.lazy() if lazy else self._finished(blocks.fit(), columns)
        if lazy:
            raise ValueError("lazy=True needs the datasets in a Dask array, a Dask dataframe or chunked xarray")
        batch, axes = source.read()
        return self._finished(_fit(Problem.of(declaration, batch, missing), options.along(axes), axes), columns)

    def _finished(self, fit: Fit, columns: ByName | None) -> Fit:
        return _checked(replace(fit, _arguments=Arguments.of(self._declaration, columns)))


def _row_ranks(declaration: Declaration) -> dict[str, int]:
    ranks = {name: len(domain.shape) for name, domain in declaration.response.items()}
    ranks |= {name: 0 for names in declaration.wanted for name in names if name not in ranks}
    return ranks | {domain.like: 1 for domain in declaration.params.values() if domain.like}


def _fit(problem: Problem, options: Options, axes: Axes) -> Fit:
    estimates, trace = fit(problem, options)
    if not axes.labels and estimates.status[0] == Status.INVALID_DATA:
        raise ValueError(f"unusable data: {explanation.complaint(problem, 0)}")
    return replace(Fit._of(problem, estimates, axes, options.firth), _trace=trace)


def _checked(fit: Fit) -> Fit:
    if (fit._estimates.status != Status.CONVERGED).any():
        count, tally = fit._axes.size, explanation.tally(fit._estimates)
        warn(fit.explain() if fit._single else f"{count:,} fits: {tally}. See explain() and status")
    if doubt := explanation.doubt_of_quadrature(fit._estimates):
        warn(doubt)
    return fit
