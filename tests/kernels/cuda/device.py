"""The device under test, and how it is compared with the reference interpreter."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
import refluent as rf

DEVICE = os.environ.get("REFLUENT_DEVICE", "cuda")
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
# The first run allocates, the second settles the addresses, the third records and the fourth replays.
RUNS_TO_REPLAY = 4

_count = getattr(ctypes.CDLL(None), "emulator_count", None) if DEVICE == "cuda" else None
on_emulator = pytest.mark.skipif(_count is None, reason="needs the emulator")
on_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs the device 'cuda'")


def emulator_count(name: str) -> int:
    assert _count is not None
    _count.restype = ctypes.c_int64
    return int(_count(name.encode()))


def python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """In a process of its own, which has loaded nothing and heard no warning yet."""
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def thinned[T](cases: Sequence[T]) -> Sequence[T]:
    """All of the cases, or one in REFLUENT_THINNING."""
    return cases[:: int(os.environ.get("REFLUENT_THINNING", "1"))]


def assert_agree(got: np.ndarray, want: np.ndarray, label: str = "", tolerance: float | None = None) -> None:
    if tolerance is None:
        tolerance = TOLERANCE.get(want.dtype.name, 0)
    if tolerance == 0:
        np.testing.assert_array_equal(got, want, strict=True, err_msg=label)
    else:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True, err_msg=label)


def compare(
    program: rf.Program,
    feed: Any,
    fetch: Sequence[tuple[str, Any]],
    runs: int = 1,
    tolerance: float | None = None,
    disabled_passes: Sequence[str] = (),
) -> None:
    """Each of so many runs in one scope must give the reference's results. `fetch` has a label for each."""
    device, reference = rf.Executor(DEVICE, disabled_passes=disabled_passes), rf.Executor("reference")
    values = [value for _, value in fetch]
    for run in range(runs):
        results = zip(fetch, device.run(program, feed, values), reference.run(program, feed, values), strict=True)
        for (label, _), got, want in results:
            assert_agree(got, want, f"{label}, run {run}", tolerance)


class Inputs:
    """Declares inputs, and keeps their feed. Many cases then share a program, and so a call of the compiler."""

    def __init__(self) -> None:
        self.feed: dict[str, np.ndarray] = {}

    def __call__(self, value: Any) -> rf.Variable:
        name = f"x{len(self.feed)}"
        self.feed[name] = np.asarray(value)
        return rf.data(name, self.feed[name].shape, self.feed[name].dtype)
