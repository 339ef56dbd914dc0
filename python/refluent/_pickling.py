"""Lets `pickle` store the functions that decorators and transforms have hidden from it."""

import functools
import importlib
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

type _Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

# Not an attribute of each function, which a decorator would copy to one that does something else.
_MADE_BY: weakref.WeakKeyDictionary[Any, _Call] = weakref.WeakKeyDictionary()


def remembered[**P, R](transform: Callable[P, R]) -> Callable[P, R]:
    """A transform whose result, which is a closure, can be pickled as the call that made it."""

    @functools.wraps(transform)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        result = transform(*args, **kwargs)
        _MADE_BY[result] = wrapper, args, kwargs
        return result

    return wrapper


def _layers(module: str, name: str) -> Iterator[Any]:
    """What has that name, and then each function within its decorators."""
    layer: Any = importlib.import_module(module)
    for part in name.split("."):
        layer = getattr(layer, part, None)
    while layer is not None:
        yield layer
        layer = getattr(layer, "__wrapped__", None)


def _decorated(module: str, name: str, depth: int) -> Any:
    return list(_layers(module, name))[depth]


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


class _Recipe:
    """Is unpickled, or deeply copied, as the result of a call."""

    def __init__(self, call: _Call) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        function, args, kwargs = self._call
        return _call, (function, tuple(map(picklable, args)), {key: picklable(value) for key, value in kwargs.items()})


def picklable(function: Any) -> Any:
    """Something that is unpickled as the function. It is the function itself, unless a better way is known."""
    if isinstance(function, types.FunctionType) and function in _MADE_BY:
        return _Recipe(_MADE_BY[function])
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if isinstance(module, str) and isinstance(name, str) and module in sys.modules:
        for depth, layer in enumerate(_layers(module, name)):
            if depth > 0 and layer is function:
                return _Recipe((_decorated, (module, name, depth), {}))
    return function
