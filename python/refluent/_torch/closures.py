"""PyTorch calls a hook or a backward function after the forward pass, and a trace calls it at once.

The two agree only if what the function can see stays as it is.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from types import CodeType
from typing import Any

import torch

import refluent as rf
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.tensors import is_traced, value_of
from refluent._torch.trace import current

_DEEPEST = 4


def _attributes_named(code: CodeType) -> set[str]:
    inner = (_attributes_named(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _parts(node: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(node):
        for name, cell in zip(node.__code__.co_freevars, node.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It has not been set yet.
                yield name, cell.cell_contents
    elif inspect.ismethod(node):
        yield from (("", node.__func__), ("self", node.__self__))
    elif isinstance(node, functools.partial):
        yield from (("", node.func), ("args", node.args), *node.keywords.items())
    elif isinstance(node, dict | list | tuple):
        yield from ((str(key), item) for key, item in (node.items() if isinstance(node, dict) else enumerate(node)))
    elif not inspect.ismodule(node):
        attributes = dict(getattr(node, "__dict__", {}))
        if isinstance(node, torch.nn.Module):
            attributes |= dict(node.named_buffers(recurse=False)) | dict(node.named_children())
        yield from ((name, attributes[name]) for name in names & attributes.keys())


def _state(node: Any, names: set[str], path: str = "", depth: int = 0) -> Iterator[tuple[str, Hashable]]:
    """Of an object, only the attributes count that the code on the way to it has named."""
    if isinstance(node, torch.Tensor):
        if is_traced(node) or id(node) in current().values:
            yield path, (value_of(node).storage, value_of(node).example, value_of(node).storage.edits)
    elif node is None or isinstance(node, (int, float, str, *SYMBOLIC)):
        yield path, repr(node)
    elif depth < _DEEPEST:
        function = getattr(node, "func", node) if isinstance(node, functools.partial) else node
        if inspect.isfunction(function) or inspect.ismethod(function):
            names |= _attributes_named(function.__code__)
        for name, part in _parts(node, names):
            yield from _state(part, names, f"{path}.{name}".strip("."), depth + 1)


def watch(name: str, function: Callable[..., Any], context: Any = None) -> None:
    """Has the end of the trace refuse, if the function would by then see something else."""
    trace = current()

    def state() -> dict[str, Hashable]:
        names: set[str] = set()
        found = dict(_state(function, names))
        # PyTorch itself notices a change to a saved tensor.
        return found | dict(_state(context, names - {"saved_tensors"}, "ctx"))

    place, before = trace.locate("from_torch"), state()

    def compare() -> None:
        after = state()
        if changed := [path for path in before if after.get(path) != before[path]]:
            raise rf.Error(
                f"{place}: {name} uses '{changed[0]}', which changes before PyTorch would call it, but the trace "
                "calls it at once. Give it a value of its own, such as a clone or a default argument"
            )

    trace.last_checks.append(compare)
