"""The model of a response before it is censored, and the range that each recorded value stands for."""

from functools import partial

import numpy as np

from autolik._data.batch import Batch
from autolik._declaration.declaration import Declaration
from autolik._types import Floats


def uncensored(declaration: Declaration) -> Declaration:
    if declaration.censoring:
        return declaration.censoring.uncensored
    # The density of a range is a function of the model that it was made from.
    made_from = declaration.logpdf.args[0] if declaration.censored and isinstance(declaration.logpdf, partial) else None
    return made_from if isinstance(made_from, Declaration) else declaration


def recorded_ranges(declaration: Declaration, batch: Batch) -> tuple[Floats, Floats]:
    """Between which a scalar response is known to lie, for the rows of all datasets end to end. Equal: exact."""

    def column(source: float | str) -> Floats:
        return batch.rows(source).astype(float).ravel() if isinstance(source, str) else np.array(source)

    if declaration.censored:
        return column("low"), column("high")
    ((name, support),) = declaration.response.items()
    y = column(name)
    if not (censoring := declaration.censoring):
        return y, y
    below, at = column(censoring.below), column(censoring.at)
    below, at = (np.floor(below), np.ceil(at)) if support.discrete else (below, at)
    y = np.clip(y, below, at)
    return np.where(y == below, -np.inf, y), np.where(y == at, np.inf, y)
