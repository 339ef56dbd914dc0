"""Nested containers, which JAX calls pytrees: lists, tuples, dictionaries, None and whatever is registered."""

import atexit
import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from refluent import _core

child_names: dict[type, Callable[[Any], Sequence[str]]] = {}

# The compiled module outlives the interpreter, and must not keep users' modules alive through their classes.
atexit.register(_core._containers.clear)


@dataclasses.dataclass(frozen=True, repr=False)
class Structure:
    """A tree without its leaves. Trees that nest alike have equal structures."""

    _tokens: tuple[Any, ...]
    num_leaves: int

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        given = list(leaves)
        if len(given) != self.num_leaves:
            _core._refuse("tree_unflatten", f"{self} has {self.num_leaves} leaves, but {len(given)} are given")
        return _core._unflatten(self._tokens, given)

    def __repr__(self) -> str:
        return _outline(iter(self._tokens))


def _outline(tokens: Iterator[Any]) -> str:
    kind = next(tokens)
    if kind is ...:
        return "*"
    details = next(tokens)
    children = [_outline(tokens) for _ in range(next(tokens))]
    if kind is type(None):
        return "None"
    if kind is dict:
        return "{" + ", ".join(f"{key!r}: {child}" for key, child in zip(details, children)) + "}"
    inside = ", ".join(children if details is None else [*children, f"with {details!r}"])
    return f"[{inside}]" if kind is list else f"{'' if kind is tuple else kind.__name__}({inside})"


def tree_flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure around them. A dictionary's keys are sorted."""
    leaves, tokens = _core._flatten(tree)
    return leaves, Structure(tokens, len(leaves))


def tree_unflatten(treedef: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves in order."""
    return _core._flatten(tree)[0]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """The tree with `f` of each leaf in its place. Further trees, alike or deeper, give `f` further arguments."""
    leaves, structure = tree_flatten(tree)
    others = [list(_parts_at_leaves(tree, other)) for other in rest]
    return structure.unflatten(map(f, leaves, *others))


def _parts_at_leaves(tree: Any, other: Any) -> Iterator[Any]:
    opened, given = _core._open(tree), _core._open(other)
    if opened is None:
        yield other
        return
    if given is None or type(tree) is not type(other) or (len(given[0]), given[1]) != (len(opened[0]), opened[1]):
        _core._refuse("tree_map", f"one tree has {tree_flatten(tree)[1]} where another has {tree_flatten(other)[1]}")
    for child, part in zip(opened[0], given[0]):
        yield from _parts_at_leaves(child, part)


def leaves_like(structure: Structure, tree: Any, function: str, what: str, other: str) -> list[Any]:
    leaves, own = tree_flatten(tree)
    if own != structure:
        _core._refuse(function, f"{what} must nest like {other}, which is {structure}, but it is {own}")
    return leaves


def paths(tree: Any, root: str) -> list[str]:
    """A name for each leaf, such as "params.layers.0.weight"."""
    opened = _core._open(tree)
    if opened is None:
        return [root]
    children, details = opened
    names = child_names[type(tree)](tree) if type(tree) in child_names else getattr(tree, "_fields", ())
    keys: Iterable[Any] = names or range(len(children))
    if type(tree) in (dict, collections.OrderedDict, collections.defaultdict):
        keys = details[1] if type(tree) is collections.defaultdict else details
    return [path for key, child in zip(keys, children) for path in paths(child, f"{root}.{key}")]


def spread(prefix: Any, tree: Any, function: str, what: str) -> list[Any]:
    """For each leaf of `tree`, the entry of `prefix` at its place or above it. None is an entry too."""
    given = None if prefix is None else _core._open(prefix)
    if given is None:
        return [prefix] * len(tree_leaves(tree))
    opened = _core._open(tree)
    is_alike = type(prefix) is type(tree) or {type(prefix), type(tree)} == {list, tuple}
    if opened is None or not is_alike or len(given[0]) != len(opened[0]) or given[1] != opened[1]:
        _core._refuse(function, f"{what} has {prefix!r} for values that nest as {tree_flatten(tree)[1]}")
    return [entry for part, child in zip(given[0], opened[0]) for entry in spread(part, child, function, what)]


def register_pytree_node[T](
    nodetype: type[T],
    flatten_func: Callable[[T], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, tuple[Any, ...]], T],
) -> None:
    """Makes a class a container. `flatten_func(node)` gives `(children, details)`, and `unflatten_func(details,
    children)` the node again. A jitted function is traced anew for other details, so they must be hashable."""
    if not isinstance(nodetype, type):
        _core._refuse("register_pytree_node", f"it needs a class, not {nodetype!r}")
    if nodetype in _core._containers or nodetype in (list, tuple, dict, type(None)):
        _core._refuse("register_pytree_node", f"{nodetype.__name__} is a container already")
    _core._containers[nodetype] = flatten_func, unflatten_func


def register_pytree_node_class[T: type[Any]](cls: T) -> T:
    """A decorator for a class with the method `tree_flatten` and the class method `tree_unflatten`."""
    register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten)
    return cls


def register_dataclass[T: type[Any]](
    nodetype: T, data_fields: Sequence[str] | None = None, meta_fields: Sequence[str] | None = None
) -> T:
    """Makes a dataclass a container of its `data_fields`, and returns it. Its `meta_fields` are static.

    By default those are the fields with `metadata={"static": True}`, and the rest hold data.
    """
    if not dataclasses.is_dataclass(nodetype):
        _core._refuse("register_dataclass", f"{nodetype!r} is not a dataclass")
    fields = {field.name: field.metadata.get("static") for field in dataclasses.fields(nodetype) if field.init}
    if meta_fields is None:
        meta_fields = [name for name in fields if (fields[name] if data_fields is None else name not in data_fields)]
    static = tuple(meta_fields)
    names = tuple(name for name in fields if name not in static) if data_fields is None else tuple(data_fields)
    if sorted(names + static) != sorted(fields):
        _core._refuse("register_dataclass", f"each of {list(fields)} must be in data_fields or in meta_fields, once")

    def flatten(node: Any) -> tuple[list[Any], Hashable]:
        return [getattr(node, name) for name in names], tuple(typed(getattr(node, name)) for name in static)

    def unflatten(details: Any, children: tuple[Any, ...]) -> Any:
        return nodetype(**dict(zip(names, children)), **{name: value for name, (value, _) in zip(static, details)})

    register_pytree_node(nodetype, flatten, unflatten)
    child_names[nodetype] = lambda _: names
    return nodetype


def typed(value: Any) -> tuple[Any, object]:
    """A static value as a key. 1, 1.0 and True are equal, as are 0.0 and -0.0, but each traces in its own way."""
    if isinstance(value, tuple):
        return value, (type(value), *(typed(item)[1] for item in value))
    return value, repr(value) if isinstance(value, float) else type(value)


register_pytree_node(
    collections.OrderedDict,
    lambda node: (node.values(), tuple(node)),
    lambda keys, children: collections.OrderedDict(zip(keys, children)),
)
register_pytree_node(
    collections.defaultdict,
    lambda node: ([node[key] for key in sorted(node)], (node.default_factory, tuple(sorted(node)))),
    lambda details, children: collections.defaultdict(details[0], zip(details[1], children)),
)


@dataclasses.dataclass
class Static:
    """A container with no leaves, which gives its value back, so that is part of the structure."""

    value: Any


register_pytree_node(Static, lambda node: ((), typed(node.value)), lambda details, _: details[0])
