"""Gradients through StaticRNN, scan, cond and while_loop. Expected values are closed forms."""

import numpy as np
import pytest
import refluent as rf
from support import DEVICE, check, const, evaluate, run, tower


def test_a_value_computed_outside_a_static_rnn_passes_its_gradient_on():
    def build(w, x):
        y = w * x
        rnn = rf.StaticRNN()
        with rnn.step():
            rnn.step_input(const([0, 0, 0]))  # sets the length and nothing else
            h = rnn.memory(init=const(0))
            new_h = 2 * h + y
            rnn.update_memory(h, new_h)
            rnn.step_output(new_h)
        loss = rnn()[-1]
        return loss, *rf.gradients(loss, [w, x])

    check(evaluate(build, w=3.0, x=2.0), [42, 14, 21])


@pytest.mark.parametrize("with_x", [False, True])
def test_a_constant_initial_carry_does_not_hide_earlier_steps(with_x):
    def build(a, x):
        (h,), _ = rf.scan(lambda c, xs: ([a * c[0] + xs[0]], []), [const(0)], [x])
        return rf.gradients(h, [a, x] if with_x else [a])

    check(evaluate(build, a=2.0, x=[1.0, 2.0, 3.0]), [6, [4, 2, 1]] if with_x else [6])


def test_a_gradient_that_needs_several_steps_to_reach_the_output():
    def build(w):
        (_, _, c), _ = rf.scan(lambda c, _: ([w * w, c[0], c[1]], []), [const(0)] * 3, [], length=3)
        return tower(c, w, 2)

    check(evaluate(build, w=3.0), [9, 6, 2])


def test_nested_loops_capture_from_every_level():
    def build(w):
        def outer(c, a):
            return rf.scan(lambda s, b: ([s[0] + a[0] * b[0] * w * w], []), c, [const([1, 2, 3])])

        (total,), _ = rf.scan(outer, [const(0)], [const([1, 2])])
        return tower(total, w, 3)

    check(evaluate(build, w=2.0), [72, 72, 36, 0])


def test_fourth_order_through_a_scan():
    def build(x):
        (h,), _ = rf.scan(lambda c, _: ([c[0] * c[0]], []), [x], [], length=3)
        return tower(h, x, 4)

    check(evaluate(build, x=1.0), [1, 8, 56, 336, 1680])


def test_one_program_takes_any_sequence_length_including_none():
    with rf.Program() as program:
        x, h0 = rf.data("x", [-1], "float64"), rf.data("h0", [], "float64")
        (h,), _ = rf.scan(lambda c, xs: ([c[0] * xs[0]], []), [h0], [x])
        fetch = [h, *rf.gradients(h, [h0, x])]
    check(run(program, fetch, x=np.array([2.0, 3.0]), h0=5.0), [30, 6, [15, 10]])
    check(run(program, fetch, x=np.zeros(0), h0=5.0), [5, 1, np.zeros(0)])


def test_stop_gradient_inside_a_loop():
    def build(w):
        (h,), _ = rf.scan(lambda c, _: ([w * rf.stop_gradient(c[0])], []), [const(1)], [], length=2)
        return tower(h, w, 1)

    check(evaluate(build, w=3.0), [9, 3])


def test_branches_that_did_not_run_contribute_nothing():
    with rf.Program() as program:
        a = rf.data("a", [], "float64")
        p, q, r = (rf.data(name, [], "bool") for name in "pqr")
        first = rf.cond(p, lambda: rf.cond(q, lambda: 2 * a * a, lambda: a**3), lambda: const(0))
        fetch = tower(first + rf.cond(r, lambda: 5 * a, lambda: const(0)), a, 2)[1:]
    executor, scope = rf.Executor(DEVICE), rf.Scope()
    for flags, want in [("110", [12, 4]), ("100", [27, 18]), ("001", [5, 0]), ("111", [17, 4]), ("000", [0, 0])]:
        feed = {name: flag == "1" for name, flag in zip("pqr", flags)}
        check(executor.run(program, feed=feed | {"a": 3.0}, fetch=fetch, scope=scope), want)


@pytest.mark.parametrize(("flag", "want"), [(True, 8), (False, 48)])
def test_a_gradient_taken_inside_a_branch_reaches_back_through_outer_ops(flag, want):
    def build(x, p):
        hidden = x * x
        return [
            rf.cond(p, lambda: rf.gradients(2 * hidden, [x])[0], lambda: rf.gradients(hidden**2 + 4 * hidden, [x])[0])
        ]

    check(evaluate(build, x=2.0, p=flag), [want])


def test_a_gradient_taken_inside_a_loop_can_be_differentiated_from_outside():
    def build(a, x0):
        def descend(c, _):
            (slope,) = rf.gradients(a * c[0] * c[0], [c[0]])
            return [c[0] - 0.25 * slope], [slope]

        (x,), (slopes,) = rf.scan(descend, [x0], [], length=2)
        return slopes, *rf.gradients(x, [x0, a])

    check(evaluate(build, a=1.0, x0=4.0), [[8, 4], 0.25, -2])


def test_while_loop_variables_that_feed_each_other():
    def build(x0, i0):
        x, _ = rf.while_loop(lambda x, i: i < 3.5, lambda x, i: [x * i, i + 1], [x0, i0])
        return x, *rf.gradients(x, [x0, i0])

    check(evaluate(build, x0=2.0, i0=1.0), [12, 6, 22])


def test_while_trip_count_changes_from_run_to_run_down_to_zero():
    with rf.Program() as program:
        h0, w = rf.data("h0", [], "float64"), rf.data("w", [], "float64")
        (h,) = rf.while_loop(lambda h: h < 10, lambda h: [w * h], [h0])
        fetch = [*tower(h, w, 3), *rf.gradients(h, [h0])]
    executor, scope = rf.Executor(DEVICE), rf.Scope()
    for start, want in [(3.0, [12, 12, 6, 0, 4]), (12.0, [12, 0, 0, 0, 1]), (1.0, [16, 32, 48, 48, 16])]:
        check(executor.run(program, feed={"h0": start, "w": 2.0}, fetch=fetch, scope=scope), want)


def test_a_while_inside_a_scan_runs_a_different_count_at_each_step():
    def build(w, limits):
        def step(c, xs):
            (h,) = rf.while_loop(lambda h: h < xs[0], lambda h: [w * h], [const(1)])
            return [c[0] + h], []

        (total,), _ = rf.scan(step, [const(0)], [limits])  # w**2 + 1 + w**3
        return tower(total, w, 3)

    check(evaluate(build, w=2.0, limits=[3.0, 0.0, 5.0]), [13, 16, 14, 6])


def test_dropout_draws_a_new_mask_at_each_step_and_reuses_it_going_back():
    def build(h0):
        def step(c, _):
            mask = rf.nn.dropout(rf.ones_like(c[0]), 0.5)
            return [c[0] * mask], [mask]

        (h,), (masks,) = rf.scan(step, [h0], [], length=3)
        dropped = rf.nn.dropout(h0, 0.5)
        return masks, h, rf.gradients(h, [h0])[0], dropped, rf.gradients(dropped, [h0])[0]

    masks, h, dh, dropped, d_dropped = evaluate(build, h0=np.ones(256))
    assert len({mask.tobytes() for mask in [*masks, dropped]}) == 4
    check([dh, d_dropped], [h, dropped])


def test_a_while_loop_collects_outputs_and_survives_a_file(tmp_path):
    with rf.Program() as program:
        w = rf.data("w", [], "float64")
        _, (hs,) = rf.while_loop(
            lambda h: h < 10, lambda h: ([w * h], [w * h]), [const(1)], max_iterations=4, collect=True
        )
        for name, value in zip(["hs", "first", "second"], tower(hs, w, 2)):
            rf.identity(value, name=name)
    program.save(tmp_path / "powers.pb")
    program = rf.Program.load(tmp_path / "powers.pb")
    check(run(program, ["hs", "first", "second"], w=3.0), [[3, 9, 27], 34, 20])
    check(run(program, ["hs", "first", "second"], w=1.0), [[1, 1, 1, 1], 10, 20])


def test_an_input_that_only_decides_when_to_stop_is_refused():
    with rf.Program():
        limit = rf.data("limit", [], "float64")
        (h,) = rf.while_loop(lambda h: h < limit, lambda h: [2 * h], [const(1)])
        with pytest.raises(rf.GradientError, match=r"(?s)limit.*less"):
            rf.gradients(h, [limit])


def test_an_optimizer_inside_a_branch_steps_only_when_the_branch_runs():
    with rf.Program() as program:

        def train():
            w = rf.parameter("w", [], "float64", init=1.0)
            rf.optim.SGD(lr=0.1, momentum=0.9).minimize(w * w / 2)
            return const(1)

        rf.cond(rf.data("p", [1], "bool"), train, lambda: const(0))
    scope = rf.Scope()
    check([run(program, ["w"], scope, p=np.array([p]))[0] for p in (True, False, True)], [0.9, 0.9, 0.72])


def test_batch_norm_inside_a_loop_updates_its_statistics_at_each_step():
    with rf.Program() as program:
        mean, var = (rf.parameter(k, [1], "float64", init=v, trainable=False) for k, v in [("mean", 0.0), ("var", 1.0)])
        batches = const([[[1], [3]], [[3], [5]]])
        rf.scan(lambda _, xs: ([], [rf.nn.batch_norm(xs[0], mean, var, training=True, momentum=0.5)]), [], [batches])
    check(run(program, ["mean", "var"]), [[2.5], [1.75]])
