"""Optimal designs. `region` says where one may observe, `space` what a row there tells, and `criterion` what a design
is worth. `approximate` and `exact` search, and `design` is what the user gets.
"""

from autolik._design.design import Design, optimal_design
from autolik._design.region import read_region

__all__ = ["Design", "optimal_design", "read_region"]
