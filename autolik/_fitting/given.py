"""The values that a prior is given. They travel with the datasets, as columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autolik._data.axes import Axes
from autolik._data.batch import Batch, Constant, given_column
from autolik._data.tables import listed
from autolik._problem.problem import Problem
from autolik._quantities.given import read_quantity
from autolik._runner.checksums import Checksums
from autolik._signatures import arguments
from autolik._types import Floats, Ints


class GivenValues(NamedTuple):
    arrays: Mapping[str, Floats] = {}  # each with a leading axis, for the datasets or of length one

    @classmethod
    def read(cls, problem: Problem, given: Any, axes: Axes) -> GivenValues:
        declaration, given = problem.declaration, {} if given is None else given
        if not isinstance(given, Mapping):
            raise ValueError("given must map arguments of the log_prior to values, as in given={'centre': 0.5}")
        if absent := [name for name, required in declaration.given.items() if required and name not in given]:
            raise ValueError(
                f"log_prior takes {absent[0]!r}, which is not among the parameters ({listed(list(declaration.params))})"
                ". Pass its value in given="
            )
        if not given:
            return cls()
        if not declaration.log_prior:
            raise ValueError("given= is for the arguments of a prior, but the model has none: see with_prior")
        takes_any = arguments(declaration.log_prior, "log_prior")[1]
        if unused := [x for x in given if x in declaration.params or not (takes_any or x in declaration.given)]:
            raise ValueError(
                f"given names {unused[0]!r}, but besides parameters log_prior takes {listed(list(declaration.given))}"
            )
        found = read_quantity(declaration.log_prior, problem.layout, axes, given)
        shared = {name: np.asarray(found.shared[name])[None] for name in given if name not in found.own}
        if gaps := [name for name, value in shared.items() if np.isnan(value).any()]:
            raise ValueError(f"given[{gaps[0]!r}] has a missing value (NaN)")
        return cls(shared | {name: np.array(value) for name, value in found.own.items()})

    def columns_for(self, batch: Batch, datasets: Ints | None = None) -> Batch:
        """The batch with these values. `datasets` are its positions in a larger one that they were read for."""
        at = np.arange(len(batch)) if datasets is None else datasets
        own = {given_column(name): Constant(x[:, None], at % len(x)) for name, x in self.arrays.items()}
        return batch.with_own(own) if own else batch

    def added_to(self, problem: Problem) -> Problem:
        if not self.arrays:
            return problem
        batch = self.columns_for(problem.batch)
        return replace(problem, batch=batch, checksums=Checksums(batch))
