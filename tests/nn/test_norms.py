"""Softmax and the norms: their kernels against their bodies, and both against wider arithmetic at the type's edges."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import refluent as rf

DEVICE = os.environ.get("REFLUENT_DEVICE", "cpu")
INF, NAN = np.inf, np.nan

ROW_CALLS = {
    "softmax": lambda x, w: rf.nn.softmax(x),
    "log_softmax": lambda x, w: rf.nn.log_softmax(x),
    "layer_norm": lambda x, w: rf.nn.layer_norm(x, w.shape, w, w * w),
    "rms_norm": lambda x, w: rf.nn.rms_norm(x, w.shape, w),
}


def executors() -> list[rf.Executor]:
    """With the kernels, with the bodies in their place, and with no pass."""
    return [rf.Executor(DEVICE), rf.Executor(DEVICE, disabled_passes=["fuse"]), rf.Executor("reference")]


def declare(feed: dict[str, np.ndarray]) -> list[rf.Variable]:
    return [rf.data(name, array.shape, array.dtype) for name, array in feed.items()]


def random_feed(shape: tuple[int, ...], dtype: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {name: rng.normal(size=size).astype(dtype) for name, size in [("x", shape), ("w", shape[-1:]), ("g", shape)]}


def assert_close(got: np.ndarray, want: np.ndarray, tolerance: float) -> None:
    """Relative to the largest element, since the small ones are differences of large terms."""
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.max(np.abs(want)))


def fused_kernels(program: rf.Program, feed: dict[str, np.ndarray], fetch: list[str], trace: Path) -> int:
    rf.profile(program, feed=feed, fetch=fetch, steps=1).save_trace(trace)
    return sum(event["name"].startswith("fused ") for event in json.loads(trace.read_text())["traceEvents"])


@pytest.mark.parametrize("name", ROW_CALLS)
def test_a_training_step_runs_one_kernel_each_way_even_from_a_file(name: str, tmp_path: Path) -> None:
    feed = random_feed((6, 32), "float32")
    with rf.Program() as program:
        x, w, g = declare(feed)
        loss = rf.sum(ROW_CALLS[name](x, w) * g, name="loss")
        rf.identity(rf.gradients(loss, [x])[0], name="slope")
    program.save(tmp_path / "model.pb")
    for each in (program, rf.Program.load(tmp_path / "model.pb")):
        assert fused_kernels(each, feed, ["loss", "slope"], tmp_path / "trace.json") == 2


@pytest.mark.parametrize("shape", [(1,), (70, 3), (2, 35, 32), (300, 45), (3, 2500)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ROW_CALLS)
def test_kernels_agree_with_their_bodies_in_both_modes_and_to_second_order(
    name: str, dtype: str, shape: tuple[int, ...]
) -> None:
    feed = random_feed(shape, dtype)
    with rf.Program() as program:
        x, w, g = declare(feed)
        y = ROW_CALLS[name](x, w)
        first = rf.gradients(y * g, [x, w], allow_unused=True)
        fetch = [y, *first, *rf.jvp([y], [x], [g]), *rf.gradients(first[0] * g, [x], allow_unused=True)]
    fetch = [value for value in fetch if value is not None]
    tolerance = 2e-5 if dtype == "float32" else 1e-12
    for got, want in zip(*(rf.Executor(each).run(program, feed, fetch) for each in (DEVICE, "reference")), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * max(1, np.max(np.abs(want))))


@pytest.mark.parametrize("name", ROW_CALLS)
def test_kernels_run_in_loops_and_at_sizes_that_keep_changing(name: str) -> None:
    with rf.Program() as program:
        xs, w = rf.data("xs", [3, -1, 9], "float64"), rf.data("w", [9], "float64")
        (last,), _ = rf.scan(lambda h, x: ([ROW_CALLS[name](h[0] + x[0], w)], []), [xs[0]], [xs])
        fetch = [last, *rf.gradients(last * xs[1], [xs, w], allow_unused=True)]
    fetch = [value for value in fetch if value is not None]
    device, reference, rng = rf.Executor(DEVICE), rf.Executor("reference"), np.random.default_rng(3)
    for rows in [2, 5, 37, 0, 1, 6, 7]:
        feed = {"xs": rng.normal(size=(3, rows, 9)), "w": rng.normal(size=9)}
        for got, want in zip(device.run(program, feed, fetch), reference.run(program, feed, fetch), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-10, atol=1e-12)


def test_softmax_at_infinities_is_the_same_in_kernels_and_bodies() -> None:
    feed = {"x": np.array([[-INF, 0, 0], [-INF, -INF, -INF], [INF, 0, 1], [NAN, -INF, -INF], [0, 1, NAN]], "float32")}
    with rf.Program() as program:
        (x,) = declare(feed)
        attended = rf.nn.scaled_dot_product_attention(rf.zeros((5, 1)), rf.zeros((3, 1)), rf.eye(3), x)
        fetch = [rf.nn.softmax(x), rf.exp(rf.nn.log_softmax(x)), attended]
    for executor in executors():
        plain, through_logarithm, masked = executor.run(program, feed, fetch)
        want = np.array([[0, 0.5, 0.5], *[[NAN] * 3] * 4])
        np.testing.assert_array_equal(plain, want)
        np.testing.assert_allclose(through_logarithm, want, rtol=1e-6)
        want[1] = 0
        np.testing.assert_array_equal(masked, want)


# Each treats the rows of a matrix by themselves. The second item is what it does with a row: centre it, divide it by
# its root mean square, or by its length.
Norm = Callable[[rf.Variable, float], rf.Variable]
NORMS: dict[str, tuple[Norm, str]] = {
    "layer": (lambda x, eps: rf.nn.layer_norm(x, x.shape[1:], eps=eps), "centre"),
    "batch": (lambda x, eps: rf.nn.batch_norm(x.T, None, None, training=True, eps=eps).T, "centre"),
    "instance": (lambda x, eps: rf.nn.instance_norm(x[None], eps=eps)[0], "centre"),
    "group": (lambda x, eps: rf.nn.group_norm(x, 1, eps=eps), "centre"),
    "rms": (lambda x, eps: rf.nn.rms_norm(x, x.shape[1:], eps=eps), "rms"),
    "normalize": (lambda x, eps: rf.nn.normalize(x, eps=eps), "length"),
}


def exact(kind: str, x: np.ndarray, g: np.ndarray, eps: float) -> list[np.ndarray]:
    """The result, its gradient along `g`, and that gradient's, in a type whose range holds any float64's square."""
    x, g = x.astype(np.longdouble), g.astype(np.longdouble)
    total = lambda terms: (np.sum if kind == "length" else np.mean)(terms, axis=1, keepdims=True)  # noqa: E731
    if kind == "centre":
        x, g = x - x[:, :1], g - total(g)
        x = x - total(x)
    size = np.sqrt(total(x * x) + (0 if kind == "length" else eps))
    y = x / size
    along = total(g * y)
    return [y, (g - y * along) / size, (y * (3 * along**2 - total(g * g)) - 2 * along * g) / size**2]


def towers(name: str, x: np.ndarray, g: np.ndarray, eps: float) -> list[list[np.ndarray]]:
    feed = {"x": x, "g": g}
    with rf.Program() as program:
        values, weights = declare(feed)
        fetch = [NORMS[name][0](values, eps)]
        for _ in range(2):
            fetch += rf.gradients(fetch[-1] * weights, [values])
    return [executor.run(program, feed, fetch) for executor in executors()]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_is_right_over_the_whole_range_of_its_type(name: str, dtype: str) -> None:
    limits, rng = np.finfo(dtype), np.random.default_rng(1)
    if limits.maxexp * 2 > np.finfo(np.longdouble).maxexp:
        pytest.skip("needs a wider type than float64")
    exponents = np.linspace(limits.minexp, limits.maxexp - 1, 41).astype(int)[:, None]
    spread = rng.uniform(-1.99, 1.99, (len(exponents), 19))
    # The second half has means that dwarf their deviations.
    x = np.concatenate([np.ldexp(spread, exponents), np.ldexp(1.5 + spread / 4096, exponents)]).astype(dtype)
    g = rng.normal(size=x.shape).astype(dtype)
    for eps in [0.0] if name == "normalize" else [0.0, 1e-5]:
        wanted = exact(NORMS[name][1], x, g, eps)
        for results in towers(name, x, g, eps):
            for got, want in zip(results, wanted, strict=True):
                sizes = np.max(np.abs(want), axis=1)
                fits = (sizes > limits.tiny * 16) & (sizes < limits.max / 4096)
                assert np.count_nonzero(fits) >= 20
                errors = np.max(np.abs(got - want), axis=1)[fits] / sizes[fits]
                assert np.max(errors) <= 16 * limits.eps


@pytest.mark.parametrize("name", ["layer", "batch", "instance", "group"])
def test_a_constant_row_gives_exactly_zero_and_its_true_slopes(name: str) -> None:
    x = np.repeat(np.array([[65535], [1000.1], [-3e38], [1e-42], [0]], "float32"), 63, axis=1)
    g = np.random.default_rng(2).normal(size=x.shape).astype("float32")
    for y, slope, curvature in towers(name, x, g, 1e-5):
        assert not np.any(y) and not np.any(curvature)
        assert_close(slope, (g - np.mean(g, axis=1, keepdims=True)) / np.sqrt(1e-5), 1e-6)


def test_running_statistics_are_those_of_the_unscaled_values() -> None:
    x = np.array([[1e18, 1000.1], [3e18, 1000.1]], "float32")
    with rf.Program() as program:
        mean, variance = rf.parameter("mean", [2], init=0.0), rf.parameter("variance", [2], init=1.0)
        y = rf.nn.batch_norm(rf.data("x", [-1, 2]), mean, variance, training=True, momentum=1.0)
    scope = rf.Scope()
    np.testing.assert_allclose(rf.Executor(DEVICE).run(program, {"x": x}, y, scope), [[-1, 0], [1, 0]], rtol=1e-6)
    np.testing.assert_allclose([scope["mean"], scope["variance"]], [[2e18, 1000.1], [2e36, 0]], rtol=1e-6)


def test_the_gradients_of_a_norms_weights_keep_their_digits_over_many_rows() -> None:
    rows = 200_000
    with rf.Program() as program:
        x, w, b = rf.data("x", [rows, 2]), rf.data("w", [2]), rf.data("b", [2])
        fetch = rf.gradients(rf.nn.layer_norm(x, (2,), w, b, eps=0) * 0.1, [w, b])
    feed = {"x": np.tile([1.0, 3.0], (rows, 1)), "w": np.ones(2), "b": np.ones(2)}
    np.testing.assert_allclose(rf.Executor(DEVICE).run(program, feed, fetch), [[-2e4, 2e4], [2e4, 2e4]], rtol=2e-6)
