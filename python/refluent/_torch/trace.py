"""The state of one run of a module's Python: where it is, what it has assumed, and what it could not do."""

import contextlib
import dataclasses
import os
import sys
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import torch

import refluent as rf
from refluent import _core
from refluent._floats import is_float

if TYPE_CHECKING:
    from refluent._torch.values import Value

ASSUMPTION = "the trace assumed that"  # By these words, the back end knows to trace again.
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep)
_PLUMBING = (contextlib.__file__, "<eval_with_key>")


@dataclasses.dataclass(frozen=True)
class Place:
    """A call in the user's code."""

    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function} at {self.file}:{self.line}"


@dataclasses.dataclass(eq=False)
class Block:
    """The whole call, or a branch, a loop's step or the like within it. Its variables end with it."""

    name: str
    checked: rf.Variable | None = None  # True, but behind every check so far.
    asked: dict[str, Any] = dataclasses.field(default_factory=dict)
    is_open: bool = True


class Trace:
    def __init__(self, outside: Callable[[torch.Tensor], "Value | None"], example_size: int) -> None:
        self.outside = outside  # The weight that a tensor from outside the call is, if it is one.
        self.example_size = example_size
        self.block = self.outermost = Block("the call")
        self.values: dict[int, tuple[torch.Tensor, Value]] = {}  # Of tensors from outside, by identity.
        self.modes_on: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self.enter_module: Callable[[torch.nn.Module], str] = lambda _: ""
        self.module_path = ""
        self.line: tuple[str, int] | None = None  # For a graph, whose own Python is not the user's.
        self.place: Place | None = None  # Of the operator that is being built, which its parts share.
        self.decomposing: list[object] = []
        self.applying: tuple[type, bool] | None = None  # A custom function, and whether gradients were on.
        self.missing: dict[str, Place] = {}
        self.refusal: rf.Error | None = None
        self.may_draw = True
        # For `x[i] = y`, PyTorch looks for equal sizes and sizes of 1 only to take shortcuts.
        self.is_assigning = False
        self.is_in_loop = False
        self.is_in_forward_mode = False
        self.is_backward_flat = False  # Custom backward functions have been recorded without their own gradients.
        self.is_test = False  # Every module then seems to be in eval mode.
        self.is_in_own_layer = False  # One of PyTorch's, whose operators follow the mode.
        self.asked_for_mode = self.assumed_several_rows = False
        self.log: list[Hashable] = []  # Two traces with equal logs compute the same.
        self.stale_reads: list[tuple[rf.Variable, Place]] = []
        self.last_checks: list[Callable[[], None]] = []  # For when the module's Python has ended.
        self._warned: set[str] = set()

    def locate(self, function: str) -> Place:
        if self.place is not None:
            return self.place
        frame: Any = sys._getframe(1)
        while self.line is None and frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES + _PLUMBING):
            frame = frame.f_back
        file, line = self.line or (frame.f_code.co_filename, frame.f_lineno or 0)
        return Place(
            f"{function} in {self.module_path}" if self.module_path else function, os.path.basename(file), line
        )

    def as_call[T](self, function: str, build: Callable[[], T]) -> T:
        """Attributes what `build` makes to the user's line, unless it is part of an operator that already is."""
        if self.place is not None:
            return build()
        place = self.place = self.locate(function)
        try:
            return _core._at(place.function, place.file, place.line, build)
        except rf.Error as error:
            self.refusal = self.refusal or error
            raise
        finally:
            self.place = None

    def refuse(self, reason: str, function: str = "from_torch") -> NoReturn:
        """The module may catch the error, so the trace raises it again at its end."""
        error = rf.Error(f"{self.locate(function)}: {reason}")
        self.refusal = self.refusal or error
        raise error

    def describe_missing(self) -> str:
        lines = (
            f"\n  {place}" + ("" if place.function.split()[0] == name.strip("_") else f", which needs {name}")
            for name, place in self.missing.items()
        )
        return "from_torch has no rule for these operators of PyTorch:" + "".join(lines)

    @contextlib.contextmanager
    def having(self, **settings: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            yield
        finally:
            vars(self).update(before)

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            place = self.locate("from_torch")
            warnings.warn_explicit(f"{place}: {message}", UserWarning, place.file, place.line)

    def note_draw(self) -> None:
        if not self.may_draw:
            self.refuse("it draws random numbers inside torch.vmap, which needs randomness='different'")

    @contextlib.contextmanager
    def inside(self, name: str) -> Iterator[None]:
        """Runs the user's code for a block of the program."""
        outer, place = self.block, self.place
        self.block, self.place = Block(name, outer.checked, dict(outer.asked)), None
        self.log.append(name)
        try:
            with self.modes_on():
                yield
        finally:
            self.block.is_open = False
            self.block, self.place = outer, place

    def require(self, condition: Callable[[], rf.Variable], message: str) -> None:
        def check() -> None:
            checked = self.block.checked
            self.block.checked = rf.check(rf.asarray(True) if checked is None else checked, condition(), message)

        self.as_call("from_torch", check)

    def assume(self, question: Any, holds: Callable[[], rf.Variable], reason: str) -> None:
        earlier = self.block.asked.get(reason)
        if earlier is not None and list(map(id, earlier.sources)) == list(map(id, question.sources)):
            return
        self.block.asked[reason] = question
        remedy = "Give from_torch example_sizes like this run's, or branch with torch.cond"
        if not question.is_bool():
            remedy = (
                "Code such as int(size) or range(size) fixes a size. Avoid it, or give example_sizes like this run's"
            )
        self.require(holds, f"{ASSUMPTION} {reason}, but that is not so in this run. {remedy}")

    def checked(self, x: rf.Variable) -> rf.Variable:
        """`x`, once the checks so far have passed."""
        return x if self.block.checked is None else behind(self.block.checked, x)


def behind(checked: rf.Variable, x: rf.Variable) -> rf.Variable:
    """`x`, once a true flag has been computed. A product, unlike a `check`, holds up the gradient too."""
    return x * rf.astype(checked, x.dtype) if is_float(x.dtype) else rf.check(x, checked, "")


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


def current() -> Trace:
    if active.trace is None:
        raise rf.Error("a tensor or a size from inside from_torch has been kept, and is used after that call has ended")
    return active.trace
