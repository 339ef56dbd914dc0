"""Cuts a graph of `torch.compile` where PyTorch's autograd must see a tensor.

A run is one node to autograd, so a gradient by one of its results, or a hook on it, would miss the paths from there to
the others. At a graph break, the results are all the variables that the function goes on to use.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx.passes.split_module import split_module

from refluent._torch import private
from refluent._torch.sizes import SYMBOLIC

type Function = Callable[..., Any]


def _has_history(node: torch.fx.Node) -> bool:
    example = private.example_of(node)
    return node.op != "placeholder" and isinstance(example, torch.Tensor) and example.requires_grad


def _is_hook(node: torch.fx.Node) -> bool:
    """Newer releases put `register_hook` in the graph, where older ones break the graph."""
    return node.op == "call_function" and getattr(node.target, "__name__", "") == "register_hook"


def _cuts(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """The results that lead to other results, and the tensors that have hooks."""
    results = set(filter(_has_history, graph.output_node().all_input_nodes))
    leading: set[torch.fx.Node] = set()
    for node in reversed(graph.nodes):
        if node in results or node in leading:
            leading.update(node.all_input_nodes)
    return (results & leading) | {node.all_input_nodes[0] for node in graph.nodes if _is_hook(node)}


def _is_plain(node: torch.fx.Node) -> bool:
    """A run keeps all its inputs for the backward pass, so nothing may write to them later."""
    example = private.example_of(node)
    if isinstance(example, torch.Tensor):
        return not (example.requires_grad and private.is_written(example))
    return isinstance(example, (int, float, *SYMBOLIC))


def in_pieces(graph: torch.fx.GraphModule, compile_piece: Callable[[torch.fx.GraphModule], Function]) -> Function:
    """PyTorch itself runs a hook, and a piece whose inputs are not plain."""
    cuts = _cuts(graph.graph)
    if not cuts:
        return compile_piece(graph)
    places, count = {}, 0
    for node in graph.graph.nodes:
        places[node] = count + _is_hook(node)
        count += 2 if _is_hook(node) else node in cuts
    whole = split_module(graph, graph, places.__getitem__, keep_original_order=True)
    for call in whole.graph.nodes:
        if call.op == "call_module":
            piece = whole.get_submodule(call.target)
            inputs = piece.graph.find_nodes(op="placeholder")
            if all(map(_is_plain, inputs)) and not any(map(_is_hook, piece.graph.nodes)):
                delattr(whole, call.target)
                setattr(whole, call.target, compile_piece(piece))
    run: Function = whole.forward
    return run
