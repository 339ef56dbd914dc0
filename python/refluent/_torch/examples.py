"""Asks PyTorch for the types, strides and aliasing of an operator's results, at the example sizes."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from refluent._torch import private
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.tensors import value_of
from refluent._torch.values import Layout


class Examples(NamedTuple):
    layouts: list[Layout]
    container: type | None  # Of several results.
    is_view: bool  # Of the first argument.

    def packed(self, results: list[torch.Tensor]) -> Any:
        return results[0] if self.container is None else results if self.container is list else tuple(results)


def _token(argument: Any) -> Hashable:
    if isinstance(argument, torch.Tensor):
        return value_of(argument).example
    if isinstance(argument, list | tuple):
        return list, tuple(map(_token, argument))
    if isinstance(argument, SYMBOLIC):
        argument = argument.node.hint
    return type(argument), argument  # 1, 1.0 and True are equal, but promote differently.


def _argument(token: Any) -> Any:
    if isinstance(token, Layout):
        return token.meta()
    return [_argument(item) for item in token[1]] if token[0] is list else token[1]


# A model's layers repeat, and many of PyTorch's kernels for shapes are slow Python.
@functools.lru_cache(maxsize=4096)
def _run(function: Callable[..., Any], tokens: Any, named: Any, _default_dtype: torch.dtype) -> Examples:
    with private.untraced():
        args = _argument(tokens)
        kwargs = {name: _argument(token) for name, token in named}
        results = private.without_compiler(lambda: function(*args, **kwargs))
        if not isinstance(results, torch.Tensor):
            return Examples([Layout.of(result) for result in results], type(results), False)
        is_view = bool(args) and isinstance(args[0], torch.Tensor) and private.shares_memory(results, args[0])
        return Examples([Layout.of(results)], None, is_view)


def examples_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Examples:
    named = tuple((name, _token(argument)) for name, argument in kwargs.items())
    return _run(function, _token(args), named, torch.get_default_dtype())
