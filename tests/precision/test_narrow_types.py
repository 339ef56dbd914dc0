"""bfloat16 and float16 as element types: each op is its float32 form, rounded."""

import copy
import pickle
import subprocess
import sys

import ml_dtypes
import nn_cases
import numpy as np
import op_cases
import pytest
import refluent as rf
from programs import DEVICES, declare, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")

EXECUTORS = {
    "reference": {"device": "reference"},
    "planned": {"device": DEVICES[0]},
    "interpreted": {"disabled_passes": ["native"]},
    "unfused": {"disabled_passes": ["fuse", "simplify"]},
}
# What has no meaning in a narrow type, or would be of no use there.
REFUSAL = "cannot take (bfloat16|float16). Convert it to float32 with astype|differ in their number of bits"


@pytest.fixture(params=["bfloat16", "float16"])
def dtype(request):
    return getattr(rf, request.param)


@pytest.fixture(params=EXECUTORS)
def executor(request):
    return rf.Executor(**EXECUTORS[request.param])


def run(executor, build, *values, known=True):
    with rf.Program() as program:
        inputs, feed = declare(values, known)
        fetch = build(*inputs)
    return executor.run(program, feed, fetch)


def same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype("float64"), want.astype("float64")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(want) & ~np.isnan(want))


def assert_near(got, want, dtype, places):
    """Within so many last places of the greatest element."""
    got, want = np.asarray(got, "float64"), np.asarray(want, "float64")
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=0, atol=places * float(ml_dtypes.finfo(dtype).eps) * scale)


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def test_every_value_widens_exactly(executor, dtype):
    every = np.arange(2**16, dtype="uint16").view(dtype)
    same(run(executor, lambda x: rf.astype(x, "float32"), every), every.astype("float32"))


def test_rounding_is_to_the_nearest_even_at_every_boundary(executor, dtype):
    every = np.arange(2**15, dtype="uint16").view(dtype).astype("float64")
    finite = every[np.isfinite(every)]
    halves = ((finite + np.append(finite[1:], 2 * finite[-1] - finite[-2])) / 2).astype("float32")
    faint_nans = np.array([0x7F800001, 0x7FFFFFFF], "uint32").view("float32")
    x = [every.astype("float32"), halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf), faint_nans]
    x = np.concatenate([*x, np.float32([1e5, 1e20, 3.4e38, 1e-45])])
    x = np.concatenate([x, -x])
    stored, kept = run(executor, lambda x: [y := rf.astype(x, dtype), rf.astype(y, "float32")], x)
    same(stored, x.astype(dtype))
    same(kept, x.astype(dtype).astype("float32"))


def test_a_double_is_rounded_only_once():
    just_over_a_half = 1 + 2.0**-8 + 2.0**-40
    assert evaluate(lambda: rf.full((), just_over_a_half, "bfloat16")) == 1 + 2.0**-7


def test_each_op_rounds_whatever_is_fused_and_however_it_lies(executor, dtype):
    for rows, columns in [(1, 1), (1, 2), (1, 3), (2, 7), (5, 19), (67, 131)]:
        x, y, row = normal(dtype, rows, columns), normal(dtype, columns, rows, seed=1), normal(dtype, columns)

        def function(xp, x, y, row):
            return [x * y.T + row - x[:, :1], xp.concat([x[:, ::-1], y.T], axis=1) * x[0, 0], xp.where(x < row, x, y.T)]

        for got, want in zip(
            run(executor, lambda *v: function(rf, *v), x, y, row), function(np, x, y, row), strict=True
        ):
            same(got, want)


def test_promotion(dtype):
    other = rf.float16 if dtype == rf.bfloat16 else rf.bfloat16
    with rf.Program():
        x = rf.data("x", [2], dtype)
        for operand in (2, 0.1, rf.arange(2), rf.ones(2), [0.1, 0.2], np.ones(2, dtype)):
            assert (x * operand).dtype == dtype
        assert (x + rf.astype(x, other)).dtype == (x + np.ones(2, "float32")).dtype == rf.float32
        assert rf.asarray(np.ones(2, dtype)).dtype == rf.float32


def test_numbers_and_counts_keep_their_range():
    x = np.float16([1e-3, 6e4])
    scaled, shared = evaluate(lambda x: [x[0] * 1e7, x[1] / rf.asarray(120_000)], x)
    assert scaled == np.float16(float(x[0]) * 1e7) and shared == 0.5


def test_sums_products_and_scatters_add_up_in_float32(executor, dtype):
    def build(x):
        total = rf.zeros(1, dtype).at[rf.zeros(4096, "int64")].add(x)
        image = rf.reshape(x, (1, 4096, 1))
        return [
            rf.sum(x),
            x @ x,
            rf.vecdot(x, x),
            rf.cumulative_sum(x)[-1],
            total[0],
            rf.nn.conv1d(image, image)[0, 0, 0],
        ]

    for got in run(executor, build, np.ones(4096, dtype)):
        same(got, np.asarray(4096, dtype))


def test_a_mean_is_in_range_where_the_sum_is_not():
    x = np.full(100_000, 3, "float16")
    assert evaluate(lambda x: [rf.mean(x), rf.nn.mse_loss(x, 0 * x), rf.var(x)], x) == [3, 9, 0]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 300), (300, 257)),
        ((3, 129), (129, 200)),
        ((130, 200), (200, 1)),
        ((150, 131), (131, 70)),
        ((2, 140, 130), (2, 130, 33)),
        ((2, 1, 140, 130), (1, 3, 130, 20)),
    ],
)
def test_large_products_round_once_in_any_layout(dtype, left, right):
    # Small whole numbers, whose sums are exact in float32 in any order.
    rng = np.random.default_rng(0)
    a, b = rng.integers(-8, 9, left).astype(dtype), rng.integers(-8, 9, right).astype(dtype)
    want = (a.astype("float32") @ b.astype("float32")).astype(dtype)

    def build(a, b, at, bt, padded):
        return [a @ b, at.mT @ b, a @ bt.mT, (bt @ at).mT, padded[..., ::2] @ b, a[..., ::-1] @ b[..., ::-1, :]]

    for known in (True, False):
        for got in evaluate(build, a, b, a.mT.copy(), b.mT.copy(), np.repeat(a, 2, -1), known=known):
            np.testing.assert_array_equal(got.astype("float32"), want.astype("float32"))


@pytest.mark.parametrize("width", [3, 20, 160])
def test_a_loop_carries_narrow_values_and_starts_from_a_number(executor, dtype, width):
    rng = np.random.default_rng(0)
    xs, w = normal(dtype, 6, 2, width), np.eye(width)[rng.permutation(width)].astype(dtype)

    def build(xs, w):
        def step(carries, slices):
            h = (carries[0] * slices[0] + slices[0]) @ w
            return [h, carries[1] + h[0, 0]], [h[rf.astype(h[0, 0] > 0, "int64")]]

        carries, [rows] = rf.scan(step, [rf.zeros((2, width)), 0.0], [xs])
        return [*carries, rows]

    h, total, rows = np.zeros((2, width), dtype), dtype.type(0), []
    for x in xs:
        h = ((h * x + x).astype("float32") @ w.astype("float32")).astype(dtype)
        total += h[0, 0]
        rows.append(h[int(h[0, 0] > 0)])
    for known in (True, False)[: 1 + (width == 3)]:
        got = run(executor, lambda xs, w: build(rf.reshape(xs, (-1, 2, width)), w), xs, w, known=known)
        for ours, want in zip(got, [h, np.asarray(total), np.stack(rows)], strict=True):
            assert ours.dtype == dtype
            np.testing.assert_array_equal(ours.astype("float32"), want.astype("float32"))


def test_a_loops_gradient_adds_up_in_float32(executor, dtype):
    def build(xs, w):
        _, [ys] = rf.scan(lambda _, slices: ([], [slices[0] * w]), [], [xs])
        return rf.gradients(rf.sum(ys), [w])[0]

    same(run(executor, build, np.ones(4096, dtype), np.ones((), dtype)), np.asarray(4096, dtype))


def with_gradients(results, inputs, differentiates):
    floats = [[x for x in values if x.dtype.kind in "fV"] for values in (results, inputs)]
    if not differentiates or not all(floats):
        return results
    return results + rf.gradients(
        sum(rf.sum(rf.sin(rf.astype(y, "float32"))) for y in floats[0]), floats[1], allow_unused=True
    )


def assert_like_float32(build, values, dtype, count):
    """Results have the narrow type for float32, and are near. Gradients pass more roundings."""
    narrow = [x.astype(dtype) if x.dtype.kind == "f" else x for x in values]
    wide = [x.astype("float32") if x.dtype == dtype else x for x in narrow]
    want = evaluate(build, *wide)
    try:
        got = evaluate(build, *narrow)
    except rf.Error as error:
        with pytest.raises(rf.Error, match=REFUSAL):
            raise error
        return
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert ours.dtype in ({dtype, theirs.dtype} if theirs.dtype == "float32" else {theirs.dtype})
        assert_near(ours, theirs, dtype, 4 if place < count(want) else 24)


@pytest.mark.parametrize("case", [case for case in op_cases.CASES if case.differentiable], ids=lambda c: c.expression)
def test_every_op_is_near_float32_or_refused_by_name(case):
    counts = []

    def build(*inputs):
        results = case(rf, *inputs)
        counts.append(len(results))
        return with_gradients(results, inputs, True)

    assert_like_float32(build, case.sample(), rf.float16, lambda _: counts[0])


@pytest.mark.parametrize("case", nn_cases.CASES, ids=str)
def test_every_layer_keeps_a_narrow_type_and_is_near_float32(case):
    counts = []

    def build(*inputs):
        results = case.call(getattr(rf.nn, case.function), dict(zip(case.arrays, inputs, strict=True)))
        assert {y.dtype for y in results if y.dtype.kind in "fV"} <= {x.dtype for x in inputs}
        counts.append(len(results))
        return with_gradients(
            results, [x for key, x in zip(case.arrays, inputs, strict=True) if key in case.active], True
        )

    assert_like_float32(build, list(case.feed().values()), rf.bfloat16, lambda _: counts[0])


def test_layers_round_only_their_results(executor, dtype):
    def build(x):
        return [rf.nn.softmax(x), rf.nn.log_softmax(x), rf.nn.layer_norm(x, [300]), rf.nn.gelu(x), rf.nn.silu(x)]

    x = normal(dtype, 4, 300)
    for got, wide in zip(run(executor, build, x), run(executor, build, x.astype("float32")), strict=True):
        same(got, wide.astype(dtype))


def test_draws_stay_within_their_bounds(dtype):
    uniform, draws = evaluate(lambda: [rf.random.uniform(50_000, dtype=dtype), rf.random.normal(50_000, dtype=dtype)])
    assert uniform.dtype == draws.dtype == dtype
    uniform, draws = uniform.astype("float64"), draws.astype("float64")
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.01
    assert abs(draws.std() - 1) < 0.02 and draws.max() > 3.5


@pytest.mark.parametrize(
    "text", ["rf.nextafter(x, x)", "rf.linalg.inv(x)", "rf.linalg.svd(x)", "rf.Program(default_dtype=x.dtype)"]
)
def test_what_needs_more_digits_is_refused_by_name(text, dtype):
    with rf.Program(), pytest.raises(rf.Error, match=dtype.name):
        eval(text, {"rf": rf, "x": rf.data("x", [2, 2], dtype)})


def test_the_first_nan_is_found_and_the_gradient_checker_widens(dtype):
    with rf.Program() as program:
        x, w = rf.data("x", [3], dtype), rf.parameter("w", [3], dtype, init=1.0)
        loss = rf.sum(rf.exp(rf.log(x * w)))
        rf.optim.SGD(lr=0.1).minimize(loss)
    with pytest.raises(rf.Error, match=r"(?s)first NaN comes from log.*element \[1\].*f16\[3\]"):
        rf.Executor(check_numerics=True).run(program, {"x": [1, -1, 1]}, loss)
    rf.check_gradients(program, loss, [x, w], {"x": [1, 2, 3]}, order=2)


@pytest.mark.parametrize("name", ["model.pb", "model.pbtxt"])
def test_program_files_keep_narrow_constants_and_initial_values(tmp_path, name, dtype):
    values = np.array([0.1, -0.0, np.inf, np.nan, 1e-7], dtype)
    with rf.Program() as program:
        program.outputs = [rf.asarray(values, dtype), rf.identity(rf.parameter("w", [5], dtype, init=values))]
    program.save(tmp_path / name)
    loaded = rf.Program.load(tmp_path / name)
    for got in rf.Executor().run(loaded, {}, loaded.outputs):
        same(got, values)


def test_a_stored_value_takes_its_parameters_type_unless_it_would_change(dtype):
    programs = {}
    for each in (dtype, rf.float32):
        with rf.Program() as programs[each]:
            rf.identity(rf.parameter("w", [2], each), name="y")
    scope, values = rf.Scope(), np.array([0.1, np.nan], dtype)
    scope["w"] = values
    same(rf.Executor().run(programs[dtype], {}, "y", scope, commit=False), values)
    assert scope["w"].dtype == rf.float32
    for each in (dtype, rf.float32):
        same(rf.Executor().run(programs[each], {}, "y", scope), values.astype(each))
        assert scope["w"].dtype == each
    scope["w"] = np.float32([0.1, 0])
    with pytest.raises(rf.Error, match=f"'w' is {dtype.name}, but its value in the scope is float32, and would lose"):
        rf.Executor().run(programs[dtype], {}, "y", scope)
    scope[programs[dtype].var("w")] = values
    for twin in (scope, copy.copy(scope), pickle.loads(pickle.dumps(scope))):
        same(twin["w"], values)


def test_another_tools_file_stays_narrow_only_if_asked(tmp_path):
    values, scope = np.float16([[0.1, 2], [3, 4]]), rf.Scope()
    np.savez(tmp_path / "state.npz", w=values.T)
    scope.load(tmp_path / "state.npz")
    same(scope["w"], values.T.astype("float32"))
    scope.load(tmp_path / "state.npz", keep_narrow=True)
    same(scope["w"], values.T)


@pytest.mark.parametrize(
    "make", [lambda: rf.optim.SGD(lr=1e-4, momentum=0.5), lambda: rf.optim.AdamW(lr=1e-4, clip_norm=0.5)]
)
def test_an_optimizer_trains_a_float32_copy_and_follows_a_weight_that_is_set(make, dtype):
    def history(each):
        with rf.Program() as program:
            w = rf.parameter("w", [2], each, init=1.0)
            make().minimize(rf.sum(w * np.array([1, -2], each)))
        executor, seen = rf.Executor(), []
        for step in range(200):
            if step == 100:
                executor.scope[w] = np.array([3, 4], each)
            executor.run(program)
            seen.append(executor.scope["w"])
        return np.stack(seen)

    same(history(dtype), history(rf.float32).astype(dtype))


def test_ml_dtypes_is_imported_on_first_use():
    code = """
import sys, refluent as rf
with rf.Program() as program:
    y = rf.astype(rf.astype(rf.ones(2), "bfloat16"), "float32")
rf.Executor().run(program, {}, y)
assert "ml_dtypes" not in sys.modules and rf.bfloat16.itemsize == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)
