"""What `to_torch` gives."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch

import refluent as rf
from refluent import _autocast
from refluent._torch import private
from refluent._torch.private import pytree
from refluent._torch.stages import Stage, seed_for
from refluent._torch.tensors import lifted
from refluent._torch.trace import active
from refluent._torch.values import DTYPES, no_such_type
from refluent._tracing import argument_names, as_variables
from refluent._trees import Structure, typed

_MOST_TRACES = 128


def require_plain(tensor: torch.Tensor, function: str, name: str) -> None:
    if not private.is_ordinary(tensor) or not (tensor.is_cpu or tensor.is_cuda):
        where = "on the CPU or a CUDA GPU, outside any transform of torch.func"
        raise rf.Error(f"{function}: {name} must be a dense tensor {where}")
    if tensor.dtype not in DTYPES:
        raise rf.Error(f"{function}: {name}: {no_such_type(tensor.dtype)}")


@dataclasses.dataclass(frozen=True)
class _TensorType:
    shape: tuple[int, ...]
    dtype: torch.dtype
    needs_gradient: bool


class Layer(torch.nn.Module):
    """A function of variables, as a module with no weights of its own."""

    def __init__(self, function: Callable[..., Any], device: str | None) -> None:
        super().__init__()
        if not callable(function):
            raise rf.Error(f"to_torch needs a function, not a value of type {type(function).__name__}")
        self._function, self._device = function, device
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._executor_of = functools.cache(lambda device: rf.Executor(device, torch.get_num_threads()))
        self._executor_of(self._device or "cpu")
        self._traced = functools.lru_cache(_MOST_TRACES)(self._trace)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_executor_of", "_traced")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._start_afresh()

    def extra_repr(self) -> str:
        return getattr(self._function, "__name__", "")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._run)(args, kwargs)
        return self._run(args, kwargs) if active.trace is None else self._build_in_place(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, nesting = pytree.tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        for place, tensor in enumerate(tensors):
            require_plain(tensor, "to_torch", f"tensor {place}")
        signature = tuple(
            _TensorType(tuple(x.shape), x.dtype, x.requires_grad) if isinstance(x, torch.Tensor) else typed(x)
            for x in leaves
        )
        try:
            hash(signature)
        except TypeError as error:
            raise rf.Error(f"to_torch: each argument must be a tensor or hashable, but one has an {error}") from None
        is_on_gpu = any(x.is_cuda for x in tensors)
        device = self._device or ("cuda" if is_on_gpu else "cpu")
        if is_on_gpu and device != "cuda":
            raise rf.Error(f"to_torch: a tensor is on a GPU, but the function was given device={device!r}")
        program, stage, results = self._traced(nesting, signature, device, _autocast.current())
        return results.unflatten(stage(tensors, seed_for(program)))

    def _trace(
        self, nesting: Any, signature: tuple[Hashable, ...], device: str, _narrow_type: str | None
    ) -> tuple[rf.Program, Stage, Structure]:
        types = [leaf for leaf in signature if isinstance(leaf, _TensorType)]
        dtype = rf.float64 if any(each.dtype == torch.float64 for each in types) else rf.float32
        with rf.Program(self.extra_repr() or "function", default_dtype=dtype) as program:
            leaves: list[Any] = [
                rf.data(name, leaf.shape, DTYPES[leaf.dtype]) if isinstance(leaf, _TensorType) else leaf[0]  # type: ignore[index]
                for leaf, name in zip(signature, self._names(nesting))
            ]
            args, kwargs = pytree.tree_unflatten(leaves, nesting)
            outputs, results = as_variables(self._function(*args, **kwargs), "to_torch", "output")
        if program.parameters:
            name = program.parameters[0].name
            raise rf.Error(
                f"to_torch: PyTorch cannot train the parameter '{name}'. Pass a tensor as an argument instead"
            )
        if not outputs:
            raise rf.Error("to_torch: the function returns no array")
        inputs = [leaf for leaf in leaves if isinstance(leaf, rf.Variable)]
        stage = Stage(self._executor_of(device), inputs, outputs, tuple(each.needs_gradient for each in types), True)
        stage.find_constant_outputs()
        return program, stage, results

    def _names(self, nesting: Any) -> list[str]:
        """For each leaf, so that a refusal names the argument."""
        args, kwargs = pytree.tree_unflatten(range(nesting.num_leaves), nesting)
        named = [*zip(argument_names(self._function, len(args)), args), *kwargs.items()]
        return [
            name + pytree.keystr(path) for name, tree in named for path, _ in pytree.tree_flatten_with_path(tree)[0]
        ]

    def _build_in_place(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Inside a module that is itself being traced, the function's ops join that program."""
        leaves, nesting = pytree.tree_flatten((args, kwargs))
        structures: list[Structure] = []

        def build(*variables: Any) -> list[rf.Variable]:
            args, kwargs = pytree.tree_unflatten(variables, nesting)
            outputs, structure = as_variables(self._function(*args, **kwargs), "to_torch", "output")
            structures.append(structure)
            return outputs

        results = lifted("to_torch", build, leaves)
        return structures[0].unflatten(results)
