"""A model's fits, to one dataset and to many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from autolik import _distributed
from autolik._data.axes import Axes
from autolik._data.source import Source
from autolik._fit import Fit
from autolik._fitting.estimates import Status
from autolik._fitting.fit import Options, fit
from autolik._fitting.given import GivenValues
from autolik._model.declared import ByName, Declared
from autolik._problem.parts import read_many_parts
from autolik._problem.problem import Problem
from autolik._report import explanation
from autolik._storage.arguments import Arguments
from autolik._warning import warn


class Fitting(Declared):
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
        given: ByName | None = None,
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
        given
            Values by name for the arguments of the prior that are not parameters.
        """
        declaration = self._declaration.integrating(restricted, nodes)
        batch = self._read(data, frequency, weights, columns, self._conventions(fixed=fixed))
        options = Options(start, fixed, optimizer, restarts, firth, trace, given)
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
        given: ByName | None = None,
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
        start, fixed, given
            One value for all datasets, or one for each: in the order of `Fit.index`, or aligned by label if it is a
            pandas Series or a DataArray. The other options are those of `fit`.
        lazy
            For Dask data: fit nothing yet, and return the Dask form of `Fit.to_xarray`, or with `by` of `Fit.to_frame`.
        """
        declaration = self._declaration.integrating(restricted, nodes)
        options = Options(start, fixed, optimizer, restarts, firth, trace, given)
        reading = {"data": data, "shared": shared, "columns": columns, "frequency": frequency, "weights": weights}
        reading |= {"by": by, "dim": dim, "conventions": self._conventions(fixed=fixed)}
        source = (
            None if declaration.parts else Source(wanted=declaration.wanted, ranks=declaration.row_ranks, **reading)
        )
        if source and (source.is_partitioned or source.is_chunked):
            blocks = _distributed.plan(declaration, source, options, missing, lazy)
            return blocks.lazy() if lazy else self._finished(blocks.fit(), columns)
        if lazy:
            raise ValueError("lazy=True needs the datasets in a Dask array, a Dask dataframe or chunked xarray")
        batch, axes = source.read() if source else read_many_parts(declaration, **reading)
        return self._finished(_fit(Problem.of(declaration, batch, missing), options.along(axes), axes), columns)

    def _finished(self, fit: Fit, columns: ByName | None) -> Fit:
        return _checked(replace(fit, _arguments=Arguments.of(self._declaration, columns)))


def _fit(problem: Problem, options: Options, axes: Axes) -> Fit:
    problem = GivenValues.read(problem, options.given, axes).added_to(problem)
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
