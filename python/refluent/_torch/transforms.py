"""`torch.func`. Its Jacobians and Hessians are made of these."""

from collections.abc import Callable
from typing import Any

import torch

import refluent as rf
from refluent import _core
from refluent._torch import autograd
from refluent._torch.private import pytree
from refluent._torch.tensors import (
    forbid_shared_writes,
    results_of,
    tensor_for,
    tensor_like,
    tensor_of,
    value_of,
    variable_of,
)
from refluent._torch.trace import current
from refluent._torch.values import Value

type Function = Callable[..., Any]
type Argnums = int | tuple[int, ...] | None


def _for_each_leaf(name: str, prefix: Any, structure: Any) -> list[Any]:
    spread: list[Any] | None = pytree._broadcast_to_and_flatten(prefix, structure)
    if spread is None:
        current().refuse(f"{name} is {prefix}, which does not nest as the values do", "vmap")
    return spread


def vmap(
    function: Function, in_dims: Any, out_dims: Any, randomness: str, _chunk: Any, /, *args: Any, **kwargs: Any
) -> Any:
    trace = current()
    leaves, structure = pytree.tree_flatten(args)
    dims = _for_each_leaf("in_dims", tuple(in_dims) if isinstance(in_dims, list) else in_dims, structure)
    mapped = {place: dim % leaves[place].ndim for place, dim in enumerate(dims) if dim is not None}
    if not mapped:
        trace.refuse("it needs a tensor to map over", "vmap")
    batches = [leaves[place].movedim(dim, 0) for place, dim in mapped.items()]
    returned: list[Any] = []
    given_values = [value_of(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def member(*variables: rf.Variable) -> list[rf.Variable]:
        with trace.inside("torch.vmap"), trace.having(may_draw=trace.may_draw and randomness == "different"):
            own = {
                place: tensor_for(variable, "member", batch.requires_grad, value_of(batch).example.shape[1:])
                for place, variable, batch in zip(mapped, variables, batches)
            }
            given_values.extend(map(value_of, own.values()))
            given = pytree.tree_unflatten([own.get(place, leaf) for place, leaf in enumerate(leaves)], structure)
            returned[:] = pytree.tree_flatten(function(*given, **kwargs))
            return results_of([y for y in returned[0] if isinstance(y, torch.Tensor)])

    variables = trace.as_call("vmap", lambda: rf.vmap(member)(*variable_of(batches)))
    outputs, nesting = returned
    if isinstance(out_dims, tuple) and len(out_dims) == 1 and nesting.is_leaf():
        [out_dims] = out_dims
    count = value_of(batches[0]).example.shape[0]

    inner = [value_of(y) for y in outputs if isinstance(y, torch.Tensor)]
    stacks = [
        tensor_for(y, "vmap", each.requires_grad, (count, *each.example.shape)) for y, each in zip(variables, inner)
    ]
    forbid_shared_writes(stacks, inner, given_values, "torch.vmap")

    def stacked(y: Any, dim: int | None) -> Any:
        if not isinstance(y, torch.Tensor):
            return y
        batch = stacks.pop(0)
        return batch[0] if dim is None else batch.movedim(0, dim)

    return pytree.tree_unflatten(list(map(stacked, outputs, _for_each_leaf("out_dims", out_dims, nesting))), nesting)


class _Differentiated:
    """Arguments, of which some are replaced by tensors whose gradients count no other use."""

    def __init__(self, args: tuple[Any, ...], argnums: Argnums) -> None:
        numbers = range(len(args)) if argnums is None else [argnums] if isinstance(argnums, int) else argnums
        chosen = {number % len(args): pytree.tree_map(self._own, args[number]) for number in numbers}
        self.args = [chosen.get(number, argument) for number, argument in enumerate(args)]
        trees = tuple(chosen.values())
        self.leaves, self.structure = pytree.tree_flatten(trees[0] if isinstance(argnums, int) else trees)

    @staticmethod
    def _own(tensor: torch.Tensor) -> torch.Tensor:
        own = tensor_like(rf.identity(variable_of(tensor)), tensor, "argument", True)
        value_of(own).leaf = value_of(own).read()
        value_of(own).storage.read_only = "an argument that torch.func differentiates by"
        return own

    def pull(self, outputs: list[torch.Tensor], weights: list[Any], has_graph: bool) -> Any:
        slopes = autograd.gradients(outputs, self.leaves, weights, has_graph)
        filled = [torch.zeros_like(x) if slope is None else slope for x, slope in zip(self.leaves, slopes)]
        return pytree.tree_unflatten(filled, self.structure)


def _outside(tree: Any) -> Any:
    """A transform computes gradients under `no_grad` too, but its results then have none."""
    return tree if torch.is_grad_enabled() else pytree.tree_map_only(torch.Tensor, torch.detach, tree)


def grad_and_value(function: Function, argnums: Argnums, has_aux: bool, args: tuple[Any, ...], kwargs: Any) -> Any:
    inputs = _Differentiated(args, argnums)
    with torch.enable_grad():
        returned = function(*inputs.args, **kwargs)
    output = returned[0] if has_aux else returned
    if not isinstance(output, torch.Tensor) or output.ndim > 0:
        current().refuse("the function must return one tensor with no axes", "torch.func.grad")
    return inputs.pull([output], [None], torch.is_grad_enabled()), _outside(returned)


def vjp(function: Function, *primals: Any, argnums: Argnums = None, has_aux: bool = False) -> Any:
    inputs = _Differentiated(primals, argnums)
    if isinstance(argnums, int):
        inputs.structure = pytree.tree_structure((pytree.tree_unflatten(inputs.leaves, inputs.structure),))
    with torch.enable_grad():
        returned = function(*inputs.args)
    output, *aux = returned if has_aux else [returned]

    def pull(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        has_graph = torch.is_grad_enabled() if create_graph is None else create_graph
        return inputs.pull(pytree.tree_leaves(output), pytree.tree_leaves(cotangents), has_graph)

    return _outside(output), pull, *_outside(aux)


def jvp(
    function: Function, primals: Any, tangents: Any, argnums: Argnums, *, strict: bool = False, has_aux: bool
) -> Any:
    trace, inputs = current(), _Differentiated(primals, argnums)
    # `no_grad` does not stop PyTorch's forward mode, but `stop_gradient` would stop ours.
    with torch.enable_grad(), trace.having(is_in_forward_mode=True):
        returned = function(*inputs.args)
    output, *aux = returned if has_aux else [returned]
    outputs, nesting = pytree.tree_flatten(output)

    def build() -> list[torch.Tensor]:
        values: list[Value] = [value_of(x) for x in inputs.leaves]
        directions = variable_of(pytree.tree_leaves(tangents))
        slopes = _core._push_forward(variable_of(outputs), [value.read() for value in values], directions, True)[1]
        return [tensor_of(value_of(y).standing_for(slope, "jvp")) for y, slope in zip(outputs, slopes)]

    return _outside((output, pytree.tree_unflatten(trace.as_call("jvp", build), nesting), *aux))
