"""The result of a fit. `fitted` holds its numbers, and `testing`, `predicting` and `fit` add what it answers."""

from autolik._fit.fit import Fit

__all__ = ["Fit"]
