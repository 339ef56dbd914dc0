"""Transforms of functions, with JAX's signatures. They work on variables inside any program, and on arrays outside."""

from refluent._control_flow import cond, fori_loop, scan, switch, while_loop
from refluent._derivatives import grad, hessian, jacfwd, jacrev, jvp, value_and_grad, vjp
from refluent._jit import Jitted, jit
from refluent._tracing import ShapeDtypeStruct
from refluent._trees import (
    register_dataclass,
    register_pytree_node,
    register_pytree_node_class,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_unflatten,
)
from refluent._vmap import vmap

__all__ = [
    "Jitted",
    "ShapeDtypeStruct",
    "cond",
    "fori_loop",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "scan",
    "switch",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
