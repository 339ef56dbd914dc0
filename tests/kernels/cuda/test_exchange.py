"""Arrays that pass to and from another library on the GPU."""

import contextlib
import ctypes
from collections.abc import Iterator

import foreign
import numpy as np
import pytest
import refluent as rf
from device import RUNS_TO_REPLAY, assert_agree, emulator_count, on_cuda, on_emulator
from foreign import Tensor

pytestmark = on_cuda
X = np.arange(6, dtype="float32").reshape(2, 3)


@contextlib.contextmanager
def nothing_downloaded() -> Iterator[None]:
    """Only the emulator can tell."""
    is_emulated = hasattr(ctypes.CDLL(None), "emulator_count")
    before = is_emulated and emulator_count("bytes downloaded")
    yield
    assert not is_emulated or emulator_count("bytes downloaded") == before


def doubler(dtype: str = "float32") -> rf.Program:
    with rf.Program() as program:
        x = rf.data("x", [-1, 3], dtype)
        rf.identity(~x if dtype == "bool" else x + x, name="y")
    return program


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint32", "bool"])
@pytest.mark.parametrize("rows", [2, 0])
def test_feeds_and_results_stay_on_the_gpu(dtype: str, rows: int) -> None:
    """The feed is filled, and the result read, by work that nothing but the exchange waits for."""
    program, executor = doubler(dtype), rf.Executor("cuda")
    feeds = [(X[:rows] * run).astype(dtype) for run in range(RUNS_TO_REPLAY + 1)]
    with nothing_downloaded():
        results = [Tensor.cloned_from(executor.run(program, {"x": Tensor(x)}, "y", on_device=True)) for x in feeds]
    for x, result in zip(feeds, results):
        assert_agree(result.on_host(), ~x if dtype == "bool" else x + x)
    assert not foreign.loans


def test_a_result_is_not_written_over_while_its_reader_has_work_left() -> None:
    program, executor = doubler(), rf.Executor("cuda")
    results = [Tensor.cloned_from(executor.run(program, {"x": X + run}, "y", on_device=True)) for run in range(4)]
    executor.run(program, {"x": -X}, "y")
    for run, result in enumerate(results):
        assert_agree(result.on_host(), 2 * (X + run))


@on_emulator
def test_results_that_are_given_back_are_used_again() -> None:
    program, executor, x = doubler(), rf.Executor("cuda"), Tensor(X)

    def allocations() -> int:
        before = emulator_count("allocations")
        executor.run(program, {"x": x}, "y", on_device=True).__dlpack__()
        return emulator_count("allocations") - before

    assert [allocations() for _ in range(4)][1:] == [0, 0, 0]


def test_a_result_is_an_array_to_numpy_and_a_feed_to_any_executor() -> None:
    program, executor = doubler(), rf.Executor("cuda")
    y = executor.run(program, {"x": X}, "y", on_device=True)
    assert (type(y), y.shape, y.dtype, y.__dlpack_device__()) == (rf.DeviceArray, (2, 3), X.dtype, (foreign.CUDA, 0))
    assert_agree(np.asarray(y), 2 * X)
    assert_agree(np.from_dlpack(y, device="cpu"), 2 * X)
    for device in ("cuda", "cpu", "reference"):
        assert_agree(rf.Executor(device).run(program, {"x": y}, "y"), 4 * X)
    with pytest.raises(rf.Error, match="needs an executor of the device 'cuda'"):
        rf.Executor("cpu").run(program, {"x": X}, "y", on_device=True)


def test_a_feed_that_needs_converting_goes_through_the_host() -> None:
    program, executor = doubler(), rf.Executor("cuda")
    for x in (Tensor(X.astype("int64")), Tensor(X.astype("int8")), Tensor(X, is_transposed=True)):
        assert_agree(executor.run(program, {"x": x}, "y"), 2 * X)
    with pytest.raises(rf.Error, match="is fed an array of shape"):
        executor.run(program, {"x": Tensor(X.T)}, "y")


def test_a_feed_on_the_gpu_may_decide_sizes_hold_a_nan_and_be_interpreted() -> None:
    with rf.Program() as program:
        x, count = rf.data("x", [3]), rf.data("count", [], "int64")
        step = lambda i, y: [i + 1, y + rf.sum(rf.identity(rf.arange(i + 1), name="ragged"))]  # noqa: E731
        _, total = rf.while_loop(lambda i, _: i < count, step, [rf.asarray(0), rf.asarray(0)])
        filled = rf.broadcast_to(rf.log(x), (count, 3))
    feed, executor = {"x": Tensor(X[1]), "count": Tensor(np.array(2))}, rf.Executor("cuda", check_numerics=True)
    assert_agree(np.asarray(executor.run(program, feed, filled, on_device=True)), np.log(X[[1, 1]]))
    ragged, _, y = executor.run(program, feed, ["ragged", total, filled], on_device=True)
    assert [np.asarray(each).tolist() for each in ragged] == [[0], [0, 1]]
    assert_agree(np.asarray(y), np.log(X[[1, 1]]))
    with pytest.raises(rf.Error, match="NaN.*log"):
        executor.run(program, feed | {"x": Tensor(-X[1])}, filled, on_device=True)


def test_a_scope_takes_and_gives_copies_on_the_gpu() -> None:
    with rf.Program() as program:
        rf.optim.SGD(lr=0.25).minimize(rf.sum(rf.parameter("w", [2, 3]) ** 2))
    scope, given = rf.Scope(), Tensor(X)
    with nothing_downloaded():
        scope["w"] = given
        before = scope.on_device("w")
        rf.Executor("cuda").run(program, {}, [], scope)
        after = Tensor.cloned_from(scope.on_device("w"))
    for got, want in [(given.on_host(), X), (np.asarray(before), X), (after.on_host(), X / 2), (scope["w"], X / 2)]:
        assert_agree(got, want)
    with pytest.raises(rf.Error, match="no value named 'v'"):
        scope.on_device("v")
