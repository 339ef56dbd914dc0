"""The tensors that outlive a call: their names, their parameters in a program, and what a call does to them."""

import collections
import contextlib
import copy
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

import refluent as rf
from refluent import _core
from refluent._torch import private
from refluent._torch.nests import Nest
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.tensors import StandIn, value_of
from refluent._torch.trace import Trace, current
from refluent._torch.values import DTYPES, Layout, Value, no_such_type, to_array, to_tensor

# Which tensor each name stands for in the latest programs, so that two modules never come to share one by chance.
_MOST_PROGRAMS = 64
_owners: collections.OrderedDict[int, dict[str, weakref.ref[torch.Tensor]]] = collections.OrderedDict()


@dataclasses.dataclass
class Weight:
    name: str
    tensor: torch.Tensor

    @property
    def is_trainable(self) -> bool:
        return isinstance(self.tensor, torch.nn.Parameter) and bool(self.tensor.requires_grad)


def _held_by(function: Any) -> dict[str, Any]:
    """The modules and parameters that a function can see, by the names that it has for them."""
    if isinstance(function, torch.nn.Module):
        return {"module": function}
    if isinstance(function, functools.partial):
        found = _held_by(function.func) | {f"args.{i}": x for i, x in enumerate(function.args)} | function.keywords
    elif inspect.ismethod(function) and isinstance(function.__self__, torch.nn.Module):
        found = {"module": function.__self__}
    elif inspect.ismethod(function):
        found = dict(getattr(function.__self__, "__dict__", {}))
    elif inspect.isfunction(function):
        code, found = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It has not been set yet.
                found[name] = cell.cell_contents
        found |= {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    else:
        found = dict(getattr(function, "__dict__", {}))
    return {name: x for name, x in found.items() if isinstance(x, torch.nn.Module | torch.nn.Parameter)}


# Each table of attributes, a copy of it, and copies of the containers in it.
type _Snapshot = list[tuple[dict[str, Any], dict[str, Any], dict[str, Any]]]

_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict)
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


def _snapshot_of(modules: Iterable[torch.nn.Module]) -> _Snapshot:
    def containers(table: dict[str, Any]) -> dict[str, Any]:
        return {
            name: copy.copy(table[name]) for name in table.keys() - _OF_EVERY_MODULE if type(table[name]) in _CONTAINERS
        }

    return [(table, dict(table), containers(table)) for module in modules for table in private.tables_of(module)]


def _identities(container: Any) -> list[int]:
    return list(map(id, container.values() if isinstance(container, dict) else container))


def _span(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())) if tensor.numel() else -1
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


class Weights:
    """Each is known by its identity, so tied weights are one, under the first of their names."""

    def __init__(self, function: Any, scope: rf.Scope | None, prefix: str) -> None:
        self.scope, self._prefix = scope, prefix
        self._weights: dict[int, Weight] = {}
        self._modules: dict[int, tuple[torch.nn.Module, str]] = {}
        self._roots: dict[str, torch.nn.Module | torch.Tensor] = {}
        held = _held_by(function)
        for name, owner in held.items():
            self._adopt(owner, "" if len(held) == 1 and isinstance(owner, torch.nn.Module) else name)
        self._require_separate_memory()

    def _adopt(self, owner: Any, name: str) -> None:
        stem, count = name, 1
        while name in self._roots or (name and any(path == name for _, path in self._modules.values())):
            count += 1
            name = f"{stem}_{count}"
        self._roots[name] = owner
        if isinstance(owner, torch.Tensor):
            self._add(name, owner)
            return
        for path, module in owner.named_modules(prefix=name):
            self._modules.setdefault(id(module), (module, path))
        for path, tensor in [*owner.named_parameters(prefix=name), *owner.named_buffers(prefix=name)]:
            self._add(path, tensor)

    def _add(self, name: str, tensor: torch.Tensor) -> None:
        if id(tensor) in self._weights or isinstance(tensor, StandIn):
            return
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if not private.is_ordinary(tensor) or tensor.dtype not in DTYPES:
            if not is_parameter:
                return  # A constant, then, which is refused only if it is used as more.
            if private.is_ordinary(tensor):
                raise rf.Error(f"from_torch: the weight '{name}': {no_such_type(tensor.dtype)}")
            raise rf.Error(f"from_torch: the weight '{name}' is sparse, quantized, or has no elements yet")
        weight = self._weights[id(tensor)] = Weight(self._prefix + name, tensor)
        if self.scope is None:
            return
        if not (tensor.is_cuda and _core._store_from_gpu(self.scope, weight.name, tensor.detach())):
            _core._store(self.scope, weight.name, to_array(tensor))

    def _require_separate_memory(self) -> None:
        """Two weights in one memory change together in PyTorch, but each by its own gradient."""
        sharers: dict[int, list[tuple[Weight, Any]]] = collections.defaultdict(list)
        for weight in self._weights.values():
            if weight.tensor.is_cpu:
                array = to_array(weight.tensor)
                others = sharers[weight.tensor.untyped_storage().data_ptr()]
                for other, elements in others:
                    if (weight.is_trainable or other.is_trainable) and np.shares_memory(array, elements):
                        remedy = "Tie them by making both the same Parameter, or clone one"
                        raise rf.Error(f"from_torch: '{other.name}' and '{weight.name}' share memory. {remedy}")
                others.append((weight, array))

    def _enter(self, snapshot: _Snapshot, module: torch.nn.Module) -> str:
        """The module's path. One that the function reaches by a hidden way is named after its class."""
        if id(module) not in self._modules:
            with private.untraced():
                if not any(True for _ in module.parameters()) and not any(True for _ in module.buffers()):
                    return current().module_path
                self._adopt(module, type(module).__name__)
            snapshot += _snapshot_of(module.modules())
        return (self._prefix + self._modules[id(module)][1]).rstrip(".")

    def _declare(self, weight: Weight) -> rf.Variable:
        tensor = weight.tensor
        owners = _owners.setdefault(hash(_core._open_program()), {})
        while len(_owners) > _MOST_PROGRAMS:
            _owners.popitem(last=False)
        if id(owners.setdefault(weight.name, weakref.ref(tensor))()) != id(tensor):
            current().refuse(f"another module has a weight '{weight.name}' in this program. Give each its own prefix=")
        with private.untraced():
            initial = to_array(tensor) if self.scope is None else None
        parameter = rf.parameter(weight.name, tuple(tensor.shape), DTYPES[tensor.dtype], initial, weight.is_trainable)
        if initial is None:
            _core._never_initialize(parameter)
        return parameter

    def value_of(self, tensor: torch.Tensor) -> Value | None:
        trace = current()
        if id(tensor) not in self._weights and (tensor.requires_grad or isinstance(tensor, torch.nn.Parameter)):
            if not tensor.is_leaf:
                trace.refuse("it uses a tensor with a history in PyTorch's autograd. Compute it inside, or detach it")
            self._adopt(tensor, self._attribute_name(tensor) or "tensor")
        if (weight := self._weights.get(id(tensor))) is None:
            return None
        if private.has_gradient_hooks(tensor):
            trace.refuse(f"'{weight.name}' has a hook. Change the gradients that append_backward gives instead")
        parameter = trace.as_call("from_torch", lambda: self._declare(weight))
        value = Value.of_variable(parameter, Layout.of(tensor), weight.name, tensor.requires_grad)
        value.storage.parameter = parameter
        return value

    def _attribute_name(self, tensor: torch.Tensor) -> str | None:
        for module, path in self._modules.values():
            for name, attribute in vars(module).items():
                if attribute is tensor:
                    return f"{path}.{name}".lstrip(".")
        return None

    @contextlib.contextmanager
    def lent(self, trace: Trace) -> Iterator[None]:
        """For one call. The modules are afterwards as they were, and a buffer that it has replaced is assigned."""
        snapshot = _snapshot_of(module for module, _ in self._modules.values())
        trace.enter_module = functools.partial(self._enter, snapshot)
        for weight in list(self._weights.values()):
            value_of(weight.tensor)
        try:
            yield
            changes = []
            for table, before, copies in snapshot:
                changes += [(name, before.get(name), new) for name, new in table.items() if new is not before.get(name)]
                changes += [
                    (name, old, before[name])
                    for name, old in copies.items()
                    if _identities(old) != _identities(before[name])
                ]
            # One buffer may take what another has held.
            changes = [(name, old, new.clone() if id(new) in self._weights else new) for name, old, new in changes]
            for change in changes:
                self._note_change(trace, *change)
            self._require_unshared_reads(trace)
        finally:
            for table, before, copies in snapshot:
                table.update(before)
                for name in table.keys() - before.keys():
                    del table[name]
                for name, old in copies.items():
                    if _identities(old) != _identities(container := before[name]):
                        container.clear()
                        (container.update if isinstance(container, dict | set) else container.extend)(old)

    def _note_change(self, trace: Trace, name: str, old: Any, new: Any) -> None:
        is_weight = id(old) in self._weights and isinstance(new, torch.Tensor)
        if is_weight and value_of(new).sizes == value_of(old).sizes and new.dtype == old.dtype:
            value_of(old).write(value_of(new), new.requires_grad)
            return
        later = Nest(new, (torch.Tensor, *SYMBOLIC)).leaves
        earlier = [x for x in Nest(old, torch.Tensor).leaves if not any(x is y for y in later)]
        if any(id(x) in trace.values and value_of(x).storage.was_read for x in earlier):
            remedy = "Only a buffer that keeps its shape can carry state from run to run"
            trace.refuse(f"it reads the attribute '{name}', and then replaces it. {remedy}")
        old_numbers, new_numbers = (Nest(each, (int, float)).leaves for each in (old, new))
        is_count = name != "training" and old_numbers != new_numbers and (old_numbers or type(old) in _CONTAINERS)
        is_state = not earlier and any(
            x.node.is_data if isinstance(x, SYMBOLIC) else not value_of(x).is_known for x in later
        )
        if is_count or is_state:
            trace.warn(
                f"the call sets the attribute '{name}', but every run starts from {old!r}. Keep state in a buffer"
            )

    def _require_unshared_reads(self, trace: Trace) -> None:
        """In PyTorch, a tensor in a weight's memory follows the weight as that changes."""
        changing, read = collections.defaultdict(list), []
        with private.untraced():
            for tensor, value in trace.values.values():
                weight, memory = self._weights.get(id(tensor)), tensor.untyped_storage().data_ptr()
                if weight is not None and (weight.is_trainable or value.storage.edits):
                    changing[memory].append((weight, _span(tensor)))
                if value.storage.was_read and (weight is None or not weight.is_trainable):
                    read.append((weight, memory, _span(tensor)))
        for reader, memory, own in read:
            for weight, other in changing[memory]:
                if weight is not reader and max(own.start, other.start) < min(own.stop, other.stop):
                    remedy = "Take the view inside the call, or clone it"
                    trace.refuse(f"it reads a tensor that shares memory with '{weight.name}', which changes. {remedy}")

    def state_dict(self, scope: rf.Scope) -> dict[str, Any]:
        state = {}
        for name, owner in self._roots.items():
            if isinstance(owner, torch.Tensor):
                state[name] = owner
            else:
                state |= owner.state_dict(prefix=f"{name}." if name else "", keep_vars=True)
        read = functools.cache(lambda name: to_tensor(scope[name]))
        return {key: read(self._weights[id(x)].name) if id(x) in self._weights else x for key, x in state.items()}
