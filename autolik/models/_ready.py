"""What makes a model a ready one."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, wraps
from typing import Any

from autolik._model import Model

_FUNCTIONS = ("logpdf", "start", "sample", "logcdf", "logsf")


def ready[**Arguments](build: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """The same model each time, so that it compiles once. It can be pickled, though its functions are local."""

    @cache
    def built(*args: Any, **options: Any) -> Model:
        model = build(*args, **options)
        declaration, again = model._declaration, partial(get, *args, **options)
        parts = {name: _Findable(part, again, name) for name in _FUNCTIONS if (part := getattr(declaration, name))}
        return model._with(replace(declaration, **parts))  # type: ignore[arg-type]

    @wraps(build)
    def get(*args: Arguments.args, **options: Arguments.kwargs) -> Model:
        return built(*args, **options)  # type: ignore[arg-type]

    return get


class _Findable:
    """A function of a ready model. Its pickle says where to find it again."""

    def __init__(self, function: Callable[..., Any], model: Callable[[], Model], name: str) -> None:
        wraps(function)(self)
        self.__signature__, self._function, self._place = inspect.signature(function), function, (model, name)

    def __call__(self, *args: Any, **values: Any) -> Any:
        return self._function(*args, **values)

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, self._place


def _find(model: Callable[[], Model], name: str) -> Any:
    return getattr(model()._declaration, name)
