"""Sizes that only a run decides, as JAX's symbolic ones."""

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

import refluent as rf
from refluent import _core
from refluent._jax.checks import guarded
from refluent._jax.types import Size

type Names = list[list[int | str]]  # For each array, each axis's size or its name.

_OPERATIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": rf.maximum,
    "min": rf.minimum,
}


def guesses(shapes: Sequence[Sequence[int | None]]) -> Iterator[Names]:
    """Ways to name the unknown sizes, from the one that assumes least: each its own, one for each axis, one for all."""
    seen = []
    for form in ("size_{array}_{axis}", "size_{axis}", "size"):
        names: Names = [
            [form.format(array=array, axis=axis) if size is None else size for axis, size in enumerate(shape)]
            for array, shape in enumerate(shapes)
        ]
        flat = [name for shape in names for name in shape]
        if (pattern := list(map(flat.index, flat))) not in seen:
            seen.append(pattern)
            yield names


def named(shape: Sequence[int | None], text: object, array: int) -> list[int | str]:
    """The names that one entry of `shapes` gives. "_" leaves an axis as it is, and a last "..." all the others."""
    if text is not None and not isinstance(text, str):
        _core._refuse("from_jax", f"each entry of shapes must be a string such as 'batch, _', or None, not {text!r}")
    words = [word.strip() for word in ("..." if text is None else text).strip(" ()").split(",") if word.strip()]
    if words[-1:] == ["..."]:
        words[-1:] = ["_"] * (len(shape) + 1 - len(words))
    if len(words) != len(shape) or not all(map(str.isidentifier, words)):
        _core._refuse("from_jax", f"shapes has {text!r} for an array of shape {shape}. Give each axis a name, or '_'")
    return [
        word if word != "_" else f"size_{array}_{axis}" if size is None else size
        for axis, (word, size) in enumerate(zip(words, shape))
    ]


class Symbols:
    """The values of the names. What is `checked` fails, in a run, unless the sizes are as JAX was told."""

    def __init__(self, arrays: Sequence[rf.Variable], names: Names) -> None:
        self._values: dict[str, rf.Variable] = {}
        self._conditions: list[tuple[rf.Variable, str]] = []
        for x, shape in zip(arrays, names):
            for axis, name in enumerate(shape):
                if isinstance(name, str):
                    self._meet(name, rf.shape(x)[axis])

    def _meet(self, name: str, size: rf.Variable) -> None:
        if name in self._values:
            reason = f"the sizes called '{name}' differ. Name those that may with shapes=, as in ['rows, _', 'columns']"
            self._conditions.append((size == self._values[name], reason))
        else:
            self._values[name] = size
            self._conditions.append((size > 0, "JAX takes a size that only a run decides to be at least 1, not 0"))

    def checked(self, x: rf.Variable) -> rf.Variable:
        for condition, reason in self._conditions:
            x = guarded(x, condition, reason)
        return x

    def size(self, size: Any) -> Size:
        if not jax.export.is_symbolic_dim(size):
            return int(size)
        result: Size = self._evaluate(ast.parse(str(size).replace("^", "**"), mode="eval").body)
        return result

    def _evaluate(self, term: ast.expr) -> Any:
        match term:
            case ast.Name(name):
                return self._values[name]
            case ast.BinOp(left, operation, right):
                return _OPERATIONS[type(operation)](self._evaluate(left), self._evaluate(right))
            case ast.UnaryOp(operation, operand):
                return _OPERATIONS[type(operation)](self._evaluate(operand))
            case ast.Call(ast.Name(name), operands):
                return _OPERATIONS[name](*map(self._evaluate, operands))
        return ast.literal_eval(term)


def symbolic_shapes(names: Names) -> list[tuple[Any, ...]]:
    scope = jax.export.SymbolicScope()
    return [tuple(jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope)) for shape in names]
