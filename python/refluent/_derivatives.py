"""Derivatives of functions, over nested containers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import refluent as rf
from refluent import _core
from refluent._floats import is_float
from refluent._given_types import stand_for
from refluent._orders import differentiating
from refluent._pickling import remembered
from refluent._tracing import (
    Function,
    anywhere,
    argument_names,
    as_variable,
    as_variables,
    current_program,
    is_array,
    named_like,
    passing_objects,
    program_of,
    require_function,
    trace,
)
from refluent._trees import Structure, leaves_like, paths, tree_flatten, tree_leaves

type Argnums = int | Sequence[int]


def _is_float(x: rf.Variable) -> bool:
    return is_float(x.dtype)


class _Inputs:
    """The arguments to differentiate by. Each leaf is a new value, so that no other use of it counts."""

    def __init__(self, name: str, fun: Function, args: Sequence[Any], argnums: Argnums) -> None:
        is_one = not isinstance(argnums, Sequence)
        given = list(argnums) if isinstance(argnums, Sequence) else [argnums]
        if any(not -len(args) <= operator.index(number) < len(args) for number in given):
            _core._refuse(name, f"argnums is {argnums}, but the call has {len(args)} positional arguments")
        numbers = [number % len(args) for number in given]
        if len(set(numbers)) < len(numbers):
            _core._refuse(name, f"argnums is {argnums}, which names an argument twice")
        names = argument_names(fun, len(args))
        self.paths = [path for number in numbers for path in paths(args[number], names[number])]
        leaves, chosen = tree_flatten(tuple(args[number] for number in numbers))
        self.leaves = [rf.identity(as_variable(leaf, name, path)) for leaf, path in zip(leaves, self.paths)]
        stand_for(self.leaves, leaves)
        copies = dict(zip(numbers, chosen.unflatten(self.leaves)))
        self.args = [copies.get(number, argument) for number, argument in enumerate(args)]
        self.structure = tree_flatten(args[numbers[0]])[1] if is_one else chosen

    def apply(self, fun: Function, /, **kwargs: Any) -> Any:
        with differentiating():
            return fun(*self.args, **kwargs)

    def explained[T](self, differentiate: Callable[[], T]) -> T:
        """The result, or the refusal with the leaves' paths. Only then are they named, since names must not clash."""
        try:
            return differentiate()
        except rf.GradientError:
            pass
        for leaf, path in zip(self.leaves, self.paths):
            _core._name(leaf, path)
        return differentiate()

    def pulled_back(self, targets: list[rf.Variable], weights: Any, allow_int: bool, allow_unused: bool) -> Any:
        wanted = [leaf for leaf in self.leaves if _is_float(leaf) or not allow_int]
        found = iter(self.explained(lambda: rf.gradients(targets, wanted, weights, allow_unused)) if wanted else ())
        return self.structure.unflatten(
            next(found) if _is_float(leaf) or not allow_int else rf.zeros_like(leaf) for leaf in self.leaves
        )


def _split(name: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return returned, None
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        _core._refuse(name, f"with has_aux the function must return a pair, not {tree_flatten(returned)[1]}")
    return returned[0], returned[1]


def _require(name: str, fun: Function, holomorphic: bool) -> None:
    require_function(fun, name)
    if holomorphic:
        _core._refuse(name, "there are no complex numbers, so holomorphic cannot be set")


def _value_and_grad(
    name: str, fun: Function, argnums: Argnums, has_aux: bool, allow_int: bool, allow_unused: bool
) -> Function:
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        inputs = _Inputs(name, fun, args, argnums)
        returned, aux = _split(name, inputs.apply(fun, **kwargs), has_aux)
        values, structure = as_variables(returned, name, "output")
        is_bare = structure == tree_flatten(0)[1]
        if not is_bare or values[0].ndim > 0 or (not _is_float(values[0]) and all(map(_is_float, inputs.leaves))):
            found = f"{values[0].dtype} of shape {values[0].shape}" if is_bare else structure
            remedy = "Sum it, use jacrev, or set has_aux for a pair"
            _core._refuse(name, f"the function must return one float with no axes, not {found}. {remedy}")
        return (values[0], aux) if has_aux else values[0], inputs.pulled_back(values, None, allow_int, allow_unused)

    return both


@remembered
def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    allow_unused: bool = False,
) -> Function:
    """Like `grad`, but the new function gives `(value, gradient)`, or with `has_aux` `((value, aux), gradient)`."""
    _require("value_and_grad", fun, holomorphic)
    return anywhere(named_like(fun, _value_and_grad("value_and_grad", fun, argnums, has_aux, allow_int, allow_unused)))


@remembered
def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    allow_unused: bool = False,
) -> Function:
    """A function that gives the gradient of a scalar function, nested like the arguments at `argnums`.

    With `has_aux`, `fun` returns `(value, aux)` and the new function `(gradient, aux)`. A leaf with no gradient is a
    `GradientError` that names its path. `allow_unused` gives zeros where no differentiable path leads from a leaf, and
    `allow_int` where it is not a float.
    """
    _require("grad", fun, holomorphic)
    both = _value_and_grad("grad", fun, argnums, has_aux, allow_int, allow_unused)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return anywhere(named_like(fun, gradient))


def _as_one_op(name: str, build: Callable[[], Any], has_aux: bool) -> tuple[list[rf.Variable], Structure, Any]:
    """The leaves and the structure of a function's result, and its aux. Forward mode then runs each loop only once."""
    structures: list[Structure] = []
    aux_leaves: list[Any] = []

    def body() -> list[rf.Variable]:
        returned, aux = _split(name, build(), has_aux)
        values, structure = as_variables(returned, name, "output")
        if not values:
            _core._refuse(name, "the function returns no array")
        leaves, aux_structure = tree_flatten(aux)
        structures.extend([structure, aux_structure])
        aux_leaves.extend(leaves)
        return values + [leaf for leaf in leaves if isinstance(leaf, rf.Variable)]

    results = _core._as_one_op(current_program(), body)
    count = structures[0].num_leaves
    rest = iter(results[count:])
    aux = structures[1].unflatten(next(rest) if isinstance(leaf, rf.Variable) else leaf for leaf in aux_leaves)
    return results[:count], structures[0], aux


def _matching(name: str, what: str, tree: Any, values: list[rf.Variable], structure: Structure) -> list[rf.Variable]:
    """Tangents or cotangents. Broadcasting one would hide a mistake."""
    leaves = leaves_like(structure, tree, name, f"the {what}", "their values")
    variables = []
    for leaf, value, path in zip(leaves, values, paths(tree, what)):
        variable = as_variable(leaf, name, path)
        sizes = zip(variable.shape, value.shape)
        if variable.ndim != value.ndim or any(None not in pair and pair[0] != pair[1] for pair in sizes):
            _core._refuse(name, f"{path} has the shape {variable.shape}, but its value has {value.shape}")
        variables.append(variable)
    return variables


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False, *, allow_unused: bool = False
) -> Any:
    """`(fun(*primals), its derivative along the tangents)`, and then any aux. It stores no steps of a loop."""
    require_function(fun, "jvp")
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        _core._refuse("jvp", "primals and tangents must be tuples or lists, with an item for each argument")

    def pushed(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs = _Inputs("jvp", fun, primals, range(len(primals)))
        directions = _matching("jvp", "tangents", tangents, inputs.leaves, inputs.structure)
        results, structure, aux = _as_one_op("jvp", lambda: inputs.apply(fun), has_aux)
        values, slopes = inputs.explained(lambda: _core._push_forward(results, inputs.leaves, directions, allow_unused))
        pair = structure.unflatten(values), structure.unflatten(slopes)
        return (*pair, aux) if has_aux else pair

    return anywhere(pushed)(tuple(primals), tuple(tangents))


def vjp(fun: Function, *primals: Any, has_aux: bool = False, allow_unused: bool = False) -> Any:
    """`(fun(*primals), pull)`, and then any aux. `pull(cotangents)` gives a tuple with each argument's gradient."""
    require_function(fun, "vjp")

    def build(*primals: Any) -> tuple[Any, Function, Any]:
        inputs = _Inputs("vjp", fun, primals, range(len(primals)))
        returned, aux = _split("vjp", inputs.apply(fun), has_aux)
        values, structure = as_variables(returned, "vjp", "output")
        program = current_program()

        def pull(cotangents: Any) -> Any:
            with program:
                return _core._whole_or_not_at_all(
                    lambda: inputs.pulled_back(
                        values, _matching("vjp", "cotangents", cotangents, values, structure), False, allow_unused
                    )
                )

        return structure.unflatten(values), pull, aux

    result, pull, aux = anywhere(build)(*primals) if program_of(primals) else _vjp_of_arrays(build, primals)
    return (result, pull, aux) if has_aux else (result, pull)


def _vjp_of_arrays(build: Function, primals: tuple[Any, ...]) -> tuple[Any, Function, Any]:
    """No values outlive a run, so each pull runs the one trace again, with the same arguments and random draws."""
    pulls: list[Function] = []

    def forward(*primals: Any) -> tuple[Any, Any]:
        result, pull, aux = build(*primals)
        pulls.append(pull)
        return result, aux

    traced = trace(passing_objects(forward), (primals, {}), is_array)
    arrays = [np.array(leaf) for leaf in tree_leaves(primals) if is_array(leaf)]
    executor, scope = rf.Executor(), rf.Scope()
    compiled, structure = traced.compiled(executor, scope)
    result, aux = compiled.run(arrays, structure)
    results, nesting = tree_flatten(result)

    @functools.cache
    def backward() -> tuple[list[rf.Variable], list[rf.Variable], Structure]:
        with traced.program:
            weights = [rf.data(f"cotangents.{i}", y.shape, y.dtype) for i, y in enumerate(results)]
            return traced.inputs + weights, *tree_flatten(pulls[0](nesting.unflatten(weights)))

    def pull(cotangents: Any) -> Any:
        given = leaves_like(nesting, cotangents, "vjp", "the cotangents", "their values")
        inputs, gradients, structure = backward()
        if not (program := program_of(given)):
            return structure.unflatten(
                executor.run(traced.program, dict(zip(inputs, arrays + given)), gradients, rf.Scope())
            )
        if scope.keys():
            _core._refuse("vjp", "the function has draws or parameters. Call vjp in the same transform as its pull")
        with program:
            values = {x.name: rf.asarray(value, x.dtype) for x, value in zip(inputs, arrays + given)}
            return structure.unflatten(rf.inline(traced.program, values, gradients))

    return result, pull, aux


def _jacobian(name: str, fun: Function, argnums: Argnums, has_aux: bool, allow_unused: bool) -> Function:
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        inputs = _Inputs(name, fun, args, argnums)
        if name == "jacrev":
            returned, aux = _split(name, inputs.apply(fun, **kwargs), has_aux)
            values, structure = as_variables(returned, name, "output")
        else:
            values, structure, aux = _as_one_op(name, lambda: inputs.apply(fun, **kwargs), has_aux)
        blocks = inputs.explained(lambda: _core._jacobians(name, values, inputs.leaves, allow_unused))
        nested = structure.unflatten(map(inputs.structure.unflatten, blocks))
        return (nested, aux) if has_aux else nested

    return anywhere(named_like(fun, jacobian))


@remembered
def jacfwd(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, *, allow_unused: bool = False
) -> Function:
    """A function that gives the Jacobian by forward mode, which suits few inputs and long loops.

    It nests like the result, and within that like the arguments. Each block has the result's axes, then the argument's.
    """
    _require("jacfwd", fun, holomorphic)
    return _jacobian("jacfwd", fun, argnums, has_aux, allow_unused)


@remembered
def jacrev(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, *, allow_unused: bool = False
) -> Function:
    """Like `jacfwd`, by reverse mode, which suits few results."""
    _require("jacrev", fun, holomorphic)
    return _jacobian("jacrev", fun, argnums, has_aux, allow_unused)


@remembered
def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False, *, allow_unused: bool = False
) -> Function:
    """A function that gives the Jacobian of the Jacobian."""
    _require("hessian", fun, holomorphic)
    first = _jacobian("jacrev", fun, argnums, has_aux, allow_unused)
    return _jacobian("hessian", first, argnums, has_aux, allow_unused)
