"""What every job of a model starts from: its declaration, and how that reads data."""

from collections.abc import Mapping
from typing import Any

from autolik._data.batch import Batch
from autolik._data.inputs import Conventions
from autolik._data.reading import read_one
from autolik._declaration.declaration import Declaration
from autolik._parameters.fitted import encoding_of
from autolik._problem.parts import read_parts

ByName = Mapping[str, Any]


class Declared:
    _declaration: Declaration

    def _conventions(self, params: Any = None, fixed: Any = None) -> Conventions:
        """Values that come from a fit bring its coding. A start does not, since it must not change the model."""
        return self._declaration.conventions(encoding_of(params, fixed))

    def _read(self, data: Any, frequency: Any, weights: Any, columns: Any, conventions: Conventions) -> Batch:
        """One dataset."""
        if self._declaration.parts:
            return read_parts(self._declaration, data, frequency, weights, columns, conventions)
        return read_one(data, self._declaration.wanted, frequency, weights, columns, conventions)
