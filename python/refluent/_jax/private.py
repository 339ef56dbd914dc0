"""All that is used of JAX beyond its public interfaces. It is tested with the releases that docs/jax.md names."""

import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

import jax
from jax._src.interpreters import mlir

from refluent import _core

_OLDEST = (0, 9)

if jax.__version_info__ < _OLDEST:
    _core._refuse("from_jax", f"it needs JAX {_OLDEST[0]}.{_OLDEST[1]} or later, not {jax.__version__}")


def frames_of(equation: Any) -> Iterator[tuple[CodeType, int]]:
    """The calls that made an equation, innermost first: each one's code, and the offset in that."""
    traceback = equation.source_info.traceback
    for code, offset in zip(*traceback.raw_frames()) if traceback else ():
        # JAX keeps what it has traced, so the calls further out may be those of an earlier use.
        if code.co_name.startswith("trace_to_jaxpr"):
            return
        yield code, offset


def definition_of(primitive: Any) -> Callable[..., Any] | None:
    """The JAX function that a primitive compiles as, if there is one."""
    for table in (mlir._platform_specific_lowerings["cpu"], mlir._lowerings):
        rule: Any = table[primitive].rule if primitive in table else None
        if getattr(rule, "__qualname__", "").startswith("lower_fun."):
            function: Callable[..., Any] = inspect.getclosurevars(rule).nonlocals["fun"]
            return function
    return None


def generator_of(aval: Any) -> Any:
    """Of a typed key. It has `name`, `key_shape`, and for raw keys `seed`, `split`, `fold_in` and `random_bits`."""
    return aval.dtype._impl


def function_of_callback(equation: Any) -> Any:
    return equation.params["callback"].callback_func
