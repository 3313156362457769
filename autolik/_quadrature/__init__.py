"""Integrals, sums and quantiles of a scalar density, from its logarithm and its declared range alone.

`survey` finds the mode and the ends of the support, `mesh` divides the support into panels, `panel` samples
one of them, and `polynomial` holds the fixed matrices. `weights` and `inversion` turn the mesh into answers.
"""

from autolik._quadrature.inversion import quantile
from autolik._quadrature.weights import rule

__all__ = ["quantile", "rule"]
