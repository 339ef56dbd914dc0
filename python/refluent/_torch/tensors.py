"""The tensors that a module's Python is given in place of real ones."""

import collections
from collections.abc import Callable
from typing import Any

import torch

import refluent as rf
from refluent._torch import private
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.trace import Trace, active, current
from refluent._torch.values import TORCH_DTYPES, Layout, Value, no_such_type


class StandIn(torch.Tensor):
    """It has a type and a shape, and its value says what it means."""

    _value: Value
    _trace: Trace

    __torch_function__ = private.no_torch_function

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        """Only after its trace, as when a cache has kept it. A constant still serves."""
        args, kwargs = private.pytree.tree_map_only(StandIn, _left_over, (args, kwargs or {}))
        return op(*args, **kwargs)

    def __copy__(self) -> torch.Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    def __repr__(self, **_: Any) -> str:
        value = self._value
        return f"traced tensor(size={value.sizes}, dtype={value.example.dtype})"


class Unknown(StandIn, private.FakeTensor):
    """Libraries such as transformers know not to ask a `FakeTensor` for its elements."""

    fake_device = torch.device("cpu")


# It takes only the name: what a `FakeTensor` does in its own way needs a mode that this one does not have.
for _name in vars(private.FakeTensor):
    if not _name.startswith("__") and hasattr(torch.Tensor, _name):
        setattr(Unknown, _name, getattr(torch.Tensor, _name))


def _left_over(tensor: StandIn) -> torch.Tensor:
    if not tensor._value.is_known:
        raise rf.Error("a tensor from inside from_torch has been kept, and is used after that call has ended")
    return tensor._value.elements


def tensor_of(value: Value) -> torch.Tensor:
    _, strides, offset, dtype = value.example
    tensor = private.hollow_tensor(StandIn if value.is_known else Unknown, value.sizes, strides, offset, dtype)
    tensor._value, tensor._trace = value, current()
    return tensor


def value_of(tensor: torch.Tensor) -> Value:
    trace = current()
    if isinstance(tensor, StandIn):
        if tensor._trace is trace:
            return tensor._value
        tensor = _left_over(tensor)
    if id(tensor) not in trace.values:
        with private.untraced():
            trace.values[id(tensor)] = tensor, _from_outside(trace, tensor)
    return trace.values[id(tensor)][1]


def rebind(tensor: torch.Tensor, value: Value) -> Value:
    """Gives the same Python object another value, and returns the one that it had."""
    old = value_of(tensor)
    if is_traced(tensor):
        tensor._value = value
    else:
        outside = _left_over(tensor) if isinstance(tensor, StandIn) else tensor
        current().values[id(outside)] = outside, value
    return old


def _from_outside(trace: Trace, tensor: torch.Tensor) -> Value:
    if not private.is_ordinary(tensor):
        trace.refuse(f"it uses a {type(tensor).__name__} that is sparse, nested, quantized or without elements")
    value = trace.outside(tensor)
    if value is None:
        value = Value.of_elements(tensor.cpu())
        value.storage.read_only = "a tensor that outlives the call, but is no buffer. Use register_buffer"
    value.storage.block, value.serial = trace.outermost, id(tensor)
    return value


def is_traced(leaf: Any) -> bool:
    return isinstance(leaf, StandIn) and leaf._trace is active.trace


def variable_of(operand: Any) -> Any:
    """Tensors and unknown numbers as variables, also within lists. Anything else stays."""
    if isinstance(operand, torch.Tensor):
        value = value_of(operand)
        value.storage.was_read = True
        value.has_readers |= torch.is_grad_enabled()
        return value.read()
    if isinstance(operand, SYMBOLIC):
        return operand.node.variable()
    return [variable_of(item) for item in operand] if isinstance(operand, list | tuple) else operand


def layout_of(variable: rf.Variable, example: tuple[int, ...] | None = None) -> Layout:
    """Dense, and without an example with made-up sizes for the unknown ones."""
    trace = current()
    if variable.dtype not in TORCH_DTYPES:
        trace.refuse(no_such_type(variable.dtype))
    shape = [trace.example_size if size is None else size for size in variable.shape] if example is None else example
    return Layout.dense(shape, TORCH_DTYPES[variable.dtype])


def tensor_for(
    variable: rf.Variable, name: str, requires_grad: bool, example: tuple[int, ...] | None = None
) -> torch.Tensor:
    """A new tensor, which shares memory with no other."""
    current().log.append(name)
    value = Value.of_variable(variable, layout_of(variable, example), name, requires_grad)
    value.is_result = value.requires_grad
    return tensor_of(value)


def tensor_like(variable: rf.Variable, like: torch.Tensor, name: str, requires_grad: bool) -> torch.Tensor:
    return tensor_for(variable, name, requires_grad, value_of(like).example.shape)


def results_of(tensors: list[torch.Tensor]) -> list[rf.Variable]:
    """What the open block gives."""
    trace = current()
    trace.log.append(tuple(value_of(y).serial if isinstance(y, torch.Tensor) else repr(y) for y in tensors))
    return trace.as_call("from_torch", lambda: [trace.checked(variable_of(tensor)) for tensor in tensors])


def forbid_shared_writes(results: list[torch.Tensor], inner: list[Value], given: list[Value], name: str) -> None:
    """A block's results are values of their own, even where the `inner` ones share memory with another."""
    sharers = collections.Counter(value.storage for value in [*inner, *given])
    for result, value in zip(results, inner):
        if sharers[value.storage] > 1 and value_of(result) is not value:
            value_of(result).storage.read_only = f"a result of {name} that shares memory with another tensor"


def lifted(
    name: str, function: Callable[..., list[rf.Variable]], operands: list[Any], shapes: Any = None
) -> list[torch.Tensor]:
    """Applies a function of variables to tensors. `shapes` are the results' example shapes."""
    trace = current()
    values = [value_of(leaf) for leaf in private.pytree.tree_leaves(operands) if isinstance(leaf, torch.Tensor)]
    requires_grad = torch.is_grad_enabled() and any(value.requires_grad for value in values)
    trace.log.append(tuple(value.serial for value in values))

    def build() -> list[torch.Tensor]:
        fresh = rf.identity if torch.is_grad_enabled() else rf.stop_gradient
        results = [fresh(result) for result in function(*variable_of(operands))]
        if requires_grad:
            for value in values:
                value.storage.savers += [(result, trace.block) for result in results]
        return [tensor_for(y, name, requires_grad, shape) for y, shape in zip(results, shapes or [None] * len(results))]

    return trace.as_call(name, build)
