"""Loops and branches with JAX's signatures, over nested containers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import refluent as rf
from refluent import _core
from refluent._floats import is_float
from refluent._given_types import stand_for
from refluent._tracing import Function, anywhere, as_variable, as_variables, is_array, is_number, require_function
from refluent._trees import Structure, leaves_like, paths, tree_flatten, tree_map


class _StartsAsIntegerError(Exception):
    """A carry that began as a Python integer has turned out to be of another type."""


class _Carry:
    def __init__(self, name: str, init: Any) -> None:
        self._name, self._paths = name, paths(init, "carry")
        self._leaves, self.structure = tree_flatten(init)

    def build[T](self, loop: Callable[[list[rf.Variable]], T]) -> T:
        """`loop(initial values)`. As in JAX, a sum may start as 0, and the loop is then built again."""
        while True:
            try:
                return _core._whole_or_not_at_all(lambda: loop(self._initial()))
            except _StartsAsIntegerError:
                pass

    def _initial(self) -> list[rf.Variable]:
        return [as_variable(leaf, self._name, path) for leaf, path in zip(self._leaves, self._paths)]

    def following(self, carry: Any) -> list[Any]:
        leaves = leaves_like(self.structure, carry, self._name, "the carry that a step gives", "the initial one")
        before = list(self._leaves)
        for place, (leaf, path) in enumerate(zip(leaves, self._paths)):
            if type(leaf) in (bool, int):
                continue
            dtype = as_variable(leaf, self._name, path).dtype
            if type(before[place]) is int and dtype.kind != "b" and dtype != rf.int64:
                self._leaves[place] = float(before[place]) if is_float(dtype) else dtype.type(before[place])
        if any(old is not new for old, new in zip(before, self._leaves)):
            raise _StartsAsIntegerError
        return leaves


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | rf.Variable | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    recompute: bool = False,
) -> Any:
    """Runs `f(carry, x) -> (carry, y)` along axis 0 of `xs`, and gives the last carry and the stacked ys.

    `unroll` has no effect. With `recompute`, the gradient keeps about the square root of the steps' carries.
    """
    require_function(f, "scan")

    def run(init: Any, xs: Any) -> tuple[Any, Any]:
        carry = _Carry("scan", init)
        sequences, sliced = as_variables(xs, "scan", "xs")
        stacked: list[Structure] = []

        def step(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[Any], list[rf.Variable]]:
            stand_for(slices, tree_flatten(xs)[0])
            returned = f(carry.structure.unflatten(carries), sliced.unflatten(slices))
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                _core._refuse("scan", f"f must return a pair (carry, y), not {tree_flatten(returned)[1]}")
            outputs, structure = as_variables(returned[1], "scan", "y")
            stacked.append(structure)
            return carry.following(returned[0]), outputs

        last, stacks = carry.build(lambda initial: rf.scan(step, initial, sequences, length, reverse, recompute))
        return carry.structure.unflatten(last), stacked[-1].unflatten(stacks)

    return anywhere(run)(init, xs)


def _while_loop(name: str, cond_fun: Function, body_fun: Function, init_val: Any, **options: Any) -> Any:
    carry = _Carry(name, init_val)

    def test(*carries: rf.Variable) -> Any:
        return cond_fun(carry.structure.unflatten(carries))

    def step(*carries: rf.Variable) -> list[Any]:
        return carry.following(body_fun(carry.structure.unflatten(carries)))

    return carry.structure.unflatten(carry.build(lambda initial: rf.while_loop(test, step, initial, **options)))


def while_loop(
    cond_fun: Function,
    body_fun: Function,
    init_val: Any,
    *,
    max_iterations: int | rf.Variable | None = None,
    strict: bool = False,
    recompute: bool = False,
) -> Any:
    """Replaces a value by `body_fun(value)` for as long as `cond_fun(value)` holds. It has gradients of every order.

    Reaching `max_iterations` ends the loop. With `strict`, that is an error if the condition still holds.
    """
    require_function(cond_fun, "while_loop")
    require_function(body_fun, "while_loop")
    options = {"max_iterations": max_iterations, "strict": strict, "recompute": recompute}
    return anywhere(lambda init_val: _while_loop("while_loop", cond_fun, body_fun, init_val, **options))(init_val)


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None) -> Any:
    """Replaces a value by `body_fun(i, value)` for each i from `lower` up to but without `upper`."""
    require_function(body_fun, "fori_loop")

    def run(lower: Any, upper: Any, init_val: Any) -> Any:
        bounds = [as_variable(lower, "fori_loop", "lower"), as_variable(upper, "fori_loop", "upper")]
        if any(bound.ndim > 0 or bound.dtype.kind != "i" for bound in bounds):
            _core._refuse("fori_loop", "lower and upper must be integers")
        if isinstance(lower, rf.Variable) or isinstance(upper, rf.Variable):
            start = rf.astype(bounds[0], rf.result_type(lower, upper)), init_val
            return _while_loop("fori_loop", lambda s: s[0] < upper, lambda s: (s[0] + 1, body_fun(*s)), start)[1]
        return scan(lambda value, i: (body_fun(i, value), None), init_val, rf.arange(int(lower), int(upper)))[0]

    return anywhere(run)(lower, upper, init_val)


def _choose(name: str, flag: rf.Variable, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    structures: list[Structure] = []

    def leaves_of(branch: Callable[[], Any]) -> list[Any]:
        returned = branch()
        structures.append(tree_flatten(returned)[1])
        return leaves_like(structures[0], returned, name, "what each branch returns", "the first one's")

    results = rf.cond(flag, lambda: leaves_of(if_true), lambda: leaves_of(if_false))
    return structures[0].unflatten(results)


def _with_variables(operands: Any) -> Any:
    return tree_map(lambda leaf: rf.asarray(leaf) if is_array(leaf) or is_number(leaf) else leaf, operands)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` is true or not zero, and else `false_fun(*operands)`. Only one of them runs."""
    require_function(true_fun, "cond")
    require_function(false_fun, "cond")

    def run(pred: Any, operands: tuple[Any, ...]) -> Any:
        flag, given = rf.astype(as_variable(pred, "cond", "pred"), rf.bool), _with_variables(operands)
        return _choose("cond", flag, lambda: true_fun(*given), lambda: false_fun(*given))

    return anywhere(run)(pred, operands)


def switch(index: Any, branches: Sequence[Function], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index out of range chooses the nearest branch."""
    if not branches:
        _core._refuse("switch", "it needs at least one branch")
    for branch in branches:
        require_function(branch, "switch")

    def run(index: Any, operands: tuple[Any, ...]) -> Any:
        chosen, given = as_variable(index, "switch", "index"), _with_variables(operands)
        if chosen.ndim > 0 or chosen.dtype.kind != "i":
            _core._refuse("switch", f"index must be one integer, not {chosen.dtype} of shape {chosen.shape}")

        def among(first: int, end: int) -> Any:
            if end - first == 1:
                return branches[first](*given)
            middle = (first + end) // 2
            lower, upper = functools.partial(among, first, middle), functools.partial(among, middle, end)
            return _choose("switch", chosen < middle, lower, upper)

        return among(0, len(branches))

    return anywhere(run)(index, operands)
