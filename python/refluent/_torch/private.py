"""Every use of PyTorch's private interfaces, so that a new release needs only this file to be checked."""

import contextlib
import ctypes
import functools
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import refluent as rf
from refluent import _core

_OLDEST, _NEWEST_TRIED = (2, 10), (2, 16)


def _check_version() -> None:
    release = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if release < _OLDEST:
        raise rf.Error(f"Refluent needs PyTorch {_OLDEST[0]}.{_OLDEST[1]} or later, but this is {torch.__version__}")
    if release > _NEWEST_TRIED:
        tried = f"{_NEWEST_TRIED[0]}.{_NEWEST_TRIED[1]}"
        warnings.warn(
            f"Refluent has been tried with PyTorch up to {tried}, but this is {torch.__version__}", stacklevel=2
        )


_check_version()
_core._expect_leaks()

import torch._decomp  # noqa: E402
import torch._functorch.apis  # noqa: E402
import torch._functorch.eager_transforms  # noqa: E402
import torch.utils.checkpoint  # noqa: E402
from torch._subclasses.fake_tensor import FakeTensor as FakeTensor  # noqa: E402
from torch.utils import _python_dispatch  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402

__all__ = ["FakeTensor", "pytree"]

type Operator = torch._ops.OpOverload

COMPILER = "torch._dynamo"
HigherOrderOperator = torch._ops.HigherOrderOperator
no_torch_function = torch._C._disabled_torch_function_impl
shares_memory = torch._C._is_alias_of

_COMPILED_APPLY = vars(torch._C._FunctionBase)["apply"]
_APPLY_IS_COMPILED = vars(torch.autograd.Function).get("apply") is _COMPILED_APPLY
# The compiled `apply` looks this up on its class while gradients are still on, and then `forward`.
LOOKED_UP_FIRST = "_backward_cls"

# What tracing replaces, because no mode sees it: the owner and the name of each attribute.
PATCHES: dict[str, tuple[Any, str]] = {
    # Where `Function.apply` is Python, it ends in its base's, even if it was bound to a name before tracing began.
    "apply": (torch.autograd.Function if _APPLY_IS_COMPILED else torch.autograd.function._SingleLevelFunction, "apply"),
    "look_up": (torch.autograd.function.FunctionMeta, "__getattribute__"),
    "call_module": (torch.nn.Module, "_call_impl"),
    "training": (torch.nn.Module, "training"),
    "save_hooks": (torch.autograd.graph.saved_tensors_hooks, "__enter__"),
    # The public function looks its body up here on each call.
    "checkpoint": (torch.utils.checkpoint.checkpoint.__wrapped__, "__dynamo_disable"),
    "is_causal": (torch.nn.modules.transformer, "_detect_is_causal_mask"),
    "has_fast_path": (torch.backends.mha, "get_fastpath_enabled"),
    "vmap": (torch._functorch.apis, "vmap_impl"),
    "grad_and_value": (torch._functorch.eager_transforms, "grad_and_value_impl"),
    "vjp": (torch._functorch.eager_transforms, "_vjp_with_argnums"),
    "jvp": (torch._functorch.eager_transforms, "_jvp_with_argnums"),
}
ORIGINALS_OF_MISSING: dict[str, Callable[..., Any]] = {
    "apply": _COMPILED_APPLY,
    "look_up": type.__getattribute__,
    "checkpoint": torch.utils.checkpoint.checkpoint.__wrapped__,
}


class DispatchMode(_python_dispatch.TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled during a trace, and asking to be skipped would import the compiler."""
        return False


def can_spare_compiler() -> bool:
    """It takes a second and 40 MB to import, and most modules never need it. Another thread might, at any time."""
    return COMPILER not in sys.modules and threading.active_count() == 1


def without_compiler[T](compute: Callable[[], T]) -> T:
    """Runs a kernel for shapes. Many import the compiler only to tell it to leave them alone, so a stand-in listens."""
    if not can_spare_compiler():
        return compute()
    told = []

    def disable(function: Callable[..., Any], *_: Any, **__: Any) -> Callable[..., Any]:
        told.append(function)
        return function

    stand_in: Any = types.SimpleNamespace(disable=disable)
    sys.modules[COMPILER] = vars(torch)["_dynamo"] = stand_in
    try:
        with contextlib.suppress(ImportError, AttributeError):  # It wants more of the compiler than that.
            return compute()
    finally:
        del sys.modules[COMPILER], vars(torch)["_dynamo"]
        for function in told:
            vars(function).pop("__dynamo_disable", None)
    return compute()


@contextlib.contextmanager
def without_autograd() -> Iterator[None]:
    """Operators then reach a mode whole, and PyTorch keeps no graph, views or versions of its own."""
    with torch._C._AutoDispatchBelowADInplaceOrView():
        yield


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@contextlib.contextmanager
def modes_on(function_mode: Any, dispatch_mode: Any) -> Iterator[None]:
    """PyTorch turns a mode off while that handles a call."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch._C._EnableTorchFunction())
        if torch.overrides._get_current_function_mode() is not function_mode:
            stack.enter_context(function_mode)
        if _python_dispatch._get_current_dispatch_mode() is not dispatch_mode:
            stack.enter_context(dispatch_mode)
        yield


def hollow_tensor[T](cls: type[T], sizes: Sequence[Any], strides: Sequence[int], offset: int, dtype: torch.dtype) -> T:
    """A tensor with no elements. With unknown sizes, the mode answers for its layout, or PyTorch would ask."""
    policy = None if all(type(size) is int for size in sizes) else "strides"
    made: T = torch.Tensor._make_wrapper_subclass(
        cls, sizes, strides, offset, dtype=dtype, device="cpu", dispatch_sizes_strides_policy=policy, storage_size=0
    )
    return made


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether a tensor is dense, has its elements, and has no behaviour of its own."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested or torch.nn.parameter.is_lazy(tensor))
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def name_of(op: Operator) -> str:
    """Such as "add" for ATen's operators, and "prims.add" for others."""
    return str(op._schema.name).removeprefix("aten::").replace("::", ".")


def overload_of(op: Operator) -> str:
    return str(op._overloadname)


def written_arguments(op: Operator) -> list[tuple[int, str, bool]]:
    """The place and the name of each argument that the operator writes to, and whether it is an `out`."""
    return [
        (place, argument.name, argument.is_out)
        for place, argument in enumerate(op._schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def named_arguments(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """With those that the call has left to their defaults."""
    return {
        argument.name: args[place] if place < len(args) else kwargs.get(argument.name, argument.default_value)
        for place, argument in enumerate(op._schema.arguments)
    }


def gives_view(op: Operator) -> bool:
    return any(result.alias_info is not None for result in op._schema.returns)


def is_composite(op: Operator) -> bool:
    """Whether autograd itself differentiates the operator through its parts."""
    return bool(op._can_decompose())


_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def _run_composite(op: Operator, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():  # A function mode would call the whole operator again.
        return op._op_dk(_COMPOSITE, *args, **kwargs)


def decomposition_of(op: Operator) -> Callable[..., Any] | None:
    if is_composite(op):
        # Eager PyTorch runs the kernel in C++, and not the one that Python may add for its own tracers.
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE):
            return functools.partial(_run_composite, op)
        return op.decompose
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if name_of(op).startswith("_scaled_dot_product"):  # Their decompositions give other results than they do.
        return None
    # Another library's operator may have a gradient of its own, which its decomposition would lose.
    return torch._decomp.decomposition_table.get(op) if op.namespace == "aten" else None


def has_gradient_hooks(owner: torch.Tensor | torch.nn.Module) -> bool:
    if isinstance(owner, torch.Tensor):
        return bool(owner._backward_hooks or owner._post_accumulate_grad_hooks)
    shared = torch.nn.modules.module
    return bool(
        owner._backward_hooks
        or owner._backward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
    )


def tables_of(module: torch.nn.Module) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Where a module keeps its attributes, its parameters and its buffers."""
    if isinstance(module, torch.jit.ScriptModule):
        return {}, {}, {}
    return vars(module), module._parameters, module._buffers


def has_setup_context(function: type[torch.autograd.Function]) -> bool:
    return bool(torch.autograd.function._is_setup_context_defined(function.setup_context))


def is_once_differentiable(backward: Callable[..., Any]) -> bool:
    marked = torch.autograd.function.once_differentiable(backward)
    while getattr(backward, "__code__", None) is not marked.__code__:
        if (inner := getattr(backward, "__wrapped__", None)) is None:
            return False
        backward = inner
    return True


def _find_pause() -> Callable[[], object]:
    """Only LLVM's and Intel's OpenMP spin for long, and only theirs can rest without ending its threads."""
    library = ctypes.CDLL(torch._C.__file__)
    if not (hasattr(library, "kmp_get_blocktime") and hasattr(library, "omp_pause_resource_all")):
        return lambda: None
    softly = 1
    return functools.partial(library.omp_pause_resource_all, softly)


# After each operator, PyTorch's threads spin for 200 ms on the cores that a run needs. They wake by themselves.
rest_threads = _find_pause()


def will_use_gradient(node: Any) -> bool:
    """Whether the backward pass that is running needs the gradient that goes to this node of its graph."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It refuses to answer for a leaf whose gradient `autograd.grad` has been asked for.
        return True


def has_tangents(tensors: Sequence[torch.Tensor]) -> bool:
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def is_written(example: torch.Tensor) -> bool:
    return bool(example._version)


def example_of(node: torch.fx.Node) -> Any:
    """The value, with symbols for its sizes, for which `torch.compile` has made a graph's input."""
    return node.meta.get("example_value")


def enters_cuda_autocast(node: torch.fx.Node) -> bool:
    """Whether a graph's node begins a block of `torch.autocast("cuda")` that is enabled."""
    is_entry = node.op == "call_function" and node.target is torch.amp.autocast_mode._enter_autocast
    return bool(is_entry and node.args[0] == "cuda" and node.args[2])


def is_only_read_as_number(node: torch.fx.Node) -> bool:
    """A Python float that changes from call to call reaches a graph as a tensor."""
    return bool(node.users) and all(user.target == "item" for user in node.users)


def is_transform_step(target: Any) -> bool:
    """Whether a graph's node enters, leaves or wraps for a transform of `torch.func`."""
    return "functorch" in (getattr(target, "__module__", None) or "") and not isinstance(target, HigherOrderOperator)


def symbol_of(size: torch.SymInt) -> str:
    return str(size.node.expr)
