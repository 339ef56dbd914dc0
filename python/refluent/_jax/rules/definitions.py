"""Primitives that are defined by a JAX function: custom calls, and whatever else JAX compiles as other primitives."""

from typing import Any

from refluent._jax.custom_rules import defined_by
from refluent._jax.graph import Graph, Node, trace
from refluent._jax.importer import RULES, SPECIAL_CASES, Rule
from refluent._jax.private import definition_of

# The derivative of their definitions is the true one, at every order.
_TRANSPARENT = {
    "cholesky_update",
    "maybe_set",
    "ormqr",
    "ragged_dot_general",
    "select_if_vmap",
    "symmetric_product",
    "tridiagonal_solve",
}


def call_graph(node: Node) -> Graph:
    return node.graph(node.params["call_jaxpr"])


def _linear_call_graph(node: Node) -> Graph:
    return node.graph(node.params["callee"])


RULES["custom_jvp_call"] = RULES["custom_vjp_call"] = defined_by(call_graph)
RULES["linear_call"] = defined_by(_linear_call_graph)


def _by_definition(node: Node) -> Rule | None:
    definition = None if node.name in RULES else definition_of(node.equation.primitive)
    if definition is None:
        return None

    def function(*operands: Any) -> Any:
        return definition(*operands, **node.params)

    graph = trace(function, [operand.aval for operand in node.equation.invars], node.place)
    return defined_by(lambda _: graph, node.name not in _TRANSPARENT)


SPECIAL_CASES.append(_by_definition)
