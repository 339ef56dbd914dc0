"""jvp, jacobian, hessian and custom_gradient."""

import numpy as np
import pytest
import refluent as rf
from numpy.testing import assert_allclose
from programs import DEVICES, evaluate

X = np.array([[0.3, -0.7, 1.1], [0.9, 0.2, -0.4]])


def straight(x):
    return rf.nn.softmax(x @ x.T) * rf.sum(rf.sin(x))


def scanned(x, **options):
    return rf.scan(lambda h, s: ([rf.tanh(h[0] * s[0] + x[0])], [h[0] ** 2]), [x[1]], [x], **options)[1][0]


def looped(x):
    def body(y):
        return rf.cond(rf.sum(y) > 2, lambda: [y + rf.exp(x)], lambda: [y + x * x])

    return rf.while_loop(lambda y: rf.sum(y) < 9, body, [x])[0]


def custom(x):
    return rf.custom_gradient(lambda a: [rf.exp(a[0])], lambda _, y, g: [g[0] * y[0]], [x])[0]


FUNCTIONS = {
    "straight": straight,
    "scan": scanned,
    "recomputed": lambda x: scanned(x, reverse=True, recompute=True),
    "while": looped,
    "custom": custom,
    "scalar": lambda x: rf.sum(x**3) * x[0, 0],
    "linear": lambda x: 2 * x,
    "itself": lambda x: x,
}


def differences(build, step=1e-6):
    """The Jacobian of what `build` makes, at X."""
    with rf.Program() as program:
        y = build(rf.data("x", X.shape, "float64"))
    run = rf.Executor("reference").run
    moves = step * np.eye(X.size).reshape(-1, *X.shape)
    columns = [(run(program, {"x": X + move}, y) - run(program, {"x": X - move}, y)) / (2 * step) for move in moves]
    return np.stack(columns, axis=-1).reshape(*columns[0].shape, *X.shape)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_all_three_agree_with_finite_differences(name, known, device):
    f, tangent = FUNCTIONS[name], np.cos(X * 5)

    def build(x, v):
        y = f(x)
        [moved] = rf.jvp([y], [x], [v])
        return rf.jacobian(y, x), rf.hessian(y, x), moved, rf.jvp([moved], [x], [v])[0]

    first, second = differences(f), differences(lambda x: rf.jacobian(f(x), x))
    along = [np.tensordot(first, tangent), np.tensordot(np.tensordot(second, tangent), tangent)]
    for got, want in zip(evaluate(build, X, tangent, known=known, device=device), [first, second, *along]):
        assert_allclose(got, want, atol=1e-7, rtol=1e-6, strict=True)


def test_lists_give_a_block_for_each_pair():
    def build(a, b):
        y = rf.sum(a * a) * b
        return (
            rf.jacobian(y, [a, b]),
            rf.jacobian([y, 2 * a], a),
            *rf.jacobian([2 * a, b], [a, b]),
            *rf.hessian(y, [a, b]),
        )

    got = evaluate(lambda a, b: [block for row in build(a, b) for block in row], [1.0, 2.0], 3.0)
    twice, zeros = [[2, 0], [0, 2]], [0, 0]
    jacobians = [[6, 12], 5, [6, 12], twice, twice, zeros, zeros, 1]
    assert [block.tolist() for block in got] == [*jacobians, [[6, 0], [0, 6]], [2, 4], [2, 4], 0]


def test_an_infinite_slope_stays_in_its_own_place():
    def build(x):
        y = rf.where(x > 0, rf.sqrt(x), x)
        return rf.jacobian(rf.sqrt(rf.abs(x) + x), x)[1], rf.jacobian(y, x), rf.jvp([y], [x], [1.0])[0]

    row, jacobian, moved = evaluate(build, [-1.0, 2.0])
    assert_allclose(row, [0, 0.5])
    assert_allclose(jacobian, np.diag([1, 8**-0.5]))
    assert_allclose(moved, [1, 8**-0.5])


@pytest.mark.parametrize("known", [False, True])
def test_empty_arrays_have_empty_derivatives(known):
    got = evaluate(lambda x: [rf.jacobian(x * x, x), rf.hessian(rf.sum(x**3), x)], np.zeros((0, 2)), known=known)
    assert [value.shape for value in got] == [(0, 2, 0, 2)] * 2


def test_they_work_inside_a_loop_and_on_parameters():
    with rf.Program() as program:
        w = rf.parameter("w", [2], "float64", init=np.array([1.0, 2.0]))
        cubes = w**3

        def step(_, slices):
            y = cubes * slices[0]
            return [], [rf.jacobian(y, w), rf.hessian(rf.sum(y), w), *rf.jvp([y], [w], [1.0])]

        _, outputs = rf.scan(step, [], [rf.asarray(np.array([1.0, 10.0]))])
    jacobian, hessian, moved = rf.Executor().run(program, {}, outputs)
    assert_allclose(jacobian[1], np.diag([30, 120]))
    assert_allclose(hessian[1], np.diag([60, 120]))
    assert_allclose(moved, [[3, 12], [30, 120]])


@pytest.mark.parametrize(
    "derivative",
    [
        rf.jacobian,
        rf.hessian,
        lambda y, x: rf.jvp([y], [x], [x]),
        lambda y, x: rf.jvp([y], [x], [1.0]),
        lambda y, x: rf.gradients([y], [x], [np.ones(2)]),
        lambda y, x: rf.jacobian([y, 1.0], [x]),
    ],
)
def test_a_refusal_names_the_cut_and_changes_nothing(derivative):
    with rf.Program() as program:
        x = rf.data("x", [2])
        y = rf.floor(x)
        before = str(program)
        with pytest.raises(rf.GradientError, match="floor at test_derivatives.py"):
            derivative(y, x)
    assert str(program) == before


def rounded_with_cubic_slope(x):
    return rf.custom_gradient(lambda a: [rf.round(a[0])], lambda a, _, g: [g[0] * a[0] ** 3], [x])[0]


@pytest.mark.parametrize("name", ["custom.pb", "custom.pbtxt"])
def test_a_custom_gradient_survives_saving_and_is_differentiated_again(tmp_path, name):
    with rf.Program() as program:
        rf.identity(rounded_with_cubic_slope(rf.data("x", [], "float64")), name="y")
    program.save(tmp_path / name)
    with rf.Program.load(tmp_path / name) as loaded:
        values = [loaded.var("y")]
        for _ in range(3):
            values += rf.gradients(values[-1], [loaded.var("x")])
    assert rf.Executor().run(loaded, {"x": 2.25}, values) == [2, 2.25**3, 3 * 2.25**2, 6 * 2.25]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_a_custom_gradient_holds_inside_control_flow(recompute, device):
    def build(xs):
        def step(_, s):
            return [], rf.cond(s[0] > 0, lambda: [rounded_with_cubic_slope(s[0])], lambda: s)

        [slope] = rf.gradients(rf.scan(step, [], [xs], recompute=recompute)[1], [xs])
        return slope, rf.gradients(slope, [xs])[0]

    assert [v.tolist() for v in evaluate(build, [2.0, -1.0, 3.0], device=device)] == [[8, 1, 27], [12, 0, 27]]


def test_several_arguments_and_results_with_an_integer_among_them():
    def build(x, n, y):
        def backward(arguments, _, gradients):
            return [gradients[0] * rf.astype(arguments[1], "float64"), None, gradients[0] + 10 * gradients[1]]

        first, second = rf.custom_gradient(lambda a: [a[0], a[2]], backward, [x, n, y])
        return rf.gradients(first, [x, y]) + rf.gradients(second, [x, y])

    assert evaluate(build, 1.0, 7, 2.0) == [7, 1, 0, 10]


def test_a_capture_that_needs_a_gradient_is_refused():
    with rf.Program():
        x, w = rf.data("x", []), rf.parameter("w", [])
        [y] = rf.custom_gradient(lambda a: [a[0] * w], lambda a, _, g: [g[0] * w], [x])
        rf.gradients(y, [x])
        for differentiate in (lambda: rf.gradients(y + w, [w]), lambda: rf.append_backward(y)):
            with pytest.raises(rf.GradientError, match="(?s)captures.*in args"):
                differentiate()


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "backward",
    [lambda a, y, g: [], lambda a, y, g: [g[0], g[0]], lambda a, y, g: [g[0][:1]]]
    + [lambda a, y, g: [rf.sum(g[0])], lambda a, y, g: [g[0].T], lambda a, y, g: [g[0] > 0]],
)
def test_a_backward_function_whose_results_do_not_fit_is_refused(backward, known):
    def build(x):
        return rf.gradients(rf.custom_gradient(lambda a: [2 * a[0]], backward, [x]), [x])

    with pytest.raises(rf.Error, match="custom_gradient at test_derivatives.py"):
        evaluate(build, X, known=known)


def test_minimize_counts_the_parameters_that_it_refuses():
    with rf.Program(), pytest.raises(rf.GradientError, match="2 parameters in all are refused"):
        rf.append_backward(rf.floor(rf.parameter("a", []) * rf.parameter("b", [])) + rf.parameter("c", []))
