"""What a model says before there are data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from autolik._declaration.response import Response, Responses
from autolik._design import Design, optimal_design, read_region
from autolik._model.declared import ByName, Declared
from autolik._planning import covariates, simulation
from autolik._planning.bounds import Bounds, Truth
from autolik._planning.composite import composite_design
from autolik._planning.groups import grouped_design
from autolik._power import Wald, simulated_power
from autolik._problem.problem import Problem


class Planning(Declared):
    """Of `n` observations, or of one for each row of the covariates in `data`."""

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
        if self._declaration.is_composite:
            raise ValueError("this model's information is not in proportion to one number of rows: try sizes in crlb")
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
        self._declaration.require_fixed_rows("a design")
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
        n: Any = None,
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
        if declaration.is_composite:
            design = composite_design(declaration, feature, n, data, columns, self._conventions(params, fixed))
            return Truth.of(Responses.of_whole(declaration, feature), design, params, fixed)
        response = Response.of(declaration.pooled, feature)
        read = partial(grouped_design, declaration) if declaration.groupings else read
        return Truth.of(response, read(response, n, data, columns, self._conventions(params, fixed)), params, fixed)
