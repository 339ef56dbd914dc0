"""Turns a call of a function into a program: its arrays into inputs, and its results into outputs."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import refluent as rf
from refluent import _core
from refluent._floats import is_float, widened
from refluent._given_types import noting_types, stand_for
from refluent._orders import privately
from refluent._trees import Static, Structure, paths, tree_flatten, tree_leaves, tree_map

type Function = Callable[..., Any]
type Compiled = tuple[_core._Compiled, tuple[Any, ...]]
type Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class ShapeDtypeStruct:
    """Stands for an array in `program(...)`. A size of None is one that only a run decides."""

    shape: Sequence[int | None]
    dtype: DTypeLike


def is_array(leaf: Any) -> bool:
    has_elements = hasattr(leaf, "__array__") or hasattr(leaf, "__dlpack__")
    return isinstance(leaf, ShapeDtypeStruct) or (has_elements and not isinstance(leaf, rf.Variable))


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, bool | int | float)


def _refuse_leaf(function: str, name: str, leaf: Any) -> None:
    remedy = "register its class with refluent.func.register_pytree_node"
    if dataclasses.is_dataclass(leaf):
        remedy = "register its class with refluent.func.register_dataclass"
    elif function == "jit" and not name.startswith("output"):
        remedy = f"list it in static_argnums or static_argnames, or {remedy}"
    _core._refuse(function, f"{name} is of type {type(leaf).__name__}, which is no array. To pass it, {remedy}")


def as_variable(leaf: Any, function: str, name: str) -> rf.Variable:
    """A variable as it is. An array or a number becomes a constant."""
    if isinstance(leaf, rf.Variable):
        return leaf
    if not is_array(leaf) and not is_number(leaf):
        _refuse_leaf(function, name, leaf)
    dtype = getattr(leaf, "dtype", None)
    return rf.asarray(leaf, dtype=dtype if dtype in (rf.uint32, rf.uint64) else None)


def as_variables(tree: Any, function: str, root: str) -> tuple[list[rf.Variable], Structure]:
    leaves, structure = tree_flatten(tree)
    return [as_variable(leaf, function, name) for leaf, name in zip(leaves, paths(tree, root))], structure


def parameters_of(fun: Function) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(fun).parameters.values())
    except ValueError:  # A compiled function may not say.
        return []


def argument_names(fun: Function, count: int) -> list[str]:
    """For so many positional arguments."""
    parameters = parameters_of(fun)
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}.{i}" for i in range(count - len(names)))][:count]


def leaf_names(fun: Function, arguments: Arguments) -> list[str]:
    args, kwargs = arguments
    named = [*zip(argument_names(fun, len(args)), args), *sorted(kwargs.items(), key=lambda item: item[0])]
    return [path for name, tree in named for path in paths(tree, name)]


def _type_of(leaf: Any, name: str) -> tuple[Sequence[int | None], np.dtype[Any] | None]:
    """The type of a Python float is None."""
    if isinstance(leaf, ShapeDtypeStruct):
        return leaf.shape, np.dtype(leaf.dtype)
    if not is_array(leaf) and not is_number(leaf):
        _refuse_leaf("jit", name, leaf)
    return ((), None) if type(leaf) is float else _core._type_of(leaf, name)


def _default_dtype(leaves: list[Any], names: list[str]) -> np.dtype[Any]:
    types = [_type_of(leaf, name)[1] for leaf, name in zip(leaves, names) if is_array(leaf) or type(leaf) is float]
    floats = [dtype for dtype in types if dtype is not None and is_float(dtype)]
    if floats:
        return widened(max(floats, key=lambda dtype: dtype.itemsize))
    return rf.float64 if any(dtype is None for dtype in types) else rf.float32


@dataclasses.dataclass
class Traced:
    program: rf.Program
    inputs: list[rf.Variable]
    results: Structure

    def compiled(self, executor: rf.Executor, scope: rf.Scope) -> Compiled:
        return _core._Compiled(executor, scope, self.program, self.inputs), self.results._tokens


def trace(
    fun: Function,
    arguments: Arguments,
    is_input: Callable[[Any], bool],
    default_dtype: DTypeLike | None = None,
    seed: int = 0,
) -> Traced:
    """The program of one call. The leaves that are not inputs reach the function as they are."""
    leaves, structure = tree_flatten(arguments)
    names = leaf_names(fun, arguments)
    dtype = _default_dtype(leaves, names) if default_dtype is None else default_dtype
    with rf.Program(getattr(fun, "__name__", "function"), seed, dtype) as program, noting_types():
        inputs: dict[str, rf.Variable] = {}
        for place, (leaf, name) in enumerate(zip(leaves, names)):
            if not is_input(leaf):
                continue
            # The keys "a.b" and "a", "b" give one path.
            while name in inputs:
                name += "_"
            leaves[place] = inputs[name] = rf.data(name, *_type_of(leaf, name))
            stand_for([inputs[name]], [leaf])
        args, kwargs = structure.unflatten(leaves)
        returned = fun(*args, **kwargs)
        outputs, results = as_variables(returned, "jit", "output")
        taken = set(inputs)
        for place, name in enumerate(paths(returned, "output")):
            while name in taken:
                name += "_"
            taken.add(name)
            outputs[place] = rf.identity(outputs[place], name=name)
        program.outputs = outputs
    return Traced(program, list(inputs.values()), results)


def program_of(tree: Any) -> rf.Program | None:
    """That of its first variable, or else the one that is open."""
    variables = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, rf.Variable))
    return next((variable.program for variable in variables), _core._open_program())


def current_program() -> rf.Program:
    program = _core._open_program()
    assert program is not None, "a transform opens its program"
    return program


def named_like[F: Function](fun: Function, wrapper: F) -> F:
    """Gives the wrapper the name, the description and the signature of `fun`."""
    functools.update_wrapper(wrapper, fun, updated=())
    return wrapper


def passing_objects(fun: Function) -> Function:
    """The function, with any result that is no array, such as a string in an aux, kept out of the program."""

    def keep(leaf: Any) -> Any:
        return leaf if isinstance(leaf, rf.Variable) or is_array(leaf) or is_number(leaf) else Static(leaf)

    return named_like(fun, lambda *args, **kwargs: tree_map(keep, fun(*args, **kwargs)))


def anywhere(fun: Function) -> Function:
    """A function of variables, as one that works on variables inside a program, and on arrays outside one."""
    scope = rf.Scope()

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if program := program_of((args, kwargs)):
            with program:
                return _core._whole_or_not_at_all(lambda: fun(*args, **kwargs))
        # As in plain Python, each call sees what its function's globals are then.
        traced = privately(lambda: trace(passing_objects(fun), (args, kwargs), is_array))
        compiled, structure = traced.compiled(rf.Executor(), scope)
        return compiled.run(list(filter(is_array, tree_leaves((args, kwargs)))), structure)

    return named_like(fun, wrapper)


def require_function(fun: Any, function: str) -> None:
    if not callable(fun):
        _core._refuse(function, f"it needs a function, not a value of type {type(fun).__name__}")
