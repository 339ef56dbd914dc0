"""The calls of PyTorch's Python interface that would otherwise reach no operator, or lose their meaning on the way."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

import refluent as rf
from refluent._torch import autograd, private
from refluent._torch.control_flow import HIGHER_ORDER
from refluent._torch.sizes import BRANCH_REMEDY, SYMBOLIC, Node
from refluent._torch.tensors import is_traced, rebind, tensor_of, value_of
from refluent._torch.trace import ASSUMPTION, Trace, current
from refluent._torch.values import Layout

type Function = Callable[..., Any]


def _get_data(tensor: Tensor) -> Tensor:
    value = value_of(tensor).detached()
    value.is_unversioned = True
    return tensor_of(value)


def _set_data(tensor: Tensor, new: Tensor) -> None:
    old = value_of(tensor)
    if (old.example.shape, old.example.dtype) != (value_of(new).example.shape, new.dtype):
        current().refuse("setting `.data` cannot change a tensor's shape or type")
    if not is_traced(tensor) and old.storage.parameter is None:
        current().refuse(f"it writes to {old.storage.read_only}")
    current().as_call("data", lambda: rebind(tensor, old.moved_to(value_of(new))))


def _set_requires_grad(tensor: Tensor, requires_grad: bool = True) -> Tensor:
    current().as_call("requires_grad_", lambda: value_of(tensor).set_requires_grad(requires_grad))
    return tensor


class _GradientNode:
    """Says that a tensor has a history, and no more."""

    def __getattr__(self, name: str) -> NoReturn:
        current().refuse(f"it uses grad_fn.{name}, but a traced tensor has no graph of PyTorch's")


def _has_history(tensor: Tensor) -> bool:
    return value_of(tensor).requires_grad and value_of(tensor).is_result


def _refusing(reason: str) -> Function:
    return lambda *_args, **_kwargs: current().refuse(reason)


def _of_elements(name: str) -> Function:
    def call(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        value = value_of(tensor)
        if not value.is_known:
            current().refuse(f"{name} needs a tensor's elements, which only a run has. {BRANCH_REMEDY}")
        value.storage.was_read = True
        with private.untraced():
            result = getattr(value.elements, name)(*args, **kwargs)
        if hasattr(result, "flags"):  # The trace would not see a write through NumPy.
            result = result.view()
            result.flags.writeable = False
        return result

    return call


def _tolist(tensor: Tensor) -> Any:
    if value_of(tensor).is_known:
        return _of_elements("tolist")(tensor)
    return [_tolist(row) for row in tensor] if tensor.ndim else tensor.item()


def _is_contiguous(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    with private.untraced():
        return value_of(tensor).example.meta().is_contiguous(*args, **kwargs)


def _address(tensor: Tensor, example: int, text: str) -> Any:
    """A distance in memory. Unless it is a product of the sizes, a run that uses it must have the example's."""
    value, trace = value_of(tensor), current()
    pairs = [pair for each in (value, value.root) for pair in zip(each.sizes, each.example.shape)]
    unknown = [(size.node, known) for size, known in pairs if not isinstance(size, int)]
    if not unknown or example <= 1 or trace.place is not None:
        return example

    def build() -> rf.Variable:
        holds = functools.reduce(operator.and_, (node.variable() == known for node, known in unknown))
        reason = f"{ASSUMPTION} {text} is {example}, as for the example's sizes. Compute it from the shape instead"
        return rf.check(rf.asarray(example), holds, reason)

    return Node(int, example, text, build).wrapped()


def _stride(tensor: Tensor, dim: int | None = None) -> Any:
    value = value_of(tensor)
    shape, strides = value.example[:2]
    found = [_address(tensor, stride, f"stride({axis})") for axis, stride in enumerate(strides)]
    if value.parent is None and current().place is None and strides == Layout.dense(shape, tensor.dtype).strides:
        found = [math.prod(torch.sym_max(n, 1) for n in value.sizes[axis + 1 :]) for axis in range(len(shape))]
    return tuple(found) if dim is None else found[dim]


def _holds_unknowns(data: Any) -> bool:
    return any(map(_holds_unknowns, data)) if isinstance(data, list | tuple) else isinstance(data, (Tensor, *SYMBOLIC))


def _assembled(data: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_assembled(item, dtype) for item in data])
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(dtype or data.dtype)
    return torch.full((), data, dtype=dtype)


def _from_data(original: Function) -> Function:
    """PyTorch would turn each item into a Python number first."""

    def call(*args: Any, **kwargs: Any) -> Any:
        like, data = (args[0], args[1]) if original is Tensor.new_tensor else (None, args[0] if args else None)
        if isinstance(data, Tensor) or not _holds_unknowns(data):
            return NotImplemented
        return _assembled(data, kwargs.get("dtype") or (None if like is None else like.dtype))

    return call


def _with_numbers(index: Any) -> Any:
    """An integer scalar in an index gives a view, so PyTorch asks for it as a Python number."""
    if isinstance(index, tuple):
        return tuple(map(_with_numbers, index))
    if isinstance(index, slice):
        return slice(*map(_with_numbers, (index.start, index.stop, index.step)))
    if isinstance(index, list) and any(isinstance(item, SYMBOLIC) for item in index):
        return _assembled(index, None)
    is_number = isinstance(index, Tensor) and index.ndim == 0 and index.dtype in (torch.int32, torch.int64)
    return index.item() if is_number else index


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is Ellipsis or isinstance(entry, bool):
        return 0
    return int(entry.ndim) if isinstance(entry, Tensor) and entry.dtype == torch.bool else 1


def _selected(tensor: Tensor, index: Any) -> tuple[Tensor, Any]:
    """Applies the unknown integers of an index, which PyTorch's indexing does not take, and gives the rest of it."""
    entries = list(index) if isinstance(index, tuple) else [index]
    while places := [place for place, entry in enumerate(entries) if isinstance(entry, torch.SymInt)]:
        before, after = entries[: places[0]], entries[places[0] :]
        from_end = any(entry is Ellipsis for entry in before)
        axis = -sum(map(_axes_taken, after)) if from_end else sum(map(_axes_taken, before))
        tensor = tensor.select(axis, entries.pop(places[0]))
        index = tuple(entries)
    return tensor, index


def _binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, **options: Any) -> Any:
    """PyTorch's own broadcasts the weight by a function that takes only known sizes."""
    if weight is None or options.get("size_average") is not None or options.get("reduce") is not None:
        return NotImplemented
    return torch.ops.aten.binary_cross_entropy(x, target, weight, ("none", "mean", "sum").index(options["reduction"]))


_BACKWARD = "backward() fills the `.grad` of tensors, which a program does not have. Use torch.autograd.grad"

# Each runs with the modes on. It may return NotImplemented, for PyTorch's own function to run after all.
_HANDLERS: dict[Any, Function] = {
    Tensor.data.__get__: _get_data,
    Tensor.data.__set__: _set_data,
    Tensor.requires_grad.__set__: _set_requires_grad,
    Tensor.requires_grad_: _set_requires_grad,
    Tensor.grad_fn.__get__: lambda tensor: _GradientNode() if _has_history(tensor) else None,
    Tensor.is_leaf.__get__: lambda tensor: not _has_history(tensor),
    Tensor.retain_grad: lambda _: None,
    Tensor.grad.__get__: _refusing(
        "it reads a tensor's `.grad`, which a program does not have. Use torch.autograd.grad"
    ),
    Tensor.backward: _refusing(_BACKWARD),
    torch.autograd.backward: _refusing(_BACKWARD),
    torch.autograd.grad: autograd.grad,
    Tensor.register_hook: autograd.register_hook,
    Tensor.register_post_accumulate_grad_hook: _refusing("a hook on an accumulated gradient cannot be kept"),
    Tensor.__deepcopy__: lambda tensor, _: tensor.detach().clone().requires_grad_(tensor.requires_grad),
    Tensor.__repr__: lambda tensor, **_: repr(tensor_of(value_of(tensor))),
    Tensor.__bool__: lambda tensor: bool(tensor.item()),
    torch.nn.functional.binary_cross_entropy: _binary_cross_entropy,
    Tensor.tolist: _tolist,
    **{getattr(Tensor, name): _of_elements(name) for name in ("numpy", "__array__", "__dlpack__", "untyped_storage")},
    Tensor.is_contiguous: _is_contiguous,
    Tensor.stride: _stride,
    Tensor.storage_offset: lambda tensor: _address(tensor, value_of(tensor).example.offset, "storage_offset()"),
    **{
        function: _from_data(function) for function in (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
    },
    Tensor.data_ptr: lambda tensor: id(value_of(tensor).storage) + value_of(tensor).example.offset,
}
_GET_REQUIRES_GRAD = Tensor.requires_grad.__get__


class Functions(torch.overrides.TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        trace, kwargs = self._trace, kwargs or {}
        if function == _GET_REQUIRES_GRAD:
            return value_of(args[0]).requires_grad
        if kwargs.get("requires_grad") is True and function is not Tensor.requires_grad_:
            made = self.__torch_function__(function, types, args, kwargs | {"requires_grad": False})
            return _set_requires_grad(made)
        handler = _HANDLERS.get(function)
        if isinstance(function, private.HigherOrderOperator):
            handler = HIGHER_ORDER.get(function.name()) or _refusing(f"PyTorch's {function.name()} is not supported")
        if handler is not None:
            with trace.modes_on():
                result = handler(*args, **kwargs)
            if result is not NotImplemented:
                return result
        elif function is Tensor.__getitem__ or function is Tensor.__setitem__:
            args = *_selected(args[0], _with_numbers(args[1])), *args[2:]
            with trace.having(is_assigning=function is Tensor.__setitem__):
                return function(*args)
        elif function is Tensor.contiguous:
            return torch.ops.aten.contiguous(*args, **kwargs)
        return function(*args, **kwargs)
