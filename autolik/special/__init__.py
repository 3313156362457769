"""Special functions that are accurate, and twice differentiable in every argument."""

from autolik.special._gamma_ratios import log_beta, log_rising
from autolik.special._incomplete_beta import log_betainc, log_betaincc
from autolik.special._incomplete_gamma import log_gammainc, log_gammaincc
from autolik.special._ratios import expm1_ratio, log1p_ratio
from autolik.special._xlogy import xlog1py, xlogy

__all__ = [
    "expm1_ratio",
    "log1p_ratio",
    "log_beta",
    "log_betainc",
    "log_betaincc",
    "log_gammainc",
    "log_gammaincc",
    "log_rising",
    "xlog1py",
    "xlogy",
]
