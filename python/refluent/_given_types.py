"""What the arguments of a traced function were before they became variables: perhaps narrower, or Python's numbers."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import Any

import refluent as rf

_types = contextvars.ContextVar[dict[rf.Variable, Any] | None]("given_types", default=None)


@contextlib.contextmanager
def noting_types() -> Iterator[None]:
    token = _types.set({})
    try:
        yield
    finally:
        _types.reset(token)


def given_type(leaf: Any) -> Any:
    """A dtype, or the class of a number."""
    if isinstance(leaf, rf.Variable):
        return (_types.get() or {}).get(leaf, leaf.dtype)
    return getattr(leaf, "dtype", type(leaf))


def stand_for(variables: Iterable[rf.Variable], leaves: Iterable[Any]) -> None:
    """Notes that each variable is its leaf, or a row of that."""
    if (types := _types.get()) is not None:
        types.update(zip(variables, map(given_type, leaves)))
