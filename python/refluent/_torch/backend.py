"""The back end of `torch.compile`. It traces the graph as `from_torch` does, and runs it as `to_torch` does."""

import collections
import dataclasses
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

import refluent as rf
from refluent._torch import private
from refluent._torch.layer import require_plain
from refluent._torch.pieces import in_pieces
from refluent._torch.private import pytree
from refluent._torch.running import require_fresh_reads, running
from refluent._torch.sizes import SYMBOLIC, number_of
from refluent._torch.stages import Stage, seed_for
from refluent._torch.tensors import tensor_of, value_of, variable_of
from refluent._torch.trace import ASSUMPTION, Trace, current
from refluent._torch.values import DTYPES, Layout, Value

_MOST_TRACES = 128
_LINE = re.compile(r'File "([^"]+)", line (\d+)')


class _Interpreter(torch.fx.Interpreter):
    """Attributes each node to the line of the user's that it came from."""

    def run_node(self, node: torch.fx.Node) -> Any:
        self.extra_traceback = False
        trace, lines = current(), _LINE.findall(node.meta.get("stack_trace") or "")
        with trace.having(line=(lines[-1][0], int(lines[-1][1])) if lines else trace.line):
            if node.op == "call_function" and private.is_transform_step(node.target):
                trace.refuse("the back end takes no transform of torch.func. Use rf.from_torch", "torch.compile")
            return super().run_node(node)


@dataclasses.dataclass(frozen=True)
class _Fetched:
    """A result of the run. A tensor's axes lie there in the order of its strides."""

    place: int
    axes: tuple[int, ...] | None = None  # None for a number.

    def get(self, results: Sequence[torch.Tensor]) -> Any:
        result = results[self.place]
        if self.axes is None:
            return result.item()
        return result if self.axes == tuple(range(result.ndim)) else result.permute(self.axes)


class _Compiled:
    """One graph, traced for inputs like these. Sizes that `torch.compile` leaves open stay so, unless `is_fixed`."""

    def __init__(self, graph: torch.fx.GraphModule, executor: rf.Executor, args: Sequence[Any], is_fixed: bool) -> None:
        self._graph, self._is_fixed = graph, is_fixed
        self._inputs: dict[int, rf.Variable] = {}  # By the place of the argument.
        self._outputs: list[rf.Variable] = []
        self._fetched: dict[Value, _Fetched] = {}
        trace = Trace(self._refuse_outside, 7)
        trace.is_backward_flat = True
        # The trace outlives any block of our autocast that is open now, and PyTorch has no guard for that.
        with (
            rf.Program("graph") as self._program,
            rf.autocast(enabled=False),
            running(trace),
            torch.set_grad_enabled(torch.is_grad_enabled()),
        ):
            given = self._arguments(args)
            self._places = {value_of(x): place for place, x in enumerate(given) if isinstance(x, torch.Tensor)}
            returned, self._nesting = pytree.tree_flatten(_Interpreter(graph).run(*given))
            self._is_grad_enabled = torch.is_grad_enabled()
            trace.as_call("torch.compile", lambda: self._note_results(returned))
        require_fresh_reads(trace, self._outputs)
        needs = tuple(isinstance(args[place], torch.Tensor) and args[place].requires_grad for place in self._inputs)
        self._stage = (
            Stage(executor, list(self._inputs.values()), self._outputs, needs, False) if self._outputs else None
        )
        if self._stage:
            self._stage.has_gradient = tuple(self._has_gradient)

    @staticmethod
    def _refuse_outside(tensor: torch.Tensor) -> None:
        if tensor.requires_grad:
            current().refuse("the graph holds a weight that is not among its inputs", "torch.compile")

    def _arguments(self, args: Sequence[Any]) -> list[Any]:
        nodes = self._graph.graph.find_nodes(op="placeholder")
        given = list(args)
        sizes: dict[str, Any] = {}
        for place, (node, x) in enumerate(zip(nodes, args)):
            if isinstance(x, torch.Tensor):
                with private.untraced():
                    require_plain(x, "torch.compile", f"the input {node.name}")
                    layout, needs_gradient = Layout.of(x), x.requires_grad
                    sample = x.item() if x.ndim == 0 and private.is_only_read_as_number(node) else None
                example = private.example_of(node)
                shape = layout.shape if self._is_fixed or example is None else example.shape
                variable = rf.data(node.name, [n if type(n) is int else None for n in shape], DTYPES[x.dtype])
                value = Value.of_variable(variable, layout, node.name, needs_gradient)
                value.sample, self._inputs[place], given[place] = sample, variable, tensor_of(value)
                sizes |= {private.symbol_of(n): own for n, own in zip(shape, value.sizes) if type(n) is not int}
        for place, (node, x) in enumerate(zip(nodes, args)):
            if type(x) in (int, float, bool) and not self._is_fixed:
                example = private.example_of(node)
                given[place] = sizes.get(private.symbol_of(example)) if isinstance(example, SYMBOLIC) else None
                if given[place] is None:
                    self._inputs[place] = rf.data(
                        node.name, (), {int: rf.int64, float: rf.float64, bool: rf.bool}[type(x)]
                    )
                    given[place] = number_of(self._inputs[place], node.name, x)
        return given

    def _note_results(self, returned: list[Any]) -> None:
        self._has_gradient: list[bool] = []
        values = [value_of(y) for y in returned if isinstance(y, torch.Tensor)]
        self._sharers = collections.Counter(value.storage for value in {*values, *self._places})
        self._written = [
            (place, self._fetch(value), value.is_result) for value, place in self._places.items() if value.was_written
        ]
        self._results = [
            self._recipe(value_of(y)) if isinstance(y, torch.Tensor) else self._number(y) for y in returned
        ]

    def _add_output(self, variable: rf.Variable, has_gradient: bool) -> int:
        self._outputs.append(current().checked(variable))
        self._has_gradient.append(has_gradient)
        return len(self._outputs) - 1

    def _number(self, leaf: Any) -> Any:
        return _Fetched(self._add_output(variable_of(leaf), False)) if isinstance(leaf, SYMBOLIC) else leaf

    def _fetch(self, value: Value) -> _Fetched:
        if value not in self._fetched:
            shape, strides, _, _ = value.example
            order = list(range(len(shape)))
            movable = [axis for axis in order if shape[axis] > 1 and strides[axis] > 0]
            for place, axis in zip(movable, sorted(movable, key=lambda axis: -strides[axis])):
                order[place] = axis
            place = self._add_output(rf.permute_dims(value.read(), order), value.requires_grad)
            self._fetched[value] = _Fetched(place, tuple(map(order.index, range(len(shape)))))
        return self._fetched[value]

    def _recipe(self, value: Value) -> Any:
        """A result that shares memory with an input or another result is taken as a view of it again, after the run."""
        if value in self._places:
            return _Argument(self._places[value])
        if value.parent is None or self._sharers[value.storage] == 1 or (value.is_detached and value.requires_grad):
            return self._fetch(value)
        op, args, kwargs = value.step.call or (torch.detach, (), {})
        op = torch.reshape if op is torch.ops.aten.view.default else op
        return _View(self._recipe(value.parent), op, pytree.tree_map(self._number, (args, kwargs)))

    def __call__(self, args: Sequence[Any]) -> Any:
        tensors = {place: args[place] for place in self._inputs}
        for place, x in tensors.items():
            if not isinstance(x, torch.Tensor):
                tensors[place] = torch.tensor(x, dtype=torch.float64 if type(x) is float else None)
        for place, _, _ in self._written:
            if any(other != place and private.shares_memory(args[place], x) for other, x in tensors.items()):
                return self._graph(*args)  # A program's inputs cannot overlap, so it would miss what the write changes.
            tensors[place] = args[place].clone()  # The backward pass needs it as it was.
        results = self._stage(list(tensors.values()), seed_for(self._program)) if self._stage else []
        for place, fetched, is_recorded in self._written:
            with torch.set_grad_enabled(is_recorded):
                args[place].copy_(fetched.get(results))

        def made(recipe: Any) -> Any:
            if isinstance(recipe, _View):
                operands, options = pytree.tree_map(made, recipe.arguments)
                return recipe.op(made(recipe.base), *operands, **options)
            if isinstance(recipe, _Argument):
                return args[recipe.place]
            return recipe.get(results) if isinstance(recipe, _Fetched) else recipe

        returned = pytree.tree_unflatten(list(map(made, self._results)), self._nesting)
        torch.set_grad_enabled(self._is_grad_enabled)
        return returned


@dataclasses.dataclass(frozen=True)
class _Argument:
    place: int


@dataclasses.dataclass(frozen=True)
class _View:
    base: Any
    op: Callable[..., torch.Tensor]
    arguments: tuple[Any, Any]


def _signature(x: Any, is_number: bool) -> Hashable:
    if not isinstance(x, torch.Tensor):
        return x if type(x) in (int, float, bool) else None
    return x.shape, x.item() if x.ndim == 0 and is_number else None


def compile_graph(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    values = [*examples, *map(private.example_of, graph.graph.nodes)]
    if not any(isinstance(x, torch.Tensor) and x.is_cuda for x in values):
        executor = rf.Executor(threads=torch.get_num_threads())
        return in_pieces(graph, lambda piece: _compile_piece(piece, executor))
    # A trace's tensors seem to be on the CPU, so that autocast would pass them by.
    if torch.is_autocast_enabled("cuda") or any(map(private.enters_cuda_autocast, graph.graph.nodes)):
        raise rf.Error("torch.compile: the back end does not follow CUDA's autocast. Convert the module instead")
    executor = rf.Executor("cuda")
    return in_pieces(graph, lambda piece: _across_devices(piece, _compile_piece(piece, executor)))


def _across_devices(graph: torch.fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """A run leaves all its results on one side, but the graph's own may lie on either."""
    nodes = pytree.tree_leaves(graph.graph.output_node().args[0])
    examples = [private.example_of(node) if isinstance(node, torch.fx.Node) else None for node in nodes]
    devices = [x.device if isinstance(x, torch.Tensor) else None for x in examples]

    def run_and_place(*args: Any) -> Any:
        leaves, nesting = pytree.tree_flatten(run(*args))
        placed = [y if device is None else y.to(device) for y, device in zip(leaves, devices)]
        return pytree.tree_unflatten(placed, nesting)

    return run_and_place


def _compile_piece(graph: torch.fx.GraphModule, executor: rf.Executor) -> Callable[..., Any]:
    """`torch.compile` has checked the types, the known sizes and the need for gradients before each call."""
    numbers = [private.is_only_read_as_number(node) for node in graph.graph.find_nodes(op="placeholder")]
    traces: collections.OrderedDict[Hashable, _Compiled] = collections.OrderedDict()
    takes_open_sizes = True

    def run_as(key: Hashable, args: Sequence[Any]) -> Any:
        if key not in traces:
            traces[key] = _Compiled(graph, executor, args, key is not None)
            if len(traces) > _MOST_TRACES:
                traces.popitem(last=False)
        traces.move_to_end(key)
        return traces[key](args)

    def run(*args: Any) -> Any:
        """What a trace for open sizes cannot serve, one for the very sizes of the call may."""
        nonlocal takes_open_sizes
        if takes_open_sizes:
            try:
                return run_as(None, args)
            except rf.Error as error:
                takes_open_sizes = None in traces
                if takes_open_sizes and ASSUMPTION not in str(error):
                    raise
        return run_as(tuple(map(_signature, args, numbers)), args)

    return run
