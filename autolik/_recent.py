"""A cache that forgets its oldest entries."""

from collections.abc import Callable

_KEPT = 32  # of a model's traces, of a trace's variants, or of a variant's compiled kernels


def recall[Key, Value](cache: dict[Key, Value], key: Key, make: Callable[[], Value]) -> Value:
    """Threads that ask at once all get the same value."""
    if (value := cache.get(key)) is None:
        value = cache.setdefault(key, make())
        for oldest in list(cache)[:-_KEPT]:
            cache.pop(oldest, None)
    return value
