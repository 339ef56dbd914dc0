"""What `from_torch` gives."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

import refluent as rf
from refluent import _core
from refluent._torch import private
from refluent._torch.nests import Nest
from refluent._torch.rules.table import sizes
from refluent._torch.running import require_fresh_reads, running
from refluent._torch.sizes import SYMBOLIC
from refluent._torch.tensors import layout_of, results_of, tensor_of, value_of
from refluent._torch.trace import Trace
from refluent._torch.values import Value, to_tensor
from refluent._torch.variants import Outcome, for_any_batch, in_both_modes
from refluent._torch.weights import Weights
from refluent._tracing import argument_names, program_of

# Every unknown size has the same example, since code compares sizes mostly to assert that they are equal. The first is
# shorter than any table of positions, and the second is for images that are halved again and again.
_EXAMPLE_SIZES = (7, 224)


def _uses_outside(x: rf.Variable, arguments: dict[str, rf.Variable], tensors: dict[int, torch.Tensor]) -> str | None:
    """Whether PyTorch would count a path from one argument to another depends on a history that only it has."""
    for name, other in arguments.items():
        value = value_of(tensors[id(other)])
        if other is not x and value.requires_grad and value.has_readers and _core._verdicts([other], [x]) == ["exists"]:
            remedy = "To count that, compute it inside the call. To leave it out, differentiate by a clone"
            return f"its use outside the call, for the argument '{name}'. {remedy}"
    return None


class Model:
    """A PyTorch module or function, as a function of variables."""

    def __init__(
        self,
        function: Callable[..., Any],
        scope: rf.Scope | None,
        prefix: str,
        example_sizes: int | Mapping[str, Sequence[int]] | None,
    ) -> None:
        if not callable(function) or isinstance(function, type):
            raise rf.Error(f"from_torch needs a module or a function, not {function!r}")
        if not isinstance(scope, rf.Scope | None):
            raise rf.Error(f"from_torch: the scope must be a Scope, not a {type(scope).__name__}")
        if not isinstance(example_sizes, int | Mapping | None):
            raise rf.Error("from_torch: example_sizes must be a number, or a dictionary of shapes by argument")
        self._function = function
        self._sizes = (example_sizes,) if isinstance(example_sizes, int) else _EXAMPLE_SIZES
        self._shapes = dict(example_sizes) if isinstance(example_sizes, Mapping) else {}
        self._weights = Weights(function, scope, prefix)
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        with contextlib.suppress(ValueError, TypeError):  # A compiled function may not say.
            self.__signature__ = inspect.signature(
                function.forward if isinstance(function, torch.nn.Module) else function
            )

    def state_dict(self, scope: rf.Scope | None = None) -> dict[str, Any]:
        """The weights as they are in the scope, for the module's `load_state_dict`."""
        scope = self._weights.scope if scope is None else scope
        if scope is None:
            raise rf.Error("state_dict needs the scope that the program runs in, since from_torch was given none")
        return self._weights.state_dict(scope)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(argument_names(self, len(args)), args))
        arguments = Nest([named, kwargs], (rf.Variable, np.ndarray))
        program = program_of([x for x in arguments.leaves if isinstance(x, rf.Variable)])
        if program is None:
            raise rf.Error("from_torch gives a function of variables. Call it inside a program, or pass it to rf.jit")
        names = [path.partition(".")[2] for path in arguments.paths]
        if unknown := self._shapes.keys() - set(names):
            raise rf.Error(f"from_torch: example_sizes has {unknown.pop()!r}, but the call's arrays are {names}")
        is_open = any(None in x.shape and name not in self._shapes for x, name in zip(arguments.leaves, names))
        batches = [x for x in arguments.leaves if x.shape[:1] == (None,)]

        def build(size: int, is_single: bool) -> Outcome:
            return in_both_modes(functools.partial(self._trace, arguments, names, size, is_single))

        failures: list[Exception] = []
        for size in self._sizes if is_open else self._sizes[:1]:
            try:
                with program:
                    outcome = for_any_batch(functools.partial(build, size), batches)
                return outcome.nest.around(outcome.variables)
            except Exception as error:
                failures.append(error)
        if is_open:
            failures[0].add_note(f"Each unknown size had the example {self._sizes[0]}. See from_torch's example_sizes.")
        raise failures[0]

    def _trace(self, arguments: Nest, names: list[str], size: int, is_single: bool, is_test: bool) -> Outcome:
        trace = Trace(self._weights.value_of, size)
        trace.is_test = is_test
        with running(trace), torch.enable_grad(), self._weights.lent(trace):
            tensors: dict[int, torch.Tensor] = {}  # Attention asks whether its query is its key.
            for x, name in zip(arguments.leaves, names):
                if id(x) not in tensors:
                    tensors[id(x)] = trace.as_call("from_torch", lambda: self._argument(x, name, is_single))
                    value_of(tensors[id(x)]).serial = hash(("argument", len(tensors)))
            variables = {name: x for x, name in zip(arguments.leaves, names) if isinstance(x, rf.Variable)}
            for x in variables.values():
                value_of(tensors[id(x)]).hidden_uses = functools.partial(_uses_outside, x, variables, tensors)
            named, kwargs = arguments.around(tensors[id(x)] for x in arguments.leaves)
            nest = Nest(self._function(*named.values(), **kwargs), (torch.Tensor, *SYMBOLIC))
            results = results_of(nest.leaves)
            for check in trace.last_checks:
                check()
        require_fresh_reads(trace, results)
        return Outcome(nest, results, trace.log, trace.asked_for_mode, trace.assumed_several_rows)

    def _argument(self, x: rf.Variable | np.ndarray[Any, Any], name: str, is_single: bool) -> torch.Tensor:
        if isinstance(x, np.ndarray):
            with private.untraced():
                value = Value.of_elements(to_tensor(x.copy()))
        else:
            shape = tuple(self._shapes[name]) if name in self._shapes else None
            if shape is not None and (len(shape) != x.ndim or any(a not in (None, b) for a, b in zip(x.shape, shape))):
                raise rf.Error(f"from_torch: example_sizes gives {name!r} the shape {shape}, but it has {x.shape}")
            if is_single and x.shape[:1] == (None,):
                x, shape = rf.reshape(x, [1, *sizes(x)[1:]]), shape and (1, *shape[1:])
            # Otherwise, `if y.requires_grad:` would hide a hook or a custom backward function.
            value = Value.of_variable(rf.astype(x, x.dtype), layout_of(x, shape), name, requires_grad=True)
        return tensor_of(value)
