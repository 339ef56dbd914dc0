"""Finds tensors or variables within containers and objects, and makes copies with others in their places."""

import copy
import dataclasses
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


@dataclasses.dataclass
class _Outline:
    node: Any
    parts: "dict[Any, _Outline]"  # The children that hold leaves. A leaf has none.

    def around(self, leaves: Iterator[Any]) -> Any:
        if not self.parts:
            return next(leaves)
        return _with_children(self.node, {key: part.around(leaves) for key, part in self.parts.items()})


class Nest:
    """Unlike a pytree, it needs no class to be registered, and runs no constructor on the new leaves."""

    def __init__(self, root: Any, kinds: type | tuple[type, ...]) -> None:
        self._root, self._kinds = root, kinds
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self._skipped: dict[int, Any] = {}  # What is being searched, and what has been found to hold no leaf.
        self._outline = self._find(root, ())

    def _find(self, node: Any, path: tuple[Any, ...]) -> _Outline | None:
        if isinstance(node, self._kinds):
            self.leaves.append(node)
            self.paths.append(".".join(map(str, path)))
            return _Outline(node, {})
        if id(node) in self._skipped:
            return None
        self._skipped[id(node)] = node
        parts = {key: part for key, child in _children(node) if (part := self._find(child, (*path, key)))}
        if not parts:
            return None
        del self._skipped[id(node)]
        return _Outline(node, parts)

    def around(self, leaves: Iterable[Any]) -> Any:
        return self._root if self._outline is None else self._outline.around(iter(leaves))
