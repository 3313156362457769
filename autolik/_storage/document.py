"""A state as JSON, with its arrays set aside. What JSON lacks is `{"$": [kind, *parts]}`."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from autolik._storage.labels import KINDS, kind_of


def encode(value: Any, arrays: list[Any]) -> Any:
    """Appends to `arrays` those that hold no object."""
    cls: type = type(value)
    if value is None or cls in (str, int, bool) or (cls is float and math.isfinite(value)):
        return value
    if cls is list:
        return [encode(item, arrays) for item in value]
    if cls is dict and all(type(key) is str and key != "$" for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    if isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
        tag = "records" if value.dtype.names else {"O": "objects", "T": "strings"}.get(value.dtype.kind)
        if tag is None:
            arrays.append(value)
            return {"$": ["array", len(arrays) - 1]}
    elif (tag := kind_of(cls)) is None or (tag == "zone" and value.key is None):
        raise ValueError(
            f"the label or attribute {value!r}, of type {cls.__name__}, cannot be saved: "
            "use text, numbers, dates or tuples of these"
        )
    return {"$": [tag, *(encode(part, arrays) for part in KINDS[tag].parts(value))]}


def decode(node: Any, array: Callable[[int], Any]) -> Any:
    """The file chooses only among `KINDS`: it never names a module or a function."""
    if isinstance(node, list):
        return [decode(item, array) for item in node]
    if not isinstance(node, dict):
        return node
    if "$" not in node:
        return {key: decode(item, array) for key, item in node.items()}
    tag, *parts = decode(node["$"], array)
    if tag == "array":
        return array(*parts)
    kind = KINDS[tag]
    module = import_module(kind.module)
    return kind.build(module, *parts) if kind.build else getattr(module, kind.name)(*parts)
