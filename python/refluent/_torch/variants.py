"""Traces a module again for the two cases in which its Python commonly takes another way: eval mode, and one row."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable

import refluent as rf
from refluent import _core
from refluent._torch.nests import Nest
from refluent._torch.trace import behind


@dataclasses.dataclass
class Outcome:
    nest: Nest
    variables: list[rf.Variable]  # For its leaves.
    log: list[Hashable]
    asked_for_mode: bool
    assumed_several_rows: bool

    def __post_init__(self) -> None:
        self.outline = self.nest.paths, [(y.dtype, y.ndim) for y in self.variables]


type Tracer = Callable[[bool], Outcome]  # The flag asks for the special case.


class _TakeBackError(Exception):
    """Undoes what a trace has built."""


def _without_keeping(trace: Tracer) -> Outcome | Exception:
    outcomes: list[Outcome] = []

    def run() -> None:
        outcomes.append(trace(True))
        raise _TakeBackError

    try:
        _core._whole_or_not_at_all(run)
    except _TakeBackError:
        pass
    except Exception as error:
        return error
    return outcomes[0]


def _as_branches(is_special: rf.Variable, trace: Tracer) -> Outcome:
    """The planner knows the flag, so it keeps one branch, and that costs nothing."""
    outcomes: dict[bool, Outcome] = {}

    def branch(special: bool) -> list[rf.Variable]:
        outcomes[special] = trace(special)
        return outcomes[special].variables

    variables = rf.cond(is_special, lambda: branch(True), lambda: branch(False))
    return dataclasses.replace(outcomes[False], variables=list(variables))


def in_both_modes(trace: Tracer) -> Outcome:
    """A test clone must do what the module does in eval mode."""

    def in_training() -> Outcome:
        trained = trace(False)
        tested = _without_keeping(trace) if trained.asked_for_mode else trained
        if isinstance(tested, Outcome) and tested.log == trained.log:
            return trained
        if isinstance(tested, Outcome) and tested.outline == trained.outline:
            raise _TakeBackError
        reason = "gives other results" if isinstance(tested, Outcome) else f"fails ({tested})"
        message = f"a test clone cannot run this module, which {reason} in eval mode. Import module.eval() instead"
        checked = rf.check(rf.asarray(True), rf.nn.is_training(), message)
        return dataclasses.replace(trained, variables=[behind(checked, y) for y in trained.variables])

    with contextlib.suppress(_TakeBackError):
        return _core._whole_or_not_at_all(in_training)
    return _as_branches(~rf.nn.is_training(), trace)


def for_any_batch(trace: Tracer, batches: list[rf.Variable]) -> Outcome:
    """`batches` are the arguments whose first axis is open. If one row cannot be served too, its check remains."""

    def for_several_rows() -> Outcome:
        several = trace(False)
        single = _without_keeping(trace) if batches and several.assumed_several_rows else None
        if isinstance(single, Outcome) and single.outline == several.outline:
            raise _TakeBackError
        return several

    with contextlib.suppress(_TakeBackError):
        return _core._whole_or_not_at_all(for_several_rows)
    is_single = rf.shape(batches[0])[0] == 1
    for x in batches[1:]:
        is_single &= rf.shape(x)[0] == 1
    return _as_branches(is_single, trace)
