"""NVIDIA's libraries: that they do the work, and what happens when they cannot."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import ranks
import refluent as rf
from device import RUNS_TO_REPLAY, Inputs, compare, emulator_count, on_cuda, on_emulator, python

pytestmark = on_cuda
RNG = np.random.default_rng(0)
TRIPLE = """
import ctypes, refluent as rf
with rf.Program() as program:
    y = rf.data("x", []) * 3
print(rf.Executor("cuda").run(program, {"x": 2}, y))
"""


def output_of(code: str, **variables: str) -> str:
    done = python(code, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_cublaslt_cudnn_and_graphs_do_the_work_of_a_step(dtype: str) -> None:
    code = f"""
import ctypes, warnings, numpy as np, refluent as rf
warnings.simplefilter("error")
with rf.Program() as program:
    x, w = rf.data("x", [2, 8, 6, 6], "{dtype}"), rf.data("w", [8, 8, 3, 3], "{dtype}")
    fetch = [x @ x, *rf.gradients(rf.nn.conv2d(x, w) ** 2, [x, w])]
executor = rf.Executor("cuda")
names = ["products", "convolutions", "graphs"]
counts = [ctypes.c_int.in_dll(ctypes.CDLL(None), f"counted_{{name}}") for name in names]
for run in range({RUNS_TO_REPLAY}):
    for count in counts:
        count.value = 0
    executor.run(program, {{"x": np.ones(x.shape), "w": np.ones(w.shape)}}, fetch)
    print(*(min(count.value, 3) for count in counts))
"""
    preloaded = f"{os.environ['REFLUENT_CALL_COUNTER']} {os.environ.get('LD_PRELOAD', '')}"
    first, *_, last = output_of(code, LD_PRELOAD=preloaded).splitlines()
    # cuDNN may itself call cuBLASLt.
    assert first in ("1 3 0", "2 3 0", "3 3 0")
    assert last == "0 0 1"


def test_cudnn_is_loaded_only_for_a_convolution() -> None:
    code = """
import numpy as np, refluent as rf
for function in (rf.matmul, rf.nn.conv2d):
    rf.jit(lambda x: function(x, x), device="cuda")(np.ones((2, 2, 3, 3), "float32"))
    print("libcudnn" in open("/proc/self/maps").read())
"""
    assert output_of(code) == "False\nTrue\n"


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_products_add_up_in_float32_and_round_once(dtype: str) -> None:
    """Small whole numbers, whose sums float32 holds exactly and the narrow types do not."""
    with rf.Program() as program:
        declare = Inputs()
        whole = lambda *shape: declare(RNG.integers(0, 14, shape).astype(getattr(rf, dtype)))  # noqa: E731
        # On the emulator, the libraries decline a depth of 23 and three groups.
        fetch = [(f"a depth of {depth}", whole(2, 5, depth) @ whole(depth, 3)) for depth in (300, 23)]
        fetch.append(("a slice", whole(3, 301)[:, 1:] @ whole(2, 300).T))
        for groups in (1, 3):
            x, w = whole(2, 9 * groups, 6, 6), whole(6, 9, 3, 3)
            y = rf.nn.conv2d(x, w, groups=groups)
            fetch += [(f"{groups} groups", each) for each in (y, *rf.gradients(y, [x, w], [whole(*y.shape)]))]
    compare(program, declare.feed, fetch, RUNS_TO_REPLAY, tolerance=0)


@on_emulator
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_operands_reach_the_libraries_as_they_are(dtype: str) -> None:
    x = np.ones((2, 8, 4, 4), getattr(rf, dtype))
    for function in (rf.matmul, rf.nn.conv2d):
        before = [emulator_count(name) for name in ("library calls", "kernels launched")]
        rf.jit(function, device="cuda")(x, x)
        assert [emulator_count(name) for name in ("library calls", "kernels launched")] == [before[0] + 1, before[1]]


def test_a_batch_of_more_than_65535_products() -> None:
    with rf.Program() as program:
        declare = Inputs()
        left, right = (declare(RNG.standard_normal((130_001, *shape), "float32")) for shape in [(2, 2), (2, 1)])
        fetch = [("by vectors", left @ right), ("of vectors", right.mT @ left)]
    compare(program, declare.feed, fetch)


@pytest.mark.parametrize(
    ("work", "shape", "dtype", "reason"),
    [
        ("x @ x", (128, 128), "int32", "cuBLASLt does not multiply such integers"),
        ("rf.nn.conv2d(x, x, stride=2**30)", (2, 2, 3, 3), "float32", "cuDNN has no deterministic engine for it"),
        pytest.param("x @ x", (23, 23), "float32", "cuBLASLt has no algorithm for it", marks=on_emulator),
    ],
)
def test_a_slow_kernel_warns_once_and_shows_in_a_profile(work: str, shape: tuple, dtype: str, reason: str) -> None:
    code = f"""
import warnings, numpy as np, refluent as rf
warnings.simplefilter("always")
with rf.Program() as program:
    x = rf.data("x", {shape}, "{dtype}")
    y = {work}
for _ in range(2):
    print(rf.profile(program, {{"x": np.ones(x.shape, x.dtype)}}, y, steps=1, device="cuda"))
"""
    done = python(code)
    assert done.stderr.count(f"at <string>:6 will be slow: {reason}") == 1, done.stderr
    assert done.stdout.count(f"(slow: {reason})") == 2


@on_emulator
@pytest.mark.parametrize("second", ["rf.sum(y)", "y @ y", "rf.nn.conv2d(y, y)"])
def test_a_spoiled_capture_is_launched_directly_and_tried_again(second: str) -> None:
    code = f"""
import ctypes, numpy as np, refluent as rf
with rf.Program() as program:
    x = rf.data("x", [2, 2, 3, 3])
    y = x @ x
    z = {second}
emulator, executor, reference = ctypes.CDLL(None), rf.Executor("cuda"), rf.Executor("reference")
emulator.emulator_inject(b"spoiled capture")
for run in range({RUNS_TO_REPLAY + 1}):
    feed = {{"x": np.full(x.shape, run + 1)}}
    assert np.array_equal(executor.run(program, feed, z), reference.run(program, feed, z))
print(emulator.emulator_count(b"graphs built"))
"""
    done = python(code)
    assert done.stdout == "1\n", done.stderr
    assert "launched one by one" in done.stderr


@on_emulator
def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_and_an_older_one_is_refused() -> None:
    assert output_of(TRIPLE, REFLUENT_EMULATOR_ARCHITECTURE="190") == "6.0\n"
    refusal = python(TRIPLE, REFLUENT_EMULATOR_ARCHITECTURE="70").stderr
    assert "needs a GPU of compute capability 7.5 or more, and this one has 7.0" in refusal


def test_nvrtc_has_its_own_builtins_whoever_loaded_it(tmp_path: Path) -> None:
    maps = output_of(TRIPLE + "print(open('/proc/self/maps').read())").split()
    nvrtc, builtins = (Path(next(p for p in maps if name in p)) for name in ("/libnvrtc.so", "/libnvrtc-builtins"))
    (tmp_path / "libnvrtc.so.13").symlink_to(nvrtc)
    copy = shutil.copy(builtins, tmp_path / ".".join(builtins.name.split(".")[:4]))
    code = f"import ctypes; ctypes.CDLL('{tmp_path}/libnvrtc.so.13'){TRIPLE}print(open('/proc/self/maps').read())"
    words = output_of(code, XDG_CACHE_HOME=str(tmp_path)).split()
    assert words[0] == "6.0"
    assert {word for word in words if "libnvrtc-builtins" in word} == {str(copy)}


@on_emulator
def test_kernels_are_unloaded_some_time_after_their_last_plan() -> None:
    def run_new_kernel(number: int) -> tuple[rf.Executor, rf.Program, rf.Variable]:
        with rf.Program() as program:
            y = rf.data("x", [])
            for place in range(6):
                y = (rf.ceil if number >> place & 1 else rf.sin)(y)
        executor = rf.Executor("cuda")
        executor.run(program, {"x": 0}, y)
        return executor, program, y

    executor, program, y = run_new_kernel(0)
    for number in range(1, 34):
        run_new_kernel(number)
    loaded = emulator_count("programs loaded")
    for number in range(34, 37):
        run_new_kernel(number)
    assert emulator_count("programs loaded") <= loaded
    assert executor.run(program, {"x": 1e-5}, y) == pytest.approx(1e-5)


SUMS = """
import ctypes, os, pytest, refluent as rf
with rf.Program() as program:
    y = rf.all_reduce(rf.data("x", []))
emulator = ctypes.CDLL(None)
"""


@on_emulator
@ranks.needs_mpi
def test_two_ranks_on_one_gpu_are_refused_a_sum() -> None:
    code = f"""{SUMS}
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
with pytest.raises(rf.Error, match="ranks 0 and 1 have the same GPU"):
    rf.Executor("cuda").run(program, {{"x": 1}}, y)
print(emulator.emulator_count(b"collectives"), end="")
"""
    assert ranks.launch(2, sys.executable, "-c", code).stdout == "00"


@on_emulator
@ranks.needs_mpi
def test_ranks_that_each_see_one_gpu_of_their_own_may_sum() -> None:
    code = f"""{SUMS}
os.environ["CUDA_VISIBLE_DEVICES"] = str(rf.process_index())
print(rf.Executor("cuda").run(program, {{"x": 1}}, y), end="")
"""
    assert ranks.launch(2, sys.executable, "-c", code).stdout == "2.02.0"


@on_emulator
@ranks.needs_mpi
def test_a_rank_whose_sum_fails_does_not_leave_the_other_waiting() -> None:
    code = f"""{SUMS}
os.environ["REFLUENT_PATIENCE"] = "0.2"
executor = rf.Executor("cuda")
assert executor.run(program, {{"x": 1}}, y) == 2
fault, message = [(b"lost peer", "has not ended a sum in 2 s"), (b"network error", "NCCL failed")][rf.process_index()]
emulator.emulator_inject(fault)
for expected in (message, "an earlier all_reduce failed"):
    with pytest.raises(rf.Error, match=expected):
        executor.run(program, {{"x": 1}}, y)
print(executor.run(program, {{"x": 1}}, "x"), end="")
"""
    assert ranks.launch(2, sys.executable, "-c", code).stdout == "1.01.0"
