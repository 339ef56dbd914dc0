"""Teaches the transforms JAX's containers and typed keys."""

import dataclasses
from typing import Any

import jax

import refluent as rf
from refluent import _core
from refluent._trees import child_names, register_pytree_node


@dataclasses.dataclass(frozen=True, eq=False)
class Key:
    """A typed key, or an array of them, inside a program."""

    data: rf.Variable
    generator: Any


def _key_of(generator: Any, children: tuple[Any, ...]) -> Any:
    [data] = children
    is_array = hasattr(data, "__array__") and not isinstance(data, rf.Variable) and data.dtype == rf.uint32
    return jax.random.wrap_key_data(data, impl=generator) if is_array else Key(data, generator)


def _one_level(node: Any) -> tuple[list[Any], Any]:
    children, structure = jax.tree.flatten(node, is_leaf=lambda part: part is not node)
    return children, structure


def _names_within(node: Any) -> list[str]:
    entries, _ = jax.tree.flatten_with_path(node, is_leaf=lambda part: part is not node)
    return [jax.tree_util.keystr(path, simple=True) for path, _ in entries]


def _adopt(node: Any) -> None:
    kind = type(node)
    if isinstance(node, jax.Array) and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        # It counts as a Key, so that a loop may start from one and give the other.
        _core._containers[kind] = lambda key: ([jax.random.key_data(key)], jax.random.key_impl(key)), _key_of, Key
        child_names[kind] = child_names[Key]
    elif not jax.tree_util.all_leaves([node]):
        register_pytree_node(kind, _one_level, lambda structure, children: structure.unflatten(children))
        child_names[kind] = _names_within


register_pytree_node(Key, lambda key: ([key.data], key.generator), _key_of)
child_names[Key] = lambda _: ["data"]
_core._containers[None] = _adopt
