"""Runs PyTorch code under a trace."""

import contextlib
import functools
import random
from collections.abc import Hashable, Iterator

import numpy as np
import torch

import refluent as rf
from refluent import _core
from refluent._floats import is_float
from refluent._torch import private
from refluent._torch.functions import Functions
from refluent._torch.operators import Operators
from refluent._torch.patches import patched
from refluent._torch.trace import Trace, active
from refluent._torch.values import STALE_READ


def _generators() -> tuple[Hashable, ...]:
    with private.untraced():
        _, key, position, *_ = np.random.get_state(legacy=True)
        return random.getstate(), np.asarray(key).tobytes(), position, torch.get_rng_state().numpy().tobytes()


@contextlib.contextmanager
def _without_cached_casts() -> Iterator[None]:
    """Autocast would keep a weight's narrow copy beyond the block, or the trace, that it was made in."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


@contextlib.contextmanager
def running(trace: Trace) -> Iterator[None]:
    trace.modes_on = functools.partial(private.modes_on, Functions(trace), Operators(trace))
    outer, generators = active.trace, _generators()
    try:
        with patched(), _without_cached_casts():
            active.trace = trace
            with private.without_autograd(), torch.jit.optimized_execution(False), trace.modes_on():
                yield
    except Exception as error:
        if trace.missing:  # Whatever followed may have failed only for that.
            raise rf.Error(trace.describe_missing()) from error
        raise
    finally:
        active.trace = outer
    if trace.missing:
        raise rf.Error(trace.describe_missing())
    if trace.refusal is not None:
        raise trace.refusal
    if _generators() != generators:
        remedy = "Draw with torch.rand and the like"
        trace.warn(
            f"the code seeds or draws from a generator of Python, NumPy or PyTorch, which no run repeats. {remedy}"
        )


def require_fresh_reads(trace: Trace, results: list[rf.Variable]) -> None:
    """Refuses if a gradient of the results passes an op whose operand has since been written through `.data`."""
    targets = [y for y in results if is_float(y.dtype)]
    if targets and trace.stale_reads:
        for (_, place), verdict in zip(trace.stale_reads, _core._verdicts(targets, [y for y, _ in trace.stale_reads])):
            if verdict == "exists":
                raise rf.Error(f"{place}: {STALE_READ}")
