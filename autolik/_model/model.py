"""A log-density with named parameters, and the models that are made from it."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from autolik._declaration import conditioning, kinds
from autolik._declaration.declaration import Declaration
from autolik._declaration.groups import Groups
from autolik._declaration.intercepts import with_intercepts
from autolik._declaration.series import constant_state
from autolik._model.declared import ByName
from autolik._model.fitting import Fitting
from autolik._model.planning import Planning
from autolik._parameters.domains import Domain
from autolik._parameters.layout import Layout
from autolik._parameters.values import read_params
from autolik._planning.groups import with_own_values
from autolik._problem.evaluation import evaluate
from autolik._problem.problem import Problem
from autolik._types import Floats


class Model(Planning, Fitting):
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
        A function of parameters by name, added once to the objective. See `with_prior`.
    state
        For a series: a function of parameters and of the first row's columns, by name, that gives the first state,
        which is any pytree. `logpdf` then takes ``state`` too, and returns its log-density and the next state.
    joint
        If true, `logpdf` takes whole columns and returns the dataset's log-likelihood. Prefer `state`.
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
        state: Any = None,
        joint: bool = False,
        normalize: bool = False,
        logcdf: Callable[..., Any] | None = None,
        logsf: Callable[..., Any] | None = None,
        random: Mapping[str, str | Callable[..., Any]] | None = None,
    ) -> None:
        params = dict(params) if isinstance(params, Mapping) else params
        groups = Groups(dict(random) if isinstance(random, Mapping) else random or {})
        parts = logpdf, params, start, response or {}, sample, log_prior, joint, logcdf, logsf
        state = state if state is None or callable(state) else constant_state(state)
        declaration = Declaration(*parts, groups=groups, state=state)
        self._declaration = conditioning.normalized(declaration) if normalize else declaration

    @property
    def logpdf(self) -> Callable[..., Any]:
        return self._declaration.logpdf

    @property
    def params(self) -> dict[str, Domain]:
        return dict(self._declaration.params)

    def __repr__(self) -> str:
        name = "combined" if self._declaration.parts else getattr(self.logpdf, "__name__", "logpdf")
        name = f"extended {name}" if self._declaration.expected else name
        return f"Model({name}: {', '.join(self._declaration.data_names)} | {', '.join(self.params)})"

    def with_prior(self, log_prior: Callable[..., Any]) -> Model:
        """A model whose fits add this function of parameters, by name, to the log-likelihood and to any other prior.

        Its arguments that are not parameters come from ``given=`` in `fit` and `fit_many`.
        """
        return self._with(kinds.with_prior(self._declaration, log_prior))

    def extended(self, expected: Callable[..., Any], params: Mapping[str, Domain] | None = None) -> Model:
        """A model whose number of rows is Poisson, with a mean that is this function of parameters, by name.

        `params` adds those that only the mean uses. A dataset may be empty, and simulation draws its number of rows.
        """
        return self._with(kinds.extended(self._declaration, expected, params))

    def censored(self, at: float | str | None = None, *, below: float | str | None = None) -> Model:
        """A model whose response may be known only to lie in a range.

        With limits, given as numbers or as column names, a response of `at` or more is right-censored there, and one
        of `below` or less is left-censored. Such a model knows its scheme, so it has bounds and can be simulated.
        With none, the response is given as ``low`` and ``high``. Equal: exact. Infinite: open.
        """
        if at is None and below is None:
            return self._with(conditioning.censored(self._declaration))
        limits = -math.inf if below is None else below, math.inf if at is None else at
        return self._with(conditioning.censored_at(self._declaration, *limits))

    def truncated(self, low: float | str = -math.inf, high: float | str = math.inf) -> Model:
        """A model conditioned on its response lying in a range, given as numbers or as column names."""
        return self._with(conditioning.truncated(self._declaration, low, high))

    def with_intercepts(self, per: str | Sequence[str], *, name: str = "u", sd: str | None = "sd") -> Model:
        """A regression with an intercept for each level of `per`, which is added to its ``offset``.

        The intercepts, called `name`, are normal with the standard deviation `sd`. With ``sd=None`` each is estimated
        freely, and the design must then have no constant. Call it again, with other names, for another grouping.
        """
        return self._with(with_intercepts(self._declaration, per, name, sd))

    def _with(self, declaration: Declaration) -> Model:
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
        batch = self._read(data, frequency, None, columns, self._conventions(params))
        problem, params = with_own_values(Problem.of(self._declaration.integrating(None, None), batch, missing), params)
        values = read_params(params, problem.layout)
        found = evaluate(problem[np.zeros(len(values.flat), int)], values.flat, order)
        if np.isnan(found).all() and (fault := problem.fault(0)):
            raise ValueError(f"unusable data: {fault}")
        return found if values.batched else found[0], problem.layout


def combine(**parts: Model) -> Model:
    """The model whose log-likelihood is the sum of these. Parameters of one name are one parameter.

    Its `data`, `n`, `columns` and other options for reading data map each part's name to its own. A constraint is a
    part with one row. The parts' priors are added, and one that several have counts once.

    Examples
    --------
    >>> import autolik as al, jax.numpy as jnp
    >>> waits = al.Model(lambda x, rate: jnp.log(rate) - rate * x, {"rate": al.positive()})
    >>> counts = al.Model(lambda k, rate: k * jnp.log(rate) - rate, {"rate": al.positive()})
    >>> fit = al.combine(waits=waits, counts=counts).fit({"waits": [1, 2], "counts": [3, 1, 3]})
    >>> print(f"{fit.params['rate']:.3f}")
    1.500
    """
    if not parts or not all(isinstance(part, Model) for part in parts.values()):
        raise ValueError("combine takes models by name, as in combine(signal=model, control=other)")
    return next(iter(parts.values()))._with(kinds.combined({name: one._declaration for name, one in parts.items()}))
