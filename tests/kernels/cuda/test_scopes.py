"""State that lies on the device, and runs that fail."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
from device import DEVICE, RUNS_TO_REPLAY, assert_agree, on_cuda

FEED = {"at": np.array([0, 2, 2]), "scale": 1.0}


def trainer() -> rf.Program:
    with rf.Program() as program:
        w = rf.parameter("w", [3], "float64", init=np.array([1.0, 2.0, 3.0]))
        picked = rf.take(w, rf.data("at", [3], "int64"), axis=0)
        loss = rf.sum(picked**2 * rf.log(1 + rf.data("scale", [], "float64")), name="loss")
        rf.optim.Adam(lr=0.1).minimize(loss)
    return program


def trained(*devices: str) -> rf.Scope:
    """A scope after one step on each of the devices."""
    program, scope, executors = trainer(), rf.Scope(), {name: rf.Executor(name) for name in devices}
    for name in devices:
        executors[name].run(program, FEED, [], scope)
    return scope


def test_devices_take_turns_on_one_scope() -> None:
    turns = [DEVICE, DEVICE, "cpu", DEVICE, "reference", *[DEVICE] * RUNS_TO_REPLAY, "cpu", DEVICE]
    assert_agree(trained(*turns)["w"], trained(*["reference"] * len(turns))["w"])


def test_reading_and_setting_a_value_between_runs(tmp_path: Path) -> None:
    def history(device: str) -> np.ndarray:
        program, executor, scope, values = trainer(), rf.Executor(device), rf.Scope(), []
        for step in range(12):
            executor.run(program, FEED, [], scope.new_scope() if step > 0 else scope)
            values.append(scope["w"])
            if step == 4:
                scope.save(tmp_path / "state")
            elif step == 6:
                scope["w"] = -scope["w"]
            elif step == 9:
                scope.load(tmp_path / "state")
        return np.stack(values)

    assert_agree(history(DEVICE), history("reference"))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"at": np.array([0, 7, -9])}, r"test_scopes.py:\d+.*index 7 is out of range"), ({"scale": -2.0}, "NaN.*log")],
)
def test_a_failed_replay_changes_nothing_and_the_next_run_works(change: dict[str, object], message: str) -> None:
    program, executor, scope = trainer(), rf.Executor(DEVICE, check_numerics="scale" in change), rf.Scope()
    for _ in range(RUNS_TO_REPLAY):
        executor.run(program, FEED, "loss", scope)
    with pytest.raises(rf.Error, match=message):
        executor.run(program, FEED | change, "loss", scope)
    executor.run(program, FEED, "loss", scope)
    assert_agree(scope["w"], trained(*["reference"] * (RUNS_TO_REPLAY + 1))["w"])


def test_a_failure_ends_a_loop_that_would_never_end() -> None:
    with rf.Program() as program:
        table = rf.data("table", [5])
        fetch = rf.while_loop(lambda i, x: x >= 0, lambda i, x: [i + 1, x + table[i]], [rf.asarray(0), rf.zeros(())])
    with pytest.raises(rf.Error, match="index 5 is out of range"):
        rf.Executor(DEVICE).run(program, {"table": np.ones(5)}, fetch)


@on_cuda
def test_exhausted_memory_is_an_error_that_changes_nothing() -> None:
    with trainer() as program:
        sums = rf.cumulative_sum(rf.broadcast_to(program.var("scale"), (2**20, 2**17)), axis=0)
    executor, scope = rf.Executor(DEVICE), trained(DEVICE)
    with pytest.raises(rf.Error, match="out of memory"):
        executor.run(program, FEED, sums, scope)
    executor.run(program, FEED, "loss", scope)
    assert_agree(scope["w"], trained("reference", "reference")["w"])


def test_arrays_larger_than_the_pinned_memory_come_back_whole() -> None:
    x = np.arange(2_500_003)
    with rf.Program() as program:
        fetch = rf.flip(rf.data("x", x.shape, "int64"))
    assert_agree(rf.Executor(DEVICE).run(program, {"x": x}, fetch), x[::-1])


def test_threads_train_one_scope_with_an_executor_each() -> None:
    program, scope = trainer(), trained(DEVICE)

    def train(executor: rf.Executor) -> None:
        for _ in range(10):
            executor.run(program, FEED, [], scope)
            assert scope["w"][1] == 2

    with ThreadPoolExecutor() as pool:
        list(pool.map(train, [rf.Executor(DEVICE) for _ in range(3)]))
    assert_agree(scope["w"], trained(*["reference"] * 31)["w"])


def test_the_command_line_trains_on_the_device(tmp_path: Path) -> None:
    trainer().save(tmp_path / "train.pb")
    feeds = ["--feed", "at=[0,2,2]", "--feed", "scale=1"]
    command = ["refluent", "run", "train.pb", "--device", DEVICE, "--steps", "6", *feeds, "--fetch", "w"]
    subprocess.run([*command, "--out", "w.npy"], cwd=tmp_path, check=True)
    assert_agree(np.load(tmp_path / "w.npy"), trained(*["reference"] * 6)["w"])
