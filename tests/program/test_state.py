"""Parameters, their versions inside blocks, test clones, random counters and sizes that change."""

import numpy as np
import pytest
import refluent as rf
from programs import DEVICES, assert_close, const, evaluate_by_name, run, run_each, tower, weight


def test_a_parameters_gradient_is_the_sum_over_the_versions_read():
    with rf.Program() as program:
        w = weight("w", 2)

        def step(c, _):
            total = c[0] + w * w
            rf.assign(w, rf.stop_gradient(w + 1))
            return [total], []

        (total,), _ = rf.scan(step, [const(0)], [], length=3)
        fetch = [*tower(total + w**3, w, 2), w]
    assert_close(run(program, fetch), [4 + 9 + 16 + 125, 4 + 6 + 8 + 75, 6 + 30, 5])


def test_a_gradient_in_a_loop_uses_the_version_that_an_outer_op_read():
    with rf.Program() as program:
        w = weight("w", 3)
        loss = w * w
        rf.scan(lambda *_: rf.optim.SGD(lr=0.25).minimize(loss) and ([], []), [], [], length=2)
    assert_close(run(program, ["w"]), [0])


def test_an_optimizer_in_nested_blocks_steps_once_each_time_it_is_reached():
    with rf.Program() as program:
        w, optimizer = weight("w", 1), rf.optim.Adam(lr=0.1)

        def train():
            optimizer.minimize(w * w)

        def step(i):
            rf.scan(lambda _, s: (rf.cond(s[0] > 0, train, lambda: None) or [], []), [], [const([1, 0, 1])])
            return [i + 1]

        rf.while_loop(lambda i: i < rf.data("n", [], "int64"), step, [0])
    with rf.Program() as plain:
        rf.optim.Adam(lr=0.1).minimize(weight("w", 1) ** 2)
    steps = [w for (w,) in run_each(plain, ["w"], [{}] * 6)]
    assert_close(
        [w for (w,) in run_each(program, ["w"], [{"n": 2}, {"n": 0}, {"n": 1}])], [steps[3], steps[3], steps[5]]
    )


def test_updates_that_read_each_other_see_the_old_values():
    with rf.Program() as program:
        a, b, square = weight("a", np.arange(300)), weight("b", np.ones(300)), weight("square", [[1, 2], [3, 4]])
        new_a, new_b = b + 1, a[::-1] * 2
        rf.assign(a, new_a)
        rf.assign(b, new_b)
        rf.assign(square, square.T + square * 10)
    for device in DEVICES:
        scope = rf.Scope()
        rf.Executor(device).run(program, scope=scope)
        assert_close(
            [scope[k] for k in ("a", "b", "square")],
            [np.full(300, 2), np.arange(299, -1, -1) * 2, [[11, 23], [32, 44]]],
        )


def test_the_old_value_of_an_updated_parameter_can_be_fetched():
    with rf.Program() as program:
        w = weight("w", [1, 2])
        old = rf.identity(w)
        rf.assign(w, w * 2)
    assert_close(sum(run_each(program, [old], [{}, {}]), []), [[1, 2], [2, 4]])


@pytest.mark.parametrize("device", DEVICES)
def test_an_assign_of_the_wrong_size_fails_and_stores_nothing(device):
    with rf.Program() as program:
        rf.assign(weight("count", 0), 1)
        rf.assign(weight("w", [1, 2]), rf.data("x", [None], "float64"))
    scope = rf.Scope()
    with pytest.raises(rf.Error, match=r"(?s)'w'.*3"):
        rf.Executor(device).run(program, {"x": np.ones(3)}, scope=scope)
    assert not list(scope)


def test_an_update_goes_to_the_scope_that_holds_the_name():
    with rf.Program() as program:
        rf.optim.SGD(lr=0.25).minimize(weight("shared", 1) ** 2 + weight("own", 1) ** 2)
    parent = rf.Scope()
    parent["shared"] = 4.0
    child = parent.new_scope()
    rf.Executor().run(program, scope=child)
    assert (list(parent), parent["shared"], child["own"]) == (["shared"], 2, 0.5)


def test_a_stored_value_of_the_wrong_type_is_refused():
    with rf.Program() as program:
        w = rf.parameter("w", [2])
    scope = rf.Scope()
    scope["w"] = np.zeros(2, "float64")
    with pytest.raises(rf.Error, match=r"'w' is float32 \[2\].*float64 \[2\]"):
        rf.Executor().run(program, fetch=[w], scope=scope)


def test_a_test_clone_changes_mode_in_blocks_and_in_gradients():
    with rf.Program() as program:
        x = rf.data("x", [None, 1], "float64")
        mean, variance = weight("mean", [1], trainable=False), weight("variance", [4], trainable=False)

        def step(c, _):
            return [rf.nn.dropout(rf.nn.batch_norm(c[0], mean, variance, training=True, eps=0.0), 0.5)], []

        (y,), _ = rf.scan(step, [x], [], length=2)
        fetch = [y, *rf.gradients(y, [x]), mean]
    scope = rf.Scope()
    scope["mean"], scope["variance"] = np.array([1.0]), np.array([4.0])
    for device in DEVICES:
        got = rf.Executor(device).run(program.clone(for_test=True), {"x": [[7.0], [11.0]]}, fetch, scope)
        assert_close(got, [[[1], [2]], [[0.25], [0.25]], [1]])


def test_draws_advance_resume_and_ignore_the_test_clone(tmp_path):
    with rf.Program(seed=3) as program:
        noise = rf.random.uniform((4,))
    first, second, third = (values[0] for values in run_each(program, [noise], [{}] * 3))
    assert len({first.tobytes(), second.tobytes(), third.tobytes()}) == 3
    executor, scope, resumed = rf.Executor(), rf.Scope(), rf.Scope()
    executor.run(program, fetch=[noise], scope=scope)
    executor.run(program.clone(for_test=True), fetch=[noise], scope=scope)
    scope.save(tmp_path / "state.safetensors")
    resumed.load(tmp_path / "state.safetensors")
    assert_close(executor.run(program, fetch=[noise], scope=resumed), [second])


def test_initial_values_depend_on_the_seed_and_the_name_alone():
    def initial(seed, *names):
        with rf.Program(seed=seed) as program:
            parameters = [rf.parameter(name, [3, 3]) for name in names]
        return run(program, parameters[-1:])[0].tobytes()

    assert initial(1, "w") == initial(1, "u", "w")
    assert len({initial(1, "w"), initial(2, "w"), initial(1, "u")}) == 3


def test_a_static_rnn_takes_what_was_built_in_its_step_unless_it_depends_on_the_step():
    with rf.Program() as program:
        w, rnn = weight("w", 2), rf.StaticRNN()
        with rnn.step():
            x = rnn.step_input(const([1, 2]) * w)
            h = rnn.memory(init=w * w + 0 * rf.random.uniform((), dtype="float64"))
            with pytest.raises(rf.Error, match="depends on the step"):
                rnn.memory(init=x)
            rnn.update_memory(h, h * x)
            rnn.step_output(h * x)
        fetch = tower(rnn()[-1], w, 2)
    assert_close(run(program, fetch), [32, 64, 96])


def test_a_block_that_fails_to_build_leaves_the_program_usable():
    with rf.Program() as program:
        w = weight("w", 2)

        def broken(*_):
            rf.identity(rf.assign(w, 9), name="y")
            raise KeyError

        with pytest.raises(KeyError):
            rf.scan(broken, [], [], length=1)
        rf.multiply(w, w, name="y")
    assert_close(run(program, ["y", "w"]), [4, 2])


def test_sizes_may_change_from_step_to_step():
    def build(x):
        (total,), _ = rf.scan(lambda c, n: ([c[0] + rf.prod(x[: n[0]])], []), [const(0)], [rf.arange(4)])
        return tower(total, x, 2)

    assert_close(evaluate_by_name(build, x=[2.0, 3, 5]), [39, [19, 12, 6], [9, 8, 5]])


def test_sizes_that_do_not_fit_matter_only_in_a_block_that_runs():
    with rf.Program() as program:
        x, p = rf.data("x", [None], "float64"), rf.data("p", [], "bool")
        y = rf.cond(p, lambda: x + const([1, 2, 3]), lambda: x)
    assert_close(run(program, tower(y, x, 1), x=[1.0, 2], p=False), [[1, 2], [1, 1]])
    for device in DEVICES:
        with pytest.raises(rf.Error, match=r"add at test_state.py:\d+.*\[2\] and \[3\]"):
            rf.Executor(device).run(program, {"x": [1.0, 2], "p": True}, [y])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda c, n: ([rf.concat([c[0], c[0]])], [n[0]]), "keeps its type and size"),
        (lambda c, n: ([c[0][: n[0]]], [n[0]]), "keeps its type and size"),
        (lambda c, n: (c, [c[0][: n[0]]]), "cannot be stacked"),
    ],
)
def test_a_carry_or_an_output_that_changes_size_is_an_error(device, step, message):
    with rf.Program() as program:
        fetch = rf.scan(step, [rf.data("x", [None])], [rf.arange(3)])
    with pytest.raises(rf.Error, match=message):
        rf.Executor(device).run(program, {"x": [1, 2]}, fetch)


def test_a_loop_of_no_steps_knows_the_sizes_of_its_outputs():
    def build(xs, w):
        _, (ys,) = rf.scan(lambda _, s: ([], [s[0] @ w]), [], [xs])
        return ys, *rf.gradients(ys, [xs, w])

    got = evaluate_by_name(build, xs=np.zeros((0, 5, 2)), w=np.ones((2, 3)))
    assert_close(got, [np.zeros((0, 5, 3)), np.zeros((0, 5, 2)), np.zeros((2, 3))])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("inside", [False, True])
def test_a_loop_of_no_steps_knows_sizes_that_its_captured_values_decide(device, inside):
    with rf.Program() as program:
        xs, y = rf.data("xs", [None], "float64"), rf.data("y", [None], "float64")
        chosen = y[y > 0]
        (last,), (stack,) = rf.scan(lambda c, _: ([chosen[0]], [y[y > 0] if inside else chosen]), [y[0]], [xs])
        total = rf.sum(stack, axis=0) + chosen
        fetch = [last, stack, total, *rf.gradients(rf.sum(total * total), [y])]
    got = rf.Executor(device).run(program, {"xs": np.zeros(0), "y": np.array([-1.0, 1, 2, 3])}, fetch)
    assert_close(got, [-1, np.zeros((0, 3)), [1, 2, 3], [0, 2, 4, 6]])


def test_a_while_loop_collects_more_steps_than_it_first_has_room_for():
    def build(w, limit):
        _, (seen,) = rf.while_loop(
            lambda h: h < limit, lambda h: ([h + w], [h * const([1, 2])]), [const(0)], collect=True
        )
        return tower(seen, w, 1)

    assert_close(evaluate_by_name(build, w=1.0, limit=100.0), [np.arange(100)[:, None] * [1, 2], 3 * 4950])


def test_a_run_needs_only_the_feeds_that_it_uses():
    with rf.Program() as program:
        x, labels = rf.data("x", [None], "float64"), rf.data("labels", [None], "float64")
        (y, loss), _ = rf.scan(
            lambda c, s: ([c[0] + s[0] * weight("w", 2), c[1] + s[1] * c[0]], []), [const(0)] * 2, [x, labels]
        )
        rf.append_backward(loss)
    assert_close(run(program, [y], x=[1.0, 2]), [6])


def test_a_memory_may_start_in_the_unknown_shape_of_a_slice():
    def build(xs):
        rnn = rf.StaticRNN()
        with rnn.step():
            x = rnn.step_input(xs)
            h = rnn.memory(init=rf.ones_like(x))
            rnn.update_memory(h, h * x)
            rnn.step_output(h * x)
        return [rnn()]

    assert_close(evaluate_by_name(build, xs=[[1.0, 2, 3], [4, 5, 6]]), [[[1, 2, 3], [4, 10, 18]]])


@pytest.mark.parametrize("trainable", [False, True])
def test_two_declarations_must_agree_on_training(trainable):
    with rf.Program():
        w = weight("w", 1, trainable=trainable)
        with pytest.raises(rf.Error, match=r"'w'.*trainable"):
            weight("w", 1, trainable=not trainable)
        w.trainable = not trainable
        assert weight("w", 1, trainable=trainable) is w


def test_the_gradient_of_many_single_rows():
    def build(x):
        return rf.gradients([x[i] * i for i in [*range(150), 7, 149]], [x])

    assert_close(
        evaluate_by_name(build, x=np.ones(150)), [np.arange(150) * np.where(np.isin(range(150), [7, 149]), 2, 1)]
    )
