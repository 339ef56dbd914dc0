"""How many derivatives may be taken of what is being built, for importers that must prepare each one in advance."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator

import refluent as rf

_IN_ANY_PROGRAM = 2  # Nobody knows what will be asked of a program later.


@dataclasses.dataclass
class _Private:
    """A program that nobody else will see."""

    has_saved_work: bool = False


_open_derivatives = contextvars.ContextVar("open_derivatives", default=0)
_private = contextvars.ContextVar[_Private | None]("private", default=None)


@contextlib.contextmanager
def _setting[T](variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def differentiating() -> contextlib.AbstractContextManager[None]:
    """Around the call of a function that a transform is about to differentiate."""
    return _setting(_open_derivatives, _open_derivatives.get() + 1)


def privately[T](trace: Callable[[], T]) -> T:
    """For a program that is only run. Just its transforms' derivatives are prepared, unless that is too few."""
    private = _Private()
    try:
        with _setting(_private, private):
            return trace()
    except rf.GradientError:
        if not private.has_saved_work:
            raise
    with _setting(_private, None):
        return trace()


def orders_to_prepare() -> int:
    private, order = _private.get(), _open_derivatives.get()
    if private is None:
        return max(order, _IN_ANY_PROGRAM)
    private.has_saved_work = True
    return order
