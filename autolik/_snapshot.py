"""Notices a change in anything that a user's function can reach: globals, cells, attributes, and arrays in place.

Tracing the function again would tell too, but takes several times as long as a small fit.
"""

import pickle
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import isroutine
from itertools import count
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import jax
from xxhash import xxh3_128

# Their modules are taken to hold no state that changes a density.
_STEADY = {"autolik", "jax", "jaxlib", "math", "numpy", "numpyro", "optax", "scipy"}
_UNSEEN_READS = {"eval", "exec", "globals", "vars"}
_MOST_BYTES = 2**25  # beyond these, tracing is the quicker way to tell
_MOST_OBJECTS = 2000
_UNKNOWN = count()
_STATE = jax.make_user_context()


@dataclass(frozen=True)
class Snapshot:
    """Equal snapshots mean that nothing has changed. One that could not be taken whole equals no other."""

    digest: bytes | int
    kept: list[Any] = field(compare=False)  # what is recorded by its address, which no other object may come to have
    has_users_code: bool = field(compare=False, default=True)

    def tracing(self) -> AbstractContextManager[Any]:
        """JAX keeps its traces of jitted functions and of loops' bodies, whatever they read. In here, it does not use
        those that were made in another state."""
        return _STATE(self.digest if self.has_users_code else None)


class Opaque:
    """Never changes, so a snapshot need not look inside."""


def snapshot(*roots: Any) -> Snapshot:
    recorder = _Recorder()
    try:
        recorder.dump(roots)
    except Exception:  # pickling can raise anything
        return Snapshot(next(_UNKNOWN), [])
    return Snapshot(recorder.sink.hash.digest(), recorder.kept, recorder.has_users_code)


class _Sink:
    def __init__(self) -> None:
        self.hash, self._size = xxh3_128(), 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _MOST_BYTES:
            raise OverflowError
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Recorder(pickle.Pickler):
    """A pickle that is never loaded. Unlike an ordinary one, it looks inside functions, classes and modules."""

    def __init__(self) -> None:
        self.sink, self.kept, self.has_users_code = _Sink(), list[Any](), False
        super().__init__(self.sink, protocol=5)

    def reducer_override(self, value: Any) -> Any:
        if value is tuple or (parts := _parts(value)) is None:
            return NotImplemented
        self.kept.append(identity := getattr(value, "__code__", value) if isroutine(value) else value)
        self.has_users_code |= isinstance(value, FunctionType) and not _is_library(value.__globals__.get("__name__"))
        if len(self.kept) > _MOST_OBJECTS:
            raise OverflowError
        return tuple, (id(identity),), parts  # as state, the parts may refer back to the value


def _parts(value: Any) -> list[Any] | None:
    """What may change within a value that is otherwise known by its identity. None if pickle knows better."""
    if isinstance(value, jax.Array | Opaque) or _is_library_member(value):
        return []
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, BuiltinFunctionType):
        return [value.__self__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [] if _is_steady(value.__name__) else _own_attributes(value)
    if isinstance(value, type):
        return [] if _is_library(value.__module__) else [value.__bases__, _own_attributes(value)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if _is_library(type(value).__module__) and callable(value) and hasattr(value, "__wrapped__"):  # as by jax.jit
        return [vars(value)]
    return None


def _function_parts(function: FunctionType) -> list[Any]:
    names = () if _is_library(function.__globals__.get("__name__")) else _names(function.__code__)
    if _UNSEEN_READS.intersection(names):
        raise LookupError
    found = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            found.append(cell.cell_contents)
    return [function.__defaults__, function.__kwdefaults__, [*_named_parts(found, names)]]


def _named_parts(values: list[Any], names: tuple[str, ...], seen: tuple[ModuleType, ...] = ()) -> Iterator[Any]:
    """A module stands for those of its attributes that the code names."""
    for value in values:
        if not isinstance(value, ModuleType):
            yield value
        elif value not in seen and not _is_steady(value.__name__):
            yield from _named_parts([vars(value).get(name) for name in names], names, (*seen, value))


@lru_cache(1024)
def _names(code: CodeType) -> tuple[str, ...]:
    """Of globals and attributes, also in nested functions and in strings, as for `getattr`."""
    nested = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)]
    strings = [constant for constant in code.co_consts if isinstance(constant, str) and constant.isidentifier()]
    return tuple(dict.fromkeys([*code.co_names, *nested, *strings]))


def _own_attributes(namespace: Any) -> list[Any]:
    own = {name: value for name, value in vars(namespace).items() if not isinstance(value, MemberDescriptorType)}
    return [(name, value) for name, value in own.items() if callable(value) or not name.startswith(("__", "_abc_"))]


def _is_library_member(value: Any) -> bool:
    module = getattr(value, "__module__", "") if callable(value) else ""
    return _is_library(module) and getattr(sys.modules.get(module), getattr(value, "__name__", ""), None) is value


def _is_steady(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _STEADY


def _is_library(module: Any) -> bool:
    return _is_steady(module) or (isinstance(module, str) and module.partition(".")[0] in sys.stdlib_module_names)
