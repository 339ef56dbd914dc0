"""jvp, and the custom gradients that have no forward form."""

import numpy as np
import pytest
import refluent as rf
from programs import evaluate


def test_jvp_takes_several_targets_and_inputs():
    def build(a, b):
        return rf.jvp([a * b, rf.sum(a), rf.floor(b), a * b], [a, b], [1.0, rf.asarray(10.0, dtype="float64")])

    assert [v.tolist() for v in evaluate(build, [1.0, 2.0], 3.0)] == [[13, 23], 2, 0, [13, 23]]


@pytest.mark.parametrize(("tangents", "message"), [([], "needs 1 tangents"), ([np.ones(3)], "does not broadcast")])
def test_jvp_refuses_tangents_that_do_not_fit(tangents, message):
    with pytest.raises(rf.GradientError, match=message):
        evaluate(lambda x: rf.jvp([x * x], [x], tangents), [1.0, 2.0])


def tripled(x, backward):
    return rf.custom_gradient(lambda a: [3 * a[0]], lambda _, y, g: [backward(g[0])], [x])[0]


@pytest.mark.parametrize(
    "backward",
    [
        lambda g: rf.stop_gradient(3 * g),
        lambda g: 3 * rf.sign(g),
        lambda g: rf.clip(3 * g, -1, 1),
        lambda g: g * g,
        lambda g: 3 * g + 1,
        lambda g: rf.full_like(g, 3),
        lambda g: rf.where(rf.data("other", []) > 0, 3 * g, 3),
        lambda g: rf.cond(rf.data("other", []) > 0, lambda: 3 * g, lambda: rf.data("other", [])),
        lambda g: rf.sum(rf.stack([g, rf.ones_like(g)])),
        lambda g: rf.scan(lambda c, _: ([c[0] + g], []), [rf.ones_like(g)], [], length=2)[0][0],
        lambda g: 1 / g,
        lambda g: rf.where(g > 0, g, 0),
        lambda g: rf.scan(lambda c, _: ([c[0] * c[1], g], []), [g, rf.ones_like(g)], [], length=2)[0][0],
    ],
)
def test_jvp_refuses_a_custom_gradient_that_is_not_linear(backward):
    with rf.Program() as program:
        x, other = rf.data("x", []), rf.data("other", [])
        y = rf.cond(x > 0, lambda: tripled(x, backward), lambda: x) * other
        before = str(program)
        with pytest.raises(rf.GradientError, match="test_forward_mode.py.* is not linear"):
            rf.jvp([y], [x], [other])
        assert str(program) == before
        [moved] = rf.jvp([y], [other], [1.0])
    assert rf.Executor().run(program, {"x": 2, "other": 5}, moved) == 6


def test_jvp_takes_a_linear_custom_gradient_with_a_loop():
    def backward(g):
        return rf.scan(lambda c, _: ([c[0] + g / 2], []), [rf.zeros_like(g)], [], length=6)[0][0]

    assert evaluate(lambda x: rf.jvp([tripled(x, backward)], [x], [2.0])[0], 1.0) == 6


@pytest.mark.parametrize(
    "backward",
    [
        lambda g: rf.where(rf.asarray(True), 3 * g, 0),
        lambda g: rf.sum(rf.pad(rf.stack([g, 2 * g]), 1)),
        lambda g: rf.zeros(2, dtype=g.dtype).at[1].add(g)[1] * 3,
        lambda g: rf.cond(rf.asarray(True), lambda: g / (1 / 3), lambda: rf.zeros_like(g)),
    ],
)
def test_jvp_takes_a_linear_custom_gradient_with_zeros(backward):
    assert evaluate(lambda x: rf.jvp([tripled(x, backward)], [x], [2.0])[0], 1.0) == pytest.approx(6)


def test_jvp_minds_only_the_arguments_that_move():
    def build(a, b):
        [y] = rf.custom_gradient(lambda v: [v[0] + v[1]], lambda v, _, g: [g[0], rf.sign(g[0])], [a, b])
        return rf.jvp([y], [a], [2.0])[0]

    assert evaluate(build, 1.0, 1.0) == 2


def test_a_custom_gradient_within_a_custom_gradient_counts_by_its_value():
    def reversed_slope(x, depth):
        def backward(_, y, g):
            return [reversed_slope(-g[0], depth - 1) if depth else -g[0]]

        return rf.custom_gradient(lambda a: [a[0]], backward, [x])[0]

    def build(x):
        y = reversed_slope(x, 1) ** 2
        return [*rf.gradients(y, [x]), *rf.jvp([y], [x], [1.0]), rf.jacobian(y, x)]

    assert evaluate(build, 3.0) == [-6, -6, -6]
