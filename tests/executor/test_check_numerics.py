"""`check_numerics` names the op that made the first NaN to reach a result, or to steer a loop or a branch."""

import inspect
import subprocess

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES


@pytest.fixture(params=DEVICES)
def run(request):
    return rf.Executor(request.param, check_numerics=True).run


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param


def here():
    return f"test_check_numerics.py:{inspect.stack()[1].lineno}"


def blame(run, *arguments):
    with pytest.raises(rf.Error) as caught:
        run(*arguments)
    return str(caught.value)


def test_it_gives_the_line_and_the_inputs_ranges(run, dtype):
    with rf.Program() as program:
        y, line = rf.log(rf.data("x", [3], dtype)), here()
        loss = rf.sum(rf.nn.softmax(rf.tanh(y)[None] @ rf.ones((3, 2), dtype=dtype)))
    message = blame(run, program, {"x": [2, -3, 1]}, loss)
    assert f"log at {line}" in message and "'x'" in message and "from -3 to 2" in message
    assert run(program, {"x": [2, 3, 1]}, loss) == pytest.approx(1)


def test_a_nan_that_reaches_no_result_is_passed_over(run, dtype):
    with rf.Program() as program:
        x = rf.data("x", [2], dtype)
        safe = rf.where(x > 0, rf.log(x), 0)
        faulty, line = rf.acos(x), here()
        results = [safe, *rf.gradients(safe, [x])], safe + faulty, rf.sum(rf.concat([rf.sqrt(x), faulty])[1:])
    assert np.isfinite(run(program, {"x": [-1, 2]}, results[0])).all()
    for result in results[1:]:
        assert f"acos at {line}" in blame(run, program, {"x": [-1, 2]}, result)


def test_the_earliest_of_several_is_blamed(run, dtype):
    with rf.Program() as program:
        x = rf.data("x", [], dtype)
        first = rf.log(x)
        second = rf.sqrt(x)
        results = [[second, first], second + first, first + second, rf.stack([second, first])]
    for result in results:
        assert "log at" in blame(run, program, {"x": -1}, result)


@pytest.mark.parametrize(
    "after",
    [rf.negative, rf.abs, rf.nn.relu, rf.erf, rf.max, rf.sort, rf.cumulative_sum, rf.nn.gelu, rf.sign, rf.floor]
    + [lambda x: x**2.5, lambda x: rf.astype(x, "float32"), lambda x: x % 2, lambda x: rf.nn.layer_norm(x, (2,))],
)
def test_later_ops_are_not_blamed_for_passing_it_on(run, dtype, after):
    with rf.Program() as program:
        result = after(rf.log(rf.data("x", [2], dtype)))
    assert "comes from log," in blame(run, program, {"x": [1, -1]}, result)


@pytest.mark.parametrize("recompute", [False, True])
def test_a_gradient_op_names_its_forward_op_and_its_iteration(run, recompute):
    with rf.Program() as program:
        w = rf.parameter("w", [], init=1.0)
        step, line = (lambda _, x: ([], [rf.square(rf.sqrt(w * x[0]))])), here()
        rf.append_backward(rf.scan(step, [], [rf.data("x", [None])], recompute=recompute)[1][0])
    for place in (2, 7, 10):
        message = blame(run, program, {"x": np.arange(11) != place}, "w@GRAD")
        assert f"the gradient of sqrt at {line}" in message and f"at loop iteration {place}." in message


def test_nested_loops_give_each_iteration(run):
    with rf.Program() as program:
        x = rf.data("x", [3])

        def count_down(_, slices):
            return [], rf.while_loop(lambda n, _: n > 0, lambda n, s: [n - 2, s + rf.sqrt(n - 2)], [slices[0], 0.0])

        total = rf.scan(count_down, [], [x], reverse=True)[1][1]
    assert "at loop iteration 0, inner iteration 2." in blame(run, program, {"x": [5, 4, 2]}, total)


def test_a_feed_or_a_stored_value_may_be_the_origin(run):
    with rf.Program() as program:
        y = rf.data("x", []) * rf.parameter("w", [])
    assert "the feed 'x'" in blame(run, program, {"x": np.nan}, y)
    scope = rf.Scope()
    scope["w"] = np.float32(np.nan)
    assert "the scope's value of 'w'" in blame(run, program, {"x": 1}, y, scope)


def test_a_nan_in_a_feed_is_seen_though_no_result_holds_it(run, dtype):
    with rf.Program() as program:
        x, unread = rf.data("x", [2, 2], dtype), rf.data("unread", [])
        count = rf.sum(x > 0)
    assert "element [1, 0] of the feed 'x'" in blame(run, program, {"x": [[1, 2], [np.nan, 3]]}, count)
    assert run(program, {"x": [[1, 2], [np.inf, -3]], unread: np.nan}, count) == 3


def test_it_names_the_element_that_reaches_the_result_and_its_value(run, dtype):
    with rf.Program() as program:
        x = rf.data("x", [2, 3], dtype)
        last_row = rf.sum(rf.log(x, name="scores")[1])
        shares = rf.nn.softmax(x * np.inf, axis=1, name="shares")
    assert "element [1, 2] of 'scores'" in blame(run, program, {"x": [[-1, 1, 1], [1, 1, -1]]}, last_row)
    assert "on the way to 'shares'" in blame(run, program, {"x": np.ones((2, 3))}, shares)


def branch_on(flag):
    return rf.cond(flag, lambda: [rf.asarray(1)], lambda: [rf.asarray(0)])[0]


# Each is given logarithms, of which the first two are fine and the last is NaN.
STEERED = {
    "branch": lambda y: branch_on(y[2] > 0),
    "negated": lambda y: branch_on(~(y[2] <= 0)),
    "all": lambda y: branch_on(rf.all(y >= 0)),
    "argmax": lambda y: branch_on(rf.argmax(y) == 0),
    "unsettled and": lambda y: branch_on((y[0] >= 0) & (y[2] > 0)),
    "length": lambda y: rf.scan(lambda c, _: ([c[0] + 1], []), [0], length=rf.astype(y[2], "int64"))[0][0],
    "first test": lambda y: rf.while_loop(lambda n: n < y[2], lambda n: [n + 1], [0])[0],
    "carried flag": lambda y: rf.while_loop(lambda go, _: go, lambda _, n: [y[n] >= 0, n + 1], [True, 0])[1],
    "slices": lambda y: rf.scan(lambda _, s: ([], [branch_on(s[0])]), [], [y > 0])[1][0],
    "call": lambda y: branch_on(rf.recompute(lambda x: [x[0] > 0], [y[2]])[0]),
    "endless": lambda y: rf.while_loop(lambda n: ~(n > y[2]), lambda n: [n + 1], [0])[0],
}
NOT_STEERED = {
    "isnan": lambda y: branch_on(rf.isnan(y[2])),
    "isfinite": lambda y: branch_on(rf.all(rf.isfinite(y))),
    "settled and": lambda y: branch_on(rf.isfinite(y[2]) & (y[2] > 0)),
    "settled or": lambda y: branch_on((y[0] >= 0) | (y[2] > 0)),
    "masked": lambda y: branch_on(rf.where(rf.isnan(y), False, y > 0)[2]),
    "another element": lambda y: branch_on((y > 0)[1]),
    "branch not taken": lambda y: rf.cond(rf.isnan(y[2]), lambda: [rf.asarray(0)], lambda: [branch_on(y[2] > 0)])[0],
    "only counted": lambda y: rf.sum(y > 0),
}


@pytest.mark.parametrize("case", STEERED)
def test_a_nan_that_only_steers_is_seen(run, dtype, case):
    with rf.Program() as program:
        result = STEERED[case](rf.log(rf.data("x", [None], dtype), name="y"))
    message = blame(run, program, {"x": [1, 2, -1]}, result)
    assert "comes from log," in message and "element [2] of 'y'" in message and "It steers" in message
    assert np.array_equal(*(go(program, {"x": [1, 2, 0.5]}, result) for go in (run, rf.Executor().run)))


@pytest.mark.parametrize("case", NOT_STEERED)
def test_one_that_is_tested_for_or_decides_nothing_is_passed_over(run, dtype, case):
    with rf.Program() as program:
        result = NOT_STEERED[case](rf.log(rf.data("x", [None], dtype)))
    assert run(program, {"x": [1, 2, -1]}, result) == rf.Executor().run(program, {"x": [1, 2, -1]}, result)


def test_a_solver_that_a_nan_ends_early_names_the_loop_and_keeps_the_state(run):
    with rf.Program() as program:
        steps = rf.parameter("steps", [], "int64")
        step = lambda error, n: [rf.sqrt(error - 3, name="error"), n + 1]  # noqa: E731
        (_, n), line = rf.while_loop(lambda error, _: error > 1e-6, step, [19.0, steps]), here()
        rf.assign(steps, n)
    scope = rf.Scope()
    scope["steps"] = np.int64(0)
    message = blame(run, program, {}, [], scope)
    assert "It is 'error'" in message and f"It steers while_loop at {line}, at loop iteration 2." in message
    assert scope["steps"] == 0


def test_a_nan_in_an_update_stops_the_run_and_keeps_the_state(run):
    with rf.Program() as program:
        w = rf.parameter("w", [], init=4.0)
        rf.optim.SGD(lr=1.0).minimize(rf.sqrt(w * rf.data("x", [])))
    scope = rf.Scope()
    run(program, {"x": 1}, [], scope)
    assert "sqrt at" in blame(run, program, {"x": -1}, [], scope)
    assert scope["w"] == 3.75


def test_the_command_line_stops_at_it(tmp_path):
    with rf.Program() as program:
        program.outputs, line = [rf.log(rf.data("x", []), name="y")], here()
    program.save(tmp_path / "log.pb")
    command = ["refluent", "run", tmp_path / "log.pb", "--feed", "x=-1"]
    assert subprocess.run(command, capture_output=True).returncode == 0
    done = subprocess.run([*command, "--check-numerics"], capture_output=True, text=True)
    assert done.returncode == 1 and f"log at {line}" in done.stderr
