"""Whether the likelihoods of several fits are of the same data."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from autolik._fit.fitted import Fitted

_RESTRICTED = (
    "{} and {} are restricted in different ways, so their likelihoods are of different things. "
    "To compare models whose restricted parts differ, fit them without restricted="
)


def require_comparable(models: Mapping[str, Fitted]) -> list[str]:
    """Returns the fits whose response could not be checked, since they keep nothing of their data here."""
    first = next(iter(models.values()))
    for name, fit in models.items():
        both = np.isfinite(first.loglik + fit.loglik) if np.shape(fit.n) == np.shape(first.n) else None
        if both is None or np.any((fit.n != first.n) & both):
            raise ValueError(
                f"fits can be compared only on the same data, but {name} has other numbers of observations"
            )
        if len(fit._method.restricted) != len(first._method.restricted):
            raise ValueError(_RESTRICTED.format(next(iter(models)), name))
        pairs = zip(first._axes.labels.values(), fit._axes.labels.values(), strict=True)
        if not all(np.array_equal(*pair) for pair in pairs):
            raise ValueError(
                f"fits can be compared only on the same data, but {name} has other labels or another order"
            )
    return _require_same_response(models)


def _require_same_response(models: Mapping[str, Fitted]) -> list[str]:
    digests = {name: digest for name, fit in models.items() if (digest := fit._digest())}
    for one, other in combinations(digests, 2):
        fitted = np.isfinite(np.ravel(models[one].loglik + models[other].loglik))
        if (fitted & digests[one].left_out_other_rows(digests[other])).any():
            raise ValueError(
                f"fits can be compared only on the same data, but {one} and {other} left out different rows. "
                "Drop the rows that either lacks before fitting, and give bootstraps one seed"
            )
        if (fitted & ~digests[one].same_response(digests[other])).any():
            raise ValueError(
                f"fits can be compared only on the same data, but {one} and {other} have different responses. "
                "Write a transformation of the response into the density, with its Jacobian. "
                "If only covariates differ, name the response in the model's response="
            )
        if (fitted & np.logical_not(digests[one].same_design(digests[other]))).any():
            raise ValueError(_RESTRICTED.format(one, other))
    return [name for name in models if name not in digests and len(models) > 1]
