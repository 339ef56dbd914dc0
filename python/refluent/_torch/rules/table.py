"""The tables, by an operator's name or by "name.overload", and what their entries share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import refluent as rf

type Function = Callable[..., Any]
type Operand = rf.Variable | int | float
type Size = rf.Variable | int


def from_result() -> None:
    """As a rule's `examples`: the data decides the results' sizes, so PyTorch cannot give any."""


@dataclasses.dataclass(frozen=True)
class Rule:
    """`build` takes the operator's arguments, with variables for tensors and for unknown sizes.

    It may return NotImplemented, for the operator to be taken apart after all. Its results get PyTorch's types.
    """

    build: Function
    promotes: bool = False  # Every variable is first given the result's type, or float32 if that is narrow.
    stays_narrow: bool = False  # It takes a narrow type as it is, being faster so, or because the type matters.
    is_typed: bool = False  # It takes that type as `dtype`.
    needs_axis: bool = False  # PyTorch lets a scalar have an axis 0, so scalars reach it as vectors.
    has_gradient: bool = True
    draws: bool = False
    examples: Function | None = None  # Stands for the operator, on tensors without elements.
    write: Function | None = None  # For a view: (read, base, new, *arguments) gives the new base.
    may_copy: bool = False  # It is a view only where PyTorch's strides allow one.


RULES: dict[str, Rule] = {}
# Functions of tensors. They come before the rules, and may return NotImplemented to leave an operator to those.
REWRITES: dict[str, Function] = {}


def rule[F: Function](*names: str, **options: Any) -> Callable[[F], F]:
    def register(build: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(build, **options)))
        return build

    return register


def rules(table: dict[str, Function], **options: Any) -> None:
    """Each key is one name, or several with spaces between them."""
    for names, build in table.items():
        rule(*names.split(), **options)(build)


def rewrite[F: Function](*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        REWRITES.update(dict.fromkeys(names, function))
        return function

    return register


def size(x: rf.Variable, axis: int) -> Size:
    known: int | None = x.shape[axis]
    return rf.shape(x)[axis] if known is None else known


def sizes(x: rf.Variable) -> list[Size]:
    return [size(x, axis) for axis in range(x.ndim)]


def along(x: rf.Variable, axis: int, index: Any) -> tuple[Any, ...]:
    """An index for one axis."""
    return (*[slice(None)] * (axis % x.ndim), index)


def places(x: rf.Variable, axis: int) -> rf.Variable:
    """Each element's position along an axis, shaped to broadcast against `x`."""
    return rf.reshape(rf.arange(size(x, axis)), [size(x, axis), *[1] * (x.ndim - 1 - axis % x.ndim)])


def axes(dim: int | Sequence[int] | None) -> int | tuple[int, ...] | None:
    """To PyTorch's reductions, an empty list means every axis."""
    return dim if isinstance(dim, int) else tuple(dim) if dim else None


def scaled(x: Any, factor: Operand) -> Any:
    return x if not isinstance(factor, rf.Variable) and factor == 1 else x * factor


def cast(x: Operand, dtype: Any) -> rf.Variable:
    return rf.astype(x, dtype) if isinstance(x, rf.Variable) else rf.asarray(dtype.type(x))
