"""One call of an imported function: JAX traces it, and its jaxpr becomes ops."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

import refluent as rf
from refluent import _core
from refluent._given_types import given_type
from refluent._jax import rules as rules
from refluent._jax.containers import Key
from refluent._jax.graph import flatten
from refluent._jax.importer import Importer, what_is_missing
from refluent._jax.places import place_of_caller
from refluent._jax.private import generator_of
from refluent._jax.sizes import Names, Symbols, guesses, named, symbolic_shapes
from refluent._jax.types import holder_of, is_key
from refluent._orders import orders_to_prepare
from refluent._tracing import Function, anywhere, as_variable, is_array, is_number, named_like


class _Argument:
    """A leaf that JAX traces."""

    is_weak = False

    def __init__(self, leaf: Any) -> None:
        if isinstance(leaf, jax.Array) and is_key(leaf):
            leaf = Key(jax.random.key_data(leaf), jax.random.key_impl(leaf))
        if isinstance(leaf, Key):
            self.variable = as_variable(leaf.data, "from_jax", "a key")
            words = jax.ShapeDtypeStruct([size or 1 for size in self.variable.shape], self.variable.dtype)
            keys = jax.eval_shape(lambda words: jax.random.wrap_key_data(words, impl=leaf.generator), words)
            self.dtype, self.shape = keys.dtype, self.variable.shape[: keys.ndim]
        else:
            given = as_variable(leaf, "from_jax", "an argument")
            self.is_weak = given_type(leaf) is int or given_type(leaf) is float
            self.dtype = jax.dtypes.canonicalize_dtype(given.dtype if self.is_weak else np.dtype(given_type(leaf)))
            # This also settles the type of a weak float.
            self.variable, self.shape = rf.astype(given, holder_of(self.dtype) or given.dtype), given.shape


@jax.tree_util.register_static
@dataclasses.dataclass(eq=False)
class _Static:
    """A result that is no array, such as a module's activation, on its way past JAX."""

    value: Any


def _kept_if_static(leaf: Any) -> Any:
    return leaf if isinstance(leaf, jax.Array | rf.Variable) or is_array(leaf) or is_number(leaf) else _Static(leaf)


def _unwrapped(leaf: Any) -> Any:
    return leaf.value if isinstance(leaf, _Static) else leaf


def _namings(arguments: list[_Argument], texts: list[object] | None) -> list[Names]:
    if texts is None:
        return list(guesses([each.shape for each in arguments]))
    return [[named(each.shape, text, number) for number, (each, text) in enumerate(zip(arguments, texts))]]


def _trace(function: Function, arguments: list[_Argument], namings: list[Names]) -> tuple[Any, Any, Names]:
    """The jaxpr and the nested results, by the first naming that serves."""
    failures = []
    for names in namings:
        shapes = zip(symbolic_shapes(names), arguments)
        structs = [jax.ShapeDtypeStruct(shape, each.dtype, weak_type=each.is_weak) for shape, each in shapes]
        try:
            jaxpr, results = jax.make_jaxpr(function, return_shape=True)(*structs)
        except Exception as error:
            if all(isinstance(size, int) for shape in names for size in shape):
                raise
            failures.append(error)
        else:
            return jaxpr, results, names
    cause = f"{type(failures[-1]).__name__}: {str(failures[-1]).strip().partition('\n')[0]}"
    remedy = "Give the inputs known sizes, map the function over the axis with vmap, or name equal sizes with shapes="
    _core._refuse("from_jax", f"JAX cannot trace the function with sizes that only a run decides. {remedy}.\n  {cause}")


def _texts(shapes: Sequence[object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[object]:
    """The entry of `shapes` for each leaf."""
    if isinstance(shapes, str) or len(shapes) != len(args):
        _core._refuse("from_jax", f"shapes must be a list with an entry for each of the {len(args)} arguments")
    entries, structure = jax.tree.flatten((tuple(shapes), None), is_leaf=lambda entry: entry is None)
    parts = structure.flatten_up_to((args, kwargs))
    return [entry for entry, part in zip(entries, parts) for _ in jax.tree.leaves(part)]


def imported(fun: Function, shapes: Sequence[object] | None, order: int | None) -> Function:
    place = place_of_caller()

    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        traced = [i for i, leaf in enumerate(leaves) if isinstance(leaf, rf.Variable | Key) or is_array(leaf)]
        arguments = [_Argument(leaves[i]) for i in traced]

        def on_leaves(*tracers: Any) -> Any:
            given = dict(zip(traced, tracers))
            args, kwargs = structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
            return jax.tree.map(_kept_if_static, fun(*args, **kwargs))

        texts = None if shapes is None else _texts(shapes, args, kwargs)
        jaxpr, results, names = _trace(on_leaves, arguments, _namings(arguments, texts and [texts[i] for i in traced]))
        graph = flatten(jaxpr, place)
        if missing := what_is_missing(graph):
            _core._refuse("from_jax", f"the function uses what cannot be imported:\n{missing}")
        symbols = Symbols([each.variable for each in arguments], names)
        importer = Importer(symbols, orders_to_prepare() if order is None else order)
        outputs = map(symbols.checked, importer.run(graph, [symbols.checked(each.variable) for each in arguments]))
        returned = jax.tree.structure(results).unflatten(
            Key(x, generator_of(atom.aval).name) if is_key(atom.aval) else x for x, atom in zip(outputs, graph.outputs)
        )
        return jax.tree.map(_unwrapped, returned, is_leaf=lambda part: isinstance(part, _Static))

    return anywhere(named_like(fun, call))
