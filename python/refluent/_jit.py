"""`jit`, which traces a function once for each signature of its arguments."""

import functools
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self, overload

from numpy.typing import DTypeLike

import refluent as rf
from refluent import _core
from refluent._orders import privately
from refluent._pickling import picklable
from refluent._tracing import (
    Arguments,
    Compiled,
    Function,
    Traced,
    as_variable,
    leaf_names,
    named_like,
    parameters_of,
    program_of,
    require_function,
    trace,
)
from refluent._trees import Static, tree_flatten

_MOST_TRACES = 128


class Jitted:
    """What `jit` gives: a function of arrays that runs as one compiled program."""

    def __init__(
        self,
        fun: Function,
        static_argnums: int | Iterable[int] | None,
        static_argnames: str | Iterable[str] | None,
        device: str,
        scope: rf.Scope | None,
        default_dtype: DTypeLike | None,
        seed: int,
    ) -> None:
        require_function(fun, "jit")
        named_like(fun, self)
        self._fun, self._default_dtype, self._seed = fun, default_dtype, seed
        self._device, self._executor = device, rf.Executor(device)
        self.scope = self._executor.scope if scope is None else scope
        self._traces: dict[Hashable, Compiled] = {}
        self._numbers = {static_argnums} if isinstance(static_argnums, int) else set(static_argnums or ())
        self._names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames or ())
        if self._numbers or self._names:
            self._match_static_arguments()

    def _match_static_arguments(self) -> None:
        """An argument is static whether it is passed by place or by name."""
        parameters = parameters_of(self._fun)
        kinds = {each.kind.name for each in parameters}
        positional = [each.name for each in parameters if each.kind.name.startswith("POSITIONAL")]
        unknown: set[Any] = set() if "VAR_KEYWORD" in kinds else self._names - {each.name for each in parameters}
        if "VAR_POSITIONAL" not in kinds and parameters:
            unknown |= self._numbers - set(range(-len(positional), len(positional)))
            self._numbers = {number + len(positional) if number < 0 else number for number in self._numbers}
        if unknown and parameters:
            _core._refuse("jit", f"the function has no argument {unknown.pop()!r} to make static")
        self._names |= {name for number, name in enumerate(positional) if number in self._numbers}
        self._numbers |= {number for number, name in enumerate(positional) if name in self._names}

    def _marked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        numbers = self._numbers
        return (
            tuple(Static(x) if i in numbers or i - len(args) in numbers else x for i, x in enumerate(args)),
            {name: Static(x) if name in self._names else x for name, x in kwargs.items()},
        )

    def _trace(self, arguments: Arguments) -> Traced:
        return trace(self._fun, arguments, lambda _: True, self._default_dtype, self._seed)

    def _compile(self, arguments: Arguments, key: Hashable) -> Compiled:
        compiled = self._traces[key] = privately(lambda: self._trace(arguments)).compiled(self._executor, self.scope)
        for oldest in list(self._traces)[:-_MOST_TRACES]:
            self._traces.pop(oldest, None)
        return compiled

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._marked(args, kwargs) if self._numbers or self._names else (args, kwargs)
        results = _core._call_compiled(self._traces, arguments, self._compile)
        return self._build_in_place(arguments) if results is NotImplemented else results

    def _build_in_place(self, arguments: Arguments) -> Any:
        program = program_of(arguments)
        assert program is not None
        leaves, structure = tree_flatten(arguments)
        with program:
            names = leaf_names(self._fun, arguments)
            args, kwargs = structure.unflatten(as_variable(leaf, "jit", name) for leaf, name in zip(leaves, names))
            return self._fun(*args, **kwargs)

    def program(self, /, *args: Any, **kwargs: Any) -> rf.Program:
        """The program of a call with such arguments, of which only types and shapes matter.

        Its inputs are named after the arguments, as in "x" or "params.layers.0", and its outputs "output", "output.0"
        and so on. A `ShapeDtypeStruct` in place of an array can leave sizes unknown.
        """
        return self._trace(self._marked(args, kwargs)).program

    def _remade(self, fun: Any, scope: rf.Scope) -> tuple[Any, ...]:
        return fun, self._numbers, self._names, self._device, scope, self._default_dtype, self._seed

    def __reduce__(self) -> tuple[Any, ...]:
        """Keeps the function, the options and the scope's values. The copy traces for itself."""
        return Jitted, self._remade(picklable(self._fun), self.scope)

    def __copy__(self) -> "Jitted":
        return Jitted(*self._remade(self._fun, self.scope))

    def __get__(self, instance: object, owner: type | None = None) -> Self | types.MethodType:
        return self if instance is None else types.MethodType(self, instance)


@overload
def jit(
    fun: Function,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    device: str = "cpu",
    scope: rf.Scope | None = None,
    default_dtype: DTypeLike | None = None,
    seed: int = 0,
) -> Jitted: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    device: str = "cpu",
    scope: rf.Scope | None = None,
    default_dtype: DTypeLike | None = None,
    seed: int = 0,
) -> Callable[[Function], Jitted]: ...
def jit(
    fun: Function | None = None,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    device: str = "cpu",
    scope: rf.Scope | None = None,
    default_dtype: DTypeLike | None = None,
    seed: int = 0,
) -> Jitted | Callable[[Function], Jitted]:
    """Compiles a function of variables into one of NumPy arrays, in nested containers. With no function, a decorator.

    The function is traced once for each structure, type and shape of its arguments, and each value of the static ones.
    An array keeps its type. A Python float, and `default_dtype`, follow the widest float array among the arguments;
    with none, they are float64 if a Python float is passed, and else float32.

    `scope` holds the parameters that the function declares, and counts its random draws, which `seed` decides. Inside a
    program, the function is built into that, and these options have no effect. Nor has donating an argument.
    """
    build = functools.partial(
        Jitted,
        static_argnums=static_argnums,
        static_argnames=static_argnames,
        device=device,
        scope=scope,
        default_dtype=default_dtype,
        seed=seed,
    )
    return build if fun is None else build(fun)
