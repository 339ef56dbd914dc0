"""What a loop hoists, its limit, and the lists that its body is given."""

import warnings

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES, assert_close, evaluate, run, weight


def test_a_value_that_starts_a_memory_still_sees_the_steps_assignments():
    with rf.Program() as program:
        w, rnn = weight("w", 1.0, trainable=False), rf.StaticRNN()
        with rnn.step():
            ramp = w * rf.arange(3)
            item, doubled = rnn.step_input(ramp), rf.cond(w > 0, lambda: w * 2, lambda: w)
            memory = rnn.memory(init=doubled)
            rnn.update_memory(memory, memory)
            for output in (doubled, memory, ramp[2], item):
                rnn.step_output(output)
            rf.assign(w, w + 1)
    assert_close(run(program, rnn()), [[2, 4, 6], [2, 2, 2], [2, 4, 6], [0, 1, 2]])


def test_an_initial_value_that_no_step_changes_can_be_used_after_the_loop():
    with rf.Program() as program:
        w, rnn = weight("w", 1.0), rf.StaticRNN()
        with rnn.step():
            item = rnn.step_input(rf.data("x", [None, None], "float64"))
            start = w * rf.ones_like(item)
            memory = rnn.memory(init=start)
            rnn.update_memory(memory, memory * item)
            rnn.step_output(memory)
        fetch = rf.gradients(rnn(), [start, w])
    assert_close(run(program, fetch, x=[[2.0, 3], [5, 7]]), [[3, 4], 7])


def powers(x, limit):
    """Multiplies by x until the product reaches 20, beside a carry that the condition does not read."""
    return rf.while_loop(lambda y, z: y < 20, lambda y, z: [y * x, z + x], [x, x], max_iterations=limit, strict=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pick", [lambda x, y, z: y, lambda x, y, z: z, lambda x, y, z: rf.gradients(z, x)[0]])
def test_a_strict_loop_fails_if_its_limit_ends_it(pick, device):
    def result(x, limit):
        return evaluate(lambda x: pick(x, *powers(x, limit)), x, device=device)

    assert result(2.0, 4) == result(2.0, None)
    assert result(30.0, 0) == result(30.0, None)
    for limit in (0, 3):
        with pytest.raises(rf.Error, match=rf"while_loop at test_loops.py:\d+.*max_iterations, which is {limit},"):
            result(2.0, limit)


def test_a_strict_loops_limit_may_be_a_variable():
    assert evaluate(powers, 2.0, 4) == [32, 10]
    with pytest.raises(rf.Error, match="max_iterations"):
        evaluate(powers, 2.0, 3)


@pytest.mark.parametrize("mistake", [lambda c, x: 2 * c, lambda c, x: x * 2, lambda c, x: c + x])
def test_a_scans_lists_are_not_mistaken_for_values(mistake):
    with rf.Program(), pytest.warns(UserWarning, match=r"test_loops.py:\d+.* list"):
        rf.scan(lambda carry, x: (x, mistake(carry, x)), 0.0, rf.data("x", [3]))


def test_a_scans_lists_can_be_joined_and_be_operands():
    def build(x):
        return rf.scan(lambda c, s: (s, c + s + [(c * s[0])[0]]), [1.0], [x])[1]

    with warnings.catch_warnings(action="error"):
        assert_close(evaluate(build, np.array([2.0, 3])), [[1, 2], [2, 3], [2, 6]])


@pytest.mark.parametrize("rows", [2, 0])
def test_the_gradient_of_a_while_loop_that_captures_a_product(rows):
    def build(x, w, start):
        product = x @ w
        [h] = rf.while_loop(lambda h, n: n < 4, lambda h, n: [h @ product, n + 1], [start, rf.asarray(0)])[:1]
        return rf.gradients(h, [start])

    values = np.ones((2, 2)), np.ones((2, 2)), np.ones((rows, 2))
    np.testing.assert_array_equal(evaluate(build, *values)[0], np.full((rows, 2), 256.0), strict=True)
