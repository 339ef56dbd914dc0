"""What a tensor means while a module is traced: a variable, a view of another tensor, or a constant."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import refluent as rf
from refluent._floats import is_float
from refluent._torch import private
from refluent._torch.sizes import Size, sizes_of
from refluent._torch.trace import Block, current

DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    torch.bool: rf.bool,
    torch.int32: rf.int32,
    torch.int64: rf.int64,
    torch.bfloat16: rf.bfloat16,
    torch.float16: rf.float16,
    torch.float32: rf.float32,
    torch.float64: rf.float64,
}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}


def no_such_type(dtype: object) -> str:
    names = "bool, int32, int64, bfloat16, float16, float32 and float64"
    return f"{dtype} is not among the types that pass, which are {names}. Call .float() or .long()"


def to_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """It shares the elements if it can. PyTorch does not know that NumPy can have bfloat16."""
    is_foreign = tensor.dtype == torch.bfloat16
    array: np.ndarray[Any, Any] = (tensor.detach().resolve_neg().view(torch.int16) if is_foreign else tensor).numpy(
        force=True
    )
    return array.view(rf.bfloat16) if is_foreign else array


def to_tensor(array: np.ndarray[Any, Any]) -> torch.Tensor:
    """The same elements."""
    if array.dtype == DTYPES[torch.bfloat16]:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in DTYPES:
        current().refuse(no_such_type(dtype))
    return DTYPES[dtype]


class Layout(NamedTuple):
    """A tensor as it would lie in memory at the example sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype)

    @staticmethod
    def dense(shape: Sequence[int], dtype: torch.dtype) -> "Layout":
        strides = [1] * len(shape)
        for axis in range(len(shape) - 1, 0, -1):
            strides[axis - 1] = strides[axis] * max(shape[axis], 1)
        return Layout(tuple(shape), tuple(strides), 0, dtype)

    def meta(self) -> torch.Tensor:
        span = 1 + sum(max(size - 1, 0) * stride for size, stride in zip(self.shape, self.strides))
        memory = torch.empty(self.offset + span, dtype=self.dtype, device="meta")
        return memory.as_strided(self.shape, self.strides, self.offset)


@dataclasses.dataclass(frozen=True)
class Step:
    """How a view follows from the tensor that it was taken of."""

    read: Callable[[rf.Variable], rf.Variable]
    write: Callable[[rf.Variable, rf.Variable], rf.Variable]  # That tensor's new value, from its old and the view's.
    call: tuple[private.Operator, tuple[Any, ...], dict[str, Any]] | None = None  # With the arguments after the first.


_SAME = Step(lambda x: x, lambda _, new: new)


@dataclasses.dataclass(eq=False)
class Storage:
    """What a tensor shares with its views."""

    block: Block
    is_known: bool = False  # Its elements are, so operators on it are computed at once.
    edits: int = 0
    parameter: rf.Variable | None = None
    read_only: str | None = None  # Why.
    was_read: bool = False
    savers: list[tuple[rf.Variable, Block]] = dataclasses.field(default_factory=list)  # Whose gradients read it.


def carried(old: rf.Variable, new: rf.Variable) -> rf.Variable:
    """The elements of `new`, whose gradient goes to `old`."""
    [result] = rf.custom_gradient(
        lambda args: [args[1]], lambda _args, _outputs, gradients: [gradients[0], None], [old, rf.stop_gradient(new)]
    )
    return result


def _constant(tensor: torch.Tensor) -> rf.Variable:
    """Repeated elements are stored once, so that zeros and expanded masks take no room in the program."""
    dtype = dtype_of(tensor.dtype)
    with private.untraced():
        array = to_array(tensor)
    distinct = np.asarray(array[tuple(slice(0, 1 if stride == 0 else None) for stride in array.strides)])
    bits = distinct.view(f"u{dtype.itemsize}")
    if distinct.size > 1 and (bits == bits.flat[0]).all():
        distinct = np.asarray(distinct.flat[0])
    value = rf.asarray(distinct, dtype)
    return value if distinct.shape == array.shape else rf.broadcast_to(value, array.shape)


_stamps = itertools.count()


class Value:
    """A view keeps its variable until the tensor behind it changes, and a write to it goes into that tensor."""

    def __init__(self, example: Layout, storage: Storage, parent: "Value | None" = None, step: Step = _SAME) -> None:
        self.example, self.storage, self.parent, self.step = example, storage, parent, step
        self.sizes: list[Size] = list(example.shape)
        self.elements: Any = None  # A real tensor, for a constant.
        self.sample: bool | int | float | None = None  # An example of its one element.
        self.is_detached = parent is None  # It has a gradient of its own or none, and not its parent's.
        self.is_unversioned = False  # It is `.data`, whose writes autograd does not notice.
        self.leaf: rf.Variable | None = None  # What its gradient is taken by, if its variable has changed since.
        self.is_result = False  # Of an operator that autograd would record.
        self.was_written = self.has_readers = self.is_hooked = False
        self.hidden_uses: Callable[[], str | None] = lambda: None  # Any that a gradient by its variable would miss.
        self.serial = len(current().log)
        self.stamp = -1  # Changes with the variable.
        self._requires_grad = False
        self._held: tuple[rf.Variable, Block, object] | None = None  # The last is what the variable was made from.

    @staticmethod
    def of_variable(variable: rf.Variable, example: Layout, name: str, requires_grad: bool = False) -> "Value":
        value = Value(example, Storage(current().block))
        value._hold(variable)
        value.sizes = sizes_of(variable, example.shape, name)
        value._requires_grad = requires_grad and is_float(variable.dtype)
        return value

    @staticmethod
    def of_elements(tensor: torch.Tensor) -> "Value":
        value = Value(Layout.of(tensor), Storage(current().block, is_known=True))
        value.elements = tensor
        return value

    def standing_for(self, variable: rf.Variable, name: str) -> "Value":
        """A value of its own, with this one's example sizes and need for a gradient."""
        value = Value.of_variable(
            variable, Layout.dense(self.example.shape, self.example.dtype), name, self.requires_grad
        )
        value.is_result, value.serial = value.requires_grad, self.serial
        return value

    def view(self, example: Layout, step: Step, elements: torch.Tensor | None, name: str) -> "Value":
        value = Value(example, self.storage, self, step)
        value.elements, value.is_result = elements, True
        if elements is None:
            value.sizes = sizes_of(value.read(), example.shape, name)
        return value

    def detached(self) -> "Value":
        value = Value(self.example, self.storage, self)
        value.sizes, value.elements, value.sample, value.is_detached = self.sizes, self.elements, self.sample, True
        value.serial = ~self.serial
        return value

    @property
    def is_known(self) -> bool:
        return self.storage.is_known and self.elements is not None

    @property
    def root(self) -> "Value":
        return self if self.parent is None else self.parent.root

    @property
    def owner(self) -> "Value":
        """The nearest tensor behind this one whose gradient this one shares."""
        return self if self.is_detached or self.parent is None else self.parent.owner

    @property
    def requires_grad(self) -> bool:
        return self.owner._requires_grad

    def _hold(self, variable: rf.Variable, source: object = None) -> None:
        self._held, self.stamp = (variable, current().block, source), next(_stamps)

    def read(self) -> rf.Variable:
        held = self._held if self._held is not None and self._held[1].is_open else None
        if self.is_known:
            source: object = "edit", self.storage.edits
            if held is None or held[2] != source:
                self._hold(_constant(self.elements), source)
        elif self.parent is not None:
            base = self.parent.read()
            if held is None or held[2] != self.parent.stamp:
                self._hold(self._from_parent(base), self.parent.stamp)
        elif held is None:
            if self.storage.parameter is None:
                made_in = self.storage.block.name
                current().refuse(f"it uses a tensor that was made inside {made_in}, which must return it instead")
            self._hold(self.storage.parameter)
        assert self._held is not None
        return self._held[0]

    def _from_parent(self, base: rf.Variable) -> rf.Variable:
        variable = self.step.read(base)
        if self.is_detached and self._requires_grad and self._held is not None:
            return carried(self._held[0], variable)
        if self.is_detached:
            return rf.stop_gradient(variable)
        return rf.identity(variable) if variable is base else variable

    def _require_own_block(self, what: str) -> None:
        trace = current()
        if self.storage.block is not trace.block and self.storage.parameter is None:
            trace.refuse(f"inside {trace.block.name}, it {what} a tensor from outside. Clone the tensor first")

    def _forget_elements(self) -> None:
        if self.storage.is_known:
            self.root.read()
            self.storage.is_known = False

    def set_requires_grad(self, flag: bool) -> None:
        if flag == self.requires_grad:
            return
        if flag and not self.example.dtype.is_floating_point:
            raise RuntimeError("only Tensors of floating point dtype can require gradients")
        if self.parent is None:
            self._require_own_block("sets requires_grad of")
        if self.storage.is_known and self.parent is not None:
            self.elements = None  # The other views stay constants.
        else:
            self._forget_elements()
        parameter = self.storage.parameter if self.parent is None else None
        # A new value, so that the gradient counts no earlier use.
        variable = parameter if flag and parameter is not None else rf.stop_gradient(self.read())
        self._hold(variable, None if self.parent is None else self.parent.stamp)
        self.is_detached, self._requires_grad, self.is_result = True, flag, False
        self.leaf = variable if flag else None
        current().log.append(("requires_grad", self.serial, flag))

    def replace(self, variable: rf.Variable, read_only: str) -> None:
        """From here on, the tensor is this variable, whose elements are the same."""
        if self.parent is not None:  # It parts from its base, so a write to either would not reach the other.
            self.storage.read_only = read_only
            self.parent, self.is_detached, self._requires_grad = None, True, True
            self.storage = Storage(current().block, read_only=read_only)
        self._require_own_block("changes the gradient of")
        self.leaf = self.read() if self.leaf is None else self.leaf
        self._hold(variable)

    def write(self, source: "Value", is_recorded: bool) -> None:
        """Gives this tensor the elements of one of its own type and shape, and if that is recorded their gradient."""
        trace, storage = current(), self.storage
        if storage.read_only:
            trace.refuse(f"it writes to {storage.read_only}")
        self._require_own_block("writes to")
        if self.is_known and source.is_known:
            with private.untraced():
                assert self.elements is not None
                self.elements.copy_(source.elements)
            storage.edits += 1
            return
        new = source.read()
        self._forget_elements()
        self._write(rf.identity(new), is_recorded, source.requires_grad)
        storage.edits += 1

    def _write(self, new: rf.Variable, is_recorded: bool, requires_grad: bool) -> None:
        if not self.is_detached and self.parent is not None:
            self.parent._write(self.step.write(self.parent.read(), new), is_recorded, requires_grad)
            return
        old, self.was_written, self.sample = self.read(), True, None
        if self.is_unversioned:
            self._note_stale_reads()
        if is_recorded:
            self._requires_grad = self.is_result = requires_grad or self._requires_grad
            self.leaf = None
        if self.parent is None and self.storage.parameter is not None:
            self._store(self.storage.parameter, new, is_recorded and self._requires_grad)
            return
        if not is_recorded:
            new = carried(old, new) if self._requires_grad else rf.stop_gradient(new)
            self.leaf = old if self.leaf is None and self._requires_grad else self.leaf
        if self.parent is not None:
            self.parent._write(self.step.write(self.parent.read(), rf.stop_gradient(new)), False, False)
            self.parent.read()
        self._hold(new, None if self.parent is None else self.parent.stamp)

    def moved_to(self, memory: "Value") -> "Value":
        """The tensor once its `.data` has been set. It keeps its gradient, and its views keep the old elements."""
        self._require_own_block("sets `.data` of")
        self._note_stale_reads()
        old, parameter = rf.identity(self.read()), self.storage.parameter
        if self.parent is None and parameter is not None:
            moved = Value(self.example, Storage(self.storage.block, parameter=parameter))
            moved._requires_grad = self._requires_grad
            moved._store(parameter, memory.read(), False)
            self._hold(old)
            self.storage.parameter = None
            self.storage.read_only = memory.storage.read_only = (
                f"a tensor that has been the `.data` of '{parameter.name}'"
            )
        else:
            moved = memory.detached()
            if self.requires_grad:
                moved.elements, moved.leaf = None, old if self.leaf is None else self.leaf
                moved._hold(carried(old, memory.read()), memory.stamp)
        moved._requires_grad, moved.is_result = self.requires_grad, self.is_result
        moved.serial = hash((self.serial, memory.serial))
        return moved

    def _store(self, parameter: rf.Variable, new: rf.Variable, has_gradient: bool) -> None:
        trace = current()
        if has_gradient and parameter.trainable:
            trace.refuse(f"it changes the weight '{parameter.name}' in place, outside torch.no_grad()")
        if trace.is_in_loop:
            trace.refuse(f"inside torch.while_loop, it writes to '{parameter.name}'. Carry the value instead")
        rf.assign(parameter, trace.checked(new if has_gradient else rf.stop_gradient(new)))
        # No gradient passes through a parameter, and a test clone assigns nothing, so this call goes on with the value.
        if has_gradient:
            self._hold(new)
        elif self._requires_grad:
            self._hold(carried(parameter, new))
            self.leaf = parameter
        else:
            self._hold(rf.stop_gradient(new))

    def note_assignment(self) -> None:
        """A layer has updated the parameter that this tensor is."""
        self._held = None
        self.storage.edits += 1

    def _note_stale_reads(self) -> None:
        """PyTorch's backward pass would see the new elements, where ours sees those that the forward pass did."""
        trace = current()
        for variable, block in self.storage.savers:
            if block is not trace.outermost:
                trace.refuse(STALE_READ)
            trace.stale_reads.append((variable, trace.locate("from_torch")))
        self.storage.savers = []


STALE_READ = (
    "it writes through `.data` to a tensor that an earlier gradient needs, so PyTorch's own gradient is not that of "
    "the forward pass. Write to a clone, or before the tensor is used"
)
