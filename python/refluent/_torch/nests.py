"""Finds tensors or variables within containers and objects, and makes copies with others in their places."""

import copy
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from refluent._torch import private

_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType, torch.nn.Module, torch.Tensor)


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(node, dict):
        return node.items()
    if isinstance(node, list | tuple):
        return enumerate(node)
    if isinstance(node, _OPAQUE):
        return ()
    slots = [name for cls in type(node).__mro__ for name in vars(cls).get("__slots__", ()) if not name.startswith("__")]
    return [*getattr(node, "__dict__", {}).items(), *((name, getattr(node, name, None)) for name in slots)]


def _with_children(node: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(node, tuple):
        items = [changed.get(place, item) for place, item in enumerate(node)]
        return (
            node._make(items)
            if hasattr(node, "_make")
            else tuple(items)
            if type(node) is torch.Size
            else type(node)(items)
        )
    with private.untraced():
        result = copy.copy(node)
    for key, child in changed.items():
        if isinstance(node, dict | list):
            result[key] = child
        else:
            object.__setattr__(result, key, child)
    return result


class Nest:
    """Unlike a pytree, it needs no class to be registered, and runs no constructor on the new leaves."""

    def __init__(self, root: Any, kinds: type | tuple[type, ...]) -> None:
        self._root, self._kinds = root, kinds
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self._find(root, (), set())

    def _find(self, node: Any, path: tuple[Any, ...], seen: set[int]) -> None:
        if isinstance(node, self._kinds):
            self.leaves.append(node)
            self.paths.append(".".join(map(str, path)))
        elif id(node) not in seen:
            for key, child in _children(node):
                self._find(child, (*path, key), seen | {id(node)})

    def around(self, leaves: Iterable[Any]) -> Any:
        return self._rebuild(self._root, iter(leaves), set())

    def _rebuild(self, node: Any, leaves: Iterator[Any], seen: set[int]) -> Any:
        if isinstance(node, self._kinds):
            return next(leaves)
        if id(node) in seen:
            return node
        rebuilt = ((key, child, self._rebuild(child, leaves, seen | {id(node)})) for key, child in _children(node))
        changed = {key: new for key, old, new in rebuilt if new is not old}
        return _with_children(node, changed) if changed else node
