"""Integrals, sums and quantiles of a scalar density, from its logarithm and its declared range.

`partition` prepares both kinds of answer. In it, `roots` finds kinks, jumps and edges, `bulk` finds the peaks and
the ends of the support, `tails` continues the density beyond the reach of floats, and `mesh` divides the rest into
panels. `panel` samples one of them, and `polynomial` holds the fixed matrices. `weights` and `inversion` turn a
partition into answers, and `motion` lets the nodes follow the roots. `trapezoid` stands apart, as a far quicker
rule for easy densities.
"""

from autolik._quadrature.integrand import OfResponse, Outline
from autolik._quadrature.inversion import Quantiles, quantile
from autolik._quadrature.roots import make_room
from autolik._quadrature.trapezoid import NODES, TOLERANCE, trapezoid
from autolik._quadrature.weights import Rule, rule

__all__ = [
    "NODES",
    "TOLERANCE",
    "OfResponse",
    "Outline",
    "Quantiles",
    "Rule",
    "make_room",
    "quantile",
    "rule",
    "trapezoid",
]
