"""A jaxpr with its plain calls inlined and its dead equations dropped."""

import dataclasses
import enum
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from refluent._jax.places import Place, place_of
from refluent._jax.types import is_float, to_numpy

# Each has its body in this parameter.
_CALLS = {
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "composite": "jaxpr",
    "custom_vmap_call": "call",
    "jit": "jaxpr",
    "remat_opt": "fwd_jaxpr",
}

# These only advise XLA, or guard against a transform of JAX's that would go wrong.
_IDENTITIES = {
    "copy",
    "device_put",
    "layout_constraint",
    "name",
    "nonbatchable",
    "nondifferentiable_backward",
    "optimization_barrier",
    "random_clone",
    "reshard",
    "sharding_constraint",
}

_PLAIN = int | float | str | np.generic | np.dtype | enum.Enum | core.Primitive


@dataclasses.dataclass(eq=False, slots=True)
class Atom:
    """A result of a node, a constant, or else an input."""

    aval: Any
    moves: bool = True  # Whether a derivative might reach it from an input.
    constant: np.ndarray[Any, Any] | None = None


class Node:
    def __init__(self, equation: Any, inputs: list[Atom], place: Place) -> None:
        self.equation, self.inputs, self.place = equation, inputs, place
        self.name: str = equation.primitive.name
        self.params: dict[str, Any] = equation.params
        moves = self.name != "stop_gradient" and any(atom.moves and is_float(atom.aval) for atom in inputs)
        self.outputs = [Atom(variable.aval, moves) for variable in equation.outvars]
        self._kept: dict[Hashable, Any] = {}

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave when it was first called for this node and key."""
        if key not in self._kept:
            self._kept[key] = make()
        result: T = self._kept[key]
        return result

    def graph(self, jaxpr: Any) -> "Graph":
        """That of a jaxpr among its parameters."""
        return self.kept(id(jaxpr), lambda: flatten(jaxpr, self.place))


@dataclasses.dataclass
class Graph:
    inputs: list[Atom]
    nodes: list[Node]
    outputs: list[Atom]

    def giving(self, outputs: Sequence[Atom]) -> "Graph":
        """With just the nodes that those outputs need, and any that has an effect."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or node.equation.effects:
                needed.update(node.inputs)
                nodes.append(node)
        return Graph(self.inputs, nodes[::-1], list(outputs))

    def following(self, atoms: Iterable[Atom]) -> set[Atom]:
        """The atoms, and all that may depend on them."""
        found = set(atoms)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found


def is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def _parameters(jaxpr: Any) -> list[Any]:
    """One that is not closed takes its constants first."""
    return [*jaxpr.jaxpr.invars] if hasattr(jaxpr, "consts") else [*jaxpr.constvars, *jaxpr.invars]


def flatten(jaxpr: Any, outer: Place) -> Graph:
    graph = Graph([Atom(variable.aval) for variable in _parameters(jaxpr)], [], [])
    return graph.giving(_inline(jaxpr, graph.inputs, outer, graph.nodes))


def struct_of(aval: Any) -> Any:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def trace(function: Callable[..., Any], avals: Sequence[Any], place: Place) -> Graph:
    """The graph of a JAX function of such arrays."""
    return flatten(jax.make_jaxpr(function)(*map(struct_of, avals)), place)


def _inline(closed: Any, arguments: Sequence[Atom], outer: Place, nodes: list[Node]) -> list[Atom]:
    jaxpr = getattr(closed, "jaxpr", closed)
    atoms: dict[Any, Atom] = dict(zip(_parameters(closed), arguments))
    for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ())):
        atoms[variable] = Atom(variable.aval, moves=False, constant=to_numpy(value, variable.aval))

    def read(operand: Any) -> Atom:
        if isinstance(operand, core.Literal):
            return Atom(operand.aval, moves=False, constant=to_numpy(operand.val, operand.aval))
        return atoms[operand]

    for equation in jaxpr.eqns:
        atoms.update(zip(equation.outvars, _results(equation, list(map(read, equation.invars)), outer, nodes)))
    return list(map(read, jaxpr.outvars))


def _results(equation: Any, inputs: list[Atom], outer: Place, nodes: list[Node]) -> list[Atom]:
    name, params = equation.primitive.name, equation.params
    if name in _IDENTITIES or (name == "convert_element_type" and params["new_dtype"] == inputs[0].aval.dtype):
        return inputs
    place = place_of(equation, outer)
    if name in _CALLS:
        return _inline(params[_CALLS[name]], inputs, place, nodes)
    if name == "cond" and params.get("branches_platforms"):
        branches = zip(params["branches"], params["branches_platforms"])
        if chosen := next((branch for branch, names in branches if names is None or "cpu" in names), None):
            return _inline(chosen, inputs[1:], place, nodes)
    nodes.append(Node(equation, inputs, place))
    return nodes[-1].outputs


class Signatures:
    """Numbers what is computed, so that equal numbers mean the same primitives on the same values.

    Objects among a primitive's parameters, such as custom rules, cannot be compared, and count only by their class.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._of_atoms: dict[Atom, int] = {}

    def name_inputs(self, graph: Graph, numbers: Iterable[int]) -> None:
        self._of_atoms.update(zip(graph.inputs, numbers))

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            params = tuple((name, self._of_param(node, value)) for name, value in sorted(node.params.items()))
            number = self._number((node.name, params, *map(self.of, node.inputs)))
            self._of_atoms.update((output, self._number((number, i))) for i, output in enumerate(node.outputs))

    def of(self, atom: Atom) -> int:
        if atom.constant is None:
            return self._of_atoms[atom] if atom in self._of_atoms else self._number(atom)
        return self._number((atom.constant.dtype, atom.constant.shape, atom.constant.tobytes()))

    def all_of(self, atoms: Iterable[Atom]) -> list[int]:
        return list(map(self.of, atoms))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _of_param(self, node: Node, value: Any) -> Hashable:
        if is_jaxpr(value):
            graph = node.graph(value)
            self.name_inputs(graph, (self._number(("input", i)) for i in range(len(graph.inputs))))
            self.add(graph.nodes)
            return tuple(self.all_of(graph.outputs))
        if isinstance(value, tuple):
            return tuple(self._of_param(node, item) for item in value)
        return value if isinstance(value, _PLAIN) else type(value).__name__


def jaxprs_in(value: Any) -> Iterator[Any]:
    if is_jaxpr(value):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from jaxprs_in(item)
