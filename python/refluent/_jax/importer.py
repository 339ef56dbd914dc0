"""Builds the ops of a graph, by a rule for each primitive."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

import refluent as rf
from refluent import _core
from refluent._jax.graph import Atom, Graph, Node, jaxprs_in
from refluent._jax.sizes import Symbols
from refluent._jax.types import Size, cast, held_shape, holder_of, wrapped

type Variables = list[rf.Variable]
type Build = Callable[..., rf.Variable | Sequence[rf.Variable]]

_PLACES_SHOWN = 3


def _graphs_in_params(node: Node) -> Iterator[Graph]:
    return (node.graph(jaxpr) for value in node.params.values() for jaxpr in jaxprs_in(value))


@dataclasses.dataclass(frozen=True)
class Rule:
    """`build(call, *operands)` need not give the results' own types, and they may be smaller and broadcast."""

    build: Build
    graphs: Callable[[Node], Iterable[Graph]] = _graphs_in_params  # Those that it may run.


RULES: dict[str, Rule] = {}
# Each may find a rule for a node that is not in the table, or that must be treated otherwise.
SPECIAL_CASES: list[Callable[[Node], Rule | None]] = []


def rule[F: Build](*names: str) -> Callable[[F], F]:
    def register(build: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(build)))
        return build

    return register


def rule_for(node: Node) -> Rule | None:
    return node.kept("rule", lambda: next(filter(None, (case(node) for case in SPECIAL_CASES)), RULES.get(node.name)))


def _lacks(graph: Graph) -> Iterator[tuple[str, Node]]:
    for node in graph.nodes:
        found = rule_for(node)
        if found is None:
            is_callback = node.name.endswith("callback") or node.name == "debug_print"
            yield node.name + (", which calls back into Python" if is_callback else ""), node
            continue
        for atom in node.inputs + node.outputs:
            if hasattr(atom.aval, "dtype") and holder_of(atom.aval.dtype) is None:
                yield f"the type {atom.aval.dtype}", node
        for inner in found.graphs(node):
            yield from _lacks(inner)


def what_is_missing(graph: Graph) -> str:
    """A line for each primitive or type that has no counterpart, with where it is used."""
    places = collections.defaultdict[str, dict[str, None]](dict)
    for what, node in _lacks(graph):
        places[what][str(node.place)] = None
    lines = []
    for what, [*where] in places.items():
        more = f" and {len(where) - _PLACES_SHOWN} more" if len(where) > _PLACES_SHOWN else ""
        lines.append(f"  {what}, at {', '.join(where[:_PLACES_SHOWN])}{more}")
    return "\n".join(lines)


@dataclasses.dataclass(frozen=True)
class Importer:
    symbols: Symbols
    order: int  # How many derivatives custom rules must still serve.

    def at_order(self, order: int) -> "Importer":
        return Importer(self.symbols, order)

    def run(
        self, graph: Graph, arguments: Sequence[rf.Variable], known: Mapping[Node, Variables] | None = None
    ) -> Variables:
        """The graph's outputs. The results of the `known` nodes are not built again."""
        values = dict(zip(graph.inputs, arguments))

        def read(atom: Atom) -> rf.Variable:
            if atom not in values:
                values[atom] = constant(atom)
            return values[atom]

        def build(node: Node) -> Variables:
            found = rule_for(node)
            assert found is not None, "what is missing has been refused"
            results = found.build(Call(self, node), *map(read, node.inputs))
            return list(map(self._fitted, [results] if isinstance(results, rf.Variable) else results, node.outputs))

        for node in graph.nodes:
            if known and node in known:
                values.update(zip(node.outputs, known[node]))
            else:
                values.update(
                    zip(
                        node.outputs,
                        _core._at(node.name, node.place.file, node.place.line, functools.partial(build, node)),
                    )
                )
        return list(map(read, graph.outputs))

    def _fitted(self, x: rf.Variable, atom: Atom) -> rf.Variable:
        dtype, shape = atom.aval.dtype, held_shape(atom.aval)
        x = cast(x, holder_of(dtype))
        if x.dtype == rf.int32 and dtype != rf.int32:
            x = wrapped(x, dtype)
        if x.shape != tuple(size if isinstance(size, int) else None for size in shape):
            x = rf.broadcast_to(x, [self.symbols.size(size) for size in shape])
        return x


def constant(atom: Atom) -> rf.Variable:
    assert atom.constant is not None
    dtype = holder_of(atom.aval.dtype)
    if dtype is None:
        _core._refuse("from_jax", f"there is no counterpart of the type {atom.aval.dtype}")
    return rf.asarray(atom.constant, dtype=dtype)


@dataclasses.dataclass(frozen=True)
class Call:
    """What a rule knows of its node. Indexing gives a parameter."""

    importer: Importer
    node: Node

    def __getitem__(self, name: str) -> Any:
        return self.node.params[name]

    @property
    def dtype(self) -> np.dtype[Any]:
        """JAX's own, of the first result."""
        dtype: np.dtype[Any] = self.node.outputs[0].aval.dtype
        return dtype

    @property
    def operand_dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.node.inputs[0].aval.dtype
        return dtype

    @property
    def shape(self) -> list[Size]:
        """Of the first result, as it is held."""
        return self.sizes(held_shape(self.node.outputs[0].aval))

    def size(self, size: Any) -> Size:
        return self.importer.symbols.size(size)

    def sizes(self, shape: Iterable[Any]) -> list[Size]:
        return list(map(self.size, shape))

    def run(self, jaxpr: Any, *arguments: rf.Variable) -> Variables:
        return self.importer.run(self.node.graph(jaxpr), arguments)

    def refuse(self, reason: str) -> NoReturn:
        _core._refuse(self.node.name, reason)
