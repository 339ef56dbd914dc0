"""PyTorch's autograd inside a module: `grad`, custom backward functions, hooks and checkpoints."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

import refluent as rf
from refluent import _core
from refluent._torch import private
from refluent._torch.closures import watch
from refluent._torch.nests import Nest
from refluent._torch.tensors import (
    forbid_shared_writes,
    rebind,
    results_of,
    tensor_like,
    tensor_of,
    value_of,
    variable_of,
)
from refluent._torch.trace import current
from refluent._torch.values import Value

_UNUSED = ("stopped", "unconnected")


def gradients(
    outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor], weights: Sequence[Any], has_graph: bool
) -> list[torch.Tensor | None]:
    """None for an input that no output depends on. Through `floor` and the like they are zeros, as in PyTorch."""
    trace = current()

    def build() -> list[torch.Tensor | None]:
        used = [(y, weight) for y, weight in zip(outputs, weights) if value_of(y).requires_grad]
        if not used or not inputs:
            return [None] * len(inputs)
        targets = [variable_of(y) for y, _ in used]
        seeds = [None if w is None else rf.astype(variable_of(w), y.dtype) for y, (_, w) in zip(targets, used)]
        sources = [value.read() if value.leaf is None else value.leaf for value in map(value_of, inputs)]
        trace.log.append(
            ("grad", has_graph, *(value_of(x).serial for x in [*outputs, *inputs, *weights] if x is not None))
        )
        verdicts = _core._verdicts(targets, sources)
        return [
            None
            if verdict in _UNUSED
            else tensor_like(slope if has_graph else rf.stop_gradient(slope), x, "gradient", has_graph)
            for x, verdict, slope in zip(inputs, verdicts, rf.gradients(targets, sources, seeds, allow_unused=True))
        ]

    return trace.as_call("autograd.grad", build)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[torch.Tensor | None, ...]:
    trace = current()
    outputs, inputs = ([each] if isinstance(each, torch.Tensor) else list(each) for each in (outputs, inputs))
    weights = [grad_outputs] if isinstance(grad_outputs, torch.Tensor) else list(grad_outputs or [None] * len(outputs))
    for role, tensors in (("output", outputs), ("input", inputs)):
        for place, tensor in enumerate(tensors):
            if not value_of(tensor).requires_grad:
                trace.refuse(f"{role} {place} does not require a gradient", "autograd.grad")
    for y in outputs:
        value_of(y).has_readers = True
    for place, tensor in enumerate(inputs):
        if uses := value_of(tensor).hidden_uses():
            trace.refuse(f"the gradient by input {place} would miss {uses}", "autograd.grad")
    is_unused = [False] * len(inputs)

    def pull(weights: list[Any]) -> list[torch.Tensor]:
        for y, weight in zip(outputs, weights, strict=True):
            shape = torch.Size([1] * y.ndim) if weight is None else weight.shape
            if value_of(y).example.shape != (shape if weight is None else value_of(weight).example.shape):
                trace.refuse(f"an output of shape {y.shape} needs grad_outputs of that shape", "autograd.grad")
        slopes = gradients(outputs, inputs, weights, create_graph)
        is_unused[:] = [slope is None for slope in slopes]
        return [torch.zeros_like(x) if slope is None else slope for x, slope in zip(inputs, slopes)]

    with trace.modes_on(), torch.set_grad_enabled(create_graph):
        slopes = torch.vmap(pull)(weights) if is_grads_batched else pull(weights)
        if materialize_grads:
            return tuple(
                slope.requires_grad_(create_graph) if unused else slope for slope, unused in zip(slopes, is_unused)
            )
    if any(is_unused) and not allow_unused:
        reason = f"the outputs do not depend on input {is_unused.index(True)}. Set allow_unused=True if that is meant"
        trace.refuse(reason, "autograd.grad")
    return tuple(None if unused else slope for slope, unused in zip(slopes, is_unused))


def _failing(args: list[rf.Variable], slopes: list[rf.Variable], reason: str) -> list[rf.Variable]:
    """Gradients that stop any run which needs them, or any derivative of them: none of those is free of the check."""
    failure = rf.astype(rf.check(rf.asarray(True), rf.asarray(False), reason), rf.float64)
    total = sum(map(rf.sum, slopes)) * rf.exp(failure * sum(map(rf.sum, args)))
    return [rf.full_like(x, rf.astype(total, x.dtype)) for x in args]


def _only_once(slope: rf.Variable, sources: list[rf.Variable], name: str) -> rf.Variable:
    reason = f"{name}.backward is once_differentiable, so it has no derivative"
    if current().is_backward_flat:
        reason = "torch.compile records a custom backward function under no_grad. Use rf.from_torch for its derivative"
    [result] = rf.custom_gradient(
        lambda args: args[:1],
        lambda args, _outputs, slopes: [None, *_failing(args[1:], slopes, reason)],
        [rf.stop_gradient(slope), *sources],
    )
    return result


class _Context(torch.autograd.function.FunctionCtx):
    to_save: Sequence[torch.Tensor | None] = ()
    dirty_tensors: Sequence[torch.Tensor] = ()
    non_differentiable: Sequence[torch.Tensor] = ()
    needs_input_grad: tuple[bool, ...] = ()
    saved_tensors: tuple[torch.Tensor | None, ...] = ()


class _CustomCall:
    """The forward function runs in the open, without gradients. A custom gradient then passes its results through."""

    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        self.function, self.args, self.name = function, args, function.__name__
        self.context = _Context()
        is_recorded = torch.is_grad_enabled()
        self.context.needs_input_grad = tuple(
            is_recorded and isinstance(x, torch.Tensor) and value_of(x).requires_grad for x in args
        )
        self.places = [place for place, needs in enumerate(self.context.needs_input_grad) if needs]

    def run(self) -> Any:
        trace, context = current(), self.context
        inputs = [variable_of(self.args[place]) for place in self.places]
        with torch.no_grad():
            if private.has_setup_context(self.function):
                returned = self.function.forward(*self.args)
                self.function.setup_context(context, self.args, returned)
            else:
                returned = self.function.forward(context, *self.args)
        self.returned = list(returned) if isinstance(returned, tuple) else [returned]
        self.outputs = [
            y
            for y in self.returned
            if self.places
            and isinstance(y, torch.Tensor)
            and y.is_floating_point()
            and not _is_among(y, context.non_differentiable)
        ]

        def build() -> list[rf.Variable]:
            results = [rf.stop_gradient(variable_of(y)) for y in self.outputs]
            return list(rf.custom_gradient(lambda args: args[len(inputs) :], self._backward, inputs + results))

        variables = iter(trace.as_call(self.name, build) if self.outputs else ())
        results = [
            self._result(y, next(variables)) if _is_among(y, self.outputs) else self._without_gradient(y)
            for y in self.returned
        ]
        if self.outputs:
            # A tensor that is returned twice has one history, the later, unless it is an argument.
            last = {id(y): result for y, result in zip(self.returned, results) if not _is_among(y, self.args)}
            results = [last.get(id(y), result) for y, result in zip(self.returned, results)]
            watch(f"{self.name}.backward", self._backward_function(), context)
        return tuple(results) if isinstance(returned, tuple) else results[0]

    def _without_gradient(self, returned: Any) -> Any:
        """`no_grad` has not cut an argument that is passed on, nor whatever was computed under `enable_grad`."""
        is_cut = isinstance(returned, torch.Tensor) and not _is_among(returned, self.context.dirty_tensors)
        return returned.detach() if is_cut and value_of(returned).requires_grad else returned

    def _backward_function(self) -> Any:
        return self.function.backward if self.function.vjp is torch.autograd.Function.vjp else self.function.vjp

    def _result(self, returned: torch.Tensor, variable: rf.Variable) -> torch.Tensor:
        result = tensor_like(variable, returned, self.name, True)
        for saved in self.context.to_save:
            if saved is not None:
                value_of(result if saved is returned else saved).storage.savers.append((variable, current().block))
        if _is_among(returned, self.context.dirty_tensors):
            value_of(returned).write(value_of(result), True)
            return returned
        if any(isinstance(x, torch.Tensor) and value_of(x).storage is value_of(returned).storage for x in self.args):
            value_of(result).storage.read_only = f"a result of {self.name} that shares memory with its argument"
        return result

    def _backward(self, args: list[rf.Variable], outputs: list[rf.Variable], slopes: list[rf.Variable]) -> list[Any]:
        trace, inputs = current(), args[: len(self.places)]
        earlier = trace.refusal, dict(trace.missing)
        try:
            with trace.inside(f"{self.name}.backward"), torch.enable_grad(), self._as_saved(inputs, outputs):
                found = self._run_backward(inputs, outputs, slopes)
            if trace.missing != earlier[1]:
                raise rf.Error(trace.describe_missing())
        except Exception as error:  # PyTorch would raise it only if this gradient were taken.
            trace.refusal, trace.missing = earlier
            found = _failing(inputs, slopes, f"{self.name}.backward cannot be used: {error}")
        return found + [None] * len(outputs)

    @contextlib.contextmanager
    def _as_saved(self, inputs: list[rf.Variable], outputs: list[rf.Variable]) -> Iterator[None]:
        """However they were kept, the arguments and the results lead on to higher derivatives, as in PyTorch."""
        pairs = [*zip([self.args[place] for place in self.places], inputs), *zip(self.outputs, outputs)]
        with contextlib.ExitStack() as stack:
            # An argument that is also returned stays the argument, unless it has been changed.
            for tensor, variable in pairs if self.context.dirty_tensors else reversed(pairs):
                stack.callback(rebind, tensor, rebind(tensor, value_of(tensor_like(variable, tensor, "saved", True))))
            yield

    def _run_backward(
        self, inputs: list[rf.Variable], outputs: list[rf.Variable], slopes: list[rf.Variable]
    ) -> list[Any]:
        trace, context = current(), self.context
        context.saved_tensors = tuple(context.to_save)
        given = iter(tensor_like(slope, y, "gradient", True) for slope, y in zip(slopes, self.outputs))
        cotangents = [
            next(given) if _is_among(y, self.outputs) else torch.zeros_like(y) if isinstance(y, torch.Tensor) else None
            for y in self.returned
        ]

        backward = self._backward_function()
        is_once = trace.is_backward_flat or private.is_once_differentiable(backward)
        with torch.set_grad_enabled(not is_once):
            returned = backward(context, *cotangents)
        returned = returned if isinstance(returned, tuple | list) else (returned,)
        if len(returned) < len(self.args):
            raise rf.Error(f"it gives {len(returned)} gradients for {len(self.args)} arguments")

        found: list[Any] = []
        for place, x in zip(self.places, inputs):
            slope, argument = returned[place], self.args[place]
            if slope is not None and value_of(slope).example.shape != value_of(argument).example.shape:
                slope = slope.sum_to_size(argument.shape)
            if slope is not None:
                slope = rf.astype(results_of([slope])[0], x.dtype)
                slope = _only_once(slope, [*inputs, *slopes], self.name) if is_once else slope
            found.append(rf.zeros_like(x) if slope is None else slope)
        return [trace.checked(slope) for slope in found]


def _is_among(tensor: Any, tensors: Sequence[Any]) -> bool:
    return any(tensor is other for other in tensors)


def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    current().applying = None
    if private.has_setup_context(function):
        bound = inspect.signature(function.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        args = bound.args
    elif kwargs:
        args = inspect.signature(function.forward).bind(None, *args, **kwargs).args[1:]
    with current().modes_on():
        return _CustomCall(function, args).run()


class _Handle:
    def remove(self) -> None:
        current().refuse("a hook on a gradient cannot be removed again", "register_hook")


def register_hook(tensor: torch.Tensor, hook: Callable[[torch.Tensor], torch.Tensor | None]) -> _Handle:
    """The hook runs once, on a traced gradient."""
    trace, value = current(), value_of(tensor)
    if not value.requires_grad:
        trace.refuse("the tensor does not require a gradient, so it cannot have a hook", "register_hook")
    if value.storage.parameter is not None or value.is_hooked or value.has_readers:
        reason = "a hook must be a tensor's first and only one, before any use of it, and cannot be on a weight"
        trace.refuse(f"{reason}. Hook a clone instead", "register_hook")

    def backward(_args: list[rf.Variable], _outputs: list[rf.Variable], slopes: list[rf.Variable]) -> list[rf.Variable]:
        with trace.inside("a hook"), torch.enable_grad():
            given = tensor_like(slopes[0], tensor, "gradient", True)
            changed = hook(given)
            if changed is not None or value_of(given).was_written:
                watch("a hook", hook)
            return results_of([given if changed is None else changed])

    def build() -> None:
        [hooked] = rf.custom_gradient(lambda args: args, backward, [value.read()])
        value.replace(hooked, "a tensor whose view has a hook")
        value.is_hooked = True

    trace.as_call("register_hook", build)
    return _Handle()


def checkpoint(function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    trace = current()
    for option in ("context_fn", "determinism_check", "debug", "early_stop", "preserve_rng_state"):
        kwargs.pop(option, None)
    has_gradient = any(isinstance(x, torch.Tensor) and value_of(x).requires_grad for x in args)
    # The reentrant kind is a custom function, so no gradient enters it unless an argument needs one.
    if not torch.is_grad_enabled() or (use_reentrant is not False and not has_gradient):
        with torch.no_grad():
            return function(*args, **kwargs)
    nests: list[Nest] = []
    inner: list[Value] = []
    is_used: list[bool] = []

    def body(_: list[rf.Variable]) -> list[rf.Variable]:
        with trace.inside("a checkpoint"):
            nests.append(Nest(function(*args, **kwargs), torch.Tensor))
            inner[:] = map(value_of, nests[-1].leaves)
            is_used[:] = (value.has_readers and sum(y.requires_grad for y in inner) > 1 for value in inner)
            return results_of(nests[-1].leaves)

    variables = trace.as_call("checkpoint", lambda: rf.recompute(body, []))
    results = [
        tensor if value.storage.block.is_open else tensor_of(value.standing_for(variable, "checkpoint"))
        for tensor, value, variable in zip(nests[-1].leaves, inner, variables)
    ]
    forbid_shared_writes(results, inner, [], "a checkpoint")
    for value, own, used in zip(map(value_of, results), inner, is_used):
        if used and value is not own:
            value.has_readers = True
            value.hidden_uses = lambda: "its uses inside the checkpoint that gave it. End the checkpoint before them"
    return nests[-1].around(results)
