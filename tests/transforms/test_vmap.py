"""What vmap does beyond equalling a loop: it really batches, protects idle members, and refuses clearly."""

import json

import numpy as np
import pytest
import refluent as rf
from programs import assert_close, evaluate
from transform_checks import check_batching


def power_past(limit, x):
    return rf.while_loop(lambda y: y < limit, lambda y: [y * x], [x])[0]


def kernel_calls(function, path, *values):
    program = rf.jit(function).program(*values)
    rf.profile(program, dict(zip(program.inputs, values)), program.outputs, steps=1).save_trace(path)
    return len(json.loads(path.read_text())["traceEvents"])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: power_past(20, x),
        rf.grad(lambda x: power_past(20, x)),
        rf.grad(rf.grad(lambda x: power_past(20, x))),
        rf.jacfwd(rf.grad(lambda x: power_past(20, x))),
        rf.grad(lambda x: rf.cond(x > 2.5, lambda: power_past(20, x), lambda: rf.sqrt(x))),
        lambda x: rf.linalg.det(x * rf.eye(3) + 1) + rf.random.normal(()),
    ],
)
def test_the_number_of_kernel_calls_does_not_grow_with_the_members(function, tmp_path):
    few, many = (
        kernel_calls(rf.vmap(function), tmp_path / "trace.json", np.tile([2.0, 3, 5, 25], copies)) for copies in (2, 16)
    )
    assert many < 1.25 * few


def test_members_stop_at_their_own_steps_at_every_order():
    xs, n = np.array([2.0, 3, 5, 25]), np.array([5, 3, 2, 1])
    tower = [lambda x: power_past(20, x)]
    for _ in range(3):
        tower.append(rf.grad(tower[-1]))
    want = [xs**n, n * xs ** (n - 1), n * (n - 1) * xs ** (n - 2.0), n * (n - 1) * (n - 2) * xs ** (n - 3.0)]
    assert_close([rf.vmap(f)(xs) for f in tower], want)


def test_batches_of_loops_nest():
    def inner(x, limits):
        return [rf.vmap(rf.grad(lambda x, limit: power_past(limit, x)), (None, 0))(x, limits), rf.jacfwd(slope)(x)]

    slope = rf.grad(lambda x: rf.sin(power_past(20, x)))
    check_batching(inner, [np.array([2.0, 3, 25]), np.array([[1.0, 9, 30]] * 3)], [0, None])


def test_an_idle_member_neither_fails_nor_loops_nor_reaches_the_gradient():
    def member(table, count, w):
        def step(i, total):
            inner = rf.while_loop(lambda y: y != 0, lambda y: [y - 1], [count - i - 1])[0]  # Endless beyond `count`.
            return [i + 1, total + rf.sum(rf.sqrt(table[count - 1 - i : count - i] * (count - i))[None] @ w) + inner]

        total = rf.while_loop(lambda i, _: i < count, step, [0, 0 * w[0, 0]])[1]
        return [total + rf.cond(count < 3, lambda: table[count] * w[0, 0], lambda: w[0, 1])]

    def by_index(table, count, w):
        def step(i, total):
            inner = rf.while_loop(lambda y: y != 0, lambda y: [y - 1], [count - i - 1])[0]
            return [i + 1, total + rf.sum(rf.sqrt(table[i] * (count - i))[None, None] @ w) + inner]

        total = rf.while_loop(lambda i, _: i < count, step, [0, 0 * w[0, 0]])[1]
        return [total + rf.cond(count < 3, lambda: table[count] * w[0, 0], lambda: w[0, 1])]

    batches = [np.arange(1.0, 13).reshape(4, 3), np.array([0, 3, 1, 2]), np.ones((4, 1, 2))]
    for function in (member, by_index):
        check_batching(function, batches, [0, 0, None])
        check_batching(function, batches, [None, 0, 0])


@pytest.mark.parametrize("counts", [[0, 0], [2, 0, 5], []])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_may_have_a_length_for_each_member(counts, reverse):
    def member(x, count):
        [last], [all_steps] = rf.scan(lambda c, _: ([rf.sin(c[0] * x)], c), [x], length=count, reverse=reverse)
        return [last, rf.sum(all_steps)]

    check_batching(member, [np.linspace(0.5, 1, len(counts)), np.array(counts, "int64")], [0, 0])


def test_each_member_may_have_its_own_limit():
    def member(x, limit):
        return rf.while_loop(lambda y: y < 50, lambda y: [y * x], [x], max_iterations=limit)

    check_batching(member, [np.array([2.0, 3, 2, 60]), np.array([1, 9, 0, 4])], [0, 0])


def test_results_of_different_lengths_are_refused_and_equal_ones_stack():
    def path(x):
        return rf.while_loop(lambda y: y < 20, lambda y: ([y * x], [y]), [x], collect=True)[1][0]

    assert rf.vmap(path)(np.array([3.0, 4])).tolist() == [[3, 9], [4, 16]]
    with pytest.raises(rf.Error, match="vmap at test_vmap.py.*differ in length"):
        rf.vmap(path)(np.array([2.0, 4]))


def test_a_custom_gradient_sees_one_member_at_a_time():
    def clipped(w, x):
        return rf.custom_gradient(lambda a: [a[0] * a[1]], lambda a, _, g: [rf.clip(g[0] * a[1], -1, 1), None], [w, x])[
            0
        ]

    assert rf.grad(lambda w, xs: rf.sum(rf.vmap(clipped, (None, 0))(w, xs)))(1.0, np.array([5.0, 0.25, 7])) == 2.25


def test_so_does_one_of_a_value_that_the_members_share():
    def member(w, x):
        def clipped():
            return rf.custom_gradient(lambda a: [1 * a[0]], lambda a, _, g: [rf.clip(g[0], -1, 1)], [w])[0]

        return (clipped() + rf.cond(w > 0, clipped, lambda: w)) * x

    assert rf.grad(lambda w, xs: rf.sum(rf.vmap(member, (None, 0))(w, xs)))(1.0, np.array([0.75, 0.75, 3])) == 5


def test_a_mapped_layer_keeps_its_kernels():
    def loss(weight, xs):
        return rf.sum(rf.vmap(lambda x: rf.nn.softmax(rf.nn.layer_norm(x, [4], weight), -1)[0])(xs))

    text = str(rf.jit(rf.grad(loss)).program(np.ones(4), np.ones((3, 4))))
    assert all(name in text for name in ("layer_norm_backward", "softmax_backward"))
    assert "mapped_" not in text and "scan" not in text


def test_axes_nest_like_the_arguments_and_results():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(2.0)
    f = rf.vmap(lambda p, mode: {"y": p["a"] + p["b"], "b": p[mode]}, ({"a": -1, "b": None}, None), {"y": 1, "b": None})
    got = f({"a": a, "b": b}, "b")
    assert_close([got["y"], got["b"]], [a + b[:, None], b])
    assert rf.vmap(lambda: rf.ones(2), axis_size=3)().shape == (3, 2)
    assert rf.vmap(lambda x, y: x * y)(b, y=b).tolist() == [0, 1]


def test_a_name_inside_fetches_the_batch():
    with rf.Program() as program:
        rf.vmap(lambda x: rf.sum(rf.square(x, name="squares")))(rf.data("x", [None, 2]))
    assert rf.Executor().run(program, {"x": [[1, 2], [3, 4]]}, "squares").tolist() == [[1, 4], [9, 16]]


def test_a_weak_float_keeps_its_digits():
    def build(x):
        return rf.vmap(lambda t: t * x)(rf.linspace(0, 0.1, 2)), rf.vmap(rf.sin)(rf.linspace(0, 0.1, 2)) * x

    assert [y[1] for y in evaluate(build, 1.0)] == [0.1, np.sin(0.1)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rf.vmap(rf.add)(x, x[:2]), "differ in size: 3 and 2"),
        (lambda x: rf.vmap(lambda x, rate: x * rate)(x, 2.0), r"rate has the shape \(\).*None in in_axes"),
        (lambda x: rf.vmap(rf.sin, None)(x), "axis_size"),
        (lambda x: rf.vmap(rf.sin, 0, None)(x), "depends on the member"),
        (lambda x: rf.vmap(rf.sin, (0, 0))(x), r"in_axes has \(0, 0\)"),
        (lambda x: rf.vmap(rf.sin, "rows")(x), "must be an integer"),
        (lambda x: rf.vmap(lambda y: rf.assign(rf.parameter("w", []), y))(x), "assigns the parameter 'w'"),
    ],
)
def test_a_refusal_names_the_call_and_leaves_nothing(call, message):
    with rf.Program() as program:
        x = rf.data("x", [3])
        with pytest.raises(rf.Error, match=f"vmap at test_vmap.py.*{message}"):
            call(x)
    assert "sin" not in str(program) and program.parameters == []


def test_sizes_that_only_a_run_knows_must_agree():
    with pytest.raises(rf.Error, match="differ in size"):
        evaluate(rf.vmap(rf.add), np.ones(3), np.ones(1), known=False)
