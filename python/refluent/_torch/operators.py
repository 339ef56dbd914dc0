"""Turns each operator that PyTorch dispatches into ops of the program."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

import refluent as rf
from refluent._floats import is_float, widened
from refluent._torch import private, rules
from refluent._torch.examples import Examples, examples_of
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.tensors import StandIn, layout_of, tensor_of, value_of, variable_of
from refluent._torch.trace import Trace
from refluent._torch.values import Layout, Step, Value, dtype_of

type Args = tuple[Any, ...]
type Kwargs = dict[str, Any]

_NEEDS_SIZES = "PyTorch's definition of this operator needs known sizes"
_PLACEMENT = ("layout", "device", "pin_memory", "memory_format", "non_blocking")
_LAYOUT_QUESTIONS = {
    "is_contiguous",
    "is_non_overlapping_and_dense",
    "is_strides_like_format",
    "storage_offset",
    "stride",
    "sym_is_contiguous",
    "sym_storage_offset",
    "sym_stride",
}
# The operators whose gradients read no operand's elements, and those whose gradients do not read the result.
_SAVE_NOTHING = {"add", "sub", "neg", "sum", "mean", "cat", "stack", "clone", "_to_copy", "copy", "embedding", "index"}
_SAVE_NO_RESULT = {"mul", "matmul", "mm", "bmm", "addmm", "linear", "convolution", "batch_norm", "hardtanh"}


def _leaves(argument: Any) -> Iterator[Any]:
    if isinstance(argument, list | tuple):
        for item in argument:
            yield from _leaves(item)
    else:
        yield argument


def _elements(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        value = value_of(argument)
        value.storage.was_read = True
        return value.elements
    return [_elements(item) for item in argument] if isinstance(argument, list | tuple) else argument


def _log_entry(leaf: Any) -> Hashable:
    if isinstance(leaf, torch.Tensor):
        return "tensor", value_of(leaf).serial
    return repr(leaf)


@functools.cache
def _functional_form(op: private.Operator) -> Callable[..., Any] | None:
    """The operator that gives what this one writes into its first argument."""
    name = private.name_of(op)
    if name.startswith("__i"):
        name = "__" + name.removeprefix("__i")
    else:
        name = {"normal_": "normal_functional", "_index_put_impl_": "_index_put_impl"}.get(name, name[:-1])
    return getattr(torch.ops.aten, name, None) if op.namespace == "aten" else None


class Call:
    """One call of an operator."""

    def __init__(self, trace: Trace, op: private.Operator, args: Args, kwargs: Kwargs) -> None:
        self.trace, self.op, self.args, self.kwargs = trace, op, args, kwargs
        self.name = private.name_of(op)
        self.leaves = list(_leaves([args, list(kwargs.values())]))
        self.values = [value_of(leaf) for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def _find[T](self, table: dict[str, T]) -> T | None:
        return table.get(f"{self.name}.{private.overload_of(self.op)}") or table.get(self.name)

    def run(self) -> Any:
        if self.kwargs.get("layout") not in (None, torch.strided):
            self.trace.refuse("sparse tensors are not supported")
        if any(isinstance(leaf, torch.Generator) for leaf in self.leaves):
            self.trace.refuse("it has a generator of its own, but a program's draws follow the program's seed")
        is_stopped = self.trace.is_in_forward_mode and not torch.is_grad_enabled()
        if is_stopped and any(value.requires_grad for value in self.values):
            self.trace.refuse("inside torch.func.jvp, no_grad stops only one kind of derivative. Use detach")
        written = private.written_arguments(self.op)
        if not any(is_out for _, _, is_out in written) and (rewrite := self._find(rules.REWRITES)):
            with self.trace.modes_on():
                results = rewrite(*self.args, **self.kwargs)
            if results is not NotImplemented:
                return results
        if written:
            return self._write(written)
        rule = self._find(rules.RULES)
        if self._is_known() and (rule or not private.is_composite(self.op)):
            return self._compute(rule)
        if rule:
            return self._build(rule)
        if (results := self._decompose()) is not NotImplemented:
            return results
        return self._note_missing()

    def _is_known(self) -> bool:
        return (
            all(value.is_known for value in self.values)
            and not any(isinstance(leaf, SYMBOLIC) for leaf in self.leaves)
            and torch.Tag.nondeterministic_seeded not in self.op.tags
        )

    def _placed(self, device: str) -> Kwargs:
        takes_device = "device" in self.kwargs or not self.values
        return self.kwargs | {"device": torch.device(device)} if takes_device else self.kwargs

    def _write(self, written: list[tuple[int, str, bool]]) -> Any:
        outs = [name for _, name, is_out in written if is_out]
        function = self.op.overloadpacket if outs else _functional_form(self.op)
        targets = [self.kwargs[name] for name in outs] or [self.args[0]]
        is_plain = bool(outs) or ([place for place, _, _ in written] == [0] and isinstance(targets[0], torch.Tensor))
        if function is None or not is_plain or torch.Tag.inplace_view in self.op.tags:
            results = self._decompose() if private.is_composite(self.op) else NotImplemented
            return self._note_missing() if results is NotImplemented else results
        with self.trace.modes_on():
            results = function(*self.args, **{name: value for name, value in self.kwargs.items() if name not in outs})
            for target, result in zip(targets, _leaves(results)):
                old, new = value_of(target), value_of(result.to(target.dtype))
                if new is old:  # As from dropout in eval mode.
                    continue
                if old.example.shape != new.example.shape:
                    self.trace.refuse(f"it writes a result of shape {new.sizes} into a tensor of shape {old.sizes}")
                old.write(new, torch.is_grad_enabled())
                old.storage.savers += new.storage.savers
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _compute(self, rule: rules.Rule | None) -> Any:
        with private.untraced():
            kwargs = {name: _elements(value) for name, value in self._placed("cpu").items()}
            results = self.op(*_elements(self.args), **kwargs)
            if "empty" in self.name:
                results.zero_()

            def is_shared(result: torch.Tensor) -> bool:
                return any(private.shares_memory(result, value.elements) for value in self.values)

            if rule is not None and rule.write is not None and is_shared(results):
                return self._view(rule, Layout.of(results), results)
            if rule is None and any(isinstance(leaf, torch.Tensor) and is_shared(leaf) for leaf in _leaves(results)):
                results = NotImplemented
            else:
                results = private.pytree.tree_map_only(
                    torch.Tensor, lambda y: tensor_of(Value.of_elements(y.clone() if is_shared(y) else y)), results
                )
        if results is NotImplemented and (results := self._decompose()) is NotImplemented:
            return self._note_missing()
        return results

    def _view(self, rule: rules.Rule, example: Layout, elements: torch.Tensor | None) -> torch.Tensor:
        rest, kwargs, write = self.args[1:], self.kwargs, rule.write
        assert write is not None

        def read(x: rf.Variable) -> rf.Variable:
            result: rf.Variable = rule.build(x, *variable_of(rest), **_operands(kwargs))
            return result

        def written(base: rf.Variable, new: rf.Variable) -> rf.Variable:
            return write(read, base, new, *variable_of(rest), **_operands(kwargs))

        self.values[0].has_readers |= torch.is_grad_enabled()
        value = self.values[0].view(example, Step(read, written, (self.op, rest, kwargs)), elements, self.name)
        if elements is None:
            self._require_agreement(value.read(), example)
        return tensor_of(value if torch.is_grad_enabled() else value.detached())

    def _examples(self, function: Callable[..., Any]) -> Examples:
        return examples_of(function, self.args, self._placed("meta"))

    def _build(self, rule: rules.Rule) -> Any:
        if rule.draws:
            self.trace.note_draw()
        examples = None if rule.examples is rules.from_result else self._examples(rule.examples or self.op)
        if examples is not None and rule.write is not None and (examples.is_view or not rule.may_copy):
            return self._view(rule, examples.layouts[0], None)

        args, kwargs = variable_of(self.args), _operands(self.kwargs)
        dtype = None if examples is None or not examples.layouts else dtype_of(examples.layouts[0].dtype)
        if rule.promotes:
            inner = dtype if dtype is None or rule.stays_narrow else widened(dtype)
            args, kwargs = _cast(args, inner), {name: _cast(value, inner) for name, value in kwargs.items()}
        if rule.is_typed:
            kwargs["dtype"] = dtype
        is_scalar = rule.needs_axis and args[0].ndim == 0
        if is_scalar:
            args = [rf.reshape(x, (1,)) if isinstance(x, rf.Variable) and x.ndim == 0 else x for x in args]
        built = rule.build(*args, **kwargs)
        if built is NotImplemented:
            return self._note_missing() if (results := self._decompose()) is NotImplemented else results

        variables = list(_leaves(built))
        if examples is None:
            examples = Examples([layout_of(y) for y in variables], None if built is variables[0] else tuple, False)
        if is_scalar:
            variables = [y if layout.shape else rf.reshape(y, ()) for y, layout in zip(variables, examples.layouts)]
        return examples.packed([self._result(*pair, rule) for pair in zip(variables, examples.layouts, strict=True)])

    def _result(self, variable: rf.Variable, layout: Layout, rule: rules.Rule) -> torch.Tensor:
        self._require_agreement(variable, layout)
        # This also makes it a value of its own, which later assignments and other gradients leave alone.
        variable = rf.astype(variable, dtype_of(layout.dtype))
        is_recorded = torch.is_grad_enabled() and rule.has_gradient and is_float(variable.dtype)
        if not torch.is_grad_enabled():
            variable = rf.stop_gradient(variable)
        requires_grad = is_recorded and any(value.requires_grad for value in self.values)
        result = Value.of_variable(variable, layout, f"{self.name}(...)", requires_grad)
        result.is_result = requires_grad
        if requires_grad and self.name not in _SAVE_NOTHING and rule.write is None:
            for value in self.values if self.name in _SAVE_NO_RESULT else [*self.values, result]:
                value.storage.savers.append((variable, self.trace.block))
        return tensor_of(result)

    def _require_agreement(self, variable: rf.Variable, layout: Layout) -> None:
        shape = variable.shape
        if len(shape) != len(layout.shape) or any(a not in (None, b) for a, b in zip(shape, layout.shape)):
            self.trace.refuse(f"PyTorch's result has the shape {layout.shape} for the example, but ours has {shape}")

    def _decompose(self) -> Any:
        decomposition = private.decomposition_of(self.op)
        # Some operators are defined through themselves: once for another rank, or endlessly by way of a primitive.
        if decomposition is None or self.trace.decomposing.count(self.op) > 2:
            return NotImplemented
        with self.trace.modes_on():
            self.trace.decomposing.append(self.op)
            try:
                results = decomposition(*self.args, **self.kwargs)
            finally:
                self.trace.decomposing.pop()
            if results is NotImplemented or private.is_composite(self.op) or private.gives_view(self.op):
                return results
            # A decomposition may give an operand back, where the operator gives a tensor of its own.
            shared = {value.storage for value in self.values}
            return private.pytree.tree_map_only(
                torch.Tensor, lambda y: y.clone() if value_of(y).storage in shared else y, results
            )

    def _note_missing(self) -> Any:
        """Goes on with zeros, so that one error can list every such operator. The trace is then refused."""
        self.trace.missing.setdefault(self.name, self.trace.locate(self.name))
        examples = self._examples(self.op)
        tensors = [
            tensor_of(Value.of_variable(rf.zeros(layout.shape, dtype_of(layout.dtype)), layout, self.name))
            for layout in examples.layouts
        ]
        return examples.packed(tensors)


def _operands(kwargs: Kwargs) -> Kwargs:
    return {name: variable_of(value) for name, value in kwargs.items() if name not in _PLACEMENT and name != "dtype"}


def _cast(operand: Any, dtype: Any) -> Any:
    if isinstance(operand, list):
        return [_cast(item, dtype) for item in operand]
    return rf.astype(operand, dtype) if isinstance(operand, rf.Variable) and operand.dtype != dtype else operand


class Operators(private.DispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_dispatch__(self, op: private.Operator, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        trace, name = self._trace, private.name_of(op)
        if name in _LAYOUT_QUESTIONS:
            with private.untraced():
                return op(value_of(args[0]).example.meta(), *args[1:], **kwargs or {})
        if name in ("size", "numel"):
            trace.refuse(_NEEDS_SIZES)
        if op.namespace == "profiler":
            return op(*args, **kwargs or {})
        if name == "lift_fresh":  # A tensor that has just been made from Python's numbers.
            return args[0] if isinstance(args[0], StandIn) else self._fresh(args[0])
        is_outermost = trace.place is None
        if is_outermost and rules.trains(name, op, args, kwargs or {}):
            # The code may ask for this in eval mode too, as `F.dropout(x)` does.
            trace.asked_for_mode |= not trace.is_in_own_layer
            if trace.is_test:
                trace.log.append("trains in eval mode")
        results = trace.as_call(name.strip("_"), lambda: self._run(op, args, kwargs or {}))
        if is_outermost:
            self._log(name, op, args, kwargs or {}, results)
        return results

    def _fresh(self, elements: torch.Tensor) -> torch.Tensor:
        with private.untraced():
            self._trace.log.append(repr(elements.tolist()))
            return tensor_of(Value.of_elements(elements.clone()))

    def _run(self, op: private.Operator, args: Args, kwargs: Kwargs) -> Any:
        try:
            return Call(self._trace, op, args, kwargs).run()
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            reason = str(error).strip().partition("\n")[0] or repr(error)
            if "symbolic sizes" in reason:
                reason = _NEEDS_SIZES
            try:
                self._trace.refuse(reason)
            except rf.Error as refusal:
                raise refusal from error

    def _log(self, name: str, op: private.Operator, args: Args, kwargs: Kwargs, results: Any) -> None:
        """Leaves out whatever a test clone changes by itself."""
        log, leaves = self._trace.log, list(_leaves([args, list(kwargs.values())]))
        if name in rules.DROPOUTS:
            value_of(results).serial = value_of(args[0]).serial
            return
        counter = value_of(args[0]).storage.parameter if name == "add_" else None
        if counter is not None and counter.name.endswith("num_batches_tracked"):
            return
        if name in rules.LAYERS_WITH_MODE:
            named = private.named_arguments(op, args, kwargs)
            leaves = list(_leaves([value for key, value in named.items() if key not in rules.MODE_ARGUMENTS]))
        log.append((name, torch.is_grad_enabled(), *map(_log_entry, leaves)))
        for place, result in enumerate(_leaves(results)):
            if isinstance(result, StandIn):
                result._value.serial = hash((len(log), place))
