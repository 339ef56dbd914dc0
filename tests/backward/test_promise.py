"""A gradient is right, or it is refused with the reason."""

import warnings

import numpy as np
import pytest
import refluent as rf
from programs import assert_close, const, evaluate_by_name, run, tower, weight


@pytest.mark.parametrize(("x", "want"), [(-1.0, [0, 0, 0, 0]), (0.0, [0, 0, 0, 0]), (1.0, [1, 0.5, -0.25, 0.375])])
@pytest.mark.parametrize("guard", ["where", "cond", "nested cond", "while", "cond in scan", "scan"])
def test_a_nan_in_what_had_no_say_stays_out_at_every_order(guard, x, want):
    def build(x):
        root, positive, zero = rf.sqrt(x), x > 0, const(0)

        def choose():
            return rf.cond(positive, lambda: root, lambda: zero)

        y = {
            "where": lambda: rf.where(positive, root, 0),
            "cond": choose,
            "nested cond": lambda: rf.cond(x < 5, choose, lambda: zero),
            "while": lambda: rf.while_loop(lambda y: positive & (y == 0), lambda y: [y + root], [zero])[0],
            "cond in scan": lambda: rf.scan(lambda c, _: ([c[0] + choose() / 2], []), [zero], [], length=2)[0][0],
            "scan": lambda: rf.scan(lambda c, _: ([root], []), [zero], [], length=rf.astype(positive, "int64"))[0][0],
        }[guard]()
        return tower(y, x, 3)

    assert_close(evaluate_by_name(build, x=x), want)


def test_a_mask_survives_broadcasting_and_rearrangement():
    def build(x, count):
        return rf.gradients(rf.where(count[:, None] > 0, x / rf.sqrt(count)[:, None], 0), [x, count])

    assert_close(evaluate_by_name(build, x=[[1.0, 2], [3, 4]], count=[0.0, 4]), [[[0, 0], [0.5, 0.5]], [0, -7 / 16]])


def test_a_last_carry_that_nothing_uses_adds_no_nan():
    def build(x):
        _, (seen,) = rf.scan(lambda c, _: ([rf.sqrt(c[0]) - 2], [c[0]]), [x], [], length=2)
        return rf.gradients(seen, [x])

    assert_close(evaluate_by_name(build, x=4.0), [1.25])


def test_zero_times_infinity_is_not_hidden():
    with rf.Program() as program:
        x = rf.data("x", [], "float64")
        fetch = rf.gradients(rf.sqrt(x) ** 2, [x])
    assert np.isnan(rf.Executor().run(program, {"x": 0.0}, fetch)[0])


def test_a_power_is_right_at_a_zero_base_and_a_zero_exponent():
    def build(x, y):
        (slope,) = rf.gradients(x**y, [x])
        return slope, *rf.gradients(x**y, [y]), *rf.gradients(slope[2], [y])

    got = evaluate_by_name(build, x=[0.0, 0, 2], y=[0.0, 2, 0])
    assert_close(got, [[0, 0, 0], [0, 0, np.log(2)], [0, 0, 0.5]])


CUTS = {
    "floor": rf.floor,
    "round": rf.round,
    "sign": rf.sign,
    "argmax": lambda x: rf.astype(rf.argmax(x), "float64"),
    "greater": lambda x: rf.where(x > 0, const(1), const(2)),
    "astype": lambda x: rf.astype(rf.astype(x, "int32"), "float64"),
    "stop_gradient": rf.stop_gradient,
}
PLACES = {
    "plain": lambda f, x: f(x),
    "branch": lambda f, x: rf.cond(rf.data("p", [], "bool"), lambda: rf.sum(f(x)), lambda: const(0)),
    "carry": lambda f, x: rf.scan(lambda c, _: ([f(c[0]) + const([0, 0])], []), [x], [], length=2)[0][0],
    "sequence": lambda f, x: rf.scan(lambda _, s: ([], [f(s[0])]), [], [x[:, None]])[1][0],
    "while": lambda f, x: rf.while_loop(lambda i, y: i < 2, lambda i, y: [i + 1, y + rf.sum(f(x))], [0, const(0)])[1],
    "recompute": lambda f, x: rf.recompute(lambda given: [f(given[0])], [x])[0],
}


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("place", PLACES)
def test_a_cut_is_named_wherever_it_lies(cut, place):
    with rf.Program() as program:
        w = weight("starved", [1.5, 2.5])
        y = PLACES[place](CUTS[cut], w * 2)
        before = str(program)
        with pytest.raises(rf.GradientError, match=rf"(?s)starved.*{cut} at test_promise.py:\d+"):
            rf.gradients(y, [w])
        with pytest.raises(rf.GradientError, match=rf"(?s)starved.*{cut}"):
            rf.optim.Adam().minimize(y)
        assert str(program) == before
        fetch = rf.gradients(y, [w], allow_unused=True)
    assert_close(run(program, fetch), [[0, 0]])


def test_minimize_skips_what_was_stopped_or_frozen_without_a_word():
    with rf.Program(), warnings.catch_warnings(action="error"):
        w, stopped, frozen = weight("w", 1), weight("stopped", 1), weight("frozen", 1, trainable=False)
        pairs = rf.optim.SGD(lr=0.1).minimize(w * rf.stop_gradient(stopped) * rf.floor(frozen))
    assert [parameter.name for parameter, _ in pairs] == ["w"]


def test_a_warning_turned_into_an_error_leaves_the_program_as_it_was():
    with rf.Program() as program, warnings.catch_warnings(action="error"):
        weight("forgotten", 1)
        loss = weight("w", 1) ** 2
        before = str(program)
        with pytest.raises(rf.GradientWarning, match="forgotten"):
            rf.optim.Adam().minimize(loss)
    assert str(program) == before


def test_a_shape_is_no_path():
    with rf.Program():
        x, y = rf.data("x", [None]), rf.data("y", [])
        with pytest.raises(rf.GradientError, match=r"(?s)'x'.*no path.*'y'"):
            rf.gradients(y * rf.ones_like(x), [x])


@pytest.mark.parametrize("place", PLACES)
def test_the_gradient_of_a_constant_gradient_is_a_true_zero(place):
    with rf.Program() as program:
        bias, p = weight("bias", [1.0, 2]), rf.data("p", [], "bool")

        def slope(shift):
            x = const([3, 4])
            return rf.sum(rf.gradients(rf.relu(x + shift), [x])[0]) + rf.zeros_like(shift)

        fetch = tower(PLACES[place](slope, bias), bias, 3)[1:]
    assert_close(run(program, fetch, **{p.name: True}), np.zeros((3, 2)))


def test_a_path_through_an_assign_in_an_earlier_step_is_refused():
    with rf.Program():
        w, state = weight("w", 2), weight("state", 0, trainable=False)

        def step(c, _):
            seen = c[0] + state * w
            rf.assign(state, w * w)
            return [seen], []

        (total,), _ = rf.scan(step, [const(0)], [], length=2)
        for allow_unused in (False, True):
            with pytest.raises(rf.GradientError, match=r"(?s)'w'.*assign.*'state'"):
                rf.gradients(total, [w], allow_unused=allow_unused)


def test_a_gradient_that_would_lack_a_term_gets_no_name():
    with rf.Program() as program:
        x, w, state = rf.data("x", [], "float64"), weight("w", 2), weight("state", 0, trainable=False)
        rf.assign(state, x * x)
        rf.append_backward(w * (x + state))
    assert_close(run(program, ["w@GRAD"], x=3.0), [12])
    with pytest.raises(rf.Error, match="x@GRAD"):
        run(program, ["x@GRAD"], x=3.0)


def test_an_integer_input_is_refused_even_with_allow_unused():
    with rf.Program():
        ids = rf.data("ids", [2], "int64")
        vectors = rf.nn.embedding(ids, rf.parameter("table", [4, 3]), name="vectors")
        with pytest.raises(rf.GradientError, match=r"'vectors' = embedding\(ids, table\) at test_promise.py:\d+"):
            rf.gradients(rf.sum(vectors), [ids], allow_unused=True)


def test_empty_lists_are_refused():
    with rf.Program():
        loss = weight("w", 1) ** 2
        with pytest.raises(rf.GradientError, match="inputs is empty"):
            rf.gradients(loss, [])
        with pytest.raises(rf.GradientError, match="parameters is empty"):
            rf.optim.SGD(lr=1).minimize(loss, parameters=[])


def test_a_value_cannot_leave_its_block_but_by_being_returned():
    with rf.Program():
        x, inside = rf.data("x", []), []
        rf.cond(x > 0, lambda: inside.append(rf.exp(x)) or x, lambda: x)
        with pytest.raises(rf.Error, match=r"(?s)exp.*has ended"):
            rf.gradients(x * x, inside)


def test_the_checker_finds_a_gradient_that_is_wrong_only_at_second_order():
    with rf.Program() as program:
        x = rf.data("x", [2])
        (y,) = rf.custom_gradient(
            lambda a: [a[0] ** 3], lambda a, _, g: [g[0] * 3 * a[0] * rf.stop_gradient(a[0])], [x]
        )
    rf.check_gradients(program, y, [x], {"x": [1.0, 2]}, order=1)
    with pytest.raises(rf.GradientError, match=r"order 2 .*'x'"):
        rf.check_gradients(program, y, [x], {"x": [1.0, 2]})


def test_a_gradient_in_a_loops_condition_begins_at_the_carries():
    def build(x):
        def steep(a, b, _):
            return rf.gradients(a * b, [a])[0] > 3

        def step(a, _, count):
            return [a - 1, (a - 1) * 1, count + 1]

        (power,) = rf.while_loop(lambda a: rf.gradients(a * x, [x])[0] < 10, lambda a: [a * x], [const(1)])
        return power, *(rf.while_loop(steep, step, [start, start, const(0)])[2] for start in (x, x + 3))

    assert_close(evaluate_by_name(build, x=2.0), [16, 0, 2])


def test_a_gradient_inside_recompute_reaches_back_through_its_arguments():
    def build(x):
        return rf.recompute(lambda given: rf.gradients(given[0] * x, [x]), [x * x])

    assert_close(evaluate_by_name(build, x=2.0), [12])


def test_one_version_of_a_parameter_gets_the_gradient_of_its_own_readers():
    with rf.Program() as program:
        w = weight("w", 2)
        first = rf.assign(w, const(3), name="first")
        early = w * w
        second = rf.assign(w, const(5))
        late = w * w
        with pytest.raises(rf.GradientError, match="no path"):
            rf.gradients(late, [first])
        fetch = rf.gradients(early + late, [first, second, w])
        rf.append_backward(early + late)
        rf.scan(lambda *_: ([], [rf.assign(w, const(7))]), [], [], length=2)
        with pytest.raises(rf.GradientError, match="assign"):
            rf.gradients(late + w, [second])
    assert_close(run(program, [*fetch, "first@GRAD"]), [6, 10, 16, 6])


def test_an_integer_input_embedded_in_a_loop_gets_advice_that_works():
    with rf.Program() as program:
        ids, table = rf.data("ids", [2], "int64"), weight("table", [[1.0], [3]])
        _, (squares,) = rf.scan(lambda _, s: ([], [rf.nn.embedding(s[0], table, name="vector") ** 2]), [], [ids])
        with pytest.raises(rf.GradientError, match="fetch 'vector@GRAD'"):
            rf.gradients(squares, [ids])
        rf.append_backward(squares)
    assert_close(run(program, ["vector@GRAD"], ids=[1, 0]), [[[6], [2]]])


def test_an_angle_has_slope_zero_at_the_origin():
    assert_close(evaluate_by_name(lambda x, y: rf.gradients(rf.atan2(y, x), [x, y]), x=0.0, y=0.0), [0, 0])


def over(step, *sequences, **options):
    return rf.scan(lambda _, slices: ([], [step(*slices)]), [], list(sequences), **options)[1][0]


MASKED = {
    "where on a slice": lambda x, root: over(lambda x, root: rf.where(x > 0, root, 0), x, root),
    "cond on a slice": lambda x, root: over(lambda x, root: rf.cond(x > 0, lambda: root, lambda: 0 * x), x, root),
    "where on a capture": lambda x, root: over(lambda: rf.where(x > 0, root, 0) / 2, length=2),
    "with recompute": lambda x, root: over(lambda: rf.where(x > 0, root, 0) / 5, length=5, recompute=True),
    "where on a carry": lambda x, root: rf.scan(lambda c, _: ([rf.where(x > 0, c[0], 0)], []), [root], [], length=2)[0],
    "where in a branch": lambda x, root: rf.cond(x[1] > 0, lambda: rf.where(x > 0, root, 0), lambda: x),
    "where in a call": lambda x, root: rf.recompute(lambda given: [rf.where(x > 0, given[0], 0)], [root]),
    "where after a call": lambda x, root: rf.where(x > 0, rf.nn.l1_loss(root, 0 * x, reduction="none"), 0),
}


@pytest.mark.parametrize("case", MASKED)
def test_a_mask_of_elements_passes_in_and_out_of_blocks(case):
    def build(x):
        return tower(MASKED[case](x, rf.sqrt(x)), x, 2)[1:]

    assert_close(evaluate_by_name(build, x=[-1.0, 4]), [[0, 0.25], [0, -1 / 32]])


def test_a_branch_that_did_not_run_stays_out_even_if_it_has_a_where():
    def build(x):
        mixed = rf.sqrt(x) @ const([[1, 2], [3, 4]])
        return rf.gradients(rf.cond(x[0] > 0, lambda: rf.where(x > 0, mixed, 0), lambda: 3 * x), [x])

    assert_close(evaluate_by_name(build, x=[-1.0, 4]), [[3, 3]])


@pytest.mark.parametrize("recompute", [False, True])
def test_an_initial_carry_that_no_step_reads_stays_out(recompute):
    def build(x):
        def step(c, _):
            return [rf.cond(x > 0, lambda: c[0] * 2, lambda: x * 3)], []

        return rf.gradients(rf.scan(step, [rf.sqrt(x)], [], length=5, recompute=recompute)[0], [x])

    assert_close(evaluate_by_name(build, x=-1.0), [3])


def test_floats_made_from_integers_or_after_a_cut_have_named_gradients():
    with rf.Program() as program:
        image = rf.divide(rf.astype(rf.data("pixels", [2], "int64"), "float64"), 2, name="image")
        rf.append_backward(image * rf.floor(rf.data("x", [2], "float64"), name="whole") * weight("w", 5))
    assert_close(run(program, ["image@GRAD", "whole@GRAD"], pixels=[2, 4], x=[3.5, 4.5]), [[15, 20], [5, 10]])


def test_true_zeros_have_names_too():
    with rf.Program() as program:
        x = rf.data("x", [None], "float64")
        rf.append_backward(rf.gradients(rf.multiply(x, weight("w", 3), name="h"), [x])[0] ** 2)
    assert_close(run(program, ["x@GRAD", "h@GRAD", "w@GRAD"], x=[1.0, 2]), [[0, 0], [0, 0], 12])
