"""Fetching values, and their gradients, from inside loops and branches."""

import re
import subprocess

import numpy as np
import pytest
import refluent as rf
from numpy.testing import assert_allclose, assert_array_equal
from programs import DEVICES
from random_programs import random_program


@pytest.fixture(params=DEVICES)
def run(request):
    return rf.Executor(request.param).run


def weight(value=0.5):
    return rf.parameter("w", [], "float64", init=value)


def one():
    return rf.ones((), dtype="float64")


def recurrence(w, xs, **options):
    """The last of h = tanh(w * h + x)."""
    return rf.scan(lambda h, x: ([rf.tanh(w * h[0] + x[0], name="h")], []), [one()], [xs], **options)[0][0]


def recurrence_by_hand(w, xs):
    hs = []
    for x in xs:
        hs.append(np.tanh(w * (hs[-1] if hs else 1) + x))
    return np.array(hs), np.array([np.prod([w * (1 - h * h) for h in hs[t + 1 :]]) for t in range(len(xs))])


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 7])
@pytest.mark.parametrize("known", [False, True])
def test_a_value_and_its_gradient_come_stacked_in_the_order_of_the_sequence(run, steps, known, reverse, recompute):
    xs = np.linspace(-1, 1, steps)
    with rf.Program() as program:
        x = rf.data("x", [steps if known else None], "float64")
        w = weight()
        rf.append_backward(w + recurrence(w, x, reverse=reverse, recompute=recompute))
    order = slice(None, None, -1 if reverse else 1)
    for got, want in zip(run(program, {"x": xs}, ["h", "h@GRAD"]), recurrence_by_hand(0.5, xs[order])):
        assert_allclose(got, want[order], strict=True)


@pytest.mark.parametrize("recompute", [False, True])
def test_a_static_rnn_shows_its_memory_and_its_slices(run, recompute):
    with rf.Program() as program:
        rnn, w = rf.StaticRNN(recompute=recompute), weight(2.0)
        with rnn.step():
            x, h = rnn.step_input(rf.data("x", [3], "float64")), rnn.memory(init=one())
            rnn.update_memory(h, w * h + x)
            rnn.step_output(h)
        rf.optim.SGD(lr=1.0).minimize(rf.sum(rnn()))
    got = run(program, {"x": [1, 2, 3]}, [x, h, f"{x.name}@GRAD", f"{h.name}@GRAD", w])
    assert [value.tolist() for value in got] == [[1, 2, 3], [1, 3, 8], [3, 1, 0], [7, 3, 1], 2 - 6]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("limit", [0, 20])
def test_a_while_loop_stacks_the_steps_that_it_took(run, limit, recompute):
    with rf.Program() as program:
        w = weight(2.0)
        [last] = rf.while_loop(lambda x: x < limit, lambda x: [rf.multiply(x, w, name="v")], [w], recompute=recompute)
        rf.append_backward(last)
    want = [[4, 8, 16, 32], [8, 4, 2, 1]] if limit else [[], []]
    assert [value.tolist() for value in run(program, {}, ["v", "v@GRAD"])] == want


@pytest.mark.parametrize("inner_recomputes", [False, True])
@pytest.mark.parametrize("outer_recomputes", [False, True])
def test_nested_loops_give_an_axis_each(run, outer_recomputes, inner_recomputes):
    xs = np.linspace(-1, 1, 15).reshape(3, 5)
    with rf.Program() as program:
        w = weight()

        def row(_, slices):
            return [], [recurrence(w, slices[0], reverse=True, recompute=inner_recomputes)]

        rf.append_backward(rf.scan(row, [], [rf.asarray(xs)], recompute=outer_recomputes)[1][0])
    want = np.array([recurrence_by_hand(0.5, row[::-1]) for row in xs])[:, :, ::-1]
    assert_allclose(run(program, {}, ["h", "h@GRAD"]), want.transpose(1, 0, 2))


def test_a_branch_that_did_not_run_gives_none(run):
    with rf.Program() as program:
        w, flag = weight(3.0), rf.data("flag", [], "bool")
        [y] = rf.cond(flag, lambda: [2 * rf.square(w, name="a")], lambda: [recurrence(w, rf.zeros(2, dtype="float64"))])
        rf.append_backward(y)
    assert run(program, {"flag": True}, ["a", "a@GRAD", "h", "h@GRAD"]) == [9, 2, None, None]
    a, da, h, dh = run(program, {"flag": False}, ["a", "a@GRAD", "h", "h@GRAD"])
    assert a is None and da is None
    assert_allclose([h, dh], recurrence_by_hand(3.0, [0, 0]))


def test_so_does_the_gradient_of_its_result(run):
    with rf.Program() as program:
        w = weight()
        rf.append_backward(rf.cond(rf.data("flag", [], "bool"), lambda: [rf.exp(w, name="result")], lambda: [w])[0])
    assert [run(program, {"flag": flag}, "result@GRAD") for flag in (True, False)] == [1, None]


def ragged_program():
    with rf.Program() as program:
        x = rf.parameter("x", [3], "float64", init=np.array([1.0, 2, 3]))

        def step(_, slices):
            part = rf.identity(x[: slices[0]], name="part")
            return [], rf.cond(slices[0] > 1, lambda: [3 * rf.sum(part**2, name="total")], lambda: [rf.sum(part)])

        rf.append_backward(rf.scan(step, [], [rf.data("n", [None], "int64")])[1][0])
    return program


def test_steps_that_differ_give_a_list(run):
    fetch = ["part", "part@GRAD", "total", "total@GRAD"]
    part, gradient, total, slope = run(ragged_program(), {"n": [2, 0, 1]}, fetch)
    assert [step.tolist() for step in part] == [[1, 2], [], [1]]
    assert [step.tolist() for step in gradient] == [[6, 12], [], [1]]
    assert (total, slope) == ([5, None, None], [3, None, None])
    assert run(ragged_program(), {"n": [0, 1]}, "total") == [None, None]
    assert_array_equal(run(ragged_program(), {"n": [2, 2]}, "part"), np.array([[1.0, 2], [1, 2]]), strict=True)


def test_inner_loops_of_different_lengths_give_a_list(run):
    with rf.Program() as program:
        w = weight(2.0)

        def count(_, slices):
            return [], rf.while_loop(lambda x: x < slices[0], lambda x: [rf.multiply(x, w, name="v")], [one()])

        rf.append_backward(rf.scan(count, [], [rf.asarray(np.array([4.0, 0, 2]))])[1][0])
    got = run(program, {}, ["v", "v@GRAD"])
    assert [[step.tolist() for step in steps] for steps in got] == [[[2, 4], [], [2]], [[2, 1], [], [1]]]


def test_a_loop_of_no_steps_keeps_the_sizes_of_its_values(run):
    with rf.Program() as program:
        x = rf.data("x", [None, 2, 3], "float64")
        rf.append_backward(rf.scan(lambda _, s: ([], [rf.multiply(s[0], weight(), name="v")]), [], [x])[1][0])
    assert [v.shape for v in run(program, {"x": np.zeros((0, 2, 3))}, ["v", "v@GRAD"])] == [(0, 2, 3)] * 2


def penalty(xs, **options):
    """A loss on a gradient. `nudge` is added to each step's "h", so the two must have equal gradients."""
    w, nudge = weight(), rf.parameter("nudge", [len(xs)], "float64")

    def step(h, slices):
        return [rf.add(rf.tanh(w * h[0] + slices[0]), slices[1], name="h")], [rf.sin(h[0])]

    [last], [outputs] = rf.scan(step, [one()], [rf.asarray(xs), nudge], **options)
    return rf.gradients(last**2 + rf.sum(outputs), [w])[0] ** 2


@pytest.mark.parametrize("reverse", [False, True])
def test_a_second_order_gradient_counts_every_recomputation(run, reverse):
    with rf.Program() as program:
        rf.append_backward(penalty(np.linspace(-1, 1, 5), reverse=reverse))
    inside, outside = run(program, {}, ["h@GRAD", "nudge@GRAD"])
    assert np.all(outside != 0)
    assert_allclose(inside, outside)


@pytest.mark.parametrize("transform", [rf.jacfwd, rf.jacrev, lambda f: lambda w: rf.vmap(rf.grad(f))(w[None])])
def test_so_does_one_through_a_batch_of_sweeps(run, transform):
    def solve(w):
        def step(h, nudge):
            return rf.add(rf.tanh(w * h), nudge, name="h"), None

        return rf.func.scan(step, w, rf.parameter("nudge", [4], "float64"))[0]

    with rf.Program() as program:
        rf.append_backward(rf.sum(transform(solve)(weight()) ** 2))
    inside, outside = run(program, {}, ["h@GRAD", "nudge@GRAD"])
    assert np.any(outside != 0)
    assert_allclose(inside.ravel(), outside)


def test_a_gradient_that_cannot_be_added_up_step_by_step_is_refused(run):
    with rf.Program() as recomputed:
        rf.append_backward(penalty(np.linspace(-1, 1, 5), recompute=True))
    with rf.Program() as looped:
        y = recurrence(weight(), rf.ones(3, dtype="float64"))
        rf.append_backward(rf.scan(lambda _, rows: ([], rf.gradients(y * rows[0], weight())), [], [np.ones(2)])[1][0])
    for program in (recomputed, looped):
        with pytest.raises(rf.Error, match="'h@GRAD' cannot be fetched.*recompute"):
            run(program, {}, "h@GRAD")


def test_training_inside_a_loop_stacks_the_parameters_gradient(run):
    with rf.Program() as program:
        w = weight(1.0)

        def step(*_):
            rf.optim.SGD(lr=0.25).minimize(rf.square(rf.identity(w, name="read")))
            return [], []

        rf.scan(step, [], [], length=3)
    assert [v.tolist() for v in run(program, {}, ["read", "w@GRAD", w])] == [[1, 0.5, 0.25], [2, 1, 0.5], 0.125]


def test_each_pass_has_its_own_gradient(run):
    with rf.Program() as program:
        last = recurrence(weight(), rf.ones(3, dtype="float64"))
        rf.append_backward(last)
        rf.append_backward(3 * last)
    first, second = run(program, {}, ["h@GRAD@1", "h@GRAD@2"])
    assert_allclose(3 * first, second)
    with pytest.raises(rf.Error, match="h@GRAD@1"):
        run(program, {}, "h@GRAD")


def test_looking_inside_changes_no_result():
    with rf.Program() as program:
        w = rf.parameter("w", [64, 64])

        def step(h, _):
            return [rf.nn.dropout(rf.tanh(h[0] @ w), 0.5, name="h")], []

        [last], _ = rf.scan(step, [rf.ones((64, 64))], [], length=3)
        rf.optim.SGD(lr=0.01).minimize(rf.sum(last))
    plain = rf.Executor().run(program, {}, [last, w])
    *watched, h = rf.Executor().run(program, {}, [last, w, "h"])
    assert_allclose(watched, plain, atol=1e-5)
    assert_array_equal(h[-1], watched[0])


def gated_rows(rows):
    """A loop over batches, with a branch in its step and a call in the branch."""
    with rf.Program() as program:
        w = weight()

        def step(_, slices):
            row = rf.multiply(slices[0], w, name="row")

            def inside():
                return rf.recompute(lambda x: [rf.sin(x[0], name="sine")], [row])

            return [], [rf.sum(rf.cond(slices[1], inside, lambda: [row])[0])]

        sequences = [rf.data("x", [None, rows], "float64"), rf.data("gate", [None], "bool")]
        rf.append_backward(rf.scan(step, [], sequences)[1][0])
    return program


def assert_alike(got, want):
    assert isinstance(got, list) == isinstance(want, list) and (got is None) == (want is None)
    if isinstance(want, list):
        for steps in zip(got, want, strict=True):
            assert_alike(*steps)
    elif want is not None:
        assert_allclose(got, want, atol=1e-10, strict=True)


def assert_plans_agree(program, feed, fetch):
    assert_alike(*(rf.Executor(device).run(program, feed, fetch) for device in ("cpu", "reference")))


@pytest.mark.parametrize("rows", [2, None])
@pytest.mark.parametrize("gate", [[], [True, True], [False, True, False], [False]])
def test_a_plan_gives_what_the_interpreter_does(rows, gate):
    feed = {"x": np.linspace(1, 2, 2 * len(gate)).reshape(-1, 2), "gate": np.array(gate, bool)}
    for fetch in ["row", "row@GRAD", "sine", "sine@GRAD"]:
        assert_plans_agree(gated_rows(rows), feed, fetch)


@pytest.mark.parametrize("seed", range(20))
def test_so_it_does_for_values_of_a_random_program(seed):
    program, feed = random_program(seed)
    inside = re.findall(r"^    +(%\d+) = ", str(program), re.MULTILINE)
    for fetch in np.random.default_rng(seed).choice(inside, 4) if inside else []:
        assert_plans_agree(program, feed, [str(fetch), "slope.1"])


def test_a_gradient_function_itself_never_runs(run):
    with rf.Program() as program:
        [y] = rf.custom_gradient(lambda x: [2 * x[0]], lambda x, y, g: [rf.multiply(g[0], 2, name="slope")], [weight()])
    assert run(program, {}, ["slope", y]) == [None, 1]


@pytest.mark.parametrize("name", ["ragged.pb", "ragged.pbtxt"])
def test_the_command_line_looks_inside_a_file(tmp_path, name):
    ragged_program().save(tmp_path / name)
    command = ["refluent", "run", tmp_path / name, "--feed", "n=[1,2]", "--fetch", "part@GRAD", "--fetch", "total"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line.split("  #")[0] for line in lines] == [
        "part@GRAD = ragged",
        "part@GRAD/0 = [1]",
        "part@GRAD/1 = [6, 12]",
        "total = ragged",
        "total/0 = absent",
        "total/1 = 5",
    ]
