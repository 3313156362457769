"""NumPy arrays with a leading dataset axis, and pytrees of them."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import jax
import numpy as np

from autolik._types import Ints, Mask


def take[T](tree: T, datasets: Ints | Mask) -> T:
    return jax.tree.map(lambda array: array[datasets], tree)


def put[T](tree: T, datasets: Ints | Mask, new: T) -> None:
    for array, values in zip(jax.tree.leaves(tree), jax.tree.leaves(new), strict=True):
        array[datasets] = values


def join[T](*trees: T) -> T:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)


def blank_like[T](tree: T, count: int) -> T:
    """Zeros, for so many datasets."""
    return jax.tree.map(lambda array: np.zeros((count, *array.shape[1:]), array.dtype), tree)


def spans_of(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def places_within(lengths: Ints) -> Ints:
    """For runs of these lengths, end to end, each entry's position in its own run."""
    return np.arange(lengths.sum()) - np.repeat(starts_of(lengths), lengths)


def starts_of(lengths: Ints) -> Ints:
    """Of runs that lie end to end."""
    return np.cumsum(lengths) - lengths


def spread_over(count: int, most: int) -> Ints:
    """Up to so many positions, evenly spaced."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))


def in_groups(datasets: Ints, most: int) -> list[Ints]:
    """Of at least one dataset each."""
    size = max(most, 1)
    return [datasets[first : first + size] for first in range(0, len(datasets), size)]
