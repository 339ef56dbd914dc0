"""Every op and layer on the device, against the reference interpreter."""

import itertools
from collections.abc import Callable

import nn_cases
import numpy as np
import op_cases
import pytest
import refluent as rf
from device import DEVICE, RUNS_TO_REPLAY, Inputs, assert_agree, compare, thinned

RNG = np.random.default_rng(0)


def has_answer(case: op_cases.Case, values: list[np.ndarray]) -> bool:
    with rf.Program() as program:
        declare = Inputs()
        try:
            rf.Executor("reference").run(program, declare.feed, case(rf, *map(declare, values)))
        except rf.Error:
            return False
    return True


@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (3, "float64"), (0, "float64")])
def test_every_array_op(size: int, dtype: str) -> None:
    with np.errstate(over="ignore"):
        samples = [(case, case.sample(size, dtype)) for case in op_cases.CASES]
    samples = [sample for sample in samples if size > 0 or has_answer(*sample)]
    assert len(samples) > len(op_cases.CASES) // 2
    for batch in itertools.batched(samples, 100):
        with rf.Program() as program:
            declare = Inputs()
            fetch = [(case.expression, y) for case, values in batch for y in case(rf, *map(declare, values))]
        compare(program, declare.feed, fetch)


def test_every_layer_and_its_gradient() -> None:
    last_of_each = {case.function: case for case in nn_cases.CASES}
    for batch in itertools.batched(dict.fromkeys([*last_of_each.values(), *thinned(nn_cases.CASES)]), 50):
        fetch = []
        with rf.Program() as program:
            declare = Inputs()
            for case in batch:
                inputs = {key: declare(value) for key, value in case.feed().items()}
                results = case.call(getattr(rf.nn, case.function), inputs)
                if case.active and results[0].dtype == "float64":
                    results += rf.gradients(rf.sin(results[0]), [inputs[key] for key in case.active])
                fetch += [(str(case), result) for result in results]
        compare(program, declare.feed, fetch, tolerance=1e-10)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_ops_at_their_limits(dtype: str) -> None:
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 31, 32, 63, 64, limits.max], dtype)
    binary = "add subtract multiply floor_divide remainder pow maximum minimum bitwise_left_shift bitwise_right_shift"
    with rf.Program() as program:
        declare = Inputs()
        x, y = declare(values[:, None]), declare(values)
        fetch = [(name, getattr(rf, name)(x, y)) for name in binary.split()]
        fetch += [(name, getattr(rf, name)(y)) for name in ("negative", "abs", "sign", "cumulative_sum", "max", "min")]
        for kind in ("float32", "float64"):
            edges = np.array([np.nan, np.inf, -np.inf, limits.min, limits.max, -1.5, 1e30], kind)
            fetch.append((f"astype from {kind}", rf.astype(declare(edges), dtype)))
        fetch.append(("matmul", (x * y) @ (x + y)))
    compare(program, declare.feed, fetch)


@pytest.mark.parametrize(
    "build",
    [
        lambda x, axis: [rf.sum(x, axis=axis), rf.max(x, axis=axis), rf.any(x > 48, axis=axis)],
        lambda x, axis: [rf.argmax(x, axis=axis), rf.argmin(x, axis=axis)],
        lambda x, axis: [rf.cumulative_sum(x, axis=axis)],
        lambda x, axis: [sort(x, axis=axis, descending=axis == 0) for sort in (rf.sort, rf.argsort)],
    ],
    ids=["reductions", "searches", "sums", "sorts"],
)
def test_lines_that_warps_and_blocks_share(build: Callable[[rf.Variable, int], list[rf.Variable]]) -> None:
    """Whole numbers, so that every sum is exact and many elements tie."""
    fetch = []
    with rf.Program() as program:
        declare = Inputs()
        for shape in [(2, 4500), (1100, 3), (70, 130), (16400, 2)]:
            x = RNG.integers(-50, 50, shape).astype("float32")
            x[1, -2] = np.nan
            x = declare(x)
            fetch += [(f"axis {axis} of {shape}", y) for axis in (0, 1) for y in build(x, axis)]
    compare(program, declare.feed, fetch, runs=2, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_whole_array_is_searched_and_added_up_by_many_blocks(dtype: str) -> None:
    x = RNG.integers(-50, 50, 30_011).astype(dtype)
    x[[9000, 29_000]], x[[30_005, 30_010]] = 99, -99
    with rf.Program() as program:
        declare = Inputs()
        line, columns = declare(x), declare(x[1:].reshape(-1, 2))
        fetch = [(f.__name__, f(line)) for f in (rf.argmax, rf.argmin, rf.cumulative_sum, rf.sum)]
        fetch += [(f"{f.__name__} of columns", f(columns, axis=0)) for f in (rf.argmax, rf.cumulative_sum, rf.sum)]
    compare(program, declare.feed, fetch, runs=2, tolerance=0)


def test_many_duplicates_of_an_index() -> None:
    indices = RNG.choice([0, 1, 3, -1], (2, 1000), p=[0.01, 0.8, 0.03, 0.16])
    with rf.Program() as program:
        declare = Inputs()
        table, at = declare(RNG.integers(-9, 9, (2, 6, 3)).astype("float32")), declare(indices)
        updates = declare(RNG.integers(-9, 9, (2, 1000, 3)).astype("float32"))
        picked = rf.take_along_axis(table, at[:, :, None], axis=1)
        fetch = [("add", table[0].at[at[0]].add(updates[0])), ("set", table[0].at[at[0]].set(updates[0]))]
        fetch += [("scatter", rf.gradients(y * updates, table)[0]) for y in (picked, table[:, at[1]])]
    compare(program, declare.feed, fetch, runs=2, tolerance=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_arrays_are_loaded_in_runs_only_where_they_allow_it(dtype: str) -> None:
    with rf.Program() as program:
        declare = Inputs()
        x, row = declare(RNG.standard_normal((260, 264)).astype(dtype)), declare(np.arange(264, dtype=dtype))
        odd = declare(RNG.standard_normal((260, 263)).astype(dtype))
        fetch = [("whole", x * x), ("rows", x + row), ("columns", x > x[:, :1]), ("shifted", -x[:, 1:261])]
        fetch += [("odd strides", -odd[:, :256]), ("odd size", -x[:, :259])]
    compare(program, declare.feed, fetch, tolerance=0)


def test_a_region_of_many_reductions_fits_in_shared_memory() -> None:
    with rf.Program() as program:
        declare = Inputs()
        x = declare(RNG.standard_normal(2000))
        sums = []
        for _ in range(30):
            x = rf.sin(x)
            # Dropping the axis would end the region.
            sums.append(rf.sum(x, keepdims=True))
    compare(program, declare.feed, [("sum", total) for total in sums], runs=2, tolerance=1e-10)


def test_random_values_are_the_same_bits_as_on_the_cpu() -> None:
    with rf.Program(seed=5) as program:
        draw = lambda carries, _: (carries, [rf.random.uniform((7,))])  # noqa: E731
        fetch = [
            rf.random.uniform((1000,)),
            rf.random.uniform((1000,), dtype="float64"),
            rf.nn.dropout(rf.ones((1000,)), 0.5),
            rf.scan(draw, [], [], length=5)[1][0],
        ]
    device, cpu = rf.Executor(DEVICE), rf.Executor("cpu")
    seen = set()
    for _ in range(RUNS_TO_REPLAY):
        for got, want in zip(device.run(program, {}, fetch), cpu.run(program, {}, fetch), strict=True):
            assert_agree(got, want, tolerance=0)
            seen.add(got.tobytes())
    assert len(seen) == RUNS_TO_REPLAY * len(fetch)


def test_float32_keeps_its_digits_unless_tf32_is_allowed() -> None:
    """TF32 would round each factor to 1."""
    factor = np.float32(1 + 2**-13)
    with rf.Program() as program:
        declare = Inputs()
        matrix, image = declare(np.full((128, 128), factor)), declare(np.full((8, 32, 8, 8), factor))
        fetch = [matrix @ matrix / 128, rf.nn.conv2d(image, declare(np.full((32, 32, 3, 3), factor))) / 288]
    for allow_tf32, tolerance in [(False, 2e-5), (True, 1e-3)]:
        for result in rf.Executor(DEVICE, allow_tf32=allow_tf32).run(program, declare.feed, fetch):
            np.testing.assert_allclose(result, factor**2, rtol=tolerance)
