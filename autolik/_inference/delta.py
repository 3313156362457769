"""The delta method: a function with the gradient g has the variance g' V g (Oehlert, 1992)."""

from itertools import product

import numpy as np

from autolik._arrays import in_groups, take
from autolik._fitting.estimates import Estimates
from autolik._matrices import delta_variance, diagonal
from autolik._parameters.domains import Simplex
from autolik._parameters.layout import Layout
from autolik._quantities.quantity import VALUES_AT_ONCE, Quantity
from autolik._types import Floats, Ints, Mask


def delta_method(quantity: Quantity, layout: Layout, estimates: Estimates) -> tuple[Floats, Floats]:
    """The value and the standard error of each case. They are NaN if they depend on an entry that has none."""
    value, error = np.empty((2, quantity.count, quantity.size))
    room = VALUES_AT_ONCE // (layout.size + 1)
    groups = in_groups(np.arange(quantity.count), room // (quantity.size + layout.size))
    for datasets, entries in product(groups, in_groups(np.arange(quantity.size), room)):
        at = np.ix_(datasets, entries)
        value[at], error[at] = _block(quantity, layout, take(estimates, datasets), datasets, entries)
    return value.ravel(), error.ravel()


def _block(
    quantity: Quantity, layout: Layout, estimates: Estimates, datasets: Ints, entries: Ints
) -> tuple[Floats, Floats]:
    value, gradient = quantity.with_gradients(estimates.estimate, datasets, entries)

    def depends_on(which: Mask) -> Mask:
        """A slope of zero does not show that an entry has no bearing, so try another value too."""
        if not which.any():
            return np.zeros(value.shape, bool)
        other = quantity.values(np.where(which, layout.centre * 0.9 + 0.01, estimates.estimate), datasets, entries)
        changed = (which[:, None] & (gradient != 0)).any(2) | (which.any(1, keepdims=True) & (other != value))
        return changed | which.all(1, keepdims=True)

    unknown = estimates.no_error | np.isnan(diagonal(estimates.covariance))
    variance = delta_variance(gradient, np.nan_to_num(estimates.covariance))
    # The last weight of a simplex depends on all the others. So that their order does not matter, a weight on its
    # bound counts as known, as it does in `se`, for a quantity that has some other variance.
    on_face = np.zeros_like(unknown)
    for _, domain, span in layout:
        if isinstance(domain, Simplex):
            on_face[:, span] = (domain.unflatten(estimates.estimate[:, span]) == 0).any(1, keepdims=True)
    known = on_face & ~estimates.no_estimate & np.isin(estimates.estimate, (0, 1))
    no_error = depends_on(unknown & ~known) | (depends_on(on_face & estimates.free) & (variance == 0))
    return np.where(depends_on(estimates.no_estimate), np.nan, value), np.sqrt(np.where(no_error, np.nan, variance))
