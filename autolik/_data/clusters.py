"""Cluster labels, of any type, as numbers."""

from typing import Any

import numpy as np


def cluster_codes(labels: Any) -> Any:
    """An array of labels, or a list of such arrays, with equal labels replaced by equal numbers."""
    if isinstance(labels, list | tuple) and labels and np.ndim(labels[0]):
        return [cluster_codes(part) for part in labels]
    array = np.asarray(labels)
    if np.ma.is_masked(labels) or any(map(_is_missing, set(array.ravel().tolist()))):
        raise ValueError("cluster has a missing label: give those rows a cluster of their own, or remove them")
    return np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)[1].reshape(array.shape)


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or label != label
