"""What the back end asks of the driver, which the emulator counts."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import ranks
import refluent as rf
from backends import BACKENDS
from device import RUNS_TO_REPLAY, assert_agree, emulator_count, on_emulator, python
from workloads import long_scan, wdsr

pytestmark = on_emulator
FIGURES = ["kernels launched", "library calls", "graphs built", "graphs launched", "allocations", "waits"]
FIGURES += ["bytes uploaded", "bytes downloaded", "transfers of pageable memory", "library calls in TF32"]


def cost(work: Callable[[], object]) -> dict[str, int]:
    """The figures that `work` changes."""
    before = {name: emulator_count(name) for name in FIGURES}
    work()
    return {name: change for name in FIGURES if (change := emulator_count(name) - before[name])}


def steady_cost(step: Callable[[], object]) -> dict[str, int]:
    for _ in range(RUNS_TO_REPLAY):
        step()
    return cost(step)


@pytest.mark.parametrize("work", [long_scan(9, 2, 4), wdsr(2, 6, 4, 1)], ids=["scan", "convolutions"])
def test_a_training_step_is_two_calls_and_moves_only_its_feeds_and_its_loss(work: object) -> None:
    step, _ = BACKENDS["refluent"](work, "cuda")
    fed = sum(array.nbytes for array in work.batch.values())
    calls = {"graphs launched": 1, "kernels launched": 1}  # One computes, and the other commits every update.
    assert steady_cost(step) == calls | {"waits": 2, "bytes uploaded": fed, "bytes downloaded": 4}


def test_cond_and_while_on_the_host_read_back_one_byte_for_each_choice() -> None:
    with rf.Program() as program:
        x = rf.data("x", [100])
        step = lambda i, y: [i + 1, rf.cond(i % 2 == 0, lambda: y / rf.sum(y), lambda: y + rf.max(y))]  # noqa: E731
        _, y = rf.while_loop(lambda i, y: i < rf.data("steps", [], "int64"), step, [rf.asarray(0), x])
        total = rf.sum(y)
    executor = rf.Executor("cuda", disabled_passes=["native"])
    figures = steady_cost(lambda: executor.run(program, {"x": np.ones(100), "steps": 6}, total))
    branches, loop_tests, result = 6, 7, 4
    assert figures["bytes downloaded"] == branches + loop_tests + result
    assert figures["waits"] == branches + loop_tests + 1
    assert figures.keys().isdisjoint(["allocations", "graphs built"])


@pytest.mark.parametrize("allow_tf32", [False, True])
def test_the_libraries_do_products_and_all_three_convolutions(allow_tf32: bool) -> None:
    with rf.Program() as program:
        x, w = rf.data("x", [2, 32, 8, 8]), rf.data("w", [32, 32, 3, 3])
        fetch = [x @ x, *rf.gradients(rf.nn.conv2d(x, w) ** 2, [x, w])]
    feed = {"x": np.ones(x.shape), "w": np.ones(w.shape)}
    figures = cost(lambda: rf.Executor("cuda", allow_tf32=allow_tf32).run(program, feed, fetch))
    assert figures["library calls"] == 4
    # cuDNN need not rank tensor cores first for every convolution.
    assert figures.get("library calls in TF32", 0) in (range(2, 5) if allow_tf32 else [0])


def test_memory_goes_with_its_executor_and_its_scope() -> None:
    before = emulator_count("bytes in use")
    step = BACKENDS["refluent"](long_scan(9, 2, 4), "cuda")[0]
    steady_cost(step)
    assert emulator_count("bytes in use") > before
    del step
    assert emulator_count("bytes in use") <= before


def test_kernels_are_cached_on_disk_and_a_bad_cache_only_costs_time(tmp_path: Path) -> None:
    code = """
import ctypes, refluent as rf
with rf.Program() as program:
    y = rf.data("x", []) * 3
print(rf.Executor("cuda").run(program, {"x": 2}, y), ctypes.CDLL(None).emulator_count(b"programs compiled"))
"""
    assert [python(code, XDG_CACHE_HOME=str(tmp_path)).stdout for _ in range(2)] == ["6.0 1\n", "6.0 0\n"]
    (file,) = (tmp_path / "refluent/kernels").iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert python(code, XDG_CACHE_HOME=str(tmp_path)).stdout == "6.0 1\n"
    assert python(code, XDG_CACHE_HOME=str(file)).stdout == "6.0 1\n"


def test_a_driver_with_no_gpu_is_an_error() -> None:
    assert "needs a GPU" in python("import refluent; refluent.Executor('cuda')", CUDA_VISIBLE_DEVICES="").stderr


@ranks.needs_mpi
def test_all_reduce_on_two_ranks() -> None:
    script = Path(ranks.__file__).with_name("on_ranks.py")
    assert ranks.launch(2, sys.executable, script).stdout.endswith("on 2 ranks\n")


@ranks.needs_mpi
def test_two_ranks_train_from_the_command_line_as_one_does_on_the_cpu(tmp_path: Path) -> None:
    with rf.Program() as program:
        w = rf.parameter("w", [3], "float64", init=0.1)
        rf.mean((rf.tanh(rf.data("x", [-1, 3], "float64") @ w) - 1) ** 2, name="loss")
    program.save(tmp_path / "model.pb")
    np.savez(tmp_path / "data.npz", x=np.random.default_rng(0).uniform(-1, 1, (21, 3)))
    command = ["refluent", "train", tmp_path / "model.pb", "--data", tmp_path / "data.npz", "--loss", "loss"]
    command += ["--lr", "0.1", "--batch-size", "4", "--epochs", "2"]
    weights = []
    for count, device in [(2, "cuda"), (None, "cpu")]:
        ranks.launch(count, *command, "--device", device, "--checkpoint", tmp_path / f"{device}.safetensors")
        scope = rf.Scope()
        scope.load(tmp_path / f"{device}.safetensors")
        weights.append(scope["w"])
    assert_agree(*weights, tolerance=1e-9)
    assert np.all(weights[0] != 0.1)


@ranks.needs_mpi
def test_a_rank_whose_kernel_failed_does_not_join_in_a_sum() -> None:
    code = """
import ctypes, pytest, refluent as rf
with rf.Program() as program:
    y = rf.all_reduce(rf.data("x", [2])[rf.data("at", [], "int64")])
executor = rf.Executor("cuda")
assert executor.run(program, {"x": [1, 2], "at": rf.process_index()}, y) == 3
with pytest.raises(rf.Error, match="index 5"):
    executor.run(program, {"x": [1, 2], "at": 5}, y)
print(ctypes.CDLL(None).emulator_count(b"collectives"), end="")
"""
    assert ranks.launch(2, sys.executable, "-c", code).stdout == "11"
