"""PyTorch's operators that take functions: branches, loops, and those that `torch.compile` puts in its graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import refluent as rf
from refluent._torch import autograd
from refluent._torch.nests import Nest
from refluent._torch.private import pytree
from refluent._torch.tensors import results_of, tensor_for, tensor_like, value_of, variable_of
from refluent._torch.trace import current

type Function = Callable[..., Any]


def _cond(flag: Any, if_true: Function, if_false: Function, operands: Sequence[Any]) -> Any:
    trace = current()
    nests: list[Nest] = []

    def branch(function: Function) -> list[rf.Variable]:
        with trace.inside("torch.cond"):
            nests.append(Nest(function(*operands), torch.Tensor))
            if nests[-1].paths != nests[0].paths:
                trace.refuse("the branches' results must nest alike", "cond")
            return results_of(nests[-1].leaves)

    def build() -> list[rf.Variable]:
        chosen = rf.asarray(variable_of(flag), rf.bool)
        return list(rf.cond(chosen, lambda: branch(if_true), lambda: branch(if_false)))

    trace.log.append(value_of(flag).serial if isinstance(flag, torch.Tensor) else repr(flag))
    variables = trace.as_call("cond", build)
    return nests[0].around(
        tensor_like(variable, first, "cond", value_of(first).requires_grad or value_of(second).requires_grad)
        for variable, first, second in zip(variables, nests[0].leaves, nests[1].leaves)
    )


def _carried(variables: Sequence[rf.Variable], like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Any float may come to need a gradient in a later step."""
    return [tensor_like(variable, x, "carry", torch.is_grad_enabled()) for variable, x in zip(variables, like)]


def _while_loop(test: Function, body: Function, initial: Sequence[Any], shared: Sequence[Any]) -> tuple[Any, ...]:
    trace = current()
    tensors = [torch.as_tensor(x) for x in initial]

    def run(function: Function, variables: Sequence[rf.Variable]) -> list[rf.Variable]:
        with trace.inside("torch.while_loop"), trace.having(is_in_loop=True):
            carries = _carried(variables, tensors)
            given = [y if isinstance(x, torch.Tensor) else y.item() for x, y in zip(initial, carries)]
            returned = pytree.tree_leaves(function(*given, *shared))
            return results_of([torch.as_tensor(y) for y in returned])

    def build() -> list[rf.Variable]:
        trace.log.append(tuple(value_of(x).serial for x in tensors))
        return list(rf.while_loop(lambda *xs: run(test, xs)[0], lambda *xs: run(body, xs), variable_of(tensors)))

    last = _carried(trace.as_call("while_loop", build), tensors)
    return tuple(y if isinstance(x, torch.Tensor) else y.item() for x, y in zip(initial, last))


def _scan(
    step: Function, initial: Sequence[torch.Tensor], xs: Sequence[torch.Tensor], shared: Sequence[Any]
) -> list[Any]:
    trace = current()
    outputs: list[torch.Tensor] = []

    def body(carries: list[rf.Variable], slices: list[rf.Variable]) -> tuple[list[rf.Variable], list[rf.Variable]]:
        with trace.inside("scan"), trace.having(is_in_loop=True):
            rows = [
                tensor_for(row, "row", x.requires_grad, value_of(x).example.shape[1:]) for row, x in zip(slices, xs)
            ]
            returned = pytree.tree_leaves(step(*_carried(carries, initial), *rows, *shared))
            outputs[:] = returned[len(initial) :]
            variables = results_of(returned)
            return variables[: len(initial)], variables[len(initial) :]

    trace.log.append(tuple(value_of(x).serial for x in [*initial, *xs]))
    last, stacks = trace.as_call("scan", lambda: rf.scan(body, variable_of(initial), variable_of(xs)))
    length = value_of(xs[0]).example.shape[0]
    return _carried(last, initial) + [
        tensor_for(stack, "scan", y.requires_grad, (length, *value_of(y).example.shape))
        for stack, y in zip(stacks, outputs)
    ]


def _checkpoint(graph: Function, *args: Any, **_options: Any) -> Any:
    return autograd.checkpoint(graph, *args, use_reentrant=False)


HIGHER_ORDER: dict[str, Function] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "tag_activation_checkpoint": _checkpoint,
}
