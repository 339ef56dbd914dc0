"""One plan serves many sizes, offsets and counts of steps, and a result never depends on those that came before."""

import numpy as np
import pytest
import refluent as rf
from programs import assert_close, evaluate_by_name, run_each, weight

MATRIX = np.random.default_rng(0).normal(size=(4, 4))


def recurrent(x):
    w = weight("w", MATRIX)

    def step(carries, slices):
        h = rf.tanh(carries[0] @ w + slices[0] @ w)
        return [h], [h @ w]

    return rf.scan(step, [rf.zeros_like(x[0])], [x])[1][0]


def images(x):
    filters = weight("filters", MATRIX.reshape(2, 2, 2, 2))
    image = rf.stack([x[..., 0], x[..., 1]])[None]
    return rf.nn.max_pool2d(rf.nn.conv2d(image, filters, stride=2, padding=2), 2)


FUNCTIONS = {
    "differences": lambda x: (x[1:] - x[:-1]) * x[:1] + rf.mean(x[::2]),
    "clamped": lambda x: rf.concat([x[:5], x[-3:], x[7:1:-2]]),
    "merged": lambda x: rf.reshape(x, (-1, 2)) @ weight("w", MATRIX[:2]) / rf.shape(x)[1],
    "attention": lambda x: rf.nn.layer_norm(rf.nn.scaled_dot_product_attention(x, x, x, is_causal=True), [4]),
    "halves": lambda x: x[: rf.shape(x)[0] // 2] * x[rf.shape(x)[0] - rf.shape(x)[0] // 2 :],
    "by_size": lambda x: rf.cond(rf.shape(x)[0] > rf.shape(x)[1], lambda: rf.sin(x), lambda: x[:, :1]),
    "padded": lambda x: rf.cumulative_sum(rf.sort(rf.roll(x, 1, axis=0), axis=1), axis=0),
    "recurrent": recurrent,
    "images": images,
}
SIZES = [(6, 3), (7, 2), (3, 3), (2, 5), (1, 2), (4, 4), (40, 9), (9, 40), (5, 1), (70, 4), (6, 3)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_is_the_same_whatever_sizes_ran_before(name):
    with rf.Program() as program:
        x = rf.data("x", [None, None, 4], "float64")
        y = FUNCTIONS[name](x)
        fetch = [y, *rf.gradients(rf.sum(rf.sin(y)), [x, *program.parameters])]
    used = rf.Executor()
    for sizes in SIZES:
        feed = {x: np.random.default_rng(1).normal(size=(*sizes, 4))}
        results = used.run(program, feed, fetch)
        assert_close(results, rf.Executor("reference").run(program, feed, fetch))
        for got, fresh in zip(results, rf.Executor().run(program, feed, fetch), strict=True):
            np.testing.assert_array_equal(got, fresh, strict=True)


def pairs(x):
    differences = x[:, None, :3] - x[None, :, :3]
    return differences / (1 + rf.sum(differences**2, axis=-1, keepdims=True))


def halving(x):
    def step(y):
        return [y / 2], [rf.sum(y, axis=1)]

    return rf.while_loop(lambda y: rf.max(rf.abs(y)) > 0.5, step, [x], collect=True)[1][0]


# In each, the order of some array's axes, its pieces or its kernel's needs change with the number of rows.
LAYOUTS = {
    "pairs": pairs,
    "transposed": lambda x: rf.tanh(rf.tile(x, (1, 32)) @ rf.parameter("wide", [256, 256]).T) / rf.shape(x)[0],
    "stencil": lambda x: rf.concat([x[-2:], x, x[:2]])[1:-3] * rf.roll(x, 3, axis=0) - x.T.reshape((-1, 8)),
    "heads": lambda x: (lambda h: h @ h.mT @ h)(rf.permute_dims(x.reshape((-1, 2, 4)), (1, 0, 2))).reshape((-1, 8)),
    "halving": halving,
    "carried": lambda x: rf.scan(lambda c, _: ([rf.tanh(c[0] @ rf.parameter("w", [8, 8]))], []), [x], length=3)[0][0],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_that_was_chosen_for_other_sizes_serves_only_where_it_would_be_chosen(name):
    with rf.Program() as program:
        x = rf.data("x", [None, 8])
        y = LAYOUTS[name](x)
        fetch = [y, *rf.gradients(rf.mean(rf.sin(y)), [x, *program.parameters])]
    used = rf.Executor()
    for rows in (33, 32, 31, 64, 8, 130, 5, 65, 4, 257, 32):
        feed = {x: np.random.default_rng(rows).normal(size=(rows, 8)).astype("float32")}
        results = used.run(program, feed, fetch)
        for got, fresh in zip(results, rf.Executor().run(program, feed, fetch), strict=True):
            np.testing.assert_array_equal(got, fresh, strict=True)
        for got, want in zip(results, rf.Executor(disabled_passes=["symbolic_sizes"]).run(program, feed, fetch)):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4 * np.abs(want).max(), strict=True)


def test_sizes_that_stop_fitting_are_refused_with_their_numbers():
    with rf.Program() as program:
        total = rf.data("x", [None]) + rf.data("y", [None])
    executor = rf.Executor()
    assert executor.run(program, {"x": np.ones(3), "y": np.ones(3)}, total).tolist() == [2] * 3
    with pytest.raises(rf.Error, match=r"add at test_sizes.py:\d+: the shapes \[3\] and \[4\]"):
        executor.run(program, {"x": np.ones(3), "y": np.ones(4)}, total)
    assert executor.run(program, {"x": np.ones(5), "y": np.ones(1)}, total).tolist() == [2] * 5


@pytest.mark.parametrize("first", [-12, -3, 0])
@pytest.mark.parametrize("steps", [6, 7, 12])
@pytest.mark.parametrize("stride", [1, 2, -1])
def test_a_window_that_moves_with_a_loop_is_clamped_as_in_numpy(first, steps, stride):
    def build(x):
        def step(_, slices):
            return [], [rf.sum(x[stride * slices[0] : stride * slices[0] + 4] ** 2)]

        [sums] = rf.scan(step, [], [rf.arange(first, first + steps)])[1]
        return sums, *rf.gradients(sums, [x])

    x = np.arange(1.0, 10)
    windows = [slice(stride * t, stride * t + 4) for t in range(first, first + steps)]
    slope = np.zeros(9)
    for window in windows:
        slope[window] += 2 * x[window]
    assert_close(evaluate_by_name(build, x=x), [[np.sum(x[window] ** 2) for window in windows], slope])


def test_inner_loops_take_any_number_of_steps_in_one_plan():
    with rf.Program() as program:
        x, counts = rf.data("x", [], "float64"), rf.data("counts", [5], "int64")

        def power(_, slices):
            return [], rf.while_loop(lambda i, _: i < slices[0], lambda i, y: [i + 1, y * x], [0, 0 * x + 1])[1:]

        [slope] = rf.gradients(rf.scan(power, [], [counts])[1], [x])
        fetch = [slope, *rf.gradients(slope, [x])]
    all_counts = np.array([[3, 0, 40, 1, 17], [0, 0, 0, 0, 0], [70, 2, 2, 33, 5]])
    for n, results in zip(all_counts, run_each(program, fetch, [{x: 1.01, counts: n} for n in all_counts])):
        assert_close(results, [np.sum(n * 1.01 ** (n - 1)), np.sum(n * (n - 1) * 1.01 ** (n - 2))])


def test_a_long_chain_of_sizes_that_depend_on_the_data():
    def build(x):
        y = x
        for limit in range(11):
            y = y[y > limit] + 0.25
        return y, *rf.gradients(rf.sum(y**2), [x])

    x = np.arange(14.0)
    assert_close(evaluate_by_name(build, x=x), [x[8:] + 2.75, np.where(x >= 8, 2 * (x + 2.75), 0)])
