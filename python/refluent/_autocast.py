"""Narrow products in a float32 program."""

import contextlib
from collections.abc import Iterator

import numpy.typing as npt

from refluent import _core


@contextlib.contextmanager
def autocast(dtype: npt.DTypeLike = "bfloat16", enabled: bool = True) -> Iterator[None]:
    """Within it, float32 matrix products and convolutions round their operands and results to a narrow type.

    Every variable keeps the type that it would have had. Derivatives of any order have narrow products too, wherever
    they are asked for. The innermost block decides, so `enabled=False` keeps a part of a model in float32.
    """
    outer = _core._exchange_autocast(dtype)
    try:
        if not enabled:
            _core._exchange_autocast(None)
        yield
    finally:
        _core._exchange_autocast(outer)


def current() -> str | None:
    """The name of the type that products are built in now, if it is narrow."""
    name = _core._exchange_autocast(None)
    _core._exchange_autocast(name)
    return name
