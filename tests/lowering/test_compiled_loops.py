"""What holds inside a loop that has become machine code."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest
import refluent as rf
from programs import assert_close, declare, evaluate

WAYS = [{}, {"disabled_passes": ["native"]}, {"device": "reference"}]


def over(function, *stacks):
    """The function's results for each slice, from a loop that no pass can move it out of."""

    def step(carries, slices):
        results = function(*(rf.where(carries[0], x, x * 0) for x in slices))
        return [rf.all(results[0] == results[0])], list(results)

    return rf.scan(step, [rf.asarray(True)], stacks)[1]


def calls_by_line(program, feed, fetch):
    table = str(rf.profile(program, feed, fetch, steps=1)).split("\n\n")[2]
    return {source: (float(share), float(calls)) for share, calls, source in re.findall(r"(\S+)% +(\S+)  (.*)", table)}


def errors_of(build, *values):
    """The message is the same however the program runs."""
    with rf.Program() as program:
        inputs, feed = declare(values)
        fetch = build(*inputs)
    messages = set()
    for options in WAYS:
        with pytest.raises(rf.Error) as error:
            rf.Executor(**options).run(program, feed, fetch)
        messages.add(str(error.value))
    (message,) = messages
    return message


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
@pytest.mark.parametrize("use", [lambda x, i: x + x[i], lambda x, i: x.at[i].set(1.0), lambda x, i: x.at[i].add(x[0])])
def test_an_index_out_of_range_is_an_error_with_its_line(index, use):
    def build(x, indices):
        return rf.scan(lambda carries, slices: ([use(carries[0], slices[0])], []), [x], [indices])[0]

    message = errors_of(build, np.ones(4), np.array([0, -4, 3, index, 1]))
    assert f"test_compiled_loops.py:{use.__code__.co_firstlineno}" in message and f"index {index} " in message


def test_a_check_fails_with_its_message():
    def build(x):
        return rf.while_loop(lambda x: x[0] < 9, lambda x: [rf.check(x + 1, x < 5, "too large")], [x])

    assert "too large" in errors_of(build, np.arange(3.0))


@pytest.mark.parametrize(
    ("function", "matrix", "words"),
    [
        (lambda a: rf.linalg.solve(a, a), [[1, 2], [2, 4]], "pivot 1 is zero"),
        (rf.linalg.cholesky, [[1, 2], [2, 1]], "leading 2 x 2"),
        (rf.linalg.cholesky, [[np.inf, 0], [0, 1]], "an infinity"),
        (rf.linalg.cholesky, [[-np.inf, 0], [0, 1]], "an infinity"),
        (rf.linalg.cholesky, [[[1]], [[-1]]], "number 1 of the 2"),
        (lambda a: rf.linalg.eigh(a)[0], [[np.nan, 0], [0, 1]], "a NaN"),
    ],
)
def test_a_factorisation_fails_as_it_does_outside(function, matrix, words):
    assert words in errors_of(lambda stack: over(lambda a: [function(a)], stack), np.array([matrix] * 2, float))


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (5, 5), (2, 3, 3), (12, 12)])
def test_small_matrices_agree_with_lapack(shape):
    def function(a, b):
        triangles = [rf.linalg.solve_triangular(a, b, upper=upper) for upper in (False, True)]
        results = [rf.linalg.solve(a, b), *triangles, rf.linalg.cholesky(a @ a.mT), *rf.linalg.slogdet(a)]
        slopes = rf.gradients(sum(rf.sum(rf.sin(result)) for result in results[:4]), [a, b])
        return [*results, *rf.linalg.lu(a), *rf.linalg.lu(b), *rf.linalg.lu(b.mT), *slopes]

    numbers = np.random.default_rng(0)
    a = numbers.uniform(0.5, 1, (6, *shape)) + 4 * np.eye(shape[-1])[numbers.permutation(shape[-1])]
    b = numbers.normal(size=(6, *shape[:-1], 2))
    results = [evaluate(lambda a, b: over(function, a, b), a, b, device=device) for device in ("cpu", "reference")]
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-9 * np.abs(want).max())


def test_a_singular_matrix_has_factors_and_a_determinant():
    stack = np.array([[[0.0, 1, 2], [0, 3, 4], [0, 5, 7]], np.zeros((3, 3))])
    assert_close(evaluate(lambda x: over(lambda a: [rf.linalg.det(a)], x), stack), [np.zeros(2)])


@pytest.mark.parametrize("nested", [False, True])
def test_a_signal_stops_a_loop_that_would_never_end(nested):
    def endless(x):
        def short(x):
            return rf.while_loop(lambda i, x: i < 3, lambda i, x: [i + 1, rf.cos(x)], [0, x])[1]

        return rf.while_loop(lambda x: x < 2, lambda x: [short(x) if nested else x * 0.5], [x])

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            evaluate(endless, 1.0)
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_check_numerics_names_the_op():
    with rf.Program() as program:
        [last], _ = rf.scan(
            lambda carries, _: ([rf.log(carries[0]) + 0.5], []), [rf.data("x", [], "float64")], length=9
        )
    with pytest.raises(rf.Error, match=r"log at test_compiled_loops\.py:\d+"):
        rf.Executor(check_numerics=True).run(program, {"x": 2.0}, last)


def pendulum(length):
    with rf.Program() as program:
        pushes, rate = rf.data("pushes", [length, 3], "float64"), rf.data("rate", [], "float64")

        def step(carries, slices):
            pull = rf.sin(rf.tanh(rf.exp(carries[0] * rate)))
            moved = carries[0] + slices[0]
            return [moved - pull], []

        [last], _ = rf.scan(step, [rf.zeros([3], dtype="float64")], [pushes])
        return program, [last, *rf.gradients(rf.sum(last), [rate])]


def test_results_repeat_bit_for_bit_whichever_lengths_came_before():
    program, fetch = pendulum(None)
    used = rf.Executor()
    for length in 50, 3, 0, 1, 77, 50:
        feed = {"pushes": np.random.default_rng(length).normal(size=(length, 3)), "rate": 0.1}
        got = used.run(program, feed, fetch)
        assert [x.tobytes() for x in got] == [x.tobytes() for x in rf.Executor().run(program, feed, fetch)]
        assert_close(got, rf.Executor("reference").run(program, feed, fetch))


def has_native_code():
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        return " avx2" in file.read()


@pytest.mark.skipif(not has_native_code(), reason="the processor has no AVX2")
def test_a_loop_is_one_call_whose_time_is_shared_among_its_lines():
    program, fetch = pendulum(5000)
    lines = calls_by_line(program, {"pushes": np.zeros((5000, 3)), "rate": 0.1}, fetch[:1])
    assert {calls for _, calls in lines.values()} == {1}
    share = {source.split()[0]: share for source, (share, _) in lines.items()}
    assert min(share["sin"], share["tanh"], share["exp"]) > 3 * share["add"] > 0


def test_a_long_while_loop_grows_its_stacks():
    def build(x, limit):
        [_, last] = rf.while_loop(lambda i, y: i < limit, lambda i, y: [i + 1, y + 1e-4 * rf.sin(y)], [0, x])
        return [last, *rf.gradients(rf.sum(last), [x])]

    for limit in 0, 1, 17, 5000:
        assert_close(*(evaluate(build, np.arange(3.0), limit, device=device) for device in ("cpu", "reference")))


REFUSED = """
import ctypes, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))) != 0:
    sys.exit(77)
import refluent as rf
print(rf.jit(lambda x: rf.while_loop(lambda x: x < 100, lambda x: [x * 3], [x])[0])(1.0))
"""


def test_where_the_system_refuses_generated_code_the_interpreter_runs():
    result = subprocess.run([sys.executable, "-c", REFUSED], capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip("this kernel cannot refuse it")
    assert result.stdout == "243.0\n", result.stderr


def test_a_branch_does_not_see_the_copy_that_the_other_made():
    def build(x, outer, inner):
        def step(carries, flags):
            y = carries[0] + 1
            return [
                rf.cond(flags[0], lambda: rf.cond(flags[1], lambda: y.at[0].set(7.0), lambda: y), lambda: y * 2)
            ], []

        return rf.scan(step, [x], [outer, inner])[0]

    assert_close(evaluate(build, np.arange(3.0), [False, True, False], [True] * 3), [np.array([16.0, 12, 16])])


@pytest.mark.parametrize("size", [3, 40])
def test_a_sum_of_negative_zeros_is_zero(size):
    results = evaluate(lambda x: over(lambda row: [rf.sum(row), row @ rf.ones_like(row)], x), np.full((2, size), -0.0))
    assert not np.signbit(results).any()


def test_large_carries_that_only_change_places_are_not_written_out():
    with rf.Program() as program:
        carries, feed = declare([np.zeros(65536), np.ones(65536)])
        last, _ = rf.scan(lambda carries, _: (carries[::-1], []), carries, length=5)
    assert max(calls for _, calls in calls_by_line(program, feed, last).values()) >= 5


def test_the_stacks_of_long_inner_loops_share_memory():
    def build(pairs):
        def step(carries, _):
            for _ in range(pairs):
                _, rows = rf.scan(lambda inner, _: ([rf.sin(inner[0])], inner), carries, length=100_000)
                carries, _ = rf.scan(lambda inner, row: ([inner[0] * row[0] + 1], []), carries, rows, reverse=True)
            return carries, []

        with rf.Program() as program:
            return program, {}, rf.scan(step, [rf.ones([4], dtype="float64")], length=2)[0]

    assert rf.profile(*build(6), steps=1).peak_bytes < 1.5 * rf.profile(*build(1), steps=1).peak_bytes


@pytest.mark.parametrize("in_branch", [False, True])
def test_products_in_a_loop_over_matrices_whose_rows_alternate(in_branch):
    def attend(memory, query):
        keys = rf.permute_dims(memory, (1, 0, 2))

        def step(i, query):
            def following():
                return rf.tanh(query @ keys.mT / 50) @ keys

            return rf.func.cond(i != 1, following, lambda: query) if in_branch else following()

        return rf.func.fori_loop(0, 3, step, query).sum()

    draw = np.random.default_rng(0)
    arguments = draw.normal(size=(40, 16, 64)), draw.normal(size=(16, 1, 64))
    got, want = (rf.jit(rf.grad(attend, (0, 1)), device=device)(*arguments) for device in ("cpu", "reference"))
    for a, b in zip(got, want):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((2,), 0), ((7,), 0), ((3, 8), 1), ((5, 3), 0), ((2, 0), 1)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "bool"])
def test_a_short_sort_in_a_loop_is_stable_with_nan_greatest(dtype, shape, axis, descending):
    def sort_each(xs):
        def step(_, x):
            return None, [order(x, axis=axis, descending=descending) for order in (rf.sort, rf.argsort)]

        return rf.func.scan(step, None, xs)[1]

    choices = [-0.0, 0, 1, -2] + [np.nan, np.inf] * dtype.startswith("float")
    xs = np.random.default_rng(0).choice(choices, (40, *shape)).astype(dtype)
    got, want = (rf.jit(sort_each, device=device)(xs) for device in ("cpu", "reference"))
    assert [x.tobytes() for x in got] == [x.tobytes() for x in want]
