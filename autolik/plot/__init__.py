"""Pictures of a fit, a study or a design.

Each function draws on the matplotlib axes `ax`, or on a new figure, and returns the axes. It raises `ValueError` where
it does not apply. matplotlib is imported only when a new figure is needed.
"""

from autolik.plot._data import fit_over_data, qq
from autolik.plot._design import design
from autolik.plot._effects import effects
from autolik.plot._likelihood import contours, profile
from autolik.plot._prediction import prediction
from autolik.plot._studies import sampling_distribution, variance_against_bound

__all__ = [
    "contours",
    "design",
    "effects",
    "fit_over_data",
    "prediction",
    "profile",
    "qq",
    "sampling_distribution",
    "variance_against_bound",
]
