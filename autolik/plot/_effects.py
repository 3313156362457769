"""The values of a parameter's levels."""

import numpy as np
lazy from matplotlib.axes import Axes

from autolik._fit import Fit
from autolik.plot._drawing import MOST_BARS, choose, labelled, new_axes, percent, require_one


def effects(fit: Fit, name: str | None = None, entry: int = 0, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """A caterpillar plot: each level's value with its interval, from the least to the greatest.

    `name` is a parameter with ``per=``, and `entry` chooses among those of a vector.
    """
    require_one(fit, "effects")
    if not fit._levels:
        raise ValueError("effects draws the levels of a model with per=, and this has none")
    name = choose(name, list(fit._levels), "name")
    found, domain = fit.effects[name], fit._levels[name].domain
    entry = choose(entry, range(len(domain.entries())), "entry")
    value, low, high = (part.reshape(len(part), -1)[:, entry] for part in (found.value, *found.ci(level)))
    order = np.argsort(value)[: np.count_nonzero(~np.isnan(value))]
    ranks, few, ax = np.arange(len(order)), len(order) <= MOST_BARS, new_axes(ax)
    ax.hlines(
        ranks, low[order], high[order], linewidth=1 if few else 0.3, alpha=0.6, label=f"{percent(level)} interval"
    )
    ax.plot(value[order], ranks, "o", markersize=4 if few else 1, color="C0", label="value")
    if fit._levels[name].random and domain.low < 0:
        ax.axvline(0, color="0.5", linestyle=":")
    if few:
        ax.set_yticks(ranks, list(map(str, found.levels[order].tolist())), parse_math=False)
    return labelled(
        ax, f"{name}[{entry}]" if domain.shape else name, " and ".join(domain.per) + ", by rank" * (not few)
    )
