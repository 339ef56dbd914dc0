"""An element that had no say in the result has no gradient, whatever its slope, in reverse and forward mode alike."""

import os

import numpy as np
import pytest
import refluent as rf
from numpy.testing import assert_allclose
from programs import DEVICES, assert_close, const, evaluate, evaluate_by_name, tower

INF = np.inf
SHAPE = (4, 6)
ROWS = np.array([2, 0, 2])
PICKS = np.array([[1, 1], [0, 5], [3, 2], [4, 4]])
FLAGS = np.arange(24).reshape(SHAPE) % 5 < 2


def images(y):
    return rf.reshape(y, (1, 1, *SHAPE))


def last_of(step, start, length=2, **options):
    return rf.scan(lambda c, _: ([step(c[0])], []), [start], [], length=length, **options)[0][0]


def over(step, *sequences):
    return rf.scan(lambda _, s: ([], [step(*s)]), [], list(sequences))[1][0]


def doubled(y):
    return rf.custom_gradient(lambda a: [2 * a[0]], lambda a, _, g: [g[0] + g[0]], [y])[0]


# Each drops some elements of an array of SHAPE. Those that compare keep the large ones.
DROPS = {
    "slice": lambda y: y[1:, ::2],
    "backward slice": lambda y: y[::-2, 4:1:-1],
    "integer": lambda y: y[2],
    "rows": lambda y: y[ROWS],
    "columns": lambda y: y[:, ROWS],
    "pairs": lambda y: y[ROWS, ROWS + 1],
    "flags": lambda y: y[FLAGS],
    "take_along_axis": lambda y: rf.take_along_axis(y, PICKS, axis=1),
    "where": lambda y: rf.where(FLAGS, y, 1),
    "tril": rf.tril,
    "set rows": lambda y: y.at[ROWS].set(0),
    "set duplicates": lambda y: rf.zeros_like(y).at[np.array([1, 3, 1, 1])].set(y),
    "add rows": lambda y: y.at[np.array([1, 3, 1, 0])].add(y)[1],
    "scatter_add": lambda y: rf.scatter_add(rf.zeros_like(y), PICKS, y[:, :2], axis=1)[:, 1:4],
    "max": rf.max,
    "max of rows": lambda y: rf.max(y, axis=1)[1:],
    "min": lambda y: rf.min(-y, axis=0),
    "maximum": lambda y: rf.maximum(y, 2.05),
    "minimum": lambda y: rf.minimum(-rf.flip(y), -y),
    "clip": lambda y: rf.clip(y, 2.05),
    "relu": lambda y: rf.relu(y - 2.05),
    "sort": lambda y: rf.sort(y, axis=0)[-2:],
    "top_k": lambda y: rf.top_k(y, 2)[0],
    "max_pool": lambda y: rf.nn.max_pool2d(images(y), 2),
    "overlapping max_pool": lambda y: rf.nn.max_pool2d(images(y), 3, stride=2, padding=1)[..., 1:],
    "adaptive_max_pool": lambda y: rf.nn.adaptive_max_pool2d(images(y), (2, 2)),
    "sum": lambda y: rf.sum(y, axis=1)[1:3],
    "mean": lambda y: rf.mean(y, axis=0)[ROWS],
    "cumulative_sum": lambda y: rf.cumulative_sum(y, axis=1)[:, 2],
    "cumulative_prod": lambda y: rf.cumulative_prod(y, axis=0)[1, 1:],
    "reshape": lambda y: rf.reshape(y.T, (3, 8))[1:, :5],
    "broadcast": lambda y: (y[:, None] * y[:, :, None])[1:, :2, :3],
    "concat": lambda y: rf.concat([y, y * y], axis=1)[:, 4:8],
    "pad": lambda y: rf.pad(y, 1)[:3],
    "softmax": lambda y: rf.nn.softmax(y, axis=1)[1:3, 0],
    "log_softmax": lambda y: rf.nn.log_softmax(y, axis=0)[1, :3],
    "layer_norm": lambda y: rf.nn.layer_norm(y, (6,))[2:, 0],
    "ignored labels": lambda y: rf.nn.cross_entropy(y, np.array([1, -100, 0, -100])),
    "smoothed labels": lambda y: rf.nn.cross_entropy(y, np.array([-100, 2, 0, -100]), label_smoothing=0.1),
    "nll_loss": lambda y: rf.nn.nll_loss(rf.nn.log_softmax(y, axis=1), np.array([1, -100, 0, -100])),
    "custom gradient": lambda y: doubled(y)[1:, 2:],
    "in a branch": lambda y: rf.cond(rf.asarray(True), lambda: y[1:], lambda: y[:3]),
    "after a branch": lambda y: rf.cond(rf.asarray(False), lambda: y, lambda: y * y)[:, 3:],
    "in a call": lambda y: rf.recompute(lambda given: [given[0][ROWS]], [y])[0],
    "after a loop": lambda y: last_of(lambda c: c * y / 2, y)[1:, :4],
    "after a recomputed loop": lambda y: last_of(lambda c: c * y / 2, y, 5, recompute=True)[ROWS],
    "from step to step": lambda y: last_of(lambda c: rf.concat([c[1:] * c[1:], rf.ones_like(c[:1])]), y),
    "in a while loop": lambda y: rf.while_loop(lambda i, c: i < 2, lambda i, c: [i + 1, c.at[i].set(1)], [0, y])[1],
    "some steps": lambda y: over(lambda row: row * row, y)[2:],
    "part of each step": lambda y: over(lambda row: row * row, y)[:, 1:3],
    "in each step": lambda y: over(lambda row: row[2:], y),
    "of a capture": lambda y: over(lambda i: y[i], rf.asarray(ROWS)),
}
# Each has an infinite slope at 0, and loses every comparison there.
STEEP = {"sqrt": rf.sqrt, "log": lambda x: rf.log(x) + 1, "pow": lambda x: 3 - 2 * x**-0.7}


@pytest.mark.parametrize("name", DROPS)
@pytest.mark.parametrize("seed", range(3))
def test_an_infinite_slope_behind_a_dropped_element_changes_no_derivative(name, seed):
    rng, steep = np.random.default_rng(seed), list(STEEP.values())[seed % len(STEEP)]
    feed = {"x": rng.uniform(1, 7, SHAPE), "direction": rng.normal(size=SHAPE)}
    with rf.Program() as program:
        x, direction = rf.data("x", [None, 6] if seed % 2 else SHAPE, "float64"), rf.data("direction", SHAPE, "float64")
        y = rf.sum(rf.sin(DROPS[name](steep(x))))
        [slope] = rf.gradients(y, [x])
        fetch = [y, slope, *rf.jvp([y, slope], [x], [direction]), *rf.gradients(slope, [x], [direction])]

    # Finite differences tell which elements have no say, and what the derivatives are while all slopes are finite.
    rf.check_gradients(program, y, [x], feed, order=2)
    run = rf.Executor("reference").run
    want = run(program, feed, fetch)
    moved = [run(program, feed | {"x": feed["x"] * (1 - 1e-3 * one)}, y) for one in np.eye(24).reshape(-1, *SHAPE)]
    idle = np.reshape(moved, SHAPE) == want[0]
    assert idle.any() and not idle.all()
    for device in DEVICES:
        got = rf.Executor(device).run(program, feed | {"x": np.where(idle, 0, feed["x"])}, fetch)
        assert_close(got, want)
        assert_close([got[2], got[3]], [np.sum(got[1] * feed["direction"]), got[4]])


# These keep the shape, so that they can follow each other.
STAGES = [
    lambda y, z: y * z,
    lambda y, z: y[::-1] + z[:1],
    lambda y, z: y.at[np.array([0, -1, 0])].set(z[-1]),
    lambda y, z: y.at[:, np.array([1, 1])].add(z[:, :2]),
    lambda y, z: rf.maximum(y, 0.9371 * z + 0.0137),
    lambda y, z: rf.relu(y - 0.5371) * rf.max(z, axis=0),
    lambda y, z: rf.sort(y + rf.arange(6) / 7.3, axis=1) * rf.sum(z, axis=1, keepdims=True),
    lambda y, z: rf.cumulative_sum(y, axis=0) / (2 + z * z),
    lambda y, z: rf.cumulative_prod(y, axis=1),
    lambda y, z: rf.concat([y[:, :2], z[:, 2:]], axis=1),
    lambda y, z: rf.reshape(y.T, rf.shape(z)),
    lambda y, z: rf.where(FLAGS[0], y, z[:, :1]),
    lambda y, z: rf.nn.log_softmax(y, axis=1)[:, np.array([0, 0, 2, 2, 5, 5])],
    lambda y, z: z * rf.nn.cross_entropy(y, rf.arange(rf.shape(y)[0]) % 2 * -100, reduction="none")[:, None],
    lambda y, z: rf.nn.layer_norm(y + z[0] + rf.arange(6), (6,)),
    lambda y, z: y @ (z.T @ z),
    lambda y, z: doubled(y) * z[0, 0],
]


def random_stage(rng, depth=0):
    if depth == 2 or rng.random() < 0.6:
        stage = STAGES[rng.integers(len(STAGES))]
        return lambda y, z: rf.sin(stage(y, z))
    first, second, length = random_stage(rng, depth + 1), random_stage(rng, depth + 1), rng.integers(4)

    def loop(y, z, recompute=False):
        def step(c, _):
            return [second(*c), first(c[1], z)], [c[0] * z]

        [last, _], [stack] = rf.scan(step, [y, z], [], length=length, recompute=recompute)
        return rf.sin(last + rf.sum(stack[1:, ..., :1], axis=0)) if length else last

    return rng.choice(
        [
            loop,
            lambda y, z: loop(y, z, recompute=True),
            lambda y, z: rf.cond(y[0, 0] > 0.3, lambda: first(y, z), lambda: second(z, y)),
            lambda y, z: rf.recompute(lambda given: [first(second(given[0], z), y)], [y])[0],
        ]
    )


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("REFLUENT_SEEDS", "0:40").split(":"))))
def test_no_mask_hides_an_element_that_has_a_say(seed):
    rng = np.random.default_rng(seed)
    feed = {"x": rng.uniform(0.1, 2, (rng.choice([1, 3, 4]), 6))}
    with rf.Program() as program:
        x = rf.data("x", [[None, 6], [None, None], feed["x"].shape][seed % 3], "float64")
        y = z = rf.sqrt(x)
        for _ in range(3):
            y, z = random_stage(rng)(y, z), y
        y = rf.sum(y[-1:, 1:4]) + z[0, 0]
    rf.check_gradients(program, y, [x], feed, order=2)


TIES = {
    "relu": rf.relu,
    "maximum": lambda y: rf.maximum(y, 0),
    "max": rf.max,
    "sort": lambda y: rf.sort(y)[-1],
    "top_k": lambda y: rf.top_k(y, 1)[0],
    "max_pool": lambda y: rf.nn.max_pool1d(y[None], 2),
    "adaptive_max_pool": lambda y: rf.nn.adaptive_max_pool1d(y[None], 1),
}


@pytest.mark.parametrize("name", TIES)
def test_a_tie_hides_no_infinite_slope(name):
    """The function is max(x), so a slope of 0 would be silently wrong."""

    def build(x):
        y = rf.sum(TIES[name](rf.sqrt(x)) ** 2)
        return *rf.gradients(y, [x]), *rf.jvp([y], [x], [1.0])

    assert all(np.isnan(value).all() for value in evaluate(build, [0.0, 0.0]))


def test_the_root_of_a_relu_is_flat_at_its_kink():
    def build(x):
        y = rf.sqrt(rf.relu(x * x - 1))
        return *rf.gradients(y, [x]), *rf.jvp([y], [x], [1.0])

    assert_close(evaluate_by_name(build, x=[0.0, 1, 1.25]), [[0, 0, 5 / 3]] * 2)


@pytest.mark.parametrize("loss", [rf.square, rf.abs, rf.tanh])
def test_a_gap_in_the_data_that_an_index_drops_stays_out(loss):
    def build(w, target):
        return rf.gradients(loss(w - target)[~rf.isnan(target)], [w])

    assert_close(evaluate_by_name(build, w=3.0, target=[1, np.nan]), evaluate_by_name(build, w=3.0, target=[1.0]))


def test_an_ignored_row_of_minus_infinities_has_no_gradient():
    def build(x):
        return tower(rf.nn.cross_entropy(x, np.array([0, -100])), x, 2)[1:]

    assert_close(evaluate_by_name(build, x=[[3.0, 3], [-INF, -INF]]), [[[-0.5, 0.5], [0, 0]], np.zeros((2, 2))])


def test_a_jacobian_of_row_sums_keeps_each_rows_infinity_to_itself():
    got = evaluate(lambda x: rf.jacobian(rf.sum(rf.sqrt(x), axis=1), x), [[0.0, 1], [4, 25]])
    assert_allclose(got, [[[INF, 0.5], [0, 0]], [[0, 0], [0.25, 0.1]]])


def root_and_inverse(x):
    return rf.custom_gradient(
        lambda v: [rf.sqrt(v[0] + 1), 1 / v[0]], lambda v, y, g: [g[0] / (2 * y[0]) - g[1] * y[1] * y[1]], [x]
    )


@pytest.mark.parametrize(
    ("use", "want"),
    [
        (lambda x, a, b: a, [0.5, -0.25]),
        (lambda x, a, b: rf.cond(x > 0, lambda: a + b, lambda: x * x), [0, 2]),
        (lambda x, a, b: rf.cond(x > 0, lambda: b, lambda: a), [0.5, -0.25]),
        (lambda x, a, b: rf.stack([a, b])[0], [0.5, -0.25]),
    ],
)
def test_a_result_of_a_custom_gradient_that_has_no_say_stays_out(use, want):
    assert_close(evaluate_by_name(lambda x: tower(use(x, *root_and_inverse(x)), x, 2)[1:], x=0.0), want)


def test_a_last_carry_that_nobody_reads_makes_no_nan():
    def build(b):
        [a, _], _ = rf.scan(lambda c, _: ([c[0] + c[1], rf.sqrt(c[1] - 1)], []), [const(0), b], length=2)
        return tower(a, b, 2)

    assert_close(evaluate_by_name(build, b=2.0), [3, 1.5, -0.25])


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b: [rf.sqrt(b - 4), a + 9],
        lambda a, b: [rf.sqrt(rf.maximum(a, b - 1) - 4 + 2 * rf.astype(a < 4, a.dtype)), b],
        lambda a, b: [rf.cond(a > 1, lambda: rf.sqrt(a - 4), lambda: b), b],
    ],
)
def test_a_step_that_the_next_one_ignores_stays_out(step):
    """The first step takes the root of 0, which the second does not read."""

    def build(x):
        a, _ = step(*step(x, x))
        [looped, _], _ = rf.scan(lambda c, _: (step(*c), []), [x, x], [], length=2)
        return *tower(a, x, 2), *tower(looped, x, 2)

    got = evaluate_by_name(build, x=4.0)
    assert np.isfinite(got).all()
    assert_close(got[3:], got[:3])


def test_a_recomputed_loop_masks_its_outputs_without_storing_them():
    def build(recompute):
        with rf.Program() as program:
            x = rf.data("x", [256], "float64")
            _, [logs] = rf.scan(lambda c, _: ([c[0] * 0.999], [rf.log(c[0])]), [x], [], length=900, recompute=recompute)
            return program, {x: np.linspace(0, 9, 256)}, rf.gradients(rf.relu(logs) ** 2, [x])

    assert_close(rf.Executor().run(*build(True)), rf.Executor().run(*build(False)))
    assert rf.profile(*build(True), steps=1).peak_bytes < 900 * 256 * 8 / 3


def test_dropping_steps_of_an_rnn_leaves_its_weights_gradient_a_plain_sum():
    with rf.Program() as program:
        x, w = rf.data("x", [9, 4, 4]), rf.parameter("w", [4, 4])
        _, [states] = rf.scan(lambda h, s: ([new := rf.tanh(h[0] @ w + s[0])], [new]), [x[0]], [x])
        rf.gradients(states[-1], [w])
    assert str(program).count("where(") == 1  # For the slope of tanh, and none for the product.


def ops_of_gradient(function):
    with rf.Program() as program:
        x = rf.data("x", [8, 6])
        y = function(x)
        before = str(program)
        rf.gradients(y, [x])
    return {
        name: str(program).count(f" {name}(") - before.count(f" {name}(") for name in ("where", "scatter_add", "less")
    }


def test_there_is_no_mask_where_every_slope_is_finite():
    def write_rows(x):
        return rf.scan(lambda c, i: ([c[0].at[i[0]].set(rf.tanh(c[0][i[0] - 1]))], []), [x], [rf.arange(1, 8)])[0]

    assert ops_of_gradient(lambda x: (2 * x + 1)[1:, ROWS]) == {"where": 0, "scatter_add": 1, "less": 0}
    assert ops_of_gradient(lambda x: (rf.sqrt(x) @ x.T)[1:]) == {"where": 0, "scatter_add": 0, "less": 0}
    assert ops_of_gradient(lambda x: rf.relu(rf.tanh(x))) == {"where": 1, "scatter_add": 0, "less": 0}
    assert ops_of_gradient(lambda x: (y := rf.sqrt(x))[:, :2] + y[:, 2:4] + y[:, 4:])["where"] == 0
    assert ops_of_gradient(write_rows) == {"where": 0, "scatter_add": 1, "less": 0}
    assert ops_of_gradient(lambda x: rf.sqrt(x)[ROWS]) == {"where": 1, "scatter_add": 2, "less": 1}
