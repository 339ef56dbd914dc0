"""Numbers that only a run decides, in the form that PyTorch's `SymInt`, `SymFloat` and `SymBool` wrap."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

import refluent as rf
from refluent._torch.assertions import asserted_answer
from refluent._torch.trace import Block, current

type Number = bool | int | float
type Size = int | torch.SymInt

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_WRAPPERS = {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}
_DTYPES = {int: rf.int64, float: rf.float64, bool: rf.bool}

BRANCH_REMEDY = "Use torch.where, torch.cond or torch.while_loop"


class Node:
    """A number with an example. Python gets the example's answer to a question, and each run checks that it holds.

    One that comes from a tensor's elements has a made-up example, so it answers nothing.
    """

    def __init__(
        self,
        pytype: type,
        example: Number,
        text: str,
        build: Callable[[], rf.Variable] | None = None,
        sources: Sequence["Node"] | None = None,
        is_data: bool = False,
    ) -> None:
        self.pytype, self.hint, self.text, self.is_data = pytype, example, text, is_data
        self.sources: tuple[Node, ...] = (self,) if sources is None else tuple(sources)
        self.says_unequal = False  # It compares two sizes, whose examples differ.
        self.for_one_row: Number | None = example  # What the example would be if each first axis had size 1.
        self._build = build
        self._built: tuple[rf.Variable, Block] | None = None

    def wrapped(self) -> Any:
        return _WRAPPERS[self.pytype](self)

    def variable(self) -> rf.Variable:
        if self._build is None:
            return rf.asarray(self.hint, _DTYPES[self.pytype])
        if self._built is None or not self._built[1].is_open:
            self._built = self._build(), current().block
        return self._built[0]

    def _answer(self, *_: object) -> Any:
        if self._build is None:
            return self.hint
        trace = current()
        if self.is_data and self.is_bool() and (answer := asserted_answer()) is not None:
            trace.require(lambda: self.variable() == answer, "an assertion has failed: this line raises an exception")
            return answer
        if self.is_data:
            trace.refuse(f"Python asks for {self.text}, which only a run can tell. {BRANCH_REMEDY}")
        if self.says_unequal and trace.is_assigning and trace.place is None:
            return self.hint
        trace.assumed_several_rows |= self.is_bool() and len(self.sources) == 1 and self.for_one_row != self.hint
        examples = " and ".join(f"{source.text} is {source.hint}" for source in self.sources if source is not self)
        reason = f"{self.text} is {self.hint}" + (f", as it is where {examples}" if examples else "")
        trace.assume(self, lambda: self.variable() == self.hint, reason)
        return self.hint

    def expect_true(self, *_: object) -> bool:
        """An assertion. It is no branch, so data may decide it."""
        if self._build is None or not (self.hint or self.is_data):
            return bool(self.hint)
        current().require(self.variable, f"{self.text} must hold")
        return True

    def _answer_or(self, default: bool) -> bool:
        """For PyTorch's own shortcuts. The default leads to code that suits any size, so it needs no check."""
        return default if self.is_data or self.hint == default else bool(self._answer())

    def guard_or_false(self, *_: object) -> bool:
        return self._answer_or(False)

    def guard_or_true(self, *_: object) -> bool:
        return self._answer_or(True)

    def statically_known_true(self, *_: object) -> bool:
        return self._build is None and bool(self.hint)

    bool_ = int_ = guard_bool = guard_int = guard_float = guard_size_oblivious = _answer

    # PyTorch's Python asks through a node's environment, where its C++ asks the node.
    @property
    def shape_env(self) -> "Node":
        return self

    expr = shape_env

    def evaluate_sym_node(self, node: "Node", size_oblivious: bool = False, fallback_value: bool | None = None) -> Any:
        return node._answer() if fallback_value is None else node._answer_or(fallback_value)

    def _maybe_evaluate_static(self, node: "Node") -> Number | None:
        return node.hint if node._build is None else None

    def require_hint(self, *_: object) -> Number:
        return self.hint

    def has_hint(self) -> bool:
        return not self.is_data

    def is_constant(self) -> bool:
        return self._build is None

    def is_symbolic(self) -> bool:
        return self._build is not None

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_nested_int(self) -> bool:
        return False

    def maybe_as_int(self) -> Number | None:
        return self.hint if self._build is None else None

    def wrap_int(self, number: Number) -> "Node":
        return _constant(number)

    wrap_float = wrap_bool = wrap_int

    def clone(self) -> "Node":
        return self

    def sym_sum(self, terms: Sequence["Node"]) -> "Node":
        total = terms[0]
        for term in terms[1:]:
            total = _derived("add", total, term)
        return total

    def __repr__(self) -> str:
        return self.text

    _graph_repr = __repr__


def _constant(number: Number) -> Node:
    return Node(type(number), number, repr(number), sources=())


def _as_float(x: rf.Variable) -> rf.Variable:
    return rf.astype(x, rf.float64)


def _divide(a: rf.Variable, b: rf.Variable) -> rf.Variable:
    return _as_float(a) / _as_float(b)


type _Operation = tuple[str, Callable[..., Any], Callable[..., rf.Variable]]


def _infix(sign: str, function: Callable[..., Any], build: Callable[..., rf.Variable] | None = None) -> _Operation:
    return f"({{}} {sign} {{}})", function, build or function


# For each method of a node: how it reads, what it does to examples, and what it does to variables.
_OPERATIONS: dict[str, _Operation] = {
    "add": _infix("+", operator.add),
    "sub": _infix("-", operator.sub),
    "mul": _infix("*", operator.mul),
    "mod": _infix("%", operator.mod),
    "lshift": _infix("<<", operator.lshift),
    "rshift": _infix(">>", operator.rshift),
    **dict.fromkeys(["floordiv", "int_floordiv"], _infix("//", operator.floordiv)),
    **dict.fromkeys(["truediv", "int_truediv", "float_truediv"], _infix("/", operator.truediv, _divide)),
    **dict.fromkeys(["pow", "float_pow", "pow_by_natural"], _infix("**", operator.pow)),
    **dict.fromkeys(["and_", "sym_and", "bitwise_and"], _infix("&", operator.and_)),
    **dict.fromkeys(["or_", "sym_or", "bitwise_or"], _infix("|", operator.or_)),
    "bitwise_xor": _infix("^", operator.xor),
    "eq": _infix("==", operator.eq),
    "ne": _infix("!=", operator.ne),
    "lt": _infix("<", operator.lt),
    "le": _infix("<=", operator.le),
    "gt": _infix(">", operator.gt),
    "ge": _infix(">=", operator.ge),
    "sym_min": ("min({}, {})", min, rf.minimum),
    "sym_max": ("max({}, {})", max, rf.maximum),
    "sym_ite": ("where({}, {}, {})", lambda flag, a, b: a if flag else b, rf.where),
    "sym_not": ("not {}", operator.not_, rf.logical_not),
    "sym_float": ("{}", float, _as_float),
    "neg": ("-{}", operator.neg, rf.negative),
    "pos": ("{}", operator.pos, rf.positive),
    "abs": ("abs({})", abs, rf.abs),
    "floor": ("floor({})", math.floor, rf.floor),
    "ceil": ("ceil({})", math.ceil, rf.ceil),
    "trunc": ("trunc({})", math.trunc, rf.trunc),
    "round": ("round({})", round, rf.round),
    "is_integer": ("{}.is_integer()", float.is_integer, lambda x: rf.floor(x) == x),
    "sym_sqrt": ("sqrt({})", math.sqrt, lambda x: rf.sqrt(_as_float(x))),
    "sym_log2": ("log2({})", math.log2, lambda x: rf.log2(_as_float(x))),
}


def _derived(name: str, *operands: Node) -> Node:
    text, function, build = _OPERATIONS[name]
    example = function(*(operand.hint for operand in operands))
    compares_itself = isinstance(example, bool) and len(operands) == 2 and operands[0] is operands[1]
    if (compares_itself and operands[0].is_int()) or all(operand.is_constant() for operand in operands):
        return _constant(example)
    sources = {id(source): source for operand in operands for source in operand.sources}
    node = Node(
        type(example),
        example,
        text.format(*(operand.text for operand in operands))[:_LONGEST_TEXT],
        lambda: rf.astype(build(*(operand.variable() for operand in operands)), _DTYPES[type(example)]),
        list(sources.values()),
        any(operand.is_data for operand in operands),
    )
    try:
        node.for_one_row = function(*(operand.for_one_row for operand in operands))
    except (ArithmeticError, TypeError, ValueError):
        node.for_one_row = None
    node.says_unequal = name in ("eq", "ne") and example == (name == "ne")
    return node


_LONGEST_TEXT = 300


def _method(name: str) -> Callable[..., Node]:
    def method(*operands: Any) -> Node:
        if name == "round" and operands[1] is not None:
            return _constant(round(operands[0]._answer(), operands[1]))
        return _derived(name, *(operand for operand in operands if operand is not None))

    return method


for _name in _OPERATIONS:
    setattr(Node, _name, _method(_name))
Node.str = Node.__repr__  # type: ignore[attr-defined]  # In the class's body, it would hide the type.


def sizes_of(variable: rf.Variable, example: Sequence[int], name: str) -> list[Size]:
    def unknown(axis: int) -> Size:
        node = Node(int, example[axis], f"{name}.shape[{axis}]", lambda: rf.shape(variable)[axis])
        node.for_one_row = example[axis] if axis else 1
        return node.wrapped()

    return [unknown(axis) if size is None else size for axis, size in enumerate(variable.shape)]


def broadcast_size(a: Any, b: Any) -> Any:
    if type(a) is int:
        return b if a == 1 else a
    if type(b) is int:
        return a if b == 1 else b
    return (
        a if a.node is b.node else _derived("sym_ite", _derived("eq", a.node, _constant(1)), b.node, a.node).wrapped()
    )


def number_of(scalar: rf.Variable, text: str, example: Number | None = None) -> Any:
    """The one element of a variable. As in PyTorch, it has no gradient."""
    pytype: type = {"b": bool, "i": int, "u": int}.get(scalar.dtype.kind, float)
    value = rf.astype(rf.reshape(rf.stop_gradient(scalar), ()), _DTYPES[pytype])
    hint = pytype(current().example_size if example is None else example)
    return Node(pytype, hint, text, lambda: value, is_data=example is None).wrapped()
